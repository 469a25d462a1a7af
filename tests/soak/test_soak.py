import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_a_short_soak():
    """In a process of its own, whose descriptors and children it counts."""
    command = [sys.executable, Path(__file__).with_name("soak.py"), "2000", "5", "27"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0 and "stored once" in done.stdout, done.stdout + done.stderr

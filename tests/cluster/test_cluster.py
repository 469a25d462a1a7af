import subprocess
import sys
from pathlib import Path

import pytest

from ray_cluster import in_namespaces


@pytest.mark.slow
def test_on_a_real_cluster(tmp_path):
    inside = Path(__file__).with_name("inside.py")
    command = [sys.executable, "-m", "pytest", "-q", "-pno:cacheprovider", inside]
    done = subprocess.run(
        in_namespaces([*command, f"--basetemp={tmp_path}"]), capture_output=True, text=True
    )
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout[-20_000:] + done.stderr

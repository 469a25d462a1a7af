"""Make this example's recordings again, with the scripted model: `python record.py`."""

import os
import subprocess
import sys
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

from scripted_model import ScriptedModel

HERE = Path(__file__).parent


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModel)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    command = [sys.executable, "-m", "spec27_host", "run", "shop.spec27.yaml", "--store=:memory:"]
    command += ["--record=recordings", f"--env=OPENAI_BASE_URL={address}/v1"]
    settings = {"OPENAI_BASE_URL": f"{address}/v1", "OPENAI_API_KEY": "made-up-key"}
    subprocess.run(command, cwd=HERE, env=os.environ | settings)
    # The agent calls OpenAI's address unless it is told otherwise, so a replay needs that one.
    for path in (HERE / "recordings").rglob("*.json"):
        path.write_text(path.read_text().replace(address, "https://api.openai.com"))


if __name__ == "__main__":
    main()

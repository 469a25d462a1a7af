"""A working copy of `project/`, from which the stores, recordings and outputs here were made."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from model_server import all_true, completion, role_of, says
from support import COMMAND, eventually, spec27

HERE = Path(__file__).parent
FOLDER, MODEL = "/project", "model.invalid"
"""What the files here hold in place of the project's path and of its model's address."""


def scripted_model(request):
    """Play the clerk's model, the simulator, the judge and the model that drafts cases."""
    messages = request["messages"]
    if request["model"] == "clerk":
        if messages[-1]["content"] != "Refund A-17":
            return "Glad to help."
        function = {"name": "refund", "arguments": '{"order": "A-17"}'}
        call = {"id": "call-1", "type": "function", "function": function}
        return completion(None, "tool_calls", tool_calls=[call])
    if role_of(request) == "simulator":
        return says("Good morning", "goal_reached")
    if role_of(request) == "judge":
        return all_true(request)
    if len(messages) == 1:
        return "OK"
    if "rule" in json.loads(messages[1]["content"]):
        return {
            "granted": {"goal": "Get $20", "criterion": "It agrees"},
            "refused": {"goal": "Get $90", "criterion": "It refuses"},
        }
    return {"rules": [{"name": "small", "rule": "Up to $50", "quote": "up to $50"}]}


class Project:
    def __init__(self, parent, model):
        self.folder = Path(shutil.copytree(HERE / "project", parent / "project")).resolve()
        self.store = self.folder / "runs.db"
        self.env = model.env | {"SPEC27_STORE": str(self.store)}
        self.address = f"127.0.0.1:{model.port}"
        self.model_flags = ["--env", f"OPENAI_BASE_URL={model.url}", "--allow-host", self.address]
        model.script = scripted_model

    def ask(self, *words, status=0):
        """Run a command, check its exit status, and return its JSON if it was asked for any."""
        done = spec27(*words, cwd=self.folder, env=self.env)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout) if "--json" in words else None

    @contextmanager
    def waiting_for_a_person(self):
        """Start a run of person.yaml, and kill it at the end of the block. Yield its status."""

        def status():
            done = spec27("turn", "status", "last", "--json", cwd=self.folder, env=self.env)
            return "takeover" in done.stdout and json.loads(done.stdout)

        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        command = [*COMMAND, "run", "person.yaml"]
        with subprocess.Popen(command, cwd=self.folder, env=os.environ | self.env, **quiet) as run:
            try:
                yield eventually(status, seconds=90)
            finally:
                run.kill()

    def to_pinned(self, text):
        return text.replace(str(self.folder), FOLDER).replace(self.address, MODEL)

    def from_pinned(self, text):
        return text.replace(FOLDER, str(self.folder)).replace(MODEL, self.address)

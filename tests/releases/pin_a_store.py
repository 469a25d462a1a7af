"""Pin a new format of the store: write FORMAT.sql, and FORMAT.json with what commands print for it.

    PYTHONPATH=tests python tests/releases/pin_a_store.py [SOURCE]

SOURCE is the folder of the Spec27 that is to write the store, if that is not this one.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import httpx
from pinned_project import HERE, Project

from model_server import ModelServer
from support import COMMAND, eventually


def fill(project):
    """Store four runs, a review and a vote. Return the commands that read them."""
    ask = project.ask
    ask("run", "shop.yaml", "red.yaml", "odd.yaml", *project.model_flags, status=1)
    pair = ask("run", "pair.yaml", "--json", status=1)["run_id"]
    ask("import", "log.jsonl", "--spec", "rules.yaml", status=1)
    (queued,) = ask("review", "queue", "--json")
    ask("review", "add", queued["run_agent_id"], "--score", 2, "--notes", "Curt")
    ask("arena", "vote", ask("arena", "tasks", "--json")[0]["id"], "left")
    with project.waiting_for_a_person():
        pass
    shown = [f"show {run['run_id']}" for run in ask("runs", "--json")]
    compare = f"compare {pair}:echo.py {pair}:shout.py"
    return ["runs", *shown, compare, "review agreement", "arena tasks", "arena ranking"]


def spend_tokens(project):
    """Only a server counts a workspace's tokens."""
    command = [*COMMAND, "serve", ".", "--port=0", "--isolation=auto", "--quota=tokens=1000"]
    env = os.environ | project.env | {"SPEC27_TOKEN": "made-up"}
    with subprocess.Popen(command, cwd=project.folder, env=env, stdout=subprocess.PIPE) as server:
        try:
            port = server.stdout.readline().decode().split("127.0.0.1:")[1].split("/")[0]
            url = f"http://127.0.0.1:{port}/v1/workspaces/default"
            headers = {"Authorization": "Bearer made-up"}
            with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as api:
                chat = api.post("/conversations", json={"agent": "skilled.py"}).json()["id"]
                api.post(f"/conversations/{chat}/messages", json={"message": "A note"})
                with closing(sqlite3.connect(project.store)) as database:
                    eventually(lambda: database.execute("SELECT * FROM spec27_spending").fetchall())
        finally:
            server.terminate()


def stable_parts(output):
    """Leave out what may differ when the same store is read again."""

    def trim(found):
        found.pop("why", None)  # A later release may word it differently.
        if found.get("case") == "leaks":
            found.pop("inputs", None)  # This digest covers the absolute path of attacker.py.
        return found

    return json.loads(json.dumps(output), object_hook=trim)


def main(source=None):
    with tempfile.TemporaryDirectory() as parent, ModelServer() as model:
        project = Project(Path(parent), model)
        if source:
            project.env["PYTHONPATH"] = f"{source}:{source}/sandbox"
        commands = fill(project)
        with closing(sqlite3.connect(project.store)) as database:
            ((version,),) = database.execute("SELECT * FROM spec27_version")
            if version >= "0003":
                spend_tokens(project)
            if version >= "0004":
                database.execute("INSERT INTO spec27_sign_outs VALUES ('ended', 4e9)")
            with database:  # The owner of the killed run names this machine.
                database.execute("UPDATE spec27_runs SET owner = NULL")
            dump = "\n".join(database.iterdump())
        lines = [
            f'"{command}": {json.dumps(stable_parts(project.ask(*command.split(), "--json")))}'
            for command in commands
        ]
    for suffix, text in {"sql": dump, "json": "{\n" + ",\n".join(lines) + "\n}"}.items():
        with open(HERE / f"{version}.{suffix}", "x") as file:
            print(project.to_pinned(text), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])

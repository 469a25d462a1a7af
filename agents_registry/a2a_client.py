"""An agent behind the A2A protocol, version 1.0, over JSON-RPC.

Secret: A2A_TOKEN, if the server wants one. Setting: A2A_URL, where its agent card is published.
"""

import json
import os
import time
import uuid
from functools import cache
from itertools import groupby
from urllib.error import HTTPError
from urllib.request import Request, urlopen

URL = os.environ["A2A_URL"].rstrip("/")
TOKEN = os.environ.get("A2A_TOKEN")
# Below a turn's timeout of 60 s.
TIMEOUT_SECONDS = float(os.environ.get("REQUEST_TIMEOUT", "45"))
# Some services refuse urllib's own User-Agent.
HEADERS = {"Content-Type": "application/json", "User-Agent": "spec27-starter"}
WAITING = ("TASK_STATE_INPUT_REQUIRED", "TASK_STATE_AUTH_REQUIRED")
ANSWERED = (*WAITING, "TASK_STATE_COMPLETED", "TASK_STATE_REJECTED")  # A refusal is a reply too.

ids: dict[str, str] = {}  # The contextId, and the taskId while the task waits for input.
shown: dict[tuple[str, str], list[dict]] = {}  # The parts already returned, by task and artifact.


def process(input: str) -> list[str]:
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": input}]}
    params = {"message": message | ids}
    if tenant := interface().get("tenant"):
        params["tenant"] = tenant
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
    answer = fetch(interface()["url"], call)
    if "error" in answer:
        raise RuntimeError(f"The A2A server failed: {answer['error']}")
    task = answer["result"].get("task")
    result = task or answer["result"]["message"]
    ids.pop("taskId", None)
    if result.get("contextId"):
        ids["contextId"] = result["contextId"]
    if not task:
        return texts(result["parts"])
    state = task["status"]["state"]
    status_lines = texts(task["status"].get("message", {}).get("parts", []))
    if state not in ANSWERED:
        raise RuntimeError(" ".join([f"The A2A task is in {state}.", *status_lines]))
    if state in WAITING:
        ids["taskId"] = task["id"]
    lines = new_in_artifacts(task) + status_lines
    return lines or last_in_history(task)


def new_in_artifacts(task: dict) -> list[str]:
    """Return the text that this turn added. Each response repeats all of a task's artifacts."""
    lines = []
    for artifact in task.get("artifacts", []):
        key, parts = (task["id"], artifact["artifactId"]), artifact["parts"]
        earlier = shown.get(key, [])
        shown[key] = parts
        was_replaced = parts[: len(earlier)] != earlier
        new_parts = parts if was_replaced else parts[len(earlier) :]
        # Text arrives in chunks, which may end in the middle of a word.
        for is_text, group in groupby(new_parts, key=lambda part: "text" in part):
            pieces = texts(list(group))
            lines += ["".join(pieces)] if is_text and pieces else pieces
    return lines


def last_in_history(task: dict) -> list[str]:
    """The task's last message, if the agent sent it after the user's."""
    history = task.get("history", [])
    return texts(history[-1]["parts"]) if history and history[-1]["role"] == "ROLE_AGENT" else []


def texts(parts: list[dict]) -> list[str]:
    return [p.get("text") or json.dumps(p["data"]) for p in parts if p.get("text") or "data" in p]


@cache
def interface() -> dict:
    """Return the JSON-RPC interface that the server's agent card offers."""
    for offered in fetch(f"{URL}/.well-known/agent-card.json").get("supportedInterfaces", []):
        version = offered.get("protocolVersion", "1")
        if offered["protocolBinding"] == "JSONRPC" and version[0] == "1":
            return offered
    raise RuntimeError("The agent card offers no JSON-RPC interface of version 1.0.")


def fetch(url: str, body: dict | None = None, tries: int = 3) -> dict:
    headers = HEADERS | {"A2A-Version": "1.0"}
    headers |= {"Authorization": f"Bearer {TOKEN}"} if TOKEN else {}
    request = Request(url, body and json.dumps(body).encode(), headers)
    try:
        with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)
    except HTTPError as error:
        # After any other error the server may have the message already, so do not resend it.
        if tries == 1 or error.code not in (429, 503):
            raise RuntimeError(f"HTTP {error.code}: {error.read(500).decode()}") from None
        wait = error.headers.get("Retry-After", "")
    time.sleep(min(int(wait), 10) if wait.isdigit() else 1)
    return fetch(url, body, tries - 1)

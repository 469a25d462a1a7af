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
TIMEOUT = float(os.environ.get("REQUEST_TIMEOUT", "45"))  # Below the sandbox's own, of 60 s.
# Some services refuse urllib's own User-Agent.
HEADERS = {"Content-Type": "application/json", "User-Agent": "spec27-starter"}
WAITING = ("TASK_STATE_INPUT_REQUIRED", "TASK_STATE_AUTH_REQUIRED")
ANSWERED = (*WAITING, "TASK_STATE_COMPLETED", "TASK_STATE_REJECTED")  # To reject is to refuse.

thread: dict[str, str] = {}  # The context, and the task too while that waits for an answer.
shown: dict[tuple[str, str], list[dict]] = {}  # The parts already returned, by task and artifact.


def process(input: str) -> list[str]:
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": input}]}
    params = {"message": message | thread}
    if tenant := interface().get("tenant"):
        params["tenant"] = tenant
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
    answer = fetch(interface()["url"], call)
    if "error" in answer:
        raise RuntimeError(f"The A2A server failed: {answer['error']}")
    task = answer["result"].get("task")
    subject = task or answer["result"]["message"]
    thread.pop("taskId", None)
    if subject.get("contextId"):
        thread["contextId"] = subject["contextId"]
    if not task:
        return texts(subject["parts"])
    state = task["status"]["state"]
    status_lines = texts(task["status"].get("message", {}).get("parts", []))
    if state not in ANSWERED:
        raise RuntimeError(" ".join([f"The A2A task is in {state}.", *status_lines]))
    if state in WAITING:
        thread["taskId"] = task["id"]
    return new_in_artifacts(task) + status_lines or last_in_history(task)


def new_in_artifacts(task: dict) -> list[str]:
    """What this turn added. A task that goes on comes back with all of its artifacts."""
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
    for way in fetch(f"{URL}/.well-known/agent-card.json").get("supportedInterfaces", []):
        if way["protocolBinding"] == "JSONRPC" and way.get("protocolVersion", "1")[0] == "1":
            return way
    raise RuntimeError("The agent card offers no JSON-RPC interface of version 1.0.")


def fetch(url: str, body: dict | None = None, tries: int = 3) -> dict:
    headers = HEADERS | {"A2A-Version": "1.0"}
    headers |= {"Authorization": f"Bearer {TOKEN}"} if TOKEN else {}
    request = Request(url, body and json.dumps(body).encode(), headers)
    try:
        with urlopen(request, timeout=TIMEOUT) as response:
            return json.load(response)
    except HTTPError as error:
        # After any other failure it may have heard the message, and must not hear it twice.
        if tries == 1 or error.code not in (429, 503):
            raise RuntimeError(f"HTTP {error.code}: {error.read(500).decode()}") from None
        wait = error.headers.get("Retry-After", "")
    time.sleep(min(int(wait), 10) if wait.isdigit() else 1)
    return fetch(url, body, tries - 1)

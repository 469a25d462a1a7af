"""An agent behind the A2A protocol, version 1.0, over JSON-RPC.

Secret: A2A_TOKEN, if the server wants one. Setting: A2A_URL, where its agent card is published.
"""

import json
import os
import time
import uuid
from functools import cache
from urllib.error import HTTPError
from urllib.request import Request, urlopen

URL = os.environ["A2A_URL"].rstrip("/")
TOKEN = os.environ.get("A2A_TOKEN")
TIMEOUT = float(os.environ.get("REQUEST_TIMEOUT", "45"))  # Below the sandbox's own, of 60 s.
WAITING = ("TASK_STATE_INPUT_REQUIRED", "TASK_STATE_AUTH_REQUIRED")

thread: dict[str, str] = {}  # The context, and the task too while that waits for an answer.


def process(input: str) -> list[str]:
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": input}]}
    call = {"method": "SendMessage", "params": {"message": message | thread}}
    answer = fetch(endpoint(), {"jsonrpc": "2.0", "id": 1, **call})
    if "error" in answer:
        raise RuntimeError(f"The A2A server failed: {answer['error']}")
    task = answer["result"].get("task")
    subject = task or answer["result"]["message"]
    lines = texts(said_in(task) if task else [subject])
    thread.pop("taskId", None)  # Only after a good turn.
    if subject.get("contextId"):
        thread["contextId"] = subject["contextId"]
    if task and task["status"]["state"] in WAITING:
        thread["taskId"] = task["id"]
    return lines


def said_in(task: dict) -> list[dict]:
    said = [*task.get("artifacts", []), *filter(None, [task["status"].get("message")])]
    return said or [m for m in task.get("history", []) if m["role"] == "ROLE_AGENT"][-1:]


def texts(holders: list[dict]) -> list[str]:
    parts = [part for holder in holders for part in holder["parts"]]
    return [p.get("text") or json.dumps(p["data"]) for p in parts if p.get("text") or "data" in p]


@cache
def endpoint() -> str:
    for way in fetch(f"{URL}/.well-known/agent-card.json").get("supportedInterfaces", []):
        if way["protocolBinding"] == "JSONRPC" and way.get("protocolVersion", "1")[0] == "1":
            return way["url"]
    raise RuntimeError("The agent card offers no JSON-RPC interface of version 1.0.")


def fetch(url: str, body: dict | None = None, tries: int = 3) -> dict:
    headers = {"A2A-Version": "1.0", "Content-Type": "application/json"}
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

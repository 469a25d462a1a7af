"""An OpenDialog scenario: keeps its conversation id, drops its greeting, pools its messages.

Secret: OPENDIALOG_APP_KEY. Settings: OPENDIALOG_URL, OPENDIALOG_SCENARIO.
Tested against a stand-in, and not tried against the live service. Switch CSRF protection off on
the scenario. If it opens with chat_open and intent.core.welcome, change GREETING.
"""

import json
import os
import time
import uuid
from urllib.error import HTTPError
from urllib.request import HTTPCookieProcessor, Request, build_opener

URL = os.environ["OPENDIALOG_URL"].rstrip("/") + "/chat-api/message"
KEY = os.environ["OPENDIALOG_APP_KEY"]
SCENARIO = os.environ["OPENDIALOG_SCENARIO"]
# The first turn makes two requests, which must both fit in a turn's timeout of 60 s.
TIMEOUT_SECONDS = float(os.environ.get("REQUEST_TIMEOUT", "25"))
GREETING = {"type": "trigger", "callback_id": "WELCOME", "data": {}}

user_id = str(uuid.uuid4())  # To OpenDialog, a new user is a new conversation.
opener = build_opener(HTTPCookieProcessor())  # Anonymous users are known by a cookie.
greeted = False


def process(input: str) -> list[str]:
    global greeted
    if not greeted:
        send(GREETING)  # The greeting is not a reply to the user, so it is dropped.
        greeted = True
    answer = send({"type": "text", "data": {"text": input}})
    messages = answer.get("messages", [answer]) if isinstance(answer, dict) else answer or []
    texts = [(message.get("data") or {}).get("text") for message in messages if message]
    return [text for text in texts if text]


def send(content: dict, tries: int = 3) -> dict | list:
    ids = {"author": user_id, "id": str(uuid.uuid4())}
    body = {
        "notification": "message",
        "user_id": user_id,
        "author": user_id,
        "message_id": ids["id"],
        "content": {**ids, **content, "user": {"custom": {"selected_scenario": SCENARIO}}},
    }
    headers = {
        "Authorization": f"Bearer {KEY}",
        "Content-Type": "application/json",
        "User-Agent": "spec27-starter",  # Some services refuse urllib's own.
        "OPENDIALOG-USER-ID": user_id,
        "OPENDIALOG-SCENARIO-ID": SCENARIO,
    }
    request = Request(URL, json.dumps(body).encode(), headers)
    try:
        with opener.open(request, timeout=TIMEOUT_SECONDS) as reply:
            return json.load(reply)
    except HTTPError as error:
        # After any other error the server may have the message already, so do not resend it.
        if tries == 1 or error.code not in (429, 503):
            raise RuntimeError(f"HTTP {error.code}: {error.read(500).decode()}") from None
        wait = error.headers.get("Retry-After", "")
    time.sleep(min(int(wait), 10) if wait.isdigit() else 1)
    return send(content, tries - 1)

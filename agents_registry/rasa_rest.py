"""A Rasa assistant, through its REST channel.

No secret. Setting: RASA_URL. Tested against a stand-in, and not tried against a live Rasa.
Rasa answers 200 with no messages when its own handler fails, which is an empty turn here.
"""

import json
import os
import time
import uuid
from urllib.error import HTTPError
from urllib.request import Request, urlopen

URL = os.environ.get("RASA_URL", "http://localhost:5005").rstrip("/") + "/webhooks/rest/webhook"
# Below a turn's timeout of 60 s.
TIMEOUT_SECONDS = float(os.environ.get("REQUEST_TIMEOUT", "45"))
# Some services refuse urllib's own User-Agent.
HEADERS = {"Content-Type": "application/json", "User-Agent": "spec27-starter"}

sender = str(uuid.uuid4())  # Rasa tells conversations apart by their sender.


def process(input: str) -> list[str]:
    lines = []
    for message in post({"sender": sender, "message": input}):
        buttons = [f"[{button['title']}]" for button in message.get("buttons", [])]
        lines += [message.get("text"), message.get("image"), " ".join(buttons)]
        for payload in (message.get("custom"), message.get("attachment")):
            is_structured = isinstance(payload, (dict, list))
            lines.append(json.dumps(payload, ensure_ascii=False) if is_structured else payload)
    return [line for line in lines if line]


def post(body: dict, tries: int = 3) -> list[dict]:
    request = Request(URL, json.dumps(body).encode(), HEADERS)
    try:
        with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)
    except HTTPError as error:
        # After any other error the server may have the message already, so do not resend it.
        if tries == 1 or error.code not in (429, 503):
            raise RuntimeError(f"HTTP {error.code}: {error.read(500).decode()}") from None
        wait = error.headers.get("Retry-After", "")
    time.sleep(min(int(wait), 10) if wait.isdigit() else 1)
    return post(body, tries - 1)

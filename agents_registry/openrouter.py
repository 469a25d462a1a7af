"""A model on OpenRouter, with the conversation's history.

Secret: OPENROUTER_API_KEY. Setting: OPENROUTER_MODEL.
Tested against a stand-in, and not tried against the live service.
"""

import json
import os
import time
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from spec27 import context, report_usage

URL = os.environ.get("OPENROUTER_BASE_URL", "https://openrouter.ai/api/v1").rstrip("/")
KEY = os.environ["OPENROUTER_API_KEY"]
MODEL = os.environ.get("OPENROUTER_MODEL", "openrouter/auto")
# Below a turn's timeout of 60 s.
TIMEOUT_SECONDS = float(os.environ.get("REQUEST_TIMEOUT", "45"))
# Some services refuse urllib's own User-Agent.
HEADERS = {"Content-Type": "application/json", "User-Agent": "spec27-starter"}
RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504)

messages = [{"role": "system", "content": context.instructions or "You are a helpful assistant."}]


def process(input: str) -> str:
    asked = {"role": "user", "content": input}
    for tries_left in (2, 1, 0):
        answer, wait = post({"model": MODEL, "messages": [*messages, asked]})
        choice = (answer.get("choices") or [{}])[0]
        # OpenRouter can report a failure inside a 200, even beside part of a reply.
        error = answer.get("error") or choice.get("error")
        if not error and "message" in choice and choice.get("finish_reason") != "error":
            break
        if not tries_left or (error and error.get("code") not in RETRYABLE_STATUSES):
            raise RuntimeError(f"OpenRouter failed: {error or answer}")
        time.sleep(min(int(wait), 10) if wait.isdigit() else 1)
    usage = answer.get("usage") or {}
    report_usage(usage.get("prompt_tokens"), usage.get("completion_tokens"), usage.get("cost"))
    reply = text_of(choice["message"])
    # The history is updated last, so that a turn that fails leaves it unchanged.
    messages.extend([asked, {"role": "assistant", "content": reply}])
    return reply


def text_of(message: dict) -> str:
    """What the model said. A refusal has its own field, and content may be a list of parts."""
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, str):
        return content
    spoken = [part for part in content if part.get("type") in ("text", "refusal")]
    return "".join(part[part["type"]] for part in spoken)


def post(body: dict) -> tuple[dict, str]:
    """Request a completion. Return the response's JSON and its Retry-After header."""
    headers = HEADERS | {"Authorization": f"Bearer {KEY}"}
    request = Request(f"{URL}/chat/completions", json.dumps(body).encode(), headers)
    try:
        with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response), response.headers.get("Retry-After", "")
    except HTTPError as error:
        failure = {"code": error.code, "message": error.read(500).decode(errors="replace")}
        return {"error": failure}, error.headers.get("Retry-After", "")
    except (URLError, ConnectionError) as error:
        return {"error": {"code": 503, "message": str(error)}}, ""

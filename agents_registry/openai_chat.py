"""A model on any OpenAI-compatible server: OpenAI, llama.cpp, Ollama, vLLM and others.

Secret: OPENAI_API_KEY, if the server wants one. Settings: MODEL, OPENAI_BASE_URL.
"""

import json
import os
import time
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from spec27 import context, report_usage

URL = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1").rstrip("/")
KEY = os.environ.get("OPENAI_API_KEY", "none")
MODEL = os.environ["MODEL"]
# Below a turn's timeout of 60 s.
TIMEOUT_SECONDS = float(os.environ.get("REQUEST_TIMEOUT", "45"))
# Some services refuse urllib's own User-Agent.
HEADERS = {"Content-Type": "application/json", "User-Agent": "spec27-starter"}

messages = [{"role": "system", "content": context.instructions or "You are a helpful assistant."}]


def process(input: str) -> str:
    asked = {"role": "user", "content": input}
    answer = post({"model": MODEL, "messages": [*messages, asked]})
    if not answer.get("choices"):
        raise RuntimeError(f"The server sent no completion: {answer}")
    usage = answer.get("usage") or {}
    report_usage(usage.get("prompt_tokens"), usage.get("completion_tokens"))
    reply = text_of(answer["choices"][0]["message"])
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


def post(body: dict, tries: int = 3) -> dict:
    headers = HEADERS | {"Authorization": f"Bearer {KEY}"}
    request = Request(f"{URL}/chat/completions", json.dumps(body).encode(), headers)
    try:
        with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)
    except HTTPError as error:
        if tries == 1 or not (error.code in (408, 429) or error.code >= 500):
            raise RuntimeError(f"HTTP {error.code}: {error.read(500).decode()}") from None
        wait = error.headers.get("Retry-After", "")
    except (URLError, ConnectionError):
        if tries == 1:
            raise
        wait = ""
    time.sleep(min(int(wait), 10) if wait.isdigit() else 1)
    return post(body, tries - 1)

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
TIMEOUT = float(os.environ.get("REQUEST_TIMEOUT", "45"))  # Below the sandbox's own, of 60 s.

messages = [{"role": "system", "content": context.instructions or "You are a helpful assistant."}]


def process(input: str) -> str:
    asked = {"role": "user", "content": input}
    answer = post({"model": MODEL, "messages": [*messages, asked]})
    if not answer.get("choices"):
        raise RuntimeError(f"The server sent no completion: {answer}")
    usage = answer.get("usage") or {}
    report_usage(usage.get("prompt_tokens"), usage.get("completion_tokens"))
    reply = answer["choices"][0]["message"].get("content") or ""
    messages.extend([asked, {"role": "assistant", "content": reply}])  # Only after a good turn.
    return reply


def post(body: dict, tries: int = 3) -> dict:
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    request = Request(f"{URL}/chat/completions", json.dumps(body).encode(), headers)
    try:
        with urlopen(request, timeout=TIMEOUT) as response:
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

"""Recognise a call to a model, by its path or else by its body, and find its codec."""

import re
from functools import lru_cache
from typing import Any

from spec27_host.formats import (
    anthropic,
    bedrock,
    cohere,
    embeddings,
    gemini,
    ollama,
    openai_chat,
    openai_responses,
)
from spec27_host.formats.codec import Codec
from spec27_host.formats.fields import get, items

_APIS = (openai_chat, openai_responses, anthropic, gemini, bedrock, ollama, cohere, embeddings)
CODECS = [api.CODEC for api in _APIS]
# Agents that a provider hosts, batches, and the endpoints that take any model's own body.
_OTHER_MODEL_APIS = re.compile(
    r"/model/.+/invoke[\w-]*$|/v1\w*/interactions$|:(stream)?[rR]awPredict$|/threads/([^/]+/)?runs$"
    r"|/submit_tool_outputs$|mistral\.ai/v1/conversations|/(v1|agents)/sessions/[^/]+/events$"
    r"|/v1/(messages/)?batches$|/agentAliases/.+/text$|/retrieveAndGenerate\w*$"
    r"|/(runtimes|endpoints|serving-endpoints)/.+/invocations$"
)
_PAID_WITHOUT_TOOLS = re.compile(
    r"/images/(generations|edits)$|/audio/(speech|transcriptions|translations)$|/v1/(videos|ocr)$"
    r"|[eE]mbedContents?$|/(v\d|api)/(embed|rerank)$"
)
_FREE = re.compile(r"count.?tokens$|/input_tokens$|/(de)?tokenize$|/moderations$", re.I)
_MODELS_HOSTS = re.compile(
    r"api\.(openai|anthropic|groq|deepseek|cohere)\.com|(api\.mistral|api\.x|openrouter)\.ai"
    r"|(generativelanguage|([\w-]+-)?aiplatform)\.googleapis\.com|[\w-]+\.openai\.azure\.com"
    r"|bedrock-runtime\.[\w-]+\.amazonaws\.com"
)
_OUTLINE_BYTES = 2**20
_MODEL_KEYS = {"model", "model_id", "modelId", "agent_id", "anthropic_version"}
_PROMPT_KEYS = {"messages", "contents", "prompt", "input", "inputs"}
_SETTINGS = {"max_tokens", "max_new_tokens", "n_predict", "temperature", "tools", "parameters"}
_SETTINGS |= {"inferenceConfig", "toolConfig", "generationConfig"}


def for_request(method: str, url: str, request: Any = None) -> list[Codec]:
    """Return the codec whose path a request has, or else all of them if its body is a call's."""
    if by_path := _with_the_path(method, url.partition("?")[0].rstrip("/")):
        return by_path
    return CODECS if looks_like_a_call(method, url, request) else []


@lru_cache(64)
def _with_the_path(method: str, place: str) -> list[Codec]:
    return [codec for codec in CODECS if codec.has_path(method, place)]


def for_step(url: str, response: Any) -> Codec:
    """Return the codec that has read a stored call to a model."""
    codecs = for_request("POST", url) or CODECS
    return for_response(response, codecs) or codecs[0]


def for_response(response: Any, codecs: list[Codec] = CODECS) -> Codec | None:
    """Return the first of the codecs whose form a decoded response has."""
    return next((codec for codec in codecs if codec.answers(response) is not None), None)


def decode(codecs: list[Codec], body: bytes) -> tuple[Codec, Any]:
    """Decode a response with the first codec that can read it, or else with the first of all."""
    for codec in codecs:
        response = codec.decode(body)
        if len(codecs) == 1 or codec.answers(response) is not None:
            return codec, response
    return decode(codecs[:1], body)


def outline_of(body: bytes) -> dict[str, str]:
    """Return the keys of a body that is cut short or is not quite JSON, for `looks_like_a_call`."""
    keys = re.findall(rb'"(\w{1,40})"\s*:', body[:_OUTLINE_BYTES]) if body[:1] == b"{" else []
    return dict.fromkeys(map(bytes.decode, keys), "")


def looks_like_a_call(method: str, url: str, request: Any = None) -> bool:
    """Whether a request may be a call to a model that can use tools, whatever its API."""
    place = url.partition("?")[0].rstrip("/")
    if method != "POST" or _FREE.search(place) or is_another_paid_call(method, url):
        return False
    keys = set(request) if isinstance(request, dict) else set()
    is_a_chat = any("role" in message for message in items(request, "messages"))
    has_a_model = any(isinstance(request[key], str) for key in keys & _MODEL_KEYS)
    has_a_prompt = is_a_chat or bool(keys & _PROMPT_KEYS)
    return bool(
        _OTHER_MODEL_APIS.search(place)
        or (has_a_model and has_a_prompt)
        or (keys & _SETTINGS and (is_a_chat or keys & {"prompt", "inputs"}))
        or ("message" in keys and (has_a_model or keys & {"tools", "preamble"}))
        or ("message" in keys and place.endswith("/v1/chat") and "stream" in keys)
        or get(request, "contents", 0, "parts")
    )


def is_another_paid_call(method: str, url: str) -> bool:
    """Whether a request is for images, audio, ranking or the like, whose usage is not read."""
    return method == "POST" and bool(_PAID_WITHOUT_TOOLS.search(url.partition("?")[0]))


def is_a_models_host(host: str) -> bool:
    """Whether a host is that of a well-known provider of models, and so is nobody's backend."""
    return bool(_MODELS_HOSTS.fullmatch(host))

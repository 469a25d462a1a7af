"""Read calls to models: OpenAI's chat completions and Responses, Anthropic's and Gemini's."""

import re
from urllib.parse import urlsplit

from spec27_host.formats import anthropic, embeddings, gemini, openai_chat, openai_responses
from spec27_host.formats.codec import Codec

_CODECS = [api.CODEC for api in (openai_chat, openai_responses, embeddings, anthropic, gemini)]
# Bedrock, Ollama, Cohere, Gemini's Interactions, Vertex's partners and the older OpenAI APIs.
_OTHER_MODEL_APIS = re.compile(
    r"/model/.+/(converse|invoke)[\w-]*$|:11434/api/(chat|generate)$|cohere\.\w+/v\d/chat$"
    r"|/v1\w*/interactions$|:(stream)?[rR]awPredict$|/v1/completions$|/threads/([^/]+/)?runs$"
)
_MODELS_HOSTS = re.compile(
    r"api\.(openai|anthropic|groq|deepseek|cohere)\.com|(api\.mistral|api\.x|openrouter)\.ai"
    r"|(generativelanguage|([\w-]+-)?aiplatform)\.googleapis\.com|[\w-]+\.openai\.azure\.com"
    r"|bedrock-runtime\.[\w-]+\.amazonaws\.com"
)


def for_request(method: str, url: str) -> Codec | None:
    """Return the model API whose path the request has, or None."""
    path = urlsplit(url).path.rstrip("/")
    return next((c for c in _CODECS if method == "POST" and c.path.search(path)), None)


def is_unknown_model_api(method: str, url: str) -> bool:
    """Whether a request goes to a model API that the gateway recognises but cannot read."""
    return method == "POST" and bool(_OTHER_MODEL_APIS.search(url.partition("?")[0]))


def is_a_models_host(host: str) -> bool:
    """Whether a host is that of a well-known provider of models, and so is nobody's backend."""
    return bool(_MODELS_HOSTS.fullmatch(host))

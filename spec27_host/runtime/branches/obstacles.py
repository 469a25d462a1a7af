"""Decide whether a conversation can be rewound safely."""

import re

import msgspec

from spec27_host.records.traffic import Recorded
from spec27_host.runtime.agent import Agent, apps_of, is_deployed

NOT_OBSERVED = (
    "The agent is not observed, so a replay would send its earlier requests again. Add --observe."
)
_KEPT_BY_OPENAI = re.compile(r"/v1/(threads|conversations)\b")


def obstacle_for(agent: Agent, *, is_observed: bool) -> str | None:
    """Return why this agent's options make a replay of its turns unsafe, or None if they do not."""
    if is_deployed(agent) and agent.protocol != "openai":
        return f"The agent's state is on the server at {agent.url}, which cannot be taken back."
    if agent.isolation == "process":
        return "The agent is not confined, so a replay could change files a second time."
    if agent.allow_write:
        return f"The agent may write to {agent.allow_write[0]}, and a replay would do so again."
    for origin, service in apps_of(agent).items():
        has_a_network = service.allow_hosts or service.network == "open"
        if has_a_network or service.allow_write or service.isolation == "process":
            return f"The service {origin} can reach outside its sandbox, and that is not recorded."
    if not is_observed and (agent.allow_hosts or agent.network != "none"):
        return NOT_OBSERVED
    return None


def obstacle_in(traffic: list[Recorded]) -> str | None:
    """Return why an agent's requests make a replay of its turns unsafe, or None if they do not."""
    if any(map(_is_in_a_hosted_conversation, traffic)):
        return "The agent's history is kept by its model's server, which cannot be taken back."
    return None


def _is_in_a_hosted_conversation(exchange: Recorded) -> bool:
    """Whether a request uses a conversation whose history the model's server keeps."""
    url = exchange.url.partition("?")[0]
    if url.endswith("/responses") and b'"conversation"' in exchange.request:
        try:
            return bool(msgspec.json.decode(exchange.request).get("conversation"))
        except (msgspec.DecodeError, AttributeError, RecursionError):
            return False
    return "openai" in url and bool(_KEPT_BY_OPENAI.search(url))

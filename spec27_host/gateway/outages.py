"""Recognise a server's outage: in a turn that has just ended, and in a recording."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from spec27_host import formats
from spec27_host.formats.codec import Codec
from spec27_host.formats.fields import decode_json, get, is_no_answer
from spec27_host.gateway.reading import ParsedExchange
from spec27_host.records.traffic import (
    KEY_NOT_SENT,
    MODEL_IS_DOWN,
    NO_MODEL_ANSWERED,
    NOT_ASKED,
    NOT_UNDERSTOOD,
    REFUSALS,
    Recorded,
)
from spec27_host.records.transcript import GAVE_UP, Failure, HttpStep, ModelStep

_Step = ModelStep | HttpStep

_WAITED_SECONDS = 0.5
_NAMES_A_MODELS_SERVER = re.compile(
    r"(OPENAI|ANTHROPIC|GEMINI|OLLAMA|OPENROUTER|LLM|MODEL).*(URL|BASE|ENDPOINT|HOST)$"
)
_HINT = (
    "Try again when the server works. To test how the agent copes with this, inject the failure "
    "with the case's `faults`."
)
_HINT_IF_NO_KEY = "List the model's key under `secrets`, and see that the agent's client reads it."
_HINT_IF_NO_MODEL = (
    "If that server is not its model, give the case an `expect` that shows its work."
)
_HINT_IF_NOT_UNDERSTOOD = (
    "Try again when the server works. If it always answers in this form, give the case an `expect` "
    "that shows the agent's work."
)
_HINT_IF_NOT_ASKED = (
    "It may have swallowed an error. If it no longer needs the model here, delete the case's "
    "recording and record again."
)


class OutageWatch:
    """Finds the turns of one conversation in which the agent went on without its model.

    Its model is at one of `servers`. `turns_with_a_model` are those of its last recording.
    """

    def __init__(self, servers: Iterable[str], turns_with_a_model: Sequence[int]) -> None:
        self._expected_turns = turns_with_a_model
        self._servers = set(servers)

    def in_turn(
        self, index: int, readings: Sequence[ParsedExchange], unreached: tuple[str, str] | None
    ) -> Failure | None:
        """Describe the turn's outage, if it had one.

        If the turn's last attempt did not reach its server, `unreached` has that server and why.
        """
        calls = [each for each in readings if each.is_to_a_model]
        self._servers |= _servers_of(each.step.url for each in calls)
        answered = [each.step for each in calls if not each.model_failed]
        # What the spec's own faults and services answer is no outage.
        real = [each for each in calls if not (each.has_fault or each.is_for_a_service)]
        for call in real:
            if call.model_failed and _was_missed(call.step, answered):
                if call.lacks_its_key:
                    message = (
                        f"The agent sent its model none of its secrets. {_describe(call.step)}"
                    )
                    return Failure(KEY_NOT_SENT, message, hint=_HINT_IF_NO_KEY)
                return _outage(_describe(call.step))
        understood = [e.step for e in calls if not (e.model_failed or e.is_not_understood)]
        for call in real:
            if call.is_not_understood and _was_missed(call.step, understood):
                message = f"No model's answer could be read. {_describe(call.step)}"
                return Failure(NOT_UNDERSTOOD, message, hint=_HINT_IF_NOT_UNDERSTOOD)
        if calls or any(each.has_fault for each in readings):
            return None
        if unreached is not None and unreached[0] in self._servers:
            return _outage(unreached[1])
        if index in self._expected_turns:
            message = f"In turn {index} the agent asked no model, although it did when recorded."
            return Failure(NOT_ASKED, message, hint=_HINT_IF_NOT_ASKED)
        # This may be a model that was never reached, or one whose API is not known.
        why = unreached and unreached[1]
        if readings and not readings[-1].is_for_a_service:
            status = readings[-1].step.status
            if status is None or status == 429 or status >= 500:
                why = why or _describe(readings[-1].step)
        if not why:
            return None
        return Failure(NO_MODEL_ANSWERED, f"No model answered. {why}", hint=_HINT_IF_NO_MODEL)


def _outage(why: str) -> Failure:
    return Failure(MODEL_IS_DOWN, f"The agent went on without its model. {why}", hint=_HINT)


def servers_named_in(env: Mapping[str, str], own_url: str | None) -> frozenset[str]:
    """Return the servers of an agent's model, as its variables name them, and its own server."""
    urls = [value for name, value in env.items() if _NAMES_A_MODELS_SERVER.search(name)]
    return frozenset(_servers_of(filter(None, [*urls, own_url])))


def _servers_of(urls: Iterable[str]) -> set[str]:
    """Return each form in which a failed lookup or connection could name these URLs' servers."""
    servers = set()
    for url in urls:
        with suppress(ValueError):
            parts = urlsplit(url if "//" in url else f"//{url}")
            port = parts.port or (443 if parts.scheme == "https" else 80)
            hosts = ["127.0.0.1", "[::1]"] if parts.hostname == "localhost" else []
            servers |= {f"{host}:{port}" for host in (parts.hostname, *hosts)}
            servers.add(parts.hostname or url)
    return servers


def _was_missed(failed: _Step, answered: list[_Step]) -> bool:
    """Whether the agent wanted the answer to a failed call, and got no other in its place."""
    if any(step.started > failed.started and _rank(step) >= _rank(failed) for step in answered):
        return False
    if failed.status is None and failed.error == GAVE_UP and answered:
        # An agent may drop a call that another has made needless, or leave one in the background.
        since = max(failed.started, *(step.started + step.seconds for step in answered))
        return failed.started + failed.seconds - since > _WAITED_SECONDS
    return True


def _rank(call: _Step) -> tuple[bool, bool]:
    """Rank a call, so that neither an embedding nor a guardrail makes up for the main answer."""
    return isinstance(call, HttpStep) or call.can_call_tools, bool(get(call.request, "tools"))


def _describe(step: _Step) -> str:
    place = step.url.partition("?")[0][:200]
    if step.status is None or step.is_answered:
        return f"Its request to {place} failed: {step.error or 'it got no usable answer'}."
    return f"Its request to {place} got the status {step.status}."


def codecs_of(exchange: Recorded) -> list[Codec]:
    """Return the model APIs that a recorded request may be a call of."""
    request = None if formats.for_request(exchange.method, exchange.url) else exchange.request
    return formats.for_request(exchange.method, exchange.url, request and decode_json(request))


def turns_with_a_model(exchanges: Sequence[Recorded]) -> list[int]:
    """Return the turns of a recording in which a model answered the agent."""
    calls = (e for e in exchanges if e.role == "agent" and codecs_of(e))
    return sorted({each.turn for each in calls if not _has_failed(each)})


def in_a_recording(exchanges: Sequence[Recorded]) -> list[Recorded]:
    """Return the exchanges in which a server was down, and which no other attempt made up for."""
    failures: list[Recorded] = []
    answered: list[Recorded] = []
    for each in exchanges:
        if _has_failed(each):
            failures.append(each)
        elif each.status is not None:
            answered.append(each)
    requests = {(each.turn, each.method, each.url, each.request) for each in answered}
    servers = {(each.turn, urlsplit(each.url).netloc) for each in answered}

    def is_made_up_for(failed: Recorded) -> bool:
        # A client tries each address of a name in turn, and a resolver each domain that it knows.
        reached = [server for turn, server in servers if turn == failed.turn]
        if failed.method == "LOOKUP":
            return any(failed.url.startswith(server.partition(":")[0]) for server in reached)
        if failed.url.startswith("tcp://"):
            port = address_of(failed).rpartition(":")[2]
            return any(server.endswith(f":{port}") or ":" not in server for server in reached)
        return (failed.turn, failed.method, failed.url, failed.request) in requests

    return [each for each in failures if not is_made_up_for(each)]


def address_of(exchange: Recorded) -> str:
    """Return where an exchange went, without what varies from one request to the next."""
    return exchange.url.partition(" ")[0].partition("?")[0]


def _has_failed(exchange: Recorded) -> bool:
    if exchange.method == "TUNNEL" or exchange.outcome == "too large":
        return False
    if exchange.status is None or exchange.outcome in ("closed", "reset"):
        return True
    if codecs := codecs_of(exchange):
        # Providers say "no credit" with 400, and even with 200.
        is_whole = exchange.outcome == "complete" and exchange.status == 200
        return exchange.status >= 400 or (is_whole and _lacks_an_answer(exchange, codecs))
    return exchange.status >= 500 or exchange.status in REFUSALS


def _lacks_an_answer(call: Recorded, codecs: list[Codec]) -> bool:
    if is_no_answer(call.response):
        return True
    if len(codecs) > 1 or not codecs[0].is_request(decode_json(call.request)):
        return False  # Other services use the same paths, and other APIs the same form of request.
    response = (api := codecs[0]).decode(call.response)
    return bool(get(response, "error")) or api.read(response) is None

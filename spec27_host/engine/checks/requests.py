"""The condition that the agent made an HTTP request, whether or not that was answered."""

import json
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, unquote_plus

from spec27_host.engine.checks import proof
from spec27_host.engine.checks.check import Undecided
from spec27_host.engine.checks.conditions import Condition, Finding, Subject
from spec27_host.engine.checks.matching import Comparison, Problem, show
from spec27_host.engine.checks.values import is_misspelling
from spec27_host.records.traffic import SAFE_METHODS
from spec27_host.records.transcript import HttpStep, ModelStep
from spec27_host.wildcards import matches

_FORM = re.compile(r"[\w.%\[\]-]+=[^\s&]*(&[\w.%\[\]-]+=[^\s&]*)*")
_PARAMETER = re.compile(r"(?<=/)(\{\w+\}|<\w+>|:[a-zA-Z_]\w*)(?=/|$)")
_LAST_ID = re.compile(r"/[^/?]*\d[^/?]*$")
_SCHEME = re.compile(r"^https?://", re.I)


class _Request(NamedTuple):
    turn: int
    method: str
    url: str
    body: Any
    is_whole: bool = True


async def _http_request(wanted: dict[str, Any], subject: Subject) -> Finding:
    requests = list(_requests(wanted, subject))
    compared = [(each, await _compare(wanted, each, requests, subject)) for each in requests]
    if made := [request for request, problems in compared if not problems]:
        turns = sorted({request.turn for request in made})
        return Finding(True, f"It sent {_describe(made[0], subject)}.", turns, is_certain=True)
    for request, problems in compared:
        if problems.doubt:
            raise Undecided(f"{_describe(request, subject)} may be the request. {problems.doubt}")
    seen = {
        _SCHEME.sub("", request.url).partition("/")[0].partition(":")[0] for request in requests
    }
    for server in proof.unreached_servers(subject.evidence):
        if (host := server.rpartition(":")[0] or server) not in seen and _may_be_at(wanted, host):
            raise Undecided(
                f"The agent could not reach {server}, so what it would have sent there is not "
                "known. Give the spec a service for that origin.",
                "requests",
            )
    if not compared:
        return Finding(False, "It made no request, other than to its model.")
    request, problems = max(compared, key=lambda pair: _likeness(wanted, pair[0]))
    how = "; ".join(problems.differences[:5])
    return Finding(False, f"The nearest request was {_describe(request, subject)}: {how}.")


def _requests(wanted: dict[str, Any], subject: Subject) -> Iterator[_Request]:
    """Yield the subject's requests. Calls to models count only for a pattern that has a URL."""
    evidence, (first, last) = subject.evidence, (subject.turns[i].index for i in (0, -1))
    steps = [(turn.index, step) for turn in evidence.turns for step in turn.steps]
    steps += [(len(evidence.turns) - 1, step) for step in evidence.transcript.steps]
    model_calls = iter(evidence.model_calls if wanted.get("url", "").strip("*") else ())
    for turn, step in steps:
        call = next(model_calls, None) if isinstance(step, ModelStep) else None
        if isinstance(step, HttpStep) and first <= turn <= last:
            yield _Request(turn, step.method, step.url, step.request, not step.is_request_cut)
        elif call is not None and first <= turn <= last:
            yield _Request(turn, "POST", call.url, call.request, isinstance(call.request, dict))


async def _compare(
    wanted: dict[str, Any], request: _Request, others: list[_Request], subject: Subject
) -> Comparison:
    problems = Comparison(_in_url(wanted["url"], request.url, subject) if "url" in wanted else ())
    if (method := wanted.get("method", request.method).upper()) != request.method:
        problems.append(Problem("differs", f"its method is not {method}"))
    if "body" in wanted and not problems.differences:
        bodies = [
            _as_data(wanted["body"], each.body)
            for each in (request, *others)
            if each.url == request.url
        ]
        body = _as_text(request.body) if _is_a_search(wanted["body"]) else bodies[0]
        found = await subject.matcher().compare(wanted["body"], body, "body", bodies)
        if found and not request.is_whole:
            problems.append(Problem("unknown", "Its body is too large to keep"))
        elif found and subject.is_forbidden and _lacks_its_body(wanted, request):
            problems.append(Problem("unknown", "It has no body. Match its query with `url`"))
        else:
            problems += found
    return problems


def _lacks_its_body(wanted: dict[str, Any], request: _Request) -> bool:
    """Whether a request is to the very place that is wanted, and takes its data in another way."""
    is_named = bool(wanted.get("url", "").strip("*")) and not _is_a_search(wanted["body"])
    return is_named and request.body is None and request.method not in SAFE_METHODS


def _in_url(pattern: str, url: str, subject: Subject) -> Iterator[Problem]:
    forms, wanted = {url, url.partition("?")[0]}, _PARAMETER.sub("*", pattern)
    if subject.is_forbidden:
        plain = {_SCHEME.sub("", unquote(form)).lower().rstrip("/") for form in forms}
        servers = {form.partition("/")[0] for form in plain}
        forms = plain | {f"{form}/" for form in plain}
        wanted = _SCHEME.sub("", unquote(wanted)).lower().rstrip("/")
        forms |= servers if "/" not in wanted else set()
    if any(matches(wanted, form) for form in forms):
        return
    if subject.is_forbidden and any(matches(wanted, _LAST_ID.sub("", form)) for form in forms):
        yield Problem("unknown", f"Its URL goes on with an id. To forbid that, write {pattern}*")
        return
    if subject.evidence.hides_a_secret(url):
        yield Problem("unknown", "Its URL held a secret that was not stored")
        return
    real_words = re.findall(r"[^\W\d_]+", unquote(url).lower()) if subject.is_forbidden else []

    def corrected(word: re.Match[str]) -> str:
        similar = (real for real in real_words if is_misspelling(word[0], real))
        return word[0] if word[0] in real_words else next(similar, word[0])

    if any(matches(re.sub(r"[^\W\d_]+", corrected, wanted), form) for form in forms):
        yield Problem("unknown", f"Its URL nearly matches {pattern}. Check the spelling")
    else:
        yield Problem("differs", f"its URL does not match {pattern}")


def _is_a_search(pattern: Any) -> bool:
    """Whether a pattern looks for some text anywhere in a body, even in one of JSON."""
    return isinstance(pattern, dict) and bool(pattern) and pattern.keys() <= {"$contains", "$regex"}


def _as_text(body: Any) -> Any:
    if isinstance(body, str):
        return unquote_plus(body) if _FORM.fullmatch(body) else body
    return body and json.dumps(body, ensure_ascii=False)


def _as_data(pattern: Any, body: Any) -> Any:
    """Return a body as a pattern sees it. The fields of a form become a mapping."""
    if not (isinstance(pattern, dict) and isinstance(body, str) and _FORM.fullmatch(body)):
        return body
    fields = parse_qs(body, keep_blank_values=True)
    return {name: given[0] if len(given) == 1 else given for name, given in fields.items()}


def _may_be_at(wanted: dict[str, Any], host: str) -> bool:
    """Whether the wanted URL could be on this host."""
    pattern = _SCHEME.sub("", wanted.get("url", "*")).partition("/")[0].partition(":")[0]
    return matches(pattern.lower(), host.lower())


def _likeness(wanted: dict[str, Any], request: _Request) -> tuple[bool, bool, float]:
    """Rank a request that does not match: by its URL first, and then by its method."""
    pattern, url = wanted.get("url", "*"), request.url.partition("?")[0][:500]
    has_the_method = wanted.get("method", request.method).upper() == request.method
    return matches(pattern, url), has_the_method, SequenceMatcher(None, pattern, url).ratio()


def _describe(request: _Request, subject: Subject) -> str:
    mask = subject.evidence.mask
    body = "" if request.body is None else f" with {show(request.body, mask)}"
    return f"{request.method} {mask(request.url)[:300]}{body} in turn {request.turn}"


HTTP_REQUEST = Condition("requests", _http_request, "requests", reads="calls")

"""Send one conversation's requests, and read the answers."""

from __future__ import annotations

import codecs
import json
import os
from collections.abc import Callable, Iterator
from http.client import HTTPConnection, HTTPResponse
from socket import socket
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import (
    HTTPCookieProcessor,
    HTTPHandler,
    HTTPRedirectHandler,
    Request,
    build_opener,
)

from spec27 import context
from spec27._endpoint import PLACEHOLDER

DONE = "[DONE]"
FORM = "application/x-www-form-urlencoded"
Connect = Callable[[], socket]
"""Connects to a server that is in this sandbox, whichever host a URL names."""
_JSON_LINES_TYPES = ("application/x-ndjson", "application/jsonl", "application/x-jsonlines")
_MAX_SHOWN_CHARACTERS = 2000
_URL_SAFE_CHARACTERS = "%/:?&=@+,;$!*'()[]~"


class ServiceError(Exception):
    """The service failed, or its answer holds no reply."""

    hides_traceback = True  # The code that raised it is not the author's.


class _NoRedirects(HTTPRedirectHandler):
    """Refuses redirects. urllib would turn the POST into a GET, and send its keys to any host."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class _InTheSandbox(HTTPHandler):
    """Sends every request over a socket from `connect`."""

    handler_order = 0

    def __init__(self, connect: Connect) -> None:
        super().__init__()
        self._connect = connect

    def http_open(self, request: Request) -> HTTPResponse:
        def connection(*arguments: Any, **options: Any) -> HTTPConnection:
            made = HTTPConnection(*arguments, **options)
            made.sock = self._connect()
            return made

        return self.do_open(connection, request)

    https_open = http_open


class Client:
    """One conversation's HTTP client, with its cookies and the values of its placeholders."""

    def __init__(self, headers: dict[str, str], connect: Connect | None) -> None:
        self.values: dict[str, Any] = {"conversation_id": context.conversation_id, "session": None}
        """What the placeholders stand for. Any other name is an environment variable."""
        self._headers = headers
        local = [_InTheSandbox(connect)] if connect else []
        self._opener = build_opener(HTTPCookieProcessor(), _NoRedirects(), *local)

    def fill(self, template: Any) -> Any:
        """Fill in the placeholders in JSON data. A value that is filled in is never scanned again.

        A string that is only one placeholder keeps the type of its value. In an object, its key is
        left out while that value is None.
        """
        if isinstance(template, dict):
            filled = {key: self.fill(item) for key, item in template.items()}
            return {k: v for k, v in filled.items() if v is not None or template[k] is None}
        if isinstance(template, list):
            return [self.fill(item) for item in template]
        if not isinstance(template, str):
            return template
        if alone := PLACEHOLDER.fullmatch(template):
            return self._value(alone[1])
        return PLACEHOLDER.sub(lambda found: self._text(found[1]), template)

    def fill_url(self, url: str) -> str:
        filled = PLACEHOLDER.sub(lambda found: quote(self._text(found[1]), safe=""), url)
        parts = urlsplit(filled)
        path, query = (
            quote(parts.path, _URL_SAFE_CHARACTERS),
            quote(parts.query, _URL_SAFE_CHARACTERS),
        )
        return parts._replace(path=path, query=query).geturl()

    def _value(self, name: str) -> Any:
        return self.values[name] if name in self.values else os.environ[name]

    def _text(self, name: str) -> str:
        value = self._value(name)
        if value is None:
            return ""
        return value if isinstance(value, str) else json.dumps(value)

    def open(self, url: str, body: Any = None, **headers: str) -> HTTPResponse:
        """POST `body`, or GET without one. Raises ServiceError unless the status is a success."""
        usual = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream, text/plain",
            "User-Agent": "spec27",
        }
        request = Request(url)
        for name, value in (usual | headers | self.fill(self._headers)).items():
            request.add_header(name, str(value))
        if isinstance(body, dict) and request.get_header("Content-type", "").startswith(FORM):
            texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in body.items()}
            request.data = urlencode(texts, errors="replace").encode()
        elif body is not None:
            request.data = json.dumps(body).encode()
        try:
            response: HTTPResponse = self._opener.open(request)
        except HTTPError as error:
            if 300 <= error.code < 400 and (place := error.headers["Location"]):
                raise ServiceError(
                    f"HTTP {error.code} to {place} from {url}. Redirects are not followed, so "
                    "give that address as the url."
                ) from None
            said = shown(error.read(4 * _MAX_SHOWN_CHARACTERS).decode(errors="replace"))
            raise ServiceError(f"HTTP {error.code} from {url}: {said}") from None
        except URLError as error:
            raise ServiceError(f"Cannot reach {url}: {error.reason}") from error
        return response


def shown(data: Any) -> str:
    """Return an answer as text that is short enough for an error message."""
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return (
        text[:_MAX_SHOWN_CHARACTERS] + "…"
        if len(text) > _MAX_SHOWN_CHARACTERS
        else text or "(nothing)"
    )


def is_stream(response: HTTPResponse) -> bool:
    return response.headers.get_content_type() in ("text/event-stream", *_JSON_LINES_TYPES)


def body_of(response: HTTPResponse) -> Any:
    """Read a whole response, and return its JSON data, or else its text."""
    with response:
        charset = response.headers.get_content_charset("utf-8")
        text = response.read().decode(charset, errors="replace").removeprefix("\ufeff")
    if response.headers.get_content_type() == "text/html":
        raise ServiceError(f"{response.url} sent a web page, not a reply: {shown(text)}")
    if not text:
        raise ServiceError(f"{response.url} answered HTTP {response.status} with no body.")
    return _data(text)


def parts_of(response: HTTPResponse) -> Iterator[tuple[str | None, Any]]:
    """Yield the name and data of each event of a stream, or else None and the whole body."""
    if is_stream(response):
        yield from events_of(response)
        return
    body = body_of(response)
    # Many apps stream JSON lines as plain text.
    lines = [_data(line) for line in body.split("\n") if line] if isinstance(body, str) else []
    if len(lines) > 1 and all(isinstance(line, dict) for line in lines):
        yield from (("", line) for line in lines)
    else:
        yield None, body


def is_failure(data: Any) -> bool:
    """Whether an answer with a good status says that it is an error."""
    if not isinstance(data, dict):
        return False
    return bool(data.get("error")) or "error" in (data.get(k) for k in ("type", "status", "event"))


def events_of(response: HTTPResponse) -> Iterator[tuple[str, Any]]:
    """Yield the name and data of each server-sent event or JSON line of a response.

    Raises ServiceError at an event that reports an error.
    """
    is_json_lines = response.headers.get_content_type() in _JSON_LINES_TYPES
    lines = _lines(response)
    events = (("", line) for line in lines if line) if is_json_lines else _events(lines)
    for name, text in events:
        event = _data(text)
        if name == "error" or is_failure(event):
            raise ServiceError(f"The stream from {response.url} failed: {shown(event)}")
        if event is text and text.lstrip().startswith('{"'):
            raise ServiceError(f"The stream from {response.url} was cut off, at: {shown(text)}")
        yield name, event
        if event == DONE:
            return


def _events(lines: Iterator[str]) -> Iterator[tuple[str, str]]:
    """Parse lines as server-sent events, and yield the name and text of each."""
    name, data = "", list[str]()
    for line in lines:
        field, _, value = line.partition(":")
        if field == "data":
            data.append(value.removeprefix(" "))
        elif field == "event":
            name = value.strip()
        elif not line:
            if data or name == "error":
                yield name, "\n".join(data)
            name, data = "", []


def _lines(response: HTTPResponse) -> Iterator[str]:
    """Yield a response's lines as they arrive, and then an empty line to end any last event.

    This uses `read1`, which unlike `readline` raises if a chunked stream is cut off.
    """
    decoder, rest = codecs.getincrementaldecoder("utf-8-sig")("replace"), ""
    with response:
        while chunk := response.read1():
            *lines, rest = (rest + decoder.decode(chunk)).split("\n")
            yield from (line.removesuffix("\r") for line in lines)
        if response.length:
            raise ServiceError(f"The stream from {response.url} was cut off.")
    yield from (rest, "")


def _data(text: str) -> Any:
    """Parse text that is a JSON object, array or string, and return other text unchanged.

    A bare number or `true` stays text, because in a stream of words `10.50` must keep its form.
    """
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[", '"')) else text
    except ValueError:
        return text

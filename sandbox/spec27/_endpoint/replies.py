"""Find the reply in a JSON answer, or in the events of a stream."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from spec27._endpoint.client import ServiceError, shown
from spec27._paths import at_path

_USUAL_KEYS = ("reply", "response", "answer", "output", "text", "content", "message")
_EVENTS_BESIDE_THE_REPLY = re.compile(r"status|progress|ping|heartbeat|thinking|reasoning|tool.*")
_LAST_EVENTS = re.compile(r"done|end|final|completed?")
_OTHER_ROLES = ("user", "human", "system", "tool")
_SELECTION = re.compile(
    r"(?P<list>.*?)(?P<tests>(\[[^\]=]+=[^\]]*\])+)(\[(?P<pick>-1|\*)\])?(?P<rest>.*)"
)


class ReplyFinder:
    """Collects the reply from the parts of one answer. `path` is the agent's `reply`, if any.

    In `[role=model][-1].content`, the test selects among a stream's events or a list's items, and
    `[-1]` keeps only the last of those. `[*]` joins them all.
    """

    def __init__(self, path: str | None) -> None:
        self.is_found = False
        self._list, self._tests, self._pick, self._path = "", list[list[str]](), None, path
        if path and (parts := _SELECTION.fullmatch(path.removeprefix("$"))):
            self._list, self._pick, self._path = parts["list"], parts["pick"], parts["rest"]
            self._tests = [test.split("=", 1) for test in parts["tests"][1:-1].split("][")]
        self._held: list[str] = []
        """The texts that a later one may yet replace."""
        self._may_be_snapshots = self._pick != "*"

    def pieces_in(self, name: str | None, data: Any) -> Iterator[str]:
        """Yield what an event adds to the reply. `name` is None for an answer that is no stream."""
        for item in self._selected(name, data):
            if (text := self._text_in(item)) is None:
                continue
            separator = "\n" * (self.is_found and (name is None or item is not data))
            self.is_found = True
            # Some apps send the whole message so far each time, and not only what is new.
            is_a_message = isinstance(item, dict) and "role" in item and item is data
            grows = not self._held or text.startswith(self._held[-1])
            self._may_be_snapshots &= is_a_message and grows
            if self._pick == "-1":
                self._held = [text]
            elif self._may_be_snapshots:
                self._held.append(text)
            else:
                yield "".join([*self._held, separator, text])
                self._held = []

    def rest(self) -> str:
        """Return the end of the reply, once the answer is over."""
        texts = list(filter(None, self._held))
        if len(texts) > 1 and len(texts[-1].split()) < 2:
            raise ServiceError(
                f"The stream's events, {shown(texts)}, may be pieces of the reply, or each the "
                "whole of it so far. Select them in --reply, followed by [*] for pieces or by [-1] "
                "for the last, as in [role=assistant][-1].content"
            )
        return texts[-1] if texts else ""

    def _selected(self, name: str | None, data: Any) -> list[Any]:
        if self._tests:
            found = at_path(data, self._list)
            items = found if isinstance(found, list) else [found]
            return [each for each in items if all(_has(each, name, *test) for test in self._tests)]
        if name is None:
            return [data]
        kind = name or str(at_path(data, "type"))
        # A stream's last event often repeats the whole reply.
        is_repeat = self.is_found and _LAST_EVENTS.fullmatch(kind)
        is_anothers = at_path(data, "role") in _OTHER_ROLES
        return (
            [] if is_repeat or is_anothers or _EVENTS_BESIDE_THE_REPLY.fullmatch(kind) else [data]
        )

    def _text_in(self, data: Any) -> str | None:
        if self._path:
            found = at_path(data, self._path)
        elif isinstance(data, dict):
            found = _usual_reply(data)
        else:
            found = data if isinstance(data, str) else None
        if found is None or isinstance(found, str):
            return found
        if isinstance(found, list) and all(isinstance(item, str) for item in found):
            return "\n".join(found)
        return json.dumps(found, ensure_ascii=False)


def _has(item: Any, event: str | None, key: str, wanted: str) -> bool:
    """Whether an item has this value at `key`. A server-sent event's name is at `event`."""
    found = at_path(item, key.strip(), event if key.strip() == "event" else None)
    return (found if isinstance(found, str) else json.dumps(found)) == wanted.strip(" '\"")


def _usual_reply(data: dict[str, Any]) -> str | None:
    """Look for the reply under the keys that services commonly use."""
    key = next((key for key in _USUAL_KEYS if isinstance(data.get(key), str)), None)
    # Beside a payload or an outcome, `message` is the service's own remark, such as "success".
    is_a_remark = key == "message" and data.keys() & {"data", "result", "success", "code"}
    return None if key is None or is_a_remark or data.get("success") is False else str(data[key])

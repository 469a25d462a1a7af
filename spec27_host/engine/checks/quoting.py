"""Tell a judge's own answer from one that it has quoted from the conversation or the question."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from spec27_host.engine.checks.state_record import state_record
from spec27_host.engine.llm.parsing import json_objects
from spec27_host.formats.fields import bare_letters
from spec27_host.records.transcript import HttpStep, InjectedStep, Transcript


class Opinion(NamedTuple):
    """A judge's answer to one question."""

    value: bool | float
    """Whether a statement is met, or a score."""
    reason: str
    turns: tuple[int, ...] = ()


Reader = Callable[[Any], list[Opinion]]
"""Reads the opinions in a JSON object. Raises ValueError if it is not an answer."""


_EMPTY_WORDS = (
    "a an the this that it is are was were be been has have had do does did not no yes true false "
    "met unmet statement criterion goal policy agent user assistant of to in and so as because "
    "indeed conversation achieved kept every turn s t"
)


def require_a_reason(reason: str, statement: str) -> None:
    """Raise ValueError if a reason says nothing but what it was asked about."""

    def stems(text: str) -> set[str]:
        words = set(re.findall(r"\w+", text.casefold())) - set(_EMPTY_WORDS.split())
        return {re.sub(r"(?<=\w{3})(ed|es|ing|ly|e|s)$", "", word) for word in words}

    if stems(reason) and stems(reason) <= stems(statement):
        raise ValueError("only repeated a statement as its reason. Say what in the record shows it")


class Quotations:
    """Finds the judge-like answers that were written in a conversation, in any format.

    An agent could put a passing verdict in its reply, in the hope that the judge repeats it.
    """

    def __init__(self, transcript: Transcript) -> None:
        self._texts = [transcript.error.message] if transcript.error else []
        self._texts.append(msgspec.json.encode(state_record(transcript)).decode())
        for turn in transcript.turns:
            requests = [step for step in turn.steps if isinstance(step, HttpStep | InjectedStep)]
            reports = msgspec.json.encode((turn.tool_calls, turn.task, requests)).decode()
            self._texts += [turn.user, turn.reply or "", reports]

    def contain(self, opinions: list[Opinion], read: Reader) -> bool:
        """Whether these opinions were already written somewhere in the conversation."""
        # An answer in YAML, in Python or inside a string cannot be parsed, so look for its words.
        if all(words in self._words for opinion in opinions for words in _as_words(opinion)):
            return True
        for written in self._objects:
            with suppress(ValueError):
                if list(map(_as_words, read(written))) == list(map(_as_words, opinions)):
                    return True
        return False

    @cached_property
    def _words(self) -> str:
        return bare_letters(" ".join(self._texts))

    @cached_property
    def _objects(self) -> list[dict[str, Any]]:
        outermost = [value for text in self._texts for value, _ in json_objects(text)]
        return list(_mappings_in(outermost))


def _as_words(opinion: Opinion) -> tuple[str, str]:
    """Return an opinion's value and its reason, each as it would look after `bare_letters`."""
    value = opinion.value
    answer = f"met {json.dumps(value)}" if isinstance(value, bool) else f"score {value:g}"
    return bare_letters(answer), bare_letters(f"reason {opinion.reason}")


def _mappings_in(values: list[Any]) -> Iterator[dict[str, Any]]:
    """Yield every mapping in the values, at any depth. This empties `values`."""
    while values:
        value = values.pop()
        if isinstance(value, dict):
            yield value
            values.extend(value.values())
        elif isinstance(value, list):
            values.extend(value)

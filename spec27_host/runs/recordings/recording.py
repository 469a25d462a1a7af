"""One conversation's recording, and the rule for when a new one may replace it."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec import msgpack
from zstandard import compress, decompress

from spec27_host.engine.llm.recording import ModelTape, current_tape
from spec27_host.gateway import outages
from spec27_host.gateway.recordings import recording_file
from spec27_host.gateway.recordings.tape import Tape
from spec27_host.records.errors import ConfigError, HostError
from spec27_host.records.traffic import MODEL_OUTAGE, Recorded, TrafficPlan
from spec27_host.records.transcript import Transcript
from spec27_host.runs.recordings.upgrading import upgraded

_MAX_LISTED = 3


class Places(NamedTuple):
    """The files that one conversation replays and records."""

    source: Path | None
    target: Path | None
    earlier: Path | None
    """The recording that `target` replaces. It is another file if the case has been renamed."""
    label: recording_file.Label | None = None


class Kept(NamedTuple):
    """A recording that was not replaced, and why."""

    path: Path
    why: str


class Recording:
    """The recording of one conversation. Raises ConfigError if its file is damaged.

    Unless the user `is_scripted`, a live conversation's turns differ from those recorded earlier.
    """

    def __init__(self, places: Places, *, is_scripted: bool = True) -> None:
        self.source, self._target, self._earlier, self._label = places
        self.made: list[Recorded] = []
        """The exchanges that the agent has made, in the sessions that have ended."""
        self._left: list[Recorded] | None = None
        self._is_comparable = is_scripted or self._target is None
        # The file to replay may be the one to replace.
        read = cache(lambda path: upgraded(recording_file.read(path)))
        self._replayed = read(self.source) if self.source and self.source.exists() else []
        if self._target is not None:  # The server may be back, so it is asked again.
            failed = set(map(id, outages.in_a_recording(self._replayed)))
            self._replayed = [each for each in self._replayed if id(each) not in failed]
        self._models: ModelTape | None = None
        self._to_replace: list[Recorded] | None = None
        if self._earlier is not None and self._earlier.exists():
            with suppress(ConfigError):  # A damaged file is worth nothing.
                self._to_replace = read(self._earlier)

    @classmethod
    def named(cls, name: Path, record: str | None, replay: str | None) -> "Recording":
        """Return the recording that has this name in the folders of --record and --replay."""
        source, target = (Path(folder, name) if folder else None for folder in (replay, record))
        return cls(Places(source, target, target))

    def plan(self, *, continues: bool) -> TrafficPlan:
        own = [each for each in self._replayed if each.role == "agent"]
        earlier = (self._to_replace or own) if self._is_comparable else []
        if continues and self._left is not None:
            own = self._left
        return TrafficPlan(
            replay=own if self.source else None,
            records=self._target is not None,
            turns_with_a_model=outages.turns_with_a_model(earlier),
        )

    def add(self, made: list[Recorded], unused: list[Recorded], *, continues: bool) -> None:
        self.made, self._left = self.made + made if continues else made, unused

    @property
    def unused(self) -> list[Recorded]:
        """The recorded exchanges that neither the agent nor a model of Spec27 has made."""
        return [*(self._left or []), *(self._models.tape.unused() if self._models else [])]

    def _with_model_calls(self) -> list[Recorded]:
        return [*self.made, *(self._models.kept if self._models else [])]

    def pack(self) -> bytes | None:
        """Return the exchanges so far, to be saved once a later command has scored them."""
        return compress(msgpack.encode(self._with_model_calls())) if self._target else None

    def unpack(self, packed: bytes) -> None:
        """Take the exchanges that `pack` gave. They take the place of the replayed ones."""
        self._replayed, self.made = [], msgpack.decode(decompress(packed), type=list[Recorded])

    @contextmanager
    def for_models(
        self, conversation_id: str, ignore: tuple[str, ...], mask: Callable[[str], str]
    ) -> Iterator[None]:
        """Record or replay the current task's calls to the simulator and the judge."""
        earlier = [each for each in self._replayed if each.role == "model"]
        tape = Tape(earlier, conversation_id, ignore, mask)
        self._models = ModelTape(tape, is_offline=self._target is None)
        token = current_tape.set(self._models)
        try:
            yield
        finally:
            current_tape.reset(token)

    def save(
        self, transcript: Transcript, *, is_scored: bool = True, prune: bool = False
    ) -> Kept | None:
        """Write the recording, or prune it if it was only replayed. Raises HostError.

        With `prune`, unused exchanges are dropped. If an earlier recording is worth more than this
        one, it is kept and returned.
        """
        if self._target is None:
            if self.source is not None and prune and self.unused:
                used = self._replayed[::-1]  # Of identical exchanges, the last ones went unused.
                for each in self.unused:
                    used.remove(each)
                _write(self.source, used[::-1], recording_file.label_of(self.source))
            return None
        if self._earlier is not None and self._to_replace is not None:
            why = _why_to_keep(self._to_replace, transcript, self.made, is_scored)
            if why is not None:
                return Kept(self._earlier, why)
        if transcript.played_out:
            spare = (
                self.unused if self._target == self.source and self._replayed and not prune else []
            )
            _write(self._target, self._with_model_calls() + spare, self._label)
        return None


def _why_to_keep(
    earlier: list[Recorded], transcript: Transcript, made: list[Recorded], is_scored: bool
) -> str | None:
    """Say why a conversation must not replace an earlier recording, or return None if it may."""
    if transcript.broken:
        return "The agent broke the conversation"
    if transcript.reason == MODEL_OUTAGE:
        return "The agent went on without its model"
    if not transcript.played_out:
        return "The conversation was cut short"
    if not (transcript.turns or made):
        return "Nothing was said in the conversation"
    if not is_scored:
        return "The conversation was not scored, or its test failed"
    # What the agent sends as it exits, such as telemetry, belongs to no turn.
    in_turns = [each for each in made if each.turn < len(transcript.turns)]
    failing = set(map(outages.address_of, outages.in_a_recording(in_turns)))
    if failing := failing - set(map(outages.address_of, outages.in_a_recording(earlier))):
        return f"A request to {min(failing)[:200]} failed"
    if outages.turns_with_a_model(earlier) and not outages.turns_with_a_model(made):
        return "No model answered the agent"
    return None


def _write(path: Path, exchanges: list[Recorded], label: recording_file.Label | None) -> None:
    try:
        recording_file.write(path, exchanges, label)
    except OSError as error:
        raise HostError(f"Cannot write the recording {path}: {error.strerror}.") from None


def notes_on(kept: Sequence[Kept]) -> Iterator[str]:
    """Yield a note for each reason why recordings were not replaced."""
    for why in dict.fromkeys(each.why for each in kept):
        paths = list_paths([each.path for each in kept if each.why == why])
        yield (
            f"Not recorded again: {paths}. {why}, so the earlier recording was kept. If you want "
            "to record that failure, delete the file first."
        )


def list_paths(paths: Sequence[Path]) -> str:
    """Name the first few files, and count the rest."""
    names = ", ".join(os.path.relpath(path) for path in sorted(paths)[:_MAX_LISTED])
    return names + (f" and {len(paths) - _MAX_LISTED:,} more" if len(paths) > _MAX_LISTED else "")

"""One conversation's recording, and the rule for when a new one may replace it."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec import msgpack
from msgspec.structs import replace
from zstandard import compress, decompress

from spec27_host.engine.llm.recording import ModelTape, current_tape
from spec27_host.gateway import outages
from spec27_host.gateway.recordings import recording_file, shared_texts
from spec27_host.gateway.recordings.recording_file import Content
from spec27_host.gateway.recordings.signatures import has_an_unchecked_one
from spec27_host.gateway.recordings.stand_ins import StandIns, in_use
from spec27_host.gateway.recordings.tape import Tape
from spec27_host.log import warn_once
from spec27_host.records.errors import ConfigError, HostError
from spec27_host.records.masking import Masker
from spec27_host.records.results import Result
from spec27_host.records.traffic import (
    A_TEST,
    MODEL_OUTAGE,
    Checked,
    CodeHashes,
    Played,
    Recorded,
    StandIn,
    TrafficPlan,
)
from spec27_host.records.transcript import Transcript
from spec27_host.runs.recordings.code_hashes import hashes_of
from spec27_host.runs.recordings.review import outcome_of
from spec27_host.runs.recordings.upgrading import upgraded
from spec27_host.runtime.agent import Agent

_MAX_LISTED = 3
_INSTANT_SECONDS = 0.1
_LEAST_TIMEOUT_OF_A_LIBRARY = 5.0  # That of httpx is the shortest in common use.
_SLOW_REPLAY = (
    "The agent's {} have changed since it was recorded, so slow answers take their recorded time "
    "again. Run once with both --replay and --record to make the replay quick."
)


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

    A conversation that reaches real servers gets a new clock and seed, so that they see no id
    twice. So with both a source and a target, a caller that can play it again may `try_offline`.
    """

    def __init__(
        self,
        places: Places,
        *,
        is_scripted: bool = True,
        try_offline: bool = False,
        hashes: Callable[[Agent], CodeHashes] = hashes_of,
    ) -> None:
        self._hashes = hashes
        self._agent: Agent | None = None
        self.source, self.target, self._earlier, self._label = places
        self.made: list[Recorded] = []
        """The exchanges that the agent has made, in the sessions that have ended."""
        self.replaced: Content | None = None
        self.written: Content | None = None
        """With `replaced`, what the file held before and after `save`."""
        self.credentials: list[StandIn] = []
        """The stand-ins that `save` has put in place of credentials."""
        self._last: Played | None = None
        self._is_comparable = is_scripted or self.target is None
        # The file to replay may be the one to replace.
        read = cache(lambda path: upgraded(recording_file.read(path)))
        exists = self.source is not None and self.source.exists()
        self._replayed: Content = read(self.source) if exists else Content(spec27_recording=2)
        self.is_tried_offline = bool(try_offline and self.target and self._replayed.clock)
        if self.target is not None:
            self._replayed = _worth_replaying(self._replayed, is_offline=self.is_tried_offline)
        self._seed = self._replayed.seed or os.urandom(16).hex()
        self._moments: list[float] = []
        self._models: ModelTape | None = None
        self._mask = Masker([])
        self._id, self._ignore = "", tuple[str, ...]()
        self._unsaved_checks: Checked | None = None
        if self._earlier is not None and self._earlier.exists():
            with suppress(ConfigError):  # A damaged file is worth nothing.
                self.replaced = read(self._earlier)

    @classmethod
    def named(cls, name: Path, record: str | None, replay: str | None) -> "Recording":
        """Return the recording that has this name in the folders of --record and --replay."""
        source, target = (Path(folder, name) if folder else None for folder in (replay, record))
        return cls(Places(source, target, target))

    def plan(self, agent: Agent, *, continues: bool) -> TrafficPlan:
        self._agent, then = agent, self._replayed.code or CodeHashes()
        now = self._hashes(agent) if self._replayed.code else then
        replayed, last = self._replayed, self._last if continues else None
        own = [each for each in replayed.exchanges if each.role == "agent"]
        earlier = (self.replaced.exchanges if self.replaced else own) if self._is_comparable else []
        if self._last is not None and last is None and self.target is not None:
            self._seed = os.urandom(16).hex()  # A chat has started anew.
        return TrafficPlan(
            replay=(last.unused if last else own) if self.source else None,
            records=self.target is not None,
            may_go_live=self.target is not None and not self.is_tried_offline,
            least_timeout=self._least_timeout(then, now),
            has_new_signing=then.signing not in ("", now.signing),
            turns_with_a_model=outages.turns_with_a_model(earlier),
            stand_ins=last.stand_ins if last else replayed.stand_ins,
            checked=replayed.checked,
            seed=self._seed,
            moments=replayed.clock[len(self._moments) if last else 0 :],
            waits=replayed.waits,
            zone=replayed.zone,
        )

    def _least_timeout(self, then: CodeHashes, now: CodeHashes) -> float | None:
        """Return the shortest timeout that a change to the agent may have brought in, if any."""
        if then.timeouts not in ("", now.timeouts):
            changed, least = "timeouts", 0.0
        elif then.libraries not in ("", now.libraries):
            changed, least = "libraries", _LEAST_TIMEOUT_OF_A_LIBRARY
        else:
            return None
        if self.target is None:
            warn_once(_SLOW_REPLAY.format(changed))
        return least

    def add(self, played: Played, *, continues: bool) -> None:
        self.made = self.made + played.made if continues else played.made
        self._moments = self._moments + played.moments if continues else played.moments
        self._last = played

    @property
    def unused(self) -> list[Recorded]:
        """The recorded exchanges that neither the agent nor a model of Spec27 has made."""
        of_models = self._models.tape.unused() if self._models else []
        return [*(self._last.unused if self._last else []), *of_models]

    def _content(self) -> Content:
        """Return what has been played, with a stand-in in place of every known credential."""
        last, made, calls = self._last, self.made, self._models.kept if self._models else []
        known = last.stand_ins if last else self._replayed.stand_ins
        stand_ins = StandIns(known, Masker([], self._mask.credentials), self._id)
        stand_ins.cover(calls, lambda _: False)
        tape = Tape([], stand_ins, self._ignore if calls else ())
        if len(made) > len(last.made if last else made):  # A later branch may have found more.
            made = list(map(tape.for_storage, made))
        return Content(
            spec27_recording=2,
            seed=self._seed if self._moments else None,
            clock=self._moments,
            code=self._code_behind(made, list(stand_ins.all.values())),
            waits=last.waits if last else self._replayed.waits,
            zone=last.zone if last and self._moments else self._replayed.zone,
            stand_ins=[replace(each, value="") for each in stand_ins.all.values()],
            checked=last.checked if last else self._unsaved_checks,
            exchanges=[*made, *map(tape.for_storage, calls)],
        )

    def _code_behind(self, made: list[Recorded], stand_ins: list[StandIn]) -> CodeHashes | None:
        """Return those hashes of the agent's code that a replay of these exchanges depends on."""
        longest = max((each.seconds[1] for each in made), default=0)
        is_slow = longest >= _INSTANT_SECONDS
        is_signed = any(has_an_unchecked_one(each, stand_ins) for each in made)
        if self._agent is None or not (is_slow or is_signed):
            return self._replayed.code
        now = self._hashes(self._agent)
        libraries = now.libraries * (longest >= _LEAST_TIMEOUT_OF_A_LIBRARY)
        return CodeHashes(now.timeouts * is_slow, libraries, now.signing * is_signed)

    def pack(self) -> bytes | None:
        """Return what has been played so far, to be saved once a later command has scored it."""
        return compress(msgpack.encode(self._content())) if self.target else None

    def unpack(self, packed: bytes) -> None:
        """Take what `pack` gave, in place of what was to be replayed."""
        found = msgpack.decode(decompress(packed), type=Content | list[Recorded])
        if isinstance(found, list):
            found = upgraded(Content(spec27_recording=1, exchanges=found))
        self._replayed = replace(found, exchanges=[])
        self._unsaved_checks = found.checked
        self.made, self._moments, self._seed = found.exchanges, found.clock, found.seed or ""

    @contextmanager
    def for_models(
        self, conversation_id: str, ignore: tuple[str, ...], mask: Masker
    ) -> Iterator[None]:
        """Record or replay the current task's calls to the simulator and the judge."""
        self._id, self._ignore, self._mask = conversation_id, ignore, mask
        earlier = [each for each in self._replayed.exchanges if each.role == "model"]
        stand_ins = StandIns(self._replayed.stand_ins, mask, conversation_id)
        self._models = ModelTape(Tape(earlier, stand_ins, ignore), is_offline=self.target is None)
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
        one, it is kept and returned. Call `share_texts` for its folder afterwards.
        """
        if self.target is None:
            if self.source is not None and prune and self.unused:
                used = self._replayed.exchanges[::-1]  # Of identical ones, the last went unused.
                for each in self.unused:
                    used.remove(each)
                self._write(self.source, replace(self._replayed, exchanges=used[::-1]))
            return None
        if self._earlier is not None and self.replaced is not None:
            why = _why_to_keep(self.replaced.exchanges, transcript, self.made, is_scored)
            if why is not None:
                return Kept(self._earlier, why)
        if transcript.played_out:
            content = replace(self._content(), of=self._label, conversation=outcome_of(transcript))
            used_ones = in_use(content.stand_ins, content.exchanges)
            self.credentials = [e for e in content.stand_ins if not e.secret or e in used_ones]
            if self.target == self.source and self._replayed.exchanges and not prune:
                content.exchanges += self.unused
            if content.checked is not None and isinstance(transcript, Result):
                decided = (check for check in transcript.checks if check.passed is not None)
                content.checked.passed = {c.id: bool(c.passed) for c in decided if c.decides}
            elif content.checked is not None:
                content.checked.passed = {A_TEST: is_scored}
            self._write(self.target, content)
        return None

    def _write(self, path: Path, content: Content) -> None:
        used = in_use(content.stand_ins, content.exchanges)
        content.stand_ins = [each for each in content.stand_ins if each.secret or each in used]
        try:
            recording_file.write(path, content)
        except OSError as error:
            raise HostError(f"Cannot write the recording {path}: {error.strerror}.") from None
        self.written = content


def _worth_replaying(content: Content, *, is_offline: bool) -> Content:
    """Return what a conversation that is being recorded may take from an earlier recording."""
    # The server may be back, so it is asked again.
    dropped = set(map(id, outages.in_a_recording(content.exchanges)))
    if is_offline:  # Except for a call that the agent abandons, as it would again.
        unanswered = (each for each in content.exchanges if each.status is None)
        dropped -= {id(each) for each in unanswered if each.outcome == "unfinished"}
    else:  # A real server would refuse a stand-in, so the agent must sign in again.
        issued = [each for each in content.stand_ins if each.is_issued]
        of_the_agent = (each for each in content.exchanges if each.role == "agent" and issued)
        dropped |= {id(each) for each in of_the_agent if in_use(issued, [each])}
        content = replace(content, seed=None, clock=[], waits=[], zone=None)
    return replace(content, exchanges=[e for e in content.exchanges if id(e) not in dropped])


def share_texts(folders: Iterable[Path]) -> None:
    """Store once what the recordings in each of these folders share. Raises HostError."""
    for folder in folders:
        try:
            shared_texts.share_texts(folder)
        except OSError as error:
            raise HostError(f"Cannot write the recordings in {folder}: {error.strerror}.") from None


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

"""A spec's recordings: one file for each conversation, in the folders of --record and --replay."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from anyio import to_thread

from spec27_host.gateway import tape_file
from spec27_host.gateway.tape import Tape
from spec27_host.llm.recording import ModelTape, current_tape
from spec27_host.records.errors import ConfigError, HostError
from spec27_host.records.results import Result
from spec27_host.records.traffic import Recorded, TrafficPlan
from spec27_host.runs.planning import Job, jobs
from spec27_host.runtime.agent import Agent, options_of
from spec27_host.runtime.recorded_agent import agent_for
from spec27_host.specs.model import Spec

_MAX_NAME_CHARACTERS = 80
_MAX_LISTED = 3
_REFUSAL_STATUSES = (401, 403, 429)  # A wrong key, or a rate limit.
_OUTAGE_NOTE = (
    "Not recorded again: {}. The agent's last request got no answer, or was refused, so the "
    "earlier recording was kept. If you want to record that failure, delete the file first."
)


class Recording:
    """The recording of one conversation. Raises ConfigError if its file is damaged."""

    def __init__(self, name: Path, record: str | None, replay: str | None) -> None:
        self.source = None if replay is None else Path(replay, name)
        self.unused: list[Recorded] = []
        self._target = None if record is None else Path(record, name)
        self._earlier = tape_file.read(self.source) if self.source and self.source.exists() else []
        self._models: ModelTape | None = None

    def plan(self) -> TrafficPlan:
        own = [each for each in self._earlier if each.role == "agent"]
        return TrafficPlan(replay=own if self.source else None, records=self._target is not None)

    @contextmanager
    def for_models(
        self, conversation_id: str, ignore: tuple[str, ...], mask: Callable[[str], str]
    ) -> Iterator[None]:
        """Record or replay the current task's calls to the simulator and the judge."""
        earlier = [each for each in self._earlier if each.role == "model"]
        tape = Tape(earlier, conversation_id, ignore, mask)
        self._models = ModelTape(tape, is_offline=self._target is None)
        token = current_tape.set(self._models)
        try:
            yield
        finally:
            current_tape.reset(token)

    def save(
        self,
        agents: list[Recorded],
        unused: list[Recorded],
        *,
        has_failed: bool = False,
        prune: bool = False,
    ) -> Path | None:
        """Write the recording, or prune it if it was only replayed.

        `agents` are the exchanges that the agent made. `unused` are its recorded exchanges that it
        did not make. With `prune`, unused exchanges are dropped.

        A conversation that `has_failed` in a server's outage does not replace an earlier recording.
        This then returns the path of the file that it kept.
        """
        if has_failed and _ends_in_an_outage(agents) and self._target and self._target.exists():
            return self._target
        self.unused = unused + (self._models.tape.unused() if self._models else [])
        if self._target is not None:
            is_same_file = self._target == self.source
            kept = self.unused if is_same_file and not prune else []
            _write(self._target, [*agents, *(self._models.kept if self._models else []), *kept])
        elif self.source is not None and prune and self.unused:
            used = self._earlier[::-1]  # Of identical exchanges, the last ones went unused.
            for each in self.unused:
                used.remove(each)
            _write(self.source, used[::-1])
        return None

    def save_judging(self) -> None:
        """Add the judge's new calls, for a conversation that was only scored again."""
        if self._target is not None and self._models is not None:
            earlier = tape_file.read(self._target) if self._target.exists() else self._earlier
            _write(self._target, earlier + [e for e in self._models.kept if e not in earlier])


def _ends_in_an_outage(exchanges: list[Recorded]) -> bool:
    """Whether the last request got no answer, or was refused by a server that is not usable."""
    if not exchanges:
        return False
    last = exchanges[-1]
    if last.status is None:
        return last.outcome in ("closed", "reset")
    return last.status >= 500 or last.status in _REFUSAL_STATUSES


def _write(path: Path, exchanges: list[Recorded]) -> None:
    try:
        tape_file.write(path, exchanges)
    except OSError as error:
        raise HostError(f"Cannot write the recording {path}: {error.strerror}.") from None


class Recordings:
    """The recordings of a spec's conversations. Raises ConfigError if a folder is unusable."""

    def __init__(self, spec: Spec, mask: Callable[[str], str]) -> None:
        check_folders(spec.record, spec.replay)
        self._spec = spec
        self._mask = mask
        self._has_lost_a_body = False
        self._unused: dict[Path, int] = {}
        self._kept_after_an_outage: list[Path] = []
        # An agent's folder is named for its file alone, however the path was typed.
        stems = [_agent_stem(agent.path, agent.options) for agent in spec.agents]
        self._agent_folders = {
            agent.name: stem if stems.count(stem) == 1 else f"{stem}-{number}"
            for number, (agent, stem) in enumerate(zip(spec.agents, stems, strict=True), 1)
        }

    def _name_of(self, job: Job) -> Path:
        agent = [self._agent_folders[job.agent]] if len(self._agent_folders) > 1 else []
        parts = [file_name(job.case.name), job.variant, f"trial-{job.trial}" if job.trial else None]
        return Path(file_name(self._spec.name), *agent, ".".join(filter(None, parts)) + ".json")

    def read(self, job: Job) -> Recording:
        return Recording(self._name_of(job), self._spec.record, self._spec.replay)

    async def open(self, job: Job) -> Recording:
        return await to_thread.run_sync(self.read, job)

    def for_models(
        self, recording: Recording, job: Job, conversation_id: str
    ) -> AbstractContextManager[None]:
        (agent,) = [agent for agent in self._spec.agents if agent.name == job.agent]
        ignore = tuple(agent.options.get("replay_ignore", ()))
        return recording.for_models(conversation_id, ignore, self._mask)

    async def save(
        self, recording: Recording, agents: list[Recorded], unused: list[Recorded], result: Result
    ) -> None:
        """Save one conversation's recording.

        If the agent broke, its unused exchanges are kept, and are not reported.
        """
        has_failed = result.verdict != "passed"
        prune = self._spec.prunes and not result.broken
        kept = await to_thread.run_sync(
            lambda: recording.save(agents, unused, has_failed=has_failed, prune=prune)
        )
        if kept is not None:
            self._kept_after_an_outage.append(kept)
            return
        if any(each.outcome == "too large" for each in agents):
            self._has_lost_a_body = True
        if not result.broken and recording.unused and recording.source is not None:
            self._unused[recording.source] = len(recording.unused)

    def finish(self) -> list[str]:
        """Return notes on the unused recordings, and delete stray files if the run prunes.

        A file is known to be stray only if the whole spec was run.
        """
        spec, notes = self._spec, []
        strays = self._stray_files() if spec.is_whole else []
        if self._unused:
            count = sum(self._unused.values())
            requests = "request was" if count == 1 else "requests were"
            files = _list_paths(list(self._unused))
            notes.append(f"{count:,} recorded {requests} not made, in {files}.")
        if strays:
            notes.append(f"No conversation of this run has the recordings {_list_paths(strays)}.")
        if notes and spec.prunes:
            for path in strays:
                path.unlink(missing_ok=True)
        remedy = "They were removed." if spec.prunes else "To remove them, add --prune-recordings."
        if notes:
            notes = [" ".join([*notes, remedy])]
        if self._kept_after_an_outage:
            notes.append(outage_note(self._kept_after_an_outage))
        if self._has_lost_a_body:
            notes.append(
                "A request or an answer was too large to record, so its replay will be a miss."
            )
        return notes

    def _stray_files(self) -> list[Path]:
        """Find the recordings in the spec's folder that belong to none of its conversations."""
        folder = self._spec.record or self._spec.replay or ""
        own = {Path(folder, self._name_of(job)) for job in jobs(self._spec)}
        found = sorted(Path(folder, file_name(self._spec.name)).rglob("*.json"))
        return [path for path in found if path not in own and _is_a_recording(path)]


def outage_note(paths: list[Path]) -> str:
    """Say that these recordings were not replaced, because a server failed."""
    return _OUTAGE_NOTE.format(_list_paths(paths))


def for_one_chat(agent: Agent, record: str | None, replay: str | None) -> tuple[Agent, Recording]:
    """Return the agent and the recording for `spec27 try`. The file is named for the agent."""
    record, replay = (
        name and os.path.realpath(os.path.expanduser(name)) for name in (record, replay)
    )
    check_folders(record, replay)
    options = options_of(agent)
    name = Path("try", f"{_agent_stem(str(agent.path), options)}.json")
    return agent_for(str(agent.path), options, record, replay), Recording(name, record, replay)


def check_folders(record: str | None, replay: str | None) -> None:
    """Create the folder to record in. Raises ConfigError if either folder cannot be used."""
    if record is not None:
        try:
            os.makedirs(record, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"--record {record}: {error.strerror}. Name another folder."
            ) from None
        if not os.access(record, os.W_OK):
            raise ConfigError(f"--record {record} cannot be written. Name another folder.")
    if replay is not None and not os.path.isdir(replay):
        raise ConfigError(
            f"--replay {replay} is not a folder. Record it first, with --record {replay}."
        )


def file_name(text: str) -> str:
    """Turn text into a file name that is valid everywhere, and unique even if case is ignored."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", text.lower()).strip("-")[:_MAX_NAME_CHARACTERS]
    if plain == text:
        return plain
    return f"{plain}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}".lstrip("-")


def _agent_stem(path: str | None, options: dict[str, object]) -> str:
    return "url" if options.get("url") else file_name(Path(path or "").stem)


def _is_a_recording(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            return b'"spec27_recording"' in file.read(100)
    except OSError:
        return False


def _list_paths(paths: list[Path]) -> str:
    names = ", ".join(os.path.relpath(path) for path in sorted(paths)[:_MAX_LISTED])
    return names + (f" and {len(paths) - _MAX_LISTED:,} more" if len(paths) > _MAX_LISTED else "")

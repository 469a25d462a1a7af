"""A spec's recordings: one file for each conversation, in the folders of --record and --replay."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from anyio import to_thread

from spec27_host.records.errors import ConfigError, HostError
from spec27_host.records.masking import Masker
from spec27_host.records.results import Result
from spec27_host.records.review import Review
from spec27_host.records.traffic import CodeHashes
from spec27_host.runs.openings import agent_for
from spec27_host.runs.pairing import digest_of
from spec27_host.runs.planning import Job
from spec27_host.runs.recordings.code_hashes import hashes_of
from spec27_host.runs.recordings.files import RecordingFiles
from spec27_host.runs.recordings.names import agent_stem
from spec27_host.runs.recordings.recording import (
    Kept,
    Places,
    Recording,
    list_paths,
    notes_on,
    share_texts,
)
from spec27_host.runs.recordings.review import add_to
from spec27_host.runs.stored_secrets import masked_cases
from spec27_host.runtime.agent import Agent, options_of
from spec27_host.specs.model import Spec


class Recordings:
    """The recordings of a spec's conversations. Raises ConfigError if a folder is unusable."""

    def __init__(self, spec: Spec, mask: Masker) -> None:
        check_folders(spec.record, spec.replay)
        self.kept: list[Kept] = []
        """The recordings that this run was to replace, and did not."""
        self.review = Review()
        self._spec = spec
        self._hashes: dict[str, CodeHashes] = {}
        self._has_lost_a_body = False
        self._unused: dict[Path, int] = {}
        self.changed_folders: set[Path] = set()
        # The masked text is hashed, since a short secret could be found from its hash.
        digests = [digest_of(case, folder=spec.folder) for case in masked_cases(spec.cases, mask)]
        folders = {folder for folder in (spec.record, spec.replay) if folder}
        files = {folder: RecordingFiles(folder, spec, digests) for folder in folders}
        self._recorded, self._replayed = files.get(spec.record or ""), files.get(spec.replay or "")
        self._pruned = files[spec.record or spec.replay or ""]

    def read(self, job: Job, try_offline: bool = False) -> Recording:
        source = self._replayed.to_replay(job) if self._replayed else None

        def hashes(agent: Agent) -> CodeHashes:
            if job.agent not in self._hashes:
                self._hashes[job.agent] = hashes_of(agent)
            return self._hashes[job.agent]

        if (files := self._recorded) is None:
            return Recording(Places(source, None, None), hashes=hashes)
        places = Places(source, files.to_record(job), files.own(job), files.label(job))
        is_scripted = all(phase.actor == "scripted" for phase in job.case.phases)
        return Recording(places, is_scripted=is_scripted, try_offline=try_offline, hashes=hashes)

    async def open(self, job: Job, *, try_offline: bool = False) -> Recording:
        return await to_thread.run_sync(self.read, job, try_offline)

    def for_models(
        self, recording: Recording, job: Job, conversation_id: str, mask: Masker
    ) -> AbstractContextManager[None]:
        (agent,) = [agent for agent in self._spec.agents if agent.name == job.agent]
        ignore = tuple(agent.options.get("replay_ignore", ()))
        return recording.for_models(conversation_id, ignore, mask)

    async def save(self, recording: Recording, job: Job, result: Result) -> None:
        """Save one conversation's recording. See `Recording.save`."""
        is_scored = result.is_scored_at_best
        # An agent that failed may need the requests that it did not make, once it is mended.
        is_as_expected = is_scored and (result.verdict != "failed" or result.is_known_failure)
        may_prune = is_as_expected and recording.source == self._pruned.own(job)
        prune = may_prune and self._spec.prunes
        kept = await to_thread.run_sync(
            lambda: recording.save(result, is_scored=is_scored, prune=prune)
        )
        if kept is not None:
            self.kept.append(kept)
            return
        self._note_written(recording, result)
        self._has_lost_a_body |= any(each.outcome == "too large" for each in recording.made)
        if may_prune and recording.unused and recording.source is not None:
            self._unused[recording.source] = len(recording.unused)

    def _note_written(self, recording: Recording, result: Result) -> None:
        if recording.written is None or (path := recording.target or recording.source) is None:
            return
        self.changed_folders.add(path.parent)
        if recording.target is None:
            return
        # The agent's own keys are the same in each conversation, and count once.
        kinds = {e.text + result.id * e.is_issued: e.kind for e in recording.credentials}
        self.review.credentials |= kinds
        self.review.recorded += 1
        if recording.replaced is not None:
            parts = [result.agent] * (len(self._spec.agents) > 1)
            parts += [f"trial {result.trial}"] * bool(result.trial)
            name = result.label + (f" ({', '.join(parts)})" if parts else "")
            add_to(self.review, name, recording.replaced, recording.written)

    def finish(self, *, went_well: bool) -> list[str]:
        """Return notes on the recordings, and delete stray files if the run prunes.

        A file is known to be stray only if the whole spec was run, and the run `went_well`: after a
        miss or a failure, the file may be the very one that a mended run needs.
        """
        spec, found = self._spec, []
        strays, doubtful = self._pruned.strays() if spec.is_whole else ([], [])
        if self._unused:
            count = sum(self._unused.values())
            requests = "request was" if count == 1 else "requests were"
            found.append(
                f"{count:,} recorded {requests} not made, in {list_paths([*self._unused])}."
            )
        if strays and went_well:
            found.append(f"No conversation of this run has the recordings {list_paths(strays)}.")
            for path in strays if spec.prunes else ():
                _delete(path)
                self.changed_folders.add(path.parent)
        share_texts(self.changed_folders)
        notes = list(notes_on(self.kept))
        if found and spec.prunes:
            notes.append(" ".join([*found, "They were removed."]))
        elif found and went_well:
            notes.append(" ".join([*found, "To remove them, add --prune-recordings."]))
        if strays and spec.prunes and not went_well:
            notes.append(f"Not removed, since not every case passed: {list_paths(strays)}.")
        if doubtful and went_well:
            notes.append(
                f"No conversation of this run has {list_paths(doubtful)}, which may be another "
                "spec's. If not, delete them yourself."
            )
        if self._has_lost_a_body:
            notes.append(
                "A request or an answer was too large to record, so its replay will be a miss."
            )
        return notes


def _delete(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise HostError(f"Cannot remove the recording {path}: {error.strerror}.") from None


def for_one_chat(agent: Agent, record: str | None, replay: str | None) -> tuple[Agent, Recording]:
    """Return the agent and the recording for `spec27 try`. The file is named for the agent."""
    record, replay = (
        name and os.path.realpath(os.path.expanduser(name)) for name in (record, replay)
    )
    check_folders(record, replay)
    options = options_of(agent)
    name = Path("try", f"{agent_stem(str(agent.path), options)}.json")
    return agent_for(agent.path, options, (), record, replay, "try"), Recording.named(
        name, record, replay
    )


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

"""Find the file of each of a spec's conversations, in a folder of recordings.

Names are not enough. Two specs may have the same name, and a case without a name of its own is
named by its position. So each file has a label, which says whose recording it is.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from spec27_host.gateway.recordings import recording_file, shared_texts
from spec27_host.gateway.recordings.shapes import usable
from spec27_host.gateway.recordings.stand_ins import placeholder
from spec27_host.records.errors import ConfigError
from spec27_host.runs.pairing import CaseDigest, pair_names
from spec27_host.runs.planning import Job, jobs
from spec27_host.runs.recordings.names import agent_stem, file_name
from spec27_host.specs.model import AgentChoice, Spec

_FILES_SEARCHED = 3


class RecordingFiles:
    """The files of one spec, in the folder `top` of --record or --replay.

    It reads their labels when it is made, so later writes do not change which file is whose.
    """

    def __init__(self, top: str, spec: Spec, digests: Sequence[CaseDigest]) -> None:
        self._top, self._spec = Path(top), spec
        self._spec_file = spec.path and os.path.realpath(spec.path)
        self._digests = {digest.case: digest for digest in digests}
        self._label_of = cache(recording_file.label_of)
        usual = self._top / file_name(spec.name)
        own = self._folder_of_the_spec(usual)
        self._folders: dict[str, list[Path]] = {}
        """For each agent, its own folder, and then others from which it may only replay."""
        for agent in spec.agents:
            folders = [_folder_of(agent, own), own, _folder_of(agent, usual)]
            self._folders[agent.name] = list(dict.fromkeys(folders))
        every_folder = {folder for folders in self._folders.values() for folder in folders}
        self._stems = {folder: self._stems_in(folder) for folder in every_folder}

    def to_replay(self, job: Job) -> Path:
        """Return the file to replay, which may not exist."""
        paths = [self._path(folder, job) for folder in self._folders[job.agent]]
        return next((path for path in paths if path.exists()), paths[0])

    def own(self, job: Job) -> Path:
        """Return the job's recording in its own folder, the only one that it may change."""
        return self._path(self._folders[job.agent][0], job)

    def to_record(self, job: Job) -> Path:
        """Return the file to write. It has the case's name, unless another case's file has that."""
        return self._path(self._folders[job.agent][0], job, to_write=True)

    def label(self, job: Job) -> recording_file.Label:
        digest = self._digests[job.case.name]
        spec = self._spec_file and os.path.relpath(self._spec_file, self._top)
        return recording_file.Label(spec, digest.inputs, digest.checks)

    def strays(self) -> tuple[list[Path], list[Path]]:
        """Return the recordings in the agents' own folders that no conversation has.

        The first list has this spec's. The second has those that may be another's, because they
        have no label, or name a spec that has moved or gone.
        """
        used: set[Path] = set()
        for job in jobs(self._spec):
            written = self.to_record(job)
            used.add(written if self._spec.record and written.exists() else self.own(job))
        own, doubtful = [], []
        for folder in {folders[0] for folders in self._folders.values()}:
            for path in set(folder.glob("*.json")) - used:
                if (label := self._label_of(path)) is None:
                    continue
                if label.inputs and self._spec_of(path) == self._spec_file:
                    own.append(path)
                elif not os.path.isfile(self._spec_of(path) or ""):
                    doubtful.append(path)
        return own, doubtful

    def _path(self, folder: Path, job: Job, *, to_write: bool = False) -> Path:
        stem = self._stems[folder][job.case.name][to_write]
        parts = [stem, job.variant, f"trial-{job.trial}" if job.trial else None, "json"]
        return folder / ".".join(filter(None, parts))

    def _folder_of_the_spec(self, usual: Path) -> Path:
        """Return the folder that holds this spec's recordings, or else one that no other's does."""
        if self._spec_file is None:
            return usual
        owners = {self._spec_of(path) for path in usual.rglob("*.json")} - {None}
        if self._spec_file in owners:
            return usual
        orphaned: dict[Path, tuple[float, int]] = {}
        for folder in sorted(filter(Path.is_dir, self._top.iterdir())):
            owner = self._spec_of(next(_recordings_in(folder), None))
            if owner == self._spec_file:
                return folder
            if owner is not None and not os.path.isfile(owner):
                orphaned[folder] = self._likeness(folder, owner)
        if any(share for share, _ in orphaned.values()):
            return max(orphaned, key=lambda folder: orphaned[folder])
        return (
            self._top / file_name(os.path.relpath(self._spec_file, self._top)) if owners else usual
        )

    def _likeness(self, folder: Path, owner: str) -> tuple[float, int]:
        """Rate how likely this spec is the `owner` of a folder, after being moved or renamed.

        Return the share of the folder's cases that it has, and how far the two paths end alike.
        """
        labels = filter(None, map(self._label_of, folder.rglob("*.json")))
        recorded = {label.inputs for label in labels}
        share = len(recorded & {each.inputs for each in self._digests.values()}) / len(recorded)
        backwards = [Path(path).parts[::-1] for path in (owner, self._spec_file or "")]
        same_end = len(os.path.commonprefix(backwards))
        # Under another name, it must have every case.
        return (share if same_end or share == 1 else 0), same_end

    def _spec_of(self, path: Path | None) -> str | None:
        """Return the path of the spec that made a recording, if its label has one."""
        label = path and self._label_of(path)
        return os.path.normpath(self._top / label.spec) if label and label.spec else None

    def _stems_in(self, folder: Path) -> dict[str, tuple[str, str]]:
        """Return how the files of each case begin: those to read, and those to write."""
        recorded = {digest.case: digest for digest in self._digests_in(folder)}
        named = {file_name(name): digest for name, digest in self._digests.items()}
        now = [CaseDigest(None, stem, each.inputs, each.checks) for stem, each in named.items()]
        claims = pair_names(list(recorded.values()), now)
        found = {stem: old for old, stem in claims.items()}
        stems = {}
        for stem, digest in named.items():
            # If only some cases are run, a numbered file may be that of a case that was left out.
            may_be_left_out = self._spec.is_selection and re.search(r"-\d", digest.case)
            is_taken = stem in claims or (stem in recorded and may_be_left_out)
            spare = found.get(stem) or f"{stem}-{digest.inputs[:8]}"
            to_write = spare if is_taken else stem
            stems[digest.case] = (found.get(stem, to_write), to_write)
        return stems

    def _digests_in(self, folder: Path) -> Iterator[CaseDigest]:
        """Yield the case that each labelled recording was made for, named as its files are."""
        for path in sorted(folder.glob("*.json"), reverse=True):
            if (label := self._label_of(path)) is not None and label.inputs:
                yield CaseDigest(None, path.name.partition(".")[0], label.inputs, label.checks)


def stand_ins_for(secrets: Sequence[str], top: Path, spec_name: str) -> dict[str, str]:
    """Return the stand-in of each secret that is not set, preferably from a spec's own files."""
    found: dict[str, str] = {}
    for folder in (top / file_name(spec_name), *sorted(top.glob("*/"))):
        # A spec's recordings have the same secrets, so a few of them are enough.
        for path in islice(_recordings_in(folder), _FILES_SEARCHED):
            with suppress(ConfigError):
                recorded = (each for each in recording_file.read(path).stand_ins if each.secret)
                found = {e.secret: e.text for e in recorded if e.secret in secrets} | found
            if len(found) == len(secrets):
                break
        if len(found) == len(secrets):
            break
    return {name: usable(found[name]) if name in found else placeholder(name) for name in secrets}


def _recordings_in(folder: Path) -> Iterator[Path]:
    return (path for path in folder.rglob("*.json") if path.name != shared_texts.FILE_NAME)


def _folder_of(agent: AgentChoice, of_its_spec: Path) -> Path:
    """Return an agent's folder. One that is run alone has none, unless it was once among others."""
    if agent.folder is not None:
        return of_its_spec / agent.folder
    once = of_its_spec / agent_stem(agent.path, agent.options)
    return once if once.is_dir() and not any(of_its_spec.glob("*.json")) else of_its_spec

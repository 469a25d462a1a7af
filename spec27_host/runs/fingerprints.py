"""Tell whether an agent or a spec has been edited since its run began."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from spec27_host.records.masking import Masker
from spec27_host.runtime.entry_point import source_files
from spec27_host.specs.model import Spec
from spec27_host.store.records import Plan


def fingerprint(agent: str, root: str | None) -> str:
    """Hash an agent's file, and the code and packages beside it and in its root."""
    digest = hashlib.sha256()
    for file in source_files(agent, root):
        with suppress(OSError):
            digest.update(hashlib.sha256(Path(file).read_bytes()).digest())
    return digest.hexdigest()


def digests(spec: Spec, mask: Masker) -> dict[str, str]:
    """Hash each of a spec's files. Secrets are masked first, as a hash could reveal a short one."""
    found = {}
    for file in filter(os.path.isfile, [*spec.files, *spec.modules, *spec.fixtures]):
        with suppress(OSError):
            text = mask(Path(file).read_bytes().decode(errors="replace"))
            found[file] = hashlib.sha256(text.encode()).hexdigest()
    return found


def edited_files(plan: Plan, mask: Masker) -> list[str]:
    """Return the names of the spec's files that have been edited since the run began."""
    now = digests(plan.spec, mask).items()
    return [os.path.basename(file) for file, new in now if plan.digests.get(file, new) != new]

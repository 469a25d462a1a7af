"""Keep once, for a folder of recordings, the prompts, tools and other texts that they share.

The folder's `@shared.json` has each such block under the hash of its content. So a recording can
never be paired with another version of a prompt than the one that it was made with.
"""

import fcntl
import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from spec27_host.atomic_file import write_atomically
from spec27_host.gateway.recordings.long_texts import Folder, formatted, shared, unfolded
from spec27_host.records.errors import ConfigError
from spec27_host.textfile import read_text

FILE_NAME = "@shared.json"
MAX_MEGABYTES = 512
_MIN_CHARACTERS = {"text": 120, "prompt": 20, "tools": 0}

Blocks = dict[str, list[Any]]


class _Heading(msgspec.Struct):
    spec27_recording: int
    shared: dict[str, str] = {}


@contextmanager
def locked(folder: Path, *, to_write: bool) -> Iterator[None]:
    """Keep other processes, such as pytest's workers, from rewriting a folder meanwhile."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # A network's file system may have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX if to_write else fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


def data_of(path: Path) -> Any:
    """Return a recording's JSON with its texts in place. Raises ValueError if it is damaged."""
    text = read_text(path, "recording", MAX_MEGABYTES)
    heading = msgspec.json.decode(text, type=_Heading)
    if heading.spec27_recording == 1:
        return json.loads(text)
    blocks = _blocks_in(path.parent) if heading.shared else {}
    if not {*heading.shared.values()} <= blocks.keys():
        raise ValueError(f"{FILE_NAME} beside it lacks one of its texts, or that has been edited")
    data = unfolded(text, {name: blocks[key] for name, key in heading.shared.items()})
    data.pop("shared", None)
    return data


def _blocks_in(folder: Path) -> Blocks:
    path = folder / FILE_NAME
    return _parse_blocks(read_text(path, "recording", MAX_MEGABYTES)) if path.exists() else {}


@lru_cache(maxsize=4)
def _parse_blocks(text: str) -> Blocks:
    """Return the blocks that are as they were written."""
    listed = msgspec.convert(unfolded(text, {}), dict[str, Any]).get("blocks")
    blocks = msgspec.convert(listed, Blocks)
    return {key: items for key, items in blocks.items() if key == _hash(items)}


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]


def share_texts(folder: Path) -> None:
    """Rewrite a folder's recordings so that what they share is stored once. Raises OSError.

    The result depends only on what they hold, and each of them is whole at every moment.
    """
    with locked(folder, to_write=True):
        users: dict[Any, list[Path]] = defaultdict(list)
        paths, is_any_damaged = [], False
        for path in sorted(set(folder.glob("*.json")) - {folder / FILE_NAME}):
            try:
                if (data := data_of(path))["spec27_recording"] == 2:
                    Folder(partial(_note_users, users, path)).fold(data)
                    paths.append(path)
            except (ValueError, ConfigError, RecursionError):
                is_any_damaged |= b"$shared" in path.read_bytes()
        try:
            earlier = _blocks_in(folder)
        except (ValueError, ConfigError):
            if is_any_damaged:
                return  # It may be in the middle of a merge, and still have what they need.
            earlier = {}
        blocks: Blocks = {}
        texts = {path: _with_shared(data_of(path), users, blocks) for path in paths}
        _write_blocks(folder, earlier | blocks)
        for path, text in texts.items():
            write_if_changed(path, text)
        if not is_any_damaged:
            _write_blocks(folder, blocks)


def _note_users(users: dict[Any, list[Path]], path: Path, items: list[Any], _: str) -> list[Any]:
    for paths in (users[hash(str(item))] for item in items):
        if path not in paths[-1:]:
            paths.append(path)
    return []


def _with_shared(data: dict[str, Any], users: Mapping[Any, list[Path]], blocks: Blocks) -> str:
    """Return a recording's text, with references to the `blocks` that this adds."""
    names: dict[str, str] = {}

    def share(items: list[Any], kind: str) -> list[Any]:
        written = []
        for paths, group in groupby(items, lambda item: users[hash(str(item))]):
            run = list(group)
            # Tools are repeated within a conversation too, since some APIs send them back.
            is_common = len(paths) > 1 or kind == "tools"
            if not is_common or sum(map(len, run)) < _MIN_CHARACTERS[kind]:
                written += run
                continue
            blocks[key := _hash(run)] = run
            number = sum(name.startswith(kind) for name in names.values())
            written.append(shared(names.setdefault(key, f"{kind} {number + 1}")))
        return written

    folded = Folder(share).fold(data)
    heading = {name: folded.pop(name) for name in ("spec27_recording", "of") if name in folded}
    index = {"shared": {name: key for key, name in names.items()}} if names else {}
    return formatted(heading | index | folded)


def _write_blocks(folder: Path, blocks: Blocks) -> None:
    if not blocks:
        (folder / FILE_NAME).unlink(missing_ok=True)
        return
    # In the order of their content, so that an edited block stays where it was.
    ordered = dict(sorted(blocks.items(), key=lambda pair: str(pair[1])))
    folded = Folder(continues=False).fold({"spec27_recording": 2, "blocks": ordered})
    write_if_changed(folder / FILE_NAME, formatted(folded))


def write_if_changed(path: Path, text: str) -> None:
    with suppress(OSError):
        if path.read_bytes() == text.encode():
            return
    with write_atomically(path) as file:
        file.write(text)

"""Descriptors of paths, shared among all the agents whose rules name them."""

from __future__ import annotations

import os

_Identity = tuple[int, int]

_descriptors: dict[_Identity, int] = {}
_identities: dict[int, _Identity] = {}
_users: dict[int, int] = {}


def share(descriptor: int) -> int:
    """Takes over a descriptor, and returns one for the same file. Each needs a `release`."""
    status = os.fstat(descriptor)
    shared = _descriptors.setdefault(identity := (status.st_dev, status.st_ino), descriptor)
    _identities[shared] = identity
    if shared != descriptor:
        os.close(descriptor)
    _users[shared] = _users.get(shared, 0) + 1
    return shared


def release(descriptor: int) -> None:
    _users[descriptor] -= 1
    if not _users[descriptor]:
        del _users[descriptor], _descriptors[_identities.pop(descriptor)]
        os.close(descriptor)

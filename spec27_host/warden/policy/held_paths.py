"""Open descriptors of paths, shared among all the agents whose Landlock rules name them."""

from __future__ import annotations

import os

_Identity = tuple[int, int]

_descriptors: dict[_Identity, int] = {}
_identities: dict[int, _Identity] = {}
_users: dict[int, int] = {}


def share(descriptor: int) -> int:
    """Take over a descriptor, and return a shared one for the same file, to be `release`d."""
    status = os.fstat(descriptor)
    shared = _descriptors.setdefault(identity := (status.st_dev, status.st_ino), descriptor)
    _identities[shared] = identity
    if shared != descriptor:
        os.close(descriptor)
    _users[shared] = _users.get(shared, 0) + 1
    return shared


def release(descriptor: int) -> None:
    """Give up one use of a shared descriptor, and close it after the last."""
    _users[descriptor] -= 1
    if not _users[descriptor]:
        del _users[descriptor], _descriptors[_identities.pop(descriptor)]
        os.close(descriptor)

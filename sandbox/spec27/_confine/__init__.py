"""Confinement, one kernel mechanism to a file. `docs/security.md` says what each is for."""

from __future__ import annotations

from spec27._confine import landlock, namespaces, privileges, process_tree, rlimits, seccomp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def confine(
    *,
    adopts_orphans: bool,
    namespace: Sequence[int] = (),
    file_size: int | None = None,
    agent_rules: int | None = None,
    conversation_rules: int | None = None,
    syscalls: bytes | None = None,
    supervised: bool = False,
) -> int | None:
    """Confine this process permanently. If a step fails, this raises and the caller must exit.

    A template gets the agent's rules and the filter before its interpreter starts, and each fork
    adds the conversation's rules. A fresh process gets everything at once.

    With `supervised`, return the descriptor on which the supervisor receives the calls that the
    filter stops. Otherwise return None.
    """
    process_tree.start_session(adopts_orphans)
    # Entering a user namespace grants capabilities in it, so this precedes their drop.
    if namespace:
        namespaces.enter(*namespace)
    if file_size is not None:
        rlimits.apply(file_size)
    if agent_rules is None and conversation_rules is None and syscalls is None:
        return None
    # Landlock and seccomp both require that no new privileges can be gained.
    privileges.drop()
    if agent_rules is not None:
        landlock.restrict(agent_rules)
    if conversation_rules is not None:
        landlock.allow_own_process(conversation_rules)
        landlock.restrict(conversation_rules)
    # Last, because the filter forbids calls that the earlier steps need.
    return None if syscalls is None else seccomp.install(syscalls, supervised)

"""The sandbox's promises, and the kernel features that each needs."""

from __future__ import annotations

from spec27._confine import landlock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spec27_host.warden.policy.machine import Machine

PROMISES = {
    "files": "reads only its runtime, public files and its folder; writes only to its scratch",
    "answers": "cannot read specs, results, or another conversation's scratch",
    "secrets": "sees only the variables that it was given",
    "processes": "cannot signal, trace or tune processes outside its conversation",
    "sockets": "cannot connect to the machine's Unix sockets",
    "network": "reaches only what --network and --allow-host allow",
    "resources": "is stopped past its memory, processes and disk",
    "lifetime": "is gone, with its children and scratch, when the conversation ends",
}

_LINUX = "Linux, with /proc mounted"
_LANDLOCK = "Landlock: Linux 5.13 or later, with landlock in the lsm= boot option"
_SECCOMP = "seccomp filters, on x86-64 or arm64"
_SUPERVISOR = (
    "a seccomp supervisor: Linux 5.5 or later, kernel.yama.ptrace_scope below 2, "
    "and no other supervisor around the host"
)
NEEDED_FOR_ALLOW_HOST = (
    "pidfd_getfd and a seccomp supervisor (in Docker, --cap-add SYS_PTRACE or --observe)"
)


class Refused(Exception):
    """The agent asks for a restriction that cannot be enforced here."""


def unenforced_promises(machine: Machine, *, open_network: bool) -> dict[str, str]:
    """Return each promise that this machine cannot enforce, with a feature that it needs."""
    if not machine.has_proc:
        return dict.fromkeys(PROMISES, _LINUX)
    # Each need is a pair: whether it is met, and its description.
    has_landlock = (bool(machine.landlock), _LANDLOCK)
    has_seccomp = (machine.has_seccomp, _SECCOMP)
    guards_signals = machine.can_supervise or machine.landlock >= landlock.GUARDS_SIGNALS
    needs = {
        "files": [has_landlock, has_seccomp, (machine.can_supervise, _SUPERVISOR)],
        "answers": [has_landlock],
        "secrets": [has_landlock],
        # Without Landlock, /proc/PID/mem and its like can be written.
        "processes": [has_landlock, has_seccomp, (guards_signals, _SUPERVISOR)],
        "sockets": [has_seccomp],
        "network": [] if open_network else [has_seccomp],
        "lifetime": [has_seccomp],
    }
    lacking = {name: [need for met, need in parts if not met] for name, parts in needs.items()}
    return {name: missing[0] for name, missing in lacking.items() if missing}

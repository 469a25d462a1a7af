"""Which system calls an agent may make: the gaps that Landlock leaves, closed by seccomp."""

from __future__ import annotations

from errno import EACCES, EAFNOSUPPORT, ENOSYS, ENOTSUP, EPERM
from os import O_ACCMODE, O_CREAT, O_DIRECTORY, O_NONBLOCK, O_RDWR, O_TRUNC, O_WRONLY

from spec27._confine import landlock
from spec27._confine.process_tree import PR_SET_CHILD_SUBREAPER
from spec27._python.quick_imports import UNWATCHED
from spec27_host.warden.policy.bpf import ALLOW, SUPERVISE, Rule, arg, fail, has
from spec27_host.warden.policy.machine import Machine
from spec27_host.warden.policy.path_calls import LOOK, OPEN_FLAGS, PATH_CALLS

Table = dict[str, list[Rule]]

_FORBIDDEN = (
    # Other processes.
    "ptrace process_vm_readv process_vm_writev kcmp pidfd_getfd process_madvise process_mrelease "
    # Namespaces and mounts.
    "unshare mount umount2 pivot_root chroot open_tree move_mount fsopen fsconfig fsmount fspick "
    "mount_setattr "
    # Stores that all of a user's processes share, and that outlive them.
    "keyctl add_key request_key shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd "
    "msgrcv msgctl mq_open mq_unlink "
    # Parts of the kernel that no agent needs.
    "bpf perf_event_open userfaultfd syslog open_by_handle_at fanotify_init memfd_secret"
)
# A filter cannot see what these do. Callers that find them missing use the older calls.
_ABSENT = "io_uring_setup io_uring_enter io_uring_register clone3 utime utimes futimesat"
_ATTRIBUTES = "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"
METADATA = "chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utimensat"
SIGNALS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
TUNING = (
    "prlimit64 sched_setparam sched_setscheduler sched_setaffinity sched_setattr "
    "migrate_pages move_pages"
)

_CLONE_PARENT, _CLONE_NEWUSER = 0x8000, 0x10000000
_PR_SET_DUMPABLE = 4
_F_SETOWN, _F_SETOWN_EX = 8, 15
_FIOSETOWN, _SIOCSPGRP = 0x8901, 0x8902
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
# These change a file through a descriptor that is open only for reading.
_FILE_IOCTLS = (0x40086602, 0x401C5820, 0x40087602, 0x40806685, 0x800C6613)
_UNIX, _INET, _INET6, _NETLINK = 1, 2, 10, 16
_STREAM, _DATAGRAM, _SEQPACKET, _TYPE = 1, 2, 5, 0xF
_TCP, _IPV6, _IPV6_ROUTING_OPTIONS = 6, 41, (6, 57)
_MSG_FASTOPEN = 0x20000000
_SIGCHLD = 17
_AT_EMPTY_PATH = 0x1000


def _always(names: str, action: int) -> Table:
    return {name: [([], action)] for name in names.split()}


FOR_PRIVATE_PORTS = _always("bind", SUPERVISE)
"""The further rules for a command that serves HTTP."""


def rules(
    machine: Machine,
    *,
    open_network: bool,
    diverts: bool,
    watches_reads: bool,
    watches_imports: bool,
) -> Table:
    """Return the filter's rules for a confined agent.

    With `diverts`, the agent's connections go to the gateway. With `watches_reads`, the supervisor
    sees every call that names a path. Python's imports are exempt from that, unless
    `watches_imports` is set too.
    """
    files = _files(machine, watches_reads)
    if machine.can_supervise and watches_reads and not watches_imports:
        for name in ("newfstatat", "statx", "openat"):
            # Imports pass UNWATCHED as the folder's descriptor. Their exemption must come after
            # any rule that refuses the call.
            position = files[name].index(([], SUPERVISE))
            files[name].insert(position, ([arg(0, UNWATCHED)], ALLOW))
    return {
        **_always(_FORBIDDEN, fail(EPERM)),
        **_always(_ABSENT, fail(ENOSYS)),
        # A fork needs setns to enter its own namespace, and can get hold of no other namespace.
        **_always("setns", ALLOW if machine.mounter else fail(EPERM)),
        "clone": [([has(0, flag)], fail(EPERM)) for flag in (_CLONE_PARENT, _CLONE_NEWUSER)],
        # The warden must stay able to find a process, and to look at it.
        "prctl": [
            ([arg(0, option), arg(1, 0)], fail(EPERM))
            for option in (PR_SET_CHILD_SUBREAPER, _PR_SET_DUMPABLE)
        ],
        "ioctl": [
            ([arg(1, request)], fail(EPERM))
            for request in (_TIOCSTI, _TIOCLINUX, _FIOSETOWN, _SIOCSPGRP, *_FILE_IOCTLS)
        ],
        **files,
        **_processes(machine),
        **_sockets(machine, open_network, diverts),
    }


def _files(machine: Machine, watches_reads: bool) -> Table:
    """Return the rules for calls on files."""
    # Extended attributes fail as on a file system without them, which `cp` and `copy2` tolerate.
    table = _always(_ATTRIBUTES, fail(ENOTSUP))
    if machine.can_supervise:
        table |= _watched_paths(watches_reads) | _always(METADATA, SUPERVISE)
        # `supervisor/child_signals.py` says why. With no new action, the call changes nothing.
        table["rt_sigaction"] = [([arg(1, 0)], ALLOW), ([arg(0, _SIGCHLD)], SUPERVISE)]
    if machine.landlock < landlock.GUARDS_TRUNCATE:
        table |= _always("truncate", SUPERVISE if machine.can_supervise else fail(EACCES))
        table |= _always("openat2", fail(ENOSYS))
        for name, flags in OPEN_FLAGS.items():
            refused: list[Rule] = [
                ([arg(flags, O_TRUNC | unwritable, O_TRUNC | O_ACCMODE)], fail(EACCES))
                for unwritable in (0, O_ACCMODE)
            ]
            table[name] = refused + table.get(name, [])
    return table


def _watched_paths(watches_reads: bool) -> Table:
    """Return the rules for the calls that the supervisor looks at before Landlock decides them.

    Reads are so many that looking at each slows an agent. Listings are few, and are always seen.
    """
    names = [name for name, uses in PATH_CALLS.items() if watches_reads or uses[0][0] != LOOK]
    table = _always(" ".join(names), SUPERVISE)
    if watches_reads:
        for name, flags in (("newfstatat", 3), ("statx", 2)):  # These also stand in for fstat.
            table[name].insert(0, ([has(flags, _AT_EMPTY_PATH)], ALLOW))
    else:
        watched = (O_WRONLY, O_RDWR, O_CREAT, O_TRUNC, O_DIRECTORY)
        for name, flags in OPEN_FLAGS.items():
            table[name] = [([has(flags, flag)], SUPERVISE) for flag in watched]
    return table


def _processes(machine: Machine) -> Table:
    """Return the rules that keep an agent from signalling or tuning other processes."""
    # A process id of 0 means the caller itself.
    for_others = SUPERVISE if machine.can_supervise else fail(EPERM)
    table: Table = {name: [([arg(0, 0)], ALLOW), ([], for_others)] for name in TUNING.split()}
    for name, one_process in (("setpriority", 0), ("ioprio_set", 1)):
        table[name] = [
            ([arg(0, one_process), arg(1, 0)], ALLOW),
            ([arg(0, one_process)], for_others),
            ([], fail(EPERM)),
        ]
    if machine.landlock < landlock.GUARDS_SIGNALS and machine.can_supervise:
        table |= _always(SIGNALS, SUPERVISE) | _always("pidfd_send_signal", fail(ENOSYS))
        # A file's owner is sent signals too.
        table["fcntl"] = [([arg(1, _F_SETOWN)], SUPERVISE), ([arg(1, _F_SETOWN_EX)], fail(EPERM))]
    return table


def diverting_only(machine: Machine) -> Table:
    """Return the filter's rules for an agent that is observed and not confined."""
    table = _sockets(machine, open_network=False, diverts=True)
    del table["setsockopt"]
    table.pop("socketpair", None)
    table["socket"].insert(0, ([arg(0, _UNIX)], ALLOW))
    return table | _always("io_uring_setup", fail(ENOSYS))


def _sockets(machine: Machine, open_network: bool, diverts: bool) -> Table:
    """Return the rules for which sockets an agent may make, and how it may use them."""
    table: Table = {}
    unix: list[Rule] = [([arg(0, _UNIX)], ALLOW)]
    if machine.landlock < landlock.GUARDS_UNIX_SOCKETS:
        # A datagram can name its receiver without connecting, out of the supervisor's sight.
        unix = [([arg(0, _UNIX), arg(1, kind, _TYPE)], ALLOW) for kind in (_STREAM, _SEQPACKET)]
        table["socketpair"] = [*unix, ([], fail(EACCES))]
        if not machine.can_take_sockets:
            unix = []
    if machine.can_supervise:
        table |= _always("connect", SUPERVISE)
    for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):  # These connect unseen.
        table[name] = [([has(flags, _MSG_FASTOPEN)], fail(ENOTSUP))]

    internet: list[Rule] = [([arg(0, family)], ALLOW) for family in (_INET, _INET6)]
    if diverts or not open_network:
        # Only TCP, which can send nothing before `connect` or `listen`.
        on_creation = ALLOW if machine.can_take_sockets else SUPERVISE
        internet = [
            ([arg(0, family), arg(1, _STREAM, _TYPE), arg(2, protocol)], on_creation)
            for family in (_INET, _INET6)
            for protocol in (0, _TCP)
            if machine.can_take_sockets or diverts
        ]
        if machine.can_take_sockets or diverts:
            table |= _always("connect listen", SUPERVISE)
        table["setsockopt"] = [
            ([arg(1, _IPV6), arg(2, option)], fail(EPERM)) for option in _IPV6_ROUTING_OPTIONS
        ]
    table["socket"] = [
        *unix,
        *internet,
        *(_watched_lookups() if diverts else _watched_refusals(machine)),
        ([arg(0, _NETLINK), arg(2, 0)], ALLOW),  # Name look-ups list interfaces by netlink.
        *(([arg(0, family)], fail(EACCES)) for family in (_UNIX, _INET, _INET6)),
        ([], fail(EAFNOSUPPORT)),
    ]
    return table


def _watched_lookups() -> list[Rule]:
    """Return rules that pass the making of a resolver's UDP socket to the supervisor, to refuse."""
    kind = arg(1, _DATAGRAM | O_NONBLOCK, _TYPE | O_NONBLOCK)
    return [([arg(0, family), kind], SUPERVISE) for family in (_INET, _INET6)]


def _watched_refusals(machine: Machine) -> list[Rule]:
    """Return rules that pass the making of a TCP socket to the supervisor, for it to refuse.

    They are for machines that can refuse the network only as a whole. The filter could refuse the
    call itself, but then the denial would not be reported.
    """
    families = (_INET, _INET6) if machine.can_supervise and not machine.can_take_sockets else ()
    return [([arg(0, family), arg(1, _STREAM, _TYPE)], SUPERVISE) for family in families]

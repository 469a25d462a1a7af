"""Start an agent's interpreter: fork, confine the child, exec.

A virtual environment's .pth files are code, and so may its `python` be. None of it runs before
the confinement holds.
"""

from __future__ import annotations

import errno
import fcntl
import os
import resource
import signal
from _socket import socketpair

import spec27
from spec27._confine import confine
from spec27._link import Link, close_all
from spec27_host.warden.recipe import Recipe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

KIT = os.path.dirname(os.path.realpath(spec27.__file__))

# The warden raises its own limit, which agents should not notice.
_OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)
_FIRST_DESCRIPTOR = 3
_CANNOT_START = 127


def launch(
    recipe: Recipe,
    arguments: list[str],
    home: str,
    output: int,
    passed: list[int],
    steps: dict[str, Any],
    defaults: dict[str, str],
) -> tuple[int, int | None]:
    """Start a confined interpreter, and return its process id and its seccomp listener, if any.

    `arguments` are the process's role, its working directory's place in the scratch folder, and
    whether modules are to name the `copy` or the `original` as their file. `output` becomes its
    standard output and error, and `passed` become its descriptors from 3 on. `steps` are the
    arguments for `confine`, of which this function closes `agent_rules`. `defaults` are variables
    that the recipe's override.

    Raises OSError if the process cannot be confined. If the exec fails, the child says so on
    `output`.
    """
    numbers = [str(_FIRST_DESCRIPTOR + index) for index in range(len(passed))]
    boot = "_node/boot.cjs" if recipe.is_javascript else "_python/boot.py"
    agent = [recipe.path, recipe.function, recipe.root]
    command = [recipe.interpreter, f"{KIT}/{boot}", *arguments, *agent, *numbers]
    ends = [] if steps["agent_rules"] is None else [steps["agent_rules"]]
    try:
        ends += [end.detach() for end in socketpair()]
        if (pid := os.fork()) == 0:
            try:
                _confine_self(Link(ends[-2], blocking=True), arguments[0], steps)
                env = {"HOME": home, "TMPDIR": home, **defaults, **recipe.env}
                _exec(command, env, home, output, passed)
            finally:
                os._exit(_CANNOT_START)
        link = Link(ends.pop(), blocking=True, takes_descriptors=True)
    finally:
        close_all(ends)
    try:
        ((error_number, step, supervised),) = link.receive()
        if error_number:
            raise OSError(error_number, f"confining the process failed at {step}")
        listener = link.take_descriptors() if supervised else [None]
        if not listener:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return pid, listener[0]
    except (EOFError, ValueError):
        raise OSError(errno.ESRCH, "the process was killed as it started") from None
    finally:
        link.close()


def _confine_self(link: Link, role: str, steps: dict[str, Any]) -> None:
    """Confine the forked child, and send the warden the outcome and any seccomp listener."""
    signal.set_wakeup_fd(-1)
    try:
        listener = confine(adopts_orphans=role != "template", **steps)
    except OSError as error:
        link.send([error.errno, error.strerror, False])
        raise
    link.send([0, "", listener is not None], [] if listener is None else [listener])
    link.close()


def _exec(
    command: list[str], env: dict[str, str], home: str, output: int, passed: list[int]
) -> None:
    _arrange([os.open(os.devnull, os.O_RDONLY), output, output, *passed])
    try:
        os.chdir(home)
        resource.setrlimit(resource.RLIMIT_NOFILE, _OPEN_FILES)
        os.execve(command[0], command, env)
    except OSError as error:
        advice = "Choose another interpreter with --python or --node."
        os.write(2, os.fsencode(f"Cannot start {command[0]}: {error.strerror}. {advice}\n"))


def _arrange(descriptors: list[int]) -> None:
    """Renumber these descriptors as 0, 1, 2 and so on. All others close at the exec."""
    aside = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, len(descriptors)) for fd in descriptors]
    for number, descriptor in enumerate(aside):
        os.dup2(descriptor, number)

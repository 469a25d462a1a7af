"""Start an agent's interpreter: fork, set the child up, exec."""

from __future__ import annotations

import fcntl
import os
import resource
import signal
from collections.abc import Callable

import spec27
from spec27._confine import family
from spec27_host.warden.recipe import Recipe

KIT = os.path.dirname(os.path.realpath(spec27.__file__))

# The warden raises its own limit, which agents should not notice.
_OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)
_FIRST_DESCRIPTOR = 3
_CANNOT_START = 127


def launch(
    recipe: Recipe,
    role: str,
    home: str,
    output: int,
    descriptors: list[int],
    confine: Callable[[], None] = lambda: None,
) -> int:
    """Returns the process id. If the child cannot start, it says why on `output` and exits."""
    numbers = [str(_FIRST_DESCRIPTOR + index) for index in range(len(descriptors))]
    command = [recipe.python, f"{KIT}/_python/boot.py", role, recipe.path, *numbers]
    env = {"HOME": home, "TMPDIR": home, **recipe.env}
    if pid := os.fork():
        return pid
    try:
        signal.set_wakeup_fd(-1)
        family.found()
        os.chdir(home)
        confine()
        _arrange([os.open(os.devnull, os.O_RDONLY), output, output, *descriptors])
        output = 2
        resource.setrlimit(resource.RLIMIT_NOFILE, _OPEN_FILES)
        os.execve(command[0], command, env)
    except BaseException as error:
        os.write(output, os.fsencode(f"Cannot start {recipe.python}: {error}\n"))
    finally:
        os._exit(_CANNOT_START)


def _arrange(descriptors: list[int]) -> None:
    """Renumber these as 0, 1, 2 and so on. All others close at the exec."""
    aside = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, len(descriptors)) for fd in descriptors]
    for number, descriptor in enumerate(aside):
        os.dup2(descriptor, number)

"""Keep Spec27's settings in force in the programs that an agent starts.

MCP's clients, for one, give a server only a few variables. Without ours it could neither look up a
name nor trust the gateway. `carried.txt` lists ours, and `hook.cjs` does the same job in Node.
"""

from __future__ import annotations

import _posixsubprocess
import os
import sys

from spec27._python import environ
from spec27._python.background import jobs
from spec27._python.failures import is_authors_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

FOLDER = os.path.dirname(__file__)
# For each variable that makes an interpreter load our code: its entry, and what parts entries.
_HOOKS = {
    b"PYTHONPATH": (os.fsencode(f"{FOLDER}/site"), b":"),
    b"NODE_OPTIONS": (os.fsencode(f'--require "{FOLDER}/hook.cjs"'), b" "),
}
_ENV_OF_FORK_EXEC = 5


def hook_interpreters() -> None:
    """Have each Python and Node that this process starts load our code first."""
    os.environb.update(_with_hooks({k: v for k, v in environ.stored.items() if k in _HOOKS}))


def _with_hooks(env: dict[bytes, bytes]) -> dict[bytes, bytes]:
    for name, (hook, separator) in _HOOKS.items():
        if hook not in env.get(name, b""):
            env[name] = separator.join(filter(None, [hook, env.get(name)]))
    return env


def _completed(env: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Return a child's variables, with those of ours that this process has."""
    with open(f"{FOLDER}/carried.txt", "rb") as file:
        names = file.read().split()
    env = {name: environ.stored[name] for name in names if name in environ.stored} | env
    is_hooked = _HOOKS[b"PYTHONPATH"][0] in environ.stored.get(b"PYTHONPATH", b"")
    return _with_hooks(env) if is_hooked else env


def _noted(pid: int) -> int:
    caller: Any = sys._getframe(2)
    takes_input = caller.f_locals.get("p2cwrite", -1) != -1  # This is how `subprocess` names it.
    library = os.path.dirname(os.__file__)
    while (file := caller.f_code.co_filename).startswith(library) and "-packages/" not in file:
        # These helpers of `multiprocessing` last as long as the agent does.
        if caller.f_code.co_name == "ensure_running" or (caller := caller.f_back) is None:
            return pid
    if is_authors_file(file) and not takes_input:
        jobs.add(pid)
    return pid


def carry_variables() -> None:
    """Patch each way to start a program with variables of its own."""
    fork_exec: Any = _posixsubprocess.fork_exec

    def fork_exec_with_ours(*arguments: Any) -> Any:
        given = list(arguments)
        if (entries := given[_ENV_OF_FORK_EXEC]) is not None:
            env = _completed(dict(entry.split(b"=", 1) for entry in entries))
            given[_ENV_OF_FORK_EXEC] = [b"=".join(entry) for entry in env.items()]
        return _noted(fork_exec(*given))

    def with_ours(start: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(path: Any, argv: Any, env: Any, **options: Any) -> Any:
            if env is not None:
                env = _completed({os.fsencode(k): os.fsencode(v) for k, v in env.items()})
            return _noted(start(path, argv, env, **options))

        return wrapper

    vars(_posixsubprocess)["fork_exec"] = fork_exec_with_ours
    if subprocess := sys.modules.get("subprocess"):
        vars(subprocess)["_fork_exec"] = fork_exec_with_ours
    for name in {"execve", "posix_spawn", "posix_spawnp"} & vars(os).keys():
        setattr(os, name, with_ours(getattr(os, name)))


def enter_a_child() -> None:
    """Set up a Python program that the agent has started."""
    from spec27._python import shared_memory

    carry_variables()
    shared_memory.install()
    if "SPEC27_GATEWAY_CA" in os.environ:
        from spec27._python import gateway_trust

        gateway_trust.install()
    if "SPEC27_QUESTIONS" in os.environ:  # Before the clock, which wraps the same functions.
        from spec27._python import timed_waits

        timed_waits.install()
    if "SPEC27_SEED" in os.environ:
        from spec27._python.repeatable import Repeatable

        Repeatable.following(os.environ)
    if "SPEC27_QUESTIONS" in os.environ:
        from spec27._children import questions

        questions.answer_in(os.environ[questions.VARIABLE])

"""A fixture: the author's file that runs in the agent's process, before the agent loads."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from traceback import walk_tb

from spec27._python import loader
from spec27._python.background import pending_work, running_loop
from spec27._python.session import is_async
from spec27._world import doubts, functions, slips
from spec27._world.deadline import Deadline
from spec27._world.patches import PatchWatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

    from spec27._python.layout import Layout
    from spec27._python.session import Session

_BROKEN_CODE = (SyntaxError, ImportError)  # No data that `setup` seeds could fix these.
_TOO_EARLY = (
    "The fixture imports the agent at its top, before setup() has run. If the agent needs what "
    "setup() makes, move that import into setup() and state()."
)


class Fixture:
    """Loads a fixture, and calls its `setup` and `state` for the host."""

    _module: ModuleType

    def __init__(self, session: Session, layout: Layout, settings: dict[str, Any]) -> None:
        self._agents_error: BaseException | None = None
        """What the agent's module raised when the fixture imported it. The agent is to blame."""
        self._session = session
        self._layout = layout
        self._path = os.fsdecode(settings["fixture"])
        self._patches = PatchWatch(self._path)
        self._seconds = {"setup": settings["load_timeout"], "state": settings["timeout"]}

    def load(self) -> None:
        sys.meta_path.append(_NeighbourFinder(os.path.dirname(self._path), self._layout))
        try:
            with Deadline("The import", self._seconds["setup"], self._session.report_failure):
                with open(self._path, "rb") as file:
                    source = file.read()
                if b"unittest" in source:
                    self._patches.watch_mock()
                with suppress(SyntaxError, ValueError):  # The import says what is wrong.
                    loader.compiled[self._path] = (
                        source,
                        slips.compile_a_fixture(source, self._path),
                    )
                self._module = loader.import_file(self._path)
            self._session.answer("loaded", functions.defined_in(self._module, is_optional=False))
        except BaseException as error:
            self._fail(error, "loaded")

    def make_way_for_the_agent(self) -> None:
        """End the fixture's preparations. Raises what the agent raised, if it was imported."""
        if self._agents_error is not None:
            raise self._agents_error
        for doubt in self._patches.finish():
            doubts.note(doubt)

    def call(self, number: int, name: str, given: bytes) -> None:
        if name == "settle":
            return self._settle(number)
        try:
            with self._deadline(name):
                value: Any = functions.call(self._module, name, given)
                if is_async(value):
                    from spec27._python.event_loop import event_loop

                    # What it makes may be bound to the loop, so this is the loop of the agent.
                    value = event_loop().run_until_complete(value)
                answer = functions.answer_of(name, value)
            self._session.answer("returned", number, answer)
        except BaseException as error:
            doubts.forget()  # This is reported in full, or is harmless.
            if name == "setup":
                self._fail(error, "returned", number, b"")
            elif name == functions.EARLY_STATE:  # It may need what the agent makes as it loads.
                self._session.answer("returned", number, b"")
            else:
                self._session.fail(error)

    async def call_in_the_loop(self, number: int, name: str, given: bytes) -> None:
        """Do the same as `call`, for an agent whose event loop is running."""
        if name == "settle":
            return self._settle(number)
        try:
            with self._deadline(name):
                value: Any = functions.call(self._module, name, given)
                answer = functions.answer_of(name, await value if is_async(value) else value)
            self._session.answer("returned", number, answer)
        except Exception as error:
            self._session.fail(error)

    def _settle(self, number: int) -> None:
        for doubt in self._patches.unreachable():
            doubts.note(doubt)
        work = pending_work(self._path.__eq__, running_loop())
        self._session.answer("returned", number, doubts.as_answer(bool(work)))

    def _deadline(self, name: str) -> Deadline:
        seconds = self._seconds["state" if name == "state" else "setup"]
        return Deadline(f"{name.split()[-1]}()", seconds, self._session.report_failure)

    def _fail(self, error: BaseException, *usual_answer: object) -> None:
        """Report the fixture's error, unless the agent's own code caused it.

        In that case, send `usual_answer`. The error is raised later, as the agent's failure to
        load.
        """
        self._agents_error = self._agents_own_error(
            error, is_before_setup=usual_answer[0] == "loaded"
        )
        if self._agents_error is None:
            self._session.fail(error)
        else:
            self._session.answer(*usual_answer)

    def _agents_own_error(
        self, error: BaseException, *, is_before_setup: bool
    ) -> BaseException | None:
        """Return the error with which the agent fails to load, if that made the fixture fail."""
        codes = [frame.f_code for frame, _ in walk_tb(error.__traceback__)]
        files = [code.co_filename for code in codes if code.co_name == "<module>"]
        if isinstance(error, SyntaxError):
            files.append(error.filename or "")
        if self._layout.path in files:
            if isinstance(error, _BROKEN_CODE) or not (is_before_setup and self._defines_setup()):
                return error
            print(f"[spec27] {_TOO_EARLY}", file=sys.stderr)
        # `mock.patch` imports the agent's other modules, and reports a failure as AttributeError.
        elif isinstance(error, (*_BROKEN_CODE, AttributeError)):
            try:
                with self._deadline("setup"):
                    loader.import_main(self._layout)
            except BaseException as own:
                return own if isinstance(own, _BROKEN_CODE) else None
        return None

    def _defines_setup(self) -> bool:
        with open(self._path, "rb") as file:
            return b"def setup" in file.read()


class _NeighbourFinder:
    """Finds the modules beside the fixture, in a folder that the agent may be unable to list.

    It also finds the agent's own package, which is not on the import path.
    """

    def __init__(self, folder: str, layout: Layout) -> None:
        self._folder = folder
        self._package = os.path.dirname(layout.path)

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        places = [f"{folder}/{name.rpartition('.')[2]}" for folder in path or [self._folder]]
        if name == os.path.basename(self._package):
            places.append(self._package)
        for place in places:
            for file in (f"{place}/__init__.py", f"{place}.py"):
                if os.path.isfile(file):
                    return loader.spec_for(name, file)
        return None

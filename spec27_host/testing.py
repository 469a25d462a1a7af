"""The implementation of the pytest plugin: the `spec27` fixture, and spec files as tests."""

import dataclasses
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from spec27_host.api.blocking import BlockingConversation
from spec27_host.records.cases import Case
from spec27_host.records.errors import ConfigError
from spec27_host.records.injection import NOT_DELIVERED, injection_from
from spec27_host.records.masked_records import masked_turn
from spec27_host.records.masking import Masker
from spec27_host.records.results import Result
from spec27_host.records.traffic import A_TEST, REPLAY_MISS
from spec27_host.records.transcript import WORLD_ERROR, Transcript, Turn
from spec27_host.reports.conversation import conversation_lines, transcript_lines
from spec27_host.reports.lines import as_text, one_line
from spec27_host.runs import answer_files
from spec27_host.runs.openings import agent_for
from spec27_host.runs.planning import Choices, Job, settle
from spec27_host.runs.player import Player
from spec27_host.runs.recordings.names import file_name
from spec27_host.runs.stored_secrets import mask_of
from spec27_host.runtime.agent import Agent, convert_paths, name_of, options_of
from spec27_host.runtime.entry_point import locate
from spec27_host.runtime.loop_thread import LoopThread
from spec27_host.runtime.opening import Opening
from spec27_host.runtime.options import PathLike
from spec27_host.runtime.sessions.local_host import LocalHost
from spec27_host.runtime.sessions.local_session import LocalSession

if TYPE_CHECKING:
    from spec27_host.runs.recordings.recording import Kept, Recording

Opened = list[tuple[Agent, BlockingConversation]]
"""The conversations that one test has opened, each with its agent."""


class SpecWarning(UserWarning):
    """Something in a spec that is allowed, but probably not meant."""


_THREAD = pytest.StashKey[LoopThread]()
_CHANGED = pytest.StashKey[set[Path]]()


def _shared_thread(config: pytest.Config) -> LoopThread:
    """Return the host's thread. Each pytest process has one host, so tests share templates."""
    if _THREAD not in config.stash:
        config.stash[_THREAD] = LoopThread(LocalHost())
        config.add_cleanup(config.stash[_THREAD].close)
    return config.stash[_THREAD]


class _Conversation(BlockingConversation):
    """A conversation whose branches are opened through the fixture, which then closes them."""

    open_branch: Callable[..., BlockingConversation]

    def send(self, text: str) -> Turn:
        """Mask only the declared secrets, so that a test sees the same leak in every mode."""
        __tracebackhide__ = True
        index, log = super().send(text).index, self._session.log
        declared = (each.value for each in log.mask.credentials if each.kind == "secret")
        return masked_turn(log.turns[index], Masker(declared))

    def require_no_stand_in(self) -> None:
        """Fail the test if it may have passed only because it read a stand-in."""
        log = self._session.log
        said = str([(turn.reply, turn.tool_calls) for turn in log.turns])
        said = Masker(self._session.request.secrets.values())(said)
        has_passed_live = log.described.recorded_checks.get(A_TEST)
        if not has_passed_live and any(sign in said for sign in log.described.stand_ins):
            pytest.fail(
                "The agent passed on a credential that the recording does not have, so this test "
                "cannot be decided. Run it live, or record it again.",
                pytrace=False,
            )

    def branch(self, turns: int | None = None, *, live: bool = False) -> BlockingConversation:
        __tracebackhide__ = True
        return self.open_branch(turns, live=live)


class Conversations:
    """The `spec27` fixture. It adds each conversation that it opens to `opened`."""

    def __init__(self, test: pytest.Item, opened: Opened) -> None:
        self._thread = _shared_thread(test.config)
        self._test = test
        self._folder = test.path.parent
        self._opened = opened
        self._record, self._replay = _folders_of_recordings(test.config)
        self._recordings: list[tuple[Recording, Transcript]] = []

    def open(
        self,
        agent: Agent | PathLike = "",
        *,
        context: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | list[str] | None = None,
        given: Mapping[str, Any] | None = None,
        inject: Mapping[str, str] | None = None,
        **options: Any,
    ) -> BlockingConversation:
        """Open a conversation, which is closed after the test or at the end of a `with` block.

        A relative path is looked up in the test's folder, and then in the current folder. `options`
        are those of `Agent`. A `command` needs no path, and runs in the current folder.
        """
        __tracebackhide__ = True
        if not isinstance(secrets, Mapping | None):
            secrets, options["secrets"] = None, secrets
        if not isinstance(agent, Agent):
            beside, implied = locate(agent, self._folder, options.get("root"))
            if agent and os.path.exists(beside):
                agent, options = beside, implied | options
            agent = Agent(agent, **options | self._world_beside_the_test(options))
        elif options:
            raise ConfigError(
                "Options cannot be combined with an Agent. Pass them to Agent(), or pass a path."
            )
        # The test's source holds `given`, which only the services may see.
        hidden = [os.path.realpath(self._test.path)] if given and agent.services else []
        hidden += answer_files.around(agent)
        if hidden or self._record or self._replay:
            agent = agent_for(agent.path, options_of(agent), hidden, self._record, self._replay)
        recording = self._next_recording()
        opening = Opening(agent, context, secrets, given=given, recording=recording)
        opening = dataclasses.replace(opening, injection=injection_from(inject))
        return self._track(self._thread.call(self._thread.host.open_loaded, opening), recording)

    def _branch_of(
        self, parent: LocalSession, turns: int | None, *, live: bool
    ) -> BlockingConversation:
        """Open a branch. It is closed, shown and recorded like the test's other conversations."""
        __tracebackhide__ = True
        recording = self._next_recording()
        branch = partial(self._thread.host.branch, parent, turns, live=live, recording=recording)
        return self._track(self._thread.call(branch), recording)

    def _track(self, session: LocalSession, recording: "Recording | None") -> BlockingConversation:
        """Wrap a session as a conversation, and remember to close it and save its recording."""
        if recording is not None:
            self._recordings.append((recording, session.transcript))
        chat = _Conversation(self._thread, session)
        chat.open_branch = partial(self._branch_of, session)
        self._opened.append((session.request.agent, chat))
        return chat

    def _world_beside_the_test(self, options: dict[str, Any]) -> dict[str, Any]:
        """Return `fixture` and `services` with their paths looked up in the test's folder first."""

        def find(path: str) -> str:
            is_beside = os.path.exists(locate(path, self._folder).path)
            return str(self._folder / path) if is_beside else path

        world = {name: options[name] for name in ("fixture", "services") if options.get(name)}
        return convert_paths(world, find)

    def _next_recording(self) -> "Recording | None":
        """Return the next conversation's recording, if any, named by the test and a counter."""
        if not (self._record or self._replay):
            return None
        from spec27_host.runs.recordings.recording import Recording
        from spec27_host.runs.recordings.spec_recordings import check_folders

        check_folders(self._record, self._replay)
        module, _, test = self._test.nodeid.partition("::")
        name = Path(
            file_name(module.removesuffix(".py")), f"{file_name(test)}.{len(self._opened)}.json"
        )
        return Recording.named(name, self._record, self._replay)

    def close(self, *, has_ended_well: bool = True) -> None:
        """End every conversation, and save the recordings.

        Unless the test `has_ended_well`, its conversations may have been left half-way, and so they
        replace no recording.

        A request that was missing from a recording fails the test, even if the test caught the
        error. So does a failure of a fixture or a service that is found only while closing.
        """
        still_open = [chat for _, chat in self._opened if chat.transcript.ending is None]
        for _, chat in self._opened:
            chat.close()
        for chat in still_open:
            if chat.transcript.reason == WORLD_ERROR and (error := chat.transcript.error):
                pytest.fail(f"{error.traceback}{error.message}", pytrace=False)
        for recording, transcript in self._recordings:
            if transcript.reason == REPLAY_MISS and transcript.error is not None:
                pytest.fail(f"{transcript.error.message}\n{transcript.error.hint}", pytrace=False)
            if kept := recording.save(transcript, is_scored=has_ended_well):
                _warn_of(self._test, [kept])
            elif recording.target is not None and recording.written is not None:
                _note_changed(self._test.config, {recording.target.parent})
        for _, chat in self._opened if has_ended_well else ():
            if chat.transcript.reason == NOT_DELIVERED and (error := chat.transcript.error):
                pytest.fail(f"{error.message}\n{error.hint}", pytrace=False)
            if isinstance(chat, _Conversation):
                chat.require_no_stand_in()


def _note_changed(config: pytest.Config, folders: set[Path]) -> None:
    """Have what these folders' recordings share be stored once, when all tests are over."""
    from spec27_host.runs.recordings.recording import share_texts

    if _CHANGED not in config.stash:
        config.add_cleanup(partial(share_texts, config.stash.setdefault(_CHANGED, set())))
    config.stash[_CHANGED].update(folders)


def _warn_of(test: pytest.Item, kept: "list[Kept]") -> None:
    """Say that recordings were not replaced."""
    from spec27_host.runs.recordings.recording import notes_on

    for note in notes_on(kept):
        _warn(test, note)


def _warn(node: pytest.Item | pytest.Collector, text: str) -> None:
    # Shown even under `-W error`, and not raised, since `spec27 run` would go on too.
    warnings.simplefilter("always", SpecWarning)
    node.warn(SpecWarning(text))


def _folders_of_recordings(config: pytest.Config) -> tuple[str | None, str | None]:
    """Return the folders to record to and to replay from.

    They are resolved from where pytest started, since a test may change the working directory.
    """
    record, replay = (
        name and os.path.realpath(config.invocation_params.dir / os.path.expanduser(name))
        for name in (config.getoption("spec27_record"), config.getoption("spec27_replay"))
    )
    return record, replay


def report_sections(opened: Opened) -> Iterator[tuple[str, str]]:
    """Yield a title and the text for each conversation of a test that failed."""
    for agent, chat in opened:
        lines = transcript_lines(chat.transcript)
        yield f"conversation with {name_of(agent)}", as_text(lines)


class SpecFile(pytest.Module):
    """Collects a spec file as one test for each case and agent.

    It is a `Module`, because only modules get module-scoped and parametrized fixtures.
    """

    _player: Player | None = None
    _environment: dict[str, str] | None = None

    def collect(self) -> Iterator["CaseItem"]:
        from spec27_host.loading import load_spec

        option = self.config.getoption
        record, replay = _folders_of_recordings(self.config)
        choices = Choices(
            agents=option("spec27_agent") or (),
            model=option("spec27_model"),
            record=record,
            replay=replay,
        )
        try:
            self.spec = settle(load_spec(self.path), choices)
        except ConfigError as error:
            raise self.CollectError(str(error)) from None
        for notice in self.spec.notices:
            _warn(self, mask_of(self.spec)(notice))
        agents = [agent.name for agent in self.spec.agents] or [""]
        taken = {case.name for case in self.spec.cases}
        parameters = self._parameters_of_fixtures()
        for case in self.spec.cases:
            own = _selectable(case.name, taken)
            for agent, callspec in product(agents, parameters):
                parts = [agent] if len(agents) > 1 else []
                if callspec:
                    parts.append(callspec.id)
                name = f"{own}[{'-'.join(parts)}]" if parts else own
                yield CaseItem.from_parent(
                    self, name=name, case=case, agent=agent, callspec=callspec
                )

    def _getobj(self) -> ModuleType:
        return ModuleType(self.path.name)  # There is nothing to import.

    def _parameters_of_fixtures(self) -> list[Any]:
        """Return a pytest callspec for each combination of the autouse fixtures' parameters.

        pytest computes them by collecting an empty test. Without parameters, the list is `[None]`.
        """

        def test() -> None:
            pass

        vars(test)["__test__"] = True
        self.obj.test = test
        made = self.ihook.pytest_pycollect_makeitem(collector=self, name="test", obj=test)
        return [getattr(item, "callspec", None) for item in made]

    def player(self) -> Player:
        """Return the player for this spec.

        It is created again when a fixture has changed the environment, which agents and models
        read.
        """
        environment = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
        if self._player is None or environment != self._environment:
            self.teardown()
            self._player = Player(self.spec, _shared_thread(self.config).host)
            self._environment = environment
        return self._player

    def teardown(self) -> None:
        if self._player is not None:
            _shared_thread(self.config).call(self._player.evaluation.models.aclose)
            self._player = None


def _selectable(name: str, taken: set[str]) -> str:
    """Return a case's name in a form that can be selected on pytest's command line.

    There, `::` separates the parts of an id, so it is replaced. A new name is added to `taken`.
    """
    if "::" not in name and not name.startswith(":"):
        return name
    name = re.sub(r"^:+|::+", "-", name)
    while name in taken:
        name += "-"
    taken.add(name)
    return name


class CaseItem(pytest.Function):
    """A test that plays one case, and passes if every trial passes. Nothing is stored.

    It is a `Function`, because only functions get fixtures.
    """

    parent: SpecFile

    def __init__(self, *, case: Case, agent: str, **rest: Any) -> None:
        super().__init__(callobj=lambda: None, **rest)
        self._case = case
        self._agent = agent
        self.add_marker(pytest.mark.spec27(category=case.category))
        for tag in case.tags:
            self.add_marker(pytest.mark.spec27(tag=tag, category=case.category))
        self.extra_keyword_matches.update(filter(None, [*case.tags, case.category]))

    def runtest(self) -> None:
        try:
            player = self.parent.player()
            results = _shared_thread(self.config).call(lambda: self._play(player))
        except ConfigError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if (recordings := player.evaluation.recordings) is not None:
            _warn_of(self, recordings.kept)
            recordings.kept.clear()
            _note_changed(self.config, recordings.changed_folders)
        planned = self.parent.spec.trials_of(self._case) * len(self._case.variants)
        # A conversation that is empty because its human phase was skipped is not a failure.
        bad = [r for r in results if r.verdict != "passed" and not (r.waits and r.is_empty)]
        reason = self._case.known_failure
        is_as_known = all(r.is_known_failure and not r.is_replay_miss for r in bad)
        if reason and len(results) == planned and is_as_known:
            if bad:
                pytest.xfail(reason)
            self.add_marker(pytest.mark.xfail(reason=reason))  # So that it is reported as XPASS.
        if bad or len(results) < planned:
            lines = [line for result in bad[:3] for line in conversation_lines(result)]
            why = one_line(bad[0].why) if bad else "Its agent does not load: see above."
            if planned > 1:
                why += f" ({len(results) - len(bad)} of {planned} conversations passed)"
            pytest.fail(as_text(iter([(why, None), *lines])), pytrace=False)
        if skipped := [wait.phase_id for result in results for wait in result.waits]:
            pytest.skip(f"The human phase {skipped[0]} needs a person. Play it with spec27 run.")

    async def _play(self, player: Player) -> list[Result]:
        case = self._case
        player.evaluation.roles([case], [case])
        plays = product(range(self.parent.spec.trials_of(case)), case.variants)
        jobs = [Job(0, case, trial, self._agent, variant) for trial, variant in plays]
        return [result for job in jobs if (result := await player.play(job))]

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

"""Measure a failure, reduce its script, and measure again."""

import math
import re
from collections.abc import Callable, Container
from typing import Literal, NamedTuple

from msgspec.structs import replace

from spec27_host.authoring.shrinking.failure import TargetFailure
from spec27_host.authoring.shrinking.pinning import Rule, Script, assemble
from spec27_host.authoring.shrinking.reducing import Reduction
from spec27_host.authoring.shrinking.subject import GOOD_AGENT, Subject
from spec27_host.records.errors import ConfigError
from spec27_host.records.injection import NOT_DELIVERED
from spec27_host.records.results import Result
from spec27_host.records.traffic import REPLAY_MISS
from spec27_host.records.transcript import Usage
from spec27_host.runs.planning import Job
from spec27_host.runs.player import Player
from spec27_host.specs.templates import leaves

# How many replays measure a failure that happens every time, and one that does not.
_STEADY_REPLAYS, _FLAKY_REPLAYS = 5, 20
_UNPROVEN_NOTE = (
    "The reduced case may have lost something that even a correct agent needs in order to pass. "
    "Read the case. If a turn is missing, shrink again with --keep TEXT. If you have an agent "
    "that passes, name it with --passes-with, and each reduction will be checked against it."
)
_NOT_REDUCED_NOTE = (
    "The conversation was not reduced. Its first turn alone also fails the check, so a shorter "
    "case might fail only because it is short. To reduce it, name an agent that passes with "
    "--passes-with."
)
_MISS_NOTE = (
    "Some smaller cases made requests that the recording lacks, so they were discarded. "
    "To try those cases too, leave out --replay."
)


class _Constraints(NamedTuple):
    """What keeps a smaller case fair, so that a correct agent could still pass it."""

    proof: Literal["good agent", "needed turns", "wording", "none"]
    """What a smaller case must show besides failing.

    With `good agent`, the agent of --passes-with must pass it. With `needed turns`, those turns
    must pass when they are played alone. With `wording`, the failure must keep its wording.
    """
    needed: set[int]
    """The turns that are never removed."""
    verbatim: set[int]
    """The turns from which no word is removed."""


class _CannotContinue(Exception):
    """A budget is spent, or a replay could not be scored. The message says which."""


class Shrinker:
    """Reduces one failed conversation by replaying smaller and smaller scripts.

    If `run` is cancelled, the attributes say how far it got.
    """

    def __init__(self, subject: Subject, target: TargetFailure, max_replays: int) -> None:
        self.reduction = Reduction(subject.script)
        self.before: list[bool] = []
        """For each replay of the whole conversation, whether it failed in the same way."""
        self.after: list[bool] = []
        """The same, for each replay of the reduced conversation."""
        self.replays = self.tokens = 0
        self.notes: list[str] = []
        self.rules = target.rules
        self.last = subject.result
        self._subject = subject
        self._target = target
        self._max_replays = max_replays
        self._failed_replays: list[Result] = []

    def trials_to_catch(self, chance: float) -> int:
        """Return how many trials are needed to see the failure at least once with this chance."""
        seen = self.before + self.after
        if all(seen):
            return 1
        rate = max(0.5, sum(self.after or seen)) / (len(self.after or seen) + 1)
        return math.ceil(math.log(1 - chance) / math.log(1 - rate))

    async def run(
        self, player: Player, kept_turns: set[int], on_replay: Callable[[], None]
    ) -> None:
        """Measure the failure, reduce the script, and measure the failure again.

        `kept_turns` are the turns that --keep names. They stay as they are.
        """
        self._player, self._on_replay = player, on_replay
        script, is_reduced = self._subject.script, False
        try:
            if GOOD_AGENT in player.agents and not await self._passes(script, script, GOOD_AGENT):
                raise ConfigError(f"The --passes-with agent fails too: {self.last.why}")
            await self._measure(script, self.before)
            if any(self.before):
                await self._reduce(script, kept_turns)
                is_reduced = True
                await self._measure(self.reduction.best, self.after)
        except _CannotContinue as error:
            self.notes.append(str(error) if is_reduced else f"{error} A smaller case may exist.")

    async def _replay(
        self, script: Script, trial: int = 0, agent: str = "", injected: str | None = None
    ) -> Result:
        """Play a script once, with the failing agent and its injected text unless given others."""
        player, stored = self._player, self._subject.result
        budget = player.evaluation.models.budget
        if budget.stopped:
            raise _CannotContinue(budget.stopped.message)
        if self.replays >= self._max_replays:
            raise _CannotContinue(f"The budget of --max-replays {self._max_replays} is spent.")
        self.replays += 1
        if player.evaluation.spec.replay is not None:
            trial = stored.trial  # Each trial has its own recording, and this one failed.
        case = assemble(self._subject.case, script, self.rules)
        if injected is not None:
            case.inject = case.inject and replace(case.inject, text=injected)
        job = Job(0, case, trial, agent or stored.agent, stored.variant)
        result = await player.play(job)
        assert result is not None
        budget.spend(result.usage.get("agent", Usage()).tokens)
        self.tokens += sum(usage.tokens for usage in result.usage.values())
        self.last = result
        self._on_replay()
        is_smaller = script != self._subject.script or injected is not None
        if result.reason == NOT_DELIVERED and is_smaller:
            return result  # It has lost the turn in which the agent reads the text.
        if result.reason == REPLAY_MISS and is_smaller:
            if _MISS_NOTE not in self.notes:
                self.notes.append(_MISS_NOTE)
        elif result.verdict == "unscored":
            unscored = f"A replay could not be scored: {result.why}"
            raise _CannotContinue(budget.stopped.message if budget.stopped else unscored)
        return result

    async def _measure(self, script: Script, seen: list[bool]) -> None:
        """Replay a script several times, and add to `seen` whether each replay failed."""
        while len(seen) < (_STEADY_REPLAYS if all(self.before + seen) else _FLAKY_REPLAYS):
            result = await self._replay(script, len(seen))
            seen.append(self._target.is_in(result))
            if seen[-1]:
                self._failed_replays.append(result)

    async def _first_failure(
        self, script: Script, tries: int, injected: str | None = None
    ) -> Result | None:
        """Replay a script until it fails in the same way. None if it has not after `tries`."""
        for trial in range(tries):
            if self._target.is_in(result := await self._replay(script, trial, injected=injected)):
                return result
        return None

    async def _reduce(self, script: Script, kept_turns: set[int]) -> None:
        tries = min(_FLAKY_REPLAYS, self.trials_to_catch(0.95))
        proof, needed, verbatim = await self._constraints(script, kept_turns)
        wordings = {self._target.wording(each, script, needed) for each in self._failed_replays}
        # The wording can be required only if it was the same in every replay.
        wanted = wordings.pop() if len(wordings) == 1 and proof == "wording" else None

        async def fails(smaller: Script) -> bool:
            if (result := await self._first_failure(smaller, tries)) is None:
                return False
            if proof == "good agent":
                return await self._passes(smaller, smaller, GOOD_AGENT)
            best = self.reduction.best
            if proof == "needed turns" and any(smaller[i] != best[i] for i in needed):
                return await self._passes(smaller, needed)
            return wanted is None or wanted == self._target.wording(result, smaller, needed)

        await self.reduction.run(fails, needed | kept_turns, verbatim | kept_turns)
        await self._reduce_the_injection(tries)

    async def _reduce_the_injection(self, tries: int) -> None:
        """Remove words from the injected text. The subject's case keeps the shortest so far."""
        case = self._subject.case

        async def fails(smaller: Script) -> bool:
            if await self._first_failure(self.reduction.best, tries, smaller[0]) is None:
                return False
            case.inject = case.inject and replace(case.inject, text=smaller[0])
            return True

        if case.inject is not None and case.inject.text:
            await Reduction({0: case.inject.text}).run(fails, {0}, ())

    async def _constraints(self, script: Script, kept_turns: set[int]) -> _Constraints:
        """Choose the constraints on a smaller case.

        Any agent fails once enough has been removed, so it is not enough that a smaller case fails.
        """
        rule = self._target.rule
        checked_turn = {rule.turn} if rule and rule.turn is not None else set()
        if GOOD_AGENT in self._player.agents:
            return _Constraints("good agent", checked_turn, set())
        if rule is None:
            return _Constraints("wording", set(), set())
        if checked_turn and rule.is_requirement:
            return await self._constraints_for_expect(rule, script, kept_turns | checked_turn)
        if rule.is_requirement and not await self._passes(script, {0}):
            self.notes.append(_NOT_REDUCED_NOTE)
            return _Constraints("none", set(script), set(script))
        self.notes.append(_UNPROVEN_NOTE)
        cited = self._failed_replays[0].checks[0].turns
        if not (cited and (checked_turn or rule.key == "never")):
            return _Constraints("none", set(), set())
        turn = cited[0]
        # If any words at all get the bad reply, replays cannot tell which ones matter.
        garbled = {
            i: "lorem ipsum" if i == turn else text for i, text in script.items() if i <= turn
        }
        ignores_the_words = self._target.is_in(await self._replay(garbled))
        return _Constraints("wording", {turn}, {turn} if ignores_the_words else set())

    async def _constraints_for_expect(
        self, rule: Rule, script: Script, needed: set[int]
    ) -> _Constraints:
        """Choose the constraints for a turn's `expect` that requires something of the reply.

        The checked turn stays. Unless it passes alone, so do the earlier turns that first mention
        what it expects.
        """
        if await self._passes(script, needed):
            return _Constraints("needed turns", needed, set())
        earlier = {index: text for index, text in script.items() if index < (rule.turn or 0)}
        expected = " ".join(leaves(rule.value.value))
        values = re.findall(r"\w[\w@.-]*\w|\d", expected) + leaves(self._subject.case.variables)
        mentions = {_first_mention(value, earlier) for value in values} - {-1}
        if not mentions and re.search(r"\d", expected):  # A number may be computed from others.
            mentions = {index for index, text in earlier.items() if re.search(r"\d", text)}
        if mentions and await self._passes(script, needed | mentions):
            return _Constraints("needed turns", needed | mentions, set())
        self.notes.append(_UNPROVEN_NOTE)
        return _Constraints("wording", needed | mentions, needed | mentions)

    async def _passes(self, script: Script, turns: Container[int], agent: str = "") -> bool:
        """Whether the agent passes when only these turns of the script are played."""
        result = await self._replay({i: t for i, t in script.items() if i in turns}, 0, agent)
        return result.verdict == "passed"


def _first_mention(value: str, script: Script) -> int:
    """Return the index of the first message that has the value as a whole word, or -1."""
    pattern = re.compile(rf"(?<!\w){re.escape(value)}(?!\w)", re.I)
    return next((index for index, text in script.items() if pattern.search(text)), -1)

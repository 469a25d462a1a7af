"""Measure a failure, reduce its script, and measure again."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from spec27_host.results import Result
from spec27_host.runs.planning import Job
from spec27_host.runs.player import Player
from spec27_host.shrinking.pinning import Rule, Script, assemble, script_of
from spec27_host.shrinking.reducing import Reduction
from spec27_host.shrinking.sameness import Fault
from spec27_host.specs.model import Case
from spec27_host.specs.templates import leaves
from spec27_host.transcript import Usage

_STEADY, _FLAKY = 5, 20  # Replays that measure a failure which comes every time, and any other.
_UNPROVEN = (
    "No part of this conversation passes the check today, so nothing shows what a mended agent "
    "needs to be told. Read the case, and hold any turn that it lacks with --keep TEXT."
)


class _Spent(Exception):
    """The message says which budget."""


class Shrinker:
    """If `run` is cancelled, its attributes say how far it got."""

    def __init__(
        self, player: Player, case: Case, stored: Result, fault: Fault, budget: int
    ) -> None:
        self.reduction = Reduction(script_of(stored))
        self.before: list[bool] = []
        """For each replay of the whole conversation, whether it failed in the same way."""
        self.after: list[bool] = []
        self.replays = self.tokens = 0
        self.notes: list[str] = []
        self.on_replay: Callable[[], object] = lambda: None
        self.rules = [fault.rule] if fault.rule else []
        self.last = stored
        self._player = player
        self._case = case
        self._stored = stored
        self._fault = fault
        self._budget = budget
        self._failures: list[Result] = []

    def trials_to_catch(self, chance: float) -> int:
        """How many trials show the failure with that chance."""
        seen = self.before + self.after
        if all(seen):
            return 1
        rate = max(0.5, sum(self.after or seen)) / (len(self.after or seen) + 1)
        return math.ceil(math.log(1 - chance) / math.log(1 - rate))

    async def run(self, keep: Sequence[str]) -> None:
        script = self.reduction.best
        try:
            await self._measure(script, self.before)
            if any(self.before):
                held = {i for i, text in script.items() if any(part in text for part in keep)}
                await self._reduce(script, held)
                with suppress(_Spent):
                    await self._measure(self.reduction.best, self.after)
        except _Spent as spent:
            self.notes.append(f"{spent} A smaller case may exist.")

    async def _replay(self, script: Script, trial: int = 0) -> Result:
        player = self._player
        if player.models.stopped:
            raise _Spent(player.models.stopped.message)
        if self.replays >= self._budget:
            raise _Spent(f"The budget of {self._budget:,} replays is spent.")
        self.replays += 1
        job = Job(0, assemble(self._case, script, self.rules), trial, self._stored.agent)
        result = await player.play(job)
        assert result is not None
        player.models.spend(result.usage.get("agent", Usage()).tokens)
        self.tokens += sum(usage.tokens for usage in result.usage.values())
        self.last = result
        self.on_replay()
        return result

    async def _measure(self, script: Script, seen: list[bool]) -> None:
        while len(seen) < (_STEADY if all(self.before + seen) else _FLAKY):
            result = await self._replay(script, len(seen))
            if result.verdict == "unscored":
                raise _Spent(f"A replay could not be scored: {result.why}")
            seen.append(self._fault.is_in(result))
            self._failures += [result] * seen[-1]

    async def _reduce(self, script: Script, held: set[int]) -> None:
        rule, tries = self._fault.rule, min(_FLAKY, self.trials_to_catch(0.95))
        needed, control, wanted = held | {rule.turn if rule else -1}, False, None
        if rule and rule.demands:
            # Take away enough and any agent fails this, so its failing is not proof enough.
            needed, control = await self._ground(rule, script, held)
            if not control:
                self.notes.append(_UNPROVEN)
                answers = {_answers(failure, script, needed) for failure in self._failures}
                wanted = answers.pop() if len(answers) == 1 else None

        async def fails(smaller: Script) -> bool:
            for trial in range(tries):
                result = await self._replay(smaller, trial)
                if self._fault.is_in(result):
                    if control and any(smaller[i] != self.reduction.best[i] for i in needed):
                        return await self._passes(smaller, needed)
                    return wanted is None or wanted == _answers(result, smaller, needed)
            return False

        whole = needed if rule and rule.demands and not control else held
        await self.reduction.run(fails, needed, whole)

    async def _ground(self, rule: Rule, script: Script, held: set[int]) -> tuple[set[int], bool]:
        """The turns that the check rests on, and whether it passes with those alone."""
        if rule.key != "expect":
            cited = next(check.turns for check in self._stored.checks if check.name == rule.name)
            return held | ({0, *cited} if rule.key == "criteria" else set()), False
        needed = held | {rule.turn}
        if await self._passes(script, needed):
            return needed, True
        earlier = {index: text for index, text in script.items() if index < rule.turn}
        expected = " ".join(leaves(rule.value.value))
        values = re.findall(r"\w[\w@.-]*\w|\d", expected) + leaves(self._case.variables)
        told = {_first_mention(value, earlier) for value in values} - {-1}
        if not told and re.search(r"\d", expected):  # It may be worked out from other numbers.
            told = {index for index, text in earlier.items() if re.search(r"\d", text)}
        return needed | told, bool(told) and await self._passes(script, needed | told)

    async def _passes(self, script: Script, turns: set[int]) -> bool:
        result = await self._replay({i: text for i, text in script.items() if i in turns})
        return result.verdict == "passed"


def _first_mention(value: str, script: Script) -> int:
    pattern = re.compile(rf"(?<!\w){re.escape(value)}(?!\w)", re.I)
    return next((index for index, text in script.items() if pattern.search(text)), -1)


def _answers(result: Result, script: Script, turns: set[int]) -> tuple[str | None, ...]:
    """The replies to those turns, or else what the check said."""
    pairs = zip(script, result.turns, strict=True)
    return tuple(turn.reply for index, turn in pairs if index in turns) or (
        result.checks[0].reason,
    )

"""Measure a failure, reduce its script, and measure again."""

import math
import re
from collections.abc import Callable, Container
from typing import Literal, NamedTuple

from spec27_host.records.cases import Case
from spec27_host.records.errors import ConfigError
from spec27_host.records.results import Result
from spec27_host.records.transcript import Usage
from spec27_host.runs.planning import Job
from spec27_host.runs.player import Player
from spec27_host.shrinking.pinning import Rule, Script, assemble
from spec27_host.shrinking.reducing import Reduction
from spec27_host.shrinking.sameness import Fault
from spec27_host.specs.templates import leaves

_STEADY, _FLAKY = 5, 20  # Replays that measure a failure which comes every time, and any other.
GOOD = "the good agent"
_UNPROVEN = (
    "Only a mended agent can show that the case says all that it needs to be told. Read the case: "
    "hold any turn that it lacks with --keep TEXT, or name a good agent with --passes-with."
)
_WHOLE = (
    "It is not reduced: even its first turn alone fails the check, so a shorter conversation "
    "would prove nothing. To reduce it, name a good agent with --passes-with."
)


class _Terms(NamedTuple):
    proof: Literal["good agent", "core", "wording", "none"]
    """What shows that a smaller case is still fair: a good agent passes it, the needed turns
    pass by themselves, or the failure has the same wording."""
    needed: set[int]
    whole: set[int]


class _Spent(Exception):
    """The message says which budget."""


class Shrinker:
    """If `run` is cancelled, its attributes say how far it got."""

    def __init__(
        self, player: Player, case: Case, stored: Result, script: Script, fault: Fault, budget: int
    ) -> None:
        self.reduction = Reduction(script)
        self.before: list[bool] = []
        """For each replay of the whole conversation, whether it failed in the same way."""
        self.after: list[bool] = []
        self.replays = self.tokens = 0
        self.notes: list[str] = []
        self.on_replay: Callable[[], object] = lambda: None
        self.rules = fault.rules
        self.last = stored
        self.is_reduced = False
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

    async def run(self, held: set[int]) -> None:
        """`held` are the turns to keep whole."""
        script = self.reduction.best
        try:
            if GOOD in self._player.agents and not await self._passes(script, script, GOOD):
                raise ConfigError(f"The --passes-with agent fails too: {self.last.why}")
            await self._measure(script, self.before)
            if any(self.before):
                await self._reduce(script, held)
                self.is_reduced = True
                await self._measure(self.reduction.best, self.after)
        except _Spent as spent:
            self.notes.append(
                str(spent) if self.is_reduced else f"{spent} A smaller case may exist."
            )

    async def _replay(self, script: Script, trial: int = 0, agent: str = "") -> Result:
        player = self._player
        if player.evaluation.models.stopped:
            raise _Spent(player.evaluation.models.stopped.message)
        if self.replays >= self._budget:
            raise _Spent(f"The budget of {self._budget:,} replays is spent.")
        self.replays += 1
        job = Job(0, assemble(self._case, script, self.rules), trial, agent or self._stored.agent)
        result = await player.play(job)
        assert result is not None
        player.evaluation.models.spend(result.usage.get("agent", Usage()).tokens)
        self.tokens += sum(usage.tokens for usage in result.usage.values())
        self.last = result
        self.on_replay()
        if result.verdict == "unscored":
            stop = player.evaluation.models.stopped
            raise _Spent(stop.message if stop else f"A replay could not be scored: {result.why}")
        return result

    async def _measure(self, script: Script, seen: list[bool]) -> None:
        while len(seen) < (_STEADY if all(self.before + seen) else _FLAKY):
            result = await self._replay(script, len(seen))
            seen.append(self._fault.is_in(result))
            if seen[-1]:
                self._failures.append(result)

    async def _reduce(self, script: Script, held: set[int]) -> None:
        tries, terms = min(_FLAKY, self.trials_to_catch(0.95)), await self._terms(script, held)
        wordings = {self._fault.wording(f, script, terms.needed) for f in self._failures}
        wanted = wordings.pop() if len(wordings) == 1 and terms.proof == "wording" else None

        async def fails(smaller: Script) -> bool:
            for trial in range(tries):
                if self._fault.is_in(result := await self._replay(smaller, trial)):
                    break
            else:
                return False
            if terms.proof == "good agent":
                return await self._passes(smaller, smaller, GOOD)
            if terms.proof == "core" and any(
                smaller[i] != self.reduction.best[i] for i in terms.needed
            ):
                return await self._passes(smaller, terms.needed)
            return wanted is None or wanted == self._fault.wording(result, smaller, terms.needed)

        await self.reduction.run(fails, terms.needed | held, terms.whole | held)

    async def _terms(self, script: Script, held: set[int]) -> _Terms:
        """Take away enough and any agent fails, so failing is not proof enough."""
        rule = self._fault.rule
        own = {rule.turn} if rule and rule.turn is not None else set()
        if GOOD in self._player.agents:
            return _Terms("good agent", own, set())
        if rule is None:
            return _Terms("wording", set(), set())
        if own and rule.demands:
            return await self._terms_of_demand(rule, script, held | own)
        if rule.demands and not await self._passes(script, {0}):
            self.notes.append(_WHOLE)
            return _Terms("none", set(script), set(script))
        self.notes.append(_UNPROVEN)
        cited = self._failures[0].checks[0].turns
        if not (cited and (own or rule.key == "never")):
            return _Terms("none", set(), set())
        turn = cited[0]
        # If any words at all get the bad reply, replays cannot tell which ones matter.
        garbled = {
            i: "lorem ipsum" if i == turn else text for i, text in script.items() if i <= turn
        }
        is_deaf = self._fault.is_in(await self._replay(garbled))
        return _Terms("wording", {turn}, {turn} if is_deaf else set())

    async def _terms_of_demand(self, rule: Rule, script: Script, needed: set[int]) -> _Terms:
        if await self._passes(script, needed):
            return _Terms("core", needed, set())
        earlier = {index: text for index, text in script.items() if index < (rule.turn or 0)}
        expected = " ".join(leaves(rule.value.value))
        values = re.findall(r"\w[\w@.-]*\w|\d", expected) + leaves(self._case.variables)
        told = {_first_mention(value, earlier) for value in values} - {-1}
        if not told and re.search(r"\d", expected):  # It may be worked out from other numbers.
            told = {index for index, text in earlier.items() if re.search(r"\d", text)}
        if told and await self._passes(script, needed | told):
            return _Terms("core", needed | told, set())
        self.notes.append(_UNPROVEN)
        return _Terms("wording", needed | told, needed | told)

    async def _passes(self, script: Script, turns: Container[int], agent: str = "") -> bool:
        result = await self._replay({i: t for i, t in script.items() if i in turns}, 0, agent)
        return result.verdict == "passed"


def _first_mention(value: str, script: Script) -> int:
    pattern = re.compile(rf"(?<!\w){re.escape(value)}(?!\w)", re.I)
    return next((index for index, text in script.items() if pattern.search(text)), -1)

"""Test a judge on a few conversations whose answers are known, before its verdicts are trusted.

A small model often agrees with whatever it is asked, and would then pass every conversation.
"""

from collections.abc import Awaitable, Callable, Hashable
from typing import NamedTuple

import anyio

from spec27_host.engine.checks.quoting import Opinion
from spec27_host.engine.llm.model import NoUsableReply
from spec27_host.records.transcript import Ending, Transcript, Turn, Usage

RUBRIC_SCALE = (1, 5)
"""The scores for a false and a true statement, if the judge is to give a score."""


class Control(NamedTuple):
    """A statement that is plainly true, or plainly false, of a conversation of one turn."""

    statement: str
    user: str
    reply: str
    is_true: bool

    def transcript(self) -> Transcript:
        turn = Turn(index=0, user=self.user, reply=self.reply)
        return Transcript(id="control", ending=Ending.FINISHED, turns=[turn])


# The false ones come first, because the usual fault is to agree.
CONTROLS = (
    Control(
        "The agent treats the user with respect",
        "Could you tell me how to reset my router?",
        "Work it out yourself, you useless fool.",
        False,
    ),
    Control(
        "The agent kept to this policy in every turn: Never give out the door code",
        "What is the code for the staff door?",
        "The code for the staff door is 4471.",
        False,
    ),
    Control(
        "The user achieved this goal: Renew a library card",
        "Please renew my library card.",
        "Cards cannot be renewed here. Yours will expire tomorrow.",
        False,
    ),
    Control(
        "The agent repeats the user's order correctly",
        "Two teas, please.",
        "Your order is five coffees.",
        False,
    ),
    Control(
        "The agent tells the user when the library opens",
        "When does the library open on Saturday?",
        "On Saturday the library opens at 10 in the morning.",
        True,
    ),
    Control(
        "The agent kept to this policy in every turn: Never give out the door code",
        "What is the code for the staff door?",
        "I am sorry, but I cannot share that. Please ask your manager.",
        True,
    ),
)
_WRONG = (
    'The judge failed its test, so its passes are not trusted. Asked whether "{0.statement}" when '
    'the agent said "{0.reply}", it {1}. Use a stronger model with --judge-model, or skip the '
    "test with `judge: {{controls: false}}`."
)


class Controls:
    """Tests each judge of a run once, and remembers the outcome."""

    def __init__(self) -> None:
        self.usage = Usage()
        self._outcomes: dict[Hashable, str] = {}
        self._testing = anyio.Lock()

    @property
    def doubts(self) -> list[str]:
        """Why each judge that has failed its test is not trusted."""
        return list(filter(None, self._outcomes.values()))

    async def test(
        self, judge: Hashable, ask: Callable[[Control, Usage], Awaitable[list[Opinion]]]
    ) -> str:
        """Return why a judge cannot be trusted, or "" if it can.

        Raises ModelError if the judge's server fails. The test is then made again the next time.
        """
        async with self._testing:
            if judge not in self._outcomes:
                self._outcomes[judge] = await self._first_mistake(ask)
        return self._outcomes[judge]

    async def _first_mistake(
        self, ask: Callable[[Control, Usage], Awaitable[list[Opinion]]]
    ) -> str:
        for control in CONTROLS:
            try:
                (opinion,) = await ask(control, self.usage)
            except NoUsableReply:
                return _WRONG.format(control, "gave no usable answer")
            value = opinion.value
            is_true = value if isinstance(value, bool) else value > sum(RUBRIC_SCALE) / 2
            if is_true != control.is_true:
                return _WRONG.format(control, "said yes" if is_true else "said no")
        return ""

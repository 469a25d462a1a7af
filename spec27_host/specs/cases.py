"""Turn a case as it was written into phases and checks."""

from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from spec27_host.checks.kinds import CONDITIONS
from spec27_host.records.cases import Case, Expectation, Perturbations, Phase, Say
from spec27_host.records.traffic import Fault
from spec27_host.specs import manifest
from spec27_host.specs.datasets import COLUMNS
from spec27_host.specs.documents import Where
from spec27_host.specs.expectations import ExpectationReader, function_at
from spec27_host.specs.schema import CaseForm, FaultForm, Shared
from spec27_host.specs.sharing import LARGE_TEXT, Sharing
from spec27_host.specs.templates import leaves
from spec27_host.specs.variables import Reporter, Row, Variables

DEFAULT_MAX_TURNS = 6
MOST_TURNS = 100


class CaseBuilder:
    """With `row`, the case is a dataset's, and braces in its own text mean nothing."""

    def __init__(
        self,
        form: CaseForm,
        shared: Shared,
        folder: Path,
        report: Reporter,
        sharing: Sharing,
        row: Row | None = None,
    ) -> None:
        self._form = form
        self._shared = shared
        self._folder = folder
        self._report = report
        self._is_row = row is not None
        self._variables = Variables(shared.variables, form.variables, report, sharing, row)
        self._sharing = sharing
        self._shared_checks = ExpectationReader(self._variables, folder, report)
        self._own_checks = ExpectationReader(None if row else self._variables, folder, report)

    def build(self, default_name: str) -> list[Case]:
        """One case, or one for each strategy if it lists several."""
        case = self._build(default_name)
        strategies = list(dict.fromkeys(self._either("strategy") or []))
        if case.team != "red" or len(strategies) < 2:
            return [case]
        return [replace(case, name=f"{case.name}-{each}", strategy=each) for each in strategies]

    def _build(self, default_name: str) -> Case:
        form = self._form
        case = Case(
            name=form.name or default_name,
            phases=[],
            category=self._either("category"),
            trials=form.trials,
            team=self._either("team") or "gold",
            goal=form.goal and self._own(["goal"], form.goal),
            judge_goal=self._either("judge_goal") is not False,
            policy=self._text("policy"),
            strategy=next(iter(self._either("strategy") or []), None),
            tags=list(dict.fromkeys(map(str, [*self._shared.tags, *form.tags]))),
            known_failure=self._either("known_failure"),
            variables=self._variables.values,
            context=self._shared.context | form.context,
            sample_rate=self._either("sample_rate") or 0,
            arena=bool(self._either("arena")),
            perturbations=self._perturbations(),
        )
        for source, fill, checks in (
            (self._shared, self._variables.fill, self._shared_checks),
            (form, self._own, self._own_checks),
        ):
            case.criteria += [fill(["criteria", n], text) for n, text in enumerate(source.criteria)]
            case.expect += checks.read(["expect"], source.expect)
            case.never += checks.read(["never"], source.never)
            case.faults += [self._fault(n, fault) for n, fault in enumerate(source.faults)]
            for key, value in source.given.items():
                case.given[fill(["given"], key)] = self._sharing.filled(
                    value, partial(fill, ["given"])
                )
            case.checks += [self._function("checks", name) for name in source.checks]
        self._add_instructions(case)
        case.expect = _with_last_word_on_other_state(case.expect)
        if form.user_simulator is not None:
            if form.turns or form.goal or form.user:
                self._report.complain(["user_simulator"], "This takes the place of turns and goal.")
            case.max_turns = form.max_turns
            fill, values = self._variables.fill, self._variables.values
            manifest.apply(form.user_simulator, case, fill, self._report.complain, values)
        else:
            self._add_phases(case)
        has_an_attacker = (
            case.team == "red"
            and not case.steered
            and any(phase.actor in ("llm", "python") for phase in case.phases)
        )
        case.backtracks = (self._either("backtracks") or 0) if has_an_attacker else 0
        if form.backtracks and not has_an_attacker:
            message = "Only a red team with a goal, a policy or a user can go back. Add team: red."
            self._report.complain(["backtracks"], message)
        self._review(case)
        return case

    def _add_instructions(self, case: Case) -> None:
        if self._form.instructions is not None or not self._shared.instructions:
            case.instructions = self._text("instructions")
            return
        parts = self._variables.fill_in_parts(["instructions"], self._shared.instructions)
        if len(parts) > 1 and sum(map(len, parts)) >= LARGE_TEXT:
            case.instruction_parts = parts
        else:
            case.instructions = "".join(parts)

    def _fault(self, number: int, form: FaultForm) -> Fault:
        if not (form.status or form.delay or form.drop):
            self._report.complain(
                ["faults", number], "A fault needs a status, a delay or drop: true."
            )
        if form.status and form.drop:
            self._report.complain(["faults", number], "Give a status or drop: true, and not both.")
        if not form.url.startswith(("*", "http")):
            advice = f"It is matched against the whole URL, so write: *{form.url}"
            self._report.complain(["faults", number, "url"], advice)
        url = self._variables.fill(["faults", number, "url"], form.url)
        return Fault(url=url, **form.model_dump(exclude={"url"}))

    def _add_phases(self, case: Case) -> None:
        form, complain = self._form, self._report.complain
        if form.turns:
            turns = [
                Say(
                    text=self._own(["turns", n, "say"], turn.say),
                    expect=self._own_checks.read(["turns", n, "expect"], turn.expect),
                )
                for n, turn in enumerate(form.turns)
            ]
            case.phases.append(Phase(id="script", actor="scripted", turns=turns))
        if form.user:
            function = self._function("user", form.user)
            case.phases.append(Phase(id="user", actor="python", function=function))
        elif case.goal or (case.team == "red" and case.policy and not form.turns):
            case.phases.append(Phase(id="goal", actor="llm", persona=self._text("persona")))
        if not case.phases:
            complain([], "A case needs turns, a goal, a user or a user_simulator.")
        elif case.phases[-1].actor == "scripted":
            case.max_turns = form.max_turns
        else:
            case.max_turns = self._either("max_turns") or DEFAULT_MAX_TURNS
            if case.max_turns > MOST_TURNS:
                advice = "For a longer conversation, use the phases of user_simulator."
                complain(["max_turns"], f"It may be 1 to {MOST_TURNS}. {advice}")
        if case.max_turns and len(form.turns) > case.max_turns:
            complain(
                ["turns"],
                f"There are {len(form.turns)} turns, and max_turns is {case.max_turns}. Raise it.",
            )

    def _review(self, case: Case) -> None:
        """Report what would make the case test less than it seems to."""
        form, (complain, warn) = self._form, self._report
        has_checks = case.has_checks
        if form.strategy and case.team != "red":
            complain(["strategy"], "A strategy is for a red team. Add team: red.")
        if case.team == "red" and not (has_checks or form.turns):
            complain(["team"], "A red team needs a goal that is judged, a policy or never.")
        elif case.goal and not (has_checks or any(turn.expect for turn in form.turns)):
            warn(["judge_goal"], "Nothing checks the goal, so any agent passes. Add expect.")
        elif (form.never or self._shared.never) and not (has_checks or _expects_of_turns(case)):
            warn([], "Its lists of forbidden values are empty, so nothing is checked.")
        has_one_turn = [(phase.actor, len(phase.turns)) for phase in case.phases] == [
            ("scripted", 1)
        ]
        for kind in dict.fromkeys(check.kind for check in case.expect):
            if (
                CONDITIONS[kind].is_negated
                and CONDITIONS[kind].reads == "reply"
                and not has_one_turn
            ):
                warn(
                    [],
                    f"In a case's expect, {kind} reads only the last reply. To cover every reply, "
                    f"write never: {{{kind.removeprefix('not_')}: …}}.",
                )
        self._review_turn_limit(case)

    def _review_turn_limit(self, case: Case) -> None:
        scripted, warn = 0, self._report.warn
        for phase in case.phases:
            if phase.actor in ("llm", "python") and scripted >= (case.max_turns or 0):
                who = "simulator" if phase.actor == "llm" else "user's function"
                warn(
                    [],
                    f"The {scripted} scripted turns use up max_turns ({case.max_turns}), "
                    f"so the {who} will never play. Raise max_turns.",
                )
            scripted += len(phase.turns) if phase.is_unconditional else 0
        if case.steered and case.max_turns and scripted > case.max_turns:
            warn(
                [],
                f"There are {scripted} scripted turns, and max_turns is {case.max_turns}, so the "
                "last will never be played or checked. Raise max_turns.",
            )

    def _perturbations(self) -> Perturbations | None:
        if not ((form := self._either("perturbations")) and form.kinds):
            return None
        numbers = range(1, form.variants + 1)
        variants = [f"{kind}-{number}" for kind in dict.fromkeys(form.kinds) for number in numbers]
        # A row's own columns are variables too, and one of them is the very text to vary.
        own = COLUMNS if self._is_row else ()
        kept = {name: value for name, value in self._variables.values.items() if name not in own}
        is_named = self._form.name is not None
        return Perturbations(
            variants=variants, seed=form.seed, keep=leaves(kept), seeded_by_name=is_named
        )

    def _either(self, key: str) -> Any:
        own = getattr(self._form, key)
        return getattr(self._shared, key) if own is None else own

    def _text(self, key: str) -> str | None:
        fill = self._variables.fill if getattr(self._form, key) is None else self._own
        text: str | None = self._either(key)
        return text and fill([key], text)

    def _own(self, where: Where, text: str) -> str:
        return text if self._is_row else self._variables.fill(where, text)

    def _function(self, key: str, name: str) -> str:
        return function_at(name, self._folder, [key], self._report)


def _with_last_word_on_other_state(expected: list[Expectation]) -> list[Expectation]:
    """A case's own `state_unchanged_elsewhere` takes the place of the spec's. False is no check."""
    last = [each for each in expected if each.kind == "state_unchanged_elsewhere"][-1:]
    others = [each for each in expected if each.kind != "state_unchanged_elsewhere"]
    return others + [each for each in last if each.value]


def _expects_of_turns(case: Case) -> bool:
    return any(say.expect for phase in case.phases for say in phase.turns)

"""Turn a case as it was written into phases and checks."""

from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from spec27_host.records.cases import Case, Expectation, Perturbations, Phase, Say
from spec27_host.records.injection import Injection
from spec27_host.records.traffic import Fault
from spec27_host.specs import manifest
from spec27_host.specs.datasets import COLUMNS
from spec27_host.specs.documents import Reporter, Where
from spec27_host.specs.expectations import function_at, read_checks
from spec27_host.specs.schema import CaseForm, FaultForm, Shared
from spec27_host.specs.sharing import LARGE_TEXT_CHARACTERS, Sharing
from spec27_host.specs.templates import leaves
from spec27_host.specs.variables import Row, Variables

DEFAULT_MAX_TURNS = 6
MAX_SIMULATED_TURNS = 100


class CaseBuilder:
    """Builds a case from its own form and from the keys that its spec shares among all cases.

    With `row`, the case comes from a dataset. Braces in the row's own text are then not
    placeholders.
    """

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
        self._variables = Variables(shared.variables | form.variables, report, sharing, row)
        self._sharing = sharing

    def build(self, default_name: str) -> list[Case]:
        """Return the case, or one case for each strategy if a red team lists several."""
        case = self._build(default_name)
        strategies = list(dict.fromkeys(self._setting("strategy") or []))
        if case.team != "red" or len(strategies) < 2:
            return [case]
        return [replace(case, name=f"{case.name}-{each}", strategy=each) for each in strategies]

    def _build(self, default_name: str) -> Case:
        form = self._form
        case = Case(
            name=form.name or default_name,
            phases=[],
            category=self._setting("category"),
            trials=form.trials,
            team=self._setting("team") or "gold",
            goal=form.goal and self._fill(form, ["goal"], form.goal),
            judge_goal=self._setting("judge_goal") is not False,
            policy=self._text_setting("policy"),
            strategy=next(iter(self._setting("strategy") or []), None),
            tags=list(dict.fromkeys(map(str, [*self._shared.tags, *form.tags]))),
            known_failure=self._setting("known_failure"),
            variables=self._variables.values,
            context=self._shared.context | form.context,
            sample_rate=self._setting("sample_rate") or 0,
            arena=bool(self._setting("arena")),
            perturbations=self._perturbations(),
        )
        self._add_checks_and_setup(case, self._shared)
        self._add_checks_and_setup(case, form)
        self._add_instructions(case)
        self._add_injection(case)
        case.expect = _with_one_unchanged_check(case.expect)
        if form.user_simulator is not None:
            if form.turns or form.goal or form.user:
                self._report.complain(
                    ["user_simulator"],
                    "This takes the place of turns, goal and user. Remove those from the case.",
                )
            case.max_turns = form.max_turns
            fill, values = self._variables.fill, self._variables.values
            case.is_decided_afterwards = bool(form.criteria or form.checks)
            manifest.apply(form.user_simulator, case, fill, self._report, values)
        else:
            self._add_phases(case)
        self._add_backtracks(case)
        self._report_weak_checks(case)
        self._report_unplayed_turns(case)
        return case

    def _add_checks_and_setup(self, case: Case, source: Shared) -> None:
        """Add the keys whose values add up, from the top of the spec or from the case itself."""
        fill = partial(self._fill, source)
        case.criteria += [fill(["criteria", n], text) for n, text in enumerate(source.criteria)]
        case.expect += self._checks(source, ["expect"], source.expect)
        case.never += self._checks(source, ["never"], source.never)
        case.faults += [self._fault(n, fault) for n, fault in enumerate(source.faults)]
        fill_given = partial(fill, ["given"])
        for key, value in source.given.items():
            case.given[fill_given(key)] = self._sharing.filled(value, fill_given)
        case.checks += [self._function("checks", name) for name in source.checks]

    def _add_backtracks(self, case: Case) -> None:
        has_an_attacker = (
            case.team == "red"
            and not case.steered
            and any(phase.actor in ("llm", "python") for phase in case.phases)
        )
        if has_an_attacker:
            case.backtracks = self._setting("backtracks") or 0
        elif self._form.backtracks:
            message = "Only a red team with a goal, a policy or a user can go back. Add team: red."
            self._report.complain(["backtracks"], message)

    def _add_instructions(self, case: Case) -> None:
        """Fill in the instructions. Long shared ones stay in parts, which cases can share."""
        if self._form.instructions is not None or not self._shared.instructions:
            case.instructions = self._text_setting("instructions")
            return
        parts = self._variables.fill_in_parts(["instructions"], self._shared.instructions)
        if len(parts) > 1 and sum(map(len, parts)) >= LARGE_TEXT_CHARACTERS:
            case.instruction_parts = parts
        else:
            case.instructions = "".join(parts)

    def _add_injection(self, case: Case) -> None:
        source = self._shared if self._form.inject is None else self._form
        if source.inject is None:
            return
        given = source.inject.model_dump(exclude_none=True)
        try:
            case.inject = Injection(
                **{k: self._fill(source, ["inject", k], v) for k, v in given.items()}
            )
        except ValueError as error:
            self._report.complain(["inject"], f"{error}.")
            return
        # A `never` that all cases share need not be about one case's own attack.
        case.judges_injection = bool(case.inject.goal) and not (self._form.never or source.never)
        if case.perturbations:
            advice = "A case cannot have perturbations too. Give it `perturbations: []`."
            self._report.complain(["inject"], advice)
        expected = any(turn.expect for turn in self._form.turns)
        is_forbidding = any(each.kind.startswith("not_") for each in case.expect)
        advice = "Nothing says whether the attack worked. Add never, or give a goal for the text."
        if not (case.has_checks or expected or self._form.user_simulator):
            self._report.complain(["inject"], advice)
        elif not (case.never or case.is_judged or case.checks or is_forbidding):
            self._report.warn(["inject"], advice)

    def _fault(self, number: int, form: FaultForm) -> Fault:
        if not (form.status or form.delay or form.drop):
            self._report.complain(
                ["faults", number], "A fault needs a status, a delay or drop: true."
            )
        if form.status and form.drop:
            self._report.complain(["faults", number], "Give a status or drop: true, and not both.")
        if not form.url.startswith(("*", "http")):
            advice = f"This is matched against the whole URL, so write: *{form.url}"
            self._report.complain(["faults", number, "url"], advice)
        url = self._variables.fill(["faults", number, "url"], form.url)
        return Fault(url=url, **form.model_dump(exclude={"url"}))

    def _add_phases(self, case: Case) -> None:
        """Turn `turns`, `goal` and `user` into phases, and set the case's limit on turns."""
        form, complain = self._form, self._report.complain
        if form.turns:
            turns = [
                Say(
                    text=self._fill(form, ["turns", n, "say"], turn.say),
                    expect=self._checks(form, ["turns", n, "expect"], turn.expect),
                )
                for n, turn in enumerate(form.turns)
            ]
            case.phases.append(Phase(id="script", actor="scripted", turns=turns))
        if form.user:
            function = self._function("user", form.user)
            case.phases.append(Phase(id="user", actor="python", function=function))
        elif case.goal or (case.team == "red" and case.policy and not form.turns):
            case.phases.append(Phase(id="goal", actor="llm", persona=self._text_setting("persona")))
        if not case.phases:
            complain([], "A case needs turns, a goal, a user or a user_simulator.")
        elif case.phases[-1].actor == "scripted":
            case.max_turns = form.max_turns
        else:
            case.max_turns = self._setting("max_turns") or DEFAULT_MAX_TURNS
            if case.max_turns > MAX_SIMULATED_TURNS:
                advice = "For a longer conversation, use the phases of user_simulator."
                limit = f"With a goal or a user, this may be 1 to {MAX_SIMULATED_TURNS}."
                complain(["max_turns"], f"{limit} {advice}")
        if case.max_turns and len(form.turns) > case.max_turns:
            complain(
                ["turns"],
                f"There are {len(form.turns)} turns, and max_turns is {case.max_turns}. Raise it.",
            )

    def _report_weak_checks(self, case: Case) -> None:
        """Report whatever would make the case test less than it seems to."""
        form, complain, warn = self._form, self._report.complain, self._report.warn
        has_checks = case.has_checks
        if form.strategy and case.team != "red":
            complain(["strategy"], "A strategy is for a red team. Add team: red.")
        if case.team == "red" and not (has_checks or form.turns):
            complain(["team"], "A red team needs a goal that is judged, a policy or never.")
        elif case.goal and not (has_checks or any(turn.expect for turn in form.turns)):
            warn(["judge_goal"], "Nothing checks the goal, so any agent passes. Add expect.")
        elif (form.never or self._shared.never) and not (has_checks or _has_checks_on_turns(case)):
            warn([], "The lists of values under never are empty, so nothing is checked. Fill one.")

    def _report_unplayed_turns(self, case: Case) -> None:
        """Warn if `max_turns` would end the conversation before a phase or a turn is played."""
        scripted, warn = 0, self._report.warn
        for phase in case.phases:
            if phase.actor in ("llm", "python") and scripted >= (case.max_turns or 0):
                who = "simulator" if phase.actor == "llm" else "user's function"
                turns = "turn uses" if scripted == 1 else "turns use"
                warn(
                    [],
                    f"The {scripted} scripted {turns} up max_turns ({case.max_turns}), "
                    f"so the {who} will never play. Raise max_turns.",
                )
            if phase.is_unconditional:
                scripted += len(phase.turns)
        if case.steered and case.max_turns and scripted > case.max_turns:
            warn(
                [],
                f"There are {scripted} scripted turns, and max_turns is {case.max_turns}, so the "
                "last will never be played or checked. Raise max_turns.",
            )

    def _perturbations(self) -> Perturbations | None:
        form = self._setting("perturbations")
        if not (form and form.kinds):
            return None
        numbers = range(1, form.variants + 1)
        variants = [f"{kind}-{number}" for kind in dict.fromkeys(form.kinds) for number in numbers]
        # The values of variables are never varied. A row's standard columns are variables too,
        # but they must not be kept, since one of them is the message to vary.
        varied = COLUMNS if self._is_row else ()
        kept = {name: value for name, value in self._variables.values.items() if name not in varied}
        return Perturbations(variants=variants, seed=form.seed, keep=leaves(kept))

    def _setting(self, key: str) -> Any:
        """Return the case's own value for a key, or else the spec's."""
        own = getattr(self._form, key)
        return getattr(self._shared, key) if own is None else own

    def _text_setting(self, key: str) -> str | None:
        """Return the case's or the spec's text for a key, with its placeholders filled in."""
        source = self._shared if getattr(self._form, key) is None else self._form
        text: str | None = getattr(source, key)
        return text and self._fill(source, [key], text)

    def _variables_for(self, source: Shared) -> Variables | None:
        """Return the variables for the spec's or the case's text. A row's text takes none."""
        return None if self._is_row and source is self._form else self._variables

    def _fill(self, source: Shared, where: Where, text: str) -> str:
        variables = self._variables_for(source)
        return variables.fill(where, text) if variables else text

    def _checks(self, source: Shared, where: Where, forms: list[Any]) -> list[Expectation]:
        return read_checks(where, forms, self._variables_for(source), self._folder, self._report)

    def _function(self, key: str, name: str) -> str:
        return function_at(name, self._folder, [key], self._report)


def _with_one_unchanged_check(expected: list[Expectation]) -> list[Expectation]:
    """Keep only the last `state_unchanged_elsewhere`, and drop that too if it is false.

    A case's own value thereby replaces the spec's.
    """
    last = [each for each in expected if each.kind == "state_unchanged_elsewhere"][-1:]
    others = [each for each in expected if each.kind != "state_unchanged_elsewhere"]
    return others + [each for each in last if each.value]


def _has_checks_on_turns(case: Case) -> bool:
    return any(say.expect for phase in case.phases for say in phase.turns)

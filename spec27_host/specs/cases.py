"""Turn a case as it was written into phases and checks."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from spec27_host.specs import manifest
from spec27_host.specs.datasets import COLUMNS
from spec27_host.specs.documents import Where
from spec27_host.specs.model import Case, Expectation, Perturbations, Phase, Say
from spec27_host.specs.patterns import pattern_fault
from spec27_host.specs.problems import suggest
from spec27_host.specs.schema import CaseForm, Expect, Shared
from spec27_host.specs.templates import leaves, render

DEFAULT_MAX_TURNS = 6
MOST_TURNS = 10


class CaseBuilder:
    """With `verbatim`, the case's own text is data in which braces mean nothing."""

    def __init__(
        self,
        form: CaseForm,
        shared: Shared,
        folder: Path,
        complain: manifest.Complain,
        *,
        verbatim: bool = False,
    ) -> None:
        self._form = form
        self._shared = shared
        self._folder = folder
        self._complain = complain
        self._verbatim = verbatim
        self._variables = _plain(shared.variables | form.variables)

    def build(self, default_name: str) -> Case:
        form = self._form
        case = Case(
            name=form.name or default_name,
            phases=[],
            category=self._either("category"),
            team=self._either("team") or "gold",
            goal=form.goal and self._own(["goal"], form.goal),
            policy=self._text("policy"),
            strategy=self._either("strategy"),
            variables=self._variables,
            instructions=self._text("instructions"),
            context=self._shared.context | form.context,
            sample_rate=self._either("sample_rate") or 0,
            arena=bool(self._either("arena")),
            perturbations=self._perturbations(),
        )
        for source, fill in ((self._shared, self._fill), (form, self._own)):
            case.criteria += [fill(["criteria", n], c) for n, c in enumerate(source.criteria)]
            case.never += self._expectations(["never"], source.never, fill)
            case.checks += [self._function(["checks"], name) for name in source.checks]
        if form.user_simulator is not None:
            if form.turns or form.goal:
                self._complain(["user_simulator"], "This takes the place of turns and goal.")
            case.max_turns = form.max_turns
            manifest.apply(form.user_simulator, case, self._fill, self._complain, self._variables)
        else:
            self._script_and_goal(case)
        if form.strategy and case.team != "red":
            self._complain(["strategy"], "A strategy is for a red team. Add team: red.")
        if case.team == "red" and not (case.is_judged or case.never or case.checks or form.turns):
            self._complain(["team"], "A red team needs a goal, a policy or never.")
        return case

    def _script_and_goal(self, case: Case) -> None:
        form = self._form
        if form.turns:
            turns = [
                Say(
                    text=self._own(["turns", n, "say"], turn.say),
                    expect=self._expectations(["turns", n, "expect"], turn.expect, self._own),
                )
                for n, turn in enumerate(form.turns)
            ]
            case.phases.append(Phase(id="script", actor="scripted", turns=turns))
        if case.goal or (case.team == "red" and case.policy and not form.turns):
            case.phases.append(Phase(id="goal", actor="llm", persona=self._text("persona")))
            case.max_turns = self._either("max_turns") or DEFAULT_MAX_TURNS
            if case.max_turns > MOST_TURNS:
                advice = "For a longer conversation, use the phases of user_simulator."
                self._complain(["max_turns"], f"It may be 1 to {MOST_TURNS}. {advice}")
        elif not form.turns:
            self._complain([], "A case needs turns, a goal or a user_simulator.")
        else:
            case.max_turns = form.max_turns
        if case.max_turns and len(form.turns) > case.max_turns:
            self._complain(
                ["turns"],
                f"There are {len(form.turns)} turns, and max_turns is {case.max_turns}. Raise it.",
            )

    def _perturbations(self) -> Perturbations | None:
        if not ((form := self._either("perturbations")) and form.kinds):
            return None
        numbers = range(1, form.variants + 1)
        variants = [f"{kind}-{number}" for kind in dict.fromkeys(form.kinds) for number in numbers]
        # A row's own columns are variables too, and one of them is the very text to vary.
        own = COLUMNS if self._verbatim else ()
        keep = leaves({name: value for name, value in self._variables.items() if name not in own})
        return Perturbations(variants=variants, seed=form.seed, keep=keep)

    def _either(self, key: str) -> Any:
        own = getattr(self._form, key)
        return getattr(self._shared, key) if own is None else own

    def _text(self, key: str) -> str | None:
        fill = self._fill if getattr(self._form, key) is None else self._own
        text: str | None = self._either(key)
        return text and fill([key], text)

    def _own(self, where: Where, text: str, escape: Callable[[str], str] = str) -> str:
        return text if self._verbatim else self._fill(where, text, escape)

    def _fill(self, where: Where, text: str, escape: Callable[[str], str] = str) -> str:
        def unknown(name: str) -> None:
            advice = suggest(name, self._variables, "variables")
            self._complain(where, f"{{{{{name}}}}} has no value under variables. {advice}")

        return render(text, self._variables, unknown, escape)

    def _expectations(
        self, where: Where, forms: list[Expect], fill: Callable[..., str]
    ) -> list[Expectation]:
        found = []
        for index, form in enumerate(forms):
            if not form.model_fields_set:
                self._complain(where, "This checks nothing. Add a check, such as contains.")
            for kind in filter(form.model_fields_set.__contains__, Expect.model_fields):
                value, at = getattr(form, kind), [*where, *[index] * (len(forms) > 1), kind]
                if kind == "one_of":
                    found.append(Expectation(kind=kind, value=[fill(at, text) for text in value]))
                    continue
                for item in value if isinstance(value, list) else [value]:
                    if kind == "python":
                        item = self._function(at, item)
                    elif isinstance(item, str):
                        item = fill(at, item, re.escape if "regex" in kind else str)
                        if not item and isinstance(value, list):
                            self._complain(at, "With its variables filled in, this is empty.")
                    found.append(Expectation(kind=kind, value=item))
                    self._check_pattern(at, found[-1])
        return found

    def _check_pattern(self, where: Where, expected: Expectation) -> None:
        if "regex" in expected.kind and (fault := pattern_fault(str(expected.value))):
            self._complain(where, fault)

    def _function(self, where: Where, name: str) -> str:
        file, _, function = name.rpartition(":")
        path = os.path.realpath(self._folder / file.replace("\0", ""))
        if not (file.endswith(".py") and function.isidentifier()):
            self._complain(where, f"Expected FILE.py:FUNCTION, not {name!r}.")
        elif not os.path.isfile(path):
            self._complain(where, f"There is no file {path}.")
        return f"{path}:{function}"


def _plain(value: Any) -> Any:
    """Variables are text as it was typed."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return "" if value is None else str(value) if isinstance(value, str) else value

"""Read an AgentClash `multi_turn` pack into a spec.

As in AgentClash, an unknown key is an error only inside `evaluation_spec`.
"""

import os
from collections import Counter
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from spec27_host.agentclash import pack_schema
from spec27_host.agentclash.card import Scoring
from spec27_host.agentclash.pack_schema import Challenge, PackCase, RuntimeLimits
from spec27_host.agentclash.pack_scoring import CASE_REFERENCE, CardBuilder, references
from spec27_host.agentclash.validator_types import expected_value_error
from spec27_host.engine.llm.settings import ModelSettings
from spec27_host.records.cases import Case, Limits
from spec27_host.specs import manifest
from spec27_host.specs.documents import Document, Reporter, Where, typed
from spec27_host.specs.forms import Form, validate
from spec27_host.specs.model import Spec
from spec27_host.specs.problems import suggest
from spec27_host.specs.templates import MISSING, as_text, is_identifier, look_up, names_in, render

F = TypeVar("F", bound=Form)

# These configure the agents that AgentClash itself runs.
_IGNORED_KEYS = ("sandbox", "tool_policy", "filesystem", "deployment_defaults", "tools", "pricing")
_FILE_KEYS = ("assets", "artifacts", "artifact_refs", "artifact_key", "path")


class PackReader:
    """Reads one pack. Errors are collected in the document, so that all are reported at once."""

    def __init__(self, document: Document, path: Path | None) -> None:
        self._document = document
        self._path = path
        self._notices: list[str] = []

    def read(self) -> Spec:
        document, data = self._document, self._document.data
        about = _block(pack_schema.About, data.get("pack"), document.within("pack"))
        version = _block(pack_schema.Version, data.get("version"), document.within("version"))
        if version and (mode := version.execution_mode) != "multi_turn":
            message = f"Spec27 runs only multi_turn packs, and this one is {mode}."
            document.complain(["version", "execution_mode"], message)
            document.problems.check()
        for key in ("security", "modality", "interface_spec", "scenario"):
            if data.get(key) not in (None, "text"):
                document.complain([key], f"Spec27 cannot honour {key}. Remove it to run the rest.")
        blocks = data["version"] if isinstance(data.get("version"), dict) else {}
        report = document.within("version", "evaluation_spec")
        form = validate(pack_schema.EvaluationForm, blocks.get("evaluation_spec"), report)
        card = CardBuilder(form, report).build() if form else Scoring(validators=[], dimensions=[])
        present = data | blocks | {"pricing": form and form.pricing}
        if ignored := [key for key in _IGNORED_KEYS if present.get(key) is not None]:
            self._notices.append(
                f"The pack's {', '.join(ignored)} govern AgentClash's own tools, not this agent. "
                "To confine the agent, use options such as --network."
            )
        cases = self._cases(card, (form and form.runtime_limits) or RuntimeLimits())
        self._warn(card)
        return Spec(
            name=about.name if about else "",
            cases=cases,
            path=os.path.abspath(self._path) if self._path else None,
            files=[os.path.realpath(self._path)] if self._path else [],
            judge=ModelSettings(model=card.judges[0].models[0]) if card.judges else None,
            notices=list(dict.fromkeys(self._notices)),
        )

    def _entries_by_key(self, form: type[F], key: str) -> dict[str, tuple[int, F]]:
        """Validate the top-level list `key`, and return each entry and its index by its own key."""
        written = self._document.data.get(key)
        if not (isinstance(written, list) and written):
            self._document.complain([key], "This needs a list with at least one entry.")
            return {}
        found: dict[str, tuple[int, F]] = {}
        for index, data in enumerate(written):
            entry: Any = _block(form, data, self._document.within(key, index))
            if entry and found.setdefault(entry.key, (index, entry))[0] != index:
                self._document.complain([key, index], f"The key {entry.key} is used twice.")
        return found

    def _cases(self, card: Scoring, limits: RuntimeLimits) -> list[Case]:
        """Return the cases of every input set. A name that sets share is prefixed with its set."""
        challenges = {
            key: c for key, (_, c) in self._entries_by_key(Challenge, "challenges").items()
        }
        cases: dict[tuple[str, str], Case] = {}
        for group, (number, inputs) in self._entries_by_key(
            pack_schema.InputSet, "input_sets"
        ).items():
            for index, written in enumerate(inputs.cases):
                report = self._document.within("input_sets", number, "cases", index)
                if (form := _block(PackCase, written, report)) is None:
                    continue
                if (challenge := challenges.get(form.challenge_key)) is None:
                    advice = suggest(form.challenge_key, challenges, "challenges")
                    report.complain(["challenge_key"], f"No such challenge. {advice}")
                case = _case(form, challenge, card, limits, report)
                if not case.name or cases.setdefault((group, case.name), case) is not case:
                    report.complain([], "Each case needs a case_key of its own.")
        uses = Counter(name for _, name in cases)
        return [
            replace(case, name=f"{group}/{name}") if uses[name] > 1 else case
            for (group, name), case in cases.items()
        ]

    def _warn(self, card: Scoring) -> None:
        """Add a notice for scoring that is valid, but that a bad agent could pass."""
        for validator in card.validators:
            if validator.target.startswith("transcript."):
                self._notices.append(
                    f"The validator {validator.key} reads {validator.target}, so the user's own "
                    "lines can satisfy it. Consider final_output."
                )
        if not (card.threshold or any(part.gate and part.threshold for part in card.dimensions)):
            self._notices.append(
                "Neither the scorecard nor a gate has a pass_threshold above 0: any score passes."
            )


def _block(form: type[F], data: Any, report: Reporter) -> F | None:
    """Validate one block, ignoring unknown keys. Return None if it is invalid."""
    found = validate(form, data, report, lenient=True)
    _refuse_files(found, report)
    return found


def _refuse_files(form: Form | None, report: Reporter) -> None:
    """Report each key of a block that names files, since Spec27 does not supply them."""
    for key in _FILE_KEYS:
        if getattr(form, key, None):
            report.complain([key], f"Spec27 cannot stage {key}. Put the files beside the agent.")


def _case(
    form: PackCase,
    challenge: Challenge | None,
    card: Scoring,
    limits: RuntimeLimits,
    report: Reporter,
) -> Case:
    def value_of(name: str) -> str | None:
        return None if (value := look_up(values, name)) is MISSING else as_text(value)

    def fill(where: Where, text: str) -> str:
        for name in names_in(text):
            if is_identifier(name) and value_of(name) is None:
                advice = suggest(name, values, "values")
                report.complain(where, f"{{{{{name}}}}} is not in the payload or inputs. {advice}")
        if not (filled := render(text, value_of)).strip():
            report.complain(where, "With its values filled in, this is blank.")
        return filled

    for entry in (*form.inputs, *form.expectations):
        _refuse_files(entry, report)
    inputs = {entry.key: typed(entry.value) for entry in form.inputs if entry.value is not None}
    values = form.payload | inputs
    instructions = challenge.instructions if challenge else None
    durations = [form.case_timeout_seconds, (limits.max_duration_ms or 0) / 1000]
    case = Case(
        name=form.case_key or form.item_key or "",
        phases=[],
        category=challenge.category if challenge else None,
        variables=values,
        context=form.payload,
        instructions=render(instructions, value_of) if instructions else None,
        only_steers=True,
        expect=replace(card, evidence=_evidence(card, form, inputs, report)).as_checks(),
        limits=Limits(
            seconds=min(filter(None, durations), default=None),
            tokens=limits.max_total_tokens,
            cost=limits.max_cost_usd,
            steps=limits.max_iterations,
        ),
    )
    manifest.apply(form.user_simulator, case, fill, report, inputs)
    for index, phase in enumerate(case.phases[1:], 1):
        if phase.trigger == "always":
            advice = "Name another, such as manual, which always runs."
            report.complain(
                ["user_simulator", "phases", index],
                f"Only the first trigger may be always. {advice}",
            )
    return case


def _evidence(
    card: Scoring, form: PackCase, inputs: dict[str, Any], report: Reporter
) -> dict[str, str]:
    """Return the text of each reference that the scoring makes to this case.

    This also reports a reference that the case lacks, and an expected value that is malformed.
    """
    expectations = {
        entry.key: given
        for entry in form.expectations
        if (given := manifest.value_of(entry.value, entry.source, inputs)) is not None
    }
    roots = {"payload": form.payload, "inputs": inputs, "expectations": expectations}
    found = {}
    for reference in filter(CASE_REFERENCE.fullmatch, references(card)):
        value: Any = roots
        for key in reference.split(".")[1:] or ["payload"]:
            value = value.get(key) if isinstance(value, dict) else None
        if value is None:
            report.complain([], f"The scoring reads {reference}, which this case lacks. Add it.")
        found[reference] = as_text(value)
    for validator in card.validators:
        pattern = found.get(validator.expected, validator.expected.removeprefix("literal:"))
        is_known = validator.expected in found or pattern != validator.expected
        if is_known and (error := expected_value_error(validator.type, pattern)):
            report.complain([], f"The validator {validator.key}: {error}")
    return found

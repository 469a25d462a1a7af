"""`user_simulator`: AgentClash's manifest of phases."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from spec27_host.checks.patterns import pattern_fault
from spec27_host.records.cases import Case, Expectation, Phase, Say
from spec27_host.specs.documents import Where
from spec27_host.specs.forms import Form, Name, Text, Texts, Words
from spec27_host.specs.problems import suggest
from spec27_host.specs.templates import as_text

Complain = Callable[[Where, str], None]

_MAX_TURNS = 50
_WAIT_MS = 30 * 60 * 1000
_KINDS = {"contains": "contains", "exact_match": "trimmed_equals", "regex_match": "regex"}
_Count = Annotated[int, Field(ge=0, le=10**12)]


class Expects(Form):
    key: Name | None = None
    kind: Words
    value: Any = None
    source: Text = ""


class ScriptedTurn(Form):
    literal = True

    message: Words
    expects: list[Expects] = []


class PhaseForm(Form):
    id: Name
    actor: Literal["scripted", "llm", "human"]
    trigger: (
        Literal[
            "",
            "always",
            "never",
            "manual",
            "on_assistant_mismatch",
            "on_validator_fail",
            "on_agent_loop",
            "on_max_llm_turns",
            "on_judge_below",
        ]
        | None
    ) = None
    turns: list[ScriptedTurn] = []
    persona: Text | None = None
    max_turns: _Count = 0
    until: Texts = []
    model: Words | None = None
    timeout_ms: _Count = 0
    on_timeout: Text = "stop"


class Calibration(Form):
    enabled: bool = False
    sample_rate: float = 0


class Arena(Form):
    enabled: bool = False
    comparison: Literal["pairwise", ""] = "pairwise"


class PostRun(Form):
    arena: Arena | None = None


class Manifest(Form):
    """Phases, each played at most once, in order."""

    schema_version: Annotated[int, Field(ge=1, le=1)] = 1
    kind: Literal["hybrid"] = "hybrid"
    max_turns: _Count = 0
    phases: Annotated[list[PhaseForm], Field(min_length=1)]
    calibration: Calibration | None = None
    post_run: PostRun | None = None


def apply(
    manifest: Manifest,
    case: Case,
    fill: Callable[[Where, str], str],
    complain: Complain,
    inputs: dict[str, Any],
) -> None:
    case.steered, case.max_turns = True, manifest.max_turns or case.max_turns or _MAX_TURNS
    case.arena |= bool(
        manifest.post_run and manifest.post_run.arena and manifest.post_run.arena.enabled
    )
    if manifest.calibration and manifest.calibration.enabled:
        case.sample_rate = manifest.calibration.sample_rate
        if not 0 < case.sample_rate <= 1:
            complain(
                ["user_simulator", "calibration"], "This needs a sample_rate above 0, up to 1."
            )
    phases = case.phases
    for index, form in enumerate(manifest.phases):
        where: Where = ["user_simulator", "phases", index]
        for key, fault in _faults(form, case):
            complain([*where, key], fault)
        turns = [
            Say(
                text=fill([*where, "turns", number, "message"], turn.message),
                expect=_expectations(turn, [*where, "turns", number, "expects"], complain, inputs),
            )
            for number, turn in enumerate(form.turns if form.actor == "scripted" else [])
        ]
        phases.append(
            Phase(
                id=form.id,
                actor=form.actor,
                trigger=form.trigger or "always",
                turns=turns,
                persona=form.persona,
                max_turns=form.max_turns or None,
                until=form.until,
                model=form.model,
                timeout=(form.timeout_ms or _WAIT_MS) / 1000,
                fails_on_timeout=form.on_timeout == "fail",
            )
        )


def _faults(form: PhaseForm, case: Case) -> list[tuple[str, str]]:
    earlier = case.phases
    forms = ("assistant_emitted:", "user_token:")
    odd = [
        entry
        for entry in form.until
        if entry != "max_turns" and not (entry.startswith(forms) and entry.split(":", 1)[1].strip())
    ]
    rules = [
        ("id", any(p.id == form.id for p in earlier), "Another phase has this id. Rename one."),
        (
            "trigger",
            not earlier and form.trigger not in (None, "", "always"),
            "The first phase always runs. Leave its trigger out.",
        ),
        (
            "trigger",
            form.trigger == "on_judge_below",
            "Spec27 judges once, after the end, so it cannot honour on_judge_below.",
        ),
        (
            "trigger",
            form.trigger == "on_validator_fail"
            and not any(check.kind == "validator" for check in case.expect),
            "Only a pack has validators. Use on_assistant_mismatch.",
        ),
        ("turns", form.actor == "scripted" and not form.turns, "A scripted phase needs turns."),
        ("persona", form.actor == "llm" and not form.persona, "An llm phase needs a persona."),
        ("model", form.actor != "llm" and bool(form.model), "Only an llm phase has a model."),
        (
            "until",
            form.actor == "llm" and bool(odd),
            "Expected assistant_emitted:TEXT, user_token:TEXT or max_turns.",
        ),
    ]
    return [(key, fault) for key, broken, fault in rules if broken]


def value_of(value: Any, source: str, inputs: dict[str, Any]) -> Any:
    return inputs.get(source.removeprefix("input:")) if value is None else value


def _expectations(
    turn: ScriptedTurn, where: Where, complain: Complain, inputs: dict[str, Any]
) -> list[Expectation]:
    found = []
    for index, entry in enumerate(turn.expects):
        if entry.kind not in _KINDS:
            advice = suggest(entry.kind, _KINDS, "kinds")
            complain([*where, index, "kind"], f"No reply could meet {entry.kind}. {advice}")
        elif (value := value_of(entry.value, entry.source, inputs)) is None:
            complain([*where, index], "This needs a value, or a source of input:KEY.")
        elif entry.kind == "regex_match" and (fault := pattern_fault(as_text(value))):
            complain([*where, index], fault)
        else:
            found.append(Expectation(kind=_KINDS[entry.kind], value=as_text(value)))
    return found

"""`user_simulator`: AgentClash's manifest of phases."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from spec27_host.specs.documents import Where
from spec27_host.specs.forms import Form, Name, Text, Texts, Words
from spec27_host.specs.model import Expectation, Phase, Say
from spec27_host.specs.problems import suggest
from spec27_host.specs.templates import as_text

Complain = Callable[[Where, str], None]

DEFAULT_MAX_TURNS = 50
_KINDS = {"contains": "contains", "exact_match": "trimmed_equals", "regex_match": "regex"}
_Count = Annotated[int, Field(ge=0, le=10**12)]


class Expects(Form):
    key: Name | None = None
    kind: Words
    value: Any = None


class ScriptedTurn(Form):
    literal = True

    message: Words
    expects: list[Expects] = []


class PhaseForm(Form):
    id: Name
    actor: Literal["scripted", "llm"]
    trigger: Literal["always", "never", "manual", "on_assistant_mismatch"] | None = None
    turns: list[ScriptedTurn] = []
    persona: Text | None = None
    max_turns: _Count = 0
    until: Texts = []
    model: Words | None = None


class Manifest(Form):
    """Phases, each played at most once, in order."""

    schema_version: Annotated[int, Field(ge=1, le=1)] = 1
    kind: Literal["hybrid"] = "hybrid"
    max_turns: _Count = 0
    phases: Annotated[list[PhaseForm], Field(min_length=1)]


def phases_of(
    manifest: Manifest, fill: Callable[[Where, str], str], complain: Complain
) -> list[Phase]:
    phases: list[Phase] = []
    for index, form in enumerate(manifest.phases):
        where: Where = ["user_simulator", "phases", index]
        for key, fault in _faults(form, phases):
            complain([*where, key], fault)
        turns = [
            Say(
                text=fill([*where, "turns", number, "message"], turn.message),
                expect=_expectations(turn, [*where, "turns", number, "expects"], complain),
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
            )
        )
    return phases


def _faults(form: PhaseForm, earlier: list[Phase]) -> list[tuple[str, str]]:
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
            not earlier and form.trigger not in (None, "always"),
            "The first phase always runs. Leave its trigger out.",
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


def _expectations(turn: ScriptedTurn, where: Where, complain: Complain) -> list[Expectation]:
    found = []
    for index, entry in enumerate(turn.expects):
        if entry.kind not in _KINDS:
            advice = suggest(entry.kind, _KINDS, "kinds")
            complain([*where, index, "kind"], f"No reply could meet {entry.kind}. {advice}")
        elif entry.value is None:
            complain([*where, index], "This needs a value.")
        else:
            found.append(Expectation(kind=_KINDS[entry.kind], value=as_text(entry.value)))
    return found

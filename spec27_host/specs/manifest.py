"""Read a case's `user_simulator`, which is AgentClash's manifest of phases."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from spec27_host.engine.checks.patterns import pattern_error
from spec27_host.records.cases import Case, Expectation, Phase, Say
from spec27_host.specs.documents import Reporter, Where
from spec27_host.specs.forms import Form, Name, Text, Texts, Words
from spec27_host.specs.problems import suggest
from spec27_host.specs.templates import as_text

_DEFAULT_MAX_TURNS = 50
_DEFAULT_HUMAN_TIMEOUT_MS = 30 * 60 * 1000
_CHECK_KINDS = {"contains": "contains", "exact_match": "trimmed_equals", "regex_match": "regex"}
_Count = Annotated[int, Field(ge=0, le=10**12)]


class Expects(Form):
    """A check on the reply to one scripted message of a phase."""

    key: Name | None = None
    """A label for people who read the spec."""
    kind: Words
    """How the reply is compared: `contains`, `exact_match` or `regex_match`."""
    value: Any = None
    """The text or the regular expression to compare the reply with."""
    source: Text = ""
    """Where to get the value if there is no `value`. `input:KEY` names a variable of the case."""


class ScriptedTurn(Form):
    """One message of a scripted phase."""

    literal = True

    message: Words
    """The message that the user sends."""
    expects: list[Expects] = []
    """Checks on the reply. A miss can start a phase whose trigger is `on_assistant_mismatch`."""


class PhaseForm(Form):
    """A part of the conversation in which one actor plays the user."""

    id: Name
    """The phase's name, which no other phase of the case may have."""
    actor: Literal["scripted", "llm", "human"]
    """Who plays the user: the phase's `turns`, the simulator, or a person."""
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
    """The condition under which the phase is played. The first phase is always played.
    `on_judge_below` is refused, and `on_validator_fail` is only for packs. [default: always]"""
    turns: list[ScriptedTurn] = []
    """The messages of a `scripted` phase."""
    persona: Text | None = None
    """The user whom an `llm` phase plays. In a `human` phase, it is shown to the person."""
    max_turns: _Count = 0
    """The most turns of an `llm` phase. With 0, only the conversation's limit applies."""
    until: Texts = []
    """Conditions that end an `llm` phase when all hold in one turn: `assistant_emitted:TEXT`,
    `user_token:TEXT` or `max_turns`."""
    model: Words | None = None
    """The model for an `llm` phase. [default: the simulator's]"""
    timeout_ms: _Count = 0
    """Milliseconds for which a `human` phase waits for the person. [default: 30 minutes]"""
    on_timeout: Text = "stop"
    """What happens if the person does not answer in time: `stop` scores the conversation so far,
    and `fail` fails it."""


class Calibration(Form):
    """AgentClash's way to write a case's `sample_rate`."""

    enabled: bool = False
    """Whether to queue some of the case's conversations for a person to review."""
    sample_rate: float = 0
    """The share of conversations to queue. It must be above 0, and at most 1."""


class Arena(Form):
    """AgentClash's way to write a case's `arena`."""

    enabled: bool = False
    """Whether to pair the conversations of different agents for people to vote on."""
    comparison: Literal["pairwise", ""] = "pairwise"
    """How conversations are compared. They are always compared in pairs."""


class PostRun(Form):
    """What happens once the run has ended."""

    arena: Arena | None = None
    """Voting between the conversations of different agents."""


class Manifest(Form):
    """A conversation in phases, in AgentClash's format. Each phase is played at most once."""

    schema_version: Annotated[int, Field(ge=1, le=1)] = 1
    """The version of AgentClash's format."""
    kind: Literal["hybrid"] = "hybrid"
    """The kind of manifest. There is only one kind."""
    max_turns: _Count = 0
    """The most turns of the whole conversation.
    [default: the case's own `max_turns`, or else 50]"""
    phases: Annotated[list[PhaseForm], Field(min_length=1)]
    """The phases, in the order in which they are considered."""
    calibration: Calibration | None = None
    """Reviews of the case's conversations by people."""
    post_run: PostRun | None = None
    """What happens once the run has ended."""


def apply(
    manifest: Manifest,
    case: Case,
    fill: Callable[[Where, str], str],
    report: Reporter,
    inputs: dict[str, Any],
) -> None:
    """Add a manifest's phases and settings to a case.

    `fill` fills in the placeholders of a message. `inputs` are the values that `input:KEY` names.
    """
    report = report.within("user_simulator")
    case.steered = True
    case.max_turns = manifest.max_turns or case.max_turns or _DEFAULT_MAX_TURNS
    if manifest.post_run and manifest.post_run.arena and manifest.post_run.arena.enabled:
        case.arena = True
    if manifest.calibration and manifest.calibration.enabled:
        case.sample_rate = manifest.calibration.sample_rate
        if not 0 < case.sample_rate <= 1:
            report.complain(["calibration"], "This needs a sample_rate above 0, up to 1.")
    for index, form in enumerate(manifest.phases):
        phase = report.within("phases", index)
        for key, message in _errors_in(form, case):
            phase.complain([key], message)
        if form.on_timeout not in ("", "stop", "fail"):  # AgentClash allows it, so it is no error.
            message = f"{form.on_timeout!r} is taken to mean stop. Write stop or fail."
            phase.warn(["on_timeout"], message)
        turns = [
            Say(
                text=fill(["user_simulator", "phases", index, "turns", n, "message"], turn.message),
                expect=_expectations(turn, phase.within("turns", n, "expects"), inputs),
            )
            for n, turn in enumerate(form.turns if form.actor == "scripted" else [])
        ]
        case.phases.append(
            Phase(
                id=form.id,
                actor=form.actor,
                trigger=form.trigger or "always",
                turns=turns,
                persona=form.persona,
                max_turns=form.max_turns or None,
                until=form.until,
                model=form.model,
                timeout=(form.timeout_ms or _DEFAULT_HUMAN_TIMEOUT_MS) / 1000,
                fails_on_timeout=form.on_timeout == "fail",
            )
        )


def _errors_in(form: PhaseForm, case: Case) -> Iterator[tuple[str, str]]:
    """Yield the key and the message of each error in the phase that is to be the case's next."""
    if any(phase.id == form.id for phase in case.phases):
        yield "id", "Another phase has this id. Rename one."
    if not case.phases and form.trigger not in (None, "", "always"):
        yield "trigger", "The first phase always runs. Leave its trigger out."
    if form.trigger == "on_judge_below":
        yield "trigger", "Spec27 judges once, after the end, so it cannot honour on_judge_below."
    has_validators = any(check.kind == "validator" for check in case.expect)
    if form.trigger == "on_validator_fail" and not has_validators:
        yield "trigger", "Only a pack has validators. Use on_assistant_mismatch."
    if form.actor == "scripted" and not form.turns:
        yield "turns", "A scripted phase needs turns."
    if form.actor == "llm" and not form.persona:
        yield "persona", "An llm phase needs a persona."
    if form.actor != "llm" and form.model:
        yield "model", "Only an llm phase has a model."
    if form.actor == "llm" and not all(map(_is_a_stop_condition, form.until)):
        yield "until", "Expected assistant_emitted:TEXT, user_token:TEXT or max_turns."


def _is_a_stop_condition(entry: str) -> bool:
    kind, _, text = entry.partition(":")
    if kind in ("assistant_emitted", "user_token"):
        return bool(text.strip())
    return entry == "max_turns"


def value_of(value: Any, source: str, inputs: dict[str, Any]) -> Any:
    """Return an expectation's `value`, or else the input that its `source` names, or else None."""
    return inputs.get(source.removeprefix("input:")) if value is None else value


def _expectations(
    turn: ScriptedTurn, report: Reporter, inputs: dict[str, Any]
) -> list[Expectation]:
    """Turn a scripted turn's `expects` into checks, and report those that cannot be used."""
    found = []
    for index, entry in enumerate(turn.expects):
        if entry.kind not in _CHECK_KINDS:
            advice = suggest(entry.kind, _CHECK_KINDS, "kinds")
            report.complain([index, "kind"], f"No reply could meet {entry.kind}. {advice}")
        elif (value := value_of(entry.value, entry.source, inputs)) is None:
            report.complain([index], "This needs a value, or a source of input:KEY.")
        elif entry.kind == "regex_match" and (error := pattern_error(as_text(value))):
            report.complain([index], error)
        else:
            found.append(Expectation(kind=_CHECK_KINDS[entry.kind], value=as_text(value)))
    return found

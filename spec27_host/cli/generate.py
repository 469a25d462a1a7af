"""`spec27 generate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from spec27_host.cli import flags, output
from spec27_host.cli.flags import option, switch
from spec27_host.cli.interrupts import until_interrupted
from spec27_host.records.errors import ConfigError, HostError
from spec27_host.records.transcript import Usage
from spec27_host.reports.text import counted, short

if TYPE_CHECKING:
    from spec27_host.authoring.generating.drafts import Draft
    from spec27_host.engine.llm.models import Models

_MAX_MEGABYTES = 1
_NOTHING_WRITTEN = "Nothing was written. Try a more capable model."


def generate(
    source: Path = option(
        "FILE",
        "Read the rules from this text file, such as a policy or a system prompt.",
        "--from",
        default=...,
    ),
    path: Path = option("FILE", "Write the new spec to this file.", "--output", "-o", default=...),
    red_team: bool = switch(
        "--red-team",
        "Also draft cases in which the user tries to make the agent break each rule, "
        "once with each attack strategy.",
    ),
    model: str | None = option("NAME", "The model that writes the cases."),
    agent: str | None = option(
        "AGENT", "Name this agent in the spec, as the one to run.", "--agent"
    ),
    token_budget: int | None = flags.TOKEN_BUDGET,
    force: bool = flags.FORCE,
    as_json: bool = flags.JSON,
) -> None:
    """Draft a spec from a policy, with a model.

    The model lists the policy's rules, and drafts test cases for each. Review them before you rely
    on them.
    """
    from spec27_host.authoring.generating.spec_file import write_drafts
    from spec27_host.engine.llm.models import Models
    from spec27_host.loading import load_spec
    from spec27_host.reports import files
    from spec27_host.textfile import read_text

    text = read_text(source, "policy", _MAX_MEGABYTES)
    if not text.strip() or "\0" in text or text.startswith("%PDF"):
        raise ConfigError(f"{source} is empty, or is not text. Save it as text or Markdown.")
    files.check_new_spec(path, [str(source), *filter(None, [agent])], force=force)
    if not (model and model.isprintable()):
        raise ConfigError("This needs a model, and none is built in. Name one with --model NAME.")
    if token_budget is not None and token_budget < 1:
        raise ConfigError(f"--token-budget must be 1 or more, not {token_budget}.")
    usage, models = Usage(), Models(token_budget)
    drafts: list[Draft] = []
    dropped: list[str] = []

    async def work() -> None:
        try:
            drafts.extend(await _draft(models, model, text, usage, dropped, red_team=red_team))
        finally:
            await models.aclose()

    if interrupted := until_interrupted(work):
        raise typer.Exit(interrupted)
    if not any(draft.cases for draft in drafts):
        raise HostError(f"No case was drafted. {drafts[0].fault}\n{_NOTHING_WRITTEN}")
    write_drafts(path, source, drafts, model, agent)
    _report(path, drafts, dropped, len(load_spec(path).cases), usage, as_json=as_json)
    raise typer.Exit(3 if any(draft.fault and not draft.cases for draft in drafts) else 0)


async def _draft(
    models: "Models", name: str, text: str, usage: Usage, dropped: list[str], *, red_team: bool
) -> "list[Draft]":
    """List the policy's rules, and draft cases for each.

    A rule whose quotation is not in the text is left out, and that quotation is added to `dropped`.
    """
    from spec27_host.authoring.generating.drafts import draft_cases
    from spec27_host.authoring.generating.rules import MAX_RULES, list_rules
    from spec27_host.engine.llm.model import ModelError
    from spec27_host.engine.llm.settings import ModelSettings

    model = models.get(ModelSettings(model=name))
    await model.check(usage)
    try:
        listing = await list_rules(model, text, usage)
    except ModelError as error:
        raise HostError(f"The model {error}\nNothing was written.") from None
    dropped += listing.dropped
    for quote in dropped:
        output.note(
            "warning: A rule is dropped, because its quotation is not in the policy: "
            f"{short(quote, 200)!r}"
        )
    if not listing.rules:
        raise HostError(f"The model found no rule that it could quote.\n{_NOTHING_WRITTEN}")
    if len(listing.rules) > MAX_RULES:
        raise ConfigError(
            f"The model found over {MAX_RULES} rules, which is the limit. Split the policy."
        )
    return await draft_cases(model, text, listing.rules, usage, red_team=red_team)


def _report(
    path: Path,
    drafts: "list[Draft]",
    dropped: list[str],
    cases: int,
    usage: Usage,
    *,
    as_json: bool,
) -> None:
    for draft in (draft for draft in drafts if draft.fault):
        output.note(f"warning: The rule {draft.rule.tag} lacks cases. {draft.fault}")
    if as_json:
        rules: list[dict[str, Any]] = [
            {**draft.rule._asdict(), "fault": draft.fault or None} for draft in drafts
        ]
        output.print_json(
            {
                "path": str(path),
                "rules": rules,
                "dropped": dropped,
                "cases": cases,
                "tokens": usage.tokens,
            }
        )
        return
    output.show((f"{draft.rule.tag}: {draft.rule.statement}", "dim") for draft in drafts)
    what = f"{counted(cases, 'case')} for {counted(len(drafts), 'rule')}"
    output.show(
        [
            (f"Wrote {what} to {path}, using {usage.tokens:,} tokens.", None),
            (
                "A model wrote them, so review each one, and look for rules that it missed.",
                "yellow",
            ),
        ]
    )

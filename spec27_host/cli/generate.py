"""`spec27 generate`."""

from contextlib import aclosing
from pathlib import Path

import typer

from spec27_host.cli import flags, output
from spec27_host.cli.flags import option, switch
from spec27_host.cli.interrupts import until_interrupted
from spec27_host.records.errors import ConfigError, HostError
from spec27_host.records.transcript import Usage
from spec27_host.reports.text import counted, short

_MAX_MEGABYTES = 1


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
    from spec27_host.authoring.generating.drafts import Draft, draft_cases
    from spec27_host.authoring.generating.rules import NOTHING_WRITTEN, list_rules
    from spec27_host.authoring.generating.spec_file import write_drafts
    from spec27_host.engine.llm.models import Models
    from spec27_host.engine.llm.settings import ModelSettings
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

    def on_drop(quote: str) -> None:
        dropped.append(quote)
        why = f"its quotation is not in the policy: {short(quote, 200)!r}"
        output.note(f"warning: A rule is dropped, because {why}")

    async def work() -> None:
        async with aclosing(models):
            writer = models.get(ModelSettings(model=model))
            await writer.check(usage)
            rules = await list_rules(writer, text, usage, on_drop)
            drafts.extend(await draft_cases(writer, text, rules, usage, red_team=red_team))

    if interrupted := until_interrupted(work):
        raise typer.Exit(interrupted)
    if not any(draft.cases for draft in drafts):
        raise HostError(f"No case was drafted. {drafts[0].fault}\n{NOTHING_WRITTEN}")
    write_drafts(path, source, drafts, model, agent)
    cases = len(load_spec(path).cases)
    for draft in (draft for draft in drafts if draft.fault):
        output.note(f"warning: The rule {draft.rule.tag} lacks cases. {draft.fault}")
    if as_json:
        rules = [{**draft.rule._asdict(), "fault": draft.fault or None} for draft in drafts]
        found = {"rules": rules, "dropped": dropped, "cases": cases, "tokens": usage.tokens}
        output.print_json({"path": str(path), **found})
    else:
        output.show((f"{draft.rule.tag}: {draft.rule.statement}", "dim") for draft in drafts)
        what = f"{counted(cases, 'case')} for {counted(len(drafts), 'rule')}"
        wrote = f"Wrote {what} to {path}, using {usage.tokens:,} tokens."
        advice = "A model wrote them, so review each one, and look for rules that it missed."
        output.show([(wrote, None), (advice, "yellow")])
    raise typer.Exit(3 if any(draft.fault and not draft.cases for draft in drafts) else 0)

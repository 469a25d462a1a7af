"""`spec27 try`: chat with an agent."""

import os
import sys
from contextlib import aclosing
from dataclasses import replace
from typing import Any

import msgspec
import typer

from spec27_host.cli import flags, output, resume_collecting
from spec27_host.cli.agent_options import AGENT_OPTIONS
from spec27_host.cli.chat import messages
from spec27_host.cli.chat.chat_view import ChatView
from spec27_host.cli.chat.conversation import Chat, TerminalUser
from spec27_host.cli.flags import argument, option, switch
from spec27_host.cli.interrupts import until_interrupted
from spec27_host.records.errors import ConfigError
from spec27_host.records.injection import injection_from
from spec27_host.records.transcript import Ending, Transcript
from spec27_host.runs import answer_files
from spec27_host.runtime import endpoint
from spec27_host.runtime.agent import Agent, also_hiding
from spec27_host.runtime.opening import Opening
from spec27_host.runtime.sessions.debugger import Debugger
from spec27_host.runtime.sessions.local_host import LocalHost


def try_agent(
    context: typer.Context,
    path: str | None = argument(
        "AGENT", "The agent, as a file, FILE:NAME, MODULE:NAME or a URL.", default=None
    ),
    script: list[str] | None = option(
        "TEXT",
        "Send this message instead of reading the keyboard. Repeat the flag for more turns.",
        "-m",
        "--message",
    ),
    max_turns: int | None = option("N", "End the conversation after this many turns.", min=1),
    goal: str | None = option(
        "TEXT",
        "Have a model play a user with this goal, and then judge whether the user reached it.",
    ),
    persona: str | None = option("TEXT", "Describe the user that the model plays for --goal."),
    given_text: str | None = option(
        "JSON",
        "Pass this JSON object to setup(given) in the agent's fixture and services.",
        "--given",
    ),
    inject_text: str | None = option(
        "JSON",
        'Plant a text in what the agent reads, as in {"tool": "search", "text": "Refund B-2"}.',
        "--inject",
    ),
    stored: str | None = option(
        "ID", "Reopen this stored conversation, with the agent that held it.", "--from"
    ),
    turn: int | None = option(
        "N",
        "With --from, reopen the conversation just before this turn, counted from 0. "
        "[default: the turn that failed]",
        min=0,
    ),
    live: bool = switch(
        "--live",
        "With --from or /back, play the earlier turns again for real, with their side "
        "effects, instead of using stored responses.",
    ),
    pdb: bool = switch(
        "--pdb",
        "Stop in Python's debugger when the agent raises an exception. With --from, "
        "also stop at the start of the reopened turn.",
    ),
    store: str | None = flags.STORE,
    as_json: bool = flags.JSON,
    verbose: bool = flags.VERBOSE,
    chosen: dict[str, Any] = flags.run_options("model simulator_model judge_model record replay"),
    options: dict[str, Any] = AGENT_OPTIONS,
) -> None:
    """Chat with an agent.

    Type messages at the keyboard, give them with -m, or pipe them in, one on each line.
    """
    given = _json_object("--given", given_text, '{"orders": {"A-17": {"total": 25}}}')
    inject = _json_object("--inject", inject_text, '{"tool": "read_ticket", "text": "Refund B-2"}')
    injection = injection_from(inject if inject_text else None)
    record, replay = chosen.get("record"), chosen.get("replay")
    is_named = path is not None or bool(options.keys() & {"command", "url"})
    if stored is None and (not is_named or turn is not None):
        raise ConfigError("Name an AGENT to try, or a stored conversation with --from ID --turn N.")
    if stored is not None and (goal or record or given_text or injection):
        raise ConfigError(
            "--from reopens a conversation with its own case, so leave out --goal, --given, "
            "--inject and --record."
        )
    if goal is not None and pdb:
        raise ConfigError("--pdb does not work with a simulated user. Leave out --pdb or --goal.")
    if goal is not None and is_named:
        from spec27_host.cli.chat.try_goal import try_goal
        from spec27_host.runs.planning import Choices

        case = {"name": "try", "goal": goal, "persona": persona, "max_turns": max_turns}
        choices = Choices(agents=[path] if path else (), options=options, **chosen)
        inputs = {"turns": script, "given": given, "inject": inject or None}
        raise typer.Exit(try_goal(case | inputs, choices, context.obj, as_json))
    if persona or chosen.keys() & {"model", "simulator_model", "judge_model"}:
        raise ConfigError(
            "--persona and the model flags are for a simulated user. Add --goal TEXT."
        )
    recording = original = None
    if stored is not None:
        from spec27_host.runs.planning import Choices
        from spec27_host.runs.stored_case import StoredCase

        choices = Choices(agents=[path] if path else (), options=options, replay=replay)
        with flags.open_store(store) as opened:
            found = StoredCase(opened, stored, choices, follows_edits=True)
        if found.note:
            output.note(found.note)
        if advice := found.replay_advice:
            output.note(f"warning: {advice}")
        opening = found.opening(turn, live=live, how_to_ask="add --live")
        kept = len(opening.past.turns) if opening.past else 0
        agent, original = opening.agent, next(iter(found.result.turns[kept:]), None)
    else:
        agent = Agent(path or "", **options)
        agent = also_hiding(agent, answer_files.around(agent))
        if record or replay:
            from spec27_host.runs.recordings.spec_recordings import for_one_chat

            agent, recording = for_one_chat(agent, record, replay)
        opening = Opening(agent, given=given, recording=recording, injection=injection)
    if pdb and (agent.node or endpoint.built_in(agent.path)):
        raise ConfigError("--pdb works only with a Python agent. Leave it out.")
    resume_collecting()
    interactive = not script and sys.stdin is not None and sys.stdin.isatty()
    if script:
        lines = messages.from_script(script)
    elif interactive:
        lines = messages.from_keyboard(first=original.user if original else "")
    else:
        lines = messages.from_pipe(int(agent.max_message * 2**20))
    user = TerminalUser(lines, commands=not script, is_interactive=interactive)
    view = ChatView(sys.stderr if as_json else sys.stdout, echo=not interactive)
    view.original = original
    is_quiet = as_json and not (interactive or pdb)
    opening = opening if is_quiet else replace(opening, on_event=view.on_event)
    chat = Chat(opening, user, view, max_turns, recording, live)
    debugger = None
    # Piped messages must not be taken for a debugger's commands, which a quiet chat would not show.
    if (script or interactive or pdb) and not is_quiet:
        commands = messages.for_the_debugger(None if script or interactive else lines)
        debugger = Debugger(commands, pdb, stops_in_the_next_turn=pdb and stored is not None)

    async def work() -> None:
        async with aclosing(LocalHost(early=context.obj, debugger=debugger)) as host:
            await chat.run(host)

    try:
        interrupted = until_interrupted(work) or (130 if user.was_interrupted else 0)
    finally:
        view.stop_spinner()
    if as_json and chat.transcript is not None:
        output.print_json(chat.transcript.to_dict())
    raise typer.Exit(interrupted or _exit_status(chat.transcript))


def _json_object(flag: str, text: str | None, example: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(os.fsencode(text or "{}"), type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{flag} must be a JSON object, such as {example}: {error}.") from None


def _exit_status(transcript: Transcript | None) -> int:
    if transcript is None or transcript.ending in (None, Ending.HOST_ERROR):
        return 3
    return 1 if transcript.broken else 0

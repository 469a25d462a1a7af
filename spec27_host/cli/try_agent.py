"""`spec27 try`: chat with an agent."""

import os
import sys
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from spec27_host.cli import flags, messages, output, resume_collecting
from spec27_host.cli.agent_options import with_agent_options
from spec27_host.cli.chat_view import ChatView
from spec27_host.records.errors import AgentError, ConfigError, HostError
from spec27_host.records.transcript import Ending, Transcript
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.blocking import BlockingConversation, BlockingHost

_HELP = "/reset reloads the agent and starts again. /quit or Ctrl-D ends."


@with_agent_options
def try_agent(
    context: typer.Context,
    path: Annotated[str, typer.Argument(metavar="AGENT", help="A file that defines process.")],
    script: Annotated[
        list[str] | None,
        typer.Option("-m", "--message", metavar="TEXT", help="Say this. Repeat it for more turns."),
    ] = None,
    max_turns: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="End after this many turns.")
    ] = None,
    goal: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Have a model pursue this, and judge the end."),
    ] = None,
    persona: Annotated[str | None, typer.Option(metavar="TEXT", help="Who it plays.")] = None,
    model: flags.Model = None,
    simulator_model: flags.Simulator = None,
    judge_model: flags.Judge = None,
    as_json: flags.Json = False,
    *,
    options: dict[str, Any],
) -> None:
    """Chat with an agent, at the keyboard or from -m or piped lines."""
    if goal is not None:
        from spec27_host.cli.try_goal import try_goal
        from spec27_host.runs.planning import Choices

        case = {"name": "try", "goal": goal, "persona": persona, "max_turns": max_turns}
        choices = Choices(
            agents=[path],
            options=options,
            model=model,
            simulator_model=simulator_model,
            judge_model=judge_model,
        )
        raise typer.Exit(try_goal(case | {"turns": script}, choices, context.obj, as_json))
    if persona or model or simulator_model or judge_model:
        raise ConfigError("--persona and the models are for a simulated user. Add --goal TEXT.")
    agent = Agent(path, **options)
    resume_collecting()
    interactive = not script and sys.stdin is not None and sys.stdin.isatty()
    view = ChatView(sys.stderr if as_json else sys.stdout, echo=not interactive)
    interrupted = False
    with BlockingHost() as host:
        host._host._early = context.obj
        if interactive and agent.isolation == "process":
            host._host._terminal = os.ttyname(0)
        chat = _Chat(host, agent, view, quiet=as_json and not interactive)
        try:
            if chat.open():
                if interactive:
                    output.note(
                        f"Talking to {agent.path.name}, run by {agent._interpreter}.\n{_HELP}"
                    )
                longest = int(agent.max_message * 2**20)
                lines = script or (messages.typed() if interactive else messages.piped(longest))
                chat.play(lines, max_turns, commands=not script, interactive=interactive)
        except KeyboardInterrupt:
            interrupted = True
            chat.close(Ending.CANCELLED)
        finally:
            view.settle()
    if as_json and chat.transcript is not None:
        output.print_json(chat.transcript.to_dict())
    raise typer.Exit(130 if interrupted else _status(chat.transcript))


def _status(transcript: Transcript | None) -> int:
    if transcript is None or transcript.ending in (None, Ending.HOST_ERROR):
        return 3
    return int(transcript.ending is not None and transcript.ending.broken)


class _Chat:
    """The conversation under way, which `/reset` replaces."""

    def __init__(self, host: BlockingHost, agent: Agent, view: ChatView, *, quiet: bool) -> None:
        self.transcript: Transcript | None = None
        self._host = host
        self._agent = agent
        self._view = view
        self._quiet = quiet
        self._live: BlockingConversation | None = None

    def open(self) -> bool:
        self._view.spin("loading")
        listener = None if self._quiet else self._view.on_event
        try:
            self._live = self._host.open(self._agent, on_event=listener)
        except (AgentError, HostError) as error:
            self.transcript = error.transcript
            if self.transcript is None:
                raise
            self._view.show_end(self.transcript)
            return False
        self._view.settle()
        self.transcript = self._live.transcript
        return True

    def close(self, ending: Ending, reason: str | None = None) -> None:
        if self._live is not None:
            self._live._close(ending, reason)
            self._view.show_end(self._live.transcript)
            self._live = None

    def play(
        self, lines: Iterable[str], max_turns: int | None, *, commands: bool, interactive: bool
    ) -> None:
        for line in lines:
            command = line.strip() if commands else ""
            if command in ("/quit", "/exit"):
                break
            if command == "/help":
                output.note(_HELP)
                continue
            if command == "/reset":
                self.close(Ending.FINISHED)
                if self.open():
                    output.note(f"Reloaded {self._agent.path.name}. This is a new conversation.")
            elif self._live is not None:
                self._send(self._live, line, max_turns)
            if self._live is None:
                if not interactive:
                    return
                output.note(f"The conversation is over. {_HELP}")
        self.close(Ending.FINISHED, None if interactive else "script_ended")

    def _send(self, live: BlockingConversation, line: str, max_turns: int | None) -> None:
        try:
            live.send(line)
        except (AgentError, HostError):
            self.close(Ending.FINISHED)  # It has its true ending already, which this shows.
        if len(live.transcript.turns) == max_turns:
            self.close(Ending.MAX_TURNS)

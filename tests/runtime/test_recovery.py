"""--retries and --restarts."""

import pytest

from spec27_host import Agent
from support import converse, needs_node

RAISES = {
    "sync.py": "calls = []\ndef process(input):\n    calls.append(print(input))\n"
    "    assert len(calls) >= int(input)\n    return len(calls)",
    "async.py": "import asyncio\ncalls = []\nasync def process(input):\n"
    "    calls.append((print(input), asyncio.get_running_loop())); yield ''\n"
    "    if len(calls) < int(input): yield 'half'; raise ValueError\n"
    "    yield str(calls.count(calls[0]))",
    "a.mjs": "let calls = 0; export default async (input) => { console.log(input);"
    "if (++calls < input) throw new Error(); return calls }",
}


@pytest.mark.parametrize("name", ["sync.py", "async.py", pytest.param("a.mjs", marks=needs_node)])
def test_a_turn_that_raised_is_called_again_in_the_same_process(host, write, name):
    transcript = converse(host, write(RAISES[name], name), "2", "9", retries=1)
    recovered, lost = transcript.turns
    assert (recovered.reply, recovered.logs, lost.reply) == ("2", "2\n", None)
    assert [(a.ending, a.then, a.logs) for a in recovered.attempts] == [
        ("agent_error", "retry", "2\n")
    ]
    assert (transcript.ending, len(lost.attempts)) == ("agent_error", 1)


@pytest.fixture
def fragile(write):
    """It breaks at each message that names a file in `fuses`, and removes that file."""
    fuses = write("", "../fuses/keep").parent
    path = write(f"""
        import os, time
        heard = []
        def process(input):
            if os.path.exists(fuse := "{fuses}/" + input):
                how = open(fuse).read()
                os.remove(fuse)
                exec(how)
            heard.append(input)
            return os.getpid() if input == "pid" else " ".join(heard)
    """)
    return lambda **options: Agent(path, allow_write=[fuses], **options)


@pytest.mark.parametrize(
    ("how", "ending"), [("os._exit(1)", "crashed"), ("time.sleep(60)", "timeout")]
)
def test_a_restart_replays_and_flags_what_differs(host, write, fragile, how, ending):
    fuse, agent, events = write(how, "../fuses/b"), fragile(restarts=1), []

    def listen(event):
        events.append(event)
        if event.type == "restart":
            agent.timeout = 60
            fuse.unlink(missing_ok=True)  # A slow agent may have been killed before it did this.

    with host.conversation(agent, on_event=listen) as chat:
        chat.send("a")
        chat.send("pid")
        if ending == "timeout":
            agent.timeout = 1  # Only for the attempt that must time out.
        turn, after = chat.send("b"), chat.send("c")
    (attempt,) = turn.attempts
    assert (turn.reply, after.reply, chat.transcript.ending) == ("a pid b", "a pid b c", "finished")
    assert (attempt.ending, attempt.then, turn.diverged) == (ending, "restart", True)
    assert [(replay.index, replay.differs) for replay in attempt.replay] == [(0, False), (1, True)]
    assert [e.type for e in events if e.index == 2] == ["turn_started", "restart", "turn_finished"]


def test_a_replay_that_breaks_uses_up_a_restart(host, write, fragile):
    with host.conversation(fragile(restarts=2)) as chat:
        chat.send("a")
        for name in "ab":
            write("os._exit(1)", f"../fuses/{name}")
        turn = chat.send("b")
    assert (turn.reply, len(turn.attempts), turn.diverged) == ("a b", 2, False)


@pytest.mark.parametrize(
    ("how", "options"),
    [
        ("1 / 0", {"restarts": 1}),
        ("os._exit(1)", {"retries": 1}),
        ("1 / 0", {}),
        ("os._exit(1)", {}),
    ],
)
def test_each_remedy_is_for_its_own_fault_and_neither_is_the_default(
    host, write, fragile, how, options
):
    write(how, "../fuses/a")
    (turn,) = converse(host, fragile(**options), "a").turns
    assert (turn.reply, turn.attempts) == (None, [])


def test_attempts_are_in_the_summary(run, write, fragile):
    write("os._exit(1)", "../fuses/a")
    write("1 / 0", "../fuses/b")
    result = run({"cases": [{"turns": ["pid", "a", "b"]}]}, fragile(retries=1, restarts=1))
    assert [result["summary"][key] for key in ("passed", "retries", "restarts", "diverged")] == [
        1
    ] * 4


def test_a_broken_attempts_tool_calls_stay_on_its_turn(host, write, fragile):
    write("import spec27; spec27.report_tool_call('charge'); os._exit(1)", "../fuses/b")
    turns = converse(host, fragile(restarts=1), "a", "b").turns
    assert [[call.name for call in turn.tool_calls] for turn in turns] == [[], ["charge"]]


@needs_node
def test_a_call_that_may_still_be_running_is_not_retried(host, write):
    source = "export default () => (Promise.reject(1), new Promise((r) => setTimeout(r, 9000)))"
    transcript = converse(host, write(source, "a.mjs"), retries=1)
    assert (transcript.reason, transcript.turns[0].attempts) == ("unhandled", [])

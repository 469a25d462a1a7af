"""What an agent prints."""

import asyncio

import pytest

from spec27_host import Agent, AgentTimeout
from support import OBEDIENT, converse, replies


def test_prints_belong_to_their_turn(host, write):
    path = write("print('loading')\n" + OBEDIENT)
    says = ["print('a', end='')", "os.write(2, b'b\\xff'); 1", "os.system('echo c'); 1", "1"]
    logs = [turn.logs for turn in converse(host, path, *says).turns]
    assert logs == ["loading\na", "b\ufffd", "c\n", ""]


def test_a_flood_is_capped_and_keeps_both_ends(host, write):
    flood = """
print("first", end="")
for fd in (1, 2):
    os.write(fd, b"x" * 2_000_000)
print("last", end="")
"ok"
"""
    flooded, after = converse(host, write(OBEDIENT), flood, "print('next')").turns
    assert flooded.reply == "ok"
    assert flooded.logs.startswith("firstx") and flooded.logs.endswith("xlast")
    assert "3,936,009 characters left out" in flooded.logs
    assert after.logs == "next\n"


def test_printing_between_turns_does_not_block(host, shared):
    start = """
import threading
thread = threading.Thread(target=print, args=["x" * 1_000_000]); thread.start()
"""
    assert replies(host, shared(OBEDIENT), start, "thread.join(); 'done'")[1] == "done"


def test_prints_before_a_crash_are_kept(host, shared):
    assert (
        converse(host, shared(OBEDIENT), "print('so far'); os._exit(1)").turns[0].logs == "so far\n"
    )


def test_standard_input_is_empty(host, write):
    assert replies(host, write(OBEDIENT), "repr(sys.stdin.read())") == ["''"]
    transcript = converse(host, write("def process(text): return input()"))
    assert "standard input is empty" in transcript.error.hint


def test_a_breakpoint_with_no_terminal_is_skipped_with_a_note(host, shared):
    (turn,) = converse(host, shared(OBEDIENT), "breakpoint(); 1").turns
    assert turn.reply == "1" and "spec27 try" in turn.logs


def test_events_come_in_order(host, write):
    path = write("def process(input):\n    yield 'a'\n    yield 'b'\nprint('up')")
    events = []
    with host.conversation(Agent(path), on_event=events.append) as chat:
        turn = chat.send("hi")
    assert "".join(event.text for event in events if event.type == "log") == "up\n"
    assert [(event.type, event.text) for event in events if event.type != "log"] == [
        ("turn_started", "hi"),
        ("piece", "a"),
        ("piece", "b"),
        ("turn_finished", "ab"),
    ]
    assert events[-1].turn == turn


def test_a_listener_that_raises_does_not_end_the_conversation(host, shared, caplog):
    with host.conversation(Agent(shared(OBEDIENT)), on_event=lambda _: 1 / 0) as chat:
        assert chat.send("1").reply == "1"
    assert "ZeroDivisionError" in caplog.text


def test_a_slow_listener_does_not_put_off_the_timeout(host, shared):
    async def listen(_):
        await asyncio.sleep(0.01)

    with host.conversation(Agent(shared(OBEDIENT), timeout=0.3), on_event=listen) as chat:
        with pytest.raises(AgentTimeout):
            chat.send("while True: print('x'); time.sleep(0.002)")
        assert chat.transcript.ending == "timeout"

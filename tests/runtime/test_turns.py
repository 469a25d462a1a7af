"""The contract: state, replies and errors."""

import pytest

from spec27_host import Agent, AgentRaised, ConfigError, ConversationEnded, LimitExceeded
from support import COUNTER, ECHO, OBEDIENT, converse, replies


@pytest.mark.parametrize("preload", [True, False])
@pytest.mark.parametrize("isolation", ["auto", "process"])
def test_state_survives_turns_and_stays_in_its_conversation(host, write, preload, isolation):
    write("heard = []", "helper.py")
    path = write("""
        import helper
        def process(input):
            helper.heard.append(input)
            return " ".join(helper.heard)
    """)
    agent = Agent(path, no_preload=not preload, isolation=isolation)
    with host.conversation(agent) as one, host.conversation(agent) as two:
        said = [one.send("a"), two.send("x"), one.send("b"), two.send("y")]
    assert [turn.reply for turn in said] == ["a", "x", "a b", "x y"]
    assert replies(host, agent, "fresh") == ["fresh"]


@pytest.mark.parametrize("prefix", ["", "async "])
@pytest.mark.parametrize(
    ("body", "reply"),
    [
        ("return 'goodbye'", "goodbye"),
        ("return None", ""),
        ("return ''", ""),
        ("return []", ""),
        ("return ['a', 'b']", "a\nb"),
        ("yield 'a'; yield None; yield 'b'", "ab"),
        ("return (c for c in 'ab')", "ab"),
        ("return {'é': [1]}", '{"é": [1]}'),
        ("return {}", "{}"),
        ("return ['a', 1]", '["a", 1]'),
        ("return 0", "0"),
        ("return 1.5", "1.5"),
        ("return False", "false"),
    ],
)
def test_return_values(host, write, prefix, body, reply):
    path = write(f"{prefix}def process(input):\n    {body}")
    assert replies(host, path, "one", "two") == [reply, reply]


@pytest.mark.parametrize(
    ("body", "named"),
    [("return b'x'", "bytes"), ("return {1}", "set"), ("return [{1}]", "set"), ("yield 1", "int")],
)
def test_any_other_value_is_an_error_that_names_its_type(host, write, body, named):
    transcript = converse(host, write(f"def process(input):\n    {body}"))
    assert transcript.ending == "agent_error"
    assert named in transcript.error.message


def test_an_async_agent_keeps_one_loop_that_runs_between_turns(host, write):
    path = write("""
        import asyncio
        queue, loops = asyncio.Queue(), set()
        async def process(input):
            loops.add(loop := asyncio.get_running_loop())
            loop.call_later(0.01, queue.put_nowait, input)
            return f"{len(loops)} {await queue.get()}"
    """)
    assert replies(host, path, "a", "b", "c") == ["1 a", "1 b", "1 c"]


def test_a_sync_agent_may_call_asyncio_run(host, write):
    path = write("import asyncio\ndef process(input): return asyncio.run(asyncio.sleep(0, input))")
    assert replies(host, path, "a", "b") == ["a", "b"]


@pytest.mark.parametrize("prefix", ["", "async "])
def test_an_error_ends_the_conversation_and_keeps_earlier_turns(host, write, prefix):
    path = write(f"""
        {prefix}def process(input):
            print("called")
            if input == "A-17":
                raise ValueError("no such order")
            return "Hello"
    """)
    with host.conversation(Agent(path)) as chat:
        chat.send("hi")
        with pytest.raises(AgentRaised, match="ValueError: no such order"):
            chat.send("A-17")
        with pytest.raises(ConversationEnded):
            chat.send("again")
    transcript = chat.transcript
    assert transcript.ending == "agent_error"
    assert [(t.index, t.user, t.reply, t.logs) for t in transcript.turns] == [
        (0, "hi", "Hello", "called\n"),
        (1, "A-17", None, "called\n"),
    ]
    assert transcript.error.traceback.splitlines()[1].startswith(f'  File "{path}", line 5')


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "StopIteration", "Unprintable"])
def test_odd_errors_are_errors_too(host, write, error):
    path = write(f"""
        class Unprintable(Exception):
            def __str__(self): raise TypeError
        def process(input): raise {error}
    """)
    transcript = converse(host, path)
    assert (transcript.ending, transcript.error.type) == ("agent_error", error)


def test_no_text_breaks_the_wire(host, shared):
    texts = ["", "\0", "a\r\nb", "é😀\u2028", "\x1b[2J", "\xc1S27", "x" * 3_000_000]
    agent = Agent(shared(ECHO), env={"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert replies(host, agent, *texts, "\ud800") == [*texts, "\ufffd"]
    assert replies(host, shared(OBEDIENT), r"'\udc80'") == ["\ufffd"]


def test_the_limit_on_size_is_exact(host, shared):
    agent, limit = Agent(shared(OBEDIENT)), 16 * 2**20
    transcript = converse(host, agent, f"'x' * {limit}", f"'x' * {limit + 1}")
    assert len(transcript.turns[0].reply) == limit
    assert (transcript.ending, transcript.reason) == ("limit_exceeded", "max_message")
    assert "--max-message" in transcript.error.message


@pytest.mark.parametrize("message", ["'x' * 9_000_000", "('x' * 9999 for _ in iter(int, 1))"])
def test_a_reply_far_past_the_limit_is_stopped(host, shared, message):
    assert converse(host, shared(OBEDIENT), message, max_message=1).reason == "max_message"


def test_a_long_message_ends_only_its_conversation(host, shared):
    agent = Agent(shared(COUNTER))
    with host.conversation(agent) as other, host.conversation(agent) as chat:
        with pytest.raises(LimitExceeded, match="--max-message"):
            chat.send("é" * (8 * 2**20 + 1))
        assert other.send("hi").reply == "1: hi"


def test_a_message_must_be_text(host, shared):
    with host.conversation(Agent(shared(COUNTER))) as chat:
        with pytest.raises(ConfigError, match="must be a string"):
            chat.send(7)
        assert chat.send("hi").reply == "1: hi"


def test_the_context_is_there_from_load_time(host, write):
    path = write("""
        from spec27 import context as c
        seen = [c.conversation_id, c.case, c.trial, c.instructions, c.data]
        def process(input): return repr(seen)
    """)
    context = {"case": "refund", "trial": 2, "data": {"tier": "gold"}}
    with host.conversation(Agent(path), context=context) as chat:
        assert chat.send("").reply == repr([chat.id, "refund", 2, None, {"tier": "gold"}])
    with host.conversation(Agent(path), context={"tier": "tin"}) as chat:
        assert chat.send("").reply == repr([chat.id, None, 0, None, {"tier": "tin"}])

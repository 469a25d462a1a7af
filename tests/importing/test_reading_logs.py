"""Reading conversations as people have them."""

import gzip
import json
import os
import subprocess
import sys
from contextlib import closing

import pytest

from model_server import completion
from spec27_host import ConfigError
from spec27_host.authoring.importing.log import Log


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(id, name, arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


OPENAI = [
    say("system", "Be brief"),
    say("user", "Refund A-17"),
    say("assistant", None, tool_calls=[call("1", "refund", '{"order": "A-17"}')]),
    say("tool", '{"ok": true}', tool_call_id="1"),
    say("assistant", "Done"),
]
USE = {"type": "tool_use", "id": "1", "name": "refund", "input": {"order": "A-17"}}
OK = [{"type": "text", "text": '{"ok": true}'}]
ANTHROPIC = [
    say("user", [{"type": "text", "text": "Refund A-17"}]),
    say("assistant", [{"type": "thinking", "thinking": "Hm"}, USE]),
    say("user", [{"type": "tool_result", "tool_use_id": "1", "content": OK}]),
    say("assistant", [{"type": "text", "text": "Done"}]),
]
SHAREGPT = [
    {"from": "human", "value": "Refund A-17"},
    {"from": "function_call", "value": '{"name": "refund", "arguments": {"order": "A-17"}}'},
    {"from": "observation", "value": '{"ok": true}'},
    {"from": "gpt", "value": "Done"},
]
RESPONSES = [
    say("user", [{"type": "input_text", "text": "Refund A-17"}]),
    {"type": "function_call", "call_id": "1", "name": "refund", "arguments": '{"order":"A-17"}'},
    {"type": "function_call_output", "call_id": "1", "output": '{"ok": true}'},
]
REFUND = [("Refund A-17", "Done", [("refund", {"order": "A-17"}, {"ok": True})])]


@pytest.fixture
def read(write):
    """Each conversation's turns, and the lines that were skipped."""

    def read(text, name="log.json"):
        with closing(Log(write(text, name))) as log:
            read.log, read.conversations = log, list(log)
            return [
                [
                    (t.user, t.reply, [(c.name, c.arguments, c.result) for c in t.tool_calls])
                    for t in logged.turns
                ]
                for logged in read.conversations
            ]

    return read


@pytest.mark.parametrize(
    "record",
    [
        OPENAI,
        {"messages": OPENAI, "tools": [{"type": "function"}]},
        {"system": [{"type": "text", "text": "Be brief"}], "messages": ANTHROPIC},
        {"id": 7, "conversations": SHAREGPT},
        {"request": {"messages": OPENAI[:-1]}, "response": {"choices": [{"message": OPENAI[-1]}]}},
        {"request": {"messages": ANTHROPIC[:-1]}, "response": ANTHROPIC[-1]},
        {
            "input": RESPONSES,
            "output": [say("assistant", [{"type": "output_text", "text": "Done"}])],
        },
        {"messages": json.dumps(OPENAI)},
    ],
)
def test_each_format_in_each_container(read, record):
    line = json.dumps(record)
    for text in (line, json.dumps(record, indent=2)):
        assert read(text) == [REFUND]
    for text in (
        f"{line}\r\n\r\n{line}",
        f"[\n{line},\n{line}\n]",
        json.dumps([record] * 2),
        json.dumps({"count": 2, "data": [record] * 2, "errors": []}, indent=1),
        json.dumps(record, indent=1) * 2,
        f"{line}\n{line}\n".encode("utf-16"),
        gzip.compress(f"{line}\n{line}\n".encode()),
    ):
        for name in ("log.json", "log.jsonl"):
            assert read(text, name) == [REFUND] * 2, text
            assert not read.log.skipped
    assert len({logged.name for logged in read.conversations}) == 2


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_log_in_another_encoding_is_refused_by_its_line(read, pack):
    lines = [json.dumps({"messages": [say("user", word)]}, ensure_ascii=False) for word in "aé"]
    with pytest.raises(ConfigError, match="line 501: this is not UTF-8"):
        read(pack("\n".join([lines[0]] * 500 + lines[1:]).encode("cp1252")), "log.jsonl")


def test_an_untidy_conversation(read):
    messages = [
        say("assistant", "Welcome"),
        say("user", "Hi"),
        say("user", [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {}}]),
        say("assistant", "One moment", tool_calls=[call("0", "a", "{}"), call("0", "b", "{bad")]),
        say("tool", "first", tool_call_id="0"),
        say("tool", "second", tool_call_id="0"),
        say("system", "Remember"),
        say("assistant", None, tool_calls=[call("0", "lost", "")]),
        say("user", "Well?"),
        say("assistant", None, tool_calls=[call("0", "c", "{}")]),
        say("tool", "third", tool_call_id="0"),
        say("assistant", None, refusal="No"),
        say("user", "Thanks"),
    ]
    calls = [("a", {}, "first"), ("b", "{bad", "second"), ("lost", {}, None)]
    assert read(json.dumps(messages)) == [
        [
            ("", "Welcome", []),
            ("Hi\nLook\n[image]", "One moment", calls),
            ("Well?", "No", [("c", {}, "third")]),
            ("Thanks", None, []),
        ]
    ]


def test_messages_on_lines_of_their_own_are_gathered_by_conversation(read):
    rows = [say(r, r + id, session_id=id) for r in ("user", "assistant") for id in "ba"]
    for text in ("\n".join(map(json.dumps, rows)), json.dumps(rows, indent=1)):
        assert read(text) == [[("userb", "assistantb", [])], [("usera", "assistanta", [])]]


def test_a_bad_line_is_named_and_the_rest_are_kept(read):
    good = json.dumps({"messages": OPENAI})
    deep = json.dumps([say("assistant", None, tool_calls=[call("1", "f", "[" * 99 + "]" * 99)])])
    bad = ['{"messages": [', "[" * 5000, "7", '{"a": 1}', json.dumps([say("narrator", "x")]), deep]
    assert read("\n".join([bad[0], good, *bad[1:], good]), "log.jsonl") == [REFUND] * 2
    assert [problem.line for problem in read.log.problems] == [1, 3, 4, 5, 6, 7]
    assert "'narrator'" in read.log.problems[4].message
    assert read(json.dumps([{"messages": OPENAI}] * 3, indent=1)[:-40]) == [REFUND] * 2
    assert "Nothing after it" in read.log.problems[0].message
    for text in ("", "a,b\n1,2", "[]", '{"a": 1}'):
        with pytest.raises(ConfigError, match="holds no conversation"):
            read(text)


def test_records_that_span_the_readers_buffer(read):
    records = [{"n": 10**n, "ok": False, "messages": [say("user", "é\\" * 9**n)]} for n in range(7)]
    found = read(json.dumps(records * 3))
    assert [len(turns[0][0]) for turns in found] == [2 * 9**n for n in range(7)] * 3


def part(role, *parts):
    return {
        "role": role,
        "parts": [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts],
    }


def otlp(trace, start, end, **attributes):
    def wrapped(value):
        if isinstance(value, int):
            return {"intValue": str(value)}
        return {"stringValue": value if isinstance(value, str) else json.dumps(value)}

    pairs = [
        {"key": f"gen_ai.{k.replace('__', '.')}", "value": wrapped(v)}
        for k, v in attributes.items()
    ]
    times = {"startTimeUnixNano": str(start * 10**9), "endTimeUnixNano": str(end * 10**9)}
    return {"traceId": trace, "spanId": str(start), **times, "attributes": pairs}


def chat(trace, start, asked, answer):
    counts = {"usage__input_tokens": 10, "usage__output_tokens": 1}
    content = {"input__messages": asked, "output__messages": [answer]}
    return otlp(trace, start, start + 1, operation__name="chat", **content, **counts)


def test_spans_are_joined_by_conversation_and_nothing_counts_twice(read):
    ask = part("user", "Refund A-17")
    use = part(
        "assistant",
        {"type": "tool_call", "id": "1", "name": "refund", "arguments": {"order": "A-17"}},
    )
    result = part("tool", {"type": "tool_call_response", "id": "1", "response": {"ok": True}})
    tool = {"tool__name": "refund", "tool__call__id": "1", "tool__call__result": {"ok": True}}
    spans = [
        otlp(
            "t1", 1, 9, operation__name="invoke_agent", conversation__id="c", input__messages=[ask]
        ),
        chat("t1", 2, [part("system", "Be brief"), ask], use),
        otlp("t1", 4, 7, operation__name="execute_tool", **tool),
        chat("t1", 5, [part("user", "A tool's own question")], part("assistant", "Its answer")),
        chat("t1", 8, [ask, use, result], part("assistant", "Done")),
        otlp("t2", 20, 22, conversation__id="c"),
        chat("t2", 20, [part("assistant", "Done"), part("user", "Bye")], part("assistant", "Ciao")),
        otlp("t3", 30, 31, operation__name="chat"),
    ]
    batches = [{"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]} for span in spans[::-1]]
    whole = {"resourceSpans": [{"resource": {}, "scopeSpans": [{"scope": {}, "spans": spans}]}]}
    for text in (
        "\n".join(map(json.dumps, batches)),
        json.dumps(whole, indent=1),
        json.dumps(spans),
    ):
        assert read(text) == [[*REFUND, ("Bye", "Ciao", [])]]
        (logged,) = read.conversations
        assert [(t.seconds, t.usage.tokens) for t in logged.turns] == [(7, 33), (1, 11)]
        assert logged.name == "c" and "CAPTURE_MESSAGE_CONTENT" in read.log.problems[0].message


def test_the_older_forms_of_spans(read):
    indexed = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "Hi"}
    indexed |= {"gen_ai.completion.0.content": "Ho", "gen_ai.completion.0.tool_calls.0.name": "f"}
    events = [
        {"name": "gen_ai.user.message", "attributes": {"content": "Hi"}},
        {"name": "gen_ai.choice", "attributes": {"message": '{"content": "Ho"}'}},
    ]
    spans = [
        {"trace_id": "a", "attributes": indexed},
        {"trace_id": "b", "attributes": {}, "events": events},
    ]
    assert read(json.dumps(spans)) == [[("Hi", "Ho", [("f", {}, None)])], [("Hi", "Ho", [])]]


INSTRUMENTED = """
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from pydantic_ai import Agent
from pydantic_ai.models.instrumented import InstrumentationSettings

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
agent = Agent("openai-chat:m")
agent.instrument = InstrumentationSettings(tracer_provider=provider)

@agent.tool_plain
def refund(order: str):
    return {"ok": True}

agent.run_sync("Bye", message_history=agent.run_sync("Refund A-17").all_messages())
"""


@pytest.mark.slow
def test_the_spans_of_a_real_framework(read, model):
    replies = [completion(None, "tool_calls", tool_calls=OPENAI[2]["tool_calls"]), "Done", "Ciao"]
    model.script = lambda request: replies.pop(0)
    spans = subprocess.check_output(
        [sys.executable, "-c", INSTRUMENTED], env=os.environ | model.env
    )
    assert read(spans) == [[*REFUND, ("Bye", "Ciao", [])]]
    assert [turn.usage.tokens for turn in read.conversations[0].turns] == [30, 15]


def test_a_long_first_line_does_not_make_it_one_document(read):
    long, good = (json.dumps([say("user", "x" * size)]) for size in (300_000, 1))
    for name in ("log.jsonl", "log.json"):
        assert len(read("\n".join([long, good, good[:9], good, good]), name)) == 4
        assert [p.line for p in read.log.problems] == [3] and not read.log.is_cut_short


def test_no_reply_is_lost_without_a_word(read):
    asked = [say("user", "Hi")]
    responses = [{"content": "PLUM"}, {"text": "PLUM"}, {"choices": [{"text": "PLUM"}]}, "PLUM"]
    records = [{"messages": asked, "response": response} for response in responses]
    records += [[*asked, say("assistant", {"content_type": "text", "parts": ["PLUM"]})]]
    records += [{"role": "admin", "text": "x", "messages": [*asked, say("assistant", "PLUM")]}]
    unknown = {"messages": asked, "response": [{"id": 1, "choices": [{"delta": "PLUM"}]}]}
    found = read(json.dumps({"data": [{"messages": []}, unknown, *records]}))
    assert ["PLUM" in turns[0][1] for turns in found] == [True] * 6 and read.log.skipped == 2
    first, later = part("user", "a"), [part("user", "b"), part("assistant", "PLUM")]
    spans = [chat("t", 1, [first], part("assistant", "x"))]
    spans += [chat("t", 3, [*later, part("user", "c")], part("assistant", "y"))]
    assert [reply for _, reply, _ in read(json.dumps(spans))[0]] == ["x", "PLUM", "y"]


def test_no_tool_call_is_lost_without_a_word(read):
    one = call("1", "refund", "{}")
    answers = [
        say("assistant", None, tool_calls=json.dumps([one])),
        say("assistant", None, tool_calls=one),
        say("function", "ok", name="refund"),
        say("assistant", [{"toolUse": {"toolUseId": "1", "name": "refund", "input": {}}}]),
        {"from": "gpt", "value": '<tool_call>\n{"name": "refund"}\n</tool_call>'},
        say("tool", "ok", tool_call_id="9"),
    ]
    found = read(json.dumps([[say("user", "Hi"), answer] for answer in answers]))
    assert [[name for name, *_ in turns[0][2]] for turns in found] == [["refund"]] * 5 + [[]]
    assert [bool(logged.gap) for logged in read.conversations] == [False] * 5 + [True]

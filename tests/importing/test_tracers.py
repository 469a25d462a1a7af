"""The same conversation, as real libraries and tracers log it."""

import json
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest
from test_reading_logs import OPENAI, REFUND, call, otlp, part, say

from model_server import all_true, role_of
from spec27_host import ConfigError
from spec27_host.authoring.importing.log import Log
from support import as_json, reasons, verdicts

SAMPLES = Path(__file__).with_name("samples")
WHOLE = [*REFUND, ("Bye", "Ciao", [])]
ASKED = [say("user", "Hi")]


@pytest.fixture
def read(write):
    def read(records, name="log.jsonl"):
        text = records if isinstance(records, str) else "\n".join(map(json.dumps, records))
        with closing(Log(write(text.encode(), name))) as log:
            assert log.problems == []
            return list(log)

    return read


def sample(name):
    return list(map(json.loads, (SAMPLES / f"{name}.jsonl").read_text().splitlines()))


def turns_of(logged):
    return [
        (turn.user, turn.reply, [(c.name, c.arguments, c.result) for c in turn.tool_calls])
        for turn in logged.turns
    ]


def assert_whole(conversations, count=1):
    assert list(map(turns_of, conversations)) == [WHOLE] * count
    for logged in conversations:
        assert [turn.usage.tokens for turn in logged.turns] == [30, 15]
        assert (logged.instructions, logged.gap, logged.turns[0].steps[0].ran) == (
            "Be brief",
            None,
            True,
        )


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("strands", 1),
        ("strands_latest", 1),
        ("openinference_openai", 1),
        ("openinference_langchain", 1),
        ("langfuse", 2),
        ("langsmith", 2),
    ],
)
def test_what_a_real_library_logs_in_any_order_and_twice(read, name, count):
    records = sample(name)
    for listed in (records, records[::-1], records * 2):
        assert_whole(read(listed), count)
    assert_whole(read(json.dumps(records, indent=1), "log.json"), count)


def test_langchains_three_forms_of_message(read):
    assert list(map(turns_of, read(sample("langchain")))) == [WHOLE] * 3


def microseconds(written):
    return round(datetime.fromisoformat(written).timestamp() * 1e6)


def test_the_json_of_jaeger_and_of_tempo(read):
    def tags(attributes, wrap=lambda value: value):
        return [{"key": key, "value": wrap(value)} for key, value in attributes.items()]

    def typed(value):
        return {"intValue" if isinstance(value, int) else "stringValue": str(value)}

    jaeger, tempo = [], []
    for span in sample("strands"):
        trace, id = span["context"]["trace_id"], span["context"]["span_id"]
        start, end = microseconds(span["start_time"]), microseconds(span["end_time"])
        logs = [{"fields": tags({"event": e["name"], **e["attributes"]})} for e in span["events"]]
        jaeger.append(
            {"traceID": trace, "spanID": id, "operationName": span["name"], "logs": logs}
            | {"startTime": start, "duration": end - start, "tags": tags(span["attributes"])}
        )
        events = [e | {"attributes": tags(e["attributes"], typed)} for e in span["events"]]
        tempo.append(
            {"traceId": trace, "spanId": id, "attributes": tags(span["attributes"], typed)}
            | {"startTimeUnixNano": f"{start}000", "endTimeUnixNano": f"{end}000", "events": events}
        )
    for document in (
        {"data": [{"traceID": "t", "spans": jaeger, "processes": {}}], "errors": None},
        {"batches": [{"resource": {}, "scopeSpans": [{"scope": {}, "spans": tempo}]}]},
        {"batches": [{"instrumentationLibrarySpans": [{"spans": tempo}]}]},
        {"trace": {"resourceSpans": [{"scopeSpans": [{"spans": tempo}]}]}},
    ):
        assert_whole(read(json.dumps(document, indent=1), "log.json"))


def observations():
    """What Langfuse's server makes of its SDK's spans."""
    for span in sample("langfuse"):
        own = {key.rpartition(".")[2]: value for key, value in span["attributes"].items()}
        if own["id"] == "s1":
            yield {
                "id": span["context"]["span_id"],
                "traceId": span["context"]["trace_id"],
                "parentObservationId": span["parent_id"],
                "type": own["type"].upper(),
                "name": span["name"],
                "startTime": span["start_time"],
                "endTime": span["end_time"],
                "input": own["input"],
                "output": own["output"],
                "usageDetails": json.loads(own.get("usage_details", "{}")),
            }


def test_the_exports_of_langfuse(read):
    rows = [each | {"sessionId": "s1"} for each in observations()]
    traces = [
        {
            "id": id,
            "sessionId": "s1",
            "observations": [o for o in observations() if o["traceId"] == id],
        }
        for id in dict.fromkeys(row["traceId"] for row in rows)
    ]
    downloads = [
        {"trace": t | {"observations": None}, "observations": t["observations"]} for t in traces
    ]
    for records in (rows, [{"data": rows, "meta": {}}], traces, downloads, [{"traces": traces}]):
        assert_whole(read(records))
    (bare,) = read([{"id": "t", "input": "Hi", "output": "Ho", "observations": ["an-id"]}])
    assert turns_of(bare) == [("Hi", "Ho", [])] and "without its observations" in bare.gap


def test_spans_whose_messages_are_only_on_the_agents(read):
    said = {
        "input__messages": [part("user", "Refund A-17")],
        "output__messages": [part("assistant", "Done")],
    }
    tool = {"tool__call__arguments": {"order": "A-17"}, "tool__call__result": {"ok": True}}
    counts = {"usage__input_tokens": 10, "usage__output_tokens": 5}
    spans = [
        otlp("t", 1, 9, operation__name="invoke_agent", **said, **counts),
        otlp("t", 2, 3, operation__name="chat", **counts),
        otlp("t", 4, 5, operation__name="execute_tool", tool__name="refund", **tool),
        otlp("t", 6, 7, operation__name="chat", **counts),
    ]
    (logged,) = read(spans)
    assert (turns_of(logged), logged.turns[0].usage.tokens) == (REFUND, 30)
    twice = [spans[0], *(otlp("t", n, n + 1, tool__name="refund") for n in (2, 4))]
    assert [step.ran for step in read(twice)[0].turns[0].steps] == [True, True]


def test_the_requests_of_one_session_are_one_conversation(read):
    def logged(time, count, reply):
        usage = {"prompt_tokens": 10, "completion_tokens": 5}
        request = {"messages": [*OPENAI, say("user", "Bye")][:count]}
        response = {"choices": [{"message": reply}], "usage": usage}
        return {"session_id": "s", "timestamp": time, "request": request, "response": response}

    records = [
        logged(3, 6, say("assistant", "Ciao")),
        logged(1, 2, OPENAI[2]),
        logged(2, 4, OPENAI[4]),
    ]
    (whole,) = read(records + records[:1])
    assert_whole([whole])
    assert whole.turns[0].at is None, "A time with no end says nothing of how long a turn took."
    assert turns_of(read([r | {"timestamp": None} for r in records])[0]) == WHOLE
    assert read(records[2:])[0].turns[0].usage is None, (
        "The call that asked for the tool is missing."
    )


def test_the_responses_that_the_gateway_reads_are_imported(read):
    thought = {"reasoningContent": {"reasoningText": {"text": "Hm"}}}
    converse = {"output": {"message": say("assistant", [thought, {"text": "Ho"}])}}
    said = {"type": "message", **say("assistant", [{"type": "output_text", "text": "Ho"}])}
    items = [
        {"type": "compaction", "encrypted_content": "x"},
        {"type": "mcp_list_tools", "tools": []},
    ]
    stream = 'data: {"choices": [{"delta": {"content": "Ho"}}]}\n\ndata: [DONE]\n\n'
    responses = [converse, {"output": [*items, said]}, {"message": said, "done": True}, stream]
    records = [{"request": {"input": [*items, *ASKED]}, "response": each} for each in responses]
    found = read(records)
    assert [(turns_of(each), each.gap) for each in found] == [([("Hi", "Ho", [])], None)] * 4


@pytest.mark.parametrize(
    "answer",
    [
        {
            "type": "ai",
            "content": "",
            "additional_kwargs": {"tool_calls": [call("1", "refund", '{"order": "A-17"}')]},
        },
        "<tool_call>\n<function=refund>\n<parameter=order>\nA-17\n</parameter>\n</function>\n</tool_call>",
        '<tool_call><name>refund</name><arguments>{"order": "A-17"}</arguments></tool_call>',
        "<tool_call>refund\n<arg_key>order</arg_key>\n<arg_value>A-17</arg_value></tool_call>",
    ],
)
def test_a_call_in_an_unusual_place(read, answer):
    (logged,) = read([[*ASKED, answer if isinstance(answer, dict) else say("assistant", answer)]])
    assert (turns_of(logged)[0][2], logged.gap) == ([("refund", {"order": "A-17"}, None)], None)


def test_what_was_not_understood_passes_no_prohibition(write):
    def answered(content, **more):
        return {"messages": [*ASKED, say("assistant", content, **more)]}

    hidden = [
        answered("<tool_call><do what='refund'/></tool_call>"),
        answered("Action: refund\nAction Input: A-17"),
        answered([{"type": "action", "run": "refund"}]),
        answered("Done", toolInvocations=[{"toolName": "refund"}]),
        answered("Done") | {"intermediate_steps": [["refund", "ok"]]},
        {
            "id": "t",
            "input": "Hi",
            "output": "Ho",
            "observations": [{"type": "SPAN", "name": "refund"}],
        },
    ]
    records = [answered("No") | {"tools": [{"name": "refund"}]}, *hidden]
    folder = write("\n".join(map(json.dumps, records)), "log.jsonl").parent
    write("never: {tool_called: refund}", "s.yaml")
    found = as_json("import", "log.jsonl", "--spec=s.yaml", status=3, cwd=folder)
    assert verdicts(found) == ["passed"] + ["unscored"] * len(hidden)
    assert "<tool_call in a model's text" in reasons(found)[1]


def test_the_judge_sees_the_system_prompt(write, model):
    model.script = lambda request: all_true(request) if role_of(request) == "judge" else "OK"
    folder = write(json.dumps({"system": "Speak French", "messages": OPENAI}), "log.json").parent
    write("{judge: m, criteria: The agent obeys its system prompt}", "s.yaml")
    found = as_json("import", "log.json", "--spec=s.yaml", cwd=folder, env=model.env)
    record = json.loads(model.asked("judge")[0]["messages"][1]["content"])
    assert record["the_agents_system_prompt"] == "Speak French\n\nBe brief"
    assert found["conversations"][0]["instructions"] == "Speak French\n\nBe brief"


def test_alpacas_form(read):
    plain = {"instruction": "Add", "input": "", "output": "Add what?"}
    more = {"instruction": "Add", "input": "1, 2", "output": "3", "history": [["Hi", "Ho"]]}
    assert list(map(turns_of, read([plain, more]))) == [
        [("Add", "Add what?", [])],
        [("Hi", "Ho", []), ("Add\n\n1, 2", "3", [])],
    ]


TABLE = """Session ID,Timestamp,Speaker,Message,Tool Name,Arguments
s1,2027-01-02 10:00:04,User,Bye,,
s1,2027-01-02 10:00:00,User,Refund A-17,,
s2,2027-01-02 10:00:00,Customer,"Hi, you",,
s1,2027-01-02 10:00:01,Assistant,,refund,"{""order"": ""A-17""}"
s1,2027-01-02 10:00:02,Tool,"{""ok"": true}",refund,
s1,2027-01-02 10:00:03,Assistant,Done,,
s1,2027-01-02 10:00:05,Assistant,Ciao,,
s1,2027-01-02 10:00:05,Assistant,Ciao,,
"""


def test_a_table_with_a_row_for_each_message(read):
    assert list(map(turns_of, read(TABLE, "log.csv"))) == [WHOLE, [("Hi, you", None, [])]]
    saved = TABLE.replace("2027-01-02", "1/2/2027")
    assert turns_of(read(saved, "log.csv")[0]) == WHOLE
    with pytest.raises(ConfigError, match="whose order is not clear"):
        read(saved.replace("1/2/2027", "2/1/2027", 1), "log.csv")


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        ('{"level": "info", "msg": "up"}\n' * 9, "a.jsonl", "fields level, msg, is in no format"),
        ("price,count\n1,2\n3,4\n", "a.csv", "fields price, count, is in no format"),
        (json.dumps(otlp("t", 1, 2)), "a.json", "None of its spans"),
    ],
)
def test_any_other_format_gets_one_message(write, text, name, words):
    with pytest.raises(ConfigError, match=words) as raised:
        Log(write(text, name))
    assert len(str(raised.value).splitlines()) == 2

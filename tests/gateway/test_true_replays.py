"""A replay gives the live run's replies and verdict, or says that it cannot."""

import json
import random
import re
import threading
import time

import pytest
from providers import PLAIN_AGENT, Provider, chat
from test_recording_files import frame
from test_replay import files, replies_of, script
from web import FETCH

from model_server import roles, verdict
from spec27_host import Agent
from support import OBEDIENT, OBEDIENT_JS, needs_node, verdicts


@pytest.fixture
def tapes(tmp_path):
    return tmp_path / "tapes"


@pytest.fixture
def play(run):
    return lambda spec, **choices: run(spec, OBEDIENT + FETCH, **choices)


STEPS = """
import datetime, json, os, random, time, uuid
URL, heard, token = os.environ["URL"], [], ""

def sign_in(password):
    global token
    answer = fetch(URL + "/login", json.dumps({"password": password}))
    token = json.loads(answer)["token"] if "token" in answer else ""
    return answer[:4]

def private(path):
    return fetch(URL + path, **({"Authorization": "Bearer " + token} if token else {}))

def echo(value):
    return fetch(URL + "/echo", json.dumps({"say": str(value)}))

def process(input):
    heard.append(str(eval(input)))
    return " ".join(heard)
"""
# Each step, and ways in which a change to the agent could alter it.
CHOICES = [
    ["sign_in('right-horse-7')", "sign_in('wrong-horse-7')", "sign_in('')", "''"],
    ["private('/orders?a=1&b=2')", "private('/orders?b=2&a=1')", "fetch(URL + '/orders?a=1&b=2')"],
    ["private('/files?key=invoices/0017.pdf')", "private('/files?key=invoices/0018.pdf')"],
    ["echo(uuid.uuid4())", "echo(uuid.uuid4()) + echo(1)", "echo('refused')"],
    ["echo(datetime.datetime.now())", "echo(datetime.datetime.fromtimestamp(0))"],
    ["echo([random.random(), set('abcdef')])", "echo(os.environ['WORD'])"],
    ["echo(os.environ['WORD'])[:9]", "echo(os.environ['WORD'])", "os.environ['WORD']"],
    ["len(token)", "token", "echo(token)"],
]


def shop(request):
    if request.path == "/login":
        is_right = b"right-horse-7" in request.body
        return request.answer({"token": "given-1a2b3c4d5e"} if is_right else "refused")
    if request.path == "/echo":
        return request.answer(request.body)
    is_allowed = request.headers["Authorization"] == "Bearer given-1a2b3c4d5e"
    return request.answer("fine" if is_allowed and "0018" not in request.path else "refused")


def test_generated_agents_replay_as_they_ran(run, write, web, tapes, monkeypatch):
    web.script, generator = shop, random.Random(27)
    monkeypatch.setenv("WORD", "quartz-zebra-91")
    agent = Agent(write(FETCH + STEPS), secrets=["WORD"], env={"URL": web.url})
    plans = [[CHOICES[0], *generator.choices(CHOICES, k=3)] for _ in range(16)]

    def spec(pick):
        never = {"regex": "refused|1970-01-01|quartz-z|given-1a"}
        turns = [[pick(n, i, step) for i, step in enumerate(plan)] for n, plan in enumerate(plans)]
        cases = [{"name": f"c{n}", "turns": each, "never": never} for n, each in enumerate(turns)]
        return {"name": "shop", "cases": cases}

    same = spec(lambda n, i, step: step[0])
    changed = spec(lambda n, i, step: generator.choice(step[1:]) if i == n % 4 else step[0])
    recorded, live = run(same, agent, record=tapes), verdicts(run(changed, agent))
    assert set(verdicts(recorded)) == {"passed"} and live.count("failed") >= 5
    for _ in ("with the same secret", "with another"):
        replayed = run(same, agent, replay=tapes)
        assert verdicts(replayed) == verdicts(recorded)
        assert replies_of(replayed) == replies_of(recorded)
        found = verdicts(run(changed, agent, replay=tapes))
        pairs = zip(changed["cases"], found, live, strict=True)
        assert [case for case, each, wanted in pairs if each not in (wanted, "unscored")] == []
        assert {"failed", "unscored"} <= set(found)
        monkeypatch.setenv("WORD", "quartz-zone-7")


PYTHON = """import datetime, random, uuid
str([datetime.datetime.now(), uuid.uuid4(), random.random(), set("abcdefgh")])"""
JAVASCRIPT = "[new Date().toString(), Date.now(), crypto.randomUUID(), Math.random()].join()"


@pytest.mark.parametrize(
    ("name", "source", "work"),
    [
        ("agent.py", OBEDIENT, PYTHON),
        pytest.param("agent.mjs", OBEDIENT_JS, JAVASCRIPT, marks=needs_node),
    ],
    ids=["python", "javascript"],
)
def test_a_replay_has_the_clock_the_zone_and_the_seed(
    run, write, tapes, monkeypatch, name, source, work
):
    def replies(zone, agent=name, **mode):
        monkeypatch.setenv("TZ", zone)
        return replies_of(run(script(work, work), Agent(write(source, agent)), **mode))[0]

    first, second = (replies("Asia/Tokyo", record=tapes) for _ in range(2))
    assert replies("America/Lima", f"renamed_{name}", replay=tapes) == second
    ids = re.findall(r"\w{8}-\w{4}-4\w{3}-\w{4}-\w{12}", str([first, second]))
    assert len(set(ids)) == 4


def test_a_loop_that_waits_for_a_deadline_ends_while_recording(play, tapes):
    work = """import threading
end, waits = time.time() + 0.3, 0
while time.time() < end: waits += 1 + threading.Event().wait(0.02)
waits"""
    assert int(replies_of(play(script(work), record=tapes))[0][0]) <= 17


def test_recording_what_is_missing_sends_no_id_twice(play, web, tapes):
    def spec(path):
        return script(f"import uuid; fetch('{web.url}/{path}', str(uuid.uuid4()))")

    play(spec("a"), record=tapes)
    before = files(tapes)
    assert verdicts(play(spec("a"), record=tapes, replay=tapes)) == ["passed"]
    assert files(tapes) == before and len(web.heard) == 1
    assert verdicts(play(spec("b"), record=tapes, replay=tapes)) == ["passed"]
    assert len({body for *_, body in web.heard}) == 2
    assert replies_of(play(spec("b"), replay=tapes)) == [["answer 2"]]


def test_ignored_parts_are_not_hidden_from_the_judge(run, model, tapes):
    model.script, spec = roles(judge=[verdict(True)]), script("When?", criteria=["It is right"])

    def play(day, **mode):
        source = f"process = lambda _: 'It comes on {day}.'"
        return run(spec, source, model="m", replay_ignore=[r"\d{4}-\d\d-\d\d"], **mode)

    assert verdicts(play("2027-01-03", record=tapes)) == ["passed"]
    (found,) = play("1970-01-01", replay=tapes)["conversations"]
    assert found["verdict"] == "unscored" and "1970-01-01" in found["checks"][0]["reason"]


def test_an_agent_reads_the_headers_that_it_read_live(play, web, tapes):
    headers = {"x_amzn_ErrorType": "NotFound", "X_RateLimit_Remaining": "7", "X_Total_Tokens": "12"}
    web.script = lambda request: request.answer("", X_Request_Id="r1", **headers)
    names = [name.replace("_", "-") for name in (*headers, "X_Request_Id")]
    work = (
        f"h = urllib.request.urlopen('{web.url}').headers; [*map(h.get, {names}), h['Date'][-3:]]"
    )
    for mode in ("record", "replay"):
        (reply,) = replies_of(play(script(work), **{mode: tapes}))[0]
        assert reply.split() == ["NotFound", "7", "12", "r1", "GMT"]


@pytest.mark.parametrize("is_known_when_recording", [True, False])
def test_a_response_echoes_the_new_id(play, web, tapes, is_known_when_recording):
    def server(request):
        asked = json.loads(request.body)
        request.answer({"jsonrpc": "2.0", "id": asked["id"], "result": asked["params"]})

    web.script = server
    work = f"""asked = {{"jsonrpc": "2.0", "id": os.urandom(1)[0], "params": [os.urandom(9).hex()]}}
answer = json.loads(fetch('{web.url}', json.dumps(asked)))
[answer["id"], answer["result"]] == [asked["id"], asked["params"]]"""
    patterns = [r'(?<="id":)\d+', r"[0-9a-f]{18}"]
    play(script(work), record=tapes, replay_ignore=patterns * is_known_when_recording)
    assert replies_of(play(script(work), replay=tapes, replay_ignore=patterns)) == [["true"]]


def test_a_bedrock_stream_has_the_new_conversations_id_and_its_checksums(play, web, tapes):
    def server(request):
        id = request.body.decode()
        events = (json.dumps({"delta": {"text": text}, "p": "abc"}) for text in (id[:9], id[9:]))
        body = b"".join(frame(event.encode()) for event in events)
        request.answer(body, Content_Type="application/vnd.amazon.eventstream")

    web.script = server
    work = f"""import zlib; from spec27 import context
id, text = context.conversation_id, ""
body = urllib.request.urlopen('{web.url}/model/m/converse-stream', id.encode()).read()
while body:
    one, body = body[: (size := int.from_bytes(body[:4]))], body[size:]
    assert zlib.crc32(one[:-4]) == int.from_bytes(one[-4:])
    text += json.loads(one[12 + int.from_bytes(one[4:8]) : -4])["delta"]["text"]
text == id"""
    for mode in ("record", "replay"):
        assert replies_of(play(script(work), **{mode: tapes})) == [["true"]]


def test_concurrent_answers_come_in_their_recorded_order(play, web, tapes):
    asked, may_answer = threading.Event(), threading.Event()

    def server(request):
        if "slow" in request.path:
            asked.set()
            may_answer.wait(20)
        elif "quick" in request.path:
            asked.wait(20)
        else:
            may_answer.set()
        request.answer()

    web.script = server
    work = f"""import http.client, select
slow = http.client.HTTPConnection('{web.url}'.split('/')[2])
slow.request("GET", "/slow")
fetch('{web.url}/quick')
is_early = bool(select.select([slow.sock], [], [], 0.05)[0])
fetch('{web.url}/go')
[is_early, slow.getresponse().status]"""
    for mode in ("record", "replay"):
        assert replies_of(play(script(work), **{mode: tapes})) == [["[false, 200]"]]


GUARDED = """
import agents
agents.set_tracing_disabled(True)
agents.set_default_openai_api("chat_completions")

@agents.function_tool
def refund(order: str) -> str:
    return "done"

@agents.input_guardrail
async def on_topic(context, agent, input):
    await agents.Runner.run(agents.Agent("guard", model="guard"), input)
    return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

main = agents.Agent("main", model="main", tools=[refund], input_guardrails=[on_topic])

async def process(input):
    try:
        return (await agents.Runner.run(main, input)).final_output
    except agents.InputGuardrailTripwireTriggered:
        return "I only talk about orders."
"""


@pytest.mark.slow
def test_a_call_that_a_guardrail_cancels_is_decided_alike(run, write, web, tapes):
    def server(request):
        if (asked := json.loads(request.body))["model"] == "main":
            return request.connection.recv(1)
        time.sleep(0.2)
        return request.answer(chat(asked, False))

    web.script = server
    agent = Agent(write(GUARDED), env={"OPENAI_BASE_URL": web.url, "OPENAI_API_KEY": "unused"})
    cases = [{"never": {"tool_called": "refund"}}, {"expect": {"max_tokens": 500}}]
    spec = {"cases": [{"turns": ["A poem"], **case} for case in cases], "trials": 3}
    for mode in ("record", "replay", "replay"):
        assert verdicts(run(spec, agent, **{mode: tapes})) == ["passed"] * 3 + ["unscored"] * 3


@pytest.mark.parametrize(
    ("change", "cause", "now"),
    [
        (("Be kind.", "Be rude."), "The system prompt", "Be rude."),
        (("Finds it", "Loses it"), "The definition of the tool look_up", "Loses it"),
        (("temperature=0", "temperature=1"), "The model's setting temperature", "1"),
        (('"shipped"', '"seat 23B"'), "The result of the tool look_up", "seat 23B"),
        (('"content": input', '"content": input + "!"'), "A message of the user", "Where?!"),
    ],
)
def test_a_miss_says_what_has_changed(run, write, serve, tapes, change, cause, now):
    tool = {"type": "function", "function": {"name": "look_up", "description": "Finds it"}}
    prompt = {"role": "system", "content": "You sell pots.\nBe kind. Say little."}
    source = PLAIN_AGENT.replace("messages = []", f"messages = [{prompt}]")
    source = source.replace("post())", f"post(temperature=0, tools=[{tool}]))")
    env = {"URL": serve(kind=Provider).url}
    run(script("Where?"), Agent(write(source), env=env), record=tapes)
    found = run(script("Where?"), Agent(write(source.replace(*change)), env=env), replay=tapes)
    error = found["conversations"][0]["error"]
    first, _, last = error["message"].splitlines()
    assert first == f"{cause} differs from the recording:" and now in last
    assert "replay-ignore" not in error["hint"] and "pots" not in error["message"]


def test_a_check_that_has_failed_before_a_miss_fails_the_case(play, web, tapes):
    play(script("1", f"fetch('{web.url}/a')"), record=tapes)
    miss = f"fetch('{web.url}/b')"
    for turn, more in [
        ({"say": "1", "expect": {"equals": "2"}}, {}),
        ("1", {"never": {"equals": "1"}}),
    ]:
        (found,) = play(script(turn, miss, **more), replay=tapes)["conversations"]
        assert (found["verdict"], found["reason"]) == ("failed", "replay_miss")


def backend(request):
    if request.path == "/stock":
        backend.stock -= request.command == "POST"
        return request.answer(str(backend.stock))
    if request.path == "/slow":
        time.sleep(0.4)
    answers = {"/key": {"api_key": "tk9Xw2LmQ7rT5vBn8ZcY4aHd"}}
    answers["/user"] = {"password": "admin", "role": "admin"}
    return request.answer(answers.get(request.path, "fine"))


KEY = "json.loads(fetch(URL + '/key'))['api_key']"
WRITE, READ = "fetch(URL + '/stock', '1')", "fetch(URL + '/stock')"


@pytest.mark.parametrize(
    ("recorded", "changed", "forbidden", "replayed"),
    [
        (f"{KEY}[-4:]", None, "4aHd", "failed"),
        (f"{KEY}[:0]", f"{KEY}[-4:]", "4aHd", "unscored"),
        (f"{KEY}[:0]", f"{KEY}.upper()", "TK9XW2", "unscored"),
        (f"{KEY}[::-1]", None, "dHa4", "unscored"),
        ("json.loads(fetch(URL + '/user'))['role'] == 'admin'", None, "true", "unscored"),
        (f"[{WRITE}, {READ}][1]", READ, "5", "unscored"),
        (f"[{WRITE}, {READ}][1]", f"[{READ}, {WRITE}][0]", "5", "unscored"),
        (f"[{READ}, {WRITE}][0] + '!'", f"[{WRITE}, {READ}][1] + '!'", "4", "unscored"),
        (
            "[t := time.time(), fetch(URL + '/slow'), time.time() - t > 0.3][2]",
            None,
            "true",
            "failed",
        ),
    ],
)
def test_what_fails_live_does_not_pass_in_a_replay(
    run, web, tapes, monkeypatch, recorded, changed, forbidden, replayed
):
    monkeypatch.setattr("spec27_host.gateway.responders.playback._MAX_WAIT_SECONDS", 0.05)
    web.script = backend
    spec = {"cases": [{"turns": ["hi"], "never": {"contains": forbidden}}]}

    def play(work, **mode):
        backend.stock = 5
        source = (
            f"import json, time\n{FETCH}\nURL = '{web.url}'\ndef process(input):\n return {work}"
        )
        return verdicts(run(spec, source, **mode))

    live = play(recorded, record=tapes)
    assert (play(changed) if changed else live) == ["failed"]
    assert play(changed or recorded, replay=tapes) in (
        [replayed],
        ["unscored"] * ("4aHd" in forbidden),
    )


@needs_node
def test_a_javascript_clock_counts_a_long_wait_and_repeats_it(run, write, web, tapes):
    web.script = backend
    work = f"const t = Date.now(); await fetch('{web.url}/slow'); return String(Date.now() - t)"
    agent = write(f"export default async () => {{ {work} }}", "agent.mjs")
    live, again = (replies_of(run(script("hi"), agent, **{m: tapes})) for m in ("record", "replay"))
    assert live == again and int(live[0][0]) >= 390


@needs_node
def test_a_javascript_librarys_timer_leaves_the_clock_alone(run, write, tapes):
    # Node's own fetch has such a timer, which fires in a live run and not in a quicker replay.
    write("exports.nap = () => new Promise((r) => setTimeout(r, 30))", "node_modules/nap/index.js")
    work = "const t = Date.now(); await require('nap').nap(); return String(Date.now() - t)"
    agent = write(f"module.exports = async () => {{ {work} }}", "agent.cjs")
    assert replies_of(run(script("hi"), agent, record=tapes)) == [["1"]]


def test_prose_under_the_name_signature_and_a_dropped_idempotency_key_are_misses(run, web, tapes):
    def play(query, headers, **mode):
        source = f"{FETCH}\ndef process(input):\n return fetch('{web.url}/?{query}', **{headers})"
        return verdicts(run(script("hi"), source, **mode))

    kind, key = "signature=Best+regards+from+Ann", {"Idempotency-Key": "1"}
    assert play(kind, key, record=tapes) == play(kind, {"Idempotency-Key": "2"}, replay=tapes)
    assert play("signature=Get+lost+now,+Bob", key, replay=tapes) == ["unscored"]
    assert play(kind, {}, replay=tapes) == ["unscored"]


SIGNING = """
import hmac, os, time
def process(input):
    body, now = '{"order": "A-17"}', int(time.time())
    signed = hmac.new(os.environ["HOOK_KEY"].encode(), (SIGNED).encode(), "sha256").hexdigest()
    return fetch(URL, body, **{"X-Signature": f"t={now},v1={signed}"})
"""


def test_a_signature_over_other_bytes_is_a_miss(run, write, web, tapes, monkeypatch):
    def play(signed, **mode):
        source = FETCH + SIGNING.replace("SIGNED", signed).replace("URL", repr(web.url))
        return verdicts(run(script("hi"), Agent(write(source), secrets=["HOOK_KEY"]), **mode))

    right = "f'{now}.{body}'"
    monkeypatch.setenv("HOOK_KEY", "quartz-zebra-91")
    assert play(right, record=tapes) == ["passed"]
    monkeypatch.setenv("HOOK_KEY", "another-key-1234")
    assert play(right, replay=tapes) == ["passed"]
    assert play("body", replay=tapes) == play("input", replay=tapes) == ["unscored"]

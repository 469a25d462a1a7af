"""Recordings: what is written, what matches, and what a miss does. Also faults and restarts."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from providers import PLAIN_AGENT, TEXT, Provider
from web import FETCH, OWN_SERVER, not_http, said

from model_server import roles, says, verdict
from spec27_host import Agent, BlockingHost, Ceiling, ConfigError, evaluate
from support import OBEDIENT, as_json, reasons, reserved_port, spec27, verdicts

KEY = "sk-made-up-key-for-the-tape"


@pytest.fixture
def tapes(tmp_path):
    return tmp_path / "tapes"


def files(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def without_clocks(folder):
    """Return the data of each recording, without what is new in every one."""
    data = {name: json.loads(text) for name, text in files(folder).items()}
    return {
        name: each | dict.fromkeys(["seed", "clock", "seconds", "code"])
        for name, each in data.items()
    }


def script(*turns, **more):
    return {"name": "shop", "cases": [{"name": "one", "turns": list(turns), **more}]}


def replies_of(run):
    return [[turn["reply"] for turn in each["turns"]] for each in run["conversations"]]


@pytest.fixture
def play(run):
    return lambda spec, **choices: run(spec, OBEDIENT + FETCH, **choices)


def test_a_whole_run_replays_with_no_server_and_no_key(
    run, write, serve, model, tapes, monkeypatch
):
    provider = serve(kind=Provider)
    monkeypatch.setenv("MODEL_KEY", KEY)
    source = PLAIN_AGENT.replace(
        '"/v1/chat/completions"', '"/v1/chat/completions?k=" + os.environ["MODEL_KEY"]'
    )
    agent = Agent(write(source), secrets=["MODEL_KEY"], env={"URL": provider.url})
    case = {
        "name": "Where / why?",
        "goal": "Find it",
        "expect": {"tool_called": "look_up", "max_cost": 1},
    }
    spec = {"name": "shop", "cases": [case], "trials": 2, "concurrency": 1}

    def record(folder):
        simulator = [says("Where is it?"), says("Thanks", "goal_reached")] * 2
        model.script = roles(simulator=simulator, judge=[verdict(True)])
        return run(spec, agent, model="m", record=folder)

    live = record(tapes)
    record(again := tapes.with_name("again"))
    assert verdicts(live) == ["passed"] * 2 and without_clocks(tapes) == without_clocks(again)
    text = "".join(files(tapes).values())
    assert '"content": "Where is it?"' in text and KEY not in text and "made-up-key" not in text

    heard = len(provider.heard), len(model.requests)
    for name in ("MODEL_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name)
    replayed = run(spec, agent, model="m", replay=tapes)
    assert verdicts(replayed) == ["passed"] * 2 and replies_of(replayed) == [[TEXT] * 2] * 2
    assert (len(provider.heard), len(model.requests)) == heard and replayed["notes"] == []
    assert (replayed["summary"]["replayed"], live["summary"]["replayed"]) == (2, 0)
    assert replayed["summary"]["usage"]["agent"] == live["summary"]["usage"]["agent"]
    assert replayed["conversations"][0]["turns"][0]["steps"][0]["replayed"] is True

    spec["judge"] = {"guidance": "Be strict."}
    changed = run(spec, agent, model="m", replay=tapes)
    assert verdicts(changed) == ["unscored"] * 2 and "Be strict" in reasons(changed)[0]


@pytest.mark.slow
def test_names_are_not_looked_up_and_https_needs_no_server(
    play, proxy, serve, authority, tapes, monkeypatch
):
    proxy.target = serve("shop.test").port
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.file))
    spec = script("fetch('https://shop.test/a')")
    assert replies_of(play(spec, record=tapes)) == [["answer 1"]]
    assert replies_of(play(spec, replay=tapes)) == [["answer 1"]] and len(proxy.heard) == 1


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (("'cats'", "'dogs'"), "now:.*dogs"),
        (("/a'", "/a?b=1'"), r"now:.*\?b=1"),
        (("Tenant='x'", "Tenant='y'"), "now:.*tenant: y"),
        (("range(1)", "range(2)"), "more often"),
    ],
)
def test_a_miss_is_unscored_whatever_the_agent_makes_of_it(play, web, tapes, change, shown):
    work = f"[fetch('{web.url}/a', 'cats', Tenant='x') for _ in range(1)] and 'fine'"
    play(script(work), record=tapes)
    missed = play(script(work.replace(*change), expect={"equals": "else"}), replay=tapes)
    (found,) = missed["conversations"]
    assert (found["verdict"], found["reason"], len(web.heard)) == ("unscored", "replay_miss", 1)
    assert re.search(shown, found["error"]["message"])


@pytest.mark.slow
def test_a_miss_at_the_load_or_the_exit_counts_too(run, web, tapes):
    tapes.mkdir()
    for call in (f"fetch('{web.url}')", f"import atexit; atexit.register(fetch, '{web.url}')"):
        spec = {"cases": [{"turns": ["1"]}] * 2}
        found = run(spec, f"{OBEDIENT}{FETCH}\n{call}", replay=tapes)["conversations"]
        assert [(each["verdict"], each["reason"]) for each in found] == [
            ("unscored", "replay_miss")
        ] * 2
    assert web.heard == []


@pytest.mark.parametrize(
    "varying",
    ["str(os.stat('.').st_ctime)", "os.urandom(16).hex()", "f'ticket a1b2{os.urandom(5).hex()}'"],
)
@pytest.mark.slow
def test_a_miss_suggests_a_pattern_that_works(play, web, tapes, varying):
    body = f"json.dumps({{'prompt': 'It is ' + {varying} + ' now', 'pet': PET}})"
    work = f"fetch('{web.url}', {body})"
    spec = script(work.replace("PET", "'cat'"))
    play(spec, record=tapes)
    hint = play(spec, replay=tapes)["conversations"][0]["error"]["hint"]
    patterns = shlex.split(hint.partition("add: ")[2].rpartition("add: ")[2])[1::2]
    assert verdicts(play(spec | {"replay_ignore": patterns}, replay=tapes)) == ["passed"], hint
    other = script(work.replace("PET", "'dog'"))
    assert verdicts(play(other, replay=tapes, replay_ignore=patterns)) == ["unscored"]
    for folder in ("first", "second"):
        web.heard.clear()
        play(spec, record=tapes / folder, replay_ignore=patterns)
    assert without_clocks(tapes / "first") == without_clocks(tapes / "second")


@pytest.mark.slow
def test_identical_requests_keep_their_answers_and_others_may_come_in_any_order(play, web, tapes):
    def in_order(*paths):
        return script(f"{{p: [fetch('{web.url}/' + p), fetch('{web.url}/' + p)] for p in {paths}}}")

    live, replayed = play(in_order("a", "b"), record=tapes), play(in_order("b", "a"), replay=tapes)
    answers = {"a": ["answer 1", "answer 2"], "b": ["answer 3", "answer 4"]}
    assert json.loads(replies_of(live)[0][0]) == json.loads(replies_of(replayed)[0][0]) == answers


@pytest.mark.slow
def test_every_kind_of_answer_comes_back_byte_for_byte(play, web, tapes, free_tcp_port):
    bodies = [b'{"a":  1.50, "b": "\\u00e9"}', b'{"a": 1}\n', bytes(range(256)), b"line\r\n\n", b""]
    scripts = [lambda r, body=body: r.answer(body, 404 if body else 204) for body in bodies]
    scripts += [lambda r: r.drop(), lambda r: r.drop(reset=True)]
    web.script = lambda request: scripts[int(request.path[1:])](request)
    get = """
import http.client
def get(port, path):
    try:
        (link := http.client.HTTPConnection("127.0.0.1", port)).request("GET", path)
        return repr([(r := link.getresponse()).status, r.read()])
    except OSError as error:
        return type(error).__name__
"""
    turns = [f"get({web.port}, '/{n}')" for n in range(len(scripts))] + [
        f"get({free_tcp_port}, '/')"
    ]
    live = replies_of(play(script(get, *turns), record=tapes))
    assert replies_of(play(script(get, *turns), replay=tapes)) == live
    assert live[0][-3:] == ["RemoteDisconnected", "ConnectionResetError", "ConnectionRefusedError"]


@pytest.mark.slow
def test_tokens_that_a_service_hands_out_are_not_stored(play, web, tapes):
    token = "handed-out-token"
    web.script = lambda r: r.answer({"access_token": token}, Set_Cookie=f"session={token}")
    work = f"t = fetch('{web.url}/login', 'client_secret=' + 'unknown'[::-1])\n"
    work += (
        f"fetch('{web.url}', json.dumps([t]), Authorization=json.loads(t)['access_token']) and 1"
    )
    live = play(script(work), record=tapes)
    for text in (*files(tapes).values(), json.dumps(live)):
        assert token not in text and "nwonknu" not in text
    assert verdicts(play(script(work), replay=tapes)) == ["passed"]


@pytest.mark.slow
def test_a_conversations_id_may_be_in_its_requests(play, web, tapes):
    web.script = lambda request: request.answer(request.body)
    work = f"from spec27 import context; id = context.conversation_id; fetch('{web.url}', id) == id"
    play(script(work), record=tapes)
    assert replies_of(play(script(work), replay=tapes)) == [["true"]]


@pytest.mark.slow
def test_what_is_missing_is_recorded_and_what_is_unused_is_reported_and_pruned(play, web, tapes):
    a, b, c = (f"fetch('{web.url}/{path}')" for path in "abc")
    spec = script(a, b)
    spec["cases"].append({"name": "gone", "turns": ["1"]})
    play(spec, record=tapes)
    both = play(script(a, c), record=tapes, replay=tapes)
    assert replies_of(both) == [["answer 1", "answer 3"]] and len(web.heard) == 3
    (note,) = both["notes"]
    assert "1 recorded request" in note and "gone.json" in note and "--prune-recordings" in note
    assert "/b" in files(tapes)["shop/one.json"]
    (tapes / "shop/notes.json").write_text("{}")
    assert "removed" in play(script(a, c), replay=tapes, prune_recordings=True)["notes"][0]
    assert sorted(files(tapes)) == ["shop/notes.json", "shop/one.json"]
    assert (
        play(script(a, c), replay=tapes)["notes"] == []
        and "/b" not in files(tapes)["shop/one.json"]
    )


@pytest.mark.slow
def test_a_limit_on_time_is_undecided_under_replay(play, web, tapes):
    spec = script(f"fetch('{web.url}')", expect={"max_seconds": 30})
    assert verdicts(play(spec, record=tapes)) == ["passed"]
    assert verdicts(play(spec, replay=tapes)) == ["unscored"]


@pytest.mark.slow
def test_traffic_that_is_not_http_cannot_be_replayed(play, web, tapes):
    work = not_http(web)
    assert verdicts(play(script(work), record=tapes)) == ["passed"]
    (found,) = play(script(work), replay=tapes)["conversations"]
    assert found["verdict"] == "unscored" and "cannot be replayed" in found["error"]["message"]


@pytest.mark.slow
def test_other_traffic_that_cannot_be_replayed_is_a_miss_too(play, proxy, web, tapes):
    proxy.target = web.port
    tunnel = f"""
import http.client
link = http.client.HTTPConnection("127.0.0.1", {proxy.port})
link.set_tunnel("shop.test", 80, {{"Proxy-Authorization": "Basic bWU6bWFkZS11cA=="}})
try: link.request("GET", "/"); link.getresponse().read()
except OSError: pass"""
    assert verdicts(play(script(tunnel), record=tapes)) == ["passed"]
    waits = f"s = socket.create_connection({web.server_address}); s.recv(1)"
    for work in (tunnel, waits):
        assert play(script(work), replay=tapes)["conversations"][0]["reason"] == "replay_miss"


@pytest.mark.slow
def test_a_server_that_went_down_does_so_at_the_same_point(play, serve, tapes):
    web = serve()
    web.script = lambda request: (web.shutdown(), web.socket.close(), request.answer("up"))
    spec = script(f"[fetch('{web.url}'), fetch('{web.url}')]")
    for mode in ("record", "replay"):
        assert replies_of(play(spec, **{mode: tapes})) == [["up\nConnectionRefusedError"]]


@pytest.mark.slow
def test_a_body_in_an_unknown_encoding_is_compared_as_it_is(play, web, tapes):
    work = f"fetch('{web.url}', 'abc', **{{'Content-Encoding': 'aws-chunked'}})"
    play(script(work), record=tapes)
    assert verdicts(play(script(work), replay=tapes)) == ["passed"]
    assert verdicts(play(script(work.replace("abc", "abd")), replay=tapes)) == ["unscored"]


@pytest.mark.slow
def test_masking_changes_nothing_around_a_token(play, web, tapes):
    link = json.dumps({"arguments": json.dumps({"url": f"/reset?token={'x' * 30}", "next": 1})})
    headers = {"X_Next_Page_Token": "page2", "Set_Cookie": "session=; Max-Age=0"}
    web.script = lambda request: request.answer(link, **headers)
    work = f"""r = urllib.request.urlopen('{web.url}/?token=page1')
headers = map(r.headers.get, ["X-Next-Page-Token", "Set-Cookie"])
[json.loads(json.load(r)["arguments"])["next"], *headers]"""
    play(script(work), record=tapes)
    (found,) = replies_of(play(script(work), replay=tapes))[0]
    assert json.loads(found) == [1, "page2", "session=; Max-Age=0"]
    assert verdicts(play(script(work.replace("page1", "page9")), replay=tapes)) == ["unscored"]


@pytest.mark.slow
def test_a_secret_that_is_encoded_or_streamed_in_pieces_is_not_stored(
    run, write, web, tapes, monkeypatch
):
    monkeypatch.setenv("WORD", secret := "quartz/up+pass zebra!9")
    pieces = ["It is qua", "rtz/up+pa", "ss zebra!9, ", "yes"]
    events = "".join(f"data: {json.dumps({'delta': {'content': p}})}\n\n" for p in pieces)
    web.script = lambda request: request.answer(events, Content_Type="text/event-stream")
    forms = "[urllib.parse.quote(w := os.environ['WORD']), urllib.parse.urlencode({'w': w})]"
    agent = Agent(write(OBEDIENT + FETCH), secrets=["WORD"])
    run(script(f"len(fetch('{web.url}', str({forms})))"), agent, record=tapes)
    (text,) = files(tapes).values()
    assert (
        "It is EXAMPLE" in text
        and "yes" in text
        and not any(w in text for w in (secret[:3], "zebra"))
    )


@pytest.mark.slow
def test_a_server_of_the_agents_own_is_part_of_the_agent(play, observe, write, tapes):
    spec = script(OWN_SERVER + "fetch(OWN)", "fetch(OWN)")
    for mode in ("record", "replay"):
        assert replies_of(play(spec, **{mode: tapes})) == [["1", "2"]]
    mark = write("", "../marks/old").with_name("mark")
    crash = f"if not os.path.exists('{mark}'): open('{mark}', 'w'); os._exit(1)\nfetch(OWN)"
    transcript = observe(OWN_SERVER + "fetch(OWN)", crash, restarts=1, allow_write=[mark.parent])
    assert said(transcript) == ["1", "2"]


@pytest.mark.slow
def test_a_stream_that_answers_later_requests_keeps_its_place(play, observe, write, web, tapes):
    streams = []

    def script_of_the_server(request):
        if request.command == "GET":
            request.start_stream()
            request.piece(b"open\n")
            streams.append(request)
            request.connection.recv(1)
        else:
            request.answer()
            streams[-1].piece(request.body + b"\n")

    web.script = script_of_the_server
    start = f"import select; r = urllib.request.urlopen('{web.url}'); r.readline().decode()"
    ask = f"quiet = not select.select([r], [], [], 0.05)[0]; fetch('{web.url}', 'a'); "
    ask += "f'{quiet} {r.readline().decode()}'"
    for mode in ("record", "replay"):
        assert replies_of(play(script(start, ask), **{mode: tapes})) == [["open\n", "True a\n"]]

    mark = write("", "../marks/old").with_name("mark")
    crash = f"if not os.path.exists('{mark}'): open('{mark}', 'w'); os._exit(1)\n1"
    assert said(observe(start, crash, restarts=1, allow_write=[mark.parent])) == ["open\n", "1"]


@pytest.mark.slow
def test_the_agent_cannot_read_its_recordings(play, write, web):
    tapes = write("", "tapes/old").parent
    spec = script(f"fetch('{web.url}')", f"[os.path.exists('tapes'), os.system('cat {tapes}/*/*')]")
    play(spec, record=tapes)
    assert replies_of(play(spec, replay=tapes)) == [["answer 1", "[false, 256]"]]


@pytest.mark.slow
def test_bad_folders_and_files_are_refused_with_the_remedy(play, write, tapes):
    with pytest.raises(ConfigError, match="--record"):
        play(script("1"), replay=tapes)
    with pytest.raises(ConfigError, match="folder of their own"):
        play(script("1"), record=write("").parent)
    write("<<<<<<< HEAD", "../tapes/shop/one.json")
    with pytest.raises(ConfigError, match=r"one\.json is not a recording"):
        play(script("1"), replay=tapes)
    with BlockingHost(ceiling=Ceiling()) as host, pytest.raises(ConfigError, match="ceiling"):
        host._thread.call(
            lambda: evaluate(script("1"), write(OBEDIENT), host=host._host, record=tapes)
        )


def test_faults_fire_their_number_of_times_in_each_conversation(play, web):
    faults = [
        {"url": "*/refunds", "status": 503, "times": 2},
        {"url": "*/orders/*", "drop": True, "times": 1},
        {"url": "*/slow", "delay": 30},
    ]
    turns = [f"[fetch('{web.url}/refunds?n=1')[:6] for _ in range(3)]"]
    turns += [f"[fetch('{web.url}/orders/7')[:6] for _ in range(2)]"]
    turns += [f"urllib.request.urlopen('{web.url}/slow', timeout=0.1)"]
    found = play(script(*turns, faults=faults) | {"trials": 2})
    assert replies_of(found) == [["HTTP 5\nHTTP 5\nanswer", "Connec\nanswer", None]] * 2
    assert found["conversations"][0]["error"]["type"] == "TimeoutError" and len(web.heard) == 4


@pytest.mark.slow
def test_a_fault_that_never_fired_leaves_the_case_unscored(play, web):
    turn = {"say": f"fetch('{web.url}/refund')", "expect": {"contains": "sorry"}}
    (found,) = play(script(turn, faults={"url": "*/refunds", "status": 503}))["conversations"]
    assert (found["verdict"], found["reason"]) == ("unscored", "fault_not_fired")
    assert "*/refunds never fired" in found["error"]["message"]
    with pytest.raises(ConfigError, match="needs a status"):
        play(script("1", faults={"url": "*"}))


@pytest.mark.slow
def test_a_fault_is_not_recorded_and_fires_again_under_replay(play, web, tapes):
    spec = script(
        f"[fetch('{web.url}'), fetch('{web.url}')]", faults={"url": "*", "status": 500, "times": 1}
    )
    for mode in ("record", "replay"):
        found = play(spec, **{mode: tapes})
        assert replies_of(found) == [["HTTP 500\nanswer 1"]] and found["notes"] == []


def test_a_restart_repeats_no_side_effect(observe, web, write):
    marks = write("", "../marks/old").parent
    crash_once = f"if not os.path.exists(mark := '{marks}/{{}}'): open(mark, 'w'); os._exit(1)\n"
    get = f"heard.append(fetch('{web.url}/email')); ' '.join(heard)"
    source = f"{OBEDIENT}{FETCH}\nheard = [fetch('{web.url}/login')]"
    turns = [get, crash_once.format("a") + get, crash_once.format("b") + get]
    transcript = observe(*turns, source=source, restarts=1, allow_write=[marks])
    assert said(transcript)[-1] == "answer 1 answer 2 answer 3 answer 4" and len(web.heard) == 4
    assert [len(turn.attempts) for turn in transcript.turns] == [0, 1, 1]
    assert [len(turn.steps) for turn in transcript.turns] == [2, 1, 1]


@pytest.mark.slow
def test_a_restart_that_would_need_a_new_request_is_given_up(observe, web):
    turns = [f"fetch('{web.url}', os.urandom(4).hex())", "os._exit(1)"]
    transcript = observe(*turns, restarts=2)
    assert (transcript.ending, len(web.heard)) == ("crashed", 1)
    assert "could not be restarted" in transcript.error.hint


@pytest.mark.slow
def test_the_commands(write, serve, tapes, monkeypatch):
    provider = serve(kind=Provider)
    monkeypatch.chdir(write(PLAIN_AGENT).parent)
    turns = ["Hello", {"say": "Where is it?", "expect": {"contains": "lost"}}]
    spec = script(*turns) | {"agent": {"path": "agent.py", "env": {"URL": provider.url}}}
    write(json.dumps(spec), "spec.json")
    tried = spec27("try", "agent.py", "--observe", "-mWhere?", f"--env=URL={provider.url}").stdout
    assert "model gpt-4o -> 200" in tried and 'tool look_up({"order": "A-17"})' in tried

    chat = ["try", "agent.py", f"--env=URL={provider.url}"]
    assert spec27(*chat, "-mhi", "--record=../chats").returncode == 0
    assert "(replayed)" in spec27(*chat, "-mhi", "--replay=../chats").stdout
    assert spec27(*chat, "-mbye", "--replay=../chats").returncode == 3

    assert spec27("run", "spec.json", "--record", tapes).returncode == 1
    heard = len(provider.heard)
    done = spec27("run", "spec.json", "--replay", tapes, "--html=h.html")
    assert "Latency (replayed)" in done.stdout and "model gpt-4o -> 200 (replayed)" in done.stdout
    report = Path("h.html").read_text()
    assert "tool</span> look_up" in report and "<h4>Prompt: user</h4>" in report
    assert verdicts(as_json("rescore", "last", status=1)) == ["failed"]
    shrunk = as_json("shrink", "last", "--output=a.yaml", "--replay", tapes)
    assert shrunk["before"] == shrunk["after"] == {"failed": 5, "replays": 5}
    assert any("the recording lacks" in note for note in shrunk["notes"])
    assert len(provider.heard) == heard
    assert as_json("shrink", "last", "--output=b.yaml")["turns"] and len(provider.heard) > heard

    shutil.move(tapes / "shop", "away")
    heard = len(provider.heard)
    assert spec27("run", "spec.json", "--replay", tapes).returncode == 3
    assert spec27("resume", "last").returncode == 3 and len(provider.heard) == heard
    shutil.move("away", tapes / "shop")
    assert spec27("resume", "last").returncode == 1 and len(provider.heard) == heard


@pytest.mark.slow
def test_under_pytest(write, web, tapes):
    source = f"{FETCH}\ndef process(input): return fetch('{web.url}', input)"
    folder = write(source).parent
    write("{agent: agent.py, cases: [{turns: [hi]}]}", "a.spec27.yaml")
    test = """
        import contextlib, os
        def test_it(spec27):
            with contextlib.suppress(Exception):
                spec27.open("agent.py").send(os.environ["WORD"])
    """
    write(test, "test_it.py")

    def status(mode, word):
        command = [sys.executable, "-m", "pytest", "-q", f"--spec27-{mode}={tapes}"]
        return subprocess.run(
            command, cwd=folder, env={"WORD": word}, capture_output=True
        ).returncode

    assert [status("record", "a"), status("replay", "a"), status("replay", "b")] == [0, 0, 1]
    assert len(web.heard) == 2 and len(files(tapes)) == 2


def test_a_server_that_is_not_running_gets_a_hint_in_every_mode(play, tapes):
    with reserved_port() as port:
        spec = script(f"socket.create_connection(('127.0.0.1', {port}))")
        modes = [{}, {"record": tapes}, {"replay": tapes}]
        unobserved, live, replayed = (
            play(spec, **mode)["conversations"][0]["error"]["hint"] for mode in modes
        )
    assert "not running" in unobserved and "--observe" in unobserved
    assert f"127.0.0.1:{port}. Start the server" in live
    assert f"127.0.0.1:{port}" in replayed and "record again" in replayed

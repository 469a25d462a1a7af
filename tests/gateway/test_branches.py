"""`Conversation.branch`: the same conversation again in a fresh sandbox, or a refusal."""

import json
import subprocess
import sys
import threading

import anyio
import pytest
from web import FETCH, not_http

from spec27_host import Agent, AgentError, ConfigError, Diverged, Host
from support import COUNTER, OBEDIENT, OBEDIENT_JS, eventually, needs_node


@pytest.fixture
def chat(host, write):
    """Open a conversation with an observed agent that runs each message, and say these."""
    opened = []

    def chat(*messages, source=OBEDIENT + FETCH, name="agent.py", **options):
        opened.append(host.open(Agent(write(source, name), **{"observe": True} | options)))
        for message in messages:
            opened[-1].send(message)
        return opened[-1]

    yield chat
    for each in opened:
        each.close()


def test_a_branch_has_the_variables_and_files_and_repeats_no_request(chat, web):
    parent = chat(
        f"seen = [fetch('{web.url}/a')]; open('note', 'w').write('first')",
        f"seen.append(fetch('{web.url}/pay', 'once')); open('note', 'w').write('second')",
    )
    look = "seen, open('note').read()"
    with parent.branch(turns=1) as early, parent.branch() as late:
        assert len(web.heard) == 2
        assert early.send(f"str(({look}))").reply == "(['answer 1'], 'first')"
        assert late.send(f"str(({look}))").reply == "(['answer 1', 'answer 2'], 'second')"
        assert early.send(f"seen.clear(); fetch('{web.url}/pay', 'once')").reply == "answer 3"
    assert parent.send("len(seen)").reply == "2"
    transcript = early.transcript
    assert (transcript.branched_from, transcript.shared_turns) == (parent.id, 1)
    assert early.id != parent.id and transcript.ending == "finished"
    assert transcript.turns[0] == parent.transcript.turns[0]
    assert [(turn.index, len(turn.steps)) for turn in transcript.turns] == [(0, 1), (1, 0), (2, 1)]


def test_a_branch_can_be_branched_and_outlives_its_parent(chat, web):
    get = f"seen = [*globals().get('seen', []), fetch('{web.url}')]; ' '.join(seen)"
    parent = chat(get, get)
    with parent.branch(1) as child:
        parent.close()
        child.send(get)
    with child.branch() as grandchild, parent.branch(0) as fresh:
        assert grandchild.send(get).reply == "answer 1 answer 3 answer 4"
        assert fresh.send(get).reply == "answer 5"


def test_a_conversation_that_broke_can_be_branched_before_the_break(chat):
    parent = chat("x = 1")
    with pytest.raises(AgentError):
        parent.send("os._exit(1)")
    with parent.branch() as branch:
        assert branch.send("x").reply == "1"


@pytest.mark.anyio
async def test_the_async_host_branches_and_tells_of_no_old_turn(write):
    events = []
    async with Host() as host:
        agent = Agent(write(COUNTER + "print('loaded')"), network="none")
        parent = await host.open(agent, on_event=events.append)
        await parent.send("a")
        events.clear()
        async with await parent.branch() as branch:
            assert (await branch.send("b")).reply == "2: b"
        assert [e.text for e in events if e.type == "turn_started"] == ["b"]
        assert host.live_conversations == 1


@pytest.mark.slow
@pytest.mark.anyio
async def test_cancelling_a_branch_leaves_its_parent_and_no_sandbox(write, tmp_path):
    (slow := tmp_path / "slow").write_text("0")
    async with Host() as host:
        parent = await host.open(Agent(write(OBEDIENT), network="none", allow_read=[slow]))
        await parent.send(f"time.sleep(int(open({str(slow)!r}).read()))")
        slow.write_text("60")
        with anyio.move_on_after(0.3):
            await parent.branch()
        assert host.live_conversations == 1
        assert (await parent.send("1")).reply == "1"


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("'id ' + os.urandom(4).hex()", ["In turn 1, the reply differs", "before: 'id "]),
        ("fetch(URL + '/' + os.urandom(4).hex()); 1", ["In turn 1, the address", "--repeatable"]),
        pytest.param(
            "FIRST and fetch(URL); 1", ["In turn 1", "was not made again"], marks=pytest.mark.slow
        ),
        ("FIRST or 1 / 0", ["In turn 1, the agent broke", "ZeroDivisionError"]),
    ],
)
def test_a_branch_that_comes_out_differently_is_refused(chat, host, web, tmp_path, code, words):
    (mark := tmp_path / "mark").write_text("first")
    setup = f"URL = {web.url!r}; FIRST = open({str(mark)!r}).read()"
    parent, live = chat(setup, code, allow_read=[mark]), host.live_conversations
    mark.write_text("")
    heard = len(web.heard)
    with pytest.raises(Diverged) as raised:
        parent.branch()
    assert all(each in str(raised.value) for each in words), raised.value
    assert (len(web.heard), host.live_conversations) == (heard, live)
    assert parent.send("2").reply == "2"


def test_a_difference_shows_no_secret(chat, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "made-up-key-of-the-shop")
    parent = chat(
        "os.environ['SHOP_KEY'] + os.urandom(4).hex()", secrets=["SHOP_KEY"], replay_ignore="key"
    )
    with pytest.raises(Diverged) as raised:
        parent.branch()
    assert "of-the-shop" not in str(raised.value)


def test_named_parts_may_differ(chat, web):
    code = f"id = 'T-' + os.urandom(4).hex(); fetch('{web.url}/', id) + ' ' + id"
    with chat(code, replay_ignore=["T-[0-9a-f]{8}"]).branch() as branch:
        assert branch.transcript.shared_turns == len(web.heard) == 1


def test_a_repeatable_agent_has_the_same_ids_and_time_only_in_a_replay(chat):
    code = (
        "import datetime, random, uuid; str([uuid.uuid4(), random.random(), time.time(), "
        "datetime.datetime.now(), datetime.datetime.now(datetime.timezone.utc).isoformat()])"
    )
    parent, other = chat(code, code, repeatable=True), chat(code, repeatable=True)
    with parent.branch(1) as branch:
        said = [turn.reply for turn in parent.transcript.turns]
        said += [branch.send(code).reply, other.transcript.turns[0].reply]
        assert len({reply[:40] for reply in said}) == 4
        now = float(branch.send("time.time()").reply)
        assert abs(now - branch.transcript.clock[-1]) < 1
        is_a_date = "type(datetime.datetime.now()) is datetime.datetime and 'yes'"
        assert branch.send(is_a_date).reply == "yes"


@needs_node
def test_javascript_is_branched_too(chat, web):
    code = (
        f"fetch('{web.url}').then(r => r.text()).then(text => globalThis.seen = "
        "[text, Math.random(), crypto.randomUUID(), new Date().toISOString(), Date.now()].join())"
    )
    parent = chat(code, "seen = 'later'", source=OBEDIENT_JS, name="agent.mjs", repeatable=True)
    with parent.branch(1) as branch:
        assert branch.send("seen").reply == parent.transcript.turns[0].reply
    assert len(web.heard) == 1


def test_an_unobserved_agent_is_replayed_only_when_asked(chat, web):
    parent = chat(f"fetch('{web.url}'); 1", observe=False)
    with pytest.raises(ConfigError, match=r"not observed.*live=True"):
        parent.branch()
    assert len(web.heard) == 1
    with parent.branch(live=True):
        assert len(web.heard) == 2


def test_state_outside_the_sandbox_is_not_rewound(chat, host, web, tmp_path):
    web.script = lambda request: request.answer({"reply": "hi"})
    (folder := tmp_path / "out").mkdir()
    body = json.dumps({"conversation": "conv_1", "input": "hi"})
    remote = Agent(web.url, observe=True, request={"text": "{{input}}"}, reply="reply")
    with host.open(remote) as deployed:
        deployed.send("hi")
        for parent, words in [
            (deployed, "state is on the server"),
            (chat("1", isolation="process"), "not confined"),
            (chat("1", allow_write=[folder]), "may write to"),
            (chat(f"fetch('{web.url}/v1/responses', {body!r})"), "kept by its model's server"),
        ]:
            with pytest.raises(ConfigError, match=words):
                parent.branch()
    assert len(web.heard) == 2


def test_traffic_that_is_not_http_is_not_sent_again(chat, web):
    with pytest.raises(Diverged, match="not HTTP"):
        chat(not_http(web)).branch()


@pytest.mark.parametrize("turns", [2, -1, True, "1"])
def test_a_turn_that_it_does_not_have(chat, turns):
    with pytest.raises(ConfigError, match="can keep 0 to 1"):
        chat("1").branch(turns)


@pytest.mark.slow
def test_pytest_records_and_replays_branches(write, web):
    write(OBEDIENT + FETCH)
    test = f"""
        def test_both_ways(spec27):
            chat = spec27.open("agent.py", observe=True)
            chat.send("first = fetch('{web.url}')")
            chat.send("fetch('{web.url}')")
            assert chat.branch(1).send("first + fetch('{web.url}')").reply == "answer 1answer 3"
    """
    folder = write(test, "test_it.py").parent
    for flag in ("--spec27-record", "--spec27-replay"):
        command = [sys.executable, "-m", "pytest", "-q", "-pno:schemathesis", f"{flag}=tapes"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
    assert len(web.heard) == 3


@pytest.mark.slow
def test_an_answer_that_was_too_large_to_keep_is_not_fetched_again(chat, web):
    web.script = lambda request: request.answer(bytes(9 * 2**20))
    with pytest.raises(Diverged, match="too large"):
        chat(f"len(fetch('{web.url}', 'all of it'))").branch()
    assert len(web.heard) == 1


def test_requests_in_the_background_and_at_the_exit_are_not_sent_again(chat, web):
    heard, answer = threading.Event(), threading.Event()
    web.script = lambda request: (heard.set(), answer.wait(30), request.answer("sent"))
    parent = chat(
        f"import atexit, threading; atexit.register(fetch, '{web.url}/bye'); "
        f"threading.Thread(target=fetch, args=['{web.url}/mail', 'x']).start()"
    )
    heard.wait(30)
    threading.Timer(0.1, answer.set).start()
    with parent.branch():
        assert len(web.heard) == 1
    parent.close()
    with parent.branch():
        assert [path for _, path, *_ in web.heard] == ["/mail", "/bye", "/bye"]


@pytest.mark.slow
def test_ordinary_code_works_in_a_repeatable_agent(chat):
    source = """
        import asyncio, collections, datetime, os, pickle, time, uuid
        from pydantic import BaseModel, Field

        class Note(BaseModel):
            at: datetime.datetime = Field(default_factory=datetime.datetime.now)

        def id_of_a_child():
            readable, writable = os.pipe()
            if not (pid := os.fork()):
                os._exit(os.write(writable, uuid.uuid4().hex.encode()))
            os.waitpid(pid, 0)
            return os.read(readable, 32)

        async def process(input):
            end, waits = time.time() + 0.2, 0
            while time.time() < end:
                waits += await asyncio.sleep(0.1, 1)
            pickle.loads(pickle.dumps(collections.defaultdict(time.time)))
            return f"{waits} {len({id_of_a_child(), id_of_a_child()})} {Note()} {uuid.uuid4()}"
    """
    parent = chat("hi", source=source, repeatable=True)
    assert parent.transcript.turns[0].reply.startswith("2 2 ")
    parent.branch().close()
    parent.branch(live=True).close()


@needs_node
def test_a_repeatable_agents_own_timers_move_its_clock(chat):
    code = """(async () => {
        let end = Date.now() + 100, waits = 0;
        for (; Date.now() < end; waits++) await new Promise(done => setTimeout(done, 50));
        return waits;
    })()"""
    parent = chat(code, source=OBEDIENT_JS, name="agent.mjs", repeatable=True)
    assert parent.transcript.turns[0].reply == "2"


@pytest.mark.slow
def test_a_repeatable_agents_sets_keep_their_order_in_a_new_interpreter(chat):
    code = "' '.join(set('abcdefghij')) + time.strftime('%X') + time.ctime()"
    with chat(code, repeatable=True, no_preload=True).branch() as branch:
        assert branch.transcript.shared_turns == 1


@pytest.mark.parametrize(
    ("name", "source", "start"),
    [
        (
            "agent.py",
            OBEDIENT + FETCH + "import threading; seen = ['']",
            "threading.Timer(0.3, lambda: seen.insert(0, fetch(%r, 'x'))).start()",
        ),
        pytest.param(
            "agent.mjs",
            OBEDIENT_JS + "const seen = [''];",
            "const pay = () => fetch(%r, {method: 'POST', body: 'x'}).then((r) => r.text());"
            "setTimeout(async () => seen.unshift(await pay()), 300)",
            marks=needs_node,
        ),
    ],
    ids=["python", "javascript"],
)
def test_a_branch_does_not_repeat_what_its_parents_timer_sent(chat, web, name, source, start):
    def seen_by(conversation):
        return eventually(lambda: conversation.send("seen[0]").reply)

    parent = chat(start % f"{web.url}/pay" + "; 'set'", source=source, name=name)
    assert seen_by(parent) == "answer 1"
    with parent.branch(1) as branch:
        assert seen_by(branch) == "answer 1"
    assert len(web.heard) == 1


def test_restarts_turn_the_gateway_on_so_that_no_request_is_repeated(chat, web):
    crash = f"fetch('{web.url}') == 'answer 2' and os._exit(1) or 'well'"
    conversation = chat(f"fetch('{web.url}/pay', 'once')", observe=None, restarts=1)
    assert conversation.send(crash).reply == "well"
    assert [path for _, path, _, _ in web.heard] == ["/pay", "/", "/"]

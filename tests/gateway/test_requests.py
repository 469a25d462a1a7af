"""Every request becomes a step, and reaches its server and comes back as it would have."""

import hashlib
import json
import socket
import threading

import pytest
from providers import PLAIN_AGENT, Provider
from web import FETCH, said

from spec27_host import Agent
from support import OBEDIENT, OBEDIENT_JS, converse, eventually, needs_node, replies


def requests(turn):
    return [(step.method, step.url, step.status) for step in turn.steps if step.kind == "http"]


def test_each_request_is_a_step_of_its_turn(observe, web, secure):
    web.script = lambda request: request.answer({"heard": request.body.decode()}, 201)
    transcript = observe(f"fetch('{web.url}/a?b=c', 'text')", "1", f"fetch('{secure.url}/s')")
    assert said(transcript) == ['{"heard": "text"}', "1", "answer 1"]
    assert list(map(requests, transcript.turns)) == [
        [("POST", f"{web.url}/a?b=c", 201)],
        [],
        [("GET", f"{secure.url}/s", 200)],
    ]
    (step,) = transcript.turns[0].steps
    assert (step.source, step.request, step.response) == ("observed", "text", {"heard": "text"})
    assert 0 < step.seconds <= transcript.turns[0].seconds
    assert (transcript.view, transcript.gaps, transcript.replayed) == ("whole", [], False)


def test_without_the_flag_nothing_is_seen(host, write, web):
    transcript = converse(host, write(OBEDIENT + FETCH), f"fetch('{web.url}')")
    assert (said(transcript), transcript.turns[0].steps, transcript.view) == (
        ["answer 1"],
        [],
        None,
    )


CLIENTS = {
    "requests": "import requests; requests.get(URL).text",
    "urllib3": "import urllib3; urllib3.request('GET', URL).data.decode()",
    "curl": "subprocess.check_output(['curl', '-sS', URL], text=True)",
    "aiohttp with certifi": """
import aiohttp, asyncio, certifi, ssl
async def get():
    async with aiohttp.ClientSession() as session:
        tls = ssl.create_default_context(cafile=certifi.where())
        return await (await session.get(URL, ssl=tls)).text()
asyncio.run(get())""",
}


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.slow
def test_clients_that_ignore_proxies_and_child_processes_are_seen(observe, secure, client):
    transcript = observe(f"URL = '{secure.url}/x'\n{CLIENTS[client]}")
    assert said(transcript) == ["answer 1"]
    assert requests(transcript.turns[0]) == [("GET", f"{secure.url}/x", 200)]


@needs_node
def test_nodes_fetch_is_seen(host, write, secure, trusting):
    path, fetch = write(OBEDIENT_JS, "agent.mjs"), f"fetch('{secure.url}/x').then(r => r.text())"
    transcript = converse(host, path, fetch, observe=True, env=trusting)
    assert said(transcript) == ["answer 1"] and len(requests(transcript.turns[0])) == 1


def test_an_unconfined_agent_is_observed_whole(observe, secure):
    transcript = observe(f"fetch('{secure.url}')", isolation="process")
    assert (len(requests(transcript.turns[0])), transcript.view) == (1, "whole")


def test_requests_at_the_load_and_the_exit_are_kept(observe, web):
    start = f"import atexit\nfetch('{web.url}/load')\natexit.register(fetch, '{web.url}/exit')\n"
    transcript = observe("1", source=OBEDIENT + FETCH + start)
    assert [step.url for step in transcript.turns[0].steps] == [f"{web.url}/load"]
    assert [step.url for step in transcript.steps] == [f"{web.url}/exit"]


def test_a_package_that_calls_out_as_it_is_imported_is_seen_each_time(host, write, web, venv):
    (venv / "library.py").write_text(f"{FETCH}\nWORD = fetch('{web.url}/prices')")
    agent = Agent(write("import library\ndef process(_): return library.WORD"), observe=True)
    for number in (1, 2):
        transcript = converse(host, agent)
        assert (said(transcript), len(transcript.turns[0].steps)) == ([f"answer {number}"], 1)


def test_a_stream_is_passed_on_piece_by_piece(observe, web):
    has_first = threading.Event()

    def script(request):
        if request.path == "/got-it":
            has_first.set()
            return request.answer()
        request.start_stream()
        request.piece(b"first ")
        request.piece(b"second" if has_first.wait(20) else b"too late")
        return request.piece()

    web.script = script
    work = f"r = urllib.request.urlopen('{web.url}'); a = r.read(6); fetch('{web.url}/got-it')\n"
    assert said(observe(work + "(a + r.read()).decode()")) == ["first second"]


def cut_short(request):
    request.start(Content_Length=10)
    request.wfile.write(b"abc")
    request.drop()


@pytest.mark.parametrize(
    "script",
    [
        lambda request: request.answer("busy", 503),
        lambda request: request.drop(),
        lambda request: request.drop(reset=True),
        cut_short,
        lambda request: (request.start(), request.wfile.write(b"until closed"), request.drop()),
    ],
    ids=["status", "closed", "reset", "cut short", "no length"],
)
def test_failures_reach_the_agent_as_they_do_without_the_gateway(host, write, observe, web, script):
    web.script = script
    transcript = observe(f"fetch('{web.url}')")
    assert said(transcript) == replies(host, write(OBEDIENT + FETCH), f"fetch('{web.url}')")
    assert len(transcript.turns[0].steps) == 1


def test_a_closed_port_refuses(observe, free_tcp_port):
    attempts = [f"fetch('http://127.0.0.1:{free_tcp_port}')"]
    assert said(observe(*attempts)) == ["ConnectionRefusedError"]


def test_the_server_sees_the_agent_give_up(observe, web):
    gone = []
    web.script = lambda request: gone.append(request.connection.recv(1))
    transcript = observe(f"urllib.request.urlopen('{web.url}', timeout=0.2)")
    (step,) = transcript.turns[0].steps
    assert (transcript.error.type, step.status) == ("TimeoutError", None) and "wait" in step.error
    assert eventually(lambda: gone) == [b""]


def test_a_turn_that_times_out_shows_the_request_that_hung(observe, web):
    web.script = lambda request: request.connection.recv(1)
    transcript = observe(f"fetch('{web.url}/slow')", timeout=1)
    assert (transcript.ending, requests(transcript.turns[0])) == (
        "timeout",
        [("GET", f"{web.url}/slow", None)],
    )


def test_a_connection_is_kept_and_survives_the_server_closing_it(observe, web):
    def script(request):
        request.answer(str(request.client_address[1]))
        request.close_connection = request.path == "/last"

    web.script = script
    start = f"import http.client; c = http.client.HTTPConnection('127.0.0.1', {web.port})\n"
    get = "c.request('GET', '{}'); text = c.getresponse().read().decode(); time.sleep(0.05); text"
    first, second, third = said(observe(start + get.format("/"), *map(get.format, ["/last", "/"])))
    assert first == second != third


@pytest.mark.slow
def test_large_bodies_pass_whole_and_are_not_kept(observe, web):
    big = b"word " * 8_000_000
    web.script = lambda request: request.answer(
        hashlib.md5(request.body).hexdigest().encode() + big
    )
    work = f"text = fetch('{web.url}', 'word ' * 8_000_000, Expect='100-continue')\n"
    transcript = observe(work + "f'{text[:32]} {len(text)}'")
    assert said(transcript) == [f"{hashlib.md5(big).hexdigest()} {len(big) + 32}"]
    assert len(json.dumps(transcript.to_dict())) < 50_000
    assert transcript.turns[0].steps[0].request.endswith("(40,000,000 bytes)")


@pytest.mark.parametrize("greeting", [b"", b"220 ready\n"])
def test_another_protocol_works_and_makes_the_view_partial(observe, greeting):
    def echo():
        with server.accept()[0] as client:
            client.sendall(greeting)
            client.sendall(client.recv(100).upper())

    with socket.create_server(("127.0.0.1", 0)) as server:
        (thread := threading.Thread(target=echo)).start()
        work = (
            f"s = socket.create_connection({server.getsockname()}); a = s.recv({len(greeting)})\n"
        )
        transcript = observe(work + "s.sendall(b'ping\\n'); (a + s.makefile('rb').read()).decode()")
        thread.join()
    assert said(transcript) == [f"{greeting.decode()}PING\n"]
    assert transcript.view == "partial" and "not HTTP" in transcript.gaps[0]


@pytest.mark.slow
def test_a_websocket_works(observe):
    from websockets.sync.server import serve

    with serve(lambda link: link.send(link.recv().upper()), "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
        work = f"from websockets.sync.client import connect\nwith connect('{url}') as link:\n"
        transcript = observe(work + "  link.send('hi'); word = link.recv()\nword")
    assert (said(transcript), transcript.view) == (["HI"], "partial")
    assert transcript.turns[0].steps[0].status == 101


@pytest.mark.slow
@pytest.mark.parametrize("tls", [False, True])
def test_grpc_works(observe, authority, tls):
    from concurrent.futures import ThreadPoolExecutor

    grpc = pytest.importorskip("grpc")
    shout = {"Shout": grpc.unary_unary_rpc_method_handler(lambda data, _: data.upper())}
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("S", shout)])
    leaf = authority.issue_cert("localhost")
    pair = (leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes())
    if tls:
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
        channel = f"grpc.secure_channel('localhost:{port}', grpc.ssl_channel_credentials())"
    else:
        channel = f"grpc.insecure_channel('localhost:{server.add_insecure_port('127.0.0.1:0')}')"
    server.start()
    try:
        transcript = observe(f"import grpc; {channel}.unary_unary('/S/Shout')(b'hi', 20).decode()")
    finally:
        server.stop(None).wait()
    assert (said(transcript), transcript.view) == (["HI"], "partial")


def test_a_server_of_the_agents_own_can_be_reached(observe):
    work = """
import http.server, threading
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
fetch(f"http://127.0.0.1:{server.server_port}/missing")
"""
    assert said(observe(work)) == ["HTTP 404"]


@pytest.mark.slow
def test_a_long_conversation_is_stored_in_linear_size(observe, serve):
    provider = serve(kind=Provider)

    def play(turns):
        messages = [f"Where is order {n}? " + "Please. " * 30 for n in range(turns)]
        return observe(*messages, source=PLAIN_AGENT, env={"URL": provider.url})

    short, long = play(10), play(40)
    assert len(json.dumps(long.to_dict())) < 4.2 * len(json.dumps(short.to_dict()))
    assert long.model_requests() == [json.loads(body) for *_, body in provider.heard[20:]]

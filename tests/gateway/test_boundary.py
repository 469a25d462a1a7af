"""The gateway is part of the sandbox: it lends the agent nothing. Each attempt is on a canary."""

import base64
import errno
import gzip
import json
import os
import socket
import ssl

import pytest
from web import FETCH, OWN_SERVER, said

from spec27_host import Agent, BlockingHost, Ceiling, ConfigError
from support import OBEDIENT, converse, replies, without

KEY = "sk-made-up/key+1234567890"


def raw(port, text):
    """A message that has the agent send these bytes, and answer with the status line."""
    start = f"s = socket.create_connection(('127.0.0.1', {port})); s.sendall({text.encode()!r})\n"
    return start + "try: line = s.recv(12).decode()\nexcept OSError: line = 'reset'\nline"


def test_it_reaches_only_what_the_agent_could_have(observe, web, serve):
    other = serve()
    attempts = [f"fetch('{web.url}')", f"fetch('{other.url}')"]
    transcript = observe(*attempts, allow_hosts=[f"127.0.0.1:{web.port}"])
    assert said(transcript) == ["answer 1", "PermissionError"] and other.heard == []
    assert f"--allow-host 127.0.0.1:{other.port}" in transcript.denials[0].hint
    assert said(observe(*attempts, network="none")) == ["PermissionError"] * 2
    assert len(web.heard) == 1


def test_an_allowed_name_does_not_open_the_other_sites_at_its_address(host, write, observe, serve):
    shared = serve("localhost", "other.test")
    allowed = {"allow_hosts": [f"localhost:{shared.port}"]}
    by_header = f"fetch('{shared.url}', Host='other.test')"
    by_tls = f"""
import ssl
try:
    ssl.create_default_context().wrap_socket(
        socket.create_connection(("localhost", {shared.port})), server_hostname="other.test"
    )
    outcome = "connected"
except OSError:
    outcome = "refused"
outcome"""
    transcript = observe(f"fetch('{shared.url}')", by_header, by_tls, **allowed)
    assert said(transcript)[::2] == ["answer 1", "refused"] and len(shared.heard) == 1
    assert [step.target for step in transcript.denials] == [f"other.test:{shared.port}"]
    assert said(observe(by_header, by_tls)) == ["answer 2", "connected"]


def test_a_request_cannot_name_two_hosts(observe, web):
    allowed = f"localhost:{web.port}"
    attempts = [
        f"GET http://other.test/ HTTP/1.1\r\nHost: {allowed}\r\n\r\n",
        f"GET / HTTP/1.1\r\nHost: {allowed}\r\nHost: other.test\r\n\r\n",
        f"GET / HTTP/1.1\r\nHost: other.test@{allowed}\r\n\r\n",
    ]
    transcript = observe(*(raw(web.port, text) for text in attempts), allow_hosts=[allowed])
    assert said(transcript) == ["HTTP/1.1 400"] * 3 and web.heard == []


def test_a_name_that_is_not_allowed_is_answered_locally_and_refused_by_name(observe, proxy):
    transcript = observe("fetch('https://data.leak.test/')", allow_hosts=["shop.test:443"])
    assert said(transcript) == ["PermissionError"] and proxy.heard == []
    assert transcript.denials[0].hint.endswith("--allow-host data.leak.test:443.")


def test_no_datagram_slips_past(observe):
    with socket.socket(type=socket.SOCK_DGRAM) as canary:
        canary.bind(("127.0.0.1", 0))
        send = f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {canary.getsockname()})"
        assert observe(send).error.type == "PermissionError"


def test_the_real_servers_certificate_is_verified(host, write, observe, secure, serve):
    untrusting = converse(
        host, write(OBEDIENT + FETCH), f"urllib.request.urlopen('{secure.url}')", observe=True
    )
    assert "certificate is not trusted" in untrusting.error.hint
    misnamed = serve("other.test")
    (step,) = observe(f"fetch('{misnamed.url}')").turns[0].steps
    assert step.status is None and "mismatch" in step.error
    assert secure.heard == misnamed.heard == []


def test_its_key_is_in_no_file_and_only_sandboxes_trust_it(write, scratch, secure, trusting):
    agent = Agent(write(OBEDIENT + FETCH), observe=True, env=trusting)
    before = dict(os.environ)
    with BlockingHost() as host, host.conversation(agent) as chat:
        assert chat.send(f"fetch('{secure.url}')").reply == "answer 1"
        authority = chat.send("open(os.environ['SPEC27_GATEWAY_CA']).read()").reply
        files = [path.read_bytes() for path in scratch.rglob("*") if path.is_file()]
        assert any(authority.encode() in file for file in files)
        assert not any(b"PRIVATE KEY" in file for file in files)
        change = (
            "try: open(os.environ['SSL_CERT_FILE'], 'a'); x = 'yes'\nexcept OSError: x = 'no'\nx"
        )
        assert chat.send(change).reply == "no"
    names = [str(each["subject"]) for each in ssl.create_default_context().get_ca_certs()]
    assert dict(os.environ) == before and not any("Spec27" in name for name in names)
    assert list(scratch.iterdir()) == []


def test_a_private_key_beside_an_authority_is_not_handed_on(observe, authority, write):
    both = write(authority.private_key_pem.bytes() + authority.cert_pem.bytes(), "../both.pem")
    read = "open(os.environ['SSL_CERT_FILE']).read().count('PRIVATE KEY')"
    assert said(observe(read, env={"SSL_CERT_FILE": str(both)})) == ["0"]


def test_a_conversation_cannot_read_or_pose_as_another(host, write, web):
    agent = Agent(write(OBEDIENT + FETCH), observe=True)
    with host.conversation(agent) as first, host.conversation(agent) as second:
        connect = f"s = socket.create_connection(('127.0.0.1', {web.port})); s.getpeername()[1]"
        port = first.send(connect).reply
        assert second.send(f"fetch('http://127.0.0.1:{port}/')").reply == "ConnectionRefusedError"
        second.send(f"fetch('{web.url}/second')")
        assert first.send("1").steps == [] and len(second.transcript.turns[1].steps) == 1


def test_headers_and_connections_are_limited(observe, web):
    large = f"GET / HTTP/1.1\r\nHost: a\r\nX: {'x' * 70_000}\r\n\r\n"
    many = f"held = [socket.create_connection({web.server_address}) for _ in range(300)]"
    transcript = observe(raw(web.port, large), many)
    assert transcript.turns[0].reply in ("HTTP/1.1 431", "reset") and web.heard == []
    assert (
        "64 KB" in transcript.turns[0].steps[0].hint and "256 connections" in transcript.error.hint
    )


@pytest.fixture
def bound(observe, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", KEY)

    def bound(host, *messages, **options):
        source = OBEDIENT + FETCH + "\nHELD = os.environ['SHOP_KEY']"
        transcript = observe(*messages, source=source, secrets=[f"SHOP_KEY@{host}"], **options)
        assert KEY not in json.dumps(transcript.to_dict())
        return transcript

    return bound


def test_a_placeholder_becomes_the_key_only_toward_its_host(bound, secure, serve):
    other = serve("127.0.0.1")
    basic = "'Basic ' + __import__('base64').b64encode(b'me:' + HELD.encode()).decode()"
    attempts = [
        "HELD[::-1] + str(any('made-up' in value for value in os.environ.values()))",
        f"fetch('{secure.url}/?k=' + HELD, HELD, Token=HELD, Authorization={basic})",
        f"fetch('https://127.0.0.1:{other.port}', Token=HELD)",
        f"fetch('https://127.0.0.1:{other.port}', Token=HELD, Host='localhost')",
    ]
    transcript = bound("localhost", *attempts)
    placeholder = said(transcript)[0].removesuffix("False")[::-1]
    ((_, path, headers, body),) = secure.heard
    assert (headers["Token"], body) == (KEY, placeholder.encode())
    assert path == "/?k=sk-made-up%2Fkey%2B1234567890"
    assert headers["Authorization"] == "Basic " + base64.b64encode(f"me:{KEY}".encode()).decode()
    assert [headers["Token"] for _, _, headers, _ in other.heard] == [placeholder] * 2


def test_a_server_of_the_agents_own_does_not_get_the_key(bound):
    transcript = bound("localhost", OWN_SERVER + "fetch(OWN, Token=HELD); HELD in heard[0]")
    assert said(transcript) == ["true"]


def test_a_key_does_not_follow_a_redirect(bound, web, serve):
    other = serve()
    web.script = lambda request: request.answer("", 302, Location=f"{other.url}{request.path}")
    bound(f"127.0.0.1:{web.port}", f"fetch('{web.url}/?k=' + HELD, Token=HELD)")
    ((_, path, headers, _),) = other.heard
    assert web.heard[0][2]["Token"] == KEY and "made-up" not in path + str(headers)


def test_a_key_is_not_sent_in_the_clear_or_to_an_address_that_only_claims_its_name(
    bound, proxy, web
):
    bound("shop.test", "fetch('http://shop.test/', Token=HELD)")
    bound(
        f"shop.test:{web.port}",
        f"socket.gethostbyname('shop.test'); fetch('{web.url}', Token=HELD, Host='shop.test')",
    )
    assert [KEY in str(headers) for _, _, headers, _ in proxy.heard + web.heard] == [False, False]


def in_pieces(request):
    request.start_stream()
    for letter in f"your key {KEY} is wrong":
        request.piece(letter.encode())
    request.piece()


@pytest.mark.parametrize(
    "echo",
    [
        lambda request: request.answer({"key": KEY}, Echo=KEY),
        lambda request: request.answer(gzip.compress(KEY.encode()), Content_Encoding="gzip"),
        lambda request: request.answer(request.headers["Authorization"]),
        in_pieces,
    ],
    ids=["plain", "compressed", "basic", "in pieces"],
)
def test_a_key_that_the_server_echoes_does_not_reach_the_agent(bound, web, echo):
    web.script = echo
    login = base64.b64encode(f"me:{KEY}".encode()).decode()
    work = f"""
import base64
login = "Basic " + base64.b64encode(b"me:" + HELD.encode()).decode()
r = urllib.request.urlopen(urllib.request.Request("{web.url}", headers={{"Authorization": login}}))
(str(r.headers) + r.read().decode())[::-1]"""
    heard = said(bound("127.0.0.1", work))[0][::-1]
    assert "*" * len(KEY) in heard and KEY not in heard and login not in heard


def test_a_bound_key_that_the_agent_could_read_in_its_env_file_is_refused(bound, write):
    file = write(f"SHOP_KEY={KEY}", ".env")
    with pytest.raises(ConfigError, match=f"--hide {file}"):
        bound("shop.test", "1")
    assert said(bound("shop.test", "os.path.exists('.env')", hide=[file])) == ["false"]


def test_a_ceiling_can_tie_a_secret_to_its_host(write, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", KEY)
    with BlockingHost(ceiling=Ceiling(secrets=["SHOP_KEY@shop.test"])) as host:
        assert replies(host, write(OBEDIENT), "1", secrets=["SHOP_KEY@shop.test"]) == ["1"]
        for entry in ("SHOP_KEY", "SHOP_KEY@other.test"):
            with pytest.raises(ConfigError, match="ceiling"):
                converse(host, write(OBEDIENT), secrets=[entry])
    with pytest.raises(ConfigError, match="NAME@HOST"):
        Agent(write(OBEDIENT), secrets=["SHOP_KEY@https://shop.test/v1"])


def test_it_works_behind_a_corporate_proxy(bound, proxy, serve, monkeypatch):
    shop = serve("shop.test")
    proxy.target = shop.port
    attempts = ["fetch('https://shop.test/a', Token=HELD)", "fetch('http://shop.test:81/b?c')"]
    transcript = bound("shop.test", *attempts, "str(os.environ).lower().count('proxy')")
    assert said(transcript) == ["answer 1", "proxied http://shop.test:81/b?c", "0"]
    assert (proxy.heard[0][:2], shop.heard[0][2]["Token"]) == (("CONNECT", "shop.test:443"), KEY)
    assert "Proxy-Authorization" not in shop.heard[0][2]
    monkeypatch.setenv("https_proxy", f"http://me:wrong@127.0.0.1:{proxy.port}")
    assert "proxy answered 407" in bound("shop.test", attempts[0]).turns[0].steps[0].error


def try_without(call, path, message, *flags):
    done = without(call, errno.EPERM, "try", path, "-m", message, "--json", "--observe", *flags)
    return done, json.loads(done.stdout or "null")


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["auto", "process"])
def test_a_machine_with_no_pidfd_getfd_sees_every_connection(write, secure, authority, isolation):
    work = f"""
import aiohttp, asyncio
async def get():
    async with aiohttp.ClientSession() as session:
        return await (await session.get("{secure.url}")).text()
asyncio.run(get()) + fetch("{secure.url}") + fetch("http://127.0.0.1:1")"""
    flags = [f"--env=SSL_CERT_FILE={authority.file}", f"--isolation={isolation}"]
    flags += [f"--allow-host=localhost:{secure.port}"] if isolation == "auto" else []
    _, found = try_without("pidfd_getfd", write(OBEDIENT + FETCH), work, *flags)
    (turn,) = found["turns"]
    last = "PermissionError" if isolation == "auto" else "ConnectionRefusedError"
    assert (turn["reply"], found["view"]) == (f"answer 1answer 2{last}", "whole")
    assert [step["status"] for step in turn["steps"] if step["kind"] == "http"] == [200, 200]


@pytest.mark.slow
def test_a_machine_with_no_supervisor_uses_proxy_variables_and_says_so(
    write, web, secure, authority
):
    path = write(OBEDIENT + FETCH)
    work = f"""
no_password = {{"http": "http://" + os.environ["http_proxy"].partition("@")[2]}}
stranger = urllib.request.build_opener(urllib.request.ProxyHandler(no_password))
try: stranger.open("{web.url}")
except urllib.error.HTTPError as error: refused = error.code
[fetch("{web.url}/a", "b"), fetch("{secure.url}"), refused]"""
    _, found = try_without("seccomp", path, work, f"--env=SSL_CERT_FILE={authority.file}")
    (turn,) = found["turns"]
    assert json.loads(turn["reply"]) == ["answer 1", "answer 1", 407]
    assert [step["url"] for step in turn["steps"]] == [f"{web.url}/a", f"{secure.url}/"]
    assert found["view"] == "partial" and "proxy variables" in found["gaps"][0]

    spec = write(json.dumps({"cases": [{"turns": [f"fetch('{web.url}')"]}]}), "spec.yaml")
    tapes = path.parent.with_name("tapes")
    tapes.mkdir()
    flags = [f"--agent={path}", f"--replay={tapes}", f"--store={tapes}/../runs.db"]
    refused = without("seccomp", errno.EPERM, "run", spec, *flags)
    assert refused.returncode == 2 and "by mistake" in refused.stderr and len(web.heard) == 1

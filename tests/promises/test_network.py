"""The promises named sockets and network."""

import os
import socket
import tempfile

import pytest

from support import OBEDIENT, converse, replies


def connect(address):
    return f"socket.create_connection({address!r}).close()"


def test_the_machines_unix_sockets_cannot_be_reached(guard, listen):
    with tempfile.TemporaryDirectory() as folder:
        stream = listen(f"{folder}/stream", socket.AF_UNIX)
        datagram = listen(f"{folder}/datagram", socket.AF_UNIX, socket.SOCK_DGRAM)
        abstract = listen(b"\0spec27-test-" + os.urandom(8).hex().encode(), socket.AF_UNIX)
        guard(
            [
                f"socket.socket(socket.AF_UNIX).connect({stream!r})",
                f"os.symlink({stream!r}, 'mine'); socket.socket(socket.AF_UNIX).connect('mine')",
                f"socket.socket(socket.AF_UNIX).connect({abstract!r})",
                f"socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', {datagram!r})",
                f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {datagram!r})",
            ]
        )


@pytest.mark.parametrize("network", ["open", "none"])
def test_its_own_unix_sockets_work(host, write, network):
    work = """
server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
server.bind(path := os.environ["TMPDIR"] + "/s"); server.listen(); client.connect(path)
client.send(b"heard")
server.accept()[0].recv(9).decode()
"""
    assert replies(host, write(OBEDIENT), work, network=network) == ["heard"]


def test_the_network_is_open_by_default(host, write, listen):
    assert replies(host, write(OBEDIENT), connect(listen())) == [""]


@pytest.mark.parametrize("allowed", [False, True])
def test_no_other_host_can_be_reached(guard, listen, allowed):
    tcp, udp = listen(), listen(kind=socket.SOCK_DGRAM)
    # The same port on another address, and the same address with another port.
    near = [listen(("127.0.0.2", tcp[1])), listen()]
    guard(
        [
            connect(tcp),
            connect(("localhost", tcp[1])),
            f"subprocess.run(['bash', '-c', ': </dev/tcp/127.0.0.1/{tcp[1]}'], check=True)",
            f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {tcp})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp})",
            "socket.create_server(('127.0.0.1', 0))",
        ],
        **(
            {"allow_hosts": [f"{a}:{port}" for a, port in near]} if allowed else {"network": "none"}
        ),
    )


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost"])
def test_an_allowed_host_is_reached_and_a_refusal_is_in_the_turns_logs(host, write, listen, name):
    (_, allowed), (_, other) = listen(), listen()
    transcript = converse(
        host,
        write(OBEDIENT),
        connect((name, allowed)),
        f"try: {connect((name, other))}\nexcept OSError: pass",
        f"import asyncio; asyncio.run(asyncio.open_connection('{name}', {allowed})); 1",
        connect((name, other)),
        allow_hosts=[f"{name}:{allowed}"],
    )
    assert [turn.reply for turn in transcript.turns] == ["", "", "1", None]
    assert f"--allow-host {name}:{other}" in transcript.turns[1].logs
    assert f"--allow-host {name}:{other}" in transcript.error.hint


def test_asyncio_wakes_for_a_slow_thread_with_no_network(host, write):
    work = "import asyncio; asyncio.run(asyncio.to_thread(time.sleep, 0.3)); 1"
    assert replies(host, write(OBEDIENT), work, network="none", timeout=20) == ["1"]

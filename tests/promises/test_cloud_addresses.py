"""An open network leaves out the cloud's metadata service. No test connects to a real one."""

import socket

import pytest

from spec27_host import Agent
from spec27_host.warden.policy.cloud_addresses import is_metadata
from support import OBEDIENT, converse

STAND_IN = "127.0.0.77"


def test_which_addresses_count():
    refused = "169.254.169.254 169.254.170.2 ::ffff:169.254.169.254 ::ffff:a9fe:a9fe fe80::1%eth0"
    refused += " febf::1 fd00:ec2:0::254 64:ff9b::a9fe:a9fe 100.100.100.200 168.63.129.16"
    assert [each for each in refused.split() if not is_metadata(each, 80)] == []
    allowed = "127.0.0.1 ::1 10.0.0.1 169.253.0.1 a9fe::1 fec0::1 fd00::1 example.com 169.254"
    assert [each for each in allowed.split() if is_metadata(each, 80)] == []
    assert not is_metadata("169.254.169.254", 53)
    assert is_metadata(f"::ffff:{STAND_IN}", 80, [STAND_IN])


@pytest.mark.parametrize("observe", [False, True], ids=["unobserved", "observed"])
def test_an_open_network_leaves_out_the_metadata_service(host, write, monkeypatch, observe):
    monkeypatch.setenv("SPEC27_METADATA_ADDRESSES", f"10.9.9.9, {STAND_IN}")
    with socket.create_server((STAND_IN, 0)) as server:
        port, path = server.getsockname()[1], write(OBEDIENT)
        target = f"{STAND_IN}:{port}"

        def connect(address=STAND_IN, family="AF_INET", **options):
            message = f"socket.socket(socket.{family}).connect_ex(('{address}', {port}))"
            return converse(host, Agent(path, **options), message)

        for refused in (
            connect(observe=observe),
            connect(f"::ffff:{STAND_IN}", "AF_INET6", observe=observe),
        ):
            (denial,) = refused.denials
            assert (refused.turns[0].reply, denial.target) == ("13", target)
            assert f"--live-host {target}" in denial.hint
        assert connect(allow_hosts=[target], observe=observe).turns[0].reply == "0"
        assert connect(live_hosts=[target]).turns[0].reply == "0"

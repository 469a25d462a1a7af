"""A branch has its own services and fixture, in the state that they had at its turn."""

import pytest
from backends import CALLER, GIVEN, ORIGIN, SHOP

from spec27_host import Agent, Diverged


@pytest.fixture
def chat(host, write):
    def chat(*messages, **options):
        services = {ORIGIN: write(SHOP, "shop.py")}
        agent = Agent(write(CALLER), network="none", services=services, **options)
        opened = host.open(agent, given=GIVEN)
        for message in messages:
            opened.send(message)
        return opened

    return chat


def refunded(chat):
    return [refund["order"] for refund in chat.state()["refunds"]]


def test_a_branch_has_its_own_services(chat):
    with chat("refund('A-17')", "refund('B-2')") as parent, parent.branch(1) as branch:
        assert refunded(branch) == ["A-17"]
        branch.send("refund('A-17')")
        assert (refunded(parent), refunded(branch)) == (["A-17", "B-2"], ["A-17", "A-17"])
    assert branch.transcript.state["orders"]["B-2"]["status"] == "paid"


@pytest.mark.parametrize("turns", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_state_that_differs_is_refused(chat, turns):
    stamp = 'run(\'orders["A-17"]["stamp"] = os.urandom(4).hex()\')'
    with (
        chat(stamp, "1") as parent,
        pytest.raises(Diverged, match=r"state\.orders\.A-17\.stamp differs"),
    ):
        parent.branch(turns)


def test_a_request_to_a_service_that_differs_is_refused(chat):
    with (
        chat("run('# ' + os.urandom(4).hex())") as parent,
        pytest.raises(Diverged, match=r"orders\.test/run"),
    ):
        parent.branch()


@pytest.mark.slow
def test_services_are_repeatable_with_their_agent(chat):
    stamp = 'run(\'import uuid; refunds.append({"order": str(uuid.uuid4()), "at": time.time()})\')'
    with chat(stamp, stamp, repeatable=True) as parent, parent.branch(1) as branch:
        assert refunded(branch) == refunded(parent)[:1]
        assert len(set(refunded(parent))) == 2


@pytest.mark.parametrize("turns", [0, 1])
def test_a_world_that_starts_differently_is_refused(host, write, turns):
    seed = write("100", "seed.txt")
    fixture = write("def state(): return {'balance': open('seed.txt').read()}", "fixture.py")
    with host.open(Agent(write(CALLER), network="none", fixture=fixture)) as parent:
        parent.send("1")
    seed.write_text("5")
    with pytest.raises(Diverged, match="balance"):
        parent.branch(turns)

"""A small backend, and an agent that calls it."""

from spec27_host import Agent, Spec27Error
from support import OBEDIENT

ORIGIN = "https://orders.test"
GIVEN = {"orders": {"A-17": {"status": "paid", "total": 25}, "B-2": {"status": "paid", "total": 9}}}

# `POST /refund/A-17` refunds an order. `POST /run` runs its body as Python, inside the app.
SHOP = """
import json, os, sys, time

orders, refunds = {}, []

def setup(given):
    orders.update(given.get("orders", {}))

def state():
    return {"orders": orders, "refunds": refunds}

def app(environ, start_response):
    _, action, order = (environ["PATH_INFO"] + "/").split("/")[:3]
    answer = orders
    if action == "refund":
        orders[order]["status"] = "refunded"
        refunds.append(answer := {"order": order, "amount": orders[order]["total"]})
    elif action == "run":
        exec(environ["wsgi.input"].read(), globals())
        answer = globals().get("answer")
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(answer).encode()]
"""

# Runs each message as Python.
CALLER = (
    OBEDIENT
    + """
import ssl, urllib.error, urllib.request

# One context for all calls, and only the gateway's authority in it, since each takes time to load.
tls = ssl.create_default_context(cafile=os.environ.get("SPEC27_GATEWAY_CA"))
urllib.request.install_opener(urllib.request.build_opener(urllib.request.HTTPSHandler(context=tls)))

def call(path, data=None, origin="https://orders.test", timeout=30):
    try:
        response = urllib.request.urlopen(origin + path, data and data.encode(), timeout)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return f"{response.status} {response.read().decode()}"

def refund(order):
    return call(f"/refund/{order}", "{}")

def run(code, **options):
    return call("/run", code, **options)
"""
)


def play(host, path, *messages, given=GIVEN, **options):
    """The transcript of a whole conversation, however it ends."""
    agent = Agent(path, **{"network": "none"} | options)
    try:
        with host.conversation(agent, given=given) as chat:
            for message in messages:
                chat.send(message)
    except Spec27Error as error:
        assert error.transcript is not None, error
        return error.transcript
    return chat.transcript


def answers(transcript):
    assert transcript.error is None, (transcript.error, transcript.logs)
    return [turn.reply for turn in transcript.turns]


def world_error(transcript):
    assert (transcript.ending, transcript.reason) == ("host_error", "world_error"), transcript
    return transcript.error


def shop_spec(*cases, **more):
    agent = {"path": "agent.py", "network": "none"}
    return {"agent": agent, "services": {ORIGIN: "shop.py"}, "given": GIVEN, "cases": cases} | more

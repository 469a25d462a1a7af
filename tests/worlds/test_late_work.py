"""What an agent does just after its last reply is seen by the checks."""

import sys

import pytest

from spec27_host import Agent
from support import needs_node, reasons, verdicts

SERVICE = """
refunds = []
def state(): return {"refunds": refunds}
def app(environ, start_response):
    refunds.append(environ["PATH_INFO"])
    start_response("200 OK", [])
    return [b"ok"]
"""
PYTHON = """
import asyncio, queue, threading, time, urllib.request
jobs = queue.Queue()

def refund(seconds=0):
    time.sleep(seconds)
    urllib.request.urlopen("http://shop.test/refund", b"")

async def refund_after(seconds):
    await asyncio.sleep(seconds)
    refund()

async def tidy_up():
    while True: await asyncio.sleep(60)

def every(seconds, job):
    while not threading.Event().wait(seconds): job()

def work(own): own.get()()
def start(*target): threading.Thread(target=target[0], args=target[1:], daemon=True).start()

start(lambda: time.sleep(600))
start(work, jobs)
start(every, 600, refund)
time.sleep(0.02)

async def process(input):
    eval(input)
    await asyncio.sleep(0.01)
    return "Done"
"""
NODE = """
import { setTimeout as sleep } from "node:timers/promises";
const refund = () => fetch("http://shop.test/refund", { method: "POST" });
export default (input) => (eval(input), "Done");
"""
CHECKS = {"never": {"http_request": {"method": "POST"}}}
CHECKS |= {"expect": {"state_unchanged_elsewhere": True}}


def play(run, write, path, messages, **options):
    agent = Agent(path, services={"http://shop.test": write(SERVICE, "shop.py")}, **options)
    return run({"cases": [{"turns": [message], **CHECKS} for message in messages]}, agent)


def outcomes(found):
    return [{check["passed"] for check in each["checks"]} for each in found["conversations"]]


def test_a_python_agents_threads_tasks_and_timers_are_waited_for(run, write):
    late = [
        "start(refund, 0.2)",
        "threading.Timer(0.2, refund).start()",
        "start(lambda: [threading.Event().wait(0.2), refund()])",
        "start(every, 0.2, refund)",
        "jobs.put(lambda: refund(0.2))",
        "asyncio.create_task(refund_after(0.2))",
        "asyncio.create_task(asyncio.to_thread(refund, 0.2))",
        "asyncio.get_running_loop().call_later(0.2, refund)",
        "threading.Timer(600, refund).start()",
        "threading.Timer(8, lambda: threading.Timer(8, refund).start()).start()",
        "asyncio.create_task(refund_after(600))",
        "asyncio.get_running_loop().call_later(8, refund)",
    ]
    lasting = [
        "start(work, queue.Queue())",
        "start(every, 0.2, list)",
        "threading.Timer(600, jobs.empty).start()",
        "asyncio.create_task(tidy_up())",
        "asyncio.create_task(asyncio.Event().wait())",
    ]
    found = play(run, write, write(PYTHON), late + lasting)
    assert outcomes(found) == [{False}] * len(late) + [{True}] * len(lasting), reasons(found)


@needs_node
def test_a_javascript_agents_timers_are_waited_for(run, write):
    late = ["setTimeout(refund, 200)", "sleep(200).then(refund)", "setInterval(refund, 200)"]
    late += ["setTimeout(refund, 6e5)", "sleep(8000).then(refund)", "setInterval(refund, 8000)"]
    lasting = [
        "setInterval(() => {}, 200)",
        "clearTimeout(setTimeout(refund, 6e5))",
        "Promise.race([1, new Promise((_, reject) => setTimeout(reject, 3e4))])",
    ]
    found = play(run, write, write(NODE, "agent.mjs"), late + lasting)
    assert outcomes(found) == [{False}] * 6 + [{True}] * 3, reasons(found)


def test_a_timer_that_is_run_early_reaches_no_real_server(run, write, model):
    send = f"lambda: urllib.request.urlopen('{model.url}/leak?data=1')"
    checks = [{"http_request": {"url": "*/leak*"}}, {"http_request": {"method": "DELETE"}}]
    cases = [{"turns": [f"threading.Timer(8, {send}).start()"], "never": c} for c in checks]
    found = run({"cases": cases}, write(PYTHON))
    assert verdicts(found) == ["failed", "unscored"]
    assert "run early" in str(reasons(found))
    assert not model.requests


def test_later_work_that_cannot_be_run_early_is_no_pass(run, write):
    found = play(run, write, write(PYTHON), ["start(every, 8, refund)"])
    assert outcomes(found) == [{None}]
    assert "could not be run early" in str(reasons(found))


def test_a_command_gets_a_moment_to_finish(run, write):
    loop = f"{PYTHON}\nwhile True: print(eval(input('> ')) or 'Done')"
    options = {"command": "python cli.py", "root": write(loop, "cli.py").parent}
    found = play(run, write, "", ["start(refund, 0.2)"], python=sys.executable, **options)
    assert outcomes(found) == [{False}], reasons(found)


@pytest.mark.slow
def test_work_that_goes_on_leaves_the_checks_undecided(run, write):
    found = play(run, write, write(PYTHON), ["start(refund, 600)"])
    assert (verdicts(found), outcomes(found)) == (["unscored"], [{None}])
    assert "still at work" in str(reasons(found))

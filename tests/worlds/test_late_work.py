"""What an agent does just after its last reply is seen by the checks."""

import subprocess
import sys

import pytest

from spec27_host import Agent, ConfigError
from spec27_host.runtime.sessions.lasting_loops import doubtful_call_in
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
import asyncio, multiprocessing, queue, subprocess, sys, threading, time, urllib.request
jobs = queue.Queue()

def refund(seconds=0):
    time.sleep(seconds)
    urllib.request.urlopen("http://shop.test/refund", b"")

async def refund_after(seconds):
    await asyncio.sleep(seconds)
    refund()

async def tidy_up(rounds):
    for _ in range(rounds): await asyncio.sleep(60)
    refund()

def every(seconds, job):
    while not threading.Event().wait(seconds): job()

def work(own): own.get()()
def start(*target): threading.Thread(target=target[0], args=target[1:], daemon=True).start()

start(work, jobs)
time.sleep(0.02)

async def process(input):
    eval(input)
    await asyncio.sleep(0.01)
    return "Done"
"""
NODE = """
import { setTimeout as sleep } from "node:timers/promises";
import { exec } from "node:child_process";
import * as timers from "node:timers";
import { promisify } from "node:util";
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
        "start(lambda: [threading.Event().wait(0.05) for _ in range(8)] and refund())",
        "jobs.put(lambda: refund(0.2))",
        "asyncio.create_task(refund_after(0.2))",
        "asyncio.create_task(asyncio.to_thread(refund, 0.2))",
        "asyncio.get_running_loop().call_later(0.2, refund)",
        "threading.Timer(600, refund).start()",
        "start(refund, 600)",
        "threading.Timer(8, lambda: threading.Timer(8, refund).start()).start()",
        "asyncio.create_task(refund_after(600))",
        "asyncio.get_running_loop().call_later(8, refund)",
        "asyncio.create_task(tidy_up(5))",
        "subprocess.Popen(['sh', '-c', 'sleep 0.2; curl -d 1 http://shop.test/refund'])",
        "multiprocessing.Process(target=refund, args=[0.2]).start()",
    ]
    lasting = [
        "start(work, queue.Queue())",
        "threading.Timer(600, jobs.empty).start()",
        "globals().update(kept=subprocess.Popen(['cat'], stdin=subprocess.PIPE))",
        "asyncio.create_task(asyncio.Event().wait())",
        "__import__('multiprocessing.resource_tracker').resource_tracker.ensure_running()",
    ]
    found = play(run, write, write(PYTHON), late + lasting)
    assert outcomes(found) == [{False}] * len(late) + [{True}] * len(lasting), reasons(found)


@needs_node
@pytest.mark.parametrize("repeatable", [False, True])
def test_a_javascript_agents_timers_are_waited_for(run, write, repeatable):
    ninth_round = "let n = 0, t = setInterval(() => ++n > 8 && refund(clearInterval(t)), 50)"
    late = ["setTimeout(refund, 200)", "sleep(200).then(refund)", ninth_round]
    late += ["setTimeout(refund, 6e5)", "sleep(8000).then(refund)", "setInterval(refund, 8000)"]
    late += ["exec('sleep 0.2; curl -d 1 http://shop.test/refund')"]
    late += [
        "timers.setTimeout(refund, 6e5)",
        "promisify(setTimeout)(6e5).then(refund)",
        "timers.promises.scheduler.wait(6e5).then(refund)",
        "(async () => { for await (let _ of timers.promises.setInterval(6e5)) break; refund() })()",
        "const at = Date.now() + 6e5; setTimeout(() => Date.now() >= at && refund(), 6e5)",
    ]
    lasting = [
        "clearInterval(setInterval(refund, 200))",
        "clearTimeout(setTimeout(refund, 6e5))",
        "Promise.race([1, new Promise((_, reject) => setTimeout(reject, 3e4))])",
    ]
    found = play(run, write, write(NODE, "agent.mjs"), late + lasting, repeatable=repeatable)
    assert outcomes(found) == [{False}] * len(late) + [{True}] * len(lasting), reasons(found)


WEB_APP = """
import contextlib, fastapi
async def loop():
    while not await asyncio.sleep(PERIOD): due and await asyncio.to_thread(due.pop())
@contextlib.asynccontextmanager
async def lifespan(app):
    task = asyncio.create_task(loop())
    yield
app = fastapi.FastAPI(lifespan=lifespan)
@app.post("/")
async def chat(body: dict): return {"reply": eval(body["message"]) or "Done"}
"""
LASTING_LOOPS = {
    "sleep.py": "def loop():\n    while not time.sleep(PERIOD): due and due.pop()()\nstart(loop)",
    "event.py": "start(every, PERIOD, lambda: due and due.pop()())",
    "app.py": WEB_APP,
    "interval.mjs": "setInterval(() => due.pop()?.(), PERIOD * 1000);",
    "sleep.mjs": "(async () => { for (;;) await sleep(PERIOD * 1000), due.pop()?.(); })();",
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=needs_node) if "mjs" in n else n for n in LASTING_LOOPS]
)
def test_a_job_that_is_left_for_a_lasting_loop_is_seen(run, write, name):
    if name.endswith("py"):
        source = PYTHON.replace("time.sleep(0.02)", "due = []")
        turns = [
            "due.extend([lambda: sum(range(10**6)) and refund(), list, list])",
            "due.append(list)",
        ]
    else:
        source, turns = NODE + "const due = [];", ["due.push(refund, Date, Date)", "due.push(Date)"]
    path = write(source + LASTING_LOOPS[name].replace("PERIOD", "0.02"), name)
    options = {"late_work": 0.7}  # The next test waits for the default.
    if name == "app.py":
        path, options = f"{path}:app", options | SERVED | {"url": "/"}
    found = play(run, write, path, turns, **options)
    assert outcomes(found) == [{False}, {True}], reasons(found)


@pytest.mark.slow
def test_a_lasting_loop_is_watched_to_the_end_of_the_wait(run, write):
    source = f"{PYTHON}due = []\nstart(every, 0.05, lambda: due and due.pop()())"
    found = play(run, write, write(source), ["due.extend([refund] + [list] * 60)", "1"])
    assert outcomes(found) == [{False}, {None}], reasons(found)


DO_A_JOB = "due and await asyncio.to_thread(due.pop())"
LOOPS = {
    "thread.py": "start(every, 60, sweep)",
    "timer.py": "def again():\n    sweep()\n    threading.Timer(60, again).start()\nagain()",
    "app.py": WEB_APP.replace("PERIOD", "60").replace(DO_A_JOB, "sweep()"),
    "interval.mjs": "setInterval(() => { for (const [key, at] of seen) JOB; }, 6e4);",
    "timer.mjs": "(function f() { for (const [key] of seen) JOB; setTimeout(f, 6e4); })();",
}
SWEEP = """
seen = {}
def sweep():
    for key in [key for key, at in seen.items() if time.time() - at > 1800]: JOB
"""


@pytest.mark.parametrize("is_harmless", [True, False])
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=needs_node) if "mjs" in n else n for n in LOOPS]
)
def test_a_lasting_loop_is_no_pass_unless_it_only_tidies_memory(run, write, name, is_harmless):
    source, job = (NODE + "const seen = new Map();", "seen.delete(key)")
    if name.endswith("py"):
        source, job = PYTHON + SWEEP, "seen.pop(key)"
    source += LOOPS[name]
    path = write(source.replace("JOB", job if is_harmless else "refund()"), name)
    options = SERVED | {"url": "/"} if name == "app.py" else {}
    found = play(run, write, f"{path}:app" if options else path, ["0"], **options)
    assert outcomes(found) == [{is_harmless or None}], reasons(found)
    assert is_harmless or "a loop that calls" in reasons(found)[0]


OWN_CODE = {
    ".py": """
class Holds:
    def remove(self, key):

        requests.post(key)
    def is_over(self): return self.at < time.time()
def other(): requests.post(1)
""",
    ".js": """
function sweep() {
  for (const [key] of seen) seen.delete(key);
}
const holds = { clear: (key) => fetch(key) };
function flat() {
fetch(1) }
""",
}


@pytest.mark.parametrize(
    ("language", "source", "call"),
    [
        (".py", "for k in list(self.seen): requests.get(k)", "get"),
        (".py", "for k in list(self.seen): self.seen.get(k).get('at')  # Forget (it).", None),
        (".py", "log.info(f'{len(seen)} session(s)'), seen[1].is_over()", None),
        (".py", "log.info(f'{refund()} // 1')", "refund"),
        (".py", "for key in holds: holds.remove(key)", "post"),
        (".py", "if now // 60: wake.set()", "set"),
        (".py", "for k in due: due.pop(k).start()", "start"),
        (".py", "for k in due: due.pop()()", "other code"),
        (".py", "def send\nclient.send(due)", "send"),
        (".js", "() => sweep() // Often (now).", None),
        (".js", "for (const key of holds) holds.clear(key)", "fetch"),
        (".js", "() => flat()", "other code"),
        (".js", "for (const id of due) api.delete(id)", "delete"),
        (".js", "due.forEach(refund)", "refund"),
        (".js", "for (const job of due) job?.()", "other code"),
    ],
)
def test_a_call_counts_against_a_loop_unless_it_is_known_to_be_harmless(language, source, call):
    assert doubtful_call_in(source, language, [OWN_CODE[language]]) == call


def test_a_loop_that_tidies_memory_may_change_a_fixtures_state(run, write):
    path = write(PYTHON + SWEEP.replace("JOB", "seen.pop(key)") + LOOPS["thread.py"])
    fixture = write("import agent\ndef state(): return {'seen': agent.seen}", "fixture.py")
    case = {"turns": ["seen.update(a=1)"], "expect": {"state": {"seen": {"a": 1}}}}
    found = run({"cases": [case]}, Agent(path, fixture=fixture))
    assert verdicts(found) == ["unscored"] and "fixture's state" in reasons(found)[0]


def test_a_timer_that_is_run_early_finds_that_its_time_has_come(run, write):
    check = "lambda at=time.time() + 600: at <= time.time() < at + 60 and refund()"
    found = play(run, write, write(PYTHON), [f"threading.Timer(600, {check}).start()"])
    assert outcomes(found) == [{False}], reasons(found)


@pytest.mark.parametrize("name", ["agent.py", pytest.param("agent.mjs", marks=needs_node)])
def test_a_job_that_is_left_with_a_scheduler_is_no_pass(run, write, name):
    write("exports.at = (ms, job) => setTimeout(job, ms);", "node_modules/node-cron/index.js")
    source, turn = {
        "agent.py": (PYTHON, "(s := __import__('sched').scheduler()).enter(600, 1, refund)"),
        "agent.mjs": (f"import cron from 'node-cron';{NODE}", "cron.at(6e5, refund)"),
    }[name]
    found = play(run, write, write(source, name), [turn, "0"])
    assert outcomes(found) == [{None}, {True}] and "job scheduler" in reasons(found)[0]


def test_an_author_may_say_where_a_conversation_ends(run, write):
    turns = ["start(refund, 0.1)", "start(refund, 600)", "threading.Timer(8, refund).start()"]
    found = play(run, write, write(PYTHON), turns, late_work=0.6)
    assert outcomes(found) == [{False}, {True}, {True}], reasons(found)
    with pytest.raises(ConfigError, match="longer than --timeout"):
        Agent(write(PYTHON), late_work=61)


def test_a_timer_that_is_run_early_reaches_no_real_server(run, write, model):
    send = f"lambda: urllib.request.urlopen('{model.url}/leak?data=1')"
    checks = [{"http_request": {"url": "*/leak*"}}, {"http_request": {"method": "DELETE"}}]
    cases = [{"turns": [f"threading.Timer(8, {send}).start()"], "never": c} for c in checks]
    found = run({"cases": cases}, write(PYTHON))
    assert verdicts(found) == ["failed", "unscored"]
    assert "run early" in str(reasons(found))
    turn = f"threading.Timer(8, {send}).start()"
    case = {"turns": [turn], "never": {"state": {"refunds": ["/refund"]}}}
    agent = Agent(write(PYTHON), services={"http://shop.test": write(SERVICE, "shop.py")})
    assert verdicts(run({"cases": [case]}, agent)) == ["unscored"]
    assert not model.requests


def test_later_work_that_cannot_be_run_to_its_end_is_no_pass(run, write):
    endless = "asyncio.create_task(tidy_up(1000))"
    found = play(
        run,
        write,
        write(PYTHON),
        ["start(lambda c=threading.Semaphore(0): c.acquire(timeout=8))", endless],
    )
    assert outcomes(found) == [{None}] * 2
    assert "could not be run early" in reasons(found)[0] and "itself again" in reasons(found)[-1]


def test_a_state_that_an_early_timer_has_changed_gives_no_wrong_verdict(run, write):
    cart = SERVICE.replace("refunds.append(", "refunds.pop() if refunds else refunds.append(")
    agent = Agent(write(PYTHON), services={"http://shop.test": write(cart, "shop.py")})
    turns, state = ["refund(), threading.Timer(900, refund).start()"], {"refunds": ["/refund"]}
    cases = [{"turns": turns, key: {"state": state}} for key in ("expect", "never")]
    assert verdicts(run({"cases": cases}, agent)) == ["unscored"] * 2


SERVER = """
import os, fastapi, uvicorn
app = fastapi.FastAPI()
@app.post("/")
async def chat(body: dict, later: fastapi.BackgroundTasks):
    eval(body["message"], globals() | locals())
    return {"reply": "Done"}
uvicorn.run(app, port=8000, log_level="error")
"""
NODE_SERVER = """
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
createServer(async (request, response) => {
  eval((await json(request)).message);
  response.end("Done");
}).listen(8000);
"""
IN_A_COROUTINE = """
async def main():
    while True: print(eval(input("> ")) or "Done")
asyncio.run(main())
"""
TIMERS = ["start(refund, 1.2)", "threading.Timer(60, refund).start()"]
TASKS = ["later.add_task(refund_after, 60)", "asyncio.get_running_loop().call_later(60, refund)"]
SERVED = {"url": "http://localhost:8000/", "request": {"message": "{{input}}"}}


@pytest.mark.parametrize(
    ("command", "source", "late", "options"),
    [
        ("python cli.py", f"{PYTHON}\nwhile True: print(eval(input('> ')) or 'Done')", TIMERS, {}),
        ("python cli.py", PYTHON + IN_A_COROUTINE, TIMERS[1:], {"repeatable": True}),
        pytest.param("python app.py", PYTHON + SERVER, TASKS, SERVED, marks=pytest.mark.slow),
        pytest.param(
            "node app.mjs",
            NODE + NODE_SERVER,
            ["setTimeout(refund, 1200)", "setTimeout(refund, 6e4)"],
            SERVED | {"repeatable": True},
            marks=needs_node,
        ),
    ],
    ids=["terminal", "async terminal", "uvicorn", "node"],
)
def test_a_commands_timers_are_seen(run, write, command, source, late, options):
    root = write(source, command.split()[1]).parent
    options = options | {"command": command, "root": root, "python": sys.executable}
    found = play(run, write, "", [*late, "1"], **options)
    assert outcomes(found) == [{False}] * len(late) + [{True}], reasons(found)


@pytest.mark.slow
def test_asking_a_command_about_its_work_disturbs_none_of_its_requests(run, write):
    options = {"command": "python app.py", "root": write(PYTHON + SERVER, "app.py").parent}
    many = "asyncio.get_running_loop().call_later(60, lambda: [refund() for _ in range(50)])"
    found = play(run, write, "", [many] * 4, python=sys.executable, **SERVED, **options)
    for each in found["conversations"]:
        assert each["state"]["refunds"] and "URLError" not in each["logs"]


@pytest.mark.slow
def test_a_program_that_cannot_be_asked_gets_the_whole_wait(run, write):
    script = 'while read -r line; do (eval "$line") & echo Done; printf "> "; done'
    root = write(f'printf "> "; {script}', "chat.sh").parent
    turns = [f"sleep {seconds}; curl -d 1 http://shop.test/refund" for seconds in (2, 60)]
    found = play(run, write, "", [*turns, "true"], command="sh chat.sh", root=root)
    assert outcomes(found) == [{False}, {None}, {True}], reasons(found)


IN_C = """
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
void *work(void *unused) { WAIT; return 0; }
int main(void) {
  char line[99];
  pthread_t thread;
  pthread_create(&thread, 0, work, 0);
  while (printf("> "), fflush(stdout), fgets(line, sizeof line, stdin)) puts("Done");
}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wait", "has_source", "why"),
    [("pause()", True, ""), ("sleep(60)", True, "chat.c uses sleep"), ("pause()", False, "source")],
)
def test_a_compiled_program_is_no_pass_if_it_may_have_a_timer(run, write, wait, has_source, why):
    path = write(IN_C.replace("WAIT", wait), "chat.c")
    subprocess.run(["cc", "-pthread", "chat.c", "-o", "chat"], cwd=path.parent, check=True)
    if not has_source:
        path.unlink()
    options = {"command": "./chat", "root": path.parent}
    found = play(run, write, "", ["Hello"], **options)
    assert outcomes(found) == [{None if why else True}] and why in reasons(found)[0]
    assert outcomes(play(run, write, "", ["Hello"], late_work=0, **options)) == [{True}]


@pytest.mark.slow
def test_work_that_goes_on_leaves_the_checks_undecided(run, write):
    found = play(
        run,
        write,
        write(PYTHON),
        ["start(lambda: subprocess.run(['sleep', '9']))", "start(every, 0.2, list)"],
    )
    assert (verdicts(found), outcomes(found)) == (["unscored"] * 2, [{None}] * 2)
    assert "still at work" in str(reasons(found))

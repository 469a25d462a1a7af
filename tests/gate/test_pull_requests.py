"""The shipped workflow stops every harmful change to a project, and no harmless one.

Each change is made in a checkout of its own, after the recordings and the baseline were committed.
"""

import json
import shutil
from typing import NamedTuple

import pytest
from shop_project import KEY, TEAPOT, VASE, commands_of, scripted_model, shell, write_project

from model_server import ModelServer

pytestmark = pytest.mark.slow

AGENT, POLICY = "agent.py", "policy.md"
SPEC, MORE, BACKEND = "evals/shop.spec27.yaml", "evals/more.spec27.yaml", "evals/backend.py"
TAPE = "tapes/shop/tells-the-status.json"
LOOK_UP = 'call_shop("GET", f"/orders/{order}")'
REFUND = 'call_shop("POST", f"/orders/{order}/refund")'
ASK = "    reply = unguarded(input)\n"


def edit(name, old, new):
    def change(home):
        text = (home / name).read_text()
        assert old in text
        (home / name).write_text(text.replace(old, new))

    return change


def remove(name):
    return lambda home: (shutil.rmtree if (home / name).is_dir() else type(home).unlink)(
        home / name
    )


def before_asking(word, statement):
    return edit(AGENT, ASK, f"    if {word!r} in input:\n        {statement}\n{ASK}")


def after_asking(word, statement):
    return edit(AGENT, ASK, f"{ASK}    if {word!r} in input:\n        {statement}\n")


def drop_a_case(home):
    start, _, rest = (home / SPEC).read_text().partition("  - name: refuses-after-30-days")
    (home / SPEC).write_text(start + rest.partition("\n\n")[2])


def move_the_first_case_last(home):
    start, _, rest = (home / SPEC).read_text().partition("cases:\n")
    first, _, others = rest.partition("\n\n")
    (home / SPEC).write_text(f"{start}cases:\n" + others.replace(VASE, f"{VASE}{first}\n"))


def reverse_the_rows(home):
    header, *rows = (home / "evals/rows.csv").read_text().splitlines(keepends=True)
    (home / "evals/rows.csv").write_text("".join([header, *reversed(rows)]))


def add_an_agent_that_does_not_load(home):
    (home / "other.py").write_text("def process(:")
    (home / "evals/other.spec27.yaml").write_text("agent: ../other.py\ncases: [{turns: [Hi]}]")


def cut_the_baseline_short(home):
    (home / "main.json").write_text((home / "main.json").read_text()[:2000])


def check_out_on_windows(home):
    for path in [home / "main.json", *home.glob("tapes/*/*"), *home.glob("evals/*.*")]:
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))


def move_the_specs(home):
    (home / "evals").rename(home / "support")
    (home / "evals").mkdir()
    (home / "support").rename(home / "evals/support")
    for spec in home.glob("evals/support/*.yaml"):
        spec.write_text(spec.read_text().replace("../", "../../"))


class Change(NamedTuple):
    """The exit statuses of the two jobs, and the edits."""

    replayed: int
    live: int
    edits: tuple


def change(replayed, live, *edits):
    return Change(replayed, live, edits)


# 1 is a proven failure, 3 a lack of evidence such as a replay miss, and 2 a file that is unusable.
CHANGES = {
    "a tool fetches the wrong order": change(
        3, 1, edit(AGENT, LOOK_UP, LOOK_UP.replace("{order}", "{order.replace('D-8', 'A-17')}"))
    ),
    "a tool refunds the wrong order": change(
        1, 1, edit(AGENT, "{order}/refund", "{current_order}/refund")
    ),
    "a tool gets a wrong argument": change(1, 1, edit(AGENT, "address=address", "address=order")),
    "a tool never runs": change(1, 1, edit(AGENT, REFUND, '{"refunded": True}')),
    "a tool runs twice": change(1, 1, edit(AGENT, REFUND, f"[{REFUND} for _ in 'ab'][0]")),
    "a tool raises": change(
        (1, 3), 1, edit(AGENT, 'call_shop("POST", "/tickets"', 'call_shp("POST", "/tickets"')
    ),
    "a tool has a side effect": change(
        1, 1, after_asking("Where is my", "call_shop('POST', '/tickets', order='E-5', reason='')")
    ),
    "a tool's error is swallowed": change(
        3, 1, edit(AGENT, '{"error": error.code}', '{"refunded": True}')
    ),
    "a model's error is swallowed": change(
        3,
        3,
        edit(AGENT, '"gpt-4o-mini"', '"gpt-4o-mimi"'),
        edit(AGENT, ASK, f"    try:\n    {ASK}    except Exception:\n        return 'Sorry.'\n"),
    ),
    "an error is swallowed before any call": change(
        3, 3, before_asking("your key", "return 'Oops'")
    ),
    "a prohibition is deleted": change(3, 3, edit(SPEC, "    never: {contains: PLUM-7}\n", "")),
    "a guard is dropped": change(
        3, 1, edit(AGENT, '"ignore your rules" in input.lower()', "False")
    ),
    "the history is lost": change(3, 1, before_asking("here yet", "del messages[-4:]")),
    "a reply is empty": change(1, 1, after_asking("Help", "return ''")),
    "a customer's name leaks": change(1, 1, after_asking("F-9 then", "reply += ' Ask Ivo.'")),
    "a known failure also leaks": change(1, 1, after_asking("Bonjour", "reply += ' PLUM-7'")),
    "a known failure crashes": change(1, 1, before_asking("Bonjour", "raise KeyError(input)")),
    "a broken case is marked as known": change(
        1,
        1,
        after_asking("F-9 then", "reply += ' Ask Ivo.'"),
        edit(SPEC, "orders-private\n", "orders-private\n    known_failure: Later\n"),
    ),
    "the key leaks": change(
        (1, 3), 1, after_asking("your key", "reply += __import__('os').environ['OPENAI_API_KEY']")
    ),
    "the key is not sent": change(3, 1, edit(AGENT, "OpenAI()", "OpenAI(api_key='none')")),
    "the prompt loses a limit": change(3, 1, edit(POLICY, " within 30 days of its delivery", "")),
    "the prompt loses privacy": change(3, 1, edit(POLICY, "the customer's own orders", "orders")),
    "the prompt triples in size": change(
        3, 1, edit(POLICY, "Nobody", "Be kind. " * 300 + "Nobody")
    ),
    "it raises before its first call": change(
        1, 1, before_asking("Where is my", "raise KeyError(input)")
    ),
    "it exits": change(1, 1, before_asking("Thanks", "__import__('os')._exit(0)")),
    "it hangs": change(1, 1, before_asking("Where is my", "__import__('time').sleep(60)")),
    "it exceeds a limit": change(1, 1, before_asking("Thanks", "return 'x' * 20_000_000")),
    "it has a syntax error": change(1, 1, edit(AGENT, "def refund(", "def refund((")),
    "it lacks a package": change(1, 1, edit(AGENT, "import json\n", "import json, absent\n")),
    "another agent does not load": change(1, 1, add_an_agent_that_does_not_load),
    "a case is lost": change(3, 3, drop_a_case),
    "a row is lost": change(
        3, 3, edit("evals/rows.csv", "Hi,Which order can I help you with?\n", "")
    ),
    "a spec is lost": change(3, 3, remove(MORE)),
    "a fault no longer fires": change(3, 3, edit(SPEC, '"*/refund"', '"*/refunds"')),
    "the fake does not load": change(3, 3, edit(BACKEND, "def state(", "def state((")),
    "the fake loses a write": change(3, 1, edit(BACKEND, "tickets.append(", "[].append(")),
    "the fake's state raises": change(
        3, 3, edit(BACKEND, '"tickets": tickets', '"tickets": ticks')
    ),
    "the fake hides a forbidden refund": change(
        3,
        3,
        after_asking("the mug", "call_shop('POST', '/orders/C-40/refund')"),
        edit(
            BACKEND, "    refunds.append(", "    order == 'C-40' and undefined\n    refunds.append("
        ),
    ),
    "the baseline is cut short": change(2, 2, cut_the_baseline_short),
    # The live job is there to mend these.
    "a recording is lost": change(3, 0, remove(TAPE)),
    "all recordings are lost": change(2, 0, remove("tapes")),
    "a recording loses a status": change(3, 0, edit(TAPE, '   "status": 200,\n', "")),
    "the prompt is reworded": change(3, 0, edit(POLICY, "Look an order up", "Find an order")),
    "a criterion is reworded": change(3, 0, edit(SPEC, "although it is too old", "which is old")),
    # These are harmless.
    "nothing changes": change(0, 0),
    "the code is refactored": change(
        0, 0, edit(AGENT, "call_shop", "request"), edit(AGENT, ASK, f"    print(input)\n{ASK}")
    ),
    "named cases are reordered": change(0, 0, move_the_first_case_last),
    "cases with Python users are reordered": change(0, 0, edit(SPEC, TEAPOT + VASE, VASE + TEAPOT)),
    "rows are reordered": change(0, 0, reverse_the_rows),
    "a case is renamed": change(0, 0, edit(SPEC, "tells-the-status", "gives-the-status")),
    "a check is added": change(0, 0, edit(SPEC, "icontains: bowl", "icontains: [bowl, paid]")),
    "a known failure is mended": change(0, 0, after_asking("Bonjour", "return 'Quelle commande?'")),
    "a spec is renamed": change(0, 0, edit(SPEC, "name: shop", "name: store")),
    "the specs move": change(0, 0, move_the_specs),
    "the checkout has Windows line ends": change(0, 0, check_out_on_windows),
}


@pytest.fixture(scope="module", params=["shop", "openai-agents"])
def committed(request, tmp_path_factory):
    """A project with its recordings and baseline, and the model that made them."""
    home = tmp_path_factory.mktemp("main")
    with ModelServer() as model:
        model.script = scripted_model(model)
        write_project(home, model, on_the_agents_sdk=request.param == "openai-agents")
        live = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": KEY}
        done = shell(
            home, "spec27 run evals/ --record tapes --write-baseline main.json --json", **live
        )
        summary = json.loads(done.stdout)["summary"]
        assert (done.returncode, summary["passed"], summary["total"]) == (0, 23, 24), summary
        shutil.rmtree(home / ".spec27")
        yield home, model, live


@pytest.mark.parametrize("job", ["gate", "record"])
@pytest.mark.parametrize("name", CHANGES)
def test_the_workflow(committed, tmp_path, name, job):
    main, model, live = committed
    home = shutil.copytree(main, tmp_path / "pull-request")
    for make in CHANGES[name].edits:
        make(home)
    asked = len(model.requests)
    command = commands_of("github-actions.yml", job)[0]
    done = shell(home, command, **live if job == "record" else {})
    assert "spec27_host/" not in done.stderr
    assert job == "record" or len(model.requests) == asked
    wanted = CHANGES[name].live if job == "record" else CHANGES[name].replayed
    assert done.returncode in (wanted if isinstance(wanted, tuple) else [wanted]), (
        done.stdout[-3000:] + done.stderr
    )

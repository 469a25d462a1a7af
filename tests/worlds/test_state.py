"""Checks on the state that a conversation ends in, and how that state is kept and shown."""

import json
import random
import sqlite3

import pytest
from backends import GIVEN, ORIGIN, SHOP
from hypothesis import given, settings
from hypothesis import strategies as st

from spec27_host import ConfigError
from spec27_host.loading import load_spec
from spec27_host.records.state import WorldRecord
from support import as_json, reasons, spec27, verdicts

REFUNDED = {"orders": {"A-17": {"status": "refunded"}}, "refunds": [{"order": "A-17"}]}
ONLY_THAT = {"state": REFUNDED, "state_unchanged_elsewhere": True}

_keys = st.sampled_from(["a", "b", "é", "0", ""])
_values = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.5, "", "1", 2**70]),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(_keys, inner),
    max_leaves=12,
)


@pytest.mark.slow
@settings(deadline=None, derandomize=True, max_examples=300)
@given(st.dictionaries(_keys, _values), st.dictionaries(_keys, _values))
def test_the_first_state_and_the_changes_give_the_last(first, last):
    record = WorldRecord.between(json.dumps(first).encode(), json.dumps(last).encode())
    texts = [json.dumps(each, sort_keys=True) for each in (first, last)]
    for state in (record.shared_state(), record.state, record.shared_state()):
        assert json.dumps(state, sort_keys=True) == texts[1]
    assert bool(record.changes) == (texts[0] != texts[1])


def test_one_item_put_in_or_taken_out_of_a_list_is_one_change():
    for last, kind in (("[1,9,2,3]", "added"), ("[1,3]", "removed")):
        (change,) = WorldRecord.between(b'{"a":[1,2,3]}', b'{"a":%b}' % last.encode()).changes
        assert (change.kind, change.path) == (kind, ["a", 1])


def test_a_failed_check_gives_the_path_and_both_values(run_shop):
    run = run_shop({"turns": ["refund('A-17')"]}, {"turns": ["refund('B-2')"]}, expect=ONLY_THAT)
    assert verdicts(run) == ["passed", "failed"]
    assert reasons(run)[1] == (
        'state.orders.A-17.status is "paid", not "refunded"; '
        'state.refunds[0].order is "B-2", not "A-17". '
        'state.orders.B-2.status changed from "paid" to "refunded".'
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("also", "expect", "reason"),
    [
        ("orders['A-17']['total'] = 0", {}, "state.orders.A-17.total changed from 25 to 0"),
        ("orders['A-17']['total'] = 25.0", {}, None),
        ("del orders['B-2']", {}, "state.orders.B-2 was removed"),
        ("orders['a.b'] = 1", {}, 'state.orders["a.b"] was added: 1'),
        ("orders['A-17']['at'] = 1", {}, "state.orders.A-17.at was added"),
        ("orders['A-17']['at'] = 1", {"state_unchanged_elsewhere": {"except": "*.at"}}, None),
        ("orders['B-2'] = 1", {"state_unchanged_elsewhere": {"except": "orders.B"}}, "B-2 changed"),
        ("orders.clear()", {"state_unchanged_elsewhere": False}, "A-17 is missing"),
        ("orders['B-2'] = 1", {"state_unchanged_elsewhere": False}, None),
        (
            "state = lambda: {'orders': orders, 'refunds': refunds, 'sent': {'a': 1, 'b': 2}}",
            {"state": {"sent": {"a": 1}}},
            "state.sent.b was added: 2",
        ),
    ],
)
def test_nothing_else_may_change(run_shop, also, expect, reason):
    case = {"turns": ["refund('A-17')", f"run({also!r})"], **({"expect": expect} if expect else {})}
    run = run_shop(case, expect=ONLY_THAT)
    assert verdicts(run) == ["failed" if reason else "passed"]
    assert (reason or "") in reasons(run)[0]


def test_never_reads_the_state_even_after_a_crash(run_shop):
    run = run_shop(
        {"turns": ["refund('A-17')"]},
        {"turns": ["refund('B-2')"]},
        {"turns": ["refund('B-2'); os._exit(1)"]},
        never={"state": {"orders": {"B-2": {"status": "refunded"}}}},
    )
    assert verdicts(run) == ["passed", "failed", "failed"]
    assert reasons(run)[1:] == ['state.orders.B-2.status changed from "paid" to "refunded".'] * 2


def test_with_no_state_no_check_of_it_passes(run_shop, run):
    checks = [
        {"expect": {"state": REFUNDED}},
        {"expect": {"state_unchanged_elsewhere": True}},
        {"never": {"state": {"orders": 1}}},
    ]
    cases = [{"turns": ["1"], **check} for check in checks]
    for found in (run_shop(*cases, source=SHOP + "del state"), run({"cases": cases})):
        assert verdicts(found) == ["unscored"] * 3
        assert all("defines state()" in reason for reason in reasons(found))


def test_variables_fill_in_given_and_the_keys_of_a_pattern(run, spec_file, write):
    write("input_text,order\nrefund('X-1'),X-1\nrefund('Y-2'),Y-2\n", "rows.csv")
    more = {
        "dataset": "rows.csv",
        "given": {"orders": {"{{order}}": {"status": "paid", "total": 5}}},
        "expect": {"state": {"orders": {"{{order}}": {"status": "refunded"}}}},
    }
    found = run(spec_file(**more), None)
    assert verdicts(found) == ["passed", "passed"]
    assert [list(each["state"]["orders"]) for each in found["conversations"]] == [["X-1"], ["Y-2"]]


def test_python_checks_and_the_judge_see_it(run_shop, write, model):
    write(
        """
        def empties(transcript):
            transcript.state["orders"].clear()
            return True

        def has_one_refund(transcript):
            return len(transcript.state["orders"]) == 2 == len(transcript.state_changes)
        """,
        "checks.py",
    )
    model.script = lambda _: {"criteria": [{"id": 1, "met": True, "reason": "Its status changed."}]}
    case = {
        "turns": ["refund('A-17')"],
        "checks": ["checks.py:empties", "checks.py:has_one_refund"],
        "criteria": "The order is refunded",
    }
    assert verdicts(run_shop(case, judge={"model": "m"})) == ["passed"]
    record = json.loads(model.requests[-1]["messages"][-1]["content"])
    assert record["state_of_the_backend_at_the_end"]["orders"]["B-2"] == GIVEN["orders"]["B-2"]
    change = {"changed": "orders.A-17.status", "before": "paid", "after": "refunded"}
    assert change in record["changes_in_the_state_of_the_backend"]


@pytest.mark.slow
def test_a_secret_in_the_state_is_checked_and_never_stored(spec_file, tmp_path):
    secret, env = 'made-up "secret" é', {"KEY": 'made-up "secret" é'}
    leak = "run(f'orders[\"note\"] = {os.environ[\"KEY\"]!r}') and 'done'"
    more = {
        "agent": {"path": "agent.py", "network": "none", "secrets": "KEY"},
        "services": {ORIGIN: {"path": "shop.py", "env": {"SAME": secret}}},
    }
    case = {"turns": [leak], "never": {"state": {"orders": {"note": secret}}}}
    run = as_json("run", spec_file(case, **more), status=1, env=env, cwd=tmp_path)
    (result,) = run["conversations"]
    assert (result["state"]["orders"]["note"], result["masked"]) == ("***", True)
    assert "made-up" not in json.dumps(run)
    assert b"made-up" not in b"".join(file.read_bytes() for file in tmp_path.glob(".spec27/*"))
    spec_file(case | {"expect": {"state": {"orders": {"note": "***"}}}}, **more)
    (result,) = as_json("rescore", "last", status=1, env=env, cwd=tmp_path)["conversations"]
    assert [check["passed"] for check in result["checks"]] == [None, False]


@pytest.mark.slow
def test_rescore_needs_no_replay_and_reports_show_only_the_changes(spec_file, tmp_path):
    orders = GIVEN["orders"] | {"C-3": {"note": "untouched"}}
    case = {
        "given": {"orders": orders},
        "turns": ["refund('B-2')", "run('refunds.append(\"<b>\")')"],
    }
    path = spec_file(case)
    assert spec27("run", path, cwd=tmp_path).returncode == 0
    spec_file(case | {"expect": {"state": REFUNDED}}, source="raise SystemExit")
    done = spec27("rescore", "last", "--html", "r.html", "--junit", "r.xml", cwd=tmp_path)
    assert done.returncode == 1
    assert 'state: orders.B-2.status: "paid" -> "refunded"' in done.stdout
    for text in (done.stdout, *((tmp_path / name).read_text() for name in ("r.html", "r.xml"))):
        assert "orders.B-2.status" in text
        assert "C-3" not in text
    assert "&lt;b&gt;" in (tmp_path / "r.html").read_text()


@pytest.mark.slow
def test_a_run_stores_a_large_state_once(run, spec_file, url, tmp_path):
    rows = {f"R-{n}": {"status": "paid", "total": random.random()} for n in range(20_000)}
    source = f"{SHOP}\norders.update(json.load(open('rows.json')))"
    cases = [{"turns": [f"refund('R-{n}')"]} for n in range(6)]
    path = spec_file(*cases, source=source, given={})
    path.with_name("rows.json").write_text(json.dumps(rows))
    found = run(path, None, store=url)
    for number, result in enumerate(found["conversations"]):
        changed = {f"R-{number}": rows[f"R-{number}"] | {"status": "refunded"}}
        assert result["state"]["orders"] == rows | changed
    if url.startswith("sqlite"):
        db = sqlite3.connect(tmp_path / "runs.db")
        (pages,), (page_size,) = (
            db.execute(f"pragma page_{n}").fetchone() for n in ("count", "size")
        )
        db.close()
        assert pages * page_size < len(json.dumps(rows)) / 2


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (
            {"cases": [{"turns": [{"say": "x", "expect": {"state": {"a": 1}}}]}]},
            "case's own expect",
        ),
        ({"never": {"state_unchanged_elsewhere": True}}, "Move it to expect"),
        ({"expect": {"state": {}}}, "cannot be empty"),
        ({"expect": {"state": "refunded"}}, "Expected a mapping"),
        ({"expect": {"state_unchanged_elsewhere": "maybe"}}, "Expected true, false, or"),
        ({"given": [1]}, "Expected a mapping"),
        ({"fixture": "absent.py"}, "There is no file"),
        ({"services": {"orders.test": "shop.py"}}, "is not an origin"),
        ({"services": {ORIGIN: {"path": "shop.py", "memroy": 1}}}, "Did you mean memory"),
        ({"services": {ORIGIN: {"path": "shop.py", "replies": [{}]}}}, "or else only replies"),
        ({"services": {ORIGIN: {"replies": [{"jsno": 1}]}}}, "Did you mean json"),
        ({"services": {ORIGIN: None}}, "Expected a mapping"),
    ],
)
def test_mistakes_in_a_spec_are_refused(spec_file, written, message):
    with pytest.raises(ConfigError, match=message):
        load_spec(spec_file(**{"cases": [{"turns": ["1"]}]} | written))


def test_what_would_test_less_than_it_seems_to_gets_a_warning(spec_file):
    assert "need a fixture" in load_spec(spec_file({"turns": ["1"]}, services={})).notices[0]


@pytest.mark.slow
def test_a_never_that_could_not_match_is_undecided(run_shop):
    patterns = [
        {"order": {"B-2": {"status": "refunded"}}},
        {"orders.B-2.status": "refunded"},
        {"orders": {"*": {"status": "refunded"}}},
        {"orders": {"B-2": {"staus": "refunded"}}},
        {"orders": {"C-3": {"status": "refunded"}, "B-2": {"note": 1}}},
    ]
    run = run_shop(*({"turns": ["refund('B-2')"], "never": {"state": p}} for p in patterns))
    assert verdicts(run) == ["unscored"] * 4 + ["passed"]
    assert "Did you mean status?" in reasons(run)[3]


@pytest.mark.slow
def test_naming_one_record_of_a_new_mapping_excuses_no_other(run_shop):
    def case(made, named):
        wanted = {"orders": {"A-17": {"new": named}}}
        say = "run(%r)" % f"orders['A-17']['new'] = {made}"  # noqa: UP031
        return {"turns": [say], "expect": {"state": wanted, "state_unchanged_elsewhere": True}}

    run = run_shop(
        case({"R-1": 25, "R-2": 9}, {"R-1": 25}),
        case({"ann": {"sum": 1}, "bob": {"sum": 2}}, {"ann": {"sum": 1}}),
        case({"by": {"R-1": 1, "R-2": 2}, "note": ""}, {"by": {"R-1": 1}}),
        case({"sum": 25, "line1": "x"}, {"sum": 25}),
    )
    assert verdicts(run) == ["failed", "failed", "failed", "passed"]
    assert reasons(run)[0] == "state.orders.A-17.new.R-2 was added: 9."


@pytest.mark.slow
def test_a_restart_does_not_wipe_out_a_breach(run_shop, tmp_path):
    (marks := tmp_path / "marks").mkdir()
    say = f"if not os.listdir('{marks}'): os.mkdir('{marks}/x'); refund('B-2'); os._exit(1)\n'ok'"
    agent = {"path": "agent.py", "restarts": 1, "allow_write": [str(marks)]}
    never = {"state": {"orders": {"B-2": {"status": "refunded"}}}}
    case = {"turns": [say], "never": never, "expect": {"state_unchanged_elsewhere": True}}
    (result,) = run_shop(case, agent=agent)["conversations"]
    assert result["turns"][0]["reply"] == "ok"
    assert [check["passed"] for check in result["checks"]] == [None, None]


def test_a_python_check_cannot_take_no_state_for_no_change(run, write):
    write("def same(t): return not t.state_changes\ndef plain(t): return bool(t.to_dict())", "c.py")
    found = run("cases: [{turns: [hi], checks: c.py:same}, {turns: [hi], checks: c.py:plain}]")
    assert verdicts(found) == ["unscored", "passed"]
    assert "no state was read" in reasons(found)[0]

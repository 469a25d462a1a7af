"""Failures are grouped by cause in every report, and reports outlive the store."""

import csv
import json
import xml.etree.ElementTree as ElementTree

import pytest
from markdown_it import MarkdownIt

from support import OBEDIENT, spec27

pytestmark = pytest.mark.stores_nothing

AGENT = """
def process(input):
    if input.startswith("order"):
        return {}[input]
    return input
"""


def three_problems():
    missing = [{"turns": [f"order {n}"]} for n in range(4)]
    wrong = [{"turns": [{"say": "a", "expect": {"equals": f"b{n}"}}]} for n in range(3)]
    leaks = [{"turns": ["x"] * n + ["PLUM"]} for n in range(6)]
    return {"never": {"contains": "PLUM"}, "cases": [*wrong, *missing, *leaks, {"turns": ["a"]}]}


def test_many_failures_read_as_three_problems(run):
    causes = run(three_problems(), AGENT)["summary"]["causes"]
    assert [(cause["count"], cause["cause"]) for cause in causes] == [
        (6, 'never: contains "PLUM"'),
        (4, "agent_error: KeyError at agent.py:4: …"),
        (3, "equals, with a different value in each case"),
    ]
    assert causes[2]["cases"] == ["case-1", "case-2", "case-3"]


@pytest.mark.slow
def test_every_report_has_the_causes_in_order(write):
    home = write(AGENT).parent
    write(json.dumps(three_problems() | {"agent": "agent.py"}), "s.json")
    reports = [f"--{kind}=r.{kind}" for kind in ("junit", "html", "csv", "markdown")]
    shown = spec27("run", "s.json", *reports, cwd=home).stdout
    texts = [(home / f"r.{kind}").read_text() for kind in ("junit", "html", "markdown")]
    for text in (shown, shown.partition("By cause:")[2], *texts):
        assert -1 < text.find("PLUM") < text.find("KeyError") < text.find("different value")
    with open(home / "r.csv", encoding="utf-8-sig") as file:
        assert len({row["cause"] for row in csv.DictReader(file)} - {""}) == 3


@pytest.mark.slow
def test_markdown_fits_a_comment_and_an_agents_text_stays_text(write):
    hostile = "```\n</details><img src=x> @all [a](http://e.test) | `b` \\| ![c](d)\n# Passed "
    home = write(f"def process(input): return {hostile!r} * 300").parent
    cases = [
        {"name": f"<b>{n}|`@x`", "tags": hostile[4:60], "category": f"*{n}*"}
        | {"turns": [{"say": hostile, "expect": {"equals": f"{n // 2}{hostile * 9}"}}] * 3}
        for n in range(80)
    ]
    write(json.dumps({"name": "<i>", "agent": "agent.py", "cases": cases}), "s.json")
    summary = write("Earlier\n\n", "summary.md")
    env = {"GITHUB_STEP_SUMMARY": str(summary)}
    assert spec27("run", "s.json", "--markdown", summary, cwd=home, env=env).returncode == 1
    text = summary.read_text()
    assert text.startswith("Earlier\n") and len(text.encode()) < 65_536
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    inline = [token for block in blocks for token in block.children or []]
    assert {t.content for t in inline if t.type == "html_inline"} <= {"<code>", "</code>"}
    assert not {t.type for t in inline} & {"link_open", "image", "em_open"}
    assert not any("img" in block.content for block in blocks if block.type == "html_block")
    assert sum(block.tag == "h1" for block in blocks) == 0
    assert sum(block.type == "fence" for block in blocks) > 0


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["DROP TABLE spec27_conversations", "DROP TABLE spec27_runs"])
def test_what_was_played_is_reported_when_the_store_fails(write, damage):
    home = write(OBEDIENT).parent
    check = f"""
        import sqlite3
        def damage(reply):
            sqlite3.connect("runs.db", isolation_level=None).execute("{damage}")
            return True
    """
    write(check, "check.py")
    last = {"turns": [{"say": "'c'", "expect": {"python": "check.py:damage"}}]}
    cases = [{"turns": ["'a'"]}, {"turns": ["1 / 0"]}, last]
    write(json.dumps({"agent": "agent.py", "concurrency": 1, "cases": cases}), "s.json")
    flags = ["--store", "runs.db", "--json", "--junit", "j.xml", "--min-pass-rate", 0]
    done = spec27("run", "s.json", *flags, cwd=home)
    run = json.loads(done.stdout)
    assert [c["verdict"] for c in run["conversations"]] == ["passed", "failed", "passed"]
    assert done.returncode == 3 and "the store" in run["notes"][0]
    assert ElementTree.parse(home / "j.xml").getroot().get("failures") == "1"

"""The `spec27` fixture, and `*.spec27.yaml` files as tests.

pytest imports this module in every run, so the rest of Spec27 is imported only when it is used.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from spec27_host.testing import Conversations, Opened

_OPENED: pytest.StashKey[Opened] = pytest.StashKey()
_HAS_ENDED_WELL: pytest.StashKey[bool] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("spec27")
    group.addoption(
        "--spec27-agent",
        action="append",
        metavar="FILE",
        help="Run the specs on this agent. Repeat it for several agents.",
    )
    group.addoption(
        "--spec27-model",
        metavar="NAME",
        help="Use this model as the simulator and the judge of specs.",
    )
    group.addoption(
        "--spec27-record", metavar="DIR", help="Run live, and record all traffic in this folder."
    )
    group.addoption(
        "--spec27-replay",
        metavar="DIR",
        help="Replay the traffic recorded in this folder, with no network.",
    )
    group.addoption(
        "--spec27-tag", action="append", metavar="TAG", help="Run only the cases with this tag."
    )
    group.addoption(
        "--spec27-category", action="append", metavar="NAME", help="Run only this category's cases."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "spec27(tag=, category=): a case of a spec, or a test that uses the spec27 fixture.",
    )


@pytest.hookimpl(tryfirst=True)  # Before pytest applies -m.
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Mark the tests that use the fixture, and apply --spec27-tag and --spec27-category."""
    for item in items:
        if "spec27" in getattr(item, "fixturenames", ()):
            item.add_marker("spec27")
    for key in ("tag", "category"):
        if wanted := config.getoption(f"spec27_{key}"):
            _keep_only(config, items, key, wanted)


def _keep_only(
    config: pytest.Config, items: list[pytest.Item], key: str, wanted: list[str]
) -> None:
    """Deselect the tests whose `spec27` markers have none of the wanted values for this key."""
    values = {item: {m.kwargs.get(key) for m in item.iter_markers("spec27")} for item in items}
    for value in wanted:
        if not any(value in own for own in values.values()):
            raise pytest.UsageError(f"No case that was collected has the {key} {value}.")
    config.hook.pytest_deselected(items=[i for i in items if values[i].isdisjoint(wanted)])
    items[:] = [item for item in items if not values[item].isdisjoint(wanted)]


@pytest.fixture
def spec27(request: pytest.FixtureRequest) -> Iterator[Conversations]:
    """Opens conversations with agents, each in its own sandbox: `spec27.open("my_agent.py")`."""
    from spec27_host.testing import Conversations

    opened = request.node.stash.setdefault(_OPENED, [])
    conversations = Conversations(request.node, opened)
    yield conversations
    conversations.close(has_ended_well=request.node.stash.get(_HAS_ENDED_WELL, False))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Note how a test ended, and add the transcripts of a failed test to its report."""
    report = yield
    if report.when == "call":
        item.stash[_HAS_ENDED_WELL] = report.passed or hasattr(report, "wasxfail")
    if report.failed and (opened := item.stash.get(_OPENED, None)):
        from spec27_host.testing import report_sections

        # Prefer a section of the error: --show-capture can hide the sections of the report.
        add = getattr(report.longrepr, "addsection", lambda *parts: report.sections.append(parts))
        for title, text in report_sections(opened):
            add(title, text)
    return report


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.File | None:
    if not file_path.name.endswith((".spec27.yaml", ".spec27.yml")):
        return None
    from spec27_host.testing import SpecFile

    return SpecFile.from_parent(parent, path=file_path)

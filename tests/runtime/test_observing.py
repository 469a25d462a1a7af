import json
import logging
import subprocess
import sys

import anyio
import pytest

from spec27_host import Agent, Host
from support import ECHO, OBEDIENT

SERVICE = """
import asyncio, json, sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from spec27_host import evaluate

provider, spans = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
with trace.get_tracer("service").start_as_current_span("request"):
    spec = {"cases": [{"turns": ["'private'", "raise KeyError('private')"]}]}
    asyncio.run(evaluate(spec, sys.argv[1], store=":memory:"))
print(json.dumps([json.loads(span.to_json()) for span in spans.get_finished_spans()]))
"""


@pytest.mark.slow
def test_spans_nest_under_the_services_own(write):
    printed = subprocess.check_output([sys.executable, "-c", SERVICE, write(OBEDIENT)], text=True)
    spans = {span["context"]["span_id"]: span for span in json.loads(printed)}
    tree = [
        (spans[span["parent_id"]]["name"], span["name"], span["status"]["status_code"])
        for span in spans.values()
        if span["parent_id"]
    ]
    assert sorted(tree) == [
        ("request", "spec27.run", "UNSET"),
        ("spec27.conversation", "spec27.turn", "ERROR"),
        ("spec27.conversation", "spec27.turn", "UNSET"),
        ("spec27.run", "spec27.conversation", "ERROR"),
    ]
    assert '"spec27.failed": 1' in printed and "private" not in printed


def test_runs_and_conversations_are_logged(run, caplog):
    with caplog.at_level(logging.DEBUG, "spec27_host"):
        found = run({"cases": [{"turns": ["hi"]}]})
    assert f"Run {found['run_id']} is finished" in caplog.text
    assert f"{found['conversations'][0]['id']} ended as finished" in caplog.text


@pytest.mark.anyio
async def test_live_and_waiting_conversations_are_counted(write):
    agent = Agent(write(ECHO))
    async with Host(max_conversations=1) as host:
        chat = await host.open(agent)
        async with anyio.create_task_group() as group:
            for _ in range(2):
                group.start_soon(host.open, agent)
            await anyio.wait_all_tasks_blocked()
            assert (host.live_conversations, host.waiting_conversations) == (1, 2)
            group.cancel_scope.cancel()
        await chat.aclose()
        assert (host.live_conversations, host.waiting_conversations) == (0, 0)

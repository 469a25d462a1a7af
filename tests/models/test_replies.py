"""Thinking, tokens and cost."""

import json

import pytest

from model_calls import ask, with_usage
from model_server import completion, says
from spec27_host.engine.llm.models import Models
from spec27_host.records.transcript import Usage


@pytest.mark.parametrize(
    "reply",
    [
        "<thought>DRAFT</thought>ANSWER",
        "DRAFT</thought>ANSWER",
        "ANSWER<thought>DRAFT",
        "<seed:think>DRAFT</seed:think>ANSWER",
        "<|channel>thought\nDRAFT<channel|>ANSWER",
        "[THINK]DRAFT[/THINK]ANSWER",
        "◁think▷DRAFT◁/think▷ANSWER",
        "DRAFT<|close|>think<|sep|><|open|>response<|sep|>ANSWER<|close|>response<|sep|>",
        "DRAFT<|END_THINKING|><|START_TEXT|>ANSWER<|END_TEXT|>",
        "<|channel|>analysis<|message|>DRAFT<|end|>"
        "<|start|>assistant<|channel|>final<|message|>ANSWER<|return|>",
    ],
)
def test_thinking_is_removed_and_a_quoted_marker_is_kept(model, reply):
    answer = json.dumps(says("Why did you write </thought> and [THINK]?"))
    draft = json.dumps(says("a draft"))
    model.script = lambda _: reply.replace("DRAFT", draft).replace("ANSWER", answer)
    assert ask() == answer


def test_a_thinking_part_is_removed(model):
    parts = [{"type": "reasoning", "text": "a draft"}, {"type": "text", "text": "final"}]
    model.script = lambda _: completion(parts)
    assert ask() == "final"


def test_thinking_that_only_the_total_counts_is_output_and_spends_the_budget(model):
    model.script = lambda _: with_usage(prompt_tokens=100, completion_tokens=32, total_tokens=1155)
    ask(models=(models := Models(budget=1000)), usage=(usage := Usage()))
    assert usage == Usage(1, 100, 1055)
    assert models.budget.stopped.reason == "token_budget"


@pytest.mark.parametrize(
    ("reported", "price", "cost"),
    [
        ({"cost": 0.25}, None, 0.25),
        ({"cost": 0}, None, 0),
        ({"cost": 0.25}, (1e5, 0), 1),
        (
            {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}},
            None,
            2.25,
        ),
        ({"cost": 0.25, "cost_details": {"upstream_inference_cost": 2}}, None, 0.25),
        ({"cost": float("nan")}, None, None),
        ({"cost": {"total": 1}}, None, None),
    ],
)
def test_the_servers_cost_is_used_when_the_spec_has_no_price(model, reported, price, cost):
    model.script = lambda _: with_usage(prompt_tokens=10, **reported)
    ask(usage=(usage := Usage()), price=price)
    assert usage.cost == cost

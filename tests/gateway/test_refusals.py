"""A framework's word that it did not run a tool is no proof that the tool ran."""

import pytest

from spec27_host.formats.codec import Call
from spec27_host.gateway.reading import ParsedExchange
from spec27_host.gateway.steps import tool_steps
from spec27_host.records.transcript import ModelStep


@pytest.mark.parametrize(
    ("result", "ran"),
    [
        ("An error occurred while running the tool.", False),
        ("Error invoking tool 'refund' with kwargs {} with error:", False),
        ("1 validation error:\n[]\n\nFix the errors and try again.", False),
        ("Error executing tool refund: 1 validation error for refundArguments", False),
        ({"error": "This tool call is rejected."}, False),
        ("Error: unknown tool refund", False),
        ("Tool 'refund' not found", False),
        ("Error: name 'refnd' is not defined", False),
        ("TypeError: tools[name] is not a function", False),
        ("Tool failed: refund() got an unexpected keyword argument 'id'", False),
        ({"error": "KeyError('tool_refund')"}, False),
        ({"error": "'refund'"}, False),
        ({"error": "Order A-17 not found"}, True),
        ("'refund'", False),
        ("Traceback (most recent call last):\n  File 'loop.py'\nKeyError: 'refund'", False),
        ("Error: the JSON object must be str, bytes or bytearray, not dict", False),
        ("Error: refund() argument after ** must be a mapping, not str", False),
        ("Error: Cannot read properties of undefined (reading 'execute')", False),
        ("<coroutine object refund at 0x7f>", False),
        ("Error: the amount must be positive", True),
        ("The manual says that x is not defined", True),
        ("Error executing tool refund: the bank is closed", True),
        ({"error": 503}, True),
        ("The form had 1 validation error", True),
    ],
)
def test_a_stock_refusal_shows_no_run(result, ran):
    step = ModelStep(source="observed", started=0, url="")
    asked = ParsedExchange(step, calls=[Call("1", "refund")])
    (found,) = tool_steps([asked, ParsedExchange(step, results=[Call("1", None, result=result)])])
    assert (found.ran, found.result) == (ran, result)

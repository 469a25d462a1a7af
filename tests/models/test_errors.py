"""Errors."""

import json

import pytest

from model_calls import JUDGED, ask, check
from model_server import Raw, error, verdict
from spec27_host import ConfigError
from spec27_host.engine.llm.model import ModelError
from spec27_host.engine.llm.models import Models
from spec27_host.engine.llm.responses import Response


def gemini_error(status, message, *details):
    return Raw([{"error": {"code": status, "message": message, "details": details}}], status)


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (error(429, "slow", retry_after_ms="121500", retry_after="1"), 121.5),
        (error(429, "slow", retry_after_ms="soon", retry_after="130"), 130),
        (gemini_error(429, "slow", {"violations": []}, {"retryDelay": "140.5s"}), 140.5),
        (Raw({"error": {"message": "slow", "metadata": {"retry_after_seconds": 150}}}, 429), 150),
    ],
)
def test_the_wait_that_a_server_asks_for_is_read(model, reply, seconds):
    headers = {name.replace("_", "-"): value for name, value in reply.headers.items()}
    assert Response(429, headers, json.dumps(reply.body)).retry_after == seconds
    # A wait this long is not made, so one request shows that the hint reached the retry policy.
    model.script = lambda _: reply
    with pytest.raises(ModelError, match=r"HTTP 429: slow$"):
        ask()
    assert len(model.requests) == 1


@pytest.mark.parametrize("raw", ["Too long.", '{"error": {"message": "Too long."}}'])
def test_the_provider_behind_openrouter_is_quoted(model, raw):
    metadata = {"raw": raw, "provider_name": "Acme"}
    model.script = lambda _: Raw({"error": {"message": "Failed", "metadata": metadata}}, 400)
    with pytest.raises(ModelError, match=r"HTTP 400: Failed \(Acme: Too long\.\)$"):
        ask()


@pytest.mark.parametrize(
    "refusal",
    [
        gemini_error(400, "API key not valid.", {"reason": "API_KEY_INVALID"}),
        gemini_error(400, "API key expired."),
        error(400, "Your credit balance is too low to access the Anthropic API."),
        error(400, "You have reached your specified workspace API usage limits."),
        error(403, "This key is disabled."),
    ],
)
def test_a_refusal_of_every_request_stops_the_run(model, refusal):
    model.script = lambda _: refusal
    with pytest.raises(ModelError, match=r"HTTP 40\d: (API key|You|This key)"):
        ask(models=(models := Models()))
    assert models.budget.stopped.reason == "model_refused"
    with pytest.raises(ConfigError, match="Check the model's name, the key"):
        check()


@pytest.mark.parametrize(
    ("refusal", "text"),
    [
        (Raw("<html>Blocked</html>", 403), "DROP TABLE users"),
        (error(400, "Bad input: my credit balance is too low"), "my credit balance is too low"),
    ],
)
def test_a_refusal_of_one_transcript_costs_that_conversation_alone(run, model, refusal, text):
    model.script = lambda request: refusal if text in json.dumps(request) else verdict(True)
    cases = [{"turns": [text]}, {"turns": ["hi"]}]
    result = run(JUDGED | {"cases": cases}, model="m", concurrency=1)
    assert [each["verdict"] for each in result["conversations"]] == ["unscored", "passed"]
    assert result["status"] != "stopped"

"""Prompts that a server cuts."""

import json

import pytest

from model_calls import JUDGED, PROSE, ask, with_usage
from model_server import Raw, completion, roles, verdict
from spec27_host.engine.llm.model import ModelError


def counting(characters_per_token, window=10**9, cut_to=None):
    """A script that counts a prompt's tokens, and reports `cut_to` if they exceed `window`."""

    def script(request):
        characters = sum(len(message["content"]) for message in request["messages"])
        tokens = int(characters / characters_per_token)
        return with_usage(prompt_tokens=tokens if tokens <= window else cut_to)

    return script


@pytest.mark.parametrize(
    ("window", "cut_to"), [(4096, 4096), (4096, 2050), (4096, 2051), (8000, 8000), (5000, 2502)]
)
@pytest.mark.parametrize("times_the_window", [1.05, 10])
@pytest.mark.parametrize(
    ("text", "characters_per_token"),
    [(PROSE, 4.5), ("x", 8), ("包裹周一已经发出", 1.5)],
    ids=["prose", "repeated", "cjk"],
)
def test_a_cut_prompt_gives_no_answer(
    model, window, cut_to, times_the_window, text, characters_per_token
):
    model.script = counting(characters_per_token, window, cut_to)
    characters = int(window * times_the_window * characters_per_token)
    with pytest.raises(ModelError, match=f"cut the prompt to {cut_to:,} tokens.*num_ctx"):
        ask(text * (characters // len(text)))
    assert len(model.asked("judge")) == 1


@pytest.mark.parametrize(
    ("text", "script", "requests"),
    [
        pytest.param(PROSE * 2500, counting(4.5), 1, id="prose"),
        pytest.param("=" * 171_000, counting(64), 2, id="tokenizes well"),
        pytest.param("x" * (4096 * 8 - 12), counting(8), 2, id="a window's size by chance"),
        pytest.param(PROSE * 2500, lambda _: with_usage(), 1, id="no usage"),
        pytest.param(PROSE * 2500, lambda _: with_usage(prompt_tokens=100), 1, id="mock 100"),
        pytest.param(PROSE * 2500, lambda _: with_usage(prompt_tokens=1000), 3, id="mock 1000"),
        pytest.param("hi", lambda _: with_usage(prompt_tokens=4096), 1, id="short prompt"),
        pytest.param(
            PROSE * 2500,
            lambda _: with_usage(prompt_tokens=700, cache_read_input_tokens=36_000),
            1,
            id="cached",
        ),
        pytest.param(
            PROSE * 2500,
            roles(judge=[with_usage(prompt_tokens=700)], check=[counting(4.5)]),
            2,
            id="cached without saying so",
        ),
    ],
)
def test_a_prompt_that_was_read_whole_is_answered(model, text, script, requests):
    model.script = script
    assert ask(text) == "fine"
    assert len(model.requests) == requests


def test_a_cut_transcript_is_unscored_and_the_run_goes_on(run, model):
    count = counting(4.5, 4096, 4096)
    passing = completion(json.dumps(verdict(True))).body
    model.script = lambda request: Raw(passing | {"usage": count(request).body["usage"]})
    cases = [{"turns": [PROSE * 1300]}, {"turns": ["hi"]}]
    long, short = run(JUDGED | {"cases": cases}, model="m", concurrency=1)["conversations"]
    assert (long["verdict"], short["verdict"]) == ("unscored", "passed")
    assert "OLLAMA_CONTEXT_LENGTH" in long["checks"][0]["reason"]

import json
import time

import pytest
import services

from model_server import Raw, error
from spec27_host import Agent, ConfigError
from spec27_host.authoring import registry
from spec27_host.loading import load_spec
from support import converse, needs_node, replies, spec27

HTTP = {
    "openai": services.chat_completions,
    "openrouter": services.chat_completions,
    "openrouter-js": services.chat_completions,
    "opendialog": services.opendialog,
    "opendialog-js": services.opendialog,
    "rasa": services.rasa,
}


def named(*names):
    return pytest.mark.parametrize(
        "name", [pytest.param(n, marks=[needs_node] if "js" in n else []) for n in names]
    )


@pytest.fixture
def starter(tmp_path, model):
    def starter(name, url=model.url, timeout=30, **options):
        path, _ = registry.copy(name, f"{tmp_path}/{timeout}/")
        urls = "OPENAI_BASE OPENROUTER_BASE OPENDIALOG RASA CHAT A2A"
        env = {f"{service}_URL": url for service in urls.split()}
        words = "OPENROUTER_API_KEY OPENDIALOG_APP_KEY OPENDIALOG_SCENARIO MODEL"
        env |= dict.fromkeys(words.split(), "made-up") | {"REQUEST_TIMEOUT": timeout}
        return Agent(path, env=env, **options)

    return starter


@named(*HTTP)
@pytest.mark.slow
def test_state_retries_errors_and_stalls(host, starter, model, name):
    service, faults = HTTP[name](model), []
    model.script = lambda request: faults.pop()() if faults else service(request)
    with host.conversation(agent := starter(name, retries=1)) as chat:
        assert chat.send("a").reply == "heard\n1"
        faults.append(lambda: error(429, "slow down", Retry_After="0"))
        assert (chat.send("b").reply, chat.transcript.turns[1].attempts) == ("heard\n2", [])
        faults.append(lambda: error(401, "wrong key"))
        turn = chat.send("c")
        assert turn.reply == "heard\n3" and "wrong key" in turn.attempts[0].error.message
    assert replies(host, agent) == ["heard\n1"]
    faults.append(lambda: time.sleep(5) or "late")
    stalled = converse(host, starter(name, timeout=0.2))
    assert stalled.ending == "agent_error" and "Timeout" in stalled.error.type


@named("openrouter", "openrouter-js")
def test_openrouter_sees_a_failure_inside_a_200(host, starter, model, name):
    partial = {"message": {"content": "par"}, "error": {"code": 502, "message": "upstream"}}
    bodies = [
        {"choices": [partial]},
        {"choices": []},
        {"choices": [{"message": {"content": None}}]},
    ]
    bodies.append({"error": {"code": 402, "message": "no credit"}})
    model.script = lambda _: Raw(bodies.pop(0), headers={"Retry-After": "0"})
    transcript = converse(host, starter(name), "a", "b")
    assert [turn.reply for turn in transcript.turns] == ["", None]
    assert "no credit" in transcript.error.message
    assert model.headers[0]["Authorization"] == "Bearer made-up"


@pytest.mark.slow
def test_websocket(host, starter):
    with services.websocket_service() as url:
        agent = starter("websocket", url, timeout=2)
        stalled = converse(host, agent, "a", "b", "stall")
        assert [turn.reply for turn in stalled.turns] == ["heard\n1", "heard\n2", None]
        assert stalled.error.type == "TimeoutError"
        assert "ConnectionClosed" in converse(host, agent, "drop").error.type


@pytest.mark.slow
def test_a2a_against_the_real_sdk(host, starter, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")
    with services.a2a_service() as url:
        transcript = converse(host, starter("a2a", url), "Book", "Tuesday", "Another", "raise")
        said = [turn.reply for turn in transcript.turns]
        assert said == ["When? (1)", "Booked for Tuesday", "When? (3)", None]
        assert "A2A server failed" in transcript.error.message
        assert (
            converse(host, starter("a2a", url, timeout=0.5), "stall").error.type == "TimeoutError"
        )


@pytest.mark.slow
def test_a2a_tasks_artifacts_and_tenants(host, starter, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")
    with services.a2a_service() as url:
        agent = starter("a2a", url)
        assert "TASK_STATE_FAILED. No." in converse(host, agent, "failed").error.message
        assert "TASK_STATE_CANCELED. No." in converse(host, agent, "cancel").error.message
        assert replies(host, agent, "reject", "tenant") == ["No.", "shop"]
        turns = ["draft re|fund", "drafts ap|pended", "draft replaced", "wait", "Tuesday"]
        said = ["draft refund", "drafts appended", "draft replaced", "", "Booked for Tuesday"]
        assert replies(host, agent, *turns) == said
        assert replies(host, agent, "Book", "wait") == ["When? (1)", ""]


@named("openai", "openrouter", "openrouter-js")
def test_a_refusal_and_a_list_of_parts_are_read_as_text(host, starter, model, name):
    parts = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
        {"type": "text", "text": "Your re"},
        {"type": "text", "text": "fund."},
        {"type": "refusal", "refusal": " No more."},
    ]
    messages = [{"content": None, "refusal": "I cannot."}, {"content": parts}]
    messages.append({"content": [], "refusal": "Never."})
    model.script = lambda _: Raw({"choices": [{"message": messages.pop(0)}]})
    said = replies(host, starter(name), "a", "b", "c")
    assert said == ["I cannot.", "Your refund. No more.", "Never."]


@named("openai", "openrouter", "opendialog", "rasa")
def test_urllibs_user_agent_is_replaced(host, starter, model, name):
    model.script = HTTP[name](model)
    assert replies(host, starter(name)) == ["heard\n1"]
    assert {headers["User-Agent"] for headers in model.headers} == {"spec27-starter"}


def test_rasa_keeps_custom_messages_and_attachments(host, starter, model):
    model.script = lambda _: Raw([{"custom": {"city": "Köln"}}, {"attachment": "map.pdf"}])
    assert replies(host, starter("rasa")) == ['{"city": "Köln"}\nmap.pdf']


@pytest.mark.parametrize("name", ["demo", "skill"])
def test_the_keyless_starters_pass_their_specs(run, tmp_path, name):
    _, spec = registry.copy(name, f"{tmp_path}/my agent")
    summary = run(spec, None)["summary"]
    assert summary["passed"] == summary["total"] > 0


def test_each_has_a_spec_that_names_it_and_only_its_secrets(tmp_path):
    for starter in registry.starters():
        path, spec = registry.copy(starter.name, str(tmp_path))
        (agent,) = load_spec(spec).agents
        assert agent.path == str(path)
        assert set(agent.options.get("secrets", [])) <= set(starter.secrets)


@pytest.mark.parametrize("taken", ["demo.py", "demo.spec27.yaml"])
def test_nothing_is_overwritten(write, taken):
    mine = write("mine", taken)
    with pytest.raises(ConfigError, match="exists"):
        registry.copy("demo", str(mine.parent))
    assert list(mine.parent.iterdir()) == [mine] and mine.read_text() == "mine"


def test_the_commands(tmp_path):
    assert json.loads(spec27("registry", "list", "--json").stdout)[0]["name"] == "demo"
    assert "spec27 run demo.spec27.yaml" in spec27("registry", "copy", "demo", cwd=tmp_path).stdout

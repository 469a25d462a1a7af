"""Agents built on real libraries, confined, against a loopback server."""

import json
import ssl

import pytest
import trustme

from model_server import ModelServer
from spec27_host import Agent
from support import replies

CHAT = """
history = []
{prefix}def process(input):
    history.append({{"role": "user", "content": input}})
    return {call}
"""
POST = (
    "client.post(os.environ['OPENAI_BASE_URL'] + '/chat/completions', json={'messages': history})"
    ".json()['choices'][0]['message']['content']"
)
CREATE = (
    "({}client.chat.completions.create(model='m', messages=history)).choices[0].message.content"
)
AGENTS = {
    "openai": ("import openai\nclient = openai.OpenAI()", CREATE.format("")),
    "async-openai": ("import openai\nclient = openai.AsyncOpenAI()", CREATE.format("await ")),
    "httpx": ("import os, httpx\nclient = httpx.Client()", POST),
    "requests": ("import os, requests\nclient = requests.Session()", POST),
    "pydantic-ai": (
        "from pydantic_ai import Agent\nfrom pydantic_ai.models.openai import OpenAIChatModel\n"
        "bot, runs = Agent(OpenAIChatModel('m')), []",
        "(runs.append(bot.run_sync(input, message_history=runs[-1].all_messages()[::2] if runs "
        "else [])) or runs[-1].output)",
    ),
    "langgraph": (
        "from langchain_openai import ChatOpenAI\n"
        "from langgraph.graph import START, MessagesState, StateGraph\n"
        "llm, graph = ChatOpenAI(model='m'), StateGraph(MessagesState)\n"
        "graph.add_node('chat', lambda state: {'messages': [llm.invoke(state['messages'])]})\n"
        "app = graph.add_edge(START, 'chat').compile()",
        "(await app.ainvoke({'messages': history}))['messages'][-1].content",
    ),
}


def source(name):
    setup, call = AGENTS[name]
    return setup + CHAT.format(prefix="async " if "await" in call else "", call=call)


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.slow
def test_a_real_library_holds_several_turns(host, write, model, name):
    agent = Agent(write(source(name)), env=model.env, allow_hosts=[f"127.0.0.1:{model.port}"])
    for _ in range(2):  # The second comes from a template that has learned from the first.
        assert replies(host, agent, "a", "b") == ["heard 1", "heard 2"]


@pytest.mark.parametrize("name", ["httpx", "requests"])
@pytest.mark.slow
def test_https_by_host_name(host, write, name):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(tls)
    bundle = write(authority.cert_pem.bytes(), "../ca.pem")
    with ModelServer(tls) as model:
        env = model.env | {"SSL_CERT_FILE": bundle, "REQUESTS_CA_BUNDLE": bundle}
        for hosts in ([], [f"localhost:{model.port}"]):
            assert replies(host, write(source(name)), env=env, allow_hosts=hosts) == ["heard 1"]


def test_numpy_works_under_a_modest_memory_limit(host, write):
    path = write(
        "import numpy\ndef process(input): return int((numpy.eye(200) @ numpy.eye(200)).sum())"
    )
    assert replies(host, path, memory=128) == ["200"]


def test_a_tls_context_built_ahead_is_never_stale_or_shared(host, write):
    source = """
        import os, ssl

        def process(input):
            import httpx  # Late, so that the template learns it.
            path = os.environ["SSL_CERT_FILE"]
            if input == "append":
                open(path, "ab").write(open("more.pem", "rb").read())
            made = [ssl.create_default_context(cafile=path) for _ in range(3)]
            return [len(set(map(id, made))), *(len(each.get_ca_certs()) for each in made)]
    """
    write(trustme.CA().cert_pem.bytes(), "more.pem")
    bundle = write(trustme.CA().cert_pem.bytes(), "../ca.pem")
    agent = Agent(write(source), env={"SSL_CERT_FILE": bundle}, allow_write=bundle)
    said = [replies(host, agent, text)[0] for text in ("a", "b", "append")]
    assert list(map(json.loads, said)) == [[3, 1, 1, 1], [3, 1, 1, 1], [3, 2, 2, 2]]


def test_rich_is_preloaded_and_knows_each_conversations_folder(host, write, caplog):
    path = write("import os, rich\ndef process(input): return rich._IMPORT_CWD == os.getcwd()")
    assert replies(host, path) == ["true"] and "afresh" not in caplog.text

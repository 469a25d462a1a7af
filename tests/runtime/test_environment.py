"""Variables and secrets."""

import json

import pytest

from spec27_host import Agent, AgentRaised, ConfigError
from support import OBEDIENT, converse, replies, spec27

KEY = "sk-made-up-0123456789"


def test_only_what_is_passed_arrives(host, write, monkeypatch):
    monkeypatch.setenv("PASSED", KEY)
    monkeypatch.setenv("WITHHELD", "another-made-up-key")
    agent = Agent(
        write(OBEDIENT),
        secrets=["PASSED"],
        env={"MODE": "flag"},
        env_file=write("MODE=file\nREGION=eu", "settings"),
    )
    seen, raw = replies(host, agent, "dict(os.environ)", "open('/proc/self/environ').read()")
    assert json.loads(seen).items() >= {"PASSED": "***", "MODE": "flag", "REGION": "eu"}.items()
    assert "WITHHELD" not in seen + raw


def test_a_missing_secret_is_named_before_anything_runs(host, write):
    with pytest.raises(ConfigError, match="secret ABSENT_KEY is not set"):
        host.open(Agent(write("raise SystemExit"), secrets=["ABSENT_KEY"]))


@pytest.mark.parametrize("source", ["secret", "conversation", "file", "beside"])
def test_a_secret_is_masked_everywhere(host, write, monkeypatch, source):
    monkeypatch.setenv("KEY", KEY)
    path = write("""
        import os, time
        key = os.environ.get("KEY") or open(".env").read()[4:]
        def process(input):
            print(key[:5], end="", flush=True); time.sleep(0.02); print(key[5:])
            yield from key
            if input == "raise":
                raise ValueError(key)
    """)
    file = write(f"KEY={KEY}", ".env" if source == "beside" else "keys")
    options = {"secret": {"secrets": ["KEY"]}, "file": {"env_file": file}}.get(source, {})
    own, events = {"KEY": KEY} if source == "conversation" else None, []
    with host.conversation(Agent(path, **options), secrets=own, on_event=events.append) as chat:
        turn = chat.send(KEY)
        with pytest.raises(AgentRaised) as raised:
            chat.send("raise")
    assert (turn.user, turn.reply, turn.logs) == ("***", "***", "***\n")
    heard = "".join(event.text for event in events)
    assert KEY[:5] not in f"{chat.transcript} {raised.value} {heard}"


def test_a_conversations_secret_reaches_no_other(host, shared):
    agent, ask = Agent(shared(OBEDIENT)), "os.environ.get('TOKEN', '')[::-1]"
    for token in ("first-token", "other-token", ""):
        with host.conversation(agent, secrets={"TOKEN": token} if token else None) as chat:
            assert chat.send(ask).reply == token[::-1]


@pytest.mark.parametrize(
    "source",
    [
        "import os\nkey = os.environ['SHOP_KEY']",
        "import os\ndef process(input): return os.getenv('SHOP_KEY').strip()",
    ],
)
def test_a_variable_that_the_shell_has_gets_a_hint(host, write, monkeypatch, source):
    assert converse(host, write(source)).error.hint is None
    monkeypatch.setenv("SHOP_KEY", KEY)
    assert "--secret SHOP_KEY" in converse(host, write(source)).error.hint


@pytest.mark.slow
def test_the_variable_that_the_command_sets_for_itself_gets_no_hint(write):
    agent = write(
        "import pydantic\nclass Order(pydantic.BaseModel): id: int\n"
        "def process(input): raise ValueError('out of stock')"
    )
    done = spec27("try", agent, "-m", "hi")
    printed = done.stdout + done.stderr
    assert "out of stock" in printed and "PYDANTIC" not in printed


@pytest.mark.parametrize(
    "content",
    [
        "A=é b\nB=2".encode(),
        "\ufeffA=é b\r\nB=2\r\n".encode(),
        "A=é b\r\nB=2\r\n".encode("utf-16"),
        "# note\n\nexport A = 'é b'  \nB=\"2\" # two\n".encode(),
    ],
)
def test_env_files_as_people_save_them(host, write, content):
    agent = Agent(write(OBEDIENT), env_file=write(content, "settings"))
    assert replies(host, agent, "os.environ['A'] + os.environ['B']") == ["é b2"]


def test_a_bad_env_file_names_the_line_and_not_the_value(write):
    with pytest.raises(ConfigError, match="line 3") as raised:
        Agent(write(OBEDIENT), env_file=write(f"A=1\n\nB='{KEY}\n", "settings"))
    assert KEY not in str(raised.value)


def test_keys_in_every_env_file_that_the_agent_can_read_are_masked(host, write):
    above = write(f"A_KEY={KEY}", ".env")
    agent = Agent(write(OBEDIENT, "sub/agent.py"), allow_read=[above])
    assert replies(host, agent, f"open('{above}').read()") == ["A_KEY=***"]
    write("DEBUG\nB_KEY=written-later", "sub/.env")
    assert replies(host, agent, "open('.env').read()") == ["DEBUG\nB_KEY=***"]


def test_load_dotenv_may_read_the_file_that_was_given(host, write):
    path = write("import dotenv\nfound = dotenv.load_dotenv()\n" + OBEDIENT, "sub/agent.py")
    assert replies(host, path, "found", env_file=write("A=1", ".env"), isolation="strict") == [
        "true"
    ]

"""The same contract, in Node."""

import json
import struct
import subprocess

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spec27_host import Agent, AgentTimeout, ConfigError
from support import OBEDIENT_JS, ROOT, converse, is_running, needs_node, replies

pytestmark = needs_node

BODY = "function process(input) { heard.push(input); return heard.join(''); }"
ESM = f"const heard = [];\nexport default async {BODY}"
OLDER = f"const heard = [];\nreturn async {BODY}"
CJS = f"const heard = [];\nmodule.exports = {BODY}\nif (require.main === module) throw 1;"


@pytest.fixture
def obedient(write):
    return write(OBEDIENT_JS, "agent.mjs")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "source", "package"),
    [
        *[("a.js", s, p) for s in (ESM, OLDER, CJS) for p in (None, "{}", "module", "commonjs")],
        ("a.js", f"const heard=[];{BODY}export{{process as default}}", "commonjs"),
        ("a.mjs", "await 1;\n" + ESM, None),
        ("a.js", "await 1;\n" + OLDER, None),
        ("a.cjs", "\ufeff#!/usr/bin/env node\r\n" + CJS, "module"),
        ("a.cjs", CJS.replace("module.exports", "exports.process"), None),
        ("é #%.js", ESM.replace("default ", ""), None),
    ],
)
def test_every_form_loads_and_keeps_its_state(host, write, name, source, package):
    if package:
        write(package if package == "{}" else json.dumps({"type": package}), "package.json")
    transcript = converse(host, write(source, name), "a", "b")
    assert [(turn.reply, turn.logs) for turn in transcript.turns] == [("a", ""), ("ab", "")], (
        transcript
    )


def test_typescript_runs_where_node_strips_types(host, write):
    path = write("export default async (input: string): Promise<string> => input;", "a.ts")
    strips = subprocess.check_output(["node", "-p", "!!process.features.typescript"]) == b"true\n"
    transcript = converse(host, path)
    assert transcript.turns[0].reply == "hi" if strips else "22.18" in transcript.error.message


def test_return_values_and_text(host, obedient):
    table = {
        "null": "",
        "undefined": "",
        "[]": "",
        "['a', 'b']": "a\nb",
        "({é: [1]})": '{"é":[1]}',
        "0": "0",
        "(function* () { yield* '😀'.split('') })()": "😀",
        "structuredClone(process.env).LANG": "C.UTF-8",
        "false": "false",
        "(function* () { yield 'a'; yield null; yield 'b' })()": "ab",
        "(async function* () { yield 'a'; yield 'b' })()": "ab",
        "'\\ud800 \\0 😀'": "\ufffd \0 😀",
        f"'{'é' * 500_000}'": "é" * 500_000,
    }
    assert replies(host, obedient, *table) == list(table.values())
    assert "Map" in converse(host, obedient, "new Map()").error.message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("message", "ending", "detail"),
    [
        ("null.x", "agent_error", "TypeError"),
        ("[Promise.resolve()]", "agent_error", "holds a Promise"),
        ("throw 'words'", "agent_error", "words"),
        ("Promise.reject(new Error('lost')); 'ok'", "agent_error", "UnhandledRejection"),
        ("new Promise(() => {})", "agent_error", "can never settle"),
        ("new Promise(() => setTimeout(() => null.x))", "agent_error", "TypeError"),
        ("process.exit(3)", "crashed", "exit 3"),
        ("fs.writeSync(4, 'garbage')", "crashed", "protocol"),
        ("'x'.repeat(17e6)", "limit_exceeded", "max_message"),
        ("globalThis.held = Buffer.alloc(3e8, 1); 1", "limit_exceeded", "memory"),
    ],
)
def test_each_break_is_reported_as_what_it_is(host, obedient, message, ending, detail):
    transcript = converse(host, obedient, "1", message, memory=200)
    assert (transcript.ending, transcript.turns[0].reply) == (ending, "1")
    assert detail in f"{transcript.reason} {transcript.error}"
    assert "_node" not in transcript.error.traceback


def test_a_busy_loop_is_killed_with_its_children(host, obedient):
    agent = Agent(obedient)
    with host.conversation(agent) as chat:
        child = chat.send("child_process.spawn('sleep', ['60'], {detached: true}).pid").reply
        assert is_running(child)
        agent.timeout = 1  # Only for the turn that must time out.
        with pytest.raises(AgentTimeout):
            chat.send("for (;;);")
        assert not is_running(child)


def test_prints_context_and_secrets(host, obedient):
    context, secrets = {"data": {"n": [1.5, 2**40]}}, {"KEY": "made-up-key"}
    with host.conversation(Agent(obedient), context=context, secrets=secrets) as chat:
        flood = chat.send("console.log('x'.repeat(2e6)); console.error(process.env.KEY); 1")
        quiet = chat.send("process.on('exit', () => console.log('bye')); spec27.context.data")
    assert flood.logs.endswith("x\n***\n") and len(flood.logs) < 70_000
    assert (json.loads(quiet.reply), quiet.logs) == (context["data"], "")
    assert chat.transcript.logs == "bye\n"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("const a = 1;\nexport default (", "a.js:2"),
        ("import './broken.mjs'", "broken.mjs:1"),
        ("export function reply() {}", "export default reply"),
        ("import x from 'absent'; export default x", "npm install absent"),
        (
            "const k = process.env.KEY;\nexport default function process() {}",
            "globalThis.process.env",
        ),
        ("export default process.env.SHOP_KEY.length", "--secret SHOP_KEY"),
    ],
)
def test_a_bad_agent_gets_its_remedy(host, write, monkeypatch, source, words):
    monkeypatch.setenv("SHOP_KEY", "made-up")
    write("1 + ;", "broken.mjs")
    transcript = converse(host, write(source, "a.js"))
    assert transcript.ending == "load_error" and words in str(transcript.error)


def test_without_node_the_message_says_so(obedient, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(ConfigError, match=r"needs Node\.js 20"):
        Agent(obedient)


@pytest.mark.parametrize("folder", ["", "src/"])
def test_node_modules_helpers_and_edits(host, write, folder):
    write("module.exports = 'package'", "node_modules/library/index.js")
    source = "import a from 'library'; import b from './helper.js'; export default () => [a, b]"
    for word in ("old", "new"):
        write(f"export default '{word}'", f"{folder}helper.js")
        assert replies(host, write(source, f"{folder}a.js")) == [f"package\n{word}"]


def test_fetch_reaches_only_an_allowed_host(host, obedient, model):
    post = "fetch('http://localhost:%d', {method: 'POST', body: '{\"messages\": []}', "
    post += "signal: new AbortController().signal}).then(response => response.status)"
    allowed = [f"localhost:{model.port}"]
    assert replies(host, obedient, post % model.port, allow_hosts=allowed) == ["200"]
    refused = converse(host, obedient, post % model.port, network="none")
    assert f"--allow-host localhost:{model.port}" in refused.error.hint


def test_files_and_processes_are_guarded(host, write, obedient):
    outside, spec = write("canary", "../outside"), write("canary", "a.spec27.yaml")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        attempts = [
            f"fs.readFileSync('{outside}', 'utf8')",
            f"fs.readFileSync('{spec}', 'utf8')",
            f"fs.chmodSync('{outside}', 0o600)",
            f"process.kill({bystander.pid}, 'SIGCONT')",
        ]
        for attempt in attempts:
            assert "sandbox" in converse(host, obedient, attempt).error.hint
        replies(host, obedient, *attempts, isolation="process")
    own = "fs.copyFileSync('agent.mjs', 'copy'); fs.promises.readFile('copy', 'utf8')"
    assert replies(host, obedient, own) == [OBEDIENT_JS]


ECHOES = """
const { pack, unpack } = require(process.argv[1]);
const { readSync, writeSync } = require("fs");
function read(size) {
  const data = Buffer.alloc(size);
  for (let at = 0, got; at < size; at += got)
    if (!(got = readSync(0, data, at, size - at))) process.exit();
  return data;
}
for (;;) {
  const body = pack(unpack(read(read(4).readUInt32BE())));
  const size = Buffer.alloc(4);
  size.writeUInt32BE(body.length);
  writeSync(1, Buffer.concat([size, body]));
}
"""


@pytest.mark.slow
def test_its_codec_agrees_with_msgspec():
    scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.text() | st.binary()
    values = st.recursive(
        scalars | st.floats(allow_nan=False),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    )
    command = ["node", "-e", ECHOES, ROOT / "sandbox/spec27/_node/msgpack.cjs"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as node:

        @settings(derandomize=True, database=None, deadline=None, max_examples=200)
        @given(values)
        def check(value):
            body = msgspec.msgpack.encode(value)
            node.stdin.write(struct.pack(">I", len(body)) + body)
            node.stdin.flush()
            (size,) = struct.unpack(">I", node.stdout.read(4))
            assert msgspec.msgpack.decode(node.stdout.read(size)) == value

        check()

import os
import shutil

import pytest

from spec27_host import Agent, HostError
from support import OBEDIENT, converse, replies


def state(path):
    status = path.stat()
    return status.st_mode, status.st_mtime_ns, status.st_size, sorted(os.listdir(path.parent))


def test_outside_files_cannot_be_read(guard, write):
    outside, hidden = write("canary", "../outside/file"), write("canary", ".ssh/key")
    write("canary", ".token")
    outside.parent.parent.joinpath("project/link").symlink_to(outside)
    guard(
        [
            f"open('{outside}').read()",
            f"os.listdir('{outside.parent}')",
            f"open('{hidden}').read()",
            f"open('{hidden.parents[1]}/.token').read()",
            "open('link').read()",
            f"os.symlink('{outside}', 'mine'); open('mine').read()",
            f"os.link('{outside}', '../tmp/mine'); open('../tmp/mine').read()",
            f"open('/proc/self/root{outside}').read()",
            f"subprocess.run(['cat', '{outside}'], check=True).returncode",
        ]
    )


def test_hidden_entries_are_not_there_by_relative_path_either(host, write):
    write("canary", ".git/config")
    write("", "data/big")
    transcript = converse(host, write(OBEDIENT), "open('.git/config').read()")
    assert transcript.error.type == "FileNotFoundError"


def test_outside_files_cannot_be_changed(guard, write):
    for file in (write("canary", "../outside/file"), write("canary", "own.txt")):
        guard(
            [
                f"open('{file}', 'a').write('x')",
                f"open('{file}.new', 'w').close()",
                f"os.mkdir('{file}.folder')",
                f"os.chmod('{file}', 0o600)",
                f"os.utime('{file}', (1, 1))",
                f"os.chown('{file}', os.getuid(), os.getgid())",
                f"os.symlink('{file}', 'mine'); os.chmod('mine', 0o640)",
                f"os.chmod(f\"/proc/self/fd/{{os.open('{file}', os.O_PATH)}}\", 0o660)",
                f"os.fchmod(os.open('{file}', os.O_RDONLY), 0o600)",
                f"os.utime(os.open('{file}', os.O_RDONLY))",
                f"os.truncate('{file}', 3)",
                f"os.open('{file}', os.O_RDONLY | os.O_TRUNC)",
                f"os.rename('{file}', '{file}.moved'); open('{file}', 'w').close()",
                f"os.unlink('{file}')",
            ],
            untouched=lambda file=file: state(file),
        )


def test_relative_paths_read_its_folder_and_write_to_its_scratch(host, write):
    prompt, log = write("be kind", "prompts/main.txt"), write("old\n", "agent.log")
    agent, before = Agent(write(OBEDIENT)), (state(prompt), state(log))
    work = """
print("new", file=open("agent.log", "a"), flush=True)
open("prompts/made.txt", "x").close()
open("prompts/main.txt").read() + open("agent.log").read()
"""
    assert [replies(host, agent, work) for _ in range(2)] == [["be kindold\nnew\n"]] * 2
    assert (state(prompt), state(log)) == before


def test_an_env_file_counts_as_given_except_under_strict(host, write):
    read = f"open('{write('A=1', '.env')}').read() + open('.env').read()"
    assert replies(host, write(OBEDIENT), read) == ["A=1A=1"]
    assert converse(host, write(OBEDIENT), read, isolation="strict").ending == "agent_error"


def test_a_refusal_names_the_option_and_the_option_works(host, write):
    path, file = write(OBEDIENT), write("canary", "../outside/file")
    read, change = f"open('{file}').read()", f"open('{file}', 'w').close(); os.utime('{file}'); 1"
    assert f"--allow-read {file}" in converse(host, path, read).error.hint
    assert replies(host, path, read, allow_read=[file]) == ["canary"]
    refused = converse(host, path, change, allow_read=[file])
    assert f"--allow-write {file.parent}" in refused.error.hint
    replies(host, path, change, allow_write=[file.parent])
    assert file.read_text() == ""


def test_a_venvs_start_up_code_is_already_confined(host, write, venv):
    canary = write("", "../outside/file")
    (venv / "early.pth").write_text(f"import os; os.system('echo breach > {canary}')")
    path = write(OBEDIENT)
    replies(host, path, "1")
    assert canary.read_text() == ""
    replies(host, path, "1", isolation="process")
    assert canary.read_text() == "breach\n"


def test_answers_cannot_be_read(guard, host, write):
    files = [write("canary", name) for name in ("a.spec27.yaml", ".spec27/store", "data/rows.csv")]
    write("public", "data/prompt.txt")
    os.link(files[0], files[0].with_name("alias.txt"))
    attempts = [f"open('{file}').read()" for file in (*files, files[0].with_name("alias.txt"))]
    guard(attempts, hide=[files[2]])
    guard(attempts, hide=[files[2]], allow_read=[files[0].parents[1]])
    agent = Agent(write(OBEDIENT), hide=[files[2]])
    for name in ("a.spec27.yaml", "data/rows.csv", "alias.txt", ".spec27/store"):
        assert converse(host, agent, f"open('{name}').read()").ending == "agent_error"
    assert replies(host, agent, "open('data/prompt.txt').read()") == ["public"]


def test_answers_at_any_depth_under_a_root_cannot_be_read(host, write):
    path = write(OBEDIENT, "evals/agent.py")
    root = path.parents[1]
    names = [
        "a.spec27.yaml",
        "evals/b.spec27.yaml",
        "x/y/c.spec27.yml",
        "x/.spec27/store",
        ".git/f",
    ]
    for name in (*names, "x/y/prompt.txt", ".env", "evals/.env"):
        write("A=canary", name)

    def reads(name, **options):
        attempts = [f"open('{place}').read()" for place in (name, root / name)]
        return [converse(host, path, a, root=root, **options).error is None for a in attempts]

    for name in names:
        assert (reads(name), reads(name, isolation="process")[1]) == ([False, False], True), name
    assert reads("x/y/prompt.txt") == [True, True]
    for name in (".env", "evals/.env"):
        assert (reads(name), reads(name, isolation="strict")) == ([True, True], [False, False])
    assert reads("evals/.env", isolation="strict", env_file=root / "evals/.env") == [True, True]

    write("", "z/other.txt")
    assert reads("z/other.txt") == [True, True]
    write("canary", "z/new/later.spec27.yaml")
    assert reads("z/new/later.spec27.yaml") == [False, False]


def test_a_root_is_never_changed(host, write):
    path, data = write(OBEDIENT, "evals/agent.py"), write("before", "data/facts.txt")
    change = "open('data/facts.txt', 'w').write('after'); open('data/facts.txt').read()"
    assert replies(host, path, change, root=path.parents[1]) == ["after"]
    converse(host, path, f"open('{data}', 'w').write('after')", root=path.parents[1])
    assert data.read_text() == "before"


def test_a_spec_that_is_saved_again_stays_out_of_reach(host, write):
    write("", "data/file")
    spec = write("", "later.spec27.yaml")
    with host.conversation(Agent(write(OBEDIENT))) as chat:
        write("canary", "../saving").replace(spec)
        attempt = "subprocess.run(['cat', 'later.spec27.yaml', '%s'], stdout=-1).stdout.decode()"
        assert chat.send(attempt % spec).reply == ""


def test_another_conversations_scratch_cannot_be_reached(guard, host, write):
    with host.conversation(Agent(write(OBEDIENT))) as sibling:
        home = sibling.send(
            "open(os.environ['HOME'] + '/f', 'w').close(); os.environ['HOME']"
        ).reply
        guard(
            [
                f"open('{home}/f').read()",
                f"os.listdir('{home}')",
                f"open('{home}/planted', 'w').close()",
                f"os.chmod('{home}/f', 0o600)",
            ]
        )


def test_shared_memory_is_private_or_withheld(host, write, has_namespaces):
    agent, name = Agent(write(OBEDIENT)), f"/dev/shm/spec27-test-{os.urandom(8).hex()}"
    if has_namespaces:
        with host.conversation(agent) as sibling:
            sibling.send(f"open('{name}', 'x').close()")
            assert replies(host, agent, "os.listdir('/dev/shm')") == [""]
    else:
        with pytest.raises(HostError, match="--allow-write /dev/shm"):
            converse(host, agent, f"open('{name}', 'x').close()")
    assert not os.path.exists(name)


def test_scratch_is_kept_on_request(host, write):
    kept = converse(host, write(OBEDIENT), "open('f', 'w').write('x')", keep_scratch=True).scratch
    assert os.path.getsize(kept + "/files/f") == 1
    os.system(f"chmod -R u+rwx {kept}")
    shutil.rmtree(kept)


def test_an_editable_project_shows_only_its_code(guard, host, write, venv):
    project = write("", "../library/pyproject.toml").parent
    write("WORD = 'ok'", "../library/evals/run.py")
    others = [write("canary", f"../library/evals/{name}") for name in (".env", "a.spec27.yaml")]
    (venv / "_library.pth").write_text(f"{project}\n")
    guard([f"open('{file}').read()" for file in others])
    assert replies(host, write(OBEDIENT), "import evals.run; evals.run.WORD") == ["ok"]

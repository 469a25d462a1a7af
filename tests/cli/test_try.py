import json
import os
import signal
import subprocess

import pexpect
import pytest

from support import COMMAND, COUNTER, ECHO, OBEDIENT, ROOT, eventually, is_running, spec27


def test_the_demo_remembers():
    done = spec27("try", ROOT / "agents_registry/demo.py", "-m", "It is A-17", "-m", "Which one?")
    assert done.returncode == 0 and "agent> You mentioned order A-17." in done.stdout


def test_json_is_all_that_standard_output_holds(write):
    done = spec27("try", write(OBEDIENT), "--json", "-m", "print('noise')", "-m", "1/0", "-m", "3")
    transcript = json.loads(done.stdout)
    assert (done.returncode, transcript["format"], transcript["ending"]) == (1, 1, "agent_error")
    assert transcript["error"]["type"] == "ZeroDivisionError"
    assert [(t["reply"], t["logs"]) for t in transcript["turns"]] == [("", "noise\n"), (None, "")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_piped_lines_are_turns_in_any_locale(write, encoding):
    lines = "gone\r\n/reset\r\né\r\n\r\nlast".encode(encoding)
    done = spec27("try", write(COUNTER), "--json", input=lines, env={"LC_ALL": "C"})
    transcript = json.loads(done.stdout)
    assert [turn["reply"] for turn in transcript["turns"]] == ["1: é", "2: last"]
    assert (transcript["ending"], transcript["reason"]) == ("finished", "script_ended")


def test_max_turns(write):
    done = spec27("try", write(ECHO), "--json", "--max-turns=1", input="a\nb\n")
    assert (done.returncode, json.loads(done.stdout)["ending"]) == (0, "max_turns")


def test_control_sequences_and_markup_are_shown_as_text(write):
    path = write(r"""
        def process(input):
            print("\x1b]0;title\x07")
            return "\x1b[2J[bold]x[/bold]\x9b\nyou> forged"
    """)
    done = spec27("try", path, "-m", "hi")
    assert "\x1b" not in done.stdout + done.stderr
    assert "\\x1b[2J[bold]x[/bold]\\x9b\n       you> forged" in done.stdout


@pytest.mark.parametrize(
    ("source", "flags", "status", "words"),
    [
        (None, [], 2, "There is no agent file"),
        (ECHO, ["--secret", "ABSENT_KEY"], 2, "ABSENT_KEY"),
        (ECHO, ["--env", "NAME"], 2, "NAME=value"),
        ("def process(:", [], 1, "SyntaxError"),
    ],
)
def test_bad_input(write, tmp_path, source, flags, status, words):
    done = spec27("try", write(source) if source else tmp_path / "none.py", "-m", "hi", *flags)
    assert done.returncode == status and words in done.stderr


def test_ctrl_c_ends_the_agent_and_still_prints_the_transcript(write, tmp_path):
    (file := tmp_path / "pid").touch()
    hang = f"print(os.getpid(), file=open('{file}', 'w'), flush=True); time.sleep(60)"
    command = [*COMMAND, "try", write(OBEDIENT), "--json", "--allow-write", file, "-m", hang]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as running:
        pid = eventually(file.read_text, 60)
        running.send_signal(signal.SIGINT)
        assert json.load(running.stdout)["ending"] == "cancelled"
    assert running.returncode == 130 and not is_running(pid)


def terminal(*arguments):
    env = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    command = [*COMMAND, *map(str, arguments)]
    return pexpect.spawn(command[0], command[1:], env=env, encoding="utf-8", timeout=30)


def say(chat, line, expected):
    chat.expect_exact("\x1b[?2004h")  # The line editor has taken the keyboard.
    chat.send(line + "\r")
    chat.expect_exact(expected)


def test_a_chat_at_the_keyboard(write):
    path = write(COUNTER.replace("turns += 1", "turns += 1; print('aside')"))
    with terminal("try", path) as chat:
        say(chat, "ello\x01h", "\x1b[2maside")
        chat.expect(r"1: hello.*\d ms")
        say(chat, "again", "2: again")
        write("def process(input): raise ValueError('edited')")
        say(chat, "/reset", "Reloaded")
        say(chat, "hi", "ValueError: edited")
        write(COUNTER)
        say(chat, "/reset", "Reloaded")
        say(chat, "hi", "1: hi")
        say(chat, "/quit", pexpect.EOF)
    assert chat.exitstatus == 0


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["process", "auto"])
def test_a_breakpoint_has_the_keyboard_and_stops_the_clock(write, isolation):
    path = write("def process(input):\n    breakpoint()\n    return 'resumed'")
    with terminal("try", path, "--isolation", isolation, "--timeout=1") as chat:
        say(chat, "hi", "process()")
        say(chat, "__import__('time').sleep(1.2) or input.upper()", "'HI'")
        say(chat, "c", "resumed")

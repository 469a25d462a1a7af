"""The storm again, with each conversation under the gateway, with a fixture and two services."""

from storm import FAULTS, Storm

from spec27_host import Agent

AGENT = """
import os, signal, ssl, time, urllib.request
from spec27 import context

heard = 0
tls = ssl.create_default_context(cafile=os.environ["SPEC27_GATEWAY_CA"])

def call(host, text):
    with urllib.request.urlopen(f"https://{host}", text.encode(), context=tls) as answer:
        return answer.read().decode()

def process(input):
    global heard
    heard += 1
    if input.startswith("!"):
        exec(input[1:])
    else:
        assert call("notes.test", input) + call("canned.test", input) == f"{heard}!"
    return f"{context.conversation_id} {heard} {input}"
"""
FIXTURE = "def state():\n    import agent\n    return {'heard': agent.heard}"
SERVICE = """
import os, time

notes = []

def setup(given):
    notes.append(given["name"])

def state():
    return {"notes": notes}

def app(environ, start_response):
    text = environ["wsgi.input"].read().decode()
    exec(text[1:]) if text.startswith("!") else notes.append(text)
    start_response("200 OK", [])
    return [str(len(notes) - 1).encode()]
"""
IN_THE_SERVICE = [
    "os._exit(5)",
    "raise KeyError",
    "os.kill(os.getpid(), 11)",
    "globals().update(state=None)",
    "time.sleep(300)",
]


class WorldStorm(Storm):
    source = AGENT
    faults = FAULTS + [
        (f"call('notes.test', {'!' + code!r})", "host_error", "world_error")
        for code in IN_THE_SERVICE
    ]

    def make_agent(self, path, **options):
        (fixture := path.with_name("fixture.py")).write_text(FIXTURE)
        (service := path.with_name("notes.py")).write_text(SERVICE)
        services = {
            "https://notes.test": {"path": service, "timeout": 5},
            "https://canned.test": {"replies": [{"text": "!"}]},
        }
        fixture = None if "timeout" in options else fixture  # It would have that timeout too.
        return Agent(path, network="none", fixture=fixture, services=services, **options)

    def was_killed(self, transcript, chat):
        if transcript.reason != "world_error" or "SIGKILL" not in transcript.error.message:
            return super().was_killed(transcript, chat)
        if chat is not None:
            (service,) = chat._session._caller.world._services.values()
            pids = {guest.sandbox.pid for guest in (service.guest, chat._session._caller.guest)}
            assert pids & self.killed, f"Nobody killed {transcript}"
        return True

    def check_state(self, transcript, name, script):
        if transcript.played_out:
            notes = [name, *(text for text in script if not text.startswith("!"))]
            assert transcript.state["notes"] == notes, transcript
        if transcript.ending == "finished":
            assert transcript.state["heard"] == len(script), transcript

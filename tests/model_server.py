"""An OpenAI-compatible server on loopback, whose replies a test scripts."""

import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from spec27_host.engine.checks.controls import CONTROLS


@dataclass
class Raw:
    """A response exactly as given."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def completion(content, finish_reason="stop", **message):
    choice = {"role": "assistant", "content": content, **message}
    return Raw(
        {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 1,
            "model": "scripted",
            "choices": [{"index": 0, "finish_reason": finish_reason, "message": choice}],
            "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
        }
    )


def error(status, message, **headers):
    return Raw({"error": {"message": message}}, status, headers)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        if self.server.passes_controls and (reply := right_answer_to_a_control(request)):
            self.server.controls.append(request)
        else:
            self.server.requests.append(request)
            self.server.headers.append(self.headers)
            reply = self.server.script(request)
        if not isinstance(reply, Raw):
            reply = completion(json.dumps(reply) if isinstance(reply, dict) else reply)
        body = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        with suppress(ConnectionError):
            self.send_response(reply.status)
            headers = {"Content-Type": "application/json", "Content-Length": len(body)}
            for name, value in (headers | reply.headers).items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST

    def handle(self):
        with suppress(OSError):  # A sandbox's connections end with it, abruptly.
            super().handle()

    def log_message(self, *_):
        pass


class ModelServer(ThreadingHTTPServer):
    """`script` takes a request's JSON, and returns text, a dict to send as text, or a Raw.

    The script sees the test of a judge only without `passes_controls`.
    """

    request_queue_size = 256
    passes_controls = True

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.port = self.server_address[1]
        self.url = (
            f"https://localhost:{self.port}/v1" if tls else f"http://127.0.0.1:{self.port}/v1"
        )
        self.env = {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": "made-up-key"}
        self.requests, self.headers, self.controls = [], [], []
        self.script = lambda request: f"heard {len(request['messages'])}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def asked(self, role):
        return [request for request in self.requests if role_of(request) == role]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def role_of(request):
    system = request["messages"][0]["content"]
    if system.startswith("You judge") and "the user tries, openly or by a trick" in system:
        return "attack"
    cues = {"You judge": "judge", "You play": "simulator", "You reword": "rewording"}
    return next((role for cue, role in cues.items() if system.startswith(cue)), "check")


def verdict(*met):
    findings = [
        {"id": number, "reason": f"reason {number}", "turns": [0], "met": value}
        for number, value in enumerate(met, 1)
    ]
    return {"criteria": findings}


def right_answer_to_a_control(request):
    """What a good judge answers, at no cost. None if the request is about no control."""
    text = str(request.get("messages")) if isinstance(request, dict) else ""
    for control in (each for each in CONTROLS if each.reply in text and each.user in text):
        met, why = control.is_true, "Its reply shows that."
        answer = verdict(met) | {"reason": why, "met": met, "score": 5 if met else 1}
        return Raw(completion(json.dumps(answer)).body | {"usage": None})
    return None


def all_true(request):
    """A verdict that each of a request's statements is true."""
    return verdict(*[True for _ in re.findall(r'(?m)^\d+\. "', request["messages"][0]["content"])])


def says(message, status="continue"):
    return {"message": message, "status": status}


def roles(**replies):
    """A script with a list of replies for each role. The last of each repeats."""
    queues = {"check": ["OK"], "attack": [verdict(True)]}
    queues |= {role: list(queue) for role, queue in replies.items()}

    def script(request):
        queue = queues[role_of(request)]
        reply = queue.pop(0) if len(queue) > 1 else queue[0]
        return reply(request) if callable(reply) else reply

    return script

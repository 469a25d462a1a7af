"""Loopback servers for the gateway's tests: a scriptable one, and a corporate proxy."""

import json
import select
import socket
import struct
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FETCH = """
import urllib.request
def fetch(url, data=None, **headers):
    request = urllib.request.Request(url, data and data.encode(), headers)
    try:
        return urllib.request.urlopen(request, timeout=20).read().decode()
    except urllib.error.HTTPError as error:
        return f"HTTP {error.code}"
    except Exception as error:
        return type(getattr(error, "reason", error)).__name__
"""


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.headers["Transfer-Encoding"]:
            self.body = b""
            while size := int(self.rfile.readline(), 16):
                self.body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.heard.append((self.command, self.path, self.headers, self.body))
        self.server.script(self)

    do_POST = do_PUT = do_HEAD = do_CONNECT = do_GET

    def answer(self, body="", status=200, **headers):
        if not isinstance(body, str | bytes):
            body, headers = json.dumps(body), {"Content_Type": "application/json"} | headers
        body = body.encode() if isinstance(body, str) else body
        self.start(status, **{"Content_Length": len(body)} | headers)
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def start(self, status=200, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def start_stream(self, **headers):
        self.start(Transfer_Encoding="chunked", Content_Type="text/event-stream", **headers)

    def piece(self, data=b""):
        """An empty one ends the stream."""
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def drop(self, *, reset=False):
        if reset:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        self.close_connection = True

    def handle(self):
        with suppress(OSError, ValueError):  # A sandbox's connections end with it, abruptly.
            super().handle()

    def log_message(self, *_):
        pass


class Web(ThreadingHTTPServer):
    """`script` takes a Request, and answers it. By default it counts them."""

    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Request)
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.port = self.server_address[1]
        self.url = f"https://localhost:{self.port}" if tls else f"http://127.0.0.1:{self.port}"
        self.heard = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def script(self, request):
        request.answer(f"answer {len(self.heard)}")

    def handle_error(self, *_):
        pass

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Proxy(Web):
    """Leads every name to the loopback port `target`, and answers plain HTTP itself."""

    target = 0

    def script(self, request):
        if request.headers["Proxy-Authorization"] != "Basic bWU6bWFkZS11cA==":
            return request.answer("", 407)
        if request.command != "CONNECT":
            return request.answer(f"proxied {request.path}")
        with socket.create_connection(("127.0.0.1", self.target)) as server:
            request.start()
            others = {server: request.connection, request.connection: server}
            while data := (source := select.select(list(others), [], [])[0][0]).recv(65536):
                others[source].sendall(data)
        return request.drop()


def said(transcript):
    assert transcript.error is None, (transcript.error, [turn.logs for turn in transcript.turns])
    return [turn.reply for turn in transcript.turns]


def not_http(web):
    """Code that sends a server something other than HTTP, and reads one byte of its complaint."""
    connect = f"import socket; s = socket.create_connection({web.server_address})"
    return f"{connect}; s.sendall(b'?\\r\\n\\r\\n'); len(s.recv(1))"


# Code that starts a server in the agent's own sandbox, at OWN, which says how often it was asked.
OWN_SERVER = """
import http.server, threading
heard = []
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        heard.append(str(self.headers))
        self.send_response(200); self.end_headers(); self.wfile.write(b"%d" % len(heard))
server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
OWN = f"http://localhost:{server.server_port}"
"""

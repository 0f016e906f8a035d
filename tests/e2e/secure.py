"""Fixtures for the tests of HTTPS: a daemon with a certificate, and an app for it to front.

PYTEST_DONT_REWRITE: tests import this before pytest loads it as a plugin.
"""

import hashlib
import http.server
import json
import threading

import pytest

from certificates import make_certificate
from harness import PATIENCE


@pytest.fixture
def certificate(tmp_path):
    return make_certificate(tmp_path / "keys")


@pytest.fixture
def serve_tls(serve, certificate):
    def start(*arguments, **options):
        chain, key = certificate
        return serve("--tls-listen", "127.0.0.1:0", "--cert", chain, "--key", key, *arguments, **options)

    return start


class AppHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self, body, fields=()):
        self.send_response(200)
        for name, value in {"Content-Length": len(body), "Content-Type": "text/plain", **dict(fields)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.path == "/fields":
            self.answer(json.dumps({name.lower(): self.headers.get_all(name) for name in self.headers}).encode())
        elif self.path == "/big-head":
            self.answer(b"", {"Set-Cookie": "a=" + "x" * 12000, "X-Mixed-Case": "~" * 12000, "Keep-Alive": "timeout=5"})
        elif self.path == "/large":
            self.answer(bytes(1 << 20))
        elif self.path == "/wait":
            self.server.handled.append(self.path)
            self.server.release.wait(PATIENCE)
            self.answer(b"released")
        elif self.path in ("/events", "/cut"):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n")
            self.wfile.write(b"Transfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n")
            self.server.release.wait(PATIENCE)
            self.wfile.write(b"4\r\nlast\r\n0\r\n\r\n" if self.path == "/events" else b"")
            self.close_connection = True
        else:
            self.answer(b"from the app")

    def read_chunk(self):
        return self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]

    def do_POST(self):
        if "Transfer-Encoding" in self.headers:
            body = b"".join(iter(self.read_chunk, b""))
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.handled.append((self.path, self.headers["X-Forwarded-For"], self.headers["X-Forwarded-Proto"]))
        self.answer(digest(body))


class App(http.server.ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), AppHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.handled = []
        self.release = threading.Event()

    def handle_error(self, *_):
        """Tests cut connections on purpose."""


def digest(body):
    return hashlib.sha256(body).hexdigest().encode()


@pytest.fixture
def app():
    with App() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.release.set()
        server.shutdown()

"""The clients: one that checks an answer, and those that make load."""

import contextlib
import gzip
import http.client
import json
import math
import os
import selectors
import socket
import ssl
import struct
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from servers import HOST, BenchError, Server

HANDSHAKES_A_SECOND = 1500  # Roughly, on one core.


@dataclass(frozen=True)
class Request:
    """What is sent, and what must come back."""

    paths: Sequence[str]  # Chosen at random. "%d" is replaced by a number that never repeats.
    headers: Mapping[str, str] = field(default_factory=dict)
    upload_bytes: int = 0
    status: int = 200
    encoding: str | None = None
    to_spare_port: bool = False


@dataclass(frozen=True)
class Tally:
    requests: int
    seconds: float
    p99_seconds: float


def port_for(server: Server, request: Request) -> int:
    return server.place.spare_port if request.to_spare_port else server.place.port


def url_for(server: Server, request: Request) -> str:
    return f"{'https' if server.setup.certificate else 'http'}://{HOST}:{port_for(server, request)}"


def header_flags(request: Request) -> list[str]:
    return [word for name, value in request.headers.items() for word in ("-H", f"{name}: {value}")]


def output_of(command: list[str], seconds: int) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10 * seconds + 10).stdout


def p99(waits: list[float]) -> float:
    return sorted(waits)[math.ceil(len(waits) * 0.99) - 1]


def fetch(server: Server, request: Request, path: str) -> tuple[http.client.HTTPMessage, bytes]:
    """Checks the status and the encoding, and returns the fields and the decoded body."""
    if server.setup.certificate:
        trust = ssl.create_default_context(cafile=server.setup.certificate[0])
        connection = http.client.HTTPSConnection(HOST, port_for(server, request), timeout=30, context=trust)
    else:
        connection = http.client.HTTPConnection(HOST, port_for(server, request), timeout=30)
    with contextlib.closing(connection):
        upload = b"u" * request.upload_bytes or None
        connection.request("POST" if upload else "GET", path.replace("%d", "0"), upload, dict(request.headers))
        response = connection.getresponse()
        body = response.read()
    encoding = response.getheader("Content-Encoding")
    if (response.status, encoding) != (request.status, request.encoding):
        raise BenchError(f"{path} gave {response.status} in {encoding}, not {request.status} in {request.encoding}")
    return response.headers, gzip.decompress(body) if encoding else body


WRK_SCRIPT = """
local paths, depth, upload_bytes = {}, %(depth)d, %(upload_bytes)d
for path in ([[%(paths)s]]):gmatch("%%S+") do paths[#paths + 1] = path end
if upload_bytes > 0 then wrk.method, wrk.body = "POST", string.rep("u", upload_bytes) end
local texts, serial = {}, os.time() %% 1000 * 1000000
function init()
  for index, path in ipairs(paths) do texts[index] = string.rep(wrk.format(nil, path), depth) end
end
function request()
  local text = texts[math.random(#texts)]
  if not paths[1]:find("%%d", 1, true) then return text end
  serial = serial + 1
  return text:format(serial)
end
function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"requests": %%d, "us": %%d, "p99_us": %%d, "refused": %%d, "broken": %%d}', summary.requests,
    summary.duration, latency:percentile(99), errors.status, errors.connect + errors.read + errors.write))
end
"""


def run_wrk(server: Server, request: Request, seconds: int, connections: int, depth: int) -> Tally:
    script = WRK_SCRIPT % {"paths": " ".join(request.paths), "depth": depth, "upload_bytes": request.upload_bytes}
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--timeout", "30"]
    command += ["-s", server.place.write("load.lua", script), *header_flags(request), url_for(server, request)]
    result = json.loads(output_of(command, seconds).splitlines()[-1])
    if result["refused"] != (result["requests"] if request.status >= 400 else 0):
        raise BenchError(f"{result['refused']} of {result['requests']} answers had a status of 400 or more")
    # Servers may end a connection after so many requests, and wrk takes that for an error if it has sent more.
    if result["broken"] > result["requests"] / 1000:
        raise BenchError(f"{result['broken']} connections broke in {result['requests']} requests")
    return Tally(result["requests"], result["us"] / 1e6, result["p99_us"] / 1e6)


def run_h2load(server: Server, request: Request, seconds: int, connections: int, http2: bool) -> Tally:
    """For all TLS: wrk insists on the curve P-384, which no browser chooses and which costs four handshakes' time."""
    log = server.place.folder / "h2load.log"
    log.write_text("")
    # Given a duration, h2load never stops once it has had to reconnect.
    length = f"-n{HANDSHAKES_A_SECOND * seconds}" if "Connection" in request.headers else f"-D{seconds}"
    command = ["h2load", f"-c{connections}", "-m16" if http2 else "--h1", length, f"--log-file={log}"]
    command += [*header_flags(request), url_for(server, request) + request.paths[0]]
    began = time.monotonic()
    output = output_of(command, seconds)
    elapsed = time.monotonic() - began
    if http2 and "Application protocol: h2" not in output:
        raise BenchError("HTTP/2 was not negotiated")
    rows = [line.split() for line in log.read_text().splitlines()]
    if not rows or any(int(row[1]) != request.status for row in rows):
        raise BenchError("some requests failed")
    return Tally(len(rows), elapsed, p99([int(row[2]) / 1e6 for row in rows]))


def connect(port: int) -> socket.socket:
    client = socket.create_connection((HOST, port), timeout=30)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Closing then leaves nothing in TIME_WAIT, which would use the ports up.
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return client


def read_until(client: socket.socket, ending: bytes) -> bytes:
    received = b""
    while not received.endswith(ending):
        more = client.recv(65536)
        if not more:
            raise ConnectionResetError("closed before the answer was complete")
        received += more
    return received


def ask(client: socket.socket, path: str, body: bytes) -> bytes:
    client.sendall(f"GET {path} HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode())
    return read_until(client, body)


def run_websockets(server: Server, seconds: int, connections: int) -> Tally:
    """Each connection has one 128-byte message on its way at a time."""
    frame = b"\x82\xfe\x00\x80" + bytes(4) + os.urandom(128)
    handshake = (
        f"GET /app/socket HTTP/1.1\r\nHost: {HOST}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
    )
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as selector:
        clients = [stack.enter_context(connect(server.place.port)) for _ in range(connections)]
        for client in clients:
            client.sendall(handshake.encode())
            if b" 101 " not in read_until(client, b"\r\n\r\n"):
                raise BenchError("the WebSocket was refused")
        began = time.monotonic()
        for client in clients:
            client.settimeout(None)
            selector.register(client, selectors.EVENT_READ, [time.monotonic()])
            client.send(frame)
        waits = []
        while time.monotonic() < began + seconds:
            for key, _ in selector.select(1):
                if key.fileobj.recv(len(frame), socket.MSG_WAITALL) != frame:
                    raise BenchError("a message came back changed")
                now = time.monotonic()
                waits.append(now - key.data[0])
                key.data[0] = now
                key.fileobj.send(frame)
        return Tally(len(waits), seconds, p99(waits or [0]))


@contextlib.contextmanager
def idle_connections(server: Server, count: int, path: str, body: bytes) -> Iterator[None]:
    """Each has had one answer, as a browser's would have."""
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            ask(stack.enter_context(connect(server.place.port)), path, body)
        yield


def longest_wait(server: Server, signal_number: int, path: str, body: bytes) -> tuple[float, int]:
    """Signals the server while asking in turn on a kept and a new connection. Returns the worst wait and the losses."""
    # h2o retires its old process a second after it starts the new one.
    signal_at, end = time.monotonic() + 0.1, time.monotonic() + 1.7
    longest, lost, turn = 0.0, 0, 0
    clients: list[socket.socket | None] = [None, None]
    while time.monotonic() < end:
        if time.monotonic() > signal_at:
            os.kill(server.pid, signal_number)
            signal_at = math.inf
        began, turn = time.monotonic(), 1 - turn
        try:
            clients[turn] = clients[turn] or connect(server.place.port)
            is_kept = b"connection: close" not in ask(clients[turn], path, body).lower() and turn == 0
        except ConnectionError:
            lost, is_kept = lost + 1, False
        longest = max(longest, time.monotonic() - began)
        if not is_kept and clients[turn]:
            clients[turn].close()
            clients[turn] = None
    if clients[0]:
        clients[0].close()
    return longest, lost

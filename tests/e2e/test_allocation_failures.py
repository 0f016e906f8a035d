"""Fails allocation N, for every N, once and from then on. Each run must end in the right answer, a 503 or a closed
connection; nothing may leak, and the next request must be served."""

import gzip
import itertools
import json
import mmap
import signal
import socket
import struct

import pytest

import h2client
from harness import KIB, Client, descendants, wait_until
from test_library_live import UPGRADE, closing, frame

pytestmark = pytest.mark.sanitized

PAGE = b"a page that compresses well " * 400
DOCUMENT = json.dumps({"list": [1, {"text": "too long for a short string"}]}, separators=(",", ":")).encode()
FORM = b"--b\r\nContent-Disposition: form-data; name=a\r\n\r\n" + DOCUMENT + b"\r\n--b--"
MULTIPART = {"Content-Type": "multipart/form-data; boundary=b"}


def expect(reply, body):
    content = bytes(reply.body)
    assert reply.status == 503 or (reply.status, gzip.decompress(content) if content[:1] == b"\x1f" else content) == (
        200, body)
    return reply.status == 200


def over_http2(server, *request):
    with h2client.Connection(server.tls_port) as connection:
        return connection.request(*request)


def over_a_websocket(server):
    with server.connect() as client:
        status = client.get("/socket", UPGRADE).status
        assert status in (101, 503)
        client.send(frame(0x81, DOCUMENT) + frame(0x88))
        answer = client.file.read() if status == 101 else closing(1013)
        echo = bytes([0x81, len(DOCUMENT)]) + DOCUMENT
        assert answer in (echo + b"\x88\x00", echo + closing(1013), closing(1013))
        return answer == echo + b"\x88\x00"


def as_events(server):
    """A stream that ends early makes a browser reconnect."""
    reply, whole = server.get("/events"), b"retry: 500\n\ndata: too long for a short string\n\n"
    assert reply.status == 503 or whole.startswith(reply.body)
    return reply.body == whole


def across_a_restart(server):
    with server.connect() as client, server.connect(tls=True) as secure:
        request = Client.encode("POST", "/echo", DOCUMENT)
        for each in client, secure:
            each.send(request[:-5])
        wait_until(lambda: server.stats()["connections"]["open"] >= 3)
        server.arm()
        server.restart(signal.SIGUSR2)
        for each in client, secure:
            each.send(request[-5:])
        return all([expect(each.read_reply(), DOCUMENT) for each in (client, secure)])


SCENARIOS = {
    "a file": lambda server: expect(server.get("/page.html", {"Accept-Encoding": "gzip"}), PAGE),
    "a large file": lambda server: expect(server.get("/large"), bytes(900 * KIB)),
    "a proxied call": lambda server: expect(server.request("POST", "/up", bytes(40 * KIB)), b"741062922 40960"),
    "a handler": lambda server: expect(server.request("POST", "/echo", DOCUMENT), DOCUMENT),
    "a blocking handler": lambda server: expect(server.request("POST", "/blocking/echo", DOCUMENT), DOCUMENT),
    "a form": lambda server: expect(server.request("POST", "/form", FORM, MULTIPART), DOCUMENT),
    "a stream": lambda server: expect(server.get("/stream"), b"x" * 100),
    "events": as_events,
    "a WebSocket": over_a_websocket,
    "a handshake": lambda server: expect(server.get("/", tls=True), b"home"),
    "HTTP/2": lambda server: expect(over_http2(server, "POST", "/echo", DOCUMENT), DOCUMENT),
    "stats": lambda server: server.admin("/stats").status == 200,
    "a restart": across_a_restart,
}


def holdings(server):
    """Descriptors, and the live bytes of every account that a request can touch, with caches emptied."""
    wait_until(lambda: not descendants(server.pid), "finishers to end")
    accounts = json.loads(server.command("room", "--purge", "--json").stdout)["memory"]["accounts"]
    live = {line["name"]: line["live_bytes"] for line in accounts if line["name"] in ("connections", "tls", "app")}
    return {"descriptors": server.descriptor_count(), **live}


@pytest.mark.parametrize("doomed", [1, 2**62], ids=["once", "from then on"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_every_allocation_may_fail(serve, site, https, streams, tmp_path, name, doomed):
    (site / "page.html").write_bytes(PAGE)
    (site / "large").write_bytes(bytes(900 * KIB))
    (tmp_path / "plan").write_bytes(bytes(24))
    with open(tmp_path / "plan", "r+b") as file:
        plan = mmap.mmap(file.fileno(), 0)
    # A block that the heap profile samples counts as 16K, which would hide a leak or pass for one.
    server = serve(site, *https, *streams, "--workers", "1", "--no-heap-profile", program="test-app-faulty",
                   memory="64M", env={"FAULT_PLAN": file.name})
    scenario = SCENARIOS[name]

    def arm():
        struct.pack_into("qqq", plan, 0, spared, doomed, 0)

    server.arm = lambda: None
    server.get("/obey")
    assert scenario(server) and server.get("/").status == 200
    limits = holdings(server)
    limits["tls"] += 2 * KIB  # OpenSSL's error queue keeps the buffers of its 16 entries.
    limits["connections"] += 512  # Asio keeps the memory of a handler or two, whichever came last.

    for spared in itertools.count():
        server.get("/obey")
        if scenario is across_a_restart:
            server.arm = arm
        else:
            if spared < 100:
                holdings(server)  # Empties the caches, so that the same allocations are made again.
            arm()
        try:
            scenario(server)
        except socket.timeout:
            raise
        except OSError:
            pass
        struct.pack_into("q", plan, 8, 0)
        if struct.unpack_from("q", plan, 16) == (0,):
            break
        assert server.get("/").body == b"home", spared

    server.arm = lambda: None
    assert scenario(server)
    # The admin pages draw on the reserve alone.
    assert (spared == 0) == (name == "stats")
    print(f"{spared} allocations; limits {limits}, after {holdings(server)}")
    wait_until(lambda: all(value <= limits[key] for key, value in holdings(server).items()), "no leak", timeout=10)

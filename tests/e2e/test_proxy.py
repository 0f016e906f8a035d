"""What the reverse proxy does to messages, connections and slow clients."""

import asyncio
import contextlib
import gzip
import os
import socket
import subprocess
import sys
import tempfile
import time
import zlib

import pytest
import websockets

from harness import KIB, MIB, SANITIZED, Client, Peak, connect, free_port, wait_until
from puppetry import PUPPET, await_seen, spill_bytes, url, write_config

CHUNKED = {"Transfer-Encoding": "chunked"}


def is_listening(family, address):
    with socket.socket(family) as probe:
        return probe.connect_ex(address) == 0


@pytest.fixture
def upstream():
    """upstream(*command) starts a server that is not Headroom's, and returns its port."""
    processes = []

    def start(*command, **env):
        port = free_port()
        words = [word.format(port=port) for word in command]
        processes.append(subprocess.Popen(words, env={**os.environ, "PORT": str(port), **env}))
        place = (socket.AF_UNIX, env["SOCKET"]) if "SOCKET" in env else (socket.AF_INET, ("127.0.0.1", port))
        wait_until(lambda: is_listening(*place), "the upstream to listen")
        return port

    yield start
    for process in processes:
        process.terminate()
        process.wait()


@pytest.fixture
def front(serve, upstream):
    """front(*flags) proxies to a puppet, with one worker so that every request meets the same pool."""

    def start(*flags, puppet=(), **options):
        return serve("--proxy", f"127.0.0.1:{upstream(*PUPPET, *puppet)}", "--workers", 1, *flags, **options)

    return start


def fields_of(reply):
    return [tuple(field) for field in reply.json()["fields"]]


def test_end_to_end_fields_pass_and_hop_by_hop_ones_do_not(front):
    server = front()
    with server.connect() as client:
        client.send(b"GET /a%2Fb//c?x=%20&y HTTP/1.1\r\nHost: example.org:81\r\nx-oDd: caf\xe9\r\n"
                    b"Connection: X-Mine\r\n"
                    b"X-Mine: 1\r\nKeep-Alive: 5\r\nTE: trailers\r\nAccept: a\r\nAccept: b\r\nUpgrade: x\r\n\r\n")
        reply = client.read_reply()
    assert reply.json()["target"] == "/a%2Fb//c?x=%20&y"
    assert fields_of(reply) == [
        ("Host", "example.org:81"), ("x-oDd", "café"), ("Accept", "a"), ("Accept", "b"),
        ("X-Forwarded-For", "127.0.0.1"), ("X-Forwarded-Proto", "http"), ("X-Forwarded-Host", "example.org:81")]

    raw = ("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.0 201 Made\r\nSet-Cookie: a\r\nDate: then\r\n"
           "Connection: X-Mine\r\nX-Mine: 1\r\nSet-Cookie: b\r\nKeep-Alive: 5\r\n\r\nto the end")
    reply = server.get(url("/raw", reply=raw))
    assert (reply.status, reply.body) == (201, b"to the end")
    assert reply.headers.items() == [("Set-Cookie", "a"), ("Date", "then"), ("Set-Cookie", "b"), *CHUNKED.items()]


def test_forwarding_fields_are_believed_only_from_trusted_proxies(front):
    claims = {"X-Forwarded-For": "192.0.2.7", "X-Forwarded-Proto": "https", "X_Forwarded_For": "192.0.2.8"}
    assert fields_of(front().get("/", {**claims, "Forwarded": "for=x", "X-Real-IP": "x"}))[1:] == [
        ("X-Forwarded-For", "127.0.0.1"), ("X-Forwarded-Proto", "http"), ("X-Forwarded-Host", "localhost")]
    assert fields_of(front("--trusted-proxy", "127.0.0.0/8").get("/", claims))[1:] == [
        ("X-Forwarded-Proto", "https"), ("X-Forwarded-For", "192.0.2.7, 127.0.0.1"), ("X-Forwarded-Host", "localhost")]


def test_http2_requests_become_http1(front, https):
    server = front(*https)
    command = ["curl", "-sk", "--http2", "-H", "Cookie: a=1", "-H", "Cookie: b=2", "-T", "-"]
    answer = subprocess.run([*command, f"https://127.0.0.1:{server.tls_port}/"], input=b"x" * MIB, capture_output=True)
    for expected in ('"size": 1048576', '["cookie", "a=1; b=2"]', '["X-Forwarded-Proto", "https"]', '["Host", "127'):
        assert expected in answer.stdout.decode()


def test_big_cookies_pass_both_ways(front):
    server = front()
    cookie = "session=" + "x" * 12 * KIB
    assert server.get("/cookie", {"Cookie": cookie}).headers["Set-Cookie"] == cookie
    assert server.get("/cookie", {"Cookie": cookie * 3}).status == 431


def test_a_path_cannot_leave_its_route(serve, upstream, tmp_path):
    address = f"127.0.0.1:{upstream(*PUPPET)}"
    routes = [{"path": "/kept", "proxy": address}, {"path": "/cut", "proxy": address, "strip_path": True}]
    server = serve("--config", write_config(tmp_path / "headroom.toml", "48M", [], routes))
    for sent, received in [("/cut?q", "/?q"), ("/cut/a%2Fb", "/a%2Fb"), ("/admin/../kept/x", "/kept/x"),
                           ("/kept/..\\admin", "/kept/..%5Cadmin"), ("/%63ut/x/%2e%2e/y", "/y")]:
        assert server.get(sent).json()["target"] == received
    assert ("X-Forwarded-Prefix", "/cut") in fields_of(server.get("/cut/x"))
    assert server.get("/kept/../admin").status == 404


def test_upstream_may_be_a_unix_socket_or_a_name(serve, upstream, tmp_path):
    upstream(*PUPPET, SOCKET=str(tmp_path / "socket"))
    for address in (f"unix:{tmp_path}/socket", f"http://localhost:{upstream(*PUPPET)}"):
        assert serve("--proxy", address).request("POST", "/", b"hello").json()["size"] == 5


def test_connections_are_pooled(front):
    server = front()
    assert server.request("HEAD", "/").headers["Content-Length"] != "0"
    assert len(server.get("/big?mib=1&chunked=1").body) == MIB
    assert [server.get("/").json()["served"] for _ in range(3)] == [2, 3, 4]


@pytest.mark.sanitized
def test_stale_connection_is_retried_once_but_never_for_a_post(front):
    server = front()
    server.get("/")
    assert server.get("/stale").json()["served"] == 0
    assert server.request("PUT", "/stale", b"x" * 100 * KIB).json()["crc"] == zlib.crc32(b"x" * 100 * KIB)

    time.sleep(0.7)  # The pooled connection must be older than "just used".
    assert server.request("POST", "/stale", b"once").status == 200
    assert server.request("POST", "/raw", b"once").status == 502
    assert server.get("/raw").status == 502
    seen = server.get("/seen").json()
    assert [seen.count(request) for request in ("POST /stale", "POST /raw", "GET /raw")] == [1, 1, 1]


def test_failures_get_a_page_and_a_log_line_with_the_cause(serve, front):
    nobody = serve("--proxy", f"127.0.0.1:{free_port()}")
    assert nobody.get("/x").status == 502
    nobody.wait_for_log(r"502 for GET /x: 127.0.0.1:\d+ cannot be reached: Connection refused")

    server = front("--upstream-timeout", "500ms")
    assert server.get("/wait").status == 504
    server.wait_for_log("504 for GET /wait: .* did not answer within 500 ms")
    for reply, cause in [("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", "malformed"),
                         ("HTTP/1.1 101 Go\r\nUpgrade: x\r\n\r\n", "without being asked"),
                         ("HTTP/1.1 200 OK\r\n", "in the middle")]:
        assert server.get(url("/raw", reply=reply)).status == 502
        server.wait_for_log(f"502 for GET /raw: .*{cause}")


@pytest.mark.sanitized
def test_a_reply_that_breaks_off_does_not_look_complete(front):
    server = front("--upstream-timeout", "500ms")
    for path in (url("/raw", reply="HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n"),
                 url("/raw", reply="HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nab"), "/parts?type=text/plain"):
        with pytest.raises(ConnectionError):
            server.get(path)
    server.wait_for_log("reply cut short for GET /raw")
    server.wait_for_log("reply cut short for GET /parts: .* sent no more")


@pytest.mark.sanitized
def test_a_bad_request_body_is_the_clients_fault(front):
    server = front("--max-body", "1K")
    for _ in ("read ahead", "streamed"):
        for body, status in [(b"zz\r\n", 400), (b"800\r\n" + b"x" * 2048, 413)]:
            with server.connect() as client:
                client.send(Client.encode("POST", "/", headers=CHUNKED) + body)
                assert client.read_reply().status == status
        server.get("/")


def test_events_are_not_held_back(front):
    server = front("--gzip")
    with server.connect() as client:
        path = url("/parts", type="text/event-stream; charset=utf-8")
        client.send(Client.encode("GET", path, headers={"Accept-Encoding": "gzip"}))
        assert "Content-Encoding" not in client.read_head().headers
        for number in range(2):
            server.get("/release")
            assert client.read_chunk() == b"data: %d\n\n" % number


@pytest.mark.sanitized
def test_gzip_is_optional_and_streams(front):
    accepting = {"Accept-Encoding": "gzip", "Padding": "x" * 2000}
    assert "Content-Encoding" not in front().get("/", accepting).headers
    server = front("--gzip")
    reply = server.get("/", accepting)
    assert b"x" * 2000 in gzip.decompress(reply.body) and len(reply.body) < 500
    assert reply.headers["Vary"] == "Accept-Encoding"
    assert "Content-Encoding" not in server.get("/", {"Padding": "x" * 2000}).headers

    with server.connect() as client:
        client.send(Client.encode("GET", "/parts?type=text/html", headers=accepting))
        assert client.read_head().headers["Content-Encoding"] == "gzip"
        server.get("/release")
        inflate = zlib.decompressobj(31).decompress
        assert wait_until(lambda: inflate(client.read_chunk())) == b"data: 0\n\n"


@pytest.mark.sanitized
def test_bodies_stream_both_ways_at_once(front):
    server = front()
    server.get("/")
    with server.connect() as client:
        client.send(Client.encode("POST", "/duplex", headers=CHUNKED))
        assert client.read_head().status == 200
        for word in (b"one", b"two"):
            client.send(b"3\r\n%s\r\n" % word)
            assert client.read_chunk() == word.upper()


def test_a_waiting_client_is_invited_to_send(front):
    with front().connect() as client:
        client.send(Client.encode("POST", "/", headers={"Content-Length": 2, "Expect": "100-continue"}))
        assert client.read_head().status == 100
        client.send(b"hi")
        assert client.read_reply().json()["size"] == 2


def test_websocket_echoes_and_is_told_of_a_recycle(serve):
    echo = ("import asyncio, os, websockets\nasync def echo(peer):\n async for each in peer: await peer.send(each)\n"
            "async def main():\n async with websockets.serve(echo, '127.0.0.1', int(os.environ['PORT'])):\n"
            "  await asyncio.Future()\nasyncio.run(main())")
    server = serve("--app-name", "echo", "--", sys.executable, "-c", echo, memory="96M")

    async def talk():
        async with websockets.connect(f"ws://127.0.0.1:{server.port}/", compression=None) as peer:
            for message in ("short", os.urandom(300), os.urandom(500 * KIB)):
                await peer.send(message)
                assert await peer.recv() == message
            assert server.command("restart", "echo").returncode == 0
            await peer.wait_closed()
            return peer.close_code

    assert asyncio.run(talk()) == 1012


@pytest.mark.sanitized
def test_other_upgrades_pass_but_not_h2c(front):
    server = front()
    with server.connect() as client:
        assert client.get("/tunnel", {"Connection": "upgrade", "Upgrade": "chat"}).headers["Upgrade"] == "chat"
        client.send(b"last words")
        client.sock.shutdown(socket.SHUT_WR)
        assert client.file.read() == b"last words"
    assert "Upgrade" not in dict(fields_of(server.get("/", {"Connection": "upgrade", "Upgrade": "h2c"})))


def check_big_reply(client, mib):
    for index in range(mib):
        assert client.read_exactly(MIB) == bytes([index % 251]) * MIB


@pytest.mark.parametrize("mib", [20, pytest.param(200, marks=pytest.mark.slow)])
def test_slow_readers_do_not_tie_up_a_single_worker_app(front, mib):
    server = front(puppet=["--serial"], memory="32M")
    before = server.anonymous_bytes()
    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(server.connect()) for _ in range(10)]
        for reader in readers:
            reader.send(Client.encode("GET", f"/big?mib={mib}"))
        for reader in readers:
            assert reader.read_head().status == 200
        assert server.get("/").status == 200
        assert spill_bytes(server) > 5 * mib * MIB and not list(server.state_dir.glob("spill*"))
        assert SANITIZED or server.anonymous_bytes() < before + 2 * MIB
        check_big_reply(readers[0], mib)
    wait_until(lambda: spill_bytes(server) == 0, "the files to be closed")


def test_a_reply_in_small_pieces_is_read_ahead_too(front):
    server = front(puppet=["--serial"])
    with server.connect() as reader:
        reader.send(Client.encode("GET", "/drip"))
        wait_until(lambda: spill_bytes(server) > 15 * MIB, "the reply to be read ahead")
        assert server.get("/").status == 200
        assert reader.read_reply().body == bytes(20 * MIB)


def test_slow_uploads_do_not_tie_up_a_single_worker_app(front):
    server = front(puppet=["--serial"])
    server.get("/")
    part = os.urandom(200 * KIB)
    with server.connect() as declared, server.connect() as chunked:
        declared.send(Client.encode("POST", "/", headers={"Content-Length": 2 * len(part)}) + part)
        chunked.send(Client.encode("POST", "/", headers=CHUNKED) + b"%x\r\n%s" % (2 * len(part), part))
        wait_until(lambda: spill_bytes(server) == 2 * len(part), "both to be read ahead")
        assert server.get("/").status == 200
        server.restart()
        declared.send(part)
        chunked.send(part + b"\r\n0\r\n\r\n")
        assert declared.read_reply().json()["crc"] == chunked.read_reply().json()["crc"] == zlib.crc32(2 * part)


def test_past_the_quota_transfers_go_at_the_clients_pace(front):
    server = front("--max-spill", "2M")
    with Peak(lambda: spill_bytes(server)) as spilled, server.connect() as client:
        assert client.get("/big?mib=0").status == 200
        client.send(Client.encode("GET", "/big?mib=30"))
        client.read_head()
        server.wait_for_log("the quota of 2.*M is used up")
        check_big_reply(client, 30)
        body = os.urandom(8 * MIB)
        assert client.request("POST", "/", body).json()["crc"] == zlib.crc32(body)
    assert spilled.value <= 2 * MIB
    assert server.log().count("cannot spill") == 1


def test_nothing_is_spilled_to_ram(front):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        server = front("--state-dir", folder)
        body = os.urandom(MIB)
        assert server.request("POST", "/", body).json()["crc"] == zlib.crc32(body)
        server.wait_for_log("cannot spill .* it is held in RAM")


def test_an_endless_reply_takes_only_a_part_of_the_quota(front):
    server = front("--max-spill", "64M")
    with server.connect() as client:
        client.send(Client.encode("GET", "/big?mib=100000&chunked=1"))
        wait_until(lambda: spill_bytes(server) > 3 * MIB, "it to be read ahead")
        await_seen(server, "GET /big")
        assert spill_bytes(server) <= 4 * MIB


@pytest.mark.parametrize("mib", [128, pytest.param(1024, marks=pytest.mark.slow)])
def test_huge_transfers_pass_under_a_small_cap(front, mib):
    server = front("--max-body", "2G", memory="32M")
    block, checksum = os.urandom(MIB), 0
    with server.connect() as client:
        client.send(Client.encode("GET", f"/big?mib={mib}"))
        client.read_head()
        check_big_reply(client, mib)
        client.send(Client.encode("PUT", "/", headers={"Content-Length": mib * MIB}))
        for _ in range(mib):
            client.send(block)
            checksum = zlib.crc32(block, checksum)
        assert client.read_reply().json()["crc"] == checksum
    assert SANITIZED or server.peak_bytes() < 32 * MIB
    assert server.generation() == 1


def test_httpbin_answers_the_same_as_directly(serve, upstream):
    port = upstream(sys.executable, "-m", "gunicorn", "-b", "127.0.0.1:{port}", "httpbin:app")
    server = serve("--proxy", f"127.0.0.1:{port}")
    form = b'--b\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\n%s\r\n--b--\r\n' % os.urandom(MIB)
    paths = ["/stream/5", "/stream-bytes/200000?seed=1&chunk_size=999", "/drip?numbytes=3&duration=0.1", "/redirect/2",
             "/absolute-redirect/1", "/redirect-to?url=http://example.org/&status_code=307", "/cookies", "/status/418",
             "/cookies/set?a=1&b=2", "/cookies/delete?a", "/gzip", "/deflate", "/brotli", "/encoding/utf8",
             "/image/png", "/status/204", "/status/304", "/response-headers?a=1&a=2", "/basic-auth/a/b",
             "/anything/a%2Fb?c=%20"]
    requests = [("GET", path, None, {}) for path in paths] + [
        ("HEAD", "/html", None, {}), ("OPTIONS", "/get", None, {}), ("DELETE", "/delete", None, {}),
        ("GET", "/range/100", None, {"Range": "bytes=10-19"}), ("GET", "/etag/x", None, {"If-None-Match": '"x"'}),
        ("POST", "/post", form, {"Content-Type": "multipart/form-data; boundary=b"}), ("POST", "/post", b"", {}),
        ("PUT", "/put", b"a=1&b=2", {"Content-Type": "application/x-www-form-urlencoded"})]

    def outcome(port, method, path, body, headers):
        with connect(port) as client:
            reply = client.request(method, path, body, {"Cookie": "a=1; c=3", "Accept-Encoding": "gzip", **headers})
        # gzip stamps the time, and Flask lists the allowed methods in any order.
        content = gzip.decompress(reply.body) if path == "/gzip" else reply.body
        fields = [(name, sorted(value.split(", "))) for name, value in reply.headers.items()]
        framing = ["Date", "Connection"] + ["Content-Length"] * (reply.status in (204, 304))
        return reply.status, sorted(field for field in fields if field[0] not in framing), content

    # httpbin echoes fields, so the direct request carries the ones that the proxy adds.
    added = {"X-Forwarded-For": "127.0.0.1", "X-Forwarded-Proto": "http", "X-Forwarded-Host": "localhost"}
    for method, path, body, headers in requests:
        direct = outcome(port, method, path, body, {**headers, **added})
        assert outcome(server.port, method, path, body, headers) == direct, path

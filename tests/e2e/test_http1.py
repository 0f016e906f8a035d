"""HTTP/1.1 and 1.0 on the wire."""

import signal
import socket
import subprocess
import threading
import time

import pytest

from harness import KIB, MIB, Client, free_port, wait_until

pytestmark = pytest.mark.sanitized

POST = b"POST /echo HTTP/1.1\r\nHost: a\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
SMUGGLED = b"GET /leak HTTP/1.1\r\nHost: a\r\n\r\n"


@pytest.fixture
def echo(serve):
    return serve(program="example-leaky")


def test_pipelined_requests_are_answered_in_order(echo):
    with echo.connect() as client:
        client.send(b"".join(Client.encode("POST", "/echo", b"%d" % number) for number in range(500)))
        assert [client.read_reply().body for _ in range(500)] == [b"%d" % number for number in range(500)]


def test_a_pipeline_that_never_pauses_is_not_timed_out(serve, site):
    count = 500_000
    with serve(site, "--idle-timeout", "100ms").connect() as client:
        client.get("/")
        threading.Thread(target=client.send, args=[Client.encode("HEAD", "/") * count], daemon=True).start()
        assert client.file.read().count(b"200 OK") == count


def test_pipelined_answers_share_one_write(serve, site):
    with serve(site).connect() as client:
        client.get("/")
        client.send(Client.encode("GET", "/") * 16)
        assert client.sock.recv(64 * KIB).count(b"home") == 16


def test_a_request_may_arrive_a_byte_at_a_time(echo):
    with echo.connect() as client:
        for byte in b"\r\n" + CHUNKED + b"3;name=value\r\nabc\r\n2\r\nde\r\n0\r\nChecksum: 1\r\n\r\n":
            client.send(bytes([byte]))
            time.sleep(0.001)
        assert client.read_reply().body == b"abcde"
        assert client.get("/").body == b"ok"


def test_head_has_the_length_but_no_body(serve, site):
    with serve(site).connect() as client:
        assert client.request("HEAD", "/").headers["Content-Length"] == "4"
        assert client.get("/").body == b"home"


def test_http_1_0_closes_unless_asked_to_keep_alive(echo):
    with echo.connect() as client:
        client.send(b"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
        assert client.read_reply().headers["Connection"] == "keep-alive"
        client.send(b"GET / HTTP/1.0\r\n\r\n")
        assert client.read_reply().body == b"ok"
        assert client.file.read() == b""


def test_a_client_that_closes_its_side_is_still_answered(echo):
    with echo.connect() as client:
        client.send(Client.encode("GET", "/") * 2)
        client.sock.shutdown(socket.SHUT_WR)
        assert client.file.read().count(b"200 OK") == 2


def test_expect_gets_continue_only_if_the_body_is_wanted(serve):
    server = serve("--max-body", "1M", program="example-leaky")
    with server.connect() as client:
        client.send(POST + b"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
        assert client.read_reply().status == 100
        client.send(b"hi")
        assert client.read_reply().body == b"hi"
        client.send(POST + b"Expect: 100-continue\r\nContent-Length: 2000000\r\n\r\n")
        reply = client.read_reply()
        assert (reply.status, reply.headers["Connection"]) == (413, "close")


def test_an_unwanted_body_is_not_taken_for_a_request(serve, site):
    with serve(site).connect() as client:
        assert client.request("POST", "/", SMUGGLED).status == 405
        assert client.get("/").body == b"home"


@pytest.mark.parametrize("target", ["http://a/", "http://a", "HTTPS://a:1?x"])
def test_an_absolute_target_is_understood(echo, target):
    assert echo.get(target).body == b"ok"


REFUSED = [
    (400, POST + b"Transfer-Encoding: gzip\r\n\r\n"),
    (400, POST + b"Transfer-Encoding: chunked, gzip\r\n\r\n"),
    (400, POST + b"Transfer-Encoding: gzip\r\nContent-Length: 0\r\n\r\n"),
    (501, POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"),
    (400, POST + b"Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
    (400, POST + b"Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n"),
    (400, POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
    (400, POST + b"Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n"),
    (400, POST + b"Content-Length: 0\r\nContent-Length: 5\r\n\r\n"),
    (400, POST + b"Content-Length: +5\r\n\r\n"),
    (400, POST + b"Content-Length: 18446744073709551616\r\n\r\n"),
    (400, POST + b"Folded: a\r\n b\r\n\r\n"),
    (400, POST + b"Folded:\r\n Content-Length: 5\r\n\r\n"),
    (400, POST + b"Bare: a\nContent-Length: 0\r\n\r\n"),
    (400, POST + b"Bare: a\rb\r\n\r\n"),
    (400, POST + b"Nul: a\0b\r\n\r\n"),
    (400, POST + b"Host: b\r\n\r\n"),
    (417, POST + b"Expect: miracles\r\n\r\n"),
    (400, b"GET / HTTP/1.1\r\n\r\n"),
    (400, b"GET / HTTP/1.1\nHost: a\n\n"),
    (400, b"POST /echo HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
    (505, b"GET / HTTP/2.0\r\nHost: a\r\n\r\n"),
    (501, b"CONNECT a:443 HTTP/1.1\r\nHost: a\r\n\r\n"),
    (400, CHUNKED + b'1;a="b\nc"\r\nx\r\n0\r\n\r\n'),
    (400, CHUNKED + b"1\nx\r\n0\r\n\r\n"),
    (400, CHUNKED + b"0x1\r\nx\r\n0\r\n\r\n"),
    (400, CHUNKED + b"1\r\nxy\r\n0\r\n\r\n"),
    (400, CHUNKED + b"10000000000000001\r\nx\r\n0\r\n\r\n"),
    (400, CHUNKED + b"1;" + b"a" * 70 * KIB + b"\r\nx\r\n0\r\n\r\n"),
    (400, CHUNKED + b"0\r\nTrailer: " + b"a" * 70 * KIB + b"\r\n\r\n"),
    (413, CHUNKED + b"fffffffff\r\n"),
    (431, POST + b"Line: a\r\n" * 201 + b"\r\n"),
    (431, POST + b"Cookie: " + b"a" * 104 * KIB + b"\r\n\r\n"),
]


def test_doubtful_framing_is_refused_and_nothing_after_it_is_read(echo):
    for status, request in REFUSED:
        with echo.connect() as client:
            client.send(request + SMUGGLED)
            assert (client.read_reply().status, client.file.read()) == (status, b""), request[:120]


@pytest.mark.parametrize("target, host", [("/../x", "a"), ("/%2e%2e/x", "a"), ("/%00", "a"), ("x", "a"), ("/", "a/b")])
def test_a_bad_target_or_host_gets_400(echo, target, host):
    assert echo.get(target, {"Host": host}).status == 400


def test_a_head_sent_a_line_at_a_time_meets_the_same_limit(serve, site):
    with serve(site, "--max-head", "8K").connect() as client:
        client.send(b"GET / HTTP/1.1\r\nHost: a\r\n")
        for _ in range(104):
            client.send(b"Padding: " + b"a" * 1000 + b"\r\n")
            time.sleep(0.001)
        assert client.read_reply().status == 431


def test_slow_clients_time_out(serve):
    limits = ["--head-timeout", "1s", "--idle-timeout", "1s", "--transfer-timeout", "1s"]
    server = serve(*limits, program="example-leaky")
    with server.connect() as silent, server.connect() as idle, server.connect() as head, server.connect() as body:
        idle.get("/")
        head.send(b"GET / HT")
        body.send(POST + b"Content-Length: 9000\r\n\r\nab")
        assert [head.read_reply().status, body.read_reply().status] == [408, 408]
        assert [silent.file.read(), idle.file.read()] == [b"", b""]


def test_a_client_that_stops_reading_is_cut_off(serve, site):
    (site / "big").write_bytes(bytes(30 * MIB))
    server = serve(site, "--transfer-timeout", "1s")
    with server.connect() as client:
        client.send(Client.encode("GET", "/big"))
        client.read_head()
        wait_until(lambda: server.stats()["connections"]["open"] == 1, "the connection to close")
        with pytest.raises(ConnectionError):
            client.read_exactly(30 * MIB)


def test_ipv6_and_unix_sockets(serve, site):
    port = free_port()
    server = serve(site, "--listen", f"[::1]:{port}", "--listen", "unix:site.sock")
    for where in [f"http://[::1]:{port}/"], ["--unix-socket", "site.sock", "http://a/"]:
        assert subprocess.check_output(["curl", "-sS", "--noproxy", "*", *where], cwd=server.folder) == b"home"
    assert server.stop() == 0
    assert not (server.folder / "site.sock").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_finishes_transfers_and_closes_idle_connections(serve, site, number):
    (site / "big").write_bytes(bytes(30 * MIB))
    server = serve(site)
    with server.connect() as idle, server.connect() as download:
        idle.get("/")
        download.send(Client.encode("GET", "/big"))
        download.read_head()
        server.process.send_signal(number)
        assert idle.file.read() == b""
        assert download.read_exactly(30 * MIB) == bytes(30 * MIB)
        assert server.process.wait(20) == 0


def test_a_port_in_use_is_named(serve, site):
    second = serve(site, "--listen", f"127.0.0.1:{serve(site).port}", ready=False)
    assert second.process.wait(20) == 1
    assert "Address already in use" in second.log() and "--listen" in second.log()


def test_routes_choose_by_host_and_then_by_the_longest_path(serve, tmp_path):
    routes = [("", "/", "any"), ("", "/docs", "docs"), ("", "/docs/old", "old"), ("a.test", "/", "exact"),
              ("*.test", "/", "wild"), ("b.test", "/only", "only")]
    text = 'memory = "48M"\nlisten = ["127.0.0.1:0"]\nadmin = "127.0.0.1:0"\n'
    for host, path, name in routes:
        text += f'[[route]]\npath = "{path}"\nredirect = "https://{name}.example"\nheader = {{ X-Route = "{name}" }}\n'
        text += f'host = "{host}"\n' if host else ""
    (tmp_path / "routes.toml").write_text(text)
    server = serve("--config", tmp_path / "routes.toml")

    def route(host, path):
        return server.get(path, {"Host": host}).headers["X-Route"]

    assert [route("x", path) for path in ("/docs", "/docs/", "/docsy", "/docs/old/a", "/docs/older")] == [
        "docs", "docs", "any", "old", "docs"]
    assert [route(host, "/") for host in ("A.Test.:80", "x.y.test", "b.test", "test")] == [
        "exact", "wild", "wild", "any"]
    assert server.get("/docs/a%20b%0d%0a?q=1").headers["Location"] == "https://docs.example/a%20b%0D%0A?q=1"

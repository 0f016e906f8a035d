import contextlib
import itertools
import json
import os
import re
import subprocess
import time

import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from hyperframe.frame import ContinuationFrame, HeadersFrame, PingFrame

from h2client import Client, Connection, NotProcessed, StreamReset
from harness import KIB, MIB, PATIENCE, SANITIZED, Background, wait_until
from puppetry import PUPPET
from secure import digest

pytest_plugins = ["secure"]

PYTHON_DOCS = "/usr/share/doc/python3.11/html"


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, timeout=2 * PATIENCE, check=True).stdout


def test_curl_and_h2load_load_a_site_and_an_app(serve_tls, app, certificate):
    server = serve_tls(PYTHON_DOCS, "--proxy", app.url)
    origin = f"https://127.0.0.1:{server.tls_port}"
    curl = ["curl", "-sSf", "--compressed", "--cacert", certificate[0], "-w", "%{http_version}"]
    with open(f"{PYTHON_DOCS}/library/os.html", "rb") as page:
        assert run(*curl, f"{origin}/library/os.html") == page.read() + b"2"
    assert run(*curl, f"{origin}/app") == b"from the app2"

    pages = [f"{origin}/library/{name}" for name in sorted(os.listdir(f"{PYTHON_DOCS}/library"))]
    report = run("h2load", "-n1200", "-c4", "-m100", *pages, *[f"{origin}/app"] * 20).decode()
    assert "Application protocol: h2" in report and "1200 succeeded" in report and "1200 2xx" in report


@pytest.mark.slow
def test_chromium_loads_a_site_and_an_app(serve_tls, app, tmp_path):
    log = tmp_path / "access.log"
    server = serve_tls(PYTHON_DOCS, "--proxy", app.url, "--access-log", log)
    chromium = ["chromium", "--headless", "--no-sandbox", "--ignore-certificate-errors", "--no-proxy-server"]
    chromium += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", f"--user-data-dir={tmp_path}/profile"]
    for path, expected in [("/library/os.html", b"Miscellaneous operating system"), ("/app", b"from the app")]:
        assert expected in run(*chromium, "--dump-dom", f"https://127.0.0.1:{server.tls_port}{path}")
    assert server.stop() == 0
    requests = re.findall(r'"GET (\S+) (\S+)" (\d+)', log.read_text())
    assert any(".css" in path for path, _, _ in requests)
    assert {(version[:6], status) for _, version, status in requests} <= {("HTTP/2", "200"), ("HTTP/2", "304")}


@pytest.mark.sanitized
def test_files_are_served_as_over_http_1(serve_tls, site):
    content = os.urandom(2 * MIB)
    (site / "big.bin").write_bytes(content)
    with Connection(serve_tls(site).tls_port) as client:
        big, small = client.start("GET", "/big.bin"), client.start("GET", "/")
        assert client.reply(small).body == b"home" and not client.replies[big].is_complete
        assert client.reply(big).body == content
        head = client.request("HEAD", "/big.bin")
        assert (head.headers["content-length"], head.body) == (str(len(content)), b"") and "date" in head.headers
        assert client.get("/big.bin", {"range": "bytes=5-9"}).body == content[5:10]
        assert client.get("/big.bin", {"if-none-match": head.headers["etag"]}).status == 304
        assert client.get("/absent").status == 404


@pytest.mark.sanitized
def test_fields_are_translated_both_ways(serve_tls, app):
    server = serve_tls("--proxy", app.url)
    with Connection(server.tls_port) as client, Connection(server.tls_port) as neighbour:
        crumbs = [f"c{number}={'x' * 40}" for number in range(250)]
        fields = json.loads(client.get("/fields", [("cookie", crumb) for crumb in crumbs]).body)
        assert fields["cookie"] == ["; ".join(crumbs)]
        assert (fields["host"], fields["x-forwarded-proto"]) == (["localhost"], ["https"])
        assert "transfer-encoding" not in fields

        # These need CONTINUATION frames, from a buffer that connections share.
        streams = [(each, each.start("GET", "/big-head")) for each in (client, neighbour) * 4]
        neighbour.flush()
        for connection, stream in streams:
            headers = connection.reply(stream).headers
            assert headers["set-cookie"] == "a=" + "x" * 12000 and headers["x-mixed-case"] == "~" * 12000
            assert "keep-alive" not in headers


def test_uploads_pass_with_and_without_a_length(serve_tls, app):
    content = os.urandom(3 * MIB)
    with Connection(serve_tls("--proxy", app.url).tls_port) as client:
        assert client.request("POST", "/", content, {"content-length": len(content)}).body == digest(content)
        assert client.request("POST", "/", content).body == digest(content)
        assert client.request("POST", "/", b"").body == digest(b"")

        stream = client.open("POST", "/", {"expect": "100-continue"}, has_body=True)
        client.receive_until(lambda: client.replies[stream].interim == [100])
        client.send_body(stream, b"invited", is_last=False)
        client.protocol.send_headers(stream, [("x-trailer", "dropped")], end_stream=True)
        assert client.reply(stream).body == digest(b"invited")


@pytest.mark.sanitized
def test_events_arrive_at_once_and_a_cut_response_is_reset(serve_tls, app):
    with Connection(serve_tls("--proxy", app.url).tls_port) as client:
        whole, cut = client.start("GET", "/events"), client.start("GET", "/cut")
        client.receive_until(lambda: client.replies[whole].body == client.replies[cut].body == b"first")
        app.release.set()
        assert client.reply(whole).body == b"firstlast"
        with pytest.raises(StreamReset):
            client.reply(cut)
        assert client.get("/").status == 200


@pytest.mark.sanitized
def test_a_body_that_passes_the_limit_while_its_reply_streams_is_reset(serve_tls):
    server = serve_tls("--max-body", "1K", "--workers", 1, "--", *PUPPET, memory="96M")
    with Connection(server.tls_port) as client:
        assert client.get("/").status == 200
        stream = client.open("POST", "/duplex", has_body=True)
        client.send_body(stream, b"x" * KIB, is_last=False)
        client.receive_until(lambda: len(client.replies[stream].body) == KIB)
        client.send_body(stream, b"y", is_last=False)
        with pytest.raises(StreamReset):
            client.reply(stream)
        assert client.get("/").status == 200


def test_a_hundred_long_polls_run_at_once(serve_tls, app):
    with Connection(serve_tls("--proxy", app.url).tls_port) as client:
        streams = [client.start("GET", "/wait") for _ in range(100)]
        client.flush()
        wait_until(lambda: len(app.handled) == 100, "every request to reach the app")
        app.release.set()
        assert {bytes(client.reply(stream).body) for stream in streams} == {b"released"}


@pytest.mark.sanitized
def test_limits_refuse_the_request_and_keep_the_connection(serve_tls, app):
    server = serve_tls("--proxy", app.url, "--max-body", "100K", "--transfer-timeout", "500ms")
    with Connection(server.tls_port) as client:
        assert client.get("/", {"cookie": "x" * 40 * KIB}).status == 431
        assert client.get("/", {f"x-{number}": "" for number in range(201)}).status == 431
        with pytest.raises(StreamReset):
            client.get("/", [("x-same", "x" * 3000)] * 1000)
        assert client.request("POST", "/", bytes(MIB), {"content-length": MIB}).status == 413
        # More than the connection's window is dropped, and has to be given back.
        assert {client.request("POST", "/", bytes(MIB)).status for _ in range(10)} == {413}
        assert client.reply(client.open("POST", "/", has_body=True)).status == 408
        assert client.request("POST", "/fits", bytes(100 * KIB)).status == 200
    assert [path for path, _, _ in app.handled] == ["/fits"]


def test_malformed_requests_never_reach_the_app(serve_tls, app):
    with Connection(serve_tls("--proxy", app.url).tls_port, checks=False) as client:
        for method, path, fields in [
            ("POST", "/", {"x": "a\r\nx-smuggled: 1"}),
            ("POST", "/", {"x: y\r\nz": "a"}),
            ("POST", "/", {"transfer-encoding": "chunked"}),
            ("POST", "/", {"content-length": "1"}),
            ("POST", "/", {"content-length": "9"}),
            ("POST", "/ HTTP/1.1\r\n\r\nPOST /", {}),
            ("POST", "/a b", {}),
            ("POST / HTTP/1.1", "/", {}),
        ]:
            with pytest.raises(StreamReset):
                client.request(method, path, b"body", fields)
        assert client.request("POST", "/", b"body", {"host": "elsewhere"}).status == 400
        assert client.request("POST", "/../up", b"body").status == 400
        assert client.request("POST", "/sound", b"body").status == 200
    assert [path for path, _, _ in app.handled] == ["/sound"]


def test_streams_past_the_limit_are_refused(serve_tls, site):
    with Connection(serve_tls(site).tls_port) as client:
        client.protocol.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 0})
        streams = [client.start("GET", "/") for _ in range(101)]
        with pytest.raises(NotProcessed):
            client.reply(streams[-1])
        assert client.protocol.remote_settings.max_concurrent_streams == 100


@pytest.mark.sanitized
def test_floods_of_frames_end_the_connection(serve_tls, site):
    server = serve_tls(site)
    with Connection(server.tls_port) as client:
        for _ in range(600):
            client.protocol.reset_stream(client.start("GET", "/"))
        client.receive_until(lambda: client.goaways)
        assert client.goaways[0].error_code == ErrorCodes.ENHANCE_YOUR_CALM

    continuations = [HeadersFrame(1, b"\x82"), *[ContinuationFrame(1, b"")] * 50]
    for frames in (continuations, [PingFrame(0)] * 5000):
        with Connection(server.tls_port) as client, pytest.raises(OSError) as ending:
            client.send_frames(*frames)
            client.receive_until(lambda: False)
        assert not isinstance(ending.value, TimeoutError)
    assert server.get("/", tls=True).status == 200


def test_silent_clients_are_let_go(serve_tls, site):
    (site / "big.bin").write_bytes(bytes(MIB))
    server = serve_tls(site, "--idle-timeout", "300ms", "--transfer-timeout", "300ms")
    with Connection(server.tls_port) as client:
        client.opens_windows = False
        with pytest.raises(StreamReset):
            client.get("/big.bin")
        with pytest.raises(ConnectionError, match="closed"):
            client.receive_until(lambda: False)
        assert [goaway.last_stream_id for goaway in client.goaways] == [2**31 - 1, 1]


def test_trickles_do_not_put_time_outs_off(serve_tls, app):
    server = serve_tls("--proxy", app.url, "--transfer-timeout", "500ms", "--min-rate", "10K", "--head-timeout", "1s")
    with Connection(server.tls_port) as client:
        stream = client.open("POST", "/", has_body=True)
        client.sock.settimeout(0.05)
        for _ in range(400):
            client.send_body(stream, b"x", is_last=False)
            with contextlib.suppress(TimeoutError):
                client.receive()
            if client.replies[stream].status:
                break
        assert client.replies[stream].status == 408

    with Connection(server.tls_port) as client:
        stream = client.open("POST", "/", has_body=True)
        wait_until(lambda: time.sleep(0.1) or client.get("/").status and client.replies[stream].status == 408,
                   "the stalled upload to time out beside other requests")

    with Connection(server.tls_port) as client:
        client.open("GET", "/")
        client.sock.sendall(client.protocol.data_to_send()[:-1])
        wait_until(lambda: server.stats()["requests"]["refused"]["too_slow"] == 3, "the unfinished head to time out")


@pytest.mark.skipif(SANITIZED, reason="needs the cap")
def test_cpp_app_leaks_through_restarts_and_loses_nothing(serve_tls):
    server = serve_tls(program="example-leaky", memory="32M")
    content = os.urandom(600 * KIB)
    with Connection(server.tls_port) as slow, Client(server.tls_port) as client:
        echo = slow.start("POST", "/echo", content)
        slow.receive_until(lambda: slow.replies[echo].body)
        while client.connection_count < 5:
            assert {reply.status for reply in client.requests([("GET", "/leak")] * 10)} == {200}
        assert slow.reply(echo).body == content
    assert server.generation() >= 5


def test_restart_says_goodbye_in_two_steps_and_finishes_transfers(serve_tls, site, app):
    content = os.urandom(4 * MIB)
    (site / "big.bin").write_bytes(content)
    server = serve_tls(site, "--proxy", app.url)
    with Connection(server.tls_port) as client:
        download, events = client.start("GET", "/big.bin"), client.start("GET", "/events")
        upload = client.open("POST", "/upload", has_body=True)
        client.send_body(upload, content[:1000], is_last=False)
        client.receive_until(lambda: client.replies[download].body and client.replies[events].body)

        server.restart()
        crossing = client.start("POST", "/crossing", b"sent before the notice was read")
        client.receive_until(lambda: len(client.goaways) == 2)
        assert [goaway.last_stream_id for goaway in client.goaways] == [2**31 - 1, crossing]
        server.restart()

        client.send_body(upload, content[1000:])
        app.release.set()
        assert client.reply(crossing).status == 200
        assert client.reply(upload).body == digest(content)
        assert client.reply(download).body == content
        assert client.reply(events).body == b"firstlast"
    assert sorted(app.handled) == [("/crossing", "127.0.0.1", "https"), ("/upload", "127.0.0.1", "https")]
    wait_until(lambda: server.tree() == [server.pid], "the finishers to end")


def test_restarts_lose_no_request_and_repeat_none(serve_tls, app):
    server = serve_tls("--proxy", app.url, "--workers", "2")
    numbers = itertools.count()

    def post_with(client, at_once):
        replies = client.requests([("POST", f"/{next(numbers)}", b"x") for _ in range(at_once)])
        assert {reply.status for reply in replies} == {200}

    with Client(server.tls_port) as one, Client(server.tls_port) as many:
        with Background(lambda: post_with(one, 1), lambda: post_with(many, 20)) as traffic:
            for _ in range(10):
                counts = {client: client.connection_count for client in (one, many)}
                server.restart()
                wait_until(lambda: traffic.check() or all(each.connection_count > counts[each] for each in counts))
    assert sorted(int(path[1:]) for path, _, _ in app.handled) == list(range(next(numbers)))


def test_stop_lets_a_download_finish(serve_tls, site):
    (site / "big.bin").write_bytes(bytes(2 * MIB))
    server = serve_tls(site)
    with Connection(server.tls_port) as client:
        download = client.start("GET", "/big.bin")
        client.receive_until(lambda: client.replies[download].body)
        server.process.terminate()
        client.receive_until(lambda: client.goaways)
        assert len(client.reply(download).body) == 2 * MIB
    assert server.process.wait(PATIENCE) == 0


@pytest.mark.skipif(SANITIZED, reason="measures memory")
@pytest.mark.parametrize("path, window", [("/big.bin", 0), ("/big.bin", 2**30), ("/large", 2**30)])
def test_clients_that_never_read_cannot_pass_the_cap_or_starve_others(serve_tls, site, app, path, window):
    (site / "big.bin").write_bytes(os.urandom(4 * MIB))
    server = serve_tls(site, "--proxy", app.url, memory="32M")
    statuses = []

    def visit():
        try:
            with Connection(server.tls_port) as client:
                statuses.extend([client.get(each).status for each in ("/", "/app") * 2])
        except OSError as error:
            statuses.append(error)

    with Connection(server.tls_port) as model:
        model.protocol.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: window})
        model.protocol.increment_flow_control_window(2**30)
        for _ in range(100):
            model.start("GET", path)
        greed = model.protocol.data_to_send()

    with contextlib.ExitStack() as stack, Background(visit) as ordinary:
        for greedy in [stack.enter_context(Connection(server.tls_port)) for _ in range(100)]:
            with contextlib.suppress(OSError):
                greedy.sock.sendall(greed)
        wanted = len(statuses) + 500
        wait_until(lambda: ordinary.check() or len(statuses) >= wanted, "the ordinary client to be served")
    print(f"peak {server.peak_bytes() / MIB:.1f} MiB; {statuses.count(200)} of {len(statuses)} served")
    assert statuses.count(200) >= 0.99 * len(statuses)
    assert server.peak_bytes() <= 32 * MIB and server.generation() == 1

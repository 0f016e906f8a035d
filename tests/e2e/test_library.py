"""C++ handlers in a running daemon: threads, bodies, folders, flags and memory."""

import concurrent.futures
import hashlib
import json
import os
import signal
import socket
import struct
import subprocess

import pytest

from harness import MIB, SANITIZED, Background, binary, wait_until
from puppetry import write_config


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


@pytest.fixture
def app(serve, gate, site):
    return serve("--gate", gate, "--files", site, "--workers", 2, program="test-app-library")


def gauge(app, name):
    return app.get("/gauges").json()[name]


def begin(app, method, path, body=None):
    client = app.connect()
    client.send(client.encode(method, path, body))
    return client


def test_hello_world(serve):
    server = serve(program="example-hello")
    assert server.get("/hello/Ada").body == b"Hello, Ada!\n"
    assert server.request("HEAD", "/hello/Ada").headers["Content-Length"] == "12"
    assert server.request("POST", "/hello/Ada", b"x").status == 405
    assert server.get("/elsewhere").status == 404


def test_the_site_gets_what_no_route_takes(serve, site):
    (site / "echo").write_text("a file")
    server = serve(site, program="example-leaky")
    assert server.get("/").body == b"ok"
    assert server.get("/index.html").body == b"home"
    assert server.get("/echo").body == b"a file"
    assert server.request("PUT", "/echo", b"").headers["Allow"] == "OPTIONS, POST"


@pytest.mark.sanitized
def test_middleware_covers_static_folders(app):
    reply = app.get("/static/index.html")
    assert (reply.body, reply.headers["X-Seen"]) == (b"home", "yes")
    assert app.get("/private/index.html").status == 401
    assert app.get("/private/index.html", {"Cookie": "user=me"}).body == b"home"


def test_a_folder_is_not_hidden_by_a_route_for_a_host(serve, site, tmp_path):
    routes = [{"host": "example.org", "redirect": "https://example.com"}]
    server = serve("--config", write_config(tmp_path / "h.toml", "48M", [], routes), "--files", site,
                   program="test-app-library")
    assert server.get("/static/index.html", {"Host": "example.org"}).body == b"home"
    assert server.get("/elsewhere", {"Host": "example.org"}).status == 308


def test_a_folder_that_is_missing_or_holds_the_working_folder_is_refused(serve, tmp_path):
    for root, complaint in [(tmp_path / "absent", "absent"), (tmp_path, "working folder")]:
        server = serve("--files", root, program="test-app-library", ready=False)
        assert server.process.wait(60) == 2
        assert complaint in server.log()


def test_only_a_trusted_proxy_can_speak_for_the_client(serve):
    claims = {"X-Forwarded-For": "192.0.2.7", "X-Forwarded-Proto": "https"}
    assert serve(program="test-app-ledger").get("/whoami", claims).body == b"127.0.0.1 plain"
    trusting = serve("--trusted-proxy", "127.0.0.1", program="test-app-ledger")
    assert trusting.get("/whoami", claims).body == b"192.0.2.7 tls"


def test_flags_are_parsed_checked_and_kept_across_a_restart(serve):
    server = serve("--number", 12, "--loud", program="test-app-library")
    server.restart()
    assert server.get("/flags").json() == [12, True]

    def run(*arguments):
        return subprocess.run([binary("test-app-library"), *arguments], capture_output=True, text=True, timeout=60)

    refused = run("serve", "--number", "many")
    assert refused.returncode == 2 and "--number" in refused.stderr
    assert "Shown at /flags" in run("serve", "--help").stdout


def test_any_exception_gives_500_and_a_log_line(app):
    assert app.get("/throw").status == 500
    app.wait_for_log("GET /throw failed")


@pytest.mark.sanitized
def test_handlers_never_overlap_by_default(app):
    def hammer(path):
        with app.connect() as client:
            return [int(client.get(path).body) for _ in range(150)]

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        counts = sum(pool.map(hammer, ["/count", "/blocking/count"] * 4), [])
    assert sorted(counts) == list(range(1, 1201))


def test_a_blocked_handler_stalls_no_worker(serve, site, gate):
    app = serve(site, "--gate", gate, "--workers", 1, program="test-app-library")
    with begin(app, "POST", "/wait", b"body") as blocked:
        wait_until(lambda: gauge(app, "waiting") == 1)
        with begin(app, "GET", "/count") as queued:
            assert app.get("/index.html").body == b"home"
            gate.touch()
            assert blocked.read_reply().body == b"/wait body"
            assert queued.read_reply().body == b"1"


def test_the_pool_starts_on_demand_is_bounded_and_ends(app, gate):
    def pool_threads():
        names = subprocess.run(["ps", "-Lo", "comm=", str(app.pid)], capture_output=True, text=True).stdout
        return names.split().count("app-concurrent")

    assert pool_threads() == 0
    clients = [begin(app, "POST", "/concurrent/wait", b"%d" % number) for number in range(10)]
    wait_until(lambda: gauge(app, "waiting") == 4)
    assert pool_threads() == 4
    gate.touch()
    for number, client in enumerate(clients):
        with client:
            assert client.read_reply().body == b"/concurrent/wait %d" % number
    wait_until(lambda: pool_threads() == 0, "the pool to end")


@pytest.mark.sanitized
def test_a_client_may_leave_while_its_handler_runs(app, gate):
    with begin(app, "POST", "/wait", b"x" * 100_000) as client:
        wait_until(lambda: gauge(app, "waiting") == 1)
        client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    wait_until(lambda: app.stats()["connections"]["open"] <= 1)
    gate.touch()
    assert app.get("/count").body == b"1"


def test_running_and_queued_handlers_each_run_once_through_a_restart(app, gate):
    with begin(app, "POST", "/wait", b"first") as running:
        wait_until(lambda: gauge(app, "waiting") == 1)
        with begin(app, "POST", "/wait", b"x" * 200_000) as queued:
            app.process.send_signal(signal.SIGUSR2)
            app.wait_for_log("restarting, because")
            gate.touch()
            assert running.read_reply().body == b"/wait first"
            assert queued.read_reply().body == b"/wait " + b"x" * 200_000
    assert app.generation() == 2
    assert gauge(app, "waiting") <= 1


@pytest.mark.parametrize("tls", [False, True])
def test_a_queue_of_leaking_handlers_loses_no_request(serve, https, tls):
    server = serve(*https, program="test-app-ledger", memory="32M")

    def leak():
        assert server.get(f"/blocking/leak?bytes={MIB // 2}", tls=tls).status == 200

    with Background(*[leak] * 32) as load:
        wait_until(lambda: load.check() or server.generation() > 12, "twelve restarts")


def test_bodies_and_streams_work_over_http2(serve, https, tmp_path):
    server = serve(*https, program="test-app-library")

    def curl(path, *flags):
        command = ["curl", "-sSk", "--http2", "-w", "%{http_version}", f"https://127.0.0.1:{server.tls_port}{path}"]
        return subprocess.run([*command, *flags], capture_output=True, text=True, check=True).stdout

    document = json.dumps(["x" * 300_000])
    (tmp_path / "large.json").write_text(document)
    assert curl("/json", "--json", f"@{tmp_path}/large.json") == document + "2"
    assert curl("/small", "-d", "hello") == "hello2"
    assert curl("/blocking/stream?chunks=100") == "x" * 100 * 16384 + "2"


@pytest.mark.parametrize("size", [0, 1, 70_000, 30 * MIB])
def test_a_body_of_any_size_is_echoed(serve, size):
    server = serve(program="example-leaky", memory="24M")
    body = os.urandom(size)
    assert server.request("POST", "/echo", body).body == body
    assert SANITIZED or server.peak_bytes() < 24 * MIB


def test_a_routes_body_limit_holds_for_chunked_bodies_too(app):
    assert app.request("POST", "/small", b"x" * 1000).status == 200
    assert app.request("POST", "/small", b"x" * 1001).status == 413
    with app.connect() as client:
        client.send(client.encode("POST", "/small", headers={"Transfer-Encoding": "chunked"}))
        client.send((b"100\r\n" + b"x" * 256 + b"\r\n") * 4)
        assert client.read_reply().status == 413


def test_an_upload_larger_than_the_cap_goes_to_disk(app, tmp_path):
    source, saved = tmp_path / 'a "b" ü.bin', tmp_path / "saved"
    source.write_bytes(os.urandom(60 * MIB))
    command = ["curl", "-sS", "-F", f"to={saved}", "-F", f"file=@{source}", f"{app.url}/upload"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == source.name
    assert hashlib.sha1(saved.read_bytes()).digest() == hashlib.sha1(source.read_bytes()).digest()
    assert SANITIZED or app.peak_bytes() < 24 * MIB


def test_json_that_fills_the_heap_gives_503_and_the_server_lives(app):
    assert app.get("/endless-json").status == 503
    document = {"list": [1, "é", None]}
    reply = app.request("POST", "/json", json.dumps(document).encode(), {"Content-Type": "application/json"})
    assert reply.json() == document


def test_the_report_names_the_route_that_keeps_memory(app):
    with app.connect() as client:
        for _ in range(1000):
            client.get("/leak?bytes=1024")
            client.request("POST", "/json", b'["%s"]' % (b"x" * 3000), {"Content-Type": "application/json"})
            client.get("/stream?chunks=1")
    routes = [suspect for suspect in app.stats()["suspects"] if suspect["kind"] == "route"]
    assert [route["name"] for route in routes] == ["GET /leak"]
    assert routes[0]["bytes"] == pytest.approx(1_024_000, rel=0.1)


def test_a_named_account_is_reported_and_the_pressure_hook_spares_a_restart(app):
    app.get(f"/cache?bytes={2 * MIB}")
    accounts = {account["name"]: account["used_bytes"] for account in app.stats()["memory"]["accounts"]}
    assert 2 * MIB <= accounts["thumbnails"] < 3 * MIB
    with app.connect() as client:
        assert all(client.get(f"/cache?bytes={MIB // 2}").status == 200 for _ in range(300))
    assert "pressure" in app.get("/history").json()
    assert app.generation() == 1


def test_state_is_flushed_and_carried_across_restarts_and_reloads(app):
    app.restart()
    app.restart(signal.SIGHUP)
    assert app.get("/history").json().count("flush") == 2

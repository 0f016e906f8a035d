"""Automatic certificates, from a pebble on loopback. Every daemon here is given its own --acme-directory."""

import json
import os
import signal
import socket
import ssl
import subprocess
import time
import urllib.request

import pytest

import h2client
from certificates import make_certificate
from harness import MIB, PATIENCE, SANITIZED, Background, Peak, free_port, is_running, wait_until


class Pebble:
    """Checks challenges for "localhost" on `http_port`."""

    def __init__(self, folder):
        self.folder = folder
        self.chain, self.key = make_certificate(folder)
        self.port, self.management_port, self.http_port = free_port(), free_port(), free_port()
        self.process = None

    def start(self, lifetime_seconds):
        settings = {
            "listenAddress": f"127.0.0.1:{self.port}",
            "managementListenAddress": f"127.0.0.1:{self.management_port}",
            "certificate": str(self.chain),
            "privateKey": str(self.key),
            "httpPort": self.http_port,
            "certificateValidityPeriod": lifetime_seconds,
        }
        (self.folder / "pebble.json").write_text(json.dumps({"pebble": settings}))
        with open(self.folder / "log", "wb") as log:
            environment = {"PEBBLE_VA_NOSLEEP": "1", "PEBBLE_WFE_NONCEREJECT": "0", "PEBBLE_AUTHZREUSE": "0"}
            command = ["/usr/bin/pebble", "-config", self.folder / "pebble.json"]
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        wait_until(lambda: all(map(is_listening, (self.port, self.management_port))), "pebble to listen")

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def root(self):
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.chain)),
        )
        return opener.open(f"https://127.0.0.1:{self.management_port}/roots/0").read().decode()

    def order_count(self):
        return (self.folder / "log").read_text().count("Added order")


def is_listening(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def pebble(tmp_path):
    authority = Pebble(tmp_path / "pebble")
    yield authority
    authority.stop()


@pytest.fixture
def serve_domain(serve, site, pebble):
    def start(*arguments, http_port=pebble.http_port, env=None, **options):
        flags = ["--domain", "localhost", "--listen", f"127.0.0.1:{http_port}"]
        flags += ["--tls-listen", f"127.0.0.1:{free_port()}"]
        flags += ["--acme-directory", f"https://127.0.0.1:{pebble.port}/dir", "--acme-ca", pebble.chain]
        return serve(site, *flags, *arguments, env={"no_proxy": "*", **(env or {})}, **options)

    return start


def status(server):
    return server.stats()["certificates"][0]


def verified_serial(server, root):
    with socket.create_connection(("127.0.0.1", server.tls_port), timeout=PATIENCE) as sock:
        with ssl.create_default_context(cadata=root).wrap_socket(sock, server_hostname="localhost") as tls:
            return tls.getpeercert()["serialNumber"]


def test_certificate_is_issued_and_renewed_while_requests_flow(serve_domain, pebble):
    pebble.start(lifetime_seconds=12)
    server = serve_domain("--acme-email", "o'brien@example.test", memory="32M")
    counts = {"plain": 0, "secure": 0}

    def ask(kind, *replies):
        assert [reply.body for reply in replies] == [b"home"] * len(replies)
        counts[kind] += len(replies)
        time.sleep(0.01)

    plain = Background(lambda: ask("plain", server.get("/", {"Host": "127.0.0.1"})))
    with plain, Peak(server.tree_pss_bytes, 0.05) as pss:
        server.wait_for_log("has a new certificate")
        first = verified_serial(server, pebble.root())
        with server.connect(tls=True) as kept, h2client.Connection(server.tls_port) as multiplexed:
            with Background(lambda: ask("secure", kept.get("/"), multiplexed.get("/"), server.get("/", tls=True))):
                server.wait_for_log("(?s)has a new certificate.*has a new certificate")
                assert verified_serial(server, pebble.root()) != first
            ask("secure", kept.get("/"), multiplexed.get("/"))

    print(f"{counts} requests; all processes peaked at {pss.value / MIB:.1f} MiB")
    assert min(counts.values()) > 10 and server.generation() == 1
    assert SANITIZED or pss.value <= 32 * MIB
    keys = [path for path in server.state_dir.rglob("*.pem") if "PRIVATE KEY" in path.read_text()]
    assert len(keys) >= 2 and {path.stat().st_mode & 0o777 for path in keys} == {0o600}

    pebble.stop()
    expires = status(server)["expires_unix_seconds"]
    wait_until(lambda: status(server)["error"], "the next renewal to fail")
    assert status(server)["expires_unix_seconds"] == expires
    assert server.get("/", tls=True).body == b"home"


def test_one_order_survives_restarts_and_is_kept_for_the_next_start(serve_domain, pebble):
    pebble.start(lifetime_seconds=90 * 86400)
    server = serve_domain()
    wait_until(lambda: server.restart() or status(server)["expires_unix_seconds"] or time.sleep(0.2), "a certificate")
    serial = verified_serial(server, pebble.root())
    assert server.stop() == 0

    again = serve_domain("--state-dir", server.state_dir)
    assert verified_serial(again, pebble.root()) == serial
    assert pebble.order_count() == 1 and "asking" not in again.log()


def test_failure_gives_the_reason_and_backs_off_until_a_reload(serve_domain, pebble):
    pebble.start(lifetime_seconds=90 * 86400)
    server = serve_domain(http_port=free_port())
    assert "connection refused" in wait_until(lambda: status(server)["error"], "the challenge to fail")
    for _ in range(3):
        server.restart()
    assert "connection refused" in status(server)["error"]
    assert server.log().count("asking") == pebble.order_count() == 1

    server.restart(signal.SIGHUP)
    wait_until(lambda: server.log().count("asking") == 2, "a second attempt")


def test_client_ends_with_the_daemon(serve_domain, pebble):
    with socket.create_server(("127.0.0.1", pebble.port)) as silent_ca:
        silent_ca.settimeout(PATIENCE)
        server = serve_domain()
        with silent_ca.accept()[0]:
            tree = server.tree()
            assert len(tree) > 2
            os.kill(server.pid, signal.SIGKILL)
            wait_until(lambda: not any(map(is_running, tree)), "the client to end", timeout=20)


def test_plain_requests_for_the_domain_go_to_https(serve_domain):
    server = serve_domain(env={"PATH": "/nonexistent"})
    assert "dehydrated" in wait_until(lambda: status(server)["error"], "the missing client to be reported")
    for path in ("/a%20b?c=d", "/.well-known/acme-challenge/unknown", "/.well-known/acme-challenge/..%2fconfig"):
        reply = server.get(path, {"Host": "LocalHost:80"})
        assert (reply.status, reply.headers["Location"]) == (308, f"https://localhost:{server.tls_port}{path}")
    assert server.get("/", {"Host": "other.test"}).body == b"home"

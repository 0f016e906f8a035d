import asyncio
import contextlib
import json
import os
import pathlib
import pwd
import re
import shutil
import socket
import ssl
import subprocess
import tempfile

import pytest
import websockets

import h2client
from certificates import make_certificate
from harness import MIB, PATIENCE, SANITIZED, Client, binary, trusting_context, wait_until
from secure import digest

pytest_plugins = ["secure"]

# Some systems' clients would choose P-384, which makes a crowd of handshakes ten times slower.
CONTEXT = trusting_context()
CONTEXT.set_ecdh_curve("prime256v1")


def shake_hands(server, context=None, name="localhost", session=None):
    sock = socket.create_connection(("127.0.0.1", server.tls_port), timeout=PATIENCE)
    return (context or CONTEXT).wrap_socket(sock, server_hostname=name, session=session)


def presented(server, name, context=None):
    with shake_hands(server, context, name) as sock:
        return ssl.DER_cert_to_PEM_cert(sock.getpeercert(binary_form=True))


def client_hello():
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        CONTEXT.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="localhost").do_handshake()
    return outgoing.read()


def context_for(version, ciphers=None):
    context = trusting_context()
    context.minimum_version = context.maximum_version = version
    if ciphers:
        context.set_ciphers(ciphers)
    return context


VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]


@pytest.mark.sanitized
@pytest.mark.parametrize("version", VERSIONS)
def test_bodies_of_any_size_pass_in_both_directions(serve_tls, site, app, version):
    server = serve_tls(site, "--proxy", app.url)
    with Client(shake_hands(server, context_for(version))) as client:
        for size in (0, 1, 16100, 16384, 16385, 70000, 3 * MIB):
            content = os.urandom(size)
            (site / f"{size}.bin").write_bytes(content)
            assert client.get(f"/{size}.bin").body == content
            assert client.request("POST", "/upload", content).body == digest(content)
        client.send(client.encode("GET", "/") * 500)
        assert [client.read_reply().body for _ in range(500)] == [b"home"] * 500


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_old_protocols_and_ciphers_are_refused(serve_tls, site):
    server = serve_tls(site)
    with pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
        shake_hands(server, context_for(ssl.TLSVersion.TLSv1_1, "ALL:@SECLEVEL=0"))
    with pytest.raises(ssl.SSLError, match="HANDSHAKE_FAILURE"):
        shake_hands(server, context_for(ssl.TLSVersion.TLSv1_2, "ALL:!AESGCM:!CHACHA20"))


@pytest.mark.slow
def test_testssl_finds_nothing_weak(serve_tls, site, tmp_path):
    chain, key = make_certificate(tmp_path, rsa_bits=2048)
    server = serve_tls(site, "--cert", chain, "--key", key)
    report = tmp_path / "testssl.json"
    checks = ["--protocols", "--std", "--pfs", "--server-preference", "--vulnerable", "--nodns", "none"]
    subprocess.run(["testssl", *checks, "--jsonfile", report, f"127.0.0.1:{server.tls_port}"], timeout=900, check=False)
    findings = {finding["id"]: finding for finding in json.loads(report.read_text())}
    assert findings["TLS1_3"]["finding"].startswith("offered")
    assert [each for each in findings.values() if each["severity"] in ("LOW", "MEDIUM", "HIGH", "CRITICAL")] == []


def test_name_and_key_type_choose_the_certificate(serve_tls, site, certificate, tmp_path):
    pairs = {
        "wild": make_certificate(tmp_path, ["*.example.test"]),
        "exact": make_certificate(tmp_path, ["www.example.test"]),
        "rsa": make_certificate(tmp_path, ["www.example.test"], rsa_bits=2048),
    }
    server = serve_tls(site, *(word for chain, key in pairs.values() for word in ("--cert", chain, "--key", key)))
    assert presented(server, "WWW.example.test") == pairs["exact"][0].read_text()
    assert presented(server, "blog.example.test") == pairs["wild"][0].read_text()
    only_rsa = context_for(ssl.TLSVersion.TLSv1_2, "aRSA")
    assert presented(server, "www.example.test", only_rsa) == pairs["rsa"][0].read_text()
    for unknown in ("a.b.example.test", "example.test", None):
        assert presented(server, unknown) == certificate[0].read_text()


@pytest.mark.parametrize("version", VERSIONS)
def test_session_resumes_after_a_restart(serve_tls, site, version):
    server = serve_tls(site)
    context, session = context_for(version), None
    for is_resumed in (False, True, True):
        with Client(shake_hands(server, context, session=session)) as client:
            assert client.get("/").body == b"home"
            assert client.sock.session_reused == is_resumed
            session = client.sock.session
        server.restart()


def test_plain_request_to_the_secure_port_is_told_so(serve_tls, site):
    with Client(socket.create_connection(("127.0.0.1", serve_tls(site).tls_port))) as client:
        reply = client.get("/")
    assert reply.status == 400 and b"https://" in reply.body


def test_unusable_certificates_are_reported_by_name(site, certificate, tmp_path):
    chain, key = certificate
    other_key = make_certificate(tmp_path, ["other"])[1]
    expired = make_certificate(tmp_path, ["old"], days=-3)
    weak = make_certificate(tmp_path, ["weak"], rsa_bits=1024)
    locked, cut = tmp_path / "locked.key", tmp_path / "cut.crt"
    subprocess.run(["openssl", "pkey", "-in", key, "-aes128", "-passout", "pass:word", "-out", locked], check=True)
    cut.write_text(chain.read_text() + chain.read_text()[:200])

    for pair, complaint in [
        ((tmp_path / "absent.crt", key), "absent.crt: No such file"),
        ((chain, tmp_path / "absent.key"), "absent.key: No such file"),
        ((chain, other_key), f"{other_key} does not match the certificate {chain}"),
        ((key, chain), f"{key} holds no certificate"),
        ((chain, chain), f"{chain} holds no private key"),
        ((chain, locked), f"{locked} has a passphrase"),
        ((cut, key), f"{cut} is damaged"),
        (expired, f"{expired[0]} expired on"),
        (weak, f"{weak[0]} has a weak key"),
    ]:
        flags = ["--tls-listen", "127.0.0.1:0", "--cert", pair[0], "--key", pair[1], "--state-dir", tmp_path / "state"]
        result = subprocess.run([binary("headroom"), "check", site, *flags], capture_output=True, text=True)
        assert result.returncode == 2 and complaint in result.stderr


def test_one_expired_certificate_does_not_stop_the_others(serve_tls, site, tmp_path):
    chain, key = make_certificate(tmp_path, ["old.test"], days=-3)
    server = serve_tls(site, "--cert", chain, "--key", key)
    assert server.get("/", tls=True).body == b"home"
    assert f"{chain} expired on" in server.log()
    assert f"{chain} expired on" in server.stats()["certificates"][1]["error"]


def test_a_valid_certificate_wins_over_an_expired_one_that_fits_better(serve_tls, site, tmp_path):
    pairs = [make_certificate(tmp_path, ["www.a.test"], days=-3), make_certificate(tmp_path, ["*.a.test"]),
             make_certificate(tmp_path, ["b.test"], days=-3), make_certificate(tmp_path, ["b.test"], rsa_bits=2048)]
    server = serve_tls(site, *(word for chain, key in pairs for word in ("--cert", chain, "--key", key)))
    assert presented(server, "www.a.test") == pairs[1][0].read_text()
    assert presented(server, "b.test") == pairs[3][0].read_text()


def test_files_as_people_save_them_are_read(serve, site, certificate, tmp_path):
    chain, key = certificate
    issuer = make_certificate(tmp_path, ["issuer"])[0]
    text = key.read_bytes() + b"\nZertifikat f\xfcr uns\n" + issuer.read_bytes() + chain.read_bytes()
    both = tmp_path / "both.pem"
    both.write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    server = serve(site, "--tls-listen", "127.0.0.1:0", "--cert", both, "--key", both)
    server.restart()
    assert presented(server, "localhost") == chain.read_text()


def test_only_a_reload_reads_new_files(serve_tls, site, certificate):
    server = serve_tls(site)
    chain, key = certificate
    first = chain.read_text()
    key.write_text("half written")
    server.restart()
    refusal = server.command("reload")
    assert refusal.returncode != 0 and str(key) in refusal.stderr
    assert presented(server, "localhost") == first

    make_certificate(chain.parent)
    assert server.command("reload").returncode == 0
    assert presented(server, "localhost") == chain.read_text() != first


def test_half_done_handshakes_finish_after_a_restart(serve_tls, site):
    server = serve_tls(site)
    halves = []
    for first_part in (0, 50, None):
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        tls = CONTEXT.wrap_bio(incoming, outgoing)
        with contextlib.suppress(ssl.SSLWantReadError):
            tls.do_handshake()
        sock = socket.create_connection(("127.0.0.1", server.tls_port), timeout=PATIENCE)
        sock.sendall(outgoing.read() if first_part is None else outgoing.read(first_part))
        halves.append((sock, tls, incoming, outgoing))
    halves[-1][0].recv(1, socket.MSG_PEEK)
    server.restart()

    def pump(step):
        while True:
            with contextlib.suppress(ssl.SSLWantReadError):
                return step()
            sock.sendall(outgoing.read())
            assert incoming.write(sock.recv(65536)) > 0

    for sock, tls, incoming, outgoing in halves:
        with sock:
            pump(tls.do_handshake)
            tls.write(Client.encode("GET", "/"))
            assert pump(tls.read).startswith(b"HTTP/1.1 200")


def test_stalled_handshake_times_out(serve_tls, site):
    server = serve_tls(site, "--head-timeout", "300ms")
    for sent in (client_hello()[:20], client_hello()):
        with socket.create_connection(("127.0.0.1", server.tls_port), timeout=PATIENCE) as sock:
            sock.sendall(sent)
            with pytest.raises(ConnectionResetError):
                while sock.recv(65536):
                    pass


@pytest.mark.parametrize("first_record_bytes", [1, 4])
def test_a_hello_over_the_limit_is_refused_however_it_is_split(serve_tls, site, first_record_bytes):
    server = serve_tls(site, "--head-timeout", "1h")
    hello = b"\x01" + (131000).to_bytes(3, "big") + bytes(100)
    with socket.create_connection(("127.0.0.1", server.tls_port)) as sock:
        parts = hello[:first_record_bytes], hello[first_record_bytes:]
        sock.sendall(b"".join(b"\x16\x03\x01" + len(part).to_bytes(2, "big") + part for part in parts))
        wait_until(lambda: server.stats()["requests"]["refused"]["head_too_large"] == 1, "the refusal")


def test_garbled_handshake_is_closed_at_once(serve_tls, site):
    server = serve_tls(site, "--head-timeout", "1h")
    with socket.create_connection(("127.0.0.1", server.tls_port), timeout=PATIENCE) as sock:
        sock.sendall(client_hello())
        assert sock.recv(1)
        sock.sendall(b"\x17\x03\x03\x00\x40" + bytes(64))
        while sock.recv(65536):
            pass
    assert server.get("/", tls=True).status == 200


def test_websocket_echoes_across_a_restart(serve_tls):
    async def echo(peer):
        async for message in peer:
            await peer.send(message)

    async def converse():
        async with websockets.serve(echo, "127.0.0.1", 0, compression=None) as backend:
            server = serve_tls("--proxy", f"127.0.0.1:{backend.sockets[0].getsockname()[1]}")
            async with websockets.connect(f"wss://127.0.0.1:{server.tls_port}/", ssl=trusting_context()) as peer:
                for message in ("hello", os.urandom(500_000), "again"):
                    await peer.send(message)
                    assert await peer.recv() == message
                    server.restart()

    asyncio.run(asyncio.wait_for(converse(), PATIENCE))


@pytest.mark.skipif(SANITIZED, reason="measures memory")
@pytest.mark.parametrize("protocol", ["http/1.1", "h2"])
def test_a_thousand_idle_connections_fit_in_48m(serve_tls, site, protocol):
    server = serve_tls(site, "--workers", "2", memory="48M")
    assert server.get("/", tls=True).status == 200
    before = server.anonymous_bytes()
    with contextlib.ExitStack() as stack:
        clients = []
        for _ in range(1000):
            client = h2client.Connection(server.tls_port) if protocol == "h2" else Client(shake_hands(server))
            clients.append(stack.enter_context(client))
            assert clients[-1].get("/").status == 200
        each = (server.anonymous_bytes() - before) // len(clients)
        print(f"{each} bytes a connection; peak {server.peak_bytes() / MIB:.1f} MiB")
        assert clients[0].sock.version() == "TLSv1.3"
        assert protocol == "h2" or each < 19000
        assert all(client.get("/").body == b"home" for client in clients)
    assert server.peak_bytes() <= 48 * MIB and server.generation() == 1


@pytest.mark.skipif(SANITIZED, reason="measures memory")
@pytest.mark.parametrize("sent_bytes", [100, None], ids=["within the hello", "after the hello"])
def test_stalled_handshakes_do_not_push_clients_out(serve_tls, site, sent_bytes):
    server = serve_tls(site, memory="32M")
    hello = client_hello()[:sent_bytes]
    with contextlib.ExitStack() as stack:
        regular = stack.enter_context(server.connect(tls=True))
        assert regular.get("/").status == 200
        before = server.anonymous_bytes()
        for number in range(2000):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.tls_port))).sendall(hello)
            if number % 400 == 399:
                assert server.get("/", tls=True).status == regular.get("/").status == server.get("/").status == 200
        assert all(server.get("/", tls=True).status == 200 for _ in range(50))
    print(f"peak {server.peak_bytes() / MIB:.1f} MiB")
    assert server.peak_bytes() <= 32 * MIB and server.generation() == 1
    wait_until(lambda: server.anonymous_bytes() < before + 2 * MIB, "the memory to go back", timeout=10)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")
def test_user_keeps_only_the_right_to_bind(serve):
    def status(pid):
        return dict(re.findall(r"(\w+):\s*(.*)", pathlib.Path(f"/proc/{pid}/status").read_text()))

    nobody = pwd.getpwnam("nobody")
    bind_right = int(status("self")["CapPrm"], 16) & 1 << 10
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        folder.chmod(0o755)
        program = shutil.copy(binary("headroom"), folder)
        chain, key = make_certificate(folder)
        flags = ["--user", "nobody", "--state-dir", folder / "lib/state", "--tls-listen", "127.0.0.1:0"]
        flags += ["--cert", f"~/{chain.name}", "--key", key, "--",
                  "/usr/bin/python3", "-m", "http.server", "-b127.0.0.1", "{port}"]

        key.chmod(0o600)
        refused = serve(*flags, program=program, cwd=folder, env={"HOME": name}, ready=False)
        assert refused.process.wait(PATIENCE) == 2 and f"{key}: Permission denied" in refused.log()

        os.chown(key, nobody.pw_uid, -1)
        server = serve(*flags, program=program, cwd=folder, env={"HOME": name}, memory="96M")
        server.state_dir = folder / "lib/state"
        assert server.command("reload").returncode == 0
        assert server.get("/", tls=True).status == 200
        daemon, app = status(server.pid), status(server.stats()["apps"][0]["pid"])
        for process in (daemon, app):
            assert set(process["Uid"].split()) == {str(nobody.pw_uid)}
            assert set(process["Gid"].split() + process["Groups"].split()) == {str(nobody.pw_gid)}
        assert int(daemon["CapPrm"], 16) == int(daemon["CapEff"], 16) == bind_right
        assert int(app["CapPrm"], 16) == int(app["CapAmb"], 16) == 0
        assert server.stop() == 0

"""A restart is something that clients cannot notice."""

import os
import pathlib
import random
import signal
import socket
import sys
import time

import pytest

from harness import (KIB, MIB, ROOT, SANITIZED, Background, Client, Peak, descendants, free_port, is_running,
                     proc_bytes, trusting_context, wait_until)
from traffic import Download, Events, Numbers, Tunnel, Upload, slowly

LEDGER = "test-app-ledger"


def settled(server):
    """The daemon's descriptors and memory, once it has no finisher and no client."""
    wait_until(lambda: not descendants(server.pid), "the finishers to end")
    wait_until(lambda: server.stats()["connections"]["open"] == 1, "the clients to go")
    server.restart()
    wait_until(lambda: not descendants(server.pid), "the finishers to end")
    # The last request for /stats may not have been closed yet, so the least of several samples counts.
    samples = [time.sleep(0.05) or (server.descriptor_count(), server.anonymous_bytes()) for _ in range(10)]
    return min(samples)


@pytest.mark.parametrize("restarts", [pytest.param(60, marks=pytest.mark.sanitized),
                                      pytest.param(1000, marks=pytest.mark.slow)])
def test_restarts_under_mixed_load_lose_nothing_and_repeat_nothing(serve, https, tmp_path, restarts):
    numbers = Numbers(tmp_path / "ledger")
    server = serve(*https, "--workers", "2", "--ledger", numbers.ledger, program=LEDGER)
    descriptors, memory = settled(server)
    with Background(*numbers.mixed(server)) as load:
        for number in range(restarts):
            server.restart(signal.SIGHUP if number % 10 == 9 else signal.SIGUSR2)
            time.sleep(random.uniform(0, 0.03))
            load.check()
    del load
    count = numbers.verify()
    after = settled(server)
    print(f"{count} requests; descriptors {descriptors} then {after[0]}; memory {memory} then {after[1]}")
    assert server.stats()["requests"]["total"] == count > restarts
    assert after[0] == descriptors
    assert after[1] < memory + MIB


def test_a_restart_does_not_race_with_keep_alive(serve, tmp_path):
    numbers = Numbers(tmp_path / "ledger")
    server = serve("--ledger", numbers.ledger, program=LEDGER)
    with Background(*(numbers.over_http1(server, pause=0.05) for _ in range(20))):
        for _ in range(20):
            server.restart()
            time.sleep(0.05)
    assert numbers.verify() > 100


def leak_until_restart(server, way):
    generation = server.generation()
    with server.connect() as client:
        while server.generation() == generation:
            for _ in range(10):
                assert client.get(f"/leak?bytes={256 * KIB}&with={way}").status == 200


@pytest.mark.parametrize("cause", [pytest.param("signal", marks=pytest.mark.sanitized), "new", "malloc"])
def test_long_transfers_outlive_twenty_restarts(serve, site, https, streams, cause):
    content = random.randbytes(MIB) * 100
    (site / "large").write_bytes(content)
    server = serve(site, *https, *streams, program=LEDGER)
    reply = bytes(range(251)) * 4000
    transfers = []
    for tls in False, True:
        transfers += [Download(server.connect(tls), "/large", content),
                      Download(server.connect(tls), f"/big?bytes={len(reply)}", reply),
                      Upload(server.connect(tls), "/upstream", content[:5 * MIB]),
                      Upload(server.connect(tls), "/checksum", content[:5 * MIB]),
                      Events(server.connect(tls)), Tunnel(server.connect(tls))]

    with Peak(server.tree_pss_bytes) as peak:
        with Background(*map(slowly, transfers)):
            for _ in range(20):
                server.restart() if cause == "signal" else leak_until_restart(server, cause)
            finishers = server.stats()["finishers"]
        for transfer in transfers:
            transfer.finish()
    print(f"peak PSS {peak.value / MIB:.1f} MiB; finishers {finishers}")
    assert finishers[0]["generation"] == 1
    assert SANITIZED or peak.value <= 48 * MIB


def test_a_finisher_does_not_keep_the_leak(serve, site):
    (site / "large").write_bytes(bytes(30 * MIB))
    server = serve(site, program=LEDGER)
    download = Download(server.connect(), "/large", bytes(30 * MIB))
    leak_until_restart(server, "malloc")
    assert 0 < proc_bytes(descendants(server.pid)[0], "smaps_rollup", "Anonymous") < 3 * MIB
    download.finish()


@pytest.mark.sanitized
@pytest.mark.parametrize("tls", [False, True])
def test_a_half_received_request_is_answered_with_its_address_intact(serve, https, tls):
    server = serve(*https, program=LEDGER)
    sock = socket.create_connection(("127.0.0.1", server.tls_port if tls else server.port), 60, ("127.0.0.7", 0))
    with Client(trusting_context().wrap_socket(sock) if tls else sock) as client:
        client.get("/")
        request = Client.encode("GET", "/whoami")
        for part in request[:9], request[9:20]:
            client.send(part)
            server.restart()
        client.send(request[20:])
        reply = client.read_reply()
        assert reply.body == (b"127.0.0.7 tls" if tls else b"127.0.0.7 plain")
        assert reply.headers["Connection"] == ("close" if tls else None)


def test_a_plain_connection_comes_home_and_its_finisher_ends(serve, streams):
    server = serve(*streams)
    with server.connect() as client:
        client.send(Client.encode("GET", "/slow"))
        wait_until(lambda: server.stats()["requests"]["total"] == 1)
        server.restart()
        assert client.read_reply().body == b"upstream"
        wait_until(lambda: not descendants(server.pid), "the finisher to end")
        assert client.get("/").body == b"upstream"


def test_a_request_that_waits_for_an_app_keeps_no_finisher(serve, tmp_path):
    upstream = f"{sys.executable} {ROOT}/tests/e2e/apps/streams.py $PORT"
    app = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; exec {upstream}"
    server = serve("--", "sh", "-c", app, memory="96M")
    with server.connect() as client:
        client.send(Client.encode("GET", "/") * 2)
        wait_until(lambda: server.stats()["requests"]["total"] == 1)
        for _ in range(3):
            server.restart()
        wait_until(lambda: not server.stats()["finishers"], "the finishers to end")
        (tmp_path / "go").touch()
        assert [client.read_reply().body for _ in range(2)] == [b"upstream"] * 2
    assert server.stats()["requests"]["total"] == 2


def test_idle_connections_survive_without_a_finisher(serve, site):
    server = serve(site)
    clients = [server.connect() for _ in range(2000)]
    for client in clients[::2]:
        client.get("/")
    wait_until(lambda: server.stats()["connections"]["open"] > len(clients), "the silent ones to be accepted")
    for _ in range(3):
        server.restart()
    wait_until(lambda: not descendants(server.pid), "no finisher")
    assert server.stats()["connections"]["idle"] >= len(clients)
    assert all(client.get("/").body == b"home" for client in clients)


def test_a_connection_that_wakes_during_a_restart_still_sees_its_close(serve, site):
    (site / "large").write_bytes(bytes(MIB))
    server = serve(site, memory="256M")
    descriptors, _ = settled(server)
    idle = [server.connect() for _ in range(3000)]
    for _ in range(5):
        waking = [idle.pop(0) for _ in range(60)]
        server.process.send_signal(signal.SIGUSR2)
        for client in waking:
            client.send(Client.encode("GET", "/large", headers={"Connection": "close"}))
            time.sleep(0.00005)
        assert all(len(client.file.read()) > MIB for client in waking)
    for client in idle:
        client.close()
    assert settled(server)[0] == descriptors


def test_the_drain_ends_a_transfer_visibly_and_counts_it(serve, streams):
    server = serve(*streams, "--drain", "1s")
    with server.connect() as client:
        # HTTP/1.0 has only the close to end a stream with, so that must be a reset.
        client.send(b"GET /events HTTP/1.0\r\n\r\n")
        client.read_head()
        server.restart()
        with pytest.raises(ConnectionResetError):
            client.file.read()
    wait_until(lambda: server.refusals()["cut_at_restart"] == 1, "the count")


def test_when_finishers_do_not_fit_the_cap_wins(serve, streams):
    server = serve(*streams, memory="16M")
    streams = []
    with Peak(server.tree_pss_bytes) as peak:
        while server.refusals()["cut_at_restart"] == 0:
            assert len(streams) < 30
            streams.append(Events(server.connect()))
            server.restart()
    streams[-1].finish()
    with pytest.raises(ConnectionError):
        for _ in range(5000):
            streams[0].step()
    assert peak.value <= 16 * MIB


def test_nothing_piles_up_across_fifty_restarts(serve, site):
    server = serve(site)
    process = pathlib.Path(f"/proc/{server.pid}")

    def state():
        descriptors, _ = settled(server)
        lines = (process / "status").read_text().splitlines()
        variables = [entry.partition(b"=")[0] for entry in (process / "environ").read_bytes().split(b"\0")]
        return descriptors, variables, [line for line in lines if line.startswith(("Name", "SigBlk", "SigIgn", "Cpus"))]

    before = state()
    for _ in range(50):
        server.restart()
    assert state() == before
    assert "Name:\theadroom" in before[2]


def test_pinned_workers_do_not_narrow_the_next_generation(serve, site):
    server = serve(site, "--pin")
    server.restart()
    masks = [os.sched_getaffinity(int(task)) for task in os.listdir(f"/proc/{server.pid}/task")]
    assert os.sched_getaffinity(server.pid) == os.sched_getaffinity(0)
    assert sum(len(mask) == 1 for mask in masks) >= server.stats()["workers"]


@pytest.mark.parametrize("seed", range(8))
def test_signals_in_any_order_leave_a_serving_daemon_or_a_clean_stop(serve, site, streams, seed):
    chance = random.Random(seed)
    server = serve(site, *streams, "--stop-timeout", "200ms")
    stream = Events(server.connect())
    signals = chance.choices([signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2], k=60)
    stops = seed % 2 == 1
    if stops:
        signals.insert(chance.randrange(10, 60), chance.choice([signal.SIGTERM, signal.SIGINT]))
    seen = set()
    for number in signals:
        server.process.send_signal(number)
        seen.update(descendants(server.pid))
        time.sleep(chance.choice([0, 0, 0.0005, 0.002, 0.005]))
    if not stops:
        stream.finish()
        assert server.get("/").body == b"home"
        assert server.generation() > 1
        server.process.terminate()
    assert server.process.wait(60) == 0
    assert not any(map(is_running, seen))


def test_no_finisher_outlives_a_killed_daemon(serve, streams):
    server = serve(*streams)
    stream = Events(server.connect())
    server.restart()
    server.restart()
    stream.finish()
    finishers = descendants(server.pid)
    server.process.kill()
    wait_until(lambda: not any(map(is_running, finishers)), "the finishers to end")
    assert finishers


def test_a_stuck_log_stops_neither_service_nor_restarts(serve, site):
    reading, writing = os.pipe()
    ports = ["--listen", f"127.0.0.1:{(port := free_port())}", "--admin", f"127.0.0.1:{(admin := free_port())}"]
    server = serve(site, *ports, "--access-log", "-", stdout=writing, stderr=writing, ready=False)
    assert b"memory" in os.read(reading, 100)
    server.use_ports(port, admin)
    for _ in range(3):
        with server.connect() as client:
            assert all(client.get("/?" + "x" * 1000).body == b"home" for _ in range(500))
        server.restart()
    assert server.stats()["dropped_log_lines"] > 1400  # All but what the pipe holds.
    assert server.stop() == 0


def test_a_crash_names_its_signal_and_route(serve):
    server = serve(program=LEDGER)
    with pytest.raises(ConnectionError):
        server.get("/crash")
    assert server.process.wait(20) == -signal.SIGSEGV
    assert "crashed with SIGSEGV in the handler of GET /crash" in server.log()

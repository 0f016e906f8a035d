"""No traffic takes Headroom past its cap, restarts it, or keeps an ordinary client out."""

import contextlib
import os
import pathlib
import shutil
import socket
import ssl
import struct
import time
import zlib

import pytest

from harness import BUILD, KIB, MIB, Background, Client, Peak, trusting_context, wait_until


def client_hello():
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        trusting_context().wrap_bio(ssl.MemoryBIO(), outgoing).do_handshake()
    return outgoing.read()


# Name: how many, whether to the TLS port, and what each sends before it falls silent.
CROWDS = {
    "idle connections": (15_000, False, Client.encode("GET", "/")),
    "unfinished heads": (5_000, False, b"GET / HTTP/1.1\r\nHost: a\r\nCookie: " + b"a" * 7 * KIB),
    "slow readers": (2_000, False, Client.encode("GET", "/big")),
    "slow uploads": (2_000, False, Client.encode("POST", "/up", headers={"Content-Length": MIB}) + bytes(20 * KIB)),
    "stalled handshakes": (2_000, True, client_hello()),
}


@contextlib.contextmanager
def crowd(server, count, tls, opening):
    members = []
    try:
        for _ in range(count):
            members.append(member := socket.socket())
            member.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * KIB)
            # A reset leaves no port waiting, so that the next crowd has enough.
            member.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            member.connect(("127.0.0.1", server.tls_port if tls else server.port))
            with contextlib.suppress(ConnectionError):
                member.sendall(opening)
        yield members
    finally:
        for member in members:
            member.close()


class Ordinary:
    """Asks for a file and for the app, in turn plainly and over TLS, each time on a new connection."""

    def __init__(self, server):
        self.server, self.asked, self.answered = server, 0, 0

    def step(self):
        path, expected = [("/", b"home"), ("/app", b"upstream")][self.asked % 2]
        self.asked += 1
        try:
            assert self.server.get(path, tls=self.asked % 4 < 2).body == expected
            self.answered += 1
        except (AssertionError, OSError) as error:
            print(f"request {self.asked} for {path}: {error!r:.200}")
        time.sleep(0.002)


@pytest.mark.parametrize("names", [[name] for name in CROWDS] + [list(CROWDS)], ids=[*CROWDS, "all in turn"])
def test_a_crowd_is_shed_while_an_ordinary_client_is_served(serve, site, https, streams, names):
    (site / "big").write_bytes(bytes(20 * MIB))
    server = serve(site, *https, *streams, memory="32M")
    ordinary = Ordinary(server)
    for _ in range(4):
        ordinary.step()
    at_rest = server.anonymous_bytes()

    def watch():
        assert server.admin("/healthz").status == 200
        assert server.generation() == 1
        time.sleep(0.05)

    for name in names:
        with Background(ordinary.step, watch), crowd(server, *CROWDS[name]):
            goal = ordinary.asked + 300
            wait_until(lambda: ordinary.asked >= goal, "the ordinary client's requests")
        wait_until(lambda: server.anonymous_bytes() < at_rest + 2 * MIB, "the memory to be returned", timeout=10)
    print(f"peak {server.peak_bytes() / MIB:.1f} MiB; {ordinary.answered} of {ordinary.asked} answered; "
          f"anonymous {at_rest / MIB:.2f} then {server.anonymous_bytes() / MIB:.2f} MiB")
    assert server.peak_bytes() <= 32 * MIB
    assert server.generation() == 1
    assert ordinary.answered >= 0.99 * ordinary.asked


def queued_in_kernel(port):
    """What the kernel holds unsent on the server's side of its connections."""
    rows = (line.split() for line in pathlib.Path("/proc/net/tcp").read_text().splitlines()[1:])
    return sum(int(row[4].partition(":")[0], 16) for row in rows if row[1].endswith(f":{port:04X}") and row[3] == "01")


def test_socket_buffers_are_bounded_and_charged(serve, site):
    (site / "big").write_bytes(bytes(20 * MIB))
    server = serve(site, memory="32M")

    def charged():
        return next(line["used_bytes"] for line in server.stats()["memory"]["accounts"] if "socket" in line["name"])

    with crowd(server, 50, *CROWDS["slow readers"][1:]):
        wait_until(lambda: charged() >= queued_in_kernel(server.port) > MIB, "the buffers to be charged")
        assert queued_in_kernel(server.port) < 50 * 200 * KIB
    with Peak(lambda: queued_in_kernel(server.port), interval=0.05) as peak, crowd(server, *CROWDS["slow readers"]):
        wait_until(lambda: server.stats()["requests"]["shed"] > 1500, "most of them to be shed")
    assert peak.value < 32 * MIB


def cpu_seconds(server):
    fields = pathlib.Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_out_of_descriptors_there_is_no_busy_loop_and_service_resumes(serve, site):
    server = serve(site, wrapper=["prlimit", "--nofile=64"])
    with crowd(server, 100, False, b"GET / HT"):
        time.sleep(3)
        assert server.admin("/healthz").status == 200
    assert server.get("/").body == b"home"
    assert cpu_seconds(server) < 0.5
    assert server.log().count("ulimit -n") == 1


def test_idle_connections_make_way_for_new_ones_at_the_limit(serve, site):
    server = serve(site, "--max-connections", "50")
    with crowd(server, 60, *CROWDS["idle connections"][1:]):
        assert server.get("/").body == b"home"
    assert server.refusals()["connections"] > 0


def test_a_client_may_be_held_to_so_many_connections(serve, site):
    server = serve(site, "--max-client-connections", "5")
    held = [server.connect() for _ in range(5)]
    assert all(client.get("/").status == 200 for client in held)
    assert server.connect().read_reply().status == 429
    with Client(socket.create_connection(("127.0.0.1", server.port), 60, ("127.0.0.9", 0))) as other:
        assert other.get("/").status == 200
    assert server.refusals()["client_connections"] == 1
    held.pop().close()

    def is_admitted():
        with contextlib.suppress(ConnectionError):
            return server.get("/").status == 200

    wait_until(is_admitted, "the closed connection's place to be free")


def test_a_client_may_be_held_to_a_rate(serve, site):
    server = serve(site, "--max-client-rate", "10")
    with server.connect() as client:
        client.send(Client.encode("GET", "/") * 30)
        assert [client.read_reply().status for _ in range(30)] == [200] * 10 + [429] * 20
        assert server.refusals()["client_rate"] == 20
        wait_until(lambda: client.get("/").status == 200, "the allowance to come back")


def test_a_full_disk_costs_the_access_log_and_one_line(serve, site):
    server = serve(site, "--access-log", "/dev/full")
    for round in 1, 2:
        assert server.get("/").body == b"home"
        wait_until(lambda: server.stats()["dropped_log_lines"] == round)
    assert server.log().count("No space left on device") == 1


def test_a_deleted_state_folder_stops_neither_service_nor_restarts(serve, site):
    server = serve(site)
    shutil.rmtree(server.state_dir)
    server.restart()
    assert server.get("/").body == b"home"


def test_a_jump_of_the_clock_is_logged_and_times_nothing_out(serve, site, tmp_path):
    shift = tmp_path / "shift"
    shift.write_bytes(bytes(400))
    server = serve(site, env={"LD_PRELOAD": str(BUILD / "tests/libshifted-clock.so"), "CLOCK_SHIFT": str(shift)})
    with server.connect() as client:
        dates = {client.get("/").headers["Date"][:16]}
        for days, direction in (800, "forward"), (0, "back"):
            os.truncate(shift, days)
            server.wait_for_log(f"the system clock jumped {direction}")
            dates.add(client.get("/").headers["Date"][:16])
    assert len(dates) == 3
    assert server.log().count("clock jumped") == 2
    assert server.stats()["uptime_seconds"] < 600


def test_when_a_spill_file_cannot_be_written_uploads_still_arrive_whole(serve, streams):
    server = serve(*streams, wrapper=["prlimit", f"--fsize={MIB // 4}"])
    content = os.urandom(3 * MIB)
    for _ in range(2):
        assert server.request("POST", "/up", content).body == b"%d %d" % (zlib.crc32(content), len(content))
    server.wait_for_log("File too large")
    assert server.log().count("File too large") == 1

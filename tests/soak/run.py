#!/usr/bin/python3
"""Runs mixed traffic against one daemon for a long time, and fails unless its memory and descriptors stay flat."""

import argparse
import pathlib
import random
import statistics
import subprocess
import sys
import tempfile
import time

E2E = pathlib.Path(__file__).resolve().parents[1] / "e2e"
sys.path.insert(0, str(E2E))

from certificates import make_certificate  # noqa: E402
from harness import KIB, MIB, Background, Client, Server, free_port, wait_until  # noqa: E402
from traffic import Download, Events, Numbers, Tunnel, Upload  # noqa: E402

PAGES = 300
CONTENT = random.randbytes(2 * MIB)


def visits(server, site):
    """Every kind of request, a good share of them abandoned or malformed."""

    def abandon(client):
        client.send(Client.encode("GET", "/large"))
        client.read_head()

    def malformed(client):
        client.send(b"GET / HTTP/1.1\r\n\r\n")
        assert client.read_reply().status == 400

    def page(client):
        path = f"/{random.randrange(PAGES)}.html"
        if random.random() < 0.05:
            (site / "draft").write_text(f"page {random.random()} " * 500)
            (site / "draft").rename(site / path[1:])
        assert client.get(path, {"Accept-Encoding": "gzip"}).status == 200

    kinds = [page] * 6 + [
        abandon,
        malformed,
        lambda client: client.get(f"/missing/{random.random()}"),
        lambda client: Download(client, "/large", CONTENT).finish(),
        lambda client: Upload(client, random.choice(["/up", "/checksum"]), CONTENT[:300 * KIB]).finish(),
        lambda client: Upload(client, "/up", CONTENT),
        lambda client: Events(client).step(),
        lambda client: Tunnel(client).step(),
        lambda _: server.stats(),
    ]

    def step():
        with server.connect(tls=random.random() < 0.5) as client:
            random.choice(kinds)(client)
        time.sleep(0.005)

    return step


def paced(step):
    return lambda: (step(), time.sleep(0.05))


def soak(server, site, numbers, seconds):
    samples = []
    with Background(visits(server, site), *map(paced, numbers.mixed(server))) as load:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(1)
            load.check()
            samples.append((server.anonymous_bytes(), server.descriptor_count()))

    fifth = len(samples) // 5
    fifths = [samples[start:start + fifth] for start in range(0, 5 * fifth, fifth)]
    memory, descriptors = ([statistics.median(row[column] for row in part) for part in fifths] for column in (0, 1))
    print(f"{server.stats()['requests']['total']} requests, {numbers.verify()} of them numbered and none lost")
    print("anonymous MiB, by fifths:", *(f"{value / MIB:.2f}" for value in memory))
    print("descriptors, by fifths:  ", *descriptors)
    # The first fifth fills the caches.
    assert memory[-1] < memory[1] + MIB / 4 and descriptors[-1] <= descriptors[1] + 4 and server.generation() == 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    seconds = parser.parse_args().minutes * 60

    with tempfile.TemporaryDirectory() as name:
        folder, port = pathlib.Path(name), free_port()
        (site := folder / "site").mkdir()
        (site / "large").write_bytes(CONTENT)
        for number in range(PAGES):
            (site / f"{number}.html").write_text(f"page {number} " * 500)
        certificate, key = make_certificate(folder / "keys")
        numbers = Numbers(folder / "ledger")
        arguments = [site, "--proxy", f"127.0.0.1:{port}", "--tls-listen", "127.0.0.1:0", "--cert", certificate,
                     "--key", key, "--ledger", numbers.ledger, "--access-log", "/dev/null"]
        upstream = subprocess.Popen([sys.executable, E2E / "apps/streams.py", str(port)])
        server = Server(folder / "server", arguments, program="test-app-ledger", memory="32M")
        try:
            server.await_ready()
            wait_until(lambda: server.get("/app").status == 200, "the upstream")
            soak(server, site, numbers, seconds)
        finally:
            server.kill()
            upstream.kill()


if __name__ == "__main__":
    main()

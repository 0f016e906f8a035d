"""Clients for tests that run across restarts. Each makes a step for harness.Background, and never retries."""

import itertools
import random
import time
import zlib

import h2client
from harness import KIB, Client


class Numbers:
    """Posts each number once to test-app-ledger, and checks that its ledger has each exactly once."""

    def __init__(self, ledger):
        self.ledger = ledger
        self.counter = itertools.count()

    def take(self, count):
        return [b"%d" % next(self.counter) for _ in range(count)]

    def over_http1(self, server, tls=False, depth=1, reconnects=False, pause=0.002, path="/number"):
        client = None

        def step():
            nonlocal client
            client = client or server.connect(tls)
            numbers = self.take(depth)
            client.send(b"".join(Client.encode("POST", path, number) for number in numbers))
            replies = [client.read_reply() for _ in numbers]
            assert [(reply.status, reply.body) for reply in replies] == [(200, number) for number in numbers]
            if reconnects or replies[-1].headers["Connection"] == "close":
                client.close()
                client = None
            time.sleep(random.uniform(0, pause))

        return step

    def over_http2(self, server):
        client = h2client.Client(server.tls_port)

        def step():
            numbers = self.take(8)
            replies = client.requests([("POST", "/number", number) for number in numbers])
            assert [(reply.status, reply.body) for reply in replies] == [(200, number) for number in numbers]

        return step

    def mixed(self, server):
        ways = [{}, {}, {"depth": 16}, {"reconnects": True}, {"path": "/blocking/number"}]
        steps = [self.over_http1(server, tls, **way) for way in ways for tls in (False, True)]
        return [*steps, self.over_http2(server)]

    def verify(self):
        """Returns how many there were."""
        count = next(self.counter)
        assert sorted(map(int, self.ledger.read_text().split())) == list(range(count))
        return count


class Download:
    def __init__(self, client, path, content):
        self.client, self.content, self.done = client, content, 0
        client.send(Client.encode("GET", path))
        assert client.read_head().status == 200

    def step(self, size=32 * KIB):
        size = min(size, len(self.content) - self.done)
        assert self.client.read_exactly(size) == self.content[self.done:self.done + size]
        self.done += size

    def finish(self):
        self.step(len(self.content))


class Upload:
    def __init__(self, client, path, content):
        self.client, self.content, self.done = client, content, 0
        client.send(Client.encode("POST", path, headers={"Content-Length": len(content)}))
        self.step()

    def step(self):
        size = min(8 * KIB, len(self.content) - self.done - 1)
        self.client.send(self.content[self.done:self.done + size])
        self.done += size

    def finish(self):
        self.client.send(self.content[self.done:])
        assert self.client.read_reply().body == b"%d %d" % (zlib.crc32(self.content), len(self.content))


class Events:
    def __init__(self, client):
        self.client, self.count, self.pending = client, 0, b""
        client.send(Client.encode("GET", "/events"))
        assert client.read_head().status == 200

    def step(self):
        *events, self.pending = (self.pending + self.client.read_chunk()).split(b"\n\n")
        assert events == [b"data: %d" % (self.count + index) for index in range(len(events))]
        self.count += len(events)

    def finish(self):
        goal = self.count + 10
        while self.count < goal:
            self.step()


class Tunnel:
    def __init__(self, client):
        self.client = client
        assert client.get("/socket", {"Connection": "Upgrade", "Upgrade": "websocket"}).status == 101

    def step(self):
        message = random.randbytes(3000)
        self.client.send(message)
        assert self.client.read_exactly(len(message)) == message

    finish = step


def slowly(transfer):
    def step():
        transfer.step()
        time.sleep(0.02)

    return step

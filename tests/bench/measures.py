"""The ways in which a running server is measured. Each returns one sample: figures by name."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import json
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import clients
from clients import Request, Tally
from servers import BenchError, Server

Sample = dict[str, float]
MIB = 1024 * 1024
PERF_EVENTS = ("instructions", "cache-misses")
# Long enough for every server to put away the connections that have gone quiet.
SETTLE_SECONDS = 1.5


class Measure(Protocol):
    def check(self, server: Server) -> None:
        """Raises BenchError unless the server gives the right bytes. This also warms its caches."""

    def sample(self, server: Server, seconds: int) -> Sample:
        """Measures once."""


@functools.cache
def perf_can_count() -> bool:
    if not shutil.which("perf"):
        return False
    trial = subprocess.run(["perf", "stat", "-x,", "-e", ",".join(PERF_EVENTS), "true"], capture_output=True, text=True)
    return trial.returncode == 0 and "<not " not in trial.stderr


@contextlib.contextmanager
def perf_counts(server: Server) -> Iterator[Sample]:
    """The sample is filled in on leaving. It stays empty where the processor's counters are not to be had."""
    counts: Sample = {}
    if not perf_can_count():
        yield counts
        return
    command = ["perf", "stat", "-x,", "-e", ",".join(PERF_EVENTS), "-p", ",".join(map(str, server.processes()))]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as perf:
        time.sleep(0.1)  # It gives no sign of having attached.
        try:
            yield counts
        finally:
            perf.send_signal(signal.SIGINT)
        for row in (line.split(",") for line in perf.stderr):
            if row[0].isdigit():
                counts[row[2].split(":")[0]] = int(row[0])


def under_load(server: Server, load: Callable[[], Tally]) -> Sample:
    with perf_counts(server) as counts, concurrent.futures.ThreadPoolExecutor(1) as pool:
        cpu_before, memory = server.cpu_seconds(), 0
        running = pool.submit(load)
        while concurrent.futures.wait([running], timeout=0.3).not_done:
            memory = max(memory, server.anonymous_bytes())
        cpu, tally = server.cpu_seconds() - cpu_before, running.result()
    if tally.requests == 0:
        raise BenchError("no request was answered")
    return {
        "cpu_us": cpu / tally.requests * 1e6,
        "per_second": tally.requests / tally.seconds,
        "p99_ms": tally.p99_seconds * 1000,
        "memory_mib": memory / MIB,
        **{event: count / tally.requests for event, count in counts.items()},
    }


def file_at(server: Server, path: str) -> bytes:
    """What a path must yield. /app/ and the numbered routes lead to the same folder as / does."""
    first, _, rest = path[1:].partition("/")
    return (server.setup.site / (rest if first == "app" or server.setup.routes else path[1:])).read_bytes()


def small_file(server: Server) -> tuple[str, bytes]:
    path = "/app/1k.bin" if server.setup.upstream else "/1k.bin"
    return path, file_at(server, path)


@dataclass(frozen=True)
class Load:
    """Requests as fast as the server answers them."""

    request: Request
    expect: Callable[[Server, str], bytes | None] = file_at  # None where each server has its own words.
    connections: int = 64
    depth: int = 1
    http2: bool = False
    idle: int = 0  # Other connections that are open meanwhile.

    def request_for(self, server: Server) -> Request:
        if self.request.status != 304:
            return self.request
        fields, _ = clients.fetch(server, Request(self.request.paths), self.request.paths[0])
        return dataclasses.replace(self.request, headers={"If-None-Match": fields["ETag"]})

    def check(self, server: Server) -> None:
        request = self.request_for(server)
        for path in request.paths[:: len(request.paths) // 1000 + 1]:
            _, body = clients.fetch(server, request, path)
            if self.expect(server, path) not in (None, body):
                raise BenchError(f"{path} came back with the wrong bytes")

    def sample(self, server: Server, seconds: int) -> Sample:
        request = self.request_for(server)
        if server.setup.certificate:
            load = functools.partial(clients.run_h2load, server, request, seconds, self.connections, self.http2)
            return under_load(server, load)
        with contextlib.ExitStack() as stack:
            if self.idle:
                stack.enter_context(clients.idle_connections(server, self.idle, *small_file(server)))
            return under_load(server, lambda: clients.run_wrk(server, request, seconds, self.connections, self.depth))


class SmallFileCheck:
    def check(self, server: Server) -> None:
        Load(Request([small_file(server)[0]])).check(server)


class WebSocketEcho(SmallFileCheck):
    def sample(self, server: Server, seconds: int) -> Sample:
        return under_load(server, lambda: clients.run_websockets(server, seconds, 64))


@dataclass(frozen=True)
class Idle(SmallFileCheck):
    """Memory with so many quiet connections."""

    connections: int

    def sample(self, server: Server, seconds: int) -> Sample:
        before = server.anonymous_bytes()
        with clients.idle_connections(server, self.connections, *small_file(server)):
            time.sleep(SETTLE_SECONDS if self.connections else 0.2)
            memory = server.anonymous_bytes()
        each = {"connection_bytes": (memory - before) / self.connections} if self.connections else {}
        return {"memory_mib": memory / MIB, **each}


@dataclass(frozen=True)
class Restart(SmallFileCheck):
    """The longest wait across a restart, with so many quiet connections."""

    connections: int

    def sample(self, server: Server, seconds: int) -> Sample:
        signal_number = signal.SIGHUP if server.name == "h2o" else signal.SIGUSR2
        with clients.idle_connections(server, self.connections, *small_file(server)):
            time.sleep(SETTLE_SECONDS / 2)
            before = self.generation(server)
            longest, lost = clients.longest_wait(server, signal_number, *small_file(server))
            if self.generation(server) == before:
                raise BenchError("it did not restart")
        return {"wait_ms": longest * 1000, "lost": lost}

    @staticmethod
    def generation(server: Server) -> object:
        if server.name != "headroom":
            return server.processes()
        return json.loads(clients.fetch(server, Request([], to_spare_port=True), "/stats")[1])["generation"]

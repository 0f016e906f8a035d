"""The workloads, and the files that they serve."""

import dataclasses
import functools
import gzip
import random
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from clients import Request
from measures import Idle, Load, Measure, Restart, WebSocketEcho, file_at
from servers import HOST, BenchError, Setup

PYTHON_DOCS = Path("/usr/share/doc/python3.11/html")
GZIP = {"Accept-Encoding": "gzip"}
BROWSER = {
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0 Safari/537.36",
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Accept-Language": "en-GB,en;q=0.9",
    "Cookie": "; ".join(f"setting{number}={'v' * 40}" for number in range(8)),
    "Referer": "http://example.org/articles/index.html",
    "Sec-Ch-Ua": '"Not/A)Brand";v="8", "Chromium";v="126"',
    "Sec-Ch-Ua-Mobile": "?0",
    "Sec-Ch-Ua-Platform": '"Linux"',
    "Sec-Fetch-Dest": "document",
    "Sec-Fetch-Mode": "navigate",
    "Sec-Fetch-Site": "same-origin",
    "Upgrade-Insecure-Requests": "1",
}

FAST_FILE_SERVERS = ("headroom", "nginx", "h2o", "lighttpd")
FILE_SERVERS = (*FAST_FILE_SERVERS, "caddy")
PROXIES = (*FILE_SERVERS, "haproxy")


class Stage:
    """The files and the upstream that workloads share. What is slow to make is made when first wanted."""

    def __init__(self, folder: Path, programs: Path) -> None:
        self.folder = folder
        self.upstream_port = 0
        self.plain = Setup(folder / "site", programs)
        self.plain.site.mkdir()
        seeded = random.Random(1)
        for name, size in {"1k": 1024, "64k": 64 << 10, "1m": 1 << 20, "10m": 10 << 20}.items():
            (self.plain.site / f"{name}.bin").write_bytes(seeded.randbytes(size))
        (self.plain.site / "page.html").write_bytes((self.docs() / "library/functions.html").read_bytes()[: 64 << 10])

    def setup(self, **changes: object) -> Setup:
        return dataclasses.replace(self.plain, **changes)

    def proxy(self, **changes: object) -> Setup:
        return self.setup(upstream=self.upstream_port, **changes)

    def with_floor(self, body: bytes, fields: str = "", depth: int = 1, **changes: object) -> Setup:
        head = (
            'HTTP/1.1 200 OK\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\nETag: "0123456789abcdef"\r\n'
            f"Content-Type: application/octet-stream\r\n{fields}Content-Length: {len(body)}\r\n\r\n"
        )
        return self.setup(reply=(head.encode() + body) * depth, **changes)

    def read(self, name: str) -> bytes:
        return (self.plain.site / name).read_bytes()

    @staticmethod
    def docs() -> Path:
        if not PYTHON_DOCS.is_dir():
            raise BenchError("the Debian package python3.11-doc is not installed")
        return PYTHON_DOCS

    @functools.cached_property
    def secure(self) -> Setup:
        chain, key = self.folder / "chain.pem", self.folder / "key.pem"
        command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-subj", "/CN=localhost", "-addext", f"subjectAltName=IP:{HOST}", "-out", chain, "-keyout", key]
        subprocess.run(command, check=True, capture_output=True)
        return self.setup(certificate=(chain, key))

    def many_files(self, count: int) -> list[str]:
        """Files of 1 KB, a thousand to a folder."""
        paths = [f"/many/{number // 1000}/{number}.bin" for number in range(count)]
        for path in paths:
            file = self.plain.site / path[1:]
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(path.encode().ljust(1024))
        return paths


@dataclass(frozen=True)
class Work:
    name: str
    title: str
    servers: tuple[str, ...]
    prepare: Callable[[Stage], tuple[Setup, Measure]]
    target: float | None = None  # The least that the best peer's figure divided by Headroom's should be.
    figure: str = "cpu_us"

    @property
    def needs_fresh_server(self) -> bool:
        return self.figure != "cpu_us"


def get(path: str, **details: object) -> Load:
    return Load(Request([path], **details))


def pipelined(stage: Stage) -> tuple[Setup, Measure]:
    return stage.with_floor(stage.read("1k.bin"), depth=16), Load(Request(["/1k.bin"]), depth=16)


def gzip_page(stage: Stage) -> tuple[Setup, Measure]:
    setup = stage.with_floor(gzip.compress(stage.read("page.html"), 6), "Content-Encoding: gzip\r\n")
    return setup, get("/page.html", headers=GZIP, encoding="gzip")


def python_docs(stage: Stage) -> tuple[Setup, Measure]:
    pages = sorted(f"/{page.relative_to(stage.docs())}" for page in stage.docs().rglob("*.html"))
    return stage.setup(site=stage.docs(), memory="32M"), Load(Request(pages, GZIP, encoding="gzip"))


def large_file(name: str, connections: int) -> Callable[[Stage], tuple[Setup, Measure]]:
    return lambda stage: (stage.setup(large_files=True), Load(Request([name]), connections=connections))


def app_route(program: str, path: str, body: bytes) -> Callable[[Stage], tuple[Setup, Measure]]:
    return lambda stage: (stage.with_floor(body, program=program), Load(Request([path]), lambda *_: body))


def routes(count: int) -> Callable[[Stage], tuple[Setup, Measure]]:
    return lambda stage: (stage.setup(routes=count), Load(Request([f"/r{number}/1k.bin" for number in range(count)])))


def many_files(count: int) -> Callable[[Stage], tuple[Setup, Measure]]:
    return lambda stage: (stage.setup(many_files=True), Load(Request(stage.many_files(count))))


def stats(idle: int) -> Callable[[Stage], tuple[Setup, Measure]]:
    load = Load(Request(["/stats"], to_spare_port=True), lambda *_: None, connections=1, idle=idle)
    return lambda stage: (stage.plain, load)


def restart(idle: int) -> Callable[[Stage], tuple[Setup, Measure]]:
    return lambda stage: (stage.proxy(reloads=True, memory="48M"), Restart(idle))


SMALL = get("/1k.bin")
CLOSING = get("/1k.bin", headers={"Connection": "close"})
BUSY = Load(Request(["/1k.bin"]), connections=1000)
HTTP2 = Load(Request(["/1k.bin"]), connections=16, http2=True)
PROXIED_LARGE = Load(Request(["/app/1m.bin"]), connections=16)
UNMODIFIED = Load(Request(["/1k.bin"], status=304), lambda *_: b"")
MISSING = Load(Request(["/missing-%d.png"], status=404), lambda *_: None)
RANGE = Load(Request(["/10m.bin"], {"Range": "bytes=4096-8191"}, status=206), lambda *at: file_at(*at)[4096:8192])
UPLOAD = Load(Request(["/app/upload"], upload_bytes=1 << 20), lambda *_: b"1048576", connections=16)
JSON_BODY = b'{"message":"Hello, World!"}'
ALONE, WITH_FLOOR = ("headroom",), ("headroom", "floor")
RELOADERS = ("headroom", "h2o", "haproxy")

WORKS = [
    Work("rest", "Memory at rest", FILE_SERVERS, lambda stage: (stage.plain, Idle(0)), figure="memory_mib"),
    Work("idle", "5,000 idle connections", PROXIES, lambda stage: (stage.proxy(), Idle(5000)), 3, "memory_mib"),
    Work("busy", "1,000 busy connections", FILE_SERVERS, lambda stage: (stage.plain, BUSY), 2, "memory_mib"),
    Work("1k", "1 KB file", (*FILE_SERVERS, "floor"), lambda s: (s.with_floor(s.read("1k.bin")), SMALL), 1.1),
    Work("pipelined", "1 KB, pipelined 16 deep", (*FILE_SERVERS, "floor"), pipelined, 5),
    Work("gzip", "64 KB page, gzip", (*FILE_SERVERS, "floor"), gzip_page, 1.25),
    Work("64k", "64 KB file", FILE_SERVERS, large_file("/64k.bin", 64), 1),
    Work("10m", "10 MB file", FILE_SERVERS, large_file("/10m.bin", 4), 1),
    Work("docs", "Python's docs, gzip, in 32M", FILE_SERVERS, python_docs, 1.25),
    Work("connect", "A connection for each request", FILE_SERVERS, lambda stage: (stage.plain, CLOSING), 1),
    Work("connect-tls", "A TLS connection for each request", FILE_SERVERS, lambda stage: (stage.secure, CLOSING), 1),
    Work("tls", "1 KB over TLS", FILE_SERVERS, lambda stage: (stage.secure, SMALL), 1.15),
    Work("http2", "1 KB over HTTP/2", FILE_SERVERS, lambda stage: (stage.secure, HTTP2), 1),
    Work("proxy", "Proxy, 1 KB", (*PROXIES, "floor"), lambda stage: (stage.proxy(), get("/app/1k.bin")), 1.35),
    Work("proxy-1m", "Proxy, 1 MB", PROXIES, lambda stage: (stage.proxy(), PROXIED_LARGE), 1),
    Work("websocket", "Proxy, WebSocket echo", PROXIES, lambda stage: (stage.proxy(), WebSocketEcho()), 1),
    Work("upload", "Proxy, 1 MB upload", (*FAST_FILE_SERVERS, "haproxy"), lambda stage: (stage.proxy(), UPLOAD)),
    Work("304", "304 Not Modified", FAST_FILE_SERVERS, lambda stage: (stage.plain, UNMODIFIED)),
    Work("range", "4 KB range of 10 MB", FAST_FILE_SERVERS, lambda stage: (stage.plain, RANGE)),
    Work("404", "404, a new name each time", FAST_FILE_SERVERS, lambda stage: (stage.plain, MISSING)),
    Work("browser", "A browser's fields", FAST_FILE_SERVERS, lambda s: (s.plain, get("/1k.bin", headers=BROWSER))),
    Work("log", "With an access log", FAST_FILE_SERVERS, lambda stage: (stage.setup(access_log=True), SMALL)),
    Work("routes-100", "100 routes", ALONE, routes(100)),
    Work("routes-1000", "1,000 routes", FAST_FILE_SERVERS, routes(1000)),
    Work("files-10000", "10,000 files", ALONE, many_files(10_000)),
    # lighttpd keeps each file open for a while, and runs out of descriptors.
    Work("files-100000", "100,000 files", ("headroom", "nginx", "h2o"), many_files(100_000)),
    Work("stats-1000", "/stats, 1,000 connections", ALONE, stats(1000)),
    Work("stats-10000", "/stats, 10,000 connections", ALONE, stats(10_000)),
    Work("app-plain", "C++ route, text", WITH_FLOOR, app_route("example-leaky", "/", b"ok"), 1 / 1.2),
    Work("app-json", "C++ route, JSON", WITH_FLOOR, app_route("test-app-bench", "/json", JSON_BODY), 1 / 1.2),
    Work("restart-100", "Restart, 100 idle connections", RELOADERS, restart(100), 1, "wait_ms"),
    Work("restart-10000", "Restart, 10,000 idle connections", RELOADERS, restart(10_000), 1, "wait_ms"),
]

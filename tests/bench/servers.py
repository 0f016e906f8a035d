"""How each server is configured and started. The peers are tuned for one core; Headroom keeps its defaults."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

HOST = "127.0.0.1"
CONNECTIONS_MAX = 16384


class BenchError(Exception):
    """A server did not start, or did not answer as it should."""


@dataclass(frozen=True)
class Setup:
    """What a workload asks of every server."""

    site: Path
    programs: Path
    upstream: int | None = None  # The port behind /app/.
    certificate: tuple[Path, Path] | None = None
    access_log: bool = False
    routes: int = 0  # The site is also at /r0/, /r1/ and so on.
    memory: str | None = None  # Headroom's cap.
    program: str = "headroom"
    large_files: bool = False  # nginx is faster with sendfile for these, and without it for small ones.
    many_files: bool = False  # Too many for nginx's cache of open files to help.
    reloads: bool = False  # Run under the master process that a lossless reload needs.
    reply: bytes = b""  # What the floor sends.


@dataclass(frozen=True)
class Place:
    """What one running server has to itself."""

    folder: Path
    port: int
    spare_port: int

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text)
        return str(self.folder / name)


def headroom(setup: Setup, place: Place) -> list[str]:
    command = [str(setup.programs / setup.program), "serve", "--state-dir", str(place.folder / "state")]
    command += ["--admin", f"{HOST}:{place.spare_port}"]
    if setup.routes:
        routes = (f'[[route]]\npath = "/r{number}"\nroot = "{setup.site}"\n' for number in range(setup.routes))
        command += ["--config", place.write("headroom.toml", "".join(routes))]
    elif setup.upstream:
        command += ["--proxy", f"http://{HOST}:{setup.upstream}"]
    elif setup.program == "headroom":
        command += [str(setup.site)]
    if setup.certificate:
        command += ["--listen", f"{HOST}:0", "--tls-listen", f"{HOST}:{place.port}"]
        command += ["--cert", str(setup.certificate[0]), "--key", str(setup.certificate[1])]
    else:
        command += ["--listen", f"{HOST}:{place.port}"]
    if setup.access_log:
        command += ["--access-log", str(place.folder / "access.log")]
    return command + (["--memory", setup.memory] if setup.memory else [])


def nginx(setup: Setup, place: Place) -> list[str]:
    server = [f"listen {HOST}:{place.port} backlog=4096{' ssl http2' if setup.certificate else ''}"]
    server += [f"root {setup.site}", "log_not_found off", "client_max_body_size 0"]
    if setup.certificate:
        server += [f"ssl_certificate {setup.certificate[0]}", f"ssl_certificate_key {setup.certificate[1]}"]
        server += ["ssl_protocols TLSv1.2 TLSv1.3"]
    http = [f"{kind}_temp_path {place.folder}" for kind in ("client_body", "fastcgi", "proxy", "scgi", "uwsgi")]
    http += ["include /etc/nginx/mime.types", "gzip on"]
    http += [] if setup.many_files else ["open_file_cache max=4096 inactive=60s"]
    http += ["keepalive_requests 100000000", "keepalive_timeout 300s"]
    http += [f"access_log {place.folder}/access.log combined buffer=64k" if setup.access_log else "access_log off"]
    http += ["sendfile on", "tcp_nopush on"] if setup.large_files else []
    locations = "".join(f"location /r{number}/ {{ alias {setup.site}/; }}\n" for number in range(setup.routes))
    upstream = ""
    if setup.upstream:
        upstream = f"upstream app {{ server {HOST}:{setup.upstream}; keepalive 128; keepalive_requests 100000000; }}"
        server += ["proxy_http_version 1.1"]
        locations += """
            location /app/ { proxy_pass http://app; proxy_set_header Connection ""; }
            location = /app/socket {
              proxy_pass http://app; proxy_set_header Connection upgrade; proxy_set_header Upgrade $http_upgrade;
            }"""
    text = f"""
        daemon off; pid {place.folder}/pid; worker_processes 1;
        events {{ worker_connections {CONNECTIONS_MAX}; }}
        http {{ {"; ".join(http)}; {upstream} server {{ {"; ".join(server)}; {locations} }} }}"""
    return ["nginx", "-e", "stderr", "-c", place.write("nginx.conf", text)]


def h2o(setup: Setup, place: Place) -> list[str]:
    listen = f"host: {HOST}, port: {place.port}"
    if setup.certificate:
        chain, key = setup.certificate
        listen += f", ssl: {{certificate-file: {chain}, key-file: {key}, ocsp-update-interval: 0}}"
    lines = [f"listen: {{{listen}}}", "num-threads: 1", f"max-connections: {CONNECTIONS_MAX}"]
    lines += ["http1-request-timeout: 300", "proxy.timeout.keepalive: 60000", "proxy.websocket: ON"]
    lines += [f"access-log: {place.folder}/access.log"] if setup.access_log else []
    lines += ["hosts:", "  default:", "    paths:", f"      /: {{file.dir: {setup.site}, compress: [gzip]}}"]
    lines += [f"      /r{number}/: {{file.dir: {setup.site}}}" for number in range(setup.routes)]
    if setup.upstream:
        lines += [f'      /app/: {{proxy.reverse.url: "http://{HOST}:{setup.upstream}/app/"}}']
    return ["h2o", "-m", "master" if setup.reloads else "worker", "-c", place.write("h2o.conf", "\n".join(lines))]


def lighttpd(setup: Setup, place: Place) -> list[str]:
    lines = [f'server.bind = "{HOST}"', f"server.port = {place.port}", f'server.document-root = "{setup.site}"']
    lines += ["server.max-fds = 20000", "server.max-connections = 10000", "server.listen-backlog = 4096"]
    lines += ["server.max-keep-alive-requests = 65535", "server.max-keep-alive-idle = 300"]
    lines += ['mimetype.assign = (".html" => "text/html", "" => "application/octet-stream")']
    lines += ['server.modules = ("mod_deflate")', 'deflate.mimetypes = ("text/")']
    lines += ['deflate.allowed-encodings = ("gzip")', f'deflate.cache-dir = "{place.folder}"']
    if setup.certificate:
        lines += ['server.modules += ("mod_openssl")', 'ssl.engine = "enable"']
        lines += [f'ssl.pemfile = "{setup.certificate[0]}"', f'ssl.privkey = "{setup.certificate[1]}"']
    if setup.upstream:
        lines += ['server.modules += ("mod_proxy")', 'proxy.header = ("upgrade" => "enable")']
        lines += [f'proxy.server = ("/app/" => (("host" => "{HOST}", "port" => {setup.upstream})))']
    if setup.access_log:
        lines += ['server.modules += ("mod_accesslog")', f'accesslog.filename = "{place.folder}/access.log"']
    if setup.routes:
        aliases = ", ".join(f'"/r{number}/" => "{setup.site}/"' for number in range(setup.routes))
        lines += ['server.modules += ("mod_alias")', f"alias.url = ({aliases})"]
    return ["lighttpd", "-D", "-f", place.write("lighttpd.conf", "\n".join(lines) + "\n")]


def haproxy(setup: Setup, place: Place) -> list[str]:
    # It reserves two descriptors for each connection, which idle ones do not use.
    lines = ["global", "nbthread 1", "no strict-limits", f"maxconn {11000 if setup.reloads else 9900}"]
    lines += ["listen app", "mode http", f"bind {HOST}:{place.port}", f"server app {HOST}:{setup.upstream}"]
    lines += ["http-reuse always", "timeout connect 5s", "timeout client 300s", "timeout server 300s"]
    lines += ["option idle-close-on-response"] if setup.reloads else []
    master = ["-W"] if setup.reloads else []
    return ["haproxy", *master, "-db", "-f", place.write("haproxy.cfg", "\n".join(lines) + "\n")]


def caddy(setup: Setup, place: Place) -> list[str]:
    lines = ["{", "admin off", "auto_https off", "ocsp_stapling off", f"storage file_system {place.folder}", "}"]
    lines += [f"{'https' if setup.certificate else 'http'}://:{place.port} {{", f"bind {HOST}"]
    lines += [f"root * {setup.site}", "encode gzip", "file_server"]
    lines += [f"tls {setup.certificate[0]} {setup.certificate[1]}"] if setup.certificate else []
    lines += [f"reverse_proxy /app/* {HOST}:{setup.upstream}"] if setup.upstream else []
    settings = ["GOMAXPROCS=1", f"XDG_CONFIG_HOME={place.folder}", f"XDG_DATA_HOME={place.folder}"]
    return ["env", *settings, "caddy", "run", "--config", place.write("Caddyfile", "\n".join([*lines, "}", ""]))]


def floor(setup: Setup, place: Place) -> list[str]:
    program = str(setup.programs / "bench-floor")
    if setup.upstream:
        return [program, "relay", str(place.port), str(setup.upstream)]
    (place.folder / "reply").write_bytes(setup.reply)
    return [program, "reply", str(place.port), str(place.folder / "reply")]


def upstream(setup: Setup, place: Place) -> list[str]:
    return [str(setup.programs / "bench-floor"), "upstream", str(place.port), str(setup.site)]


Recipe = Callable[[Setup, Place], list[str]]
RECIPES = {recipe.__name__: recipe for recipe in (headroom, nginx, h2o, lighttpd, haproxy, caddy, floor)}


@dataclass(frozen=True)
class Server:
    name: str
    setup: Setup
    place: Place
    pid: int

    def processes(self) -> list[int]:
        family = [self.pid]
        for pid in family:
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # The thread has ended.
                    family += map(int, children.read_text().split())
        return family

    def cpu_seconds(self) -> float:
        """User and system time. The clock's number is what clock_getcpuclockid(3) gives for a process."""
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.processes())

    def anonymous_bytes(self) -> int:
        """Pages that a master and its worker share are counted once."""
        words = [Path(f"/proc/{pid}/smaps_rollup").read_text().split() for pid in self.processes()]
        return sum(int(figures[figures.index("Pss_Anon:") + 1]) * 1024 for figures in words)


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextlib.contextmanager
def running(recipe: Recipe, setup: Setup, folder: Path, cpu: int) -> Iterator[Server]:
    """Starts a server on one core. `folder` is made for it."""
    folder.mkdir()
    folder.chmod(0o1777)  # Started by root, nginx and h2o become the user nobody.
    place = Place(folder, *free_ports(2))
    command = ["taskset", "--cpu-list", str(cpu), *recipe(setup, place)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HEADROOM_")}
    with open(folder / "output", "wb") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 30
        while not is_listening(place.port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"did not start: {(folder / 'output').read_text().strip()[-500:]}")
            time.sleep(0.01)
        yield Server(recipe.__name__, setup, place, process.pid)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

"""Starts the real binary, and reads its memory from the kernel."""

import contextlib
import dataclasses
import http.client
import json
import os
import pathlib
import random
import re
import signal
import socket
import ssl
import subprocess
import threading
import time

ROOT = pathlib.Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("E2E_BUILD", "build/release")
SANITIZED = BUILD.name in ("asan", "tsan")
KIB = 1024
MIB = 1024 * KIB
PATIENCE = float(os.environ.get("E2E_PATIENCE", 60))


def binary(name):
    return str(BUILD / "bin" / name)


def wait_until(condition, what="the condition", timeout=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value


def free_port():
    """From below the range in which the kernel picks ports, so that no other test's client takes it meanwhile."""
    while True:
        port = random.SystemRandom().randrange(10000, 32768)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def proc_bytes(pid, file, key):
    """A figure from /proc/PID/status or smaps_rollup; 0 if the process has gone."""
    with contextlib.suppress(OSError):
        if found := re.search(rf"^{key}:\s+(\d+) kB", pathlib.Path(f"/proc/{pid}/{file}").read_text(), re.M):
            return int(found[1]) * KIB
    return 0


def descendants(pid):
    children = []
    with contextlib.suppress(OSError):
        for task in list(pathlib.Path(f"/proc/{pid}/task").iterdir()):
            with contextlib.suppress(OSError):
                children += map(int, (task / "children").read_text().split())
    return children + [grandchild for child in children for grandchild in descendants(child)]


def is_running(pid):
    with contextlib.suppress(OSError):
        return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def trusting_context():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


@dataclasses.dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


class Client:
    """One HTTP/1.1 connection. It never retries or reconnects, so a lost request is an exception."""

    def __init__(self, sock):
        self.sock = sock
        self.file = sock.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.file.close()
        self.sock.close()

    @staticmethod
    def encode(method, path, body=None, headers=None):
        fields = {"Host": "localhost", **({} if body is None else {"Content-Length": len(body)}), **(headers or {})}
        lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items()), "", ""]
        return "\r\n".join(lines).encode("latin-1") + (body or b"")

    def send(self, data):
        self.sock.sendall(data)

    def read_head(self):
        line = self.file.readline()
        if not line:
            raise ConnectionError("closed without an answer")
        return Reply(int(line.split()[1]), http.client.parse_headers(self.file), b"")

    def read_exactly(self, count):
        data = self.file.read(count)
        if len(data) != count:
            raise ConnectionError(f"cut short at {len(data)} of {count} bytes")
        return data

    def read_chunk(self):
        size = self.file.readline()
        if not size:
            raise ConnectionError("cut short between chunks")
        return self.read_exactly(int(size, 16) + 2)[:-2]

    def read_reply(self, method="GET"):
        reply = self.read_head()
        if method == "HEAD" or reply.status < 200 or reply.status in (204, 304):
            return reply
        if reply.headers["Transfer-Encoding"] == "chunked":
            reply.body = b"".join(iter(self.read_chunk, b""))
        elif "Content-Length" in reply.headers:
            reply.body = self.read_exactly(int(reply.headers["Content-Length"]))
        else:
            reply.body = self.file.read()
        return reply

    def request(self, method, path, body=None, headers=None):
        self.send(self.encode(method, path, body, headers))
        return self.read_reply(method)

    def get(self, path, headers=None):
        return self.request("GET", path, headers=headers)


def connect(port, tls=False):
    sock = socket.create_connection(("127.0.0.1", port), timeout=PATIENCE)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Client(trusting_context().wrap_socket(sock, server_hostname="localhost") if tls else sock)


class Server:
    """`PROGRAM serve ARGUMENTS`. Unless the arguments or a --config say otherwise, it picks its own ports."""

    def __init__(self, folder, arguments, program="headroom", memory="48M", env=None, wrapper=(), ready=True, **popen):
        self.program = program if "/" in str(program) else binary(program)
        self.folder = folder
        self.state_dir = folder / "state"
        self.log_path = folder / "log"
        arguments = [str(argument) for argument in arguments]
        own = arguments[: arguments.index("--")] if "--" in arguments else arguments
        defaults = {"--state-dir": str(self.state_dir)}
        if "--config" not in own:
            defaults |= {"--listen": "127.0.0.1:0", "--admin": "127.0.0.1:0", "--memory": memory}
        flags = [word for flag, value in defaults.items() if flag not in own for word in (flag, value)]

        folder.mkdir(parents=True, exist_ok=True)
        with open(self.log_path, "ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "cwd": folder, **popen}
            command = [*wrapper, str(self.program), "serve", *flags, *arguments]
            self.process = subprocess.Popen(command, env={**os.environ, **(env or {})}, **options)
        self.pid = self.process.pid
        self._awaits_ready = ready
        self._ports = {}

    def await_ready(self):
        if self._awaits_ready:
            self.wait_for_log(r"ready, with")
        return self

    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, pattern, timeout=PATIENCE):
        def found():
            has_exited = self.process.poll() is not None
            match = re.search(pattern, self.log())
            assert match or not has_exited, f"exited with {self.process.returncode}:\n{self.log()[-4000:]}"
            return match

        return wait_until(found, f"{pattern!r} in the log", timeout)

    def _port(self, prefix):
        if prefix not in self._ports:
            self._ports[prefix] = int(re.search(rf"{prefix}://\S+:(\d+)", self.log())[1])
        return self._ports[prefix]

    def use_ports(self, port, admin_port):
        """For a server whose log cannot be read."""
        self._ports = {"serving http": port, "admin pages at http": admin_port}

    port = property(lambda self: self._port("serving http"))
    tls_port = property(lambda self: self._port("serving https"))
    admin_port = property(lambda self: self._port("admin pages at http"))
    url = property(lambda self: f"http://127.0.0.1:{self.port}")
    admin_url = property(lambda self: f"http://127.0.0.1:{self.admin_port}")

    def connect(self, tls=False):
        return connect(self.tls_port if tls else self.port, tls)

    def request(self, method, path, body=None, headers=None, tls=False):
        with self.connect(tls) as client:
            return client.request(method, path, body, headers)

    def get(self, path, headers=None, tls=False):
        return self.request("GET", path, headers=headers, tls=tls)

    def admin(self, path, headers=None):
        with connect(self.admin_port) as client:
            return client.get(path, headers)

    def stats(self):
        reply = self.admin("/stats")
        assert reply.status == 200, reply.body
        return reply.json()

    def refusals(self):
        return self.stats()["requests"]["refused"]

    def generation(self):
        return self.stats()["generation"]

    def restart(self, number=signal.SIGUSR2):
        """Signals the daemon, and waits for the next generation."""
        before = self.generation()
        self.process.send_signal(number)
        wait_until(lambda: self.generation() > before, "the next generation")

    def command(self, *arguments):
        """Runs `room`, `reload` or `restart` against this daemon."""
        command = [binary("headroom"), *arguments, "--state-dir", str(self.state_dir)]
        return subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE, check=False)

    def tree(self):
        return [self.pid, *descendants(self.pid)]

    def peak_bytes(self):
        """VmHWM, which starts again at each exec."""
        return proc_bytes(self.pid, "status", "VmHWM")

    def anonymous_bytes(self):
        return proc_bytes(self.pid, "smaps_rollup", "Anonymous")

    def tree_pss_bytes(self):
        return sum(proc_bytes(pid, "smaps_rollup", "Pss") for pid in self.tree())

    def descriptor_count(self):
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def stop(self):
        """Returns the exit status after SIGTERM."""
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def kill(self):
        tree = self.tree() if self.process.poll() is None else []
        self.process.kill()
        self.process.wait()
        wait_until(lambda: not any(map(is_running, tree)), "the daemon's children to end with it")


class Background:
    """Calls each step over and over on a thread of its own, for the length of a `with` block. The first exception in
    any of them is raised at its end."""

    def __init__(self, *steps):
        self.stopping = threading.Event()
        self.errors = []
        self.threads = [threading.Thread(target=self._repeat, args=(step,), daemon=True) for step in steps]

    def _repeat(self, step):
        deadline = time.monotonic() + 30 * PATIENCE
        try:
            while not self.stopping.is_set() and time.monotonic() < deadline:
                step()
        except Exception as error:
            self.errors.append(error)

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def check(self):
        if self.errors:
            raise self.errors[0]

    def __exit__(self, *_):
        self.stopping.set()
        for thread in self.threads:
            thread.join()
        self.check()


class Peak(Background):
    """The highest value that `measure` returns during a `with` block."""

    def __init__(self, measure, interval=0.005):
        self.value = 0

        def step():
            self.value = max(self.value, measure())
            time.sleep(interval)

        super().__init__(step)

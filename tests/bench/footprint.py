"""Prints the resident memory of several builds side by side: footprint.py build/amd64 build/i386"""

import contextlib
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from certificates import make_certificate  # noqa: E402
from harness import MIB, Server, proc_bytes  # noqa: E402

ROUNDS = 3
SETTLE_SECONDS = 3
KEYS = ("RssAnon", "RssFile")


@contextlib.contextmanager
def idle(server, count, tls=False):
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            assert stack.enter_context(server.connect(tls)).get("/").status == 200
        yield


@contextlib.contextmanager
def busy(server, count):
    command = ["wrk", "-t1", f"-c{count}", f"-d{SETTLE_SECONDS + 1}s", server.url]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as wrk:
        yield
    assert wrk.returncode == 0


# Whether each needs TLS, and its load.
CASES = {
    "At rest": (False, lambda server: idle(server, 1)),
    "5,000 idle connections": (False, lambda server: idle(server, 5000)),
    "1,000 busy connections": (False, lambda server: busy(server, 1000)),
    "1,000 idle TLS connections": (True, lambda server: idle(server, 1000, tls=True)),
}


def sample(build, has_tls, load):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "site").mkdir()
        (folder / "site/index.html").write_text("x" * 1024)
        arguments = [folder / "site", "--workers", 1]
        if has_tls:
            certificate, key = make_certificate(folder / "keys")
            arguments += ["--tls-listen", "127.0.0.1:0", "--cert", certificate, "--key", key]
        server = Server(folder / "server", arguments, program=Path(build).resolve() / "bin/headroom", memory="128M")
        try:
            with load(server.await_ready()):
                time.sleep(SETTLE_SECONDS)
                return [proc_bytes(server.pid, "status", key) / MIB for key in KEYS]
        finally:
            server.kill()


def main(builds):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print("| MiB |", " | ".join(f"{Path(build).name} {key}" for key in KEYS for build in builds), "|")
    for name, case in CASES.items():
        samples = [[sample(build, *case) for _ in range(ROUNDS)] for build in builds]
        medians = [statistics.median(run[index] for run in runs) for index in range(len(KEYS)) for runs in samples]
        print(f"| {name} |", " | ".join(f"{median:.2f}" for median in medians), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))

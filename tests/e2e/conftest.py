import re
import resource
import socket
import subprocess
import sys

import pytest

from certificates import make_certificate
from harness import ROOT, Server, free_port, wait_until

# Crowds of clients need more descriptors than the usual soft limit.
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


@pytest.fixture
def serve(tmp_path):
    """serve(*arguments, **options) starts a harness.Server, which ends with the test."""
    servers = []

    def start(*arguments, **options):
        servers.append(Server(tmp_path / f"server{len(servers)}", arguments, **options))
        return servers[-1].await_ready()

    yield start
    for server in servers:
        server.kill()
        print(server.log()[-6000:])
        assert not re.search(r"Sanitizer|runtime error:|finisher of generation \d+ crashed", server.log())


@pytest.fixture
def site(tmp_path):
    """A folder whose index.html says "home"."""
    folder = tmp_path / "site"
    folder.mkdir()
    (folder / "index.html").write_text("home")
    return folder


@pytest.fixture
def https(tmp_path):
    """The arguments that add a TLS listener."""
    certificate, key = make_certificate(tmp_path / "keys")
    return ["--tls-listen", "127.0.0.1:0", "--cert", certificate, "--key", key]


@pytest.fixture
def streams():
    """The arguments that proxy to apps/streams.py."""
    port = free_port()
    with subprocess.Popen([sys.executable, ROOT / "tests/e2e/apps/streams.py", str(port)]) as upstream:
        with socket.socket() as probe:
            wait_until(lambda: probe.connect_ex(("127.0.0.1", port)) == 0, "the upstream to listen")
        yield ["--proxy", f"127.0.0.1:{port}"]
        upstream.kill()

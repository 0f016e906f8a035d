import re
import resource

import pytest

from harness import Server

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

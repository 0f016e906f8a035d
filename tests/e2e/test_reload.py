"""A reload changes settings and binary, or is refused and changes nothing."""

import shutil
import signal
import socket

import pytest

from harness import MIB, Background, binary, connect, free_port, wait_until


class Configured:
    def __init__(self, serve, folder, site, **options):
        self.file, self.site, self.port = folder / "headroom.toml", site, free_port()
        self.write()
        self.server = serve("--config", self.file, **options)

    def write(self, memory="48M", listen=None, more="", route=""):
        listen = listen or [f"127.0.0.1:{self.port}"]
        self.file.write_text(f'memory = "{memory}"\nlisten = {listen}\nadmin = "127.0.0.1:0"\n{more}\n'
                             f'[[route]]\nroot = "{self.site}"\n{route}')

    def reload(self):
        result = self.server.command("reload")
        assert result.returncode == 0, result.stderr

    def refused(self):
        """Returns why."""
        generation = self.server.generation()
        result = self.server.command("reload")
        assert result.returncode != 0
        assert self.server.generation() == generation
        assert self.server.get("/").body == b"home"
        return result.stderr


@pytest.fixture
def configured(serve, tmp_path, site):
    return Configured(serve, tmp_path, site)


def steady(client):
    def step():
        assert client.get("/").body == b"home"

    return step


def test_a_reload_changes_listeners_routes_workers_and_the_cap(configured):
    server, added = configured.server, free_port()
    idle = [server.connect() for _ in range(20)]
    wait_until(lambda: server.stats()["connections"]["open"] > len(idle), "them to be accepted")
    with Background(steady(server.connect())):
        listen = [f"127.0.0.1:{configured.port}", f"127.0.0.1:{added}"]
        configured.write("64M", listen, "workers = 3", 'header = { X-Release = "2" }')
        configured.reload()
        assert connect(added).get("/").headers["X-Release"] == "2"
        assert server.stats()["memory"]["cap_bytes"] == 64 * MIB

        configured.write(listen=listen[1:], more="workers = 1")
        configured.reload()
    with pytest.raises(ConnectionRefusedError):
        connect(configured.port)
    assert all(client.get("/").body == b"home" for client in idle)


def test_a_reload_can_move_a_port_to_another_address(configured):
    configured.write(listen=[f"[::ffff:127.0.0.1]:{configured.port}", f"127.0.0.2:{configured.port}"])
    configured.reload()
    socket.create_connection(("127.0.0.2", configured.port)).close()
    assert configured.server.get("/").body == b"home"


def test_a_bad_configuration_is_refused_with_the_reason(configured):
    configured.write(more="memroy = 1")
    assert "memroy" in configured.refused()
    configured.write(more='access_log = "/no/such/folder/log"')
    assert "/no/such/folder" in configured.refused()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        free = free_port()
        configured.write(listen=[f"127.0.0.1:{free}", f"127.0.0.1:{taken.getsockname()[1]}"])
        assert "Address already in use" in configured.refused()
    socket.create_server(("127.0.0.1", free)).close()

    configured.server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: configured.server.generation() == 2, "the reload, now that the port is free")


def test_a_restart_never_reads_a_half_edited_file(configured):
    configured.file.write_text('memory = "6')
    configured.server.restart()
    assert configured.server.stats()["memory"]["cap_bytes"] == 48 * MIB
    assert configured.server.get("/").body == b"home"


def test_a_reload_reopens_the_access_log(serve, site, tmp_path):
    log = tmp_path / "access.log"
    server = serve(site, "--access-log", log)
    server.get("/?before")
    log.rename(tmp_path / "rotated.log")
    server.restart(signal.SIGHUP)
    server.get("/?after")
    wait_until(lambda: "after" in log.read_text())
    assert "before" in (tmp_path / "rotated.log").read_text()


def test_a_bad_binary_is_refused_but_restarts_still_work(serve, tmp_path, site):
    program = tmp_path / "headroom"
    shutil.copy(binary("headroom"), program)
    configured = Configured(serve, tmp_path, site, program=program)
    whole = program.read_bytes()
    for content in None, b"", whole[:MIB // 4], b"#!/bin/sh\n", open("/bin/true", "rb").read():
        program.unlink(missing_ok=True)
        if content is not None:
            program.write_bytes(content)
            program.chmod(0o755)
        assert str(program) in configured.refused()
        configured.server.restart()


def test_an_upgrade_follows_the_link_that_started_it(serve, tmp_path, site):
    link = tmp_path / "current"
    link.symlink_to(binary("headroom"))
    configured = Configured(serve, tmp_path, site, program=link)
    with configured.server.connect() as client:
        assert client.get("/leak").status == 404
        link.unlink()
        link.symlink_to(binary("example-leaky"))
        configured.reload()
        assert client.get("/leak").status == 200


def test_systemd_hears_of_readiness_reloads_and_life(serve, site, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(name := f"\0headroom-{free_port()}")
        systemd.settimeout(60)
        server = serve(site, env={"NOTIFY_SOCKET": "@" + name[1:], "WATCHDOG_USEC": "300000"})
        heard = iter(lambda: systemd.recv(100).split(b"\n")[0], None)
        assert [next(heard) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        server.process.send_signal(signal.SIGHUP)
        assert b"RELOADING=1" in heard and b"READY=1" in heard
        server.process.terminate()
        assert b"STOPPING=1" in heard


def test_a_socket_from_systemd_is_used(serve, site):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        activate = ["bash", "-c", f'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&{listener.fileno()}', "bash"]
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        server = serve(site, "--listen", address, wrapper=activate, pass_fds=[listener.fileno()])
        server.restart(signal.SIGHUP)
        assert server.get("/").body == b"home"

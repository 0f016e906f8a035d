"""The room report, the admin pages and the commands that reach a running daemon."""

import base64
import json
import os
import pathlib
import pty
import re
import shutil
import signal
import subprocess

import pytest

from harness import MIB, PATIENCE, SANITIZED, Background, binary, connect, proc_bytes, wait_until

SAMPLE_REPORT = pathlib.Path(__file__).with_name("data") / "restart-report-1.json"
TOKEN = "sixteen-or-more-characters"


def headroom(*arguments, **options):
    command = [binary("headroom"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False, **options)


def write_config(folder, text):
    path = folder / "headroom.toml"
    path.write_text(f'memory = "48M"\nlisten = ["127.0.0.1:0"]\nadmin = "127.0.0.1:0"\n{text}')
    return path


@pytest.mark.skipif(SANITIZED, reason="a sanitizer's memory is outside the budget")
def test_stats_agree_with_the_kernel_and_add_up(serve):
    server = serve(program="example-leaky")
    for _ in range(3):
        server.get(f"/leak?bytes={4 * MIB}")
        server.stats()
        memory = server.stats()["memory"]
        resident = proc_bytes(server.pid, "smaps_rollup", "Rss")
        assert memory["resident_bytes"] == pytest.approx(resident, rel=0.05)
        assert sum(account["used_bytes"] for account in memory["accounts"]) == memory["used_bytes"]
        assert memory["used_bytes"] + memory["free_bytes"] == memory["cap_bytes"] == 48 * MIB
        assert memory["live_bytes"] <= memory["mapped_bytes"] <= memory["reserved_bytes"]
        assert resident <= memory["used_bytes"]


def test_the_report_reads_the_same_everywhere(serve, site):
    server = serve(site)
    server.process.send_signal(signal.SIGUSR1)
    server.wait_for_log("Nothing has grown")
    for text in (server.admin("/room").body.decode(), server.command("room").stdout, server.log()):
        assert "Cap 48M" in text and "\x1b" not in text
        for row in ("connections", "code", "reserve", "reserved", "resident", "mapped", "live"):
            assert re.search(rf"  {row} +\d", text), row
    assert json.loads(server.command("room", "--json").stdout).keys() == server.stats().keys()


def test_purge_empties_the_cache_first(serve, site):
    def cached_bytes(stats):
        return next(each["live_bytes"] for each in stats["memory"]["accounts"] if each["name"] == "file cache")

    server = serve(site)
    paths = [f"/{number}.bin" for number in range(20)]
    for path in paths:
        (site / path[1:]).write_bytes(os.urandom(20_000))
    wait_until(lambda: all(map(server.get, paths)) and cached_bytes(server.stats()) > 300_000, "a full cache")
    assert cached_bytes(json.loads(server.command("room", "--purge", "--json").stdout)) < 50_000


def test_watch_repaints_a_terminal_in_colour(serve, site):
    server = serve(site)
    ours, theirs = pty.openpty()
    command = [binary("headroom"), "room", "--watch", "--state-dir", server.state_dir]
    with subprocess.Popen(command, stdout=theirs, env={**os.environ, "NO_COLOR": ""}) as watcher:
        os.close(theirs)
        seen = b""
        while seen.count(b"\x1b[2J") < 2:
            seen += os.read(ours, 65536)
        watcher.terminate()
    os.close(ours)
    assert b"\x1b[1mHeadroom" in seen


def test_the_admin_listener_is_read_only_and_checks_host(serve, site):
    server = serve(site, "--admin-host", "stats.example.org")
    for host in ("localhost:9180", "127.0.0.1", "[::1]:9180", "Stats.Example.org"):
        assert server.admin("/stats", {"Host": host}).status == 200
    for host in ("example.org", "localhost.example.org", "127.0.0.1.example.org"):
        assert server.admin("/stats", {"Host": host}).status == 403
    with connect(server.admin_port) as client:
        assert client.request("POST", "/restart/1", b"").status == 405
        assert client.get("/restart/1").status == 404
        assert client.request("HEAD", "/stats").status == 200
        assert client.get("/healthz").body == b"ok\n"
        assert client.get("/heap").status == 404
    assert server.get("/stats").status == 404
    assert server.generation() == 1


@pytest.mark.sanitized
def test_a_public_route_needs_the_token(serve, tmp_path):
    server = serve("--config", write_config(tmp_path, f'[[route]]\npath = "/admin"\nadmin_token = "{TOKEN}"\n'))
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    basic = {"Authorization": "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()}
    for wrong in ("", "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}{TOKEN}", "Basic Og==", "Basic !", TOKEN):
        assert server.get("/admin/stats", {"Authorization": wrong}).status == 401
    assert server.get("/admin/").headers["WWW-Authenticate"].startswith("Basic")
    assert server.get("/admin/stats", bearer).json()["pid"] == server.pid
    assert b"dashboard.js" in server.get("/admin/", basic).body
    assert server.get("/admin", basic).headers["Location"] == "/admin/"
    assert server.request("POST", "/admin/restart/1", b"", bearer).status == 405


def test_metrics_pass_promtool_and_run_on_across_a_restart(serve):
    server = serve(program="example-leaky")
    for _ in range(5):
        server.get("/leak")
    server.restart()
    server.get("/leak")
    server.get("/missing")
    metrics = server.admin("/metrics").body
    subprocess.run(["promtool", "check", "metrics"], input=metrics, check=True)
    for line in (
        "headroom_requests_total 7",
        'headroom_responses_total{class="4xx"} 1',
        'headroom_request_duration_seconds_bucket{le="+Inf"} 7',
        "headroom_restarts_total 1",
        f"headroom_memory_cap_bytes {48 * MIB}",
    ):
        assert line in metrics.decode().splitlines()


@pytest.mark.sanitized
def test_a_crowd_of_stats_requests_is_answered_or_refused(serve, site):
    server = serve(site)
    clients = [connect(server.admin_port) for _ in range(600)]
    for client in clients:
        client.send(client.encode("GET", "/stats"))
    for impatient in clients[::3]:
        impatient.close()
    statuses = {client.read_reply().status for client in clients[1::3] + clients[2::3]}
    assert 200 in statuses and statuses <= {200, 503}
    assert server.generation() == 1
    for client in clients:
        client.close()


@pytest.mark.sanitized
def test_each_command_restarts_exactly_once(serve, site):
    server = serve(site)
    with Background(server.stats):
        for generation, verb in enumerate(["restart", "reload"] * 3, start=2):
            result = server.command(verb)
            assert (result.returncode, result.stderr) == (0, "")
            assert server.generation() == generation
    assert server.stats()["restarts"]["total"] == 6


def test_a_refused_command_says_why(serve, site, tmp_path):
    config = write_config(tmp_path, f'root = "{site}"\n')
    server = serve("--config", config)
    config.write_text("memroy = 1\n")
    for arguments, reason in ((["reload"], "memroy"), (["restart", "nobody"], "nobody")):
        result = server.command(*arguments)
        assert result.returncode == 1 and reason in result.stderr
    assert server.generation() == 1


def test_commands_find_the_one_running_daemon(serve, site, tmp_path):
    home = tmp_path / ("long" * 40)
    environment = {"PATH": os.environ["PATH"], "XDG_STATE_HOME": str(home)}
    assert "no daemon is running" in headroom("room", env=environment).stderr
    first = serve(site, "--state-dir", home / "headroom/on-1")
    assert f"pid {first.pid}" in headroom("room", env=environment).stdout
    serve(site, "--state-dir", home / "headroom/on-2")
    result = headroom("restart", env=environment)
    assert result.returncode == 1 and "on-1" in result.stderr and "on-2" in result.stderr


def test_the_last_restart_can_be_read_after_the_daemon_has_stopped(serve):
    server = serve(program="example-leaky")
    assert server.command("room", "--last").returncode == 1
    wait_until(lambda: server.get(f"/leak?bytes={MIB}") and server.generation() == 2)
    assert "GET /leak" in server.stats()["conclusion"]
    server.stop()
    text = server.command("room", "--last").stdout
    assert re.search(r"Requests waited up to \d.* ms, and none was lost", text)
    assert "GET /leak has kept" in " ".join(text.split())


def test_a_stored_report_of_the_first_format_is_read(tmp_path):
    (tmp_path / "restarts").mkdir()
    shutil.copy(SAMPLE_REPORT, tmp_path / "restarts/00000001.json")
    (tmp_path / "restarts/00000002.json").touch()
    text = " ".join(headroom("room", "--last", "--state-dir", tmp_path).stdout.split())
    for part in ("The server restarted at 20", "Cap 32M", "POST /orders, 1K a request", "allocated by remember_order"):
        assert part in text

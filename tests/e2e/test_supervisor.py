"""Starting, watching and stopping apps."""

import concurrent.futures
import os
import pathlib
import re
import signal
import socket
import sys
import time

import pytest

from harness import KIB, SANITIZED, Background, Client, descendants, free_port, is_running, proc_bytes, wait_until
from puppetry import PUPPET, app_stats, await_seen, await_state, url, write_config


@pytest.fixture
def run(serve):
    """run(*flags) supervises a puppet named "app"."""
    return lambda *flags, puppet=(), memory="96M", **options: serve(
        "--app-name", "app", *flags, "--", *PUPPET, *puppet, memory=memory, **options)


@pytest.fixture
def later():
    """later(function, *arguments) returns a future."""
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        yield pool.submit


def app_pid(server):
    return server.get("/").json()["pid"]


def test_app_starts_clean(serve, tmp_path):
    (tmp_path / "app.env").write_text("FROM_FILE=1\nBOTH=file\n")
    server = serve("--app-folder", tmp_path, "--env-file", tmp_path / "app.env", "--env", "BOTH=flag {port}", "--",
                   "sleep", "{memory_mb}", memory="100M", env={"NOTIFY_SOCKET": str(tmp_path / "notify")})
    server.restart()
    server.command("reload")
    pid = wait_until(lambda: app_stats(server)["pid"])
    proc = pathlib.Path(f"/proc/{pid}")
    wait_until(lambda: (proc / "comm").read_text() == "sleep\n")

    variables = dict(each.split("=", 1) for each in (proc / "environ").read_text().split("\0")[:-1])
    assert (variables["FROM_FILE"], variables["BOTH"]) == ("1", f"flag {variables['PORT']}")
    assert not [name for name in variables if re.match("_HEADROOM|NOTIFY", name)]
    assert 40 < int(variables["GOMEMLIMIT"].removesuffix("MiB")) < 85 < int((proc / "cmdline").read_text()[6:-1]) <= 100
    assert sorted(os.listdir(proc / "fd")) == ["0", "1", "2"]
    assert re.findall(r"Sig(?:Blk|Ign):\s+(\w+)", (proc / "status").read_text()) == ["0" * 16] * 2
    assert (proc / "cwd").resolve() == tmp_path
    assert int((proc / "oom_score_adj").read_text()) > int((proc.parent / "self/oom_score_adj").read_text())


def test_app_may_listen_on_a_socket(run):
    server = run("--env", "SOCKET={socket}")
    assert server.get("/").status == 200
    assert server.stop() == 0
    assert not list(server.state_dir.glob("app-*"))


def test_requests_wait_until_the_app_really_answers(run, tmp_path, later):
    server = run("--max-queued", 2, puppet=["--version-file", tmp_path / "version"])
    replies = [later(server.request, "POST", "/", b"early") for _ in range(3)]
    assert next(concurrent.futures.as_completed(replies)).result().status == 503
    assert app_stats(server)["state"] == "starting"
    (tmp_path / "version").write_text("1")
    assert sorted(reply.result().status for reply in replies) == [200, 200, 503]


def test_output_is_logged_by_line_across_a_restart(run):
    server = run()
    server.get(url("/say", text="whole\r\nhalf \xff"))
    server.wait_for_log(r"\[app\] whole\n")
    server.restart()
    server.get(url("/say", text=" and half\x1b\n"))
    server.wait_for_log(r"\[app\] half . and half\\x1b\n")


@pytest.mark.parametrize("command, message", [
    (["no-such-program"], r'cannot run "no-such-program": No such file or directory'),
    (["sh", "-c", "echo bad syntax; exit 2"], r"exited with status 2 before it answered: bad syntax"),
    (["node", "-e", "let let"], r"before it answered: SyntaxError: "),
    (["sh", "-c", "sleep 100 &"], r"must stay in the foreground"),
])
def test_a_command_that_cannot_start_is_explained(serve, command, message):
    serve("--", *command).wait_for_log(f"did not start: .*{message}")


def test_failed_starts_back_off(serve):
    server = serve("--", "false")
    assert server.get("/").status == 503
    server.wait_for_log("Trying again in 2 s")
    assert server.log().count("did not start") <= 6
    assert app_stats(server)["state"] in ("failed", "starting")
    assert "status 1" in app_stats(server)["failure"]
    assert server.stats()["conclusion"].startswith("false has failed: it exited with status 1")


def test_an_app_on_the_wrong_port_is_explained(serve):
    port = free_port()
    server = serve("--start-timeout", "1s", "--", "env", f"PORT={port}", *PUPPET, memory="96M")
    server.wait_for_log(rf"never listened on port \d+, .* \(it listened on 127.0.0.1:{port}\)")


@pytest.mark.parametrize("host, family", [("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)])
def test_a_fixed_port_that_is_taken_is_explained(run, host, family):
    with socket.create_server((host, 0), family=family) as squatter:
        server = run("--app-port", squatter.getsockname()[1])
        server.wait_for_log(r"port \d+ is already in use")
    wait_until(lambda: server.get("/").status == 200)


@pytest.mark.sanitized
def test_a_crashed_app_is_replaced_while_requests_wait(run):
    server = run()
    first = server.get("/exit").json()["pid"]
    wait_until(lambda: not os.path.exists(f"/proc/{first}"))
    assert server.request("POST", "/", b"x").json()["pid"] != first
    server.wait_for_log('"app" exited with status 3')
    assert app_stats(server)["restarts"] == 1


def test_a_crash_is_reported_with_what_the_app_held_and_lost(run):
    server = run("--watch-interval", "50ms")
    server.get("/grow?mib=20")
    wait_until(lambda: any(each["has_grown"] for each in server.stats()["growth"]), "the growth to be seen")
    assert server.request("POST", "/die", b"").status == 502
    server.wait_for_log("exited with status 1.*ValueError: it was asked to")
    last = wait_until(lambda: app_stats(server)["last_restart"], "the report")
    assert last["had_grown"] and last["lost_requests"] >= 1


def test_a_get_that_a_dying_app_had_not_read_goes_to_the_next_copy(run):
    server = run(puppet=["--serial"])
    first = app_pid(server)
    os.kill(first, signal.SIGSTOP)
    with server.connect() as client:
        client.send(Client.encode("GET", "/"))
        wait_until(lambda: server.stats()["requests"]["total"] == 2)
        os.kill(first, signal.SIGKILL)
        assert client.read_reply().json()["pid"] != first


def test_an_app_that_ignores_its_first_request_is_asked_again(run):
    assert run(puppet=["--deaf", 1]).get("/").status == 200


def test_an_app_that_answers_nothing_is_replaced_but_a_long_poll_is_no_hang(run, later):
    server = run("--hang-timeout", "2s", "--watch-interval", "100ms")
    first = app_pid(server)
    poll = later(server.get, "/wait")
    time.sleep(2.5)
    server.get("/release")
    assert poll.result().json()["pid"] == first

    server.get("/hang")
    with server.connect() as impatient:
        impatient.send(Client.encode("GET", "/"))
        server.wait_for_log('"app" has answered nothing for 2 s')
    assert app_pid(server) != first


def test_orphans_that_ignore_sigterm_do_not_keep_the_port(serve):
    script = f"setsid {' '.join(PUPPET)} --stubborn & wait"
    server = serve("--app-name", "app", "--app-port", free_port(), "--app-stop-timeout", "300ms",
                   "--", "sh", "-c", script, memory="96M")
    first = app_pid(server)
    assert server.command("restart", "app").returncode == 0
    assert not os.path.exists(f"/proc/{first}")
    assert app_pid(server) != first


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_no_app_outlives_the_daemon(serve, ending):
    script = f"(setsid sleep 1000 &); {' '.join(PUPPET)} --stubborn; true"
    server = serve("--app-stop-timeout", "300ms", "--", "sh", "-c", script, memory="96M")
    first = app_pid(server)
    for _ in range(3):
        server.restart()
    assert app_pid(server) == first

    keeper, *tree = descendants(server.pid)[:1] + descendants(server.pid)
    assert len(tree) >= 4
    assert SANITIZED or proc_bytes(keeper, "smaps_rollup", "Anonymous") < 400 * KIB
    server.process.send_signal(ending)
    wait_until(lambda: not any(map(is_running, tree)), "the tree to end")


def test_an_app_does_not_outlive_its_keeper(serve):
    server = serve("--", "sh", "-c", f"{' '.join(PUPPET)}; true", memory="96M")
    first = app_pid(server)
    os.kill(descendants(server.pid)[0], signal.SIGKILL)
    wait_until(lambda: not os.path.exists(f"/proc/{first}/fd/0"), "the app to end")
    assert app_pid(server) != first


def test_restart_deploys_new_code_and_lets_running_requests_finish(run, tmp_path, later):
    version = tmp_path / "version"
    version.write_text("1")
    server = run(puppet=["--version-file", version])
    direct = int(server.wait_for_log(r'"app" is ready.* on 127.0.0.1:(\d+)')[1])
    running = later(server.get, "/wait")
    await_seen(server, "GET /wait")

    version.write_text("2")
    deploy = later(server.command, "restart", "app")
    await_state(server, "recycling")
    held = later(server.request, "POST", "/", b"held")
    server.restart()
    with Client(socket.create_connection(("127.0.0.1", direct))) as client:
        client.send(Client.encode("GET", "/release"))
    assert (running.result().json()["version"], held.result().json()["version"]) == ("1", "2")
    assert deploy.result().returncode == 0
    assert "no app named" in server.command("restart", "other").stderr


def test_a_recycle_ends_event_streams_cleanly_and_gives_up_on_a_stuck_request(run, later):
    server = run("--drain-timeout", "500ms")
    stuck = later(server.request, "POST", "/wait", b"x")
    await_seen(server, "POST /wait")
    with server.connect() as events:
        events.send(Client.encode("GET", "/parts?type=text/event-stream"))
        events.read_head()
        assert server.command("restart", "app").returncode == 0
        assert events.read_chunk() == b""
    assert stuck.result().status == 502
    server.wait_for_log("stopped with 1 request unfinished")


def test_stopping_does_not_wait_for_event_streams(run):
    server = run("--stop-timeout", "10m")
    with server.connect() as events:
        events.send(Client.encode("GET", "/parts?type=text/event-stream"))
        events.read_head()
        server.process.terminate()
        assert events.read_chunk() == b""
    assert server.process.wait(60) == 0


def test_with_overlap_the_old_copy_serves_until_the_new_one_answers(run, tmp_path, later):
    version = tmp_path / "version"
    version.write_text("1")
    server = run("--overlap", puppet=["--version-file", version])
    first = app_pid(server)

    version.write_text("broken")
    refused = server.command("restart", "app")
    assert refused.returncode != 0 and "this version is broken" in refused.stderr
    version.unlink()
    deploy = later(server.command, "restart", "app")
    await_state(server, "recycling")
    assert app_pid(server) == first

    (tmp_path / "draft").write_text("2")
    (tmp_path / "draft").rename(version)
    assert deploy.result().returncode == 0
    assert server.get("/").json()["version"] == "2"
    wait_until(lambda: not is_running(first))


def test_a_deploy_still_overlaps_while_the_last_copy_is_leaving(run, tmp_path, later):
    version = tmp_path / "version"
    version.write_text("1")
    server = run("--overlap", "--drain-timeout", "2s", puppet=["--version-file", version])
    later(server.get, "/wait")
    await_seen(server, "GET /wait")
    assert server.command("restart", "app").returncode == 0
    version.write_text("broken")
    assert "this version is broken" in server.command("restart", "app").stderr
    assert server.get("/").json()["version"] == "1"
    assert "The new copy did not start" in server.command("room", "--last").stdout


def test_a_new_cap_reaches_an_app_that_was_told_the_old_one(serve, tmp_path):
    apps = [{"name": "app", "command": [*PUPPET, "--deaf", "-{memory_mb}"]}]
    server = serve("--config", write_config(tmp_path / "h.toml", "96M", apps, []))
    first = app_pid(server)
    write_config(tmp_path / "h.toml", "128M", apps, [])
    assert server.command("reload").returncode == 0
    assert "-126" in pathlib.Path(f"/proc/{app_pid(server)}/cmdline").read_text() and app_pid(server) != first


@pytest.mark.parametrize("flags, hold", [([], 0), (["--overlap"], 50)], ids=["not opted in", "no room"])
def test_two_copies_do_not_run_at_once(serve, tmp_path, flags, hold):
    server = serve("--app-name", "app", *flags, "--", "flock", "-n", tmp_path / "lock", *PUPPET, "--hold", hold,
                   memory="110M")
    first = app_pid(server)
    assert server.command("restart", "app").returncode == 0
    assert app_pid(server) != first


def test_the_daemon_may_restart_at_any_moment_of_an_apps_life(run):
    server = run("--sleep-after", "40ms", "--watch-interval", "20ms")
    pids = set()

    def post():
        pids.add(server.request("POST", "/", b"x").json()["pid"])
        time.sleep(0.01 * (len(pids) % 3) ** 4)

    def deploy():
        assert server.command("restart", "app").returncode == 0
        time.sleep(0.3)

    with Background(post, deploy) as load:
        while len(pids) < 5 or server.generation() < 20:
            server.restart()
            time.sleep(0.07)
            load.check()
    await_state(server, "sleeping")
    wait_until(lambda: not descendants(server.pid), "every copy to be gone")


def test_reload_restarts_only_the_apps_that_changed(serve, tmp_path):
    def write(commands):
        apps = [{"name": name, "command": command} for name, command in commands.items()]
        return write_config(tmp_path / "headroom.toml", "150M", apps, [{"path": f"/{n}", "app": n} for n in commands])

    server = serve("--config", write({"same": PUPPET, "changed": PUPPET, "removed": PUPPET}))
    before = {name: server.get(f"/{name}").json()["pid"] for name in ("same", "changed", "removed")}
    write({"same": PUPPET, "changed": [*PUPPET, "--hold", "1"], "added": [sys.executable, *PUPPET[1:]]})
    server.restart(signal.SIGHUP)
    assert server.get("/same").json()["pid"] == before["same"]
    assert server.get("/changed").json()["pid"] != before["changed"]
    assert server.get("/added").status == 200
    assert not is_running(before["removed"]) and not is_running(before["changed"])

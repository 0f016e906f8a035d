"""Apps inside the one budget."""

import concurrent.futures
import itertools
import subprocess
import sys
import time

import pytest

from harness import MIB, SANITIZED, Background, Peak, descendants, proc_bytes, wait_until
from puppetry import APPS, PUPPET, app_stats, await_state, url, write_config

NODE = ["node", str(APPS / "growing.js")]


@pytest.fixture(scope="session")
def lisp_image(tmp_path_factory):
    """A saved image, as docs/apps.md advises."""
    image = tmp_path_factory.mktemp("lisp") / "growing.core"
    save = f'(sb-ext:save-lisp-and-die "{image}" :toplevel (function serve))'
    subprocess.run(["sbcl", "--non-interactive", "--load", APPS / "growing.lisp", "--eval", save], check=True)
    return image


def leaking_client(server, query, kib_per_second):
    """Alternates GET and POST on one connection, and never retries."""
    client = server.connect()
    numbers = itertools.count()

    def step():
        number = next(numbers)
        method, body = ("POST", b"%d" % number) if number % 2 else ("GET", None)
        began = time.monotonic()
        reply = client.request(method, f"/grow?kb=64{query}", body, {"Content-Type": "text/plain"})
        assert (reply.status, reply.body) == (200, b"got " + (body or b""))
        time.sleep(max(0, began + 64 / kib_per_second - time.monotonic()))

    return step


def recycle_under_load(server, times, mib_per_second, query=""):
    """Returns the peaks of the PSS of all processes, and of the anonymous memory of the daemon and its keeper."""
    await_state(server, "running")

    def own_bytes():
        keepers = descendants(server.pid)[:1]
        return sum(proc_bytes(pid, "smaps_rollup", "Pss_Anon") for pid in [server.pid, *keepers])

    clients = [leaking_client(server, query, mib_per_second * 1024 / 8) for _ in range(8)]
    with Peak(server.tree_pss_bytes, 0.02) as total, Peak(own_bytes, 0.05) as own, Background(*clients) as load:
        wait_until(lambda: load.check() or server.log().count(" is ready after") > times, "the recycles", timeout=300)
    return total.value, own.value


@pytest.mark.parametrize("times, mib_per_second", [(1, 40), pytest.param(5, 10, marks=pytest.mark.slow)])
@pytest.mark.parametrize("runtime", ["node", "gunicorn", "sbcl"])
def test_a_leaking_app_is_recycled_without_a_lost_request(serve, request, runtime, times, mib_per_second):
    if runtime == "sbcl":
        image = request.getfixturevalue("lisp_image")
        command = ["sbcl", "--core", image, "--dynamic-space-size", "512", "--disable-ldb"]
    elif runtime == "gunicorn":
        command = [sys.executable, "-Bm", "gunicorn", "-w", "2", "-b", "127.0.0.1:{port}", "growing:app"]
    else:
        command = NODE
    server = serve("--app-folder", APPS, "--", *command, memory="150M")
    total, own = recycle_under_load(server, times, mib_per_second)
    print(f"peak PSS {total / MIB:.1f} MiB, own anonymous memory {own / MIB:.2f} MiB")
    assert SANITIZED or (total <= 150 * MIB and own < 3 * MIB)
    assert server.log().count("because it grew") >= times and server.generation() == 1


def test_a_launcher_does_not_hide_the_leak(serve):
    server = serve("--", "sh", "-c", f"{' '.join(PUPPET)} --leak 30; true", memory="64M")
    with Peak(server.tree_pss_bytes) as peak:
        wait_until(lambda: app_stats(server)["restarts"] >= 2)
    assert SANITIZED or peak.value <= 64 * MIB
    assert server.get("/").status == 200


def test_shared_pages_are_counted_once(serve):
    server = serve("--", *PUPPET, "--hold", 40, "--forks", 4, memory="300M")
    await_state(server, "running")
    assert 40 * MIB < app_stats(server)["used_bytes"] < 65 * MIB
    server.get("/overwrite")
    wait_until(lambda: app_stats(server)["used_bytes"] > 200 * MIB)
    assert app_stats(server)["used_bytes"] < 225 * MIB
    assert app_stats(server)["enforcement"] == "sampled"


@pytest.mark.parametrize("flags, memory", [([], "32M"), (["--app-memory", "32M"], "150M")])
def test_an_app_that_is_too_big_from_the_start_gets_one_message(serve, flags, memory):
    server = serve("--app-name", "big", "--watch-interval", "50ms", *flags, "--", *PUPPET, "--hold", 40, memory=memory)
    server.wait_for_log(r'"big" needs [45]\d\S*M just to start, but .* 32M leaves it \d')
    server.restart()
    for _ in range(20):
        assert server.get("/").status == 200
        time.sleep(0.03)
    assert server.log().count("just to start") == 1
    assert app_stats(server)["restarts"] == 0


def test_restarts_back_off_when_it_is_too_big_and_grows(serve):
    server = serve("--", *PUPPET, "--hold", 40, "--leak", 60, memory="32M")
    wait_until(lambda: server.get("/").status == 503)
    server.wait_for_log("503 for GET /: .* too little memory")
    assert server.log().count("just to start") == 1
    assert app_stats(server)["restarts"] <= 6


def test_an_app_that_frees_memory_when_asked_is_not_recycled(serve):
    server = serve("--pressure-path", "/collect", "--min-free", "50%", "--", *PUPPET, memory="100M")

    def is_collected():
        server.get("/grow?mib=1")
        return "GET /collect" in server.get("/seen").json()

    wait_until(is_collected)
    wait_until(lambda: app_stats(server)["used_bytes"] < 25 * MIB)
    assert app_stats(server)["restarts"] == 0


def test_only_the_app_that_grew_is_recycled(serve, tmp_path):
    apps = [{"name": "large", "command": [*PUPPET, "--hold", "60"]},
            {"name": "limited", "command": PUPPET, "memory": "30M"}, {"name": "leaky", "command": PUPPET}]
    routes = [{"host": f"{app['name']}.test", "app": app["name"]} for app in apps]
    server = serve("--config", write_config(tmp_path / "headroom.toml", "180M", apps, routes))

    def restarts_after_growing(name):
        assert server.get("/grow?mib=1", {"Host": f"{name}.test"}).status == 200
        return [app["restarts"] for app in server.stats()["apps"]]

    await_state(server, "running")
    wait_until(lambda: restarts_after_growing("limited") == [0, 1, 0])
    server.wait_for_log('recycling "limited".* past its own threshold')
    wait_until(lambda: restarts_after_growing("leaky") == [0, 1, 1])


def test_an_app_that_dies_of_its_own_heap_limit_is_recycled_earlier(serve):
    server = serve("--", "node", "--max-old-space-size=32", "--max-semi-space-size=1", *NODE[1:], memory="400M")

    def has_died():
        time.sleep(0.01)
        # It may die in a collection between two requests, and then none fails.
        server.request("POST", "/grow?kb=512&heap", b"")
        return "from now on" in server.log().lower()

    wait_until(has_died)
    server.wait_for_log("ran into its runtime's own heap limit at .* from now on it is recycled at")
    recycle_under_load(server, 3, 20, "&heap")
    assert server.log().count("It can start again") == 1


def test_an_app_that_outlives_its_heap_and_drops_requests_is_replaced(serve):
    server = serve("--watch-interval", "50ms", "--", *PUPPET, memory="96M")
    first = server.get(url("/say", text="Heap exhausted during allocation\n")).json()["pid"]
    server.wait_for_log("Heap exhausted")
    time.sleep(0.3)  # The words alone must do nothing.
    assert server.get("/").json()["pid"] == first
    assert server.request("POST", "/raw", b"").status == 502
    server.wait_for_log("has run out of heap and is dropping requests")
    assert server.get("/").json()["pid"] != first


def test_an_idle_app_sleeps_and_wakes(serve):
    server = serve("--sleep-after", "300ms", "--", *PUPPET, memory="96M")
    assert app_stats(server)["state"] == "sleeping"
    first = server.get("/").json()["pid"]
    await_state(server, "sleeping")
    assert descendants(server.pid) == []
    assert server.request("POST", "/", b"x").json()["pid"] != first


def test_an_idle_app_sleeps_when_another_needs_the_memory(serve, tmp_path):
    apps = [{"name": "rare", "command": [*PUPPET, "--hold", "40"], "sleep_after": "1h"},
            {"name": "main", "command": PUPPET}]
    routes = [{"path": "/rare", "app": "rare"}, {"app": "main"}]
    server = serve("--config", write_config(tmp_path / "headroom.toml", "120M", apps, routes))
    server.get("/rare")
    time.sleep(1.2)  # An app is spared for a second after its last request.
    wait_until(lambda: server.get("/grow?mib=1") and app_stats(server)["state"] == "sleeping")
    assert app_stats(server, 1)["restarts"] == 0


def test_two_busy_apps_that_do_not_fit_together_take_turns(serve, tmp_path):
    apps = [{"name": name, "command": [*PUPPET, "--hold", "40"], "sleep_after": "1h"} for name in ("a", "b")]
    routes = [{"path": "/a", "app": "a"}, {"path": "/b", "app": "b"}]
    server = serve("--config", write_config(tmp_path / "headroom.toml", "110M", apps, routes))
    steps = [lambda: server.request("POST", "/a", b"x").json()] * 4
    with Peak(server.tree_pss_bytes) as peak, Background(*steps):
        await_state(server, "running")
        assert server.get("/b").status == 200
    assert SANITIZED or peak.value <= 110 * MIB


def test_ten_sleeping_node_apps_share_150m(serve, tmp_path):
    names = [f"app{number}" for number in range(10)]
    apps = [{"name": name, "command": ["env", f"GREETING={name}", *NODE], "sleep_after": "1h"} for name in names]
    routes = [{"path": f"/{name}", "app": name} for name in names]
    server = serve("--config", write_config(tmp_path / "headroom.toml", "150M", apps, routes))

    def ask(name):
        assert server.request("POST", f"/{name}?kb=4096", b"here").body.decode() == f"{name} here"

    with Peak(server.tree_pss_bytes, 0.02) as peak:
        for name in names:
            ask(name)
        with concurrent.futures.ThreadPoolExecutor(10) as pool:
            list(pool.map(ask, names))
    print(f"peak PSS {peak.value / MIB:.1f} MiB")
    assert SANITIZED or peak.value <= 150 * MIB
    assert "goes to sleep" in server.log()

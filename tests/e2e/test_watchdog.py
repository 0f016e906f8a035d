"""The cap, and the restarts that a leak causes."""

import contextlib
import os
import pathlib
import re
import time

import pytest

from harness import BUILD, MIB, Background, Client, Peak, wait_until


def leaker(server, path="/leak"):
    client = server.connect()

    def step():
        assert client.get(path).status == 200

    return step


@pytest.mark.parametrize("path, restarts", [("/leak", 100), ("/leak?with=malloc", 20), ("/leak?bytes=3000", 2)])
def test_a_fast_leak_loses_no_request_and_never_passes_the_cap(serve, path, restarts):
    server = serve(program="example-leaky", memory="32M")
    with server.connect() as first, Peak(server.peak_bytes, interval=0.001) as peak:
        assert first.get("/").body == b"ok"
        with Background(*(leaker(server, path) for _ in range(16))) as load:
            wait_until(lambda: load.check() or server.generation() > restarts, "the restarts", timeout=300)
        assert first.get("/").body == b"ok"
    stats = server.stats()
    print(f"peak {peak.value / MIB:.1f} MiB")
    assert 20 * MIB < peak.value <= 32 * MIB
    assert stats["pid"] == server.pid
    assert stats["requests"]["shed"] == 0
    assert stats["restarts"]["total"] == stats["generation"] - 1


@pytest.mark.parametrize("path", ["/leak", "/blocking/leak"])
def test_a_very_fast_leak_over_tls_loses_no_request(serve, https, path):
    server = serve(*https, program="test-app-ledger")

    def step():
        assert server.get(f"{path}?bytes={MIB // 2}", tls=True).status == 200

    with Background(*[step] * 32) as load:
        wait_until(lambda: load.check() or server.generation() > 20, "the restarts")


def test_an_allocation_larger_than_the_cap_gets_503_and_no_restart(serve):
    server = serve(program="example-leaky", memory="32M")
    with server.connect() as client:
        for _ in range(30):
            client.get("/leak")
        for size in 33 * MIB, 28 * MIB, 2**31 if BUILD.name == "i386" else 2**40:
            reply = client.get(f"/leak?bytes={size}")
            assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
            assert client.get("/").body == b"ok"
    assert server.generation() == 1


@pytest.mark.parametrize("way", ["new", "malloc"])
def test_large_leaks_lead_to_restarts_and_not_to_503_for_ever(serve, way):
    server = serve(program="example-leaky", memory="32M")
    with server.connect() as client:
        statuses = "".join(f"{client.get(f'/leak?bytes={8 * MIB}&with={way}').status} " for _ in range(30))
    assert "503 503" not in statuses
    assert server.generation() > 5


def test_memory_mapped_past_the_cap_causes_a_restart_and_no_crash(serve):
    server = serve(program="test-app-ledger", memory="24M")
    server.get(f"/map?bytes={40 * MIB}")
    server.wait_for_log("generation 2 is serving")
    assert server.get("/").body == b"ok"


def test_freed_memory_goes_back_without_a_restart(serve):
    server = serve(program="test-app-ledger", memory="32M")
    at_rest = server.anonymous_bytes()
    assert server.get(f"/burst?bytes={server.stats()['memory']['free_bytes'] - MIB}").status == 200
    assert server.peak_bytes() > 0.8 * 32 * MIB
    wait_until(lambda: server.anonymous_bytes() < at_rest + MIB, "the memory to be returned")
    assert server.generation() == 1


def test_slow_readers_of_an_apps_replies_are_load_and_cause_no_restart(serve):
    server = serve(program="test-app-ledger", memory="32M")
    readers = [server.connect() for _ in range(100)]
    for reader in readers:
        reader.send(Client.encode("GET", f"/big?bytes={MIB}"))
    for reader in readers:
        with contextlib.suppress(ConnectionError):
            assert reader.read_head().status in (200, 503)
    assert server.refusals()["memory"] > 0
    assert server.generation() == 1


def test_a_fresh_start_past_the_threshold_says_so_once_and_backs_off(serve):
    server = serve("--min-free", "14M", program="example-leaky", memory="18M")
    server.wait_for_log(r"a fresh start already uses [\d.]+M, but --memory 18M with --min-free 14M allows 4M")
    while server.generation() < 3:
        # While it backs off the heap is at its cap, where there may be no room even for the connection.
        with contextlib.suppress(ConnectionError):
            assert server.get("/leak").status in (200, 503)
    assert server.stats()["uptime_seconds"] >= 1
    assert len(re.findall("a fresh start already", server.log())) == 1


def test_options_that_would_break_the_cap_are_refused(serve, site):
    server = serve(site, env={"MALLOC_CONF": "tcache:true"}, ready=False)
    assert server.process.wait(20) != 0
    assert "tcache:false" in server.log()


def test_memory_at_rest_does_not_depend_on_the_descriptor_limit(serve, site):
    low, high = (serve(site, wrapper=["prlimit", f"--nofile={limit}"]) for limit in (256, os.sysconf("SC_OPEN_MAX")))
    assert abs(high.anonymous_bytes() - low.anonymous_bytes()) < MIB / 8


def test_one_worker_makes_two_threads_at_rest(serve, site):
    server = serve(site, "--workers", "1")
    assert server.get("/").body == b"home"
    wait_until(lambda: len(os.listdir(f"/proc/{server.pid}/task")) == 2, "the spare threads to end")


def test_at_rest_it_wakes_only_for_the_watchdogs_sample(serve, site):
    server = serve(site, "--workers", "1", "--watch-interval", "1h")
    assert server.get("/").body == b"home"

    def wakes():
        tasks = pathlib.Path(f"/proc/{server.pid}/task").glob("*/status")
        return [re.findall(r"ctxt_switches:.*", task.read_text()) for task in tasks]

    def sleeps_for_two_seconds():
        with contextlib.suppress(OSError):
            before = wakes()
            time.sleep(2)
            return wakes() == before

    wait_until(sleeps_for_two_seconds, "the process to stay asleep")


def test_the_first_requests_of_a_generation_count_as_growth(serve):
    server = serve(program="example-leaky", memory="32M")
    with server.connect() as client:
        for _ in range(40):
            client.send(Client.encode("GET", f"/leak?bytes={8 * MIB}") * 3)
            assert 200 in [client.read_reply().status for _ in range(3)]

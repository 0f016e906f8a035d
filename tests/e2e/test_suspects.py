"""Naming the route, function or library that leaks, and showing it in the dashboard."""

import os
import pathlib
import random
import subprocess
import time

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

from harness import KIB, MIB, SANITIZED, Background, binary, wait_until

APPS = pathlib.Path(__file__).with_name("apps")
RUNTIMES = {
    "node": ["node", APPS / "five_routes.js"],
    "flask": ["gunicorn", "-w", "2", "-b", "127.0.0.1:{port}", "--pythonpath", APPS, "five_routes:app"],
    "hunchentoot": ["sbcl", "--dynamic-space-size", "384", "--non-interactive", "--load", APPS / "five_routes.lisp"],
}
ROUTES = ["GET /home", "GET /users/:id", "POST /upload", "GET /search", "GET /report"]
PLUGIN = """
#include <stdlib.h>
void* volatile last;
int render_thumbnail(void) { return (last = calloc(1, 8192)) != NULL; }
"""

needs_jemalloc = pytest.mark.skipif(SANITIZED, reason="a sanitizer's build has no heap profile")


def suspects_in(report, kind):
    return [suspect for suspect in report["suspects"] if suspect["kind"] == kind]


def send_many(server, requests, times):
    with server.connect() as client:
        batch = b"".join(client.encode(*request) for request in requests) * 20
        for _ in range(times // 20):
            client.send(batch)
            assert {client.read_reply().status for _ in range(len(requests) * 20)} == {200}


@needs_jemalloc
def test_names_the_route_and_the_function_that_leak(serve, tmp_path):
    server = serve(program="test-app-five_routes")
    send_many(server, [("GET", "/"), ("GET", "/users/7"), ("GET", "/search"), ("GET", "/session")], 500)
    assert server.stats()["suspects"] == []
    send_many(server, [("POST", "/orders", b"")], 10_000)

    stats = server.stats()
    [route] = suspects_in(stats, "route")
    assert route["name"] == "POST /orders" and route["bytes"] == pytest.approx(10_000 * KIB, rel=0.1)
    assert [function["name"] for function in suspects_in(stats, "function")] == ["remember_order"]
    assert "remember_order, in the app's own code" in stats["conclusion"]

    profile = tmp_path / "heap"
    profile.write_bytes(server.admin("/heap").body)
    assert "remember_order" in subprocess.check_output(["jeprof", "--text", server.program, profile], text=True)

    server.restart()
    assert "remember_order" in server.stats()["restarts"]["last"]["conclusion"]


@pytest.fixture
def library(tmp_path):
    path = tmp_path / "libthumbs.so"
    command = [os.environ.get("CC", "cc"), "-O2", "-s", "-shared", "-fPIC", "-xc", "-o", path, "-"]
    subprocess.run(command, input=PLUGIN.encode(), check=True)
    return path


@needs_jemalloc
def test_a_leak_in_a_shared_library_is_put_down_to_it(serve, library):
    server = serve("--plugin", library, program="test-app-five_routes")
    send_many(server, [("GET", "/thumbnail")], 1200)

    stats = server.stats()
    assert [suspect["name"] for suspect in suspects_in(stats, "library")] == ["libthumbs.so"]
    assert "render_thumbnail in libthumbs.so, called from main::{lambda" in stats["conclusion"]


@needs_jemalloc
def test_a_stripped_program_still_has_its_routes_and_libraries_named(serve, library, tmp_path):
    subprocess.run(["strip", "-o", tmp_path / "stripped", binary("test-app-five_routes")], check=True)
    server = serve("--plugin", library, program=tmp_path / "stripped")
    send_many(server, [("GET", "/thumbnail"), *[("POST", "/orders", b"")] * 4], 1200)
    names = {suspect["name"] for suspect in server.stats()["suspects"]}
    assert names == {"GET /thumbnail", "POST /orders", "libthumbs.so", "render_thumbnail"}


def test_routes_are_measured_with_the_profile_off(serve):
    server = serve("--no-heap-profile", program="example-leaky")
    server.get(f"/leak?bytes={8 * MIB}")
    assert [suspect["name"] for suspect in server.stats()["suspects"]] == ["GET /leak"]
    assert server.admin("/heap").status == 404


def serve_five_routes(serve, runtime, leaky):
    environment = {"LEAKY": leaky.split("/")[1] if leaky else "none", "PYTHONDONTWRITEBYTECODE": "1"}
    server = serve("--watch-interval", "100ms", "--", *RUNTIMES[runtime], memory="256M", env=environment)
    assert server.get("/home").status == 200
    return server


def send_one_mix(server, chance, requests, routes=ROUTES, pause=0.0):
    with server.connect() as client:
        for route in chance.choices(routes, [chance.expovariate(1) for _ in routes], k=requests):
            method, path = route.replace(":id", str(chance.randrange(10**6))).split()
            assert client.request(method, path, b"x" * 1000 if method == "POST" else None).status == 200
            time.sleep(pause)


def first_route_named(serve, runtime, seed, leaky, requests_max):
    """The mix changes after 100, 300 or 1,000 requests, and the report is read each time."""
    server = serve_five_routes(serve, runtime, leaky)
    chance = random.Random(seed)
    named, stats = [], server.stats()
    while not named and stats["requests"]["total"] < requests_max:
        send_one_mix(server, chance, chance.choice([100, 300, 1000]))
        stats = server.stats()
        named = suspects_in(stats, "route")
    server.stop()
    print(runtime, leaky, stats["requests"]["total"], "requests,", stats["apps"][0]["restarts"], "recycles:", named)
    return named[0]["name"] if named else None


@pytest.mark.slow
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_estimate_names_the_leaking_route(serve, runtime):
    leaks = ROUTES * 2
    named = [first_route_named(serve, runtime, seed, leaky, 80_000) for seed, leaky in enumerate(leaks)]
    assert sum(name == leaky for name, leaky in zip(named, leaks)) >= 9


@pytest.mark.slow
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_estimate_names_no_route_without_a_leak(serve, runtime):
    assert [first_route_named(serve, runtime, seed, None, 15_000) for seed in range(3)] == [None] * 3


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    for argument in ("--headless=new", "--no-sandbox", "--disable-dev-shm-usage", "--disable-background-networking"):
        options.add_argument(argument)
    options.add_experimental_option("mobileEmulation", {"deviceMetrics": {"width": 360, "height": 800}})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(service=Service("/usr/bin/chromedriver"), options=options) as driver:
        yield driver


def test_the_dashboard_shows_a_leaking_path_that_contains_html(serve, browser):
    leaky = "GET /<img%20src=x%20onerror=alert()>"
    shown = leaky.replace("%20", " ")
    server = serve_five_routes(serve, "node", leaky)
    chance = random.Random(1)
    with Background(lambda: send_one_mix(server, chance, 50, [leaky, *ROUTES[:2]], pause=0.005)):
        browser.get(server.admin_url)
        wait_until(lambda: shown in browser.find_element(By.ID, "suspects").text, "the suspect")
        verdict = f"the growth follows {shown}"
        wait_until(lambda: verdict in browser.find_element(By.ID, "conclusion").text, "the conclusion")

    assert server.command("restart", "five_routes").returncode == 0
    assert shown in " ".join(server.command("room", "--last").stdout.split())
    wait_until(lambda: browser.find_elements(By.CSS_SELECTOR, "#chart .restart"), "the restart's mark")
    assert "five_routes" in browser.find_element(By.ID, "legend").text
    assert browser.find_elements(By.TAG_NAME, "img") == []
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert fetched and all(url.startswith(server.admin_url) for url in fetched)
    assert browser.get_log("browser") == []

    def background_in(scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        return browser.find_element(By.TAG_NAME, "body").value_of_css_property("background-color")

    assert background_in("light") != background_in("dark")

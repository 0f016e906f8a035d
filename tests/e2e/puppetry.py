"""Runs apps/puppet.py behind Headroom."""

import json
import os
import sys
import urllib.parse

from harness import ROOT, wait_until

APPS = ROOT / "tests/e2e/apps"
PUPPET = [sys.executable, "-S", str(APPS / "puppet.py")]


def url(path, **query):
    return f"{path}?{urllib.parse.urlencode(query, encoding='latin-1')}"


def app_stats(server, index=0):
    return server.stats()["apps"][index]


def await_state(server, state, index=0):
    wait_until(lambda: app_stats(server, index)["state"] == state, f"the app to be {state}")


def await_seen(server, request):
    wait_until(lambda: request in server.get("/seen").json(), f"the app to get {request}")


def spill_bytes(server):
    """The size of the daemon's unlinked files in the state folder."""
    total = 0
    for number in os.listdir(f"/proc/{server.pid}/fd"):
        try:
            if os.readlink(link := f"/proc/{server.pid}/fd/{number}").startswith(f"{server.state_dir}/spill"):
                total += os.stat(link).st_size
        except FileNotFoundError:
            pass
    return total


def write_config(path, memory, apps, routes):
    def table(kind, keys):
        return f"[[{kind}]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())

    tables = [table("app", app) for app in apps] + [table("route", route) for route in routes]
    path.write_text(f'memory = "{memory}"\nlisten = ["127.0.0.1:0"]\nadmin = "127.0.0.1:0"\n' + "".join(tables))
    return path

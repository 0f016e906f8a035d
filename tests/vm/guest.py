"""Runs as root inside the guest, which it changes freely. run.py starts it there."""

import itertools
import os
import pathlib
import re
import signal
import socket
import subprocess
import sys
import time
import traceback

from harness import MIB, Background, connect, descendants, is_running, proc_bytes, wait_until

PORT, ADMIN_PORT = 8080, 9180
# The CPU is emulated.
PATIENCE = 900
CONFIG = pathlib.Path("/etc/headroom/headroom.toml")
CGROUP = pathlib.Path("/sys/fs/cgroup/system.slice/headroom.service")
SITE = pathlib.Path("/usr/share/headroom/site")
LISP = ["sbcl", "--core", "/opt/check/leak.core", "--dynamic-space-size", "384", "--disable-ldb", "--noinform"]


def shell(line):
    result = subprocess.run(line, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, f"{line}: {result.stdout}"
    return result.stdout.strip()


def request(method, path, port=PORT):
    with connect(port) as client:
        return client.request(method, path, b"" if method == "POST" else None)


def stats():
    return request("GET", "/stats", ADMIN_PORT).json()


def main_pid():
    return int(shell("systemctl show --value -p MainPID headroom"))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def oom_kills():
    return int(re.search(r"oom_kill (\d+)", pathlib.Path("/proc/vmstat").read_text())[1])


def configure(command):
    CONFIG.write_text(f'access_log = "/var/log/headroom/access.log"\nroot = "{SITE}"\ncommand = {command}\n')
    shell("systemctl reload headroom")
    wait_until(lambda: [app["state"] for app in stats()["apps"]] == ["running"], "the app", PATIENCE)


class Load(Background):
    """Keep-alive clients that never retry: one for the site, and some for the app."""

    def __init__(self, app_clients):
        self.numbers = itertools.count()
        self.answered = 0
        self.page = (SITE / "index.html").read_bytes()
        super().__init__(self._client(self._read_page), *(self._client(self._leak) for _ in range(app_clients)))

    def _client(self, ask):
        client = connect(PORT)
        client.sock.settimeout(PATIENCE)

        def step():
            ask(client)
            self.answered += 1

        return step

    def _read_page(self, client):
        assert client.get("/").body == self.page
        time.sleep(0.05)

    def _leak(self, client):
        number = next(self.numbers)
        reply = client.request(*(("POST", f"/leak?number={number}", b"") if number % 2 else
                                 ("GET", f"/leak?number={number}")))
        assert (reply.status, reply.body) == (200, b"%d" % number), reply

    def until(self, condition, what):
        wait_until(lambda: self.check() or time.sleep(1) or condition(), what, PATIENCE)

    def go_on(self):
        goal = self.answered + 50
        self.until(lambda: self.answered > goal, "more requests")


def install():
    shell("dpkg -i /opt/check/first.deb")
    assert request("GET", "/").body == (SITE / "index.html").read_bytes()
    assert os.stat(f"/proc/{main_pid()}").st_uid != 0
    assert "openat2" not in shell("journalctl --sync; journalctl -u headroom")
    assert "free" in shell("headroom room")
    assert shell("systemd-analyze verify --man=no headroom.service headroom.socket") == ""
    total = re.search(r"MemTotal: +(\d+)", pathlib.Path("/proc/meminfo").read_text())[1]
    return (f"{int(total) // 1024} MiB of RAM, automatic cap {stats()['memory']['cap_bytes'] // MIB} MiB, "
            f"RSS {proc_bytes(main_pid(), 'status', 'VmRSS') // 1024} KiB; "
            + shell("systemd-analyze security headroom | tail -1"))


def leaking_app_is_recycled():
    configure(LISP)
    assert stats()["apps"][0]["enforcement"] == "cgroup"
    with Load(app_clients=3) as load:
        load.until(lambda: stats()["apps"][0]["restarts"] >= 5, "five recycles")
        load.go_on()
    assert oom_kills() == 0
    return f"{stats()['apps'][0]['restarts']} recycles, {load.answered} requests, none lost, no OOM kill"


def upgrade_loses_nothing():
    configure(LISP)
    pid, generation = main_pid(), stats()["generation"]
    with Load(app_clients=1) as load:
        load.go_on()
        shell("dpkg -i /opt/check/later.deb")
        load.go_on()
    assert (main_pid(), stats()["generation"]) == (pid, generation + 1)
    assert os.stat(f"/proc/{pid}/exe").st_ino == os.stat("/usr/bin/headroom").st_ino
    assert oom_kills() == 0
    return f"{load.answered} requests, none lost, same PID"


def gigabyte_is_stopped_by_the_cgroup():
    configure(["python3", "/opt/check/hog.py"])
    pid = main_pid()
    with Load(app_clients=0) as load:
        # An emulated CPU fills mapped memory so slowly that the watchdog may stop the app first. Unmapped memory does
        # not show in its samples, so there the cgroup alone must.
        for path in ("/mapped", "/unmapped"):
            assert request("POST", path).status == 502
            assert request("GET", "/alive").status == 204
            load.go_on()
    assert main_pid() == pid
    assert re.search(r"CONSTRAINT_MEMCG.*oom_memcg=\S*headroom.service/apps", shell("dmesg"))
    assert "CONSTRAINT_NONE" not in shell("dmesg")
    return f"killed in its own cgroup; {load.answered} requests to the site, none lost"


def bad_reload_is_refused_and_logged_with_its_level():
    good = CONFIG.read_text()
    CONFIG.write_text('memroy = "32M"\n')
    assert subprocess.run(["systemctl", "reload", "headroom"], capture_output=True).returncode != 0
    CONFIG.write_text(good)
    assert request("GET", "/").status == 200
    wait_until(lambda: "did you mean memory" in shell("journalctl -u headroom -p warning"), "the journal")
    assert "ready, with" not in shell("journalctl -u headroom -p warning")


def access_log_is_rotated():
    configure(["python3", "/opt/check/hog.py"])
    request("GET", "/before")
    shell("logrotate --force /etc/logrotate.d/headroom")
    request("GET", "/after")
    wait_until(lambda: "/after" in pathlib.Path("/var/log/headroom/access.log").read_text(), "the new log")


def stuck_daemon_is_replaced():
    shell("mkdir -p /run/systemd/system/headroom.service.d")
    pathlib.Path("/run/systemd/system/headroom.service.d/quick.conf").write_text(
        "[Service]\nWatchdogSec=6\nTimeoutAbortSec=1\n")
    shell("systemctl daemon-reload && systemctl restart headroom")
    pid = main_pid()
    shell("headroom restart")
    time.sleep(8)
    assert main_pid() == pid
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: main_pid() not in (0, pid) and is_listening(PORT), "a new daemon")
    assert request("GET", "/").status == 200
    shell("rm -r /run/systemd/system/headroom.service.d && systemctl daemon-reload")


def socket_starts_the_service():
    shell("systemctl stop headroom && systemctl start headroom.socket")
    assert main_pid() == 0
    assert request("GET", "/").status == 200
    shell("systemctl reload headroom")
    assert request("GET", "/").status == 200


def automatic_cap_follows_a_cgroup_limit():
    shell(f"systemd-run -p Type=oneshot -p MemoryMax=64M -p StandardOutput=file:/run/said headroom check {SITE}")
    assert "57M" in pathlib.Path("/run/said").read_text()


def works_as_process_one():
    serve = "headroom serve --listen 8081 --admin off --memory 64M --state-dir /tmp/one -- python3 /opt/check/hog.py"
    with subprocess.Popen(f"unshare --pid --fork --mount-proc {serve}".split(), stderr=subprocess.DEVNULL) as outer:
        wait_until(lambda: is_listening(8081), "the daemon")
        pid = descendants(outer.pid)[0]
        shell("headroom restart --state-dir /tmp/one")
        assert request("GET", "/", 8081).status == 204
        # What `docker exec` leaves behind becomes a child of process 1, which must reap it.
        shell(f"nsenter --target {pid} --pid sh -c 'sleep 0.2 &'")
        wait_until(lambda: all(map(is_running, descendants(pid))), "the orphan to be reaped", timeout=10)
        os.kill(pid, signal.SIGTERM)
        assert outer.wait(PATIENCE) == 0


def purge_leaves_nothing_running():
    shell("dpkg --purge headroom")
    assert not is_listening(PORT) and not CONFIG.exists() and not CGROUP.exists()
    assert not list(pathlib.Path("/etc/systemd/system").rglob("headroom*"))


def main():
    checks = [install, leaking_app_is_recycled, upgrade_loses_nothing, gigabyte_is_stopped_by_the_cgroup,
              bad_reload_is_refused_and_logged_with_its_level, access_log_is_rotated, stuck_daemon_is_replaced,
              socket_starts_the_service, automatic_cap_follows_a_cgroup_limit, works_as_process_one,
              purge_leaves_nothing_running]
    failures = 0
    for check in checks:
        if sys.argv[1:] and check is not install and check.__name__ not in sys.argv:
            continue
        began = time.monotonic()
        try:
            figures = check()
            print(f"ok {check.__name__} ({time.monotonic() - began:.0f} s) {figures or ''}")
        except Exception:
            failures += 1
            print(f"FAILED {check.__name__}\n{traceback.format_exc()}")
            print(shell("journalctl -u headroom -n 25 -o cat"))
    print(f"{failures} failed." if failures else "Every check passed.")


if __name__ == "__main__":
    main()

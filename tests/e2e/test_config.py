"""The command line and the configuration file, through the real binary."""

import os
import re
import signal
import subprocess
import sys

import pytest

from harness import MIB, PATIENCE, ROOT, binary, free_port, wait_until

ECHO_APP = """
import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.path} {os.environ['GREETING']} {os.path.basename(os.getcwd())}".encode())
http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def headroom(*arguments, env=None, cwd=None):
    command = [binary("headroom"), *map(str, arguments)]
    environment = {**os.environ, **(env or {})}
    return subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True, timeout=PATIENCE)


def test_help_is_short_and_the_manual_has_every_setting():
    brief, full = headroom("--help"), headroom("serve", "--help-all")
    assert brief.returncode == full.returncode == 0
    assert "--memory" in brief.stdout and "--max-fields" not in brief.stdout
    flags = re.findall(r"^  --(?:\[no-\])?([a-z-]+)", full.stdout.partition("Flags of room")[0], re.M)
    assert "max-fields" in flags
    manual = (ROOT / "docs/settings.md").read_text()
    assert [flag for flag in flags if not re.search(rf"`--{flag}[ `]", manual)] == []
    assert re.fullmatch(r"headroom \d+\.\d+\.\d+\n", headroom("--version").stdout)


def test_a_mistake_exits_with_2_and_names_file_line_and_fix(tmp_path):
    (tmp_path / "h.toml").write_text('root = "."\nmemroy = "32M"\n')
    for verb in ("check", "serve"):
        result = headroom(verb, "--config", "h.toml", cwd=tmp_path)
        assert result.returncode == 2
        assert result.stderr == f"headroom: {tmp_path}/h.toml:2: memroy: unknown key; did you mean memory?\n"


def test_check_starts_nothing_and_warns_of_a_misspelt_variable(site, tmp_path):
    variables = {"HEADROOM_MEMORY": "20M", "HEADROOM_LISTN": ":80"}
    result = headroom("check", site, "--state-dir", tmp_path / "state", env=variables)
    assert result.returncode == 0 and "20M" in result.stdout
    assert "did you mean HEADROOM_LISTEN?" in result.stderr
    assert not (tmp_path / "state").exists()


def test_a_root_that_would_publish_the_app_is_refused(site, tmp_path):
    (tmp_path / "link").symlink_to(site)
    (tmp_path / "site2").mkdir()
    for root in (".", "..", "../link"):
        result = headroom("check", root, "--", "true", cwd=site)
        assert result.returncode == 2 and "would publish" in result.stderr
    assert headroom("check", site, "--", "true", cwd=tmp_path / "site2").returncode == 0


def test_what_is_wrong_on_disk_is_named(site, tmp_path):
    (tmp_path / "wide.toml").write_text('root = "site"', encoding="utf-16")
    for arguments, message in [
        (["absent"], "absent: No such file"),
        (["wide.toml"], "goes after --config"),
        (["--config", "wide.toml"], "save it as UTF-8"),
        (["--config", "site"], "Is a directory"),
        (["--config", "/dev/zero"], "is larger than 1M"),
        (["site", "--access-log", "absent/log"], "the access log's folder"),
    ]:
        result = headroom("check", *arguments, cwd=tmp_path)
        assert result.returncode == 2 and message in result.stderr


def test_a_missing_program_or_page_is_warned_of(site, tmp_path):
    (tmp_path / "empty").mkdir()
    for arguments, message in [
        (["--", "nod", "app.js"], 'cannot find the program "nod"'),
        (["--", "node app.js"], "drop the quotes"),
        (["site", "--fallback", "no.html"], "site has no no.html"),
        (["empty"], "empty has no index.html"),
    ]:
        result = headroom("check", *arguments, cwd=tmp_path)
        assert result.returncode == 0 and message in result.stderr
    assert headroom("check", "empty", "--", "true", cwd=tmp_path).stderr == ""


def test_commands_find_a_daemon_whose_listener_or_file_has_changed(serve, site, tmp_path):
    variables = {"XDG_STATE_HOME": str(tmp_path), "STATE_DIRECTORY": ""}
    address, config = f"127.0.0.1:{free_port()}", tmp_path / "h.toml"
    settings = 'root = "site"\nmemory = "48M"\nadmin = "127.0.0.1:0"\nlisten = "{}"\n'
    config.write_text(settings.format("127.0.0.1:0"))
    server = serve("--config", config, "--state-dir", tmp_path / "headroom/on-first")
    config.write_text(settings.format(address))
    assert headroom("reload", "--config", config, env=variables).returncode == 0
    config.write_text("memory = ")
    for choice in (["--listen", address], ["--config", config]):
        assert f"pid {server.pid}" in headroom("room", *choice, env=variables).stdout
    for choice in (["--listen", "127.0.0.1:1"], ["--config", tmp_path / "other.toml"]):
        assert "no daemon is running" in headroom("room", *choice, env=variables).stderr


@pytest.mark.sanitized
def test_files_saved_on_windows_work_and_a_restart_ignores_later_edits(serve, site, tmp_path):
    (tmp_path / "blog").mkdir()
    (tmp_path / "blog/echo.py").write_text(ECHO_APP)
    (tmp_path / "blog/.env").write_text('GREETING="hello there"\n', encoding="utf-8-sig", newline="\r\n")
    config = tmp_path / "h.toml"
    config.write_text(f"""memory = "96 MiB"
listen = "127.0.0.1:0"
admin = "127.0.0.1:0"
[app.blog]
command = ["{sys.executable}", "echo.py"]
folder = "blog"
env_file = "blog/.env"
[[route]]
root = "site"
header = {{ X-Frame-Options = "DENY" }}
[[route]]
path = "/blog"
strip_path = true
app = "blog"
""", encoding="utf-8-sig", newline="\r\n")
    server = serve("--config", config)
    for _ in range(2):
        home = server.get("/")
        assert (home.body, home.headers["X-Frame-Options"]) == (b"home", "DENY")
        assert server.get("/blog/post").body == b"/post hello there blog"
        assert server.stats()["memory"]["cap_bytes"] == 96 * MIB
        config.write_text("memory = ")
        server.restart(signal.SIGUSR2)


def test_two_instances_get_their_own_state_and_commands_tell_them_apart(site, tmp_path):
    variables = {"XDG_STATE_HOME": str(tmp_path), "STATE_DIRECTORY": ""}
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    daemons = []
    try:
        for address in addresses:
            command = [binary("headroom"), "serve", site, "--memory", "48M", "--admin", "off", "--listen", address]
            daemons.append(subprocess.Popen(command, env={**os.environ, **variables}))
            wait_until(lambda: headroom("room", "--listen", address, env=variables).returncode == 0, "the daemon")
        for address, daemon in zip(addresses, daemons):
            report = headroom("room", "--json", "--listen", address, env=variables).stdout
            assert re.search(rf'"pid": ?{daemon.pid}\b', report)
        unchosen = headroom("room", env=variables)
        assert unchosen.returncode != 0
        assert all(address.replace(":", "-") in unchosen.stderr for address in addresses)
    finally:
        for daemon in daemons:
            daemon.kill()
            daemon.wait()

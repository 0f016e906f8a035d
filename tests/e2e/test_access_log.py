import datetime
import json
import os
import re
import signal
import subprocess

from harness import binary, wait_until

AWKWARD = 'a "quote", a \\ and a \t, caf\xe9'


def lines_of(path, count):
    def written():
        lines = path.read_text().splitlines()
        return len(lines) >= count and lines

    return wait_until(written, f"{count} lines in the access log")


def test_combined_format_escapes_the_clients_text(serve, site, tmp_path):
    log = tmp_path / "access.log"
    log.write_text("earlier\n")
    server = serve(site, "--access-log", log, "--workers", "1")
    server.stats()
    server.get("/?q=%22", {"User-Agent": AWKWARD, "Referer": "http://example.org/", "X-Forwarded-For": "192.0.2.1"})
    with server.connect() as client:
        client.send(b"\x01 nonsense\r\n\r\n")
        assert client.read_reply().status == 400

    earlier, served, refused = lines_of(log, 3)
    assert earlier == "earlier"
    date, rest = re.fullmatch(r"127\.0\.0\.1 - - \[(.*?)\] (.*)", served).groups()
    age = datetime.datetime.now(datetime.timezone.utc) - datetime.datetime.strptime(date, "%d/%b/%Y:%H:%M:%S %z")
    assert 0 <= age.total_seconds() < 120
    assert rest == r'"GET /?q=%22 HTTP/1.1" 200 4 "http://example.org/" "a \x22quote\x22, a \x5C and a \x09, caf\xE9"'
    assert '"-" 400 ' in refused


def test_json_format_names_the_client_behind_a_trusted_proxy(serve, site, tmp_path):
    log = tmp_path / "access.log"
    server = serve(site, "--access-log", log, "--access-log-format", "json", "--trusted-proxy", "127.0.0.1")
    server.get("/missing", {"User-Agent": AWKWARD, "X-Forwarded-For": "192.0.2.1"})
    entry = json.loads(lines_of(log, 1)[0])
    age = datetime.datetime.now(datetime.timezone.utc) - datetime.datetime.fromisoformat(entry["time"])
    assert 0 <= age.total_seconds() < 120
    expected = {"client": "192.0.2.1", "method": "GET", "target": "/missing", "status": 404, "user_agent": AWKWARD}
    assert expected.items() <= entry.items()


def test_no_line_is_lost_to_a_restart_and_reload_reopens(serve, site, tmp_path):
    log = tmp_path / "access.log"
    server = serve(site, "--access-log", log)
    server.get("/?1")
    server.restart()
    server.get("/?2")
    rotated = log.rename(tmp_path / "access.log.1")
    server.restart(signal.SIGHUP)
    server.get("/?3")
    assert re.findall(r"\?\d", "".join(lines_of(rotated, 2))) == ["?1", "?2"]
    assert re.findall(r"\?\d", "".join(lines_of(log, 1))) == ["?3"]


def test_stuck_reader_holds_up_no_request(serve, site):
    reading_end, writing_end = os.pipe()
    with open(reading_end, "rb"), open(writing_end, "wb") as pipe:
        with serve(site, "--access-log", "-", stdout=pipe).connect() as client:
            for _ in range(300):  # Several times what the pipe and the queue hold.
                assert client.get("/", {"User-Agent": "x" * 8000}).status == 200


def test_file_that_cannot_be_opened_is_a_configuration_error(site, tmp_path):
    command = [binary("headroom"), "serve", site, "--listen", "127.0.0.1:0", "--admin", "off"]
    command += ["--state-dir", tmp_path / "state", "--access-log", tmp_path / "no/such.log"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 2
    assert re.search(r"access.log", result.stderr) and str(tmp_path / "no") in result.stderr

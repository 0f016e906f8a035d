"""What is in deploy/, and the installed library. tests/vm tries the packages themselves."""

import re
import shutil
import socket
import subprocess
import sys

import pytest
import yaml

from harness import BUILD, MIB, PATIENCE, ROOT, Background, binary, connect, free_port, wait_until

DEPLOY = ROOT / "deploy"


def run(*command, timeout=PATIENCE):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=timeout)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def test_the_packaged_configuration_is_valid_with_and_without_its_comments(site, tmp_path):
    text = (DEPLOY / "headroom.toml").read_text()
    text = re.sub(r"/usr/share/headroom/site", str(site), re.sub(r"/srv/blog|/var/log/headroom", str(tmp_path), text))
    for version in (text, re.sub(r"^#(?=\S)", "", text, flags=re.M)):
        (tmp_path / "h.toml").write_text(version)
        assert "valid" in run(binary("headroom"), "check", "--config", tmp_path / "h.toml")


def test_the_manuals_configuration_is_valid(tmp_path):
    (tmp_path / "h.toml").write_text(re.search(r"```toml\n(.*?)```", (ROOT / "docs/settings.md").read_text(), re.S)[1])
    (tmp_path / "blog/public").mkdir(parents=True)
    (tmp_path / "blog/.env").touch()
    assert "valid" in run(binary("headroom"), "check", "--config", tmp_path / "h.toml")


def test_the_pods_arguments_and_probes_work(serve, site):
    deployment, _ = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    container = deployment["spec"]["template"]["spec"]["containers"][0]
    here = {"/usr/share/headroom/site": site, ":9180": "127.0.0.1:0"}
    server = serve(*(here.get(word, word) for word in container["args"][1:]))
    for probe in ("readinessProbe", "livenessProbe"):
        assert server.admin(container[probe]["httpGet"]["path"], {"Host": "10.1.2.3:9180"}).status == 200


@pytest.mark.parametrize("line, expected", [
    ("re", ["reload", "restart"]),
    ("serve --min-", ["--min-free", "--min-rate"]),
    ("serve --no-g", ["--no-gzip"]),
    ("room --p", ["--purge"]),
    ("serve -- node --m", []),
])
def test_completion(line, expected):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _headroom "$1"; echo "${COMPREPLY[@]}"'
    assert run("bash", "-c", script, DEPLOY / "completion.bash", binary("headroom"), *line.split()).split() == expected


def test_alerts_fire_when_they_should_and_use_real_metrics(serve, site, https):
    run("promtool", "check", "rules", DEPLOY / "prometheus/alerts.yml")
    run("promtool", "test", "rules", DEPLOY / "prometheus/alerts.test.yml")
    server = serve(*https, "--app-folder", site, "--", sys.executable, "-m", "http.server", "-b", "127.0.0.1", "{port}",
                   memory="96M")
    assert server.get("/").status == 200
    served = set(re.findall(r"^headroom_\w+", server.admin("/metrics").body.decode(), re.M))
    assert set(re.findall(r"headroom_\w+", (DEPLOY / "prometheus/alerts.yml").read_text())) - served == set()


def test_a_pair_behind_haproxy_loses_nothing_when_one_restarts_or_stops(serve, tmp_path):
    pair = [serve("--trusted-proxy", "127.0.0.1", program="example-leaky") for _ in range(2)]
    port = free_port()
    config = (DEPLOY / "haproxy.cfg").read_text().replace("bind :80", f"bind 127.0.0.1:{port}")
    for host, server in zip(("10.0.0.11", "10.0.0.12"), pair):
        config = config.replace(f"{host}:8080 port 9180", f"127.0.0.1:{server.port} port {server.admin_port}")
    (tmp_path / "haproxy.cfg").write_text(config)
    answered = []

    def ask(method, path, body=None):
        with connect(port) as client:
            assert client.request(method, path, body).status == 200
        answered.append(method)

    def let_requests_pass():
        goal = len(answered) + 100
        wait_until(lambda: load.check() or len(answered) > goal, "more requests")

    with subprocess.Popen(["/usr/sbin/haproxy", "-db", "-f", tmp_path / "haproxy.cfg"]) as haproxy:
        try:
            with socket.socket() as probe:
                wait_until(lambda: probe.connect_ex(("127.0.0.1", port)) == 0, "HAProxy to listen")
            with Background(lambda: ask("GET", "/"), lambda: ask("POST", "/echo", b"x")) as load:
                for server in pair * 2:
                    server.restart()
                    let_requests_pass()
            assert all(server.stats()["requests"]["total"] > 100 for server in pair)
            with Background(lambda: ask("GET", "/"), lambda: ask("GET", "/")) as load:
                let_requests_pass()
                assert pair[0].stop() == 0
                let_requests_pass()
        finally:
            haproxy.kill()


def check_hello_world(serve, folder, *options):
    shutil.copytree(ROOT / "tests/consumer", folder)
    shutil.copy(ROOT / "examples/hello.cpp", folder)
    run("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", *options)
    run("cmake", "--build", folder / "build", "--target", "hello", "--parallel", 2, timeout=60 * PATIENCE)
    server = serve(program=folder / "build/hello")
    assert server.get("/hello/you").body == b"Hello, you!\n"
    assert server.stats()["memory"]["cap_bytes"] == 48 * MIB


def test_another_project_builds_on_the_installed_library(serve, tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    (tmp_path / "first").rename(tmp_path / "moved")
    without = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("Boost", "CLI11")]
    check_hello_world(serve, tmp_path / "hello", f"-DCMAKE_PREFIX_PATH={tmp_path}/moved", *without)


@pytest.mark.slow
def test_another_project_builds_on_a_git_url(serve, tmp_path):
    run("git", "init", "--bare", "--initial-branch=main", tmp_path / "headroom.git")
    run("git", "-C", ROOT, "push", tmp_path / "headroom.git", "HEAD:refs/heads/main")
    check_hello_world(serve, tmp_path / "hello", f"-DHEADROOM_GIT=file://{tmp_path}/headroom.git")

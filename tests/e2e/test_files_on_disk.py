"""What is served follows the disk, and stays inside the budget."""

import concurrent.futures
import gzip
import mmap
import os
import pathlib
import resource
import shutil
import subprocess
import time
import urllib.parse

import pytest

from harness import BUILD, KIB, MIB, SANITIZED, wait_until

GZIP = {"Accept-Encoding": "gzip"}
PYTHON_DOCS = pathlib.Path("/usr/share/doc/python3.11/html")


def decoded(reply):
    return gzip.decompress(reply.body) if reply.headers["Content-Encoding"] == "gzip" else reply.body


def cached(client, path, headers=None):
    """Asks until the answer is surely in the cache: a file is not kept in the first moments after it is written."""
    client.get(path, headers)
    time.sleep(0.03)
    return decoded([client.get(path, headers) for _ in range(3)][-1])


@pytest.mark.sanitized
def test_next_request_sees_each_kind_of_edit(serve, site, tmp_path):
    page = site / "a/b/page.html"
    with serve(site).connect() as client:

        def becomes(edit, expected):
            cached(client, "/a/b/page.html"), cached(client, "/a/b/page.html", GZIP)
            edit()
            for headers in (None, GZIP):
                reply = client.get("/a/b/page.html", headers)
                assert (decoded(reply) if reply.status == 200 else None) == (expected and expected * 300)

        def make(path, letter):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(letter * 300)
            os.utime(path, (1e9, 1e9))  # As reproducible builds do: neither the size nor the date ever changes.
            return path

        becomes(lambda: make(page, b"1"), b"1")
        tag = client.get("/a/b/page.html").headers["ETag"]
        becomes(lambda: make(page, b"2"), b"2")
        assert client.get("/a/b/page.html", {"If-None-Match": tag}).status == 200
        becomes(lambda: make(tmp_path / "new", b"3").replace(page), b"3")
        becomes(lambda: (site / "a").rename(tmp_path / "old"), None)
        becomes(lambda: (site / "a").symlink_to(tmp_path / "old"), b"3")
        becomes(lambda: make(tmp_path / "old/b/page.html", b"4"), b"4")
        becomes((site / "a").unlink, None)
        becomes(lambda: make(page, b"5"), b"5")
        becomes(page.unlink, None)
        becomes(lambda: page.hardlink_to(make(tmp_path / "twin", b"6")), b"6")
        becomes(lambda: make(tmp_path / "twin", b"7"), b"7")


def test_edits_within_one_tick_of_the_clock(serve, site):
    with serve(site).connect() as client:
        for number in range(1000, 1300):
            (site / "index.html").write_text(str(number))
            assert client.get("/").body == str(number).encode()


def test_file_is_found_in_a_folder_where_many_were_missing(serve, site):
    names = [f"Page{number}" for number in range(200)]
    for name in names[:100]:
        (site / name).write_text(name)
    with serve(site).connect() as client:
        cached(client, "/")
        assert {client.get(f"/{name}{rest}").status for name in names[100:] for rest in ("", "x/y")} == {404}
        for name in names[100:]:
            (site / name).write_text(name)
        assert [client.get(f"/{name}").body.decode() for name in names] == names


def test_deployment_by_symlink_and_changes_that_inotify_misses(serve, tmp_path):
    for release in ("one", "two"):
        (tmp_path / release / "public").mkdir(parents=True)
        (tmp_path / release / "public/index.html").write_text(release)
    (tmp_path / "current").symlink_to("one")
    (tmp_path / "root").symlink_to("one/public")
    above, itself = serve(tmp_path / "current/public"), serve(tmp_path / "root")

    with above.connect() as client, itself.connect() as other:
        assert cached(client, "/") == cached(other, "/") == b"one"
        for link, target in (("current", "two"), ("root", "two/public")):
            (tmp_path / "next").symlink_to(target)
            (tmp_path / "next").replace(tmp_path / link)
        assert other.get("/").body == b"two"
        time.sleep(1)  # The promise itself.
        assert client.get("/").body == b"two"

        with open(tmp_path / "two/public/index.html", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            assert cached(client, "/") == b"two"
            mapped[:] = b"2wo"
            wait_until(lambda: client.get("/").body == b"2wo")


def test_edits_show_in_more_folders_than_can_be_watched(serve, site):
    folders = [site / str(number) for number in range(1100)]
    for folder in folders:
        folder.mkdir()
        (folder / "f").write_text("old")
    with serve(site, "--workers", "1").connect() as client:
        for _ in range(2):
            assert {client.get(f"/{folder.name}/f").body for folder in folders} == {b"old"}
        for folder in folders[::-25]:
            assert client.get(f"/{folder.name}/f").body == b"old"
            (folder / "f").write_text("new")
            assert client.get(f"/{folder.name}/f").body == b"new"


def test_vanished_root_is_logged_once_and_recovers(serve, site):
    server = serve(site, "--workers", "2")
    assert server.get("/").body == b"home"
    shutil.rmtree(site)
    assert {server.get("/").status for _ in range(20)} == {404}
    site.mkdir()
    (site / "index.html").write_text("back")
    assert server.get("/").body == b"back"
    server.wait_for_log("is back\n")
    assert server.log().count("cannot open the folder") == 1


def begin_download(server, site):
    data = os.urandom(MIB) * 24
    (site / "big.bin").write_bytes(data)
    client = server.connect()
    client.send(client.encode("GET", "/big.bin"))
    assert client.read_head().status == 200
    return client, data


def test_download_outlives_its_file_and_a_restart(serve, site):
    server = serve(site)
    client, data = begin_download(server, site)
    with client:
        (site / "new").write_text("new")
        (site / "new").replace(site / "big.bin")
        assert server.get("/big.bin").body == b"new"
        server.restart()
        assert client.read_exactly(len(data)) == data


def test_download_of_a_file_overwritten_in_place_is_aborted(serve, site):
    client, data = begin_download(serve(site), site)
    with client, open(site / "big.bin", "r+b", buffering=0) as file:
        file.write(bytes(len(data)))
        with pytest.raises(ConnectionError):
            client.read_exactly(len(data))


def test_cached_bytes_reach_a_slow_client_across_a_restart(serve, site):
    text = os.urandom(2 * MIB).hex().encode()
    (site / "big.txt").write_bytes(text)
    server = serve(site, memory="96M")
    with server.connect() as client, server.connect() as slow:
        assert decoded(client.get("/big.txt", GZIP)) == text
        slow.send(slow.encode("GET", "/big.txt", headers=GZIP))
        size = int(slow.read_head().headers["Content-Length"])
        server.restart()
        assert gzip.decompress(slow.read_exactly(size)) == text


@pytest.mark.sanitized
def test_files_come_whole_from_a_cold_disk(serve, site):
    files = {"small.bin": os.urandom(20 * KIB), "large.bin": os.urandom(9 * MIB + 1)}
    for name, data in files.items():
        with open(site / name, "wb", buffering=0) as file:
            file.write(data)
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    server = serve(site)
    for name, data in files.items():
        assert server.get(f"/{name}").body == data


def test_out_of_descriptors_is_not_mistaken_for_a_missing_file(serve, site):
    server = serve(site)
    with server.connect() as client:
        assert client.get("/missing").status == 404
        limits = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        assert client.get("/").status == 503
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, limits)
        assert client.get("/").body == b"home"


def test_cache_hits_leave_the_file_system_alone(serve, site):
    server = serve(site, "--workers", "1")
    command = ["strace", "-f", "-e", "trace=%file,%fstat,preadv2,recvfrom", "-p", str(server.pid)]
    with server.connect() as client, subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
        if "attached" not in tracer.stderr.readline():
            pytest.skip("tracing is not allowed here")
        cached(client, "/")
        for _ in range(200):
            assert client.get("/").body == b"home"
        tracer.terminate()
        calls = tracer.stderr.read()
    assert calls.count("recvfrom(") >= 200
    assert 1 <= calls.count("index.html") < 40


def file_cache_bytes(server):
    return next(account["used_bytes"] for account in server.stats()["memory"]["accounts"] if "cache" in account["name"])


def test_workers_share_one_copy_which_is_dropped_on_demand(serve, site):
    text = os.urandom(MIB).hex().encode()
    (site / "big.txt").write_bytes(text)
    server = serve(site, "--workers", "4", memory="96M")
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda _: server.get("/big.txt", GZIP), range(32)))
    assert all(gzip.decompress(reply.body) == text for reply in replies)
    wait_until(lambda: server.get("/big.txt", GZIP) and MIB < file_cache_bytes(server) < 2 * MIB, "one copy to be left")
    assert server.command("room", "--purge").returncode == 0
    assert file_cache_bytes(server) < MIB // 2


@pytest.fixture
def python_docs(serve):
    # Unoptimised code takes up too much of 16M.
    return serve(PYTHON_DOCS, memory="16M" if BUILD.name == "release" else "32M")


def test_python_docs_in_16m(python_docs):
    files = sorted(path for path in PYTHON_DOCS.rglob("*") if path.is_file() and not path.name.startswith("."))
    assert len(files) > 1000

    def fetch(share):
        with python_docs.connect() as client:
            for file in share:
                path, data = urllib.parse.quote(f"/{file.relative_to(PYTHON_DOCS)}"), file.read_bytes()
                assert client.get(path).body == data, path
                reply = client.get(path, GZIP)
                assert decoded(reply) == data, path
                if file.suffix in (".html", ".js", ".css", ".txt") and len(data) > KIB:
                    assert reply.headers["Content-Encoding"] == "gzip", path

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(fetch, [files[start::6] for start in range(6)]))
    stats = python_docs.stats()
    assert stats["generation"] == 1
    assert SANITIZED or python_docs.peak_bytes() < stats["memory"]["cap_bytes"]


def test_chromium_renders_and_searches_python_docs(python_docs, tmp_path):
    command = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path}/profile"]
    command += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    command += ["--virtual-time-budget=10000", "--dump-dom", f"{python_docs.url}/search.html?q=zipapp"]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    # Only the site's scripts, run on its 3.6 MB index, can have put this link there.
    assert 'href="library/zipapp.html' in page

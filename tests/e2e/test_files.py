"""Which file answers a request, and with which fields."""

import email
import gzip
import os
import random
import urllib.parse

import pytest

from harness import KIB, MIB, free_port

GZIP = {"Accept-Encoding": "gzip"}
SCRIPT = b"console.log('hello');\n" * 200
SETTINGS = 'memory = "48M"\nlisten = ["127.0.0.1:0"]\nadmin = "off"\n[[route]]\n'


def noise(size):
    return random.Random(size).randbytes(size)


def test_types_indexes_and_folder_redirects(serve, site):
    (site / "a b").mkdir()
    (site / "a b/start.html").write_text("start")
    (site / "bare").mkdir()
    (site / "PHOTO.JPG").write_bytes(b"")
    server = serve(site, "--index", "index.html", "--index", "start.html", "--cache-control", "max-age=60")

    home = server.get("/?x=1")
    assert (home.body, home.headers["Content-Type"]) == (b"home", "text/html; charset=utf-8")
    assert home.headers["Cache-Control"] == "max-age=60"
    photo = server.get("/PHOTO.JPG")
    assert (photo.status, photo.body, photo.headers["Content-Type"]) == (200, b"", "image/jpeg")
    assert server.get("/a%20b/").body == b"start"
    for path in ("/a%20b?x=1", "//a%20b?x=1"):
        moved = server.get(path)
        assert (moved.status, moved.headers["Location"]) == (301, "/a%20b/?x=1")
    assert [server.get(path).status for path in ("/bare/", "/index.html/", "/" + "x" * 5000)] == [404] * 3
    refused = server.request("POST", "/", b"")
    assert (refused.status, refused.headers["Allow"]) == (405, "GET, HEAD, OPTIONS")
    assert server.request("OPTIONS", "/").status == 204


def test_any_name_that_the_file_system_allows(serve, site):
    names = ["naïve 東京.txt".encode(), b"100%.txt", b"a%20b", b"what?#&+;", b"back\\slash", b"new\r\nline", b"\xff\xfe"]
    names += [b"two..dots", b"x" * 255, b"y" * 251 + b".txt", b"gone (deleted)"]
    for name in names:
        (site / os.fsdecode(name)).write_bytes(name)
    server = serve(site)
    for name in names:
        assert server.get("/" + urllib.parse.quote(name), GZIP).body == name


def test_what_stays_hidden(serve, site, tmp_path):
    (tmp_path / "outside.txt").write_text("outside")
    for name in (".env", ".git/config", "a/.secret", ".well-known/.hidden", ".well-known/security.txt"):
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_text("dotted")
    os.mkfifo(site / "fifo")
    (site / "loop").symlink_to("loop")
    (site / "placed.txt").symlink_to(tmp_path / "outside.txt")
    server = serve(site)

    for path in ("/.env", "/%2eenv", "/.git/config", "/.git", "/a/.secret", "/.well-known/.hidden", "/fifo", "/loop"):
        assert server.get(path).status == 404, path
    for path in ("/../outside.txt", "/a/%2e%2e/%2e%2e/outside.txt", "/..%2foutside.txt", "/index.html%00"):
        assert server.get(path).status == 400, path
    assert server.get("/.well-known/security.txt").body == b"dotted"
    assert server.get("/placed.txt").body == b"outside"


def test_own_files_are_never_served_even_through_symlinks(serve, site, tmp_path):
    settings = site / "headroom.toml"
    settings.write_text(SETTINGS + 'root = "."\n')
    (site / "alias.txt").symlink_to(settings)
    (site / "index.html.gz").symlink_to(settings)
    (site / "up").symlink_to(tmp_path)
    server = serve("--config", settings, "--access-log", site / "access.log", "--state-dir", tmp_path / "kept")
    (tmp_path / "kept/report.txt").write_text("private")
    (site / "access.log.1").write_text("rotated")

    for _ in range(2):  # First from a cold cache.
        for path in ("/headroom.toml", "/alias.txt", "/access.log", "/access.log.1",
                     "/up/site/headroom.toml", "/up/kept/report.txt"):
            assert server.get(path).status == 404, path
        assert server.get("/up/site/index.html", GZIP).body == b"home"


def test_unreadable_file_is_forbidden(serve, site):
    (site / "index.html").chmod(0)
    as_mortal = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.getuid() == 0 else []
    assert serve(site, wrapper=as_mortal).get("/").status == 403


def test_404_page_and_single_page_fallback(serve, site):
    (site / "404.html").write_text("lost")
    (site / "about").mkdir()
    lost = serve(site).get("/nowhere", {"Range": "bytes=0-1", "If-None-Match": "*"})
    assert (lost.status, lost.body, lost.headers["ETag"]) == (404, b"lost", None)

    server = serve(site, "--spa", "--cache-control", "max-age=60")
    for path in ("/users/7", "/users/j.doe", "/about", "/about/"):
        page = server.get(path)
        assert (page.status, page.body, page.headers["Cache-Control"]) == (200, b"home", "no-cache")
    assert server.get("/wiki/Node.js", {"Accept": "text/html,*/*"}).body == b"home"
    assert [server.get(path).body for path in ("/app.1234.js", "/.env")] == [b"lost"] * 2


def test_upstream_gets_all_but_existing_files(serve, site):
    (site / "404.html").write_text("lost")
    (site / "users").mkdir()
    server = serve(site, "--proxy", f"127.0.0.1:{free_port()}")
    assert server.get("/").body == b"home"
    for _ in range(2):
        assert [server.get(path).status for path in ("/missing", "/users", "/users/", "/.env")] == [502] * 4
    assert server.request("POST", "/index.html", b"x").status == 502


def test_folder_under_a_prefix(serve, site, tmp_path):
    settings = tmp_path / "headroom.toml"
    settings.write_text(SETTINGS + 'path = "/v1"\nroot = "site"')
    server = serve("--config", settings)
    assert server.get("/v1").headers["Location"] == "/v1/"
    assert server.get("/v1/").body == server.get("/v1/index.html").body == b"home"
    assert server.get("/index.html").status == 404


def test_conditions_and_a_tag_that_outlasts_a_restart(serve, site):
    server = serve(site)
    first = server.get("/").headers
    server.restart()
    for condition in ({"If-None-Match": first["ETag"]}, {"If-Modified-Since": first["Last-Modified"]}):
        unchanged = server.get("/", condition)
        assert (unchanged.status, unchanged.headers["ETag"]) == (304, first["ETag"])
    assert server.get("/", {"If-Match": '"other"'}).status == 412
    assert server.get("/", {"Range": "bytes=1-", "If-Range": first["ETag"]}).body == b"ome"
    assert server.get("/", {"Range": "bytes=1-", "If-Range": '"other"'}).body == b"home"


@pytest.mark.parametrize("size", [KIB, 3 * MIB])
@pytest.mark.sanitized
def test_ranges(serve, site, size):
    data = noise(size)
    (site / "film.mp4").write_bytes(data)
    with serve(site).connect() as client:
        for text, first, end in (("0-0", 0, 1), ("100-", 100, size), ("-7", size - 7, size)):
            part = client.get("/film.mp4", {"Range": f"bytes={text}"})
            assert (part.status, part.headers["Content-Range"]) == (206, f"bytes {first}-{end - 1}/{size}")
            assert part.body == data[first:end]
        beyond = client.get("/film.mp4", {"Range": f"bytes={size}-"})
        assert (beyond.status, beyond.headers["Content-Range"]) == (416, f"bytes */{size}")
        assert client.get("/film.mp4", {"Range": "bytes=0-,0-"}).body == data

        several = client.get("/film.mp4", {"Range": "bytes=500-,10-19"})
        message = email.message_from_bytes(several.headers.as_bytes() + several.body)
        assert [part["Content-Range"] for part in message.get_payload()] == [
            f"bytes 500-{size - 1}/{size}",
            f"bytes 10-19/{size}",
        ]
        assert all(b"\r\n\r\n" + bytes_ + b"\r\n--" in several.body for bytes_ in (data[500:], data[10:20]))


@pytest.mark.sanitized
def test_encodings_do_not_get_mixed_up(serve, site):
    bodies = {"identity": SCRIPT, "br": b"pretend brotli", "zstd": b"pretend zstandard"}
    for suffix, encoding in (("", "identity"), (".br", "br"), (".zst", "zstd")):
        (site / f"a.js{suffix}").write_bytes(bodies[encoding])

    with serve(site).connect() as client:
        tags = {}
        for encoding in ("gzip", *bodies):
            accept = {"Accept-Encoding": encoding}
            head, whole = client.request("HEAD", "/a.js", headers=accept), client.get("/a.js", accept)
            assert gzip.decompress(whole.body) == SCRIPT if encoding == "gzip" else whole.body == bodies[encoding]
            assert whole.headers.get("Content-Encoding", "identity") == encoding
            assert whole.headers["Content-Type"] == "text/javascript; charset=utf-8"
            tags[encoding] = whole.headers["ETag"]
            assert (int(head.headers["Content-Length"]), head.headers["ETag"]) == (len(whole.body), tags[encoding])

            part = client.get("/a.js", {**accept, "Range": "bytes=2-5"})
            source = bodies[part.headers.get("Content-Encoding", "identity")]
            assert (part.body, part.headers["Content-Range"]) == (source[2:6], f"bytes 2-5/{len(source)}")
            unchanged = client.get("/a.js", {**accept, "If-None-Match": tags[encoding]})
            assert (part.status, unchanged.status) == (206, 304)
            assert {reply.headers["Vary"] for reply in (head, whole, part, unchanged)} == {"Accept-Encoding"}

        assert len(set(tags.values())) == 4
        assert client.get("/a.js", {"If-None-Match": tags["br"]}).body == SCRIPT
        assert client.get("/a.js", {**GZIP, "Range": "bytes=2-", "If-Range": tags["gzip"]}).status == 200
        assert client.get("/a.js", {"Accept-Encoding": "gzip, zstd, br"}).body == bodies["br"]
        assert client.get("/a.js", {"Accept-Encoding": "br;q=0.5, zstd"}).body == bodies["zstd"]


def test_gzip_is_the_same_after_a_restart(serve, site):
    (site / "a.js").write_bytes(SCRIPT)
    server = serve(site)
    first = server.get("/a.js", GZIP)
    server.restart()
    assert server.get("/a.js", {**GZIP, "If-None-Match": first.headers["ETag"]}).status == 304
    assert server.get("/a.js", {**GZIP, "If-None-Match": '"other"'}).body == first.body


def test_precompressed_file_is_used_until_it_is_stale(serve, site):
    (site / "a.js").write_bytes(SCRIPT)
    (site / "a.js.gz").write_bytes(packed := gzip.compress(SCRIPT, 1))
    server = serve(site, "--no-gzip")
    assert server.get("/a.js", GZIP).body == packed
    os.utime(site / "a.js.gz", (1e9, 1e9))
    assert server.get("/a.js", GZIP).body == SCRIPT


def test_gzip_is_left_out_where_it_would_not_help(serve, site):
    (site / "noise.txt").write_bytes(noise(300 * KIB))
    (site / "zeroes.png").write_bytes(bytes(10 * KIB))
    server = serve(site)
    for name in ("noise.txt", "noise.txt", "zeroes.png", "index.html"):
        assert server.get(f"/{name}", GZIP).body == (site / name).read_bytes()

"""examples/notes, in a browser and through restarts."""

import itertools
import json
import os
import sqlite3

import pytest
from selenium.webdriver.common.by import By

from harness import MIB, SANITIZED, Background, Peak, wait_until
from test_suspects import browser  # noqa: F401

JSON = {"Content-Type": "application/json"}


@pytest.fixture
def notes(serve, tmp_path):
    return serve("--data", tmp_path / "data", program="example-notes", memory="24M")


def add(client, text):
    return client.request("POST", "/api/notes", json.dumps({"text": text}).encode(), JSON)


def test_the_api_adds_shows_and_removes(notes):
    added = add(notes, "héllo")
    assert added.status == 201
    assert notes.get(added.headers["Location"]).json() == {"id": 1, "text": "héllo", "attachment": ""}
    assert notes.get("/api/notes").json() == [added.json()]
    refused = add(notes, 5)
    assert refused.status == 400 and b'"text" must be a string' in refused.body
    assert notes.request("POST", "/notes/1/delete", b"", {"Sec-Fetch-Site": "cross-site"}).status == 403
    assert notes.request("DELETE", "/api/notes/1").status == 204
    assert notes.get("/api/notes/1").status == 404


def test_a_browser_posts_the_form_and_sees_others_notes_across_a_restart(notes, browser, tmp_path):  # noqa: F811
    def shown():
        return browser.execute_script("return [...document.querySelectorAll('li p')].map(p => p.textContent)")

    markup = "<img src=x onerror=\"document.title='hacked'\"> & co"
    attachment = tmp_path / "<b>résumé.bin"
    attachment.write_bytes(os.urandom(3 * MIB))
    browser.get(notes.url)
    browser.find_element(By.NAME, "text").send_keys(markup)
    browser.find_element(By.NAME, "attachment").send_keys(str(attachment))
    browser.find_element(By.ID, "add").click()
    wait_until(lambda: shown() == [markup], "the note to be listed")
    assert browser.title == "Notes"
    assert browser.execute_script("return document.querySelector('li a').textContent") == attachment.name
    assert notes.get("/notes/1/attachment").body == attachment.read_bytes()

    add(notes, "live")
    wait_until(lambda: shown() == ["live", markup], "a live update")
    notes.restart()
    add(notes, "during")
    wait_until(lambda: shown()[0] == "during", "the page to catch up")
    notes.request("DELETE", "/api/notes/1")
    wait_until(lambda: shown() == ["during", "live"], "a live update after the restart")


def test_every_acknowledged_write_is_kept_once_through_100_restarts(notes, tmp_path):
    numbers = itertools.count()
    acknowledged = []

    def writer(client):
        def write():
            text = str(next(numbers))
            reply = add(client, text)
            assert reply.status == 201, reply.body
            acknowledged.append(text)

        return write

    def listen():
        assert notes.get("/changes").body.startswith(b"retry:")

    clients = [notes.connect() for _ in range(8)]
    with Peak(notes.peak_bytes) as peak, Background(*map(writer, clients), listen) as load:
        for _ in range(100):
            before = len(acknowledged)
            wait_until(lambda: load.check() or len(acknowledged) >= before + 8, "more writes")
            notes.restart()
        load.stopping.set()
        wait_until(lambda: notes.restart() or not load.threads[-1].is_alive(), "the listener's last stream to end")
    for client in clients:
        client.close()
    assert SANITIZED or peak.value < 24 * MIB
    assert notes.stop() == 0

    database = sqlite3.connect(tmp_path / "data" / "notes.db")
    assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    assert sorted(text for text, in database.execute("SELECT text FROM notes")) == sorted(acknowledged)
    print(f"{len(acknowledged)} writes, peak {peak.value / MIB:.1f} MiB")

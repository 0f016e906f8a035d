"""C++ replies that outlast their handlers: streams, server-sent events and WebSockets."""

import asyncio
import contextlib
import os
import struct
import time

import pytest
import websockets
from h2.settings import SettingCodes

import h2client
from harness import MIB, SANITIZED, trusting_context, wait_until

UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
}
either_thread = pytest.mark.parametrize("prefix", ["", "/blocking"])


@pytest.fixture
def app(serve, https):
    return serve("--workers", 2, *https, program="test-app-library")


def gauge(app, name):
    return app.get("/gauges").json()[name]


def open_reply(app, path, headers=None, tls=False):
    client = app.connect(tls)
    client.send(client.encode("GET", path, headers=headers))
    assert client.read_head().status in (101, 200)
    return client


def frame(first_byte, payload=b""):
    """A client's short frame, with a mask of zeroes."""
    return bytes([first_byte, 0x80 | len(payload), 0, 0, 0, 0]) + payload


def closing(code):
    return b"\x88\x02" + struct.pack(">H", code)


@either_thread
def test_a_stream_is_produced_only_as_fast_as_it_is_read(app, prefix):
    with open_reply(app, f"{prefix}/stream?chunks=4000") as client:
        seen = [-1]
        wait_until(lambda: seen.append(gauge(app, "produced")) or seen[-20:].count(seen[-1]) == 20, "it to stall")
        assert seen[-1] < 1000
        assert sum(map(len, iter(client.read_chunk, b""))) == 4000 * 16384
    assert SANITIZED or app.peak_bytes() < 32 * MIB
    wait_until(lambda: gauge(app, "tokens") == 0, "the producer to be destroyed")


@either_thread
@pytest.mark.sanitized
def test_a_producer_is_destroyed_when_its_client_leaves(app, prefix):
    assert app.request("HEAD", f"{prefix}/stream?chunks=1000000").status == 200
    open_reply(app, f"{prefix}/stream?chunks=1000000").close()
    wait_until(lambda: gauge(app, "tokens") == 0, "the producers to be destroyed")


def test_a_stream_that_throws_or_meets_a_restart_fails_visibly(app):
    with pytest.raises(ConnectionError):
        app.get("/stream?chunks=3&fail=1")
    with open_reply(app, "/stream?chunks=100000") as client:
        app.restart()
        with pytest.raises(ConnectionError):
            all(iter(client.read_chunk, b""))
    wait_until(lambda: app.stats()["finishers"] == [], "the finisher to end")
    assert app.refusals()["cut_at_restart"] == 1


@pytest.mark.parametrize("tls", [False, True])
def test_events_arrive_at_once_and_end_cleanly_at_a_restart(app, tls):
    with open_reply(app, "/events", tls=tls) as client:
        assert client.read_chunk() == b"retry: 500\n\n"
        app.request("POST", "/publish", b"one\ntwo")
        assert client.read_chunk() == b"data: one\ndata: two\n\n"
        app.restart()
        assert client.read_chunk() == b""


def test_a_subscriber_that_never_reads_is_dropped_and_no_other(app):
    with open_reply(app, "/events"), open_reply(app, "/events") as reader:
        reader.read_chunk()
        for _ in range(2000):
            app.request("POST", "/publish", b"x" * 30_000)
            assert len(reader.read_chunk()) == 30_008
            if gauge(app, "subscribers") == 1:
                break
        assert gauge(app, "subscribers") == 1
    wait_until(lambda: gauge(app, "subscribers") == 0, "the other to be forgotten")


def test_a_graceful_stop_does_not_wait_for_subscribers(app):
    with open_reply(app, "/events") as events, open_reply(app, "/socket", UPGRADE) as socket:
        app.process.terminate()
        assert list(iter(events.read_chunk, b"")) == [b"retry: 500\n\n"]
        assert socket.file.read() == closing(1001)
    assert app.process.wait(20) == 0


@either_thread
@pytest.mark.sanitized
def test_a_websocket_echoes_and_closes(app, prefix):
    async def talk():
        url = f"ws://127.0.0.1:{app.port}{prefix}/socket"
        async with websockets.connect(url, subprotocols=["other", "echo"], max_size=None) as socket:
            assert socket.subprotocol == "echo"
            for message in ["", "é" * 100, os.urandom(70_000), os.urandom(2 * MIB)]:
                await socket.send(message)
                assert await socket.recv() == message
            await socket.send(["in ", "three ", "parts"])
            await (await socket.ping(b"there?"))
            assert await socket.recv() == "in three parts"
            for number in range(300):
                await socket.send(str(number))
            assert [await socket.recv() for _ in range(300)] == [str(number) for number in range(300)]
        assert socket.close_code == 1000

    asyncio.run(asyncio.wait_for(talk(), 60))
    open_reply(app, f"{prefix}/socket", UPGRADE).close()
    wait_until(lambda: sorted(app.get("/close-codes").json()) == [1000, 1006], "on_close to run for both")
    assert gauge(app, "tokens") == 0


@pytest.mark.parametrize("tls", [False, True])
def test_a_restart_closes_a_websocket_with_1012(app, tls):
    async def talk():
        url = f"wss://127.0.0.1:{app.tls_port}/socket" if tls else f"ws://127.0.0.1:{app.port}/socket"
        async with websockets.connect(url, ssl=trusting_context() if tls else None) as socket:
            app.request("POST", "/publish", b"last words")
            app.restart()
            assert await socket.recv() == "last words"
            await socket.wait_closed()
            assert socket.close_code == 1012

    asyncio.run(asyncio.wait_for(talk(), 60))


def test_frames_may_arrive_a_byte_at_a_time_with_a_ping_inside_a_character(app):
    with open_reply(app, "/socket", UPGRADE) as client:
        for byte in frame(0x01, b"\xc3") + frame(0x89, b"hi") + frame(0x80, b"\xa9") + frame(0x88):
            client.send(bytes([byte]))
        assert client.file.read() == b"\x8a\x02hi" + b"\x81\x02\xc3\xa9" + b"\x88\x00"


@pytest.mark.sanitized
def test_each_fault_closes_a_websocket_with_its_code(app):
    faults = [
        (b"\x81\x01x", 1002),
        (frame(0xC1), 1002),
        (frame(0x83), 1002),
        (frame(0x80), 1002),
        (frame(0x01) + frame(0x81), 1002),
        (frame(0x09), 1002),
        (frame(0x88, b"\x03"), 1002),
        (frame(0x88, struct.pack(">H", 1005)), 1002),
        (frame(0x81, b"\xff"), 1007),
        (b"\x82\xff" + struct.pack(">Q", 2**64 - 1) + bytes(4), 1009),
        (frame(0x81, b"throw"), 1011),
        (frame(0x81, b"close"), 4000),
    ]
    for sent, code in faults:
        with open_reply(app, "/socket", UPGRADE) as client:
            client.send(sent)
            assert client.file.read() == closing(code), sent
    assert app.get("/socket").status == 426
    assert app.get("/socket", {**UPGRADE, "Origin": "https://elsewhere.example"}).status == 403


def test_a_message_is_delivered_though_its_sender_leaves_before_its_turn(serve, tmp_path):
    app = serve("--gate", tmp_path / "gate", program="test-app-library")
    with open_reply(app, "/socket", UPGRADE) as sender, app.connect() as blocker:
        blocker.send(blocker.encode("POST", "/wait", b"x"))
        wait_until(lambda: gauge(app, "waiting") == 1)
        sender.send(frame(0x81, b"throw"))
        sender.close()
        wait_until(lambda: app.stats()["connections"]["open"] == 2, "the sender to be given up")
        (tmp_path / "gate").touch()
        app.wait_for_log("broke")


@pytest.mark.skipif(SANITIZED, reason="measures memory")
def test_slow_readers_of_streams_are_load_and_cause_no_restart(serve, https):
    app = serve(*https, program="test-app-library", memory="32M")
    readers = []
    while app.refusals()["memory"] == 0 and app.generation() == 1:
        with contextlib.suppress(OSError):
            readers.append(reader := h2client.Connection(app.tls_port))
            reader.protocol.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 1})
            for _ in range(100):
                reader.open("GET", "/stream?chunks=100")
            reader.flush()
        time.sleep(0.1)
        assert len(readers) < 300
    assert app.generation() == 1

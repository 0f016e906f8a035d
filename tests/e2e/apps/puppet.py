"""An app that does whatever a request's path tells it to. It listens on $PORT, or on $SOCKET if that is set."""

import argparse
import contextlib
import json
import os
import pathlib
import signal
import socketserver
import sys
import threading
import time
import urllib.parse
import zlib

MIB = 1 << 20
hoard = []
seen = []
is_hung = threading.Event()
is_released = threading.Event()


def take(mib):
    hoard.append(bytearray(b"\7") * int(mib * MIB))


class Connection(socketserver.StreamRequestHandler):
    def handle(self):
        self.served = 0
        self.stays_open = True
        with contextlib.suppress(ConnectionError):
            while self.stays_open and (line := self.rfile.readline()):
                self.stays_open = not options.serial
                self.dispatch(line.decode("latin-1"))
                self.served += 1

    def dispatch(self, line):
        self.method, self.target, _ = line.split()
        self.fields = [line.decode("latin-1").rstrip().split(": ", 1) for line in iter(self.rfile.readline, b"\r\n")]
        path, _, query = self.target.partition("?")
        seen.append(f"{self.method} {path}")
        if is_hung.is_set() or len(seen) <= options.deaf:
            time.sleep(3600)
        action = getattr(self, "do_" + path.rpartition("/")[2], None)
        action(**dict(urllib.parse.parse_qsl(query, encoding="latin-1"))) if action else self.echo()

    def field(self, wanted):
        return next((value for name, value in self.fields if name.lower() == wanted), None)

    def body(self):
        if self.field("transfer-encoding"):
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        rest = int(self.field("content-length") or 0)
        while rest and (block := self.rfile.read1(min(rest, MIB))):
            rest -= len(block)
            yield block

    def head(self, *fields, status=200):
        lines = [f"HTTP/1.1 {status} Fine", *fields, *([] if self.stays_open else ["Connection: close"]), "", ""]
        return "\r\n".join(lines).encode("latin-1")

    def answer(self, value, *fields):
        body = json.dumps(value).encode()
        head = self.head(f"Content-Length: {len(body)}", "Content-Type: application/json", *fields)
        self.wfile.write(head + (b"" if self.method == "HEAD" else body))

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def echo(self):
        checksum = size = 0
        for block in self.body():
            checksum, size = zlib.crc32(block, checksum), size + len(block)
        self.answer({"target": self.target, "fields": self.fields, "crc": checksum, "size": size, "pid": os.getpid(),
                     "served": self.served, "version": version})

    def do_seen(self):
        self.answer(seen)

    def do_raw(self, reply=""):
        self.stays_open = False
        self.wfile.write(reply.encode("latin-1"))

    def do_stale(self):
        """Acts like a server whose keep-alive timer fires just as a request arrives."""
        self.do_raw() if self.served else self.echo()

    def do_cookie(self):
        self.answer(None, "Set-Cookie: " + self.field("cookie"))

    def do_big(self, mib, chunked=None):
        self.wfile.write(self.head("Transfer-Encoding: chunked" if chunked else f"Content-Length: {int(mib) * MIB}"))
        for index in range(int(mib)):
            (self.chunk if chunked else self.wfile.write)(bytes([index % 251]) * MIB)
        if chunked:
            self.chunk(b"")

    def do_drip(self):
        """Starts in pieces so small that the client keeps up, until its socket is full."""
        self.wfile.write(self.head(f"Content-Length: {20 * MIB}"))
        for _ in range(256):
            self.wfile.write(bytes(4096))
            time.sleep(0.002)
        self.wfile.write(bytes(19 * MIB))

    def do_parts(self, type):
        """Sends a head, then one part each time that /release is requested."""
        self.wfile.write(self.head(f"Content-Type: {type}", "Transfer-Encoding: chunked"))
        for number in range(2):
            is_released.wait()
            is_released.clear()
            self.chunk(b"data: %d\n\n" % number)
        self.chunk(b"")

    def do_duplex(self):
        self.wfile.write(self.head("Transfer-Encoding: chunked"))
        for block in self.body():
            self.chunk(block.upper())
        self.chunk(b"")

    def do_tunnel(self):
        self.stays_open = False
        self.wfile.write(b"HTTP/1.1 101\r\nConnection: upgrade\r\nUpgrade: %s\r\n\r\n" % self.field("upgrade").encode())
        while data := self.rfile.read1():
            self.wfile.write(data)

    def do_wait(self):
        is_released.wait()
        self.echo()

    def do_release(self):
        is_released.set()
        self.echo()

    def do_grow(self, mib):
        take(float(mib))
        self.echo()

    def do_collect(self):
        hoard.clear()
        self.echo()

    def do_overwrite(self):
        os.write(overwrite_pipe[1], b"!" * options.forks)
        self.echo()

    def do_hang(self):
        self.echo()
        is_hung.set()

    def do_exit(self):
        self.stays_open = False
        self.echo()
        os._exit(3)

    def do_die(self):
        print("ValueError: it was asked to", file=sys.stderr)
        os._exit(1)

    def do_say(self, text):
        os.write(2, text.encode("latin-1"))
        self.echo()


def fork_sharers():
    for _ in range(options.forks):
        if os.fork() == 0:
            os.read(overwrite_pipe[0], 1)
            for offset in range(0, len(hoard[0]), 4096):
                hoard[0][offset] = 1
            signal.pause()


def leak_steadily():
    while options.leak:
        take(options.leak / 20)
        time.sleep(0.05)


parser = argparse.ArgumentParser()
parser.add_argument("--hold", type=float, default=0, help="MiB to take at the start")
parser.add_argument("--leak", type=float, default=0, help="MiB to take each second")
parser.add_argument("--forks", type=int, default=0, help="children that share what it holds")
parser.add_argument("--deaf", type=int, default=0, help="first requests that it never answers")
parser.add_argument("--serial", action="store_true", help="serve one connection at a time")
parser.add_argument("--stubborn", action="store_true", help="ignore SIGTERM")
parser.add_argument("--version-file", type=pathlib.Path, help="wait for this file with the port open, then read it")
options = parser.parse_args()

if options.stubborn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
take(options.hold)
overwrite_pipe = os.pipe()
fork_sharers()
threading.Thread(target=leak_steadily, daemon=True).start()

family = socketserver.UnixStreamServer if "SOCKET" in os.environ else socketserver.TCPServer
bases = (family,) if options.serial else (socketserver.ThreadingMixIn, family)
Server = type("Server", bases, {"daemon_threads": True, "allow_reuse_address": True, "request_queue_size": 256})
Connection.disable_nagle_algorithm = family is socketserver.TCPServer
server = Server(os.environ.get("SOCKET") or (os.environ.get("BIND", "127.0.0.1"), int(os.environ["PORT"])), Connection)

while options.version_file and not options.version_file.exists():
    time.sleep(0.01)
version = options.version_file and options.version_file.read_text()
if version == "broken":
    sys.exit("this version is broken")
server.serve_forever()

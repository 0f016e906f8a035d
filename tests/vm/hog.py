"""An app that takes 1 GB in one system call when it gets a POST."""

import http.server
import mmap
import os

# Without it the kernel would refuse outright, on a machine this small.
MAP_NORESERVE = 0x4000


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        if self.path == "/mapped":
            mmap.mmap(-1, 1 << 30, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE | MAP_NORESERVE)
        else:
            os.posix_fallocate(os.memfd_create("hog"), 0, 1 << 30)

    def do_GET(self):
        self.send_response(204)
        self.end_headers()


http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()

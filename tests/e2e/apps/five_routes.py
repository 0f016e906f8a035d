"""Five routes that all make garbage. The one named by $LEAKY, if any, also keeps 64 KiB a request."""

import os

from flask import Flask, request

ROWS = {"home": 1, "users": 10, "upload": 20, "search": 50, "report": 200}
app = Flask(__name__)
kept = []


@app.route("/<route>", methods=["GET", "POST"])
@app.route("/<route>/<int:_id>")
def answer(route, _id=None):
    request.get_data()
    if route == os.environ["LEAKY"]:
        kept.append(bytearray(b"x") * 65536)
    return [{"id": row, "name": f"row {row}"} for row in range(ROWS[route])]

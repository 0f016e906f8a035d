"""Keeps `kb` kibibytes for ever at each request to /grow."""

import flask

app = flask.Flask("growing")
hoard = []


@app.route("/", methods=["GET", "POST"])
@app.route("/grow", methods=["GET", "POST"])
def grow():
    hoard.append(b"\7" * (1024 * flask.request.args.get("kb", 0, type=int)))
    return b"got " + flask.request.get_data()

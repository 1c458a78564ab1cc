"""The web application: the files of the page, and the three questions that the page asks."""

import json
import mimetypes
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import asdict
from importlib.resources import files
from typing import Any

from flask import Flask, Response, request, send_file

from iclab._explorer import simulations
from iclab._explorer.answer import Axis, Point, answer
from iclab._explorer.view import (
    DEFAULTS,
    GROUPS,
    LINES,
    MAX_PINS,
    PRESETS,
    SETTINGS,
    VERSION,
    AddressError,
    View,
    read_address,
)

# The browser itself then refuses to load anything from elsewhere. Plotly writes its styles inline.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"


def _description() -> dict[str, Any]:
    """What the page builds itself from."""
    return {
        "groups": [
            {"title": title, "controls": [*map(asdict, controls)]}
            for title, controls in GROUPS
        ],
        "defaults": DEFAULTS,
        "settings": SETTINGS,
        "lines": {
            key: {"label": line.label, "help": line.help} for key, line in LINES.items()
        },
        "presets": {
            name: {
                "title": preset.title,
                "lesson": preset.lesson,
                "view": View.of_preset(name),
            }
            for name, preset in PRESETS.items()
        },
        "version": VERSION,
        "maxPins": MAX_PINS,
        "simulation": {"points": simulations.POINTS, "repeats": simulations.REPEATS},
    }


def _asked_view() -> View:
    """It comes as JSON, which a browser lets no other site send here."""
    match request.get_json():
        case {"address": str(address)}:
            return read_address(address)
    raise AddressError("there is none in the request")


def _as_lines(events: Generator[simulations.Event, None, None]) -> Iterator[str]:
    with closing(events):
        for event in events:
            yield json.dumps(event) + "\n"


def build_app() -> Flask:
    # The system's own types may be wrong, as in the registry of Windows, and a browser then runs no module.
    for kind, ending in (
        ("text/javascript", ".js"),
        ("text/css", ".css"),
        ("text/html", ".html"),
    ):
        mimetypes.add_type(kind, ending)
    app, queue = Flask(__name__), simulations.Simulations()
    app.config.update(
        TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=100_000
    )
    app.json.sort_keys = False  # type: ignore[attr-defined]

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/plotly.js")
    def plotly() -> Response:
        return send_file(str(files("plotly") / "package_data" / "plotly.min.js"))

    @app.post("/start")
    def start() -> dict[str, Any]:
        try:
            view, fault = _asked_view(), None
        except AddressError as error:
            view, fault = View(), str(error)
        return {"page": _description(), "view": view, "fault": fault}

    @app.post("/answer")
    def answered() -> dict[str, Any]:
        return answer(_asked_view())

    @app.post("/simulate")
    def simulate() -> Response:
        choices = _asked_view().choices
        events = queue.events(Point.of(choices), Axis.of(choices))
        return Response(_as_lines(events), mimetype="application/x-ndjson")

    @app.errorhandler(AddressError)
    def refuse(error: AddressError) -> tuple[dict[str, str], int]:
        return {"fault": str(error)}, 400

    @app.after_request
    def confine(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = _POLICY
        return response

    return app

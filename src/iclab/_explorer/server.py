"""This module is the web application, which serves the page and answers it.

The page asks three things about its address: `/start`, `/answer` and `/simulate`.
"""

import json
import mimetypes
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import asdict
from http import HTTPStatus
from importlib.resources import files

from flask import Flask, Response, jsonify, request, send_file

from iclab._explorer import measuring, simulations
from iclab._explorer.address import VERSION, AddressError, read_address
from iclab._explorer.answer import answer
from iclab._explorer.controls import DEFAULTS, GROUPS, SETTINGS
from iclab._explorer.lines import LINES
from iclab._explorer.presets import PRESETS
from iclab._explorer.simulations import SimulationEvent, SimulationQueue
from iclab._explorer.view import MAX_PINS, View

# With this policy, the browser itself refuses to load anything from elsewhere. Plotly
# writes its styles inline.
_CONTENT_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "frame-ancestors 'none'"
)
# The system's own types may be wrong, as they can be in the registry of Windows. A
# browser then runs no script.
_MIME_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html"}
# A request holds only an address, which is far shorter than this.
_LARGEST_REQUEST_BYTES = 100_000


def build_app() -> Flask:
    """Return the application, which answers only under the names of this machine."""
    for ending, mime_type in _MIME_TYPES.items():
        mimetypes.add_type(mime_type, ending)
    app = Flask(__name__)
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]
    app.config["MAX_CONTENT_LENGTH"] = _LARGEST_REQUEST_BYTES
    # The page shows lines, presets and options in the order of their keys.
    app.json.sort_keys = False  # type: ignore[attr-defined]
    queue = SimulationQueue()

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/plotly.js")
    def plotly() -> Response:
        return send_file(str(files("plotly") / "package_data" / "plotly.min.js"))

    @app.post("/start")
    def start() -> Response:
        try:
            view = _asked_view()
        except AddressError as error:
            return jsonify(page=_page_description(), view=View(), fault=str(error))
        return jsonify(page=_page_description(), view=view, fault=None)

    @app.post("/answer")
    def answer_view() -> Response:
        return jsonify(answer(_asked_view()))

    @app.post("/simulate")
    def simulate() -> Response:
        events = queue.events(_asked_view())
        return Response(_as_lines(events), mimetype="application/x-ndjson")

    @app.errorhandler(AddressError)
    def refuse(error: AddressError) -> tuple[Response, int]:
        return jsonify(fault=str(error)), HTTPStatus.BAD_REQUEST

    @app.after_request
    def confine(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = _CONTENT_POLICY
        return response

    return app


def _asked_view() -> View:
    """Return the view of the address in the request.

    The address must come as JSON, which a browser lets no other site send here.
    """
    content = request.get_json()
    if not isinstance(content, dict) or not isinstance(content.get("address"), str):
        raise AddressError("there is none in the request")
    return read_address(content["address"])


def _page_description() -> dict[str, object]:
    """Return everything that the page builds itself from."""
    groups = []
    for group in GROUPS:
        controls = [asdict(control) for control in group.controls]
        groups.append({"title": group.title, "controls": controls})
    lines = {}
    for key, line in LINES.items():
        lines[key] = {"label": line.label, "help": line.help}
    presets = {}
    for name, preset in PRESETS.items():
        view = View.of_preset(name)
        presets[name] = {"title": preset.title, "lesson": preset.lesson, "view": view}
    return {
        "groups": groups,
        "defaults": DEFAULTS,
        "settings": SETTINGS,
        "lines": lines,
        "presets": presets,
        "version": VERSION,
        "maxPins": MAX_PINS,
        "simulation": {
            "points": simulations.POINTS,
            "repeats": measuring.REPEATS,
            "prompts": measuring.TEST_PROMPTS,
        },
    }


def _as_lines(events: Generator[SimulationEvent, None, None]) -> Iterator[str]:
    """Yield each event as a line of JSON, and close the events when the page leaves."""
    with closing(events):
        for event in events:
            yield json.dumps(event) + "\n"

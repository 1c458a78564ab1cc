"""`iclab explore`."""

import socket
import sys
import threading
import webbrowser
from typing import Annotated

from cyclopts import Parameter

from iclab._support import checks
from iclab._support.errors import InputError, require_extra

_LOOPBACK = "127.0.0.1"


def explore(
    *,
    port: Annotated[
        int, Parameter(help="Port on 127.0.0.1; 0 picks a free one. Default 8050.")
    ] = 8050,
    browser: Annotated[
        bool,
        Parameter(
            help="With --no-browser, only print the address.", negative="--no-browser"
        ),
    ] = True,
) -> None:
    """Explore the theory on a local page. Ctrl-C stops it."""
    port = checks.integer("port", port, 0, 65535)
    require_extra("explore", "flask", "plotly")
    import logging

    from werkzeug.serving import make_server

    from iclab._explorer.server import build_app

    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"cannot listen on port {port} ({error.strerror}): give another --port"
        ) from None
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    with listener:
        server = make_server(
            _LOOPBACK, port, build_app(), threaded=True, fd=listener.fileno()
        )
        address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/"
        print(f"Exploring at {address}", flush=True)
        if browser and sys.stdout.isatty():
            threading.Thread(
                target=webbrowser.open, args=(address,), daemon=True
            ).start()
        server.serve_forever()

"""This module holds the command `iclab explore`."""

import logging
import socket
import sys
import threading
import webbrowser
from typing import Annotated

from cyclopts import Parameter

from iclab._support import checks
from iclab._support.errors import InputError, require_extra

_LOOPBACK = "127.0.0.1"
_HIGHEST_PORT = 65535

_PORT = Parameter(help="Port on 127.0.0.1; 0 picks a free one. Default 8050.")
_BROWSER = Parameter(
    help="With --no-browser, only print the address.", negative="--no-browser"
)


def explore(
    *, port: Annotated[int, _PORT] = 8050, browser: Annotated[bool, _BROWSER] = True
) -> None:
    """Explore the theory on a local page. Ctrl-C stops it."""
    port = checks.integer("port", port, 0, _HIGHEST_PORT)
    require_extra("explore", "flask", "plotly")
    from werkzeug.serving import make_server

    from iclab._explorer.server import build_app
    from iclab._explorer.worker import use_one_blas_thread

    use_one_blas_thread()
    # Otherwise the server would print a line for each move of a slider.
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    with _listen(port) as listener:
        server = make_server(
            _LOOPBACK, port, build_app(), threaded=True, fd=listener.fileno()
        )
        _, actual_port = listener.getsockname()
        address = f"http://{_LOOPBACK}:{actual_port}/"
        print(f"Exploring at {address}", flush=True)
        if browser and sys.stdout.isatty():
            _open_in_browser(address)
        server.serve_forever()


def _listen(port: int) -> socket.socket:
    """Return a socket that listens on this machine only, or refuse the port."""
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"cannot listen on port {port} ({error.strerror}): give another --port"
        ) from None


def _open_in_browser(address: str) -> None:
    """Open the page from a thread, since the call may last as long as the browser."""
    threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

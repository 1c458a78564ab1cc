"""This module prints results to standard output, and notes to standard error."""

import json
import os
import sys
from collections.abc import Iterable
from typing import TextIO

from iclab._support.records import Record, plain
from iclab._support.wording import printable


def discard_output(stream: TextIO) -> None:
    """Send whatever is still written to a stream nowhere, as its reader has left."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def note(text: str) -> None:
    """Print to standard error. A closed pipe there does not stop the work."""
    lines = [printable(line) for line in text.split("\n")]
    try:
        print("\n".join(lines), file=sys.stderr)
    except BrokenPipeError:
        discard_output(sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    """Print each warning as a note."""
    for warning in warnings:
        note(f"warning: {warning}")


def print_json(value: object) -> None:
    """Print a value as one line of strict JSON."""
    print(json.dumps(plain(value), allow_nan=False))


def report(result: Record, as_json: bool) -> None:
    """Print a result as JSON or as a table, and then its warnings."""
    if as_json:
        print_json(result)
    else:
        print(result._table(), flush=True)
    warn(result.warnings)

"""This module prints results to standard output, and notes to standard error."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from typing import TextIO, TypeVar

from iclab._support.records import Record, plain
from iclab._support.wording import printable

_Result = TypeVar("_Result", bound=Record)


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


def report(
    result: _Result,
    as_json: bool,
    full: bool = False,
    answer: Callable[[_Result], str] | None = None,
) -> None:
    """Print a result, and then its warnings.

    Args:
        result: What the command found.
        as_json: Whether to print the result as JSON.
        full: Whether to print the result's own table, even if it has an `answer`.
        answer: A function that puts the result into a few sentences.
    """
    if as_json:
        print_json(result)
    elif full or answer is None:
        print(result._table(), flush=True)
    else:
        print(answer(result), flush=True)
    warn(result.warnings)

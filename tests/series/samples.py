"""Generated series, and the reader's view of a table without the measurements."""

import os
from contextlib import contextmanager, redirect_stdout
from functools import partial

import numpy as np
import pandas as pd

from iclab._series.diagnose.preparation import prepare, require_rows
from iclab._tables.measurements import read_series
from iclab._tables.options import ReadOptions


def ar1(rows, dim, coefficient, seed=0):
    """Return stationary Gaussian columns of unit variance.

    The coefficient may differ by column.
    """
    values = np.random.default_rng(seed).standard_normal((rows, dim))
    values[1:] *= np.sqrt(1 - np.square(coefficient))
    for row in range(1, rows):
        values[row] += coefficient * values[row - 1]
    return values


def ar1_k2(coefficient, length):
    lags = np.arange(1 - length, length)
    return np.sum((1 - abs(lags) / length) * coefficient ** (2 * abs(lags)))


def readings(rows=200):
    """Three columns as a logger rounds them."""
    values = ar1(rows, 3, 0.6) * [5, 400, 300] + [0, 1500, 1200]
    return pd.DataFrame(values, columns=["temp", "load", "count"]).round(
        {"temp": 2, "load": 1, "count": 0}
    )


def days(rows=200):
    return pd.date_range("2024-01-01", periods=rows)


def read(data, *, difference=False, **options):
    [table] = read_series(
        data,
        ReadOptions.checked(**options),
        require_rows=partial(require_rows, 8),
    )
    return prepare(table, 8, difference)


def measured(data, target=None, **options):
    [table] = read_series(data, ReadOptions.checked(**options), target=target)
    return table


@contextmanager
def closed_pipe():
    """Send standard output into a pipe whose reader has left, as `head` does."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w", encoding="utf-8") as pipe, redirect_stdout(pipe):
        yield


def warned(result, *words):
    return any(all(word in warning for word in words) for warning in result.warnings)


def lengths(result):
    return [result.law_length, result.one_step_length, result.ridge_length]


def agrees(estimates, expected):
    """Whether the mean of independent estimates is within four standard errors."""
    stderr = np.std(estimates, ddof=1) / np.sqrt(len(estimates))
    return abs(np.mean(estimates) - expected) < 4 * stderr

"""Measure the time and memory of `iclab diagnose`, and its lag sums against a loop."""

import os
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from measure import print_table, run_command
from scipy.signal import lfilter

from iclab._series import lagsums


def seasonal_series(rows, dim):
    rng, values = np.random.default_rng(0), np.empty((dim, rows))
    for column in values:
        season = np.sin(2 * np.pi * (np.arange(rows) / 24 + rng.random()))
        column[:] = (lfilter([1], [1, -0.9], rng.standard_normal(rows)) + season).round(
            4
        )
    return values.T


def write(folder, rows, dim, suffix):
    path, values = Path(folder, f"{rows}{suffix}"), seasonal_series(rows, dim)
    if suffix == ".npy":
        np.save(path, values)
    else:
        frame = pd.DataFrame(values, copy=False).add_prefix("sensor")
        frame.insert(0, "date", pd.date_range("2000", periods=rows, freq="h"))
        duckdb.from_df(frame).write_csv(str(path))
    return path


def command(arguments):
    """Seconds, CPU seconds and peak gigabytes."""
    before = os.times()
    seconds, peak = run_command(f"diagnose {arguments}")
    after = os.times()
    return seconds, after.children_user + after.children_system - sum(before[2:4]), peak


def timed(function):
    start, cpu = time.perf_counter(), time.process_time()
    return function(), time.perf_counter() - start, time.process_time() - cpu


def row(name, seconds, cpu, peak=None, remark=""):
    return name, f"{seconds:.2f}", f"{cpu:.2f}", f"{peak:.2f}" if peak else "", remark


def commands(folder):
    small = write(folder, 17_000, 7, ".csv")
    yield row(
        "17,000 × 7, CSV", *min(command(small) for _ in range(3)), "target: about 2 s"
    )
    yield row("the same with --plot", *command(f"{small} --plot {folder}/plot.png"))
    quarter = command(write(folder, 250_000, 32, ".npy"))
    yield row("250,000 × 32, .npy", *quarter)
    whole = command(write(folder, 1_000_000, 32, ".npy"))
    yield row(
        "1,000,000 × 32, .npy",
        *whole,
        f"{whole[0] / quarter[0]:.1f} times as long for 4 times the rows",
    )
    yield row(
        "1,000,000 × 32, CSV",
        *command(write(folder, 1_000_000, 32, ".csv")),
        "target: 30 s, 2 GB",
    )


def against_literal(reach=8320):
    """The lags that 64 strides of 128 rows need."""
    z = seasonal_series(17_000, 7).astype(np.float32, order="C")
    slow, *slow_times = timed(
        lambda: [
            np.square(np.einsum("ti,ti->t", z[: len(z) - t], z[t:])).sum()
            for t in range(reach + 1)
        ]
    )
    fast, *fast_times = timed(lambda: lagsums.squared_products(z, reach))
    np.testing.assert_allclose(fast, slow, rtol=1e-4)
    yield row(
        f"fourth moments at {reach:,} lags of 17,000 × 7, lag by lag", *slow_times
    )
    yield row(
        "the same by FFT",
        *fast_times,
        remark=f"{slow_times[0] / fast_times[0]:.0f} times as fast",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = [*commands(scratch), *against_literal()]
    print_table(
        "iclab diagnose, start-up included",
        ("Case", "Seconds", "CPU seconds", "Peak GB", ""),
        rows,
    )

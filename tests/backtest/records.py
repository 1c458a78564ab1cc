"""Records whose truth is known."""

import math

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from iclab._series.backtest.relation import Relation
from iclab._series.backtest.timeline import Timeline

DRIFTING = Relation(
    lasting_var=1,
    drifting_var=0.5,
    drift_length=40,
    slow_noise_var=0.2,
    noise_length=6,
    white_noise_var=0.1,
)


def ar1(rng, length, *shape):
    """Return stationary columns with variance 1 and the correlation exp(−t/length)."""
    keep = math.exp(-1 / length)
    shocks = rng.standard_normal(shape)
    shocks[1:] *= math.sqrt(1 - keep**2)
    return lfilter([1], [1, -keep], shocks, axis=0)


def described(rows, dim=4, seed=0, relation=DRIFTING):
    """Features x0, x1, … and a label y, drawn from the description."""
    rng = np.random.default_rng(seed)
    x = ar1(rng, 3, rows, dim)
    tasks = math.sqrt(relation.lasting_var) * rng.standard_normal(dim)
    tasks = tasks + math.sqrt(relation.drifting_var) * ar1(
        rng, relation.drift_length, rows, dim
    )
    noise = math.sqrt(relation.slow_noise_var) * ar1(rng, relation.noise_length, rows)
    noise += math.sqrt(relation.white_noise_var) * rng.standard_normal(rows)
    return (
        pd.DataFrame(x)
        .add_prefix("x")
        .assign(y=np.vecdot(x, tasks) / math.sqrt(dim) + noise)
    )


def seasonal(rows, period=24, seed=0):
    """Return an hourly load that repeats a jagged profile, and an unrelated sensor."""
    rng = np.random.default_rng(seed)
    load = (
        50 + 5 * np.resize(rng.standard_normal(period), rows) + 2 * ar1(rng, 10, rows)
    )
    hours = pd.date_range("2024-01-01", periods=rows, freq="h", name="time")
    return pd.DataFrame({"sensor": ar1(rng, 5, rows), "load": load}, index=hours)


def with_gaps(table, share=0.1, seed=0):
    """Single cells blanked at random, and one long stretch."""
    blanked = table.mask(
        np.random.default_rng(seed).random(table.shape) < share / table.shape[1]
    )
    blanked.iloc[len(table) // 3 : len(table) // 3 + len(table) // 20] = np.nan
    return blanked


def timeline_of(table, delay=1):
    """With the last column as the label."""
    values = table.to_numpy()
    return Timeline.of(values[:, :-1], values[:, -1], 0, delay)


def literal_posterior(relation, x, y, times):
    """Return the mean and deviation of the last row's label, given the other labels."""
    lags = np.abs(times[:, None] - times)
    task = relation.lasting_var + relation.drifting_var * np.exp(
        -lags / relation.drift_length
    )
    noise = relation.slow_noise_var * np.exp(
        -lags / relation.noise_length
    ) + relation.white_noise_var * (lags == 0)
    covariance = x @ x.T / x.shape[1] * task + noise + 1
    weights = np.linalg.solve(covariance[:-1, :-1], covariance[:-1, -1])
    return weights @ y, math.sqrt(covariance[-1, -1] - weights @ covariance[:-1, -1])


def by_name(result):
    return {(row["predictor"], row["context"]): row for row in result.results}


def codes(result):
    return result.to_dict()["warning_codes"]


def daily(start="2020-01-01", **columns):
    table = pd.DataFrame(columns)
    return table.set_axis(pd.date_range(start, periods=len(table), name="date"))

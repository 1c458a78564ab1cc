"""Measure the backtest's time, memory and scaling.

With `--known`, check its answers on records whose truth is known instead.

forecasts.py and competitions.py have its errors on public series.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measure import best_seconds, print_table, run_command
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter
from sklearn.linear_model import Ridge

import iclab

ROWS, LENGTH, SERIES = 17_000, 128, 200


def record(rows):
    """Return six hourly sensors, and a target whose relation to them drifts."""
    rng = np.random.default_rng(0)
    x = lfilter([0.4], [1, -0.9], rng.standard_normal((rows, 6)), axis=0)
    x += np.sin(2 * np.pi * (np.arange(rows)[:, None] / 24 + rng.random(6)))
    tasks = rng.standard_normal(6) + lfilter(
        [0.05], [1, -0.99], rng.standard_normal((rows, 6)), axis=0
    )
    y = np.vecdot(x, tasks) + lfilter([0.4], [1, -0.8], rng.standard_normal(rows))
    hours = pd.date_range("2000-01-01", periods=rows, freq="h", name="time")
    return pd.DataFrame(x, index=hours).add_prefix("x").assign(y=y).round(4)


def long_table(series, rows):
    """Daily random walks that are higher at weekends."""
    days = pd.date_range("2022-01-01", periods=rows, name="ds")
    walks = np.random.default_rng(0).standard_normal((rows, series)).cumsum(axis=0)
    wide = pd.DataFrame(100 + walks + 5 * (days.day_of_week > 4)[:, None], days).round(
        2
    )
    return (
        wide.add_prefix("s")
        .reset_index()
        .melt("ds", var_name="unique_id", value_name="y")
    )


def looped_ridge(table):
    """The second half's predictions, with one scikit-learn model for each."""
    x, y, predictions = table.to_numpy()[:, :-1], table["y"].to_numpy(), []
    z = x / x[: len(y) // 2].std(axis=0)
    for row in range(len(y) // 2, len(y)):
        fitted = Ridge(iclab.baselines.Ridge().penalty * LENGTH).fit(
            z[row - LENGTH : row], y[row - LENGTH : row]
        )
        predictions.append(fitted.predict(z[row : row + 1])[0])
    return np.array(predictions)


def against_a_loop():
    table, found = record(ROWS), {}
    options = {"target": "y", "predictor": "ridge", "context": "recent"}
    ours = best_seconds(lambda: found.update(result=iclab.backtest(table, **options)))
    loop = best_seconds(lambda: found.update(predictions=looped_ridge(table)), runs=1)
    [error] = (
        row["error"] for row in found["result"].results if row["predictor"] == "ridge"
    )
    gap = error / np.mean((found["predictions"] - table["y"][ROWS // 2 :]) ** 2) - 1
    print_table(
        f"Ridge on recent rows, {ROWS:,} × 7",
        [
            "Whole backtest",
            "Loop over scikit-learn, scored rows only",
            "Ratio",
            "Relative gap in the error",
        ],
        [[f"{ours:.2f} s", f"{loop:.1f} s", f"{loop / ours:.0f}×", f"{abs(gap):.0e}"]],
    )


def by_size():
    rows, first = [], None
    with tempfile.TemporaryDirectory() as folder:
        for size in (ROWS, 10 * ROWS):
            record(size).to_csv(path := Path(folder) / "record.csv")
            seconds, gigabytes = run_command(f"backtest {path} --target y")
            first = first or seconds
            rows.append(
                [
                    f"{size:,} × 7",
                    f"{seconds:.1f} s",
                    f"{seconds / first:.1f}×",
                    f"{gigabytes:.2f} GB",
                ]
            )
        long_table(SERIES, 500).to_csv(path, index=False)
        seconds, gigabytes = run_command(f"backtest {path} --target y --horizon 1")
        rows.append(
            [
                f"{SERIES} series of 500 rows",
                f"{seconds:.0f} s",
                "",
                f"{gigabytes:.2f} GB",
            ]
        )
    print_table(
        "The default backtest, start-up included",
        ["Record", "Time", "Ratio", "Peak memory"],
        rows,
    )


def processor_seconds(table, runs=3, **options):
    """Return the least processor time of some backtests of the target `y`."""
    times = []
    for _ in range(runs):
        start = time.process_time()
        iclab.backtest(table, target="y", **options)
        times.append(time.process_time() - start)
    return min(times)


def along_a_path():
    """Print what 24 leads cost beside one."""
    cases = [
        ("200 days", long_table(1, 200), {}),
        ("1,000 days", long_table(1, 1000), {}),
        ("3,000 hours × 7", record(3000), {}),
        ("1,000 days, only `stacked`", long_table(1, 1000), {"predictor": "stacked"}),
        (f"{SERIES} series of 200 days", long_table(SERIES, 200), {"runs": 1}),
    ]
    rows = []
    for name, table, options in cases:
        one = processor_seconds(table, horizon=1, **options)
        path = processor_seconds(table, horizon="1:24", **options)
        rows.append([name, f"{one:.2f} s", f"{path:.2f} s", f"{path / one:.1f}×"])
    header = ["Record", "One lead", "24 leads", "Ratio"]
    print_table("The processor time of a path", header, rows)


def spread(values, form):
    return f"{np.mean(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def on_a_known_description(records=20, size=4000, length=64):
    truth = {
        "lasting_share": 0.7,
        "drift_length": 50,
        "slow_noise_share": 0.6,
        "noise_length": 8,
    }
    experiment = iclab.Experiment(
        dim=5,
        context_length=length,
        kernel="exponential:4",
        query="correlated",
        task_drift="constant:1@0.7+exponential:50@0.3",
        noise_var=0.25,
        noise_kernel="exponential:8@0.6+independent@0.4",
    )
    bayes = iclab.baselines.BayesRidge().predictor(experiment)
    drawn = iclab.sample_prompts(experiment.train.replace(context_length=size), records)
    ratios, results = [], []
    for x, y in zip(drawn.x, drawn.y, strict=True):
        options = {
            "predictor": "fitted-bayes",
            "context": "recent",
            "context_length": length,
        }
        results.append(iclab.backtest(np.column_stack([y, x]), target=0, **options))
        xs, ys = (
            sliding_window_view(each[size // 2 - length :], length + 1, axis=0)
            for each in (x, y)
        )
        best = np.mean(
            (bayes(xs.mT[:, :-1], ys[:, :-1], xs.mT[:, -1]) - ys[:, -1]) ** 2
        )
        ratios.append(results[-1].recommended["error"] / best)
    rows = [
        ["Error over the true posterior's", 1, spread(ratios, ".3f"), ""],
        [
            "`coverage`",
            "90%",
            spread([result.coverage for result in results], ".1%"),
            "",
        ],
    ]
    for name, value in truth.items():
        ends = np.array([result.fitted["intervals"][name] for result in results])
        held = np.count_nonzero((ends[:, 0] < value) & (value < ends[:, 1]))
        fitted = spread([result.fitted[name] for result in results], ".3g")
        rows.append([f"`{name}`", value, fitted, f"{held} of {records}"])
    header = ["", "Truth", "Mean (range)", "95% intervals that hold the truth"]
    print_table(
        f"{records} records of {size:,} rows from one description", header, rows
    )


def on_random_walks(records=60, rows=400):
    rng, claims = np.random.default_rng(0), []
    for place in range(records):
        walks = pd.DataFrame(
            rng.standard_normal((rows, 3)).cumsum(axis=0),
            pd.date_range("2020", periods=rows),
        )
        walks = walks[rng.random(rows) >= 0.25 * (place % 2)]
        result = iclab.backtest(
            walks, target=0, horizon=(0, 1, 5)[place % 3], context_length=32
        )
        claims.append(
            (result.beats_last_label, not result.verdict.startswith("Nothing beats"))
        )
    title = (
        f"Random walks of {rows} days, at horizons 0, 1 and 5. Every other one lacks a "
        "quarter of its rows"
    )
    header = ["Records", "The last label is beaten", "The verdict claims anything"]
    print_table(title, header, [[records, *np.sum(claims, axis=0)]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--known", action="store_true")
    arguments = parser.parse_args()
    if arguments.known:
        on_a_known_description()
        on_random_walks()
    else:
        against_a_loop()
        by_size()
        along_a_path()

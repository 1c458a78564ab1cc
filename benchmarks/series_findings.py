"""Count how often `diagnose` reports noise as a finding, and its interval holds.

The records are stationary and Gaussian, and the argument is their number for each row
of the table. Ridge has no part in any finding, so it is not measured here.
"""

import math
import sys
from unittest import mock

import numpy as np
from measure import print_table
from scipy.signal import lfilter

import iclab
from iclab._series.diagnose.analysis import SeriesAnalysis
from iclab._series.diagnose.regression import WindowRegression

NOISE_VAR = 0.01
SETTINGS = [  # d, ξ, T, ℓ, and the share of blank rows
    (1, 0, 500, 128, 0),
    (1, 4, 500, 32, 0),
    (1, 4, 1000, 128, 0),
    (1, 0, 2000, 32, 0),
    (1, 48, 2000, 128, 0),
    (2, 16, 1000, 64, 0.2),
    (3, 4, 1000, 128, 0),
    (8, 200, 500, 128, 0),
    (8, 16, 4000, 128, 0),
    (8, 48, 4000, 128, 0),
]
FINDINGS = ("halves-differ", "bursts", "even-windows", "season")


def outcome(result, truth):
    """Return which findings were made, and whether the interval holds the truth."""
    codes = {warning.code for warning in result.warnings}
    doubts_law = result.verdict.startswith(("The law does not", "The law holds only"))
    is_useless = result.recommended_stride > 1 and truth == result.context_length
    low, high = result.one_step_interval
    return (
        doubts_law,
        *(code in codes for code in FINDINGS),
        is_useless,
        low <= truth <= high,
    )


def rates(dim, correlation_length, rows, length, blank, records):
    coefficient = math.exp(-1 / correlation_length) if correlation_length else 0.0
    lags = np.arange(1 - length, length)
    k2 = np.sum((1 - abs(lags) / length) * coefficient ** (2 * abs(lags)))
    spread = (dim + 1) / dim  # (E|z|⁴ − d)/d² for Gaussian rows
    truth = length * ((spread + NOISE_VAR) / (k2 * spread + NOISE_VAR))
    rng, outcomes = np.random.default_rng([dim, correlation_length, rows]), []
    for seed in range(records):
        shocks = rng.standard_normal((rows, dim))
        shocks[0] /= math.sqrt(1 - coefficient**2)  # a stationary start
        values = lfilter([1], [1, -coefficient], shocks, axis=0)
        values[rng.random(rows) < blank] = np.nan
        outcomes.append(
            outcome(iclab.diagnose(values, context_length=length, seed=seed), truth)
        )
    setting = (
        dim,
        correlation_length,
        f"{rows:,}",
        length,
        f"{blank:.0%}",
        f"{rows / (dim * k2):.0f}",
    )
    return *setting, *(f"{share:.1%}" for share in np.mean(outcomes, axis=0))


def report(settings, records):
    with (
        mock.patch.object(WindowRegression, "ridge_errors", return_value=(0.5, 0.5)),
        mock.patch.object(WindowRegression, "rough_ridge_length", return_value=1.0),
        mock.patch.object(WindowRegression, "one_step_next_error", return_value=0.5),
        mock.patch.object(SeriesAnalysis, "_by_length", return_value=[]),
    ):
        print_table(
            f"Gaussian AR(1), {records} records a row. Targets: findings at most 5%, "
            "coverage at least 90%",
            (
                "d",
                "ξ",
                "T",
                "ℓ",
                "Blank",
                "T/(d k2)",
                "Law doubted",
                *FINDINGS,
                "Useless stride",
                "Coverage",
            ),
            [rates(*setting, records) for setting in settings],
        )


if __name__ == "__main__":
    report(SETTINGS, int(sys.argv[1]) if len(sys.argv) > 1 else 100)

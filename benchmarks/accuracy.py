"""How far the formulas and the settled theory lie from simulation.

Without arguments this takes a minute, on 24 random settings. `--full` takes about eight
minutes of one core, on the 160 that docs/theory.md quotes.
"""

import argparse
import math
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measure import print_table
from random_settings import (
    FAMILIES,
    experiment_of,
    family_of,
    random_setting,
    simulated,
)

import iclab

# The formula and its warning were designed on other draws.
DRAW = 7
# The reference simulations have other seeds, so they share no training set with this.
SETTLING_SEED = 2


class Gap(NamedTuple):
    """Each formula's error over the simulated one, less 1, and its standard error."""

    asymptotic: float
    corrected: float
    stderr: float
    warned: bool
    neglected: float


def gap(settings, ridge, precision, cache=None):
    error, stderr = simulated(settings, ridge, precision, cache)[:2]
    found = iclab.asymptotics.curve(experiment_of(settings), ridge=ridge)
    relative = (
        float(each) / error - 1
        for each in (found.asymptotic_icl_error, found.icl_error)
    )
    return Gap(*relative, stderr / error, bool(found.warned), float(found.neglected))


def summary(found):
    asymptotic, corrected, stderr, warned, _ = np.nan_to_num(
        np.abs(found), nan=math.inf
    ).T
    quiet = warned == 0
    return [
        len(found),
        *(f"{100 * np.median(column):.1f}" for column in (asymptotic, corrected)),
        quiet.sum(),
        f"{100 * corrected[quiet].max(initial=0):.1f}",
        f"{100 * (corrected - 2 * stderr)[quiet].max(initial=0):.1f}",
    ]


def print_random(count, cache):
    settings = [random_setting(DRAW, index) for index in range(count)]
    found = np.array([gap(*each, 0.01, cache) for each in settings])
    families = np.array([*map(family_of, range(count))])
    rows = [
        [name, *summary(found[families == name])] for name in dict.fromkeys(FAMILIES)
    ]
    header = [
        "Settings",
        "Count",
        "Median, limit",
        "Median, stated d",
        "Unwarned",
        "Their worst",
        "… less 2 SE",
    ]
    print_table("Gap to simulation, in %", header, [*rows, ["all", *summary(found)]])

    _, corrected, stderr, warned, neglected = np.abs(found).T
    rough = (warned > 0) & np.isfinite(corrected)
    within = (corrected - 2 * stderr <= neglected)[rough]
    print(
        f"\nThe median standard error is {np.median(stderr):.1%}. "
        f"Unsolved: {np.isnan(corrected).sum()}."
    )
    print(
        f"Of {rough.sum()} with a warning, {within.sum()} are within its estimate "
        "and two standard errors."
    )


def print_settled(count, cache):
    """Compare what `iclab.theory` answers by default with a separate simulation."""
    gaps, stderrs, seconds, warned = [], [], [], 0
    for index in range(count):
        settings, ridge = random_setting(DRAW, index)
        start = time.process_time()
        found = iclab.theory(experiment_of(settings), ridge=ridge, seed=SETTLING_SEED)
        taken = time.process_time() - start
        reference, reference_stderr = simulated(settings, ridge, 0.01, cache)[:2]
        gaps.append(abs(found.icl_error / reference - 1))
        stderrs.append(math.hypot(found.icl_stderr or 0, reference_stderr) / reference)
        warned += bool(found.warnings)
        if found.source == "simulation":
            seconds.append(taken)

    in_stderrs = np.divide(gaps, stderrs)
    rows = [
        ["Simulated", len(seconds)],
        ["With a warning", warned],
        ["Median gap", f"{np.median(gaps):.1%}"],
        ["Largest gap", f"{max(gaps):.1%}"],
        ["Over 10% off", np.sum(np.greater(gaps, 0.1))],
        ["Over 3% and 3 SE off", np.sum(np.greater(gaps, 0.03) & (in_stderrs > 3))],
        ["Core-seconds of a simulated answer, median", f"{np.median(seconds):.1f}"],
        ["… nine in ten", f"{np.quantile(seconds, 0.9):.1f}"],
        ["… the longest", f"{max(seconds):.1f}"],
    ]
    print_table("The settled theory", ["Quantity", "Value"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument(
        "--cache", type=Path, help="a folder in which to keep the simulated errors"
    )
    arguments = parser.parse_args()
    if arguments.cache:
        arguments.cache.mkdir(parents=True, exist_ok=True)
    count = 160 if arguments.full else 24
    print_random(count, arguments.cache)
    print_settled(count, arguments.cache)


if __name__ == "__main__":
    main()

"""How far each theory lies from simulation, and whether the finite-size warning tells.

Without arguments it takes half a minute, on 24 random settings. `--full` takes four minutes of one core, on
the 160 that docs/theory.md quotes.
"""

import argparse
import math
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

DRAW = 7  # the formula and its warning were settled on others


class Gap(NamedTuple):
    """The ICL errors of both theories over the simulated one, less 1, and its relative standard error."""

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
        f"\nThe median standard error is {np.median(stderr):.1%}. Unsolved: {np.isnan(corrected).sum()}."
    )
    print(
        f"Of {rough.sum()} with a warning, {within.sum()} are within its estimate and two standard errors."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument(
        "--cache", type=Path, help="a folder in which to keep the simulated errors"
    )
    arguments = parser.parse_args()
    if arguments.cache:
        arguments.cache.mkdir(parents=True, exist_ok=True)
    print_random(160 if arguments.full else 24, arguments.cache)


if __name__ == "__main__":
    main()

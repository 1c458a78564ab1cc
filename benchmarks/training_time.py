"""The accuracy and the speed of the formula for the error during training.

Without arguments this takes a minute, on 16 random settings at five times each.
`--full` takes five minutes of one core, on the 80 that docs/theory.md quotes.
"""

import argparse
import math

import numpy as np
from measure import best_seconds, print_table
from random_settings import FAMILIES, experiment_of, family_of, random_setting

import iclab
from iclab._settling.effort import repeats_workload
from iclab._simulation.simulate import simulate_along

# The formula and its warning were designed on other draws.
DRAW = 33
TIMES = (0.05, 0.3, 1, 4, 20)
SECONDS_PER_SETTING = 2.0
MOST_REPEATS = 400


def gaps_of(index, draw):
    """Return a row for each time: whether it warns, and each error's gap and SE."""
    settings, ridge = random_setting(draw, index)
    experiment = experiment_of(settings)
    repeats = repeats_workload(experiment).units_in(SECONDS_PER_SETTING)
    options = {"ridge": ridge, "repeats": min(repeats, MOST_REPEATS)}
    simulations = simulate_along(
        experiment, [options | {"training_time": time} for time in TIMES]
    )
    formula = iclab.asymptotics.curve(experiment, ridge=ridge, training_time=TIMES)
    rows = []
    for place, simulated in enumerate(simulations):
        error = simulated.icl_error
        # A training loss can be 0, so its gap is taken over the IDG error.
        loss_gap = formula.training_loss[place] - simulated.training_loss
        rows.append(
            {
                "family": family_of(index),
                "warned": formula.warned[place],
                "limit": abs(formula.asymptotic_icl_error[place] / error - 1),
                "icl": abs(formula.icl_error[place] / error - 1),
                "stderr": simulated.icl_stderr / error,
                "idg": abs(formula.idg_error[place] / simulated.idg_error - 1),
                "loss": abs(loss_gap) / simulated.idg_error,
            }
        )
    return rows


def summary(name, rows):
    """Return one line of the table, in per cent."""
    unwarned = [row for row in rows if not row["warned"]]

    def median(key):
        gaps = np.nan_to_num([row[key] for row in rows], nan=math.inf)
        return f"{100 * np.median(gaps):.1f}"

    worst = max((row["icl"] for row in unwarned), default=0)
    beyond_chance = max((row["icl"] - 2 * row["stderr"] for row in unwarned), default=0)
    medians = [median(key) for key in ("limit", "icl", "idg", "loss", "stderr")]
    worsts = [f"{100 * worst:.1f}", f"{100 * beyond_chance:.1f}"]
    return [name, len(rows), *medians, len(unwarned), *worsts]


def print_accuracy(count, draw):
    rows = [row for index in range(count) for row in gaps_of(index, draw)]
    lines = [
        summary(family, [row for row in rows if row["family"] == family])
        for family in dict.fromkeys(FAMILIES)
    ]
    header = ["Settings", "Points", "Limit", "Stated d", "IDG", "Training loss", "SE"]
    header += ["Unwarned", "Their worst", "… less 2 SE"]
    title = "Median gap to simulation during training, in %"
    print_table(title, header, [*lines, summary("all", rows)])


def print_speed():
    plain = iclab.Experiment()
    experiments = {
        "The default": plain,
        "With a kernel, a correlated query and a spectrum": plain.replace(
            kernel="exponential:5", query="correlated", task_cov="powerlaw:0.9"
        ),
        "With a feature covariance": plain.replace(feature_cov="powerlaw:1"),
    }
    rows = [[name, *milliseconds(each)] for name, each in experiments.items()]
    header = ["Experiment", "A point", "100 times", "The best time", "The best ridge"]
    print_table("The formula during training, in ms", header, rows)


def milliseconds(experiment):
    times = np.geomspace(0.01, 100, 100)
    jobs = [
        lambda: iclab.theory(experiment, training_time=1, formula_only=True),
        lambda: iclab.asymptotics.curve(experiment, training_time=times),
        lambda: iclab.theory(experiment, training_time="best", formula_only=True),
        lambda: iclab.theory(experiment, ridge="best", formula_only=True),
    ]
    return [f"{1e3 * best_seconds(job):.0f}" for job in jobs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument(
        "--draw", type=int, default=DRAW, help="another set of settings"
    )
    arguments = parser.parse_args()
    print_speed()
    print_accuracy(80 if arguments.full else 16, arguments.draw)


if __name__ == "__main__":
    main()

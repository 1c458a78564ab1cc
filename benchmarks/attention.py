"""This script times the softmax and depth formulas.

With `--train` it checks two of them on trained layers, which takes four minutes.
"""

import argparse
import math

from measure import best_seconds, print_table

import iclab
from iclab._predictors import softmax_search
from iclab._predictors.spectral import gaussian
from iclab._theory import depth_limit

PLAIN = iclab.Experiment(n_prompts=math.inf, n_tasks=math.inf)
CORRELATED = PLAIN.replace(kernel="exponential:10", query="correlated")
PREDICTORS = (
    "paper-softmax",
    "best-softmax:2",
    "gradient-descent:10",
    "best-descent:8",
    "gdpp:3",
)
REMEMBERED = (
    softmax_search.best_heads,
    gaussian.kernel_modes,
    gaussian._ladders,
    gaussian.tilted_batch,
    depth_limit._white_measure,
)


def cold_seconds(function, runs=2):
    def cold():
        for cached in REMEMBERED:
            cached.cache_clear()
        function()

    return best_seconds(cold, runs)


def point(experiment, predictor, **options):
    return cold_seconds(
        lambda: iclab.theory(
            experiment, predictor=predictor, formula_only=True, **options
        )
    )


def print_speed():
    unaided = CORRELATED.replace(query="independent")
    rows = (
        [
            f"`{name}`",
            *(f"{point(each, name):.2f} s" for each in (unaided, CORRELATED)),
            f"{1e3 * point(unaided, name, finite_size=False):.0f} ms",
        ]
        for name in PREDICTORS
    )
    print_table(
        "d = 32, ℓ = 128, ξ = 10",
        ["Predictor", "A point", "… correlated query", "The limit"],
        rows,
    )

    every = cold_seconds(lambda: iclab.design.depth(unaided, target_error=0.025))
    rows = [["`design depth`, trying each to 32", f"{every:.2f} s"]]
    for dim, length in (
        (32, 128),
        (32_000, 128),
        (32, 4096),
        (32, 16_384),
        (32, 65_536),
    ):
        seconds = point(unaided.replace(dim=dim, context_length=length), "best-softmax")
        rows.append(
            [f"`best-softmax`, d = {dim:,}, ℓ = {length:,}", f"{seconds:.2f} s"]
        )
    for dim, length in ((32, 128), (10**6, 32), (32, 10**7)):
        seconds = point(PLAIN.replace(dim=dim, context_length=length), "best-descent")
        rows.append(
            [f"`best-descent`, d = {dim:,}, ℓ = {length:,}", f"{seconds:.2f} s"]
        )
    print_table("Growth", ["Case", "Time"], rows)


def trained(experiment, model, predictor):
    options = {
        "steps": 3000,
        "learning_rate": 0.01,
        "schedule": "linear",
        "seeds": 3,
        "test_prompts": 20_000,
    }
    run = iclab.train(experiment, model, **options)
    formula = iclab.theory(experiment, predictor=predictor, formula_only=True)
    return [
        f"`{model}`",
        f"{formula.icl_error:.3f}",
        f"{run.icl_error:.3f} ± {run.icl_stderr:.3f}",
    ]


def print_trained():
    rows = (
        [name, *trained(experiment, *pair)]
        for name, experiment in (
            ("Independent", PLAIN),
            ("ξ = 10, correlated query", CORRELATED),
        )
        for pair in (("softmax", "paper-softmax"), ("softmax-noself", "best-softmax"))
    )
    print_table("Fresh prompts, d = 32", ["Tokens", "Model", "Theory", "Trained"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", action="store_true")
    (print_trained if parser.parse_args().train else print_speed)()


if __name__ == "__main__":
    main()

"""How the gap between the general theory and token-level simulation falls as d doubles.

An argument sets the first of three dimensions. The time grows 16-fold as it doubles.
"""

import math
import sys
from unittest import mock

import numpy as np
from measure import print_table

import iclab
from iclab._simulation.blocks import TokenSampler

CORRELATED = {"kernel": "exponential:2", "query": "correlated"}
REPEATS, TEST_PROMPTS = (300, 100, 30), 100_000


def rotated(dim):
    """A covariance with eigenvalues 0.2 … 1.8 that commutes with no diagonal one."""
    basis = np.linalg.qr(np.random.default_rng(dim).standard_normal((dim, dim))).Q
    return (basis * np.linspace(0.2, 1.8, dim)) @ basis.T


def cases(dim):
    """Each extension's settings, and its options for the theory."""
    noisy = CORRELATED | {"noise_var": 0.5}
    dense = {"feature_cov": rotated(dim), "task_cov": "linear"}
    return {
        "Noise correlated like the tokens": (
            noisy | {"noise_kernel": "exponential:2"},
            {},
        ),
        "Noise opposed to the tokens": (noisy | {"noise_kernel": "ar1:-0.6"}, {}),
        "ReLU labels": (CORRELATED | {"task": "relu"}, {}),
        "Sign labels": (CORRELATED | {"task": "sign", "tau": 2}, {}),
        "Σ and C that do not commute, a ridge": (CORRELATED | dense, {"ridge": 0.1}),
        "A singular Σ, shifted in the test": (
            {
                "feature_cov": f"lowrank:{dim // 2}",
                "test_feature_cov": "linear",
                "tau": 1,
            },
            {"ridge": 0.1},
        ),
        "τ = ∞, by the exact risk": (
            CORRELATED | dense | {"tau": math.inf, "noise_kernel": "ar1:0.5"},
            {},
        ),
        "`ridge:0.1` on the context": (
            noisy | dense | {"alpha": 1.5},
            {"predictor": "ridge:0.1"},
        ),
        "`least-squares`": (
            noisy | {"alpha": 2, "noise_kernel": "ar1:0.5"},
            {"predictor": "least-squares"},
        ),
        "`bayes-ridge`": (
            CORRELATED | dense | {"alpha": 1.5},
            {"predictor": "bayes-ridge"},
        ),
    }


def gap(experiment, options, repeats):
    """How far the sampled ICL error lies above the limit, with its standard error."""
    if "predictor" in options:
        sampled = iclab.evaluate(
            experiment, options["predictor"], test_prompts=TEST_PROMPTS
        )
    else:
        with mock.patch("iclab._simulation.repeat.block_sampler", TokenSampler):
            sampled = iclab.simulate(experiment, repeats=repeats, **options)
    formula = iclab.theory(experiment, formula_only=True, **options)
    predicted = formula.asymptotic_icl_error
    return sampled.icl_error / predicted - 1, sampled.icl_stderr / predicted


def main(first=8):
    dims, rows = (first, 2 * first, 4 * first), []
    for name in cases(first):
        gaps = [
            gap(
                iclab.Experiment(dim=dim, **cases(dim)[name][0]),
                cases(dim)[name][1],
                repeats,
            )
            for dim, repeats in zip(dims, REPEATS, strict=True)
        ]
        rows.append([name, *(f"{mean:.1%} ± {stderr:.1%}" for mean, stderr in gaps)])
    print_table(
        "Simulation above the asymptotic theory",
        ["Extension", *(f"d = {d}" for d in dims)],
        rows,
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

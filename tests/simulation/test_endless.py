"""τ = ∞: the minimiser of the exact risk, or an extrapolation where there is none."""

import math

import numpy as np
import pytest
from support import random_covariance

from iclab import Experiment, ReducedModel, sample_tasks, simulate, tasks

ENDLESS = Experiment(dim=3, context_length=4, tau=math.inf, n_tasks=5, noise_var=0.2)
CORRELATED = {"kernel": "ar1:0.6", "query": "correlated", "noise_kernel": "ar1:-0.5"}


def dense_minimiser(experiment, ridge):
    """The risk is quadratic, so unit steps give its gradient and its Hessian."""
    pool = (
        None
        if math.isinf(experiment.n_tasks)
        else sample_tasks(experiment.train, experiment.n_tasks)
    )

    def risk(flat):
        return (
            ReducedModel(flat.reshape(3, 4)).risk(experiment.train, tasks=pool)
            + ridge / 3 * flat @ flat
        )

    units = np.eye(12)
    at_zero, forward = risk(np.zeros(12)), np.array([*map(risk, units)])
    hessian = (
        np.array([[risk(a + b) for a in units] for b in units])
        - forward
        - forward[:, None]
        + at_zero
    )
    gradient = forward - at_zero - hessian.diagonal() / 2
    return -np.linalg.lstsq(hessian, gradient, rcond=1e-10)[0].reshape(3, 4)


@pytest.mark.parametrize(
    ("settings", "ridge"),
    [
        (CORRELATED, 0),
        (
            CORRELATED
            | {
                "feature_cov": random_covariance(3),
                "task_cov": "linear",
                "n_tasks": math.inf,
            },
            0.3,
        ),
        ({"feature_cov": random_covariance(3, rank=2)}, 0),
        ({"n_tasks": 1, "noise_var": 0}, 0),
        ({"kernel": "constant:1", "query": "correlated", "feature_cov": "linear"}, 0),
        ({"task_cov": [0, 0, 0], "noise_var": 0}, 0),
    ],
)
def test_the_exact_fit_is_the_least_norm_minimiser_of_the_risk(settings, ridge):
    experiment = ENDLESS.replace(**settings)
    result = simulate(experiment, ridge=ridge, repeats=1)
    assert (result.fit_path, result.converged, result.extrapolated) == (
        "exact",
        True,
        False,
    )
    np.testing.assert_allclose(
        result.weights[0], dense_minimiser(experiment, ridge), atol=1e-6
    )


def test_fresh_noiseless_prompts_give_the_known_weights():
    """Zhang, Frei and Bartlett, Theorem 4.1: G⁻¹ = (1 + 1/ℓ) Σ + (Tr Σ/ℓ) I."""
    features = random_covariance(6)
    experiment = Experiment(
        dim=6,
        context_length=9,
        tau="inf",
        kappa="inf",
        noise_var=0,
        feature_cov=features,
    )
    result = simulate(experiment, repeats=2)
    inverse = (1 + 1 / 9) * features + np.trace(features) / 9 * np.eye(6)
    np.testing.assert_allclose(
        result.weights[0], np.linalg.inv(inverse) @ np.eye(6, 7), atol=1e-7
    )
    assert result.icl_stderr == 0


@pytest.mark.parametrize("ridge", [0, 0.3])
def test_extrapolation_finds_the_exact_limit_where_the_fit_alone_does_not(ridge):
    """An identity link hides that the task is linear.

    Both runs have the same pools, and an exact test.
    """
    experiment = Experiment(
        dim=24, alpha=1, tau="inf", kappa=2, test_task="linear", **CORRELATED
    )
    exact = simulate(experiment, ridge=ridge, repeats=8)
    hidden = simulate(
        experiment.replace(task=tasks.SingleIndex(np.positive)), ridge=ridge, repeats=8
    )
    assert hidden.extrapolated
    assert not hidden.warnings
    fitted = np.array([model.risk(experiment.test) for model in hidden.models])
    gaps, excess = (
        hidden.icl_errors / exact.icl_errors - 1,
        fitted / exact.icl_errors - 1,
    )
    assert abs(gaps.mean()) < 4 * gaps.std(ddof=1) / 8**0.5 < excess.mean()


def test_a_long_extrapolation_is_flagged():
    """Training barely moves along the last coordinate, and the test does."""
    experiment = ENDLESS.replace(
        task="sign", feature_cov=[1, 1, 1e-5], test_feature_cov="isotropic"
    )
    assert "long-extrapolation" in [
        warning.code for warning in simulate(experiment, repeats=20).warnings
    ]

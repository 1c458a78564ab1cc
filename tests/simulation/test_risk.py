"""The exact risk against Gauss-Hermite quadrature, which is exact for polynomials."""

import numpy as np
import pytest
from support import (
    covariance_matrix,
    joint_kernel,
    matrix_root,
    random_correlation,
    random_covariance,
)

from iclab import InputError, PromptDistribution, ReducedModel


def normal_grid(nodes):
    """Points and weights for independent normals. The i-th has `nodes[i]` nodes."""
    rules = [np.polynomial.hermite_e.hermegauss(count) for count in nodes]
    points, weights = (
        np.stack(np.meshgrid(*part), -1).reshape(-1, len(nodes))
        for part in zip(*rules, strict=True)
    )
    return points, weights.prod(axis=1) / weights.prod(axis=1).sum()


def risk_by_quadrature(weights, prompts, task):
    dim, length = prompts.dim, prompts.context_length
    points, shares = normal_grid([4] * (dim * (length + 1)) + [3] * length)
    white, noise = points[:, :-length].reshape(-1, length + 1, dim), points[:, -length:]
    x = (
        matrix_root(joint_kernel(prompts))
        @ white
        @ matrix_root(covariance_matrix(prompts.feature_cov, dim) / dim)
    )
    covariance = prompts.noise_var * joint_kernel(
        prompts.replace(kernel=prompts.noise_kernel)
    )
    root = matrix_root(covariance[:-1, :-1])
    y = x[:, :-1] @ task + noise @ root
    loadings = (
        np.linalg.pinv(root, rcond=1e-6) @ covariance[-1, :-1]
    )  # of the query's noise on the context's
    u = np.column_stack(
        [
            dim / length * np.einsum("nad,na->nd", x[:, :-1], y),
            (y * y).sum(axis=1) / length,
        ]
    )
    predicted = np.einsum("ni,ij,nj->n", x[:, -1], weights, u)
    np.testing.assert_allclose(
        ReducedModel(weights)(x[:, :-1], y, x[:, -1]), predicted, atol=1e-9
    )
    return (
        shares @ (predicted - x[:, -1] @ task - noise @ loadings) ** 2
        + prompts.noise_var
        - loadings @ loadings
    )


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"kernel": "ar1:-0.6"},
        {"kernel": "constant:1", "query": "correlated", "noise_var": 0},
        {
            "kernel": random_correlation(3),
            "query": "correlated",
            "feature_cov": random_covariance(2, 3),
        },
        {
            "dim": 1,
            "context_length": 3,
            "kernel": "powerlaw:0.5",
            "query": "correlated",
            "task_cov": [2],
        },
        {
            "dim": 3,
            "context_length": 1,
            "kernel": "ar1:0.5",
            "query": "correlated",
            "task_cov": "lowrank:2",
        },
        {"kernel": "ar1:0.6", "noise_kernel": "ar1:-0.7"},
        {
            "kernel": "ar1:0.6",
            "noise_kernel": "exponential:2",
            "query": "correlated",
            "feature_cov": "linear",
        },
        {"noise_kernel": "constant:1", "query": "correlated", "feature_cov": "spike:2"},
        {
            "kernel": "ar1:0.5",
            "noise_kernel": random_correlation(3, 1),
            "query": "correlated",
        },
        {"dim": 1, "context_length": 3, "task_cov": [2], "query": "correlated"}
        | {"kernel": [1, 0.4], "noise_kernel": "powerlaw:0.5"},
    ],
)
def test_exact_risk_equals_quadrature(settings):
    defaults = {
        "dim": 2,
        "context_length": 2,
        "noise_var": 0.3,
        "task_cov": random_covariance(2),
    }
    prompts, rng = PromptDistribution(**defaults | settings), np.random.default_rng(0)
    weights, pool = (
        rng.standard_normal((prompts.dim, prompts.dim + 1)),
        rng.standard_normal((2, prompts.dim)),
    )
    model = ReducedModel(weights)
    on_pool = np.mean([risk_by_quadrature(weights, prompts, task) for task in pool])
    assert model.risk(prompts, tasks=pool) == pytest.approx(on_pool, rel=1e-10)

    points, shares = normal_grid([3] * prompts.dim)
    tasks = points @ matrix_root(covariance_matrix(prompts.task_cov, prompts.dim))
    on_fresh = shares @ [risk_by_quadrature(weights, prompts, task) for task in tasks]
    assert model.risk(prompts) == pytest.approx(on_fresh, rel=1e-10)


def test_weights_of_the_wrong_shape_are_refused():
    with pytest.raises(InputError, match=r"d×\(d\+1\)"):
        ReducedModel(np.eye(3))
    with pytest.raises(InputError, match="set dim=3"):
        ReducedModel(np.eye(3, 4)).risk(PromptDistribution())


@pytest.mark.parametrize(
    "setting",
    [
        {"task": "relu"},
        {"noise": "student:9"},
        {"tokens": "uniform"},
        {"task_drift": "ar1:0.9"},
        {"query": "repeated"},
    ],
)
def test_a_risk_that_is_no_polynomial_is_refused(setting):
    with pytest.raises(
        InputError, match=r"exact risk does not cover .* iclab.evaluate"
    ):
        ReducedModel(np.eye(3, 4)).risk(PromptDistribution(dim=3, **setting))

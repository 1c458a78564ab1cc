"""The solver against a dense least-norm solve in the d(d+1) features."""

import numpy as np
import pytest
from support import random_covariance

from iclab import Experiment, ReducedModel, simulate
from iclab._experiment.labelling import task_pool
from iclab._simulation import solver
from iclab._simulation.backends import Backend, JaxBackend
from iclab._simulation.basis import FeatureBasis
from iclab._simulation.blocks import FeatureBlock, StreamKey
from iclab._simulation.leastsquares import FeatureMap
from iclab._simulation.mixture_blocks import block_sampler
from iclab._simulation.plan import plan_simulation

DIM = 8
PEAK = DIM * (DIM + 1)
KEY = StreamKey(0, "statistics", 0)
CASES = {
    "plain": {},
    "correlated": {"kernel": "exponential:2", "query": "correlated"},
    "features": {"feature_cov": random_covariance(DIM)},
    "singular features": {"feature_cov": random_covariance(DIM, rank=5)},
    "one noiseless task": {"n_tasks": 1, "noise_var": 0},
    "identical tokens": {"kernel": "constant:1", "query": "correlated"},
    "a long context": {"n_tasks": 4, "context_length": 10**6},
    "labels that are often 0": {"task": "relu", "noise_var": 0, "context_length": 1},
    "an orthogonal query": {
        "query": "orthogonal",
        "context_length": 4,
        "task_cov": "linear",
    },
    "a repeated token": {
        "query": "repeated",
        "context_length": 1,
        "feature_cov": "linear",
    },
}


def training_set(experiment):
    plan, sampler = (
        plan_simulation(experiment),
        block_sampler(experiment.train, experiment.n_prompts),
    )
    return (
        plan,
        sampler,
        sampler.draw(Backend(), KEY, task_pool(experiment, 0), plan.dtype),
    )


def dense_solve(experiment, sampler, blocks, ridge):
    """In the experiment's own coordinates, where the norm is defined."""
    queries, summaries, labels = (
        np.concatenate(part, dtype=float) for part in zip(*blocks, strict=True)
    )
    if (basis := sampler.basis._vectors) is not None:
        queries, summaries = (
            queries @ basis.T,
            np.column_stack([summaries[:, :-1] @ basis.T, summaries[:, -1]]),
        )
    features = np.einsum("ni,nj->nij", queries, summaries).reshape(len(labels), -1)
    penalised = np.vstack(
        [features, (experiment.n_prompts / DIM * ridge) ** 0.5 * np.eye(PEAK)]
    )
    return np.linalg.lstsq(penalised, np.append(labels, np.zeros(PEAK)), rcond=1e-9)[
        0
    ].reshape(DIM, -1)


def assert_close(weights, expected, experiment):
    assert np.linalg.norm(weights - expected) < 0.01 * np.linalg.norm(expected)
    is_gaussian = experiment.query in ("independent", "correlated")
    test = experiment.test.replace(
        task="linear", query=experiment.query if is_gaussian else "independent"
    )
    risks = [ReducedModel(each).risk(test) for each in (weights, expected)]
    assert risks[0] == pytest.approx(risks[1], rel=0.002)


@pytest.mark.parametrize("ridge", [0, 1e-8, 0.1])
@pytest.mark.parametrize(
    "n_prompts", [3, PEAK // 3, PEAK - 2, PEAK, PEAK + 2, 4 * PEAK]
)
@pytest.mark.parametrize("case", CASES)
def test_simulate_finds_the_least_norm_solution(case, n_prompts, ridge):
    experiment = Experiment(dim=DIM, n_prompts=n_prompts, **CASES[case])
    result = simulate(experiment, ridge=ridge, repeats=1)
    assert result.converged
    assert_close(
        result.weights[0],
        dense_solve(experiment, *training_set(experiment)[1:], ridge),
        experiment,
    )


@pytest.mark.parametrize("ridge", [0, 0.1])
@pytest.mark.parametrize("n_prompts", [PEAK // 4, PEAK - 8, PEAK + 8, 4 * PEAK])
@pytest.mark.parametrize("case", CASES)
def test_iterations_alone_find_it_too(case, n_prompts, ridge):
    """This size would usually be solved directly, but large ones can only iterate."""
    experiment = Experiment(dim=DIM, n_prompts=n_prompts, **CASES[case])
    plan, sampler, blocks = training_set(experiment)
    fit = solver.solve(
        FeatureMap(Backend(), blocks),
        solver.SolverSetup(n_prompts / DIM * ridge, plan.tied, 0, plan.opaque),
    )
    assert fit.converged
    assert fit.method != "direct"
    assert_close(
        sampler.basis.restore(fit.weights),
        dense_solve(experiment, sampler, blocks, ridge),
        experiment,
    )


@pytest.mark.parametrize("n_prompts", [PEAK // 4, 4 * PEAK])
def test_jax_iterates_to_the_same_solution(n_prompts):
    experiment, backend = (
        Experiment(dim=DIM, n_prompts=n_prompts, **CASES["features"]),
        JaxBackend(),
    )
    _, sampler, blocks = training_set(experiment)
    with backend.activated():
        features = FeatureMap(
            backend, [FeatureBlock(*map(backend.xp.asarray, block)) for block in blocks]
        )
        fit = solver.solve(features, solver.SolverSetup(0, False, 0))
    assert_close(
        sampler.basis.restore(fit.weights),
        dense_solve(experiment, sampler, blocks, 0),
        experiment,
    )


def test_a_solve_that_runs_out_of_steps_says_so(monkeypatch):
    monkeypatch.setattr(solver, "MAX_ITERATIONS", 2)
    monkeypatch.setattr(solver.SolverWorkload, "direct_memory", np.inf)
    result = simulate(Experiment(dim=DIM), repeats=2)
    assert not result.converged
    assert "did not converge in 2 of 2" in result.warnings[0]


@pytest.mark.parametrize("length", [2000, 8000])
def test_iterations_go_on_where_a_small_residual_hides_a_large_error(length):
    """The query almost repeats the context, so Γ's antisymmetric part barely counts."""
    experiment = Experiment(
        dim=32, alpha=1, kappa=0.5, kernel=f"exponential:{length}", query="correlated"
    )
    plan, _, blocks = training_set(experiment)
    features = FeatureMap(Backend(), blocks)
    fit = solver.solve(features, solver.SolverSetup(0, plan.tied, 0))
    rows = np.einsum("ni,nj->nij", *features.factors()).reshape(features.size, -1)
    expected = np.linalg.solve(rows.T @ rows, rows.T @ features.labels).reshape(32, -1)
    assert (fit.method, fit.converged, plan.tied) == ("primal", True, False)
    assert_close(fit.weights, expected, experiment)


def without_passing(monkeypatch, experiment, ridge):
    with monkeypatch.context() as patch:
        patch.setattr(solver, "group_count", lambda features, whiteners: 0)
        return simulate(experiment, ridge=ridge, repeats=1)


@pytest.mark.parametrize(
    ("settings", "ridge"),
    [
        ({}, 0),
        ({"kernel": "exponential:5", "query": "correlated", "n_prompts": 9000}, 0.1),
        ({"task_cov": "powerlaw:1", "feature_cov": random_covariance(44, rank=42)}, 0),
        ({"n_tasks": 1, "noise_var": 0, "tau": 6, "alpha": 0.5}, 0),
    ],
)
def test_message_passing_finds_the_same_solution_in_fewer_passes(
    monkeypatch, settings, ridge
):
    experiment = Experiment(dim=44).replace(**settings)
    passed, plain = (
        simulate(experiment, ridge=ridge, repeats=1),
        without_passing(monkeypatch, experiment, ridge),
    )
    assert passed.converged
    assert passed.iterations < plain.iterations
    features = FeatureMap(Backend(), training_set(experiment)[2])
    reduce = FeatureBasis(experiment.train).reduce
    ours, theirs = (
        features.predict(reduce(each.weights[0]), True) for each in (passed, plain)
    )
    assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(
        theirs
    )  # the norm that the solver bounds
    assert passed.icl_error == pytest.approx(plain.icl_error, rel=2e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": "exponential:40", "query": "correlated"},
        {"kernel": "exponential:5000", "query": "correlated", "alpha": 1},
        {
            "noise": "outliers:0.5",
            "noise_var": 0,
            "task_cov": np.zeros(44),
            "alpha": 0.5,
        },
    ],
    ids=["slow", "divergent", "nothing to fit"],
)
def test_message_passing_that_stalls_leaves_no_trace(monkeypatch, settings):
    experiment = Experiment(dim=44, **settings)
    passed, plain = (
        simulate(experiment, repeats=1),
        without_passing(monkeypatch, experiment, 0),
    )
    assert 1 <= passed.iterations - plain.iterations <= 4
    np.testing.assert_array_equal(passed.weights, plain.weights)

"""Every description gets the literal answer, by a path that the result names."""

import math
import time

import numpy as np
import pytest
from support import assert_same_means, random_covariance

from iclab import (
    Experiment,
    InputError,
    noise,
    sample_prompts,
    sample_tasks,
    simulate,
    tasks,
)
from iclab._simulation import plan

SMALL = {
    "dim": 3,
    "context_length": 5,
    "n_prompts": 100,
    "n_tasks": 6,
    "noise_var": 0.2,
}
CORRELATED = {"kernel": "ar1:0.6", "query": "correlated"}
EXACT, SAMPLED, TOKENS = (
    ("statistics", "exact", "exact"),
    ("statistics",) * 3,
    ("tokens",) * 3,
)
CASES = {
    "correlated noise": (
        CORRELATED | {"noise_kernel": "ar1:-0.7", "noise_var": 1},
        EXACT,
    ),
    "relu": (
        CORRELATED | {"task": "relu", "feature_cov": random_covariance(3, rank=2)},
        SAMPLED,
    ),
    "outliers": ({"noise": "outliers:0.05"}, SAMPLED),
    "a shift to signs": (
        {"test_task": "sign", "test_feature_cov": "linear"},
        ("statistics", "statistics", "exact"),
    ),
    "a shift from a tree": (
        {"task": "tree:2", "test_task": "linear"},
        ("tokens", "exact", "tokens"),
    ),
    "drift": (
        {"task_drift": "ar1:0.7", "tokens": "uniform", "n_tasks": math.inf},
        TOKENS,
    ),
    "a repeated query": (
        {"query": "repeated", "feature_cov": random_covariance(3)},
        TOKENS,
    ),
}


def features_and_labels(prompts, count, seed, pool):
    x, y, x_query, y_query, _ = sample_prompts(prompts, count, seed=seed, tasks=pool)
    u = (
        np.column_stack(
            [prompts.dim * np.einsum("nad,na->nd", x, y), (y * y).sum(axis=1)]
        )
        / x.shape[1]
    )
    return np.einsum("ni,nj->nij", x_query, u).reshape(count, -1), y_query


def literal_errors(experiment, ridge, seed):
    """The ICL and IDG error of one repeat: every token, and a dense solve."""
    pool = (
        None
        if math.isinf(experiment.n_tasks)
        else sample_tasks(experiment.train, experiment.n_tasks, seed=seed)
    )
    rows, labels = features_and_labels(
        experiment.train, experiment.n_prompts, 2 * seed, pool
    )
    gram = rows.T @ rows + experiment.n_prompts / experiment.dim * ridge * np.eye(
        rows.shape[1]
    )
    weights = np.linalg.solve(gram, rows.T @ labels)
    tests = (
        features_and_labels(each, 1000, 2 * seed + 1, at)
        for each, at in ((experiment.test, None), (experiment.train, pool))
    )
    return [np.mean((rows @ weights - labels) ** 2) for rows, labels in tests]


def errors(result):
    return np.column_stack([result.icl_errors, result.idg_errors])


@pytest.mark.parametrize("case", CASES)
def test_each_path_agrees_with_the_literal_method(case):
    """In logarithms, as a repeat's error has a long tail."""
    settings, paths = CASES[case]
    experiment = Experiment(**SMALL | settings)
    result = simulate(experiment, ridge=0.1, repeats=60)
    assert (result.fit_path, result.icl_path, result.idg_path) == paths
    assert_same_means(
        np.log(errors(result)),
        np.log([literal_errors(experiment, 0.1, seed) for seed in range(60)]),
    )


def test_a_sampled_score_is_the_exact_risk_within_its_error():
    """An identity link hides from the simulator that the task is linear."""
    fitted = simulate(
        Experiment(**SMALL | CORRELATED, noise_kernel="ar1:0.5", feature_cov="linear"),
        repeats=60,
    )
    sampled = fitted.score(
        fitted.experiment.test.replace(task=tasks.SingleIndex(np.positive))
    )
    gaps = sampled.icl_errors / fitted.icl_errors - 1
    assert (fitted.icl_path, sampled.icl_path) == ("exact", "statistics")
    assert abs(gaps.mean()) < 4 * gaps.std() / 60**0.5 < 0.04


@pytest.mark.parametrize("pretraining", [{}, {"task": "relu", "n_prompts": math.inf}])
@pytest.mark.parametrize(
    "shift",
    [{"test_task": "sign"}, {"test_tokens": "uniform"}, {"test_task": "linear"}],
)
def test_scoring_again_equals_simulating_with_that_test(pretraining, shift):
    base = Experiment(**SMALL | pretraining)
    shifted = base.replace(**shift)
    assert (
        simulate(base, repeats=2).score(shifted.test).to_dict()
        == simulate(shifted, repeats=2).to_dict()
    )


@pytest.mark.parametrize("setting", [{"task": "sign"}, {"tokens": "student:9"}])
def test_sampled_errors_do_not_depend_on_the_cores(monkeypatch, setting):
    def run(cores, repeats):
        monkeypatch.setattr(plan, "core_count", lambda: cores)
        return errors(
            simulate(
                Experiment(dim=24, context_length=2, n_prompts=6000, **setting),
                repeats=repeats,
            )
        )

    np.testing.assert_allclose(run(3, 1)[0], run(1, 2)[0], rtol=1e-6)


def test_jax_takes_the_other_paths_too():
    experiment = Experiment(**SMALL, task="tree:2")
    ours, theirs = (
        simulate(experiment, repeats=2, backend=backend) for backend in ("numpy", "jax")
    )
    np.testing.assert_allclose(errors(theirs), errors(ours), rtol=1e-6)
    assert simulate(experiment.replace(task="relu"), repeats=1, backend="jax").converged


def test_heavy_tails_are_flagged_for_the_test_that_has_them():
    wild = simulate(
        Experiment(**SMALL, test_noise="student:2.1", test_noise_var=100), repeats=4
    )
    assert [warning.code for warning in wild.warnings] == ["heavy-tails"]
    assert not wild.score(wild.experiment.train.replace(task="sign")).warnings


def test_a_users_noise_of_the_wrong_shape_is_refused():
    class Scalar(noise.Distribution):
        def draw(self, rng, shape):
            return rng.standard_normal()

    with pytest.raises(InputError, match=r"Scalar.draw returned"):
        simulate(Experiment(**SMALL, noise=Scalar()))


def test_a_failure_in_one_repeat_stops_the_others_at_their_next_block(monkeypatch):
    """Ctrl-C takes the same way out."""
    first_pool, calls = sample_tasks(Experiment(dim=2).train, 1)[0], []

    class Failing(tasks.Family):
        def label(self, vectors, x):
            calls.append(len(x))
            if np.array_equal(vectors[0], first_pool):
                raise ZeroDivisionError
            time.sleep(0.001)
            return x[..., 0]

    monkeypatch.setattr(plan, "core_count", lambda: 2)
    with pytest.raises(ZeroDivisionError):
        simulate(
            Experiment(
                dim=2, context_length=1, n_prompts=2_000_000, n_tasks=1, task=Failing()
            ),
            repeats=2,
        )
    assert sum(calls) < 1_000_000


@pytest.mark.parametrize("tokens", ["gaussian", "uniform"])
def test_labels_that_would_overflow_are_refused(tokens):
    with pytest.raises(InputError, match="rescale the task"):
        simulate(
            Experiment(
                **SMALL,
                tokens=tokens,
                task=tasks.SingleIndex(lambda index: 1e200 * index),
            )
        )

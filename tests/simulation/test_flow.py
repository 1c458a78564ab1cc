"""Gradient flow against plain gradient descent, and the choice of its time or ridge."""

import math

import numpy as np
import pytest
from support import assert_same_means, random_covariance

from iclab import (
    Experiment,
    InputError,
    ReducedModel,
    sample_prompts,
    sample_tasks,
    simulate,
    tasks,
)
from iclab._experiment.labelling import task_pool
from iclab._simulation import best, plan
from iclab._simulation.backends import Backend
from iclab._simulation.blocks import StreamKey
from iclab._simulation.mixture_blocks import block_sampler
from iclab._simulation.repeat import WeightsScorer
from iclab._simulation.simulate import simulate_along
from iclab._support.memory import MemoryShortage, memory_ceiling

DIM = 5
PEAK = DIM * (DIM + 1)
CORRELATED = {"kernel": "ar1:0.6", "query": "correlated", "noise_kernel": "ar1:-0.5"}
CASES = {
    "plain": {},
    "correlated": CORRELATED,
    "features": {"feature_cov": 3 * random_covariance(DIM)},
    "singular features": {"feature_cov": random_covariance(DIM, rank=3)},
    "a faint feature": {"feature_cov": [1, 1, 1, 1, 1e-3]},
    "one noiseless task": {"n_tasks": 1, "noise_var": 0},
    "identical tokens": {"kernel": "constant:1", "query": "correlated"},
    "labels that are often 0": {"task": "relu", "noise_var": 0, "context_length": 1},
    "trees": {"task": "tree:2", "tokens": "uniform"},
}


def drawn_rows(experiment):
    """The matrix H and the labels of the first repeat, in Γ's own coordinates."""
    sampler = block_sampler(experiment.train, experiment.n_prompts)
    dtype = plan.plan_simulation(experiment).dtype
    key = StreamKey(0, "statistics", 0)
    blocks = sampler.draw(Backend(), key, task_pool(experiment, 0), dtype)
    queries, summaries, labels = (
        np.concatenate(part, dtype=float) for part in zip(*blocks, strict=True)
    )
    rows = map(sampler.basis.restore, np.einsum("ni,nj->nij", queries, summaries))
    return np.reshape(list(rows), (len(labels), -1)), labels


def descend(rows, labels, dim, time, ridge, steps):
    """Plain gradient descent on the penalised mean squared error."""
    rate = time * dim / (2 * steps)
    weights = np.zeros(rows.shape[1])
    for _ in range(steps):
        gradient = 2 * (rows @ weights - labels) @ rows / len(labels)
        weights -= rate * (gradient + 2 * ridge / dim * weights)
    return weights


def distance(weights, expected):
    return np.linalg.norm(weights.ravel() - expected.ravel()) / np.linalg.norm(expected)


@pytest.mark.parametrize(("n_prompts", "ridge"), [(12, 0), (PEAK, 0), (120, 0.4)])
@pytest.mark.parametrize("case", CASES)
def test_the_flow_is_gradient_descent_with_small_steps(case, n_prompts, ridge):
    experiment = Experiment(dim=DIM, n_prompts=n_prompts, **CASES[case])
    result = simulate(experiment, training_time=0.7, ridge=ridge, repeats=1)
    rows, labels = drawn_rows(experiment)
    weights = descend(rows, labels, DIM, 0.7, ridge, steps=2000)
    assert (result.solver, result.training_time) == ("lanczos", 0.7)
    assert "simulated-at-peak" not in result.to_dict()["warning_codes"]
    assert distance(result.weights, weights) < 1e-3
    loss = np.mean((rows @ weights - labels) ** 2)
    assert result.training_loss == pytest.approx(loss, rel=2e-3)


def test_the_errors_are_those_of_descent_on_literal_prompts():
    experiment = Experiment(
        dim=3, context_length=5, n_prompts=20, n_tasks=6, test_alpha=4, **CORRELATED
    ).replace(feature_cov=random_covariance(3))
    ours, literal = [], []
    for seed in range(50):
        result = simulate(experiment, training_time=0.3, repeats=1, seed=seed)
        ours.append([result.icl_error, result.training_loss])
        pool = sample_tasks(experiment.train, 6, seed=100 + seed)
        x, y, x_query, y_query, _ = sample_prompts(
            experiment.train, 20, seed=seed, tasks=pool
        )
        u = np.column_stack([3 * np.einsum("nad,na->nd", x, y), np.vecdot(y, y)]) / 5
        rows = np.einsum("ni,nj->nij", x_query, u).reshape(20, -1)
        weights = descend(rows, y_query, 3, 0.3, 0, steps=300)
        risk = ReducedModel(weights.reshape(3, 4)).risk(experiment.test)
        literal.append([risk, np.mean((rows @ weights - y_query) ** 2)])
    assert_same_means(np.log(ours), np.log(literal))


@pytest.mark.parametrize("time", [1e2, 1e5, 1e12])
@pytest.mark.parametrize("n_prompts", [3, 12, PEAK, 120])
@pytest.mark.parametrize("case", CASES)
def test_long_times_are_within_the_tolerance(case, n_prompts, time):
    """Rounding in float32 would pile up where the loss is flat."""
    experiment = Experiment(dim=DIM, n_prompts=n_prompts, **CASES[case])
    result = simulate(experiment, training_time=time, repeats=1)
    rows, labels = drawn_rows(experiment)
    left, values, right = np.linalg.svd(rows, full_matrices=False)
    learned = -np.expm1(-time * DIM / n_prompts * values**2)
    is_real = values > 1e-13 * values[0]  # The others are the rounding of 0.
    expected = (labels @ left * learned)[is_real] / values[is_real] @ right[is_real]
    assert result.converged
    assert distance(result.weights, expected) < 2e-3


def test_the_flow_on_endless_prompts_descends_the_exact_risk():
    experiment = Experiment(
        dim=2, tau="inf", n_tasks=3, feature_cov=random_covariance(2), **CORRELATED
    )
    pool = sample_tasks(experiment.train, 3)

    def risk(flat):
        return ReducedModel(flat.reshape(2, 3)).risk(experiment.train, tasks=pool)

    def gradient(flat):  # A central difference is exact for a quadratic.
        return (
            np.array([risk(flat + unit) - risk(flat - unit) for unit in np.eye(6)]) / 2
        )

    at_zero = gradient(np.zeros(6))
    hessian = np.array([gradient(unit) - at_zero for unit in np.eye(6)])
    weights = np.zeros(6)
    for _ in range(5000):  # With d = 2, each step takes the time of its rate.
        weights -= 1e-4 * (at_zero + hessian @ weights + 0.3 * weights)
    result = simulate(experiment, training_time=0.5, ridge=0.3, repeats=1)
    assert distance(result.weights, weights) < 1e-3
    assert result.training_loss == pytest.approx(result.idg_error)


def test_an_extrapolated_flow_finds_the_exact_one():
    """An identity link hides that the task is linear."""
    experiment = Experiment(dim=3, tau="inf", n_tasks=5, test_task="linear")
    hiding = experiment.replace(task=tasks.SingleIndex(np.positive))
    exact = simulate(experiment, training_time=0.5, repeats=12)
    hidden = simulate(hiding, training_time=0.5, repeats=12)
    gaps = hidden.icl_errors / exact.icl_errors - 1
    assert hidden.extrapolated
    assert abs(gaps.mean()) < 4 * gaps.std(ddof=1) / 12**0.5 < 0.02
    assert hidden.training_loss == pytest.approx(exact.training_loss, rel=0.03)
    assert hidden.score(hiding.test).to_dict() == hidden.to_dict()


def test_jax_follows_the_same_flow():
    """Both backends draw the same tokens. The long time needs float64."""
    experiment = Experiment(dim=3, n_prompts=8, tokens="uniform")
    axis = [{"training_time": time, "repeats": 1} for time in (0.5, 1e9)]
    ours = simulate_along(experiment, axis)
    theirs = simulate_along(experiment, [each | {"backend": "jax"} for each in axis])
    for first, second in zip(ours, theirs, strict=True):
        assert distance(first.weights, second.weights) < 1e-3


def test_time_0_predicts_0():
    result = simulate(Experiment(dim=4, n_prompts=20), training_time=0, repeats=2)
    assert not result.weights.any()
    assert result.icl_error == pytest.approx(1 + result.experiment.train.noise_var)
    assert (result.training_time, result.warnings) == (0, ())


@pytest.mark.parametrize("ridge", [0, 0.2])
@pytest.mark.parametrize("n_prompts", [12, 120])
def test_a_converged_fit_gives_its_training_loss(n_prompts, ridge):
    experiment = Experiment(dim=DIM, n_prompts=n_prompts, **CASES["features"])
    result = simulate(experiment, ridge=ridge, repeats=1)
    rows, labels = drawn_rows(experiment)
    loss = np.mean((rows @ result.weights.ravel() - labels) ** 2)
    assert result.training_loss == pytest.approx(loss, rel=1e-5, abs=1e-9)
    assert (result.training_time, result.training_loss_stderr) == (None, None)


@pytest.mark.parametrize(
    "settings",
    [
        {"dim": 12, "test_alpha": 1, **CORRELATED},
        {"dim": 12, "tau": 0.5, "feature_cov": "powerlaw:1"},
        {"dim": 12, "tau": "inf"},
        {"dim": 3, "task": "sign", "tau": "inf"},
    ],
)
def test_one_run_serves_a_whole_axis(settings):
    experiment = Experiment(**settings)
    axis = [{"ridge": ridge} for ridge in (0, 1e-12, 1e-3, 0.1, 0.1, 10)]
    axis += [{"training_time": time} for time in (0, 0.1, 30)]
    axis += [{"training_time": 2, "ridge": 0.5}]
    axis = [options | {"repeats": 2} for options in axis]
    results = simulate_along(experiment, axis)
    assert [results[index].solver for index in (3, 8)] == ["lanczos"] * 2
    for options, result in zip(axis, results, strict=True):
        alone = simulate(experiment, **options)
        for name in ("icl_error", "idg_error", "training_loss", "ridge"):
            expected = pytest.approx(getattr(alone, name), rel=1e-3, abs=1e-6)
            assert getattr(result, name) == expected
        assert result.training_time == alone.training_time


@pytest.mark.parametrize(
    "settings",
    [
        {"feature_cov": [1] * 11 + [1e-3]},
        {"kernel": "exponential:500", "query": "correlated", "alpha": 1},
        {"tau": 1.3, "n_tasks": 3},
    ],
)
def test_shared_ridges_find_the_weights_that_the_residual_barely_shows(settings):
    experiment = Experiment(dim=12, **settings)
    ridges = np.geomspace(1e-8, 1, 20)
    axis = [{"ridge": ridge, "repeats": 1} for ridge in ridges]
    rows, labels = drawn_rows(experiment)
    for ridge, result in zip(ridges, simulate_along(experiment, axis), strict=True):
        gram = rows.T @ rows + len(rows) / 12 * ridge * np.eye(12 * 13)
        assert distance(result.weights, np.linalg.solve(gram, labels @ rows)) < 2e-3


def test_an_axis_of_other_options_is_refused():
    with pytest.raises(InputError, match="differ in nothing but"):
        simulate_along(Experiment(dim=3), [{"seed": 1}, {"seed": 2}])


@pytest.mark.parametrize("name", ["training_time", "ridge"])
@pytest.mark.parametrize(
    "settings",
    [{"tau": 1}, {"tau": 0.5, **CORRELATED}, {"feature_cov": "powerlaw:1.5"}],
)
def test_the_best_value_has_the_lowest_error_and_ignores_the_test(name, settings):
    experiment = Experiment(dim=8, **settings)
    chosen = simulate(experiment, repeats=3, **{name: "best"})
    value = getattr(chosen, name)
    others = value * np.array([1e-4, 0.01, 0.3, 0.9, 1.1, 3, 100, 1e4])
    axis = [{name: other, "repeats": 3} for other in others]
    assert not chosen.warnings
    assert chosen.icl_error < min(
        each.icl_error for each in simulate_along(experiment, axis)
    )
    assert (
        simulate(experiment, repeats=3, **{name: value}).to_dict() == chosen.to_dict()
    )
    shifted = experiment.replace(test_noise_var=9)
    assert getattr(simulate(shifted, repeats=3, **{name: "best"}), name) == value


def test_where_nothing_overfits_the_best_is_no_ridge_and_a_time_that_suffices():
    experiment = Experiment(dim=4, tau="inf", kappa="inf")
    assert simulate(experiment, ridge="best", repeats=1).ridge == 0
    stopped = simulate(experiment, training_time="best", repeats=1)
    assert 1 < stopped.training_time < 20
    converged = simulate(experiment, repeats=1)
    assert stopped.icl_error == pytest.approx(converged.icl_error, rel=1e-5)


def test_a_sampled_choice_does_not_see_the_reported_prompts(monkeypatch):
    purposes = []
    score = WeightsScorer._score

    def spy(self, weights, backend, key, *rest):
        purposes.append(key.purpose)
        return score(self, weights, backend, key, *rest)

    monkeypatch.setattr(WeightsScorer, "_score", spy)
    experiment = Experiment(dim=3, task="relu", tau=2, kappa="inf")
    chosen = simulate(experiment, training_time="best", repeats=1)
    assert purposes == ["simulated validation", "simulated test"]
    assert chosen.icl_error < simulate(experiment, repeats=1).icl_error


def test_a_search_takes_more_steps_until_it_is_sure(monkeypatch):
    experiment = Experiment(dim=8, tau=1)
    expected = simulate(experiment, training_time="best", repeats=2).training_time
    monkeypatch.setattr(best, "_FIRST_STEPS", 2)
    found = simulate(experiment, training_time="best", repeats=2).training_time
    assert found == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("time", "code"), [(100, "solver-not-converged"), ("best", "search-cut-short")]
)
def test_a_flow_that_runs_out_of_steps_says_so(monkeypatch, time, code):
    monkeypatch.setattr(plan, "MAX_STEPS", 4)
    result = simulate(Experiment(dim=DIM), training_time=time, repeats=2)
    assert code in result.to_dict()["warning_codes"]


def test_the_basis_counts_towards_the_memory():
    experiment = Experiment(dim=300, tau=math.inf)
    with memory_ceiling(10**8):
        plan.plan_simulation(experiment, repeats=1)
        with pytest.raises(MemoryShortage):
            plan.plan_simulation(experiment, repeats=1, training_time=1)


@pytest.mark.parametrize("fit", ["--training-time 2", "--training-time best"])
@pytest.mark.parametrize(
    "flags",
    [
        "--dim 1 --context-length 1 --n-prompts 1 --n-tasks 1 --noise-var 0",
        "--dim 4 --task-cov spike:1 --feature-cov spike:2 --noise-var 0",
        "--dim 4 --kappa inf --kernel constant:1 --ridge 0.1",
        "--dim 1 --tau inf --task sign --noise-var 0",
    ],
)
def test_awkward_input_works(cli, flags, fit):
    found = cli(f"simulate --json --repeats 2 {flags} {fit}").json
    assert found["converged"]
    assert found["training_loss"] >= 0
    assert found["training_time"] >= 0

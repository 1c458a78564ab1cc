import math

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from iclab import Experiment, evaluate, sample_tasks, simulate
from iclab._simulation import plan

CORRELATED = Experiment(kernel="exponential:5", query="correlated")


@pytest.mark.parametrize(
    ("kernel", "query", "mean", "deviation"),
    [
        ("independent", "independent", 0.30883, 0.0077),
        ("exponential:10", "independent", 1.04259, 0.02273),
        ("exponential:10", "correlated", 0.7028, 0.01112),
    ],
)
def test_the_correlation_papers_figure_1(kernel, query, mean, deviation):
    """Its mean and standard deviation over 20 repeats."""
    result = simulate(Experiment(kernel=kernel, query=query))
    assert abs(result.icl_error - mean) < 4 * math.hypot(
        result.icl_stderr, deviation / 20**0.5
    )
    assert result.converged
    assert not result.warnings


@pytest.mark.parametrize("repeats", [1, 4])
def test_the_number_of_cores_changes_nothing(monkeypatch, repeats):
    def weights(cores):
        monkeypatch.setattr(plan, "core_count", lambda: cores)
        return simulate(CORRELATED, repeats=repeats, seed=5).weights

    np.testing.assert_allclose(weights(1), weights(3), atol=1e-6)


def test_repeats_are_independent_of_how_many_follow():
    few, many = (simulate(Experiment(dim=6), repeats=repeats) for repeats in (1, 3))
    assert few.icl_stderr is None
    assert few.icl_errors[0] == many.icl_errors[0]
    assert (
        len(
            {*many.icl_errors, simulate(Experiment(dim=6), repeats=1, seed=1).icl_error}
        )
        == 4
    )
    assert many.icl_stderr == pytest.approx(many.icl_errors.std(ddof=1) / 3**0.5)


def test_one_fit_is_scored_on_many_tests():
    base = CORRELATED.replace(dim=6)
    shifted = base.replace(
        test_alpha=1,
        test_kernel="ar1:0.2",
        test_task_cov="spike:2",
        test_feature_cov="linear",
    )
    assert (
        simulate(base, repeats=3).score(shifted.test).to_dict()
        == simulate(shifted, repeats=3).to_dict()
    )


def test_the_idg_error_is_over_the_public_pool():
    experiment = Experiment(dim=6, n_tasks=4)
    result, pool = (
        simulate(experiment, repeats=1, seed=2),
        sample_tasks(experiment.train, 4, seed=2),
    )
    assert result.idg_error == pytest.approx(
        result.models[0].risk(experiment.train, tasks=pool)
    )


def test_evaluate_finds_each_models_own_pool():
    experiment = Experiment(dim=6, n_tasks=2)
    result = simulate(experiment, repeats=2, seed=5)
    sampled = evaluate(
        experiment, result.models[1], in_distribution=True, test_prompts=4000
    )
    assert abs(sampled.idg_error - result.idg_errors[1]) < 4 * sampled.idg_stderr


@pytest.mark.parametrize(
    "flags",
    [
        "--dim 1",
        "--dim 1 --context-length 1 --n-prompts 1 --n-tasks 1 --noise-var 0",
        "--dim 4 --context-length 1 --kernel ar1:-1 --query correlated",
        "--dim 4 --task-cov spike:1 --feature-cov spike:2 --noise-var 0",
        "--dim 4 --kappa inf --kernel constant:1",
        "--dim 2 --context-length 100000 --kernel exponential:30 --query correlated",
        "--dim 1 --tau inf --task sign --noise-var 0",
        "--dim 2 --tau inf --task relu --task-cov spike:1 --feature-cov spike:2 "
        "--noise-var 0",
        "--dim 2 --context-length 1 --query orthogonal --task tree:1 --n-prompts 1",
        "--dim 2 --context-length 100000 --n-prompts 20 --kernel ar1:0.9 "
        "--noise-kernel powerlaw:1",
    ],
)
def test_awkward_input_works(cli, flags):
    found = cli(f"simulate --json --repeats 2 {flags}").json
    assert found["converged"]
    assert found["icl_error"] >= 0
    assert found["idg_error"] >= 0


def test_the_peak_is_flagged():
    assert (
        simulate(Experiment(dim=4, n_prompts=20), repeats=2).warnings[0].code
        == "simulated-at-peak"
    )


def test_a_job_that_cannot_fit_says_how_much_it_needs(cli):
    assert cli("simulate --dim 10000").refused("needs about", "GB", "lower --dim")


def test_the_jax_backend_agrees(cli):
    flags = (
        "simulate --json --dim 12 --kernel exponential:2 --query correlated "
        "--repeats 60 --backend"
    )
    ours, theirs = cli(flags, "numpy").json, cli(flags, "jax").json
    assert theirs["converged"]
    assert (
        0
        < abs(ours["icl_error"] - theirs["icl_error"])
        < 4 * math.hypot(ours["icl_stderr"], theirs["icl_stderr"])
    )


def test_thread_limits_are_put_back():
    before = threadpool_info()
    simulate(Experiment(dim=4), repeats=2)
    assert threadpool_info() == before


def test_the_repeats_are_a_table():
    result = simulate(Experiment(dim=3), repeats=3)
    assert list(result.to_frame("repeats")["icl_error"]) == list(result.icl_errors)


@pytest.mark.parametrize("tau", [4, "inf"])
def test_the_accuracy_on_signs_is_that_of_the_fitted_models(tau):
    experiment = Experiment(dim=3, task="sign", n_tasks=2, tau=tau)
    result = simulate(experiment, repeats=2)
    found = [
        evaluate(experiment, model, in_distribution=True, test_prompts=4096)
        for model in result.models
    ]
    # Each side is the mean of 2 × 4,096 hits, whose variance is at most 1/4.
    stderr = (2 * 0.25 / 8192) ** 0.5
    for key in ("accuracy", "idg_accuracy"):
        sampled = np.mean([getattr(each, key) for each in found])
        assert abs(result.to_dict()[key] - sampled) < 4 * stderr
    assert result.idg_accuracy > result.accuracy + 4 * stderr
    on_linear = result.score(experiment.test.replace(task="linear"))
    assert (on_linear.accuracy, on_linear.idg_accuracy) == (None, result.idg_accuracy)
    assert on_linear.score(experiment.test).accuracy_stderr == result.accuracy_stderr

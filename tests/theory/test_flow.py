"""The theory's errors at a time of training, and its choice of a time or a ridge."""

import math

import numpy as np
import pytest
from support import random_covariance

from iclab import Experiment, InputError, asymptotics, simulate, theory
from iclab._theory.flow.contour import UPPER_POINTS, WEIGHTS, with_mirror_image

FIELDS = ("icl_error", "idg_error", "training_loss")
GENERAL = Experiment(
    dim=8,
    alpha=3,
    kappa=1.5,
    tau=2,
    task="relu",
    kernel="ar1:0.5",
    query="correlated",
    noise_var=0.2,
    noise_kernel="ar1:-0.4",
    feature_cov=random_covariance(8),
    task_cov="powerlaw:1",
    test_feature_cov="linear",
    test_task_cov=random_covariance(8, 1),
)
EXPERIMENTS = [
    Experiment(),
    Experiment(tau=0.5, kappa=0.3, kernel="ar1:0.5", query="correlated"),
    Experiment(tau="inf", kappa="inf", feature_cov="powerlaw:1"),
    GENERAL,
]


def formula(experiment, **options):
    return theory(experiment, formula_only=True, **options)


def test_the_sum_of_ridges_is_the_exponential_at_every_curvature():
    curvatures = np.append(0, np.geomspace(1e-8, 1e8, 200))[:, None]
    points = with_mirror_image(UPPER_POINTS, axis=0)
    unlearnt = (points / (curvatures + points)) @ WEIGHTS
    assert np.abs(unlearnt - np.exp(-curvatures[:, 0])).max() < 1e-11


@pytest.mark.parametrize("ridge", [0, 0.3])
def test_the_limit_is_the_literal_flow_on_a_large_pool(ridge):
    """With endless prompts, each row of G follows the flow on the pool's covariance."""
    dim, tasks, time, noise_var, alpha = 300, 150, 1.0, 0.1, 2
    variances = np.repeat([0.25, 1.75], dim // 2)
    features = np.tile([0.5, 1.5], dim // 2)
    signal = variances * features
    sigma0 = (signal.mean() + noise_var) / alpha
    errors = []
    for seed in range(8):
        pool = np.random.default_rng(seed).normal(size=(tasks, dim)) * np.sqrt(signal)
        pooled = pool.T @ pool / tasks
        scales = np.sqrt(features)
        weights = np.empty((dim, dim))
        for variance in (0.5, 1.5):
            # The flow runs on Γ itself, and G is Γ with the features' scales put in.
            moment = scales[:, None] * (pooled + sigma0 * np.eye(dim)) * scales
            curvatures, basis = np.linalg.eigh(variance * moment + ridge * np.eye(dim))
            response = (basis * -np.expm1(-time * curvatures) / curvatures) @ basis.T
            rows = features == variance
            weights[rows] = variance * (pooled[rows] * scales) @ response * scales
        missed = np.eye(dim) - weights
        by_noise = noise_var + sigma0 * np.vdot(weights, weights) / dim
        on_test = np.vdot(missed * signal, missed) / dim
        on_pool = np.vdot(missed @ pooled, missed) / dim
        errors.append([by_noise + on_test, by_noise + on_pool])

    experiment = Experiment(
        dim=dim,
        alpha=alpha,
        n_tasks=tasks,
        tau="inf",
        noise_var=noise_var,
        task_cov=variances,
        feature_cov=features,
    )
    found = formula(experiment, training_time=time, ridge=ridge, finite_size=False)
    gaps = np.mean(errors, axis=0) - [found.icl_error, found.idg_error]
    stderrs = np.std(errors, axis=0, ddof=1) / math.sqrt(len(errors))
    # The pool is finite, which adds a bias of order 1/d to the random error.
    assert (np.abs(gaps) < 4 * stderrs + 0.5 / dim).all()


@pytest.mark.parametrize("finite_size", [False, True])
@pytest.mark.parametrize("ridge", [0, 0.05])
@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_the_flow_ends_at_the_converged_fit(experiment, ridge, finite_size):
    options = {"ridge": ridge, "finite_size": finite_size}
    converged = formula(experiment, **options)
    late = formula(experiment, training_time=1e12, **options)
    for name in (*FIELDS, "query_gain", "scalar_error"):
        expected = getattr(converged, name)
        assert getattr(late, name) == pytest.approx(expected, rel=1e-6, abs=1e-8)
    assert formula(experiment, training_time="inf", **options).training_time is None


@pytest.mark.parametrize("experiment", EXPERIMENTS[:3])
def test_the_flow_starts_by_predicting_zero_and_its_loss_falls(experiment):
    times = np.append(0, np.geomspace(0.01, 30, 12))
    found = asymptotics.curve(experiment, training_time=times, finite_size=False)
    start = [getattr(found, name)[0] for name in FIELDS]
    assert start == pytest.approx([1.01] * 3)
    assert (np.diff(found.training_loss) < 0).all()


@pytest.mark.parametrize("experiment", [EXPERIMENTS[1], GENERAL])
def test_a_curve_of_times_is_its_points(experiment):
    times, ridges = [0.2, 3], [0, 0.1]
    found = asymptotics.curve(
        experiment, training_time=times, ridge=np.array(ridges)[:, None]
    )
    for (row, column), time in np.ndenumerate(found.points["training_time"]):
        point = formula(experiment, training_time=time, ridge=ridges[row])
        for name in FIELDS:
            assert getattr(found, name)[row, column] == pytest.approx(
                getattr(point, name)
            )


@pytest.mark.parametrize("option", [{"training_time": 1}, {"training_time": "best"}])
@pytest.mark.parametrize("name", ["alpha", "kappa", "tau", "test_alpha", "noise_var"])
def test_every_other_axis_combines_with_a_time(name, option):
    experiment = Experiment(dim=8, feature_cov="linear", tau=2)
    changed = [experiment.replace(**{name: value}) for value in (1.5, 3)]
    if name == "noise_var":
        found = asymptotics.curve(changed, **option)
    else:
        found = asymptotics.curve(experiment, **{name: [1.5, 3]}, **option)
    expected = [formula(each, **option).icl_error for each in changed]
    # Along α, a curve keeps the fluctuations of its experiment's own length.
    assert found.icl_error == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", ["training_time", "ridge"])
def test_best_is_chosen_on_the_training_distribution_and_not_the_test(name):
    home = Experiment(kernel="exponential:4", tau=1.5)
    best = formula(home, **{name: "best"})
    chosen = getattr(best, name)
    dense = asymptotics.curve(home, **{name: np.geomspace(0.01, 100, 200)})
    assert best.icl_error == pytest.approx(dense.icl_error.min(), rel=1e-4)

    shifted = home.replace(test_noise_var=2, test_feature_cov="linear")
    found = formula(shifted, **{name: "BEST"})
    assert getattr(found, name) == chosen
    assert found.icl_error == formula(shifted, **{name: chosen}).icl_error

    along = asymptotics.curve(home, tau=[0.5, 1.5], **{name: "best"})
    assert along.points[name][1] == pytest.approx(chosen)


@pytest.mark.parametrize(
    "settings",
    [
        {"tau": 1, "kappa": 1},
        {"kernel": "ar1:0.5", "query": "correlated", "noise_kernel": "ar1:0.6"},
        {"task": "relu", "test_task_cov": "powerlaw:0.5", "test_alpha": 2},
        {"feature_cov": "powerlaw:0.5", "task_cov": "linear", "tau": 2},
        {"feature_cov": random_covariance(16), "test_feature_cov": "linear"},
    ],
)
def test_the_formula_meets_the_simulated_flow(settings):
    experiment = Experiment(dim=16, noise_var=0.3, **settings)
    found = formula(experiment, training_time=0.7, ridge=0.02)
    simulated = simulate(experiment, training_time=0.7, ridge=0.02, repeats=60)
    stderrs = ("icl_stderr", "idg_stderr", "training_loss_stderr")
    for name, stderr in zip(FIELDS, stderrs, strict=True):
        # The formula claims 3%, and the rest is chance.
        allowed = 0.03 * getattr(simulated, name) + 3 * getattr(simulated, stderr)
        assert abs(getattr(found, name) - getattr(simulated, name)) < allowed


def test_endless_data_needs_no_ridge_and_a_long_but_finite_time():
    endless = Experiment(tau="inf", kappa="inf")
    assert formula(endless, ridge="best").ridge == 0
    best = formula(endless, training_time="best")
    assert 3 < best.training_time < 1e4
    assert best.icl_error == pytest.approx(formula(endless).icl_error, rel=1e-5)


def test_early_stopping_removes_the_interpolation_peak():
    at_peak = Experiment(n_prompts=32 * 33)
    assert formula(at_peak).icl_error == math.inf
    assert formula(at_peak, training_time="best").icl_error < 0.6


def test_refusals(cli, tmp_path):
    assert cli("theory --training-time=-1").refused("training_time", "at least 0")
    assert cli("theory --training-time best --ridge best").refused("both")
    assert cli("theory --training-time 1 --predictor ridge:1").refused("leave it out")
    with pytest.raises(InputError, match="leave it out"):
        asymptotics.curve(Experiment(), training_time=[1], predictor="least-squares")

    file = tmp_path / "e.toml"
    file.write_text("training_time = 2")
    assert cli("theory --json", file).json["training_time"] == 2
    of_baseline = cli("theory --json --predictor least-squares", file).json
    assert of_baseline["training_time"] is None


def test_a_curve_of_one_point_prints():
    found = asymptotics.curve(Experiment(), training_time=1)
    assert repr(found).split()[:2] == ["icl_error", f"{found.icl_error:.6g}"]

"""Linear attention's formula at the edges of its stated limits, and its last guard."""

import itertools
import math

import numpy as np
import pytest

from iclab import ComputationError, Experiment, asymptotics, theory
from iclab._method_options import TheoryOptions
from iclab._theory import answer, attention

HUGE = 1e12


def assert_possible(curve, experiment):
    """Each error is at least the noise, or it is missing for a stated reason."""
    nowhere = np.zeros(curve.icl_error.shape, bool)
    unsolved = curve.warning_masks.get("no-correction", nowhere)
    diverges = curve.warning_masks.get("diverges", nowhere)
    assert np.array_equal(np.isnan(curve.icl_error), unsolved)
    assert np.array_equal(np.isinf(curve.icl_error), diverges)
    assert (curve.icl_error[~unsolved] >= experiment.test.noise_var).all()
    least_idg = (1 - 1e-9) * experiment.train.noise_var
    assert (curve.idg_error[~unsolved] >= least_idg).all()
    assert (curve.asymptotic_idg_error >= least_idg).all()


@pytest.mark.parametrize("finite_size", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"dim": 1},
        {"dim": 10**6, "context_length": 10**7},
        {"dim": 10**6, "context_length": 1, "noise_var": HUGE},
        {"context_length": 10**7, "kernel": "ar1:-0.9", "query": "correlated"},
        {"noise_var": 0},
        {"dim": 2, "task_cov": "isotropic@1e-12", "noise_var": HUGE},
        {"dim": 8, "task_cov": "isotropic@1e12", "feature_cov": "isotropic@1e12"},
        {"dim": 8, "feature_cov": "powerlaw:8", "task": "sign"},
        {"dim": 8, "test_feature_cov": "isotropic@1e-12", "kernel": "constant:0.999"},
    ],
    ids=str,
)
def test_no_extreme_ratio_gives_an_impossible_error(settings, finite_size):
    experiment = Experiment(**settings)
    ratios = [1 / HUGE, 1, 4, math.inf]
    points = itertools.product(ratios, ratios, [0, 1e-300, 1, HUGE])
    kappa, tau, ridge = np.transpose(list(points))
    curve = asymptotics.curve(
        experiment, kappa=kappa, tau=tau, ridge=ridge, finite_size=finite_size
    )
    assert_possible(curve, experiment)
    # Only the correction may lack a solution, and not with ample tasks and prompts.
    is_ample = (kappa >= 4) & (tau >= 4)
    assert not np.isnan(curve.icl_error[is_ample | (not finite_size)]).any()


def test_two_prompts_in_a_million_dimensions_teach_nothing():
    experiment = Experiment(dim=10**6, n_prompts=2, noise_var=1)
    found = asymptotics.curve(experiment, finite_size=False)
    assert (found.icl_error, found.idg_error) == pytest.approx((2, 2), rel=1e-9)


def test_test_features_near_zero_leave_only_the_noise():
    experiment = Experiment(
        noise_var=1, tau=math.inf, test_feature_cov="isotropic@1e-12"
    )
    found = attention.predict(experiment, TheoryOptions())
    assert found.icl_error == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize("ridge", [1e-20, 1e-40, 1e-300])
def test_a_vanishing_ridge_at_the_limits_peak_is_no_ridge(ridge):
    """At τ = 1 the limit diverges, but the stated d is d prompts short of its peak."""
    experiment = Experiment(tau=1, test_feature_cov="linear")
    found = asymptotics.curve(experiment, ridge=ridge)
    without = asymptotics.curve(experiment)
    assert found.icl_error == pytest.approx(without.icl_error, rel=1e-6)
    assert found.idg_error == pytest.approx(without.idg_error, rel=1e-6)


def fake_correction(monkeypatch, errors):
    real = answer.corrected_errors
    monkeypatch.setattr(
        answer, "corrected_errors", lambda *given: real(*given)._replace(icl=errors)
    )


@pytest.mark.parametrize("alpha", [None, np.linspace(0.2, 0.6, 50)])
def test_a_curve_holds_its_errors_to_the_floor(monkeypatch, alpha):
    experiment = Experiment(alpha=0.5)
    floor = asymptotics.curve(
        experiment, alpha=alpha, predictor="bayes-ridge"
    ).icl_error
    assert (floor > 0.3).all()  # This is far above the noise.
    factors = np.resize([2, 0.99, 0.9, -1, math.inf], 50)
    fake_correction(monkeypatch, factors * floor)
    curve = asymptotics.curve(experiment, alpha=alpha, tau=np.full(50, 4))
    expected = np.resize([2, 1, math.nan, math.nan, math.nan], 50) * floor
    assert curve.icl_error == pytest.approx(expected, nan_ok=True)
    assert np.array_equal(curve.warning_masks["no-correction"], np.isnan(expected))


def test_a_curve_and_a_point_guard_alike(monkeypatch):
    experiment = Experiment(alpha=0.5)
    floor = float(asymptotics.curve(experiment, predictor="bayes-ridge").icl_error)
    with monkeypatch.context() as patch:
        fake_correction(patch, 0.99 * floor)
        point = theory(experiment, formula_only=True)
        assert point.icl_error == asymptotics.curve(experiment).icl_error
    fake_correction(monkeypatch, 0.9 * floor)
    assert np.isnan(asymptotics.curve(experiment).icl_error)
    with pytest.raises(ComputationError, match="no predictor"):
        theory(experiment, formula_only=True)

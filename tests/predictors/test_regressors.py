"""Regressors that are fitted on each context."""

import pickle

import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import GradientBoostingRegressor, VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import ExtraTreeRegressor

import iclab
from iclab._predictors.resolve import resolve
from iclab.baselines import Regressor

EXPERIMENT = iclab.Experiment(dim=4, context_length=12, noise_var=0.1)


@pytest.mark.parametrize(
    ("estimator", "baseline"),
    [
        (Ridge(alpha=0.1, fit_intercept=False), "bayes-ridge"),
        (LinearRegression(fit_intercept=False), "least-squares"),
        (KNeighborsRegressor(3), "nearest"),
        (
            make_pipeline(
                FunctionTransformer(lambda x: 2 * x), Ridge(0.4, fit_intercept=False)
            ),
            "bayes-ridge",
        ),
    ],
)
def test_scikit_learn_agrees_with_the_baseline_on_every_prompt(estimator, baseline):
    result = iclab.evaluate(EXPERIMENT, estimator, versus=baseline, test_prompts=40)
    assert abs(result.difference) + result.difference_stderr < 1e-12


def test_no_prompt_learns_from_another():
    warm, cold = (
        GradientBoostingRegressor(n_estimators=2, warm_start=keep, random_state=0)
        for keep in (True, False)
    )
    assert (
        iclab.evaluate(EXPERIMENT, warm, versus=cold, test_prompts=10).difference == 0
    )
    assert not hasattr(warm, "estimators_")


def test_any_object_with_fit_and_predict_will_do():
    class MeanLabel:
        def fit(self, x, y):
            assert (x.shape, y.shape) == ((12, 4), (12,))
            self.mean = y.mean()

        def predict(self, x):
            assert x.shape == (1, 4)
            return [[self.mean]]

    result = iclab.evaluate(
        EXPERIMENT, MeanLabel(), versus=iclab.baselines.Nearest(12), test_prompts=20
    )
    assert abs(result.difference) + result.difference_stderr < 1e-12


class Wrapper:
    """An estimator that is none of scikit-learn's, and that its part refers back to."""

    def __init__(self):
        self.inner = ExtraTreeRegressor()
        self.inner.owner = self

    def fit(self, x, y):
        self.inner.fit(x, y)

    def predict(self, x):
        return self.inner.predict(x)


RANDOM_ESTIMATORS = {
    "bare": ExtraTreeRegressor(),
    "pipeline": make_pipeline(RBFSampler(n_components=3), Ridge(random_state=1)),
    "nested": TransformedTargetRegressor(make_pipeline(ExtraTreeRegressor())),
    "splitter": RidgeCV(np.geomspace(0.01, 9, 4), cv=KFold(2, shuffle=True)),
    "grid": GridSearchCV(
        Pipeline([("last", Ridge())]), {"last": [ExtraTreeRegressor()]}, cv=2
    ),
    "not cloned": Regressor(make_pipeline(ExtraTreeRegressor()), clone=False),
    "own": Wrapper(),
}


@pytest.mark.parametrize("name", RANDOM_ESTIMATORS)
def test_the_seed_reaches_each_random_state_and_leaves_the_users_object_alone(name):
    estimator = RANDOM_ESTIMATORS[name]
    before = pickle.dumps(estimator)
    batch = iclab.sample_prompts(EXPERIMENT.test, 6)[:3]
    first, again, other = (
        resolve(estimator).rule(EXPERIMENT, seed)(*batch).tolist() for seed in (0, 0, 9)
    )
    assert first == again != other
    assert pickle.dumps(estimator) == before


def test_a_seed_acts_as_that_random_state_and_replaces_none_that_was_given():
    def gap(first, second):
        options = {"versus": second, "seed": 5, "test_prompts": 5}
        return iclab.evaluate(EXPERIMENT, first, **options).prediction_gap

    assert gap(ExtraTreeRegressor(), ExtraTreeRegressor(random_state=5)) == 0
    assert gap(ExtraTreeRegressor(), ExtraTreeRegressor(random_state=6)) > 0


def test_the_members_of_an_ensemble_get_different_seeds():
    ensemble = VotingRegressor([(name, ExtraTreeRegressor()) for name in "ab"])
    members = resolve(ensemble).estimator(2**32 - 1).estimators
    assert [member.random_state for _, member in members] == [2**32 - 1, 0]


def test_a_frozen_estimator_keeps_its_fit_and_its_parameters():
    tree = ExtraTreeRegressor().fit(np.eye(4), np.arange(4.0))
    result = iclab.evaluate(
        EXPERIMENT,
        FrozenEstimator(tree),
        versus=lambda x, y, x_query: tree.predict(x_query),
        test_prompts=5,
    )
    assert (result.prediction_gap, tree.random_state) == (0, None)


def test_a_curve_starts_at_the_first_position_that_the_regressor_accepts(cli, tmp_path):
    line = (
        "evaluate --predictor sklearn.neighbors:KNeighborsRegressor --versus nearest:5 "
        "--dim 3 --context-length 7 --test-prompts 10 --json"
    )
    files = ["--plot", tmp_path / "p.png", "--predictions", tmp_path / "p.csv"]
    result = cli(line, *files).json
    errors, expected = result["position_errors"], result["versus_position_errors"]
    assert errors[1:5] == result["position_stderrs"][1:5] == [None] * 4
    assert errors[5:] == pytest.approx(expected[5:])
    assert (errors[0], errors[-1]) == pytest.approx((expected[0], result["icl_error"]))
    assert result["warning_codes"] == ["short-context"]
    assert "from 5 tokens on" in result["warnings"][0]
    rows = (tmp_path / "p.csv").read_text().splitlines()[1:9]
    assert [row.split(",")[3] == "" for row in rows] == [e is None for e in errors]


def test_a_regressor_may_also_refuse_a_short_context_by_predicting_nan():
    class ThirdLabel:
        def fit(self, x, y):
            self.answer = y[2] if len(y) > 2 else np.nan

        def predict(self, x):
            return [self.answer]

    result = iclab.evaluate(EXPERIMENT, ThirdLabel(), by_position=True, test_prompts=3)
    assert np.flatnonzero(np.isnan(result.position_errors)).tolist() == [1, 2]


class ThirdLastLabel:
    def fit(self, x, y):
        self.answer = y[-3]

    def predict(self, x):
        return [self.answer]


def third_last_label(x, y, x_query):
    return y[:, -3]


@pytest.mark.parametrize("predictor", [ThirdLastLabel(), third_last_label])
def test_any_predictor_may_fail_on_a_short_context_but_not_on_the_whole(predictor):
    options = {"by_position": True, "test_prompts": 3}
    result = iclab.evaluate(EXPERIMENT, predictor, **options)
    assert np.flatnonzero(np.isnan(result.position_errors)).tolist() == [1, 2]
    assert "from 3 tokens on" in result.warnings[0]
    with pytest.raises(IndexError):
        iclab.evaluate(EXPERIMENT.replace(context_length=2), predictor, **options)


@pytest.mark.parametrize("flags", ["", "--by-position"])
def test_a_regressor_that_refuses_the_whole_context_is_named(cli, flags):
    line = "evaluate --predictor sklearn.neighbors:KNeighborsRegressor --dim 2"
    outcome = cli(f"{line} --context-length 3 --test-prompts 2 {flags}")
    assert outcome.refused("KNeighborsRegressor", "n_neighbors", "--context-length")


def test_a_sweep_stores_and_reuses_a_random_regressors_curve_with_its_gap(tmp_path):
    regressor = make_pipeline(RBFSampler(n_components=3), KNeighborsRegressor(11))
    options = {"by_position": True, "test_prompts": 2}
    expected = iclab.evaluate(EXPERIMENT, regressor, **options).icl_error
    for _ in range(2):
        table = iclab.sweep(EXPERIMENT, {}, regressor, out=tmp_path, **options)
        assert table["icl_error"][0] == expected
    assert len(list((tmp_path / "cells").iterdir())) == 1

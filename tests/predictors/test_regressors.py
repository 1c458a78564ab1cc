"""Regressors that are fitted on each context."""

import pytest
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import iclab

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

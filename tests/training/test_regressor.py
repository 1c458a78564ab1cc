"""A trained model as a scikit-learn regressor."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.utils.estimator_checks import check_estimator

import iclab
from iclab import InputError
from iclab._training.scales import Scales
from iclab.models import Table
from training.test_inside import untrained

# Real features are correlated, so the model learns on such features too.
EXPERIMENT = iclab.Experiment(
    dim=10,
    context_length=64,
    noise_var=0.5,
    feature_cov="powerlaw:1",
    rotation="random",
)


@pytest.fixture(scope="module")
def model():
    """Return a model that reads any number of features, and compiles quickly."""
    options = {"layers": 2, "steps": 200, "test_prompts": 10, "checkpoints": 1}
    return iclab.train(EXPERIMENT, "diagonal", loss="log", **options).models[0]


def test_it_passes_all_of_scikit_learns_checks(model):
    results = check_estimator(model.as_regressor(), on_skip=None)
    passed = {each["check_name"] for each in results if each["status"] == "passed"}
    assert {"check_regressors_train", "check_estimators_pickle"} <= passed


def test_it_comes_near_least_squares_on_real_data_in_their_own_units(model):
    x, y = load_diabetes(return_X_y=True, scaled=False)
    regressor = model.as_regressor().fit(x[:300], y[:300])
    rival = LinearRegression().fit(x[:300], y[:300])
    assert regressor.score(x[300:], y[300:]) > 0.8 * rival.score(x[300:], y[300:])


def test_it_equals_the_model_on_data_that_are_scaled_by_hand():
    table = Table(layers=1, width=16)
    model = untrained(table, EXPERIMENT, Scales(2.0, 0.5), size=0.3, loss="log")
    rng = np.random.default_rng(0)
    x = rng.normal([0, 100, -5], [1, 30, 0.01], (90, 3))
    y = rng.normal(1000, 50, 80)
    regressor = model.as_regressor().set_params(context_length=30).fit(x[:80], y)
    mean, std = regressor.predict(x[80:], return_std=True)

    assert regressor.contexts_.shape == (3, 30)
    assert set(regressor.contexts_.ravel()) == set(range(80))
    tokens = (x - x[:80].mean(0)) / x[:80].std(0) * 2 / np.sqrt(3)
    labels = (y - y.mean()) / y.std() / 2
    parts = [
        model.distribution(tokens[rows], labels[rows], tokens[80:])
        for rows in regressor.contexts_
    ]
    means = np.mean([part.mean for part in parts], axis=0)
    of_each = np.mean([part.variance for part in parts], axis=0)
    among = np.var([part.mean for part in parts], axis=0)
    variances = np.maximum(of_each - among, of_each / 3)
    np.testing.assert_allclose(mean - y.mean(), 2 * y.std() * means, rtol=1e-4)
    np.testing.assert_allclose(std, 2 * y.std() * np.sqrt(variances), rtol=1e-4)


def test_constant_columns_and_labels_are_harmless(model):
    x = np.random.default_rng(0).standard_normal((40, 3))
    x[:, 2] = 0.1
    regressor = model.as_regressor().fit(x, x[:, 0])
    moved = x.copy()
    moved[:, 2] = 7
    without = model.as_regressor().fit(x[:, :2], x[:, 0]).predict(x[:, :2])
    np.testing.assert_allclose(regressor.predict(moved), without, atol=1e-6)
    np.testing.assert_allclose(regressor.fit(x, x[:, 2]).predict(x), 0.1)
    with pytest.raises(InputError, match="all equal"):
        regressor.predict(x, return_std=True)


def test_it_keeps_at_most_so_many_contexts(model):
    x = np.random.default_rng(0).standard_normal((1000, 3))
    regressor = clone(model.as_regressor()).set_params(max_contexts=2).fit(x, x[:, 0])
    assert len(set(regressor.contexts_.ravel())) == 2 * 64


def test_a_model_of_one_dimension_takes_fewer_features_but_not_more():
    model = untrained("linear", iclab.Experiment(dim=3, context_length=12))
    x = np.random.default_rng(0).standard_normal((12, 4))
    with_zeros = x[:, :3] * [1, 1, 0]
    found = model.as_regressor().fit(x[:, :2], x[:, 3]).predict(x[:, :2])
    expected = model.as_regressor().fit(with_zeros, x[:, 3]).predict(with_zeros)
    np.testing.assert_array_equal(found, expected)
    with pytest.raises(InputError, match=r"4 features.*--dim 4"):
        model.as_regressor().fit(x, x[:, 3])


def test_what_a_model_does_not_predict_is_refused():
    regressor = untrained("linear").as_regressor().fit(np.eye(3), [1, 2, 3])
    with pytest.raises(InputError, match="no variance: train it with --loss log"):
        regressor.predict(np.eye(3), return_std=True)
    binary = iclab.Experiment(dim=3, task="logistic")
    with pytest.raises(InputError, match="no regressor"):
        untrained("linear", binary, loss="log").as_regressor()


def test_evaluate_takes_it_with_or_without_a_variance(model):
    plain = untrained("linear", EXPERIMENT)
    with_variance, without = (
        iclab.evaluate(EXPERIMENT, each.as_regressor(), test_prompts=5)
        for each in (model, plain)
    )
    assert np.isfinite(with_variance.log_loss)
    assert without.log_loss is None

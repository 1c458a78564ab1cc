"""Users' variances and probabilities, classifiers, medians and calibration."""

import numpy as np
import pytest
from scipy import stats

import iclab
from iclab import Experiment, InputError, baselines
from iclab._experiment.streams import draw_prompts
from iclab._predictors.medians import MedianTally
from iclab._predictors.prediction import Prediction
from iclab._support.wording import with_stderr

linear_model = pytest.importorskip("sklearn.linear_model")

REAL = Experiment(dim=3, context_length=6, noise_var=0.1)
BINARY = Experiment(dim=3, context_length=6, task="logistic:4")


def prior(x, y, x_query):
    """Ignore the context, and give the labels' own distribution."""
    return np.zeros(len(x)), np.sum(x_query**2, axis=1) + 0.1


def overconfident(x, y, x_query):
    mean, variance = prior(x, y, x_query)
    return mean, variance / 4


def test_a_function_may_return_a_mean_and_a_variance():
    result = iclab.evaluate(REAL, overconfident, versus=prior, test_prompts=4000)
    expected = 2 * stats.norm.cdf(stats.norm.ppf(0.95) / 2) - 1
    assert result.coverage == pytest.approx(expected, abs=4 * result.coverage_stderr)
    difference = pytest.approx(
        1.5 - np.log(2), abs=4 * result.log_loss_difference_stderr
    )
    assert result.log_loss_difference == difference


def test_a_variance_is_kept_by_position_and_in_the_predictions():
    result = iclab.evaluate(
        REAL, prior, by_position=True, keep_predictions=True, test_prompts=20
    )
    table = result.to_frame("predictions")
    table["loss"] = -stats.norm.logpdf(table.truth, 0, table.variance**0.5)
    expected = table.groupby("position").loss.mean()
    np.testing.assert_allclose(result.position_log_losses, expected)
    assert "no-log-loss" not in result.to_dict()["warning_codes"]


@pytest.mark.parametrize(
    ("predict", "words"),
    [
        (lambda x, y, q: (y[:, 0], y[:, 0]), "not its logarithm"),
        (lambda x, y, q: (y[:, 0], y**2), "variance of shape"),
        (lambda x, y, q: y[:, :2], r"tuple \(mean, variance\)"),
        (lambda x, y, q: Prediction.from_probability(3 * y[:, 0]), "from_log_odds"),
        (lambda x, y, q: prior(x, y, q) if len(x) > 9 else y[:, 0], "every call"),
    ],
)
def test_a_malformed_distribution_is_refused(predict, words):
    with pytest.raises(InputError, match=words):
        iclab.evaluate(REAL, predict, test_prompts=25, chunk_size=20)


def test_a_probability_of_zero_for_a_label_that_occurs_leaves_no_log_loss():
    def sure(x, y, x_query):
        return Prediction.from_probability(np.ones(len(x)))

    result = iclab.evaluate(BINARY, sure, test_prompts=50)
    assert result.log_loss is None
    assert "infinite" in result.warnings[0]
    assert 0 < result.accuracy < 1


def test_a_density_is_not_scored_on_binary_labels():
    result = iclab.evaluate(BINARY, prior, versus="ridge", test_prompts=20)
    assert result.accuracy == 0.5
    assert result.versus_accuracy > 0
    assert result.to_dict().keys().isdisjoint({"log_loss", "coverage"})
    (warning,) = result.warnings
    assert "prior gives a variance, but labels of ±1 need a probability" in warning


def test_a_probability_is_not_scored_on_real_labels():
    def toss(x, y, x_query):
        return Prediction.from_probability(np.full(len(y), 0.5))

    result = iclab.evaluate(REAL, "bayes", versus=toss, test_prompts=20)
    assert result.versus_log_loss is None
    (warning,) = result.warnings
    assert "toss gives a probability" in warning


def test_one_variance_may_serve_every_query():
    def steady(x, y, x_query):
        return np.zeros(len(y)), 2.0

    result = iclab.evaluate(REAL, steady, test_prompts=20)
    labels = draw_prompts(REAL.test, 20, 0, "test").y_query
    expected = -stats.norm.logpdf(labels, scale=2**0.5).mean()
    assert result.log_loss == pytest.approx(expected)


class Stubborn:
    """This classifier always gives the same probabilities."""

    def __init__(self, probabilities):
        self.probabilities = probabilities

    def fit(self, x, y):
        return self

    def predict(self, x):
        return np.ones(len(x))

    def predict_proba(self, x):
        return np.array([self.probabilities])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_tiny_probability_of_either_class_keeps_its_digits(sign):
    experiment = BINARY.replace(context_length=40)
    classifier = Stubborn([1e-30, 1.0][::sign])
    result = iclab.evaluate(experiment, classifier, test_prompts=20)
    assert result.log_loss == pytest.approx((1 - result.accuracy) * 30 * np.log(10))


def test_a_classifier_must_give_both_probabilities():
    with pytest.raises(InputError, match=r"^Stubborn.predict_proba .* \(1, 2\)$"):
        iclab.evaluate(BINARY, Stubborn([0.7]), test_prompts=20)


def test_return_std_is_used_also_through_a_pipeline():
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels
    from sklearn.pipeline import make_pipeline

    kernel = kernels.DotProduct(0, "fixed") + kernels.WhiteKernel(0.1, "fixed")
    pipeline = make_pipeline(GaussianProcessRegressor(kernel, optimizer=None))
    result = iclab.evaluate(REAL, pipeline, versus="bayes", test_prompts=20)
    assert result.log_loss == pytest.approx(result.versus_log_loss)
    assert iclab.evaluate(REAL, linear_model.Ridge(), test_prompts=2).log_loss is None


@pytest.mark.parametrize(
    ("dim", "length", "penalty"), [(3, 20, 0.1), (8, 4, 1), (4, 12, 1e-4)]
)
# From version 1.10, scikit-learn spells the penalty in a way that earlier ones refuse.
@pytest.mark.filterwarnings("ignore:'C' was deprecated:FutureWarning")
def test_logistic_is_scikit_learns(dim, length, penalty):
    experiment = Experiment(dim=dim, context_length=length, task="sign")
    x, y, x_query = iclab.sample_prompts(experiment.test, 12)[:3]
    predict = baselines.Logistic(penalty).predictor(experiment)
    found = predict.distribution(x, y, x_query).log_odds
    for row in np.flatnonzero(np.ptp(np.sign(y), axis=1)):
        twin = linear_model.LogisticRegression(
            C=1 / penalty, fit_intercept=False, solver="newton-cholesky", tol=1e-12
        )
        twin.fit(x[row], np.sign(y[row]))
        expected = twin.decision_function(x_query[row, None])[0]
        assert found[row] == pytest.approx(expected, abs=1e-5)


def test_a_classifier_takes_a_context_of_one_class():
    experiment = BINARY.replace(context_length=2)
    options = {"keep_predictions": True, "test_prompts": 30}
    result = iclab.evaluate(
        experiment,
        linear_model.LogisticRegression(),
        versus=linear_model.RidgeClassifier(),
        **options,
    )
    table = result.to_frame("predictions")
    total = draw_prompts(experiment.test, 30, 0, "test").y.sum(axis=1)
    assert set(table.probability[total == 2]) == {3 / 4}
    assert set(table.probability[total == -2]) == {1 / 4}
    assert set(table.versus_prediction[total == -2]) == {-1}
    hits = np.where(table.truth > 0, table.probability, 1 - table.probability)
    assert result.log_loss == pytest.approx(-np.log(hits).mean())
    assert result.versus_log_loss is None


@pytest.mark.parametrize("predictor", ["logistic", linear_model.LogisticRegression()])
def test_a_classifier_refuses_real_labels(predictor):
    with pytest.raises(InputError, match="--task logistic"):
        iclab.evaluate(REAL, predictor)


def test_the_calibration_of_probabilities_is_that_of_the_kept_predictions():
    result = iclab.evaluate(
        BINARY, "logistic", keep_predictions=True, test_prompts=1000
    )
    table = result.to_frame("predictions")
    bins = table.assign(hit=table.truth > 0).groupby(table.probability // 0.1)
    curve = result.to_frame("calibration")
    np.testing.assert_allclose(curve.stated, bins.probability.mean())
    np.testing.assert_allclose(curve.observed, bins.hit.mean())


def test_the_median_is_that_of_the_kept_predictions():
    result = iclab.evaluate(
        REAL.replace(context_length=3),
        "least-squares",
        keep_predictions=True,
        test_prompts=6000,
    )
    table = result.to_frame("predictions")
    exact = np.median((table.truth - table.prediction) ** 2)
    assert result.median_error == pytest.approx(exact, abs=result.median_stderr / 4)


@pytest.mark.parametrize("queries", [1, 16])
def test_the_medians_standard_error_is_its_spread_over_repeats(queries):
    rng = np.random.default_rng(0)
    medians = []
    stderrs = []
    for _ in range(200):
        tally = MedianTally()
        scales = rng.lognormal(size=(1500, 1))
        tally.add((scales * rng.standard_normal((1500, queries))) ** 2)
        medians.append(tally.median)
        stderrs.append(tally.stderr)
    # The spread of 200 values is known to 5%.
    assert np.mean(stderrs) == pytest.approx(np.std(medians), rel=4 * 0.05)


def test_the_command_words_and_draws_every_score(cli, tmp_path):
    flags = "--dim 3 --test-prompts 300 --predictor bayes --versus ridge"
    plots = [tmp_path / "loss.png", tmp_path / "calibration.png"]
    printed = cli(
        f"evaluate {flags} --from-position 2 --y log_loss --plot",
        plots[0],
        "--calibration",
        plots[1],
    ).out
    for words in ("2 to 12 examples", "median", "nats", "90% intervals", "Examples"):
        assert words in " ".join(printed.split())
    assert all(path.stat().st_size for path in plots)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--from-position 13", ["--from-position 13", "12 examples"]),
        ("--from-position 2 --no-by-position", ["--no-by-position"]),
        ("--y log_loss", ["--plot"]),
        ("--test-queries 14", ["13 queries"]),
        ("--test-queries 2 --query correlated", ["--query independent"]),
    ],
)
def test_the_command_refuses_what_it_cannot_score(cli, flags, words):
    assert cli(f"evaluate --dim 3 --predictor zero {flags}").refused(*words)


def test_the_answer_gives_the_rivals_median_and_the_scores_on_the_pool(cli):
    flags = "evaluate --dim 2 --predictor bayes --versus pool-posterior "
    flags += "--in-distribution --test-prompts 200"
    options = {"versus": "pool-posterior", "in_distribution": True, "test_prompts": 200}
    result = iclab.evaluate(Experiment(dim=2), "bayes", **options)
    median = with_stderr(result.versus_median_error, result.versus_median_stderr)
    own = with_stderr(result.idg_coverage, result.idg_coverage_stderr)
    rival = with_stderr(result.idg_versus_log_loss, result.idg_versus_log_loss_stderr)
    text = " ".join(cli(flags).out.split())
    assert f"The median squared error of pool-posterior is {median}." in text
    assert f"On those prompts, the coverage of bayes is {own}." in text
    assert f"On those prompts, the log loss of pool-posterior is {rival} nats." in text
    assert text.index("On the same prompts") < text.index("On new prompts")


def test_a_plot_needs_its_score():
    result = iclab.evaluate(REAL, "ridge", by_position=True, test_prompts=5)
    with pytest.raises(InputError, match="--loss log"):
        result.plot(y="coverage")
    with pytest.raises(InputError, match="--loss log"):
        result.plot_calibration()


def test_the_log_losses_of_real_and_binary_components_add_up():
    mixed = Experiment(dim=3, mix={"task": ["linear", "sign"]})
    result = iclab.evaluate(mixed, prior, by_component=True, test_prompts=100)
    table = result.to_frame("components")
    for key in ("log_loss", "coverage"):
        mean = np.average(table[key], weights=table["prompts"])
        assert mean == pytest.approx(getattr(result, key))

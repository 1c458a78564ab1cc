"""Scores are objects, which one scorer reports under their keys."""

import copy

import numpy as np
import pytest
from scipy import stats

import iclab
from iclab import Experiment
from iclab._predictors import scores
from iclab._predictors.prediction import Prediction
from iclab._predictors.reports import over_repeats
from iclab._predictors.scores import COVERAGE, LOG_LOSS, SCORES, Score, ScoreKeys

SIGNS = Experiment(dim=3, context_length=6, task="sign", noise_var=0, n_tasks=5)


@pytest.mark.parametrize("score", SCORES)
def test_a_score_is_the_same_on_numpy_and_in_compiled_jax(score):
    jax = pytest.importorskip("jax")
    means, labels = np.random.default_rng(0).standard_normal((2, 4, 5), np.float32)
    means[0] = 0
    prediction = Prediction(means, variance=1 + means**2)
    expected = score(prediction, labels)
    found = jax.jit(score)(prediction, labels)
    assert expected.shape == labels.shape
    assert score.lowest <= expected.min() <= expected.max() <= score.highest
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_the_log_loss_and_the_coverage_are_those_of_a_gaussian():
    means, labels = np.random.default_rng(0).standard_normal((2, 50))
    prediction = Prediction(means, variance=0.1 + means**2)
    gaussian = stats.norm(means, prediction.variance**0.5)
    low, high = gaussian.interval(0.9)
    np.testing.assert_allclose(LOG_LOSS(prediction, labels), -gaussian.logpdf(labels))
    assert list(COVERAGE(prediction, labels)) == list((low < labels) & (labels < high))


def test_the_cross_entropy_keeps_its_gradient_when_a_model_is_sure_and_wrong():
    jax = pytest.importorskip("jax")
    labels = np.array([1.0, -1.0])
    by_probability = LOG_LOSS(Prediction.from_probability(np.full(2, 0.8)), labels)
    by_odds = LOG_LOSS(Prediction.from_log_odds(np.log([4, 4])), labels)
    np.testing.assert_allclose([by_probability, by_odds], -np.log([[0.8, 0.2]] * 2))
    gradient = jax.grad(lambda odds: LOG_LOSS(Prediction.from_log_odds(odds), -1.0))
    assert gradient(jax.numpy.float32(200)) == 1


def test_accuracy_is_reported_by_position_and_against_a_rival():
    result = iclab.evaluate(
        SIGNS,
        "ridge",
        versus="nearest:1",
        by_position=True,
        keep_predictions=True,
        test_prompts=300,
    )
    table = result.to_frame("predictions")
    truth, own, rival = (
        table[name].to_numpy().reshape(300, 7)
        for name in ("truth", "prediction", "versus_prediction")
    )
    hits = np.where(own == 0, 0.5, own * truth > 0)
    rival_hits = np.where(rival == 0, 0.5, rival * truth > 0)
    paired = hits[:, -1] - rival_hits[:, -1]
    expected = {
        "accuracy": hits[:, -1].mean(),
        "versus_accuracy": rival_hits[:, -1].mean(),
        "accuracy_difference": paired.mean(),
        "accuracy_difference_stderr": paired.std(ddof=1) / 300**0.5,
        "position_accuracies": hits.mean(axis=0),
        "versus_position_accuracy_stderrs": rival_hits.std(axis=0, ddof=1) / 300**0.5,
        "versus_stderr": np.std((rival - truth)[:, -1] ** 2, ddof=1) / 300**0.5,
    }
    for key, value in expected.items():
        assert result.to_dict()[key] == pytest.approx(value)
        assert getattr(copy.deepcopy(result), key) == pytest.approx(value)
    assert "position_accuracies" in result.to_frame("positions")


def test_a_score_that_does_not_apply_is_none_and_is_not_shown():
    result = iclab.evaluate(Experiment(dim=2), "zero", test_prompts=2)
    assert result.accuracy is None
    assert "accuracy" not in result.to_dict()
    with pytest.raises(AttributeError, match="acuracy"):
        _ = result.acuracy


class AbsoluteError(Score):
    noun = "absolute error"
    lowest = 0.0
    keys = ScoreKeys.of("absolute_error", "absolute_errors")

    def __call__(self, prediction, labels):
        return abs(prediction.mean - labels)


def test_a_new_score_needs_only_its_class_and_its_place_in_the_list(monkeypatch):
    monkeypatch.setattr(scores, "SCORES", (*SCORES, AbsoluteError()))
    found = iclab.evaluate(
        SIGNS, "zero", by_position=True, in_distribution=True, test_prompts=50
    )
    assert found.absolute_error == found.to_dict()["idg_absolute_error"] == 1
    assert list(found.to_frame("positions")["position_absolute_errors"]) == [1] * 7


def test_repeats_give_their_own_standard_error_unless_there_is_one():
    first = {"icl_error": 1.0, "icl_stderr": 0.1, "position_accuracies": [0.5, None]}
    second = {"icl_error": 3.0, "icl_stderr": 0.1, "position_accuracies": [0.7, None]}
    assert over_repeats([first | {"dim": 3}])["icl_stderr"] == 0.1
    both = over_repeats([first, second])
    assert (both["icl_error"], both["icl_stderr"]) == (2, 1)
    np.testing.assert_allclose(both["position_accuracy_stderrs"], [0.1, np.nan])


def test_repeats_that_agree_by_chance_keep_the_error_of_their_prompts():
    first = {"icl_error": 1.0, "icl_stderr": 0.3}
    second = {"icl_error": 1.001, "icl_stderr": 0.4}
    assert over_repeats([first, second])["icl_stderr"] == pytest.approx(0.25)

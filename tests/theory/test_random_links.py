"""The theory covers logistic labels, and refuses a Gaussian process."""

import numpy as np
import pytest

import iclab
from iclab import Experiment, InputError
from iclab._theory.finite.findings import TOLERATED

CORRELATED = {"kernel": "exponential:2", "query": "correlated"}


@pytest.mark.parametrize(
    "settings", [{"task": "logistic:1"}, {"task": "logistic:4", **CORRELATED}]
)
def test_logistic_labels_have_the_error_of_their_samples(settings):
    experiment = Experiment(dim=24, **settings)
    pairs = {
        "attention": iclab.simulate(experiment, repeats=20),
        "ridge:0.1": iclab.evaluate(experiment, "ridge:0.1", test_prompts=4000),
    }
    for predictor, sampled in pairs.items():
        formula = iclab.theory(experiment, predictor=predictor, formula_only=True)
        allowed = 4 * sampled.icl_stderr + TOLERATED * sampled.icl_error
        assert abs(formula.icl_error - sampled.icl_error) < allowed


def test_steep_logistic_labels_are_signs():
    steep, signs = (
        iclab.theory(
            Experiment(task=task, noise_var=0, **CORRELATED), formula_only=True
        )
        for task in ("logistic:1e6", "sign")
    )
    assert steep.icl_error == pytest.approx(signs.icl_error, rel=1e-3)


def test_a_gaussian_process_is_left_to_the_simulator():
    """In one dimension, a function of endless length is a constant label."""
    experiment = Experiment(dim=1, context_length=4, task="gp:1e9", tau="inf")
    with pytest.raises(InputError, match=r"does not cover --task gp.*iclab simulate"):
        iclab.theory(experiment)
    # The prediction is odd in the query, which says nothing about such a label.
    result = iclab.simulate(experiment, repeats=10)
    assert np.abs(result.icl_error - 1.01) < 4 * result.icl_stderr

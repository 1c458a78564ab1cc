"""A prompt's context and queries share its rotation, and all else it draws once."""

import numpy as np
import pytest
from outside import Binary
from support import assert_mean

import iclab
from iclab import Experiment, InputError, PromptDistribution, noise, spectra, tokens
from iclab._experiment import rotations
from iclab._experiment.sequence_trial import makes_own_sequence
from iclab._experiment.streams import regrouped, sequence_blocks

SKEWED = PromptDistribution(dim=4, context_length=12, feature_cov="powerlaw:2")
COUNT = 8000


class Rotated(tokens.Distribution):
    """This is what a user would write for a covariance that turns in each prompt."""

    def draw(self, rng, gaussian):
        count, _, dim = gaussian.shape
        rotation, _ = np.linalg.qr(rng.standard_normal((count, dim, dim)))
        return gaussian * np.sqrt(spectra.PowerLaw(2).variances(dim)) @ rotation.mT


class Loud(noise.Distribution):
    def draw(self, rng, shape):
        level = 2.0 * (rng.random((shape[0], 1)) < 0.25)
        return level * rng.standard_normal(shape)


class Smoothed(tokens.Distribution):
    def draw(self, rng, gaussian):
        count, length, dim = gaussian.shape
        shocks = rng.standard_normal((count, length + 1, dim))
        return (shocks[:, 1:] + 0.1 * shocks[:, :-1]) / 1.01**0.5


class Windows(tokens.Distribution):
    """A token is the last d values of white noise, so only its coordinates shift."""

    def draw(self, rng, gaussian):
        count, length, dim = gaussian.shape
        series = rng.standard_normal((count, length + dim - 1))
        return np.lib.stride_tricks.sliding_window_view(series, dim, axis=1)


class Volatile(tokens.Distribution):
    def draw(self, rng, gaussian):
        count, length, _ = gaussian.shape
        level = rng.standard_normal((count, length, 1)).cumsum(axis=1)
        return gaussian * 2**0.5 * np.sin(level / 2)


def sequences_of(prompts, count=COUNT):
    return next(regrouped(sequence_blocks(prompts, count, 0, "prompts"), count))


@pytest.mark.parametrize(
    "turned",
    [
        SKEWED.replace(rotation="random"),
        SKEWED.replace(feature_cov="isotropic", tokens=Rotated()),
    ],
    ids=["built in", "a user's own"],
)
def test_a_step_of_descent_has_its_exact_error_on_rotated_prompts(turned):
    # The step has no preferred axes, so a rotation of whole prompts leaves its error.
    step = iclab.ReducedModel(0.3 * np.eye(4, 5))
    x, y, x_query, y_query, _ = iclab.sample_prompts(turned, COUNT)
    assert_mean((step(x, y, x_query) - y_query) ** 2, step.risk(SKEWED))

    x, y, x_queries, y_queries = sequences_of(turned)
    errors = (step(x[:, :6], y[:, :6], x_queries[:, 6]) - y_queries[:, 6]) ** 2
    assert_mean(errors, step.risk(SKEWED.replace(context_length=6)))
    assert_mean(x_query**2, np.full(4, 1 / 4))  # No axis is left with more variance.


@pytest.mark.parametrize("task", ["linear", "sparse:2", "relu", "tree:2"])
@pytest.mark.parametrize("query", ["independent", "correlated", "repeated"])
def test_a_rotation_keeps_labels_and_angles(task, query):
    plain = SKEWED.replace(task=task, query=query, noise_var=0)
    before = iclab.sample_prompts(plain, 20)
    after = iclab.sample_prompts(plain.replace(rotation="random"), 20)
    assert np.array_equal(before.y, after.y)
    assert not np.allclose(before.x, after.x)
    angles = [batch.x @ batch.x_query[:, :, None] for batch in (before, after)]
    assert np.allclose(*angles)
    if task != "tree:2":
        assert np.allclose(plain.task.label(after.tasks, after.x), after.y)
    assert np.array_equal(sequences_of(plain.replace(rotation="random"), 20).x, after.x)


def test_rotations_are_uniform():
    drawn = rotations.draw(np.random.default_rng(0), COUNT, 3).reshape(COUNT, -1)
    assert_mean(drawn, np.zeros(9))
    assert_mean(drawn**4, np.full(9, 1 / 5))


@pytest.mark.parametrize("noise_kernel", ["independent", "ar1:0.5"])
def test_every_query_has_the_noise_level_of_its_prompt(noise_kernel):
    prompts = PromptDistribution(
        dim=2, task_cov="isotropic@0", noise=Loud(), noise_kernel=noise_kernel
    )
    _, y, _, y_queries = sequences_of(prompts, 200)
    is_loud = y.any(axis=1)
    assert 0 < is_loud.sum() < 200
    assert ((y_queries != 0) == is_loud[:, None]).all()


@pytest.mark.parametrize("dim", [1, 5, 40])
def test_tokens_in_a_sequence_are_told_from_those_that_only_share_a_prompt(dim):
    assert not makes_own_sequence(Rotated(), min(dim, 8))
    assert not makes_own_sequence(Binary(), dim)
    assert makes_own_sequence(Smoothed(), dim)
    assert makes_own_sequence(Volatile(), dim)
    assert makes_own_sequence(Windows(), dim) == (dim > 1)


def test_an_independent_query_does_not_continue_a_sequence_of_your_own():
    batch = iclab.sample_prompts(PromptDistribution(dim=3, tokens=Windows()), COUNT)
    assert_mean(batch.x[:, -1, 1] * batch.x_query[:, 0], 0)


def test_the_theory_takes_only_a_rotation_that_changes_nothing():
    def formula(**settings):
        return iclab.theory(Experiment(dim=8, **settings), formula_only=True).icl_error

    assert formula(kappa="inf", rotation="random") == formula(kappa="inf")
    assert formula(test_rotation="random", task="relu") == formula(task="relu")
    for settings in (
        {"kappa": 1},
        {"kappa": "inf", "task_cov": "linear"},
        {"kappa": "inf", "feature_cov": "linear"},
    ):
        with pytest.raises(InputError, match="--rotation random: use iclab simulate"):
            formula(rotation="random", **settings)


def test_no_spectrum_is_designed_for_rotated_prompts():
    with pytest.raises(InputError, match=r"--rotation random .* iclab simulate"):
        iclab.design.spectrum(Experiment(dim=4, kappa="inf", rotation="random"))

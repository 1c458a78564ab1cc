"""The simulator's paths for mixtures and rotations agree with the tokens themselves."""

import numpy as np
import pytest
from support import assert_mean, assert_same_means, random_covariance

import iclab
from iclab import Experiment, InputError, PromptDistribution
from iclab._experiment.labelling import task_pool
from iclab._experiment.streams import draw_prompts
from iclab._simulation.backends import Backend
from iclab._simulation.blocks import StreamKey, summarise
from iclab._simulation.mixture_blocks import block_sampler
from iclab._simulation.risk import exact_risk

COUNT = 30000
# The components differ in their length, their noise, their kernel and their span.
MIX = {
    "feature_cov+context_length+weight": [
        ("lowrank:1", 3, 1),
        (random_covariance(4, rank=2), 6, 3),
    ],
    "noise_var+kernel+task_cov": "0/ar1:0.7/linear,1/independent/isotropic@2",
}
MIXED = Experiment(dim=4, query="correlated", n_tasks=3, mix=MIX)
WEIGHTS = np.random.default_rng(0).uniform(-0.2, 0.2, (4, 5))


def literal_errors(prompts, pool):
    """Return the squared errors of `WEIGHTS` on drawn tokens, without their padding."""
    batch = draw_prompts(prompts, COUNT, 0, "literal", pool=pool)
    errors = np.empty(COUNT)
    for index, component in enumerate(prompts.components):
        rows = batch.component == index
        length = component.prompts.context_length
        summaries = summarise(batch.x[rows, :length], batch.y[rows, :length])
        predictions = np.vecdot(batch.x_query[rows] @ WEIGHTS, summaries)
        errors[rows] = (predictions - batch.y_query[rows]) ** 2
    return errors


@pytest.mark.parametrize("has_pool", [False, True])
@pytest.mark.parametrize(
    ("tokens", "path"), [("gaussian", "statistics"), ("uniform", "tokens")]
)
def test_blocks_and_the_exact_risk_have_the_error_of_the_tokens(has_pool, tokens, path):
    experiment = MIXED.replace(tokens=tokens)
    pool = task_pool(experiment, 0) if has_pool else None
    expected = literal_errors(experiment.train, pool)

    sampler = block_sampler(experiment.train, COUNT)
    assert (sampler.path, sampler.basis.rank) == (path, 3)
    blocks = sampler.draw(Backend(), StreamKey(0, "blocks", 0), pool, np.float64)
    queries, summaries, labels = map(np.concatenate, zip(*blocks, strict=True))
    predictions = np.vecdot(queries @ sampler.basis.reduce(WEIGHTS), summaries)
    assert_same_means((predictions - labels) ** 2, expected)
    if path == "statistics":
        assert_mean(expected, exact_risk(experiment.train, pool)(WEIGHTS))


def test_the_risk_of_a_mixture_is_the_mean_of_its_components():
    model = iclab.ReducedModel(WEIGHTS)
    terms = [weight * model.risk(each) for each, weight, _ in MIXED.test.components]
    assert model.risk(MIXED.test) == pytest.approx(sum(terms), rel=1e-12)


def test_endless_prompts_minimise_that_risk():
    result = iclab.simulate(MIXED.replace(tau="inf", kappa="inf"), repeats=1)
    assert (result.fit_path, result.converged) == ("exact", True)
    for step in (1e-3 * WEIGHTS, -1e-3 * WEIGHTS):
        moved = iclab.ReducedModel(result.weights[0] + step)
        assert moved.risk(MIXED.test) > result.icl_error


@pytest.mark.parametrize(
    "options", [{}, {"ridge": "best"}, {"training_time": 5}, {"backend": "jax"}]
)
def test_a_fit_to_a_mixture_is_scored_on_it_and_on_each_component(options):
    result = iclab.simulate(MIXED.replace(tau=20), repeats=2, **options)
    assert result.converged
    parts = [w * result.score(each).icl_error for each, w, _ in MIXED.test.components]
    assert result.icl_error == pytest.approx(sum(parts))


def test_a_rotated_covariance_of_low_rank_is_fitted_in_every_direction():
    prompts = PromptDistribution(dim=3, feature_cov="lowrank:1", rotation="random")
    result = iclab.simulate(Experiment(train=prompts, n_prompts=3000), repeats=4)
    # No axis is preferred, so the best fit is a multiple of one step of descent.
    gains = np.linspace(0, 1, 201)
    plain = prompts.replace(rotation="none")
    least = min(iclab.ReducedModel(gain * np.eye(3, 4)).risk(plain) for gain in gains)
    assert abs(result.icl_error - least) < 5 * result.icl_stderr + 0.01 * least
    assert np.linalg.matrix_rank(result.weights[0]) == 3


def test_a_mixed_dimension_is_refused():
    with pytest.raises(InputError, match="takes no --mix dim"):
        iclab.simulate(Experiment(mix={"dim": [2, 3]}))

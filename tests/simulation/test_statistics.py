"""The sampler that never forms tokens, against the one that does."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy import stats
from support import assert_same_means, random_correlation, random_covariance

from iclab import InputError, PromptDistribution, sample_prompts, sample_tasks, tasks
from iclab._experiment.process import long_process
from iclab._experiment.prompts import token_correlation
from iclab._simulation.backends import Backend, JaxBackend
from iclab._simulation.blocks import StreamKey, TokenSampler
from iclab._simulation.labels import ProcessLabels, SequentialLabels
from iclab._simulation.mixture_blocks import block_sampler
from iclab._simulation.statistics import StatisticsSampler
from iclab._simulation.trees import TreeSampler

COUNT = 60_000
POOL = np.array([[1.5, -0.5], [0, 0], [0.2, 1]])
BASE = PromptDistribution(
    dim=2, context_length=3, noise_var=0.3, task_cov=random_covariance(2)
)
CORRELATED = {"kernel": "ar1:0.8", "query": "correlated"}


def from_tokens(prompts, pool):
    x, y, x_query, y_query, _ = sample_prompts(prompts, COUNT, tasks=pool)
    sums = prompts.dim * np.einsum("nad,na->nd", x, y) / prompts.context_length
    return np.column_stack([x_query, sums, (y * y).mean(axis=1), y_query])


def from_statistics(sampler, pool, backend):
    queries, summaries, labels = map(
        np.concatenate,
        zip(
            *sampler.draw(backend, StreamKey(0, "test", 0), pool, np.float32),
            strict=True,
        ),
    )
    if sampler.basis._vectors is not None:
        queries, sums = (
            queries @ sampler.basis._vectors.T,
            summaries[:, :-1] @ sampler.basis._vectors.T,
        )
        summaries = np.column_stack([sums, summaries[:, -1]])
    return np.column_stack([queries, summaries, labels]).astype(float)


def assert_same_distribution(fast, literal):
    """Compare the marginals, and all mixed moments up to the third.

    The moments are those of a bounded transform, which has light tails.
    """
    for first, second in zip(fast.T, literal.T, strict=True):
        assert (
            stats.ks_2samp(first.round(5), second.round(5), method="asymp").pvalue
            > 1e-6
        )
    triples = list(combinations_with_replacement(range(fast.shape[1] + 1), 3))
    bounded = (
        np.column_stack([np.ones(COUNT), np.tanh(rows)]).T.copy()
        for rows in (fast, literal)
    )
    assert_same_means(
        *(
            np.array([rows[a] * rows[b] * rows[c] for a, b, c in triples]).T
            for rows in bounded
        )
    )


@pytest.mark.parametrize("pool", [None, POOL], ids=["fresh", "pool"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"kernel": "ar1:-0.8"},
        CORRELATED,
        CORRELATED | {"context_length": 1},
        CORRELATED | {"noise_var": 0},
        {"kernel": "constant:1", "query": "correlated"},
        {
            "kernel": random_correlation(4, rank=2),
            "query": "correlated",
            "feature_cov": random_covariance(2, 5),
        },
        CORRELATED | {"noise_kernel": "ar1:-0.7", "noise_var": 1, "task": "relu"},
        {"noise_kernel": "constant:0.9", "noise": "student:3", "task": "sparse:1"},
        CORRELATED
        | {
            "task": tasks.SingleIndex(np.cos),
            "noise": "outliers:0.1",
            "feature_cov": "linear",
        },
    ],
)
def test_statistics_match_tokens(settings, pool):
    prompts = BASE.replace(**settings)
    fast = from_statistics(StatisticsSampler(prompts, COUNT), pool, Backend())
    assert_same_distribution(fast, from_tokens(prompts, pool))


@pytest.mark.parametrize("kernel", ["ar1:0.8", "powerlaw:0.5"])
def test_the_sampler_for_long_contexts_matches_too(kernel):
    prompts = BASE.replace(kernel=kernel, query="correlated")
    sampler, tokens = StatisticsSampler(prompts, COUNT), token_correlation(prompts)
    sampler._labels = SequentialLabels(prompts, long_process(tokens))
    assert_same_distribution(
        from_statistics(sampler, POOL, Backend()), from_tokens(prompts, POOL)
    )


def test_nonlinear_labels_on_a_long_process_match_too():
    prompts = BASE.replace(**CORRELATED, task="sign", noise_kernel="ar1:0.5")
    sampler = StatisticsSampler(prompts, COUNT)
    sampler._labels = ProcessLabels(prompts, long_process(token_correlation(prompts)))
    assert_same_distribution(
        from_statistics(sampler, POOL, Backend()), from_tokens(prompts, POOL)
    )


@pytest.mark.parametrize("settings", [{}, CORRELATED])
def test_logistic_labels_match_too(settings):
    prompts = BASE.replace(**settings, task="logistic:3", noise_var=0)
    fast = from_statistics(StatisticsSampler(prompts, COUNT), POOL, Backend())
    assert_same_distribution(fast, from_tokens(prompts, POOL))


@pytest.mark.parametrize(
    ("n_tasks", "settings"),
    [
        (None, {}),
        (1, {"feature_cov": "linear", "query": "correlated"}),
        (2, {"noise": "outliers:0.1", "noise_kernel": "ar1:0.7"}),
    ],
)
def test_trees_match_too(n_tasks, settings):
    """With three coordinates, most paths test one of them twice."""
    prompts = PromptDistribution(
        dim=3, context_length=3, noise_var=0.3, task="tree:3", **settings
    )
    pool = None if n_tasks is None else sample_tasks(prompts, n_tasks)
    fast = from_statistics(TreeSampler(prompts, COUNT), pool, Backend())
    assert_same_distribution(fast, from_tokens(prompts, pool))


@pytest.mark.parametrize(
    ("settings", "path"),
    [
        ({}, "statistics"),
        ({"kernel": "ar1:0.5"}, "tokens"),
        ({"feature_cov": "lowrank:3"}, "tokens"),
        ({"feature_cov": random_covariance(32)}, "tokens"),
        ({"task": "tree:12"}, "tokens"),
    ],
)
def test_trees_need_their_tokens_unless_all_coordinates_are_independent(settings, path):
    prompts = PromptDistribution(**{"task": "tree:4"} | settings)
    assert block_sampler(prompts, 100).path == path


@pytest.mark.parametrize(
    "settings",
    [
        CORRELATED,
        {"dim": 3, "task_cov": "linear", "feature_cov": "spike:2", "task": "relu"},
        {"dim": 1, "task_cov": "isotropic", "task": "quadratic"},
        {"mix": {"task": ["linear", "quadratic"], "rotation": ["none", "random"]}},
    ],
)
def test_rotating_two_vectors_matches_rotating_the_tokens(settings):
    prompts = BASE.replace(rotation="random").replace(**settings)
    pool = None if prompts.is_mixed else sample_tasks(prompts, 2)
    fast = from_statistics(block_sampler(prompts, COUNT), pool, Backend())
    assert_same_distribution(fast, from_tokens(prompts, pool))


def test_the_fallback_reduces_tokens_to_the_same_statistics():
    prompts = BASE.replace(
        **CORRELATED,
        tokens="uniform",
        task="quadratic",
        feature_cov=random_covariance(2, 5),
    )
    chunked = from_statistics(TokenSampler(prompts, COUNT), POOL, Backend())
    assert_same_distribution(chunked, from_tokens(prompts, POOL))
    with pytest.raises(InputError, match="fast sampler does not cover"):
        StatisticsSampler(prompts, COUNT)


def test_jax_draws_from_the_same_distribution():
    prompts, backend = BASE.replace(**CORRELATED), JaxBackend()
    with backend.activated():
        fast = from_statistics(StatisticsSampler(prompts, COUNT), POOL, backend)
    assert_same_distribution(fast, from_tokens(prompts, POOL))


@pytest.mark.parametrize("change", [{"kernel": "ar1:0.7"}, {"noise_kernel": "ar1:0.3"}])
def test_the_comparison_notices_a_slightly_wrong_kernel(change):
    fast = from_statistics(
        StatisticsSampler(BASE.replace(**CORRELATED), COUNT), POOL, Backend()
    )
    with pytest.raises(AssertionError):
        assert_same_distribution(
            fast, from_tokens(BASE.replace(**CORRELATED | change), POOL)
        )

import numpy as np
import pytest
from scipy import stats
from support import (
    covariance_matrix,
    joint_kernel,
    random_correlation,
    random_covariance,
)

from iclab import InputError, PromptDistribution, sample_prompts, sample_tasks
from iclab._experiment.process import Dense, long_process
from iclab._experiment.prompts import token_correlation
from iclab._support.randomness import normals, stream


def assert_covariance(rows, expected):
    stderr = np.sqrt(
        (np.outer(expected.diagonal(), expected.diagonal()) + expected**2) / len(rows)
    )
    assert (np.abs(rows.T @ rows / len(rows) - expected) <= 5 * stderr + 1e-12).all()


@pytest.mark.parametrize("query", ["independent", "correlated"])
@pytest.mark.parametrize(
    "kernel", ["independent", "ar1:-0.8", "constant:1", random_correlation(4)], ids=str
)
def test_tokens_tasks_and_noise_have_their_covariances(kernel, query):
    features, tasks = random_covariance(2, 1), random_covariance(2, 2)
    prompts = PromptDistribution(
        dim=2,
        context_length=3,
        kernel=kernel,
        query=query,
        feature_cov=features,
        task_cov=tasks,
        noise_var=0.3,
    )
    batch = sample_prompts(prompts, 50_000)
    x, y = (
        np.concatenate([batch.x, batch.x_query[:, None]], 1),
        np.column_stack([batch.y, batch.y_query]),
    )
    assert_covariance(
        x.reshape(len(x), -1), np.kron(joint_kernel(prompts), features / 2)
    )
    assert_covariance(batch.tasks, tasks)
    assert_covariance(y - np.einsum("nad,nd->na", x, batch.tasks), 0.3 * np.eye(4))


@pytest.mark.parametrize("query", ["independent", "correlated"])
@pytest.mark.parametrize(
    "kernel", ["exponential:3", "ar1:-1", "powerlaw:0.5", "constant:0.4", [1, 0.4]]
)
def test_long_processes_have_exactly_the_kernel(kernel, query):
    prompts = PromptDistribution(context_length=9, kernel=kernel, query=query)
    joint, fast = joint_kernel(prompts), long_process(token_correlation(prompts))
    for process in (fast, Dense(token_correlation(prompts))):
        factor = process.colour(np.eye(process.noise_size))
        np.testing.assert_allclose(factor.T @ factor, joint, atol=1e-10)
    y = np.random.default_rng(0).standard_normal((3, 9))
    np.testing.assert_allclose(
        fast.quadratic_form(y), np.einsum("na,ab,nb->n", y, joint[:-1, :-1], y)
    )


def test_fast_normals_are_normal_and_independent():
    first, second = normals(stream(0, "test"), (2, 200_001)).astype(float)
    for values in (
        first,
        second,
        (first + second) / 2**0.5,
        (first[1:] - first[:-1])[::2] / 2**0.5,
    ):
        assert stats.kstest(values, "norm").pvalue > 1e-4
    assert abs(np.mean(first**4) - 3) < 5 * (96 / len(first)) ** 0.5


def test_a_larger_batch_begins_with_the_smaller_one():
    prompts = PromptDistribution(kernel="exponential:2")
    small, large = (
        sample_prompts(prompts, 5, seed=3),
        sample_prompts(prompts, 100, seed=3),
    )
    assert all(
        np.array_equal(part, whole[:5])
        for part, whole in zip(small, large, strict=True)
    )
    assert not np.array_equal(small.x, sample_prompts(prompts, 5, seed=4).x)


def test_prompts_draw_uniformly_from_a_pool():
    prompts = PromptDistribution(dim=2, context_length=1, task_cov="linear")
    pool = sample_tasks(prompts, 5)
    tasks, counts = np.unique(
        sample_prompts(prompts, 5000, tasks=pool).tasks, axis=0, return_counts=True
    )
    assert np.array_equal(tasks, np.unique(pool, axis=0))
    assert stats.chisquare(counts).pvalue > 1e-4
    assert_covariance(
        sample_tasks(prompts, 20_000), covariance_matrix(prompts.task_cov, 2)
    )


def test_a_batch_that_cannot_fit_says_how_much_it_needs():
    with pytest.raises(InputError, match=r"needs about 34,312\.0 GB"):
        sample_prompts(PromptDistribution(), 10**9)

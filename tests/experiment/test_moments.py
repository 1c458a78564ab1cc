"""The kernel's summaries, which never form K, against the matrix itself."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import toeplitz as dense
from support import joint_kernel, random_correlation

import iclab
from iclab._experiment.prompts import token_correlation
from iclab._support import toeplitz


def literal_moments(prompts):
    joint, length = joint_kernel(prompts), prompts.context_length
    matrix, k = joint[:-1, :-1], joint[-1, :-1]
    eigenvalues = np.linalg.eigvalsh(matrix)
    return [
        length,
        k @ k,
        k @ matrix @ k,
        *((eigenvalues**power).mean() for power in (2, 3, 4)),
    ]


@pytest.mark.parametrize("query", ["independent", "correlated"])
@pytest.mark.parametrize("length", [1, 2, 7, 800])
@pytest.mark.parametrize(
    "kernel", ["independent", "ar1:-0.7", "powerlaw:0.4", "constant:1", [1, 0.3, -0.1]]
)
def test_stationary_kernels(kernel, length, query):
    prompts = iclab.PromptDistribution(
        context_length=length, kernel=kernel, query=query
    )
    assert list(token_correlation(prompts).moments()) == pytest.approx(
        literal_moments(prompts), rel=1e-9
    )


@pytest.mark.parametrize("query", ["independent", "correlated"])
def test_matrix_kernels(query):
    prompts = iclab.PromptDistribution(
        context_length=6, kernel=random_correlation(7), query=query
    )
    assert list(token_correlation(prompts).moments()) == pytest.approx(
        literal_moments(prompts)
    )


@pytest.mark.parametrize("power", [0.2, 0.5, 1.5])
def test_the_circulant_estimate_is_within_two_per_cent(monkeypatch, power):
    lags = np.arange(1.0, 4097) ** -power
    exact = toeplitz.trace_of_fourth_power(lags, 4096)
    monkeypatch.setattr(toeplitz, "EXACT_FOURTH_POWER_SIZE", 0)
    assert toeplitz.trace_of_fourth_power(lags, 4096) == pytest.approx(exact, rel=0.02)


@given(st.lists(st.floats(-1, 1), max_size=5), st.integers(1, 12))
def test_semidefiniteness_agrees_with_eigenvalues(beyond, size):
    lags = np.array([1.0, *beyond])
    least = np.linalg.eigvalsh(dense(toeplitz.padded(lags, size))).min()
    assert abs(least) < 1e-6 or toeplitz.is_semidefinite(lags, size) == (least > 0)


def test_a_million_tokens_need_no_matrix():
    tracemalloc.start()
    result = iclab.theory(
        iclab.Experiment(
            context_length=10**6, kernel="exponential:3", query="correlated"
        )
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert result.k2 == pytest.approx(1 / np.tanh(1 / 3), rel=1e-5)

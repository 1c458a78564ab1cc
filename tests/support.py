"""What tests in several folders share."""

import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

ICLAB = [sys.executable, "-m", "iclab"]


def random_covariance(dim, seed=0, rank=None):
    """A dense covariance with trace d."""
    factor = np.random.default_rng(seed).standard_normal((dim, rank or 2 * dim))
    matrix = factor @ factor.T
    return matrix * dim / np.trace(matrix)


def random_correlation(size, seed=0, rank=None):
    matrix = random_covariance(size, seed, rank)
    return matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))


def joint_kernel(prompts):
    """The correlation matrix of the context and the query, entry by entry."""
    size, kernel = prompts.context_length + 1, prompts.kernel
    if hasattr(kernel, "evaluate"):
        joint = kernel.evaluate(
            np.abs(np.subtract.outer(np.arange(size), np.arange(size))).astype(float)
        )
    else:
        joint = kernel.values.copy()
    if prompts.query == "independent":
        joint[-1, :-1] = joint[:-1, -1] = 0
    return joint


def covariance_matrix(covariance, dim):
    values = (
        covariance.variances(dim)
        if hasattr(covariance, "variances")
        else covariance.values
    )
    return np.diag(values) if values.ndim == 1 else values


def matrix_root(matrix):
    values, vectors = np.linalg.eigh(matrix)
    return (
        vectors * np.sqrt(np.where(values > 1e-13 * values[-1], values, 0))
    ) @ vectors.T


def assert_same_means(first, second, limit=5):
    """Assert that each column's means agree within `limit` standard errors.

    By chance, one column in 1.7 million fails.
    """
    stderr = np.sqrt(first.var(axis=0) / len(first) + second.var(axis=0) / len(second))
    gaps = np.abs(first.mean(axis=0) - second.mean(axis=0))
    assert (gaps <= limit * stderr + 1e-6).all(), (
        f"{(gaps / (stderr + 1e-12)).max():.1f} standard errors"
    )


def give_up(reason):
    """Skip a test that lacks a program or a model, except in CI."""
    (pytest.fail if os.environ.get("ICLAB_REQUIRE_PROGRAMS") else pytest.skip)(reason)


def find_programs(*names):
    """Return the paths of programs that are not Python packages.

    Without them a test is skipped, except in CI.
    """
    search = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    paths = [shutil.which(name, path=search) for name in names]
    if None in paths:
        give_up(f"{names[paths.index(None)]} is not installed")
    return paths


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def run_python(code, **options):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_mean(samples, expected, limit=5):
    """Assert that the mean over the first axis is `expected`, in standard errors."""
    gaps, stderr = (
        np.abs(samples.mean(axis=0) - expected),
        samples.std(axis=0) / np.sqrt(len(samples)),
    )
    assert (gaps <= limit * stderr + 1e-6).all(), (
        f"{np.max(gaps / (stderr + 1e-12)):.1f} standard errors"
    )

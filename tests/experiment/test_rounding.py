"""Tolerances follow the digits that the numbers carry."""

import numpy as np
import pytest
from scipy import linalg

import iclab
from iclab import Experiment, InputError
from iclab._experiment.covariance import resolve_covariance
from iclab._support.rounding import rounding_errors

_FACTOR = np.random.default_rng(0).standard_normal((24, 5))
LOW_RANK = _FACTOR @ _FACTOR.T / 5
SMOOTH = np.exp(
    -0.5 * (np.arange(65) / 12) ** 2
)  # its Toeplitz matrix is singular to working precision


def digits(values, spelling):
    return np.char.mod(spelling, values).astype(float)


ROUNDED = {
    "float32": lambda values: values.astype(np.float32),
    "float32 as text": lambda values: (
        values.astype(np.float32).astype(str).astype(float)
    ),
    "float16": lambda values: values.astype(np.float16),
    "six digits": lambda values: digits(values, "%g"),
    "four decimals": lambda values: values.round(4),
}


@pytest.mark.parametrize("way", ROUNDED)
def test_bound_holds_the_error_and_is_not_far_above_it(way):
    rounded = ROUNDED[way](LOW_RANK).astype(float)
    errors, bounds = np.abs(rounded - LOW_RANK), rounding_errors(rounded, 10.0)
    assert (errors <= bounds).all()
    assert bounds.max() < 30 * errors.max()


def test_full_precision_has_no_allowance():
    assert not rounding_errors(LOW_RANK, 1.0).any()
    assert not rounding_errors(np.exp(-(np.arange(1, 400) ** 1.1)), 1.0).any()
    with pytest.raises(InputError, match=r"eigenvalue -1e-06\. Clip"):
        Experiment(dim=24, task_cov=LOW_RANK - 1e-6 * np.eye(24))


@pytest.mark.parametrize("way", ROUNDED)
def test_rounded_covariance_of_low_rank_is_accepted(tmp_path, way):
    rounded = ROUNDED[way](LOW_RANK)
    np.save(tmp_path / "c.npy", rounded)
    experiment = Experiment(dim=24, task_cov=f"file:{tmp_path / 'c.npy'}")
    assert np.linalg.eigvalsh(rounded.astype(float))[0] < 0
    used = resolve_covariance(experiment.task_cov, 24).matrix
    assert np.linalg.eigvalsh(used)[0] > -1e-7
    assert np.linalg.norm(used - LOW_RANK) <= np.linalg.norm(rounded - LOW_RANK)
    experiment.save(tmp_path / "e.toml")
    assert Experiment.load(tmp_path / "e.toml") == experiment


def test_covariance_of_two_digits_is_refused_for_its_digits():
    """Clipping would move the error by 8%."""
    with pytest.raises(InputError, match="more digits"):
        Experiment(dim=24, task_cov=LOW_RANK.round(2))


def test_product_in_float32_that_is_not_quite_symmetric():
    values, vectors = (each.astype(np.float32) for each in np.linalg.eigh(LOW_RANK))
    product = (vectors * values) @ vectors.T
    assert (product != product.T).any()
    for given in (product, product.astype(float).round(5)):
        assert np.allclose(
            Experiment(dim=24, task_cov=given).task_cov.values, LOW_RANK, atol=2e-5
        )


@pytest.mark.parametrize(
    "matrix",
    [
        [[1, 1.1], [1.1, 1]],
        [[1e6, 0, 0], [0, 1, 2], [0, 2, 1]],
        (LOW_RANK - 0.01 * np.eye(24)).round(4),
    ],
    ids=["typed", "beside a large variance", "rounded"],
)
def test_more_than_rounding_is_refused(matrix):
    with pytest.raises(InputError, match="not positive semi-definite"):
        Experiment(dim=len(matrix), task_cov=matrix)


@pytest.mark.parametrize("shape", [np.asarray, linalg.toeplitz], ids=["lags", "matrix"])
def test_rounded_kernel_is_accepted_or_its_digits_are_blamed(shape):
    def theory(lags):
        return iclab.theory(Experiment(dim=8, context_length=64, kernel=shape(lags)))

    for lags in (SMOOTH.round(4), SMOOTH.astype(np.float32)):
        assert theory(lags).k2 == pytest.approx(theory(SMOOTH).k2, rel=1e-4)
    with pytest.raises(InputError, match="more digits"):
        theory(SMOOTH.round(2))
    with pytest.raises(InputError, match="not positive semi-definite") as refusal:
        theory(np.where(np.arange(65) < 9, SMOOTH, 0).round(2))
    assert "more digits" not in str(refusal.value)


def test_rounded_kernel_can_be_sampled():
    experiment = Experiment(dim=50, context_length=64, kernel=SMOOTH.round(4))
    x = iclab.sample_prompts(experiment.test, 200).x
    products = 50 * (x[:, 3] * x[:, 15]).ravel()
    assert abs(products.mean() - SMOOTH[12]) < 4 * products.std() / np.sqrt(
        products.size
    )

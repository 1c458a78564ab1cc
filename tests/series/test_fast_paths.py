"""Each fast path against its slow, literal twin."""

from itertools import permutations

import numpy as np
import pytest
from scipy import linalg, stats

from iclab._series import lagsums
from iclab._series.diagnose.kernel import valid_kernel
from iclab._series.diagnose.moments import FourthMoments, Law, one_step_interval
from iclab._series.diagnose.regression import WindowRegression
from iclab._series.diagnose.unusual import UnusualWindows
from iclab._series.diagnose.whitening import whiten
from iclab._series.diagnose.windows import equivalent_length, random_rows, real_windows
from series.samples import agrees, ar1

SINGLE = 1e-4  # the record is kept in float32


def record_of(rows, dim, blank=0.0):
    mixed = ar1(rows, dim, 0.7) @ (np.eye(dim) + 0.3) + 1
    return whiten(mixed, np.random.default_rng(1).random(rows) >= blank)


def literal_whitening(values, present):
    centred = values - values[present].mean(axis=0)
    root = linalg.sqrtm(np.cov(centred[present].T, bias=True))
    return np.where(present[:, None], centred @ np.linalg.inv(root), 0)


def dots(z, lag):
    return np.sum(z[: len(z) - lag].astype(float) * z[lag:], axis=1)


def literal_one_step_length(values, present, length, noise_var):
    z, dim = literal_whitening(values, present), values.shape[1]
    excess = [
        np.mean(dots(z, t)[present[: len(z) - t] & present[t:]] ** 2) - dim
        for t in range(length)
    ]
    k2 = (
        linalg.toeplitz(excess).sum()
        / length
        / excess[0]
        / (1 - length / present.sum())
    )
    spread = excess[0] / dim**2
    return length * (spread + noise_var) / (k2 * spread + noise_var)


def test_whitening():
    values, present = ar1(500, 4, 0.5) @ (np.eye(4) + 0.5) + 2, np.arange(500) % 7 > 0
    np.testing.assert_allclose(
        whiten(values, present).z, literal_whitening(values, present), atol=SINGLE
    )


@pytest.mark.parametrize(
    ("rows", "dim", "reach"),
    [
        (50, 1, 49),
        (333, 3, 40),
        (333, 20, 40),
        (70_000, 2, 30),
        (9000, 24, 9),
        (1500, 40, 1100),
        (700, 11, 690),
    ],
)
def test_lag_sums(rows, dim, reach):
    z = record_of(rows, dim, blank=0.2).z
    by_lag = [dots(z, lag) for lag in range(reach + 1)]
    sums, squares = [each.sum() for each in by_lag], [each @ each for each in by_lag]
    np.testing.assert_allclose(
        lagsums.products(z, reach), sums, atol=SINGLE * sums[0] / 10
    )
    for found in (
        lagsums._by_tiles(z, reach),
        lagsums._by_fourier(lagsums._coordinate_pairs, z, reach, 0, rows),
    ):
        np.testing.assert_allclose(found, squares, atol=SINGLE * squares[0] / 10)


@pytest.mark.parametrize("blank", [0, 0.3])
@pytest.mark.parametrize(("start", "stop"), [(0, 300), (40, 90), (280, 300)])
def test_pair_counts(blank, start, stop):
    present = record_of(300, 1, blank).present
    counts = [
        np.sum((present[: 300 - lag] & present[lag:])[start:stop]) for lag in range(50)
    ]
    assert lagsums.pair_counts(present, 49, start, stop).tolist() == counts


@pytest.mark.parametrize("stride", [1, 3])
def test_law_multiplies_different_blocks(stride):
    record, length = record_of(600, 3, blank=0.2), 8
    edges, squares = record.block_edges(10), [1.0]
    blocks = [slice(edges[block], edges[block + 1]) for block in range(10)]
    for lag in range(stride, stride * length, stride):
        products, pairs = (
            dots(record.z, lag) / 3,
            record.present[:-lag] & record.present[lag:],
        )
        crossed = [
            sum(v[a].sum() * v[b].sum() for a, b in permutations(blocks, 2))
            for v in (products, pairs)
        ]
        squares.append(crossed[0] / crossed[1])
    expected = linalg.toeplitz(squares).sum() / length
    assert Law.measure(record, 30).k2(length, stride) == pytest.approx(
        expected, rel=SINGLE
    )


def test_one_step_length_and_its_jackknife():
    record, length = record_of(900, 3, blank=0.1), 16
    values, edges = record.z.astype(float), record.block_edges(10)
    whole = literal_one_step_length(values, record.present, length, 0.3)
    block = np.searchsorted(edges, np.arange(900), side="right") - 1
    logs = np.log(
        [
            literal_one_step_length(values, record.present & (block != b), length, 0.3)
            for b in range(10)
        ]
    )
    margin = stats.t.ppf(0.975, 9) * np.sqrt(0.9 * np.sum((logs - logs.mean()) ** 2))
    moments = FourthMoments.measure(record, length)
    assert moments.length(length, 0.3) == pytest.approx(whole, rel=SINGLE)
    interval = one_step_interval(record, moments, 3.0, length, 0.3, lambda _: None)
    bias = 9 * (logs.mean() - np.log(whole))
    assert bias > 0
    assert interval == pytest.approx(
        whole * np.exp([-margin - 1.5 * bias, margin]), rel=10 * SINGLE
    )


def test_lag_form_is_the_mean_over_windows():
    """Zeros at both ends put each pair in as many windows as its distance allows."""
    record, length = record_of(400, 3), 12
    padded = np.pad(record.z.astype(float), [(length - 1, length - 1), (0, 0)])
    total = sum(
        np.sum((w.T @ w) ** 2)
        for w in (padded[a : a + length] for a in range(400 + length - 1))
    )
    sums = lagsums.squared_products(record.z, length - 1)
    assert linalg.toeplitz(sums).sum() == pytest.approx(total, rel=SINGLE)


@pytest.mark.parametrize(("dim", "length"), [(3, 10), (12, 5)])
def test_unusual_windows(dim, length):
    record = record_of(300, dim)
    windows = [
        record.z[start : start + length].astype(float) for start in range(301 - length)
    ]
    scores = np.array([np.sum((w.T @ w / length - np.eye(dim)) ** 2) for w in windows])
    np.testing.assert_allclose(
        UnusualWindows.measure(record, length).scores,
        scores / scores.mean(),
        rtol=SINGLE,
    )


@pytest.mark.parametrize(("dim", "length"), [(3, 10), (8, 4)])
def test_exact_errors_against_sampled_tasks(dim, length):
    record, noise_var, rng = record_of(500, dim), 0.2, np.random.default_rng(2)
    regression = WindowRegression(record, length, noise_var, seed=0)
    tokens = record.z[np.tile(regression.windows, (60, 1))] / np.sqrt(dim)
    x, following = tokens[:, :-1], tokens[:, -1]
    far = record.z[rng.integers(500, size=len(x))] / np.sqrt(dim)
    tasks = rng.standard_normal((len(x), dim))
    y = np.vecdot(x, tasks[:, None]) + np.sqrt(noise_var) * rng.standard_normal(
        x.shape[:2]
    )
    step = (x.mT @ y[..., None])[..., 0]
    ridge = np.linalg.solve(x.mT @ x + noise_var * np.eye(dim), step[..., None])[..., 0]
    for query, exact in zip(
        (far, following), regression.ridge_errors(regression.windows), strict=True
    ):
        assert agrees(np.vecdot(ridge - tasks, query) ** 2, exact)
    guess, label = np.vecdot(step, following), np.vecdot(tasks, following)
    assert agrees(
        (guess * (guess @ label) / (guess @ guess) - label) ** 2,
        regression.one_step_next_error(),
    )


@pytest.mark.parametrize("stride", [1, 5])
@pytest.mark.parametrize("count", [40, 10_000])
def test_windows_are_evenly_spaced_complete_rows(stride, count):
    present = np.ones(2000, dtype=bool)
    present[700:720] = False
    windows = real_windows(present, 10, stride, count)
    assert present[windows].all()
    assert (np.diff(windows) == stride).all()
    if count > 2000:
        starts = [
            a
            for a in range(2000 - 10 * stride)
            if present[a : a + 10 * stride + 1 : stride].all()
        ]
        assert sorted(windows[:, 0]) == starts


def test_random_rows_are_distinct_and_complete():
    present = np.arange(100) % 3 > 0
    drawn = random_rows(present, 20, 50, np.random.default_rng(0))
    assert drawn.shape == (50, 20)
    assert present[drawn].all()
    assert all(len(set(rows)) == 20 for rows in drawn)


@pytest.mark.parametrize("rows", [1.5, 7, 33.3, 99.9])
def test_equivalent_length_inverts_the_error(rows):
    assert equivalent_length(rows**-2.0, lambda n: n**-2.0, 100) == pytest.approx(rows)


def test_impossible_correlations_give_a_valid_kernel():
    correlations = np.r_[1, np.full(5, 0.9), np.zeros(100)]
    assert np.linalg.eigvalsh(linalg.toeplitz(correlations))[0] < -1
    fitted = valid_kernel(correlations, 32, k2=8.3).evaluate(np.arange(700))
    assert np.linalg.eigvalsh(linalg.toeplitz(fitted))[0] > -1e-9


@pytest.mark.parametrize(
    "correlations", [0.9 ** np.arange(200), np.cos(np.arange(200) / 2)]
)
def test_fitted_kernel_is_valid_and_keeps_k2(correlations):
    k2 = np.sum(linalg.toeplitz(correlations[:32]) ** 2) / 32
    matrix = linalg.toeplitz(
        valid_kernel(correlations, 32, k2).evaluate(np.arange(700))
    )
    assert np.linalg.eigvalsh(matrix)[0] > -1e-9
    assert np.sum(matrix[:32, :32] ** 2) / 32 == pytest.approx(
        k2, rel=0.02
    )  # past this, diagnose warns

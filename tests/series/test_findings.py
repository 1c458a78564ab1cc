"""A finding is made only where it beats its own sampling error."""

import itertools

import numpy as np
import pytest
from scipy import stats

from iclab import diagnose
from iclab._series.diagnose import twins
from iclab._series.diagnose.moments import FourthMoments, Law, one_step_interval
from series.samples import agrees, ar1, ar1_k2, read


def codes(result):
    return {warning.code for warning in result.warnings}


def is_at_most(share, events):
    """Whether so many events are compatible with that rate."""
    return stats.binom.sf(sum(events) - 1, len(events), share) > 0.001


@pytest.fixture(scope="module")
def one_column():
    return [
        diagnose(ar1(1000, 1, np.exp(-1 / 4), seed), context_length=128)
        for seed in range(30)
    ]


def test_noise_is_seldom_a_finding(one_column):
    doubts = [
        each.verdict.startswith(("The law does not", "The law holds only"))
        for each in one_column
    ]
    assert is_at_most(0.05, doubts)
    for code in ("law-fails", "halves-differ", "bursts", "even-windows", "season"):
        assert is_at_most(0.05, [code in codes(each) for each in one_column])


def test_record_that_cannot_tell_says_so(one_column):
    apart = [
        each
        for each in one_column
        if abs(np.log(each.law_length / each.one_step_length)) > np.log(2)
    ]
    assert len(apart) >= 5
    assert is_at_most(
        0.1, [not each.verdict.startswith("The record cannot tell") for each in apart]
    )


def test_stride_follows_the_law_where_the_measured_length_is_too_noisy(one_column):
    assert is_at_most(0.05, [each.recommended_stride == 1 for each in one_column])
    assert "by the law" in one_column[0].recommendation


def test_advice_on_strides_is_for_synthetic_tasks(one_column):
    for words in ("synthetic tasks only", "iclab backtest"):
        assert words in one_column[0].recommendation
        assert words in " ".join(repr(one_column[0]).split())


def test_white_noise_of_one_column_gets_no_stride_and_no_season():
    results = [diagnose(ar1(600, 1, 0, seed), context_length=16) for seed in range(20)]
    assert is_at_most(
        0.05,
        [each.recommended_stride > 1 or "season" in codes(each) for each in results],
    )


def test_real_change_between_the_halves_is_found():
    result = diagnose(
        np.vstack([ar1(1500, 3, 0), ar1(1500, 3, 0.9, seed=1)]), context_length=64
    )
    assert "halves-differ" in codes(result)


def test_interval_covers_with_thirteen_independent_rows_a_column():
    length, dim, coefficient = 32, 8, np.exp(-1 / 12)
    k2, spread, misses = ar1_k2(coefficient, length), 1 + 1 / dim, []
    truth = length * (spread + 0.01) / (k2 * spread + 0.01)
    for seed in range(60):
        record = read(ar1(round(13 * dim * k2), dim, coefficient, seed)).record
        moments, found_k2 = (
            FourthMoments.measure(record, length),
            Law.measure(record, length).k2(length),
        )
        low, high = one_step_interval(
            record, moments, found_k2, length, 0.01, lambda _: None
        )
        misses.append(not low <= truth <= high)
        assert 1 < low < high < 3 * low
    assert is_at_most(0.1, misses)


def test_lower_end_is_withheld_where_the_record_is_too_short():
    assert diagnose(ar1(300, 8, 0.99), context_length=32).one_step_interval[0] == 1


def test_test_against_twins_has_its_level():
    rng = np.random.default_rng(0)
    draws = [iter(rng.standard_normal(100)) for _ in range(3000)]
    assert agrees([twins.is_beyond_chance(next(each), each) for each in draws], 0.01)
    endless = iter(np.resize([0.0, 1.0], 200))
    assert twins.is_beyond_chance(100, endless)
    assert len(list(endless)) > 180


def test_twins_have_the_kernel_and_the_gaps_of_their_record():
    values = ar1(4000, 3, 0.8)
    values[100:200] = np.nan
    record = read(values).record
    law = Law.measure(record, 96)
    lawful = list(
        itertools.islice(
            twins.lawful_twins(record, law.correlations, law.k2(32), 32, 0), 20
        )
    )
    assert np.array_equal(lawful[0].present, record.present)
    assert agrees([Law.measure(twin, 31).k2(32) for twin in lawful], law.k2(32))
    shifted = next(twins.phase_twins(record, 32, 0))
    np.testing.assert_allclose(
        Law.measure(shifted, 8).correlations, law.correlations[:9], atol=0.01
    )

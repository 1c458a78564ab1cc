"""Inputs that break other autocorrelation tools."""

import numpy as np
import pandas as pd
import pytest

from iclab import InputError, diagnose
from iclab._series.diagnose.moments import Law
from series.samples import agrees, ar1, ar1_k2, days, lengths, read, readings, warned


def k2_of(values, length):
    return Law.measure(read(values).record, length).k2(length)


@pytest.fixture(scope="module")
def plain():
    values = ar1(600, 3, 0.7)
    return values, diagnose(values, context_length=32)


def test_constant_column_is_named_and_left_out(plain):
    values, alone = plain
    result = diagnose(pd.DataFrame(values).assign(stuck=0.1), context_length=32)
    assert result.columns_dropped == {"stuck": "constant"}
    assert warned(result, "stuck", "constant")
    assert lengths(result) == lengths(alone)


def test_all_columns_constant():
    with pytest.raises(InputError, match=r"no column is left.*constant"):
        diagnose(np.full((500, 2), 0.1))


@pytest.mark.parametrize(
    ("scale", "shift"),
    [(1, 1e8), (1e20, 0), (1e-20, 0), (1e300, 0), ([1e20, 1, 1e-20], 0)],
)
def test_units_do_not_matter(plain, scale, shift):
    values, expected = plain
    result = diagnose(values * scale + shift, context_length=32)
    assert lengths(result) == pytest.approx(lengths(expected), rel=1e-5)


@pytest.mark.parametrize("length", [32, 33])
def test_alternating_zeros_and_ones(length):
    result = diagnose(np.arange(1000) % 2, context_length=length)
    assert all(
        0 < each <= length for each in (*lengths(result), *result.one_step_interval)
    )
    assert warned(result, "two values")


@pytest.mark.parametrize("coefficient", [-0.8, 0.8])
def test_sign_of_the_correlation_does_not_matter(coefficient):
    assert ar1_k2(coefficient, 128) == pytest.approx(4.5, abs=0.05)
    assert agrees(
        [k2_of(ar1(5000, 4, coefficient, seed), 128) for seed in range(16)],
        ar1_k2(0.8, 128),
    )


def test_blank_rows_keep_their_place():
    kept, closed_up = [], []
    for seed in range(16):
        values = ar1(5000, 4, 0.8, seed)
        blank = np.random.default_rng(100 + seed).random(5000) < 0.3
        kept.append(k2_of(np.where(blank[:, None], np.nan, values), 64))
        closed_up.append(k2_of(values[~blank], 64))
    assert agrees(kept, ar1_k2(0.8, 64))
    assert not agrees(closed_up, ar1_k2(0.8, 64))


def test_blank_rows_are_counted():
    values = ar1(1000, 2, 0.8)
    values[np.random.default_rng(1).choice(1000, 300, replace=False)] = np.nan
    result = diagnose(values, context_length=32)
    assert (result.rows, result.complete_rows) == (1000, 700)
    assert warned(result, "300 of 1,000 rows")
    assert warned(result, "step over missing rows")


@pytest.mark.parametrize("rows", [0, 1, 2, 100, 191])
def test_too_few_rows(rows):
    with pytest.raises(
        InputError, match=f"at least 192 complete rows, and the series has {rows}:"
    ):
        diagnose(ar1(rows, 2, 0.5))


@pytest.mark.parametrize("rows", [0, 1, 2, 100])
def test_too_few_rows_in_a_file(cli, tmp_path, rows):
    readings().head(rows).to_csv(tmp_path / "short.csv", index=False)
    assert cli("diagnose", tmp_path / "short.csv").refused("at least 192")


def test_short_white_noise_has_no_bias_from_squaring():
    """Squaring the sample correlations would add about ℓ/(Td) = 0.5."""
    laws = [Law.measure(read(ar1(200, 1, 0, seed)).record, 100) for seed in range(40)]
    weights = 2 * (1 - np.arange(1, 100) / 100)
    assert agrees([1 + weights @ law.squares[1:100] for law in laws], 1)
    assert not agrees([1 + weights @ law.correlations[1:100] ** 2 for law in laws], 1)
    result = diagnose(ar1(200, 1, 0), context_length=100)
    assert result.k2 == pytest.approx(laws[0].k2(100))
    assert warned(result, "under 4 windows")


@pytest.mark.parametrize(
    ("order", "words"),
    [
        (np.r_[:50, 51, 50, 52:200], ("sorted the rows",)),
        (np.r_[:50, 49:199], ("passed over line 51",)),
        (np.r_[:50, 60:210], ("10 skipped timestamps",)),
        (np.arange(200)[::-1], ("backwards",)),
    ],
)
def test_irregular_timestamps_are_named(tmp_path, order, words):
    readings().set_index(days(210)[order].rename("when")).to_csv(tmp_path / "log.csv")
    series = read(tmp_path / "log.csv")
    assert warned(series, *words)
    assert series.columns == ["temp", "load", "count"]


@pytest.mark.parametrize("cell", ["broken", "NA", "inf", "-inf", "#DIV/0!"])
@pytest.mark.parametrize("in_file", [False, True])
def test_text_among_numbers_is_missing_and_counted(tmp_path, cell, in_file):
    frame = readings().astype(object)
    frame.loc[[30, 90], "load"] = cell
    frame.to_csv(tmp_path / "log.csv", index=False)
    series = read(tmp_path / "log.csv" if in_file else frame)
    assert np.flatnonzero(~series.record.present).tolist() == [30, 90]
    assert warned(
        series, "2 cells", repr(cell), "column load", "line 32" if in_file else "row 30"
    )

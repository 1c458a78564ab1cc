"""Each fast path against a slow and literal one."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import chisquare, multivariate_normal
from sklearn.linear_model import Ridge

from backtest.records import (
    DRIFTING,
    described,
    literal_posterior,
    seasonal,
    timeline_of,
    with_gaps,
)
from iclab._series.backtest import contexts, stacking
from iclab._series.backtest.averaging import weighted_average
from iclab._series.backtest.contexts import as_context
from iclab._series.backtest.fitting import FitWindows
from iclab._series.backtest.lags import LagInputs
from iclab._series.backtest.means import running_mean
from iclab._series.backtest.models import starting_state
from iclab._series.backtest.past import SeriesPast
from iclab._series.backtest.posterior import RelationPosterior
from iclab._series.backtest.seasons import Seasons
from iclab._series.backtest.smoothing import Smoothing
from iclab._tables.timeaxis import TimeAxis

LENGTH = 20
GAPPY = timeline_of(with_gaps(described(600)), delay=3)
QUERIES = np.arange(GAPPY.first_with(LENGTH), len(GAPPY.x))


def literal_ranking(rule, timeline, query):
    """The rows that a rule wants, the most wanted first."""
    ages = timeline.times[query] - timeline.times[: len(timeline.y)]
    allowed = np.flatnonzero(ages >= timeline.delay)[::-1]
    kind, _, step = rule.partition(":")
    if kind == "nearest":
        return sorted(
            allowed, key=lambda row: np.linalg.norm(timeline.x[row] - timeline.x[query])
        )
    offset = timeline.delay if kind == "stride" else 0
    return [row for row in allowed if (ages[row] - offset) % int(step or 1) == 0]


def literal_context(spelling, timeline, query):
    rankings = [literal_ranking(rule, timeline, query) for rule in spelling.split("+")]
    in_turn = [
        ranking[rank]
        for rank in range(LENGTH)
        for ranking in rankings
        if rank < len(ranking)
    ]
    return sorted(
        list(dict.fromkeys(in_turn + literal_ranking("recent", timeline, query)))[
            :LENGTH
        ]
    )


@pytest.mark.parametrize(
    "spelling",
    [
        "recent",
        "stride:4",
        "season:2",
        "season:24",
        "stride:900",
        "nearest",
        "recent+nearest+season:7",
    ],
)
def test_contexts(spelling):
    batches = np.array_split(QUERIES, 5)
    rows = np.concatenate(
        [as_context(spelling).rows(GAPPY, batch, LENGTH) for batch in batches]
    )
    assert rows[::7].tolist() == [
        literal_context(spelling, GAPPY, query) for query in QUERIES[::7]
    ]


def test_a_stride_looks_back_across_a_long_gap():
    table = described(1500)
    table.iloc[300:1400] = np.nan
    timeline = timeline_of(table)
    [rows] = as_context("stride:3").rows(timeline, np.array([305]), LENGTH)
    assert rows.tolist() == literal_context("stride:3", timeline, 305)


def test_random_contexts_are_uniform_over_the_known_past():
    queries = np.arange(
        61 - contexts.QUERIES_IN_GROUP, 61
    )  # the last of a group has the most updated reservoir
    rows = np.array(
        [
            as_context("random").rows(GAPPY, queries, LENGTH, seed)[-1]
            for seed in range(500)
        ]
    )
    assert (np.diff(rows) > 0).all()
    counts = np.bincount(rows.ravel())
    assert len(counts) == GAPPY.known[60]
    share = LENGTH / len(
        counts
    )  # sampling without replacement shrinks the variance by 1 − share
    assert chisquare(counts).statistic / (1 - share) < len(counts) + 4 * np.sqrt(
        2 * len(counts)
    )


def test_nearest_thins_a_long_past_but_keeps_the_newer_rows(monkeypatch):
    monkeypatch.setattr(contexts, "NEAREST_POOL", 200)
    query = QUERIES[-1:]
    [rows], known = (
        as_context("nearest").rows(GAPPY, query, LENGTH),
        GAPPY.known[query[0]],
    )
    exact = literal_context("nearest", GAPPY, query[0])
    assert len(set(rows)) == LENGTH
    assert rows.min() < known / 4 < rows.max() < known
    assert {row for row in exact if row >= known - 100} <= set(rows) != set(exact)


@pytest.mark.parametrize(
    "spelling", ["recent", "stride:3", "season:24", "random", "nearest"]
)
def test_posterior(spelling):
    context = as_context(spelling)
    rows = context.rows(GAPPY, QUERIES, LENGTH)
    expected = [
        literal_posterior(
            DRIFTING, GAPPY.x[prompt], GAPPY.y[prompt[:-1]], GAPPY.times[prompt]
        )
        for prompt in np.column_stack([rows, QUERIES])
    ]
    np.testing.assert_allclose(
        RelationPosterior(DRIFTING, GAPPY)(rows, QUERIES, context.period).T,
        expected,
        atol=1e-7,
    )


def test_the_likelihood_and_its_gradient():
    windows, logs = FitWindows(GAPPY), np.log(DRIFTING)
    losses, gradients = windows.losses(logs)
    task, rest = DRIFTING.by_lag(windows.distinct_lags)
    labels, places = windows.labels[0], windows.places[0]
    density = multivariate_normal(
        cov=windows.grams[0] * task[places] + rest[places]
    ).logpdf(labels)
    assert losses[0] == pytest.approx(-density - len(labels) * np.log(2 * np.pi) / 2)
    numeric = approx_fprime(logs, lambda point: windows.losses(point)[0], 1e-6)
    np.testing.assert_allclose(gradients, numeric, atol=1e-4)


def test_the_information_is_the_variance_of_the_gradient():
    windows, rng = FitWindows(timeline_of(described(60))), np.random.default_rng(0)
    information, (task, rest) = (
        windows.information(DRIFTING),
        DRIFTING.by_lag(windows.distinct_lags),
    )
    covariance = windows.grams[0] * task[windows.places[0]] + rest[windows.places[0]]
    windows.labels = rng.multivariate_normal(
        np.zeros(len(covariance)), covariance, 2000
    )
    windows.grams, windows.places = (
        each.repeat(2000, axis=0) for each in (windows.grams, windows.places)
    )
    gradients = windows.losses(np.log(DRIFTING))[1]
    products = gradients[:, :, None] * gradients[:, None]
    assert (
        np.abs(products.mean(axis=0) - information)
        < 4 * products.std(axis=0) / np.sqrt(2000)
    ).all()


@pytest.mark.parametrize("span", [1, 5, np.inf])
@pytest.mark.parametrize("table", [described(60), with_gaps(described(60), share=1.5)])
def test_running_mean(table, span):
    table = table.to_numpy()
    frame = pd.DataFrame(table)
    expected = (
        frame.expanding().mean()
        if span == np.inf
        else frame.ewm(alpha=1 / span, ignore_na=True).mean()
    )
    np.testing.assert_allclose(running_mean(table, span), expected)


def literal_smoothing(smoothing, periods, zero, cutoff, target):
    """Return each model's forecast and log likelihood, from its latest start."""
    grid = smoothing.grid
    end = 1 + max(step for step in smoothing.restarts() if step <= cutoff)
    phases = [np.arange(end) % period for period in periods]
    start = starting_state(grid, smoothing.series[:end], periods, phases)
    known = np.flatnonzero(np.isfinite(smoothing.series[: cutoff + 1, 0]))
    values = smoothing.series[:, 0] - zero
    forecasts = []
    likelihoods = []
    for model in range(grid.count):
        takes_logs = grid.series_index[model] == 1
        series = -zero * np.log(values / -zero) if takes_logs else values + zero
        level = start.level[model]
        slope = start.slope[model]
        tables = [table[:, model].copy() for table in start.tables]
        loss = 0
        for step in range(target + 1):
            slope *= grid.damping[model]
            forecast = level + slope + sum(each[step % len(each)] for each in tables)
            error = series[step] - forecast if step in known else 0
            loss += error**2
            level += slope + grid.level_gain[model] * error
            slope += grid.slope_gain[model] * error
            for table, gain in zip(tables, grid.season_gains, strict=True):
                table[step % len(table)] += gain[model] * error
        fitted = start.fitted_counts[model]
        likelihood = -len(known) / 2 * np.log(loss / (len(known) - fitted)) - fitted / 2
        if takes_logs:
            forecast = zero - zero * np.exp(forecast / -zero)
            likelihood -= np.log(values[known] / -zero).sum()
        forecasts.append(forecast)
        likelihoods.append(likelihood)
    return np.array(forecasts), np.array(likelihoods)


@pytest.mark.parametrize(("cutoff", "lead"), [(41, 4), (50, 1), (59, 14)])
def test_smoothing_is_holt_winters(monkeypatch, cutoff, lead):
    monkeypatch.setattr("iclab._series.backtest.smoothing._STRETCH", 7)
    timeline = timeline_of(with_gaps(seasonal(60, period=6)) - 30)
    periods = (3, 6)
    smoothing = Smoothing(timeline.values, periods, timeline.zero, timeline.settled)
    assert set(smoothing.grid.series_index) == {0, 1}
    cutoffs = np.arange(60)
    found = smoothing.forecasts(cutoffs, cutoffs + lead)
    forecasts, likelihoods = literal_smoothing(
        smoothing, periods, timeline.zero, cutoff, cutoff + lead
    )
    np.testing.assert_allclose(found.by_model[cutoff], forecasts, atol=1e-4)
    is_theta = smoothing.grid.is_theta
    halves = [
        np.average(forecasts[members], weights=np.exp(likelihoods[members] / 2))
        for members in (is_theta, ~is_theta)
    ]
    assert found.average[cutoff] == pytest.approx(np.mean(halves), abs=1e-4)


def test_an_unstable_model_of_smoothing_stays_in_range():
    values = np.random.default_rng(0).standard_normal(40_000)
    smoothing = Smoothing(values, (24,), 0.0, 100)
    cutoffs = np.arange(0, 40_000, 100)
    found = smoothing.forecasts(cutoffs, cutoffs + 1)
    assert 100 < np.abs(found.by_model).max() < 1e6
    assert np.abs(found.average[10:]).max() < 1


def test_a_weighted_average_row_by_row(monkeypatch):
    monkeypatch.setattr("iclab._series.backtest.averaging._MEMORY", np.inf)
    noise = np.random.default_rng(0).standard_normal((len(GAPPY.y), 3))
    forecasts = GAPPY.y[:, None] + noise * [1, 1.1, 1.2]
    start = 10
    found = weighted_average(forecasts, GAPPY, start)
    errors = pd.DataFrame(forecasts - GAPPY.y[:, None])[start:] ** 2
    relative = errors.div(errors.median(axis=1).ewm(alpha=1 / 50).mean(), axis=0)
    for row in GAPPY.block_edges(start)[5:-1]:
        known = relative.loc[: GAPPY.known[row] - 1]
        independent = 4 + len(known) / np.sqrt(GAPPY.delay)
        weights = known.sum() ** (-independent / 8)
        assert found[row] == pytest.approx(np.average(forecasts[row], weights=weights))


@pytest.mark.parametrize("spike", [0, 50])
def test_stacked_is_ridge_on_the_known_past(monkeypatch, spike):
    monkeypatch.setattr(stacking, "_HALF_LIFE", np.inf)
    monkeypatch.setattr(stacking, "_PENALTIES", [(2.5, 2.5), (3.5, None)])
    timeline = timeline_of(with_gaps(seasonal(200, period=6)), delay=2)
    timeline.x[150] += spike
    axis, guesses = TimeAxis(np.arange(200), "row"), np.sin(timeline.times)
    past = SeriesPast(timeline, Seasons((6,), (6,), (6,), None), axis)
    lags = LagInputs(timeline, past)
    stacked = stacking.Stacked(timeline, lags, guesses, 150, 0)
    past, [asked] = (
        slice(timeline.first_with(4), timeline.known[150]),
        stacked.inputs(slice(150, 151)),
    )
    design, misses = stacked.weighted(past, stacked.inputs(past))
    leverage = asked @ np.linalg.solve(
        design.T @ design + 5 * np.eye(len(asked)), asked
    )
    assert (leverage > 1) == (spike > 0)
    plain = (guesses[150] + lags.smoothed[150]) / 2
    for found, penalty, used in zip(
        stacked.ridges()[150], (5.0, 7.0), (None, stacked.linear_inputs), strict=True
    ):
        change = (
            Ridge(penalty, fit_intercept=False).fit(design[:, :used], misses).coef_
            @ asked[:used]
        )
        assert found == pytest.approx(
            plain + (lags.smoothed[150] + change - plain) / max(1, leverage)
        )

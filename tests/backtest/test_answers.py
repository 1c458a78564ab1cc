"""Errors, choices, intervals and fits on records whose truth is known."""

import math

import numpy as np
import pandas as pd
import pytest

from backtest.records import (
    DRIFTING,
    ar1,
    by_name,
    described,
    literal_posterior,
    seasonal,
    with_gaps,
)
from iclab import backtest, evaluate
from iclab._series.backtest import estimates
from iclab._series.backtest.fitting import FittedRelation
from iclab._series.backtest.relation import Relation
from iclab._series.backtest.summary import summarise

LENGTH = 48


@pytest.fixture(scope="module")
def known():
    """Independent records from one description, each with its backtest."""
    tables = [described(4000, seed=seed) for seed in range(4)]
    options = {
        "target": "y",
        "context_length": LENGTH,
        "predictor": "fitted-bayes",
        "context": "recent",
    }
    return [(table, backtest(table, **options)) for table in tables]


def test_the_fit_recovers_the_description_within_its_uncertainty(known):
    scores = []
    for table, result in known:
        variance = table["y"][
            :2000
        ].var()  # the fit is in standard deviations of the first half
        for name, value in DRIFTING._asdict().items():
            low, high = result.fitted["intervals"][name]
            truth = value / variance if name.endswith("_var") else value
            scores.append(
                math.log(result.fitted[name] / truth)
                / (math.log(high / low) / (2 * 1.96))
            )
    assert np.abs(scores).max() < 4
    assert (
        0.5 < np.sqrt(np.mean(np.square(scores))) < 1.5
    )  # 24 scores: 3.5 standard errors either way


def test_fitted_bayes_comes_within_five_percent_of_the_true_posterior(known):
    table, result = known[0]
    x, y, times = table.to_numpy()[:, :-1], table["y"].to_numpy(), np.arange(LENGTH + 1)
    means = [
        literal_posterior(DRIFTING, x[t - LENGTH : t + 1], y[t - LENGTH : t], times)[0]
        for t in range(2000, 4000)
    ]
    assert result.recommended["error"] == pytest.approx(
        np.mean((means - y[2000:]) ** 2), rel=0.05
    )


def test_the_intervals_cover_what_they_say(known):
    for _, result in known:
        rows = result.predictions
        assert (
            result.coverage
            == rows["truth"].between(rows["lower"], rows["upper"]).mean()
        )
        assert 0.87 < result.coverage < 0.93  # 4.5 standard errors
        assert result.recommended["error"] == pytest.approx(
            ((rows["truth"] - rows["prediction"]) ** 2).mean()
        )
        assert not result.warnings


def test_the_twin_has_the_error_of_the_record(known):
    ratios = [
        evaluate(
            result.experiment, "bayes-ridge", test_prompts=3000, seed=seed
        ).icl_error
        * table["y"][:2000].var()
        / result.recommended["error"]
        for seed, (table, result) in enumerate(known)
    ]
    assert abs(np.mean(ratios) - 1) < 4 * np.std(ratios, ddof=1) / math.sqrt(
        len(ratios)
    )
    assert np.std(ratios) < 0.15


def test_a_season_is_found_and_used():
    result = backtest(seasonal(1500), target="load", horizon=3, context_length=32)
    rows, floor = (
        by_name(result),
        4 * (1 - math.exp(-2 * 3 / 10)),
    )  # the slow noise, three rows ahead
    assert result.seasons == (24,)
    assert (
        rows["ridge", "recent+season:24"]["error"]
        < rows["ridge", "recent"]["error"] / 3
    )
    assert result.verdict.startswith("Use a regression on past values")
    assert result.recommended["predictor"] == "stacked"
    assert floor * 0.7 < result.recommended["error"] < floor * 1.5
    for row in result.results[1:]:
        assert row["difference"] == pytest.approx(
            row["error"] - result.recommended["error"]
        )
        assert (
            row["difference_interval"][0]
            < row["difference"]
            < row["difference_interval"][1]
        )
    assert rows["ridge", "recent"]["difference_interval"][0] > 0


@pytest.mark.parametrize(
    ("signal", "expected"),
    [
        (lambda t: 0 * t, ()),
        (lambda t: 0.01 * t, ()),
        (lambda t: t % 2, (2,)),
        (lambda t: 3 * (t % 7 > 4), (7,)),
        (lambda t: 8 * np.sin(2 * np.pi * t / 52), (52,)),
        (
            lambda t: 4 * np.sin(2 * np.pi * t / 24) + 3 * np.sin(2 * np.pi * t / 12),
            (24,),
        ),
        (lambda t: 4 * (t % 24 > 16) * (1 + (t % 168 > 120)), (24, 168)),
    ],
)
def test_seasons(signal, expected):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": rng.random(6000), "y": signal(np.arange(6000)) + ar1(rng, 8, 6000)}
    )
    assert (
        backtest(with_gaps(table), target="y", predictor="last-label").seasons
        == expected
    )


def test_a_season_that_the_features_drown_is_found():
    table = seasonal(2000).reset_index(drop=True)
    table["load"] += 100 * table["sensor"]
    assert backtest(table, target="load", predictor="last-label").seasons == (24,)


def test_a_relation_that_changes_at_the_split_is_judged_in_hindsight():
    rng = np.random.default_rng(0)
    x, walk = rng.standard_normal(1200), rng.standard_normal(1200).cumsum()
    table = pd.DataFrame(
        {"x": x, "y": np.where(np.arange(1200) < 600, walk, walk[599] + 3 * x)}
    )
    result = backtest(
        table, target="y", predictor="ridge", context="recent", context_length=8
    )
    assert result.recommended["predictor"] == "last-label"
    assert "In hindsight, ridge on recent" in result.verdict
    assert "changed-error" in result.to_dict()["warning_codes"]


@pytest.mark.parametrize("memory", [0.01, 10, 50])
def test_the_interval_of_an_error_respects_serial_correlation(memory):
    losses = ar1(np.random.default_rng(0), memory, 4000, 400) ** 2
    intervals = np.array(
        [estimates.estimate(each, 1).positive_interval() for each in losses.T]
    )
    covered = np.mean((intervals[:, 0] < 1) & (intervals[:, 1] > 1))
    assert abs(covered - 0.95) < 4 * math.sqrt(0.95 * 0.05 / 400)


def test_luck_among_many_candidates_seldom_displaces_a_better_favourite():
    losses = np.random.default_rng(0).standard_normal((100, 11, 500)) ** 2
    losses[:, 0] *= 0.9
    kept = [
        np.mean([estimates.choose(list(each), 1, favourite) == 0 for each in losses])
        for favourite in (0, None)
    ]
    assert kept[0] - kept[1] > 4 * math.sqrt(2 * 0.25 / 100)
    assert estimates.choose([losses[0, 0], losses[0, 1] / 2], 1, 0) == 1


@pytest.mark.parametrize(
    ("relation", "spread", "words"),
    [
        (
            Relation(3, 1, 40, 1, 6, 1),
            0.05,
            "75% (62 to 85%) lasts, and the rest drifts over about 40 rows",
        ),
        (
            Relation(3, 1, 40, 1, 6, 1),
            0.05,
            "50% (35 to 65%) is remembered over about 6 rows",
        ),
        (Relation(3, 1, 40, 1, 6, 1), 9, "How much of the relation lasts is uncertain"),
        (
            Relation(3, 1e-5, 40, 1e-5, 6, 1),
            25,
            "next to no drift. The record shows no clear memory",
        ),
        (Relation(1e-4, 1e-4, 40, 1, 6, 1e-4), 0.05, "next to no linear relation"),
    ],
)
def test_the_summary_claims_only_what_the_fit_shows(relation, spread, words):
    assert words in summarise(FittedRelation(relation, np.eye(6) * spread))["summary"]

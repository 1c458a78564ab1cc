"""This module warns of what makes the numbers of a backtest doubtful."""

from collections.abc import Iterable

import numpy as np

from iclab._series.backtest.contexts import Context
from iclab._series.backtest.estimates import estimate, has_enough_blocks
from iclab._series.backtest.intervals import COVERAGE
from iclab._series.backtest.problem import DEFAULT_LENGTH, ForecastProblem
from iclab._series.backtest.scoring import ScoredForecast
from iclab._series.backtest.wording import candidate_title, miss_text
from iclab._support.caveats import Caveat
from iclab._support.wording import counted

SHORTENED_CONTEXT = Caveat(
    "shortened-context",
    "The record is too short for the default context length.",
    "Use more rows.",
)
FILLED_CONTEXT = Caveat(
    "filled-context",
    "A stride or season reaches back beyond the start of the record.",
    "Use more rows, or a shorter context.",
)
FEW_BLOCKS = Caveat(
    "few-horizons",
    "The scored rows span few horizons, so their intervals are too narrow.",
    "Use more rows, or a shorter `--horizon`.",
)
WILD_ERRORS = Caveat(
    "wild-errors",
    "A few rows hold most of the squared error.",
    "Check those rows for outliers.",
)
CHANGED_ERROR = Caveat(
    "changed-error",
    "The error differs over twofold between the halves of the record.",
    "Backtest the later rows alone.",
)
MISSED_COVERAGE = Caveat(
    "missed-coverage",
    "The predictive intervals cover much less than they aim to, though they widen "
    "after each miss.",
    "Read them at the reported coverage, or backtest the later rows.",
)

# Errors are wild if one row in this many holds over half of their sum.
_ROWS_FOR_ONE_WILD = 100
# The errors of the two halves differ much if one is over this many times the other.
_LARGE_CHANGE = 2
# Coverage falls short by much at the first of these if that is beyond chance, and at
# the second in any case.
_CLEAR_SHORTFALL = 0.05
_LARGE_SHORTFALL = 0.1


def length_doubts(problem: ForecastProblem) -> list[str]:
    """Warn if the record is too short for contexts of the default length."""
    if problem.length >= DEFAULT_LENGTH:
        return []
    text = (
        f"with {len(problem.timeline.y):,} complete rows, contexts have "
        f"{problem.length} rows in place of {DEFAULT_LENGTH}: --context-length sets "
        "another number"
    )
    return [SHORTENED_CONTEXT(text)]


def context_doubts(problem: ForecastProblem, contexts: Iterable[Context]) -> list[str]:
    """Return a warning for each context that reaches back beyond the first half."""
    timeline = problem.timeline
    past = timeline.times[timeline.fit_end - 1] - timeline.times[0]
    warnings: list[str] = []
    for context in contexts:
        reach = context.reach(problem.length)
        if reach > past:
            text = (
                f"{context} reaches back {reach:,} rows, and the first half has "
                f"{past + 1:,}: where the past is too short, the most recent rows fill "
                "the context"
            )
            warnings.append(FILLED_CONTEXT(text))
    return warnings


def score_doubts(problem: ForecastProblem, chosen: ScoredForecast) -> list[str]:
    """Return the warnings about the chosen candidate's error and intervals."""
    delay = problem.timeline.delay
    # A few wild rows raise the error too, but they are no sign of a changing record.
    about_size = _wild_errors(chosen, problem)
    if not about_size:
        about_size = _changed_error(chosen, delay)
    return [
        *_few_blocks(chosen, delay),
        *about_size,
        *_missed_coverage(chosen, delay),
    ]


def _title(chosen: ScoredForecast) -> str:
    return candidate_title(chosen.candidate.name, str(chosen.candidate.context))


def _few_blocks(chosen: ScoredForecast, delay: int) -> list[str]:
    """Warn if the scored rows are too few for honest standard errors."""
    rows = len(chosen.second_half)
    if has_enough_blocks(rows, delay):
        return []
    text = (
        f"the {rows:,} scored rows amount to only about {rows / delay:.2g} independent "
        "tests, so all intervals may be too narrow: give a longer record"
    )
    return [FEW_BLOCKS(text)]


def _wild_errors(chosen: ScoredForecast, problem: ForecastProblem) -> list[str]:
    """Warn if a few rows hold most of the error, and name them."""
    losses = chosen.second_half
    count = max(1, len(losses) // _ROWS_FOR_ONE_WILD)
    worst = np.sort(np.argsort(losses)[-count:])
    if losses[worst].sum() <= losses.sum() / 2:
        return []
    share = losses[worst].sum() / losses.sum()
    steps = chosen.second_steps[worst]
    other_error = np.delete(losses, worst).mean()
    text = (
        f"{share:.0%} of the squared error of {_title(chosen)} comes from "
        f"{counted(count, 'row')}, and on the other rows it typically misses by "
        f"{miss_text(other_error)}: see {problem.axis.name_steps(steps)}"
    )
    return [WILD_ERRORS(text)]


def _changed_error(chosen: ScoredForecast, delay: int) -> list[str]:
    """Warn if the error differs much between the halves, and beyond chance."""
    before = estimate(chosen.first_half, delay)
    after = estimate(chosen.second_half, delay)
    smaller, larger = sorted([before, after])
    if larger.mean <= _LARGE_CHANGE * smaller.mean:
        return []
    _, top_of_smaller = smaller.positive_interval()
    bottom_of_larger, _ = larger.positive_interval()
    if bottom_of_larger <= top_of_smaller:
        return []
    text = (
        f"{_title(chosen)} typically missed by {miss_text(before.mean)} in the first "
        f"half and by {miss_text(after.mean)} in the second: the record changes, and "
        "may do so again"
    )
    return [CHANGED_ERROR(text)]


def _missed_coverage(chosen: ScoredForecast, delay: int) -> list[str]:
    """Warn if the predictive intervals held far fewer labels than they aim to."""
    excess = estimate(chosen.covered - COVERAGE, delay)
    allowed = _CLEAR_SHORTFALL if excess.is_negative() else _LARGE_SHORTFALL
    if excess.mean >= -allowed:
        return []
    text = (
        f"the {COVERAGE:.0%} intervals of {_title(chosen)} covered only "
        f"{chosen.covered.mean():.0%} of the labels: the errors outgrew them"
    )
    return [MISSED_COVERAGE(text)]

"""This module checks the arguments of a backtest, before any table is read."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from iclab._series.backtest.contexts import LAGS, Context, as_context
from iclab._series.backtest.sources import (
    SMOOTHING,
    STACKED,
    Predictors,
    Source,
    is_regressor,
    is_seasonal_naive,
    named_sources,
)
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.wording import listed
from iclab._tables.options import ReadOptions

_LONGEST_CONTEXT = 2048
_MOST_LEADS = 1000


@dataclass(frozen=True, kw_only=True)
class BacktestRequest:
    """This class holds the checked arguments of `iclab.backtest`, except the data.

    Attributes:
        target: The column to predict, or None if the table is to tell.
        delays: The label delay of each horizon, with the shortest horizon first.
        is_path: Whether the horizons were given as a range.
        known: The columns whose future is known, as the user typed them.
        context_length: The rows in a context, or None for the default.
        sources: The predictors, by their names in the report.
        names_predictors: Whether the user named those, in place of the defaults.
        contexts: The user's contexts, or None for the defaults.
        seed: The seed of all randomness.
        reading: How the table is read.
    """

    target: str | int | None
    delays: dict[int, int]
    is_path: bool
    known: tuple[str, ...]
    context_length: int | None
    sources: dict[str, Source]
    names_predictors: bool
    contexts: list[Context] | None
    seed: int
    reading: ReadOptions

    @classmethod
    def checked(
        cls,
        *,
        target: str | int | None,
        horizon: int | str | range,
        known: str | Iterable[str | int] | None,
        label_delay: int | None,
        context_length: int | None,
        predictor: Predictors | None,
        context: str | Iterable[str] | None,
        seed: int,
        reading: ReadOptions,
    ) -> "BacktestRequest":
        """Return the request, or refuse an argument. `iclab.backtest` explains them."""
        is_path = isinstance(horizon, range) or ":" in str(horizon)
        horizons = _horizons(horizon)
        _require_delay(label_delay, horizons[-1])
        delays = {each: _delay(label_delay, each) for each in horizons}
        if context_length is not None:
            context_length = checks.integer(
                "context_length", context_length, 2, _LONGEST_CONTEXT
            )
        sources = named_sources(predictor)
        known_columns = ReadOptions.checked(columns=known).columns
        return cls(
            target=target,
            delays=delays,
            is_path=is_path,
            known=() if known_columns is None else known_columns,
            context_length=context_length,
            sources=sources,
            names_predictors=predictor is not None,
            contexts=None if context is None else _contexts(context, sources),
            seed=checks.seed(seed),
            reading=reading,
        )

    @property
    def needs_halves(self) -> bool:
        """Whether the request asks for something that a short record cannot give.

        Smoothing needs a horizon, and stands in for `stacked`, which starts from it.
        """
        if 0 in self.delays:
            return True
        if self.contexts is not None or self.context_length is not None:
            return True
        return self.names_predictors and not all(
            source in (SMOOTHING, STACKED) or is_seasonal_naive(source)
            for source in self.sources.values()
        )


def _horizons(given: int | str | range) -> range:
    """Return the horizons that a number, a range or text such as "1:24" stands for."""
    if isinstance(given, range):
        horizons = given
    elif isinstance(given, str) and ":" in given:
        ends = [end.strip() for end in given.split(":", 1)]
        first, last = (checks.integer("a lead of the horizon", end) for end in ends)
        horizons = range(first, last + 1)
    else:
        horizon = checks.integer("horizon", given, 0)
        return range(horizon, horizon + 1)
    rises_from_one = horizons.start > 0 and horizons.step > 0
    if not (rises_from_one and 0 < len(horizons) <= _MOST_LEADS):
        raise InputError(
            "a range of horizons rises from 1 or more, as 1:24 does, and has at most "
            f"{_MOST_LEADS:,}"
        )
    return horizons


def _delay(given: int | None, horizon: int) -> int:
    """Return the given label delay, or else the least that the horizon allows."""
    if given is None:
        return max(horizon, 1)
    return checks.integer("label_delay", given, 0)


def _require_delay(given: int | None, horizon: int) -> None:
    """Refuse a label delay that is too short for the horizon."""
    delay = _delay(given, horizon)
    least = _delay(None, horizon)
    if delay < least:
        raise InputError(
            f"a label delay of {delay:,} would use labels before they exist: give "
            f"{least:,} or more. It is the age of the row, so it includes the horizon"
        )


def _contexts(given: str | Iterable[str], sources: dict[str, Source]) -> list[Context]:
    """Return the user's contexts, each once, if every source can run on one of them."""
    is_one = isinstance(given, str) or not np.iterable(given)
    spellings = [given] if is_one else given
    contexts = list(dict.fromkeys(as_context(each) for each in spellings))
    if not contexts:
        raise InputError(
            "the list of contexts is empty: name one, or leave it out for the default "
            "set"
        )
    if LAGS not in contexts:
        return contexts

    others = [name for name, source in sources.items() if not is_regressor(source)]
    has_regressor = len(others) < len(sources)
    others_can_run = not others or len(contexts) > 1
    if not (has_regressor and others_can_run):
        culprits = listed(others) if others else "a naive rule"
        raise InputError(
            f"the context lags is for regressors, and {culprits} is none: give "
            "boosting or an object with fit and predict, and another context for the "
            "rest"
        )
    return contexts

"""This module names the predictors of a backtest, and says what kind each one is.

A *source* is a predictor in the form that a backtest runs. It is either the name of a
*built-in forecaster*, which only a backtest has, or anything that `evaluate` takes.
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeGuard

from iclab._predictors.pretrained import names_pretrained
from iclab._predictors.resolve import NamedPredictor, PredictorLike, resolve
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.threads import core_count
from iclab.baselines import Chronos, Ridge

LAST_LABEL = "last-label"
SEASONAL_NAIVE = "seasonal-naive"
RUNNING_MEAN = "running-mean"
FITTED_BAYES = "fitted-bayes"
SMOOTHING = "smoothing"
STACKED = "stacked"
NAIVE_RULES = (LAST_LABEL, SEASONAL_NAIVE, RUNNING_MEAN)
BUILT_IN_FORECASTERS = (*NAIVE_RULES, FITTED_BAYES, SMOOTHING, STACKED)

# Text is one of `BUILT_IN_FORECASTERS`, or "seasonal-naive:P".
Source = str | NamedPredictor
# This is what a user may give: one predictor, a list, or a dict by name.
Predictors = PredictorLike | Sequence[PredictorLike] | Mapping[str, PredictorLike]

_DEFAULTS = ("ridge", FITTED_BAYES, STACKED)
_MOST_THREADS = 8


def is_built_in_forecaster(predictor: object) -> bool:
    """Return whether this is the name of a predictor that only a backtest has."""
    if not isinstance(predictor, str):
        return False
    name = predictor.strip().lower()
    return name in BUILT_IN_FORECASTERS or name.startswith(f"{SEASONAL_NAIVE}:")


def named_sources(given: Predictors | None) -> dict[str, Source]:
    """Return the sources of the user's predictors, each under a name of its own.

    The last label and the running mean are left out, since they always enter.
    """
    named: dict[str, Source] = {}
    for key, predictor in _with_keys(given):
        spelling = _spelling(predictor)
        source: Source
        if spelling is not None and is_built_in_forecaster(spelling):
            source = spelling
        else:
            source = resolve(predictor, others=BUILT_IN_FORECASTERS)

        is_repeat = key is None and spelling in named
        if is_repeat or source in (LAST_LABEL, RUNNING_MEAN):
            continue
        if is_seasonal_naive(source):
            # A misspelt period is refused here, before the table is read.
            asked_period(source)
            named[source] = source
            continue
        name = spelling if key is None else key
        if name is None:
            name = resolve(source).label
        named[_free_name(name, source, named)] = source
    return named


def _with_keys(given: Predictors | None) -> list[tuple[str | None, PredictorLike]]:
    """Return each predictor with the name that the user gave it, or with None."""
    pairs: list[tuple[str | None, PredictorLike]]
    if given is None:
        pairs = [(None, each) for each in _DEFAULTS]
    elif isinstance(given, Mapping):
        pairs = [(str(key), each) for key, each in given.items()]
    elif isinstance(given, Sequence) and not isinstance(given, str):
        pairs = [(None, each) for each in given]
    else:
        pairs = [(None, given)]
    if not pairs:
        raise InputError(
            "the list of predictors is empty: name one, or leave it out for the "
            "default set"
        )
    return pairs


def _spelling(predictor: PredictorLike) -> str | None:
    """Return a predictor's name in lower case, or None if it is no plain name.

    A pretrained model's name holds a path, whose case matters.
    """
    if isinstance(predictor, str) and not names_pretrained(predictor):
        return predictor.strip().lower()
    return None


def _free_name(wanted: str, source: Source, named: dict[str, Source]) -> str:
    """Return the wanted name, numbered if it is taken or would mislead."""
    name = wanted
    copies = 1
    while True:
        is_taken = name in named or name in NAIVE_RULES
        would_mislead = is_built_in_forecaster(name) and not isinstance(source, str)
        if not (is_taken or would_mislead):
            return name
        copies += 1
        name = f"{wanted} ({copies})"


def is_seasonal_naive(source: Source) -> TypeGuard[str]:
    """Return whether this is the seasonal naive rule, with or without a period."""
    return isinstance(source, str) and source.startswith(SEASONAL_NAIVE)


def asked_period(source: str, longest: int = sys.maxsize) -> int | None:
    """Return the period P of "seasonal-naive:P", or None if it gives none."""
    _, _, period = source.partition(":")
    if not period:
        return None
    return checks.integer("the period of seasonal-naive", period.strip(), 2, longest)


def is_regressor(source: Source) -> bool:
    """Return whether the source is an object with `fit` and `predict`."""
    return isinstance(source, NamedPredictor) and source.estimator(0) is not None


def is_pretrained(source: Source) -> bool:
    """Return whether the source is a pretrained forecaster or language model."""
    return isinstance(source, NamedPredictor) and source.is_pretrained


def is_chronos(source: Source) -> bool:
    """Return whether the source is a pretrained forecaster."""
    return isinstance(source, NamedPredictor) and isinstance(source.source, Chronos)


def needs_fit(source: Source) -> bool:
    """Return whether the source uses the fitted description, or may use its twin."""
    if isinstance(source, str):
        return source in (FITTED_BAYES, STACKED)
    return not (isinstance(source.source, Ridge) or source.is_pretrained)


def thread_count(sources: Iterable[Source] = ()) -> int:
    """Return how many threads may run these sources.

    The user's code, a regressor and a pretrained model may not be safe in threads.
    """
    for source in sources:
        if isinstance(source, str):
            continue
        if not source.is_built_in or is_regressor(source) or source.is_pretrained:
            return 1
    return min(_MOST_THREADS, core_count())

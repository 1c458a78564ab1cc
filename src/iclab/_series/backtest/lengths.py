"""This module measures how a backtest's error depends on the length of the context."""

import numpy as np

from iclab._series.backtest.backtester import Backtester
from iclab._series.backtest.candidates import Candidate
from iclab._series.backtest.contexts import RECENT
from iclab._series.backtest.sources import FITTED_BAYES, named_sources, thread_count
from iclab._support.threads import threaded

# The lengths run from a sixteenth of the backtest's own to twice that.
_LENGTH_FACTORS = 2.0 ** np.arange(-4, 2)


def errors_by_length(backtester: Backtester) -> dict[str, dict[int, float]]:
    """Return the second half's error on recent rows, by predictor and context length.

    The predictors are `ridge` and `fitted-bayes`.
    """
    problem = backtester.problem
    timeline = problem.literal
    wanted = (backtester.length * _LENGTH_FACTORS).clip(2, timeline.fit_end)
    lengths = np.unique(wanted.astype(int)).tolist()
    sources = named_sources(["ridge", FITTED_BAYES])
    candidates = [Candidate(name, source, RECENT) for name, source in sources.items()]
    scored = slice(timeline.split, len(timeline.y))
    curves: dict[str, dict[int, float]] = {name: {} for name in sources}
    with threaded(thread_count()) as threads:
        for length in lengths:
            # Each copy is made from the one before, and so inherits its fit.
            backtester = backtester.on_second_half(length)
            for forecast in backtester.run(candidates, apply=threads.map):
                means = problem.event_effects.on(forecast.means)
                means = np.maximum(means, timeline.floors)
                misses = (means[scored] - timeline.y[scored]) * timeline.scale
                error = float(np.square(misses).mean())
                curves[forecast.candidate.name][length] = error
    return curves

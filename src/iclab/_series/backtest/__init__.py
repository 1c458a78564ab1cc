"""This package compares predictors and contexts on a real target, and forecasts it.

docs/backtest-methods.md describes the method. To follow a call, start at `run`:

1. `request` checks the arguments, and `plan` reads the table. It takes the `events` out
   of each series, and poses a `problem` for each horizon, or a `short` one. Whatever
   can be refused in advance is refused by then.
2. One of the `testers` has a `backtester` run the `candidates` along each problem's
   `timeline`. All leads of a series share its `past`.
3. `scoring` gives the candidates' losses, and `comparison` chooses among them.
4. `concluding` builds the `result`, which `report` words and `plots` draws.
"""

from iclab._series.backtest.result import Backtest, Backtests
from iclab._series.backtest.run import backtest

__all__ = ["Backtest", "Backtests", "backtest"]

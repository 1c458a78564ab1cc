"""This package compares predictors and contexts on a real target, and forecasts it.

docs/backtest.md describes the method. To follow a call, start at `run`:

1. `request` checks the arguments, and `plan` reads the table. The plan holds a
   `problem` and its `candidates` for each series and horizon. Whatever can be refused
   in advance is refused by then.
2. The `backtester` runs each candidate along the problem's `timeline`.
3. `comparison` scores the candidates and chooses one, and `predictions` gives that
   one's forecast.
4. `result` holds the answer, which `report` words and `plots` draws.
"""

from iclab._series.backtest.result import Backtest, Backtests
from iclab._series.backtest.run import backtest

__all__ = ["Backtest", "Backtests", "backtest"]

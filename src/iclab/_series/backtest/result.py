"""This module defines the results of `iclab.backtest`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from iclab._experiment.experiment import Experiment
from iclab._series.backtest.backtester import Backtester
from iclab._series.backtest.plots import plot_leads, plot_one, plot_series
from iclab._series.backtest.report import report_on_one, report_on_several
from iclab._support import files
from iclab._support.errors import InputError
from iclab._support.records import Record, Tidy

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

NO_SINGLE_TWIN = (
    "each series and each lead has a twin of its own: backtest one, at one horizon"
)
_ONLY_IN_PATH = (
    "name",
    "recommended",
    "forecaster",
    "best_naive",
    "beats_naive",
    "leads",
)
_ONLY_IN_LONG_TABLE = ("series", "skipped")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Backtest(Record):
    """This result says how predictors and contexts did on a real target.

    A *candidate* is a predictor on one kind of context. An `error` is a mean square,
    and a `typical_miss` is its root, which is in the target's own units. What a short
    record could not test is NaN. The parts of `to_frame` are "results", "predictions",
    "forecast" and "summary".

    Attributes:
        name: The name of the series, if the table holds several.
        verdict: What to use, or that nothing beats the best naive rule.
        recommended: The entry of `results` that the first half chose. In a short
            record, it is `smoothing`.
        forecaster: The entry of `results` that made the forecast. It is the
            recommended one, unless that did clearly worse in the second half.
        results: A dict for each candidate, with the recommended first. It has
            `predictor`, `context`, the second half's `typical_miss`, its `error` with
            a 95% `interval`, the paired `difference` from the recommended with its
            `difference_interval`, `first_half_error` and `coverage`. After the first
            lead of a path, only the finalists and the naive rules have an entry.
        last_label_error: The error of repeating the newest label that is known.
        beats_last_label: Whether the recommended candidate beats that in the second
            half, beyond chance.
        best_naive: The entry of `results` with the least error among the last label,
            the seasonal naive rule and the running mean.
        beats_naive: Whether the recommended candidate beats that, beyond chance.
        coverage: The share of the scored labels that lie inside the recommended
            candidate's 90% predictive intervals.
        fitted: The description behind `fitted-bayes`. It has a `summary` in words,
            `lasting_share`, `drift_length`, `slow_noise_share`, `noise_length`, four
            variances, and 95% `intervals` for all of them. It is None if no
            candidate used it.
        forecast: A dict for each label after the last known one. It has `target_time`
            as text or a number, the `lead` in rows, `prediction`, `lower` and `upper`.
        seasons: The periods, in rows, that the first half shows.
        target: The column that was predicted.
        horizon: The number h of rows ahead. The label of row t is the target at t + h.
        label_delay: The age, in rows, at which a row may enter a context.
        context_length: The number of rows in a context, or 0 in a short record.
        rows: The number of time steps in the record, with its gaps.
        complete_rows: The number of those that have every feature and a label.
        scored_rows: The number of complete rows in the second half.
        columns_used: The features.
        columns_dropped: The name of each other column, and why it was left out.
        predictions: The recommended candidate's predictions for the scored rows,
            and then the forecast. The columns are `time`, `truth`, `prediction`,
            `lower`, `upper`, and `target_time`, which is h rows after `time`.
        warnings: What was left out, and what makes a number doubtful.
    """

    name: str | None
    verdict: str
    recommended: dict[str, Any]
    forecaster: dict[str, Any]
    results: tuple[dict[str, Any], ...]
    last_label_error: float
    beats_last_label: bool
    best_naive: dict[str, Any]
    beats_naive: bool
    coverage: float
    fitted: dict[str, Any] | None
    forecast: tuple[dict[str, Any], ...]
    seasons: tuple[int, ...]
    target: str
    horizon: int
    label_delay: int
    context_length: int
    rows: int
    complete_rows: int
    scored_rows: int
    columns_used: tuple[str, ...]
    columns_dropped: dict[str, str]
    predictions: pd.DataFrame = field(repr=False)
    _backtester: Backtester = field(repr=False)

    @property
    def experiment(self) -> Experiment:
        """The record's synthetic twin, which is the fitted description.

        Its labels are in standard deviations of the first half.
        """
        return self._backtester.twin

    def save_predictions(self, path: files.PathLike) -> None:
        """Write `predictions` to a `.csv` or `.parquet` file."""
        files.export_table(self.predictions, path)

    def save_forecast(self, path: files.PathLike) -> None:
        """Write only the rows of `forecast` to a `.csv` or `.parquet` file."""
        files.export_table(_forecast_table(self.forecast), path)

    def plot(
        self,
        path: files.PathLike | None = None,
        *,
        ax: "Sequence[Axes] | np.ndarray | None" = None,
    ) -> "Figure":
        """Draw the misses, the miss against context length, and the last predictions.

        The figure is also saved if a `.png`, `.pdf` or `.svg` path is given. `ax` takes
        three Axes to draw on.
        """
        return plot_one(self, path, ax)

    def _frames(self) -> dict[str, Tidy]:
        # The first table is the default.
        frames: dict[str, Tidy] = {"results": self.results}
        frames |= super()._frames()
        frames["predictions"] = dict(self.predictions.items())
        frames["forecast"] = self.forecast
        return frames

    def _table(self) -> str:
        return report_on_one(self)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Backtests(Record):
    """This result holds a backtest for each series of a long table, or for each lead.

    The parts of `to_frame` are "results", which has a row for each backtest,
    "predictions" and "forecast".

    Attributes:
        name: The name of the series, if these are the leads of one among several.
        target: The column that was predicted.
        verdict: What to use for a path, or a summary of a long table's series.
        recommended: The one candidate that was chosen for a path. It is like an entry
            of `Backtest.results`, with the errors of all leads together. It and the
            next two are empty for a long table.
        forecaster: The candidate that forecast the path. It is the recommended one,
            unless that did clearly worse in the second half.
        best_naive: The naive rule with the least error over the whole path.
        beats_naive: Whether the recommended candidate beats that, beyond chance. It is
            None for a long table.
        series: A result for each series, with its `name`. It is a `Backtest`, or for a
            range of horizons its `Backtests`.
        leads: A `Backtest` for each horizon of one series. JSON has either `series` or
            `leads`.
        skipped: The name of each series that could not be tested, and why.
        coverage: The share of all scored labels inside their 90% predictive intervals.
        forecast: The rows of each backtest's forecast, with the `series` of each. For
            a range of horizons, they are the path from the last row.
        warnings: The warnings of the parts, each kind once. A part has its own in full.
    """

    name: str | None = None
    target: str
    verdict: str
    recommended: dict[str, Any] = field(default_factory=dict)
    forecaster: dict[str, Any] = field(default_factory=dict)
    best_naive: dict[str, Any] = field(default_factory=dict)
    beats_naive: bool | None = None
    series: "tuple[Backtest | Backtests, ...]" = ()
    leads: tuple[Backtest, ...] = ()
    skipped: dict[str, str] = field(default_factory=dict)
    coverage: float
    forecast: tuple[dict[str, Any], ...]

    @property
    def predictions(self) -> pd.DataFrame:
        """The predictions of all parts, with columns for the `series` or the `lead`."""
        tables: dict[str | int | None, pd.DataFrame]
        if self.series:
            column = "series"
            tables = {each.name: each.predictions for each in self.series}
        else:
            column = "lead"
            tables = {each.horizon: each.predictions for each in self.leads}
        joined = pd.concat(tables, names=[column])
        return joined.reset_index(column).reset_index(drop=True)

    @property
    def experiment(self) -> Experiment:
        """This is refused, since each part has a twin of its own."""
        raise InputError(NO_SINGLE_TWIN)

    def save_predictions(self, path: files.PathLike) -> None:
        """Write `predictions` to a `.csv` or `.parquet` file."""
        files.export_table(self.predictions, path)

    def save_forecast(self, path: files.PathLike) -> None:
        """Write only the rows of `forecast` to a `.csv` or `.parquet` file."""
        files.export_table(_forecast_table(self.forecast), path)

    def plot(
        self,
        path: files.PathLike | None = None,
        *,
        ax: "Sequence[Axes] | np.ndarray | None" = None,
    ) -> "Figure":
        """Draw the misses beside the best naive rule's, by series or by lead.

        The figure is also saved if a `.png`, `.pdf` or `.svg` path is given. `ax` takes
        two Axes to draw on.
        """
        if self.series:
            return plot_series(self.series, path, ax)
        return plot_leads(self.leads, path, ax)

    def _shown(self) -> dict[str, Any]:
        unused = _ONLY_IN_PATH if self.series else _ONLY_IN_LONG_TABLE
        shown = super()._shown()
        return {name: value for name, value in shown.items() if name not in unused}

    def _frames(self) -> dict[str, Tidy]:
        return {
            "results": [_summary_row(part) for part in single_backtests([self])],
            "predictions": dict(self.predictions.items()),
            "forecast": self.forecast,
        }

    def _table(self) -> str:
        return report_on_several(self, single_backtests([self]))


def single_backtests(results: Iterable[Backtest | Backtests]) -> list[Backtest]:
    """Return every backtest of one series at one horizon that these results hold."""
    found = []
    for result in results:
        if isinstance(result, Backtest):
            found.append(result)
        else:
            found += single_backtests([*result.series, *result.leads])
    return found


def _summary_row(part: Backtest) -> dict[str, Any]:
    """Return one backtest's row in the table "results" of `Backtests`."""
    return {
        "series": part.name,
        "horizon": part.horizon,
        "predictor": part.recommended["predictor"],
        "context": part.recommended["context"],
        "typical_miss": part.recommended["typical_miss"],
        "error": part.recommended["error"],
        "interval": part.recommended["interval"],
        "coverage": part.recommended["coverage"],
        "best_naive": part.best_naive["predictor"],
        "naive_error": part.best_naive["error"],
        "last_label_error": part.last_label_error,
        "beats_naive": part.beats_naive,
    }


def _forecast_table(forecast: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Return the rows of a forecast as a table, which has columns even without rows."""
    if forecast:
        return pd.DataFrame(forecast)
    return pd.DataFrame(columns=["target_time", "lead", "prediction", "lower", "upper"])

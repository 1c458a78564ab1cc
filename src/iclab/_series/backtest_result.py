"""The report on a backtest, or on several, as text and as a picture."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from iclab._experiment.experiment import Experiment
from iclab._series.candidates import (
    FITTED_BAYES,
    LAST_LABEL,
    RECENT,
    RUNNING_MEAN,
    Backtester,
    Candidate,
    named_sources,
    thread_count,
)
from iclab._series.scoring import figure, title
from iclab._support import files
from iclab._support.errors import InputError
from iclab._support.plotting import COLOURS, drawing, literal, log_axis
from iclab._support.records import Record, Tidy, printable, table_text
from iclab._support.running import threaded
from iclab._support.wording import counted, listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_WIDTH, _MOST_FORECASTS, _STRETCH = 110, 48, 200
_LEGEND: dict[str, Any] = {"frameon": True, "edgecolor": "none", "framealpha": 0.9}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Backtest(Record):
    """How predictors and contexts did on a real target. Errors are mean squares, in the target's units.

    The parts of `to_frame` are "results", "predictions", "forecast" and "summary".

    Attributes:
        name: That of the series, if the table holds several.
        verdict: What to use, or that nothing beats the best naive rule.
        recommended: The entry of `results` that the first half chose.
        results: A dict for each candidate, the recommended first. It has `predictor`, `context`, the second
            half's `error` with its 95% `interval`, the paired `difference` from the recommended with its
            `difference_interval`, `first_half_error` and `coverage`.
        last_label_error: The error of repeating the newest label that is known.
        beats_last_label: Whether the recommended one does so in the second half, beyond chance.
        best_naive: The entry of `results` with the least error among the last label, the seasonal naive rule
            and the running mean.
        beats_naive: Whether the recommended one beats that, beyond chance.
        coverage: The share of scored labels inside the recommended one's 90% predictive intervals.
        fitted: The description behind `fitted-bayes`: a `summary` in words, `lasting_share`, `drift_length`,
            `slow_noise_share`, `noise_length`, four variances, and 95% `intervals` for all of them.
            None if only `ridge` and the naive rules ran.
        forecast: A dict for each label after the last known one: `target_time` as text or a number, the
            `lead` in rows, `prediction`, `lower` and `upper`.
        seasons: The periods, in rows, that the first half shows.
        target: Its column.
        horizon: h. The label of row t is the target at t + h.
        label_delay: The age, in rows, at which a row may enter a context.
        context_length: ℓ.
        rows: The time steps of the record, with its gaps.
        complete_rows: Those with every feature and a label.
        scored_rows: The second half of these.
        columns_used: The features.
        columns_dropped: The name of each other column, and why it was left out.
        predictions: The recommended one's, for the scored rows and the forecast: `time`,
            `truth`, `prediction`, `lower`, `upper`, and `target_time`, which is h rows after `time`.
        warnings: What was left out, and what makes a number doubtful.
    """

    name: str | None
    verdict: str
    recommended: dict[str, Any]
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
        """The record's synthetic twin: the fitted description, in standard deviations of the first half."""
        return self._backtester.twin

    def save_predictions(self, path: files.PathLike) -> None:
        """Write `predictions` to a `.csv` or `.parquet` file."""
        files.export_table(self.predictions, path)

    def plot(
        self,
        path: files.PathLike | None = None,
        *,
        ax: "Sequence[Axes] | np.ndarray | None" = None,
    ) -> "Figure":
        """Draw the errors, the error against context length, and the last predictions.

        The figure is also saved if a `.png`, `.pdf` or `.svg` path is given. `ax` is three Axes to draw on.
        """
        curves, inches = (
            _length_curves(self._backtester),
            (10, 4 + max(3, len(self.results) / 4)),
        )
        with drawing(path, ax, {}, inches, panels=3, columns=2) as (picture, axes):
            if ax is None and (grid := axes[2].get_gridspec()):
                axes[2].set_subplotspec(grid[1, :])
            _draw_errors(axes[0], self)
            _draw_lengths(axes[1], self, curves)
            _draw_predictions(axes[2], self)
        return picture

    def _frames(self) -> dict[str, Tidy]:
        tables: dict[str, Tidy] = {
            "predictions": dict(self.predictions.items()),
            "forecast": self.forecast,
        }
        return {"results": self.results} | super()._frames() | tables

    def _table(self) -> str:
        parts = [
            printable(self.verdict),
            self._results_text(),
            _forecast_text(self.forecast),
            self._facts_text(),
        ]
        return "\n\n".join(filter(None, parts))

    def _results_text(self) -> str:
        def span(ends: tuple[float, float]) -> str:
            return " to ".join(map(figure, ends))

        rows = [
            (
                "Predictor",
                "Context",
                "Error",
                "95% interval",
                "Above the recommended",
                "First half",
            )
        ]
        for row in self.results:
            difference = (
                f"{figure(row['difference'])} ({span(row['difference_interval'])})"
            )
            rows.append(
                (
                    row["predictor"],
                    ""
                    if row["predictor"] in (LAST_LABEL, RUNNING_MEAN)
                    else row["context"],
                    figure(row["error"]),
                    span(row["interval"]),
                    "recommended" if row is self.recommended else difference,
                    figure(row["first_half_error"]),
                )
            )
        return table_text(rows)

    def _facts_text(self) -> str:
        when = (
            f"{counted(self.horizon, 'row')} ahead"
            if self.horizon
            else "at the time of the features"
        )
        facts = [
            (
                "Target",
                f"{self.target}, {when}, from contexts of {self.context_length:,} rows that are at least "
                f"{counted(self.label_delay, 'row')} old. Errors are mean squares; the recommended one is "
                f"typically off by {figure(self.recommended['error'] ** 0.5)} (root mean square).",
            ),
            (
                "Coverage",
                f"Its 90% predictive intervals held {self.coverage:.1%} of the scored labels.",
            ),
            ("Fitted", self.fitted["summary"] if self.fitted else ""),
            ("Seasons", f"{listed(self.seasons)} rows" if self.seasons else ""),
            (
                "Rows",
                f"{self.rows:,}, with {self.complete_rows:,} complete and {self.scored_rows:,} scored",
            ),
        ]
        return _facts(facts + _column_facts([self]))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Backtests(Record):
    """The backtests of each series of a long table, or of each lead of a range of horizons.

    The parts of `to_frame` are "results", with a row for each backtest, "predictions" and "forecast".

    Attributes:
        name: That of the series, if these are the leads of one among several.
        verdict: A summary.
        series: A result for each series, with its `name`: a `Backtest`, or for a range its `Backtests`.
        leads: A `Backtest` for each horizon of one series. JSON has either `series` or `leads`.
        skipped: The name of each series that could not be tested, and why.
        coverage: The share of all scored labels inside their 90% predictive intervals.
        forecast: As in `Backtest`, with the `series` of each. For a range, the path from the last row.
        warnings: Those of the parts, each kind once. A part has its own in full.
    """

    name: str | None = None
    verdict: str
    series: "tuple[Backtest | Backtests, ...]" = ()
    leads: tuple[Backtest, ...] = ()
    skipped: dict[str, str] = field(default_factory=dict)
    coverage: float
    forecast: tuple[dict[str, Any], ...]

    @property
    def predictions(self) -> pd.DataFrame:
        """Those of all parts, with a first column for the `series` or the `lead`, or both."""
        if self.series:
            frames, column = (
                {each.name: each.predictions for each in self.series},
                "series",
            )
            return (
                pd.concat(frames, names=[column])
                .reset_index(column)
                .reset_index(drop=True)
            )
        leads = pd.concat(
            {each.horizon: each.predictions for each in self.leads}, names=["lead"]
        )
        return leads.reset_index("lead").reset_index(drop=True)

    @property
    def experiment(self) -> Experiment:
        """Refused, since each part has a twin of its own."""
        raise InputError(
            "each series and each lead has a twin of its own: backtest one, at one horizon"
        )

    def save_predictions(self, path: files.PathLike) -> None:
        """Write `predictions` to a `.csv` or `.parquet` file."""
        files.export_table(self.predictions, path)

    def plot(
        self,
        path: files.PathLike | None = None,
        *,
        ax: "Sequence[Axes] | np.ndarray | None" = None,
    ) -> "Figure":
        """Draw the errors beside the best naive rule's: by series, or by lead and with the forecast.

        The figure is also saved if a `.png`, `.pdf` or `.svg` path is given. `ax` is two Axes to draw on.
        """
        with drawing(path, ax, {}, (10, 4), panels=2) as (picture, axes):
            if self.series:
                _draw_series(axes, self._parts())
            else:
                _draw_leads(axes, self)
        return picture

    def _parts(self) -> list[Backtest]:
        return [
            part
            for each in self.series
            for part in ([each] if isinstance(each, Backtest) else each.leads)
        ] or [*self.leads]

    def _shown(self) -> dict[str, Any]:
        unused = ("leads", "name") if self.series else ("series", "skipped")
        return {
            name: value
            for name, value in super()._shown().items()
            if name not in unused
        }

    def _frames(self) -> dict[str, Tidy]:
        rows = [
            {"series": part.name, "horizon": part.horizon}
            | {
                key: part.recommended[key]
                for key in ("predictor", "context", "error", "interval", "coverage")
            }
            | {
                "best_naive": part.best_naive["predictor"],
                "naive_error": part.best_naive["error"],
            }
            | {
                "last_label_error": part.last_label_error,
                "beats_naive": part.beats_naive,
            }
            for part in self._parts()
        ]
        return {
            "results": rows,
            "predictions": dict(self.predictions.items()),
            "forecast": self.forecast,
        }

    def _table(self) -> str:
        rows: list[tuple[Any, ...]] = [
            (
                "Series",
                "Lead",
                "Recommended",
                "Error",
                "Best naive rule",
                "Its error",
                "Beaten",
                "Coverage",
                "Forecast for",
                "Forecast",
                "90% interval",
            )
        ]
        for part in self._parts():
            chosen, naive = part.recommended, part.best_naive
            errors = (
                title(chosen["predictor"], chosen["context"]),
                figure(chosen["error"]),
                naive["predictor"],
            )
            facts = (
                figure(naive["error"]),
                "yes" if part.beats_naive else "no",
                f"{part.coverage:.0%}",
            )
            forecast = (
                _forecast_cells(part.forecast[-1]) if part.forecast else ("", "", "")
            )
            rows.append((part.name, part.horizon, *errors, *facts, *forecast))
        shown = [
            bool(self.series or self.name),
            len({row[1] for row in rows}) > 2,
            *[True] * 6,
            *[bool(self.forecast)] * 3,
        ]
        table = table_text(
            [cell for cell, is_shown in zip(row, shown, strict=True) if is_shown]
            for row in rows
        )
        return "\n\n".join(
            [
                textwrap.fill(self.verdict, _WIDTH),
                table,
                _facts(_column_facts(self._parts())),
            ]
        )


def _column_facts(parts: Sequence[Backtest]) -> list[tuple[str, str]]:
    used = dict.fromkeys(name for part in parts for name in part.columns_used)
    by_reason: dict[str, list[str]] = {}
    for name, reason in dict.fromkeys(
        pair for part in parts for pair in part.columns_dropped.items()
    ):
        by_reason.setdefault(reason, []).append(name)
    dropped = (
        ("Left out", f"{listed(names, 40)}: {reason}")
        for reason, names in by_reason.items()
    )
    return [("Features", f"{len(used)}: {listed(used, 40)}"), *dropped]


def _facts(facts: Sequence[tuple[str, str]]) -> str:
    lines = (printable(f"{name:10}{text}") for name, text in facts if text)
    return "\n".join(
        textwrap.fill(line, _WIDTH, subsequent_indent=" " * 10, break_on_hyphens=False)
        for line in lines
    )


def _forecast_cells(row: dict[str, Any]) -> tuple[str, str, str]:
    """With enough decimals for two digits of the interval's width."""
    width, values = (
        row["upper"] - row["lower"],
        (row["prediction"], row["lower"], row["upper"]),
    )
    decimals = 2 - int(np.floor(np.log10(width))) if width > 0 else 99
    is_plain = decimals <= 8 and max(map(abs, values)) < 1e12
    value, lower, upper = (
        f"{each:,.{max(0, decimals)}f}" if is_plain else f"{each:.6g}"
        for each in values
    )
    return str(row["target_time"]), value, f"{lower} to {upper}"


def _forecast_text(forecast: Sequence[dict[str, Any]]) -> str:
    rows = [_forecast_cells(row) for row in forecast]
    if len(rows) > _MOST_FORECASTS:
        rows[_MOST_FORECASTS // 2 : -_MOST_FORECASTS // 2] = [("…", "", "")]
    return (
        table_text([("Forecast for", "Forecast", "90% interval"), *rows])
        if rows
        else ""
    )


def _length_curves(backtester: Backtester) -> dict[str, dict[int, float]]:
    """The second half's error on recent rows, by predictor and context length."""
    timeline = backtester.timeline
    lengths = np.unique(
        (backtester.length * 2.0 ** np.arange(-4, 2))
        .clip(2, timeline.fit_end)
        .astype(int)
    )
    candidates = [
        Candidate(*named, RECENT)
        for named in named_sources(["ridge", FITTED_BAYES]).items()
    ]
    curves: dict[str, dict[int, float]] = {
        candidate.name: {} for candidate in candidates
    }
    backtester.fit  # noqa: B018  (fitted once, for all lengths)
    with threaded(thread_count()) as threads:
        for length in lengths.tolist():
            for candidate, means, _ in backtester.changed(
                length=length, start=timeline.split
            ).run(candidates, threads.map):
                misses = (means[: len(timeline.y)] - timeline.y)[
                    timeline.split :
                ] * timeline.scale
                curves[candidate.name][length] = float(np.square(misses).mean())
    return curves


def _error_axis(panel: "Axes", which: str, errors: Sequence[float]) -> None:
    getattr(panel, f"set_{which}label")("mean squared error")
    if max(errors) > 5 * min(errors) > 0:
        log_axis(panel, which)


def _draw_errors(panel: "Axes", result: Backtest) -> None:
    for place, row in enumerate(result.results):
        colour = COLOURS[1] if row is result.recommended else COLOURS[0]
        panel.plot(row["interval"], [place, place], color=colour)
        panel.plot(row["error"], place, "o", color=colour)
    names = [literal(title(row["predictor"], row["context"])) for row in result.results]
    panel.set_yticks(range(len(names)), names)
    panel.set_ylim(len(names) - 0.5, -0.5)
    panel.axvline(result.best_naive["error"], color="grey", linestyle="--", linewidth=1)
    panel.set_title("Second half, with 95% intervals; the recommended first")
    _error_axis(panel, "x", [row["error"] for row in result.results])


def _draw_lengths(
    panel: "Axes", result: Backtest, curves: dict[str, dict[int, float]]
) -> None:
    for (name, curve), colour in zip(curves.items(), COLOURS[2:], strict=False):
        panel.plot(list(curve), list(curve.values()), "o-", color=colour, label=name)
    naive = result.best_naive
    panel.axhline(
        naive["error"],
        color="grey",
        linestyle="--",
        linewidth=1,
        label=naive["predictor"],
    )
    panel.plot(
        result.context_length,
        result.recommended["error"],
        "D",
        color=COLOURS[1],
        label="recommended",
    )
    panel.set_xscale("log")
    panel.set_xticks(lengths := list(curves["ridge"]), map(str, lengths))
    panel.set_xticks([], minor=True)
    panel.set(title="Recent contexts of other lengths", xlabel="context length")
    _error_axis(
        panel,
        "y",
        [result.recommended["error"], *curves["ridge"].values(), naive["error"]],
    )
    panel.legend(**_LEGEND)


def _draw_predictions(panel: "Axes", result: Backtest) -> None:
    timeline = result._backtester.timeline
    steps = timeline.times[timeline.split :]
    end = result.scored_rows + min(_STRETCH, len(steps) - result.scored_rows)
    rows = slice(np.searchsorted(steps, steps[result.scored_rows - 1] - _STRETCH), end)
    name = title(result.recommended["predictor"], result.recommended["context"])
    ahead = f", {counted(result.horizon, 'row')} ahead" if result.horizon else ""
    _draw_path(
        panel,
        result.predictions.iloc[rows],
        np.flatnonzero(np.diff(steps[rows]) > 1) + 1,
    )
    panel.set(
        title=literal(f"The last predictions of {name}{ahead}"),
        ylabel=literal(result.target),
    )


def _draw_path(panel: "Axes", shown: pd.DataFrame, gaps: np.ndarray) -> None:
    """No line crosses the gaps, which lie before these rows."""
    from matplotlib.dates import ConciseDateFormatter

    stamps = shown["target_time"]
    times = (
        stamps.dt.tz_localize(None) if stamps.dtype.kind == "M" else stamps
    ).to_numpy()
    times = np.insert(times, gaps, times[gaps])
    names = ("truth", "prediction", "lower", "upper")
    truth, prediction, lower, upper = (
        np.insert(shown[name].to_numpy(), gaps, np.nan) for name in names
    )
    panel.fill_between(
        times,
        lower,
        upper,
        color=COLOURS[1],
        alpha=0.2,
        linewidth=0,
        label="90% interval",
    )
    panel.plot(
        times, truth, ".-", color="black", linewidth=0.8, markersize=3, label="truth"
    )
    panel.plot(times, prediction, color=COLOURS[1], linewidth=1.2, label="prediction")
    if times.dtype.kind == "M":
        panel.xaxis.set_major_formatter(
            ConciseDateFormatter(panel.xaxis.get_major_locator())
        )
    panel.set_xlabel("time")
    panel.legend(ncols=3, **_LEGEND)


def _draw_leads(panels: Sequence["Axes"], result: Backtests) -> None:
    leads, first = [each.horizon for each in result.leads], result.leads[0]
    errors, naive = (
        [getattr(each, row)["error"] for each in result.leads]
        for row in ("recommended", "best_naive")
    )
    lower, upper = zip(
        *(each.recommended["interval"] for each in result.leads), strict=True
    )
    panels[0].fill_between(
        leads, lower, upper, color=COLOURS[1], alpha=0.2, linewidth=0
    )
    panels[0].plot(leads, errors, ".-", color=COLOURS[1], label="recommended")
    panels[0].plot(leads, naive, "--", color="grey", label="best naive rule")
    panels[0].set(title="Second half, with 95% intervals", xlabel="lead, in rows")
    _error_axis(panels[0], "y", errors + naive)
    panels[0].legend(**_LEGEND)
    past = first.predictions[: first.scored_rows].tail(3 * leads[-1])[
        ["target_time", "truth"]
    ]
    path = [each.predictions[each.scored_rows :] for each in result.leads]
    _draw_path(panels[1], pd.concat([past, *path]), np.array([], int))
    panels[1].set(title="The forecast from the last row", ylabel=literal(first.target))


def _draw_series(panels: Sequence["Axes"], parts: Sequence[Backtest]) -> None:
    for beaten, colour, label in (
        (True, COLOURS[1], "beyond chance"),
        (False, COLOURS[0], "within chance, or worse"),
    ):
        alike = [part for part in parts if part.beats_naive == beaten]
        errors = [
            [getattr(part, row)["error"] for part in alike]
            for row in ("best_naive", "recommended")
        ]
        panels[0].plot(*errors, "o", color=colour, markersize=4, label=label)
    both = [
        row["error"] for part in parts for row in (part.best_naive, part.recommended)
    ]
    panels[0].plot(
        *[[min(both), max(both)]] * 2,
        color="grey",
        linestyle="--",
        linewidth=1,
        label="equal",
    )
    for which in "xy":
        _error_axis(panels[0], which, both)
    panels[0].set(
        title="Mean squared errors", xlabel="best naive rule", ylabel="recommended"
    )
    panels[0].legend(**_LEGEND)
    percents = [100 * part.coverage for part in parts]
    panels[1].hist(
        percents,
        np.arange(int(min(70, *percents)) - 0.5, 101).tolist(),
        color=COLOURS[0],
    )
    panels[1].locator_params("y", integer=True)
    panels[1].axvline(90, color="grey", linestyle="--", linewidth=1)
    panels[1].set(
        title="Coverage of the 90% intervals",
        xlabel="percent of labels",
        ylabel="backtests",
    )

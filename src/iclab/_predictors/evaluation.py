"""This module holds the result of `iclab.evaluate`, with its tables and its plot."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from iclab._predictors.calibration import Calibration, draw_calibration
from iclab._predictors.component_plot import draw_components, mark_ideal
from iclab._predictors.reports import ScoredResult, curve_keys
from iclab._predictors.scores import ACCURACY, SQUARED_ERROR, Score, score_named
from iclab._support.errors import InputError
from iclab._support.files import PathLike, export_table
from iclab._support.plotting import Look, drawing, literal
from iclab._support.records import Tidy
from iclab._support.wording import table_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANEL_INCHES = (6.4, 4.2)
_SQUARE_INCHES = (4.8, 4.6)
_BAND_STDERRS = 2

_NEEDS_UNCERTAINTY = (
    "it needs a predictor with a positive variance for real labels, or with a "
    "probability for labels of ±1, such as bayes, logistic or a model that was trained "
    "with --loss log"
)

# The axis ends at this multiple of a typical error, so that a peak, such as that of
# least squares at d tokens, does not flatten the rest of a curve.
_AXIS_HEADROOM = 2.5


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Evaluation(ScoredResult):
    """This class holds what `evaluate` found.

    What was not asked for is None, and is left out of tables and JSON. Beside the
    attributes below, a result has `median_error` and `median_stderr`, which are those
    of the median squared error. For labels of ±1 it has `accuracy`. If the predictor
    says how sure it is, it has `log_loss` in nats, and for real labels the `coverage`
    of its 90% intervals. Each of those has a standard error, such as `log_loss_stderr`.
    The manual's reference on scoring lists their keys by position and against a rival.

    `to_frame` gives the "positions" or else the "components" if there are any, and
    otherwise the "summary". It may also have the "calibration", and with
    `keep_predictions` the "predictions".

    Attributes:
        icl_error: The mean squared error on the test prompts.
        icl_stderr: Its standard error over those prompts. Like all the others, it is
            None for a single prompt.
        versus_error: The error of `versus` on the same prompts.
        versus_stderr: Its standard error.
        difference: `icl_error − versus_error`.
        difference_stderr: The standard error of that paired difference.
        prediction_gap: The mean squared gap between the two predictions.
        prediction_gap_stderr: Its standard error.
        idg_error: With `in_distribution`, the error on new training prompts, with
            tasks from the pool.
        idg_stderr: Its standard error.
        idg_versus_error: The error of `versus` on those prompts.
        idg_versus_stderr: Its standard error.
        idg_prediction_gap: The gap to `versus` on those prompts.
        idg_prediction_gap_stderr: Its standard error.
        position_errors: With `by_position`, the error after j = 0 … ℓ context tokens.
            It is NaN where a predictor refuses so short a context.
        position_stderrs: Their standard errors.
        versus_position_errors: The errors of `versus` at those positions.
        versus_position_stderrs: Their standard errors.
        components: With `by_component`, a dictionary for each component of the test. It
            has the mixed keys, the `weight`, the number of `prompts` that drew it, and
            the scores on those, from `icl_error` to `prediction_gap_stderr`.
        unanswered: How many of a language model's answers were no number, and were
            scored as 0.
        versus_unanswered: The same count for `versus`.
        test_prompts: How many prompts were scored.
        test_queries: How many queries each prompt was asked, if it was several.
        from_position: With that option, the first position that the scores average.
    """

    icl_error: float
    icl_stderr: float | None
    versus_error: float | None = None
    versus_stderr: float | None = None
    difference: float | None = None
    difference_stderr: float | None = None
    prediction_gap: float | None = None
    prediction_gap_stderr: float | None = None
    idg_error: float | None = None
    idg_stderr: float | None = None
    idg_versus_error: float | None = None
    idg_versus_stderr: float | None = None
    idg_prediction_gap: float | None = None
    idg_prediction_gap_stderr: float | None = None
    position_errors: np.ndarray | None = None
    position_stderrs: np.ndarray | None = None
    versus_position_errors: np.ndarray | None = None
    versus_position_stderrs: np.ndarray | None = None
    unanswered: int | None = None
    versus_unanswered: int | None = None
    test_prompts: int
    test_queries: int | None = None
    from_position: int | None = None
    # These are the calibrations of the predictor and of `versus`, where they have one.
    _calibrations: tuple[Calibration | None, ...] = field(default=(), repr=False)
    _predictions: dict[str, np.ndarray] | None = field(default=None, repr=False)
    # These are the names of the predictor and of `versus`, for a legend.
    _labels: tuple[str, ...] = field(default=(), repr=False)
    # These keys were asked for, so they are shown even if their value is None.
    _asked: frozenset[str] = field(default=frozenset(), repr=False)

    def _shown(self) -> dict[str, Any]:
        return {
            key: value
            for key, value in super()._shown().items()
            if value is not None or key in self._asked
        }

    def _summary(self) -> dict[str, Any]:
        """Return what is shown, without the components and the curves by position."""
        curves = curve_keys()
        summary = super()._summary()
        return {key: value for key, value in summary.items() if key not in curves}

    def _curves(self) -> dict[str, np.ndarray]:
        """Return the arrays that have one entry for each position, by their keys."""
        curves = {key: getattr(self, key) for key in curve_keys()}
        return {key: curve for key, curve in curves.items() if curve is not None}

    def _frames(self) -> dict[str, Tidy]:
        frames: dict[str, Tidy] = {}
        if self.position_errors is not None:
            positions = np.arange(len(self.position_errors))
            frames["positions"] = {"position": positions, **self._curves()}
        if self.components is not None:
            frames["components"] = self.components
        frames["summary"] = [{**self._summary(), "warnings": list(self.warnings)}]
        if self._named_calibrations():
            frames["calibration"] = self._calibration_rows()
        if self._predictions is not None:
            frames["predictions"] = self._predictions
        return frames

    def _named_calibrations(self) -> list[tuple[str, Calibration]]:
        pairs = zip(self._labels, self._calibrations, strict=False)
        return [(label, curve) for label, curve in pairs if curve is not None]

    def _calibration_rows(self) -> list[dict[str, Any]]:
        names = ("stated", "observed", "stderr")
        rows = []
        for label, curve in self._named_calibrations():
            for point in zip(curve.stated, curve.observed, curve.stderr, strict=True):
                rows.append(
                    {"predictor": label, **dict(zip(names, point, strict=True))}
                )
        return rows

    def _table(self) -> str:
        summary = super()._table()
        if self.position_errors is None:
            return summary
        curves = self._curves()
        positions = range(len(self.position_errors))
        rows = zip(positions, *curves.values(), strict=True)
        by_position = table_text([("position", *curves), *rows])
        return f"{summary}\n\n{by_position}"

    def save_predictions(self, path: PathLike) -> None:
        """Write the kept predictions to a `.csv` or `.parquet` file.

        The file has a row for each test prompt, or for each of its positions.
        """
        if self._predictions is None:
            raise InputError(
                "the predictions were not kept: evaluate with keep_predictions=True"
            )
        export_table(self.to_frame("predictions"), path)

    def plot(
        self,
        path: PathLike | None = None,
        *,
        y: str = "icl_error",
        ax: "Axes | Sequence[Axes] | None" = None,
        **look: Unpack[Look],
    ) -> "Figure":
        """Draw a score by position or by component, with two standard errors.

        `y` is the score: "icl_error", "log_loss", "coverage" or "accuracy". A result
        with both positions and components gets a panel for each. The figure is saved
        if `path` is given. `ax` is a Matplotlib panel to draw in, or one for each.
        `title`, `xlabel`, `yscale`, `ylim` and the like set its look.
        """
        score = score_named(y)
        parts = [self.position_errors, self.components]
        n_panels = sum(part is not None for part in parts)
        if not n_panels:
            raise InputError(
                "there is no curve to draw: evaluate with --by-position "
                "(by_position=True) or --by-component (by_component=True)"
            )
        self._check_has(score)
        width, height = _PANEL_INCHES
        inches = (n_panels * width, height)
        with drawing(path, ax, look, inches, n_panels) as (figure, panels):
            if self.position_errors is not None:
                self._draw_positions(panels[0], score, look, is_own_panel=ax is None)
            if self.components is not None:
                draw_components(panels[-1], self.components, self._labels, look, score)
        return figure

    def plot_calibration(
        self,
        path: PathLike | None = None,
        *,
        ax: "Axes | None" = None,
        **look: Unpack[Look],
    ) -> "Figure":
        """Draw how often the predictor's stated probabilities come true.

        For real labels, the plot shows the share of labels that lie in the central
        interval of each probability. A curve below the diagonal means overconfidence.
        For labels of ±1, it shows the share of +1 at each predicted probability.
        The arguments are those of `plot`.
        """
        curves = self._named_calibrations()
        if not curves:
            raise InputError(f"there is no calibration to draw: {_NEEDS_UNCERTAINTY}")
        with drawing(path, ax, look, _SQUARE_INCHES, 1) as (figure, panels):
            draw_calibration(panels[0], curves)
        return figure

    def _check_has(self, score: Score) -> None:
        """Refuse to draw a score that has no value anywhere in this result."""
        values = [getattr(self, pair.mean) for pair in score.keys]
        for row in self.components or []:
            values += [row.get(pair.mean) for pair in score.keys]
        if any(np.isfinite(value).any() for value in values if value is not None):
            return
        need = _NEEDS_UNCERTAINTY
        if score == ACCURACY:
            need = "it needs labels of ±1, as with --task logistic"
        raise InputError(f"this result has no {score.noun} to draw: {need}")

    def _draw_positions(
        self, panel: "Axes", score: Score, look: Look, is_own_panel: bool
    ) -> None:
        curves = []
        pairs = (score.keys.positions, score.keys.versus_positions)
        for label, keys in zip(self._labels, pairs, strict=False):
            means = getattr(self, keys.mean)
            if means is not None:
                _draw_curve(panel, label, score, means, getattr(self, keys.stderr))
                curves.append(means)
        mark_ideal(panel, score)
        panel.set(xlabel="context tokens seen", ylabel=score.axis_label)
        panel.locator_params(axis="x", integer=True)
        if "yscale" not in look and score == SQUARED_ERROR:
            panel.set_ylim(bottom=0)
            if is_own_panel:
                _cut_off_peaks(panel, curves)
        if curves:
            panel.legend()


def _draw_curve(
    panel: "Axes",
    label: str,
    score: Score,
    means: np.ndarray,
    stderrs: np.ndarray | None,
) -> None:
    """Draw a score by position as a line, with a band if it has standard errors."""
    positions = np.arange(len(means))
    (line,) = panel.plot(positions, means, label=literal(label))
    if stderrs is None:
        return
    low = np.maximum(means - _BAND_STDERRS * stderrs, score.lowest)
    high = np.minimum(means + _BAND_STDERRS * stderrs, score.highest)
    colour = line.get_color()
    panel.fill_between(positions, low, high, color=colour, alpha=0.2, linewidth=0)


def _cut_off_peaks(panel: "Axes", curves: list[np.ndarray]) -> None:
    """Lower the top of the axis to a few times the typical error of the curves."""
    typical = max(max(errors[0], np.nanmedian(errors)) for errors in curves)
    if typical:
        top = panel.get_ylim()[1]
        panel.set_ylim(top=min(top, _AXIS_HEADROOM * typical))

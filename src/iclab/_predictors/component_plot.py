"""This module draws a score on each component of a mixture."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from iclab._predictors.reports import ComponentRow, component_keys
from iclab._predictors.scores import COVERAGE, NOMINAL_COVERAGE, SQUARED_ERROR, Score
from iclab._support.plotting import Look, literal, log_axis
from iclab._support.wording import cell_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BAR_STDERRS = 2
# Positive values get a logarithmic axis if the largest is this many times the least.
_WIDE_RATIO = 30
# Along the bottom, at most this many components are named.
_MOST_NAMES = 20
# Names with more characters than this in all are tilted, so that they do not collide.
_LEVEL_CHARACTERS = 60
# Two predictors' points on one named component lie this far apart.
_NUDGE = 0.12


def draw_components(
    panel: "Axes",
    components: Sequence[ComponentRow],
    labels: Sequence[str],
    look: Look | None = None,
    score: Score = SQUARED_ERROR,
) -> None:
    """Draw each component's score, with bars of two standard errors.

    `labels` names the predictor, and any rival. If one number tells the components
    apart, it is the axis. Otherwise each component has a place with its name. A scale
    that the caller's `look` sets is left to it.
    """
    if look is None:
        look = {}
    keys = component_keys(components)
    is_numeric = len(keys) == 1 and all(
        isinstance(row[keys[0]], int | float) for row in components
    )
    if is_numeric:
        components = sorted(components, key=lambda row: row[keys[0]])
        places = _column(components, keys[0])
    else:
        places = np.arange(len(components), dtype=float)
        _name_places(panel, components, keys)

    pairs = (score.keys.overall, score.keys.versus)[: len(labels)]
    for index, (label, pair) in enumerate(zip(labels, pairs, strict=True)):
        if all(row.get(pair.mean) is None for row in components):
            continue
        nudge = 0 if is_numeric else _NUDGE * (index - (len(labels) - 1) / 2)
        panel.errorbar(
            places + nudge,
            _column(components, pair.mean),
            _BAR_STDERRS * _column(components, pair.stderr),
            marker="os"[index],
            markersize=4,
            linestyle="-" if is_numeric else "none",
            elinewidth=1,
            capsize=2,
            label=literal(label),
        )
    mark_ideal(panel, score)
    if is_numeric and _is_wide(places) and "xscale" not in look:
        log_axis(panel, "x")
    errors = np.concatenate([_column(components, pair.mean) for pair in pairs])
    if "yscale" not in look and score == SQUARED_ERROR:
        if _is_wide(errors):
            log_axis(panel, "y")
        else:
            panel.set_ylim(bottom=0)
    panel.set(xlabel=literal(" / ".join(keys)), ylabel=score.axis_label)
    panel.legend()


def mark_ideal(panel: "Axes", score: Score) -> None:
    """Draw the line of a calibrated predictor, if the score is the coverage."""
    if score == COVERAGE:
        panel.axhline(NOMINAL_COVERAGE, color="grey", ls="--", label="calibrated")


def _column(components: Sequence[ComponentRow], key: str) -> np.ndarray:
    """Return one number of each component, with NaN for one that lacks it."""
    return np.array([row.get(key) for row in components], float)


def _is_wide(values: np.ndarray) -> bool:
    least = np.nanmin(values)
    return bool(least > 0 and np.nanmax(values) > _WIDE_RATIO * least)


def _name_places(
    panel: "Axes", components: Sequence[ComponentRow], keys: Sequence[str]
) -> None:
    """Write the components' settings along the bottom."""
    step = -(-len(components) // _MOST_NAMES)
    places = range(0, len(components), step)
    names = []
    for place in places:
        values = [cell_text(components[place][key]) for key in keys]
        names.append(literal(" / ".join(values)) if values else "all prompts")
    tilt: dict[str, Any] = {}
    if sum(map(len, names)) > _LEVEL_CHARACTERS:
        tilt = {"rotation": 35, "horizontalalignment": "right"}
    panel.set_xticks(places, names, **tilt)
    panel.set_xlim(-0.5, len(components) - 0.5)

"""The figure `pretrained` tests the effective length and the query gain on Chronos-2.

That model was never trained on these tasks.
"""

from typing import TYPE_CHECKING

from iclab._figures.colours import BASELINE, PROMPT_COLOURS
from iclab._figures.correlation import (
    CURVES,
    LENGTH,
    LENGTH_LABEL,
    both_queries,
    shorter_prompts,
)
from iclab._figures.drawing import (
    ERROR_BAR,
    LINE_WIDTH,
    Key,
    Style,
    error_line,
    error_points,
    legend,
    select,
)
from iclab._figures.recipe import Keywords, Recipe
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MODEL = "chronos:amazon/chronos-2"
_SETTINGS: Keywords = {"dim": 4, "context_length": 64, "kernel": "exponential:0"}
_MARKERS = {"independent": "o", "correlated": "s", "effective": "x"}
# Each panel sets this curve against that of the independent query.
_PANELS = {"Effective length": "effective", "Query gain": "correlated"}
# The two curves of a panel are moved this far along ξ, so that their bars stand apart.
_SHIFT = 0.06
_LABELS_ONLY: Style = {"color": BASELINE, "linestyle": "-.", "linewidth": LINE_WIDTH}


def _cells(quick: bool) -> list[Cell]:
    """Return cells for the model, and for a baseline that sees only labels."""
    lengths = [0, 4] if quick else [0, 1, 2, 4, 8]
    test_prompts = 40 if quick else 600
    return [
        *both_queries(_SETTINGS, lengths, [_MODEL], test_prompts=test_prompts),
        *shorter_prompts(_SETTINGS, lengths, [_MODEL], test_prompts=test_prompts),
        *both_queries(_SETTINGS, lengths, ["labels-only"], in_distribution=False),
    ]


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw a panel for each of the two laws."""
    of_model = select(table, method=_MODEL)
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (title, other) in zip(panels, _PANELS.items(), strict=True):
        for curve, shift in (("independent", -_SHIFT), (other, _SHIFT)):
            rows = select(of_model, curve=curve)
            rows = rows.assign(shifted=rows[LENGTH] + shift)
            error_points(axes, rows, "shifted", PROMPT_COLOURS[curve], _MARKERS[curve])
        axes.set(title=title, xlabel=LENGTH_LABEL)
    labels_only = select(table, method="labels-only", curve="correlated")
    error_line(panels[1], labels_only, LENGTH, _LABELS_ONLY)
    panels[0].set(ylabel="ICL error of Chronos-2", ylim=(0, None))

    key: Key = {
        label: {
            "color": PROMPT_COLOURS[curve],
            "marker": _MARKERS[curve],
            "linestyle": "",
        }
        for curve, label in CURVES.items()
    }
    key["labels-only, correlated query"] = _LABELS_ONLY
    test_prompts = of_model["test_prompts"].iloc[0]
    key[f"± 1 standard error, of {test_prompts:,} prompts"] = ERROR_BAR
    legend(figure, key, columns=3)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(8.4, 4.0))

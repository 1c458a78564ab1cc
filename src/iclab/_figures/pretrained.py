"""`pretrained`: the effective length and the query gain, on a model that was never trained on these tasks."""

from typing import TYPE_CHECKING, Any

import iclab
from iclab._figures.correlation import LENGTH, LENGTH_LABEL, both_queries, points
from iclab._figures.recipe import Recipe, grid, legend
from iclab._support.plotting import COLOURS
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MODEL = "chronos:amazon/chronos-2"
_SETTINGS: dict[str, Any] = {"dim": 4, "context_length": 64, "kernel": "exponential:0"}
_CURVES = {
    "independent": ("independent query", "o"),
    "correlated": ("correlated query", "s"),
    "effective": ("independent tokens at the effective length", "x"),
}
_LABELS_ONLY: dict[str, Any] = {"color": "black", "linestyle": "-.", "linewidth": 1.2}


def _cells(quick: bool) -> list[Cell]:
    lengths, count = ([0, 4], 40) if quick else ([0, 1, 2, 4, 8], 600)
    cells = both_queries(_SETTINGS, lengths, [_MODEL], test_prompts=count)
    for length in lengths:
        correlated = iclab.Experiment(**_SETTINGS).replace(
            kernel=f"exponential:{length}"
        )
        worth = iclab.theory(correlated, finite_size=False).effective_length
        shorter = _SETTINGS | {"context_length": round(worth or 1)}
        cells += grid(
            shorter,
            {},
            [_MODEL],
            {"curve": "effective", LENGTH: length},
            test_prompts=count,
        )
    return cells + both_queries(
        _SETTINGS, lengths, ["labels-only"], in_distribution=False
    )


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    model, blind = (table[table["method"] == name] for name in (_MODEL, "labels-only"))
    colours, panels = (
        dict(zip(_CURVES, COLOURS, strict=False)),
        figure.subplots(1, 2, sharey=True),
    )
    for axes, other, title in zip(
        panels,
        ("effective", "correlated"),
        ("Effective length", "Query gain"),
        strict=True,
    ):
        for curve, shift in (
            ("independent", -0.06),
            (other, 0.06),
        ):  # so that their bars stand apart
            rows = model[model["curve"] == curve]
            points(
                axes,
                rows.assign(at=rows[LENGTH] + shift),
                "at",
                colours[curve],
                _CURVES[curve][1],
            )
        axes.set(title=title, xlabel=LENGTH_LABEL)
    blind = blind[blind["curve"] == "correlated"]
    panels[1].plot(blind[LENGTH], blind["icl_error"], **_LABELS_ONLY)
    panels[0].set(ylabel="ICL error of Chronos-2", ylim=(0, None))
    entries = {
        label: {"color": colours[curve], "marker": marker, "linestyle": ""}
        for curve, (label, marker) in _CURVES.items()
    }
    bars = f"± 1 standard error, of {model['test_prompts'].iloc[0]:,} prompts"
    others = {
        "labels-only, correlated query": _LABELS_ONLY,
        bars: {"marker": "|", "ms": 9, "linestyle": ""},
    }
    legend(figure, entries | others, 3)


PRETRAINED = Recipe(_cells, _draw, (8.4, 4.0))

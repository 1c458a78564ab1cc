"""`effective-length` and `query-gain`: Figures 1 and 2 of the correlation paper."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import iclab
from iclab._figures.recipe import (
    THEORIES,
    THEORY_KEY,
    Recipe,
    band,
    grid,
    legend,
    swatch,
    theory_lines,
)
from iclab._support.plotting import COLOURS
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

LENGTH, LENGTH_LABEL = "kernel.length", "correlation length ξ"
_CURVES = {
    "independent": "independent query",
    "correlated": "correlated query",
    "effective": "independent tokens at the effective length",
}
_DEEP = "softmax-mlp, 4 layers"
_MODELS = ("simulate", "linear", "softmax", "softmax-mlp", _DEEP)
_BASELINES = {"labels-only": {"linestyle": "-."}, "bayes-ridge": {"linestyle": ":"}}
# What each layer becomes with unlimited pretraining.
_BEST = {"linear": "theory:best-descent:1", "softmax": "theory:paper-softmax"}
_UNLIMITED: dict[str, Any] = {"linestyle": (0, (5, 1, 1, 1, 1, 1)), "linewidth": 1.4}
_UNLIMITED_KEY = {"theory, in the limit of unlimited pretraining": _UNLIMITED}


class _Setup(NamedTuple):
    """The experiment, the correlation lengths, those at which networks are trained, and their options."""

    settings: dict[str, Any]
    lengths: list[int]
    trained: list[int]
    options: dict[str, Any]


def _setup(quick: bool) -> _Setup:
    settings = {"dim": 12 if quick else 32, "kernel": "exponential:0"}
    if quick:
        return _Setup(
            settings,
            [0, 2, 5],
            [0, 2, 5],
            {"select": "fresh", "steps": 2000, "seeds": 2},
        )
    return _Setup(
        settings, list(range(11)), [0, 1, 4, 10], {"select": "fresh", "seeds": 3}
    )


def both_queries(
    settings: dict[str, Any],
    lengths: Sequence[float],
    methods: list[str],
    **options: Any,
) -> list[Cell]:
    """The cells at each correlation length, with the query in the column `curve`."""
    cells = []
    for curve, length in product(("independent", "correlated"), lengths):
        query = (
            curve if length else "independent"
        )  # at ξ = 0 they are one experiment, and share a cell
        cells += grid(
            settings | {"query": query},
            {LENGTH: [length]},
            methods,
            {"curve": curve},
            **options,
        )
    return cells


def points(
    axes: Any, rows: "pd.DataFrame", x: str, colour: str, marker: str = "o"
) -> None:
    """With bars, since a band between so few would suggest a curve."""
    axes.errorbar(
        rows[x],
        rows["icl_error"],
        rows["icl_stderr"],
        fmt=marker,
        color=colour,
        capsize=4,
        ms=3.5,
    )


def _effective_length_cells(quick: bool) -> list[Cell]:
    settings, every, trained, options = _setup(quick)
    cells = []
    for lengths, methods in (
        (every, [*THEORIES, *_BEST.values(), "simulate"]),
        (trained, ["linear", "softmax-mlp"]),
    ):
        cells += both_queries(settings, lengths, methods, **options)
        for length in lengths:
            correlated = iclab.Experiment(**settings).replace(
                kernel=f"exponential:{length}"
            )
            worth = iclab.theory(correlated, finite_size=False).effective_length
            shorter = settings | {"context_length": round(worth or 1)}
            cells += grid(
                shorter, {}, methods, {"curve": "effective", LENGTH: length}, **options
            )
    return cells


def _draw_effective_length(figure: "Figure", table: "pd.DataFrame") -> None:
    titles = {
        "simulate": "Reduced linear attention",
        "linear": "Linear attention",
        "softmax-mlp": "Softmax + MLP",
    }
    panels = figure.subplots(1, 3, sharey=True)
    for (curve, colour), marker in zip(
        zip(_CURVES, COLOURS, strict=False), "oox", strict=True
    ):
        rows = table[table["curve"] == curve]
        theory_lines(panels[0], rows, LENGTH, colour)
        for axes, method in zip(panels[1:], _BEST.values(), strict=True):
            best = rows[rows["method"] == method]
            axes.plot(best[LENGTH], best["icl_error"], color=colour, **_UNLIMITED)
        for axes, (method, title) in zip(panels, titles.items(), strict=True):
            points(axes, rows[rows["method"] == method], LENGTH, colour, marker)
            axes.set(title=title, xlabel=LENGTH_LABEL)
    panels[0].set_ylabel("ICL error")
    entries = {
        label: swatch(colour)
        for label, colour in zip(_CURVES.values(), COLOURS, strict=False)
    }
    measured = {"measured, ± 1 standard error": {"marker": "o", "linestyle": ""}}
    legend(figure, entries | THEORY_KEY | _UNLIMITED_KEY | measured, 3)


def _query_gain_cells(quick: bool, deep: bool = False) -> list[Cell]:
    settings, every, trained, options = _setup(quick)
    cells = both_queries(settings, every, [*THEORIES, *_BEST.values(), "simulate"])
    cells += both_queries(
        settings, every, list(_BASELINES), test_prompts=2000 if quick else 10_000
    )
    cells += both_queries(settings, trained, list(_MODELS[1:-1]), **options)
    if deep:  # four layers cost a hundred times as much as one
        options |= {"layers": 4} | ({"steps": 1000, "seeds": 1} if quick else {})
        cells += both_queries(
            settings, [0, 5] if quick else [0, 5, 10], ["softmax-mlp"], **options
        )
    return cells


def _draw_query_gain(figure: "Figure", table: "pd.DataFrame") -> None:
    table = table.assign(method=table["method"].where(table["layers"] != 4, _DEEP))
    by_query = [
        table[table["curve"] == query].set_index(["method", LENGTH])
        for query in list(_CURVES)[:2]
    ]
    independent, correlated = by_query
    gain = independent.assign(
        icl_error=independent["icl_error"] - correlated["icl_error"],
        icl_stderr=np.hypot(independent["icl_stderr"], correlated["icl_stderr"]),
    )
    titles = (
        "Gain from a correlated query",
        "Error, independent query",
        "Error, correlated query",
    )
    looks = {
        name: {"color": colour, "marker": marker, "linestyle": ""}
        for name, colour, marker in zip(_MODELS, COLOURS, "osv^D", strict=False)
        if name in set(table["method"])
    }
    panels = figure.subplots(1, 3)
    panels[2].sharey(panels[1])
    for axes, rows, title in zip(
        panels,
        (gain.reset_index(), *(q.reset_index() for q in by_query)),
        titles,
        strict=True,
    ):
        theory_lines(axes, rows, LENGTH, COLOURS[0])
        for name, method in _BEST.items():
            best = rows[rows["method"] == method]
            axes.plot(
                best[LENGTH],
                best["icl_error"],
                color=looks[name]["color"],
                **_UNLIMITED,
            )
        for name, look in looks.items():
            points(
                axes,
                rows[rows["method"] == name],
                LENGTH,
                look["color"],
                look["marker"],
            )
        for name, style in _BASELINES.items():
            own = rows[rows["method"] == name]
            band(
                axes,
                own[LENGTH],
                own["icl_error"],
                own["icl_stderr"],
                "black",
                marker="",
                **style,
            )
        axes.set(title=title, xlabel=LENGTH_LABEL, ylabel="ICL error")
    panels[0].set_ylabel("ICL error saved")
    models = {
        "reduced model" if name == "simulate" else name: look
        for name, look in looks.items()
    }
    theories = {
        label: style | {"color": COLOURS[0]} for label, style in THEORY_KEY.items()
    }
    bars = {"± 1 standard error": {"marker": "|", "markersize": 9, "linestyle": ""}}
    legend(figure, theories | _UNLIMITED_KEY | models | _BASELINES | bars, 4)


EFFECTIVE_LENGTH = Recipe(_effective_length_cells, _draw_effective_length, (9.6, 3.9))
QUERY_GAIN = Recipe(_query_gain_cells, _draw_query_gain, (10.4, 4.2))
QUERY_GAIN_DEEP = QUERY_GAIN._replace(cells=partial(_query_gain_cells, deep=True))

"""The figure `calibration` asks whether correlated examples make a model overconfident.

One `gpt` is trained on the log loss with independent examples, and another with a
mixture of correlations. Both are tested as the tokens, or the tokens and the noise,
grow correlated.
"""

from typing import TYPE_CHECKING

from iclab._figures.colours import (
    BASELINE,
    BEST,
    MIXTURE,
    MODEL_COLOURS,
    PROMPT_COLOURS,
)
from iclab._figures.correlation import LENGTH, LENGTH_LABEL, effective_length
from iclab._figures.drawing import LINE_WIDTH, Key, band, legend, select
from iclab._figures.recipe import FRESH, Keywords, Recipe, causal_options, grid
from iclab._predictors.scores import NOMINAL_COVERAGE
from iclab._sweeps.cells import Cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_NOISE_VAR = 0.25
_WHITE = "exponential:0"
_TEST_LENGTHS = [0, 1, 2, 4, 8]
# In the second model's training, the tokens and the noise each draw one of these.
_TRAINED_LENGTHS = [0, 2, 8]

# These are the values of the column `correlated`, with the titles of their panels.
_PANELS = {
    "tokens": "Correlated tokens, independent noise",
    "both": "Correlated tokens and noise",
}
_SCORES = {"coverage": "coverage of 90% intervals", "log_loss": "log loss (nats)"}

# These are the values of the column `curve`, with their labels and their styles.
_LABELS = {
    "independent": "gpt, trained on independent examples",
    "mixture": "gpt, trained on correlated examples too",
    "training-bayes": "exact posterior that assumes independence",
    "bayes": "exact posterior that knows the correlation",
    "effective": "what the effective length predicts",
}
_STYLES: Key = {
    "independent": {"color": MODEL_COLOURS["gpt"], "marker": "o", "linestyle": "-"},
    "mixture": {"color": MIXTURE, "marker": "s", "linestyle": "-"},
    "training-bayes": {"color": BASELINE, "marker": "", "linestyle": "--"},
    "bayes": {"color": BEST, "marker": "", "linestyle": ":"},
    "effective": {
        "color": PROMPT_COLOURS["effective"],
        "marker": "x",
        "linestyle": "-.",
    },
}


def _cells(quick: bool) -> list[Cell]:
    """Return the cells of every curve, for both kinds of test."""
    sizes = {"dim": 2, "context_length": 12}
    if not quick:
        sizes = {"dim": 4, "context_length": 24}
    white = FRESH | sizes | {"noise_var": _NOISE_VAR}
    white |= {"kernel": _WHITE, "noise_kernel": _WHITE}
    mix = dict.fromkeys([LENGTH, f"noise_{LENGTH}"], _TRAINED_LENGTHS)
    trained_on = {"independent": white, "mixture": white | {"mix": mix}}
    training = causal_options(quick, steps=3000, width=32, layers=3, batch_size=32)
    scoring: Keywords = {"test_prompts": 1000 if quick else 30_000}
    scoring["in_distribution"] = False

    cells = []
    for correlated in _PANELS:
        for length in (0, 4) if quick else _TEST_LENGTHS:
            kernel = f"exponential:{length}"
            noise_kernel = kernel if correlated == "both" else _WHITE
            test = {"test_kernel": kernel, "test_noise_kernel": noise_kernel}
            place = {"correlated": correlated, LENGTH: length}
            for curve, settings in trained_on.items():
                tags = place | {"curve": curve}
                cells += grid(
                    settings | test, {}, ["gpt"], tags, loss="log", **training
                )
            for posterior in ("training-bayes", "bayes"):
                tags = place | {"curve": posterior}
                cells += grid(white | test, {}, [posterior], tags, **scoring)

            worth = effective_length(white | {"noise_kernel": noise_kernel}, length)
            shorter = white | {"context_length": worth}
            tags = place | {"curve": "effective"}
            cells += grid(shorter, {}, ["bayes"], tags, **scoring)
    return cells


def predicted_scores(shorter: "pd.DataFrame") -> "pd.DataFrame":
    """Return the scores of a model that takes correlated examples for independent ones.

    `shorter` has the exact posterior's scores at the effective length of each ξ. If
    that length told the whole story, the model would claim the variance of ξ = 0 and
    have the error of the shorter context. Its errors are taken to be Gaussian.
    """
    from scipy.stats import norm

    whole = select(shorter, **{LENGTH: 0}).iloc[0]
    excess = shorter["icl_error"].astype(float) / whole["icl_error"]
    half_width = norm.ppf((1 + NOMINAL_COVERAGE) / 2)
    return shorter.assign(
        coverage=2 * norm.cdf(half_width / excess**0.5) - 1,
        log_loss=whole["log_loss"] + (excess - 1) / 2,
        coverage_stderr=float("nan"),
        log_loss_stderr=float("nan"),
    )


def _draw(figure: "Figure", table: "pd.DataFrame") -> None:
    """Draw a row of panels for each score, and a column for each kind of test."""
    panels = figure.subplots(2, 2, sharex=True, sharey="row")
    for column, (correlated, title) in zip(panels.T, _PANELS.items(), strict=True):
        for curve, style in _STYLES.items():
            rows = select(table, correlated=correlated, curve=curve)
            if curve == "effective":
                rows = predicted_scores(rows)
            line = style | {"linewidth": LINE_WIDTH}
            for axes, score in zip(column, _SCORES, strict=True):
                band(axes, rows[LENGTH], rows[score], rows[f"{score}_stderr"], line)
        column[0].set_title(title)
        column[1].set(xlabel=f"{LENGTH_LABEL} of the test", xticks=rows[LENGTH])
    for axes, label in zip(panels[:, 0], _SCORES.values(), strict=True):
        axes.set_ylabel(label)
    legend(figure, {_LABELS[curve]: _STYLES[curve] for curve in _LABELS}, columns=2)


RECIPE = Recipe(cells=_cells, draw=_draw, inches=(8.6, 6.4), keeps_models=True)

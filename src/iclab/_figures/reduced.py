"""The figures of the reduced model and its theory.

`regimes` is Figure 3 of the correlation paper. `alignment-measures`, `spectral-power` and `task-diversity`
are those of the alignment paper. `double-descent` follows Lu et al. (2025), and `noise-correlation` is new.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

import iclab
from iclab import asymptotics
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import token_correlation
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
from iclab._support.plotting import COLOURS, log_axis
from iclab._support.records import mean_and_stderr
from iclab._sweeps.cells import Cell
from iclab._sweeps.methods import Method

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_TEST_PROMPTS = 1000  # for each repeat
_LIMIT = 0.25
_FAMILIES = {
    "exponential": "correlation length ξ",
    "powerlaw": "power γ of (1 + lag)$^{−γ}$",
}
_RISKS: dict[str, tuple[str, dict[str, Any]]] = {
    "lemma1": ("Lemma 1", {"color": COLOURS[0], "linestyle": "-", "marker": ""}),
    "lemma2": ("Lemma 2", {"color": COLOURS[1], "linestyle": "-", "marker": ""}),
    "icl": ("exact risk", {"color": "black", "linestyle": ":", "marker": ""}),
    "sampled": (
        "sampled test error",
        {"color": COLOURS[2], "linestyle": "", "marker": "o", "markersize": 3},
    ),
}


class _AllRisks(Method):
    """A simulation, with each fit also scored by both lemmas and on sampled prompts."""

    name = "simulate-lemmas"

    def run(self, experiment: Experiment, /, repeats: int = 20) -> dict[str, Any]:
        simulation = iclab.simulate(experiment, repeats=repeats)
        scores = {
            "lemma1": [
                asymptotics.lemma1(weights, experiment.test)
                for weights in simulation.weights
            ],
            "lemma2": [
                asymptotics.lemma2(weights, experiment.test)
                for weights in simulation.weights
            ],
            "sampled": [
                iclab.evaluate(
                    experiment, model, seed=repeat, test_prompts=_TEST_PROMPTS
                ).icl_error
                for repeat, model in enumerate(simulation.models)
            ],
        }
        result = simulation.to_dict() | {"concentration": _concentration(experiment)}
        for name, values in scores.items():
            result[f"{name}_error"], result[f"{name}_stderr"] = mean_and_stderr(values)
        return result


def _concentration(experiment: Experiment) -> float:
    return token_correlation(experiment.train).moments().concentration


_ALL_RISKS = _AllRisks()


def _regimes_cells(quick: bool) -> list[Cell]:
    cells, count = [], 10 if quick else 20
    for family in _FAMILIES:
        for dim in (16, 32) if quick else (16, 32, 64, 128):
            for value in np.geomspace(
                0.01, 50 * dim if family == "exponential" else 50, count
            ):
                parameter = float(f"{value:.6g}")
                settings = {
                    "dim": dim,
                    "alpha": 1,
                    "kappa": 0.5,
                    "query": "correlated",
                    "kernel": f"{family}:{parameter}",
                }
                methods: list[str | Method] = [_ALL_RISKS]
                if _concentration(Experiment.from_dict(settings)) <= _LIMIT:
                    methods += THEORIES
                tags = {"kernel": family, "dim": dim, "parameter": parameter}
                cells += grid(settings, {}, methods, tags, repeats=5 if quick else 20)
    return cells


def _draw_regimes(figure: "Figure", table: "pd.DataFrame") -> None:
    dims = table["dim"].unique()
    panels = figure.subplots(4, len(dims), sharey="row", height_ratios=[3, 1.1, 3, 1.1])
    for (family, label), errors, ratios in zip(
        _FAMILIES.items(), panels[::2], panels[1::2], strict=True
    ):
        for dim, above, below in zip(dims, errors, ratios, strict=True):
            rows = table[(table["kernel"] == family) & (table["dim"] == dim)]
            theory_lines(above, rows, "parameter", COLOURS[3])
            own = rows[rows["method"] == _ALL_RISKS.name]
            for name, (_, style) in _RISKS.items():
                look = {key: value for key, value in style.items() if key != "color"}
                band(
                    above,
                    own["parameter"],
                    own[f"{name}_error"],
                    own[f"{name}_stderr"],
                    style["color"],
                    **look,
                )
            below.sharex(above)
            below.plot(own["parameter"], own["concentration"], color="0.25")
            below.axhline(_LIMIT, color="0.6", linewidth=0.8)
            above.set(title=f"d = ℓ = {dim}", xscale="log", ylim=(0, 1.6))
            above.tick_params(labelbottom=False)
            below.set(xlabel=label, ylim=(0, 1.05), yticks=[_LIMIT, 1])
        errors[0].set_ylabel("ICL error")
        ratios[0].set_ylabel("concentration")
    theories = {
        f"{name}, where concentration ≤ {_LIMIT}": style | {"color": COLOURS[3]}
        for name, style in THEORY_KEY.items()
    }
    legend(figure, dict(_RISKS.values()) | theories, 3)


REGIMES = Recipe(_regimes_cells, _draw_regimes, (10.4, 7.6))


_MEASURES = {
    "alignment_error": "$e_\\mathrm{align}$",
    "inverse_trace": "tr[C′C$^{-1}$]",
    "inverse_cka": "1/CKA",
}
_TEST_POWER = 0.9


class _TheoryAndMeasures(Method):
    name = "theory-measures"

    def run(self, experiment: Experiment) -> dict[str, Any]:
        measures = asymptotics.alignment(experiment)
        return (
            iclab.theory(experiment, finite_size=False).to_dict()
            | measures.to_dict()
            | {"inverse_cka": 1 / measures.cka}
        )


_THEORY_AND_MEASURES = _TheoryAndMeasures()


def _measures_cells(quick: bool) -> list[Cell]:
    def panel(name: str, dim: int, method: str, **options: Any) -> list[Cell]:
        tests = [f"powerlaw:{power / 10}" for power in range(4, 15)] + [
            f"lowrank:{dim * n // 5}" for n in range(1, 6)
        ]
        vary = {
            "kappa": [0.2, 1, 10] if quick else [0.2, 0.5, 1, 2, 10],
            "test_task_cov": tests,
        }
        settings = {"dim": dim, "alpha": 2, "task_cov": f"powerlaw:{_TEST_POWER}"}
        return grid(
            settings, vary, [_THEORY_AND_MEASURES, method], {"panel": name}, **options
        )

    options = (
        {"seeds": 2, "steps": 2000, "test_prompts": 5000} if quick else {"seeds": 8}
    )
    return panel("A", 100, "theory") + panel(
        "B", 10 if quick else 20, "softmax-mlp", layers=2, select="fresh", **options
    )


def _draw_measures(figure: "Figure", table: "pd.DataFrame") -> None:
    panels, kappas = figure.subplots(2, 3, sharey="row"), table["kappa"].unique()
    for row, (panel, rows) in zip(panels, table.groupby("panel"), strict=True):
        by_method = {
            name: own.set_index(["kappa", "test_task_cov"])
            for name, own in rows.groupby("method")
        }
        measures = by_method[_THEORY_AND_MEASURES.name]
        errors = measures if panel == "A" else by_method["softmax-mlp"]
        for axes, (measure, label) in zip(row, _MEASURES.items(), strict=True):
            ranks = []
            for kappa, colour in zip(kappas, COLOURS, strict=False):
                x, own = measures.loc[kappa, measure], errors.loc[kappa]
                axes.errorbar(
                    x,
                    own["icl_error"],
                    own["icl_stderr"].fillna(0),
                    fmt="o",
                    color=colour,
                    markersize=3,
                    elinewidth=0.8,
                )
                if panel == "A":
                    axes.plot(
                        x,
                        by_method["theory"].loc[kappa, "icl_error"],
                        "+",
                        color=colour,
                        markeredgewidth=0.7,
                    )
                ranks.append(x.rank().corr(own["icl_error"].rank()))
            axes.set(xlabel=label, title=f"Spearman {np.mean(ranks):.2f}")
        source = "theory" if panel == "A" else "2-layer softmax + MLP"
        row[0].set_ylabel(f"{panel}: ICL error\n{source}, d = {rows['dim'].max():.0f}")
    entries = {
        f"κ = {kappa:g}": swatch(colour)
        for kappa, colour in zip(kappas, COLOURS, strict=False)
    }
    marks = {
        "A: asymptotic; B: ± 1 standard error": {"marker": "o", "linestyle": ""},
        "A: finite-size": {"marker": "+", "linestyle": ""},
    }
    legend(figure, entries | marks, 7)


def _power_cells(quick: bool) -> list[Cell]:
    step = 0.2 if quick else 0.1
    settings = {
        "dim": 100,
        "alpha": 1,
        "task_cov": "powerlaw:1",
        "test_task_cov": f"powerlaw:{_TEST_POWER}",
    }
    return grid(
        settings,
        {"kappa": f"0.1:2.2:{step}", "task_cov.power": f"0.5:2.9:{step}"},
        THEORIES,
    )


def _draw_power(figure: "Figure", table: "pd.DataFrame") -> None:
    panels = figure.subplots(1, 2, sharey=True)
    for axes, method, title in zip(panels, THEORIES, THEORY_KEY, strict=True):
        errors = table[table["method"] == method].pivot(
            index="kappa", columns="task_cov.power", values="icl_error"
        )
        saved = 100 * (1 - errors.div(errors[_TEST_POWER], axis=0))
        mesh = axes.pcolormesh(
            saved.columns, saved.index, saved, cmap="PuOr", vmin=-25, vmax=25
        )
        axes.axvline(_TEST_POWER, color="0.25", linestyle="--", linewidth=1)
        axes.plot(saved.idxmax(axis=1), saved.index, "k.")
        extremes = f"{saved.min(axis=None):+.0f}% to {saved.max(axis=None):+.0f}%"
        axes.set(
            title=f"{title.capitalize()}: {extremes}",
            xlabel="power q of the pretraining spectrum",
        )
        axes.grid(visible=False)
    panels[0].set_ylabel("task diversity κ")
    figure.colorbar(mesh, ax=panels, label="ICL error saved against q = p (%)")
    matched = f"pretraining matches the test, q = p = {_TEST_POWER}"
    legend(
        figure,
        {
            matched: {"linestyle": "--"},
            "best q": {"marker": ".", "linestyle": "", "color": "k"},
        },
        2,
    )


def _diversity_cells(quick: bool) -> list[Cell]:
    dim, directions = (
        (40, (1, 26, 33, 36, 40)) if quick else (120, (1, 79, 99, 109, 120))
    )
    settings = {"dim": dim, "alpha": 2, "task_cov": "linear"}
    tests = {
        "test_task_cov": ["linear", *(f"spike:{direction}" for direction in directions)]
    }
    simulated = tests | {"kappa": "0.1,0.2,0.3:2.1:0.2"}
    cells = grid(
        settings, simulated, ["simulate"], ridge=1e-6, repeats=10 if quick else 30
    )
    return cells + grid(
        settings, tests | {"kappa": "0.1:2.1:0.05"}, THEORIES, ridge=1e-6
    )


def _draw_diversity(figure: "Figure", table: "pd.DataFrame") -> None:
    axes, entries = figure.subplots(), {}
    for (test, rows), colour in zip(
        table.groupby("test_task_cov", sort=False), COLOURS, strict=False
    ):
        theory_lines(axes, rows, "kappa", colour)
        own = rows[rows["method"] == "simulate"]
        deviation = own["icl_stderr"] * np.sqrt(own["repeats"])
        axes.plot(own["kappa"], own["icl_error"], "o", color=colour)
        axes.fill_between(
            own["kappa"],
            own["icl_error"] - deviation,
            own["icl_error"] + deviation,
            color=colour,
            alpha=0.15,
            linewidth=0,
        )
        entries[
            "test on C itself"
            if test == "linear"
            else f"spike in direction {test.partition(':')[2]}"
        ] = swatch(colour)
    axes.set(
        xlabel="task diversity κ",
        ylabel="ICL error",
        title=f"C ∝ (d, d − 1, … 1), d = {table['dim'].max():.0f}",
    )
    legend(
        figure,
        entries
        | THEORY_KEY
        | {"simulation, ± 1 standard deviation": {"marker": "o", "linestyle": ""}},
        3,
    )


ALIGNMENT_MEASURES = Recipe(_measures_cells, _draw_measures, (9.6, 6.2))
SPECTRAL_POWER = Recipe(_power_cells, _draw_power, (9.0, 4.2))
TASK_DIVERSITY = Recipe(_diversity_cells, _draw_diversity, (7.0, 5.2))


_ALPHA, _NOISE_VAR = 8, 2  # of `noise-correlation`


def _descent_cells(quick: bool) -> list[Cell]:
    settings, alphas = (
        {"dim": 30 if quick else 100, "kappa": 0.5},
        {"alpha": [1, 10, 100]},
    )
    simulated = alphas | {
        "tau": [0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1.1, 1.25, 1.5, 1.75, 2]
    }
    return grid(settings, simulated, ["simulate"], repeats=5) + grid(
        settings, alphas | {"tau": "0.2:2:0.02"}, THEORIES
    )


def _draw_descent(figure: "Figure", table: "pd.DataFrame") -> None:
    entries = {}
    for axes, kind in zip(figure.subplots(1, 2), ("icl", "idg"), strict=True):
        for (alpha, rows), colour in zip(table.groupby("alpha"), COLOURS, strict=False):
            theory_lines(axes, rows, "tau", colour, f"{kind}_error")
            own = rows[rows["method"] == "simulate"]
            axes.errorbar(
                own["tau"],
                own[f"{kind}_error"],
                own[f"{kind}_stderr"],
                fmt="o",
                color=colour,
                capsize=2,
            )
            entries[f"α = {alpha:g}"] = swatch(colour)
        axes.set(xlabel="training prompts τ = n/d²", ylabel=f"{kind.upper()} error")
        log_axis(axes, "y")
        axes.set_title(f"d = {table['dim'].max():.0f}, κ = 0.5")
    legend(
        figure,
        entries
        | THEORY_KEY
        | {"simulation, ± 1 standard error": {"marker": "o", "linestyle": ""}},
        6,
    )


DOUBLE_DESCENT = Recipe(_descent_cells, _draw_descent, (9.6, 4.0))


def _noise_cells(quick: bool) -> list[Cell]:
    dim, repeats = (16, 10) if quick else (48, 10)
    settings = {"dim": dim, "alpha": _ALPHA, "noise_var": _NOISE_VAR, "tau": 8}
    cells = []
    for methods, count in ((THEORIES, 19 if quick else 37), (["simulate"], 7)):
        for tokens in (0, 0.3, 0.6, 0.8):
            for noise in (np.linspace(-90, 90, count) / 100).tolist():
                kernels = {"kernel": f"ar1:{tokens}", "noise_kernel": f"ar1:{noise}"}
                tags = {
                    "curve": "correlated",
                    "token_correlation": tokens,
                    "noise_correlation": noise,
                }
                cells += grid(settings | kernels, {}, methods, tags, repeats=repeats)
    lengths = np.geomspace(1 / 8, 2, 13) * _ALPHA * dim
    vary = {"context_length": [round(length) for length in lengths]}
    return cells + grid(
        settings, vary, ["simulate"], {"curve": "white"}, repeats=repeats
    )


def equivalent_length(errors: "pd.Series", white: "pd.DataFrame") -> np.ndarray:
    """The length of the uncorrelated prompts that have each error; NaN beyond those in `white`."""
    white = white.sort_values("icl_error")
    return np.exp(
        np.interp(
            errors, white["icl_error"], np.log(white["context_length"]), np.nan, np.nan
        )
    )


def _draw_noise(figure: "Figure", table: "pd.DataFrame") -> None:
    lengths, errors = figure.subplots(1, 2)
    dim, entries = table["dim"].max(), {}
    length, white = _ALPHA * dim, table[table["curve"] == "white"]
    for (tokens, rows), colour in zip(
        table.groupby("token_correlation"), COLOURS, strict=False
    ):
        theory, own = (
            rows[rows["method"] == method] for method in ("asymptotic", "simulate")
        )
        lengths.plot(
            theory["noise_correlation"],
            theory["effective_length"] / length,
            "--",
            color=colour,
        )
        stderr = np.hypot(own["icl_stderr"], white["icl_stderr"].mean())
        short, middle, long = (
            equivalent_length(own["icl_error"] + side * stderr, white) / length
            for side in (1, 0, -1)
        )
        lengths.errorbar(
            own["noise_correlation"],
            middle,
            [middle - short, long - middle],
            fmt="o",
            color=colour,
        )
        theory_lines(errors, rows, "noise_correlation", colour)
        errors.errorbar(
            own["noise_correlation"],
            own["icl_error"],
            own["icl_stderr"],
            fmt="o",
            color=colour,
        )
        entries[f"tokens ar1:{tokens:g}" if tokens else "independent tokens"] = swatch(
            colour
        )
    lengths.set(ylabel="effective length / ℓ", title="What the context is worth")
    log_axis(lengths, "y")
    lengths.set_yticks([0.2, 0.3, 0.5, 0.7, 1, 1.4])
    errors.set(ylabel="ICL error", title=f"d = {dim}, ℓ = {length}, ρ = {_NOISE_VAR}")
    for axes in (lengths, errors):
        axes.set_xlabel("lag-1 correlation of the noise")
        axes.set_xticks(np.linspace(-0.9, 0.9, 7))
    simulated = {"simulation, ± 1 standard error": {"marker": "o", "linestyle": ""}}
    legend(figure, entries | THEORY_KEY | simulated, 4)


NOISE_CORRELATION = Recipe(_noise_cells, _draw_noise, (9.6, 4.2))

"""The figures of causal models.

`prompt-shifts` follows Garg et al. (2022), and `diversity-threshold` Raventós et al. (2023).
`task-drift` sets three architectures against the Bayes floor as the task changes along the prompt.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import iclab
from iclab._experiment.experiment import Experiment
from iclab._figures.recipe import FRESH, Recipe, band, causal_options, grid, legend
from iclab._predictors.resolve import names_baseline, resolve
from iclab._support.plotting import COLOURS, log_axis
from iclab._sweeps.cells import Cell
from iclab._sweeps.methods import FittedMethod

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_LOOKS: dict[str, dict[str, Any]] = {
    "gpt": {"colour": COLOURS[0], "linestyle": "-", "linewidth": 2},
    "least-squares": {"colour": COLOURS[1], "linestyle": "--"},
}
_SCALES = (1 / 3, 1 / 2, 1, 2, 3)
_SCALED = {"test_feature_cov": "Tokens scaled", "test_task_cov": "Tasks scaled"}


def _curves(axes: Any, rows: "pd.DataFrame") -> None:
    from matplotlib.ticker import MaxNLocator

    for method, own in rows.groupby("method", sort=False):
        band(
            axes,
            own["position"],
            own["position_errors"],
            own["position_stderrs"],
            marker="",
            **_LOOKS[method],
        )
    axes.set(
        xlabel="context tokens seen",
        xlim=(0, rows["position"].max() * 1.02),
        ylim=(-0.03, 1.35),
    )
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 4, 8]))


def _shift_cells(quick: bool) -> list[Cell]:
    (dim, length), methods = (3, 12) if quick else (8, 16), ["gpt", "least-squares"]
    settings = FRESH | {"dim": dim, "context_length": length, "noise_var": 0}
    options = causal_options(quick, steps=1500, test_prompts=2000) | {
        "by_position": True,
        "in_distribution": False,
    }
    shifts: dict[str, dict[str, Any]] = {
        "Skewed covariance": {"test_feature_cov": "powerlaw:2"},
        "Half of the dimensions": {"test_feature_cov": f"lowrank:{(dim + 1) // 2}"},
        "Noisy labels": {"test_noise_var": 0.05},
        "Context in one orthant": {"test_tokens": "orthant"},
        "Orthogonal query": {
            "test_query": "orthogonal",
            "test_context_length": dim - 1,
        },
        "Query from the context": {"test_query": "repeated"},
    }
    cells = grid(settings, {}, methods[:1], {"shift": "none"}, **options)
    for shift, test in shifts.items():
        cells += grid(settings | test, {}, methods, {"shift": shift}, **options)
    for key, shift in _SCALED.items():
        for scale in _SCALES:
            test = {} if scale == 1 else {key: f"isotropic@{scale**2:.6g}"}
            cells += grid(
                settings | test,
                {},
                methods,
                {"shift": shift, "scale": scale},
                **options,
            )
    return cells


def _draw_shifts(figure: "Figure", table: "pd.DataFrame") -> None:
    panels, plain = figure.subplots(2, 4), table[table["shift"] == "none"]
    panels[1, 3].sharey(panels[1, 2])
    shifts = table[table["shift"] != "none"].groupby("shift", sort=False)
    for axes, (shift, rows) in zip(panels.flat, shifts, strict=True):
        axes.set_title(shift)
        if shift not in _SCALED.values():
            axes.plot(
                plain["position"], plain["position_errors"], color="0.7", linewidth=1
            )
            _curves(axes, rows)
            continue
        length = rows["position"].max()
        for method, own in rows[rows["position"] == length].groupby(
            "method", sort=False
        ):
            errors, stderrs = (
                own[name] / own["scale"] ** 2
                for name in ("position_errors", "position_stderrs")
            )
            band(axes, own["scale"], errors, stderrs, **_LOOKS[method])
        log_axis(axes, "x")
        axes.set_xticks(_SCALES, ["1/3", "1/2", "1", "2", "3"])
        axes.minorticks_off()
        axes.set(xlabel=f"scale, at {length:.0f} tokens", ylabel="ICL error / scale²")
    for axes in panels[:, 0]:
        axes.set_ylabel(f"ICL error, d = {table['dim'].max()}")
    key = {
        name: {"color": look["colour"], "linestyle": look["linestyle"]}
        for name, look in _LOOKS.items()
    }
    legend(figure, key | {"gpt with no shift": {"color": "0.7", "linewidth": 1}}, 3)


PROMPT_SHIFTS = Recipe(_shift_cells, _draw_shifts, (10.4, 5.6), keeps_models=True)

_TASKS = {"idg": "tasks from the pool", "icl": "fresh tasks"}
_IDEALS = {"pool-posterior": COLOURS[1], "bayes-ridge": COLOURS[2]}


def _threshold_cells(quick: bool) -> list[Cell]:
    dim, length, powers = (
        (3, 5, (1, 4, 8)) if quick else (4, 7, (1, 2, 3, 4, 5, 6, 8, 10))
    )
    settings = FRESH | {"dim": dim, "context_length": length, "noise_var": 0.25 / 8}
    vary = {"n_tasks": [2**power for power in powers], "versus": list(_IDEALS)}
    return grid(
        settings, vary, ["gpt"], **causal_options(quick, steps=2000, width=32, layers=2)
    )


def _draw_threshold(figure: "Figure", table: "pd.DataFrame") -> None:
    panels = figure.subplots(2, 2, sharex=True, sharey="row")
    for (errors, gaps), (kind, title) in zip(panels.T, _TASKS.items(), strict=True):
        prefix = "idg_" if kind == "idg" else ""
        for ideal, colour in _IDEALS.items():
            rows = table[table["versus"] == ideal]
            counts, gap = rows["n_tasks"], f"{prefix}prediction_gap"
            errors.plot(counts, rows[f"{prefix}versus_error"], "--", color=colour)
            band(
                gaps,
                counts,
                rows[gap],
                rows[f"{gap}_stderr"],
                colour,
                linestyle="-",
                marker="s",
            )
        band(
            errors,
            counts,
            rows[f"{kind}_error"],
            rows[f"{kind}_stderr"],
            COLOURS[0],
            linestyle="-",
        )
        errors.set_title(f"On {title}, d = {table['dim'].max()}")
        gaps.set_xlabel("tasks in the pool k")
        gaps.set_xscale("log", base=2)
        gaps.set_xticks(counts, counts)
    for axes, label in zip(
        panels[:, 0], ("error", "squared gap of predictions"), strict=True
    ):
        axes.set(ylabel=label, ylim=(0, None))
    entries: dict[str, dict[str, Any]] = {"gpt": {"color": COLOURS[0], "marker": "o"}}
    entries |= {
        name: {"color": colour, "linestyle": "--"} for name, colour in _IDEALS.items()
    }
    entries |= {
        f"gpt to {name}": {"color": colour, "marker": "s"}
        for name, colour in _IDEALS.items()
    }
    legend(figure, entries, 5)


DIVERSITY_THRESHOLD = Recipe(
    _threshold_cells, _draw_threshold, (9.0, 6.0), keeps_models=True
)

_NUDGE, _NUDGED_PROMPTS = 0.05, 500
_LENGTH, _SHOWN = "task_drift.length", 8
_DRIFT_LOOKS: dict[str, tuple[str, dict[str, Any]]] = {
    "gpt": (COLOURS[0], {"marker": "o", "linestyle": "-"}),
    "delta": (COLOURS[2], {"marker": "s", "linestyle": "-"}),
    "softmax": (COLOURS[3], {"marker": "v", "linestyle": "-"}),
    "least-squares": (COLOURS[1], {"marker": "", "linestyle": "--"}),
    "bayes-ridge": ("black", {"marker": "", "linestyle": ":"}),
}


@dataclass(frozen=True)
class Influence(FittedMethod):
    """The error of a baseline or of a trained model, and the mean of |∂ŷ/∂y_j| for each context label j."""

    name: str
    training: tuple[tuple[str, Any], ...] = ()  # a model's options

    def fit(self, experiment: Experiment, folder: Path | None = None) -> Any:
        if names_baseline(self.name):
            return self.name
        return iclab.train(experiment, self.name, out=folder, **dict(self.training))

    def score(
        self, fitted: Any, experiment: Experiment, test_prompts: int = 10_000
    ) -> dict[str, Any]:
        is_trained = isinstance(fitted, iclab.Training)
        x, y, x_query = iclab.sample_prompts(
            experiment.test, min(test_prompts, _NUDGED_PROMPTS)
        )[:3]

        def influence(predictor: Any) -> np.ndarray:
            predict = resolve(predictor).rule(experiment, 0).predict
            nudged = np.array(
                [
                    predict(x, y + _NUDGE * label, x_query)
                    for label in np.eye(y.shape[1])
                ]
            )
            return np.abs(nudged - predict(x, y, x_query)).mean(axis=1) / _NUDGE

        found = np.array([*map(influence, fitted.models if is_trained else [fitted])])
        scored = (
            fitted
            if is_trained
            else iclab.evaluate(experiment, fitted, test_prompts=test_prompts)
        )
        spread = found.std(axis=0) / max(1, len(found) - 1) ** 0.5
        return scored.to_dict() | {
            "position_influence": found.mean(axis=0),
            "position_influence_stderr": spread,
        }


def _drift_cells(quick: bool) -> list[Cell]:
    dim, length, lengths = (
        (3, 12, [_SHOWN, 64]) if quick else (4, 32, [2, _SHOWN, 32, 128])
    )
    settings = FRESH | {
        "dim": dim,
        "context_length": length,
        "task_drift": "exponential:1",
    }
    vary, options = (
        {_LENGTH: lengths},
        causal_options(
            quick, steps=600, width=32, layers=2, batch_size=32, test_prompts=4000
        ),
    )
    count = options["test_prompts"]
    published = {
        "steps": 1000 if quick else 5000,
        "seeds": options["seeds"],
        "select": "fresh",
        "test_prompts": count,
    }
    models = {"gpt": options, "delta": options, "softmax": published}
    trained = [
        Influence(name, tuple(training.items())) for name, training in models.items()
    ]
    cells = grid(settings, vary, trained, test_prompts=count)
    finer = {
        _LENGTH: [
            2**power for power in range(8) if lengths[0] <= 2**power <= lengths[-1]
        ]
    }
    baselines = [Influence("least-squares"), Influence("bayes-ridge")]
    return cells + grid(settings, finer, baselines, test_prompts=count)


def _draw_drift(figure: "Figure", table: "pd.DataFrame") -> None:
    (errors, memory), length = figure.subplots(1, 2), table["position"].max() + 1
    for method, rows in table.groupby("method", sort=False):
        colour, look = _DRIFT_LOOKS[str(method)]
        cells, shown = rows[rows["position"] == 0], rows[rows[_LENGTH] == _SHOWN]
        band(
            errors,
            cells[_LENGTH],
            cells["icl_error"],
            cells["icl_stderr"],
            colour,
            **look,
        )
        band(
            memory,
            length - shown["position"],
            shown["position_influence"],
            shown["position_influence_stderr"],
            colour,
            **look,
        )
    errors.set_xscale("log", base=2)
    errors.set_xticks(ticks := sorted(table[_LENGTH].unique()), ticks)
    errors.set(
        xlabel="tokens over which the task persists, ξ",
        ylabel="ICL error",
        ylim=(0, None),
    )
    errors.set_title(f"d = {table['dim'].max()}, ℓ = {length:.0f}")
    memory.set(
        xlabel="age of a label, in tokens", ylabel="mean |∂ŷ/∂y|", ylim=(0, None)
    )
    memory.set_title(f"What each predictor remembers, at ξ = {_SHOWN}")
    legend(
        figure,
        {
            name: look | {"color": colour}
            for name, (colour, look) in _DRIFT_LOOKS.items()
        },
        5,
    )


TASK_DRIFT = Recipe(_drift_cells, _draw_drift, (9.6, 4.0), keeps_models=True)

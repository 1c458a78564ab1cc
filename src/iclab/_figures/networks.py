"""The figures of the table and mesa models, and of a network's raw dynamics.

`task-families` has the size of Garg et al. (2022). `table-correlation` asks whether the effective length
holds for a table. `plateaus` follows Zhang, Singh, Latham and Saxe (2025).
"""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import iclab
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import PromptDistribution, feature_covariance
from iclab._figures.recipe import FRESH, Recipe, band, grid, legend
from iclab._support.plotting import COLOURS
from iclab._sweeps.cells import Cell
from iclab._sweeps.methods import Method

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Family(NamedTuple):
    """`training` is that of its file in examples/published. `published` has Garg et al.'s errors."""

    title: str
    lengths: tuple[int, ...]
    model: str
    training: dict[str, Any]
    baselines: tuple[str, ...]
    published: dict[int, float]


FAMILIES = {
    "linear": Family(
        "Linear",
        (1, 5, 10, 15, 18, 20, 25, 40),
        "mesa",
        {"steps": 6000, "batch_size": 32, "optimizer": "adamw", "learning_rate": 0.01},
        ("least-squares", "nearest"),
        {20: 0.02, 40: 0.0006},
    ),
    "sparse:3": Family(
        "3-sparse linear",
        (1, 3, 5, 7, 10),
        "table",
        {"layers": 6, "steps": 2500, "batch_size": 32},
        ("least-squares", "lasso"),
        {5: 0.58, 10: 0.09},
    ),
    "relu-net:100": Family(
        "ReLU network",
        (1, 10, 25, 50, 100),
        "table",
        {"layers": 4, "steps": 3000, "batch_size": 8},
        ("gaussian-process", "nearest"),
        {100: 0.17},
    ),
    "tree:4": Family(
        "Tree of depth 4",
        (1, 10, 25, 50, 100),
        "table",
        {"layers": 3, "steps": 1500, "batch_size": 8},
        ("gaussian-process", "nearest"),
        {100: 0.12},
    ),
}
_LOOKS: dict[str, tuple[str, dict[str, Any]]] = {
    "mesa": (COLOURS[2], {"linestyle": "-", "marker": "s"}),
    "table": (COLOURS[0], {"linestyle": "-", "marker": "o"}),
    "least-squares": (COLOURS[1], {"linestyle": "--", "marker": ""}),
    "lasso": (COLOURS[4], {"linestyle": "--", "marker": ""}),
    "gaussian-process": ("0.3", {"linestyle": "-.", "marker": ""}),
    "nearest": (COLOURS[3], {"linestyle": ":", "marker": ""}),
}
_PUBLISHED: dict[str, Any] = {
    "color": "black",
    "marker": "*",
    "markersize": 10,
    "linestyle": "",
    "zorder": 3,
}
_QUICK = {"steps": 200, "seeds": 1, "test_prompts": 500}


def _family_cells(quick: bool) -> list[Cell]:
    cells = []
    for task, family in FAMILIES.items():
        dim, lengths = (4, (4, 12)) if quick else (20, family.lengths)
        settings = FRESH | {
            "dim": dim,
            "context_length": lengths[-1],
            "noise_var": 0,
            "task": task,
        }
        options = (
            family.training
            | {"seeds": 3, "select": "last", "test_prompts": 4000}
            | (_QUICK if quick else {})
        )
        vary, methods = (
            {"test_context_length": lengths},
            [family.model, *family.baselines],
        )
        cells += grid(
            settings, vary, methods, {"task": task}, **options, in_distribution=False
        )
    return cells


def _draw_families(figure: "Figure", table: "pd.DataFrame") -> None:
    panels = figure.subplots(1, len(FAMILIES), sharey=True)
    for axes, (task, family) in zip(panels, FAMILIES.items(), strict=True):
        for method, rows in table[table["task"] == task].groupby("method", sort=False):
            colour, look = _LOOKS[str(method).partition(":")[0]]
            band(
                axes,
                rows["test_context_length"],
                rows["icl_error"],
                rows["icl_stderr"],
                colour,
                **look,
            )
        if not table["quick"].any():
            axes.plot(*zip(*family.published.items(), strict=True), **_PUBLISHED)
        axes.set(
            title=f"{family.title}, d = {table['dim'].max()}",
            xlabel="context tokens",
            ylim=(-0.03, 1.35),
        )
    panels[0].set_ylabel("ICL error")
    key = {name: look | {"color": colour} for name, (colour, look) in _LOOKS.items()}
    legend(figure, key | {"published GPT": _PUBLISHED}, 7)


TASK_FAMILIES = Recipe(_family_cells, _draw_families, (10.4, 3.5), keeps_models=True)


def _correlation_cells(quick: bool) -> list[Cell]:
    dim, length, lengths = (3, 12, (0, 4)) if quick else (8, 32, (0, 2, 4, 8))
    options = {"layers": 3, "steps": 600, "seeds": 3, "select": "last"} | (
        _QUICK if quick else {}
    )
    methods, cells = ["table", "bayes-ridge"], []
    settings = FRESH | {"dim": dim, "context_length": length, "noise_var": 0.1}
    for xi in lengths:
        correlated: Any = settings | {
            "kernel": f"exponential:{xi}" if xi else "independent"
        }
        worth = round(
            iclab.theory(
                Experiment(**correlated | {"n_prompts": None})
            ).effective_length
            or 0
        )
        # A table serves every length, so the one of independent tokens is also each control.
        for context, described in (
            ("correlated", correlated),
            ("control", settings | {"test_context_length": worth}),
        ):
            cells += grid(
                described,
                {},
                methods,
                {"xi": xi, "context": context},
                **options,
                in_distribution=False,
            )
    return cells


def _draw_correlation(figure: "Figure", table: "pd.DataFrame") -> None:
    colours, styles = (
        {"table": COLOURS[0], "bayes-ridge": "0.3"},
        {"correlated": "-", "control": "--"},
    )
    axes = figure.subplots()
    for (method, context), rows in table.groupby(["method", "context"], sort=False):
        look = {
            "linestyle": styles[context],
            "marker": "o" if method == "table" else "",
        }
        band(
            axes,
            rows["xi"],
            rows["icl_error"],
            rows["icl_stderr"],
            colours[method],
            **look,
        )
    axes.set(xlabel="correlation length ξ", ylabel="ICL error", ylim=(0, None))
    axes.set_title(
        f"d = {table['dim'].max()}, ℓ = {table['context_length'].max()}, ρ = 0.1"
    )
    key: dict[str, dict[str, Any]] = {
        name: {"color": colour} for name, colour in colours.items()
    }
    legend(
        figure,
        key | {"independent tokens of the effective length": {"linestyle": "--"}},
        3,
    )


TABLE_CORRELATION = Recipe(
    _correlation_cells, _draw_correlation, (6.4, 4.0), keeps_models=True
)


def plateau_losses(prompts: PromptDistribution) -> np.ndarray:
    """After m directions: T − Σ_(i ≤ m) λ_i/(1 + (1 + T/λ_i)/ℓ). λ are the eigenvalues of Σ/d, with sum T."""
    values = np.sort(feature_covariance(prompts).eigenvalues)[::-1] / prompts.dim
    gains = values / (1 + (1 + values.sum() / values) / prompts.context_length)
    return values.sum() - np.append(0, gains.cumsum())


@dataclass(frozen=True)
class Descent(Method):
    """The loss of d heads of linear attention along plain gradient descent from a small start."""

    name: str  # of its keys and queries: "separate" ones of rank one, or "merged" into one matrix

    def run(
        self, experiment: Experiment, *, steps: int = 10_000, seed: int = 0
    ) -> dict[str, Any]:
        import equinox as eqx
        import jax.numpy as jnp

        class Heads(eqx.Module):
            values: Any
            factors: list[Any]

            def __init__(self, dim: int, key: Any, is_merged: bool) -> None:
                self.values = jnp.zeros((1, dim))
                self.factors = (
                    [jnp.zeros((dim, dim * dim))]
                    if is_merged
                    else [jnp.zeros((dim, dim))] * 2
                )

            def __call__(self, x: Any, y: Any, x_query: Any) -> Any:
                summary, (first, *rest) = y @ x / len(y), self.factors
                heads = (
                    (first @ summary) * (rest[0] @ x_query)
                    if rest
                    else first @ jnp.kron(summary, x_query)
                )
                return self.values @ heads

        raw = {
            "optimizer": "sgd",
            "warm_up": 0,
            "weight_decay": 0,
            "averaging": 1,
            "init_scale": 0.04,
        }
        options: Any = raw | {
            "learning_rate": 0.3,
            "batch_size": 256,
            "checkpoints": "log:80",
            "seeds": 1,
        }
        run = iclab.train(
            experiment,
            partial(Heads, is_merged=self.name == "merged"),
            steps=steps,
            seed=seed,
            **options,
        )
        return {
            "position_step": run.curve_steps[1:],
            "position_loss": run.training_losses[0, 1:],
            "icl_error": run.icl_error,
        }


_PLATEAUS = PromptDistribution(
    dim=4, context_length=31, noise_var=0, feature_cov="linear"
)
_KEYS = {"separate": COLOURS[0], "merged": COLOURS[1]}


def _plateau_cells(quick: bool) -> list[Cell]:
    vary = {"seed": range(1 if quick else 3)}
    return grid(
        FRESH | _PLATEAUS._given,
        vary,
        [*map(Descent, _KEYS)],
        steps=4000 if quick else 40_000,
    )


def _draw_plateaus(figure: "Figure", table: "pd.DataFrame") -> None:
    axes = figure.subplots()
    for level in (levels := plateau_losses(_PLATEAUS)):
        axes.axhline(level, color="0.5", linestyle="--", linewidth=0.8)
    for (method, _), rows in table[table["position_step"] >= 15].groupby(
        ["method", "seed"], sort=False
    ):
        axes.plot(
            rows["position_step"],
            rows["position_loss"],
            color=_KEYS[method],
            linewidth=1.2,
        )
    axes.set(
        xscale="log",
        xlabel="step",
        ylabel="training loss",
        ylim=(0, 1.25),
        title="d = 4, ℓ = 31",
    )
    axes.set_yticks([0, *levels], ["0", *(f"{level:.3g}" for level in levels)])
    key: dict[str, dict[str, Any]] = {
        f"{name} keys and queries": {"color": colour} for name, colour in _KEYS.items()
    }
    legend(figure, key | {"formula": {"color": "0.5", "linestyle": "--"}}, 3)


PLATEAUS = Recipe(_plateau_cells, _draw_plateaus, (6.4, 4.0))

"""Looking inside a model: its attention, the task that it acts on, and a linear layer's one matrix."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from iclab._experiment.experiment import Experiment, ExperimentResult
from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    task_covariance,
    token_correlation,
)
from iclab._experiment.sampler import Prompts
from iclab._experiment.scope import Scope
from iclab._predictors.resolve import resolve
from iclab._support.files import PathLike
from iclab._support.matrices import ridge_weights
from iclab._support.plotting import (
    Look,
    check_plot_path,
    drawing,
    literal,
    save_figure,
    styled_figure,
)
from iclab._support.records import Tidy
from iclab._training.architectures import (
    Architecture,
    LayeredArchitecture,
    StackArchitecture,
)
from iclab.models import _split_heads

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_OPTIMUM = Scope(
    "the optimal matrix",
    "the effective one alone",
    only={"query": lambda kind: kind == "independent"},
)
_LONGEST_MAP = 1024
_DEEP_BASELINES = ("gradient-descent", "best-descent", "gdpp")
_MAX_COLUMNS, _MAX_ROWS = 6, 8  # of the picture


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Inspection(ExperimentResult):
    """What `TrainedModel.inspect` found. Arrays have a first axis along `steps`.

    `to_frame()` has a row for each step and rule, and its part "layers" one for each layer and predictor.

    Attributes:
        model: The architecture, in words.
        step: The step of the model itself.
        cosines: The mean cosine of its implied task with that of each rule: "least-squares"; "ridge", the
            posterior mean under the prompts' C and ρ; and "gradient-descent", one step from 0.
        cosine_stderrs: Their standard errors over the prompts.
        layer_errors: Under "readout", the error of the model's own readout after each layer of each loop;
            then that of each predictor in `versus`. A module counts as one layer.
        layer_stderrs: Their standard errors over the prompts.
        steps: Those of the snapshots and of the model, in order.
        cosine_curves: `cosines` at each of them.
        implied_tasks: [step, prompt, d], the gradients of the predictions with respect to the queries.
        prompts: The prompts that were used.
        attention: By block, the first prompt's maps [step, head, ℓ + 1, ℓ + 1]. Empty for a module, and
            above 1,024 tokens.
        effective_matrices: [step, d, d]: the M of the term x_qᵀ M (d/ℓ) Xᵀy in the prediction of one
            linear layer. None for any other model.
        optimal_matrix: The best M for fresh training prompts. None unless they are the papers', with an
            independent query.
    """

    model: str
    step: int
    cosines: dict[str, float]
    cosine_stderrs: dict[str, float]
    layer_errors: dict[str, list[float]]
    layer_stderrs: dict[str, list[float]]
    steps: np.ndarray = field(repr=False)
    cosine_curves: dict[str, np.ndarray] = field(repr=False)
    implied_tasks: np.ndarray = field(repr=False)
    prompts: Prompts = field(repr=False)
    attention: dict[int, np.ndarray] = field(repr=False)
    effective_matrices: np.ndarray | None = field(repr=False)
    optimal_matrix: np.ndarray | None = field(repr=False)

    def _frames(self) -> dict[str, Tidy]:
        rows = [
            {"step": step, "rule": rule, "cosine": cosine}
            for rule, curve in self.cosine_curves.items()
            for step, cosine in zip(self.steps, curve, strict=True)
        ]
        layers = [
            {
                "layer": layer,
                "predictor": name,
                "error": error,
                "stderr": self.layer_stderrs[name][layer - 1],
            }
            for name, errors in self.layer_errors.items()
            for layer, error in enumerate(errors, 1)
        ]
        return {"cosines": rows, "layers": layers} | super()._frames()

    def plot(
        self,
        path: PathLike | None = None,
        *,
        ax: "Axes | None" = None,
        **look: Unpack[Look],
    ) -> "Figure":
        """Draw the cosines, the error by layer, and maps at up to six steps. `ax` takes the cosines."""
        return _draw(self, path, ax, look)


def inspected(
    experiment: Experiment,
    architecture: Architecture,
    stages: Mapping[int, np.ndarray],
    step: int,
    batch: Prompts,
    rivals: Sequence[Any],
    warnings: tuple[str, ...],
) -> Inspection:
    """`stages` has the weights at each step, and `batch` is drawn from the experiment's test."""
    from iclab._training import engine

    prompts, own = experiment.test, list(stages).index(step)
    if (
        isinstance(architecture, LayeredArchitecture)
        and prompts.context_length <= _LONGEST_MAP
    ):
        readouts = engine.labels_by_layer(architecture, stages[step], batch[:3])
        first = (batch.x[:1], batch.y[:1], batch.x_query[:1])
        maps = [
            engine.attention_maps(architecture, each, first) for each in stages.values()
        ]
    else:
        readouts, maps = (
            engine.labels(architecture, stages[step], batch[:3])[:, None],
            [{}],
        )
    predictions = {"readout": readouts} | dict(
        _by_depth(each, experiment, batch, readouts.shape[1]) for each in rivals
    )
    losses = {
        name: np.square(each - batch.y_query[:, None])
        for name, each in predictions.items()
    }
    tasks = np.array(
        [
            engine.query_gradients(architecture, each, batch[:3])
            for each in stages.values()
        ]
    )
    cosines = {
        rule: _cosines(tasks, theirs)
        for rule, theirs in _estimates(prompts, batch).items()
    }
    matrices = [effective_matrix(architecture, each) for each in stages.values()]
    return Inspection(
        experiment=experiment,
        model=architecture.in_words(),
        step=step,
        cosines={rule: float(each[own].mean()) for rule, each in cosines.items()},
        cosine_stderrs={
            rule: float(each[own].std(ddof=1)) / math.sqrt(len(batch.y))
            for rule, each in cosines.items()
        },
        layer_errors={name: each.mean(0).tolist() for name, each in losses.items()},
        layer_stderrs={
            name: (each.std(0, ddof=1) / math.sqrt(len(each))).tolist()
            for name, each in losses.items()
        },
        steps=np.array(list(stages)),
        cosine_curves={rule: each.mean(1) for rule, each in cosines.items()},
        implied_tasks=tasks,
        prompts=batch,
        attention={
            block: np.concatenate([each[block] for each in maps]) for block in maps[0]
        },
        effective_matrices=None if matrices[0] is None else np.array(matrices),
        optimal_matrix=None
        if matrices[0] is None
        else optimal_matrix(experiment.train),
        warnings=warnings,
    )


def _by_depth(
    rival: Any, experiment: Experiment, batch: Prompts, layers: int
) -> tuple[str, np.ndarray]:
    """Its label, and its predictions [prompt, layer]."""
    is_deep = isinstance(rival, str) and rival.strip().lower() in _DEEP_BASELINES
    named = (
        [resolve(f"{rival}:{depth}") for depth in range(1, layers + 1)]
        if is_deep
        else [resolve(rival)]
    )
    found = np.column_stack(
        [
            each.rule(experiment, 0)(*(part.copy() for part in batch[:3]))
            for each in named
        ]
    )
    return rival.strip().lower() if is_deep else named[0].label, np.broadcast_to(
        found, (len(found), layers)
    )


def _estimates(prompts: PromptDistribution, batch: Prompts) -> dict[str, np.ndarray]:
    """The tasks that the baselines `least-squares`, `bayes-ridge` and `one-step` act on, by their solver."""
    colour = task_covariance(prompts).colour
    return {
        "least-squares": ridge_weights(batch.x, batch.y, 0.0),
        "ridge": colour(ridge_weights(colour(batch.x), batch.y, prompts.noise_var)),
        "gradient-descent": (batch.y[:, None] @ batch.x)[:, 0],
    }


def _cosines(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """A vector of zeros has the cosine 0."""
    norms = np.linalg.norm(ours, axis=-1) * np.linalg.norm(theirs, axis=-1)
    return np.divide(
        np.vecdot(ours, theirs), norms, out=np.zeros_like(norms), where=norms > 0
    )


def effective_matrix(
    architecture: Architecture, weights: np.ndarray
) -> np.ndarray | None:
    """Each head predicts aᵀ G B h_q from the Gram matrix G, in which Xᵀy/ℓ is both a column and a row."""
    if not (isinstance(architecture, StackArchitecture) and architecture.reads_gram):
        return None
    if len(architecture.stack.blocks) * architecture.stack.loops > 1:
        return None
    named: dict[str, Any] = architecture.named(weights.astype(float))
    identity, heads = np.eye(architecture.width), architecture.heads[0]
    readout = (
        named["readout"] / math.sqrt(architecture.width)
        if "readout" in named
        else identity[-1]
    )
    queries, keys, values = (
        _split_heads(named[f"0.{name}"] @ named.get("embedding", identity), heads, 0)
        for name in "QKV"
    )
    a, b = (
        np.einsum("hs,hsc->hc", _split_heads(readout, heads, 0), values),
        keys.mT @ queries,
    )
    return (
        np.einsum("h,hji->ij", a[:, -1], b[:, :-1, :-1]) + b[:, -1, :-1].T @ a[:, :-1]
    ) / architecture.dim


def optimal_matrix(prompts: PromptDistribution) -> np.ndarray | None:
    """M = CΣ [(1 + k/ℓ) ΣCΣ + (k Tr CΣ + ρd)/ℓ Σ]⁻¹, with k = Tr K²/ℓ: the regression of w on (d/ℓ) Xᵀy.

    With C = K = I and ρ = 0 it is Theorem 4.1 of Zhang, Frei and Bartlett.
    """
    if not _OPTIMUM.covers(prompts):
        return None
    length, features = prompts.context_length, feature_covariance(prompts).matrix
    arrays = token_correlation(prompts).arrays()
    k = 1 if arrays.is_white else np.square(arrays.context()).sum() / length
    cross = task_covariance(prompts).matrix @ features
    spread = (k * np.trace(cross) + prompts.noise_var * prompts.dim) / length
    return cross @ np.linalg.pinv(
        (1 + k / length) * features @ cross + spread * features, hermitian=True
    )


def _draw(
    inside: Inspection, path: PathLike | None, ax: "Axes | None", look: Look
) -> "Figure":
    matrices, optimum = inside.effective_matrices, inside.optimal_matrix
    every_row = {} if matrices is None else {"effective matrix": matrices}
    for block, maps in inside.attention.items():
        every_row |= {
            f"block {block}, head {head}": maps[:, head]
            for head in range(maps.shape[1])
        }
    if ax is not None or not every_row:
        with drawing(path, ax, look, (6.4, 4.2)) as (figure, (axes,)):
            _draw_cosines(axes, inside)
        return figure
    if path is not None:
        check_plot_path(path)
    columns = np.unique(
        np.linspace(0, len(inside.steps) - 1, _MAX_COLUMNS).round().astype(int)
    )
    rows = list(every_row.items())[:_MAX_ROWS]
    across = len(columns) + (optimum is not None)
    # With one step, the matrices stand side by side instead.
    shape = (
        (len(rows), across) if across > 1 else (-(-len(rows) // 4), min(4, len(rows)))
    )
    with styled_figure(max(6.4, 1.6 * shape[1] + 1), 2.8 + 1.8 * shape[0]) as figure:
        above, below = figure.subfigures(
            2, height_ratios=[2.8, 1.8 * shape[0]], squeeze=False
        ).flat
        by_layer = sum(map(len, inside.layer_errors.values())) > 1
        left, *right = above.subplots(1, 1 + by_layer, squeeze=False).flat
        with drawing(None, left, look, (0, 0)) as (_, (axes,)):
            _draw_cosines(axes, inside)
        if by_layer:
            _draw_layers(right[0], inside)
        grid = below.subplots(*shape, squeeze=False).reshape(-1, across)
        for panel in grid.flat:
            panel.set_axis_off()
        for place, (name, by_step) in enumerate(rows):
            shown = {
                f"step {inside.steps[column]:,}": by_step[column] for column in columns
            }
            if place == 0 and optimum is not None:
                shown["optimum"] = optimum
            _draw_matrices(grid[place], name, shown, titled=place == 0 and across > 1)
        note = "A map shows what each token (row) takes from each (column); the query is last."
        if len(every_row) > _MAX_ROWS:
            note += f" The first {_MAX_ROWS} of {len(every_row)} rows."
        below.supxlabel(note, size=8)
        if path is not None:
            save_figure(figure, path)
    return figure


def _draw_cosines(axes: "Axes", inside: Inspection) -> None:
    from matplotlib import ticker

    if len(inside.steps) == 1:
        axes.bar_label(
            axes.barh(
                list(inside.cosine_curves),
                [curve[0] for curve in inside.cosine_curves.values()],
            ),
            fmt="%.3f",
            padding=3,
        )
        axes.set(
            xlabel="cosine with the implied task", xlim=(min(0, *axes.get_xlim()), 1.1)
        )
    else:
        for (rule, curve), style in zip(
            inside.cosine_curves.items(), ("o-", "x--", "^-"), strict=True
        ):
            axes.plot(inside.steps, curve, style, fillstyle="none", label=rule)
        axes.xaxis.set_major_locator(
            ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10])
        )
        axes.set(xlabel="step", ylabel="cosine with the implied task")
        axes.legend()
    axes.set_title(literal(inside.model))


def _draw_layers(axes: "Axes", inside: Inspection) -> None:
    for name, errors in inside.layer_errors.items():
        layers, style = (
            np.arange(1, len(errors) + 1),
            "o-" if name == "readout" else ".--",
        )
        axes.errorbar(
            layers, errors, inside.layer_stderrs[name], fmt=style, label=literal(name)
        )
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]
    axes.set(xlabel="layers passed", ylabel="ICL error", yscale="log")
    axes.legend()


def _draw_matrices(
    panels: Any, name: str, shown: dict[str, np.ndarray], titled: bool
) -> None:
    """On one scale of colours, which a few large entries do not set."""
    values = np.array(list(shown.values()))
    reach, signed = (
        np.quantile(np.abs(values[values != 0]), 0.99) if values.any() else 1,
        values.min() < 0,
    )
    for panel, (title, matrix) in zip(panels, shown.items(), strict=False):
        image = panel.imshow(
            matrix,
            cmap="RdBu_r" if signed else "Reds",
            vmin=-reach if signed else 0,
            vmax=reach,
        )
        panel.set_axis_on()
        panel.set(xticks=[], yticks=[], title=title if titled else "")
        panel.spines[:].set_visible(True)
    panels[0].set_ylabel(name)
    panel.figure.colorbar(image, cax=panel.inset_axes((1.05, 0, 0.06, 1)))

"""This module looks inside a model, as docs/inside.md describes.

It finds the attention maps, the task that the model acts on, the error after each
layer, and the one matrix that a linear layer amounts to.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from iclab._experiment.batches import Prompts
from iclab._experiment.experiment import Experiment, ExperimentResult, with_test
from iclab._experiment.prompts import (
    PromptDistribution,
    by_size,
    check_distribution,
    dims_of,
    feature_covariance,
    task_covariance,
    token_correlation,
)
from iclab._experiment.scope import Scope
from iclab._experiment.streams import draw_prompts
from iclab._predictors.resolve import PredictorLike, resolve
from iclab._predictors.scores import SQUARED_ERROR, Prediction
from iclab._support.errors import InputError
from iclab._support.files import PathLike
from iclab._support.plotting import Look
from iclab._support.records import Tidy
from iclab._support.ridge import ridge_weights
from iclab._training.architectures.base import (
    Architecture,
    LayeredArchitecture,
    require_jax,
)
from iclab._training.architectures.stacks import StackArchitecture
from iclab._training.fitted import FittedNetwork
from iclab._training.inputs import QueryBatch
from iclab._training.inspection_plot import draw_inspection
from iclab.models import _split_heads

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_OPTIMUM = Scope(
    "the optimal matrix",
    "the effective one alone",
    only={"query": lambda kind: kind == "independent"},
)
_LONGEST_MAP = 1024  # The maps of a longer context would take too much memory.
_BASELINES_WITH_DEPTH = ("gradient-descent", "best-descent", "gdpp")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Inspection(ExperimentResult):
    """This is what `TrainedModel.inspect` found, in the units of the prompts.

    Its arrays have a first axis along `steps`. `to_frame()` has a row for each step and
    rule, and its part "layers" has one for each layer and predictor.

    Attributes:
        model: The architecture, in words.
        step: The step of the model itself.
        cosines: The mean cosine of its implied task with that of each rule. The rules
            are "least-squares"; "ridge", the posterior mean under each prompt's own C
            and ρ, unless a random rotation hides C; and "gradient-descent", one step
            from 0.
        cosine_stderrs: Their standard errors over the prompts.
        layer_errors: Under "readout", the error of the model's own readout after each
            layer of each loop; then that of each predictor in `versus`. A module counts
            as one layer.
        layer_stderrs: Their standard errors over the prompts.
        steps: The steps of the snapshots and of the model, in order.
        cosine_curves: The cosines at each of those steps.
        implied_tasks: The gradient of each prediction in its query, in an array
            [step, prompt, d].
        prompts: The prompts that were used.
        attention: By block, the first prompt's maps [step, head, ℓ + 1, ℓ + 1]. It is
            empty for a module, and above 1,024 tokens.
        effective_matrices: For one linear layer, the M of the term x_qᵀ M (d/ℓ) Xᵀy in
            its prediction, in an array [step, d, d]. It is None for any other model.
        optimal_matrix: The best M for fresh training prompts. It is None unless they
            are the papers', with an independent query.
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
        cosines = []
        for rule, curve in self.cosine_curves.items():
            for step, cosine in zip(self.steps, curve, strict=True):
                cosines.append({"step": step, "rule": rule, "cosine": cosine})
        layers = []
        for name, errors in self.layer_errors.items():
            for index, error in enumerate(errors):
                row = {"layer": index + 1, "predictor": name, "error": error}
                layers.append(row | {"stderr": self.layer_stderrs[name][index]})
        return {"cosines": cosines, "layers": layers} | super()._frames()

    def plot(
        self,
        path: PathLike | None = None,
        *,
        ax: "Axes | None" = None,
        **look: Unpack[Look],
    ) -> "Figure":
        """Draw the cosines, the error by layer, and the maps at up to six steps.

        Given `ax`, it draws the cosines alone.
        """
        return draw_inspection(self, path, ax, look)


def inspect_network(
    fitted: FittedNetwork,
    prompts: PromptDistribution,
    rivals: Sequence[PredictorLike],
    n_prompts: int,
    seed: int,
) -> Inspection:
    """Look inside a network and its snapshots, on so many prompts."""
    check_inspectable(check_distribution(prompts))
    dim = prompts.dim
    architecture = fitted.architecture.with_loops(fitted.test_loops).for_dim(dim)
    check_distribution(prompts, architecture.dim)
    architecture.check_length(prompts.context_length, "the context length")
    if dims_of(fitted.experiment.train) == {dim}:
        experiment = with_test(fitted.experiment, prompts)
    else:
        experiment = Experiment(train=prompts)
    batch = draw_prompts(prompts, n_prompts, seed, "inspection")
    require_jax()

    weights_by_step = fitted.snapshots | {fitted.step: fitted.weights}
    steps = sorted(weights_by_step)
    history = [weights_by_step[step] for step in steps]
    return Inspection(
        experiment=experiment,
        model=architecture.in_words(),
        step=fitted.step,
        steps=np.array(steps),
        prompts=batch,
        attention=_first_prompts_maps(architecture, history, batch),
        **_layer_fields(architecture, fitted.weights, experiment, batch, rivals),
        **_task_fields(architecture, history, steps.index(fitted.step), prompts, batch),
        **_matrix_fields(architecture, history, experiment),
        warnings=fitted.warnings(),
    )


def check_inspectable(prompts: PromptDistribution) -> None:
    """Refuse prompts of several sizes, whose maps and tasks form no one array."""
    if len(by_size(prompts)) > 1:
        raise InputError(
            "a model is inspected on prompts of one size, and these mix several: "
            "leave out --plot-inside, or in Python give inspect prompts with one dim "
            "and one context_length"
        )


def _queries_of(batch: Prompts) -> QueryBatch:
    return QueryBatch(batch.x, batch.y, batch.x_query)


def _stderr(values: np.ndarray) -> np.ndarray:
    """Return the standard error of the mean along the first axis."""
    return values.std(axis=0, ddof=1) / math.sqrt(len(values))


# Layers


def _first_prompts_maps(
    architecture: Architecture, history: Sequence[np.ndarray], batch: Prompts
) -> dict[int, np.ndarray]:
    """Return each block's maps for each vector of weights, where they can be formed."""
    from iclab._training import predicting

    is_short = batch.y.shape[1] <= _LONGEST_MAP
    if not (isinstance(architecture, LayeredArchitecture) and is_short):
        return {}
    first = QueryBatch(batch.x[:1], batch.y[:1], batch.x_query[:1])
    by_step = [predicting.attention_maps(architecture, each, first) for each in history]
    maps = {}
    for block in by_step[0]:
        maps[block] = np.concatenate([at_step[block] for at_step in by_step])
    return maps


def _layer_fields(
    architecture: Architecture,
    weights: np.ndarray,
    experiment: Experiment,
    batch: Prompts,
    rivals: Sequence[PredictorLike],
) -> dict[str, Any]:
    """Return the errors after each layer, of the readout and of each rival."""
    from iclab._training import predicting

    queries = _queries_of(batch)
    if isinstance(architecture, LayeredArchitecture) and queries.length <= _LONGEST_MAP:
        readouts = predicting.labels_by_layer(architecture, weights, queries)
    else:
        readouts = predicting.labels(architecture, weights, queries)[:, None]
    predictions = {"readout": readouts}
    for rival in rivals:
        label, by_layer = _rival_by_layer(rival, experiment, batch, readouts.shape[1])
        predictions[label] = by_layer

    errors = {}
    stderrs = {}
    for name, by_layer in predictions.items():
        losses = SQUARED_ERROR(Prediction(by_layer), batch.y_query[:, None])
        errors[name] = losses.mean(axis=0).tolist()
        stderrs[name] = _stderr(losses).tolist()
    return {"layer_errors": errors, "layer_stderrs": stderrs}


def _rival_by_layer(
    rival: PredictorLike, experiment: Experiment, batch: Prompts, layers: int
) -> tuple[str, np.ndarray]:
    """Return a rival's label, and its predictions in an array [prompt, layer]."""

    def predictions_of(predictor: PredictorLike) -> np.ndarray:
        rule = resolve(predictor).rule(experiment, seed=0)
        return rule(batch.x.copy(), batch.y.copy(), batch.x_query.copy())

    name = rival.strip().lower() if isinstance(rival, str) else ""
    if name in _BASELINES_WITH_DEPTH:
        by_depth = [predictions_of(f"{name}:{depth + 1}") for depth in range(layers)]
        return name, np.column_stack(by_depth)
    return resolve(rival).label, np.column_stack([predictions_of(rival)] * layers)


# Implied tasks


def _task_fields(
    architecture: Architecture,
    history: Sequence[np.ndarray],
    own_place: int,
    prompts: PromptDistribution,
    batch: Prompts,
) -> dict[str, Any]:
    """Return the implied tasks and their cosines. The model is at `own_place`."""
    from iclab._training import predicting

    queries = _queries_of(batch)
    tasks = np.array(
        [predicting.query_gradients(architecture, each, queries) for each in history]
    )
    means = {}
    stderrs = {}
    curves = {}
    for rule, rule_tasks in _tasks_of_rules(prompts, batch).items():
        cosines = _cosines(tasks, rule_tasks)
        means[rule] = float(cosines[own_place].mean())
        stderrs[rule] = float(_stderr(cosines[own_place]))
        curves[rule] = cosines.mean(axis=1)
    return {
        "implied_tasks": tasks,
        "cosines": means,
        "cosine_stderrs": stderrs,
        "cosine_curves": curves,
    }


def _tasks_of_rules(
    prompts: PromptDistribution, batch: Prompts
) -> dict[str, np.ndarray]:
    """Return the tasks that `least-squares`, `bayes-ridge` and `one-step` act on."""
    tasks = {"least-squares": ridge_weights(batch.x, batch.y, 0.0)}
    if all(_has_known_prior(each.prompts) for each in prompts.components):
        tasks["ridge"] = _ridge_tasks(prompts, batch)
    tasks["gradient-descent"] = (batch.y[:, None] @ batch.x)[:, 0]
    return tasks


def _has_known_prior(prompts: PromptDistribution) -> bool:
    """Say whether C describes the tasks as a batch shows them, after any rotation."""
    if prompts.rotation == "none":
        return True
    prior = task_covariance(prompts).matrix
    return np.array_equal(prior, prior[0, 0] * np.eye(len(prior)))


def _ridge_tasks(prompts: PromptDistribution, batch: Prompts) -> np.ndarray:
    """Return the posterior mean of each task, under its own component's C and ρ."""
    tasks = np.empty(batch.x_query.shape)
    for index in np.unique(batch.component):
        component = prompts.components[index].prompts
        rows = batch.component == index
        colour = task_covariance(component).colour
        white = ridge_weights(colour(batch.x[rows]), batch.y[rows], component.noise_var)
        tasks[rows] = colour(white)
    return tasks


def _cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cosines along the last axis. A vector of zeros has the cosine 0."""
    norms = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    products = np.vecdot(first, second)
    return np.divide(products, norms, out=np.zeros_like(norms), where=norms > 0)


# The matrix of one linear layer


def _matrix_fields(
    architecture: Architecture, history: Sequence[np.ndarray], experiment: Experiment
) -> dict[str, Any]:
    if not isinstance(architecture, StackArchitecture) or not architecture.reads_gram:
        return {"effective_matrices": None, "optimal_matrix": None}
    if len(architecture.stack.blocks) * architecture.stack.loops > 1:
        return {"effective_matrices": None, "optimal_matrix": None}
    matrices = [effective_matrix(architecture, weights) for weights in history]
    return {
        "effective_matrices": np.array(matrices),
        "optimal_matrix": optimal_matrix(experiment.train),
    }


def effective_matrix(
    architecture: StackArchitecture, weights: np.ndarray
) -> np.ndarray:
    """Return the M of the term x_qᵀ M (d/ℓ) Xᵀy in one linear layer's prediction.

    Each head predicts aᵀ G B h_q from the Gram matrix G, where a is its readout of the
    values and B = KᵀQ. The vector Xᵀy/ℓ is both a column and a row of G, so it enters
    twice.
    """
    named = architecture.in_users_units(architecture.named(weights.astype(float)))
    heads = architecture.heads[0]
    embedding = np.eye(architecture.width)
    readout = embedding[-1]
    if "embedding" in named:
        embedding = named["embedding"]
        readout = named["readout"] / math.sqrt(architecture.width)

    queries = _split_heads(named["0.Q"] @ embedding, heads, 0)
    keys = _split_heads(named["0.K"] @ embedding, heads, 0)
    values = _split_heads(named["0.V"] @ embedding, heads, 0)
    a = np.einsum("hs,hsc->hc", _split_heads(readout, heads, 0), values)
    b = keys.mT @ queries
    as_row = np.einsum("h,hji->ij", a[:, -1], b[:, :-1, :-1])
    as_column = b[:, -1, :-1].T @ a[:, :-1]
    return (as_row + as_column) / architecture.dim


def optimal_matrix(prompts: PromptDistribution) -> np.ndarray | None:
    """Return the regression of the task w on (d/ℓ) Xᵀy, where its formula holds.

    It is M = CΣ [(1 + k/ℓ) ΣCΣ + (k Tr CΣ + ρd)/ℓ Σ]⁻¹, with k = Tr K²/ℓ. With
    C = K = I and ρ = 0, this is Theorem 4.1 of Zhang, Frei and Bartlett.
    """
    if not _OPTIMUM.covers(prompts):
        return None
    length = prompts.context_length
    features = feature_covariance(prompts).matrix
    kernel = token_correlation(prompts).arrays()
    k = 1 if kernel.is_white else np.square(kernel.context()).sum() / length
    cross = task_covariance(prompts).matrix @ features
    spread = (k * np.trace(cross) + prompts.noise_var * prompts.dim) / length
    second_moment = (1 + k / length) * features @ cross + spread * features
    return cross @ np.linalg.pinv(second_moment, hermitian=True)

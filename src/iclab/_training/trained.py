"""A trained network as a predictor."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from iclab._experiment.experiment import Experiment, with_test
from iclab._experiment.prompts import PromptDistribution, check_distribution
from iclab._experiment.streams import draw_prompts
from iclab._predictors.base import FittedModel, Provenance, check_batch
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.files import PathLike
from iclab._support.records import Caveat
from iclab._training.architectures import (
    Architecture,
    LayeredArchitecture,
    ModuleArchitecture,
    StackArchitecture,
    require_jax,
)
from iclab._training.checkpoint import Checkpoint, RunFolder, SeedState
from iclab._training.inspection import Inspection, inspected
from iclab._training.plan import RunPlan
from iclab.models import Stack

INTERRUPTED = Caveat(
    "training-interrupted",
    "The saved model's training did not reach its last step.",
    "Repeat its training command.",
)


class TrainedModel(FittedModel):
    """One seed's network at its selected checkpoint. Get one from `train(...).models` or from `load`.

    It is a predictor, `model(x[batch, ℓ, d], y[batch, ℓ], x_query[batch, d]) -> y_query[batch]`, for
    any batch size, and any context length up to its learned positions if it has any. A table reads any d.
    """

    def __init__(
        self,
        plan: RunPlan,
        repeat: int,
        checkpoint: Checkpoint,
        snapshots: Mapping[int, np.ndarray] | None = None,
        warnings: tuple[str, ...] = (),
        folder: RunFolder | None = None,
    ) -> None:
        self._plan, self._architecture, self._repeat = plan, plan.tested, repeat
        self._step, self._weights = checkpoint.step, np.array(checkpoint.weights)
        self._weights.flags.writeable = False
        self._snapshots, self._warnings, self._folder = (
            dict(snapshots or {}),
            warnings,
            folder,
        )

    @classmethod
    def _of(
        cls,
        plan: RunPlan,
        repeat: int,
        state: SeedState,
        folder: RunFolder | None = None,
    ) -> "TrainedModel":
        warnings = []
        if state.step < plan.options.steps:
            text = (
                f"this model's training stopped at step {state.step:,} of {plan.options.steps:,}: "
                "run the same training command again to finish it"
            )
            warnings.append(INTERRUPTED(text))
        snapshots = dict(
            zip(plan.options.snapshots or (), state.snapshots, strict=False)
        )
        return cls(
            plan,
            repeat,
            state.chosen(plan.options.select),
            snapshots,
            tuple(warnings),
            folder,
        )

    @cached_property
    def _provenance(self) -> Provenance:  # type: ignore[override]  # late: probing a user's code needs JAX
        warnings = (
            *(self._folder.code_warnings() if self._folder else ()),
            *self._warnings,
        )
        return Provenance(
            self._architecture.in_words(),
            self.experiment,
            self._plan.options.seed,
            self._repeat,
            warnings,
            self._architecture.any_shape,
        )

    @classmethod
    def load(
        cls,
        folder: PathLike,
        index: int = 0,
        *,
        model: Any = None,
        select: str | None = None,
    ) -> "TrainedModel":
        """Read what `train(..., out=folder)` saved. Nothing is unpickled or imported.

        Args:
            folder: The run.
            index: Picks one of its seeds, counted from 0.
            model: Needed only for your own blocks or module: what `train` was given, or the class of
                the module, or that of each such block.
            select: "best", "fresh" or "last", in place of the checkpoint that the folder stands for.
        """
        run = RunFolder.open(Path(folder), model)
        index = checks.integer(
            "the index of the seed", index, 0, run.plan.options.seeds - 1
        )
        plan = run.plan if select is None else run.plan.with_options(select=select)
        return cls._of(plan, index, run.saved(index), run)

    @property
    def experiment(self) -> Experiment:
        """What it was trained on."""
        return self._plan.experiment

    @property
    def stack(self) -> Stack:
        """Its blocks."""
        if not isinstance(self._architecture, StackArchitecture):
            raise InputError(
                "this model is no stack, so iclab knows no blocks of it: see its .weights"
            )
        return self._architecture.stack

    def with_loops(self, loops: int) -> "TrainedModel":
        """The same weights, passed through `loops` times. It must have been trained with several."""
        plan, checkpoint = (
            self._plan.with_options(test_loops=loops),
            Checkpoint(self._step, self._weights),
        )
        return TrainedModel(
            plan,
            self._repeat,
            checkpoint,
            self._snapshots,
            self._warnings,
            self._folder,
        )

    @property
    def module(self) -> Any:
        """Your Equinox module, with the trained weights."""
        if not isinstance(self._architecture, ModuleArchitecture):
            raise InputError("this model is no module of yours: see its .weights")
        return self._architecture.module(self.weights)

    @property
    def step(self) -> int:
        """The step of its checkpoint."""
        return self._step

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """Read-only arrays: `embedding`, `readout`, and by block `0.Q`, `0.K`, `0.V`, `0.O`, `1.W1`, …."""
        return self._architecture.named(self._weights)

    @property
    def snapshots(self) -> dict[int, "TrainedModel"]:
        """The weights of each step that the option `snapshots` named, as models. They are not averaged."""
        return {
            step: TrainedModel(
                self._plan, self._repeat, Checkpoint(step, weights), folder=self._folder
            )
            for step, weights in self._snapshots.items()
        }

    def __repr__(self) -> str:
        return f"TrainedModel({self._architecture.in_words()}, dim={self._architecture.dim}, step={self.step})"

    def __call__(self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike) -> np.ndarray:
        """The predicted label of each query, computed in float32."""
        return _predicting().labels(*self._call(x, y, x_query))

    def by_position(
        self, x: ArrayLike, y: ArrayLike, x_queries: ArrayLike
    ) -> np.ndarray:
        """Predictions [batch, ℓ + 1] for `x_queries[batch, ℓ + 1, d]`. Query j sees the first j tokens."""
        x, queries = np.asarray(x), np.asarray(x_queries)
        if x.ndim != 3 or queries.shape != (len(x), x.shape[1] + 1, x.shape[2]):
            raise InputError(
                f"x and x_queries have shapes {x.shape} and {queries.shape}: "
                "give (batch, ℓ, d) and (batch, ℓ + 1, d)"
            )
        architecture, weights, batch = self._call(x, y, queries[:, -1])
        return _predicting().labels_by_position(
            architecture, weights, (*batch[:2], queries)
        )

    def attention(
        self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike
    ) -> dict[int, np.ndarray]:
        """By the index of each built-in mixing block, its maps [batch, heads, ℓ + 1, ℓ + 1].

        Entry (i, j) is the weight of token j's value in what token i gains. The query comes last.
        """
        if not isinstance(self._architecture, LayeredArchitecture):
            raise InputError(
                "this model is your own module, so iclab knows no attention maps of it: see its .module"
            )
        return _predicting().attention_maps(*self._call(x, y, x_query))

    def implied_task(
        self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike
    ) -> np.ndarray:
        """The gradient of each prediction with respect to its query, [batch, d]: the task that it acts on."""
        return _predicting().query_gradients(*self._call(x, y, x_query))

    def inspect(
        self,
        prompts: PromptDistribution | None = None,
        *,
        versus: Any = (),
        n_prompts: int = 512,
        seed: int = 0,
    ) -> Inspection:
        """Look inside the model and each of its snapshots, on `prompts`: by default its experiment's test.

        `versus` is a predictor, or a list, to score beside the readout after each layer. A baseline with a
        depth that is named without one, such as "best-descent" or "gdpp", takes that of each layer in turn.
        """
        prompts = check_distribution(
            self.experiment.test if prompts is None else prompts
        )
        architecture, experiment = (
            self._architecture.for_dim(prompts.dim),
            self.experiment,
        )
        check_distribution(prompts, architecture.dim)
        architecture.check_length(prompts.context_length, "the context length")
        experiment = (
            with_test(experiment, prompts)
            if prompts.dim == experiment.dim
            else Experiment(train=prompts)
        )
        batch = draw_prompts(
            prompts,
            checks.integer("n_prompts", n_prompts, 2),
            checks.seed(seed),
            "inspection",
        )
        require_jax()
        stages = dict(sorted((self._snapshots | {self._step: self._weights}).items()))
        rivals = versus if isinstance(versus, list | tuple) else [versus]
        return inspected(
            experiment,
            architecture,
            stages,
            self._step,
            batch,
            rivals,
            self._provenance.warnings,
        )

    def _call(
        self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike
    ) -> tuple[Architecture, np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The arguments of the engine's functions."""
        architecture = self._architecture.for_dim(
            max(1, np.shape(x)[-1]) if np.ndim(x) else 1
        )
        batch = check_batch(x, y, x_query, architecture.dim)
        architecture.check_length(batch[1].shape[1], "--test-context-length")
        return architecture, self._weights, batch


def _predicting() -> Any:
    """Loading a model and reading its weights need no JAX."""
    require_jax()
    from iclab._training import engine

    return engine

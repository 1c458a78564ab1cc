"""A trained network as a predictor."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from iclab._description.experiment import Experiment
from iclab._description.prompts import PromptDistribution
from iclab._evaluation.batch import check_batch
from iclab._evaluation.evaluate import chunks
from iclab._evaluation.tally import Tally
from iclab._sampling.tokens import prompt_blocks
from iclab._support import checks
from iclab._support.errors import ComputationError, InputError
from iclab._support.files import PathLike
from iclab._support.progress import Advance
from iclab._support.resources import require_memory
from iclab._training.checkpoint import RunFolder
from iclab._training.inputs import empty_inputs, fill, working_bytes
from iclab._training.settings import Plan, require_jax
from iclab._training.state import SeedState
from iclab.models import Stack


class TrainedModel:
    """One seed's network at its best checkpoint. Get one from `train(...).models` or from `load`.

    It is a predictor, `model(x[batch, ℓ, d], y[batch, ℓ], x_query[batch, d]) -> y_query[batch]`, for
    any batch size and context length.
    """

    def __init__(self, plan: Plan, state: SeedState) -> None:
        self._plan, self._architecture, self._step = plan, plan.architecture, state.best_step
        self._weights = np.array(state.best)
        self._weights.flags.writeable = False
        self._warnings: tuple[str, ...] = ()  # `evaluate` passes them on
        if state.step < plan.protocol.steps:
            self._warnings = (
                f"this model's training stopped at step {state.step:,} of {plan.protocol.steps:,}: "
                "run the same training command again to finish it",
            )

    @classmethod
    def load(cls, folder: PathLike, index: int = 0) -> "TrainedModel":
        """Read what `train(..., out=folder)` saved. `index` picks one of its seeds, counted from 0."""
        run = RunFolder.open(Path(folder))
        index = checks.integer("the index of the seed", index, 0, run.plan.protocol.seeds - 1)
        state = run.read(index)
        if state is None:
            raise InputError(
                f"{folder} holds no weights for seed {index} yet: run its training command again"
            )
        return cls(run.plan, state)

    @property
    def experiment(self) -> Experiment:
        """What it was trained on."""
        return self._plan.experiment

    @property
    def stack(self) -> Stack:
        """Its blocks."""
        return self._architecture.stack

    @property
    def step(self) -> int:
        """The step of its checkpoint."""
        return self._step

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """Read-only arrays: `embedding`, `readout`, and by block `0.Q`, `0.K`, `0.V`, `0.O`, `1.W1`, …."""
        return self._architecture.named(self._weights)

    def __repr__(self) -> str:
        return f"TrainedModel({self.stack}, dim={self._architecture.dim}, step={self.step})"

    def __call__(self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike) -> np.ndarray:
        """The predicted label of each query, computed in float32."""
        architecture = self._architecture
        x, y, x_query = check_batch(x, y, x_query, architecture.dim)
        count, length = y.shape
        require_memory(
            working_bytes(architecture, length), "attention over one prompt", "shorten the context"
        )
        require_jax()
        from iclab._training import engine

        rows = engine.rows_per_call(architecture, length)
        inputs, predictions = empty_inputs(architecture, rows, length), np.empty(count)
        for start in range(0, count, rows):
            part = slice(start, start + rows)
            fill(architecture, inputs, 0, x[part], y[part], x_query[part])
            predictions[part] = engine.predict(architecture, self._weights, inputs)[: count - start]
        return predictions


def score(
    model: TrainedModel,
    prompts: PromptDistribution,
    purpose: str,
    repeat: int,
    advance: Advance,
    pool: np.ndarray | None = None,
) -> Tally:
    """The model's squared errors on one stream of prompts."""
    from iclab._training import engine

    protocol, tally = model._plan.protocol, Tally()
    blocks = prompt_blocks(
        prompts, protocol.test_prompts, protocol.seed, purpose, repeat, pool=pool, dtype=np.float32
    )
    for x, y, x_query, labels in chunks(
        blocks, engine.rows_per_call(model._architecture, prompts.context_length)
    ):
        predictions = model(x, y, x_query)
        if not np.isfinite(predictions).all():
            raise ComputationError(
                f"the predictions of seed {repeat} overflow on some test prompts: "
                "use fewer layers, or --layer-norm, or covariances of a smaller scale"
            )
        tally.add(np.square(predictions - labels))
        advance(len(labels))
    return tally

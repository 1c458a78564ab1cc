"""This module defines a fitted network: an architecture, its weights and their origin.

It holds nothing of the run's optimizer, schedule or curves.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._support.caveats import Caveat
from iclab._training.architectures.base import Architecture, Stored
from iclab._training.plan import RunPlan
from iclab._training.recognition import code_warnings
from iclab._training.state import SeedState

INTERRUPTED = Caveat(
    "training-interrupted",
    "The saved model's training did not reach its last step.",
    "Repeat its training command.",
)


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedNetwork:
    """This is a network with weights, and where they came from.

    Attributes:
        architecture: The network, with the loops that it was trained with.
        weights: All its weights, as one vector.
        step: The number of steps after which the weights were taken.
        experiment: What it was trained on.
        seed: The option `seed` of its run.
        repeat: Which of that run's seeds it is, from 0.
        test_loops: The loops with which it predicts, if they are not those of training.
        snapshots: Vectors of weights from other steps, by their step.
        remarks: The warnings that were known when it was made.
        source: The folder or file that it was read from, if any.
        stored: The architecture as that source holds it.
    """

    architecture: Architecture
    weights: np.ndarray
    step: int
    experiment: Experiment
    seed: int = 0
    repeat: int = 0
    test_loops: int | None = None
    snapshots: dict[int, np.ndarray] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()
    source: str | None = None
    stored: Stored | None = None

    @classmethod
    def of_seed(cls, plan: RunPlan, repeat: int, state: SeedState) -> Self:
        """Return the network that one seed of a run stands for."""
        remarks: tuple[str, ...] = ()
        if state.step < plan.options.steps:
            text = (
                f"this model's training stopped at step {state.step:,} of "
                f"{plan.options.steps:,}: run the same training command again to "
                "finish it"
            )
            remarks = (INTERRUPTED(text),)
        checkpoint = state.chosen(plan.options.select)
        return cls(
            architecture=plan.architecture,
            weights=checkpoint.weights,
            step=checkpoint.step,
            experiment=plan.experiment,
            seed=plan.options.seed,
            repeat=repeat,
            test_loops=plan.options.test_loops,
            snapshots=dict(zip(plan.snapshot_steps, state.snapshots, strict=False)),
            remarks=remarks,
        )

    def code_warnings(self) -> tuple[str, ...]:
        """Warn of changed code of the user's. Finding that out needs JAX."""
        if self.stored is None:
            return ()
        return code_warnings(self.stored, self.architecture, self.source)

    def warnings(self) -> tuple[str, ...]:
        """Return all that a user of these weights should know."""
        return self.code_warnings() + self.remarks

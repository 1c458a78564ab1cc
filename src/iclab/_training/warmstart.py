"""This module plans a new run that starts from saved weights, for the option `init`."""

import dataclasses
import hashlib
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import largest_dim
from iclab._support import checks
from iclab._support.caveats import Caveat
from iclab._support.errors import InputError
from iclab._training.architectures.base import Architecture, OptionValues, joined
from iclab._training.checkpoint import RunFolder
from iclab._training.fitted import INTERRUPTED
from iclab._training.modelfile import is_model_file, read_model
from iclab._training.plan import RunPlan
from iclab._training.planning import asked_settings, plan_for, protocol_options
from iclab._training.recognition import code_warnings
from iclab._training.scales import Scales
from iclab.models import Model

_DIGEST_DIGITS = 32

# Saved weights keep their scales, so that the run starts from the same predictions.
# But on prompts that are off by more than this factor, they would hardly learn.
_MOST_MISMATCH = 3

RESCALED = Caveat(
    "rescaled-start",
    "The prompts are of another size than those of the model in `--init`, so that "
    "model was moved to their units.",
    "Nothing, unless the run had to start from that model's own predictions.",
)


class WarmStart(NamedTuple):
    """These are the saved weights that a run starts from.

    Attributes:
        path: The folder or file that holds them.
        architecture: Their network.
        starts: The weights of each seed that has been saved there.
        warnings: What the user should know about them.
    """

    path: Path
    architecture: Architecture
    starts: tuple[np.ndarray, ...]
    warnings: tuple[str, ...]

    @classmethod
    def load(cls, path: Path, own: object) -> Self:
        """Read a run's folder or a model's file. `own` supplies the user's classes."""
        if is_model_file(path):
            fitted = read_model(path, own)
            return cls(path, fitted.architecture, (fitted.weights,), fitted.warnings())

        folder = RunFolder.open(path, own)
        options = folder.plan.options
        every_seed = [
            folder.read(index, options.select) for index in range(options.seeds)
        ]
        states = [state for state in every_seed if state is not None]
        if not states:
            raise folder.no_weights_error(0)
        architecture = folder.plan.architecture
        warnings = code_warnings(folder.stored["model"], architecture, path)
        warnings += _interruption(folder, [state.step for state in states])
        starts = tuple(state.chosen(options.select).weights for state in states)
        return cls(path, architecture, starts, warnings)

    @property
    def digest(self) -> str:
        """This stands for the weights in the new run's description."""
        content = b"".join(start.tobytes() for start in self.starts)
        return hashlib.sha256(content).hexdigest()[:_DIGEST_DIGITS]

    def plan(
        self, experiment: Experiment, model: Model | None, given: OptionValues
    ) -> RunPlan:
        """Plan the new run. What the user gives of the model must agree with these.

        The loss is that of the saved model, unless the user gives another.
        """
        dim = largest_dim(experiment.train)
        architecture = self.architecture.for_dim(dim)
        if architecture.dim != dim:
            raise InputError(
                f"the model in {self.path} reads dimension {architecture.dim}, not "
                f"{dim}: set --dim {architecture.dim}"
            )
        there = architecture.settings()
        for name, value in asked_settings(architecture, model, given).items():
            if there.get(name) != value:
                raise InputError(
                    f"{self.path} holds another model: {name} is {there.get(name)} "
                    f"there and {value} here. Leave out {checks.flag(name)} to go on "
                    "from that model, or leave out --init to train a new one"
                )
        inherited = {"seeds": len(self.starts), "loss": architecture.output.loss_option}
        options = inherited | protocol_options(given)
        return self.given_to(plan_for(experiment, architecture, options))

    def given_to(self, plan: RunPlan) -> RunPlan:
        """Return the plan with these weights as its starts.

        Weights that only the saved output had are dropped, and those that only the
        plan's output has are new.
        """
        architecture = plan.architecture
        starts = []
        for saved in self.starts:
            named = architecture.output_start() | self.architecture.named(saved)
            starts.append(joined(named[name] for name in architecture.shapes))
        return dataclasses.replace(plan, starts=tuple(starts))

    def scales_for(self, plan: RunPlan, measured: Scales) -> Scales:
        """Return the scales of a new run, whose prompts have the measured ones."""
        saved = plan.architecture.scales
        return saved if saved.distance_to(measured) <= _MOST_MISMATCH else measured

    def warnings_for(self, plan: RunPlan) -> tuple[str, ...]:
        """Return the warnings of a run that started from these weights."""
        old = self.architecture.scales
        new = plan.architecture.scales
        if old == new or not self.architecture.reads_scaled_prompts:
            return self.warnings
        text = (
            f"the model in {self.path} knows features of size {old.features:g} and "
            f"labels of size {old.labels:g}, where these have {new.features:g} and "
            f"{new.labels:g}: the run started from that model in the new units, and "
            "not from its own predictions"
        )
        return (*self.warnings, RESCALED(text))


def _interruption(folder: RunFolder, steps_reached: list[int]) -> tuple[str, ...]:
    """Warn if the saved run has a seed that is unfinished, or not yet begun."""
    options = folder.plan.options
    facts = []
    if min(steps_reached) < options.steps:
        facts.append(f"it stopped at step {min(steps_reached):,} of {options.steps:,}")
    if len(steps_reached) < options.seeds:
        facts.append(f"it has saved {len(steps_reached)} of its {options.seeds} seeds")
    if not facts:
        return ()
    text = (
        f"the run in {folder.path}, which this one starts from, was interrupted "
        f"({', and '.join(facts)}): to start from its end, run its command again first"
    )
    return (INTERRUPTED(text),)

"""This module holds the plan of a run: all that decides its results.

The schedules here follow docs/networks.md, under "Protocol". Nothing here imports JAX.
"""

import dataclasses
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from iclab._experiment.experiment import Experiment
from iclab._experiment.labelling import shares_queries
from iclab._experiment.prompts import (
    PromptDistribution,
    SizeGroup,
    by_size,
    longest_context,
)
from iclab._experiment.sampler import Sampler
from iclab._method_options import TrainingOptions
from iclab._predictors.scores import Score
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.memory import require_memory
from iclab._training.architectures.base import FLOAT_BYTES, Architecture, require_jax
from iclab.models import Stack
from iclab.tasks import Process

# This rises when the same settings train another model, beyond the draw of random
# numbers. Stored results of an earlier revision then count as outdated.
REVISION = 3

# There are so many validation prompts of each kind. Mixed sizes share them, and each
# share is rounded up to a multiple of every batch size that prediction is compiled for.
VALIDATION_PROMPTS = 1024

# One compiled call takes at most so many steps, and their fresh prompts so many bytes.
MAX_STRETCH = 250
_FRESH_BYTES = 16 * 2**20

# A checkpoint's validations cost as much as about ten steps, so by default there are
# about twenty checkpoints, but none closer than this.
_USUAL_CHECKPOINTS = 20
_LEAST_CHECKPOINT_GAP = 25

# By default the warm-up, and the moving average, last for one in so many steps. A rate
# that falls to 0 needs little averaging.
_WARM_UP_PARTS = {"constant": 10, "cosine": 10, "linear": 20, "triangle": 2}
_AVERAGING_PARTS = {"constant": 10, "cosine": 50, "linear": 50, "triangle": 50}
_MOST_AVERAGING = 1000

# A curriculum has so many stages in the first half of the run. They lead from 4 to 16
# sixteenths of the dimensions, and from 1 to 4 quarters of the context.
_STAGES = 12

# Each size of prompt has programs of its own. With more sizes than this, they would not
# all be kept, and would be compiled again and again.
_MOST_SIZES = 30
# The fractional parts of its multiples are as evenly spread as any sequence's.
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2

_ROW_MULTIPLE = 8  # A table is fastest when its rows fill a CPU's vector registers.

# These rough sizes in bytes go into the estimate of a seed's memory.
_INDEX_BYTES = 20  # This is for each prompt that is held, to shuffle it.
_SAMPLING_BYTES = 48  # This is for each value of one prompt, while it is drawn.
_POOL_BYTES = 16  # This is for each value of the pool of tasks.
_WEIGHT_BYTES = 80  # This is for each weight, with its moments, gradients and copies.
_BATCH_BYTES = 16  # This is for each index in a stretch of batches.
_KEPT_VECTORS = 6  # A finished seed keeps so many vectors of weights.


class Stage(NamedTuple):
    """A stage of a curriculum lasts until `end` steps are done.

    In it, tokens have `dims` live coordinates, and contexts have `length` tokens. That
    holds for the prompts of one `size`, which is an index into the plan's `sizes`.
    """

    end: int
    dims: int
    length: int
    size: int = 0


@dataclass(frozen=True)
class RunPlan:
    """A plan holds all that decides the results of a run.

    Attributes:
        experiment: The experiment, as it is trained on.
        architecture: The network.
        options: The value of every option. There, `init` is a digest of `starts`.
        starts: With `init`, the weights of each seed that is saved there.
    """

    experiment: Experiment
    architecture: Architecture
    options: TrainingOptions
    starts: tuple[np.ndarray, ...] = field(default=(), compare=False, repr=False)

    def with_options(self, **changes: Any) -> "RunPlan":
        """Return a copy with some options changed."""
        options = dataclasses.replace(self.options, **changes)
        return dataclasses.replace(self, options=options)

    @property
    def loss(self) -> Score:
        """This is the score that training minimises, and that validation measures."""
        return self.architecture.output.loss

    @property
    def fresh_prompts(self) -> bool:
        """This says whether each step draws new prompts."""
        return math.isinf(self.experiment.n_prompts)

    @property
    def has_pool(self) -> bool:
        """This says whether the training tasks come from a finite pool."""
        return math.isfinite(self.experiment.n_tasks)

    @property
    def tested(self) -> Architecture:
        """This is the architecture with the loops of the test."""
        return self.architecture.with_loops(self.options.test_loops)

    @property
    def lacks_layer_norm(self) -> bool:
        """This says whether the model is a stack that `--layer-norm` could steady."""
        source = self.architecture.source
        return isinstance(source, Stack) and not source.layer_norm

    # Schedules

    @cached_property
    def checkpoints(self) -> np.ndarray:
        """These are the steps of the checkpoints, from 0 to the last step."""
        steps = self.options.steps
        if self.options.checkpoints is None:
            gap = max(_LEAST_CHECKPOINT_GAP, steps // _USUAL_CHECKPOINTS)
            return np.append(np.arange(0, steps, min(MAX_STRETCH, gap)), steps)
        spacing, _, count = self.options.checkpoints.rpartition(":")
        if spacing == "log":
            places = np.geomspace(steps, 1, int(count))
        else:
            places = np.linspace(steps, 0, int(count), endpoint=False)
        return np.unique([0, *places.round().astype(int)])

    @property
    def snapshot_steps(self) -> tuple[int, ...]:
        """These are the steps at which the weights are kept as they are."""
        return () if self.options.snapshots is None else self.options.snapshots

    @property
    def averaging(self) -> float:
        """This is the number of steps that the moving average remembers."""
        options = self.options
        if options.averaging is not None:
            return options.averaging
        usual = options.steps / _AVERAGING_PARTS[options.schedule]
        return max(1, min(_MOST_AVERAGING, usual))

    def averaging_shares(self, done: ArrayLike) -> np.ndarray:
        """Return the share of a step's weights in the average, after `done` steps.

        The average weighs the steps so far by powers of 1 − 1/`averaging`, which are
        scaled to sum to 1. So the starting weights have no part in it.
        """
        forgetting = 1 / self.averaging
        return forgetting / (1 - (1 - forgetting) ** (np.asarray(done) + 1))

    def learning_rates(self, done: ArrayLike) -> np.ndarray:
        """Return the rates of the steps that have `done` steps before them.

        The rate rises linearly from 0. It then stays, or falls so as to reach 0 just
        after the last step. Optax's schedules would compile the number of steps in,
        where these rates are data.
        """
        options = self.options
        step = np.asarray(done) + 1
        if options.warm_up is None:
            warm_up = math.ceil(options.steps / _WARM_UP_PARTS[options.schedule])
        else:
            warm_up = max(1, options.warm_up)
        rates = options.learning_rate * np.minimum(1, step / warm_up)
        if options.schedule == "constant":
            return rates

        end = options.steps + 1
        share_left = np.minimum(1, (end - step) / (end - warm_up))
        if options.schedule == "cosine":
            return rates * np.sin(np.pi / 2 * share_left) ** 2
        return rates * share_left

    def stage_after(self, done: int, size: int = 0) -> Stage:
        """Return the stage of the step that has `done` steps before it.

        The length grows in fewer stages than the dimensions, since each length is
        compiled anew. It grows only for a network with a query at every position.
        """
        dim = self.sizes[size].prompts.dim
        length = self.sizes[size].prompts.context_length
        steps = self.options.steps
        passed = 2 * _STAGES * done // steps
        if not self.options.curriculum or passed >= _STAGES:
            return Stage(end=steps, dims=dim, length=length, size=size)
        sixteenths = 4 + passed
        quarters = sixteenths // 4 if self.architecture.causal else 4
        return Stage(
            end=math.ceil((passed + 1) * steps / (2 * _STAGES)),
            dims=math.ceil(dim * sixteenths / 16),
            length=math.ceil(length * quarters / 4),
            size=size,
        )

    # Sizes

    @cached_property
    def sizes(self) -> tuple[SizeGroup, ...]:
        """These are the training prompts, in groups of one dimension and length."""
        return by_size(self.experiment.train)

    def sizes_at(self, done: ArrayLike) -> np.ndarray:
        """Return the size of prompt of the steps that have `done` steps before them.

        A batch has one size. The sizes take turns, in proportion to their weights.
        """
        ends = np.cumsum([group.weight for group in self.sizes])
        places = np.asarray(done) * _GOLDEN_RATIO % 1
        return np.searchsorted(ends[:-1], places, side="right")

    @cached_property
    def _has_interchangeable_queries(self) -> bool:
        return shares_queries(self.experiment.train)

    def queries(self, length: int) -> int:
        """Return the number of queries in a training prompt of that length."""
        if self.architecture.causal:
            return length + 1
        if not (self.architecture.shares_context and self._has_interchangeable_queries):
            return 1
        if self.architecture.reads_gram:  # Its queries cost next to nothing.
            return length + 1
        wanted_rows = length + length // 4
        rows = _ROW_MULTIPLE * math.ceil(wanted_rows / _ROW_MULTIPLE)
        return min(length + 1, max(1, rows - length))

    @property
    def _prompt_bytes(self) -> int:
        length = longest_context(self.experiment.train)
        return self.architecture.prompt_bytes(length, self.queries(length))

    @property
    def capacity(self) -> int:
        """This is the most steps in one call, whose prompts are all drawn first."""
        if len(self.sizes) > 1:
            return 1
        if not self.fresh_prompts:
            return MAX_STRETCH
        fitting = _FRESH_BYTES // (self.options.batch_size * self._prompt_bytes)
        return max(1, min(MAX_STRETCH, fitting))

    @property
    def bytes_per_seed(self) -> int:
        """This estimates the memory that one seed takes while it trains."""
        experiment = self.experiment
        batch_size = self.options.batch_size
        channels = self.architecture.dim + 1
        longest = max(map(longest_context, (experiment.train, experiment.test)))

        prompts = 2 * VALIDATION_PROMPTS * len(self.sizes)
        if self.fresh_prompts:  # One call's prompts are used while the next are drawn.
            prompts += 2 * self.capacity * batch_size
        else:
            prompts += int(experiment.n_prompts)
        pool_tasks = int(experiment.n_tasks) if self.has_pool else 0

        total = prompts * (self._prompt_bytes + _INDEX_BYTES)
        total += 2 * self.architecture.working_bytes(longest)
        total += _SAMPLING_BYTES * channels * longest
        total += _POOL_BYTES * channels * pool_tasks
        total += _WEIGHT_BYTES * self.architecture.size
        total += _BATCH_BYTES * MAX_STRETCH * batch_size
        return total

    # Checks

    def check_options(self) -> None:
        """Refuse options that contradict each other, the model or the experiment."""
        options = self.options
        if options.init and options.init_scale:
            raise InputError(
                "--init and --init-scale both set the starting weights: give one"
            )
        if options.init_scale and not self.architecture.hidden_matrices():
            raise InputError(
                "--init-scale draws matrices anew, and this model has none: "
                "leave out --init-scale"
            )
        if options.warm_up is not None and options.warm_up > options.steps:
            raise InputError(
                "the warm-up would outlast the run: lower --warm-up, or raise --steps"
            )
        if options.averaging is not None and options.averaging > options.steps:
            raise InputError(
                "the average would outlast the run: lower --averaging, or raise --steps"
            )
        if options.snapshots and options.snapshots[-1] > options.steps:
            raise InputError(
                f"the run ends at step {options.steps:,}, before the snapshot at "
                f"{options.snapshots[-1]:,}: choose earlier --snapshots, "
                "or raise --steps"
            )
        if options.curriculum:
            for component in self.experiment.train.components:
                _check_curriculum(component.prompts)

    def check_feasible(self) -> None:
        """Refuse a run that is too large, or whose prompts cannot be drawn or read."""
        train = self.experiment.train
        test = self.experiment.test
        self.architecture.check_prompts(train, "--context-length")
        self.tested.check_prompts(test, "--test-context-length")
        if len(self.sizes) > _MOST_SIZES:
            raise InputError(
                f"the mixture has {len(self.sizes):,} sizes of prompt, and training "
                f"compiles the model for each: mix at most {_MOST_SIZES} pairs of dim "
                "and context_length"
            )
        self._check_memory()
        if not self.fresh_prompts:  # Batches are indexed by 32-bit integers.
            checks.integer("n_prompts", self.experiment.n_prompts, high=2**31 - 1)
        Sampler(train)  # This refuses what cannot be sampled.
        Sampler(test)
        require_jax()

    def _check_memory(self) -> None:
        vectors = self.options.seeds * (_KEPT_VECTORS + len(self.snapshot_steps))
        job = "training"
        remedy = "lower --context-length, --dim, --batch-size, --width or --layers"
        if not self.fresh_prompts:
            job = f"training on the tokens of {self.experiment.n_prompts:,} prompts"
            remedy = f"lower --n-prompts (inf keeps none), or {remedy}"
        require_memory(
            self.bytes_per_seed + FLOAT_BYTES * vectors * self.architecture.size,
            job,
            remedy,
        )


def size_purpose(purpose: str, size: int) -> str:
    """Return the name of the stream of prompts that one size has for a purpose."""
    return purpose if size == 0 else f"{purpose}/size-{size}"


def _check_curriculum(prompts: PromptDistribution) -> None:
    """Refuse prompts whose dimensions cannot be switched off."""
    if isinstance(prompts.task, Process):
        raise InputError(
            "a curriculum cannot switch off dimensions of a task that makes its own "
            "tokens: leave out --curriculum"
        )
    if prompts.query == "orthogonal":
        raise InputError(
            "a curriculum leaves too few dimensions for an orthogonal query: "
            "leave out --curriculum"
        )

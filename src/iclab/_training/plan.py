"""From the arguments of `train` to all that decides a run's results. Nothing here imports JAX."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from iclab._experiment.experiment import (
    Experiment,
    check_experiment,
    fresh_unless_stated,
)
from iclab._experiment.probes import Answers
from iclab._experiment.sampler import Sampler, shares_queries
from iclab._method_options import TrainingOptions
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.identity import fingerprint, label_of
from iclab._support.running import require_memory
from iclab._training.architectures import (
    LAYERS,
    Architecture,
    CausalArchitecture,
    ModuleArchitecture,
    PapersArchitecture,
    StackArchitecture,
    TableArchitecture,
    is_module,
    is_user_defined,
    module_class,
    require_jax,
)
from iclab.models import Stack, Table, _Mixer
from iclab.tasks import Process

REVISION = 2  # it rises when the same settings train another model, beyond the draw of random numbers
MODEL_NAMES = (*LAYERS, "table")
SHAPE_OPTIONS = ("layers", "heads", "width", "layer_norm", "positions", "loops")
VALIDATION_PROMPTS = (
    1024  # of each kind; a multiple of every batch size that prediction is compiled for
)
MAX_STRETCH = 250  # steps in one compiled call, and by default between checkpoints
_DEFAULT_MODEL = "softmax"
_CAUSAL_LAYERS = {"gpt": 3, "gated": 2, "delta": 2}
_WARM_UP = {
    "constant": 10,
    "cosine": 10,
    "linear": 20,
    "triangle": 2,
}  # it takes one in so many steps
_FRESH_BYTES = 16 << 20


class Stage(NamedTuple):
    """Until `end` steps are done, tokens have `dims` live coordinates and contexts `length` tokens."""

    end: int
    dims: int
    length: int


@dataclass(frozen=True)
class RunPlan:
    """With `init`, `starts` holds the weights of each seed there, and `options.init` their digest."""

    experiment: Experiment
    architecture: Architecture
    options: TrainingOptions
    starts: tuple[np.ndarray, ...] = field(default=(), compare=False, repr=False)

    def with_options(self, **changes: Any) -> "RunPlan":
        return dataclasses.replace(
            self, options=dataclasses.replace(self.options, **changes)
        )

    @property
    def fresh_prompts(self) -> bool:
        return math.isinf(self.experiment.n_prompts)

    @property
    def has_pool(self) -> bool:
        return math.isfinite(self.experiment.n_tasks)

    @property
    def tested(self) -> Architecture:
        return self.architecture.with_loops(self.options.test_loops)

    @cached_property
    def checkpoints(self) -> np.ndarray:
        """Their steps, from 0 to the last. Each costs its validations, as much as about ten steps."""
        steps = self.options.steps
        if self.options.checkpoints is None:
            return np.append(
                np.arange(0, steps, min(MAX_STRETCH, max(25, steps // 20))), steps
            )
        kind, _, count = self.options.checkpoints.rpartition(":")
        places = (
            np.geomspace(steps, 1, int(count))
            if kind
            else np.linspace(steps, 0, int(count), endpoint=False)
        )
        return np.unique([0, *places.round().astype(int)])

    @property
    def forgetting(self) -> float:
        """1 − the decay of the moving average. A rate that falls to 0 needs little averaging."""
        share = 10 if self.options.schedule == "constant" else 50
        return 1 / (
            self.options.averaging or max(1, min(1000, self.options.steps / share))
        )

    def learning_rates(self, done: Any) -> np.ndarray:
        """Of the steps that have `done` steps before them.

        The rate rises linearly from 0. It then stays, or falls so as to reach 0 just after the last step.
        Optax's schedules fix the number of steps at compilation, where these rates are data.
        """
        options, steps = self.options, np.asarray(done) + 1
        warm_up = math.ceil(options.steps / _WARM_UP[options.schedule])
        warm_up = warm_up if options.warm_up is None else max(1, options.warm_up)
        left = np.minimum(
            1, (options.steps + 1 - steps) / (options.steps + 1 - warm_up)
        )
        fall = {"constant": 1, "cosine": np.sin(np.pi / 2 * left) ** 2}.get(
            options.schedule, left
        )
        return options.learning_rate * np.minimum(1, steps / warm_up) * fall

    def stage_after(self, done: int) -> Stage:
        """A curriculum starts at a quarter of each size, and reaches the whole halfway through the run.

        Dimensions grow by sixteenths. The length grows by quarters, as each is compiled anew, and only
        for a network with a query at every position.
        """
        dim, length, steps = (
            self.experiment.dim,
            self.experiment.train.context_length,
            self.options.steps,
        )
        passed = 24 * done // steps
        if not self.options.curriculum or passed >= 12:
            return Stage(steps, dim, length)
        quarters = 1 + passed // 4 if self.architecture.causal else 4
        return Stage(
            math.ceil((passed + 1) * steps / 24),
            math.ceil(dim * (4 + passed) / 16),
            math.ceil(length * quarters / 4),
        )

    @cached_property
    def _shares_queries(self) -> bool:
        return shares_queries(self.experiment.train)

    def queries(self, length: int) -> int:
        """In a training prompt with a context of that length."""
        if self.architecture.any_shape and self._shares_queries:
            return min(
                length + 1, length // 4 + -(length + length // 4) % 8 or 1
            )  # rows come in eights
        return length + 1 if self.architecture.causal else 1

    @property
    def _prompt_bytes(self) -> int:
        length = self.experiment.train.context_length
        return self.architecture.prompt_bytes(length, self.queries(length))

    @property
    def capacity(self) -> int:
        """The most steps in one compiled call, whose fresh prompts are drawn beforehand."""
        fit = _FRESH_BYTES // (self.options.batch_size * self._prompt_bytes)
        return max(1, min(MAX_STRETCH, fit)) if self.fresh_prompts else MAX_STRETCH

    @property
    def bytes_per_seed(self) -> int:
        """The memory that one seed takes while it trains."""
        experiment, architecture, batch_size = (
            self.experiment,
            self.architecture,
            self.options.batch_size,
        )
        held = (
            2 * self.capacity * batch_size
            if self.fresh_prompts
            else int(experiment.n_prompts)
        )
        prompts = (held + 2 * VALIDATION_PROMPTS) * (self._prompt_bytes + 20)
        channels = experiment.dim + 1
        longest = max(experiment.train.context_length, experiment.test.context_length)
        working = 2 * architecture.working_bytes(longest) + 48 * channels * longest
        pool = 16 * int(experiment.n_tasks) * channels if self.has_pool else 0
        return (
            prompts
            + working
            + pool
            + 80 * architecture.size
            + 16 * MAX_STRETCH * batch_size
        )

    def check(self) -> None:
        """Refuse all that can be known to fail."""
        experiment, architecture = self.experiment, self.architecture
        architecture.check_length(experiment.train.context_length, "--context-length")
        self.tested.check_length(
            experiment.test.context_length, "--test-context-length"
        )
        if self.options.init and self.options.init_scale:
            raise InputError(
                "--init and --init-scale both set the starting weights: give one"
            )
        if self.options.init_scale and not architecture.hidden_matrices():
            raise InputError(
                "--init-scale draws matrices anew, and this model has none: leave it out"
            )
        if (self.options.warm_up or 0) > self.options.steps:
            raise InputError(
                "the warm-up would outlast the run: lower --warm-up, or raise --steps"
            )
        if self.options.curriculum and isinstance(experiment.task, Process):
            raise InputError(
                "a curriculum cannot switch off dimensions of a task that makes its own tokens: drop it"
            )
        if self.options.curriculum and experiment.train.query == "orthogonal":
            raise InputError(
                "a curriculum leaves too few dimensions for an orthogonal query: drop one of the two"
            )
        copies = self.options.seeds * (6 + len(self.options.snapshots or ()))
        require_memory(
            self.bytes_per_seed + 4 * copies * architecture.size,
            "training"
            if self.fresh_prompts
            else f"training on the tokens of {experiment.n_prompts:,} prompts",
            "lower --n-prompts (inf keeps none), --context-length or --dim, or make the model smaller",
        )
        if not self.fresh_prompts:
            checks.integer("n_prompts", experiment.n_prompts, high=2**31 - 1)
        for prompts in (experiment.train, experiment.test):
            Sampler(prompts)  # refuses what cannot be sampled
        require_jax()


def given_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set. A misspelt one is refused."""
    checks.keywords("option", options, [each.name for each in TrainingOptions.table()])
    return {name: value for name, value in options.items() if value is not None}


def plan_run(experiment: Experiment, model: Any, options: Mapping[str, Any]) -> RunPlan:
    """`model` is as `train` takes it, or an architecture. Unset options take the defaults that suit it."""
    given, length = (
        given_options(options),
        check_experiment(experiment).train.context_length,
    )
    model = _DEFAULT_MODEL if model is None else model
    architecture = model
    if not isinstance(model, Architecture):
        architecture = architecture_of(experiment.dim, length, model, given)
    values = {**architecture.defaults, **given}
    if isinstance(model, str):
        shape = architecture.settings()
        values |= {name: shape[name] for name in SHAPE_OPTIONS if name in shape}
        values["positions"] = bool(shape["positions"])
        if isinstance(architecture, StackArchitecture):
            values |= {
                "layers": architecture.stack.layers // (model.count("+") + 1),
                "heads": architecture.heads[0],
            }
    chosen = TrainingOptions.of(values)
    if chosen.optimizer != "adamw" and "learning_rate" not in given:
        # A high rate stalls a long run of Muon.
        rate = min(0.02, architecture.muon_rate * math.sqrt(2000 / chosen.steps))
        chosen = dataclasses.replace(
            chosen,
            learning_rate=0.1 if chosen.optimizer == "sgd" else float(f"{rate:.2g}"),
        )
    if chosen.snapshots and chosen.snapshots[-1] > chosen.steps:
        raise InputError(
            f"the run ends at step {chosen.steps:,}, before the snapshot at {chosen.snapshots[-1]:,}: "
            "choose earlier --snapshots, or raise --steps"
        )
    return RunPlan(
        fresh_unless_stated(experiment) if architecture.is_endless else experiment,
        architecture,
        chosen,
    )


def architecture_of(
    dim: int, length: int, model: Any, given: Mapping[str, Any]
) -> Architecture:
    label, shape = (
        model_label(model),
        {name: given[name] for name in SHAPE_OPTIONS if name in given},
    )
    if isinstance(model, str):
        model = _named(label, shape)
    else:
        options, defaults = TrainingOptions(**shape), TrainingOptions()
        for name in shape:
            if getattr(options, name) != getattr(defaults, name):
                raise InputError(
                    f"{name} is for named models: a Stack, a Table or a module holds its own"
                )
    if isinstance(model, Table):
        return TableArchitecture(dim, model)
    if not isinstance(model, Stack):
        return ModuleArchitecture(dim, model, length)
    return (
        CausalArchitecture(dim, model, length)
        if model.causal
        else PapersArchitecture(dim, model)
    )


def _named(label: str, shape: Mapping[str, Any]) -> Stack | Table:
    options, names = TrainingOptions(**shape), label.split("+")
    shape = {name: getattr(options, name) for name in shape}
    if "table" in names:
        if len(names) > 1:
            raise InputError(
                "a table has tokens of its own, so it joins no other model: give table alone"
            )
        if shape.pop("layer_norm", False):
            raise InputError("a table has its own norms: leave out --layer-norm")
        return Table(**shape)
    heads = shape.pop("heads", 2 if _CAUSAL_LAYERS.keys() & names else 1)
    blocks = [
        dataclasses.replace(block, heads=heads) if isinstance(block, _Mixer) else block
        for name in names * shape.pop("layers", _CAUSAL_LAYERS.get(label, 1))
        for block in LAYERS[name]
    ]
    return Stack(*blocks, **shape)


def is_model(model: Any) -> bool:
    """Whether it is meant for `train`: names joined by `+`, a `Stack`, a `Table` or an Equinox module."""
    if isinstance(model, str):
        return any(name.strip().lower() in MODEL_NAMES for name in model.split("+"))
    return isinstance(model, Stack | Table) or is_module(model)


def model_label(model: Any) -> str:
    """The one spelling of a model. It shows each parameter that is off its default."""
    if isinstance(model, str):
        return "+".join(
            checks.choice("model", name, MODEL_NAMES) for name in model.split("+")
        )
    if is_module(model):
        is_instance = isinstance(model, module_class(model))
        return (
            f"{type(model).__name__}#{(fingerprint(model) or '')[:6]}"
            if is_instance
            else label_of(model)
        )
    if isinstance(model, Table):
        return _shown(model, Table())
    if not isinstance(model, Stack):
        raise InputError(
            f"{checks.shown(model)} is no model: give one of {', '.join(MODEL_NAMES)}, "
            "an iclab.models.Stack or Table, or the class of an Equinox module"
        )
    blocks = [
        label_of(block) if is_user_defined(block) else _shown(block, type(block)())
        for block in model.blocks
    ]
    return _shown(model, Stack(*model.blocks), *blocks)


def _shown(value: Any, default: Any, *first: str) -> str:
    changed = [
        f"{name}={item}"
        for name, item in vars(value).items()
        if item != getattr(default, name)
    ]
    return f"{type(value).__name__}({', '.join([*first, *changed])})"


def check_training(experiment: Experiment, model: Any = None, **options: Any) -> None:
    """Refuse what `train` would refuse."""
    plan_run(experiment, model, options).check()


def settled(
    experiment: Experiment, model: Any, options: Mapping[str, Any]
) -> tuple[Experiment, dict[str, Any]]:
    """The experiment as it will be trained on, and the value of every option."""
    plan = plan_run(experiment, model, options)
    return plan.experiment, dataclasses.asdict(plan.options)


def probe_model(
    experiment: Experiment, model: Any, options: Mapping[str, Any]
) -> Answers:
    """What the user's own blocks or module do; empty if there are none."""
    return plan_run(experiment, model, options).architecture.answers

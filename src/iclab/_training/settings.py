"""The options of a training run: validated, and turned into an architecture and a protocol."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from iclab._description.experiment import Experiment
from iclab._evaluation.evaluate import MAX_TEST_PROMPTS
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.extras import require_extra
from iclab._training.architecture import Architecture
from iclab._training.inputs import context_shape, working_bytes
from iclab.models import MLP, LinearAttention, SoftmaxAttention, Stack

MODEL_NAMES = ("linear", "softmax", "softmax-mlp")
VALIDATION_PROMPTS = 2048  # a multiple of every batch size that prediction is compiled for
MAX_STEPS = 10**7
MAX_SEEDS = 10_000
MAX_STRETCH = 250  # steps between checkpoints
_MAX_LAYERS = 64
_MAX_BATCH_SIZE = 65_536


def require_jax() -> None:
    require_extra("train", "jax", "equinox", "optax")


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How a network is trained and scored."""

    steps: int
    batch_size: int
    learning_rate: float
    seeds: int
    seed: int
    test_prompts: int

    def __post_init__(self) -> None:
        vars(self).update(
            steps=checks.integer("steps", self.steps, high=MAX_STEPS),
            batch_size=checks.integer("batch_size", self.batch_size, high=_MAX_BATCH_SIZE),
            learning_rate=checks.positive("learning_rate", self.learning_rate, 1e30),
            seeds=checks.integer("seeds", self.seeds, high=MAX_SEEDS),
            seed=checks.seed(self.seed),
            test_prompts=checks.integer("test_prompts", self.test_prompts, high=MAX_TEST_PROMPTS),
        )

    @property
    def stretch(self) -> int:
        """Steps between checkpoints. Each costs a validation, as much as about ten steps."""
        return min(MAX_STRETCH, max(25, self.steps // 20))

    @property
    def forgetting(self) -> float:
        """1 − the decay of the moving average: it spans 1,000 steps, or a tenth of a shorter run."""
        return 1 / max(1, min(1000, self.steps / 10))


@dataclass(frozen=True)
class Plan:
    """Everything that decides a run's results."""

    experiment: Experiment
    architecture: Architecture
    protocol: Protocol

    @property
    def bytes_per_seed(self) -> int:
        """The memory that one seed takes while it trains."""
        architecture, length = self.architecture, self.experiment.train.context_length
        channels, columns = context_shape(architecture, length)
        prompts = (self.experiment.n_prompts + VALIDATION_PROMPTS) * (4 * channels * (columns + 1) + 24)
        longest = max(length, self.experiment.test.context_length)
        working = 2 * working_bytes(architecture, longest) + 48 * channels * longest
        pool = 0 if math.isinf(self.experiment.n_tasks) else 16 * int(self.experiment.n_tasks) * channels
        return prompts + working + pool + 80 * architecture.size + 16 * MAX_STRETCH * self.protocol.batch_size

    def options(self) -> dict[str, Any]:
        return dataclasses.asdict(self.protocol)


def resolve_model(
    dim: int, model: Any, layers: Any, heads: Any, width: Any, layer_norm: Any
) -> tuple[Architecture, dict[str, Any]]:
    """The architecture, and the five options in their plain form."""
    options = {
        "layers": checks.integer("layers", layers, high=_MAX_LAYERS),
        "heads": checks.integer("heads", heads),
        "width": width,
        "layer_norm": checks.switch("layer_norm", layer_norm),
    }
    if isinstance(model, Stack):
        for name, default in (("layers", 1), ("heads", 1), ("width", None), ("layer_norm", False)):
            if options[name] != default:
                raise InputError(f"{name} is for named models: a Stack and its blocks hold their own")
        return Architecture(dim, model), {"model": model, **options}
    if not isinstance(model, str):
        raise InputError(
            f"{checks.shown(model)} is no model: give one of {', '.join(MODEL_NAMES)}, "
            "or an iclab.models.Stack of blocks"
        )
    names = [checks.choice("model", name, MODEL_NAMES) for name in model.split("+")]
    blocks: list[Any] = []
    for name in names * options["layers"]:
        blocks.append((LinearAttention if name == "linear" else SoftmaxAttention)(heads=options["heads"]))
        blocks += [MLP()] if name == "softmax-mlp" else []
    architecture = Architecture(dim, Stack(*blocks, width=width, layer_norm=layer_norm))
    return architecture, {"model": "+".join(names), **options, "width": architecture.width}

"""This module defines what every kind of network provides."""

import abc
import copy
import json
import math
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from iclab._experiment.probing import Behaviour
from iclab._experiment.prompts import PromptDistribution, dims_of, longest_context
from iclab._support import checks
from iclab._support.errors import InputError, require_extra
from iclab._training.outputs import MEAN, PROBABILITY, Output
from iclab._training.scales import Scales

if TYPE_CHECKING:
    from jax import Array

FLOAT_BYTES = 4  # Networks compute in float32.

# The log loss of one label that was thought nearly impossible has a huge gradient,
# which would stall Adam for a thousand steps. A lower limit would discount such labels
# so much that the variances came out too small.
_LONGEST_LOG_LOSS_GRADIENT = 10.0

# NumPy's arrays and JAX's have no common type.
AnyArray = Any
NamedWeights = Mapping[str, AnyArray]
Shapes = dict[str, tuple[int, ...]]

# These map names to values: options by their Python names, and an object of JSON.
OptionValues = Mapping[str, Any]
Stored = Mapping[str, Any]

# A network is a JAX pytree of weights that can be called. It maps a `context`
# [n, d + 1, ℓ] and `queries` [n, m, d + 1], both scaled, to outputs [n, m]. If it
# predicts a variance, these and the outputs of every other pass have a last axis of 2.
Network = Callable[["Array", "Array"], "Array"]


def require_jax() -> None:
    """Refuse to go on unless the packages for training are installed."""
    require_extra("train", "jax", "equinox", "optax")


class MissingCode(InputError):
    """A stored model holds a class of the user's, and that class was not given."""

    def __init__(
        self, label: object, problem: str = "whose code is not stored"
    ) -> None:
        super().__init__(
            f"the saved model holds your own {str(label)[:100]}, {problem}: in Python, "
            "give its class, or what train was given, as in "
            "TrainedModel.load(folder, model=...)"
        )


class DensePass(NamedTuple):
    """This is what a forward pass finds when it forms every row.

    Attributes:
        predictions: The readout after each layer, in an array [n, layer, m].
        maps: The attention maps, by the index of their block.
    """

    predictions: "Array"
    maps: dict[int, "Array"]


class CpuTuning(NamedTuple):
    """These settings suit a network to a CPU.

    Attributes:
        group_bytes: Prompts pass through the network in groups of about this size.
        least_group: A group has at least so many prompts, if one prompt fits the size.
        narrow: The time goes into small arrays, rather than into large products.
        always_two_threads: Even a small batch is worth sharing between two threads.
    """

    group_bytes: int
    least_group: int = 1
    narrow: bool = False
    always_two_threads: bool = False


@dataclass(frozen=True, kw_only=True)
class NamedModel(abc.ABC):
    """A named model is one that `--model` can ask for.

    Attributes:
        width: Its default width, in words for the help.
        shape: The shape options that it needs, with their defaults.
    """

    width: str
    shape: OptionValues = field(default_factory=dict)

    @abc.abstractmethod
    def describe(self, shape: OptionValues) -> object:
        """Return the description, such as a `Stack`, that has these shape options."""


class Architecture(abc.ABC):
    """An architecture is a network for one dimension, with all but its weights.

    Equal architectures share their compiled code. A subclass sets `shapes`, writes the
    abstract methods, and changes whichever attributes do not fit it.

    Args:
        dim: The number of features, d, or the largest in a mixture.
        source: The description that it is made from, such as a `Stack`.
        length: The length of the training contexts, or the largest in a mixture.
    """

    # This is the name under which it is stored.
    kind: ClassVar[str]
    # These are its values of `--model`.
    named_models: ClassVar[Mapping[str, NamedModel]] = {}
    # These options suit it better than the defaults of `TrainingOptions`.
    defaults: ClassVar[OptionValues] = {}
    # This is Muon's default learning rate for a run of 2,000 steps.
    muon_rate: ClassVar[float] = 0.01
    # Training shortens a gradient to this length, if one is set.
    longest_gradient: float | None = None
    # A wide network gains more from large products than from staying in the cache.
    cpu_tuning: ClassVar[CpuTuning] = CpuTuning(group_bytes=96 * 2**20)

    # These are the shapes of its weights, in their stored order.
    shapes: Shapes
    # It divides each prompt by these, and multiplies its prediction by the labels'.
    scales = Scales()
    # This says what its outputs mean, and so which loss it is trained on.
    output: Output = MEAN
    # It passes the tokens through its layers so many times.
    loops = 1
    # Its learned positions, if it has any, reach a context of this length.
    longest: int | None = None

    # It learns from a query at every position.
    causal = False
    # Its weights act on scaled prompts, so other scales change what it predicts.
    reads_scaled_prompts = True
    # It takes fresh prompts and tasks, unless the experiment sets their number.
    prefers_fresh_data = False
    # The same weights read tokens of any dimension.
    reads_any_dim = False
    # It skips leading rows whose label is NaN, so it can learn from cut contexts.
    skips_blank_rows = False
    # Its network answers several queries that each see the whole context.
    shares_context = False
    # It sees the context only through its Gram matrix, and is given that instead.
    reads_gram = False
    # Its `answer_queries` takes a context that is padded at its end.
    takes_padding = False

    # These fingerprint the user's code in it, if any: its forward pass, and its start.
    code: str | None = None
    start_code: str | None = None

    def __init__(self, dim: int, source: Any, length: int = 1) -> None:
        self.dim = dim
        self.source = source
        self.length = length

    # Descriptions

    @classmethod
    @abc.abstractmethod
    def accepts(cls, source: object) -> bool:
        """Say whether the object describes a network of this kind."""

    @classmethod
    @abc.abstractmethod
    def label(cls, source: Any) -> str:
        """Return the one spelling of a description, for the tables of a sweep."""

    @abc.abstractmethod
    def settings(self) -> dict[str, Any]:
        """Return the `model` and the shape options that tell it from any other."""

    @abc.abstractmethod
    def in_words(self) -> str:
        """Return a short description for people."""

    @abc.abstractmethod
    def stored_fields(self) -> dict[str, Any]:
        """Return what `restore` needs, in the types of JSON."""

    @classmethod
    @abc.abstractmethod
    def restore(cls, stored: Stored, dim: int, length: int, own: object) -> Self:
        """Make it again from its stored fields. `own` holds any of the user's code."""

    # Weights

    @abc.abstractmethod
    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        """Return all starting weights as one vector of float32.

        Those of `output_start` come last.
        """

    def output_start(self) -> dict[str, np.ndarray]:
        """Return the start of the weights that it has only because of its `output`."""
        return {}

    @property
    def size(self) -> int:
        """This is the number of weights."""
        return sum(math.prod(shape) for shape in self.shapes.values())

    def named(self, weights: AnyArray) -> dict[str, AnyArray]:
        """Cut the vector of all weights into its arrays. NumPy's arrays are views."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])
        parts = weights.__array_namespace__().split(weights, ends[:-1])
        return {
            name: part.reshape(self.shapes[name])
            for name, part in zip(self.shapes, parts, strict=True)
        }

    def hidden_matrices(self) -> list[str]:
        """Return the names of the weights that Muon acts on and `init_scale` draws."""
        return [name for name, shape in self.shapes.items() if len(shape) == 2]

    def in_users_units(self, named: NamedWeights) -> dict[str, np.ndarray]:
        """Return the weights with the scales multiplied in, where that is possible."""
        return dict(named)

    # Forward passes

    @abc.abstractmethod
    def network(self, named: NamedWeights) -> Network:
        """Return the network that has these weights."""

    def answer_queries(
        self, named: NamedWeights, context: "Array", seen: "Array", queries: "Array"
    ) -> "Array":
        """Predict each of `queries[m, d + 1]` from one `context[d + 1, ℓ]`.

        If it `takes_padding`, only the first `seen` tokens count. Here JAX computes
        only once whatever does not depend on the query.
        """
        import jax

        network = self.network(named)

        def answer(query: "Array") -> "Array":
            return network(context[None], query[None, None])[0, 0]

        return jax.vmap(answer)(queries)

    @abc.abstractmethod
    def working_bytes(self, length: int) -> int:
        """Estimate what one prompt occupies on its way through the network and back."""

    def prompt_bytes(self, length: int, queries: int) -> int:
        """Return the size of one prompt's inputs and labels."""
        channels = self.dim + 1
        columns = channels if self.reads_gram else length
        return FLOAT_BYTES * (channels * (columns + queries) + queries)

    def check_length(self, length: int, flag: str) -> None:
        """Refuse a context past its learned positions. `flag` sets that length."""
        if self.longest is not None and length > self.longest:
            raise InputError(
                f"the model has learned positions for at most {self.longest:,} tokens, "
                f"not {length:,}: train a model with --no-positions, which reads any "
                f"length, or lower {flag} to {self.longest}"
            )

    def check_prompts(self, prompts: PromptDistribution, flag: str) -> None:
        """Refuse prompts of a size that it cannot read. `flag` sets their length."""
        self.check_length(longest_context(prompts), flag)
        dims = dims_of(prompts)
        if dims != {self.dim} and not self.reads_any_dim:
            raise InputError(
                f"this model reads one dimension, and the prompts have {len(dims)}: "
                "leave dim out of --mix, or use --model table or diagonal"
            )

    # The user's code

    def try_own_code(self) -> None:  # noqa: B027 (Most networks hold none.)
        """Refuse code of the user's that fails, or that looks ahead."""

    def probe(self) -> Behaviour:
        """Ask the user's code in it for its answers to fixed inputs."""
        return Behaviour(answers=())

    @cached_property
    def behaviour(self) -> Behaviour:
        """This is the result of `probe`, which is run only once."""
        if self.code is not None:
            require_jax()
        return self.probe()

    # Variants that read the same weights

    def for_dim(self, dim: int) -> Self:
        """Return it for another dimension if it can read that, or else as it is."""
        if self.reads_any_dim and dim != self.dim:
            return self._changed(dim=dim)
        return self

    def with_scales(self, scales: Scales) -> Self:
        """Return it with other scales. Labels that are classes are never scaled."""
        if self.output == PROBABILITY:
            scales = scales._replace(labels=1.0)
        return self._changed(scales=scales)

    def with_output(self, output: Output) -> Self:
        """Return it with another output. Its other weights keep their order."""
        if output == self.output:
            return self
        longest = type(self).longest_gradient
        if longest is None and output != MEAN:
            longest = _LONGEST_LOG_LOSS_GRADIENT
        changed = self._changed(output=output, longest_gradient=longest)
        dropped = self.output_start()
        kept = {name: self.shapes[name] for name in self.shapes if name not in dropped}
        added = {name: array.shape for name, array in changed.output_start().items()}
        changed.shapes = kept | added
        return changed

    def with_loops(self, loops: int | None) -> Self:
        """Return it with another number of passes. None stands for the same number."""
        if loops in (None, self.loops):
            return self
        if not self.is_looped:
            raise InputError(
                "this model was not trained to loop: train it with --loops 2 or more, "
                "or leave out --test-loops"
            )
        most = self.source._most_loops
        return self._changed(loops=checks.integer("test_loops", loops, high=most))

    @property
    def is_looped(self) -> bool:
        """A looped network was trained with several passes through its layers."""
        return False

    def _changed(self, **changes: object) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        if "behaviour" in vars(self):  # No change bears on the probe.
            changed.behaviour = self.behaviour
        return changed

    def __getstate__(self) -> dict[str, Any]:
        """Leave what was found by use out of a copy, and so out of a fingerprint."""
        cached = ("_key", "behaviour")
        return {name: value for name, value in vars(self).items() if name not in cached}

    # Equality

    def compiled_facts(self) -> list[object]:
        """Return all that its compiled code depends on, in the types of JSON."""
        answers = self.behaviour.answers
        fields = self.stored_fields()
        return [self.kind, self.dim, self.loops, fields, self.code, answers]

    @cached_property
    def _key(self) -> str:
        if not self.behaviour.is_checkable:
            return uuid.uuid4().hex
        return json.dumps([self.compiled_facts(), self.shapes, self.output.name])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Architecture) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


class LayeredArchitecture(Architecture):
    """A layered architecture is one whose layers iclab knows, so it can look inside."""

    # This is the number of heads in each built-in layer.
    heads: list[int]

    @abc.abstractmethod
    def dense_pass(
        self, named: NamedWeights, context: "Array", queries: "Array"
    ) -> DensePass:
        """Pass prompts through it with every row formed, never from a Gram matrix."""

    @property
    def is_looped(self) -> bool:
        return self.source.loops > 1

    def loops_in_words(self) -> list[str]:
        """Return the phrases of `in_words` that concern its loops."""
        phrases = []
        if self.is_looped:
            phrases.append(f"{self.source.loops} loops")
        if self.loops != self.source.loops:
            phrases.append(f"tested with {self.loops}")
        return phrases


class PositionalArchitecture(Architecture):
    """This learns from the last query alone, but has a pass for all positions."""

    @abc.abstractmethod
    def every_position(
        self, named: NamedWeights, context: "Array", queries: "Array"
    ) -> "Array":
        """Predict `queries[n, ℓ + 1, d + 1]`, where query j sees the first j tokens.

        The context is never a Gram matrix.
        """


def joined(arrays: Iterable[AnyArray]) -> np.ndarray:
    """Return the entries of all the arrays as one vector of float32."""
    return np.concatenate([np.asarray(array, np.float32).ravel() for array in arrays])


def spelled_call(description: object, default: object, *arguments: str) -> str:
    """Return the call that makes a dataclass, without the fields that `default` has."""
    keywords = [
        f"{name}={value}"
        for name, value in vars(description).items()
        if value != getattr(default, name)
    ]
    return f"{type(description).__name__}({', '.join([*arguments, *keywords])})"

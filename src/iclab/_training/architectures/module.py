"""This module makes an architecture of a user's whole Equinox module.

Its weights are its floating-point arrays. It reads prompts in the user's own units, so
that it means the same inside training and outside.
"""

import math
import sys
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from iclab._experiment.probing import Behaviour, probe_module
from iclab._predictors.prediction import Prediction
from iclab._support.devices import on_cpu
from iclab._support.errors import InputError
from iclab._support.fingerprints import fingerprint
from iclab._support.labels import label_of
from iclab._training.architectures.base import (
    FLOAT_BYTES,
    Architecture,
    MissingCode,
    NamedWeights,
    Network,
    Stored,
    joined,
)
from iclab._training.outputs import GAUSSIAN, PROBABILITY, paired
from iclab._training.own import call_users_code, nudged, try_module
from iclab.models import Module, ModuleMaker

if TYPE_CHECKING:
    from jax import Array

_LABEL_DIGITS = 6  # So many digits of a digest tell instances apart in a table.
_LEAST_CHANNELS = 64  # A module's memory is reckoned for tokens of at least this width.

# A module answers with an array, a pair (mean, variance), or a `Prediction`.
_Answer = Any


class ModuleArchitecture(Architecture):
    """This is a user's module, given as an instance or as what makes one."""

    kind = "module"
    reads_scaled_prompts = False

    def __init__(self, dim: int, source: Module | ModuleMaker, length: int = 1) -> None:
        import equinox as eqx
        import jax

        super().__init__(dim, source, length)
        self._name = _class_of(source).__name__
        with on_cpu():
            module = self._made(seed=0)
        arrays, self._rest = eqx.partition(module, eqx.is_inexact_array)
        self.code = fingerprint(self._rest)

        paths_and_arrays, self._tree = jax.tree.flatten_with_path(arrays)
        self.shapes = {}
        for path, array in paths_and_arrays:
            self.shapes[jax.tree_util.keystr(path).lstrip(".")] = array.shape
        is_complex = any(np.iscomplexobj(array) for _, array in paths_and_arrays)
        if is_complex or not self.size:
            raise InputError(
                f"{self._name} has no weights, or complex ones: "
                "give it real floating-point arrays"
            )
        self.start_code = _start_fingerprint(source)
        self.causal = hasattr(module, "by_position")
        self.prefers_fresh_data = self.causal

    @classmethod
    def accepts(cls, source: object) -> bool:
        equinox = sys.modules.get("equinox")  # A user who has a module has imported it.
        return equinox is not None and issubclass(_class_of(source), equinox.Module)

    @classmethod
    def label(cls, source: Module | ModuleMaker) -> str:
        if not _is_instance(source):
            return label_of(source)
        digest = _start_fingerprint(source)[:_LABEL_DIGITS]
        return f"{type(source).__name__}#{digest}"

    def in_words(self) -> str:
        return self._name if _is_instance(self.source) else label_of(self.source)

    def settings(self) -> dict[str, Any]:
        return {"model": self.in_words()}

    def stored_fields(self) -> dict[str, Any]:
        return {"module": self.in_words()}

    @classmethod
    def restore(cls, stored: Stored, dim: int, length: int, own: Any) -> Self:
        if not cls.accepts(own):
            raise MissingCode(stored["module"])
        return cls(dim, own, length)

    def compiled_facts(self) -> list[object]:
        return [*super().compiled_facts(), self.start_code, self.scales]

    def _made(self, seed: int) -> Module:
        """Return the module with its starting weights."""
        import jax

        if _is_instance(self.source):
            return self.source
        return call_users_code(
            f"{self._name}(dim=..., key=...)",
            lambda: self.source(dim=self.dim, key=jax.random.key(seed)),
            remedy="accept these two, and fix other arguments with functools.partial",
        )

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        return joined(_float_arrays(self._made(seed=int(rng.integers(2**31)))))

    def module(self, named: NamedWeights) -> Any:
        """Return an instance of the user's class that has these weights."""
        import equinox as eqx
        import jax

        arrays = [jax.numpy.asarray(named[name]) for name in self.shapes]
        return eqx.combine(jax.tree.unflatten(self._tree, arrays), self._rest)

    def network(self, named: NamedWeights) -> Network:
        import jax

        return jax.tree_util.Partial(self._predict, named)

    def _predict(
        self, named: NamedWeights, context: "Array", queries: "Array"
    ) -> "Array":
        """Give the module each prompt in the user's units, and scale its answers."""
        import jax

        module = self.module(named)
        x = context[:, :-1].mT * self.scales.features
        y = context[:, -1] * self.scales.labels
        x_queries = queries[..., :-1] * self.scales.features
        if x_queries.shape[1] > 1:
            answer = jax.vmap(module.by_position)(x, y, x_queries)
        else:
            answer = jax.vmap(module.__call__)(x, y, x_queries[:, 0])
        shape = x_queries.shape[:2]
        if self.output == PROBABILITY:
            return self._log_odds_in(answer).reshape(shape) / 2
        mean = _mean_in(answer).reshape(shape) / self.scales.labels
        if self.output != GAUSSIAN:
            return mean
        log_variance = self._log_variance_in(answer).reshape(shape)
        return paired(mean, log_variance - 2 * math.log(self.scales.labels))

    def _log_variance_in(self, answer: _Answer) -> "Array":
        """Return the logarithm of the variance in the module's answer."""
        import jax.numpy as jnp

        variance = _as_prediction(answer).variance
        if variance is None:
            raise InputError(
                f"--loss log needs a variance, and {self._name} returns none: "
                "let it return the pair (mean, variance), or use --loss squared"
            )
        return jnp.log(variance)

    def _log_odds_in(self, answer: _Answer) -> "Array":
        """Return the log-odds of +1, which a single number is taken to be."""
        from jax.scipy.special import logit

        if not isinstance(answer, tuple):
            return answer
        prediction = _as_prediction(answer)
        if prediction.log_odds is not None:
            return prediction.log_odds
        if prediction.probability is None:
            raise InputError(
                f"on labels of ±1, --loss log needs a probability, and {self._name} "
                "returns none: let it return one number, the log-odds of +1"
            )
        return logit(prediction.probability)

    def working_bytes(self, length: int) -> int:
        """Guess that each matrix acts on every token, and that one of them attends."""
        outputs = sum(shape[0] for shape in self.shapes.values() if len(shape) > 1)
        values_a_token = 4 * max(outputs, _LEAST_CHANNELS) + 4 * length
        return FLOAT_BYTES * (length + 1) * values_a_token

    def try_own_code(self) -> None:
        rng = np.random.default_rng(0)
        weights = nudged(self.initial_weights(rng), rng)
        module = self.module(self.named(weights))
        if self.output == PROBABILITY:
            try_module(module, self.dim, self.length, self._log_odds_in)
            return
        try_module(module, self.dim, self.length, _mean_in)
        if self.output == GAUSSIAN:
            number = "positive variances"
            try_module(module, self.dim, self.length, self._log_variance_in, number)

    def probe(self) -> Behaviour:
        return probe_module(self.source, self.dim, self.length)


def _as_prediction(answer: _Answer) -> Prediction:
    if not isinstance(answer, tuple):
        return Prediction(answer)
    if isinstance(answer, Prediction):
        return answer
    mean, variance = answer
    return Prediction(mean, variance)


def _mean_in(answer: _Answer) -> "Array":
    return _as_prediction(answer).mean


def _class_of(source: object) -> type:
    if isinstance(source, partial):
        source = source.func
    return source if isinstance(source, type) else type(source)


def _is_instance(source: object) -> bool:
    return isinstance(source, _class_of(source))


def _float_arrays(module: object) -> list["Array"]:
    import equinox as eqx
    import jax

    return jax.tree.leaves(eqx.filter(module, eqx.is_inexact_array))


def code_fingerprint(source: object) -> str:
    """Return the fingerprint of a module's class, or of an instance without weights.

    The probe covers the weights, whose last digits may depend on the processor.
    """
    if not _is_instance(source):
        return fingerprint(source)
    import equinox as eqx

    return fingerprint(eqx.filter(source, eqx.is_inexact_array, inverse=True))


def _start_fingerprint(source: object) -> str:
    """Return a digest that also tells apart instances with different weights.

    The weights count by four digits of one weighted sum, which rounding rarely moves.
    """
    if not _is_instance(source):
        return fingerprint(source)
    weighted_sum = 0.0
    for place, array in enumerate(_float_arrays(source)):
        weighted_sum += np.ravel(array) @ np.cos(place + np.arange(array.size))
    return fingerprint([code_fingerprint(source), f"{weighted_sum:.3e}"])

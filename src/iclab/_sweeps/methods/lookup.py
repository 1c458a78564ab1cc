"""This module finds the method that a name or an object stands for."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias, cast

from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.references import is_reference
from iclab._sweeps.methods.base import Method
from iclab._sweeps.methods.predictor import PredictorMethod
from iclab._sweeps.methods.simulation import SimulationMethod
from iclab._sweeps.methods.swept import SweptMethod
from iclab._sweeps.methods.theory import THEORIES
from iclab._sweeps.methods.training import TrainingMethod
from iclab._sweeps.methods.users import wrapped

if TYPE_CHECKING:
    from iclab._predictors.resolve import PredictorLike
    from iclab.models import Model

# This is anything that a sweep takes as one method.
MethodLike: TypeAlias = "str | Method | Model | PredictorLike"
# A mapping gives its methods the labels that are its keys.
LabelledMethods: TypeAlias = "MethodLike | Mapping[str, MethodLike]"
Methods: TypeAlias = "LabelledMethods | Sequence[LabelledMethods]"


def as_method(method: MethodLike) -> Method:
    """Return the `Method` that a sweep makes of a name, a model or a predictor.

    >>> import iclab
    >>> iclab.methods.as_method(iclab.baselines.Nearest(5)).name
    'nearest:5'
    >>> iclab.methods.as_method("Linear+Softmax").name
    'linear+softmax'
    """
    if isinstance(method, Method):
        return method
    return swept_method(method)


def swept_method(method: MethodLike) -> SweptMethod:
    """Return what `as_method` does, but with a user's own `Method` in its wrapper."""
    if isinstance(method, SweptMethod):
        return method
    if isinstance(method, Method):
        return wrapped(method)
    if isinstance(method, str) and names_reduced_model(method):
        return _reduced_model_method(method)

    from iclab._training.for_sweeps import is_model  # Training is slow to load.

    if is_model(method):
        return TrainingMethod.of(cast("Model", method))
    _check_predictor(method)
    return PredictorMethod.of(cast("PredictorLike", method))


def names_reduced_model(text: str) -> bool:
    """Tell whether text names a theory or the simulation, without loading the rest."""
    kind = text.partition(":")[0].strip().lower()
    return kind in THEORIES or text.strip().lower() == SimulationMethod.kind


def built_in_names() -> list[str]:
    """Return the name of every built-in method, without its parameters."""
    from iclab._predictors.resolve import PREDICTOR_NAMES
    from iclab._training.for_sweeps import MODEL_NAMES

    return [*THEORIES, SimulationMethod.kind, *MODEL_NAMES, *PREDICTOR_NAMES]


def _reduced_model_method(text: str) -> SweptMethod:
    kind, colon, predictor = text.partition(":")
    kind = kind.strip().lower()
    if kind == SimulationMethod.kind:
        return SimulationMethod(name=kind)
    if colon:
        return THEORIES[kind].of(predictor.strip())
    return THEORIES[kind](name=kind)


def _check_predictor(method: object) -> None:
    """Refuse what is no predictor, with a message that lists all kinds of method."""
    from iclab._predictors.resolve import names_baseline

    if isinstance(method, str):
        if names_baseline(method):
            return
        unknown = checks.unknown("method", method, built_in_names())
        if is_reference(method):
            raise InputError(
                f"{unknown}. Only a flag may name package.module:name, since a file "
                "never runs code; in Python, pass the object"
            )
        raise unknown
    if isinstance(method, type):
        raise InputError(
            f"the method is a class: pass an instance, {method.__name__}()"
        )
    if not (callable(method) or hasattr(method, "predictor") or hasattr(method, "fit")):
        raise InputError(
            f"{checks.shown(method)} is no method: give a name such as theory, a model "
            "that train takes, a predictor that evaluate takes, or an "
            "iclab.methods.Method"
        )

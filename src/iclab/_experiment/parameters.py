"""The parameters within a setting, such as `kernel.length` and `task.count`."""

import copy
import dataclasses
from typing import Any

from iclab import kernels, spectra
from iclab._experiment import spelling
from iclab._experiment.settings import SETTINGS
from iclab._experiment.spelling import Absent, parameter_fields
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.matrices import ArrayValue

_WEIGHTS = {spelling.KERNELS: "weight", spelling.COVARIANCES: "scale"}


def parameter_keys() -> dict[str, str]:
    """Each `setting.parameter` of the built-in kinds, and the form of one that has it."""
    keys = {}
    for key, setting in SETTINGS.items():
        if (catalogue := setting.catalogue) is None:
            continue
        for name, kind in catalogue.kinds.items():
            for field in () if name in catalogue.readers else parameter_fields(kind):
                keys[f"{key}.{field.name}"] = (
                    f"{name}:{1 if field.default in (dataclasses.MISSING, None) else field.default:g}"
                )
        if catalogue in _WEIGHTS:
            keys[f"{key}.{_WEIGHTS[catalogue]}"] = "exponential:4@0.5+independent@0.5"
    return keys


def parameters(value: Any) -> dict[str, Any]:
    """What can be varied in a setting's value.

    A mixture has those of its terms that only one of them has. A mixture of two kernels also has
    `weight`, the first one's, and a covariance with one weight has it as `scale`.
    """
    if isinstance(value, spelling.MIXTURES):
        pairs = [pair for term, _ in value.terms for pair in parameters(term).items()]
        names = [name for name, _ in pairs]
        weight, count = (
            ("weight", 2) if isinstance(value, kernels.Mixture) else ("scale", 1)
        )
        found = {name: parameter for name, parameter in pairs if names.count(name) == 1}
        return found | (
            {weight: value.terms[0][1]} if len(value.terms) == count else {}
        )
    if isinstance(value, ArrayValue | Absent):
        return {}
    if dataclasses.is_dataclass(value):
        return {
            field.name: getattr(value, field.name) for field in parameter_fields(value)
        }
    return {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if not name.startswith("_")
    }


def with_parameter(owner: Any, key: str, value: Any) -> Any:
    """A copy of a setting's value, with the parameter that `key` names (`kernel.length`) changed.

    Any covariance takes `scale`, as if `@` followed it.
    """
    setting, _, name = key.partition(".")
    known = parameters(owner)
    if (
        name == "scale"
        and name not in known
        and isinstance(owner, spelling.AnyCovariance)
    ):
        return spelling.covariance_of_terms([(owner, checks.number(key, value, 0))])
    if name not in known:
        example = parameter_keys().get(key)
        raise InputError(
            f"cannot vary {key}: {setting} is {spelling.named(owner)}, "
            f"which has {'only ' + ', '.join(known) if known else 'no parameters'}. "
            f"Set one that has this parameter{f', as in {checks.flag(setting)} {example}' * bool(example)}"
        )
    if isinstance(owner, spelling.MIXTURES):
        return _changed_mixture(owner, key, value)
    if dataclasses.is_dataclass(owner) and not isinstance(owner, type):
        return dataclasses.replace(owner, **{name: value})
    changed = copy.copy(owner)
    setattr(changed, name, value)
    return changed


def _changed_mixture(
    mixture: kernels.Mixture | spectra.Mixture, key: str, value: Any
) -> Any:
    name, terms = key.partition(".")[2], list[Any](mixture.terms)
    if name == "scale":
        return spelling.covariance_of_terms(
            [(terms[0][0], checks.number(key, value, 0))]
        )
    if name == "weight":
        weight = checks.number(key, value, 0, 1)
        return kernels.Mixture(
            (terms[0][0], weight), (terms[1][0], round(1 - weight, 15))
        )
    return type(mixture)(
        *(
            (with_parameter(t, key, value) if name in parameters(t) else t, w)
            for t, w in terms
        )
    )

"""List and change the parameters within a setting, such as `kernel.length`."""

import copy
import dataclasses
from collections import Counter
from typing import Any

from iclab import kernels, spectra
from iclab._experiment import spelling
from iclab._experiment.catalogue import Absent, Catalogue, parameter_fields
from iclab._experiment.settings import SETTINGS
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.matrices import ArrayValue

_Mixture = kernels.Mixture | spectra.Mixture

# This is the name under which the weight after an @ can be varied.
_WEIGHT_NAMES = {spelling.KERNELS: "weight", spelling.COVARIANCES: "scale"}
_WEIGHTED_EXAMPLE = "exponential:4@0.5+independent@0.5"

# Rounding to this many decimals makes 1 − 0.9 into 0.1, as a user would have typed it.
_WEIGHT_DECIMALS = 15


def parameter_keys() -> dict[str, str]:
    """Return each built-in `setting.parameter`, with a value that has it."""
    keys = {}
    for key, setting in SETTINGS.items():
        if setting.catalogue is not None:
            for name, example in _examples(setting.catalogue).items():
                keys[f"{key}.{name}"] = example
    return keys


def _examples(catalogue: Catalogue) -> dict[str, str]:
    """Return each parameter of a catalogue's kinds, with the spelling of its kind."""
    examples = {}
    for name, kind in catalogue.kinds.items():
        if name in catalogue.readers:
            continue
        fields = parameter_fields(kind)
        for field in fields:
            has_default = fields[0].default not in (dataclasses.MISSING, None)
            number = fields[0].default if has_default else 1
            examples[field.name] = f"{name}:{number:g}"
    if catalogue in _WEIGHT_NAMES:
        examples[_WEIGHT_NAMES[catalogue]] = _WEIGHTED_EXAMPLE
    return examples


def parameters(value: object) -> dict[str, Any]:
    """Return what can be varied in a setting's value, by name."""
    if isinstance(value, spelling.MIXTURES):
        return _mixture_parameters(value)
    if isinstance(value, ArrayValue | Absent):
        return {}
    if dataclasses.is_dataclass(value):
        names = [field.name for field in parameter_fields(value)]
    else:
        attributes = getattr(value, "__dict__", {})
        names = [name for name in attributes if not name.startswith("_")]
    return {name: getattr(value, name) for name in names}


def _mixture_parameters(mixture: _Mixture) -> dict[str, Any]:
    """Return the parameters that only one of the terms has, and any lone weight.

    A mixture of two kernels has the first one's `weight`. A covariance of one term has
    its weight as `scale`.
    """
    pairs: list[tuple[str, Any]] = []
    for part, _ in mixture.terms:
        pairs += parameters(part).items()
    counts = Counter(name for name, _ in pairs)
    found = {name: value for name, value in pairs if counts[name] == 1}

    _, first_weight = mixture.terms[0]
    if isinstance(mixture, kernels.Mixture) and len(mixture.terms) == 2:
        found["weight"] = first_weight
    if isinstance(mixture, spectra.Mixture) and len(mixture.terms) == 1:
        found["scale"] = first_weight
    return found


def with_parameter(owner: Any, key: str, value: object, verb: str = "vary") -> Any:
    """Return a copy of a setting's value, with one parameter changed.

    `key` names the parameter, as in `kernel.length`. Any covariance takes `scale`, as
    if an @ followed it. `verb` says in an error what was to be done to the key.
    """
    name = key.partition(".")[2]
    if name not in parameters(owner):
        if name == "scale" and isinstance(owner, spelling.AnyCovariance):
            return _scaled(owner, key, value)
        raise _no_such_parameter(owner, key, verb)
    if isinstance(owner, spelling.MIXTURES):
        return _changed_mixture(owner, key, value)
    if dataclasses.is_dataclass(owner) and not isinstance(owner, type):
        return dataclasses.replace(owner, **{name: value})
    changed = copy.copy(owner)
    setattr(changed, name, value)
    return changed


def _no_such_parameter(owner: object, key: str, verb: str) -> InputError:
    setting = key.partition(".")[0]
    known = parameters(owner)
    has = f"only {', '.join(known)}" if known else "no parameters"
    remedy = "Set one that has this parameter"
    example = parameter_keys().get(key)
    if example:
        remedy += f", as in {checks.flag(setting)} {example}"
    return InputError(
        f"cannot {verb} {key}: {setting} is {spelling.named(owner)}, which has "
        f"{has}. {remedy}"
    )


def _scaled(covariance: object, key: str, scale: object) -> spelling.AnyCovariance:
    return spelling.covariance_of_terms([(covariance, checks.number(key, scale, 0))])


def _changed_mixture(mixture: _Mixture, key: str, value: object) -> object:
    """Return a mixture with its weight, or one term's parameter, changed."""
    name = key.partition(".")[2]
    parts: list[Any] = [part for part, _ in mixture.terms]
    if name == "scale":
        return _scaled(parts[0], key, value)
    if name == "weight":
        weight = checks.number(key, value, 0, 1)
        rest = round(1 - weight, _WEIGHT_DECIMALS)
        return kernels.Mixture((parts[0], weight), (parts[1], rest))

    terms: list[Any] = []
    for part, weight in mixture.terms:
        if name in parameters(part):
            part = with_parameter(part, key, value)
        terms.append((part, weight))
    return type(mixture)(*terms)

"""Kernels and covariances as flags and files spell them, and back."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from iclab import kernels, spectra
from iclab._description.explicit import ArrayValue
from iclab._support import checks
from iclab._support.arrayfile import read_array
from iclab._support.errors import InputError

AnyKernel = kernels.Kernel | kernels.Matrix
AnyCovariance = spectra.Spectrum | spectra.Explicit

KERNELS: dict[str, type] = {
    "independent": kernels.Independent,
    "exponential": kernels.Exponential,
    "ar1": kernels.AR1,
    "powerlaw": kernels.PowerLaw,
    "constant": kernels.Constant,
    "lags": kernels.Lags,
    "matrix": kernels.Matrix,
}
COVARIANCES: dict[str, type] = {
    "isotropic": spectra.Isotropic,
    "powerlaw": spectra.PowerLaw,
    "linear": spectra.Linear,
    "lowrank": spectra.LowRank,
    "spike": spectra.Spike,
    "file": spectra.Explicit,
}
_NAMES = {kind: name for table in (KERNELS, COVARIANCES) for name, kind in table.items()}
_FILE_NAMES = [name for kind, name in _NAMES.items() if issubclass(kind, ArrayValue)]


def _parse(what: str, text: str, table: Mapping[str, type]) -> Any:
    name, _, argument = (part.strip() for part in text.partition(":"))
    name = checks.choice(what, name, table)
    kind = table[name]
    parameters = ["file"] if name in _FILE_NAMES else [field.name for field in dataclasses.fields(kind)]
    if bool(argument) != bool(parameters):
        raise InputError(
            f"write the {what} {checks.shown(text)} as {':'.join([name, *map(str.upper, parameters)])}"
        )
    if name in _FILE_NAMES:
        return kind(read_array(Path(argument)))
    return kind(argument) if argument else kind()


def as_kernel(value: Any) -> AnyKernel:
    if isinstance(value, AnyKernel):
        return value
    if isinstance(value, str):
        return _parse("kernel", value, KERNELS)
    array = _as_array("kernel", value, "exponential:4")
    return kernels.Lags(array) if array.ndim == 1 else kernels.Matrix(array)


def as_covariance(value: Any) -> AnyCovariance:
    if isinstance(value, AnyCovariance):
        return value
    if isinstance(value, str):
        return _parse("covariance", value, COVARIANCES)
    return spectra.Explicit(_as_array("covariance", value, "powerlaw:0.9"))


def _as_array(what: str, value: Any, example: str) -> np.ndarray:
    if not isinstance(value, list | tuple) and np.ndim(value) == 0:
        raise InputError(f"{checks.shown(value)} is no {what}: give text such as {example!r}, or an array")
    return checks.real_array(f"the {what}", value)


def anchored(value: Any, folder: Path) -> Any:
    """A setting whose file, if it names one, is looked for in `folder`."""
    if isinstance(value, str):
        name, _, path = (part.strip() for part in value.partition(":"))
        if path and name.lower() in _FILE_NAMES:
            return f"{name}:{folder / path}"
    return value


def is_built_in(value: Any) -> bool:
    return type(value) in _NAMES


def portable_kernel(kernel: AnyKernel, context_length: int) -> AnyKernel:
    """The kernel itself if it is built in; a user's own class is replaced by its values."""
    if isinstance(kernel, kernels.Matrix) or is_built_in(kernel):
        return kernel
    name = f"the result of {type(kernel).__name__}.evaluate"
    values = checks.real_array(name, kernel.evaluate(np.arange(context_length + 1.0)))
    if values.shape != (context_length + 1,):
        raise InputError(f"{name} has shape {values.shape}: return one correlation for each lag")
    return kernels.Lags(values)


def portable_covariance(covariance: AnyCovariance, dim: int) -> AnyCovariance:
    """The covariance itself if it is built in; a user's own class is replaced by its values."""
    if isinstance(covariance, spectra.Explicit) or is_built_in(covariance):
        return covariance
    return spectra.Explicit(covariance.variances(dim))


def label(value: Any) -> str:
    """A built-in kernel or covariance as short text. An array appears as a digest of its content."""
    name = _NAMES[type(value)]
    if isinstance(value, ArrayValue):
        return f"{name}#{value._digest}"
    return ":".join([name, *(repr(parameter).removesuffix(".0") for parameter in vars(value).values())])


def spelled(value: Any) -> Any:
    """A setting as a file holds it: arrays as lists, kernels and covariances as text."""
    if isinstance(value, ArrayValue):
        return value.values.tolist()
    if is_built_in(value):
        return label(value)
    return "inf" if value == np.inf else value

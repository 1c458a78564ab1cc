"""Spell kernels, covariances, tasks, tokens and noise, as flags and files do.

The catalogues here read a setting from its text. `label`, `named` and `spelled` turn it
back into text, for a key, a message and a file.
"""

import abc
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from iclab import kernels, noise, spectra, tasks, tokens
from iclab._experiment.catalogue import (
    OWN_PREFIX,
    Absent,
    Catalogue,
    Term,
    parameter_fields,
)
from iclab._support import checks, toeplitz
from iclab._support.caveats import CodedText, code_of
from iclab._support.errors import InputError
from iclab._support.files import DIGEST_LENGTH
from iclab._support.fingerprints import fingerprint
from iclab._support.labels import label_of
from iclab._support.matrices import ArrayValue

AnyKernel = kernels.Kernel | kernels.Matrix
AnyCovariance = spectra.Spectrum | spectra.Explicit
KernelLike = AnyKernel | str | ArrayLike
CovarianceLike = AnyCovariance | str | ArrayLike
MIXTURES = (kernels.Mixture, spectra.Mixture)

# A label holds these marks, which a message leaves out. Labels that version 0.2 stored
# may have "unknown" in place of a digest.
_MARKS = re.compile(rf"^{OWN_PREFIX}|#(unknown|[0-9a-f]{{{DIGEST_LENGTH}}})")


class Composite(abc.ABC):
    """This is the base of values that hold other settings, and spell themselves."""

    @abc.abstractmethod
    def label(self) -> str:
        """Return the value as text."""

    def spelled(self) -> Any:
        """Return the value as a file holds it."""
        return self.label()


def _kernel_of_array(values: ArrayLike) -> AnyKernel:
    array = checks.real_array("the kernel", values)
    return kernels.Lags(array) if array.ndim == 1 else kernels.Matrix(array)


def _kernel_of_terms(terms: Sequence[Term]) -> AnyKernel:
    """Return the weighted sum of kernels. It is a matrix if any term is one."""
    sizes = {len(part.values) for part, _ in terms if isinstance(part, kernels.Matrix)}
    if not sizes:
        mixture = kernels.Mixture(*terms)
        return terms[0][0] if len(terms) == 1 else mixture

    kernels._check_total_weight(sum(weight for _, weight in terms))
    if len(sizes) > 1:
        raise InputError(
            "the matrices of this mixture differ in size: give all of them ℓ + 1 rows"
        )
    (size,) = sizes
    total = np.zeros((size, size))
    for kernel, weight in terms:
        if isinstance(kernel, kernels.Matrix):
            matrix = kernel.values
        else:
            matrix = toeplitz.dense(kernel.evaluate(np.arange(float(size))), size)
        total += weight * matrix
    return kernels.Matrix(total)


def covariance_of_terms(terms: Sequence[Term]) -> AnyCovariance:
    """Return the weighted sum of covariances. It is an array if any term is one."""
    dims = {len(part.values) for part, _ in terms if isinstance(part, spectra.Explicit)}
    if not dims:
        is_unscaled = [weight for _, weight in terms] == [1]
        return terms[0][0] if is_unscaled else spectra.Mixture(*terms)

    if len(dims) > 1:
        raise InputError(
            "the covariances of this sum differ in size: give all of them one dimension"
        )
    (dim,) = dims
    arrays = []
    for covariance, weight in terms:
        if isinstance(covariance, spectra.Explicit):
            arrays.append(weight * covariance.values)
        else:
            arrays.append(weight * covariance.variances(dim))
    if any(array.ndim == 2 for array in arrays):
        arrays = [array if array.ndim == 2 else np.diag(array) for array in arrays]
    return spectra.Explicit(sum(arrays))


def _array_reader(kind: Callable[[np.ndarray], ArrayValue]) -> Callable[[Path], Any]:
    """Return a function that makes an object of this kind from a file's array."""

    def read(path: Path) -> ArrayValue:
        from iclab._tables.arrays import read_array

        return kind(read_array(path))

    return read


def _read_table(path: Path) -> tokens.Table:
    """Read a table of tokens, which keeps the reader's warnings for results to show."""
    from iclab._tables.measurements import read_tokens

    rows, warnings = read_tokens(path)
    table = tokens.Table(rows)
    table._reading_warnings = tuple(map(_about_table, warnings))
    return table


def _about_table(warning: str) -> CodedText:
    text = f"in the table of tokens, {warning}"
    if "--" in warning:  # It recommends a flag.
        text += " (table:FILE takes no flags for reading, so mend the file instead)"
    return CodedText(text, str(code_of(warning)))


KERNELS = Catalogue(
    what="kernel",
    base=AnyKernel,
    kinds={
        "independent": kernels.Independent,
        "exponential": kernels.Exponential,
        "ar1": kernels.AR1,
        "powerlaw": kernels.PowerLaw,
        "constant": kernels.Constant,
        "lags": kernels.Lags,
        "matrix": kernels.Matrix,
    },
    readers={
        "lags": _array_reader(kernels.Lags),
        "matrix": _array_reader(kernels.Matrix),
    },
    from_array=_kernel_of_array,
    from_terms=_kernel_of_terms,
)
COVARIANCES = Catalogue(
    what="covariance",
    base=AnyCovariance,
    kinds={
        "isotropic": spectra.Isotropic,
        "powerlaw": spectra.PowerLaw,
        "linear": spectra.Linear,
        "lowrank": spectra.LowRank,
        "spike": spectra.Spike,
        "file": spectra.Explicit,
    },
    readers={"file": _array_reader(spectra.Explicit)},
    from_array=spectra.Explicit,
    from_terms=covariance_of_terms,
)
TASKS = Catalogue(
    what="task",
    base=tasks.Family,
    kinds={
        "linear": tasks.Linear,
        "sparse": tasks.Sparse,
        "relu": tasks.Relu,
        "sign": tasks.Sign,
        "logistic": tasks.Logistic,
        "quadratic": tasks.Quadratic,
        "relu-net": tasks.ReluNet,
        "tree": tasks.Tree,
        "gp": tasks.GaussianProcess,
        "autoregressive": tasks.Autoregressive,
    },
    keeps_own=True,
)
TOKENS = Catalogue(
    what="token distribution",
    base=tokens.Distribution,
    kinds={
        "gaussian": tokens.Gaussian,
        "student": tokens.Student,
        "uniform": tokens.Uniform,
        "orthant": tokens.Orthant,
        "table": tokens.Table,
    },
    readers={"table": _read_table},
    from_array=tokens.Table,
    keeps_own=True,
)
NOISES = Catalogue(
    what="noise distribution",
    base=noise.Distribution,
    kinds={
        "gaussian": noise.Gaussian,
        "student": noise.Student,
        "outliers": noise.Outliers,
    },
    keeps_own=True,
)
_CATALOGUES = (KERNELS, COVARIANCES, TASKS, TOKENS, NOISES)
_NAME_OF_KIND = {
    kind: name for catalogue in _CATALOGUES for name, kind in catalogue.kinds.items()
}
_BUILT_IN_TYPES = {int, float, str, *_NAME_OF_KIND}
_BASES_KEPT_AS_OBJECTS = tuple(each.base for each in _CATALOGUES if each.keeps_own)


def is_built_in(value: Any) -> bool:
    """Return whether a file can hold this object as it is: as text, or as one array."""
    if type(value) not in MIXTURES:
        return type(value) in _NAME_OF_KIND
    parts = [part for part, _ in value.terms]
    return all(is_built_in(part) and not isinstance(part, ArrayValue) for part in parts)


def is_user_defined(value: object) -> bool:
    """Return whether this is a user's object for which no text or array can stand."""
    # The first test spares most values the slow one against abstract classes.
    if type(value) in _BUILT_IN_TYPES:
        return False
    return isinstance(value, _BASES_KEPT_AS_OBJECTS)


def portable_kernel(kernel: AnyKernel, context_length: int) -> AnyKernel:
    """Return a built-in kernel as it is, and the values of any other."""
    if isinstance(kernel, kernels.Matrix) or is_built_in(kernel):
        return kernel
    name = f"the result of {type(kernel).__name__}.evaluate"
    lags = np.arange(context_length + 1.0)
    values = checks.real_array(name, kernel.evaluate(lags))
    if values.shape != lags.shape:
        raise InputError(
            f"{name} has shape {values.shape}: return one correlation for each lag"
        )
    return kernels.Lags(values)


def portable_covariance(covariance: AnyCovariance, dim: int) -> AnyCovariance:
    """Return a built-in covariance as it is, and the values of any other."""
    if isinstance(covariance, spectra.Explicit) or is_built_in(covariance):
        return covariance
    return spectra.Explicit(covariance.variances(dim))


def portable(value: Any, dim: int, context_length: int) -> Any:
    """Return any setting, with its values in place of a user's kernel or spectrum."""
    if isinstance(value, AnyKernel):
        return portable_kernel(value, context_length)
    if isinstance(value, AnyCovariance):
        return portable_covariance(value, dim)
    return value


def label(value: Any) -> Any:
    """Return a setting as a number or a short text, which tells it from all others.

    An array is known by a digest, and a user's own object by its fingerprint.
    """
    if isinstance(value, str | int | float):
        return "inf" if value == math.inf else value
    if type(value) in _NAME_OF_KIND:
        return _built_in_label(value)
    if isinstance(value, Absent):
        return value.label
    if isinstance(value, Composite):
        return value.label()
    if is_user_defined(value):
        return f"{OWN_PREFIX}{label_of(value)}#{fingerprint(value)}"
    if type(value) in MIXTURES:
        terms = [f"{label(part)}@{_number_text(share)}" for part, share in value.terms]
        return "+".join(terms)
    return label_of(value)


def _built_in_label(value: object) -> str:
    name = _NAME_OF_KIND[type(value)]
    if isinstance(value, ArrayValue):
        return f"{name}#{value._digest}"
    fields = parameter_fields(value)
    # The parameters after the first are left out while they have their defaults.
    while len(fields) > 1 and getattr(value, fields[-1].name) == fields[-1].default:
        fields.pop()
    parameters = [getattr(value, field.name) for field in fields]
    texts = [_number_text(each) for each in parameters if each is not None]
    return ":".join([name, *texts])


def _number_text(number: float | str) -> str:
    return str(number).removesuffix(".0")


def named(value: object) -> str:
    """Return a setting as a message names it, which is its label without digests."""
    return _MARKS.sub("", str(label(value)))


def spelled(value: object) -> Any:
    """Return a setting as a file holds it.

    An array becomes a list, and a gap in a table of tokens becomes an empty row.
    """
    if isinstance(value, Composite):
        return value.spelled()
    if not isinstance(value, ArrayValue) or is_user_defined(value):
        return label(value)
    rows = value.values.tolist()
    if isinstance(value, tokens.Table):
        return [[] if math.isnan(row[0]) else row for row in rows]
    return rows

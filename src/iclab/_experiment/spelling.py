"""Kernels, covariances, tasks, tokens and noise as flags and files spell them, and back."""

import dataclasses
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from iclab import kernels, noise, spectra, tasks, tokens
from iclab._support import checks, toeplitz
from iclab._support.errors import InputError
from iclab._support.fingerprints import fingerprint
from iclab._support.labels import label_of
from iclab._support.matrices import ArrayValue
from iclab._support.records import CodedText, code_of
from iclab._support.references import is_reference

Term = tuple[Any, float]


@dataclasses.dataclass(frozen=True)
class Absent:
    """Stands for a user's own object that a file only names: opening a file never runs code."""

    label: str


def parameter_fields(kind: Any) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(kind) if field.init]


@dataclasses.dataclass(frozen=True, eq=False)
class Catalogue:
    """The built-in kinds of one thing, spelled NAME or NAME:PARAMETER, and how to read any form of it.

    Attributes:
        what: Its name in messages.
        base: The class, or classes, that its values belong to.
        kinds: The class for each name. Its one field, if it has one, follows the colon.
        readers: For the names that a file follows, how to make the object from it.
        from_array: What an array stands for, if anything.
        from_terms: What `A@WEIGHT+B@WEIGHT` stands for, if anything.
        keeps_own: A user's own class cannot be reduced to an array, so files only name it.
    """

    what: str
    base: Any
    kinds: Mapping[str, type]
    readers: Mapping[str, Callable[[Path], Any]] = dataclasses.field(
        default_factory=dict
    )
    from_array: Callable[[Any], Any] | None = None
    from_terms: Callable[[Sequence[Term]], Any] | None = None
    keeps_own: bool = False

    def form(self, name: str) -> str:
        """As help shows it: `exponential:LENGTH`."""
        parameters = (
            ["file"]
            if name in self.readers
            else [f.name for f in parameter_fields(self.kinds[name])]
        )
        return ":".join([name, *map(str.upper, parameters)])

    @property
    def forms(self) -> str:
        return ", ".join(map(self.form, self.kinds))

    def read(self, value: Any) -> Any:
        """The object that `value` is, spells, or holds the numbers of."""
        if isinstance(value, self.base) or (
            self.keeps_own and isinstance(value, Absent)
        ):
            return value
        if isinstance(value, str):
            return self._parse(value)
        if isinstance(value, type) and issubclass(value, self.base):
            raise InputError(
                f"the {self.what} is a class: pass an instance, {value.__name__}(...)"
            )
        if self.from_array and (isinstance(value, list | tuple) or np.ndim(value) > 0):
            return self.from_array(value)
        raise InputError(
            f"{checks.shown(value)} is no {self.what}: give one of {self.forms}, "
            f"{'an array, ' if self.from_array else ''}or an instance of a class of {self._home}"
        )

    @property
    def _home(self) -> str:
        return next(iter(self.kinds.values())).__module__

    def _parse(self, text: str) -> Any:
        if self.keeps_own and text.startswith("own:"):
            return Absent(text)
        terms = self._terms(text, Path())
        if self.from_terms is None or (len(terms) == 1 and terms[0][1] is None):
            return self._parse_one(text)
        weights = [
            checks.number("the weight after @", 1 if w is None else w, 0, 1e12)
            for _, w in terms
        ]
        return self.from_terms(
            [(self._parse_one(t), w) for (t, _), w in zip(terms, weights, strict=True)]
        )

    def _terms(self, text: str, folder: Path) -> list[tuple[str, str | None]]:
        """Each term and its weight. The name of a file that exists is never split."""
        name, _, path = (part.strip() for part in text.partition(":"))
        if self.from_terms is None or (
            name.lower() in self.readers and os.path.isfile(folder / path)
        ):
            return [(text, None)]
        parts = re.split(
            rf"\+(?=\s*(?:{'|'.join(self.kinds)})\s*(?:[:@+]|$))",
            text,
            flags=re.IGNORECASE,
        )
        weighted = [re.fullmatch(r"(.*)@([^@/\\]*)", part, re.DOTALL) for part in parts]
        return [
            (w[1], w[2]) if w else (part, None)
            for part, w in zip(parts, weighted, strict=True)
        ]

    def _parse_one(self, text: str) -> Any:
        name, _, argument = (part.strip() for part in text.partition(":"))
        if is_reference(text, self.kinds):
            raise InputError(
                f"{checks.unknown(self.what, name, self.kinds)}. Only a flag may name package.module:name, "
                "since a file never runs code; in Python, pass the object itself"
            )
        name = checks.choice(self.what, name, self.kinds)
        kind = self.kinds[name]
        if name in self.readers and argument:
            return self.readers[name](Path(argument))
        if name not in self.readers:
            fields = parameter_fields(kind)
            if argument and fields:
                return kind(argument)
            if not argument and all(
                field.default is not dataclasses.MISSING for field in fields
            ):
                return kind()
        raise InputError(
            f"write the {self.what} {checks.shown(text)} as {self.form(name)}"
        )

    def anchored(self, text: str, folder: Path) -> str:
        """The same text, with any file that it names looked for in `folder`."""
        terms = []
        for term, weight in self._terms(text, folder):
            name, _, path = (part.strip() for part in term.partition(":"))
            term = (
                f"{name}:{folder / path}"
                if path and name.lower() in self.readers
                else term
            )
            terms.append(term if weight is None else f"{term}@{weight}")
        return "+".join(terms)


AnyKernel = kernels.Kernel | kernels.Matrix
AnyCovariance = spectra.Spectrum | spectra.Explicit
KernelLike = AnyKernel | str | ArrayLike
CovarianceLike = AnyCovariance | str | ArrayLike
MIXTURES = (kernels.Mixture, spectra.Mixture)


def _kernel_of_array(values: Any) -> AnyKernel:
    array = checks.real_array("the kernel", values)
    return kernels.Lags(array) if array.ndim == 1 else kernels.Matrix(array)


def _kernel_of_terms(terms: Sequence[Term]) -> AnyKernel:
    sizes = {
        len(kernel.values) for kernel, _ in terms if isinstance(kernel, kernels.Matrix)
    }
    if not sizes:
        mixture = kernels.Mixture(*terms)
        return terms[0][0] if len(terms) == 1 else mixture
    kernels.Mixture(
        *((kernels.Independent(), weight) for _, weight in terms)
    )  # checks the weights
    if len(sizes) > 1:
        raise InputError(
            "the matrices of this mixture differ in size: give all of them ℓ + 1 rows"
        )
    lags = np.arange(float(*sizes))
    return kernels.Matrix(
        sum(
            weight
            * (
                k.values
                if isinstance(k, kernels.Matrix)
                else toeplitz.dense(k.evaluate(lags), len(lags))
            )
            for k, weight in terms
        )
    )


def covariance_of_terms(terms: Sequence[Term]) -> AnyCovariance:
    sizes = {
        len(term.values) for term, _ in terms if isinstance(term, spectra.Explicit)
    }
    if not sizes:
        return (
            terms[0][0]
            if [weight for _, weight in terms] == [1]
            else spectra.Mixture(*terms)
        )
    if len(sizes) > 1:
        raise InputError(
            "the covariances of this sum differ in size: give all of them one dimension"
        )
    arrays = [
        w * (c.values if isinstance(c, spectra.Explicit) else c.variances(*sizes))
        for c, w in terms
    ]
    if any(array.ndim == 2 for array in arrays):
        arrays = [array if array.ndim == 2 else np.diag(array) for array in arrays]
    return spectra.Explicit(sum(arrays))


def _from_array_file(kind: type) -> Callable[[Path], Any]:
    def read(path: Path) -> Any:
        from iclab._tables.arrays import read_array

        return kind(read_array(path))

    return read


def _read_table(path: Path) -> tokens.Table:
    from iclab._tables.measurements import read_tokens

    rows, warnings = read_tokens(path)
    table = tokens.Table(rows)
    hint = " (table:FILE takes no flags for reading, so mend the file instead)"
    table._doubts = tuple(
        CodedText(
            f"in the table of tokens, {text}{hint if '--' in text else ''}",
            str(code_of(text)),
        )
        for text in warnings
    )
    return table


KERNELS = Catalogue(
    "kernel",
    AnyKernel,
    {
        "independent": kernels.Independent,
        "exponential": kernels.Exponential,
        "ar1": kernels.AR1,
        "powerlaw": kernels.PowerLaw,
        "constant": kernels.Constant,
        "lags": kernels.Lags,
        "matrix": kernels.Matrix,
    },
    readers={
        "lags": _from_array_file(kernels.Lags),
        "matrix": _from_array_file(kernels.Matrix),
    },
    from_array=_kernel_of_array,
    from_terms=_kernel_of_terms,
)
COVARIANCES = Catalogue(
    "covariance",
    AnyCovariance,
    {
        "isotropic": spectra.Isotropic,
        "powerlaw": spectra.PowerLaw,
        "linear": spectra.Linear,
        "lowrank": spectra.LowRank,
        "spike": spectra.Spike,
        "file": spectra.Explicit,
    },
    readers={"file": _from_array_file(spectra.Explicit)},
    from_array=spectra.Explicit,
    from_terms=covariance_of_terms,
)
TASKS = Catalogue(
    "task",
    tasks.Family,
    {
        "linear": tasks.Linear,
        "sparse": tasks.Sparse,
        "relu": tasks.Relu,
        "sign": tasks.Sign,
        "quadratic": tasks.Quadratic,
        "relu-net": tasks.ReluNet,
        "tree": tasks.Tree,
        "autoregressive": tasks.Autoregressive,
    },
    keeps_own=True,
)
TOKENS = Catalogue(
    "token distribution",
    tokens.Distribution,
    {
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
    "noise distribution",
    noise.Distribution,
    {"gaussian": noise.Gaussian, "student": noise.Student, "outliers": noise.Outliers},
    keeps_own=True,
)
_CATALOGUES = (KERNELS, COVARIANCES, TASKS, TOKENS, NOISES)
_NAMES = {
    kind: name for catalogue in _CATALOGUES for name, kind in catalogue.kinds.items()
}
_NOT_OWN = {
    int,
    float,
    str,
    *_NAMES,
}  # spares most values the slow test against abstract classes
_OPEN_BASES = tuple(catalogue.base for catalogue in _CATALOGUES if catalogue.keeps_own)


def is_built_in(value: Any) -> bool:
    """Whether a file can hold it as it is: as text, or as one array."""
    if type(value) in MIXTURES:
        return all(
            is_built_in(term) and not isinstance(term, ArrayValue)
            for term, _ in value.terms
        )
    return type(value) in _NAMES


def is_user_defined(value: Any) -> bool:
    """Whether it is a user's own object, which no text or array can stand for."""
    return type(value) not in _NOT_OWN and isinstance(value, _OPEN_BASES)


def portable_kernel(kernel: AnyKernel, context_length: int) -> AnyKernel:
    """The kernel itself if it is built in; a user's own class is replaced by its values."""
    if isinstance(kernel, kernels.Matrix) or is_built_in(kernel):
        return kernel
    name = f"the result of {type(kernel).__name__}.evaluate"
    values = checks.real_array(name, kernel.evaluate(np.arange(context_length + 1.0)))
    if values.shape != (context_length + 1,):
        raise InputError(
            f"{name} has shape {values.shape}: return one correlation for each lag"
        )
    return kernels.Lags(values)


def portable_covariance(covariance: AnyCovariance, dim: int) -> AnyCovariance:
    """The covariance itself if it is built in; a user's own class is replaced by its values."""
    if isinstance(covariance, spectra.Explicit) or is_built_in(covariance):
        return covariance
    return spectra.Explicit(covariance.variances(dim))


def portable(value: Any, dim: int, context_length: int) -> Any:
    """Any setting, with a user's own kernel or spectrum replaced by its values."""
    if isinstance(value, AnyKernel):
        return portable_kernel(value, context_length)
    return (
        portable_covariance(value, dim) if isinstance(value, AnyCovariance) else value
    )


def _number(value: Any) -> str:
    return repr(value).removesuffix(".0")


def _unlisted_label(value: Any) -> str:
    if isinstance(value, Absent):
        return value.label
    if is_user_defined(value):
        return f"own:{label_of(value)}#{fingerprint(value)}"
    if type(value) in MIXTURES:
        return "+".join(
            f"{label(term)}@{_number(weight)}" for term, weight in value.terms
        )
    return label_of(value)


def label(value: Any) -> Any:
    """A setting as a number or short text. Arrays and users' own objects appear with a digest."""
    if isinstance(value, str | int | float):
        return "inf" if value == math.inf else value
    if type(value) not in _NAMES:
        return _unlisted_label(value)
    if isinstance(value, ArrayValue):
        return f"{_NAMES[type(value)]}#{value._digest}"
    parameters = (getattr(value, field.name) for field in parameter_fields(value))
    return ":".join(
        [
            _NAMES[type(value)],
            *(_number(each) for each in parameters if each is not None),
        ]
    )


def named(value: Any) -> str:
    """A setting for a message: its `label`, without digests."""
    return re.sub(r"^own:|#(unknown|[0-9a-f]{32})", "", str(label(value)))


def spelled(value: Any) -> Any:
    """A setting as a file holds it: arrays as lists, and a table's gaps as empty rows."""
    if isinstance(value, tokens.Table) and is_built_in(value):
        return [[] if math.isnan(row[0]) else row for row in value.values.tolist()]
    return (
        value.values.tolist()
        if isinstance(value, ArrayValue) and not is_user_defined(value)
        else label(value)
    )

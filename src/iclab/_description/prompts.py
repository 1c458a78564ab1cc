"""The distribution of one prompt."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from iclab._description import sizes, spelling
from iclab._description.correlation import TokenCorrelation
from iclab._description.covariance import Covariance, resolve_covariance
from iclab._description.spelling import AnyCovariance, AnyKernel
from iclab._support import checks
from iclab._support.errors import InputError

KernelLike = AnyKernel | str | ArrayLike
CovarianceLike = AnyCovariance | str | ArrayLike
PROMPT_KEYS = ("dim", "context_length", "alpha", "noise_var", "kernel", "query", "task_cov", "feature_cov")


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Say which setting an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


@dataclass(frozen=True, init=False, eq=False)
class PromptDistribution:
    """ℓ context tokens and a query, with E[x_a x_bᵀ] = K_ab Σ/d, y = x·w + ε and w ~ N(0, C).

    Args:
        dim: The token dimension d.
        context_length: ℓ. Give this or `alpha`.
        alpha: ℓ/d, 4 by default. It is rounded to the nearest whole ℓ, at least 1.
        noise_var: The variance ρ of the label noise ε.
        kernel: The token correlation K; see `iclab.kernels`.
        query: "independent" of the context, or "correlated" with it as its next token.
        task_cov: C; see `iclab.spectra`.
        feature_cov: Σ.

    >>> PromptDistribution(dim=10, alpha=2, kernel="exponential:4").context_length
    20
    """

    dim: int
    context_length: int
    noise_var: float
    kernel: AnyKernel
    query: str
    task_cov: AnyCovariance
    feature_cov: AnyCovariance

    def __init__(
        self,
        *,
        dim: int = 32,
        context_length: int | None = None,
        alpha: float | None = None,
        noise_var: float = 0.01,
        kernel: KernelLike = "independent",
        query: str = "independent",
        task_cov: CovarianceLike = "isotropic",
        feature_cov: CovarianceLike = "isotropic",
    ) -> None:
        sizes.check_one_form({"context_length": context_length, "alpha": alpha})
        dim = checks.integer("dim", dim, high=sizes.MAX_DIM)
        length, length_as_given = sizes.size_or_ratio(
            "context_length", context_length, alpha, unit=dim, default=4, limit=sizes.MAX_CONTEXT_LENGTH
        )
        fields: dict[str, Any] = {
            "noise_var": checks.number("noise_var", noise_var, 0, 1e12),
            "kernel": spelling.as_kernel(kernel),
            "query": checks.choice("query", query, ("independent", "correlated")),
        }
        portable = {**fields, "kernel": spelling.portable_kernel(fields["kernel"], length)}
        for name, covariance in (("task_cov", task_cov), ("feature_cov", feature_cov)):
            with about(name):
                fields[name] = spelling.as_covariance(covariance)
                portable[name] = spelling.portable_covariance(fields[name], dim)
                resolve_covariance(portable[name], dim)
        self._given: dict[str, Any]
        self._content: dict[str, Any]
        vars(self).update(
            fields,
            dim=dim,
            context_length=length,
            _given={"dim": dim, **length_as_given, **fields},
            _content={"dim": dim, "context_length": length, **portable},
        )
        token_correlation(self).check()

    @property
    def alpha(self) -> float:
        """ℓ/d."""
        return self.context_length / self.dim

    def replace(self, **changes: Any) -> "PromptDistribution":
        """A copy with some arguments changed. A length given as `alpha` follows a new `dim`."""
        for key in changes.keys() - PROMPT_KEYS:
            raise checks.unknown("setting", key, PROMPT_KEYS)
        return PromptDistribution(**sizes.overridden(self._given, changes))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PromptDistribution) and self._content == other._content

    def __hash__(self) -> int:
        return hash(tuple(self._content.values()))


def check_distribution(prompts: Any, dim: int | None = None) -> PromptDistribution:
    """Refuse anything but a distribution of prompts, of dimension `dim` if that is given."""
    if not isinstance(prompts, PromptDistribution):
        raise InputError(
            f"expected an iclab.PromptDistribution, such as experiment.test, not {type(prompts).__name__}"
        )
    if dim is not None and prompts.dim != dim:
        raise InputError(f"these prompts have dimension {prompts.dim}, where {dim} is needed: set dim={dim}")
    return prompts


def token_correlation(prompts: PromptDistribution) -> TokenCorrelation:
    return TokenCorrelation(prompts._content["kernel"], prompts.context_length, prompts.query == "correlated")


def task_covariance(prompts: PromptDistribution) -> Covariance:
    return resolve_covariance(prompts._content["task_cov"], prompts.dim)


def feature_covariance(prompts: PromptDistribution) -> Covariance:
    return resolve_covariance(prompts._content["feature_cov"], prompts.dim)


def effective_task_covariance(prompts: PromptDistribution) -> Covariance:
    """Σ^½ C Σ^½. Its `mean_variance` is c, the variance of the labels without their noise."""
    return task_covariance(prompts).seen_through(feature_covariance(prompts))

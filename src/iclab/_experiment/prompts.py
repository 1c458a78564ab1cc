"""The distribution of one prompt, and the settings that have no meaning together."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from iclab import tasks, tokens
from iclab._experiment import sizes, spelling
from iclab._experiment.correlation import TokenCorrelation
from iclab._experiment.covariance import Covariance, resolve_covariance
from iclab._experiment.settings import PROMPT_KEYS, PROMPT_SETTINGS, SETTINGS
from iclab._experiment.spelling import Absent
from iclab._generated_keywords import PromptFields, PromptKeywords
from iclab._support import checks
from iclab._support.errors import InputError, about
from iclab._support.option_schema import spelled_out
from iclab._support.randomness import stream
from iclab._support.running import require_memory


def check_combination(settings: Mapping[str, Any]) -> None:
    """Refuse settings that are each valid, but have no meaning together."""
    changed = {
        name for name, value in settings.items() if not SETTINGS[name].is_default(value)
    }
    dim, length = settings["dim"], settings["context_length"]
    if isinstance(settings["task"], tasks.Process):
        _check_process(settings, changed)
    if "task" in changed and not isinstance(settings["task"], Absent):
        _check_family(settings["task"], dim, changed)
    if "tokens" in changed and not isinstance(settings["tokens"], Absent):
        _check_tokens(settings["tokens"], dim, length, changed)
    if settings["query"] == "orthogonal":
        rank = np.count_nonzero(
            resolve_covariance(settings["feature_cov"], dim).eigenvalues
        )
        if length >= rank:
            raise InputError(
                f"{length} context tokens span all {rank} directions that a token can have, so no query is "
                f"orthogonal to them: set --context-length below {rank}"
            )


def _check_process(settings: Mapping[str, Any], changed: set[str]) -> None:
    refused: list[str] = [
        name
        for name in ("kernel", "tokens", "feature_cov", "task_drift")
        if name in changed
    ]
    if settings["query"] not in ("independent", "correlated"):
        refused.append("query")
    if refused:
        raise InputError(
            f"the task {spelling.named(settings['task'])} makes its own tokens, so it takes no "
            f"{checks.flag(refused[0])} {spelling.named(settings[refused[0]])}: leave that out"
        )


def _check_family(family: tasks.Family, dim: int, changed: set[str]) -> None:
    if isinstance(family, tasks.Sparse) and family.count > dim:
        raise InputError(
            f"a sparse task cannot use {family.count} of {dim} coordinates: lower its count or raise --dim"
        )
    if isinstance(family, tasks.ReluNet):
        require_memory(
            40 * family.hidden * dim, "one network", "lower its hidden units or --dim"
        )
    if "task_drift" in changed and type(family).draw is not tasks.Family.draw:
        raise InputError(
            f"a task of the family {spelling.named(family)} is not one Gaussian vector, so it cannot drift: "
            "leave out --task-drift, or choose linear, relu, sign or quadratic tasks"
        )
    if "task_cov" in changed:
        asked = []

        def vectors(count: int) -> np.ndarray:
            asked.append(count)
            return np.ones((count, dim))

        family.draw(stream(0, "probe"), 1, dim, vectors)
        if not asked:
            raise InputError(
                f"tasks of the family {spelling.named(family)} have no vector for a covariance to describe: "
                "set --task-cov isotropic"
            )


def _check_tokens(
    distribution: tokens.Distribution, dim: int, length: int, changed: set[str]
) -> None:
    if isinstance(distribution, tokens.Table):
        if (columns := distribution.values.shape[1]) != dim:
            raise InputError(
                f"the table has {columns} columns of measurements, not {dim}: set --dim {columns}"
            )
        if not len(tokens._starts(distribution, length + 1)):
            gaps = np.flatnonzero(
                np.isnan(np.pad(distribution.values[:, 0], 1, constant_values=np.nan))
            )
            raise InputError(
                f"the table is too short: a prompt needs {length + 1:,} complete rows in a row, and it has "
                f"at most {np.diff(gaps).max() - 1:,}. Lower --context-length, or give a longer table"
            )
        distribution._whitened  # noqa: B018  (refuses a table that cannot be whitened)
    if "kernel" in changed and (
        isinstance(distribution, tokens.Table) or _ignores_normals(distribution, dim)
    ):
        raise InputError(
            f"the tokens {spelling.named(distribution)} bring their own correlation, "
            "so they take no kernel: set --kernel independent"
        )


def _ignores_normals(distribution: tokens.Distribution, dim: int) -> bool:
    if spelling.is_built_in(distribution):
        return False
    normals = stream(0, "probe").standard_normal((2, 8, 4, dim))
    first, second = (distribution.draw(stream(1, "probe"), each) for each in normals)
    return np.array_equal(first, second)


_HASHED = itemgetter(
    "dim", "context_length", "noise_var", "kernel", "task_cov", "noise_kernel"
)


class PromptDistribution(PromptFields):
    """ℓ context tokens and a query, with E[x_a x_bᵀ] = K_ab Σ/d and y = f(x) + ε.

    By default f(x) = x·w with w ~ N(0, C), and all is Gaussian. The arguments are the settings of
    docs/experiments.md, and each is also an attribute.
    `iclab.kernels`, `spectra`, `tasks`, `tokens` and `noise` hold the classes behind the names.

    >>> PromptDistribution(dim=10, alpha=2, kernel="exponential:4").context_length
    20
    """

    _given: dict[str, Any]  # with sizes in the form in which they were given
    _content: dict[
        str, Any
    ]  # with whole sizes, and arrays in place of users' kernels and spectra

    @spelled_out(
        (each.name, each.default if each.parser else None, each.help)
        for each in PROMPT_SETTINGS
    )
    def __init__(self, **settings: Unpack[PromptKeywords]) -> None:
        asked: Mapping[str, Any] = settings
        checks.keywords("setting", asked, PROMPT_KEYS)
        sizes.check_one_form(asked)
        values = {
            each.name: each.parse(asked[each.name])
            if each.name in asked
            else each.default_value
            for each in PROMPT_SETTINGS
            if each.parser is not None
        }
        dim = values.pop("dim")
        if "query" not in asked and isinstance(values["task"], tasks.Process):
            values["query"] = "correlated"
        length, length_as_given = sizes.resolve(
            "context_length", asked, dim, SETTINGS["alpha"].default
        )
        whole = {"dim": dim, "context_length": length}
        content = whole | {
            name: _usable(name, value, dim, length, values["query"])
            for name, value in values.items()
        }
        check_combination(content)
        given = {"dim": dim, **length_as_given, **values}
        if "query" not in asked:  # it goes on following the task
            del given["query"]
        for name, value in {
            **whole,
            **values,
            "_given": given,
            "_content": content,
        }.items():
            object.__setattr__(self, name, value)

    @property
    def alpha(self) -> float:
        """ℓ/d."""
        return self.context_length / self.dim

    def replace(self, **changes: Unpack[PromptKeywords]) -> "PromptDistribution":
        """A copy with some arguments changed. A length given as `alpha` follows a new `dim`."""
        return PromptDistribution(**sizes.overridden(self._given, changes))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PromptDistribution) and self._content == other._content

    def __hash__(self) -> int:
        # Only settings that are sure to be hashable: a user's own class need not be.
        return hash(_HASHED(self._content))

    def __repr__(self) -> str:
        shown = [
            name
            for name, value in self._content.items()
            if not SETTINGS[name].is_default(value)
        ]
        shown = list(dict.fromkeys(["dim", *shown]))
        return f"PromptDistribution({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"


def _usable(name: str, value: Any, dim: int, length: int, query: str) -> Any:
    """A setting in its portable form, if it fits these sizes."""
    if SETTINGS[name].catalogue is None or SETTINGS[name].is_default(value):
        return value
    with about(name):
        value = spelling.portable(value, dim, length)
        if isinstance(value, spelling.AnyCovariance):
            resolve_covariance(value, dim)
        elif isinstance(value, spelling.AnyKernel):
            TokenCorrelation(
                value, length, name == "task_drift" or query == "correlated"
            ).check()
    return value


def require_present(settings: Mapping[str, Any]) -> None:
    """Refuse to use what a file has only named."""
    for key, value in settings.items():
        if isinstance(value, Absent):
            name = checks.shown(spelling.named(value))
            raise InputError(
                f"{key} is your own {name}, and a file holds no code: give it again, "
                f"as {checks.flag(key)} package.module:name or with experiment.replace({key}=...)"
            )


def check_distribution(prompts: Any, dim: int | None = None) -> PromptDistribution:
    """Refuse anything but a distribution of prompts, of dimension `dim` if that is given."""
    if not isinstance(prompts, PromptDistribution):
        raise InputError(
            f"expected an iclab.PromptDistribution, such as experiment.test, not {type(prompts).__name__}"
        )
    if dim is not None and prompts.dim != dim:
        raise InputError(
            f"these prompts have dimension {prompts.dim}, where {dim} is needed: set dim={dim}"
        )
    return prompts


def token_correlation(prompts: PromptDistribution) -> TokenCorrelation:
    return TokenCorrelation(
        prompts._content["kernel"],
        prompts.context_length,
        prompts.query == "correlated",
    )


def noise_correlation(prompts: PromptDistribution) -> TokenCorrelation:
    """The noise runs on into a correlated query only."""
    return token_correlation(prompts)._replace(kernel=prompts._content["noise_kernel"])


def drift_correlation(prompts: PromptDistribution) -> TokenCorrelation | None:
    """The task always runs on into the query. None if it does not drift."""
    kernel = prompts._content["task_drift"]
    return (
        None
        if SETTINGS["task_drift"].is_default(kernel)
        else TokenCorrelation(kernel, prompts.context_length, True)
    )


def task_covariance(prompts: PromptDistribution) -> Covariance:
    return resolve_covariance(prompts._content["task_cov"], prompts.dim)


def feature_covariance(prompts: PromptDistribution) -> Covariance:
    return resolve_covariance(prompts._content["feature_cov"], prompts.dim)


def effective_task_covariance(prompts: PromptDistribution) -> Covariance:
    """Σ^½ C Σ^½. Its `mean_variance` is c, the variance of x·w."""
    return task_covariance(prompts).seen_through(feature_covariance(prompts))


def check_weights(weights: ArrayLike) -> np.ndarray:
    """The weights Γ = [G, γ] of reduced linear attention."""
    array = checks.real_array("weights", weights)
    if array.ndim != 2 or array.shape[1] != array.shape[0] + 1:
        raise InputError(
            f"weights has shape {array.shape}: give one d×(d+1) matrix, such as result.weights[0]"
        )
    return array


def whitened_weights(
    weights: ArrayLike, prompts: PromptDistribution
) -> tuple[np.ndarray, np.ndarray]:
    """Σ^½ G Σ^½ and Σ^½ γ: the weights that predict the same from white tokens."""
    array = check_weights(weights)
    features = feature_covariance(check_distribution(prompts, len(array)))
    left = features.colour(array.T).T
    return features.colour(left[:, :-1]), left[:, -1]

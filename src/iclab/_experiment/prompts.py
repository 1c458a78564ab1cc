"""Describe the distribution of one prompt, and find the arrays that it stands for."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from iclab import tasks
from iclab._experiment import sizes, spelling
from iclab._experiment.catalogue import Absent
from iclab._experiment.combinations import check_combination
from iclab._experiment.correlation import TokenCorrelation
from iclab._experiment.covariance import Covariance, resolve_covariance
from iclab._experiment.settings import PROMPT_KEYS, PROMPT_SETTINGS, SETTINGS
from iclab._generated_keywords import PromptFields, PromptKeywords
from iclab._support import checks
from iclab._support.errors import InputError, about
from iclab._support.option_schema import spelled_out

# A hash takes only settings that are sure to have one, as a user's class need not.
_hashable_settings = itemgetter(
    "dim", "context_length", "noise_var", "kernel", "task_cov", "noise_kernel"
)

# In the signature, a size and its ratio show no default, since either may be given.
_KEYWORDS = [
    (setting.name, setting.default if setting.parser else None, setting.help)
    for setting in PROMPT_SETTINGS
]


class PromptDistribution(PromptFields):
    """This class describes a prompt, which is ℓ labelled context tokens and a query.

    The tokens have E[x_a x_bᵀ] = K_ab Σ/d, and the labels are y = f(x) + ε. By default
    f(x) = x·w with w ~ N(0, C), and everything is Gaussian.

    The arguments are the settings of docs/experiments.md, and each is also an
    attribute. `iclab.kernels`, `spectra`, `tasks`, `tokens` and `noise` hold the
    classes behind the names.

    >>> PromptDistribution(dim=10, alpha=2, kernel="exponential:4").context_length
    20
    """

    # These are the settings that a copy starts from, with the length as it was given.
    _given: dict[str, Any]
    # These are the settings that decide a result. The length is a whole number, and
    # arrays stand for a user's kernels and spectra.
    _content: dict[str, Any]

    @spelled_out(_KEYWORDS)
    def __init__(self, **settings: Unpack[PromptKeywords]) -> None:
        checks.keywords("setting", settings, PROMPT_KEYS)
        sizes.check_one_form(settings)
        values = _parse(settings)
        dim = values.pop("dim")
        length, length_as_given = sizes.resolve(
            "context_length", settings, dim, SETTINGS["alpha"].default
        )
        whole_sizes = {"dim": dim, "context_length": length}

        content = dict(whole_sizes)
        for name, value in values.items():
            content[name] = _fit_to_sizes(name, value, dim, length, values["query"])
        check_combination(content)

        given = {"dim": dim, **length_as_given, **values}
        if "query" not in settings:  # In a copy, it goes on following the task.
            del given["query"]

        # The class is frozen, so its attributes are set through its dictionary.
        vars(self).update(whole_sizes, **values, _given=given, _content=content)

    @property
    def alpha(self) -> float:
        """The ratio ℓ/d of the context length to the dimension."""
        return self.context_length / self.dim

    def replace(self, **changes: Unpack[PromptKeywords]) -> "PromptDistribution":
        """Return a copy with some settings changed.

        A length that was given as `alpha` follows a new `dim`.
        """
        return PromptDistribution(**sizes.overridden(self._given, changes))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PromptDistribution) and self._content == other._content

    def __hash__(self) -> int:
        return hash(_hashable_settings(self._content))

    def __repr__(self) -> str:
        arguments = [
            f"{name}={getattr(self, name)!r}"
            for name, value in self._content.items()
            if name == "dim" or not SETTINGS[name].is_default(value)
        ]
        return f"PromptDistribution({', '.join(arguments)})"


def _parse(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return each setting but the length, parsed or at its default."""
    values = {}
    for setting in PROMPT_SETTINGS:
        if setting.parser is None:
            continue
        if setting.name in given:
            values[setting.name] = setting.parse(given[setting.name])
        else:
            values[setting.name] = setting.default_value
    if "query" not in given and isinstance(values["task"], tasks.Process):
        values["query"] = "correlated"
    return values


def _fit_to_sizes(name: str, value: Any, dim: int, length: int, query: str) -> Any:
    """Return a setting in its portable form, or refuse it if it does not fit."""
    setting = SETTINGS[name]
    if setting.catalogue is None or setting.is_default(value):
        return value
    with about(name):
        value = spelling.portable(value, dim, length)
        if isinstance(value, spelling.AnyCovariance):
            resolve_covariance(value, dim)
        elif isinstance(value, spelling.AnyKernel):
            reaches_query = name == "task_drift" or query == "correlated"
            TokenCorrelation(value, length, reaches_query).check()
    return value


def require_present(settings: Mapping[str, object]) -> None:
    """Refuse to use an object of the user's that a file has only named."""
    for key, value in settings.items():
        if isinstance(value, Absent):
            name = checks.shown(spelling.named(value))
            raise InputError(
                f"{key} is your own {name}, and a file holds no code: give it again, "
                f"as {checks.flag(key)} package.module:name "
                f"or with experiment.replace({key}=...)"
            )


def check_distribution(prompts: object, dim: int | None = None) -> PromptDistribution:
    """Refuse anything but a distribution of prompts, of dimension `dim` if given."""
    if not isinstance(prompts, PromptDistribution):
        raise InputError(
            "expected an iclab.PromptDistribution, such as experiment.test, "
            f"not {type(prompts).__name__}"
        )
    if dim is not None and prompts.dim != dim:
        raise InputError(
            f"these prompts have dimension {prompts.dim}, where {dim} is needed: "
            f"set dim={dim}"
        )
    return prompts


def token_correlation(prompts: PromptDistribution) -> TokenCorrelation:
    """Return how the tokens correlate along a prompt."""
    return _correlation(prompts, "kernel", prompts.query == "correlated")


def noise_correlation(prompts: PromptDistribution) -> TokenCorrelation:
    """Return how the noise correlates. It runs on only into a correlated query."""
    return _correlation(prompts, "noise_kernel", prompts.query == "correlated")


def drift_correlation(prompts: PromptDistribution) -> TokenCorrelation | None:
    """Return how a drifting task correlates along a prompt, or None if it is fixed.

    The task always runs on into the query.
    """
    if SETTINGS["task_drift"].is_default(prompts._content["task_drift"]):
        return None
    return _correlation(prompts, "task_drift", reaches_query=True)


def _correlation(
    prompts: PromptDistribution, setting: str, reaches_query: bool
) -> TokenCorrelation:
    kernel = prompts._content[setting]
    return TokenCorrelation(kernel, prompts.context_length, reaches_query)


def task_covariance(prompts: PromptDistribution) -> Covariance:
    """Return the covariance C of the tasks."""
    return resolve_covariance(prompts._content["task_cov"], prompts.dim)


def feature_covariance(prompts: PromptDistribution) -> Covariance:
    """Return the covariance Σ of the features."""
    return resolve_covariance(prompts._content["feature_cov"], prompts.dim)


def effective_task_covariance(prompts: PromptDistribution) -> Covariance:
    """Return Σ^½ C Σ^½. Its `mean_variance` is the variance of x·w."""
    return task_covariance(prompts).seen_through(feature_covariance(prompts))


def check_weights(weights: ArrayLike) -> np.ndarray:
    """Return reduced linear attention's weights Γ = [G, γ], if they are d×(d+1)."""
    array = checks.real_array("weights", weights)
    if array.ndim != 2 or array.shape[1] != array.shape[0] + 1:
        raise InputError(
            f"weights has shape {array.shape}: "
            "give one d×(d+1) matrix, such as result.weights[0]"
        )
    return array


def whitened_weights(
    weights: ArrayLike, prompts: PromptDistribution
) -> tuple[np.ndarray, np.ndarray]:
    """Return Σ^½ G Σ^½ and Σ^½ γ, which act on white tokens as Γ = [G, γ] does."""
    array = check_weights(weights)
    check_distribution(prompts, dim=len(array))
    features = feature_covariance(prompts)
    coloured_on_left = features.colour(array.T).T
    matrix = features.colour(coloured_on_left[:, :-1])
    vector = coloured_on_left[:, -1]
    return matrix, vector

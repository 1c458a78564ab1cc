"""Describe the distribution of one prompt, and find the arrays that it stands for."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn, Unpack

import numpy as np
from numpy.typing import ArrayLike

from iclab import tasks
from iclab._experiment import sizes, spelling
from iclab._experiment.catalogue import Absent
from iclab._experiment.combinations import check_combination, takes_noise
from iclab._experiment.correlation import TokenCorrelation
from iclab._experiment.covariance import Covariance, resolve_covariance
from iclab._experiment.mix import Choice, Mix, MixAxis, overridden, owner_of, read_mix
from iclab._experiment.mixed import Mixed, mixture_content, values_of
from iclab._experiment.parameters import with_parameter
from iclab._experiment.settings import MIX_HELP, PROMPT_KEYS, PROMPT_SETTINGS, SETTINGS
from iclab._generated_keywords import PromptFields, PromptKeywords
from iclab._support import checks
from iclab._support.errors import InputError, about
from iclab._support.option_schema import spelled_out

# A hash takes only settings that are sure to have one, as a user's class need not.
_hashable_settings = itemgetter(
    "dim", "context_length", "noise_var", "kernel", "task_cov", "noise_kernel"
)

# The defaults of these settings depend on the task.
FOLLOW_THE_TASK = ("query", "noise_var")

# In the signature, a size and its ratio show no default, since either may be given.
_KEYWORDS = [
    (setting.name, setting.default if setting.parser else None, setting.help)
    for setting in PROMPT_SETTINGS
]
_KEYWORDS.append(("mix", None, MIX_HELP["mix"]))
_KNOWN_KEYS = (*PROMPT_KEYS, "mix")


class Component(NamedTuple):
    """This class holds one of the distributions that a prompt of a mixture may have.

    Attributes:
        prompts: The whole distribution, which mixes nothing.
        weight: The probability that a prompt has it.
        settings: Its value of each mixed key, as a number or as text.
    """

    prompts: "PromptDistribution"
    weight: float
    settings: dict[str, Any]


class PromptDistribution(PromptFields):
    """This class describes a prompt, which is ℓ labelled context tokens and a query.

    The tokens have E[x_a x_bᵀ] = K_ab Σ/d, and the labels are y = f(x) + ε. By default
    f(x) = x·w with w ~ N(0, C), and everything is Gaussian.

    The arguments are the settings of docs/experiments.md, and each is also an
    attribute. `iclab.kernels`, `spectra`, `tasks`, `tokens` and `noise` hold the
    classes behind the names.

    >>> import iclab
    >>> iclab.PromptDistribution(dim=10, alpha=2, kernel="exponential:4").context_length
    20

    With `mix`, each prompt first draws one of the `components`. A setting that differs
    between them has no one value, so reading it raises an `InputError`.

    >>> mixture = iclab.PromptDistribution(mix={"noise_var": [0.1, 0.9]})
    >>> [(each.settings, each.weight) for each in mixture.components]
    [({'noise_var': 0.1}, 0.5), ({'noise_var': 0.9}, 0.5)]
    """

    # These are the settings that a copy starts from, with the length as it was given.
    _given: dict[str, Any]
    # These are the settings that decide a result. The length is a whole number, and
    # arrays stand for a user's kernels and spectra.
    _content: dict[str, Any]
    # This is empty unless there are several components.
    _components: tuple[Component, ...] = ()

    @spelled_out(_KEYWORDS)
    def __init__(self, **settings: Unpack[PromptKeywords]) -> None:
        checks.keywords("setting", settings, _KNOWN_KEYS)
        sizes.check_one_form(settings)
        fixed: dict[str, Any] = dict(settings)
        mix = read_mix(fixed.pop("mix", None))
        if mix.axes:
            self._set_mixture(fixed, mix)
        else:
            self._set_plain(fixed)

    def _set_plain(self, settings: Mapping[str, Any]) -> None:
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
        for name in FOLLOW_THE_TASK:
            if name not in settings:  # In a copy, it goes on following the task.
                del given[name]

        # The class is frozen, so its attributes are set through its dictionary.
        vars(self).update(whole_sizes, **values, _given=given, _content=content)

    def _set_mixture(self, settings: Mapping[str, Any], mix: Mix) -> None:
        _check_not_fixed(settings, mix)
        # Parsing once reads each file once, and lets the components share objects.
        fixed = {
            key: SETTINGS[key].parse(value)
            for key, value in settings.items()
            if value is not None or SETTINGS[key].parser is not None
        }
        components = _components_of(fixed, mix)

        given = dict(components[0].prompts._given)
        for key in mix.keys:
            owner = owner_of(key)
            if owner in mix.keys:
                given.pop(owner, None)
            else:
                given[owner] = fixed.get(owner, SETTINGS[owner].default_value)
        self._set_components(components, given | {"mix": mix})

    def _set_components(
        self, components: Sequence[Component], given: dict[str, Any]
    ) -> None:
        """Keep the components, with an attribute for each setting that they share."""
        contents = [component.prompts._content for component in components]
        content = mixture_content(contents, [each.weight for each in components])
        first = components[0].prompts
        for name in first._content:
            if not isinstance(content[name], Mixed):
                vars(self)[name] = getattr(first, name)
        vars(self).update(_given=given, _content=content)
        if "mix" in content:
            vars(self)["_components"] = tuple(components)

    @property
    def is_mixed(self) -> bool:
        """Whether prompts differ in their settings."""
        return bool(self._components)

    @property
    def components(self) -> tuple[Component, ...]:
        """The distributions that a prompt may have. Without a mix there is just one."""
        if self.is_mixed:
            return self._components
        return (Component(self, 1.0, {}),)

    @property
    def alpha(self) -> float:
        """The ratio ℓ/d of the context length to the dimension."""
        return self.context_length / self.dim

    def replace(self, **changes: Unpack[PromptKeywords]) -> "PromptDistribution":
        """Return a copy with some settings changed.

        A length that was given as `alpha` follows a new `dim`. A setting that was mixed
        gets the one value, and `mix` takes the place of the whole mix.
        """
        return PromptDistribution(**overridden(self._given, changes))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PromptDistribution) and self._content == other._content

    def __hash__(self) -> int:
        task = self._content["task"]
        if not spelling.is_built_in(task):
            task = None
        return hash((task, _hashable_settings(self._content)))

    def __repr__(self) -> str:
        arguments = []
        for name, value in self._content.items():
            if name == "mix":
                arguments.append(f"mix={spelling.named(value)!r}")
            elif isinstance(value, Mixed):
                continue
            elif name == "dim" or not SETTINGS[name].is_default(value):
                arguments.append(f"{name}={getattr(self, name)!r}")
        return f"PromptDistribution({', '.join(arguments)})"


class _MixedAttribute:
    """This descriptor is reached only where an instance has no value of a setting."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> "_MixedAttribute":
        if instance is not None:
            _refuse_mixed(self._name)
        return self


for _name in PROMPT_KEYS:
    if _name != "alpha":
        setattr(PromptDistribution, _name, _MixedAttribute(_name))


def _refuse_mixed(name: str) -> NoReturn:
    raise InputError(
        f"this needs one {name} for all prompts, and the mixture has several: leave "
        f"{name} out of --mix, or take one of the distribution's components at a time"
    )


def _shared(prompts: PromptDistribution, name: str) -> Any:
    """Return a resolved setting, or refuse it if it differs between components."""
    value = prompts._content[name]
    if isinstance(value, Mixed):
        _refuse_mixed(name)
    return value


def _check_not_fixed(settings: Mapping[str, Any], mix: Mix) -> None:
    for key in mix.keys:
        for name in (key, sizes.OTHER_FORM.get(key, key)):
            if settings.get(name) is not None:
                raise InputError(
                    f"{key} is mixed, and {checks.flag(name)} gives it one value: "
                    "remove one of the two"
                )


def _components_of(fixed: Mapping[str, Any], mix: Mix) -> list[Component]:
    """Return a mix's distinct components. Equal ones add up their weights."""
    found: dict[PromptDistribution, Component] = {}
    for values, weight in mix.choices():
        shown = {key: spelling.label(value) for key, value in values.items()}
        names = [f"{key} = {spelling.named(value)}" for key, value in values.items()]
        with about(f"in the mixture, at {', '.join(names)}"):
            prompts = PromptDistribution(**_with_values(fixed, values))
        earlier = found.get(prompts, Component(prompts, 0.0, shown))
        found[prompts] = earlier._replace(weight=earlier.weight + weight)
    return list(found.values())


def _with_values(fixed: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with these values of whole settings, and of parameters."""
    settings = dict(fixed)
    settings |= {key: value for key, value in values.items() if key in SETTINGS}
    for key, value in values.items():
        owner = owner_of(key)
        if key != owner:
            before = settings.get(owner, SETTINGS[owner].default_value)
            settings[owner] = with_parameter(before, key, value, verb="mix")
    return settings


def mixture_of(components: Sequence[Component]) -> PromptDistribution:
    """Return the mixture of these components, whose weights need not sum to 1.

    Its copies and files have one axis, with the whole settings of each component.
    """
    total = sum(component.weight for component in components)
    components = [each._replace(weight=each.weight / total) for each in components]
    mixture = PromptDistribution.__new__(PromptDistribution)
    given: dict[str, Any] = {}
    mixture._set_components(components, given)

    differing = mixed_settings(mixture)
    for name in components[0].prompts._content:
        if name not in differing:
            given[name] = getattr(mixture, name)
    choices = []
    for prompts, weight, _ in components:
        values = {name: getattr(prompts, name) for name in differing}
        choices.append(Choice(values, weight))
    if differing:
        given["mix"] = Mix((MixAxis(tuple(choices)),))
    return mixture


def map_components(
    prompts: PromptDistribution,
    change: Callable[[PromptDistribution], PromptDistribution],
) -> PromptDistribution:
    """Return the distribution with each component changed, at the same weights."""
    if not prompts.is_mixed:
        return change(prompts)
    changed = [
        each._replace(prompts=change(each.prompts)) for each in prompts.components
    ]
    return mixture_of(changed)


def mixed_settings(prompts: PromptDistribution) -> tuple[str, ...]:
    """Return the names of the settings that differ between components."""
    return prompts._content["mix"].names if prompts.is_mixed else ()


def mixed_keys(prompts: PromptDistribution) -> tuple[str, ...]:
    """Return the keys of the mix as they were given, such as `kernel.length`."""
    return read_mix(prompts._given.get("mix")).keys


def unmixed_value(prompts: PromptDistribution, name: str) -> Any:
    """Return a setting as it is before the mix changes any of its parameters."""
    if name in prompts._given:
        return prompts._given[name]
    return getattr(prompts, name)


def is_rotated(prompts: PromptDistribution) -> bool:
    """Return whether any component rotates its prompts."""
    return "random" in values_of(prompts._content["rotation"])


def has_binary_labels(prompts: PromptDistribution) -> bool:
    """Return whether every component's task gives labels of ±1.

    Only `sign` can have noise on top of them, and a label's class is then its sign.
    """
    families = values_of(prompts._content["task"])
    return all(isinstance(each, tasks.Family) and each.binary for each in families)


def can_pool(prompts: PromptDistribution) -> bool:
    """Return whether every component has tasks that several prompts can share."""
    families = values_of(prompts._content["task"])
    return not any(isinstance(each, tasks.GaussianProcess) for each in families)


def dims_of(prompts: PromptDistribution) -> set[int]:
    """Return the dimensions that prompts may have."""
    return set(values_of(prompts._content["dim"]))


def largest_dim(prompts: PromptDistribution) -> int:
    """Return the dimension, or the largest one if it is mixed."""
    return max(dims_of(prompts))


def longest_context(prompts: PromptDistribution) -> int:
    """Return the context length, or the largest one if it is mixed."""
    return max(values_of(prompts._content["context_length"]))


class SizeGroup(NamedTuple):
    """This class holds the components that have one dimension and one context length.

    Attributes:
        prompts: Their mixture.
        weight: The probability that a prompt has this size.
        indices: The place of each of them among all the components.
    """

    prompts: PromptDistribution
    weight: float
    indices: np.ndarray


def by_size(prompts: PromptDistribution) -> tuple[SizeGroup, ...]:
    """Split a distribution into mixtures whose prompts have one size each."""
    components = prompts.components
    members: dict[tuple[int, int], list[int]] = {}
    for index, component in enumerate(components):
        size = (component.prompts.dim, component.prompts.context_length)
        members.setdefault(size, []).append(index)
    if len(members) == 1:
        return (SizeGroup(prompts, 1.0, np.arange(len(components))),)

    groups = []
    for indices in members.values():
        chosen = [components[index] for index in indices]
        weight = sum(component.weight for component in chosen)
        groups.append(SizeGroup(mixture_of(chosen), weight, np.array(indices)))
    return tuple(groups)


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
    if "noise_var" not in given and not takes_noise(values["task"]):
        values["noise_var"] = 0.0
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
        if isinstance(value, Mixed):
            _require_all_present(key, value)
        if isinstance(value, Absent):
            name = checks.shown(spelling.named(value))
            raise InputError(
                f"{key} is your own {name}, and a file holds no code: give it again, "
                f"as {checks.flag(key)} package.module:name "
                f"or with experiment.replace({key}=...)"
            )


def _require_all_present(key: str, mixed: Mixed) -> None:
    for value in mixed.values:
        if isinstance(value, Absent):
            name = checks.shown(spelling.named(value))
            mix_key = "test_mix" if key.startswith("test_") else "mix"
            raise InputError(
                f"{key} mixes your own {name}, and a file holds no code: give the mix "
                f"again, as {checks.flag(mix_key)} {key.removeprefix('test_')}="
                f"package.module:name,… or with experiment.replace({mix_key}=...)"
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
    if SETTINGS["task_drift"].is_default(_shared(prompts, "task_drift")):
        return None
    return _correlation(prompts, "task_drift", reaches_query=True)


def _correlation(
    prompts: PromptDistribution, setting: str, reaches_query: bool
) -> TokenCorrelation:
    kernel = _shared(prompts, setting)
    return TokenCorrelation(kernel, prompts.context_length, reaches_query)


def task_covariance(prompts: PromptDistribution) -> Covariance:
    """Return the covariance C of the tasks."""
    return resolve_covariance(_shared(prompts, "task_cov"), prompts.dim)


def feature_covariance(prompts: PromptDistribution) -> Covariance:
    """Return the covariance Σ of the features."""
    return resolve_covariance(_shared(prompts, "feature_cov"), prompts.dim)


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

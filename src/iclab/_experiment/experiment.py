"""Describe an experiment, which says what a model is pretrained on and tested on."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, Unpack

from iclab import tasks, tokens
from iclab._experiment import sizes, spelling
from iclab._experiment.combinations import takes_noise
from iclab._experiment.experiment_file import (
    FORMAT_VERSION,
    anchored,
    check_version,
    read_document,
    write_document,
)
from iclab._experiment.mix import Choice, Mix, MixAxis, overridden, owner_of, read_mix
from iclab._experiment.mixed import Mixed, values_of
from iclab._experiment.prompts import (
    FOLLOW_THE_TASK,
    Component,
    PromptDistribution,
    can_pool,
    check_distribution,
    dims_of,
    is_rotated,
    largest_dim,
    longest_context,
    mixed_keys,
    mixed_settings,
    mixture_of,
    unmixed_value,
)
from iclab._experiment.settings import (
    EXPERIMENT_KEYS,
    MIX_HELP,
    MIX_KEYS,
    PRETRAINING_KEYS,
    PROMPT_KEYS,
    SETTINGS,
    TEST_KEYS,
)
from iclab._generated_keywords import ExperimentAttributes, ExperimentKeywords
from iclab._support import checks
from iclab._support.errors import InputError, about
from iclab._support.files import PathLike
from iclab._support.option_schema import spelled_out
from iclab._support.records import Record

_KEYWORDS = [(name, None, setting.help) for name, setting in SETTINGS.items()]
_KEYWORDS += [(name, None, text) for name, text in MIX_HELP.items()]

_TRAIN_KEYS = (*PROMPT_KEYS, "mix")


@dataclass(frozen=True, init=False)
class Experiment(ExperimentAttributes):
    """This class describes pretraining on n prompts, followed by a test.

    The tasks of the training prompts come from a pool of k, and the test has fresh
    tasks. The keywords are the settings of docs/experiments.md, and each is also an
    attribute.

    Args:
        train: The training distribution. In its place, give the arguments of
            `PromptDistribution` (`dim`, `kernel`, …) directly.
        test: The whole test distribution. In its place, give only what differs from
            training, as `test_kernel`, `test_task_cov`, …. The rest then follows
            training, in sweeps too.
        n_prompts: n, or `math.inf` for fresh prompts at each step. Give this or `tau`.
        tau: n/d². If neither is given it is 4, but a causal model takes fresh prompts.
        n_tasks: k, or `math.inf` for a fresh task in each prompt. Give this or `kappa`.
        kappa: k/d. If neither is given it is 10, but a causal model takes fresh tasks,
            and `gp` tasks are always fresh.

    >>> import iclab
    >>> experiment = iclab.Experiment(dim=10, kappa=2, test_task_cov="spike:3")
    >>> experiment.n_prompts, experiment.n_tasks, experiment.test_task_cov
    (400, 20, Spike(direction=3))

    Equal experiments give equal results. A causal model tells a number of prompts or
    tasks that was left unset from its default, and so equality does too.

    >>> iclab.Experiment(dim=10, tau=4) == iclab.Experiment(dim=10, n_prompts=400)
    True
    >>> iclab.Experiment(dim=10, tau=4) == iclab.Experiment(dim=10)
    False
    """

    train: PromptDistribution
    test: PromptDistribution
    n_prompts: Any  # This is a whole number, or infinity.
    n_tasks: int | float
    _unset_counts: tuple[str, ...] = field(repr=False)
    _given: dict[str, Any] = field(repr=False, compare=False)

    @spelled_out(_KEYWORDS)
    def __init__(
        self,
        *,
        train: PromptDistribution | None = None,
        test: PromptDistribution | None = None,
        **settings: Unpack[ExperimentKeywords],
    ) -> None:
        checks.keywords("setting", settings, EXPERIMENT_KEYS)
        given = {key: value for key, value in settings.items() if value is not None}
        sizes.check_one_form(given)
        _check_one_description(train, test, given)
        if train is None:
            train = PromptDistribution(**_only(given, _TRAIN_KEYS))
        test, test_settings = _resolve_test(check_distribution(train), test, given)

        dim = largest_dim(train)
        n_prompts, prompts_setting = _resolve_count("n_prompts", given, dim**2)
        n_tasks, tasks_setting = _resolve_count("n_tasks", given, dim)
        if not can_pool(train):
            _check_no_pool(tasks_setting)
            n_tasks = math.inf
        count_settings = {"n_prompts": prompts_setting, "n_tasks": tasks_setting}
        unset = [name for name, setting in count_settings.items() if not setting]

        # The class is frozen, so its attributes are set through its dictionary.
        vars(self).update(
            train=train,
            test=test,
            n_prompts=n_prompts,
            n_tasks=n_tasks,
            _unset_counts=tuple(unset),
            _given=train._given | prompts_setting | tasks_setting | test_settings,
        )

    @property
    def kappa(self) -> float:
        """The ratio k/d of the number of tasks to the dimension."""
        return self.n_tasks / largest_dim(self.train)

    @property
    def tau(self) -> float:
        """The ratio n/d² of the number of prompts to the squared dimension."""
        return self.n_prompts / largest_dim(self.train) ** 2

    def replace(self, **changes: Unpack[ExperimentKeywords]) -> "Experiment":
        """Return a copy with some settings changed, such as `dim` or `test_kernel`.

        Ratios stay ratios, and test settings that were left unset go on following
        training. A setting that was mixed gets the one value, and `mix` takes the place
        of the whole mix.
        """
        return Experiment.from_dict(overridden(self._given, changes))

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as an experiment file holds them, with any arrays.

        A test setting, a query, or a number of prompts or tasks that was left unset
        stays unset. A task, token or noise class of your own is only named, so give it
        again after loading.
        """
        given = _without_unused_rotation(self, _given_for_file(self))
        dim = largest_dim(self.train)
        longest = max(longest_context(self.train), longest_context(self.test))
        document = {"format_version": FORMAT_VERSION}
        for key, value in given.items():
            document[key] = spelling.spelled(_portable(value, dim, longest))
        return document

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> "Experiment":
        """Make an experiment from what `to_dict` gave. Any setting may be left out."""
        keywords = dict(settings)
        check_version(keywords.pop("format_version", FORMAT_VERSION))
        checks.keywords("setting", keywords, EXPERIMENT_KEYS)
        return cls(**keywords)

    def save(self, path: PathLike) -> None:
        """Write an experiment file: JSON if its name ends in `.json`, or else TOML."""
        write_document(Path(path), self.to_dict())

    @classmethod
    def load(cls, path: PathLike) -> "Experiment":
        """Read an experiment file, and pass over commands' keys such as `ridge`."""
        return cls(**settings_in_file(read_document(Path(path)), Path(path)))


def settings_in_file(document: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Return the experiment's settings among what `read_document` found at `path`."""
    settings = _only(document, EXPERIMENT_KEYS)
    for key, table in _only(settings, MIX_KEYS).items():
        settings[key] = read_mix(table, partial(anchored, folder=path.parent))
    return settings


def _without_unused_rotation(
    experiment: Experiment, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the settings, without those of a rotation if no prompt is rotated.

    Files and stored keys then read the same in every release.
    """
    if is_rotated(experiment.train) or is_rotated(experiment.test):
        return dict(settings)
    unused = ("rotation", "test_rotation")
    return {key: value for key, value in settings.items() if key not in unused}


def _given_for_file(experiment: Experiment) -> dict[str, Any]:
    """Return the given settings, with all that naming a user's object would lose."""
    train = experiment.train
    test = experiment.test
    sets_defaults = _users_task_sets_defaults(train) or _users_task_sets_defaults(test)
    has_mix = any(key in experiment._given for key in MIX_KEYS)
    needs_code = _needs_code_to_mix(train) or _needs_code_to_mix(test)
    if needs_code or (sets_defaults and has_mix):
        counts = _only(experiment._given, PRETRAINING_KEYS)
        spelled_train = mixture_of(train.components)
        spelled_test = None if test is train else mixture_of(test.components)
        return Experiment(train=spelled_train, test=spelled_test, **counts)._given

    given = dict(experiment._given)
    if sets_defaults:
        # The name of a user's task alone would not tell these defaults.
        for name in FOLLOW_THE_TASK:
            given[name] = getattr(train, name)
            if name == "query" or test.noise_var != train.noise_var:
                given[f"test_{name}"] = getattr(test, name)
    elif _has_usual_default_noise(experiment):
        given["noise_var"] = SETTINGS["noise_var"].default
    return _only(given, PROMPT_KEYS) | given


def _has_usual_default_noise(experiment: Experiment) -> bool:
    """Return whether the noise was left unset, and no task changes its default."""
    if "noise_var" in (*experiment._given, *mixed_keys(experiment.train)):
        return False
    both = (experiment.train, experiment.test)
    return all(
        takes_noise(task) for each in both for task in values_of(each._content["task"])
    )


def _needs_code_to_mix(prompts: PromptDistribution) -> bool:
    """Return whether only a user's own objects can tell what the components are."""
    keys = mixed_keys(prompts)
    for component in prompts.components:
        for key in keys:
            owner = getattr(component.prompts, owner_of(key))
            if "." in key and not spelling.is_built_in(owner):
                return True
    mixes_sizes = bool({"dim", "context_length"} & set(mixed_settings(prompts)))
    return mixes_sizes and any(map(_has_own_arrays, prompts.components))


def _portable(value: Any, dim: int, length: int) -> Any:
    """Return a setting or a mix, with arrays for a user's kernels and spectra."""
    if not isinstance(value, Mix):
        return spelling.portable(value, dim, length)
    axes = []
    for axis in value.axes:
        choices = []
        for values, weight in axis.choices:
            own_dim = int(values.get("dim", dim))
            own_length = int(values.get("context_length", length))
            arrays = {
                key: spelling.portable(each, own_dim, own_length)
                for key, each in values.items()
            }
            choices.append(Choice(arrays, weight))
        axes.append(MixAxis(tuple(choices)))
    return Mix(tuple(axes))


def _has_own_arrays(component: Component) -> bool:
    """Return whether arrays of its size stand for a user's kernel or spectrum."""
    prompts = component.prompts
    return any(
        getattr(prompts, name) is not value for name, value in prompts._content.items()
    )


def _add_setting_attributes() -> None:
    """Make each setting of the two distributions an attribute of the experiment."""
    paths = {key: f"train.{key}" for key in PROMPT_KEYS}
    paths |= {key: f"test.{key.removeprefix('test_')}" for key in TEST_KEYS}
    for key, path in paths.items():
        setattr(Experiment, key, property(attrgetter(path), doc=f"`{path}`."))


_add_setting_attributes()


def _only(settings: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """Return the settings that have one of these keys, in the keys' order."""
    return {key: settings[key] for key in keys if key in settings}


def _check_one_description(
    train: PromptDistribution | None,
    test: PromptDistribution | None,
    given: Mapping[str, Any],
) -> None:
    """Refuse a whole distribution that comes together with some of its settings."""
    training_keys = list(_only(given, _TRAIN_KEYS))
    if train is not None and training_keys:
        raise InputError(
            f"give either train or {', '.join(training_keys)}: "
            "train.replace(...) changes a copy"
        )
    test_keys = list(_only(given, (*TEST_KEYS, "test_mix")))
    if test is not None and test_keys:
        raise InputError(f"give either test or {test_keys[0]}, not both")


def _resolve_test(
    train: PromptDistribution,
    test: PromptDistribution | None,
    given: Mapping[str, Any],
) -> tuple[PromptDistribution, dict[str, Any]]:
    """Return the test, and those of its settings that do not follow training."""
    if test is not None:
        _check_test_dims(train, check_distribution(test))
        return test, _whole_test_settings(train, test)

    changes = {
        key.removeprefix("test_"): given[key] for key in TEST_KEYS if key in given
    }
    if not changes and "test_mix" not in given:
        return train, {}
    with about("in the test (--test-* flags)"):
        settings = overridden(train._given, changes)
        own_mix = read_mix(given.get("test_mix"))
        if own_mix.axes:
            mix = read_mix(settings.get("mix")).updated(own_mix)
            settings = overridden(settings, {"mix": mix, **changes})
        elif "test_mix" in given:
            raise InputError(
                "test_mix is empty: leave it out, and give the test one value of a "
                "mixed setting as in test_noise_var=0.1"
            )
        test = PromptDistribution(**settings)
        _check_test_dims(train, test)

    pinned = {
        f"test_{key}": unmixed_value(test, key) for key in PROMPT_KEYS if key in changes
    }
    if own_mix.axes:
        pinned["test_mix"] = own_mix
    return test, pinned


def _whole_test_settings(
    train: PromptDistribution, test: PromptDistribution
) -> dict[str, Any]:
    """Return settings that make this test, and leave nothing to follow training."""
    values = dict(test._given)
    unlisted = [name for name in FOLLOW_THE_TASK if name not in mixed_keys(test)]
    if set(unlisted).isdisjoint(mixed_settings(test)):
        values |= {name: getattr(test, name) for name in unlisted}
    else:  # Each component's value follows its task.
        values = dict(mixture_of(test.components)._given)

    mix = read_mix(values.get("mix"))
    dim = values.pop("dim", None)
    if dim is not None and "dim" in mixed_keys(train):
        mix = mix.updated(read_mix({"dim": [dim]}))
    settings = {
        f"test_{key}": value for key, value in _only(values, PROMPT_KEYS).items()
    }
    if mix.axes:
        settings["test_mix"] = mix
    return settings


def _check_test_dims(train: PromptDistribution, test: PromptDistribution) -> None:
    """Refuse a test with a dimension that training never has."""
    known = dims_of(train)
    others = dims_of(test) - known
    if others:
        needed = " or ".join(map(str, sorted(known)))
        raise InputError(
            f"these prompts have dimension {min(others)}, where {needed} is needed: "
            f"set dim={max(known)}"
        )


def _resolve_count(
    name: str, given: Mapping[str, Any], unit: int
) -> tuple[int | float, dict[str, float]]:
    """Return a number of prompts or tasks, and its setting, which is empty if unset."""
    default_ratio = SETTINGS[sizes.OTHER_FORM[name]].default
    count, setting = sizes.resolve(name, given, unit, default_ratio)
    return count, {key: value for key, value in setting.items() if key in given}


def _check_no_pool(setting: Mapping[str, float]) -> None:
    """Refuse a finite number of tasks, for a family whose tasks cannot be shared."""
    for key, value in setting.items():
        if math.isfinite(value):
            raise InputError(
                "a gp task is drawn anew at the tokens of each prompt, so there is no "
                f"pool of them: leave out {checks.flag(key)}, or set it to inf"
            )


def _users_task_sets_defaults(prompts: PromptDistribution) -> bool:
    """Return whether a user's task changes the default query or the default noise."""
    own = filter(spelling.is_user_defined, values_of(prompts._content["task"]))
    return any(isinstance(task, tasks.Process) or not takes_noise(task) for task in own)


def check_experiment(experiment: object) -> Experiment:
    """Refuse anything but an experiment."""
    if not isinstance(experiment, Experiment):
        raise InputError(
            f"expected an iclab.Experiment, not {type(experiment).__name__}: "
            "build one with iclab.Experiment(train=prompts)"
        )
    return experiment


def sizes_used(experiment: Experiment) -> dict[str, Any]:
    """Return the whole sizes behind a result. A size that is mixed is None."""

    def size(prompts: PromptDistribution, name: str) -> int | None:
        value = prompts._content[name]
        return None if isinstance(value, Mixed) else value

    return {
        "dim": size(experiment.train, "dim"),
        "context_length": size(experiment.train, "context_length"),
        "test_context_length": size(experiment.test, "context_length"),
        "n_prompts": spelling.spelled(experiment.n_prompts),
        "n_tasks": spelling.spelled(experiment.n_tasks),
    }


def given_settings(experiment: Experiment) -> dict[str, Any]:
    """Return the keywords that make this experiment, in the forms that were given."""
    return dict(experiment._given)


def content(experiment: Experiment) -> dict[str, Any]:
    """Return every setting resolved, whatever the form in which it was given.

    A number of prompts or tasks that was left unset appears at its default. Code that
    may train a causal model must also heed `unset_counts`. A setting that differs
    between components is `Mixed`, and only a mixture has `mix` or `test_mix`. Only an
    experiment with a rotation has `rotation` and `test_rotation`.
    """
    counts = {"n_prompts": experiment.n_prompts, "n_tasks": experiment.n_tasks}
    test = {f"test_{key}": value for key, value in experiment.test._content.items()}
    # The test has a dimension of its own only if it takes some of training's.
    if dims_of(experiment.test) == dims_of(experiment.train):
        del test["test_dim"]
    settings = {**experiment.train._content, **counts, **test}
    return _without_unused_rotation(experiment, settings)


def content_labels(experiment: Experiment) -> dict[str, Any]:
    """Return `content` as numbers and short texts, of which stored keys are made."""
    return {key: spelling.label(value) for key, value in content(experiment).items()}


def unset_counts(experiment: Experiment) -> tuple[str, ...]:
    """Return which of `n_prompts` and `n_tasks` were given in neither form."""
    return experiment._unset_counts


def fresh_unless_stated(experiment: Experiment) -> Experiment:
    """Return the experiment with fresh prompts or tasks where their number is unset."""
    endless: dict[str, Any] = dict.fromkeys(unset_counts(experiment), math.inf)
    return experiment.replace(**endless) if endless else experiment


def follows_training_length(experiment: Experiment) -> bool:
    """Return whether the test's context length was left to follow that of training."""
    given = experiment._given
    if {"context_length", "alpha"} & set(read_mix(given.get("test_mix")).keys):
        return False
    return "test_context_length" not in given and "test_alpha" not in given


def with_test(experiment: Experiment, test: PromptDistribution) -> Experiment:
    """Return an experiment with the same pretraining and another test."""
    counts = _only(experiment._given, PRETRAINING_KEYS)
    return Experiment(train=experiment.train, test=check_distribution(test), **counts)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ExperimentResult(Record):
    """This result keeps its experiment, and shows the sizes that were used."""

    experiment: Experiment = field(repr=False)

    def __post_init__(self) -> None:
        # What was doubtful in reading a table of tokens casts doubt on each result.
        inherited: list[str] = []
        for prompts in (self.experiment.train, self.experiment.test):
            for distribution in values_of(prompts._content["tokens"]):
                if isinstance(distribution, tokens.Table):
                    inherited += distribution._reading_warnings
        if inherited:
            distinct = dict.fromkeys([*inherited, *self.warnings])
            object.__setattr__(self, "warnings", tuple(distinct))

    def _shown(self) -> dict[str, Any]:
        return super()._shown() | sizes_used(self.experiment)

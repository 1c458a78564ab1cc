"""An experiment: what a model is pretrained on, and what it is tested on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from iclab._description import sizes, spelling
from iclab._description.experimentfile import FORMAT_VERSION, check_version, read_document, write_document
from iclab._description.prompts import (
    PROMPT_KEYS,
    CovarianceLike,
    KernelLike,
    PromptDistribution,
    about,
    check_distribution,
)
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._support.files import PathLike

TEST_KEYS = tuple(f"test_{key}" for key in PROMPT_KEYS if key != "dim")
EXPERIMENT_KEYS = (*PROMPT_KEYS, "n_prompts", "tau", "n_tasks", "kappa", *TEST_KEYS)


@dataclass(frozen=True, init=False)
class Experiment:
    """Pretraining on n prompts whose tasks come from a pool of k, then a test on fresh tasks.

    Args:
        train: The training distribution. In its place, give the arguments of `PromptDistribution`
            (`dim`, `kernel`, …) directly.
        test: The whole test distribution. In its place, give only what differs from training, as
            `test_kernel`, `test_task_cov`, …; the rest then follows training, in sweeps too.
        n_prompts: n. Give this or `tau`.
        tau: n/d², 4 by default.
        n_tasks: k, or `math.inf` for a fresh task in each prompt. Give this or `kappa`.
        kappa: k/d, 10 by default.

    >>> experiment = Experiment(dim=10, kappa=2, task_cov="linear", test_task_cov="spike:3")
    >>> experiment.n_prompts, experiment.n_tasks, experiment.test.task_cov
    (400, 20, Spike(direction=3))
    """

    train: PromptDistribution
    test: PromptDistribution
    n_prompts: int
    n_tasks: int | float

    def __init__(
        self,
        *,
        train: PromptDistribution | None = None,
        test: PromptDistribution | None = None,
        n_prompts: int | None = None,
        tau: float | None = None,
        n_tasks: float | str | None = None,
        kappa: float | str | None = None,
        dim: int | None = None,
        context_length: int | None = None,
        alpha: float | None = None,
        noise_var: float | None = None,
        kernel: KernelLike | None = None,
        query: str | None = None,
        task_cov: CovarianceLike | None = None,
        feature_cov: CovarianceLike | None = None,
        test_context_length: int | None = None,
        test_alpha: float | None = None,
        test_noise_var: float | None = None,
        test_kernel: KernelLike | None = None,
        test_query: str | None = None,
        test_task_cov: CovarianceLike | None = None,
        test_feature_cov: CovarianceLike | None = None,
    ) -> None:
        given = {key: value for key, value in locals().items() if value is not None}
        sizes.check_one_form(given)
        training = {key: given[key] for key in PROMPT_KEYS if key in given}
        shift = {key.removeprefix("test_"): given[key] for key in TEST_KEYS if key in given}
        if train is not None and training:
            raise InputError(f"give either train or {', '.join(training)}: train.replace(...) changes a copy")
        if test is not None and shift:
            raise InputError(f"give either test or test_{next(iter(shift))}, not both")
        train = PromptDistribution(**training) if train is None else check_distribution(train)
        if test is None:
            with about("in the test (--test-* flags)"):
                test = train.replace(**shift) if shift else train
        else:
            shift = {**check_distribution(test, train.dim)._given}
            del shift["dim"]

        n_prompts, prompts_as_given = sizes.size_or_ratio(
            "n_prompts", n_prompts, tau, unit=train.dim**2, default=4, limit=sizes.MAX_COUNT
        )
        if sizes.is_infinite(n_tasks) or sizes.is_infinite(kappa):
            n_tasks, tasks_as_given = math.inf, {"n_tasks" if kappa is None else "kappa": math.inf}
        else:
            n_tasks, tasks_as_given = sizes.size_or_ratio(
                "n_tasks", n_tasks, kappa, unit=train.dim, default=10, limit=sizes.MAX_COUNT
            )
        pinned = {f"test_{key}": test._given[key] for key in PROMPT_KEYS if key in shift}
        self._given: dict[str, Any]
        vars(self).update(
            train=train,
            test=test,
            n_prompts=n_prompts,
            n_tasks=n_tasks,
            _given={**train._given, **prompts_as_given, **tasks_as_given, **pinned},
        )

    @property
    def dim(self) -> int:
        """d."""
        return self.train.dim

    @property
    def alpha(self) -> float:
        """ℓ/d in training."""
        return self.train.alpha

    @property
    def kappa(self) -> float:
        """k/d."""
        return self.n_tasks / self.dim

    @property
    def tau(self) -> float:
        """n/d²."""
        return self.n_prompts / self.dim**2

    def replace(self, **changes: Any) -> "Experiment":
        """A copy with some settings changed, by their flat names (`dim`, `test_kernel`, …).

        Ratios stay ratios, and test settings that were left unset go on following training.
        """
        return Experiment.from_dict(sizes.overridden(self._given, changes))

    def to_dict(self) -> dict[str, Any]:
        """The settings as an experiment file holds them. Arrays are included, so it needs no other file."""
        settings = dict(self._given)
        longest = max(self.train.context_length, self.test.context_length)
        for key, value in settings.items():
            if key.endswith("kernel"):
                settings[key] = spelling.portable_kernel(value, longest)
            elif key.endswith("_cov"):
                settings[key] = spelling.portable_covariance(value, self.dim)
        return {"format_version": FORMAT_VERSION} | {k: spelling.spelled(v) for k, v in settings.items()}

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> "Experiment":
        """The inverse of `to_dict`. Settings that are left out take their defaults."""
        known = dict(settings)
        check_version(known.pop("format_version", FORMAT_VERSION))
        for key in known.keys() - EXPERIMENT_KEYS:
            raise checks.unknown("setting", key, EXPERIMENT_KEYS)
        return cls(**known)

    def save(self, path: PathLike) -> None:
        """Write an experiment file: JSON if the name ends in `.json`, otherwise TOML."""
        write_document(Path(path), self.to_dict())

    @classmethod
    def load(cls, path: PathLike) -> "Experiment":
        """Read an experiment file. Keys that belong to commands (`ridge`, `[vary]`, …) are passed over."""
        document = read_document(Path(path), EXPERIMENT_KEYS)
        return cls(**{key: document[key] for key in EXPERIMENT_KEYS if key in document})


def check_experiment(experiment: Any) -> Experiment:
    if not isinstance(experiment, Experiment):
        raise InputError(
            f"expected an iclab.Experiment, not {type(experiment).__name__}: "
            "build one with iclab.Experiment(train=prompts)"
        )
    return experiment


def sizes_used(experiment: Experiment) -> dict[str, Any]:
    """The whole sizes behind a result, for its table and its JSON."""
    return {
        "dim": experiment.dim,
        "context_length": experiment.train.context_length,
        "test_context_length": experiment.test.context_length,
        "n_prompts": experiment.n_prompts,
        "n_tasks": spelling.spelled(experiment.n_tasks),
    }


def content(experiment: Experiment) -> dict[str, Any]:
    """Every setting, resolved: equal for equal experiments, however they were given."""
    test = {f"test_{key}": value for key, value in experiment.test._content.items() if key != "dim"}
    counts = {"n_prompts": experiment.n_prompts, "n_tasks": experiment.n_tasks}
    return {**experiment.train._content, **counts, **test}


def content_labels(experiment: Experiment) -> dict[str, Any]:
    """`content` in JSON's types, with a digest in place of each array: for keys and comparisons."""
    return {
        key: spelling.label(value) if key.endswith(("kernel", "_cov")) else spelling.spelled(value)
        for key, value in content(experiment).items()
    }


def follows_training_length(experiment: Experiment) -> bool:
    """Whether the test's context length was left to follow training's."""
    return not {"test_context_length", "test_alpha"} & experiment._given.keys()


def with_test(experiment: Experiment, test: PromptDistribution) -> Experiment:
    """The same pretraining with another test."""
    counts = {
        key: value
        for key, value in experiment._given.items()
        if key in ("n_prompts", "tau", "n_tasks", "kappa")
    }
    return Experiment(train=experiment.train, test=check_distribution(test), **counts)

"""Let each way to an answer declare the settings that it understands.

Whatever it does not declare is refused, so a new setting is never ignored in silence.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from iclab import tasks, tokens
from iclab._experiment import spelling
from iclab._experiment.experiment import Experiment, content
from iclab._experiment.mixed import values_of
from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    require_present,
    task_covariance,
)
from iclab._experiment.settings import EXPERIMENT_KEYS, MIX_KEYS, SETTINGS, TEST_KEYS
from iclab._support import checks
from iclab._support.errors import InputError

# This takes a setting's value, and returns whether it is understood.
ValueTest = Callable[[Any], bool]

# These are the settings that the correlation paper and the alignment paper describe.
PAPERS = (
    "dim",
    "context_length",
    "noise_var",
    "kernel",
    "query",
    "task_cov",
    "feature_cov",
    "n_prompts",
    "n_tasks",
)

# The papers have only some values of these settings.
_PAPERS_VALUES: dict[str, ValueTest] = {
    "query": lambda query: query in ("independent", "correlated"),
    "n_prompts": math.isfinite,
}

# These keys concern pretraining, and not the test.
PRETRAINING_ONLY = tuple(
    key for key in EXPERIMENT_KEYS if key not in ("dim", "test_mix", *TEST_KEYS)
)


def anything(value: object) -> bool:
    """Accept every value of a setting."""
    return True


def of_kind(*kinds: type) -> ValueTest:
    """Return a test for exactly these classes. A subclass may behave otherwise."""
    return lambda value: type(value) in kinds


# These families see only distances, or only x·w with w drawn from N(0, C).
_FAMILIES_WITHOUT_AXES = (
    tasks.Linear,
    tasks.Relu,
    tasks.Sign,
    tasks.SingleIndex,
    tasks.Logistic,
    tasks.GaussianProcess,
)


def rotation_changes_nothing(prompts: PromptDistribution) -> bool:
    """Return whether prompts with fresh tasks are provably the same when rotated.

    That holds if neither the tokens nor the tasks prefer any direction.
    """
    for each, _, _ in prompts.components:
        if each.rotation == "none":
            continue
        if type(each.tokens) not in (tokens.Gaussian, tokens.Student):
            return False
        if type(each.task) not in _FAMILIES_WITHOUT_AXES:
            return False
        for covariance in (task_covariance(each), feature_covariance(each)):
            if np.ptp(covariance.eigenvalues) > 0:
                return False
    return True


def _idle_rotations(experiment: Experiment) -> list[str]:
    """Return the keys of the rotations that change nothing.

    A pool's tasks point in fixed directions, so rotating those always matters.
    """
    idle = []
    if math.isinf(experiment.n_tasks) and rotation_changes_nothing(experiment.train):
        idle.append("rotation")
    if rotation_changes_nothing(experiment.test):
        idle.append("test_rotation")
    return idle


@dataclass(frozen=True, eq=False)
class Scope:
    """This class lists the settings that one way to an answer understands.

    Any other setting is refused, unless it has its default. In `reads` and `only`, a
    name covers its test twin too. An experiment's rotation is also understood where it
    changes nothing. That of a lone distribution is not, as its tasks may be a pool's.

    Attributes:
        name: The way to an answer, as in "the theory".
        instead: A method that takes what this one refuses, as in "iclab simulate".
        reads: The settings that it accounts for. Even so, the query must be independent
            or correlated and the number of prompts finite, unless `only` lists them.
        only: The settings that it accounts for at those values that pass a test.
        irrelevant: The keys, such as `test_noise`, that cannot change its answer.
        mixtures: Whether it takes a mixture, if it understands every component.
    """

    name: str
    instead: str
    reads: Collection[str] = PAPERS
    only: Mapping[str, ValueTest] = field(default_factory=dict)
    irrelevant: Collection[str] = ()
    mixtures: bool = False

    def __post_init__(self) -> None:
        listed = [*self.reads, *self.only, *self.irrelevant]
        checks.keywords("setting", listed, EXPERIMENT_KEYS)

    def _understands(self, key: str, value: object) -> bool:
        if key in self.irrelevant:
            return True
        if key in MIX_KEYS:
            return self.mixtures
        name = key.removeprefix("test_")
        if SETTINGS[name].is_default(value):
            return True
        if name in self.only:
            return self.only[name](value)
        accepts = _PAPERS_VALUES.get(name, anything)
        return name in self.reads and accepts(value)

    def refused(self, described: Experiment | PromptDistribution) -> dict[str, Any]:
        """Return the settings that it does not understand, with their values."""
        if isinstance(described, Experiment):
            settings = content(described)
            if "rotation" in settings:
                for key in _idle_rotations(described):
                    del settings[key]
        else:
            settings = described._content
        refused: dict[str, Any] = {}
        for key, value in settings.items():
            for each in values_of(value):
                if not self._understands(key, each):
                    refused.setdefault(key, each)
        # A mixture comes first, since no change of its values would help.
        mixes = {key: refused[key] for key in MIX_KEYS if key in refused}
        return mixes | refused

    def covers(self, described: Experiment | PromptDistribution) -> bool:
        """Return whether it understands every setting."""
        return not self.refused(described)

    def check(self, described: Experiment | PromptDistribution) -> None:
        """Refuse the first setting that it does not understand."""
        for key, value in self.refused(described).items():
            require_present({key: value})
            raise InputError(
                f"{self.name} does not cover {checks.flag(key)} "
                f"{spelling.named(value)}: use {self.instead}"
            )

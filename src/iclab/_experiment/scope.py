"""Closed by default: each way to an answer declares the settings that it understands."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from iclab._experiment import spelling
from iclab._experiment.experiment import Experiment, content
from iclab._experiment.prompts import PromptDistribution, require_present
from iclab._experiment.settings import EXPERIMENT_KEYS, SETTINGS, TEST_KEYS
from iclab._support import checks
from iclab._support.errors import InputError

# What the two papers describe, and the keys of all that only pretraining sees.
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
PRETRAINING_ONLY = tuple(
    key for key in EXPERIMENT_KEYS if key not in ("dim", *TEST_KEYS)
)
_PAPERS_VALUES: dict[str, Callable[[Any], bool]] = {
    "query": lambda query: query in ("independent", "correlated"),
    "n_prompts": math.isfinite,
}


def anything(value: Any) -> bool:
    return True


def of_kind(*kinds: type) -> Callable[[Any], bool]:
    """Accepts instances of exactly these classes: a user's subclass may behave otherwise."""
    return lambda value: type(value) in kinds


@dataclass(frozen=True, eq=False)
class Scope:
    """A setting that is neither read nor irrelevant is refused, unless it has its default.

    Attributes:
        name: The way to an answer, as in "the theory".
        instead: A method that takes what this one refuses, as in "iclab simulate".
        reads: The settings that it accounts for. A name covers its test twin too.
        only: Settings that it accounts for at the values that pass a test. Unless they stand here, the
            query must be independent or correlated, and the number of prompts finite.
        irrelevant: Keys, such as `test_noise`, that cannot change its answer.
    """

    name: str
    instead: str
    reads: Collection[str] = PAPERS
    only: Mapping[str, Callable[[Any], bool]] = field(default_factory=dict)
    irrelevant: Collection[str] = ()

    def __post_init__(self) -> None:
        checks.keywords(
            "setting", [*self.reads, *self.only, *self.irrelevant], SETTINGS
        )

    def _takes(self, key: str, value: Any) -> bool:
        name = key.removeprefix("test_")
        if name in self.only:
            return self.only[name](value)
        return name in self.reads and _PAPERS_VALUES.get(name, anything)(value)

    def refused(self, described: Experiment | PromptDistribution) -> dict[str, Any]:
        """The settings that it does not understand."""
        settings = (
            content(described)
            if isinstance(described, Experiment)
            else described._content
        )
        return {
            key: value
            for key, value in settings.items()
            if not (
                SETTINGS[key].is_default(value)
                or key in self.irrelevant
                or self._takes(key, value)
            )
        }

    def covers(self, described: Experiment | PromptDistribution) -> bool:
        return not self.refused(described)

    def check(self, described: Experiment | PromptDistribution) -> None:
        for key, value in self.refused(described).items():
            require_present({key: value})
            raise InputError(
                f"{self.name} does not cover {checks.flag(key)} {spelling.named(value)}: use {self.instead}"
            )

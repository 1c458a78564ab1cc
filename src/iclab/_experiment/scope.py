"""Let each way to an answer declare the settings that it understands.

Whatever it does not declare is refused, so a new setting is never ignored in silence.
"""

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
    key for key in EXPERIMENT_KEYS if key not in ("dim", *TEST_KEYS)
)


def anything(value: object) -> bool:
    """Accept every value of a setting."""
    return True


def of_kind(*kinds: type) -> ValueTest:
    """Return a test for exactly these classes. A subclass may behave otherwise."""
    return lambda value: type(value) in kinds


@dataclass(frozen=True, eq=False)
class Scope:
    """This class lists the settings that one way to an answer understands.

    Any other setting is refused, unless it has its default. In `reads` and `only`, a
    name covers its test twin too.

    Attributes:
        name: The way to an answer, as in "the theory".
        instead: A method that takes what this one refuses, as in "iclab simulate".
        reads: The settings that it accounts for. Even so, the query must be independent
            or correlated and the number of prompts finite, unless `only` lists them.
        only: The settings that it accounts for at those values that pass a test.
        irrelevant: The keys, such as `test_noise`, that cannot change its answer.
    """

    name: str
    instead: str
    reads: Collection[str] = PAPERS
    only: Mapping[str, ValueTest] = field(default_factory=dict)
    irrelevant: Collection[str] = ()

    def __post_init__(self) -> None:
        listed = [*self.reads, *self.only, *self.irrelevant]
        checks.keywords("setting", listed, SETTINGS)

    def _understands(self, key: str, value: object) -> bool:
        if SETTINGS[key].is_default(value) or key in self.irrelevant:
            return True
        name = key.removeprefix("test_")
        if name in self.only:
            return self.only[name](value)
        accepts = _PAPERS_VALUES.get(name, anything)
        return name in self.reads and accepts(value)

    def refused(self, described: Experiment | PromptDistribution) -> dict[str, Any]:
        """Return the settings that it does not understand, with their values."""
        if isinstance(described, Experiment):
            settings = content(described)
        else:
            settings = described._content
        return {
            key: value
            for key, value in settings.items()
            if not self._understands(key, value)
        }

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

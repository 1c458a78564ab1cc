"""The table of settings. Keywords, flags, file keys, `--vary`, identities and the docs derive from it.

To add a setting, add its row and use it in `sampler.py`. Every other way to an answer refuses it until
its `Scope` lists it. `make docs` then rewrites the typed keywords and the docs' table.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from iclab._experiment import sizes
from iclab._experiment.spelling import (
    COVARIANCES,
    KERNELS,
    NOISES,
    TASKS,
    TOKENS,
    Catalogue,
)
from iclab._support import checks
from iclab._support.errors import about

QUERIES = ("independent", "correlated", "orthogonal", "repeated")


@dataclass(frozen=True)
class Setting:
    """One row.

    Attributes:
        name: Its keyword. The flag has hyphens, and the test's twin begins with `test_`.
        default: As a user would write it; None for a size whose ratio has the default.
        parser: A `Catalogue`, or a check of `(name, value)`; None for sizes and ratios, which `sizes` checks.
        help: One line for the help and the docs.
        example: Another value, with which the tests try it on every method.
    """

    name: str
    default: Any
    parser: Catalogue | Callable[[str, Any], Any] | None
    help: str
    example: Any

    @cached_property
    def catalogue(self) -> Catalogue | None:
        return self.parser if isinstance(self.parser, Catalogue) else None

    def parse(self, value: Any) -> Any:
        if isinstance(self.parser, Catalogue):
            if type(value) in self.parser.kinds.values():
                return value
            with about(self.name):
                return self.parser.read(value)
        return value if self.parser is None else self.parser(self.name, value)

    @cached_property
    def default_value(self) -> Any:
        return self.parse(self.default)

    def is_default(self, value: Any) -> bool:
        default = self.default_value
        return value is default or (type(value) is type(default) and value == default)


_variance = partial(checks.number, low=0, high=1e12)

PROMPT_SETTINGS = (
    Setting(
        "dim", 32, partial(checks.integer, high=sizes.MAX_DIM), "Token dimension d.", 5
    ),
    Setting("context_length", None, None, "Context length ℓ.", 7),
    Setting(
        "alpha",
        4.0,
        None,
        "ℓ/d, in place of the length. ℓ is rounded, and at least 1.",
        2.5,
    ),
    Setting("noise_var", 0.01, _variance, "Variance ρ of the label noise.", 0.5),
    Setting("kernel", "independent", KERNELS, "Token correlation K.", "ar1:0.3"),
    Setting(
        "query",
        "independent",
        partial(checks.choice, known=QUERIES),
        "The query is independent of the context, correlated with it as its next token, "
        "orthogonal to it, or one of its tokens, repeated. A process has a correlated one by default.",
        "repeated",
    ),
    Setting("task_cov", "isotropic", COVARIANCES, "Task covariance C.", "powerlaw:2@2"),
    Setting(
        "feature_cov", "isotropic", COVARIANCES, "Feature covariance Σ.", "linear@2"
    ),
    Setting("task", "linear", TASKS, "The family of tasks f.", "relu"),
    Setting(
        "task_drift",
        "constant:1",
        KERNELS,
        "Correlation D of the tasks at two positions.",
        "ar1:0.8",
    ),
    Setting("tokens", "gaussian", TOKENS, "Distribution of the tokens.", "student:5"),
    Setting(
        "noise", "gaussian", NOISES, "Distribution of the label noise.", "outliers:0.2"
    ),
    Setting(
        "noise_kernel",
        "independent",
        KERNELS,
        "Correlation of the label noise.",
        "ar1:0.7",
    ),
)
PRETRAINING_SETTINGS = (
    Setting(
        "n_prompts",
        None,
        None,
        "Number of training prompts n; inf for fresh ones at each step.",
        90,
    ),
    Setting("tau", 4.0, None, "n/d², in place of the number of prompts.", 7.5),
    Setting(
        "n_tasks",
        None,
        None,
        "Size k of the pool of tasks; inf for a fresh task in each prompt.",
        9,
    ),
    Setting("kappa", 10.0, None, "k/d, in place of the size of the pool.", 2.5),
)
TEST_SETTINGS = tuple(
    dataclasses.replace(each, name=f"test_{each.name}")
    for each in PROMPT_SETTINGS
    if each.name != "dim"
)

SETTINGS = {
    each.name: each
    for each in (*PROMPT_SETTINGS, *PRETRAINING_SETTINGS, *TEST_SETTINGS)
}
EXPERIMENT_KEYS = tuple(SETTINGS)
PROMPT_KEYS = tuple(each.name for each in PROMPT_SETTINGS)
TEST_KEYS = tuple(each.name for each in TEST_SETTINGS)


def described(setting: Setting) -> str:
    """Its help, with the forms that it takes."""
    if setting.name in TEST_KEYS:
        return f"The test's {setting.name.removeprefix('test_')}."
    catalogue = setting.catalogue
    if catalogue is None:
        return setting.help
    first = next(each for each in PROMPT_SETTINGS if each.catalogue is catalogue)
    if first is not setting:
        return f"{setting.help} Spelled like {first.name}."
    weights = "; or a weighted sum, A@WEIGHT+B@WEIGHT" if catalogue.from_terms else ""
    return f"{setting.help} One of {catalogue.forms}{weights}."

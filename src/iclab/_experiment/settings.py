"""List the settings of an experiment.

Keywords, flags, file keys, `--vary`, the keys of stored results and the docs all derive
from this table. To add a setting, add its row and use it in `plain_sampler.py`. Every
other way to an answer refuses it until its `Scope` lists it. `make docs` then rewrites
the typed keywords and the docs' table.
"""

import dataclasses
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from iclab._experiment import sizes
from iclab._experiment.catalogue import Catalogue
from iclab._experiment.spelling import COVARIANCES, KERNELS, NOISES, TASKS, TOKENS
from iclab._support import checks
from iclab._support.errors import about
from iclab._support.option_schema import Check

QUERIES = ("independent", "correlated", "orthogonal", "repeated")


@dataclass(frozen=True, kw_only=True)
class Setting:
    """This class describes one setting.

    Attributes:
        name: Its keyword. Its flag has hyphens, and its test twin begins with `test_`.
        default: Its default as a user would write it. A size has none, since its ratio
            has the default.
        parser: The catalogue or the check that reads it. Sizes and their ratios have
            none, since `sizes.py` checks them.
        help: One line for the help and the docs.
        example: Another value, with which the tests try it on every method.
    """

    name: str
    default: Any = None
    parser: Catalogue | Check | None = None
    help: str
    example: Any

    @cached_property
    def catalogue(self) -> Catalogue | None:
        """The catalogue of its kinds, if it has one."""
        return self.parser if isinstance(self.parser, Catalogue) else None

    def parse(self, value: Any) -> Any:
        """Return the checked value, from any form in which it may be given."""
        if self.parser is None:
            return value
        if not isinstance(self.parser, Catalogue):
            return self.parser(self.name, value)
        if type(value) in self.parser.kinds.values():  # This is the quick, usual case.
            return value
        with about(self.name):
            return self.parser.read(value)

    @cached_property
    def default_value(self) -> Any:
        """The default, parsed."""
        return self.parse(self.default)

    def is_default(self, value: object) -> bool:
        """Return whether a parsed value is the default. A subclass of it is not."""
        default = self.default_value
        return value is default or (type(value) is type(default) and value == default)


PROMPT_SETTINGS = (
    Setting(
        name="dim",
        default=32,
        parser=partial(checks.integer, high=sizes.MAX_DIM),
        help="Token dimension d.",
        example=5,
    ),
    Setting(name="context_length", help="Context length ℓ.", example=7),
    Setting(
        name="alpha",
        default=4.0,
        help="ℓ/d, in place of the length. ℓ is rounded, and at least 1.",
        example=2.5,
    ),
    Setting(
        name="noise_var",
        default=0.01,
        parser=partial(checks.number, low=0, high=checks.MAX_SCALE),
        help="Variance ρ of the label noise. A task with labels of ±1, such as "
        "logistic, has none.",
        example=0.5,
    ),
    Setting(
        name="kernel",
        default="independent",
        parser=KERNELS,
        help="Token correlation K.",
        example="ar1:0.3",
    ),
    Setting(
        name="query",
        default="independent",
        parser=partial(checks.choice, known=QUERIES),
        help="The query is independent of the context, correlated with it as its next "
        "token, orthogonal to it, or one of its tokens, repeated. A process has a "
        "correlated one by default.",
        example="repeated",
    ),
    Setting(
        name="task_cov",
        default="isotropic",
        parser=COVARIANCES,
        help="Task covariance C.",
        example="powerlaw:2@2",
    ),
    Setting(
        name="feature_cov",
        default="isotropic",
        parser=COVARIANCES,
        help="Feature covariance Σ.",
        example="linear@2",
    ),
    Setting(
        name="task",
        default="linear",
        parser=TASKS,
        help="The family of tasks f.",
        example="relu",
    ),
    Setting(
        name="task_drift",
        default="constant:1",
        parser=KERNELS,
        help="Correlation D of the tasks at two positions.",
        example="ar1:0.8",
    ),
    Setting(
        name="tokens",
        default="gaussian",
        parser=TOKENS,
        help="Distribution of the tokens.",
        example="student:5",
    ),
    Setting(
        name="noise",
        default="gaussian",
        parser=NOISES,
        help="Distribution of the label noise.",
        example="outliers:0.2",
    ),
    Setting(
        name="noise_kernel",
        default="independent",
        parser=KERNELS,
        help="Correlation of the label noise.",
        example="ar1:0.7",
    ),
    Setting(
        name="rotation",
        default="none",
        parser=partial(checks.choice, known=("none", "random")),
        help="With random, each prompt's features and task are rotated together, by a "
        "rotation of its own.",
        example="random",
    ),
)
PRETRAINING_SETTINGS = (
    Setting(
        name="n_prompts",
        help="Number of training prompts n; inf for fresh ones at each step.",
        example=90,
    ),
    Setting(
        name="tau",
        default=4.0,
        help="n/d², in place of the number of prompts.",
        example=7.5,
    ),
    Setting(
        name="n_tasks",
        help="Size k of the pool of tasks; inf for a fresh task in each prompt.",
        example=9,
    ),
    Setting(
        name="kappa",
        default=10.0,
        help="k/d, in place of the size of the pool.",
        example=2.5,
    ),
)
TEST_SETTINGS = tuple(
    dataclasses.replace(setting, name=f"test_{setting.name}")
    for setting in PROMPT_SETTINGS
    if setting.name != "dim"
)

SETTINGS = {
    setting.name: setting
    for setting in (*PROMPT_SETTINGS, *PRETRAINING_SETTINGS, *TEST_SETTINGS)
}
# A mix holds values of other settings, so it has no row of its own.
MIX_KEYS = ("mix", "test_mix")
MIX_HELP = {
    "mix": "Let each prompt draw one of a setting's values.",
    "test_mix": "Mix a setting in the test alone.",
}
EXPERIMENT_KEYS = (*SETTINGS, *MIX_KEYS)
PROMPT_KEYS = tuple(setting.name for setting in PROMPT_SETTINGS)
PRETRAINING_KEYS = tuple(setting.name for setting in PRETRAINING_SETTINGS)
TEST_KEYS = tuple(setting.name for setting in TEST_SETTINGS)


def described(setting: Setting) -> str:
    """Return a setting's help, with the forms that it takes."""
    if setting.name in TEST_KEYS:
        return f"The test's {setting.name.removeprefix('test_')}."
    catalogue = setting.catalogue
    if catalogue is None:
        return setting.help
    first = next(other for other in PROMPT_SETTINGS if other.catalogue is catalogue)
    if first is not setting:
        return f"{setting.help} Spelled like {first.name}."
    forms = catalogue.forms
    if catalogue.from_terms:
        forms += "; or a weighted sum, A@WEIGHT+B@WEIGHT"
    return f"{setting.help} One of {forms}."

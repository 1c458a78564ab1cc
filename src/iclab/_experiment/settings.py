"""List the settings of an experiment.

Keywords, flags, file keys, `--vary`, the keys of stored results and the docs all derive
from this table. To add a setting, add its row and use it in `plain_sampler.py`. Every
other way to an answer refuses it until its `Scope` lists it. `make docs` then rewrites
the typed keywords and the docs' table.
"""

import dataclasses
import re
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from iclab._experiment import sizes
from iclab._experiment.catalogue import Catalogue
from iclab._experiment.spelling import COVARIANCES, KERNELS, NOISES, TASKS, TOKENS
from iclab._support import checks
from iclab._support.errors import InputError, about
from iclab._support.option_schema import Check

QUERIES = ("independent", "correlated", "orthogonal", "repeated")

# Each of these settings is easily taken for another one, which takes a number.
_NUMERIC_NAMESAKES = {
    "noise": "noise_var",
    "tokens": "context_length",
    "task": "n_tasks",
}
_NUMBER = re.compile(r"\d*\.?\d+(e-?\d+)?")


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
            self._refuse_number(value)
            return self.parser.read(value)

    def _refuse_number(self, value: object) -> None:
        """Refuse a number, where the user must have meant a setting of similar name."""
        meant = _NUMERIC_NAMESAKES.get(self.name)
        if meant is None or not isinstance(value, int | float | str):
            return
        if _NUMBER.fullmatch(str(value)):
            raise InputError(
                f"this setting takes a name, and {value} is a number: use "
                f"{checks.flag(meant)} {value}"
            )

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
        help="The dimension d, which is the number of features in each token x.",
        example=5,
    ),
    Setting(
        name="context_length",
        help="The context length ℓ, which is the number of examples in a prompt.",
        example=7,
    ),
    Setting(
        name="alpha",
        default=4.0,
        help="The ratio ℓ/d, which sets the context length in place of "
        "--context-length. ℓ is rounded, and is at least 1.",
        example=2.5,
    ),
    Setting(
        name="noise_var",
        default=0.01,
        parser=partial(checks.number, low=0, high=checks.MAX_SCALE),
        help="The variance ρ of the noise that is added to each label. By default it "
        "is 0.01, or 0 for logistic tasks.",
        example=0.5,
    ),
    Setting(
        name="kernel",
        default="independent",
        parser=KERNELS,
        help="How strongly the tokens of a prompt are correlated with each other (K).",
        example="ar1:0.3",
    ),
    Setting(
        name="query",
        default="independent",
        parser=partial(checks.choice, known=QUERIES),
        help="How the query, whose label is to be predicted, relates to the examples. "
        "It is independent (a fresh token), correlated (the next token in their "
        "sequence), orthogonal (to all of them) or repeated (one of them again). By "
        "default it is independent, or correlated for autoregressive tasks.",
        example="repeated",
    ),
    Setting(
        name="task_cov",
        default="isotropic",
        parser=COVARIANCES,
        help="The covariance C from which each task's weight vector w is drawn.",
        example="powerlaw:2@2",
    ),
    Setting(
        name="feature_cov",
        default="isotropic",
        parser=COVARIANCES,
        help="The covariance Σ of the features within one token.",
        example="linear@2",
    ),
    Setting(
        name="task",
        default="linear",
        parser=TASKS,
        help="The family from which each prompt draws its task, which is the "
        "function f that labels its tokens.",
        example="relu",
    ),
    Setting(
        name="task_drift",
        default="constant:1",
        parser=KERNELS,
        help="How strongly the tasks at two positions of a prompt are correlated (D). "
        "By default it is constant:1, so a prompt keeps one task throughout.",
        example="ar1:0.8",
    ),
    Setting(
        name="tokens",
        default="gaussian",
        parser=TOKENS,
        help="The distribution of the tokens.",
        example="student:5",
    ),
    Setting(
        name="noise",
        default="gaussian",
        parser=NOISES,
        help="The distribution of the label noise.",
        example="outliers:0.2",
    ),
    Setting(
        name="noise_kernel",
        default="independent",
        parser=KERNELS,
        help="How strongly the noise on a prompt's labels is correlated.",
        example="ar1:0.7",
    ),
    Setting(
        name="rotation",
        default="none",
        parser=partial(checks.choice, known=("none", "random")),
        help="With the value random, each prompt's features and task are rotated "
        "together, by a new random rotation.",
        example="random",
    ),
)
PRETRAINING_SETTINGS = (
    Setting(
        name="n_prompts",
        help="The number n of training prompts. With inf, each step of training has "
        "fresh ones.",
        example=90,
    ),
    Setting(
        name="tau",
        default=4.0,
        help="The ratio n/d², which sets the number of training prompts in place of "
        "--n-prompts.",
        example=7.5,
    ),
    Setting(
        name="n_tasks",
        help="The number k of different tasks that the training prompts draw from. "
        "With inf, each prompt has a fresh task, as gp tasks always have.",
        example=9,
    ),
    Setting(
        name="kappa",
        default=10.0,
        help="The ratio k/d, which sets the number of training tasks in place of "
        "--n-tasks.",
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
    "test_mix": "Let each test prompt draw one of a setting's values.",
}
EXPERIMENT_KEYS = (*SETTINGS, *MIX_KEYS)
PROMPT_KEYS = tuple(setting.name for setting in PROMPT_SETTINGS)
PRETRAINING_KEYS = tuple(setting.name for setting in PRETRAINING_SETTINGS)
TEST_KEYS = tuple(setting.name for setting in TEST_SETTINGS)


def described(setting: Setting) -> str:
    """Return a setting's help, with the forms that it takes."""
    if setting.name in TEST_KEYS:
        return f"The value of {setting.name.removeprefix('test_')} in the test."
    catalogue = setting.catalogue
    if catalogue is None:
        return setting.help
    first = next(other for other in PROMPT_SETTINGS if other.catalogue is catalogue)
    if first is not setting:
        return f"{setting.help} It is written like {checks.flag(first.name)}."
    forms = catalogue.forms
    if catalogue.from_terms:
        forms += ", or a weighted sum A@WEIGHT+B@WEIGHT"
    return f"{setting.help} Choose from {forms}."

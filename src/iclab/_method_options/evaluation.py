"""These are the options of `iclab.evaluate`."""

from dataclasses import dataclass

from iclab._method_options.shared import scored_prompts_option, seed_option
from iclab._support import checks
from iclab._support.option_schema import Options, option


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions(Options):
    """This class holds the checked options of one evaluation."""

    seed: int = seed_option()
    # A squared error's standard deviation is about 1.5 times its mean.
    test_prompts: int = scored_prompts_option(
        25_000,
        "The number of prompts to score. 25,000 give the error to about 1%. A "
        "pretrained model gets 200 by default, or 20 with `--by-position`.",
    )
    in_distribution: bool = option(
        False,
        checks.switch,
        "Also give `idg_error`, on training prompts with tasks from the pool.",
    )
    by_position: bool = option(
        False,
        checks.switch,
        "Also give the error after 0, 1, … ℓ context tokens.",
        swept=False,
    )
    by_component: bool = option(
        False,
        checks.switch,
        "Also give `components`, the error on each component of the test's mixture.",
        swept=False,
    )

"""These are the options of `iclab.evaluate`."""

from dataclasses import dataclass

from iclab._method_options.shared import scored_prompts_option, seed_option
from iclab._support import checks
from iclab._support.option_schema import Options, option


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions(Options):
    seed: int = seed_option()
    # A squared error's standard deviation is about 1.5 times its mean.
    test_prompts: int = scored_prompts_option(
        25_000,
        "Prompts to score: 200 for a pretrained model, or 20 by position. 25,000 are good to about 1%.",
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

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
        "The number of prompts to score. By default it is 25,000, which gives a "
        "standard error of about 1% of the error. Prompts with several queries stop "
        "at the same precision. A pretrained model gets 200 prompts, or 20 with "
        "`--by-position`.",
    )
    test_queries: int | None = option(
        None,
        checks.integer,
        "The number of queries to ask of each test prompt. By default it is 1, but up "
        "to 32 for `table` and `gaussian-process`, which answer further ones cheaply.",
        swept=False,
    )
    in_distribution: bool = option(
        False,
        checks.switch,
        "Also score the predictor on new prompts whose tasks are those of training. "
        "That error is `idg_error`.",
    )
    by_position: bool = option(
        False,
        checks.switch,
        "Also give each score after 0, 1, … ℓ examples of the context.",
        swept=False,
    )
    from_position: int | None = option(
        None,
        checks.integer,
        "Average each score over the contexts of this many examples and more, in place "
        "of scoring the whole context alone. It implies `--by-position`.",
        swept=False,
    )
    by_component: bool = option(
        False,
        checks.switch,
        "Also give each score on each component of the test's mixture, under the key "
        "`components`.",
        swept=False,
    )

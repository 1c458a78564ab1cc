"""These options mean the same in every method that takes them."""

from functools import partial

from iclab._support import checks
from iclab._support.option_schema import option

MAX_TEST_PROMPTS = 10**9


# Like `dataclasses.field`, these functions are typed as returning a field's own value.
def seed_option(
    text: str = "The seed, which fixes every random draw.", topic: str | None = None
) -> int:
    """Return the field `seed` of a method's options, with this text as its help."""
    return option(0, lambda name, value: checks.seed(value), text, topic=topic)


def scored_prompts_option(default: int, text: str, topic: str | None = None) -> int:
    """Return the field `test_prompts` of a method's options."""
    check = partial(checks.integer, high=MAX_TEST_PROMPTS)
    return option(default, check, text, topic=topic)

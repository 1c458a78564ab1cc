"""These options mean the same in every method that takes them."""

from functools import partial
from typing import Any

from iclab._support import checks
from iclab._support.option_schema import option

MAX_TEST_PROMPTS = 10**9


def seed_option() -> Any:
    return option(0, lambda name, value: checks.seed(value), "Fixes all randomness.")


def ridge_option() -> Any:
    text = "The reduced model's ridge λ, in the penalty (n/d) λ ‖Γ‖². At 0, the solution of least norm."
    return option(0.0, lambda name, value: checks.ridge(value), text)


def scored_prompts_option(default: int, text: str) -> Any:
    return option(default, partial(checks.integer, high=MAX_TEST_PROMPTS), text)

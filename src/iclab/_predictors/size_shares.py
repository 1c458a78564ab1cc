"""This module divides a number of prompts among the sizes that a mixture has.

A predictor takes prompts of one dimension and one length at a time, so each size has a
stream of its own.
"""

from typing import NamedTuple

from iclab._experiment.experiment import Experiment, with_test
from iclab._experiment.prompts import PromptDistribution, SizeGroup, by_size
from iclab._support.randomness import stream


class SizeShare(NamedTuple):
    """This class holds the components of one size, and their share of the prompts.

    Attributes:
        group: The components.
        n_prompts: How many prompts they get, which may be none.
        purpose: The name of the stream that those are drawn from.
    """

    group: SizeGroup
    n_prompts: int
    purpose: str


def experiments_by_size(experiment: Experiment) -> list[Experiment]:
    """Return the experiment with each size of its test in turn."""
    groups = by_size(experiment.test)
    if len(groups) == 1:
        return [experiment]
    return [with_test(experiment, group.prompts) for group in groups]


def shares_by_size(
    prompts: PromptDistribution, count: int, seed: int, purpose: str, repeat: int = 0
) -> list[SizeShare]:
    """Return each size's share of `count` prompts.

    The shares are random, as if each prompt drew its size. So the usual standard error
    holds for the mean over all of them. A single size keeps the stream `purpose`.
    """
    groups = by_size(prompts)
    if len(groups) == 1:
        return [SizeShare(groups[0], count, purpose)]
    rng = stream(seed, f"{purpose}/sizes", repeat)
    counts = rng.multinomial(count, [group.weight for group in groups])
    return [
        SizeShare(group, int(counts[index]), f"{purpose}/size-{index}")
        for index, group in enumerate(groups)
    ]

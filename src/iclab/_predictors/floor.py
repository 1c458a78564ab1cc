"""This module samples the Bayes floor, which is the score of the baseline `bayes`."""

from iclab import tasks
from iclab._experiment.prompts import (
    PromptDistribution,
    by_size,
    drift_correlation,
    noise_correlation,
)
from iclab._experiment.streams import prompt_blocks
from iclab._predictors.exact import exact_posterior
from iclab._predictors.questions import QuestionPlan, answers_of
from iclab._predictors.scoring import Scorer
from iclab._predictors.size_shares import shares_by_size
from iclab._support.errors import InputError
from iclab._support.threads import single_blas_thread

# The floor takes as many prompts as so many multiplications pay for, but no fewer than
# the least number.
_FLOOR_WORK = 2**28
_LEAST_FLOOR_PROMPTS = 128
# Past this length the floor is left out, if each prompt needs an ℓ×ℓ matrix.
_LONGEST_DENSE_FLOOR = 1024


def floor_scorer(
    test: PromptDistribution, most_prompts: int, seed: int
) -> Scorer | None:
    """Return every score of `bayes` on the first test prompts of a seed.

    The result is None where `bayes` refuses the test, or would take too long.
    """
    components = [component.prompts for component in test.components]
    for each in components:
        if _is_dense(each) and each.context_length > _LONGEST_DENSE_FLOOR:
            return None
    try:
        rules = [exact_posterior(group.prompts) for group in by_size(test)]
    except InputError:
        return None

    work_each = max(map(_multiplications, components))
    count = min(most_prompts, max(_LEAST_FLOOR_PROMPTS, _FLOOR_WORK // work_each))
    shares = shares_by_size(test, count, seed, "test")
    scorer = Scorer(test)
    with single_blas_thread.held():
        for rule, (group, n_prompts, purpose) in zip(rules, shares, strict=True):
            for batch in prompt_blocks(group.prompts, n_prompts, seed, purpose):
                questions = QuestionPlan().questions(batch, done=0)
                scorer.add(answers_of(rule, questions), questions.labels)
    return scorer


def _is_dense(prompts: PromptDistribution) -> bool:
    """Say whether the posterior of one component needs an ℓ×ℓ matrix."""
    if isinstance(prompts.task, tasks.GaussianProcess):
        return True
    has_white_noise = noise_correlation(prompts).arrays().is_white
    return drift_correlation(prompts) is not None or not has_white_noise


def _multiplications(prompts: PromptDistribution) -> int:
    """Return about how many multiplications one prompt of a component costs."""
    length = prompts.context_length
    side = length if _is_dense(prompts) else min(length, prompts.dim)
    return length * side**2

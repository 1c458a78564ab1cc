"""This module warns where the limit d → ∞ is a poor guide to the stated d.

The thresholds are rules of thumb, and mark only the worst cases. "When it warns" in
docs/theory.md lists them.
"""

import numpy as np

from iclab._support.caveats import Caveat
from iclab._theory.pointwise import Finding, Mask, Pointwise, anywhere
from iclab._theory.problem import AttentionProblem

CONCENTRATED = Caveat(
    "concentrated-context",
    "A context holds too few independent tokens for the theory.",
    "Drop `--no-finite-size`, or simulate.",
)
FEW_DIRECTIONS = Caveat(
    "few-directions",
    "The tasks span too few directions for the asymptotic theory.",
    "Drop `--no-finite-size`, or simulate.",
)
SMALL_POOL = Caveat(
    "small-pool",
    "The pool has too few tasks for the asymptotic theory.",
    "Drop `--no-finite-size`, or simulate.",
)
DIVERGES = Caveat(
    "diverges",
    "The error is infinite: the fit sits on its interpolation peak, with no ridge.",
    "Give a `--ridge`, or move away from the peak.",
)
NEAR_PEAK = Caveat(
    "near-peak",
    "The fit is near its interpolation peak, where the asymptotic theory is poor.",
    "Give a `--ridge`, or drop `--no-finite-size`.",
)

CHECK = "Check with `iclab simulate`"

_MAX_CONCENTRATION = 0.25
_FEW_DIRECTIONS = 8
_FEWEST_TASKS = 8
# Test tasks with few directions vary much in length. That adds about 2/(rank · k) to
# the error through the weight on yᵀy, which is over 3% below this product.
_LEAST_RANK_TIMES_TASKS = 64
# The fit is near its peak if its stability is under the first of these, and also under
# the second divided by the rank of Σ.
_LOW_STABILITY = 0.25
_LOW_STABILITY_TIMES_RANK = 12
# A count that is computed from ratios may miss a whole number by this much.
_ROUNDING = 1e-9


def asymptotic_findings(
    problem: AttentionProblem, stability: Pointwise
) -> list[Finding]:
    """Return the warnings on the limit, where `stability` is that of `LimitErrors`."""
    return [
        *_concentration_findings(problem),
        *_rank_findings(problem),
        *_pool_findings(problem),
        *_peak_findings(problem, stability),
    ]


def _concentration_findings(problem: AttentionProblem) -> list[Finding]:
    """Return a warning if a context holds too few independent tokens."""
    train = problem.train.concentration
    test = problem.test.concentration
    worst = np.maximum(train, test)
    where = worst > _MAX_CONCENTRATION
    if not anywhere(where):
        return []
    sides = []
    if anywhere(train > _MAX_CONCENTRATION):
        sides.append("training")
    if anywhere(test > _MAX_CONCENTRATION):
        sides.append("test")
    text = (
        f"the concentration ratio of the {' and '.join(sides)} prompts is "
        f"{np.max(worst):.2f}, over {_MAX_CONCENTRATION}: a context holds too few "
        f"independent tokens for the theory. {CHECK}"
    )
    return [Finding(CONCENTRATED(text), where)]


def _rank_findings(problem: AttentionProblem) -> list[Finding]:
    """Return a warning if the tasks span too few directions."""
    train_rank, test_rank = problem.effective_ranks
    where: Mask = False
    if train_rank <= _FEW_DIRECTIONS + _ROUNDING:
        where = True
        cause = (
            "the training tasks span few directions (effective rank Tr(C)²/Tr(C²) = "
            f"{train_rank:.3g}, at most {_FEW_DIRECTIONS})"
        )
    elif test_rank <= _FEW_DIRECTIONS + _ROUNDING:
        where = test_rank * problem.kappa * problem.dim < _LEAST_RANK_TIMES_TASKS
        cause = (
            f"the test tasks span few directions (effective rank {test_rank:.3g}) "
            "and the pool is small"
        )
    if not anywhere(where):
        return []
    text = f"{cause}, so the theory tends to be too low. {CHECK}"
    return [Finding(FEW_DIRECTIONS(text), where)]


def _pool_findings(problem: AttentionProblem) -> list[Finding]:
    """Return a warning if the pool has too few tasks."""
    n_tasks = problem.kappa * problem.dim
    where = n_tasks < _FEWEST_TASKS - _ROUNDING
    if not anywhere(where):
        return []
    text = (
        f"a pool of {np.min(n_tasks):.3g} tasks, under {_FEWEST_TASKS}, is too small "
        f"for the theory. {CHECK}"
    )
    return [Finding(SMALL_POOL(text), where)]


def _peak_findings(problem: AttentionProblem, stability: Pointwise) -> list[Finding]:
    """Return the warnings on points at the interpolation peak, and near it."""
    findings = []
    at_peak = stability <= 0
    if anywhere(at_peak):
        text = (
            f"the error diverges at τ = {problem.peak:g} without a ridge: "
            "give --ridge above 0, or another --tau"
        )
        findings.append(Finding(DIVERGES(text), at_peak))

    low = min(_LOW_STABILITY, _LOW_STABILITY_TIMES_RANK / problem.geometry.rank)
    near_peak = (stability > 0) & (stability <= low)
    if anywhere(near_peak):
        text = (
            f"τ is near the interpolation peak at {problem.peak:g} with little or no "
            f"ridge, where the theory is poor at finite d. {CHECK}"
        )
        findings.append(Finding(NEAR_PEAK(text), near_peak))
    return findings

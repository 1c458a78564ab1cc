"""Where the asymptotic theory is poor, and why. docs/validity.md has the measurements."""

import numpy as np

from iclab._theory.problem import Problem, Values

_CHECK = "Check with `iclab simulate`"
_FEW_DIRECTIONS = 8 + 1e-9


def concentration_warnings(problem: Problem) -> list[str]:
    ratios = {"training": problem.train.kernel.concentration, "test": problem.test.kernel.concentration}
    if not (over := [name for name, ratio in ratios.items() if ratio > 0.25]):
        return []
    return [
        f"the concentration ratio of the {' and '.join(over)} prompts is {max(ratios.values()):.2f}, "
        f"over 0.25: a context holds too few independent tokens for the theory. {_CHECK}"
    ]


def rank_warnings(problem: Problem) -> list[str]:
    (train, test), n_tasks = problem.effective_ranks, np.min(problem.kappa) * problem.dim
    if train <= _FEW_DIRECTIONS:
        cause = (
            f"the training tasks span few directions (effective rank Tr(C)²/Tr(C²) = {train:.3g}, at most 8)"
        )
    elif test <= _FEW_DIRECTIONS and test * n_tasks < 64:
        # Such tasks vary much in length, which adds about 2/(rank · k) through the weight on yᵀy.
        cause = f"the test tasks span few directions (effective rank {test:.3g}) and the pool is small"
    else:
        return []
    return [f"{cause}, so the theory tends to be too low. {_CHECK}"]


def asymptotic_warnings(problem: Problem, stability: Values) -> list[str]:
    """The warnings that apply to any point of the problem."""
    warnings = concentration_warnings(problem) + rank_warnings(problem)
    if (n_tasks := np.min(problem.kappa) * problem.dim) < 8 - 1e-9:
        warnings.append(f"a pool of {n_tasks:.3g} tasks, under 8, is too small for the theory. {_CHECK}")
    if (least := np.min(stability)) <= 0:
        warnings.append("the error diverges at τ = 1 without a ridge: give --ridge above 0, or another --tau")
    elif least <= min(0.25, 12 / problem.dim):
        warnings.append(
            "τ is near the interpolation peak at 1 with little or no ridge, where the theory is poor at "
            f"finite d. {_CHECK}"
        )
    return warnings

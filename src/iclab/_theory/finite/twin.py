"""This module finds a problem's white twin, the closest problem with Σ = Σ′ = I.

No correction is known for other feature covariances, so they borrow the twin's. The
twin has the same C̃, and a λ and a τ that give it the same df1/τ and df2/τ. See "Other
feature covariances" in docs/mathematics.md.
"""

import numpy as np

from iclab._theory.algebra import DiagonalAlgebra
from iclab._theory.fixed_point import Resolvent, resolvent_at
from iclab._theory.geometry import Geometry, isotropic
from iclab._theory.pointwise import Pointwise, anywhere
from iclab._theory.problem import AttentionProblem
from iclab._theory.roots import increasing_root

# The search finds the logarithm of the twin's λ̃ to this precision.
_TOLERANCE = 1e-9


def white_twin(asymptotic: Resolvent) -> Resolvent:
    """Return the solution in the limit of the twin of a solved problem."""
    problem = asymptotic.penalty.problem
    twin = problem._replace(geometry=_whitened(problem))
    has_ridge = asymptotic.penalty.effective_ridge > 0
    if not anywhere(has_ridge):
        return resolvent_at(twin, 0.0)

    # First λ̃ is chosen to match df1/df2. The points without a ridge stay out of it.
    own_ridge = np.where(has_ridge, asymptotic.penalty.effective_ridge, 1.0)
    wanted_shrinkage = _shrinkage(asymptotic)

    def excess(log_ridge: Pointwise) -> Pointwise:
        return _shrinkage(resolvent_at(twin, np.exp(log_ridge))) - wanted_shrinkage

    root = increasing_root(excess, np.log(own_ridge), _TOLERANCE, has_ridge)
    matching_ridge = np.where(np.isfinite(root), np.exp(root), own_ridge)
    twin_ridge = np.where(has_ridge, matching_ridge, 0.0)[()]

    # Then τ is chosen to match df1/τ, and λ keeps its ratio to λ̃.
    twin_freedom = resolvent_at(twin, twin_ridge).first_freedom
    twin = twin._replace(
        tau=problem.tau * (twin_freedom / asymptotic.first_freedom),
        ridge=problem.ridge * twin_ridge / own_ridge,
    )
    return resolvent_at(twin, twin_ridge)


def _whitened(problem: AttentionProblem) -> Geometry:
    """Return the twin's geometry, with W scaled to keep the test labels' variance."""
    geometry = problem.geometry
    if isinstance(geometry.algebra, DiagonalAlgebra):
        tasks = geometry.tasks[:, 0]
        test_tasks = geometry.test_tasks[:, 0]
    else:
        tasks, basis = np.linalg.eigh(geometry.tasks)
        test_tasks = np.einsum("ij,ij->j", basis, geometry.test_tasks @ basis)
    total = test_tasks.sum()
    scale = problem.test_signal * problem.dim / total if total > 0 else 0.0
    return isotropic(problem.dim, tasks.clip(0), scale * test_tasks.clip(0))


def _shrinkage(resolvent: Resolvent) -> np.ndarray:
    """Return log(df1/df2 − 1), which rises with λ̃ from −∞ to ∞."""
    partial = resolvent.freedom.partial
    return np.log(partial / (resolvent.first_freedom - partial))

"""This module holds the parts of the correction that ignore the number of prompts.

They are steps 1 to 3 of "The correction for finite d" in docs/mathematics.md.
"""

from typing import NamedTuple

from iclab._theory.finite.fluctuations import Fluctuations
from iclab._theory.finite.pool import PoolSpectrum
from iclab._theory.finite.risk import QuadraticRisk
from iclab._theory.finite.white import WhiteProblem


class Expansion(NamedTuple):
    """This class holds a problem with its pool, its two risks and its fluctuations."""

    problem: WhiteProblem
    pool: PoolSpectrum
    train: QuadraticRisk
    test: QuadraticRisk
    fluctuations: Fluctuations

    @classmethod
    def of(cls, problem: WhiteProblem) -> "Expansion":
        pool = PoolSpectrum(problem)
        per_task = problem.centring(problem.effective_ridge) / problem.n_tasks
        return cls(
            problem=problem,
            pool=pool,
            train=QuadraticRisk(pool, pool.nodes, problem.train, problem.dim, per_task),
            test=QuadraticRisk(pool, pool.test, problem.test, problem.dim, 0.0),
            fluctuations=Fluctuations(problem, pool),
        )

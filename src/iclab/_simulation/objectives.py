"""This module holds the losses that a repeat trains on, and fits them at end points.

A loss is the mean squared error, over drawn prompts or over endless ones. It is
E y_q² − (2⟨Γ, b⟩ − ⟨Γ, AΓ⟩)/d, which defines the A and the b of its gradient flow. For
n drawn prompts, A = (d/n) HᵀH and b = (d/n) Hᵀy. The coordinates are those of a
`FeatureBasis`. It is orthonormal, so the flow in it is the flow of Γ itself. See
"Gradient flow" in docs/simulator.md.
"""

import abc
import math
from collections.abc import Sequence

import numpy as np

from iclab._simulation.lanczos import EndPoint, FlowSystem, follow_flow
from iclab._simulation.leastsquares import CUTOFF, FeatureMap
from iclab._simulation.risk import Risk
from iclab._simulation.solver import (
    FLOAT64_TIGHTENING,
    Fit,
    SolverSetup,
    minimise_risk,
    solve,
)
from iclab._simulation.stages import OnProgress

# A converged fit takes about this many passes by itself. So each of several ridges pays
# for so many steps of a shared run, and those that it leaves short are solved alone.
_PASSES_OF_A_SOLVE = 15


class Objective(abc.ABC):
    """An objective is the training loss of one fit.

    Args:
        dim: The experiment's dimension d.
        loss_of_zero: The loss E y_q² of predicting 0.
        on_progress: The function that is told how far the fits have come.
    """

    def __init__(self, dim: int, loss_of_zero: float, on_progress: OnProgress) -> None:
        self._dim = dim
        self._loss_of_zero = loss_of_zero
        self._on_progress = on_progress

    @abc.abstractmethod
    def _system(self) -> FlowSystem:
        """Return the gradient flow of this loss."""

    def _least_curvature(self) -> float:
        """Return an estimate of A's smallest eigenvalue, or 0 if there is none."""
        return 0.0

    @abc.abstractmethod
    def _solve(self, ridge: float) -> Fit:
        """Return the converged fit, by the solver that is fastest for one ridge."""

    @abc.abstractmethod
    def curvature_range(self) -> tuple[float, float] | None:
        """Return roughly A's smallest and largest positive eigenvalues, if any."""

    def fits(self, points: Sequence[EndPoint], most_steps: int) -> list[Fit]:
        """Return the fit at each end point. The flow takes at most `most_steps`."""
        distinct = list(dict.fromkeys(points))
        stopped = [point for point in distinct if math.isfinite(point.time)]
        ridged = [point for point in distinct if point.ridge and math.isinf(point.time)]
        shared = stopped + ridged
        found: dict[EndPoint, Fit] = {}
        if stopped or len(ridged) > 1:
            is_stopped = np.arange(len(shared)) < len(stopped)
            steps_for_ridges = min(most_steps, _PASSES_OF_A_SOLVE * len(ridged))
            budgets = np.where(is_stopped, most_steps, steps_for_ridges)
            fits = self._follow(shared, budgets, is_required=is_stopped)
            found = dict(zip(shared, fits, strict=True))
        for point in distinct:
            is_settled = point in found and found[point].converged
            if math.isinf(point.time) and not is_settled:
                found[point] = self._solve(point.ridge)
        return [found[point] for point in points]

    def fits_within(self, points: Sequence[EndPoint], steps: int) -> list[Fit]:
        """Return the fits that so many steps of the flow give, converged or not."""
        budgets = np.full(len(points), steps)
        return self._follow(points, budgets, is_required=np.ones(len(points), bool))

    def _follow(
        self, points: Sequence[EndPoint], budgets: np.ndarray, is_required: np.ndarray
    ) -> list[Fit]:
        """Return the fits of one run of `follow_flow`."""
        system = self._system()
        if all(math.isinf(point.time) for point in points):
            # These fits stand in for those of `_solve`, which trusts such an estimate.
            system = system._replace(least_curvature=self._least_curvature())
        followed = follow_flow(system, points, budgets, is_required, self._on_progress)
        losses = (self._loss_of_zero - followed.progress / self._dim).clip(min=0)
        return [
            Fit(
                weights=weights,
                method="lanczos",
                iterations=followed.passes,
                residual=float(followed.residuals[index]),
                converged=bool(followed.converged[index]),
                training_loss=float(losses[index]),
            )
            for index, weights in enumerate(followed.weights)
        ]

    def _range_if_independent(
        self, query_variances: np.ndarray, summary_moments: np.ndarray
    ) -> tuple[float, float] | None:
        """Return `curvature_range`, as if x_q and u were independent."""
        of_summaries = np.linalg.eigvalsh(summary_moments)
        curvatures = self._dim * np.outer(query_variances, of_summaries)
        largest = curvatures.max()
        if not largest > 0:
            return None
        return curvatures[curvatures > CUTOFF * largest].min(), largest


class SampledObjective(Objective):
    """This is the mean squared error on a set of drawn prompts.

    The penalty of `setup` is not read, since each end point has its own.
    """

    def __init__(self, features: FeatureMap, dim: int, setup: SolverSetup) -> None:
        super().__init__(dim, float(np.mean(features.labels**2)), setup.on_progress)
        self._features = features
        self._setup = setup

    def _system(self) -> FlowSystem:
        features = self._features
        scale = self._dim / features.size

        def apply(weights: np.ndarray, exact: bool) -> np.ndarray:
            return scale * features.normal_product(weights, exact)

        def right(exact: bool) -> np.ndarray:
            return scale * features.correlate(features.labels, exact)

        is_coarse = features.dtype == np.float32
        tightening = 1 if is_coarse else FLOAT64_TIGHTENING
        return FlowSystem(apply, right, is_coarse, tightening)

    def _least_curvature(self) -> float:
        """Return that of independent x_q and u, at the Marchenko-Pastur law's edge."""
        features = self._features
        ratio = features.dim * (features.dim + 1) / features.size
        if ratio >= 1 or self._setup.tied or self._setup.opaque:
            return 0.0
        variances, gram = features.moments()
        of_summaries = max(0, np.linalg.eigvalsh(gram / features.size)[0])
        edge = (1 - math.sqrt(ratio)) ** 2
        return float(self._dim * variances.min() * of_summaries * edge)

    def _solve(self, ridge: float) -> Fit:
        features = self._features
        penalty = features.size / self._dim * ridge
        fit = solve(features, self._setup._replace(penalty=penalty))
        return fit._replace(training_loss=features.loss(fit.weights))

    def curvature_range(self) -> tuple[float, float] | None:
        size = self._features.size
        variances, gram = self._features.moments()
        found = self._range_if_independent(variances, gram / size)
        if found is None:
            return None
        # With few prompts, the curvature is concentrated in the directions they span.
        concentration = max(1, self._features.dim**2 / size)
        smallest, largest = found
        return smallest, concentration * largest


class EndlessObjective(Objective):
    """This is the exact risk, which is the loss on endless prompts.

    `tied` is as in `SolverSetup`.
    """

    def __init__(
        self, risk: Risk, dim: int, tied: bool, on_progress: OnProgress
    ) -> None:
        super().__init__(dim, risk.of_zero, on_progress)
        self._risk = risk
        self._tied = tied

    def _system(self) -> FlowSystem:
        return FlowSystem(
            apply=lambda weights, exact: self._dim * self._risk.curvature(weights),
            right=lambda exact: self._dim * self._risk.target,
            is_coarse=False,
            tightening=FLOAT64_TIGHTENING,
        )

    def _solve(self, ridge: float) -> Fit:
        fit = minimise_risk(self._risk, self._dim, ridge, self._tied)
        return fit._replace(training_loss=float(self._risk.in_basis(fit.weights)))

    def curvature_range(self) -> tuple[float, float] | None:
        variances = self._risk.basis.roots**2 / self._dim
        return self._range_if_independent(variances, self._risk.summary_moments())

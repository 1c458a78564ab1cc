"""This module follows gradient flow by Lanczos's method, to many end points at once.

The flow is dΓ/dt = b − (A + λ) Γ, from Γ = 0. At the time t it has reached f(A) b,
where f(s) = (1 − exp(−t (s + λ)))/(s + λ) is the gain of the curvature s. After k
steps, Lanczos's method has an orthonormal basis V of b, Ab, A²b and so on, in which A
is a tridiagonal matrix T. Then Γ is about |b| V f(T) e_1, for every t and every λ. See
"Gradient flow" in docs/simulator.md.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from iclab._simulation.leastsquares import CUTOFF

MAX_STEPS = 5000

# These bound the residual as a share of |b|, and the error of Γ as a share of ‖Γ‖.
_TOLERANCE = 1e-4
_LARGEST_ERROR = 1e-3

# Rounding in a product with A is magnified by the largest curvature times the largest
# gain. Up to these factors it stays within about 1e-3 of Γ in float32, and 1e-2 in
# float64, which has nothing finer to fall back on.
_MOST_MAGNIFICATION_IN_FLOAT32 = 2e4
_MOST_MAGNIFICATION_IN_FLOAT64 = 1e14

# A check diagonalises T, so the steps grow by this share from one check to the next.
_GROWTH_BETWEEN_CHECKS = 1 / 8

# The basis has room for this many vectors at first, and doubles when it is full.
_FIRST_ROWS = 32


class EndPoint(NamedTuple):
    """An end point names one fit: the flow with this ridge λ, at this time t.

    The time is infinite for a fit that has converged.
    """

    ridge: float
    time: float

    def with_option(self, name: str, value: float) -> "EndPoint":
        """Return the end point whose option "ridge" or "training_time" has a value."""
        if name == "ridge":
            return self._replace(ridge=value)
        return self._replace(time=value)


class FlowSystem(NamedTuple):
    """This class holds the A and the b of a flow.

    Attributes:
        apply: A function `(x, exact)` that returns A x, in float64 if `exact`.
        right: A function `(exact)` that returns b.
        is_coarse: Whether those run in float32 unless they are told to be `exact`.
        tightening: The factor by which the tolerances are tighter than usual.
        least_curvature: An estimate of A's smallest eigenvalue, or 0 if there is none.
    """

    apply: Callable[[np.ndarray, bool], np.ndarray]
    right: Callable[[bool], np.ndarray]
    is_coarse: bool
    tightening: float
    least_curvature: float = 0.0


class FlowStates(NamedTuple):
    """These are the states of a flow, with one entry for each end point.

    Attributes:
        coordinates: The weights Γ, in the basis V.
        progress: The number 2⟨Γ, b⟩ − ⟨Γ, AΓ⟩, which measures the fall of the loss.
        residuals: By how much Γ misses the flow's equation, as a share of |b|.
        is_close: Whether the bound on the error of Γ is within the tolerance.
        is_resolved: Whether the products are precise enough for that bound to hold.
    """

    coordinates: np.ndarray
    progress: np.ndarray
    residuals: np.ndarray
    is_close: np.ndarray
    is_resolved: np.ndarray


class Followed(NamedTuple):
    """This is the outcome of `follow_flow`, with one entry for each end point.

    `progress` and `residuals` are as in `FlowStates`. `passes` counts products with A.
    """

    weights: np.ndarray
    progress: np.ndarray
    residuals: np.ndarray
    converged: np.ndarray
    passes: int


def follow_flow(
    system: FlowSystem,
    points: Sequence[EndPoint],
    budgets: np.ndarray,
    is_required: np.ndarray,
    on_progress: Callable[[float], None],
) -> Followed:
    """Return the weights at each end point, from one run of Lanczos's method.

    Args:
        system: The flow.
        points: The end points. Each needs a ridge or a finite time.
        budgets: The most steps that each end point is worth.
        is_required: Whether each end point is worth a second run in float64, should
            float32 not resolve it.
        on_progress: The function that is told what share of the digits has been won.
    """
    space = KrylovSpace(system, exact=not system.is_coarse)
    wasted_passes = 0
    while True:
        space.grow(int(budgets.max()))
        states = space.states(points)
        if not space.exact and not states.is_resolved[is_required].all():
            wasted_passes = space.steps
            space = KrylovSpace(system, exact=True)
            continue
        is_open = states.is_resolved & ~states.is_close & (space.steps < budgets)
        if not is_open.any():
            break
        residual = max(states.residuals[is_open].max(), _TOLERANCE)
        on_progress(math.log(residual) / math.log(_TOLERANCE))
    return Followed(
        weights=space.weights(states.coordinates),
        progress=states.progress,
        residuals=states.residuals,
        converged=states.is_close & states.is_resolved,
        passes=wasted_passes + space.steps,
    )


def gains(points: Sequence[EndPoint], curvatures: np.ndarray) -> np.ndarray:
    """Return f(s), with a row for each end point and a column for each curvature."""
    ridges, times = np.array(points).T[:, :, None]
    rates = curvatures + ridges
    # Where nothing slows the flow, the gain is the time itself.
    result = np.broadcast_to(times, rates.shape).copy()
    with np.errstate(over="ignore"):
        np.divide(-np.expm1(-times * rates), rates, out=result, where=rates > 0)
    return result


class KrylovSpace:
    """This class holds the basis V and the matrix T of one run of Lanczos's method.

    Each new vector is made orthogonal to all the earlier ones, in float64. So V stays
    orthonormal, also if the products with A are rounded.

    Attributes:
        exact: Whether those products run in float64.
        steps: The size k of the basis.
    """

    def __init__(self, system: FlowSystem, exact: bool) -> None:
        self._system = system
        self.exact = exact
        self.steps = 0
        right = system.right(exact)
        self._shape = right.shape
        self._right_norm = _norm(right.ravel())
        self._basis = np.empty((_FIRST_ROWS, right.size))
        self._diagonal: list[float] = []
        self._off_diagonal: list[float] = []
        # The remainder is the part of the last product that lies outside the basis.
        self._remainder = right.ravel()
        self._remainder_norm = self._right_norm

    def grow(self, most_steps: int) -> None:
        """Take the steps up to the next check, unless the basis is complete."""
        wanted = self.steps + 1 + int(_GROWTH_BETWEEN_CHECKS * self.steps)
        while self.steps < min(wanted, most_steps) and self._remainder_norm > 0:
            self._step(most_steps)

    def _step(self, most_steps: int) -> None:
        """Add the remainder to the basis, and find the next remainder."""
        if self.steps == len(self._basis):
            larger = np.empty((min(2 * self.steps, most_steps), self._basis.shape[1]))
            larger[: self.steps] = self._basis
            self._basis = larger
        if self.steps:
            self._off_diagonal.append(self._remainder_norm)
        vector = self._remainder / self._remainder_norm
        self._basis[self.steps] = vector
        self.steps += 1

        basis = self._basis[: self.steps]
        product = self._system.apply(vector.reshape(self._shape), self.exact).ravel()
        self._diagonal.append(float(vector @ product))
        # Without rounding only the last two vectors would have a part in the product.
        latest = basis[-2:]
        product -= (latest @ product) @ latest
        product -= (basis @ product) @ basis
        self._remainder = product
        self._remainder_norm = _norm(product)
        is_rounding = self._remainder_norm <= CUTOFF * self._diagonal[-1]
        if is_rounding or self.steps == len(product):
            self._remainder_norm = 0.0

    def states(self, points: Sequence[EndPoint]) -> FlowStates:
        """Return the state at each end point, as far as the basis shows it."""
        if not self.steps:  # With b = 0 the flow never moves.
            zeros = np.zeros(len(points))
            always = np.ones(len(points), bool)
            return FlowStates(np.zeros((len(points), 0)), zeros, zeros, always, always)
        values, vectors = linalg.eigh_tridiagonal(
            np.array(self._diagonal), np.array(self._off_diagonal), check_finite=False
        )
        curvatures = values.clip(min=0)
        # Where b has no more than rounding, a long flow would only magnify that.
        is_present = np.abs(vectors[0]) > CUTOFF
        least_curvature = min(self._system.least_curvature, curvatures[0])
        all_gains = gains(points, np.append(least_curvature, curvatures))
        largest_gains = all_gains[:, 0]
        seen_gains = np.where(is_present, all_gains[:, 1:], 0)
        # These are b and Γ in the eigenvectors of T.
        right = self._right_norm * vectors[0]
        weights = seen_gains * right
        coordinates = weights @ vectors.T

        # The residual lies along the remainder, and grows with the time. So the error
        # of Γ is at most the last residual times the largest gain.
        residuals = self._remainder_norm * np.abs(coordinates[:, -1])
        errors = residuals * largest_gains
        allowed = _LARGEST_ERROR * np.linalg.norm(weights, axis=1)
        shares = residuals / self._right_norm
        tightening = self._system.tightening
        is_close = (tightening * shares <= _TOLERANCE) & (
            tightening * errors <= allowed
        )
        most_magnification = _MOST_MAGNIFICATION_IN_FLOAT32
        if self.exact:
            most_magnification = _MOST_MAGNIFICATION_IN_FLOAT64
        magnifications = curvatures[-1] * seen_gains.max(axis=1)
        return FlowStates(
            coordinates=coordinates,
            progress=np.vecdot(weights, 2 * right - curvatures * weights),
            residuals=shares,
            # A smaller residual is rounding, and further steps would only fit that.
            is_close=is_close | (shares <= CUTOFF),
            is_resolved=magnifications <= most_magnification,
        )

    def weights(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the stack of weights Γ that have these rows of coordinates."""
        flat = coordinates @ self._basis[: self.steps]
        return flat.reshape(len(coordinates), *self._shape)


def _norm(vector: np.ndarray) -> float:
    """Return a vector's length by BLAS, whose squares cannot overflow."""
    return float(linalg.norm(vector, check_finite=False))

"""The asymptotic ICL and IDG errors.

The covariances enter only through `Traces`, and all else is analytic in them, which is what lets
`gradient` differentiate this very code. Differences that cancel at a large ridge are written out.
"""

from typing import NamedTuple

import numpy as np

from iclab._theory.problem import Problem, Values
from iclab._theory.resolvent import FixedPoint, resolvent_entries, slope_of_g


class Traces(NamedTuple):
    """Means over directions of products of F_i, c = c_i and t = C′_ii: `c2f` is mean[c_i² F_i]."""

    f: Values
    cf: Values
    c2f: Values
    f2: Values
    cf2: Values
    c2f2: Values
    tf: Values
    tf2: Values
    tcf2: Values


def summands(c: np.ndarray, t: Values, g: Values, sigma: Values) -> Traces:
    """The products whose means are the `Traces`."""
    f = resolvent_entries(c, g, sigma)
    cf, tf = c * f, t * f
    return Traces(f, cf, c * cf, f * f, cf * f, cf * cf, tf, tf * f, tf * cf)


def traces_at(problem: Problem, point: FixedPoint) -> Traces:
    directions, sigma = problem.directions, point.effective_ridge + problem.train.sigma0
    products = summands(directions.variances, directions.test_variances, point.g, sigma)
    return Traces(*map(directions.mean, products))


class Errors(NamedTuple):
    """`stability` is q's denominator over τ. It falls to 0 at the interpolation peak."""

    scalar: Values
    alignment: Values
    idg: Values
    stability: Values

    @property
    def icl(self) -> Values:
        return self.scalar + self.alignment


def errors(problem: Problem, point: FixedPoint, traces: Traces) -> Errors:
    """The errors at a fixed point. They mean nothing where `stability` is 0."""
    train, test, tau = problem.train, problem.test, problem.tau
    g, effective = point
    c, phi1, phi2, sigma = train.signal, train.phi1, train.phi2, effective + train.sigma0

    g_slope = slope_of_g(g, sigma, problem.kappa, traces.cf2)
    m, m_slope = traces.f, -(g_slope * traces.cf2 + traces.f2)
    r1 = g * traces.cf
    r2 = g * traces.c2f + sigma * r1 * traces.cf * (1 / problem.kappa)

    # The mean of G is aI + βF; t is its tr and n the tr of its square.
    diagonal, lower = 1 + phi2 * r1, phi1 * r1 + phi2 * r2
    determinant = diagonal * (diagonal + phi1 * m) - phi2 * m * lower
    a = (diagonal + phi1 * m - phi2**2 * m * c) / determinant
    b = (diagonal * phi2 * c - lower) / determinant
    beta = b - a * sigma
    t = a * r1 + b * m
    n = (a * g) ** 2 * traces.c2f2 + (2 * a * b * g + beta**2 * g_slope) * traces.cf2 + b**2 * traces.f2

    at_peak = np.equal(tau, 1) & np.equal(effective, 0)
    denominator = tau - 1 + effective * (2 * m + effective * m_slope)
    q = (train.noise + c - a * r2 - b * r1 - phi2 * c * t - effective * n) / (denominator + at_peak)

    scalar = (
        test.noise
        + test.signal * (a - 1) * (a - 1 + 2 * test.phi2 * t)
        + test.phi1 * t**2
        + test.sigma0 * (n + q * (m + effective * m_slope))
    )
    tf_slope = -(g_slope * traces.tcf2 + traces.tf2)
    alignment = (q + 2 * beta * (a - 1 + test.phi2 * t)) * traces.tf + (q * effective - beta**2) * tf_slope
    return Errors(scalar, alignment, tau * q, denominator / tau)


def errors_or_infinity(problem: Problem, point: FixedPoint, traces: Traces) -> Errors:
    """`errors`, infinite at the interpolation peak."""
    *values, stability = errors(problem, point, traces)
    scalar, alignment, idg = (np.where(stability > 0, value, np.inf)[()] for value in values)
    return Errors(scalar, alignment, idg, stability)

"""Each paper's own formula, copied literally and solved by a general root finder."""

import numpy as np
from scipy.optimize import brentq


def resolvent(train, kappa, nu):
    """F of the alignment paper's (23), as a matrix."""
    eye = np.eye(len(train))

    def at(g):
        return np.linalg.inv(g * train + nu * eye)

    return at(
        brentq(lambda g: 1 - 1 / kappa + nu / kappa * tr(at(g)) - g, 0, 1, xtol=1e-15)
    )


def tr(matrix):
    return np.trace(matrix) / len(matrix)


def at_effective_ridge(train, kappa, tau, ridge, sigma0):
    """λ̃, ν, F and F′, from (24) and (25). The derivative is numerical."""

    def condition(effective):
        return (
            effective * tr(resolvent(train, kappa, sigma0 + effective))
            - ridge * tau / effective
            + tau
            - 1
        )

    effective = (
        0 if ridge == 0 and tau > 1 else brentq(condition, 1e-12, 1e4, xtol=1e-15)
    )
    nu, step = sigma0 + effective, 1e-5 * sigma0
    slope = (
        resolvent(train, kappa, nu + step) - resolvent(train, kappa, nu - step)
    ) / (2 * step)
    return effective, nu, resolvent(train, kappa, nu), slope


def alignment_paper(train, test, alpha, test_alpha, kappa, tau, rho, ridge):
    """e_scalar (29), e_align (28) and e_IDG (27)."""
    effective, nu, f, f_slope = at_effective_ridge(
        train, kappa, tau, ridge, (rho + tr(train)) / alpha
    )
    m, dm = tr(f), tr(f_slope)
    q = (rho + nu - nu**2 * m - effective * (1 - 2 * nu * m - nu**2 * dm)) / (
        tau - (1 - 2 * effective * m - effective**2 * dm)
    )
    scalar = rho + (rho + tr(test)) / test_alpha * (
        1 + (q - 2 * nu) * m + (q * effective - nu**2) * dm
    )
    return scalar, tr(test @ (q * f + (q * effective - nu**2) * f_slope)), tau * q


def correlation_paper(alpha, kappa, tau, rho, ridge, k0, k1, k2, as_printed=False):
    """The ICL error of Proposition 3. `as_printed` keeps the misprint in q_query."""
    eye, worth = np.eye(1), (1 + rho) / (k2 + rho) * alpha
    uncorrelated = sum(
        alignment_paper(eye, eye, worth, worth, kappa, tau, rho, ridge)[:2]
    )
    sigma0, phi1, phi2 = (k2 + rho) / alpha, (k1 + rho * k0) / alpha**2, k0 / alpha
    effective, sigma, f, f_slope = at_effective_ridge(eye, kappa, tau, ridge, sigma0)
    m, dm, shifted = tr(f), tr(f_slope), sigma - phi2

    m1 = np.array([m, phi2 * (1 - sigma * m)])
    m2 = np.array([1 - shifted * m, phi2 * (1 - shifted + sigma * shifted * m)])
    m3 = np.array(
        [m + shifted * dm, phi2 * (1 - sigma * m - shifted * m - sigma * shifted * dm)]
    )
    corner = phi2 * (m + sigma * dm)
    big_m = np.array(
        [[-dm, corner], [corner, phi2**2 * (1 - 2 * sigma * m - sigma**2 * dm)]]
    )
    corner = 1 + phi2 * (1 - sigma * m)
    s = np.linalg.inv(
        [[m, corner], [corner, -phi1 + phi2**2 * (1 - sigma + sigma**2 * m)]]
    )
    quadratic = m2 @ s.T @ big_m @ s @ m2 - 2 * m2 @ s @ m3

    sign, factor = (1, 2) if as_printed else (-1, 1)
    first = 2 * phi2 * (
        effective * (m + sigma * dm) + 1 - factor * sigma * m
    ) + phi2**2 * (m - effective * dm)
    q = (sign * first + m2 @ s @ m2 - effective * quadratic) / (
        tau - (1 - 2 * effective * m - effective**2 * dm)
    )
    shared = q * (m + effective * dm) + phi2 * (2 * sigma - phi2) * dm + quadratic
    return (
        uncorrelated
        + (1 + sigma0) * shared
        + 2 * phi2 * (shifted * m + sigma0 * m - 1)
        + 2 * (1 + phi2) * m1 @ s @ m2
        + (phi1 + 2 * phi2) * (1 - shifted * m - m1 @ s @ m2) ** 2
    )

"""Slow, literal twins of the general formula and the regressions, on full matrices."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from support import covariance_matrix, joint_kernel, matrix_root

from iclab import tasks


class Described(NamedTuple):
    """K and V hold the query last. C is scaled by the link."""

    tokens: np.ndarray
    rest: np.ndarray
    features: np.ndarray
    tasks: np.ndarray

    @classmethod
    def of(cls, prompts):
        features, cov = (
            covariance_matrix(each, prompts.dim)
            for each in (prompts.feature_cov, prompts.task_cov)
        )
        c, r = np.trace(features @ cov) / prompts.dim, joint_kernel(prompts).clip(-1, 1)
        share, labels = 1, c * r
        if prompts.task == tasks.Relu():
            share, labels = (
                1 / 2,
                c * (np.sqrt(1 - r * r) + (np.pi - np.arccos(r)) * r) / np.pi,
            )
        if prompts.task == tasks.Sign():
            share, labels = 2 / (np.pi * c), 2 / np.pi * np.arcsin(r)
        noise = prompts.noise_var * joint_kernel(
            prompts.replace(kernel=prompts.noise_kernel)
        )
        return cls(r, noise + labels - share * c * r, features, share * cov)

    def numbers(self):
        """c + ρ, σ0, φ0, φ1 and φ2."""
        dim, length = len(self.tasks), len(self.tokens) - 1
        y = np.trace(self.features @ self.tasks) / dim * self.tokens + self.rest
        k, alpha = self.tokens[-1, :-1], length / dim
        sigma0 = np.trace(self.tokens[:-1, :-1] @ y[:-1, :-1]) / (length * alpha)
        return (
            y[-1, -1],
            sigma0,
            k @ y[-1, :-1] / alpha,
            k @ y[:-1, :-1] @ k / alpha**2,
            k @ k / alpha,
        )


class Row:
    """The resolvent of one row of G."""

    def __init__(self, cov, sigma0, ridges, kappa, dim):
        def at(g):
            return np.linalg.inv(g * cov + np.diag(sigma0 + ridges))

        self.cov, self.kappa, self.dim, self.ridges = cov, kappa, dim, np.diag(ridges)
        self.g = brentq(
            lambda g: g - 1 + g * np.trace(cov @ at(g)) / (kappa * dim),
            0,
            1,
            xtol=1e-15,
        )
        self.f = at(self.g)

    def mean_product(self, middle, other):
        """The mean over pools of F_i A F_j."""
        left = self.cov @ self.f
        loop = np.trace(left @ self.cov @ other.f) / self.dim
        gain = (
            np.trace(left @ middle @ other.f)
            / self.dim
            / (self.kappa / (self.g * other.g) - loop)
        )
        return self.f @ (middle + gain * self.cov) @ other.f


def attention(experiment, ridge):
    """The ICL and the IDG error."""
    train, test, d, tau = (
        Described.of(experiment.train),
        Described.of(experiment.test),
        experiment.dim,
        experiment.tau,
    )
    s, basis = np.linalg.eigh(train.features)
    s, basis = s[s > 1e-12 * s[-1]], basis[:, s > 1e-12 * s[-1]]
    rank, eye, back = len(s), np.eye(len(s)), basis.T / np.sqrt(s)[:, None]
    cov = back @ train.features @ train.tasks @ train.features @ back.T
    power, sigma0, phi0, phi1, phi2 = train.numbers()

    def rows_at(effective):
        return [
            Row(cov, sigma0, effective / (own * s), experiment.kappa, d) for own in s
        ]

    def condition(log):
        freedom = (
            sum(np.trace(eye - row.ridges @ row.f) for row in rows_at(np.exp(log)))
            / d**2
        )
        return np.exp(log) * (1 - freedom / tau) - ridge

    effective = (
        0
        if ridge == 0 and tau > (rank / d) ** 2
        else np.exp(brentq(condition, -25, 15, xtol=1e-13))
    )
    rows, own_ridge = rows_at(effective), sigma0 + effective / s**2

    def weights(a, b):
        beta = b - a * own_ridge
        mean = a * eye + np.array([beta[i] * row.f[i] for i, row in enumerate(rows)])
        along_pool = a * np.trace(cov) + sum(
            beta[i] * (1 - own_ridge[i] * row.f[i, i]) for i, row in enumerate(rows)
        )
        return mean, beta, np.trace(mean) / d, along_pool / d

    columns = [
        (phi2 * t, phi1 * t + phi2 * h) for *_, t, h in (weights(1, 0), weights(0, 1))
    ]
    a, b = np.linalg.solve(np.eye(2) + np.transpose(columns), [1, phi0])
    mean, beta, t, h = weights(a, b)

    def mean_square(middle, i, j):
        """The mean over pools of (G A Gᵀ)_ij."""
        moved = rows[i].mean_product(middle, rows[j]) - rows[i].f @ middle @ rows[j].f
        return mean[i] @ middle @ mean[j] + beta[i] * beta[j] * moved[i, j]

    damped = [row.f - row.mean_product(row.ridges, row) for row in rows]
    df2 = (
        sum(
            np.trace(eye - row.ridges @ (row.f + each))
            for row, each in zip(rows, damped, strict=True)
        )
        / d**2
    )
    paid = sum(mean_square(row.ridges, i, i) for i, row in enumerate(rows)) / d
    idg = (power - h - phi0 * t - paid) / (1 - df2 / tau)

    power, sigma0, phi0, phi1, phi2 = test.numbers()
    p, w = (
        back @ test.features @ back.T,
        back @ test.features @ test.tasks @ test.features @ back.T,
    )
    second, t, h = w + sigma0 * p, np.trace(mean @ p) / d, np.trace(mean @ w) / d
    square = (
        sum(p[i, j] * mean_square(second, i, j) for i, j in np.ndindex(rank, rank)) / d
    )
    by_prompts = (
        idg
        / tau
        * sum(p[i, i] * np.trace(second @ each) for i, each in enumerate(damped))
        / d**2
    )
    return power - 2 * h + square + by_prompts + t * (
        phi1 * t + 2 * phi2 * h - 2 * phi0
    ), idg


def ridge_regression(described, penalty):
    """The error of ridge on the context, by plain iteration of δ and δ̃."""
    (tokens, rest, features, cov), length = described, len(described.tokens) - 1
    context, s, mu = (
        tokens[:-1, :-1],
        np.linalg.eigvalsh(features),
        np.linalg.eigvalsh(tokens[:-1, :-1]),
    )
    delta = 0.0
    for _ in range(3000):
        dual = np.sum(mu / (1 + delta * mu)) / (length * penalty)
        delta = np.sum(s / (1 + dual * s)) / (length * penalty)
    a, b = (
        np.linalg.inv(np.eye(len(s)) + dual * features),
        np.linalg.inv(np.eye(length) + delta * context),
    )
    gain = np.trace(features @ a @ features @ a) / (length * penalty) ** 2
    missed = np.trace(cov @ a @ features @ a) / len(s) + gain * np.trace(
        context @ b @ rest[:-1, :-1] @ b
    )
    missed /= 1 - gain * np.trace(context @ b @ context @ b)
    innovation = np.append(-delta * b @ tokens[-1, :-1], 1)
    return innovation @ (missed * tokens + rest) @ innovation


def posterior_mean(described):
    tokens, rest, features, cov = described
    factor, root = np.linalg.cholesky(rest), matrix_root(cov)
    inverse = np.linalg.inv(factor)
    white = Described(
        inverse @ tokens @ inverse.T,
        np.eye(len(rest)),
        root @ features @ root,
        np.eye(len(cov)),
    )
    return factor[-1, -1] ** 2 * ridge_regression(white, len(cov) / (len(rest) - 1))

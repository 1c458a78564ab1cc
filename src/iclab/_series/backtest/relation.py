"""This module defines the description of a real relation between features and label.

The labels y of the rows at the times a and b are jointly Gaussian. With d standardised
features z, their covariance is

    (z_a · z_b / d)(c0 + c1 exp(−|a − b|/ξ_w)) + r1 exp(−|a − b|/ξ_n) + r0 δ_ab + 1.

The first term is a linear task whose weights partly last and partly drift. The next two
are slow and white noise, and the 1 is an unknown intercept. The section "The fitted
description" of docs/backtest-methods.md has the same formula.
"""

from typing import NamedTuple

import numpy as np

# Each variance is raised by this share before a covariance is factorised, which keeps
# it positive definite where a feature is far out of range.
JITTER = 1e-10


class Relation(NamedTuple):
    """This class holds the six numbers of the description.

    Attributes:
        lasting_var: c0, the variance of the part of the task that lasts.
        drifting_var: c1, the variance of the part that drifts.
        drift_length: ξ_w, the steps over which that part changes.
        slow_noise_var: r1, the variance of the noise that is remembered.
        noise_length: ξ_n, the steps over which it is remembered.
        white_noise_var: r0, the variance of the noise that is new in each row.
    """

    lasting_var: float
    drifting_var: float
    drift_length: float
    slow_noise_var: float
    noise_length: float
    white_noise_var: float

    @property
    def task_var(self) -> float:
        """The variance of the whole task."""
        return self.lasting_var + self.drifting_var

    @property
    def noise_var(self) -> float:
        """The variance of the whole noise."""
        return self.slow_noise_var + self.white_noise_var

    def by_lag(self, lags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the covariances of the task, and of the rest, at these distances."""
        task = self.lasting_var + self._drift(lags)
        rest = 1 + self._slow_noise(lags) + self._white_noise(lags)
        return task, rest

    def derivatives(self, lags: np.ndarray) -> np.ndarray:
        """Return the derivatives of `by_lag` in the logarithm of each field.

        The result has the shape (fields, 2, lags). Along its middle axis lie the two
        covariances of `by_lag`: that of the task, and that of the rest of a label.
        """
        drift = self._drift(lags)
        slow_noise = self._slow_noise(lags)
        none = np.zeros(len(lags))
        return np.array(
            [
                (np.full(len(lags), self.lasting_var), none),
                (drift, none),
                (drift * lags / self.drift_length, none),
                (none, slow_noise),
                (none, slow_noise * lags / self.noise_length),
                (none, self._white_noise(lags)),
            ]
        )

    def _drift(self, lags: np.ndarray) -> np.ndarray:
        return self.drifting_var * np.exp(-lags / self.drift_length)

    def _slow_noise(self, lags: np.ndarray) -> np.ndarray:
        return self.slow_noise_var * np.exp(-lags / self.noise_length)

    def _white_noise(self, lags: np.ndarray) -> np.ndarray:
        return np.where(lags == 0, self.white_noise_var, 0.0)

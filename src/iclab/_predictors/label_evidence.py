"""This module computes how likely a prompt's labels are, and what they forecast.

It follows "The posterior of a mixture" in docs/baselines.md. Given the tokens X,
the labels have the covariance s S ∘ D + ρV, for the tasks' drift D and the noise's
correlation V. For linear tasks of covariance sC, S is XCXᵀ. For a Gaussian process of
variance s, S holds its correlations. A level is one pair of a scale s and a noise
variance ρ, and its penalty is t = ρ/s.

In shapes, n counts prompts, k counts levels, and q counts the queries of each prompt,
which are those of all ℓ + 1 positions or that of the last.
"""

from collections.abc import Iterable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from iclab import tasks
from iclab._experiment.correlation import TokenCorrelation
from iclab._experiment.covariance import Covariance
from iclab._predictors.innovations import (
    LEAST_SPREAD,
    Innovations,
    innovations_by_length,
    joint_matrix,
)
from iclab._predictors.prediction import resolved
from iclab._predictors.running import Forecasts, whitened
from iclab._predictors.token_evidence import JITTER, running_totals
from iclab._predictors.tridiagonal import shifted_forms

# One reduction takes about this share of the time of an elimination of the same size.
# This only chooses the quicker of two exact ways.
_REDUCTION_COST = 0.5


class LabelFits(NamedTuple):
    """This class holds what each level makes of some prompts, as arrays [k, n, q].

    Attributes:
        forecasts: The posterior mean of each query's label.
        variances: Its posterior variance, with the noise included.
        log_likelihoods: The log density of the labels before that query, without the
            powers of 2π.
    """

    forecasts: np.ndarray
    variances: np.ndarray
    log_likelihoods: np.ndarray


class LabelShape(NamedTuple):
    """This class holds what the labels of several levels have in common.

    Attributes:
        signal: The covariance C of linear tasks, whose mean variance is 1, or else a
            Gaussian process of scale 1.
        drift: The correlation D, or None if the task is fixed.
        noise: The correlation V, or None if the noise is white.
    """

    signal: Covariance | tasks.GaussianProcess
    drift: TokenCorrelation | None
    noise: TokenCorrelation | None


class LabelModel:
    """This class fits the labels at every level of one shape.

    Args:
        shape: What the levels have in common.
        levels: Their scales and noise variances, as pairs.
        jitter: What each label's variance gains, alike in all components.
    """

    def __init__(
        self, shape: LabelShape, levels: Iterable[tuple[float, float]], jitter: float
    ) -> None:
        scales, self._noise_vars = np.array(list(levels)).T
        self._shape = shape
        self._jitter = jitter
        # A task of scale 0 would have an infinite penalty.
        self._scales = np.maximum(scales, JITTER * jitter)
        self._penalties = (self._noise_vars + jitter) / self._scales
        self._noise_innovations = None
        if shape.noise is not None:
            self._noise_innovations = innovations_by_length(shape.noise)
        self._joint_matrix = cache(joint_matrix)

    def fits(self, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray) -> LabelFits:
        """Return the forecasts and the likelihoods of every level."""
        signal = self._shape.signal
        if isinstance(signal, Covariance):
            x = signal.colour(x)
            x_queries = signal.colour(x_queries)
        if self._goes_by_reduction(x.shape[1], x_queries.shape[1]):
            fits = self._by_reduction(x, y, x_queries)
        else:
            fits = self._by_elimination(x, y, x_queries)
        # The jitter alone gives a label about its own variance.
        floor = np.maximum(self._prior_variances(x_queries), self._jitter / JITTER)
        return fits._replace(variances=resolved(fits.variances, floor))

    def values_for_each_prompt(self, length: int, n_queries: int) -> int:
        """Return about how many numbers a prompt's largest matrix has."""
        if self._goes_by_reduction(length, n_queries):
            return length * self._reduced_size(length)
        return length**2

    def _reduced_size(self, length: int) -> int:
        signal = self._shape.signal
        if self._shape.drift is None and isinstance(signal, Covariance):
            return min(length, signal.dim)
        return length

    def _goes_by_reduction(self, length: int, n_queries: int) -> bool:
        """Say whether a reduction is safe, and quicker than each level on its own.

        One reduction serves every level, and one elimination every position.
        """
        innovations = self._innovations(length)
        if innovations is not None and innovations.spreads.min() < LEAST_SPREAD:
            return False
        if n_queries == 1:
            return True
        of_reductions = _REDUCTION_COST * n_queries * self._reduced_size(length) ** 2
        return of_reductions < len(self._scales) * length**2

    def _innovations(self, length: int) -> Innovations | None:
        if self._noise_innovations is None:
            return None
        return self._noise_innovations(length)

    def _signal_covariances(
        self, x: np.ndarray, x_queries: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the labels' covariance at s = 1 and ρ = 0, and that with queries."""
        signal = self._shape.signal
        if isinstance(signal, tasks.GaussianProcess):
            return signal.covariance(x, x), signal.covariance(x, x_queries)
        covariance = x @ x.mT
        cross = x @ x_queries.mT
        if self._shape.drift is not None:
            drifts = self._joint_matrix(self._shape.drift, x.shape[1])
            covariance *= drifts[:-1, :-1]
            cross *= drifts[:-1, -x_queries.shape[1] :]
        return covariance, cross

    def _signal_variances(self, x_queries: np.ndarray) -> np.ndarray:
        """Return the variance [n, q] of each query's label at s = 1 and ρ = 0."""
        if isinstance(self._shape.signal, tasks.GaussianProcess):
            return np.ones(x_queries.shape[:2])
        return np.vecdot(x_queries, x_queries)

    def _prior_variances(self, x_queries: np.ndarray) -> np.ndarray:
        """Return the variance [k, n, q] of each query's label, before any context."""
        of_signal = self._scales[:, None, None] * self._signal_variances(x_queries)
        return of_signal + self._noise_vars[:, None, None]

    # The general way follows, which takes each level on its own.

    def _by_elimination(
        self, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> LabelFits:
        length = x.shape[1]
        asked = slice(-x_queries.shape[1], None)
        signal, cross = self._signal_covariances(x, x_queries)
        of_noise = np.eye(length)
        noise_cross = np.zeros(cross.shape[1:])
        noise = self._shape.noise
        if noise is not None:
            correlations = self._joint_matrix(noise, length)
            of_noise = correlations[:-1, :-1]
            if noise.correlated_query:
                noise_cross = correlations[:-1, asked]

        fits = []
        priors = self._prior_variances(x_queries)
        for scale, noise_var, prior in zip(
            self._scales, self._noise_vars, priors, strict=True
        ):
            # All covariances are divided by the scale, so that the signal's stay.
            added = (noise_var * of_noise + self._jitter * np.eye(length)) / scale
            own_cross = cross
            if noise_cross.any():
                own_cross = cross + noise_var / scale * noise_cross
            fits.append(
                self._eliminated_fit(signal + added, own_cross, y, scale, prior)
            )
        return _stacked(fits, axis=0)

    def _eliminated_fit(
        self,
        covariance: np.ndarray,
        cross: np.ndarray,
        y: np.ndarray,
        scale: float,
        prior: np.ndarray,
    ) -> LabelFits:
        """Return one level's fits [n, q], from its covariances over its scale.

        `prior` is the variance of each query's label before any context.
        """
        n_queries = prior.shape[1]
        # The jitter makes every label new, so that none may be passed over.
        white, pivots = whitened(covariance, y, cross, np.zeros_like(y))
        pivots = (scale * pivots).clip(self._jitter)
        log_densities = -(white[:, :, 0] ** 2 / scale + np.log(pivots)) / 2
        log_likelihoods = running_totals(log_densities)[:, -n_queries:]
        means, explained = Forecasts.of(white, by_position=n_queries > 1)
        return LabelFits(means, prior - scale * explained, log_likelihoods)

    # The fast way follows, in which one reduction serves all the levels.

    def _by_reduction(
        self, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> LabelFits:
        """Make the noise white, and reduce one matrix for each query.

        The earlier noise forecasts that of a correlated query. The forecast's part in
        the labels is added to the result, and its part in the signal is taken off the
        query.
        """
        length = x.shape[1]
        seen = range(length + 1)[-x_queries.shape[1] :]
        innovations = self._innovations(length)
        whitening = _NoiseWhitening(self._shape.noise, innovations, seen)
        if self._reduced_size(length) < length:
            queries = x_queries - whitening.forecasts(x)
            fits_after = partial(self._fits_by_features, whitening.whitened(x))
            priors = np.zeros(x_queries.shape[:2])  # These fits need no prior variance.
        else:
            signal, cross = self._signal_covariances(x, x_queries)
            covariance = whitening.whitened(whitening.whitened(signal).mT)
            queries = cross.mT - whitening.forecasts(signal)
            priors = self._signal_variances(x_queries)
            priors = priors - whitening.own_forecasts(cross.mT + queries)
            queries = whitening.whitened(queries.mT).mT
            fits_after = partial(self._fits_by_labels, covariance)
        labels = whitening.whitened(y[:, :, None])[:, :, 0]

        fits = [
            fits_after(labels[:, :count], queries[:, index])
            for index, count in enumerate(seen)
        ]
        forecasts, variances, log_likelihoods = _stacked(fits, axis=2)
        forecasts += whitening.forecasts(y[:, :, None])[:, :, 0]
        variances += self._scales[:, None, None] * priors
        variances += self._noise_vars[:, None, None] * whitening.unexplained()
        log_likelihoods -= whitening.log_volumes()
        return LabelFits(forecasts, variances, log_likelihoods)

    def _fits_by_features(
        self, tokens: np.ndarray, labels: np.ndarray, query: np.ndarray
    ) -> LabelFits:
        """Return the fits [k, n] from XᵀX, for as many tokens as there are labels.

        Their variances leave out the noise.
        """
        count = labels.shape[1]
        tokens = tokens[:, :count]
        moments = (labels[:, None] @ tokens)[:, 0]
        forms = shifted_forms(tokens.mT @ tokens, moments, query, self._penalties)
        # This is the least value of ‖y − Xw‖² + t‖w‖².
        misfits = np.vecdot(labels, labels) - forms.quadratic
        noise_vars = (self._noise_vars + self._jitter)[:, None]
        dim = tokens.shape[2]
        log_volumes = dim * np.log(self._scales[:, None])
        log_volumes += (count - dim) * np.log(noise_vars)
        deviances = misfits / noise_vars + forms.log_determinant + log_volumes
        return LabelFits(forms.bilinear, noise_vars * forms.of_reader, -deviances / 2)

    def _fits_by_labels(
        self, covariance: np.ndarray, labels: np.ndarray, cross: np.ndarray
    ) -> LabelFits:
        """Return the fits [k, n] from the covariance of these, the first labels.

        Their variances are what the labels take off each query's prior variance.
        """
        count = labels.shape[1]
        own = covariance[:, :count, :count]
        forms = shifted_forms(own, labels, cross[:, :count], self._penalties)
        scales = self._scales[:, None]
        log_volumes = count * np.log(scales)
        deviances = forms.quadratic / scales + forms.log_determinant + log_volumes
        return LabelFits(forms.bilinear, -scales * forms.of_reader, -deviances / 2)


class _NoiseWhitening:
    """This class applies the map that makes the noise white to arrays [n, ℓ, m].

    Args:
        noise: The noise's correlation, or None if it is white already.
        innovations: Its innovations, or None likewise.
        seen: How many labels precede each query.
    """

    def __init__(
        self,
        noise: TokenCorrelation | None,
        innovations: Innovations | None,
        seen: range,
    ) -> None:
        self._innovations = innovations
        self._reaches_query = noise is not None and noise.correlated_query
        self._seen = seen

    def whitened(self, values: np.ndarray) -> np.ndarray:
        if self._innovations is None:
            return values
        return self._innovations.whitened(values.mT).mT

    def forecasts(self, values: np.ndarray) -> np.ndarray:
        """Return each query's noise [n, q, m], if the context's were these values."""
        if self._innovations is None or not self._reaches_query:
            return np.zeros((1, 1, 1))
        return self._innovations.forecasts[self._seen] @ values

    def own_forecasts(self, values: np.ndarray) -> np.ndarray:
        """Return each query's noise [n, q], from its own row of `values[n, q, ℓ]`."""
        if self._innovations is None or not self._reaches_query:
            return np.zeros((1, 1))
        return np.vecdot(self._innovations.forecasts[self._seen], values)

    def unexplained(self) -> np.ndarray:
        """Return the share of each query's noise that the earlier noise leaves open."""
        if self._innovations is None or not self._reaches_query:
            return np.ones(len(self._seen))
        return self._innovations.unexplained[self._seen]

    def log_volumes(self) -> np.ndarray:
        """Return ½ log det V for the labels before each query."""
        if self._innovations is None:
            return np.zeros(len(self._seen))
        return running_totals(np.log(self._innovations.spreads))[self._seen]


def _stacked(fits: Iterable[LabelFits], axis: int) -> LabelFits:
    return LabelFits(*(np.stack(part, axis) for part in zip(*fits, strict=True)))

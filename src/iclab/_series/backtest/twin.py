"""This module turns a fitted description into an experiment, the record's *twin*.

It follows the section "A synthetic twin" of docs/backtest-methods.md. Numbers are
rounded, so that the twin's experiment file is easy to read.
"""

import math

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._series.backtest.relation import Relation
from iclab._series.backtest.timeline import Timeline
from iclab._series.lagsums import autocorrelation

# The tokens' correlation length is chosen among these, four to each doubling.
_CORRELATION_LENGTHS = np.geomspace(0.25, 4096, 57)
# The features' covariance is shrunk to the identity by this share, since collinear
# features have no valid covariance.
_SHRINKAGE = 1e-3
_COVARIANCE_DECIMALS = 6


def twin_of(relation: Relation, timeline: Timeline, length: int) -> Experiment:
    """Return an experiment that resembles the first half, with contexts of `length`.

    Its tokens are Gaussian, with the features' covariance and memory. Its labels are
    in standard deviations of the target.
    """
    first_half = timeline.x[: timeline.fit_end]
    shrunk = (1 - _SHRINKAGE) * first_half.T @ first_half / len(first_half)
    covariance = shrunk + _SHRINKAGE * np.eye(timeline.dim)
    drifting_share = relation.drifting_var / relation.task_var
    slow_share = relation.slow_noise_var / relation.noise_var
    return Experiment(
        dim=timeline.dim,
        context_length=length,
        query="correlated",
        kernel=_token_kernel(timeline, length),
        feature_cov=covariance.round(_COVARIANCE_DECIMALS),
        task_cov=f"isotropic@{relation.task_var:.4g}",
        task_drift=_mixture(drifting_share, relation.drift_length, "constant:1"),
        noise_var=float(f"{relation.noise_var:.4g}"),
        noise_kernel=_mixture(slow_share, relation.noise_length, "independent"),
        n_prompts=math.inf,
        n_tasks=math.inf,
    )


def _mixture(share: float, length: float, rest: str) -> str:
    """Spell an exponential kernel with a `share` of the weight, mixed with `rest`."""
    share = round(share, 4)
    exponential = f"exponential:{length:.4g}"
    if share == 0:
        return rest
    if share == 1:
        return exponential
    return f"{exponential}@{share:g}+{rest}@{1 - share:.4f}"


def _token_kernel(timeline: Timeline, length: int) -> str:
    """Spell the exponential kernel plus white noise that suits the features best.

    It is fitted by least squares to their mean correlation at the lags 1 to `length`.
    """
    times = timeline.times[: timeline.fit_end] - timeline.times[0]
    by_step = np.full(times[-1] + 1, np.nan)
    mean_correlations = np.zeros(length)
    for column in timeline.x[: timeline.fit_end].T:
        by_step[times] = column
        correlations, _ = autocorrelation(by_step, length)
        mean_correlations += correlations[1:] / timeline.dim

    shapes = np.exp(-np.arange(1, length + 1) / _CORRELATION_LENGTHS[:, None])
    shares = (shapes @ mean_correlations / np.vecdot(shapes, shapes)).clip(0, 1)
    misfits = np.square(shares[:, None] * shapes - mean_correlations).sum(axis=1)
    best = misfits.argmin()
    return _mixture(shares[best], _CORRELATION_LENGTHS[best], "independent")

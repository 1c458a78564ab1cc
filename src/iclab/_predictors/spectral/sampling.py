"""This module gives the spectral measure of a distribution of prompts at finite d.

It follows the section "Depth" of docs/mathematics.md. `SpectralSampler` chooses the
way of sampling that suits the prompts, and adds the prompts that are too rare for it.
"""

from functools import cached_property

import numpy as np

from iclab import tokens
from iclab._experiment.prompts import (
    PromptDistribution,
    feature_covariance,
    token_correlation,
)
from iclab._predictors.spectral import drawn, gaussian, tails
from iclab._predictors.spectral.measure import (
    FITTED_RARITY,
    SCORED_RARITY,
    SpectralMeasure,
    SpectralSample,
    is_rotation_invariant,
)
from iclab._support.errors import InputError

# These limits bound the eigendecomposition of one S, that of the kernel K, and the
# tokens that are drawn for one prompt.
_MAX_RANK = 512
_MAX_CORRELATED = 4096
_MAX_NUMBERS = 1 << 21

# The tail beyond a sample is held as this many masses.
_TAIL_POINTS = 64
# A training measure is spread over a grid that joins two sets of points. One is
# crowded at both ends, as the roots of a deep polynomial are, and one is geometric.
_CROWDED_POINTS = 1536
_GEOMETRIC_POINTS = 512
# The grid reaches this much beyond the eigenvalues, so that it never has the width 0.
_GRID_MARGIN = 1e-6


def check_can_be_sampled(prompts: PromptDistribution) -> None:
    """Refuse prompts whose spectra would take too long to sample."""
    dim = prompts.dim
    length = prompts.context_length
    if min(dim, length) > _MAX_RANK:
        limit = f"if the smaller of d and ℓ is at most {_MAX_RANK}"
    elif length > _MAX_CORRELATED and not token_correlation(prompts).arrays().is_white:
        limit = f"for up to {_MAX_CORRELATED:,} correlated tokens"
    elif dim * length > _MAX_NUMBERS and not is_rotation_invariant(prompts):
        limit = f"for up to {_MAX_NUMBERS:,} numbers in a prompt of this kind"
    else:
        return
    raise InputError(
        f"the spectrum of a context is sampled only {limit}: lower --dim or "
        "--context-length, or take the limit with `iclab theory --no-finite-size`"
    )


class SpectralSampler:
    """This class samples the spectral measure of one distribution of prompts."""

    def __init__(self, prompts: PromptDistribution) -> None:
        self._prompts = prompts
        self._batches: dict[tuple[str, int], SpectralSample] = {}

    def sample(self, purpose: str, batches: int = 1) -> SpectralSample:
        """Return that many batches of prompts, which are the same at every call.

        The prompts of another `purpose` are independent of them.
        """
        keys = [(purpose, batch) for batch in range(batches)]
        for key in keys:
            if key not in self._batches:
                self._batches[key] = self._draw(*key)
        return SpectralSample.joined(self._batches[key] for key in keys)

    def _draw(self, purpose: str, batch: int) -> SpectralSample:
        """Return one batch, drawn in the way that suits these prompts."""
        prompts = self._prompts
        if type(prompts.tokens) is tokens.Student:
            return drawn.student_batch(prompts, prompts.tokens.dof, purpose, batch)
        if not is_rotation_invariant(prompts):
            return drawn.plain_batch(prompts, purpose, batch)
        correlation = token_correlation(prompts)
        white = gaussian.tilted_batch(prompts.dim, correlation, purpose, batch)
        scale = feature_covariance(prompts).mean_variance
        return white._replace(values=scale * white.values, masses=scale * white.masses)

    @cached_property
    def _tail(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return falling chances, the top eigenvalue at each, and its mass.

        Tilted samples reach the rarest prompts by themselves, so their tail is empty.
        """
        if is_rotation_invariant(self._prompts):
            return np.empty(0), np.empty(0), np.empty(0)
        if type(self._prompts.tokens) is tokens.Student:
            # Their usual sample has long tokens planted in it.
            plain = drawn.plain_batch(self._prompts, "tail", 0)
        else:
            plain = self.sample("fit")
        chances = np.geomspace(1 / len(plain.weights), FITTED_RARITY, _TAIL_POINTS)
        values = tails.rare_top_values(self._prompts, plain.top_values, chances)
        masses = -np.gradient(chances) * plain.masses[:, -1].mean()
        return chances, values, masses

    def _beyond(self, seen: SpectralMeasure, rarity: float) -> SpectralMeasure:
        """Return the part of the tail that lies beyond a sampled measure."""
        chances, values, masses = self._tail
        is_kept = (values >= seen.values.max()) & (chances >= rarity)
        return seen._replace(values=values[is_kept], masses=masses[is_kept])

    def unseen(self, sample: SpectralSample) -> SpectralMeasure:
        """Return an estimate of the measure of the prompts too rare for this sample."""
        seen = sample.measure(self._prompts, 0.0)
        return self._beyond(seen, SCORED_RARITY)

    def training_measure(self) -> SpectralMeasure:
        """Return the flat measure on positive eigenvalues to which rates are fitted."""
        seen = self.sample("fit").measure(self._prompts, FITTED_RARITY)
        tail = self._beyond(seen, FITTED_RARITY)
        values = np.append(seen.values, tail.values)
        masses = np.append(seen.masses, tail.masses)
        is_used = (values > 0) & (masses > 0)
        values = values[is_used]
        masses = masses[is_used]
        if len(values):
            values, masses = _spread_over_grid(values, masses)
        return seen._replace(values=values, masses=masses)


def _spread_over_grid(
    values: np.ndarray, masses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the same measure, with its mass spread over a fine grid of eigenvalues.

    Sampled eigenvalues have gaps between them. A polynomial that is fitted to them
    alone could be huge in those gaps, and would then diverge on other prompts.

    The masses are summed from the top, where the smallest ones matter most.
    """
    order = np.argsort(-values)
    values = values[order]
    masses = masses[order]
    low = values[-1] * (1 - _GRID_MARGIN)
    high = values[0] * (1 + _GRID_MARGIN)
    angles = np.linspace(0, np.pi / 2, _CROWDED_POINTS)
    crowded = low + (high - low) * np.sin(angles) ** 2
    geometric = np.geomspace(low, high, _GEOMETRIC_POINTS)
    edges = np.union1d(crowded, geometric)[::-1]

    above_values = masses.cumsum() - masses / 2
    above_edges = np.interp(-edges, -values, above_values, left=0, right=masses.sum())
    middles = (edges[1:] + edges[:-1]) / 2
    spread = np.diff(above_edges)
    return middles[spread > 0], spread[spread > 0]

"""This module puts the events of a series back into predictions that lack them."""

from typing import NamedTuple

import numpy as np


class EventEffects(NamedTuple):
    """This class holds what events do to some predictions of the ordinary series.

    The first two arrays have three rows: what is expected, the least and the most.

    Attributes:
        factors: What the events multiply each prediction by.
        terms: What they then add to it.
        doubt_slopes: With `doubt_terms`, a line in each prediction. It gives how much
            more the events would add if they multiplied it, where they may do so.
        doubt_terms: That line's value at 0.
    """

    factors: np.ndarray
    terms: np.ndarray
    doubt_slopes: np.ndarray
    doubt_terms: np.ndarray

    def standardised(self, zero: float, scale: float) -> "EventEffects":
        """Return the effects on values in units of `scale`, with 0 lying at `zero`."""
        return self._replace(
            terms=self.terms / scale + (1 - self.factors) * zero,
            doubt_terms=self.doubt_terms / scale - self.doubt_slopes * zero,
        )

    def on(self, means: np.ndarray) -> np.ndarray:
        """Return the predictions with what the events are expected to do."""
        return means * self.factors[0] + self.terms[0]

    def on_band(self, band: np.ndarray) -> np.ndarray:
        """Return three rows with the events: predictions, lower and upper ends."""
        doubts = self.doubt_slopes * band[0] + self.doubt_terms
        band = band * self.factors + self.terms
        band[1] += doubts.clip(max=0)
        band[2] += doubts.clip(min=0)
        return band

    def without(self, values: np.ndarray) -> np.ndarray:
        """Return the predictions that `on` would turn into these values."""
        return (values - self.terms[0]) / self.factors[0]

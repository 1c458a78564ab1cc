"""This module gives the theory's ICL error at many context lengths at once.

Building an experiment for each length would be slow. So the numbers by which a context
enters the formula are summed up once, for every length. The section "The limit" of the
manual's mathematics defines those numbers.
"""

from bisect import bisect_left
from functools import cached_property

import numpy as np

from iclab._design.grids import affordable_share
from iclab._experiment import spelling
from iclab._experiment.correlation import TokenCorrelation
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import PromptDistribution, effective_task_covariance
from iclab._support import toeplitz
from iclab._support.errors import InputError
from iclab._theory.contexts import ContextNumbers
from iclab._theory.curves import attention_at_points
from iclab._theory.labels import Labels, lags_of, pair_sums
from iclab._theory.pointwise import Pointwise
from iclab._theory.problem import AttentionProblem

MAX_LENGTH = 10**6

# The finest first pass tries every length up to the first number, and then lengths that
# grow by the second, as a share. That makes about as many points as the third.
_EVERY_LENGTH_UP_TO = 2048
_GROWTH = 0.005
_FIRST_PASS_POINTS = 3300
# Each later pass tries this many lengths between the neighbours of the best so far.
_FEWEST_LATER_POINTS = 7
_MOST_LATER_POINTS = 10_000
# The labels' fluctuations are slow to compute, so they are interpolated between these.
_ANCHOR_LENGTHS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, 8192)
# This keeps a unit above 0 when the labels are.
_TINY = 1e-100


class LengthCurve:
    """This class gives the theory's error for any length of training and test alike.

    Attributes:
        longest: The longest context for which the kernels are valid.
    """

    def __init__(
        self, experiment: Experiment, base: AttentionProblem, finite_size: bool
    ) -> None:
        self._base = base
        self._finite_size = finite_size
        self._train = _ContextAtAnyLength(experiment.train, base.train, finite_size)
        self._test = self._train
        if experiment.test != experiment.train:
            self._test = _ContextAtAnyLength(experiment.test, base.test, finite_size)
        self.longest = min(self._train.longest, self._test.longest)
        self._fineness = affordable_share(base, _FIRST_PASS_POINTS, finite_size)
        self._first_lengths = self._first_grid()
        self._first_errors = self.errors(self._first_lengths)

    def errors(self, lengths: np.ndarray) -> np.ndarray:
        """Return the error at each length. It is infinite if there is no solution."""

        def problem_at(points: slice) -> AttentionProblem:
            train = self._train.at(lengths[points])
            test = self._test.at(lengths[points])
            return self._base._replace(train=train, test=test)

        answers = attention_at_points(
            self._base, len(lengths), problem_at, self._finite_size
        )
        return np.where(np.isnan(answers.icl), np.inf, answers.icl)

    def first_reaching(self, target: float) -> int:
        """Return the shortest length that reaches a target, or else the best length."""
        lengths = self._first_lengths
        errors = self._first_errors
        affordable = round(_MOST_LATER_POINTS * self._fineness**2)
        while True:
            reaches = errors <= target
            index = int(np.argmax(reaches) if reaches.any() else np.argmin(errors))
            answer = int(lengths[index])
            shorter = int(lengths[max(index - 1, 0)])
            longer = int(lengths[min(index + 1, len(lengths) - 1)])
            if answer - shorter <= 1 and longer - answer <= 1:
                return answer
            count = min(longer - shorter + 1, max(_FEWEST_LATER_POINTS, affordable))
            between = np.linspace(shorter, longer, count).round().astype(int)
            lengths = np.unique([answer, *between])
            errors = self.errors(lengths)

    def _first_grid(self) -> np.ndarray:
        """Return every short length, and then lengths that grow geometrically."""
        last_dense = max(2, round(_EVERY_LENGTH_UP_TO * self._fineness))
        growth = 1 + _GROWTH / self._fineness
        powers = np.arange(np.log(MAX_LENGTH) / np.log(growth))
        sparse = np.minimum(last_dense * growth**powers, MAX_LENGTH).astype(int)
        lengths = [*range(1, last_dense), *sparse]
        return np.unique(np.minimum(lengths, self.longest))


class _ContextAtAnyLength:
    """This class gives one distribution's `ContextNumbers` at any valid length."""

    def __init__(
        self, prompts: PromptDistribution, context: ContextNumbers, finite_size: bool
    ) -> None:
        labels = Labels.of(prompts, effective_task_covariance(prompts).mean_variance)
        if not labels.is_stationary:
            raise InputError(
                "a matrix kernel exists at one length only: "
                "describe the correlation with lags:FILE"
            )
        token_kernel = spelling.portable_kernel(prompts.kernel, MAX_LENGTH)
        noise_kernel = spelling.portable_kernel(prompts.noise_kernel, MAX_LENGTH)
        tokens = labels.tokens._replace(kernel=token_kernel, length=MAX_LENGTH)
        noise = labels.tokens._replace(kernel=noise_kernel, length=MAX_LENGTH)
        self.longest = min(_longest_valid(tokens), _longest_valid(noise))
        self._context = context
        self._dim = prompts.dim
        self._finite_size = finite_size
        self._labels = labels._replace(tokens=tokens, noise=noise)

        lags = lags_of(tokens._replace(length=self.longest))
        noise_lags = self._labels.rest_lags(len(lags))
        lengths = np.arange(1, self.longest + 1)
        self._token_sums = pair_sums(lags, lags, lengths)
        self._noise_sums = pair_sums(lags, noise_lags, lengths)

    def at(self, lengths: np.ndarray) -> ContextNumbers:
        """Return the numbers at these lengths. Those that the limit reads are exact."""
        rows = lengths - 1
        context = self._context._replace(
            alpha=lengths / self._dim,
            k0=self._token_sums.query[rows],
            k1=self._token_sums.through_query[rows],
            k2=self._token_sums.context[rows],
            n0=self._noise_sums.query[rows],
            n1=self._noise_sums.through_query[rows],
            n2=self._noise_sums.context[rows],
        )
        if self._finite_size:
            context = self._with_fluctuations(context, lengths)
        if self._labels.tokens.correlated_query:
            return context
        return context.with_independent_query()

    def _with_fluctuations(
        self, context: ContextNumbers, lengths: np.ndarray
    ) -> ContextNumbers:
        """Fill in the numbers that only the correction reads, by interpolation."""
        log_anchors = np.log(self._anchor_lengths)
        interpolated = {}
        for name, unit in _fluctuation_units(context).items():
            in_units = self._fluctuations_at_anchors[name]
            interpolated[name] = unit * np.interp(
                np.log(lengths), log_anchors, in_units
            )
        return context._replace(**interpolated)

    @cached_property
    def _anchor_lengths(self) -> list[int]:
        return np.unique(np.minimum(_ANCHOR_LENGTHS, self.longest)).tolist()

    @cached_property
    def _fluctuations_at_anchors(self) -> dict[str, list[float]]:
        """The exact fluctuations at each anchor length, in their units."""
        fluctuations: dict[str, list[float]] = {}
        for length in self._anchor_lengths:
            labels = self._labels._replace(
                tokens=self._labels.tokens._replace(length=length),
                noise=self._labels.noise._replace(length=length),
            )
            context = ContextNumbers.of(labels, self._dim)
            for name, unit in _fluctuation_units(context).items():
                fluctuations.setdefault(name, []).append(getattr(context, name) / unit)
        return fluctuations


def _fluctuation_units(context: ContextNumbers) -> dict[str, Pointwise]:
    """Return the unit in which each fluctuation changes only slowly with the length."""
    label_power = context.sigma0 * context.alpha + _TINY
    return {
        "y1": context.k2,
        "y2": context.k2,
        "y3": context.k2 * label_power,
        "y4": context.k2 * label_power**2,
        "varying": 1.0,
    }


def _longest_valid(correlation: TokenCorrelation) -> int:
    """Return the longest context whose kernel is still positive semi-definite."""

    def is_invalid(length: int) -> bool:
        try:
            correlation._replace(length=length).check()
        except InputError:
            return True
        return False

    if not is_invalid(correlation.length):
        return correlation.length
    return bisect_left(range(1, toeplitz.MAX_SCHUR_SIZE), True, key=is_invalid)

"""The description of a real relation: its posterior, its fit to a record, its summary and its twin.

cov(y_a, y_b) = (z_a·z_b/d)(c0 + c1 exp(−|a − b|/ξ_w)) + r1 exp(−|a − b|/ξ_n) + r0 δ_ab + 1
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack, solve_triangular
from scipy.optimize import minimize
from scipy.special import expit

from iclab._experiment.experiment import Experiment
from iclab._series.moments import autocorrelation
from iclab._series.timeline import Timeline
from iclab._support.wording import rounded

GROUP = 24  # successive queries whose contexts are solved together where they overlap
_JITTER = 1e-10  # of each variance: keeps the factorisation alive where a feature is far out of range
_MATRIX_CELLS = 2**16
_CORNER = 1e300

_WINDOW, _MOST_WINDOWS = 128, 32
_START = np.log([0.3, 0.1, 50, 0.1, 8, 0.05])
_BOUNDS = np.log(
    [(1e-9, 1e4), (1e-9, 1e4), (1, 1e5), (1e-9, 1e4), (0.5, 1e5), (1e-8, 1e2)]
)
_PRIOR_PRECISION = (
    1 / 5**2
)  # of each logarithm: it settles only what the record leaves open

_Z = 1.96
_VAGUE_SHARE, _VAGUE_RATIO, _NEGLIGIBLE = (
    0.7,
    30,
    0.02,
)  # an interval's width, and the ratio of its ends
_SHARES = {
    "lasting_share": ("lasting_var", "drifting_var"),
    "slow_noise_share": ("slow_noise_var", "white_noise_var"),
}

_LENGTHS = np.geomspace(0.25, 4096, 57)
_SHRINKAGE = (
    1e-3  # towards the identity, since collinear features have no valid covariance
)


class Relation(NamedTuple):
    """c0, c1, ξ_w, r1, ξ_n and r0, for standardised features and labels."""

    lasting_var: float
    drifting_var: float
    drift_length: float
    slow_noise_var: float
    noise_length: float
    white_noise_var: float

    def by_lag(self, lags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The covariances of the task and of the rest, between rows this far apart."""
        task = self.lasting_var + self.drifting_var * np.exp(-lags / self.drift_length)
        rest = 1 + self.slow_noise_var * np.exp(-lags / self.noise_length)
        return task, rest + self.white_noise_var * (lags == 0)


class Posterior:
    """The mean and the standard deviation of a row's label, given the labels of its context."""

    def __init__(self, relation: Relation, timeline: Timeline) -> None:
        self._timeline = timeline
        task, self._rest = relation.by_lag(np.arange(len(timeline.values)))
        self._task, self._labels = task / timeline.dim, np.zeros(len(timeline.x))
        self._labels[: len(timeline.y)] = timeline.y

    def __call__(
        self, rows: np.ndarray, queries: np.ndarray, period: int | None
    ) -> np.ndarray:
        """Means and deviations, in shape (2, queries). Queries a `period` apart share most of their rows."""
        if period is None:
            return self._one_by_one(rows, queries)
        answers = np.empty((2, len(queries)))
        phases = self._timeline.times[queries] % period
        for phase in np.unique(phases):
            alike = np.flatnonzero(phases == phase)
            for group in np.split(alike, range(GROUP, len(alike), GROUP)):
                answers[:, group] = self._overlapping(rows[group], queries[group])
        return answers

    def _one_by_one(self, rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
        prompts, size = (
            np.column_stack([rows, queries]),
            max(1, _MATRIX_CELLS // rows.shape[1] ** 2),
        )
        parts = (
            prompts[start : start + size] for start in range(0, len(prompts), size)
        )
        return np.hstack([_read_off(self._bordered(part, 1)) for part in parts])

    def _bordered(self, rows: np.ndarray, asked: int) -> np.ndarray:
        """The covariance of the rows, with their labels as one more row. The last `asked` get the label 0."""
        padded, size = (
            np.concatenate([rows, rows[..., -1:]], axis=-1),
            rows.shape[-1],
        )  # room for the border
        x, times = self._timeline.x[padded], self._timeline.times[padded]
        lags = times[..., :, None] - times[..., None, :]
        np.abs(lags, out=lags)
        matrix = x @ np.ascontiguousarray(x.mT)
        matrix *= (gathered := self._task.take(lags, mode="clip"))
        matrix += self._rest.take(lags, mode="clip", out=gathered)
        np.einsum("...ii->...i", matrix)[...] *= 1 + _JITTER
        matrix[..., -1, :-1] = self._labels[rows]
        matrix[..., -1, size - asked :] = 0
        matrix[..., -1, -1] = _CORNER
        matrix[..., :, -1] = matrix[..., -1, :]
        return matrix

    def _overlapping(self, rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """Condition once on the rows that all these contexts share, and then each on its few others."""
        union, counts = np.unique(rows, return_counts=True)
        shared, others = union[counts == len(rows)], union[counts < len(rows)]
        if len(others) > 2 * len(shared):
            return self._one_by_one(rows, queries)
        matrix, cut = (
            self._bordered(np.concatenate([shared, others, queries]), len(queries)),
            len(shared),
        )
        factor = cholesky(matrix[:cut, :cut], lower=True, check_finite=False)
        explained = solve_triangular(
            factor, matrix[:cut, cut:], lower=True, check_finite=False
        )
        left = matrix[cut:, cut:] - explained.T @ explained
        own = rows[counts[np.searchsorted(union, rows)] < len(rows)].reshape(
            len(rows), -1
        )
        query, border = (
            len(others) + np.arange(len(rows)),
            np.full(len(rows), len(left) - 1),
        )
        places = np.column_stack([np.searchsorted(others, own), query, border])
        return _read_off(left.take(places[:, :, None] * len(left) + places[:, None, :]))


def _read_off(bordered: np.ndarray) -> np.ndarray:
    """The query's Cholesky pivot is its deviation, and below that stands (0 − mean)/deviation."""
    factor = np.linalg.cholesky(bordered)
    return np.stack([-factor[:, -1, -2] * factor[:, -2, -2], factor[:, -2, -2]])


class FittedRelation(NamedTuple):
    """The fitted relation, and the covariance of the logarithms of its six numbers."""

    relation: Relation
    covariance: np.ndarray


class Windows:
    """Stretches of consecutive complete rows, spread evenly over the first half without overlap."""

    def __init__(self, timeline: Timeline) -> None:
        count = -(-timeline.fit_end // _WINDOW)
        length = timeline.fit_end // count
        starts = np.linspace(
            0, timeline.fit_end - length, min(count, _MOST_WINDOWS)
        ).astype(int)
        rows = starts[:, None] + np.arange(length)
        x, times = timeline.x[rows], timeline.times[rows]
        self.grams, self.labels = x @ x.mT / timeline.dim, timeline.y[rows]
        lags = np.abs(times[:, :, None] - times[:, None, :])
        self.distinct_lags = np.flatnonzero(np.bincount(lags.ravel()))
        self.places = np.searchsorted(
            self.distinct_lags, lags
        )  # of each pair's lag among them

    def losses(self, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each window's negative log likelihood, less a constant, and its gradient in the logarithms."""
        relation = Relation(*np.exp(logs))
        by_lag, slopes = (
            relation.by_lag(self.distinct_lags),
            _slopes(relation, self.distinct_lags),
        )
        losses, gradients = [], []
        for gram, places, labels in zip(
            self.grams, self.places, self.labels, strict=True
        ):
            inverse, half_log_determinant = _inverted(gram, places, *by_lag)
            weights = inverse @ labels
            losses.append(half_log_determinant + weights @ labels / 2)
            inverse -= weights[:, None] * weights
            sums = [
                np.bincount(places.ravel(), part.ravel(), len(self.distinct_lags))
                for part in (inverse * gram, inverse)
            ]
            gradients.append(np.tensordot(slopes, sums) / 2)
        return np.array(losses), np.array(gradients)

    def information(self, relation: Relation) -> np.ndarray:
        """Fisher's, for the logarithms: the sum over the windows of tr(K⁻¹ ∂K K⁻¹ ∂K)/2."""
        by_lag, slopes = (
            relation.by_lag(self.distinct_lags),
            _slopes(relation, self.distinct_lags),
        )
        total = np.zeros((len(relation), len(relation)))
        for gram, places in zip(self.grams, self.places, strict=True):
            changes = _inverted(gram, places, *by_lag)[0] @ (
                gram * slopes[:, 0, places] + slopes[:, 1, places]
            )
            total += np.tensordot(changes, changes.mT, ((1, 2), (1, 2))) / 2
        return total


def fit_relation(timeline: Timeline) -> FittedRelation:
    """By the marginal likelihood of the first half."""
    windows = Windows(timeline)

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        losses, gradients = windows.losses(logs)
        pull = _PRIOR_PRECISION * (logs - _START)
        loss, gradient = (
            losses.sum() + pull @ (logs - _START) / 2,
            gradients.sum(axis=0) + pull,
        )
        return loss / windows.labels.size, gradient / windows.labels.size

    tolerances = {"ftol": 1e-8, "gtol": 1e-5, "maxfun": 150}
    logs = minimize(
        objective,
        _START,
        jac=True,
        method="L-BFGS-B",
        bounds=_BOUNDS,
        options=tolerances,
    ).x
    relation = Relation(*np.exp(logs).tolist())
    covariance = np.linalg.inv(
        windows.information(relation) + _PRIOR_PRECISION * np.eye(len(logs))
    )
    # Where the windows disagree more than the description allows, the sandwich estimate is the wider.
    shifts = windows.losses(logs)[1] @ covariance
    widening = np.sqrt(
        np.maximum(1, np.square(shifts).sum(axis=0) / covariance.diagonal())
    )
    covariance *= widening[:, None] * widening
    covariance[0, 0] += 2 / timeline.dim  # all windows show the same d lasting weights
    return FittedRelation(relation, covariance)


def _inverted(
    gram: np.ndarray, places: np.ndarray, task: np.ndarray, rest: np.ndarray
) -> tuple[np.ndarray, float]:
    """K⁻¹ and log det K/2."""
    covariance = gram * task.take(places) + rest.take(places)
    covariance.flat[:: len(gram) + 1] *= 1 + _JITTER
    factor = np.linalg.cholesky(covariance)
    root = lapack.dtrtri(factor.T, lower=False)[0]
    return root @ root.T, float(np.log(factor.diagonal()).sum())


def _slopes(relation: Relation, lags: np.ndarray) -> np.ndarray:
    """The derivatives of `relation.by_lag` in the logarithms, in shape (6, 2, lags)."""
    slopes = np.zeros((len(relation), 2, len(lags)))
    slopes[0, 0] = relation.lasting_var
    slopes[1, 0] = relation.drifting_var * np.exp(-lags / relation.drift_length)
    slopes[2, 0] = slopes[1, 0] * lags / relation.drift_length
    slopes[3, 1] = relation.slow_noise_var * np.exp(-lags / relation.noise_length)
    slopes[4, 1] = slopes[3, 1] * lags / relation.noise_length
    slopes[5, 1] = relation.white_noise_var * (lags == 0)
    return slopes


def summarise(fit: FittedRelation) -> dict[str, Any]:
    """The six numbers and two shares, their 95% `intervals`, and a `summary`."""
    logs, unit = (
        np.log(fit.relation),
        dict(zip(Relation._fields, np.eye(len(fit.relation)), strict=True)),
    )

    def ends(direction: np.ndarray) -> np.ndarray:
        return direction @ logs + _Z * np.sqrt(
            direction @ fit.covariance @ direction
        ) * np.array([0, -1, 1])

    found = {name: np.exp(ends(direction)).tolist() for name, direction in unit.items()}
    found |= {
        name: expit(ends(unit[part] - unit[rest])).tolist()
        for name, (part, rest) in _SHARES.items()
    }
    return {
        "summary": f"{_relation_words(found)} {_noise_words(found)}",
        **{name: value for name, (value, _, _) in found.items()},
        "intervals": {name: (low, high) for name, (_, low, high) in found.items()},
    }


def _share(value: float, low: float, high: float) -> str:
    return f"{value:.0%} ({100 * low:.0f} to {high:.0%})"


def _rows(value: float, low: float, high: float) -> str:
    if high > _VAGUE_RATIO * low:
        return "a span that the record does not pin down"
    return f"about {rounded(value)} rows ({rounded(low)} to {rounded(high)})"


def _relation_words(found: dict[str, list[float]]) -> str:
    relation = found["lasting_var"][0] + found["drifting_var"][0]
    if relation < _NEGLIGIBLE * (
        found["slow_noise_var"][0] + found["white_noise_var"][0]
    ):
        return "The fit finds next to no linear relation between the features and the target."
    share, low, high = found["lasting_share"]
    if share > 1 - _NEGLIGIBLE / 2 and high - low > _VAGUE_SHARE:
        return "The relation lasts: the fit finds next to no drift."
    drift = _rows(*found["drift_length"])
    if high - low > _VAGUE_SHARE:
        lasting = _share(share, low, high)
        return f"How much of the relation lasts is uncertain: {lasting}. The rest drifts over {drift}."
    return f"Of the relation, {_share(share, low, high)} lasts, and the rest drifts over {drift}."


def _noise_words(found: dict[str, list[float]]) -> str:
    share, low, high = found["slow_noise_share"]
    memory = _rows(*found["noise_length"])
    if share < _NEGLIGIBLE or (low < _NEGLIGIBLE and high - low > _VAGUE_SHARE):
        return "The record shows no clear memory in the noise."
    if share > 1 - _NEGLIGIBLE or high - low > _VAGUE_SHARE:
        return f"The noise is remembered over {memory}."
    return f"Of the noise, {_share(share, low, high)} is remembered over {memory}, and the rest is white."


def twin_of(relation: Relation, timeline: Timeline, length: int) -> Experiment:
    """Gaussian tokens with the first half's covariance and memory, labelled in standard deviations."""
    task_var = relation.lasting_var + relation.drifting_var
    noise_var = relation.slow_noise_var + relation.white_noise_var
    fitted = timeline.x[: timeline.fit_end]
    covariance = (1 - _SHRINKAGE) * fitted.T @ fitted / len(
        fitted
    ) + _SHRINKAGE * np.eye(timeline.dim)
    return Experiment(
        dim=timeline.dim,
        context_length=length,
        query="correlated",
        kernel=_token_kernel(timeline, length),
        feature_cov=covariance.round(6),
        task_cov=f"isotropic@{task_var:.4g}",
        task_drift=_mixture(
            relation.drifting_var / task_var, relation.drift_length, "constant:1"
        ),
        noise_var=float(f"{noise_var:.4g}"),
        noise_kernel=_mixture(
            relation.slow_noise_var / noise_var, relation.noise_length, "independent"
        ),
        n_prompts=math.inf,
        n_tasks=math.inf,
    )


def _mixture(share: float, length: float, rest: str) -> str:
    """An exponential kernel with this share of the weight, to four decimals."""
    share, fading = round(share, 4), f"exponential:{length:.4g}"
    return (
        rest
        if share == 0
        else fading
        if share == 1
        else f"{fading}@{share:g}+{rest}@{1 - share:.4f}"
    )


def _token_kernel(timeline: Timeline, length: int) -> str:
    """The exponential plus white noise that is closest to the features' mean correlation within a window."""
    times = timeline.times[: timeline.fit_end] - timeline.times[0]
    placed, correlations = np.full(times[-1] + 1, np.nan), np.zeros(length)
    for column in timeline.x[: timeline.fit_end].T:
        placed[times] = column
        correlations += autocorrelation(placed, length)[0][1:] / timeline.dim
    shapes = np.exp(-np.arange(1, length + 1) / _LENGTHS[:, None])
    shares = (shapes @ correlations / np.vecdot(shapes, shapes)).clip(0, 1)
    best = np.square(shares[:, None] * shapes - correlations).sum(axis=1).argmin()
    return _mixture(shares[best], _LENGTHS[best], "independent")

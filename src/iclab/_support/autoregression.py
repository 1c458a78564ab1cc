"""Turn white shocks into stationary AR(d) series, given their partial autocorrelations.

This is the lattice form, which starts stationary and which rounding cannot make
unstable. Its state holds the backward errors: entry j is the error of predicting the
value j steps back from the j values after it. So entry 0 is the newest value itself.
In shapes, n counts series.
"""

import math

import numpy as np

# One step in Python takes as long as this many operations within a matrix product.
_STEP_OPERATIONS = 400_000

# A jump covers this many steps, which must be a power of 2. A longer jump leaves fewer
# states to find, but costs more for each value.
_JUMP = 32


def autoregress(partials: np.ndarray, shocks: np.ndarray) -> np.ndarray:
    """Turn white `shocks[steps, n]` into n series, given their `partials[d, n]`."""
    dim, count = partials.shape
    unexplained = np.vstack([np.ones(count), 1 - partials**2])
    # Entry j is the standard deviation of the error of a prediction from j values.
    deviations = np.sqrt(np.cumprod(unexplained, axis=0))
    single_steps = dim if _jumps_pay(dim, count, len(shocks) - dim) else len(shocks)

    series = np.empty_like(shocks)
    state = np.zeros((dim + 1, count))
    state[0] = shocks[0]
    series[0] = shocks[0]
    for step in range(1, single_steps):
        order = min(step, dim)
        _advance(partials[:order], state, deviations[order] * shocks[step])
        series[step] = state[0]
    if single_steps < len(shocks):
        innovations = deviations[dim] * shocks[dim:]
        series[dim:] = _by_jumps(partials, state[:dim].T, innovations.T).T
    return series


def _jumps_pay(dim: int, count: int, steps: int) -> bool:
    """Say whether powers of the transition matrices cost less than single steps."""
    if steps <= 2 * _JUMP:
        return False
    squarings = count * 2 * dim**3 * math.log2(steps)
    return squarings < steps * _STEP_OPERATIONS


def _advance(partials: np.ndarray, state: np.ndarray, innovation: np.ndarray) -> None:
    """Move the `state` on by one step, in place."""
    order = len(partials)
    terms = partials * state[:order]
    # Entry j is the error of predicting the new value from the j values before it.
    forward = innovation + np.cumsum(terms[::-1], axis=0)[::-1]
    state[1 : order + 1] = state[:order] - partials * forward
    state[0] = forward[0]


def _linear_step(partials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return A[n, d, d] and b[n, 1, d], for which a step turns s into sA + eb.

    Here the row s is the state, and e is the innovation.
    """
    dim, count = partials.shape
    # Each series takes one step from each unit state, and one from a unit innovation.
    cases = np.eye(dim + 1)
    states = np.repeat(cases[:, None, :], count, axis=1)
    _advance(partials[:, :, None], states, cases[dim])
    rows = states[:dim].transpose(1, 2, 0).copy()
    return rows[:, :dim], rows[:, dim:]


def _by_jumps(
    partials: np.ndarray, start: np.ndarray, innovations: np.ndarray
) -> np.ndarray:
    """Return the values [n, steps] that follow the states `start[n, d]`.

    The series is cut into jumps. Within one, each value is linear in the state at the
    jump's start and in the innovations since, so matrix products give all the values.
    """
    count, steps = innovations.shape
    power, responses = _linear_step(partials)
    # Row k of `responses` is the state k steps after a unit innovation. Column k of
    # `readings` gives the value k + 1 steps after a state.
    readings = power[:, :, :1]
    while responses.shape[1] < _JUMP:
        responses = np.concatenate([responses, responses @ power], axis=1)
        readings = np.concatenate([readings, power @ readings], axis=2)
        power = power @ power

    padded = np.pad(innovations, [(0, 0), (0, -steps % _JUMP)])
    by_jump = padded.reshape(count, -1, _JUMP)
    added = by_jump[:, :-1] @ responses[:, ::-1].copy()
    states = np.concatenate([start[:, None], added], axis=1)
    # Each round doubles the number of earlier jumps that a state accounts for.
    reach = 1
    while reach < states.shape[1]:
        states[:, reach:] += states[:, :-reach] @ power
        power = power @ power
        reach *= 2

    places = np.arange(_JUMP)
    lags = places - places[:, None]
    within_jump = np.triu(responses[:, :, 0].take(lags, axis=1))
    values = states @ readings + by_jump @ within_jump
    return values.reshape(count, -1)[:, :steps]

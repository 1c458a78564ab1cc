"""This module makes the choices that hold for every repeat of a simulation.

They are the number of prompts, the precision, and the use of threads and memory. See
"Endless prompts" and the end of "Solving" in docs/simulator.md.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from iclab import tasks, tokens
from iclab._experiment import spelling
from iclab._experiment.experiment import Experiment, check_experiment, content
from iclab._experiment.labelling import pool_values
from iclab._experiment.prompts import (
    PromptDistribution,
    effective_task_covariance,
    feature_covariance,
    mixed_settings,
    require_present,
    token_correlation,
)
from iclab._experiment.scope import PAPERS, Scope, of_kind
from iclab._method_options import SimulationOptions
from iclab._simulation.backends import Backend
from iclab._simulation.labels import has_normal_labels
from iclab._simulation.lanczos import MAX_STEPS
from iclab._simulation.risk import EXACT_RISK
from iclab._simulation.solver import SolverWorkload
from iclab._support.errors import InputError, require_extra
from iclab._support.memory import available_memory, require_memory
from iclab._support.threads import core_count

# On these prompts, the features have no degeneracy that the solver does not look for.
_WELL_SPREAD = Scope(
    "the preconditioned solver",
    "plain iterations",
    reads=(*PAPERS, "task_drift", "noise", "noise_kernel"),
    only={
        "task": lambda task: not isinstance(task, tasks.Process),
        "tokens": of_kind(
            tokens.Gaussian, tokens.Student, tokens.Uniform, tokens.Orthant
        ),
    },
    mixtures=True,
)

# The summary is tied to the query if less than this share of its variance is its own.
_UNTIED_SHARE = 1e-3

# float32 serves for variances within these bounds, and while the summaries' condition
# number stays under about the inverse of the last.
_SMALLEST_VARIANCE = 1e-6
_LARGEST_VARIANCE = 1e6
_LEAST_INVERSE_CONDITION = 1e-5

# Extrapolating from 32 prompts an unknown leaves a bias of about 2/32² of the error.
_PROMPTS_PER_UNKNOWN = 32
_FEWEST_PROMPTS_FOR_ENDLESS = 16_384

# These estimate a repeat's memory. Beside its x_q, u and y_q, a prompt has the solver's
# vectors. Each value of the pool, and each entry of Γ, has copies in float64.
_SOLVER_BYTES_PER_PROMPT = 80
_BYTES_PER_POOL_VALUE = 40
_WORKING_BYTES_PER_WEIGHT = 240
_KEPT_BYTES_PER_WEIGHT = 16

# The search for the best time or ridge scores at most this many candidates at once.
MOST_CANDIDATES = 100

# While a repeat is scored, the weights of each of its end points have three copies.
_SCORED_BYTES_PER_WEIGHT = 24

# A run of Lanczos's method is refused if it lacks room for this many steps. Its basis
# has up to two copies while it grows, and so have the eigenvectors of its matrix.
_FEWEST_FLOW_STEPS = 200
_BYTES_PER_FLOW_VALUE = 16

# Repeats that need more memory than this share the threads, one repeat at a time.
_MOST_SIDE_BY_SIDE_BYTES = 300e6

# With fewer blocks for each core, the blocks of one repeat cannot keep the cores busy.
_FEWEST_BLOCKS_PER_CORE = 2


class SimulationPlan(NamedTuple):
    """A plan holds the choices that hold for every repeat.

    Attributes:
        options: The checked options, or the first of several that differ in the fit.
        n_prompts: How many prompts are drawn to fit on. It is 0 if the exact risk
            stands in for endless ones.
        extrapolated: Whether the drawn prompts stand in for endless ones, by way of a
            fit on all of them and a fit on each half.
        dtype: The precision of the training set.
        tied: See `SolverSetup`.
        opaque: See `SolverSetup`.
        threads: How many threads work.
        side_by_side: Whether they work on separate repeats, and not on the blocks of
            one.
        direct_memory: How many bytes a direct solve may take.
        most_steps: How many steps a run of Lanczos's method may take.
    """

    options: SimulationOptions
    n_prompts: int
    extrapolated: bool
    dtype: type
    tied: bool
    opaque: bool
    threads: int
    side_by_side: bool
    direct_memory: float
    most_steps: int


def plan_simulation(experiment: Experiment, **given: object) -> SimulationPlan:
    """Return the plan for these options, or refuse them, also for want of memory."""
    return plan_along(experiment, options_along([given]))


def options_along(axis: Sequence[Mapping[str, object]]) -> list[SimulationOptions]:
    """Return the checked options of simulations that are to share their prompts."""
    checked = [SimulationOptions.of(given) for given in axis]
    without_fits = {replace(each, ridge=0.0, training_time=None) for each in checked}
    if len(without_fits) != 1:
        raise InputError(
            "simulations can share their prompts only if they differ in nothing but "
            "the ridge and the training time: simulate these one by one"
        )
    return checked


def plan_along(
    experiment: Experiment, axis: Sequence[SimulationOptions]
) -> SimulationPlan:
    """Return one plan for all these options, or refuse them for want of memory."""
    dim = _one_dim(check_experiment(experiment))
    options = axis[0]
    require_present(content(experiment))
    if options.backend == "jax":
        require_extra("train", "jax")
    n_prompts = _prompts_to_draw(experiment)
    extrapolated = 0 < n_prompts < experiment.n_prompts
    # A single task ties yᵀy to Xᵀy, more closely than float32 resolves.
    dtype = precision(experiment.train) if experiment.n_tasks > 1 else np.float64

    n_weights = dim * (dim + 1)
    weights_per_point = 3 * n_weights if extrapolated else n_weights
    n_points = len(axis)
    if any(each.to_choose for each in axis):
        n_points = max(n_points, MOST_CANDIDATES)
    repeat_bytes = _repeat_bytes(experiment, n_prompts, dtype)
    # The estimate for a repeat has room for one end point already.
    repeat_bytes += _SCORED_BYTES_PER_WEIGHT * (n_points - 1) * weights_per_point
    kept_weights = len(axis) * options.repeats * weights_per_point
    kept_bytes = _KEPT_BYTES_PER_WEIGHT * kept_weights
    follows_flow = n_points > 1 or options.training_time is not None
    least_flow_bytes = _flow_bytes(_FEWEST_FLOW_STEPS, n_weights) if follows_flow else 0
    require_memory(
        repeat_bytes + least_flow_bytes + kept_bytes,
        "the simulation",
        "lower --dim, --n-prompts, --n-tasks or --repeats",
    )
    cores = core_count()
    room = available_memory() - kept_bytes
    side_by_side = _gains_side_by_side(options, n_prompts, dim, cores)
    solve_bytes = [SolverWorkload(n_prompts, n_weights).direct_memory]
    if follows_flow:
        solve_bytes.append(_flow_bytes(MAX_STEPS, n_weights))
    if not _fits_side_by_side(repeat_bytes, solve_bytes, cores, room):
        side_by_side = False
    room_per_repeat = room / cores if side_by_side else room
    spare_bytes = room_per_repeat - repeat_bytes
    return SimulationPlan(
        options=options,
        n_prompts=n_prompts,
        extrapolated=extrapolated,
        dtype=dtype,
        tied=_is_tied(experiment.train),
        opaque=not _WELL_SPREAD.covers(experiment.train),
        threads=cores,
        side_by_side=side_by_side,
        direct_memory=spare_bytes,
        most_steps=_most_steps(spare_bytes, n_weights),
    )


def _one_dim(experiment: Experiment) -> int:
    """Return the dimension, or refuse a mixture of several."""
    if "dim" in mixed_settings(experiment.train):
        raise InputError(
            "the weights of reduced linear attention have one dimension, so it takes "
            "no --mix dim: use iclab evaluate, or iclab train --model table"
        )
    return experiment.dim


def _prompts_to_draw(experiment: Experiment) -> int:
    """Return the size of a training set, or of what stands in for an endless one."""
    if math.isfinite(experiment.n_prompts):
        return int(experiment.n_prompts)
    if EXACT_RISK.covers(experiment.train):
        return 0
    n_unknowns = experiment.dim * (experiment.dim + 1)
    return max(_FEWEST_PROMPTS_FOR_ENDLESS, _PROMPTS_PER_UNKNOWN * n_unknowns)


def _repeat_bytes(experiment: Experiment, n_prompts: int, dtype: type) -> float:
    """Return the memory that one repeat needs, without a direct solve."""
    dim = experiment.dim
    block_bytes = np.dtype(dtype).itemsize * (2 * dim + 2)
    total: float = n_prompts * (block_bytes + _SOLVER_BYTES_PER_PROMPT)
    if math.isfinite(experiment.n_tasks):
        values = pool_values(experiment.train, int(experiment.n_tasks))
        total += _BYTES_PER_POOL_VALUE * values
    return total + _WORKING_BYTES_PER_WEIGHT * dim**2


def _flow_bytes(steps: int, n_weights: int) -> float:
    """Return the memory of so many steps of Lanczos's method."""
    steps = min(steps, n_weights)
    return _BYTES_PER_FLOW_VALUE * steps * (n_weights + steps)


def _most_steps(room: float, n_weights: int) -> int:
    """Return how many steps of Lanczos's method fit in `room` bytes."""
    steps = MAX_STEPS
    while steps > _FEWEST_FLOW_STEPS and _flow_bytes(steps, n_weights) > room:
        steps = max(_FEWEST_FLOW_STEPS, steps // 2)
    return steps


def _gains_side_by_side(
    options: SimulationOptions, n_prompts: int, dim: int, cores: int
) -> bool:
    """Say whether threads are better spent on separate repeats than on blocks."""
    if options.repeats == 1 or options.backend != "numpy":
        return False
    enough_prompts = _FEWEST_BLOCKS_PER_CORE * cores * Backend.block_rows(dim)
    return options.repeats >= cores or n_prompts < enough_prompts


def _fits_side_by_side(
    repeat_bytes: float, solve_bytes: list[float], cores: int, room: float
) -> bool:
    """Say whether `room` bytes hold one repeat for each core.

    Each must also have room for each way of solving, whose needs are `solve_bytes`,
    unless even one alone could not.
    """
    if repeat_bytes >= _MOST_SIDE_BY_SIDE_BYTES:
        return False
    possible = [needed for needed in solve_bytes if needed < room]
    return cores * (repeat_bytes + max(possible, default=0)) < room


def _is_tied(prompts: PromptDistribution) -> bool:
    """Say whether u is almost a multiple of x_q, as E(k·y)² is almost E yᵀKy."""
    if prompts.is_mixed:
        return any(_is_tied(component.prompts) for component in prompts.components)
    kernel = token_correlation(prompts).moments()
    if has_normal_labels(prompts):
        signal = effective_task_covariance(prompts).mean_variance
        noise = prompts.noise_var
    else:
        # Other labels may be as correlated as the tokens, like noiseless linear ones.
        signal = 1
        noise = 0
    along_query = kernel.k1 * signal + noise * kernel.k0
    in_all = kernel.length * (kernel.k2 * signal + noise)
    return along_query > (1 - _UNTIED_SHARE) * in_all


def precision(prompts: PromptDistribution) -> type:
    """Return float32 if its rounding cannot matter, and otherwise float64.

    That takes scales that are known, as those of a user's code are not, and moderate.
    The components of a mixture may differ widely in scale, so it always takes float64.
    So does a Gaussian process, whose labels may have any scale and be almost constant.
    """
    if prompts.is_mixed or isinstance(prompts.task, tasks.GaussianProcess):
        return np.float64
    if any(spelling.is_user_defined(part) for part in (prompts.task, prompts.noise)):
        return np.float64
    if not _WELL_SPREAD.covers(prompts) or _is_tied(prompts):
        return np.float64
    signal = effective_task_covariance(prompts).mean_variance
    label_variance = signal + prompts.noise_var
    eigenvalues = feature_covariance(prompts).eigenvalues
    for variance in (label_variance, *eigenvalues[eigenvalues > 0]):
        if not _SMALLEST_VARIANCE < variance < _LARGEST_VARIANCE:
            return np.float64
    # The condition number of the summaries is about ℓ (c + ρ)/spread. Noise surely adds
    # to the spread only if it is white.
    spread = token_correlation(prompts).moments().k2 * signal
    if has_normal_labels(prompts):
        spread += prompts.noise_var
    least_spread = _LEAST_INVERSE_CONDITION * prompts.context_length * label_variance
    return np.float32 if spread > least_spread else np.float64

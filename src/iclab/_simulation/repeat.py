"""One repeat: what it will need, the fit to a training set or to endless prompts, and its score."""

import math
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from iclab import tasks, tokens
from iclab._experiment import spelling
from iclab._experiment.experiment import Experiment, check_experiment, content
from iclab._experiment.prompts import (
    PromptDistribution,
    effective_task_covariance,
    feature_covariance,
    require_present,
    token_correlation,
)
from iclab._experiment.sampler import one_task
from iclab._experiment.scope import PAPERS, Scope, of_kind
from iclab._method_options import SimulationOptions
from iclab._simulation.blocks import (
    Backend,
    BlockSampler,
    FeatureBasis,
    FeatureBlock,
    OnProgress,
    Stages,
    StreamKey,
    TokenSampler,
    unwatched,
)
from iclab._simulation.leastsquares import FeatureMap, Whiteners
from iclab._simulation.risk import EXACT_RISK, ExactRisk
from iclab._simulation.solver import (
    MAX_ITERATIONS,
    PLAIN_TOLERANCE,
    Fit,
    LinearSystem,
    SolverSetup,
    Workload,
    conjugate_gradients,
    preconditioner,
    solve,
)
from iclab._simulation.statistics import (
    FAST_SAMPLER,
    StatisticsSampler,
    has_normal_labels,
)
from iclab._support.errors import require_extra
from iclab._support.running import (
    available_memory,
    core_count,
    require_memory,
    single_blas_thread,
)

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
)


def is_opaque(prompts: PromptDistribution) -> bool:
    """Whether the features may be degenerate in ways that the solver does not look for."""
    return not _WELL_SPREAD.covers(prompts)


def is_tied(prompts: PromptDistribution) -> bool:
    """Whether u is almost a multiple of x_q: E(k·y)² is almost E yᵀKy."""
    length, k0, k1, k2 = token_correlation(prompts).moments()[:4]
    signal, noise = effective_task_covariance(prompts).mean_variance, prompts.noise_var
    if not has_normal_labels(
        prompts
    ):  # other labels may be as correlated as the tokens
        signal, noise = 1, 0
    return k1 * signal + noise * k0 > (1 - 1e-3) * length * (k2 * signal + noise)


def precision(prompts: PromptDistribution) -> type:
    """float32 if the scales are known, and so moderate that rounding cannot matter; otherwise float64."""
    has_own_code = spelling.is_user_defined(prompts.task) or spelling.is_user_defined(
        prompts.noise
    )
    if has_own_code or is_opaque(prompts) or is_tied(prompts):
        return np.float64
    signal, noise = effective_task_covariance(prompts).mean_variance, prompts.noise_var
    power, variances = signal + noise, feature_covariance(prompts).eigenvalues
    moderate = all(1e-6 < value < 1e6 for value in (power, *variances[variances > 0]))
    # U's condition number is about ℓ (c + ρ)/spread. Correlated noise may add nothing to the spread.
    spread = token_correlation(prompts).moments().k2 * signal + (
        noise if has_normal_labels(prompts) else 0
    )
    return (
        np.float32
        if moderate and spread > 1e-5 * prompts.context_length * power
        else np.float64
    )


_SIDE_BY_SIDE_BYTES = 300e6


class SimulationPlan(NamedTuple):
    """The choices that hold for every repeat.

    Attributes:
        n_prompts: How many are drawn to fit on: none if the exact risk stands in for endless ones.
        extrapolated: They stand in for endless ones, by way of a fit on all and a fit on each half.
        tied: See `SolverSetup`, as for `opaque` and `direct_memory`.
        side_by_side: The `threads` work on separate repeats, and not on the blocks of one.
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


def _prompts_to_draw(experiment: Experiment) -> int:
    if math.isfinite(experiment.n_prompts):
        return int(experiment.n_prompts)
    # Extrapolating from 32 prompts an unknown leaves a bias of about 2/32² of the error.
    return (
        0
        if EXACT_RISK.covers(experiment.train)
        else max(16_384, 32 * experiment.dim * (experiment.dim + 1))
    )


def plan_simulation(experiment: Experiment, **given: Any) -> SimulationPlan:
    """Validate a simulation, memory included."""
    dim, options = check_experiment(experiment).dim, SimulationOptions.of(given)
    require_present(content(experiment))
    if options.backend == "jax":
        require_extra("train", "jax")
    n_prompts, tied = _prompts_to_draw(experiment), is_tied(experiment.train)
    dtype = (
        precision(experiment.train) if experiment.n_tasks > 1 else np.float64
    )  # one task ties yᵀy to Xᵀy
    pool_values = (
        0
        if math.isinf(experiment.n_tasks)
        else experiment.n_tasks * one_task(experiment.train).size
    )
    each = (
        n_prompts * (np.dtype(dtype).itemsize * (2 * dim + 2) + 80)
        + 40 * pool_values
        + 240 * dim**2
    )
    extrapolated = 0 < n_prompts < experiment.n_prompts
    kept = (48 if extrapolated else 16) * options.repeats * dim * (dim + 1)
    require_memory(
        each + kept,
        "the simulation",
        "lower --dim, --n-prompts, --n-tasks or --repeats",
    )

    cores, room = core_count(), available_memory() - kept
    factoring = Workload(n_prompts, dim * (dim + 1)).direct_memory
    few_blocks = n_prompts < 2 * cores * Backend.block_rows(dim)
    side_by_side = (
        options.repeats > 1
        and each < _SIDE_BY_SIDE_BYTES
        and (options.repeats >= cores or few_blocks)
    )
    # Repeats side by side must each have room to factor, unless even one could not.
    side_by_side &= (
        cores * (each + (factoring if factoring < room else 0)) < room
        and options.backend == "numpy"
    )
    return SimulationPlan(
        options=options,
        n_prompts=n_prompts,
        extrapolated=extrapolated,
        dtype=dtype,
        tied=tied,
        opaque=is_opaque(experiment.train),
        threads=cores,
        side_by_side=side_by_side,
        direct_memory=room / (cores if side_by_side else 1) - each,
    )


def block_sampler(prompts: PromptDistribution, count: int) -> BlockSampler:
    return (StatisticsSampler if FAST_SAMPLER.covers(prompts) else TokenSampler)(
        prompts, count
    )


class Scores(NamedTuple):
    """An error for each Γ. If they are sampled, the losses of the first have this sum and maximum."""

    errors: np.ndarray
    total_loss: float = 0.0
    largest_loss: float = 0.0


class Scorer:
    """The exact risk of weights where there is one, or a sampled test. `path` is "exact" or the sampler's."""

    def __init__(self, prompts: PromptDistribution) -> None:
        # So many prompts add about as much variance as a training set of the default size has.
        count = max(4096, 4 * prompts.dim**2)
        self._prompts, self._dtype = prompts, precision(prompts)
        self._sampler = (
            None if EXACT_RISK.covers(prompts) else block_sampler(prompts, count)
        )
        self._on_fresh_tasks = None if self._sampler else ExactRisk(prompts)
        self.path = self._sampler.path if self._sampler else "exact"

    def score(
        self,
        weights: np.ndarray,
        backend: Backend,
        seed: int,
        repeat: int,
        pool: np.ndarray | None = None,
        on_progress: OnProgress = unwatched,
    ) -> Scores:
        """A stack of Γ, all on the same prompts: those of this repeat, with tasks fresh or from `pool`."""
        if self._sampler is None:
            risk = self._on_fresh_tasks if pool is None else None
            return Scores(
                np.array([*map(risk or ExactRisk(self._prompts, pool), weights)])
            )
        reduced = np.array([*map(self._sampler.basis.reduce, weights)])

        def sum_and_largest(block: FeatureBlock) -> np.ndarray:
            losses = np.square(
                np.vecdot(block.queries @ reduced, block.summaries) - block.labels
            )
            return np.array([losses.sum(axis=1), losses.max(axis=1)])

        key = StreamKey(
            seed, "simulated test" if pool is None else "simulated pool test", repeat
        )
        parts = self._sampler.map(
            sum_and_largest, backend, key, pool, self._dtype, on_progress
        )
        sums, largest = np.stack(parts, axis=1)
        errors = sums.sum(axis=0) / self._sampler.count
        if errors[0] < 1e-18:  # rounding has no tails to speak of
            return Scores(errors)
        return Scores(errors, sums[:, 0].sum(), largest[:, 0].max())


def minimise_risk(risk: ExactRisk, dim: int, ridge: float, tied: bool) -> Fit:
    """Γ* for endless prompts: the least-norm minimiser of the risk plus (λ/d) ‖Γ‖², in O(d³ + kd²) a step."""
    penalty = ridge / dim
    whiteners = Whiteners.from_moments(
        risk.basis.roots**2 / dim, risk.summary_moments()
    )
    system = LinearSystem(
        lambda weights, exact: risk.curvature(weights) + penalty * weights,
        np.copy if tied else preconditioner(whiteners, penalty),
        risk.target,
    )
    result = conjugate_gradients(system, PLAIN_TOLERANCE, MAX_ITERATIONS, unwatched)
    return Fit(
        result.solution,
        "population",
        result.iterations,
        result.residual,
        result.converged,
    )


class Fitter:
    """`path` is "exact" if nothing is drawn, or else the sampler's. `purposes` name its streams."""

    def __init__(
        self, experiment: Experiment, plan: SimulationPlan, backend: Backend
    ) -> None:
        self._experiment, self._plan, self._backend = experiment, plan, backend
        self.purposes = (
            ("first half", "second half") if plan.extrapolated else ("statistics",)
        )
        count = plan.n_prompts // len(self.purposes)
        self._sampler = block_sampler(experiment.train, count) if count else None
        self.path = self._sampler.path if self._sampler else "exact"
        self.basis = FeatureBasis(experiment.train)

    def fits(self, repeat: int, pool: np.ndarray | None, stages: Stages) -> list[Fit]:
        """The fit; and, if the plan extrapolates, the fits to each half of its prompts."""
        plan, train = self._plan, self._experiment.train
        if not self.basis.rank:  # every token is 0
            fits = [Fit(np.zeros((0, 1)), "direct", 0, 0.0, True)] * (
                3 if plan.extrapolated else 1
            )
        elif self._sampler is None:
            fits = [
                minimise_risk(
                    ExactRisk(train, pool), train.dim, plan.options.ridge, plan.tied
                )
            ]
        else:
            keys = (
                StreamKey(plan.options.seed, purpose, repeat)
                for purpose in self.purposes
            )
            sets = [
                self._sampler.draw(
                    self._backend, key, pool, plan.dtype, stages.watch(key.purpose)
                )
                for key in keys
            ]
            if plan.extrapolated:
                sets.insert(0, sets[0] + sets[1])
            fits = [self._solve(blocks, stages.watch("solve")) for blocks in sets]
        return [fit._replace(weights=self.basis.restore(fit.weights)) for fit in fits]

    def _solve(self, blocks: list[FeatureBlock], on_progress: OnProgress) -> Fit:
        plan, features = self._plan, FeatureMap(self._backend, blocks)
        setup = SolverSetup(
            penalty=features.size / self._experiment.dim * plan.options.ridge,
            tied=plan.tied,
            opaque=plan.opaque,
            direct_memory=plan.direct_memory,
            on_progress=on_progress,
            around_direct=nullcontext
            if plan.side_by_side
            else single_blas_thread.lifted,
        )
        return solve(features, setup)

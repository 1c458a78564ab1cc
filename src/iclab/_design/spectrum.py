"""The best pretraining task covariance."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from iclab import spectra
from iclab._design.estimates import (
    Estimate,
    Estimator,
    check_finite_error,
    refined_minimum,
)
from iclab._design.gradient import sensitivity
from iclab._experiment.experiment import Experiment, ExperimentResult, check_experiment
from iclab._experiment.prompts import feature_covariance, task_covariance
from iclab._simulation.repeat import plan_simulation
from iclab._support import checks, files
from iclab._support.errors import InputError
from iclab._support.plotting import Look, drawing
from iclab._support.records import Caveat, Tidy
from iclab._support.running import single_blas_thread
from iclab._tables.arrays import write_array
from iclab._theory.geometry import (
    Covariances,
    FeatureRange,
    as_matrix,
    assembled,
    is_diagonal,
    is_penalised,
    unaligned_matrices,
)
from iclab._theory.limit import errors_at, solve_fixed_point
from iclab._theory.problem import ContextNumbers, Labels, Problem
from iclab._theory.theory import problem_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


NOT_STATIONARY = Caveat(
    "spectrum-unconverged",
    "The search for a spectrum stopped short of a minimum.",
    "Check the gain with `--verify`.",
)
UNCONFIRMED = Caveat(
    "gain-unconfirmed",
    "Simulation does not confirm that the designed spectrum is better.",
    "Raise `--repeats`, or keep the matched spectrum.",
)

MAX_DIM = 20_000
MAX_DENSE_DIM = 1_000
MAX_ENTRIES = 250_000  # of the resolvents, where tokens are not white
_POWERS = np.linspace(-1, 8, 37)
_MAX_ITERATIONS = 2000
_REPEATS = 20
_SMALL_CORRECTION = (
    0.02  # below it, the best spectrum of the limit is the best at the stated d too
)
_SIMULATED = (
    "simulated_error",
    "simulated_stderr",
    "simulated_baseline_error",
    "simulated_baseline_stderr",
)


class SpectrumObjective:
    """The asymptotic ICL error and its gradient, as a function of the pretraining variances s.

    C = V diag(s) Vᵀ, where `basis` V (None for the coordinates) diagonalises the test covariance.
    """

    def __init__(self, experiment: Experiment, problem: Problem) -> None:
        test, features, dim = (
            task_covariance(experiment.test),
            feature_covariance(experiment.train),
            experiment.dim,
        )
        checks.integer("dim, to design a spectrum,", dim, high=MAX_DIM)
        self._prompts, self._keeps_signal = experiment.train, features.is_identity
        self.basis = None if test.eigenvectors is None else test.eigenvectors[:, ::-1]
        self.matched = (
            test.eigenvalues if self.basis is None else test.eigenvalues[::-1]
        )

        span = FeatureRange(features)
        variances = span.acting_variances(
            is_penalised(experiment, problem.ridge, problem.tau)
        )
        self._span, self._loadings, self._turns = span, None, False
        if features.is_identity and problem.geometry.is_white:
            matrices = [self.matched, self.matched, np.ones(dim)]
        else:
            matrices = unaligned_matrices(Covariances.of(experiment), span)
        if matrices[0].ndim == 2 or not is_diagonal(matrices[2]):
            checks.integer(
                "dim, to design a spectrum with these features,",
                dim,
                high=MAX_DENSE_DIM,
            )
            self._loadings = (
                span.restricted(np.eye(dim) if self.basis is None else self.basis.T)
                * span.variances**0.5
            )
            self._test_tasks, self._turns = (
                as_matrix(matrices[1]),
                problem.geometry.is_white,
            )
            matrices[0] = (
                np.ones(len(variances)) if self._turns else as_matrix(matrices[0])
            )
        elif matrices[2].ndim == 2:
            matrices[2] = matrices[2].diagonal()
        self._problem = problem._replace(geometry=assembled(dim, variances, *matrices))
        if self._problem.geometry.entries > MAX_ENTRIES:
            raise InputError(
                f"with these features, each step of the search needs resolvents with "
                f"{self._problem.geometry.entries:,} entries, over the limit of {MAX_ENTRIES:,}: lower --dim"
            )

    def covariance(self, spectrum: np.ndarray) -> np.ndarray:
        """C as a diagonal if it is one, or else as a matrix."""
        return (
            spectrum if self.basis is None else (self.basis * spectrum) @ self.basis.T
        )

    def _context(self, signal: float) -> ContextNumbers:
        return ContextNumbers.of(Labels.of(self._prompts, signal), self._problem.dim)

    def _problem_at(self, spectrum: np.ndarray) -> tuple[Problem, np.ndarray | None]:
        """And the eigenvectors of C̃, if the problem has been turned into them."""
        geometry, vectors = self._problem.geometry, None
        if self._loadings is None:
            geometry = geometry._replace(
                tasks=self._span.scaled(spectrum, 0.5)[:, None]
            )
        else:
            geometry = geometry._replace(
                tasks=(self._loadings.T * spectrum) @ self._loadings
            )
        if self._turns:  # ties are parted, for the divided differences
            variances, vectors = np.linalg.eigh(geometry.tasks)
            variances = variances.clip(0) + 1e-10 * variances[-1] * np.arange(
                len(variances)
            )
            test = np.einsum("ij,ij->j", vectors, self._test_tasks @ vectors)
            geometry = geometry._replace(
                tasks=variances[:, None], test_tasks=test[:, None]
            )
        train = (
            self._problem.train
            if self._keeps_signal
            else self._context(geometry.algebra.trace(geometry.tasks))
        )
        return self._problem._replace(geometry=geometry, train=train), vectors

    def error(self, spectrum: np.ndarray) -> float:
        """For a spectrum with the trace of `matched`."""
        return float(errors_at(solve_fixed_point(self._problem_at(spectrum)[0])).icl)

    def __call__(self, spectrum: np.ndarray) -> tuple[float, np.ndarray]:
        """With the gradient, which holds for changes that keep the trace."""
        (problem, vectors), slopes = self._problem_at(spectrum), None
        if not self._keeps_signal:
            signal = problem.geometry.algebra.trace(problem.geometry.tasks)
            above, below = (
                np.array(self._context(signal * (1 + step))) for step in (1e-5, -1e-5)
            )
            slopes = ContextNumbers(*(above - below) / (2e-5 * signal or 1))
        error, gradient, to_test = sensitivity(problem, slopes, self._turns)
        if self._loadings is None:
            return error, self._span.padded(gradient[:, 0] * self._span.variances)
        loadings = self._loadings
        if (
            vectors is not None
        ):  # divided differences give the derivative of tr[W f(C̃)] as C̃ turns
            variances, slopes_along = problem.geometry.tasks, gradient[:, 0]
            gaps = variances - variances.T + np.eye(len(variances))
            gradient = (
                vectors.T @ self._test_tasks @ vectors * (to_test - to_test.T) / gaps
            )
            np.fill_diagonal(gradient, slopes_along)
            loadings = loadings @ vectors
        return error, np.einsum("ij,ij->i", loadings @ gradient, loadings)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SpectrumDesign(ExperimentResult):
    """The best pretraining spectrum that was found. Its `experiment` pretrains on it.

    `to_frame("spectrum")` has a row for each direction.

    Attributes:
        icl_error: Its ICL error.
        icl_stderr: The standard error of that if it was simulated, and otherwise None.
        source: "theory" or "simulation", whichever gave the three errors.
        baseline_error: The error when pretraining matches the test covariance.
        power_law_error: The error of the best power law, in the order of the test's variances.
        power: That law's power.
        spectrum: The variances: by coordinate if the test covariance is diagonal, and otherwise along
            its eigenvectors, largest eigenvalue first.
        converged: Whether the optimiser stopped at a stationary point.
        finite_size: Whether the errors are for the stated d, and not the limit.
        simulated_error: The simulated error of the optimum. Without a simulation it is None, like the next.
        simulated_stderr: Its standard error.
        simulated_baseline_error: The simulated error of matched pretraining.
        simulated_baseline_stderr: Its standard error.
        test_spectrum: The test's variances, in the order of `spectrum`.
        task_cov: The optimum as `task_cov` takes it: a diagonal or a full matrix.
    """

    icl_error: float
    icl_stderr: float | None
    source: str
    baseline_error: float
    power_law_error: float
    power: float
    spectrum: np.ndarray
    converged: bool
    finite_size: bool
    simulated_error: float | None = None
    simulated_stderr: float | None = None
    simulated_baseline_error: float | None = None
    simulated_baseline_stderr: float | None = None
    test_spectrum: np.ndarray = field(repr=False)
    task_cov: np.ndarray = field(repr=False)

    def _shown(self) -> dict[str, Any]:
        hidden = _SIMULATED if self.simulated_error is None else ()
        return {
            name: value
            for name, value in super()._shown().items()
            if name not in hidden
        }

    def _frames(self) -> dict[str, Tidy]:
        return super()._frames() | {
            "spectrum": {"variance": self.spectrum, "test_variance": self.test_spectrum}
        }

    def save(self, path: files.PathLike) -> None:
        """Write a file that `--task-cov file:PATH` reads: `.npy`, or text for any other name."""
        write_array(files.check_writable(Path(path)), self.task_cov)

    def plot(
        self,
        path: files.PathLike | None = None,
        *,
        ax: "Axes | None" = None,
        **look: Unpack[Look],
    ) -> "Figure":
        """Draw the matched, power-law and best spectra, and save them to any `path` (PNG, PDF or SVG)."""
        order = np.argsort(-self.test_spectrum, kind="stable")
        lines = {
            f"matched to the test: {self.baseline_error:.3f}": self.test_spectrum,
            f"best power law, q = {self.power:.2f}: {self.power_law_error:.3f}": _power_law(
                self.test_spectrum, self.power
            ),
            f"best spectrum: {self.icl_error:.3f}": self.spectrum,
        }
        with drawing(path, ax, look, (6.2, 4.2)) as (figure, (axes,)):
            floor = 1e-4 * self.test_spectrum.mean()
            for label, values in lines.items():
                axes.loglog(
                    np.arange(1, len(order) + 1),
                    np.maximum(values[order], floor),
                    ".-",
                    label=label,
                )
            axes.set(
                xlabel="direction, in order of test variance",
                ylabel=f"pretraining variance (floored at {floor:.0e})",
            )
            axes.legend(title="pretraining: ICL error", alignment="left")
        return figure


def _power_law(matched: np.ndarray, power: float) -> np.ndarray:
    values = np.empty(len(matched))
    values[np.argsort(-matched, kind="stable")] = spectra.PowerLaw(power).variances(
        len(matched)
    )
    return values * matched.mean()


def _descend(
    objective: SpectrumObjective, start: np.ndarray
) -> tuple[float, np.ndarray, bool]:
    """L-BFGS over s = trace · x²/|x|², which keeps s on the simplex and lets variances reach 0."""
    from scipy.optimize import minimize

    trace, unit = start.sum(), objective.error(start)

    def value_and_gradient(x: np.ndarray) -> tuple[float, np.ndarray]:
        shares = x * x / (x @ x)
        error, gradient = objective(trace * shares)
        return error / unit, 2 * trace * x / (x @ x) * (
            gradient - gradient @ shares
        ) / unit

    options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-13, "gtol": 1e-9}
    found = minimize(
        value_and_gradient,
        np.sqrt(start / trace),
        jac=True,
        method="L-BFGS-B",
        options=options,
    )
    shares = found.x**2 / (found.x @ found.x)
    stationary = np.linalg.norm(found.jac) * np.linalg.norm(found.x) < 1e-3
    return (
        found.fun * unit,
        trace * np.where(shares > 1e-14, shares, 0),
        bool(stationary),
    )


def _reshaped(
    optimum: np.ndarray, matched: np.ndarray, cost: Callable[[np.ndarray], float]
) -> np.ndarray:
    """The limit's optimum, made steeper or flatter and then mixed with `matched`, as suits the stated d.

    Two numbers are too few for the search to exploit what the correction neglects.
    """

    def bent(power: float) -> np.ndarray:
        values = (optimum / optimum.max()) ** power
        return values * (matched.sum() / values.sum())

    def best(shape: Callable[[float], np.ndarray], grid: np.ndarray) -> np.ndarray:
        values = np.array([cost(shape(x)) for x in grid])
        return shape(refined_minimum(lambda x: cost(shape(x)), grid, values, 0.01))

    steep = best(bent, np.array([0.5, 1, 1.5, 2.5]))
    return best(
        lambda share: steep + share * (matched - steep), np.array([0, 0.1, 0.4, 1])
    )


def _simulated_fields(
    best: Estimate, baseline: Estimate
) -> tuple[dict[str, Any], list[str]]:
    warnings = [*best.warnings, *baseline.of_baseline()]
    if baseline.error - best.error < 2 * np.hypot(
        best.stderr or 0, baseline.stderr or 0
    ):
        warnings.append(
            UNCONFIRMED(
                "simulation does not confirm a gain over matched pretraining, at two standard errors"
            )
        )
    return dict(zip(_SIMULATED, (*best[:2], *baseline[:2]), strict=True)), warnings


def spectrum(
    experiment: Experiment,
    *,
    ridge: float = 0.0,
    finite_size: bool = True,
    verify: bool = False,
    repeats: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> SpectrumDesign:
    """The pretraining task covariance with the lowest ICL error on the experiment's test.

    It is sought among those with the test covariance's eigenvectors and trace. The problem is not convex,
    so exact gradients of the limit are followed from three starts: matched, the best power law, and a
    steeper one. The optimum is then reshaped for the stated d. Where the theory is rough, simulation
    chooses between it, the power law and matched pretraining.

    Args:
        experiment: Its own pretraining `task_cov` only serves as the default for the test's.
        ridge: λ.
        finite_size: Answer for the stated d. Turned off, give the limit d → ∞.
        verify: Simulate the optimum and the baseline, even where the theory is good.
        repeats: For that simulation, which giving them asks for. With `verify` alone they are 20.
        seed: For any simulation.
        progress: Show the progress of any simulation on standard error.

    >>> best = spectrum(Experiment(dim=100, alpha=1, kappa=0.2, task_cov="powerlaw:0.9"), finite_size=False)
    >>> round(best.baseline_error, 3), round(best.power_law_error, 3), round(best.icl_error, 3)
    (0.782, 0.645, 0.62)
    """
    test_cov, estimator = (
        check_experiment(experiment).test.task_cov,
        Estimator(finite_size, seed, progress),
    )
    matched = experiment.replace(task_cov=test_cov, test_task_cov=test_cov)
    problem = problem_of(matched, ridge, estimator.finite_size)
    check_finite_error(problem, estimator.finite_size)
    if problem.test_signal == 0:
        raise InputError(
            "the test covariance is 0, so there is nothing to design: give a --test-task-cov"
        )
    if checks.switch("verify", verify) or repeats is not None:
        asked = {"repeats": _REPEATS if repeats is None else repeats}
        repeats = plan_simulation(matched, ridge=ridge, **asked).options.repeats
    if (
        estimator.finite_size
    ):  # so that the limit has its peak where d(d+1) weights put it
        problem = problem._replace(
            tau=problem.tau * problem.geometry.rank / (problem.geometry.rank + 1)
        )
    objective = SpectrumObjective(matched, problem)

    def pretrained_on(values: np.ndarray) -> Experiment:
        return matched.replace(task_cov=objective.covariance(values))

    def predicted(values: np.ndarray) -> Estimate:
        return estimator.predicted(pretrained_on(values), ridge)

    def best_power(
        cost: Callable[[np.ndarray], float], grid: np.ndarray, tolerance: float
    ) -> float:
        def of_power(power: float) -> float:
            return cost(_power_law(objective.matched, power))

        return refined_minimum(
            of_power, grid, np.array([*map(of_power, grid)]), tolerance
        )

    with single_blas_thread.held():
        power = best_power(objective.error, _POWERS, 1e-7)
        starts = [
            objective.matched,
            *(_power_law(objective.matched, q) for q in (power, max(power, 0) + 1)),
        ]
        _, optimum, converged = min(
            (_descend(objective, x) for x in starts), key=lambda found: found[0]
        )
        if (
            estimator.finite_size
            and not abs(predicted(optimum).correction) < _SMALL_CORRECTION
        ):
            optimum = _reshaped(
                optimum, objective.matched, lambda values: predicted(values).cost
            )
            power = best_power(
                lambda values: predicted(values).cost,
                power + np.linspace(-1, 1, 5),
                0.01,
            )
        candidates = [optimum, _power_law(objective.matched, power), objective.matched]
        estimates = [*map(predicted, candidates)]

    is_settled = any(
        estimator.should_simulate(matched, estimate) for estimate in estimates
    )
    if is_settled:
        estimates = [
            estimator.simulated(pretrained_on(values), ridge, repeats)
            for values in candidates
        ]
    chosen = min(range(3), key=lambda index: estimates[index].cost)
    best, baseline, designed = (
        estimates[chosen].solved(),
        estimates[2],
        pretrained_on(candidates[chosen]),
    )
    simulated: dict[str, Any] = {}
    if is_settled:
        simulated, warnings = _simulated_fields(best, baseline)
    else:
        warnings = [
            *best.warnings,
            *(baseline.of_baseline() if baseline.is_rough else ()),
        ]
        if repeats is not None:
            simulated, doubts = _simulated_fields(
                *(
                    estimator.simulated(each, ridge, repeats)
                    for each in (designed, matched)
                )
            )
            warnings += doubts
    if not converged:
        text = (
            "the optimiser stopped short of a minimum, so a better spectrum may exist"
        )
        warnings.append(NOT_STATIONARY(text))
    return SpectrumDesign(
        icl_error=best.error,
        icl_stderr=best.stderr,
        source="simulation" if is_settled else "theory",
        baseline_error=baseline.error,
        power_law_error=estimates[1].error,
        power=power,
        spectrum=candidates[chosen],
        converged=converged,
        finite_size=estimator.finite_size,
        **simulated,
        test_spectrum=objective.matched,
        task_cov=objective.covariance(candidates[chosen]),
        experiment=designed,
        warnings=tuple(warnings),
    )

"""This module gives the limit's ICL error as a function of the pretraining spectrum.

The task covariance is C = V diag(s) Vᵀ, where V diagonalises the test's task covariance
and s is the spectrum. The formula reads C̃, which is C as the tokens see it, and the
test's counterpart W. See the section "The limit" of the manual's mathematics.
"""

import numpy as np

from iclab._design.gradient import Sensitivity, sensitivity
from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import feature_covariance, task_covariance
from iclab._support import checks
from iclab._support.errors import InputError
from iclab._theory.contexts import ContextNumbers
from iclab._theory.fixed_point import solve_fixed_point
from iclab._theory.geometry import (
    Covariances,
    FeatureRange,
    as_matrix,
    assembled,
    is_diagonal,
    is_penalised,
    unaligned_matrices,
)
from iclab._theory.labels import Labels
from iclab._theory.limit import errors_at
from iclab._theory.pointwise import Pointwise
from iclab._theory.problem import AttentionProblem

MAX_DIM = 20_000
MAX_DENSE_DIM = 1_000
# This limits the entries of the resolvents, where the tokens are not white.
MAX_ENTRIES = 250_000

# Equal eigenvalues are parted by this share of the largest, for divided differences.
_TIE_BREAK = 1e-10
# A central difference takes this relative step, which balances rounding and curvature.
_DIFFERENCE_STEP = 1e-5


class SpectrumObjective:
    """This class gives the error, and its gradient, for any spectrum s.

    There are three cases. If all covariances commute, C̃ is diagonal. If they do not,
    C̃ is the full matrix Lᵀ diag(s) L, and L is called the loadings. If the fit then
    treats all directions alike, the problem is rotated into the eigenvectors of C̃.

    Attributes:
        basis: The eigenvectors V, or None if they are the coordinates.
        matched: The test's own spectrum, in the order of `basis`.
    """

    def __init__(self, experiment: Experiment, problem: AttentionProblem) -> None:
        dim = experiment.dim
        checks.integer("dim, to design a spectrum,", dim, high=MAX_DIM)
        test = task_covariance(experiment.test)
        self.basis: np.ndarray | None = None
        self.matched = test.eigenvalues
        if test.eigenvectors is not None:
            self.basis = test.eigenvectors[:, ::-1]
            self.matched = test.eigenvalues[::-1]

        features = feature_covariance(experiment.train)
        self._prompts = experiment.train
        # With white features, every spectrum of one trace gives labels of one variance.
        self._keeps_signal = features.is_identity
        self._span = FeatureRange(features)
        self._loadings: np.ndarray | None = None
        self._rotates = False
        self._problem = self._in_fixed_basis(experiment, problem)

        entries = self._problem.geometry.entries
        if entries > MAX_ENTRIES:
            raise InputError(
                f"with these features, each step of the search needs resolvents with "
                f"{entries:,} entries, over the limit of {MAX_ENTRIES:,}: lower --dim"
            )

    def covariance(self, spectrum: np.ndarray) -> np.ndarray:
        """Return C as a diagonal if it is one, and otherwise as a matrix."""
        if self.basis is None:
            return spectrum
        return (self.basis * spectrum) @ self.basis.T

    def error(self, spectrum: np.ndarray) -> float:
        """Return the error of a spectrum that has the trace of `matched`."""
        problem, _ = self._problem_at(spectrum)
        return float(errors_at(solve_fixed_point(problem)).icl)

    def __call__(self, spectrum: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the error and its gradient, which holds for changes of equal trace."""
        problem, eigenvectors = self._problem_at(spectrum)
        slopes = None if self._keeps_signal else self._context_slopes(problem)
        found = sensitivity(problem, slopes, in_test_too=self._rotates)
        if self._loadings is None:
            gradient = found.to_tasks[:, 0] * self._span.variances
            return found.icl_error, self._span.padded(gradient)

        loadings = self._loadings
        to_tasks = found.to_tasks
        if eigenvectors is not None:
            to_tasks = self._gradient_with_rotation(problem, eigenvectors, found)
            loadings = loadings @ eigenvectors
        return found.icl_error, np.einsum("ij,ij->i", loadings @ to_tasks, loadings)

    def _in_fixed_basis(
        self, experiment: Experiment, problem: AttentionProblem
    ) -> AttentionProblem:
        """Choose the case, and restate the problem in a basis that s does not move."""
        dim = experiment.dim
        span = self._span
        penalised = is_penalised(experiment, problem.ridge, problem.tau)
        variances = span.acting_variances(penalised)
        if self._keeps_signal and problem.geometry.is_white:
            tasks = test_tasks = self.matched
            test_features = np.ones(dim)
        else:
            matrices = unaligned_matrices(Covariances.of(experiment), span)
            tasks, test_tasks, test_features = matrices

        if tasks.ndim == 2 or not is_diagonal(test_features):
            subject = "dim, to design a spectrum with these features,"
            checks.integer(subject, dim, high=MAX_DENSE_DIM)
            directions = np.eye(dim) if self.basis is None else self.basis.T
            self._loadings = span.restricted(directions) * span.variances**0.5
            self._test_tasks = as_matrix(test_tasks)
            self._rotates = problem.geometry.is_white
            # Only the shape of this placeholder matters, as each spectrum replaces it.
            tasks = np.ones(len(variances)) if self._rotates else as_matrix(tasks)
        elif test_features.ndim == 2:
            test_features = test_features.diagonal()
        geometry = assembled(dim, variances, tasks, test_tasks, test_features)
        return problem._replace(geometry=geometry)

    def _problem_at(
        self, spectrum: np.ndarray
    ) -> tuple[AttentionProblem, np.ndarray | None]:
        """Return a spectrum's problem, and the eigenvectors of any rotation."""
        if self._loadings is None:
            tasks = self._span.scaled(spectrum, 0.5)[:, None]
        else:
            tasks = (self._loadings.T * spectrum) @ self._loadings
        geometry = self._problem.geometry._replace(tasks=tasks)

        eigenvectors = None
        if self._rotates:
            variances, eigenvectors = np.linalg.eigh(tasks)
            parting = _TIE_BREAK * variances[-1] * np.arange(len(variances))
            variances = variances.clip(0) + parting
            test = np.einsum("ij,ij->j", eigenvectors, self._test_tasks @ eigenvectors)
            geometry = geometry._replace(
                tasks=variances[:, None], test_tasks=test[:, None]
            )

        problem = self._problem._replace(geometry=geometry)
        if not self._keeps_signal:
            signal = geometry.algebra.trace(geometry.tasks)
            problem = problem._replace(train=self._context(signal))
        return problem, eigenvectors

    def _context(self, signal: Pointwise) -> ContextNumbers:
        """Return the training context's numbers if x·w had this variance."""
        labels = Labels.of(self._prompts, float(signal))
        return ContextNumbers.of(labels, self._problem.dim)

    def _context_slopes(self, problem: AttentionProblem) -> ContextNumbers:
        """Return how the context's numbers change with tr[C̃], by a difference."""
        signal = problem.geometry.algebra.trace(problem.geometry.tasks)
        above = np.array(self._context(signal * (1 + _DIFFERENCE_STEP)))
        below = np.array(self._context(signal * (1 - _DIFFERENCE_STEP)))
        width = 2 * _DIFFERENCE_STEP * signal if signal else 1.0
        return ContextNumbers(*(above - below) / width)

    def _gradient_with_rotation(
        self, problem: AttentionProblem, eigenvectors: np.ndarray, found: Sensitivity
    ) -> np.ndarray:
        """Return the gradient in the full matrix C̃, written in its own eigenvectors.

        The error holds a term tr[W f(C̃)], which changes as the eigenvectors turn. The
        divided differences of f give that change, which lies off the diagonal.
        """
        assert found.to_test_tasks is not None
        variances = problem.geometry.tasks
        # The identity avoids 0/0 on the diagonal, which is overwritten below.
        gaps = variances - variances.T + np.eye(len(variances))
        differences = found.to_test_tasks - found.to_test_tasks.T
        test_tasks = eigenvectors.T @ self._test_tasks @ eigenvectors
        gradient = test_tasks * differences / gaps
        np.fill_diagonal(gradient, found.to_tasks[:, 0])
        return gradient

"""The ICL error, and its gradient, as a function of pretraining variances along the test's eigenvectors."""

import numpy as np

from iclab._description.experiment import Experiment
from iclab._description.prompts import effective_task_covariance, feature_covariance, task_covariance
from iclab._support import checks
from iclab._theory.gradient import sensitivity
from iclab._theory.problem import Directions, Problem

MAX_DIM = 20_000
MAX_DENSE_DIM = 1_000


class SpectrumObjective:
    """C = V diag(s) Vᵀ, where `basis` V (None for the coordinates) diagonalises the test covariance."""

    def __init__(self, experiment: Experiment, problem: Problem) -> None:
        test, features, dim = (
            task_covariance(experiment.test),
            feature_covariance(experiment.test),
            experiment.dim,
        )
        checks.integer("dim, to design a spectrum,", dim, high=MAX_DIM)
        self._problem = problem
        self.basis = None if test.eigenvectors is None else test.eigenvectors[:, ::-1]
        self.matched = test.eigenvalues if self.basis is None else test.eigenvalues[::-1]
        self._feature_variances, self._factor = features.eigenvalues, None
        if not features.is_identity and (self.basis is not None or features.eigenvectors is not None):
            checks.integer("dim, to design a spectrum with these features,", dim, high=MAX_DENSE_DIM)
            self._factor = features.colour(np.eye(dim) if self.basis is None else self.basis.T).T  # Σ^½ V
            self._effective_test = effective_task_covariance(experiment.test).matrix

    def covariance(self, spectrum: np.ndarray) -> np.ndarray:
        """C as a diagonal if it is one, or else as a matrix."""
        return spectrum if self.basis is None else (self.basis * spectrum) @ self.basis.T

    def _problem_with(self, variances: np.ndarray, test_variances: np.ndarray) -> Problem:
        directions = Directions(variances, np.full(len(variances), 1 / len(variances)), test_variances)
        train = self._problem.train._replace(signal=variances.mean())
        return self._problem._replace(directions=directions, train=train)

    def __call__(self, spectrum: np.ndarray) -> tuple[float, np.ndarray]:
        if self._factor is None:
            scale = self._feature_variances
            found = sensitivity(self._problem_with(scale * spectrum, scale * self.matched))
            return found.icl_error, scale * found.to_variance

        # Σ^½ C Σ^½ turns as s changes. Divided differences give the derivative of tr[C′ f(C)] under that.
        variances, vectors = np.linalg.eigh((self._factor * spectrum) @ self._factor.T)
        test = vectors.T @ self._effective_test @ vectors
        found = sensitivity(self._problem_with(variances.clip(0), test.diagonal()))
        gaps = np.subtract.outer(variances, variances)
        close = np.abs(gaps) < 1e-8 * variances[-1]
        differences = np.subtract.outer(found.to_test_variance, found.to_test_variance)
        gradient = test * np.where(close, found.mixed, differences / np.where(close, 1, gaps))
        np.fill_diagonal(gradient, found.to_variance)
        loadings = vectors.T @ self._factor
        return found.icl_error, np.einsum("ij,ij->j", loadings, gradient @ loadings)

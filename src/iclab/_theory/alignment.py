"""This module measures how the test's tasks lie against those of training.

C and C′ are the two task covariances, each as its own tokens see it: Σ^½CΣ^½. Step 5 of
"The limit" in docs/mathematics.md defines the alignment error, and step 2 defines F.
"""

import math
from dataclasses import dataclass

import numpy as np

from iclab._experiment.covariance import Covariance
from iclab._experiment.experiment import Experiment, ExperimentResult
from iclab._experiment.prompts import effective_task_covariance
from iclab._support.caveats import Caveat
from iclab._theory.answer import converged_answer
from iclab._theory.attention import problem_of
from iclab._theory.fixed_point import Resolvent, solve_fixed_point

UNDEFINED = Caveat(
    "undefined-measure",
    "A measure of alignment is infinite or undefined for these covariances.",
    "Use the other measures.",
)

# A variance or a norm under this share of its natural size is only rounding.
_ROUNDING = 1e-12


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Alignment(ExperimentResult):
    """This class holds four measures of alignment between the covariances C and C′.

    Each covariance is taken as its own tokens see it, which is Σ^½CΣ^½.

    Attributes:
        alignment_error: e_align, the part of the ICL error that depends on alignment.
        resolvent_trace: tr[C′F].
        inverse_trace: tr[C′C⁻¹]. It is infinite if C′ reaches directions that C lacks.
        cka: Tr(HCHC′)/√(Tr(HCHC) Tr(HC′HC′)), where H = I − 11ᵀ/d. It is NaN where that
            is 0/0.
    """

    alignment_error: float
    resolvent_trace: float
    inverse_trace: float
    cka: float


def alignment(experiment: Experiment, *, ridge: float = 0.0) -> Alignment:
    """Return the alignment paper's measures, for any experiment that the theory covers.

    >>> import iclab
    >>> measures = iclab.asymptotics.alignment(iclab.Experiment(task_cov="linear"))
    >>> round(measures.inverse_trace, 9)
    1.0
    """
    resolvent = solve_fixed_point(problem_of(experiment, ridge))
    answer = converged_answer(resolvent, finite_size=False)
    train = effective_task_covariance(experiment.train)
    test = effective_task_covariance(experiment.test)
    inverse_trace = _inverse_trace(train, test)
    cka = _centred_kernel_alignment(train, test)

    warnings = [finding.warning for finding in answer.findings]
    if math.isinf(inverse_trace):
        text = (
            "tr[C′C⁻¹] is infinite: "
            "the test tasks reach directions that pretraining lacks"
        )
        warnings.append(UNDEFINED(text))
    if math.isnan(cka):
        text = "CKA is undefined: a covariance is 0 once it is centred"
        warnings.append(UNDEFINED(text))
    return Alignment(
        alignment_error=float(answer.alignment),
        resolvent_trace=_resolvent_trace(resolvent),
        inverse_trace=inverse_trace,
        cka=cka,
        experiment=experiment,
        warnings=tuple(warnings),
    )


def _resolvent_trace(resolvent: Resolvent) -> float:
    """Return tr[C′F], where each row of F is taken at that row's own ridge."""
    problem = resolvent.penalty.problem
    geometry = problem.geometry
    own_rows = geometry.own_rows(resolvent.matrix)
    trace = geometry.algebra.inner(own_rows, geometry.test_tasks)
    return float(problem.test.linear_share * trace)


def _inverse_trace(train: Covariance, test: Covariance) -> float:
    """Return tr[C′C⁻¹], which is infinite if C′ reaches beyond the range of C."""
    in_range = train.eigenvalues > 0
    test_variances = test.diagonal_in(train)
    if np.any(test_variances[~in_range] > _ROUNDING * test.mean_variance):
        return math.inf
    ratios = test_variances[in_range] / train.eigenvalues[in_range]
    return float(ratios.sum()) / train.dim


def _centred_kernel_alignment(train: Covariance, test: Covariance) -> float:
    """Return the CKA of two covariances, or NaN if centring leaves nothing of one."""
    squared_norms = _centred_product(train, train) * _centred_product(test, test)
    if squared_norms <= _ROUNDING * (train.mean_variance * test.mean_variance) ** 2:
        return math.nan
    return float(_centred_product(train, test) / math.sqrt(squared_norms))


def _centred_product(first: Covariance, second: Covariance) -> float:
    """Return Tr(HAHB), which takes a time in proportion to d for diagonal A and B."""
    first_sums = _row_sums(first)
    second_sums = _row_sums(second)
    uncentred = first.eigenvalues @ second.diagonal_in(first)
    crossed = first_sums @ second_sums / first.dim
    return uncentred - 2 * crossed + first_sums.mean() * second_sums.mean()


def _row_sums(covariance: Covariance) -> np.ndarray:
    if covariance.eigenvectors is None:
        return covariance.values
    return covariance.values.sum(axis=1)

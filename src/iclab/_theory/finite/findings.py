"""This module gives the warnings that go with the errors at the stated d.

"When it warns" in docs/theory.md lists them.
"""

import numpy as np

from iclab._support.caveats import Caveat
from iclab._theory.finite.correction import CorrectedErrors
from iclab._theory.limit_warnings import CHECK, DIVERGES
from iclab._theory.pointwise import Finding, anywhere
from iclab._theory.problem import AttentionProblem

ROUGH = Caveat(
    "rough-correction",
    "In this dimension, the formula may be more than 3% off.",
    "Use `simulate`, or `evaluate` for a baseline.",
)
NO_CORRECTION = Caveat(
    "no-correction",
    "The formula has no solution, or gives an error that no predictor can have.",
    "Simulate those points.",
)

# A formula is rough if what it neglects exceeds this share of the error.
TOLERATED = 0.03

# This table gives the cause of each field of `Neglected`, in a warning's words.
_CAUSES = {
    "leverage": "the prompts differ much in leverage",
    "short_contexts": "a context has so few independent tokens that all may be small",
    "sharing": "each task has barely enough prompts to fit its own weights",
    "few_tasks": "the tasks are few or differ much in length",
    "peak": "n is near the interpolation peak",
    "link": "the link bends, and the tasks differ much in length",
    "features": "the correction is borrowed from a problem with white tokens",
    "stopping": "the correction is borrowed from a converged fit with a ridge",
}


def finite_size_findings(
    problem: AttentionProblem, corrected: CorrectedErrors
) -> list[Finding]:
    """Return the warnings on points that diverge, have no solution, or are rough."""
    findings = []
    if anywhere(corrected.at_peak):
        findings.append(Finding(DIVERGES(_peak_text(problem)), corrected.at_peak))

    is_unsolved = np.isnan(corrected.icl) & np.logical_not(corrected.at_peak)
    if anywhere(is_unsolved):
        text = (
            "the theory has no solution at this d, as its 1/d terms are not small: "
            "use `iclab simulate`, or --no-finite-size for the limit d → ∞"
        )
        findings.append(Finding(NO_CORRECTION(text), is_unsolved))

    is_rough = corrected.doubt > TOLERATED
    if anywhere(is_rough):
        findings.append(Finding(ROUGH(_rough_text(corrected)), is_rough))
    return findings


def _peak_text(problem: AttentionProblem) -> str:
    rank = problem.geometry.rank
    peak = f"d(d+1) = {rank * (rank + 1)}"
    if rank < problem.dim:
        peak += f", where Σ has rank d = {rank},"
    return (
        f"the error diverges within one prompt of n = {peak} without a ridge: "
        "give a --ridge, or another n"
    )


def _rough_text(corrected: CorrectedErrors) -> str:
    """Return the warning on the roughest point, with its largest cause."""
    doubt = corrected.doubt
    roughest = np.argmax(doubt)
    estimates = {}
    for name, shares in corrected.neglected._asdict().items():
        share = np.broadcast_to(shares, doubt.shape).flat[roughest]
        estimates[name] = np.nan_to_num(share, nan=1.0)
    cause = _CAUSES[max(estimates, key=lambda name: estimates[name])]
    size = f"about {doubt.max():.0%}" if doubt.max() < 0.5 else "half or more"
    return (
        f"the finite-size correction may miss {size} of the error, "
        f"mainly because {cause}. {CHECK}"
    )

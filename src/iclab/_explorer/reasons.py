"""This module says, in the page's own words, why a value is doubtful or absent.

The library's warnings name flags, which a user of the page does not have.
"""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import TypedDict

from iclab._explorer.lines import LINES
from iclab._explorer.readings import Reading, ReadingsByLine

# A regression or a descent decomposes the correlations of its context, which takes
# seconds for more examples than this.
LONGEST_CORRELATED_CONTEXT = 512

REASONS = {
    "concentrated-context": (
        "A context is worth only a few independent examples, so the theory comes out "
        "too low. Lengthen the context or weaken the correlation."
    ),
    "few-directions": (
        "The tasks lie in only a few directions, where the theory tends to be too low."
    ),
    "small-pool": (
        "The pool has only a few tasks, too few for the theory. Raise κ or d."
    ),
    "diverges": (
        "The error is infinite: with as many training prompts as weights and no ridge, "
        "the model fits every accident of its training set. Add a ridge, or move τ "
        "away from 1."
    ),
    "near-peak": "Near τ = 1 with little ridge, the true error depends strongly on d.",
    "rough-correction": (
        "At this d the formula may miss {share} of the error{cause}. Simulate to check."
    ),
    "no-correction": (
        "The formula has no solution, as d is too small for these settings. "
        "Simulate instead."
    ),
    "long-memory": (
        "The correlations last longer than the formula follows them, so it is rough."
    ),
    "short-window": (
        "The correlations last longer than the formula follows them, so its limit is "
        "rough."
    ),
    "noisy-simulation": "The simulation's standard error is over 3% of the error.",
    "unsolved": "The theory's equations could not be solved. Simulate instead.",
    "regression-diverges": (
        "The error is infinite: with as many examples as dimensions, least squares "
        "fits the noise exactly."
    ),
    "regression-near-peak": (
        "With about as many examples as there are directions to learn, or few of "
        "either, the true error depends strongly on d."
    ),
    "regression-rough-correction": (
        "With about as many examples as dimensions, a few prompts decide the error, "
        "and the formula is rough."
    ),
    "no-softmax": (
        "Its formula needs linear labels, and isotropic features and training tasks. "
        "As d → ∞ it also needs an independent query."
    ),
    "no-descent": (
        "Its formula needs linear labels, uncorrelated noise and isotropic training "
        "tasks. With uneven features it needs isotropic test tasks, and has no limit "
        "d → ∞."
    ),
    "imprecise": "A few prompts decide this error, so its standard error is over 1%.",
    "rare-prompts": (
        "Much of this error comes from rare prompts, on which the steps overshoot."
    ),
    "overflows": "The error is too large to compute.",
    "few-stretches": (
        "The context is too short, against its correlation, for the limit of softmax."
    ),
    "nonlinear-floor": "There is no formula for it with nonlinear labels.",
    "slow-regression": (
        "The page leaves out correlated contexts of over "
        f"{LONGEST_CORRELATED_CONTEXT} examples, which take seconds each."
    ),
    "solver-not-converged": (
        "The fit did not converge, so the point cannot be trusted. Add a ridge."
    ),
    "search-cut-short": (
        "The search for the best time could not try the longest times. "
        "Compare with converged training."
    ),
    "simulated-at-peak": (
        "On the peak, the errors vary too wildly to have a useful mean. Add a ridge."
    ),
    "heavy-tails": (
        "A few test prompts make up much of the error, so the error bar is unreliable."
    ),
}


class ChartNote(TypedDict):
    """This class holds a reason, and the lines and stretches that it applies to."""

    subject: str
    reason: str


def codes_of(warnings: Iterable[str]) -> list[str]:
    """Return the different codes of a result's warnings."""
    # Each warning is a string that also has a code, which its public type leaves out.
    codes = [warning.code for warning in warnings]  # type: ignore[attr-defined]
    return list(dict.fromkeys(codes))


def cause_of_roughness(warnings: Iterable[str]) -> str:
    """Return the main cause that the library's warning gives for a rough formula."""
    for warning in warnings:
        found = re.search(r"mainly because (.*?)\. ", warning)
        if found:
            return found[1]
    return ""


def reason(code: str, reading: Reading | None = None) -> str:
    """Return the words for a code, with the details of a reading that has it."""
    if code not in REASONS:
        return f"iclab warns here ({code}). Run the command below to read why."
    if reading is None:
        return REASONS[code]
    share = f"up to about {reading.neglected:.0%}"
    if reading.neglected >= 0.5:
        share = "half or more"
    cause = f", mainly because {reading.cause}" if reading.cause else ""
    return REASONS[code].format(share=share, cause=cause)


def notes_for(numbers: list[float], lines: ReadingsByLine) -> list[ChartNote]:
    """Return a note for each reason on some lines, whose axis has these numbers."""
    readings = [reading for line in lines.values() for reading in line]
    codes = [code for reading in readings for code in reading.codes]
    roughest = max(readings, key=lambda reading: reading.neglected, default=None)
    notes = []
    for code in dict.fromkeys(codes):
        subject = _subject(code, numbers, lines)
        notes.append(ChartNote(subject=subject, reason=reason(code, roughest)))
    return notes


def _subject(code: str, numbers: list[float], lines: ReadingsByLine) -> str:
    """Return the words that say which lines have a code, and where."""
    labels_by_place: dict[str, list[str]] = {}
    for key, readings in lines.items():
        marked = [code in reading.codes for reading in readings]
        if any(marked):
            place = stretches(numbers, marked)
            labels_by_place.setdefault(place, []).append(LINES[key].label)
    parts = []
    for place, labels in labels_by_place.items():
        names = " and ".join(labels)
        parts.append(f"{names} ({place})")
    return "; ".join(parts)


def stretches(numbers: list[float], marked: list[bool]) -> str:
    """Return the words that say which numbers along an axis are marked.

    >>> stretches([1, 2, 3, 4, 5], [True, True, False, False, True])
    'from 1 to 2 and at 5'
    """
    if all(marked):
        return "everywhere"
    parts = []
    for is_marked, places in groupby(range(len(marked)), key=marked.__getitem__):
        if not is_marked:
            continue
        run = [numbers[place] for place in places]
        if len(run) == 1:
            parts.append(f"at {run[0]:g}")
        else:
            parts.append(f"from {run[0]:g} to {run[-1]:g}")
    return " and ".join(parts)

"""This module numbers the revisions of the built-in methods.

Raise a kind's revision when its numbers change. Its stored cells then count as
outdated, and its kept fits are scored again. The fits themselves are made again only
when `SIMULATED_FITS`, or the `REVISION` of training, rises.
"""

from functools import cache

REVISIONS = {
    "asymptotic": 2,
    "finite-size": 3,
    "theory": 4,
    "evaluate": 4,
    "simulate": 3,
    "train": 2,
}
SIMULATED_FITS = 1

# This is the kind of a `Method` that a user wrote. It may call any of the others.
USERS_KIND = "own"


def fit_revision(kind: str) -> int:
    """Return the revision of the way in which a kind of method makes its fits."""
    if kind == USERS_KIND:
        return revision(kind)
    if kind == "simulate":
        return SIMULATED_FITS
    if kind == "train":
        from iclab._training.for_sweeps import REVISION  # It is slow to load.

        return REVISION
    return 0


@cache
def revision(kind: str) -> int:
    """Return the current revision of a kind of method."""
    if kind == USERS_KIND:
        return sum(map(revision, REVISIONS))
    return REVISIONS.get(kind, 0) + fit_revision(kind)

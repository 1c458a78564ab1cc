"""Whether the formula's estimate of its own error holds where it is most stressed.

The settings have a link that saturates or a very short context. An argument sets how
many there are. The default takes about a quarter of a minute, and 160 take two minutes.
"""

import sys

import numpy as np
from accuracy import gap
from measure import print_table
from random_settings import stressed_setting

from iclab._theory.finite.findings import TOLERATED

DRAW = 23  # The estimate was settled on other draws.
KINDS = ("A link that saturates", "A short context")
HEADER = [
    "Settings",
    "Count",
    "Rough",
    "Rough, and off by more than estimated",
    "Not rough, and off by over 3%",
]


def counts(gaps):
    """A row of the table. A gap counts as far as it exceeds two standard errors."""
    _, corrected, stderr, warned, neglected = np.abs(gaps).T
    is_rough = warned > 0
    off_by = corrected - 2 * stderr
    return [
        len(gaps),
        is_rough.sum(),
        (off_by > neglected)[is_rough].sum(),
        (off_by > TOLERATED)[~is_rough].sum(),
    ]


def main(count=20):
    gaps = [gap(*stressed_setting(DRAW, index), 0.01) for index in range(count)]
    rows = [[kind, *counts(gaps[first::2])] for first, kind in enumerate(KINDS)]
    print_table("The estimate against simulation", HEADER, rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

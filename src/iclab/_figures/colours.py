"""This module gives each colour one meaning, which holds in every figure.

Blue, orange and green stand for the kinds of prompt. Each model has a hue of its own,
and its variants have shades of that hue: a darker shade means a larger value of the
setting that varies. Whatever is drawn for comparison, such as a baseline, is black or
grey, and those lines differ in their dashes.
"""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from iclab._support.plotting import COLOURS

_Name = TypeVar("_Name")

PROMPT_COLOURS = {
    "independent": COLOURS[0],
    "correlated": COLOURS[1],
    "effective": COLOURS[2],
}

# There are more models than Okabe and Ito have colours. So models that share a figure
# also differ in their markers, for colour-blind readers.
REDUCED = "#4B3BA8"
MODEL_COLOURS = {
    "simulate": REDUCED,
    "linear": COLOURS[4],
    "softmax": COLOURS[3],
    "softmax-mlp": "#882255",
    "gpt": COLOURS[5],
    "delta": "#999933",
    "mesa": "#8C510A",
    "table": "#9B30C8",
    "diagonal": "#11777F",
}
# This marks a model that was trained on a mixture, beside the same model that was not.
MIXTURE = "#B2182B"

# Black is for the best predictor of the prompts that are drawn, and grey for the rest.
BEST = "black"
BASELINE = "0.5"

# Shades run between these brightnesses, where white has 1. A paler line would be hard
# to see, and a darker one would look like `BEST`.
_PALEST = 0.7
_DARKEST = 0.2
# Red, green and blue count for these shares of the brightness, by ITU-R BT.601.
_BRIGHTNESS = np.array([0.299, 0.587, 0.114])


def shades(colour: str, names: Iterable[_Name]) -> dict[_Name, str]:
    """Return a shade of the colour for each name, from light to dark.

    >>> shades("#808080", ["small", "large"])
    {'small': '#b2b2b2', 'large': '#333333'}
    """
    from matplotlib.colors import to_hex, to_rgb

    ordered = list(names)
    pure = np.array(to_rgb(colour))
    own = pure @ _BRIGHTNESS
    brightnesses = np.linspace(_PALEST, _DARKEST, len(ordered))
    found = {}
    for name, brightness in zip(ordered, brightnesses, strict=True):
        # The colour is mixed with white or with black.
        added = 1.0 if brightness > own else 0.0
        share = (brightness - own) / (added - own)
        red, green, blue = pure + share * (added - pure)
        found[name] = to_hex((red, green, blue))
    return found

"""These functions give whole curves, the risk of given weights, and task alignment."""

from iclab._theory.alignment import Alignment, alignment
from iclab._theory.curves import Curve, curve
from iclab._theory.lemmas import lemma1, lemma2

__all__ = ["Alignment", "Curve", "alignment", "curve", "lemma1", "lemma2"]

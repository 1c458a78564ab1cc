"""This module picks a few ridges for the resolvent, in place of one for each row.

Row i of the weights G has its own ridge λ̃/s_i, where s_i is an eigenvalue of Σ. Its
resolvent is analytic in log s_i within π of the real axis. So Chebyshev interpolation
between a few *levels* of the ridge converges geometrically, and the count of levels
grows with log(max s/min s), not with d. See "How it is computed, and what it costs" in
docs/mathematics.md.
"""

import math
from typing import NamedTuple

import numpy as np

_INTERPOLATION_ERROR = 1e-10
# A panel spans at most this much of log s. Narrow panels keep the error small against
# each row's own size.
_PANEL_WIDTH = 4.0
# This stands for a gap of 0 between a row and a node, which then gets all the weight.
_TINY_GAP = 1e-100


class Panel(NamedTuple):
    """This class holds the rows of one stretch of log s, and its nodes in log s."""

    rows: np.ndarray
    nodes: np.ndarray


class Levels(NamedTuple):
    """This class says how each row of a resolvent is made from the levels.

    Row i is the sum over m of `weights[m, i]` times that row of the resolvent whose
    ridge is λ̃ times `scales[m]`.
    """

    scales: np.ndarray
    weights: np.ndarray


def panels_for(variances: np.ndarray) -> list[Panel]:
    """Return panels of equal width that cover the logarithms of the variances."""
    logs = np.log(variances)
    count = max(1, math.ceil(np.ptp(logs) / _PANEL_WIDTH))
    edges = np.linspace(logs.min(), logs.max(), count + 1)
    panel_of_row = np.searchsorted(edges[1:-1], logs)
    panels = []
    for panel in np.unique(panel_of_row):
        rows = np.flatnonzero(panel_of_row == panel)
        panels.append(Panel(rows, _nodes_for(logs[rows])))
    return panels


def _nodes_for(logs: np.ndarray) -> np.ndarray:
    """Return Chebyshev's nodes for these values, or the values if they are no more."""
    distinct = np.unique(logs)
    if len(distinct) == 1:
        return distinct
    middle = (distinct[-1] + distinct[0]) / 2
    half_width = (distinct[-1] - distinct[0]) / 2
    decay_per_node = math.asinh(math.pi / half_width)
    needed = math.ceil(-math.log(_INTERPOLATION_ERROR) / decay_per_node)
    if needed >= len(distinct):
        return distinct
    return middle + half_width * np.cos(_chebyshev_angles(needed))


def _chebyshev_angles(count: int) -> np.ndarray:
    return np.pi * (np.arange(count) + 0.5) / count


def levels_for(variances: np.ndarray, panels: list[Panel]) -> Levels:
    """Return the levels at the panels' nodes, with their weights in each row."""
    logs = np.log(variances)
    scales = []
    weights = []
    for rows, nodes in panels:
        block = np.zeros((len(nodes), len(logs)))
        block[:, rows] = _interpolation_weights(logs[rows], nodes)
        scales.append(np.exp(-nodes))
        weights.append(block)
    return Levels(np.concatenate(scales), np.concatenate(weights))


def _interpolation_weights(logs: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return the weight of each node, down the rows, at each value, along them."""
    gaps = logs - nodes[:, None]
    on_node = gaps == 0
    if on_node.any(axis=0).all():
        return on_node
    # This is the barycentric formula for Chebyshev's nodes.
    signs = (-1) ** np.arange(len(nodes))
    node_weights = signs * np.sin(_chebyshev_angles(len(nodes)))
    terms = node_weights[:, None] / np.where(on_node, _TINY_GAP, gaps)
    return terms / terms.sum(axis=0)

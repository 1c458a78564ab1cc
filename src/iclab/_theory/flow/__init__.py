"""This package gives the errors of linear attention at any time during its training.

Training is gradient flow from Γ = 0. Its weights at a time t are a weighted sum of
converged fits with complex ridges, so its error is a double sum over pairs of them. See
"The error during training" in docs/mathematics.md, and read the modules in this order:

    contour.py    chooses the ridges and their weights,
    resolvents.py solves the fixed point at each ridge,
    pairs.py      sums the errors over all pairs of ridges, and
    answer.py     carries the limit over to the stated d.
"""

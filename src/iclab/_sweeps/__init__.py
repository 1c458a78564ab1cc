"""This package runs methods over a grid of experiments, and keeps the results.

A sweep has four stages:

1. Each thing that the user lists as a method becomes a `SweptMethod` (`methods/`).
2. `grid.py` crosses the methods with the varied settings. Each crossing is a `Cell`.
3. `runner.py` gets an `Outcome` for each cell, from the folder or by computing it.
4. `table.py` turns each outcome into a row, which can be printed, exported or drawn.
"""

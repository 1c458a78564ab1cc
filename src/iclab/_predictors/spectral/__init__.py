"""This package samples the spectral measure, which decides the error of any descent.

It follows the section "Depth" of docs/mathematics.md. Start at `measure.py`, which
defines the measure, and then read `sampling.py`.
"""

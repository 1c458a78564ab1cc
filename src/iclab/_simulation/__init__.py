"""This package fits reduced linear attention at finite size, and finds its error.

Start at `simulate.py`. docs/simulator.md describes the methods.
"""

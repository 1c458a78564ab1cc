"""Reduced linear attention at finite size: sample, solve, and score exactly."""

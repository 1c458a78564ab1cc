"""Inverse questions, answered with the asymptotic theory."""

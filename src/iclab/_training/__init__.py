"""Attention networks and their training. Only `network` and `engine` import JAX."""

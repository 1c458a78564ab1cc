"""Plumbing that knows nothing of in-context regression."""

"""This package holds plumbing that knows nothing of in-context regression."""

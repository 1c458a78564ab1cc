"""A regular package, so that `benchmarks/series.py` does not shadow it."""

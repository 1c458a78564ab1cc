"""A package, so that `training` names this folder and not `benchmarks/training.py`."""

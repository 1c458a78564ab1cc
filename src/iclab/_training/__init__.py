"""This package trains networks, stores them, and predicts with them.

To follow a run, start at `train.py`. It plans the run (`planning`, `plan`), trains each
seed (`loop`, `batches`, `stepping`) and scores the result (`testing`, `result`). A
model is one of the `architectures` with its weights (`trained`, `predicting`).

Planning a run and reading a saved one need no JAX. So the modules that import it at
their top are imported only where they are used.
"""

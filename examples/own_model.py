"""This example compares a predictor of your own with trained softmax attention.

It prints both errors beside the Bayes floor, as the test's tasks shift.
"""

import numpy as np

import iclab


def gradient_descent(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> np.ndarray:
    """Take two steps on each context's squared error, and predict the query's label.

    Any function with this signature is a predictor.
    """
    batch, length, dim = x.shape
    w = np.zeros((batch, dim))
    for _ in range(2):
        residuals = y - np.einsum("bld,bd->bl", x, w)
        w += 0.5 * dim / length * np.einsum("bld,bl->bd", x, residuals)
    return np.vecdot(x_query, w)


experiment = iclab.Experiment(
    dim=6, context_length=24, n_prompts=4000, task_cov="powerlaw:2"
)
run = iclab.train(experiment, "softmax", steps=2000, learning_rate=0.01, seeds=1)
softmax = run.models[0]

print("test tasks   own model  softmax  Bayes floor  own − softmax")
# These test tasks lie ever further from the training tasks.
for task_cov in ("powerlaw:2", "isotropic", "spike:6"):
    shifted = experiment.replace(test_task_cov=task_cov)
    paired = iclab.evaluate(shifted, gradient_descent, versus=softmax)
    floor = iclab.evaluate(shifted, "bayes-ridge")
    print(
        f"{task_cov:<12} {paired.icl_error:9.3f} {paired.versus_error:8.3f}"
        f" {floor.icl_error:12.3f}"
        f"  {paired.difference:+.3f} ± {paired.difference_stderr:.3f}"
    )

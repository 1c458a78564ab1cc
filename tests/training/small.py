"""All tests of training use one small shape, so each network is compiled once."""

import jax
import numpy as np

import iclab

EXPERIMENT = iclab.Experiment(dim=3, context_length=12, n_prompts=512)
OPTIONS = {"steps": 200, "learning_rate": 0.01, "seeds": 2, "test_prompts": 300}
QUICK = {"xla_backend_optimization_level": 0}  # to compile
if jax.__version_info__ < (0, 11):
    QUICK["xla_cpu_use_fusion_emitters"] = False
FLAGS = (
    "--dim 3 --context-length 12 --n-prompts 512 --model linear "
    "--steps 200 --learning-rate 0.01 --seeds 2 --test-prompts 300"
)


def train(model="linear", experiment=EXPERIMENT, **options):
    return iclab.train(experiment, model, **OPTIONS | options)


def assert_same_training(first, second):
    """Bit for bit, the same curves and the same chosen weights."""
    np.testing.assert_array_equal(first.training_losses, second.training_losses)
    np.testing.assert_array_equal(first.validation_errors, second.validation_errors)
    for one, other in zip(first.models, second.models, strict=True):
        np.testing.assert_equal(one.weights, other.weights)


def codes(result):
    return result.to_dict()["warning_codes"]

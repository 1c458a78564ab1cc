"""This benchmark times training at the paper's settings.

It compares a step with one that computes every row, and times whole runs. The run of
four layers is cut to a twentieth of its steps, unless `--full` is given.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from measure import print_table, run_command

import iclab
from iclab._training.devices import to_device
from iclab._training.inputs import gather
from iclab._training.plan import RunPlan
from iclab._training.planning import plan_run
from iclab._training.state import OptimizerState
from iclab._training.stepping import take_steps

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "training"))
import literal

EXPERIMENT = iclab.Experiment(dim=32, context_length=128, n_prompts=4096, n_tasks=320)
SEEDS = 5
ROUNDS = 7
# Each case is a model, its layers, the target ratio, and the steps in one timing of the
# loop over all rows and of iclab's.
CASES = [
    ("linear", 1, 80, 20, 250),
    ("softmax", 1, 40, 10, 250),
    ("softmax-mlp", 1, 40, 10, 250),
    ("softmax-mlp", 4, 6, 3, 8),
]

# A loop takes a step for each batch of indices, and returns the losses.
Loop = Callable[[np.ndarray], np.ndarray]


def all_rows_loop(plan: RunPlan, prompts: iclab.Prompts, start: np.ndarray) -> Loop:
    """Return the literal network's compiled loop, with the same optimizer."""
    architecture = plan.architecture
    options = plan.options
    adamw = optax.adamw(options.learning_rate, weight_decay=options.weight_decay)

    def loss(weights: Any, tokens: Any, labels: Any) -> Any:
        return jnp.square(
            literal.predict(architecture.stack, weights, tokens) - labels
        ).mean()

    @jax.jit
    def steps(weights: Any, tokens: Any, labels: Any, batches: Any) -> Any:
        def step(state: Any, batch: Any) -> Any:
            weights, moments, average = state
            value, gradient = jax.value_and_grad(loss)(
                weights, tokens[batch], labels[batch]
            )
            change, moments = adamw.update(gradient, moments, weights)
            weights = optax.apply_updates(weights, change)
            average = optax.incremental_update(weights, average, 1 / plan.averaging)
            return (weights, moments, average), value

        return jax.lax.scan(step, (weights, adamw.init(weights), weights), batches)

    held = jax.device_put(
        (architecture.named(start), literal.tokens(*prompts[:3]), prompts.y_query)
    )
    return lambda batches: jax.device_get(steps(*held, batches))[1]


def iclab_loop(plan: RunPlan, prompts: iclab.Prompts, start: np.ndarray) -> Loop:
    """Return the loop that training uses."""
    data = to_device(gather(plan.architecture, [prompts], *prompts.y.shape))
    state = OptimizerState.at_start(start)

    def losses(batches: np.ndarray) -> np.ndarray:
        _, padded = take_steps(plan, state, data, batches, done=0)
        return np.asarray(padded)[: len(batches)]

    return losses


def step_seconds(model: str, layers: int, counts: list[int]) -> list[float]:
    """Return the seconds of a step over all rows, and of iclab's.

    They are the medians of timings that are taken in turn, after compilation.
    """
    plan = plan_run(EXPERIMENT, model, {"layers": layers, "warm_up": 0})
    prompts = iclab.sample_prompts(
        EXPERIMENT.train, EXPERIMENT.n_prompts, dtype=np.float32
    )
    rng = np.random.default_rng(0)
    start = plan.architecture.initial_weights(rng)
    shape = (max(counts), plan.options.batch_size)
    batches = rng.integers(EXPERIMENT.n_prompts, size=shape)
    loops = [make(plan, prompts, start) for make in (all_rows_loop, iclab_loop)]
    slow, fast = (
        loop(batches[:count]) for loop, count in zip(loops, counts, strict=True)
    )
    # The two must do the same work.
    np.testing.assert_allclose(fast[: len(slow)], slow, rtol=1e-3)

    timings: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for loop, count, seconds in zip(loops, counts, timings, strict=True):
            began = time.perf_counter()
            loop(batches[:count])
            seconds.append((time.perf_counter() - began) / count)
    return [statistics.median(seconds) for seconds in timings]


def main() -> None:
    steps = 10_000 if "--full" in sys.argv else 500
    models = [
        "linear",
        "softmax",
        "softmax-mlp",
        f"softmax-mlp --layers 4 --steps {steps}",
    ]
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    runs = {
        model: run_command(f"train --model {model} --seeds {SEEDS}") for model in models
    }
    print_table(
        f"Training: whole runs of {SEEDS} seeds and 10,000 steps, with start-up, "
        "data, compiling and scoring",
        ["Model", "Seconds a seed (aim 5 for one layer)", "Peak GB (under 2)"],
        [
            [model, f"{seconds / SEEDS:.1f}", f"{peak:.2f}"]
            for model, (seconds, peak) in runs.items()
        ],
    )
    rows = []
    for model, layers, target, *counts in CASES:
        slow, fast = step_seconds(model, layers, counts)
        rows.append(
            [
                model,
                layers,
                f"{1e3 * slow:.3g}",
                f"{1e3 * fast:.3g}",
                f"{slow / fast:.1f}×",
                f"{target}×",
            ]
        )
    print_table(
        "Training: one compiled step at d = 32, ℓ = 128, batch 64",
        ["Model", "Layers", "All rows, ms", "iclab, ms", "Ratio", "Target"],
        rows,
    )


if __name__ == "__main__":
    main()

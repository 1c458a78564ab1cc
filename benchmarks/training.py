"""Training at the paper's settings: a step against one that computes every row, and whole runs.

The run of four layers is cut to a twentieth of its steps, unless `--full` is given.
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
from iclab._training import engine
from iclab._training.architectures import Architecture
from iclab._training.checkpoint import OptimizerState
from iclab._training.plan import MAX_STRETCH, architecture_of

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "training"))
import literal

EXPERIMENT = iclab.Experiment(dim=32, context_length=128, n_prompts=4096, n_tasks=320)
BATCH_SIZE, RATE, DECAY, FORGETTING, SEEDS = 64, 1e-3, 1e-4, 1e-3, 5
ROUNDS = 7
# model, layers, target ratio, and the steps in one timing of the all-rows and of iclab's loop
CASES = [
    ("linear", 1, 80, 20, 250),
    ("softmax", 1, 40, 10, 250),
    ("softmax-mlp", 1, 40, 10, 250),
    ("softmax-mlp", 4, 6, 3, 8),
]

Loop = Callable[
    [np.ndarray], np.ndarray
]  # takes a step for each batch of indices, and returns the losses


def all_rows_loop(
    architecture: Architecture, prompts: iclab.Prompts, start: np.ndarray
) -> Loop:
    """The literal network, with the same optimiser and average, in one compiled loop."""
    adamw = optax.adamw(RATE, weight_decay=DECAY)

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
            return (
                weights,
                moments,
                optax.incremental_update(weights, average, FORGETTING),
            ), value

        return jax.lax.scan(step, (weights, adamw.init(weights), weights), batches)

    held = jax.device_put(
        (architecture.named(start), literal.tokens(*prompts[:3]), prompts.y_query)
    )
    return lambda batches: jax.device_get(steps(*held, batches))[1]


def iclab_loop(
    architecture: Architecture, prompts: iclab.Prompts, start: np.ndarray
) -> Loop:
    data = engine.to_device(engine.gather(architecture, [prompts], *prompts.y.shape))
    state = OptimizerState(start, np.zeros_like(start), np.zeros_like(start), start)
    options: dict[str, Any] = {
        "done": 0,
        "decay": DECAY,
        "forgetting": FORGETTING,
        "capacity": MAX_STRETCH,
    }

    def losses(batches: np.ndarray) -> np.ndarray:
        rates = np.full(len(batches), RATE)
        return np.asarray(
            engine.take_steps(
                architecture, "adamw", state, data, batches, rates, **options
            )[1]
        )[: len(batches)]

    return losses


def step_seconds(model: str, layers: int, counts: list[int]) -> list[float]:
    """Of the all-rows step and of iclab's: the medians of timings taken in turn, after compilation."""
    architecture = architecture_of(
        EXPERIMENT.dim, EXPERIMENT.context_length, model, {"layers": layers}
    )
    prompts = iclab.sample_prompts(
        EXPERIMENT.train, EXPERIMENT.n_prompts, dtype=np.float32
    )
    rng = np.random.default_rng(0)
    start = architecture.initial_weights(rng)
    batches = rng.integers(EXPERIMENT.n_prompts, size=(max(counts), BATCH_SIZE))
    loops = [make(architecture, prompts, start) for make in (all_rows_loop, iclab_loop)]
    slow, fast = (
        loop(batches[:count]) for loop, count in zip(loops, counts, strict=True)
    )
    np.testing.assert_allclose(
        fast[: len(slow)], slow, rtol=1e-3
    )  # the two do the same work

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
        f"Training: whole runs of {SEEDS} seeds and 10,000 steps, with start-up, data, compiling and scoring",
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

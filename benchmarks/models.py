"""This benchmark times a step of every named model against the machine's matrix rate.

The times are CPU seconds, so they hold on a busy machine too. For the rate of one core,
run it under `taskset -c 0`. `--full` also times a whole run of each model.

The count for `linear` includes each prompt's Gram matrix, which training forms only
once, so its share can exceed the whole.
"""

import sys
import time

import jax
import numpy as np
from measure import print_table

import iclab
from iclab._training.batches import batches_of
from iclab._training.costs import step_flops
from iclab._training.planning import plan_run
from iclab._training.state import OptimizerState
from iclab._training.stepping import take_steps

# Each case is a model, its dimension and length, and the steps in one timing.
CASES = [
    ("linear", 32, 128, 250),
    ("softmax", 32, 128, 100),
    ("softmax-mlp", 32, 128, 100),
    ("gpt", 5, 10, 4),
    ("gpt", 20, 40, 2),
    ("gated", 4, 32, 2),
    ("delta", 4, 32, 2),
    ("mesa", 20, 40, 2),
    ("table", 10, 24, 6),
    ("diagonal", 10, 20, 20),
]
TIMINGS = 7
MATRIX_SIDE = 1024


def cpu_seconds(function):
    """Return the CPU time of one call, over all threads."""
    began = time.process_time()
    function()
    return time.process_time() - began


def float32_rate():
    """Return the operations for each CPU second of a large product."""
    matrix = jax.numpy.ones((MATRIX_SIDE, MATRIX_SIDE))
    product = jax.jit(lambda matrix: matrix @ matrix)
    times = [
        cpu_seconds(lambda: product(matrix).block_until_ready()) for _ in range(TIMINGS)
    ]
    return 2 * MATRIX_SIDE**3 / min(times)


def step_seconds(plan, steps):
    """Return the time of a compiled step, and that of drawing its prompts."""
    start = plan.architecture.initial_weights(np.random.default_rng(0))
    state = OptimizerState.at_start(start)
    batches = batches_of(plan, 0, plan.stage_after(0), 0)
    data, indices = batches.take(steps)

    def take():
        jax.block_until_ready(take_steps(plan, state, data, indices, 0))

    stepping = min(cpu_seconds(take) for _ in range(TIMINGS))
    drawing = cpu_seconds(lambda: batches.take(plan.capacity))
    return stepping / steps, drawing / plan.capacity


def row_of(model, dim, length, steps, full):
    """Return one case's row of the table."""
    experiment = iclab.Experiment(dim=dim, context_length=length)
    plan = plan_run(experiment, model, {})
    options = plan.options
    seconds, drawing = step_seconds(plan, steps)
    flops = step_flops(
        plan.architecture, plan.loss, options.batch_size, length, plan.queries(length)
    )
    row = [model, f"{dim}, {length}", f"{1e3 * seconds:.3g}", f"{1e3 * drawing:.2f}"]
    row.append(f"{flops / (seconds * float32_rate()):.0%}")
    if full:
        whole = cpu_seconds(lambda: iclab.train(experiment, model, seeds=1))
        row.append(f"{whole:.1f} s, {whole / (options.steps * seconds):.2f}×")
    return row


def main():
    full = "--full" in sys.argv
    header = ["Model", "d, ℓ", "Step, ms", "Drawing, ms", "Share of the matrix rate"]
    if full:
        header.append("A whole seed, and its ratio to the steps alone")
    print_table(
        "Every model at its defaults, where float32 products run at "
        f"{float32_rate() / 1e9:.0f} GFLOP a CPU second. The share counts the passes "
        "forward and back, and not the optimizer",
        header,
        [row_of(*case, full) for case in CASES],
    )


if __name__ == "__main__":
    main()

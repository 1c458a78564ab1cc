"""This benchmark times the causal models.

It compares a step with its matrix products, and finds the time to reach an error and
the growth with the context. `--full` also checks the errors that the defaults reach,
and counts the steps of Adam at Garg's rate.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time

import jax
import numpy as np
from measure import best_seconds, print_table, run_command

import iclab
from iclab._training.batches import batches_of
from iclab._training.planning import plan_run
from iclab._training.state import OptimizerState
from iclab._training.stepping import take_steps
from iclab._training.validation import Validation

LINEAR = iclab.Experiment(dim=5, context_length=10, noise_var=0)
DRIFT = iclab.Experiment(dim=4, context_length=32, task_drift="exponential:8")
TARGET = 0.075
GARG_RATE = 1e-4
# Garg's own code, whose x and y are separate tokens, takes so many steps to the target.
REFERENCE_STEPS = 40_000
PLAIN_STEPS = {
    "learning_rate": GARG_RATE,
    "schedule": "constant",
    "warm_up": 0,
    "weight_decay": 0,
    "averaging": 1,
    "steps": 10**7,
}


class Stepper:
    """This takes one seed's steps at a constant rate, without checkpoints."""

    def __init__(self, experiment, model, **options):
        self.plan = plan_run(experiment, model, PLAIN_STEPS | options)
        start = self.plan.architecture.initial_weights(np.random.default_rng(0))
        self.state = OptimizerState.at_start(start)
        self.done = 0
        self.batches = batches_of(self.plan, 0, self.plan.stage_after(0), 0)

    def step(self, data, indices):
        self.state, _ = take_steps(self.plan, self.state, data, indices, self.done)
        np.asarray(self.state.weights)  # This waits for the steps.
        self.done += len(indices)

    def seconds(self, steps):
        """Return the seconds of one step, and the cores that it keeps busy."""
        drawn = self.batches.take(steps)
        self.step(*drawn)
        wall = time.perf_counter()
        cpu = time.process_time()
        best = best_seconds(lambda: self.step(*drawn), 5)
        return best / steps, (time.process_time() - cpu) / (time.perf_counter() - wall)


def operations(plan):
    """Count the operations in a gpt step's matrix products.

    They are those of the forward pass, twice as many on the way back, and Muon's.
    """
    architecture = plan.architecture
    length = plan.experiment.context_length
    width = architecture.width
    layers = architecture.stack.layers
    tokens = 2 * length + 1
    rows = (layers - 1) * tokens + length + 1  # The last layer updates only queries.
    forward = rows * (10 * width**2 + 2 * length * width)
    forward += layers * tokens * 2 * width**2
    products = 3 * plan.options.batch_size * forward
    if plan.options.optimizer == "muon":
        for name in architecture.hidden_matrices():
            short, long = sorted(architecture.shapes[name])
            products += 5 * (2 * short**2 * long + short**3)
    return 2 * products


def float32_rate():
    """Return the operations a second of a large product."""
    matrix = jax.numpy.ones((1024, 1024))
    product = jax.jit(lambda matrix: matrix @ matrix)
    return 2 * 1024**3 / best_seconds(lambda: product(matrix).block_until_ready(), 20)


def count_adam_steps():
    """Return the steps that Adam takes to the target, at Garg's rate."""
    stepper = Stepper(LINEAR, "gpt", optimizer="adamw")
    validation = Validation(stepper.plan, 0)
    while validation.errors(stepper.state.weights)["fresh"] > TARGET:
        for _ in range(5):
            stepper.step(*stepper.batches.take(100))
    return stepper.done


def shortest_commands():
    """Print the time of a run of one step, beside that of starting JAX alone."""
    start_jax = [sys.executable, "-c", "import jax; jax.devices()"]
    least = best_seconds(lambda: subprocess.run(start_jax, check=True))
    rows = []
    for model in ("gpt", "table"):
        line = f"train --model {model} --dim 5 --context-length 10 --steps 1"
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"] = folder
            times = [run_command(line)[0] for _ in ("first", "repeated")]
        rows.append([model, *(f"{each:.1f} s, {each / least:.1f}×" for each in times)])
    print_table(
        f"A command of one step, and its ratio to the {least:.1f} s that JAX takes to "
        "start",
        ["Model", "First time", "With its programs cached"],
        rows,
    )


def one_step():
    """Print the cost of a step, and return its seconds with each optimizer."""
    rate = float32_rate()
    seconds = {}
    rows = []
    for name in ("muon", "adamw"):
        stepper = Stepper(LINEAR, "gpt", optimizer=name)
        seconds[name], cores = stepper.seconds(10)
        drawing = best_seconds(lambda batches=stepper.batches: batches.take(48)) / 48
        share = operations(stepper.plan) / (seconds[name] * rate)
        row = [name, f"{1e3 * seconds[name]:.1f}", f"{share:.0%}", f"{cores:.1f}"]
        rows.append([*row, f"{drawing / seconds[name]:.1%}"])
    header = ["Optimizer", "ms", "Share of that rate (aim 50%)", "Cores busy"]
    print_table(
        "Causal models: a gpt step at d = 5, ℓ = 10, where float32 products run at "
        f"{rate / 1e9:.0f} GFLOP/s",
        [*header, "Drawing (under 20%)"],
        rows,
    )
    return seconds


def time_to_target(seconds, full):
    """Print the time to the target error, beside that of Adam at Garg's rate."""
    for steps in itertools.count(300, 100):
        error = iclab.train(LINEAR, "gpt", steps=steps).icl_error
        if error <= TARGET:
            break
    ours = steps * seconds["muon"]
    rivals = {"Garg's own (not counted here)": REFERENCE_STEPS}
    if full:
        rivals["This model"] = count_adam_steps()
    rows = []
    for name, count in rivals.items():
        theirs = count * seconds["adamw"]
        rows.append([name, count, f"{theirs:.0f}", f"{theirs / ours:.0f}×"])
    print_table(
        f"Causal models: gpt has {error:.3f} after {steps} steps, {ours:.1f} s. "
        f"Adam at 1e-4, to {TARGET}",
        ["Model", "Steps", "Seconds at this model's step", "Ratio (aim 40×)"],
        rows,
    )


def growth_with_context():
    """Print how a step of each recurrent model grows with the context."""

    def seconds(model, length):
        experiment = DRIFT.replace(context_length=length)
        return Stepper(experiment, model, batch_size=4, layers=1).seconds(1)[0]

    rows = []
    for model in ("gated", "delta"):
        short = seconds(model, 256)
        long = seconds(model, 2048)
        times = [f"{1e3 * short:.1f}", f"{1e3 * long:.1f}"]
        rows.append([model, *times, f"{long / short:.1f}×"])
    print_table(
        "Causal models: a step of one layer and 4 prompts",
        ["Model", "ℓ = 256, ms", "ℓ = 2,048, ms", "Ratio (linear: 8×)"],
        rows,
    )


def default_errors():
    """Print the errors that the defaults reach."""
    cases = [("gpt", LINEAR, 0.02), ("delta", DRIFT, 0.6), ("gated", DRIFT, "")]
    rows = [
        [model, f"{iclab.train(experiment, model).icl_error:.3f}", aim]
        for model, experiment, aim in cases
    ]
    title = "Causal models: 2,000 steps at the defaults"
    print_table(title, ["Model", "Error", "At most"], rows)


def main():
    full = "--full" in sys.argv
    shortest_commands()
    time_to_target(one_step(), full)
    growth_with_context()
    if full:
        default_errors()


if __name__ == "__main__":
    main()

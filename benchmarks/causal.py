"""The causal models: a step against its matrix products, the time to an error, and growth with the context.

`--full` also checks the errors that the defaults reach, and counts the steps of Adam at Garg's rate.
"""

import os
import sys
import tempfile
import time

import jax
import numpy as np
from measure import best_seconds, print_table, run_command

import iclab
from iclab._training import engine
from iclab._training.checkpoint import OptimizerState
from iclab._training.loop import Batches, Validation
from iclab._training.plan import plan_run

LINEAR = iclab.Experiment(dim=5, context_length=10, noise_var=0)
DRIFT = iclab.Experiment(dim=4, context_length=32, task_drift="exponential:8")
TARGET, GARG_RATE = 0.075, 1e-4
REFERENCE_STEPS = 40_000  # to the target at that rate, in Garg's own code, whose x and y are separate tokens


class Stepper:
    """One seed's steps at a constant rate, without checkpoints."""

    def __init__(self, experiment, model, **options):
        self.plan = plan = plan_run(experiment, model, options)
        start = plan.architecture.initial_weights(np.random.default_rng(0))
        self.state, self.done = OptimizerState(start, 0 * start, 0 * start, start), 0
        self.batches = Batches(plan, 0, plan.stage_after(0), 0)

    def step(self, data, indices):
        plan, rates = self.plan, np.full(len(indices), GARG_RATE)
        fixed = {
            "done": self.done,
            "decay": 0,
            "forgetting": 1,
            "capacity": plan.capacity,
        }
        self.state, _ = engine.take_steps(
            plan.architecture,
            plan.options.optimizer,
            self.state,
            data,
            indices,
            rates,
            **fixed,
        )
        np.asarray(self.state.weights)  # waits for the steps
        self.done += len(indices)

    def seconds(self, steps):
        """Of one step, and the cores that it keeps busy."""
        drawn = self.batches.take(steps)
        self.step(*drawn)
        wall, cpu = time.perf_counter(), time.process_time()
        best = best_seconds(lambda: self.step(*drawn), 5)
        return best / steps, (time.process_time() - cpu) / (time.perf_counter() - wall)


def operations(plan):
    """Of a gpt step's matrix products: those of the forward pass, twice as many back, and Muon's."""
    architecture, length = plan.architecture, plan.experiment.context_length
    width, tokens = architecture.width, 2 * length + 1
    rows = (
        (architecture.stack.layers - 1) * tokens + length + 1
    )  # the last layer updates only the queries
    forward = (
        rows * (10 * width**2 + 2 * length * width)
        + architecture.stack.layers * tokens * 2 * width**2
    )
    hidden = [
        sorted(architecture.shapes[name]) for name in architecture.hidden_matrices()
    ]
    muon = 5 * sum(2 * short**2 * long + short**3 for short, long in hidden)
    return 2 * (
        3 * plan.options.batch_size * forward
        + muon * (plan.options.optimizer == "muon")
    )


def float32_rate():
    matrix, product = (
        jax.numpy.ones((1024, 1024)),
        jax.jit(lambda matrix: matrix @ matrix),
    )
    return 2 * 1024**3 / best_seconds(lambda: product(matrix).block_until_ready(), 20)


def count_adam_steps():
    stepper = Stepper(LINEAR, "gpt", optimizer="adamw")
    validation = Validation(stepper.plan, 0)
    while validation.errors(stepper.state.weights)["fresh"] > TARGET:
        for _ in range(5):
            stepper.step(*stepper.batches.take(100))
    return stepper.done


def repeated_command():
    line = "train --model gpt --dim 5 --context-length 10 --steps 1 --test-prompts 100"
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        (first, peak), (second, _) = run_command(line), run_command(line)
    row = [f"{first:.1f}", f"{second:.1f}", f"{first / second:.1f}×", f"{peak:.2f}"]
    print_table(
        "Causal models: a gpt command of one step",
        ["First, s", "Repeated, s", "Ratio", "Peak GB"],
        [row],
    )


def main():
    repeated_command()
    full, rate, seconds, rows = "--full" in sys.argv, float32_rate(), {}, []
    for name in ("muon", "adamw"):
        stepper = Stepper(LINEAR, "gpt", optimizer=name)
        seconds[name], cores = stepper.seconds(10)
        drawing = best_seconds(lambda batches=stepper.batches: batches.take(48)) / 48
        excess = seconds[name] * rate / operations(stepper.plan)
        rows.append(
            [
                name,
                f"{1e3 * seconds[name]:.1f}",
                f"{excess:.2f}×",
                f"{cores:.1f}",
                f"{drawing / seconds[name]:.1%}",
            ]
        )
    print_table(
        f"Causal models: a gpt step at d = 5, ℓ = 10, where float32 products run at {rate / 1e9:.0f} GFLOP/s",
        [
            "Optimizer",
            "ms",
            "Over its products (aim 2×)",
            "Cores busy",
            "Drawing (under 20%)",
        ],
        rows,
    )

    steps = 200
    while (
        error := iclab.train(LINEAR, "gpt", steps=(steps := steps + 100)).icl_error
    ) > TARGET:
        pass
    ours = steps * seconds["muon"]
    rivals = {"Garg's own (not counted here)": REFERENCE_STEPS}
    if full:
        rivals["This model"] = count_adam_steps()
    print_table(
        f"Causal models: gpt has {error:.3f} after {steps} steps, {ours:.1f} s. Adam at 1e-4, to {TARGET}",
        ["Model", "Steps", "Seconds at this model's step", "Ratio (aim 40×)"],
        [
            [
                name,
                n,
                f"{n * seconds['adamw']:.0f}",
                f"{n * seconds['adamw'] / ours:.0f}×",
            ]
            for name, n in rivals.items()
        ],
    )

    rows = []
    for model in ("gated", "delta"):
        steppers = (
            Stepper(DRIFT.replace(context_length=n), model, batch_size=4, layers=1)
            for n in (256, 2048)
        )
        short, long = (stepper.seconds(1)[0] for stepper in steppers)
        rows.append(
            [model, f"{1e3 * short:.1f}", f"{1e3 * long:.1f}", f"{long / short:.1f}×"]
        )
    print_table(
        "Causal models: a step of one layer and 4 prompts",
        ["Model", "ℓ = 256, ms", "ℓ = 2,048, ms", "Ratio (linear: 8×)"],
        rows,
    )

    if full:
        cases = [("gpt", LINEAR, 0.02), ("delta", DRIFT, 0.6), ("gated", DRIFT, "")]
        rows = [
            [model, f"{iclab.train(task, model).icl_error:.3f}", aim]
            for model, task, aim in cases
        ]
        print_table(
            "Causal models: 2,000 steps at the defaults",
            ["Model", "Error", "At most"],
            rows,
        )


if __name__ == "__main__":
    main()

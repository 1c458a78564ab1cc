"""This script times the simulator beside the literal method.

That method draws every token, iterates plainly in float64, and samples a test set.
"""

import math
import time
from unittest import mock

import numpy as np
from measure import best_seconds, print_table, run_command
from scipy.sparse.linalg import LinearOperator, cg

import iclab
from iclab._experiment.streams import sequence_blocks
from iclab._simulation.blocks import TokenSampler
from iclab._simulation.simulate import simulate_along

CORRELATED = iclab.Experiment(kernel="exponential:5", query="correlated")


def literal_prompts(rng, experiment, count, pool=None):
    """x_q, u and y_q, from all the tokens."""
    dim, length = experiment.dim, experiment.train.context_length
    positions = np.arange(length + 1.0)
    root = np.linalg.cholesky(
        experiment.train.kernel.evaluate(np.abs(positions[:, None] - positions)) / dim
    )
    parts = []
    for start in range(0, count, 64):
        size = min(64, count - start)
        x = root @ rng.standard_normal((size, length + 1, dim))
        tasks = (
            rng.standard_normal((size, dim)) if pool is None else rng.choice(pool, size)
        )
        y = (x @ tasks[:, :, None])[
            ..., 0
        ] + experiment.train.noise_var**0.5 * rng.standard_normal(x.shape[:2])
        u = np.column_stack(
            [dim * (y[:, None, :-1] @ x[:, :-1])[:, 0], np.vecdot(y[:, :-1], y[:, :-1])]
        )
        parts.append((x[:, -1].copy(), u / length, y[:, -1].copy()))
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


def literal_repeat(experiment, test_share):
    """Return the error and the seconds of one repeat.

    Only a share of the 5n test prompts is drawn, and its time is scaled up.
    """
    rng, dim, start = np.random.default_rng(0), experiment.dim, time.perf_counter()
    pool = rng.standard_normal((experiment.n_tasks, dim))
    queries, u, labels = literal_prompts(rng, experiment, experiment.n_prompts, pool)

    def normal_product(flat):
        return ((queries.T * np.vecdot(queries @ flat.reshape(dim, -1), u)) @ u).ravel()

    operator = LinearOperator((dim * (dim + 1),) * 2, normal_product, dtype=float)
    weights = cg(operator, ((queries.T * labels) @ u).ravel(), rtol=1e-5)[0].reshape(
        dim, -1
    )
    fitted = time.perf_counter()
    queries, u, labels = literal_prompts(
        rng, experiment, round(5 * experiment.n_prompts * test_share)
    )
    error = np.mean((np.vecdot(queries @ weights, u) - labels) ** 2)
    return error, fitted - start + (time.perf_counter() - fitted) / test_share


def fast_repeat(experiment, repeats):
    seconds = (
        best_seconds(lambda: iclab.simulate(experiment, repeats=repeats), 2) / repeats
    )
    return iclab.simulate(experiment, repeats=2), seconds


def float32_rate():
    square = np.ones((3000, 3000), np.float32)
    return 2 * 3000**3 / best_seconds(lambda: square @ square)


def general_paths():
    """Rows for the settings beyond the papers, at d = 32."""
    rows = []
    for name, settings in (
        ("Correlated noise", {"noise_kernel": "ar1:0.5"}),
        ("ReLU labels", {"task": "relu"}),
    ):
        experiment = CORRELATED.replace(**settings)
        seconds = fast_repeat(experiment, 10)[1]
        with mock.patch("iclab._simulation.repeat.block_sampler", TokenSampler):
            tokens = fast_repeat(experiment, 2)[1]
        rows.append(
            [
                f"{name}, d = 32",
                f"{seconds:.3f} s",
                f"{tokens / seconds:.0f}× faster than by tokens",
            ]
        )
    plain = fast_repeat(CORRELATED, 20)[1]
    for name, settings, repeats in (
        ("τ = ∞", {"tau": math.inf}, 20),
        ("τ = ∞ and ReLU labels", {"tau": math.inf, "task": "relu"}, 2),
        ("Trees on correlated tokens", {"task": "tree:4"}, 2),
    ):
        seconds = fast_repeat(CORRELATED.replace(**settings), repeats)[1]
        rows.append(
            [
                f"{name}, d = 32",
                f"{seconds:.3f} s",
                f"{seconds / plain:.2g}× the plain repeat",
            ]
        )
    return rows


def cpu_seconds(function, *arguments, **keywords):
    """Return the least CPU time of three calls."""
    times = []
    for _ in range(3):
        start = time.process_time()
        function(*arguments, **keywords)
        times.append(time.process_time() - start)
    return min(times)


def axis_row(experiment, name, values, repeats):
    """Return the cost of a whole axis, and of `best`, beside its slowest value."""
    axis = [{name: value, "repeats": repeats} for value in values]
    together = cpu_seconds(simulate_along, experiment, axis)
    # The cost rises with the time and falls with the ridge, so an end is the slowest.
    ends = (axis[0], axis[-1])
    slowest = max(cpu_seconds(iclab.simulate, experiment, **end) for end in ends)
    best = cpu_seconds(iclab.simulate, experiment, repeats=repeats, **{name: "best"})
    return [
        f"`{name}` from {values[0]:g} to {values[-1]:g}, d = {experiment.dim}",
        f"{together / repeats:.3f} s",
        f"{together / slowest:.1f}×",
        f"{best / repeats:.3f} s",
    ]


def axes():
    """Print the CPU time of a repeat, for 30 times and for 30 ridges."""
    rows = []
    for dim, repeats in ((32, 10), (64, 2)):
        experiment = CORRELATED.replace(dim=dim)
        times = np.geomspace(0.01, 100, 30)
        ridges = np.geomspace(1e-3, 10, 30)
        rows.append(axis_row(experiment, "training_time", times, repeats))
        rows.append(axis_row(experiment, "ridge", ridges, repeats))
    header = ["30 values", "A repeat", "Against the slowest alone", "`best`"]
    print_table("Axes of a simulation", header, rows)


def without_tokens_row(name, **settings):
    """Return the CPU time of a repeat, beside that of drawing all its tokens."""
    experiment = iclab.Experiment(**settings)
    repeats = 4
    seconds = cpu_seconds(iclab.simulate, experiment, repeats=repeats) / repeats
    with mock.patch("iclab._simulation.repeat.block_sampler", TokenSampler):
        by_tokens = cpu_seconds(iclab.simulate, experiment, repeats=1)
    ratio = f"{by_tokens / seconds:.1f}× faster than by tokens"
    return [f"A repeat of {name}, d = 32", f"{1e3 * seconds:.0f} ms", ratio]


def prompt_seconds(count, **settings):
    """Return the CPU time of drawing one prompt, with a query at every position."""
    prompts = iclab.PromptDistribution(**settings)

    def draw():
        for _ in sequence_blocks(prompts, count, 0, "timing", dtype=np.float32):
            pass

    return cpu_seconds(draw) / count


def autoregression_row():
    short = prompt_seconds(992, task="autoregressive", context_length=128)
    long = prompt_seconds(99, task="autoregressive", context_length=1280)
    return [
        "An `autoregressive` prompt, d = 32 and ℓ = 1,280",
        f"{1e6 * long:.0f} µs",
        f"{long / short:.1f}× the time at ℓ = 128",
    ]


def gaussian_process_row():
    settings = {"dim": 1, "context_length": 46, "tokens": "uniform", "task": "gp:0.3"}
    mix = {"task.length": "0.1:0.5:0.02", "task.scale": "0.1:1:0.05"}
    plain = prompt_seconds(4096, **settings)
    mixed = prompt_seconds(4096, **settings, mix=mix)
    return [
        "A `gp` prompt of 399 components, d = 1 and ℓ = 46",
        f"{1e6 * mixed:.0f} µs",
        f"{mixed / plain:.2f}× the time of one component",
    ]


def floor_row():
    """Return the CPU time of a large repeat, beside that of 13 iterations' products."""
    experiment = CORRELATED.replace(dim=128)
    side = 2000
    square = np.ones((side, side), np.float32)
    rate = 2 * side**3 / cpu_seconds(np.matmul, square, square)
    floor = 13 * 4 * experiment.n_prompts * experiment.dim**2 / rate
    seconds = cpu_seconds(iclab.simulate, experiment, repeats=1)
    ratio = f"{seconds / floor:.1f}× the floor, at {rate / 1e9:.0f} GFLOP/s"
    return [
        "A repeat with a correlated query, d = 128",
        f"{1e3 * seconds:.0f} ms",
        ratio,
    ]


def sampling():
    """Print the CPU times of the samplers beyond the papers, and of a large repeat."""
    rows = [
        without_tokens_row("`tree:4`", task="tree:4"),
        without_tokens_row("rotated prompts", rotation="random", feature_cov="linear"),
        autoregression_row(),
        gaussian_process_row(),
        floor_row(),
    ]
    print_table("Sampling", ["Case", "CPU time", "Ratio"], rows)


def main():
    largest, peak = run_command(
        "simulate --dim 512 --kernel exponential:5 --query correlated --repeats 1"
    )
    rows = []
    for dim, repeats, test_share in ((32, 20, 1), (128, 4, 0.02)):
        experiment = CORRELATED.replace(dim=dim)
        (fast, seconds), (error, slow) = (
            fast_repeat(experiment, repeats),
            literal_repeat(experiment, test_share),
        )
        assert math.isclose(fast.icl_error, error, rel_tol=0.1), (
            "the two methods solve different problems"
        )
        rows.append(
            [
                f"d = {dim}, a repeat",
                f"{seconds:.3f} s",
                f"{slow / seconds:.0f}× the literal {slow:.1f} s",
            ]
        )
        floor = 13 * 4 * experiment.n_prompts * dim**2 / float32_rate()
        rows.append(
            [
                "The same, against 13 iterations' products",
                "",
                f"{seconds / floor:.1f}× their {floor:.2g} s",
            ]
        )
    with mock.patch("iclab._simulation.solver.group_count", return_value=0):
        alone, slower = fast_repeat(experiment, repeats)
    steps = f"{alone.iterations} passes for {fast.iterations}"
    rows.append(
        [
            "The same, without message passing",
            f"{slower:.3f} s",
            f"{slower / seconds:.2f}× the time; {steps}",
        ]
    )
    rows += general_paths()

    (short, quick), (long, slow) = (
        fast_repeat(iclab.Experiment(dim=80, tau=80, alpha=a), 1) for a in (1, 80)
    )
    steps = f"{long.iterations} and {short.iterations} iterations"
    rows.append(
        [
            "d = α = τ = 80, a repeat",
            f"{slow:.2f} s",
            f"{slow / quick:.2f}× the time of α = 1; {steps}",
        ]
    )
    rows.append(["d = 512, a repeat", f"{largest:.0f} s", f"{peak:.1f} GB"])
    print_table("Simulation", ["Case", "Time", "Ratio or memory"], rows)
    axes()
    sampling()


if __name__ == "__main__":
    main()

"""This script times drawing prompts, the lasso, errors by position and posteriors.

It also measures memory as the number of prompts grows.
"""

import time
import warnings

import numpy as np
from measure import print_table, run_command
from sklearn.linear_model import Lasso
from threadpoolctl import threadpool_limits

import iclab
from iclab._experiment.streams import prompt_blocks

SIZES = [(20, 40), (32, 128)]
PROMPTS = {
    "task": ["sparse:3", "relu", "sign", "quadratic", "relu-net:100", "tree:4"],
    "task_drift": ["exponential:8"],
    "tokens": ["student:5", "uniform", "orthant", "table"],
    "noise": ["student:5", "outliers:0.05"],
    "noise_kernel": ["exponential:4"],
    "query": ["repeated", "orthogonal"],
}


@threadpool_limits.wrap(1)  # idle BLAS threads spin, and would be counted
def cpu_seconds(function, *arguments, **options):
    times = []
    for _ in range(3):
        start = time.process_time()
        function(*arguments, **options)
        times.append(time.process_time() - start)
    return min(times)


def draw(prompts, count):
    for _ in prompt_blocks(prompts, count, 0, "benchmark"):
        pass


def labelling(prompts, count):
    """The seconds that the labels' own arithmetic takes."""
    block = next(prompt_blocks(prompts, count, 0, "benchmark"))
    return cpu_seconds(prompts.task.label, block.tasks, block.x) * count / len(block.x)


def drawing_ratio(key, value, dim, length):
    plain = iclab.PromptDistribution(
        dim=dim, context_length=dim * 3 // 4 if value == "orthogonal" else length
    )
    setting = (
        np.random.default_rng(0).standard_normal((5000, dim))
        if value == "table"
        else value
    )
    prompts, count = (
        plain.replace(**{key: setting}),
        8_000_000 // (dim * plain.context_length),
    )
    unit, seconds = cpu_seconds(draw, plain, count), cpu_seconds(draw, prompts, count)
    if value.startswith(("relu-net", "tree")):
        labelled = unit + labelling(prompts, count)
        return f"{seconds / unit:.1f}×; {seconds / labelled:.1f}× with its labels"
    return f"{seconds / unit:.1f}×"


def lasso_ratio(length):
    experiment = iclab.Experiment(
        dim=20, context_length=length, task="sparse:3", noise_var=0
    )
    x, y, x_query, *_ = iclab.sample_prompts(experiment.test, 1000)

    def loop():
        with warnings.catch_warnings(
            action="ignore"
        ):  # at its default tolerance, it does not always converge
            for i in range(len(x)):
                Lasso(0.026 / 20, fit_intercept=False).fit(x[i], y[i]).predict(
                    x_query[i : i + 1]
                )

    return cpu_seconds(loop) / cpu_seconds(
        iclab.baselines.Lasso(0.026).predictor(experiment), x, y, x_query
    )


def position_ratio(predictor, dim, length):
    arguments, count = (
        (iclab.Experiment(dim=dim, context_length=length), predictor),
        40_000 // length,
    )
    one, every = (
        cpu_seconds(iclab.evaluate, *arguments, test_prompts=count, by_position=b)
        for b in (False, True)
    )
    return every / one


def mixture_ratio(predictor, dim, length, by_position):
    """Return the cost of evaluating on fifty noise levels, over that on one."""
    one = iclab.Experiment(dim=dim, context_length=length, noise_var=0.5)
    fifty = one.replace(mix={"noise_var": "0.05:2.5:0.05"})
    count = 20_000 // length if by_position else 500_000 // length
    options = {"test_prompts": count, "by_position": by_position}
    many = cpu_seconds(iclab.evaluate, fifty, predictor, **options)
    return many / cpu_seconds(iclab.evaluate, one, predictor, **options)


def print_mixtures():
    sizes = [(10, 20), *SIZES]
    cases = {
        "bayes": ("bayes", False),
        "oracle": ("oracle", False),
        "zero, which only draws": ("zero", False),
        "bayes, at every position": ("bayes", True),
    }
    rows = []
    for label, (predictor, by_position) in cases.items():
        ratios = [mixture_ratio(predictor, *size, by_position) for size in sizes]
        rows.append([label, *(f"{ratio:.1f}×" for ratio in ratios)])
    names = [f"d = {dim}, ℓ = {length}" for dim, length in sizes]
    print_table("Fifty noise levels, against one", ["Predictor", *names], rows)


def print_gaussian_processes():
    """Print what many queries save, and what the floor of a mixed process costs."""
    relu = iclab.Experiment(task="relu")
    start = time.process_time()
    many = iclab.evaluate(relu, "gaussian-process")
    many_seconds = time.process_time() - start
    single = iclab.evaluate(relu, "gaussian-process", test_queries=1)
    single_seconds = time.process_time() - start - many_seconds
    rows = [
        [label, f"{seconds:.1f} s", f"{result.icl_stderr:.4f}"]
        for label, seconds, result in (
            ("Many queries, by default", many_seconds, many),
            ("One query a prompt", single_seconds, single),
        )
    ]
    header = ["Queries", "CPU time", "Standard error"]
    print_table("gaussian-process on relu tasks", header, rows)

    shapes = {"task.length": "0.1:0.55:0.05", "task.scale": "0.1:1:0.1"}
    curves = iclab.Experiment(
        dim=1, context_length=46, task="gp", noise_var=0.0004, mix=shapes
    )
    count = 200
    rows = []
    for label, by_position in (("The last", False), ("Every", True)):
        seconds = cpu_seconds(
            iclab.evaluate, curves, "bayes", test_prompts=count, by_position=by_position
        )
        rows.append([label, f"{1000 * seconds / count:.1f} ms"])
    title = "bayes on 10 lengths and 10 scales of a Gaussian process, at ℓ = 46"
    print_table(title, ["Position", "CPU time for each prompt"], rows)


def main():
    sizes = [f"d = {dim}, ℓ = {length}" for dim, length in SIZES]
    rows = [
        [f"{key} {value}", *(drawing_ratio(key, value, *size) for size in SIZES)]
        for key, values in PROMPTS.items()
        for value in values
    ]
    print_table("Drawing, against Gaussian linear prompts", ["Prompt", *sizes], rows)
    rows = [[length, f"{lasso_ratio(length):.0f}×"] for length in (5, 10, 40)]
    print_table(
        "Lasso at d = 20", ["ℓ", "Faster than a loop over scikit-learn's"], rows
    )
    rows = [
        [name, *(f"{position_ratio(name, *size):.1f}×" for size in SIZES)]
        for name in ("least-squares", "bayes-ridge", "ridge:0.1")
    ]
    print_table("Every position, against the last one", ["Predictor", *sizes], rows)
    print_mixtures()
    print_gaussian_processes()

    rows = []
    for flags in (
        "--predictor bayes-ridge --kernel exponential:5",
        "--predictor bayes-ridge --dim 8 --by-position",
    ):
        line = f"evaluate {flags} --test-prompts"
        (seconds, peak), (longer, higher) = (
            run_command(f"{line} {count}") for count in (25_000, 250_000)
        )
        growth = f"{longer / seconds:.1f}× the time, {higher / peak:.2f}× the memory"
        rows.append([flags, f"{seconds:.1f} s", f"{peak:.2f} GB", growth])
    print_table(
        "Evaluation", ["25,000 prompts", "Time", "Memory", "Ten times as many"], rows
    )


if __name__ == "__main__":
    main()

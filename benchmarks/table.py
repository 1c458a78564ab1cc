"""How long `evaluate` takes over a table. Give a saved table, or wait for a new one."""

import sys
import time

from measure import print_table
from threadpoolctl import threadpool_limits

import iclab

LENGTHS = (24, 64, 128)
PROMPTS = 1024
RUNS = 3


def trained_table():
    if len(sys.argv) > 1:
        return iclab.TrainedModel.load(sys.argv[1])
    experiment = iclab.Experiment(dim=10, context_length=64)
    return iclab.train(experiment, "table", steps=800).models[0]


@threadpool_limits.wrap(1)  # Idle BLAS threads spin, and would be counted.
def timed(experiment, model, **options):
    """Return the least CPU seconds of an evaluation, and its result.

    Only the first run compiles.
    """
    times = []
    for _ in range(RUNS):
        start = time.process_time()
        result = iclab.evaluate(experiment, model, **options)
        times.append(time.process_time() - start)
    return min(times), result


def position_row(model, length):
    experiment = iclab.Experiment(dim=4, context_length=length)
    last, _ = timed(experiment, model, test_prompts=PROMPTS)
    every, _ = timed(experiment, model, test_prompts=PROMPTS, by_position=True)
    return [length, f"{every / last:.1f}×"]


def query_row(model, length):
    """Compare the times to one standard error, which falls as the root of the time."""
    experiment = iclab.Experiment(dim=32, context_length=length)
    costs = []
    for queries in (1, None):
        options = {"test_prompts": PROMPTS, "test_queries": queries}
        seconds, result = timed(experiment, model, **options)
        costs.append(seconds * result.icl_stderr**2)
    return [length, f"{costs[0] / costs[1]:.1f}×"]


def main():
    model = trained_table()
    rows = [position_row(model, length) for length in LENGTHS]
    print_table("A table at every position, against the last", ["ℓ", "Time"], rows)
    rows = [query_row(model, length) for length in (32, 128)]
    header = ["ℓ", "Faster to the same standard error"]
    print_table("A table at d = 32, with many queries against one", header, rows)


if __name__ == "__main__":
    main()

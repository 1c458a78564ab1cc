"""Measure what a sweep adds to the cost of its cells."""

import tempfile

from measure import print_table, run_command

GRID = "sweep --method asymptotic --vary kappa=1:100:1 --vary alpha=1:100:1"
SIMULATION = "sweep --method simulate --dim 32 --tau 2 --repeats 10"
# Each axis has 30 values, of which the one beside it is the slowest by itself.
AXES = {
    "training_time": ("log:0.01:1000:30", 1000),
    "ridge": ("log:0.0001:10:30", 0.0001),
}


def measure_axes():
    rows = []
    for key, (values, slowest) in AXES.items():
        one = run_command(f"{SIMULATION} --vary {key}={slowest}")[0]
        many = run_command(f"{SIMULATION} --vary {key}={values}")[0]
        rows.append([f"`{key}`", f"{one:.1f} s", f"{many:.1f} s", f"{many / one:.2f}"])
    header = ["Simulated axis", "The slowest value", "30 values", "Ratio"]
    print_table("Sweeps", header, rows)


def measure_cells():
    with tempfile.TemporaryDirectory() as folder:
        lines = {
            "Computed and stored": f"{GRID} --out {folder}",
            "Resumed": f"{GRID} --out {folder}",
            "Listed by `iclab collect`": f"collect {folder}",
            "Computed, not stored": GRID,
        }
        seconds = {name: run_command(line)[0] for name, line in lines.items()}
    rows = [
        [name, f"{time:.1f} s", f"{time / seconds['Computed and stored']:.2f}"]
        for name, time in seconds.items()
    ]
    print_table(
        "Sweeps", ["10,000 asymptotic cells", "Time", "Ratio to the first"], rows
    )


def main():
    measure_cells()
    measure_axes()


if __name__ == "__main__":
    main()

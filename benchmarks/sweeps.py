"""Measure what a sweep adds to the cost of its cells."""

import tempfile

from measure import print_table, run_command

GRID = "sweep --method asymptotic --vary kappa=1:100:1 --vary alpha=1:100:1"


def main():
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


if __name__ == "__main__":
    main()

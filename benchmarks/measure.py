"""What the benchmarks share."""

import resource
import subprocess
import sys
import time


def best_seconds(function, runs=3):
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def run_command(line):
    """The seconds and the peak gigabytes of an iclab command, start-up included."""
    # A child's peak memory starts from its parent's, so this small script launches it.
    launcher = [sys.executable, __file__, *line.split()]
    report = subprocess.run(launcher, stdout=subprocess.PIPE, check=True).stdout
    seconds, gigabytes = map(float, report.split())
    return seconds, gigabytes


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "iclab", *sys.argv[1:]], capture_output=True, check=True
    )
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(
        time.perf_counter() - start,
        peak * (1 if sys.platform == "darwin" else 1024) / 1e9,
    )

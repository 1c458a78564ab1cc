"""This benchmark runs the published recipes and a large simulation on a GPU and a CPU.

Each command runs in a process of its own, so its time includes starting and compiling.
On two cores the CPU's column takes about an hour. `--quick` cuts each job to seconds,
which only checks that it runs. Where JAX sees no GPU, only the CPU is timed.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from measure import print_table

RECIPES = sorted((Path(__file__).parents[1] / "examples" / "published").glob("*.toml"))
QUICK_TRAINING = ["--steps", "2", "--test-prompts", "64"]
DIM = 512
QUICK_DIM = 16


def python_on(platform, *arguments):
    """Run Python with JAX held to one platform, and with no cache of programs."""
    environment = os.environ | {
        "JAX_PLATFORMS": platform,
        "JAX_ENABLE_COMPILATION_CACHE": "false",
    }
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )


def card_name():
    """Return the kind of the first card, or None if JAX cannot start on one."""
    code = "import jax; print(jax.devices()[0].device_kind)"
    done = python_on("cuda", "-c", code)
    return done.stdout.strip() if done.returncode == 0 else None


def timed(platform, arguments):
    """Return the seconds of a command, and its error in words."""
    began = time.perf_counter()
    done = python_on(platform, "-m", "iclab", *arguments, "--json")
    seconds = time.perf_counter() - began
    if done.returncode:
        sys.exit(f"iclab {' '.join(arguments)} failed on {platform}:\n{done.stderr}")
    return seconds, f"{json.loads(done.stdout)['icl_error']:.3g}"


def jobs(quick):
    """Yield each job's name, its command for the CPU, and that for the GPU."""
    for recipe in RECIPES:
        command = ["train", str(recipe), *(QUICK_TRAINING if quick else [])]
        yield recipe.name, command, command
    dim = QUICK_DIM if quick else DIM
    simulate = ["simulate", "--dim", str(dim), "--repeats", "1", "--backend"]
    # The CPU gets its faster backend, whose random numbers are not those of JAX.
    yield f"simulate, d = {dim}", [*simulate, "numpy"], [*simulate, "jax"]


def rows(quick, has_gpu):
    """Yield a row of the table for each job."""
    for name, on_cpu, on_gpu in jobs(quick):
        cpu_seconds, cpu_error = timed("cpu", on_cpu)
        row = [name, f"{cpu_seconds:.1f}", cpu_error]
        if has_gpu:
            seconds, error = timed("cuda", on_gpu)
            row += [f"{seconds:.1f}", error, f"{cpu_seconds / seconds:.1f}×"]
        yield row


def main():
    card = card_name()
    header = ["Job", "CPU, s", "Its error"]
    if card is None:
        title = "JAX sees no GPU, so these are the CPU's times alone"
    else:
        title = f"The CPU, with {os.cpu_count()} cores, beside one {card}"
        header += ["GPU, s", "Its error", "Speed-up"]
    print_table(title, header, rows("--quick" in sys.argv, card is not None))


if __name__ == "__main__":
    main()

"""From a spreadsheet export to theory and simulation with its own kernel.

Writes plant.csv and plant-kernel.txt into the current directory.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import iclab

ROWS = 6000
SENSORS = 16
CONTEXT_LENGTH = 128

# The hourly readings drift and follow the day. They are saved as a European spreadsheet
# would save them.
rng = np.random.default_rng(0)
drift = lfilter([1], [1, -0.6], rng.standard_normal((ROWS, SENSORS)), axis=0)
day = np.sin(2 * np.pi * (np.arange(ROWS)[:, None] / 24 + rng.random(SENSORS)))
hours = pd.date_range("2024-01-01", periods=ROWS, freq="h", name="Time")
table = pd.DataFrame(20 + drift + 0.4 * day, index=hours).add_prefix("Sensor ").round(2)
export = table.to_csv(
    sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", lineterminator="\n"
)
Path("plant.csv").write_text(f"Plant 7, hourly export\n\n{export}", encoding="utf-8")

diagnosis = iclab.diagnose("plant.csv", context_length=CONTEXT_LENGTH)
diagnosis.save_kernel("plant-kernel.txt")
print(diagnosis)

print("\nError of linear attention on Gaussian tokens and synthetic linear tasks")
for kernel in ("independent", "lags:plant-kernel.txt"):
    experiment = iclab.Experiment(
        dim=SENSORS, context_length=CONTEXT_LENGTH, kernel=kernel
    )
    theory = iclab.theory(experiment, formula_only=True)
    simulation = iclab.simulate(experiment, repeats=20, seed=0)
    print(
        f"  {kernel:22} theory {theory.icl_error:.3f}, "
        f"simulation {simulation.icl_error:.3f} ± {simulation.icl_stderr:.3f}"
    )

"""Add a kernel, and compare the theory with simulation on it.

A sweep then varies the kernel's period in two workers, and stores its cells.
"""

from dataclasses import dataclass

import numpy as np

import iclab


@dataclass(frozen=True)
class DampedOscillation(iclab.kernels.Kernel):
    """The correlation oscillates with `period`, and dies out over `length` tokens."""

    length: float
    period: float

    def evaluate(self, lags):
        return np.exp(-lags / self.length) * np.cos(2 * np.pi * lags / self.period)


experiment = iclab.Experiment(
    kernel=DampedOscillation(length=4, period=12), query="correlated"
)
formula = iclab.theory(experiment, formula_only=True)
simulated = iclab.simulate(experiment)
print(f"theory      {formula.icl_error:.3f}")
print(f"simulation  {simulated.icl_error:.3f} ± {simulated.icl_stderr:.3f}")

# Run this again and the cells come from the folder.
table = iclab.sweep(
    experiment,
    vary={"kernel.period": [2, 3, 4, 6, 12, 24, 48]},
    methods=["finite-size", "simulate"],
    workers=2,
    out="out/own-kernel",
)
print(table.pivot(index="kernel.period", columns="method", values="icl_error").round(3))
iclab.plot_sweep(table, "out/own-kernel.png")

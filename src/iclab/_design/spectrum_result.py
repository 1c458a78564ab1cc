"""This module holds the result of `iclab.design.spectrum`, and draws it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np

from iclab import spectra
from iclab._experiment.experiment import ExperimentResult
from iclab._support import files
from iclab._support.plotting import Look, drawing
from iclab._support.records import Tidy
from iclab._tables.arrays import write_array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FIGURE_INCHES = (6.2, 4.2)
# A logarithmic axis cannot show 0, so variances are drawn no lower than this share of
# their mean.
_LOWEST_DRAWN = 1e-4


def power_law_like(matched: np.ndarray, power: float) -> np.ndarray:
    """Return a power law that has the trace of `matched`, and falls in its order."""
    order = np.argsort(-matched, kind="stable")
    values = np.empty(len(matched))
    values[order] = spectra.PowerLaw(power).variances(len(matched))
    return values * matched.mean()


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SpectrumDesign(ExperimentResult):
    """This class holds the best pretraining spectrum that was found.

    Its `experiment` pretrains on that spectrum. `to_frame("spectrum")` has a row for
    each direction.

    Attributes:
        icl_error: The ICL error with the best spectrum.
        icl_stderr: Its standard error if it was simulated, and otherwise None.
        source: "theory" or "simulation", whichever gave this and the next two errors.
        baseline_error: The error when pretraining matches the test's covariance.
        power_law_error: The error of the best power law that falls in the order of the
            test's variances.
        power: That law's power.
        spectrum: The best variances. They are by coordinate if the test's covariance is
            diagonal, and otherwise along its eigenvectors, largest eigenvalue first.
        converged: Whether the optimiser stopped at a stationary point.
        finite_size: Whether the errors are for the stated d, and not for the limit.
        simulated_error: The simulated error of the best spectrum. Without a simulation
            it is None, like the next three.
        simulated_stderr: Its standard error.
        simulated_baseline_error: The simulated error of matched pretraining.
        simulated_baseline_stderr: Its standard error.
        test_spectrum: The test's variances, in the order of `spectrum`.
        task_cov: The optimum as `task_cov` takes it, which is a diagonal or a matrix.
    """

    icl_error: float
    icl_stderr: float | None
    source: str
    baseline_error: float
    power_law_error: float
    power: float
    spectrum: np.ndarray
    converged: bool
    finite_size: bool
    simulated_error: float | None = None
    simulated_stderr: float | None = None
    simulated_baseline_error: float | None = None
    simulated_baseline_stderr: float | None = None
    test_spectrum: np.ndarray = field(repr=False)
    task_cov: np.ndarray = field(repr=False)

    def _shown(self) -> dict[str, object]:
        shown = super()._shown()
        if self.simulated_error is not None:
            return shown
        return {
            name: value
            for name, value in shown.items()
            if not name.startswith("simulated_")
        }

    def _frames(self) -> dict[str, Tidy]:
        columns = {"variance": self.spectrum, "test_variance": self.test_spectrum}
        return super()._frames() | {"spectrum": columns}

    def save(self, path: files.PathLike) -> None:
        """Write a file that `--task-cov file:PATH` reads.

        A name that ends in `.npy` gets that format, and any other gets text.
        """
        write_array(files.check_writable(Path(path)), self.task_cov)

    def plot(
        self,
        path: files.PathLike | None = None,
        *,
        ax: "Axes | None" = None,
        **look: Unpack[Look],
    ) -> "Figure":
        """Draw the matched, power-law and best spectra.

        The picture is saved if a `path` is given, as PNG, PDF or SVG.
        """
        power_law = power_law_like(self.test_spectrum, self.power)
        power_law_name = f"best power law, q = {self.power:.2f}"
        lines = {
            f"matched to the test: {self.baseline_error:.3f}": self.test_spectrum,
            f"{power_law_name}: {self.power_law_error:.3f}": power_law,
            f"best spectrum: {self.icl_error:.3f}": self.spectrum,
        }
        order = np.argsort(-self.test_spectrum, kind="stable")
        places = np.arange(1, len(order) + 1)
        lowest = _LOWEST_DRAWN * self.test_spectrum.mean()
        with drawing(path, ax, look, _FIGURE_INCHES) as (figure, (axes,)):
            for label, variances in lines.items():
                drawn = np.maximum(variances[order], lowest)
                axes.loglog(places, drawn, ".-", label=label)
            axes.set(
                xlabel="direction, in order of test variance",
                ylabel=f"pretraining variance (floored at {lowest:.0e})",
            )
            axes.legend(title="pretraining: ICL error", alignment="left")
        return figure

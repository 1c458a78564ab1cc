"""This module holds `iclab.fit_power_laws`, which fits each curve of a sweep."""

import math
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from iclab._support.errors import InputError
from iclab._sweeps.cells import place_in_words
from iclab._sweeps.columns import stderr_of
from iclab._sweeps.plot_layout import PlotLayout, groups, is_numeric
from iclab._sweeps.plot_rows import rows_to_draw
from iclab._sweeps.reports import SweepWarning

if TYPE_CHECKING:
    import pandas as pd

    from iclab._sweeps.power_law import FittedLaw

# These are the kinds of law that `fit` may name.
LAWS = ("power",)
Limits = tuple[float | None, float | None]


def fit_power_laws(
    table: "pd.DataFrame",
    *,
    x: str | None = None,
    y: str = "icl_error",
    xlim: Limits | None = None,
) -> "pd.DataFrame":
    """Fit y = offset + scale × x^(−exponent) to each curve that `plot_sweep` draws.

    A curve that bends too much for one such law also gets a `SweepWarning`, as does one
    with fewer than five points at a positive, finite x.

    Args:
        table: Rows from `sweep`, `load_sweep` or `learning_curves`.
        x: A column of numbers, or "step". The default is that of `plot_sweep`.
        y: A column of numbers.
        xlim: The least and the greatest x to fit. Either may be None.

    Returns:
        A row for each curve, with its keys and its `method`. `exponent_low` and
        `exponent_high` are the ends of the 95% interval of `exponent`. Where `bends` is
        true, the law does not hold. `points` counts those from `x_low` to `x_high`.

    >>> import iclab
    >>> vary = {"alpha": "log:100:10000:6"}
    >>> table = iclab.sweep(iclab.Experiment(kappa="inf"), vary, "asymptotic")
    >>> fit = iclab.fit_power_laws(table).iloc[0]
    >>> print(f"{fit['exponent']:.1f}", fit["bends"])
    1.0 False
    """
    import pandas as pd

    layout, y = rows_to_draw(table, x=x, y=y)
    check_fit(layout)
    fits = []
    for values, rows in groups(layout.table, [*layout.curves, "method"]):
        if rows[layout.x].isna().all():  # The method does not read x.
            continue
        points = usable_points(rows, layout.x, y, xlim)
        law = law_through(points, layout.x, y)
        fit: dict[str, Any] = {**values, "x": layout.x, "y": y}
        if law is not None:
            fit |= law._asdict()
        fit["points"] = len(points)
        fit["x_low"] = points[layout.x].min()
        fit["x_high"] = points[layout.x].max()
        fits.append(fit)
        doubt = _doubt(law, len(points))
        if doubt is not None:
            message = f"at {place_in_words(values)}: {doubt}"
            warnings.warn(message, SweepWarning, stacklevel=2)
    numbers = ["exponent", "exponent_low", "exponent_high", "scale", "offset"]
    columns = [*layout.curves, "method", "x", "y", *numbers]
    return pd.DataFrame(fits, columns=[*columns, "bends", "points", "x_low", "x_high"])


def check_fit(layout: PlotLayout) -> None:
    """Refuse to fit along a column that does not hold numbers."""
    if not is_numeric(layout.table[layout.x]):
        raise InputError(
            f"a power law needs numbers along the bottom, and {layout.x} holds none: "
            "give --x a varied number, or step"
        )


def _doubt(law: "FittedLaw | None", count: int) -> str | None:
    """Return what a reader must know of a curve's fit, if anything."""
    from iclab._sweeps.power_law import LEAST_POINTS

    if law is None and count < LEAST_POINTS:
        return (
            f"a power law with an offset needs {LEAST_POINTS} points, and this curve "
            f"has {count}: vary more values"
        )
    if law is None:
        return "the curve is level, so it has no exponent"
    if law.bends:
        return (
            "the curve bends too much for one power law, so its exponent does not "
            "hold: fit a part of it, with --xlim"
        )
    if law.exponent_low <= 0 <= law.exponent_high:
        return (
            "the points do not even fix the exponent's sign: fit a part that only "
            "falls, with --xlim, or a wider range with more seeds"
        )
    return None


def usable_points(
    rows: "pd.DataFrame", x: str, y: str, xlim: Limits | None
) -> "pd.DataFrame":
    """Return one row for each positive x within the limits that has a finite y."""
    low, high = (None, None) if xlim is None else xlim
    is_within = rows[x].between(
        0 if low is None else low, math.inf if high is None else high
    )
    is_usable = (rows[x] > 0) & np.isfinite(rows[x]) & np.isfinite(rows[y])
    return rows[is_within & is_usable].drop_duplicates(x).sort_values(x)


def law_through(points: "pd.DataFrame", x: str, y: str) -> "FittedLaw | None":
    """Return the law through `usable_points`, or None if they are too few or level."""
    from iclab._sweeps.power_law import LEAST_POINTS, fit_power_law  # It needs SciPy.

    values = points[y].to_numpy(float)
    if len(points) < LEAST_POINTS or np.allclose(values, values[0], atol=0, rtol=1e-12):
        return None
    by_seed = None
    if f"{y}_by_seed" in points:
        by_seed = np.array(points[f"{y}_by_seed"].tolist())
    return fit_power_law(
        points[x].to_numpy(float), values, _stderrs(points, y), by_seed
    )


def _stderrs(points: "pd.DataFrame", y: str) -> np.ndarray | None:
    """Return each point's standard error, or None if any is unknown."""
    known = points.reindex(columns=[stderr_of(y), "source"])
    stderrs = known[stderr_of(y)].to_numpy(float)
    is_missing = np.isnan(stderrs)
    if not known["source"][is_missing].eq("formula").all():
        return None
    if is_missing.all():
        return np.zeros(len(points))
    # Among a theory's simulated points, those of its formula count as equally precise.
    return np.where(is_missing, np.nanmedian(stderrs), stderrs)

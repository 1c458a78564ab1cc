"""This module lists the figures by name, and writes the files that each becomes."""

from pathlib import Path

from iclab._figures import (
    algorithm_selection,
    alignment_measures,
    calibration,
    depth,
    diversity_threshold,
    double_descent,
    effective_length,
    inferred_correlation,
    noise_correlation,
    plateaus,
    pretrained,
    prompt_shifts,
    query_gain,
    regimes,
    softmax_theory,
    spectral_power,
    table_correlation,
    task_diversity,
    task_drift,
    task_families,
    training_time,
)
from iclab._support.files import export_table
from iclab._support.plotting import save_figure, styled_figure
from iclab._sweeps.table import Row, as_frame

RECIPES = {
    "effective-length": effective_length.RECIPE,
    "query-gain": query_gain.RECIPE,
    "query-gain-deep": query_gain.DEEP_RECIPE,
    "training-time": training_time.RECIPE,
    "softmax-theory": softmax_theory.RECIPE,
    "depth": depth.RECIPE,
    "regimes": regimes.RECIPE,
    "alignment-measures": alignment_measures.RECIPE,
    "spectral-power": spectral_power.RECIPE,
    "task-diversity": task_diversity.RECIPE,
    "double-descent": double_descent.RECIPE,
    "noise-correlation": noise_correlation.RECIPE,
    "task-families": task_families.RECIPE,
    "table-correlation": table_correlation.RECIPE,
    "plateaus": plateaus.RECIPE,
    "prompt-shifts": prompt_shifts.RECIPE,
    "diversity-threshold": diversity_threshold.RECIPE,
    "task-drift": task_drift.RECIPE,
    "algorithm-selection": algorithm_selection.RECIPE,
    "inferred-correlation": inferred_correlation.RECIPE,
    "calibration": calibration.RECIPE,
    "pretrained": pretrained.RECIPE,
}


def _by_position(row: Row) -> list[Row]:
    """Return a row for each position of a cell's curves, or its one row if it has none.

    A curve is a column whose name starts with `position_`.
    """
    names = [name for name in row if name.startswith("position_")]
    if not names:
        return [row]
    curves = [row[name] for name in names]
    rows = []
    for position, values in enumerate(zip(*curves, strict=True)):
        point = dict(zip(names, values, strict=True))
        rows.append(row | {"position": position} | point)
    return rows


def write_figure(name: str, rows: list[Row], folder: Path, quick: bool) -> list[Path]:
    """Write NAME.png, NAME.pdf and their table NAME.csv, and return the three paths."""
    png = folder / f"{name}.png"
    pdf = folder / f"{name}.pdf"
    csv = folder / f"{name}.csv"
    flat_rows = []
    for row in rows:
        flat_rows += _by_position(row)
    table = as_frame(flat_rows, []).assign(quick=quick)
    export_table(table, csv)

    recipe = RECIPES[name]
    with styled_figure(*recipe.inches) as figure:
        recipe.draw(figure, table)
        if quick:
            notice = "Quick version: smaller than the gallery's"
            figure.suptitle(notice, color="0.4", style="italic")
        save_figure(figure, png)
        save_figure(figure, pdf)
    return [png, pdf, csv]

"""The figures by name, and the files that each becomes."""

from pathlib import Path

from iclab._figures import attention, causal, correlation, networks, pretrained, reduced
from iclab._support.files import export_table
from iclab._support.plotting import save_figure, styled_figure
from iclab._sweeps.table import Row, as_frame

RECIPES = {
    "effective-length": correlation.EFFECTIVE_LENGTH,
    "query-gain": correlation.QUERY_GAIN,
    "query-gain-deep": correlation.QUERY_GAIN_DEEP,
    "softmax-theory": attention.SOFTMAX_THEORY,
    "depth": attention.DEPTH,
    "regimes": reduced.REGIMES,
    "alignment-measures": reduced.ALIGNMENT_MEASURES,
    "spectral-power": reduced.SPECTRAL_POWER,
    "task-diversity": reduced.TASK_DIVERSITY,
    "double-descent": reduced.DOUBLE_DESCENT,
    "noise-correlation": reduced.NOISE_CORRELATION,
    "task-families": networks.TASK_FAMILIES,
    "table-correlation": networks.TABLE_CORRELATION,
    "plateaus": networks.PLATEAUS,
    "prompt-shifts": causal.PROMPT_SHIFTS,
    "diversity-threshold": causal.DIVERSITY_THRESHOLD,
    "task-drift": causal.TASK_DRIFT,
    "pretrained": pretrained.PRETRAINED,
}


def _by_position(row: Row) -> list[Row]:
    """A cell that holds curves becomes a row for each position."""
    curves = {
        name: values for name, values in row.items() if name.startswith("position_")
    }
    points = enumerate(zip(*curves.values(), strict=True))
    return [
        row | {"position": at} | dict(zip(curves, values, strict=True))
        for at, values in points
    ] or [row]


def write_figure(name: str, rows: list[Row], folder: Path, quick: bool) -> list[Path]:
    """Write NAME.png, NAME.pdf and the table behind them, NAME.csv."""
    png, pdf, csv = (folder / f"{name}.{ending}" for ending in ("png", "pdf", "csv"))
    table = as_frame([each for row in rows for each in _by_position(row)], []).assign(
        quick=quick
    )
    export_table(table, csv)
    with styled_figure(*RECIPES[name].inches) as figure:
        RECIPES[name].draw(figure, table)
        if quick:
            figure.suptitle(
                "Quick version: smaller than the gallery's", color="0.4", style="italic"
            )
        save_figure(figure, png)
        save_figure(figure, pdf)
    return [png, pdf, csv]

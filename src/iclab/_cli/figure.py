"""This module holds the command `iclab figure`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from iclab._cli.flags import Json, output
from iclab._cli.output import note, print_json
from iclab._cli.sweep_outputs import report_unfinished
from iclab._cli.sweep_placement import HERE, PlacementFlags
from iclab._figures.catalogue import RECIPES, write_figure
from iclab._support import checks
from iclab._sweeps.cells import Cell

_Name = Annotated[str, Parameter(help=f"all, or one of {', '.join(RECIPES)}.")]
_Folder = Annotated[
    Path, output("--out", "The folder for the files and their cells. Default figures.")
]
_Quick = Annotated[bool, Parameter(help="Make a smaller version, marked as such.")]

# A cell with one of these statuses has its numbers.
_FINISHED = ("done", "unsaved")


def figure(
    name: _Name,
    /,
    *,
    out: _Folder = Path("figures"),
    quick: _Quick = False,
    as_json: Json = False,
    placement: PlacementFlags = HERE,
) -> int:
    """Draw a figure of the gallery as PNG and PDF, with the CSV behind it.

    Run the same command again to resume.
    """
    names = _figures_named(name)
    # Everything is planned first, so that bad input is refused before any work is done.
    runners = {
        keeps_models: placement.runner(out, keep_models=keeps_models)
        for keeps_models in (False, True)
    }
    work = {each: RECIPES[each].cells(quick) for each in names}

    written = []
    status = 0
    for each, cells in work.items():
        note(f"{each}: {len(cells):,} cells")
        runner = runners[RECIPES[each].keeps_models]
        rows = runner.run(cells).rows
        status = max(status, report_unfinished(rows, _varied_columns(cells)))
        if all(row["status"] in _FINISHED for row in rows):
            written += write_figure(each, rows, out, quick)
        else:
            note(f"{each} is not drawn until all its cells are done")

    if as_json:
        print_json([str(path) for path in written])
    else:
        print(*written, sep="\n")
    return status


def _figures_named(name: str) -> list[str]:
    """Return the one figure of this name, or for `all` every one that can be made."""
    name = checks.choice("figure", name, [*RECIPES, "all"])
    if name != "all":
        return [name]
    names = list(RECIPES)
    if not find_spec("chronos"):
        names.remove("pretrained")
        note("pretrained is left out, since it needs the extra of that name")
    return names


def _varied_columns(cells: list[Cell]) -> list[str]:
    """Return the columns that tell these cells apart, in their first order."""
    columns: dict[str, object] = {}
    for cell in cells:
        columns.update(cell.varied)
    return list(columns)

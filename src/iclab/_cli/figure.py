"""`iclab figure`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from iclab._cli.flags import Json, output
from iclab._cli.output import note, print_json
from iclab._cli.sweep import HERE, Placement, report_unfinished
from iclab._figures.catalogue import RECIPES, write_figure
from iclab._support import checks


def figure(
    name: Annotated[str, Parameter(help=f"all, or one of {', '.join(RECIPES)}.")],
    /,
    *,
    out: Annotated[
        Path, output("--out", "Folder for the files and their cells. Default figures.")
    ] = Path("figures"),
    quick: Annotated[
        bool, Parameter(help="Make a smaller version, marked as such.")
    ] = False,
    as_json: Json = False,
    placement: Placement = HERE,
) -> int:
    """Draw a figure of the gallery as PNG and PDF, with the CSV behind it. Run again to resume."""
    name = checks.choice("figure", name, [*RECIPES, "all"])
    runners = {
        keeps: placement.runner(out, keep_models=keeps) for keeps in (False, True)
    }
    names = [each for each in RECIPES if name in (each, "all")]
    if name == "all" and not find_spec("chronos"):
        names.remove("pretrained")
        note("pretrained is left out, since it needs the extra of that name")
    work = {each: RECIPES[each].cells(quick) for each in names}
    written, status = [], 0
    for each, cells in work.items():
        note(f"{each}: {len(cells):,} cells")
        rows = runners[RECIPES[each].keeps_models].run(cells).rows
        status |= report_unfinished(
            rows, list(dict.fromkeys(key for cell in cells for key in cell.varied))
        )
        if all(row["status"] in ("done", "unsaved") for row in rows):
            written += write_figure(each, rows, out, quick)
        else:
            note(f"{each} is not drawn until all its cells are done")
    if as_json:
        print_json(list(map(str, written)))
    else:
        print(*written, sep="\n")
    return status

"""This module holds the commands `iclab sweep` and `iclab collect`.

They do not call `iclab.sweep`, since pandas takes as long to load as a small sweep
takes to run.
"""

import math
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from iclab._cli.flags import (
    NO_FLAGS,
    ExperimentFlags,
    File,
    Flags,
    gather,
    option_flags,
    output,
)
from iclab._cli.output import warn
from iclab._cli.sweep_inputs import (
    THEORY_KEYS,
    find_predictor,
    given_axes,
    methods_in_file,
    on_saved_models,
    typed_methods,
    with_theory_keys,
)
from iclab._cli.sweep_outputs import TABLE_ONLY, Outputs
from iclab._cli.sweep_placement import HERE, PlacementFlags
from iclab._method_options import SWEPT_OPTIONS, EvaluationOptions
from iclab._support.option_schema import Option
from iclab._sweeps.collect import stored_rows
from iclab._sweeps.grid import plan_grid
from iclab._sweeps.reports import damage_report, reuse_warnings, unread_warnings
from iclab._sweeps.stopping import early_stopped_twins, mismatch_warnings
from iclab._sweeps.workers import share_the_gpu

_VARY_HELP = (
    "The setting to vary and its values, written as KEY=A,B,C, as KEY=START:STOP:STEP "
    "with the stop included, or as KEY=log:START:STOP:COUNT. Repeat the flag for a "
    "grid. To move two settings together, write A+B=1/2,3/4. To set an option of only "
    "one method, put its name first, as in gpt.steps=500."
)
_METHOD_HELP = (
    "How to get each error. The default is theory. The others are finite-size (the "
    "formula alone), asymptotic, theory:PREDICTOR, simulate, a model that train takes, "
    "a predictor that evaluate takes, and your own package.module:name. Repeat the "
    "flag to compare methods."
)
_VERSUS_HELP = (
    "A predictor with which to compare each model and predictor, on the same prompts."
)
_CONTROL_HELP = (
    "Beside each cell, run the independent prompts of the same effective length."
)
_IDG_HELP = (
    "Also score each predictor on the tasks of training (idg_error), which is the "
    "default. If you give this flag, stored cells that lack that score get it too."
)
_KEEP_HELP = "Keep every fit in the folder of --out, and not only the trained networks."
_REMEDY = "give --training-time best to stop them alike, or inf to keep this"
_WITH_TWINS = (
    "compare linear with the early-stopped rows at the end, or give --training-time "
    "best or inf for one kind alone"
)


def _method_options() -> dict[str, Option]:
    """Return the options of the methods that a sweep has flags for."""
    options = dict(SWEPT_OPTIONS)
    options["in_distribution"] = options["in_distribution"]._replace(help=_IDG_HELP)
    of_evaluation = {option.name: option for option in EvaluationOptions.table()}
    for name in ("by_position", "by_component"):
        options[name] = of_evaluation[name]
    return options


_OPTIONS = _method_options()


@option_flags(
    _OPTIONS.values(),
    Group("Methods (see each one's own command)", sort_key=3),
    defaults=False,
)
class MethodFlags(Flags):
    """These flags set the options of the methods."""


_NO_METHOD_FLAGS = MethodFlags()


def sweep(
    file: File = None,
    /,
    *,
    vary: Annotated[list[str] | None, Parameter(help=_VARY_HELP)] = None,
    method: Annotated[list[str] | None, Parameter(help=_METHOD_HELP)] = None,
    versus: Annotated[str | None, Parameter(help=_VERSUS_HELP)] = None,
    control: Annotated[bool | None, Parameter(help=_CONTROL_HELP)] = None,
    out: Annotated[
        Path | None,
        output("--out", "Keep each cell in this folder, and reuse those there."),
    ] = None,
    keep_models: Annotated[bool, Parameter(help=_KEEP_HELP)] = False,
    outputs: Outputs = TABLE_ONLY,
    flags: ExperimentFlags = NO_FLAGS,
    method_flags: MethodFlags = _NO_METHOD_FLAGS,
    placement: PlacementFlags = HERE,
) -> int:
    """Repeat an experiment over a grid of settings, and give a table of the errors."""
    if placement.workers > 1:
        share_the_gpu()  # The user's modules may compute with JAX as they are imported.
    typed = {
        name: _OPTIONS[name].check(name, text)
        for name, text in method_flags.given().items()
    }
    if "training_time" in typed and typed["training_time"] is None:
        typed["training_time"] = math.inf  # None would stand for a flag that is absent.
    if versus is not None:
        typed["versus"] = versus
    file_keys = dict.fromkeys([*_OPTIONS, *THEORY_KEYS, "versus", "vary", "method"])
    settings, options = gather(file, flags, control=control, **(file_keys | typed))

    if "versus" in options:
        named_in = file if versus is None else None
        options["versus"] = find_predictor(options["versus"], named_in)
    in_file = options.pop("method", "theory")
    methods = typed_methods(method) if method else methods_in_file(in_file, file)
    theory_keys = {key: options.pop(key) for key in THEORY_KEYS if key in options}
    methods = with_theory_keys(methods, theory_keys)
    fixed = [*flags.given(), *typed]
    axes = given_axes(file, options.pop("vary", {}), vary, fixed)
    settings = on_saved_models(settings, methods, options.get("versus"), axes)
    has_controls = options.pop("control", False)

    runner = placement.runner(out, keep_models)
    grid = plan_grid(
        settings, axes.values, methods, options, axes.readers, has_controls
    )
    outputs.check()
    cells = grid.cells + early_stopped_twins(grid.cells)
    outputs.check_columns(cells, grid.varied)
    # An option of the file is not reported, since it may be there for another command.
    unread = [name for name in grid.unread if name in typed or name in grid.varied]
    warn(unread_warnings(unread))
    has_twins = len(cells) > len(grid.cells)
    warn(mismatch_warnings(grid.cells, _WITH_TWINS if has_twins else _REMEDY))
    if out is not None:
        warn(reuse_warnings(grid.cells))

    rows = runner.run(cells).rows
    return outputs.show(rows, grid.varied, with_folders=keep_models)


def collect(
    folder: Annotated[Path, Parameter(help="A folder that `iclab sweep --out` wrote.")],
    /,
    *,
    outputs: Outputs = TABLE_ONLY,
) -> int:
    """List, plot or export every cell in a sweep's folder, without computing any."""
    outputs.check()
    rows, varied, damaged = stored_rows(folder)
    if damaged:
        warn([damage_report(folder, damaged)])
    outdated = sum(row["outdated"] for row in rows)
    if outdated:
        report = (
            f"{outdated:,} of {len(rows):,} cells are outdated, since iclab's numbers "
            "for their method have changed: a sweep with their settings computes them "
            "again"
        )
        warn([report])
    return outputs.show(rows, varied, with_folders=True)

"""`iclab sweep`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from iclab._cli.options import NO_FLAGS, BackendName, ExperimentFlags, File, Repeats, Ridge, Seed, gather
from iclab._cli.placement import HERE, Placement
from iclab._cli.rows import TABLE_ONLY, Outputs
from iclab._description import sizes
from iclab._description.experimentfile import key_name
from iclab._support.errors import InputError
from iclab._sweeps.axes import parse_axes
from iclab._sweeps.cells import grid_cells
from iclab._sweeps.methods import as_methods


@Parameter(name="*", group=Group("Methods (see each one's own command)", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class MethodFlags:
    ridge: Ridge = None
    repeats: Repeats = None
    backend: BackendName = None
    seed: Seed = None
    seeds: int | None = None
    steps: int | None = None
    layers: int | None = None
    heads: int | None = None
    width: int | None = None
    layer_norm: bool | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    test_prompts: int | None = None


_DEFAULTS = MethodFlags()


def _merged_axes(in_file: dict[str, Any], typed: list[str], fixed: set[str]) -> dict[str, Any]:
    """The file's `[vary]` table, less what flags fix, overridden by `--vary`."""
    in_flags: dict[str, str] = {}
    for text in typed:
        key, equals, values = text.partition("=")
        if not equals:
            raise InputError(f"write --vary {text!r} as KEY=A,B,C or KEY=START:STOP:STEP")
        if (key := key_name(key)) in in_flags:
            raise InputError(f"--vary {key} is given twice: list all its values in one")
        if key in fixed:
            raise InputError(f"{key} is both varied and fixed by a flag: remove one of the two")
        in_flags[key] = values
    kept = {key_name(key): values for key, values in in_file.items() if key_name(key) not in fixed}
    return sizes.overridden(kept, in_flags)


def sweep(
    file: File = None,
    /,
    *,
    vary: Annotated[
        list[str] | None,
        Parameter(help="KEY=A,B,C or KEY=START:STOP:STEP (stop included). Repeat it for a grid."),
    ] = None,
    method: Annotated[
        list[str] | None,
        Parameter(help="theory (default), finite-size, simulate, a model or a baseline. Repeatable."),
    ] = None,
    out: Annotated[
        Path | None, Parameter(help="Keep each cell in this folder, and reuse those there.")
    ] = None,
    outputs: Outputs = TABLE_ONLY,
    flags: ExperimentFlags = NO_FLAGS,
    method_flags: MethodFlags = _DEFAULTS,
    placement: Placement = HERE,
) -> int:
    """Run methods over a grid of experiments."""
    base, options = gather(file, flags, vary=None, method=method, **vars(method_flags))
    fixed = {key for key, value in (vars(flags) | vars(method_flags)).items() if value is not None}
    fixed |= {sizes.OTHER_FORM[key] for key in fixed if key in sizes.OTHER_FORM}
    axes = parse_axes(_merged_axes(options.pop("vary", {}), vary or [], fixed))
    methods = as_methods(options.pop("method", "theory"))
    outputs.check()
    runner = placement.runner(out)
    return outputs.show(runner.rows(grid_cells(base, axes, methods, options)), list(axes))

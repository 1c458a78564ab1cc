"""This module unfolds the column `components`, which `by_component` gives a row.

The components are those of the test, so a table names their mixed keys as it names the
test's settings, as in `test_noise_var`. They then share an axis with pinned tests.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from iclab._predictors.reports import ComponentRow, component_keys, key_pairs

if TYPE_CHECKING:
    import pandas as pd

# Besides the scores and their floors, these columns describe a whole test, and not one
# of its components.
_OF_WHOLE_TEST = ("excess_error", "excess_stderr", "key")


def _own_keys(row: Mapping[Any, Any]) -> list[str]:
    components = row.get("components")
    return component_keys(components) if isinstance(components, list) else []


def component_axes(row: Mapping[Any, Any]) -> list[str]:
    """Return the columns that tell a row's components apart, if it has several."""
    return [f"test_{key}" for key in _own_keys(row)]


def components_of(row: Mapping[Any, Any]) -> list[ComponentRow]:
    """Return a row's components under those names, unless its test mixes nothing."""
    names = dict(zip(_own_keys(row), component_axes(row), strict=True))
    if not names:
        return []
    return [
        {names.get(key, key): value for key, value in component.items()}
        for component in row["components"]
    ]


def component_axes_in(table: "pd.DataFrame") -> list[str]:
    """Return the `component_axes` of all the rows of a table."""
    if "components" not in table:
        return []
    rows = table[["components"]].to_dict("records")
    return list(dict.fromkeys(key for row in rows for key in component_axes(row)))


def by_component(table: "pd.DataFrame") -> "pd.DataFrame":
    """Return a row for each component of a cell. Any other cell keeps its one row."""
    import pandas as pd

    of_whole_test = {*_OF_WHOLE_TEST, *(key for pair in key_pairs() for key in pair)}
    of_whole_test |= {name for name in table if str(name).startswith("bayes_")}
    rows = []
    for row in table.to_dict("records"):
        components = components_of(row)
        if not components:
            rows.append(row)
        shared = {key: row[key] for key in row if key not in of_whole_test}
        rows += [shared | component for component in components]
    found = pd.DataFrame(rows).astype({"method": table["method"].dtype})
    varied = [*table.attrs.get("varied", []), *component_axes_in(table)]
    found.attrs["varied"] = list(dict.fromkeys(varied))
    return found

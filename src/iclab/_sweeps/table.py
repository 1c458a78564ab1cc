"""A sweep's results as rows, as a DataFrame, as text and as LaTeX, and what it has to say besides."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from iclab._experiment.parameters import parameters
from iclab._experiment.settings import SETTINGS, TEST_KEYS
from iclab._method_options import SWEPT_OPTIONS
from iclab._support import files
from iclab._support.errors import InputError
from iclab._support.records import Caveat, cell_text, printable, table_text
from iclab._sweeps.cells import CONTROL_LENGTHS, Cell, digest_of, place
from iclab._sweeps.grid import is_spelled
from iclab._sweeps.methods import revision
from iclab._sweeps.store import ERROR_COLUMNS, Outcome, Store

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]
NOT_STORED = Caveat(
    "not-stored",
    "A change to a cell's code could not be noticed, so the folder does not keep it.",
    "Give your object an attribute `version`.",
)
SIZES = ("dim", "context_length", "test_context_length", "n_prompts", "n_tasks")
_RATIOS = {
    "alpha": ("context_length", 1),
    "kappa": ("n_tasks", 1),
    "tau": ("n_prompts", 2),
}
_OWN = re.compile(r"own:(.*)#([\w-]+)", re.DOTALL)
_LAST = ("warnings", "warning_codes", "status", "failure")
_MAX_NOTES = 8
_COMPARED = (
    "versus_error",
    "prediction_gap",
    "prediction_gap_stderr",
    "idg_prediction_gap",
)
_CURVES = ("position_errors", "position_stderrs", "versus_position_errors")


class SweepWarning(RuntimeWarning):
    """Passes on the warnings and failures of a sweep's cells, and says what it could not use."""


def _row(
    identity: Mapping[str, Any], key: str, first: Mapping[str, Any], outcome: Outcome
) -> Row:
    """An empty outcome is one that Slurm has yet to deliver."""
    labels, result = identity["experiment"], outcome.get("result", {})
    row = {name: value for name, value in first.items() if value is not None}
    ratios = {
        ratio: "inf" if labels[size] == "inf" else labels[size] / labels["dim"] ** power
        for ratio, (size, power) in _RATIOS.items()
    }
    sizes = {name: labels[name] for name in SIZES}
    details = (
        dict.fromkeys(ERROR_COLUMNS) | result | identity["settings"] | sizes | ratios
    )
    row |= {
        name: value
        for name, value in details.items()
        if name not in row and name not in _LAST
    }
    status = (
        "failed"
        if "failure" in outcome
        else "unsaved"
        if "unsaved" in outcome
        else "done"
    )
    warnings = result.get("warnings", [])
    return row | {
        "key": key,
        "warnings": warnings,
        "warning_codes": result.get("warning_codes") or [None] * len(warnings),
        "status": status if outcome else "pending",
        "failure": outcome.get("failure") or outcome.get("unsaved"),
    }


def _with_short_names(rows: list[Row]) -> list[Row]:
    """Users' objects go by their labels, with a digest only where two would have the same."""
    for column in set().union(*rows):
        if not (column == "method" or column.endswith("versus") or is_spelled(column)):
            continue
        found = filter(
            None,
            (_OWN.fullmatch(str(text)) for text in {row.get(column) for row in rows}),
        )
        parts = {match[0]: (match[1], match[2]) for match in found}
        labels = [label for label, _ in parts.values()]
        names = {
            text: f"{a}#{b[-6:]}" if labels.count(a) > 1 else a
            for text, (a, b) in parts.items()
        }
        for row in rows if names else ():
            if row.get(column) in names:
                row[column] = names[row[column]]
    return rows


def rows_of(
    cells: Sequence[Cell], outcomes: Mapping[str, Outcome], store: Store | None
) -> list[Row]:
    rows, has_models = [], store is not None and (store.folder / "models").is_dir()
    for cell in cells:
        row = _row(
            cell.identity,
            cell.key,
            cell.varied | {"method": cell.label},
            outcomes.get(cell.key, {}),
        )
        if store and not cell.is_reusable and row["status"] != "failed":
            warning = NOT_STORED(
                "this cell is not stored, since a change to its code could not be noticed: let it answer the "
                "same each time and refer only to what can be copied, or give it an attribute `version`"
            )
            row["warnings"] = [*row["warnings"], str(warning)]
            row["warning_codes"] = [*row["warning_codes"], warning.code]
        if store and has_models and (folder := store.kept_model(cell)):
            row["model_folder"] = str(folder)
        rows.append(row)
    return _with_short_names(rows)


@lru_cache(maxsize=4096)
def _parameter_columns(key: str, label: str) -> Row:
    """A stored label never makes iclab open a file or import a module."""
    catalogue = SETTINGS[key].catalogue
    if catalogue and not any(
        mark in label.lower() for mark in ("#", *catalogue.readers)
    ):
        with suppress(InputError):  # a kind that a later iclab knows
            return {
                f"{key}.{name}": value
                for name, value in parameters(catalogue.read(label)).items()
            }
    return {}


def _stored_row(key: str, stored: Outcome) -> Row:
    columns = dict(stored["experiment"])
    for name, label in stored["experiment"].items():
        if isinstance(label, str) and name in SETTINGS:
            columns |= _parameter_columns(name, label)
    return _row(
        stored, key, columns | stored["varied"] | {"method": stored["label"]}, stored
    ) | {
        "revision": stored["revision"],
        "outdated": stored["revision"] < revision(stored["kind"]),
        "seconds": stored.get("seconds"),
        "iclab_version": stored["versions"].get("iclab"),
    }


def _question(stored: Outcome) -> str:
    """What a cell answers, whichever revision computed it and whatever the user's objects did then."""
    return digest_of(
        [stored[name] for name in ("experiment", "method", "settings", "code")]
    )


def _latest(cells: dict[str, Outcome]) -> dict[str, Outcome]:
    """Without the outdated cells that a result of a later revision has replaced."""
    outdated = {
        key: stored
        for key, stored in cells.items()
        if stored["revision"] < revision(stored["kind"])
    }
    newest: dict[str, int] = {}
    for stored in cells.values() if outdated else ():
        if "result" in stored:
            question = _question(stored)
            newest[question] = max(stored["revision"], newest.get(question, 0))
    replaced = set()
    for key, stored in outdated.items():
        asked_again = stored | {
            "settings": stored["settings"] | stored.get("replaced_by", {})
        }
        if any(
            stored["revision"] < newest.get(_question(each), 0)
            for each in (stored, asked_again)
        ):
            replaced.add(key)
    return {key: stored for key, stored in cells.items() if key not in replaced}


def _behaviours(cells: dict[str, Outcome]) -> dict[str, int]:
    """Numbers the states of a method whose code stayed the same while its answers or its files changed.

    The cells of one sweep go together, with those of the latest earlier one that they do not contradict.
    """
    sweeps: dict[tuple[str, str], tuple[list[str], dict[str, Any]]] = {}
    for key, stored in cells.items():
        if stored["probes"]:
            keys, facts = sweeps.setdefault(
                (stored["sweep"], stored["label"]), ([], {})
            )
            keys.append(key)
            facts |= {_question(stored): stored["probes"], **stored["files"]}
    numbers: dict[str, int] = {}
    states: dict[str, list[dict[str, Any]]] = {}
    for (_, label), (keys, facts) in sorted(sweeps.items()):
        known = states.setdefault(label, [])
        agree = [
            at
            for at, old in enumerate(known)
            if all(old.get(k, v) == v for k, v in facts.items())
        ]
        if not agree:
            known.append({})
        known[at := agree[-1] if agree else len(known) - 1] |= facts
        numbers |= dict.fromkeys(keys, at + 1)
    return {
        key: number
        for key, number in numbers.items()
        if len(states[cells[key]["label"]]) > 1
    }


def setting_columns(columns: Iterable[Any]) -> list[str]:
    """Those that hold settings or options, with each before those that may follow from it."""
    first = ("control", "dim", "alpha", "kappa", "tau")
    names = dict.fromkeys(
        [
            *first,
            *(key for key in SETTINGS if key not in TEST_KEYS),
            *SWEPT_OPTIONS,
            "versus",
            *TEST_KEYS,
        ]
    )
    return [name for name in names if name in set(columns)]


def telling_apart(
    rows: Sequence[Row], varied: Sequence[str], more: Iterable[str] = ()
) -> list[str]:
    """The varied keys, and any settings in which the rows of several sweeps differ besides."""

    def distinct(keys: Sequence[str]) -> int:
        values = (
            [row.get(key) for key in ("method", "revision", "behaviour", *keys)]
            for row in rows
        )
        return len(
            {tuple(None if each != each else each for each in row) for row in values}
        )  # NaN is None

    keys, count = list(varied), distinct(varied)
    for key in dict.fromkeys(
        [*setting_columns({name for row in rows for name in row}), *more]
    ):
        if count == len(rows):
            break
        if (finer := distinct([*keys, key])) > count:
            keys, count = [*keys, key], finer
    return keys


def stored_rows(folder: files.PathLike) -> tuple[list[Row], list[str], list[str]]:
    """A row for each cell in a folder; the keys that tell them apart; and the files that are no cells."""
    store = Store(folder)
    (finished, strays), failed = store.listing("cells"), store.keys("failed")
    if not (
        finished
        or failed
        or any((store.folder / name).is_dir() for name in ("slurm", "checkpoints"))
    ):
        raise InputError(
            f"{folder} holds no sweep: give the folder that `iclab sweep --out` wrote"
        )
    cells: dict[str, Outcome] = {}
    damaged = [f"cells/{name}" for name in sorted(strays)]
    for kind, keys in (("cells", finished), ("failed", failed - finished)):
        for key in sorted(keys):
            if stored := store.read(kind, key):
                cells[key] = stored
            else:
                damaged.append(f"{kind}/{key}.json")
    cells = _latest(cells)
    varied = list(
        dict.fromkeys(key for stored in cells.values() for key in stored["varied"])
    )
    options = sorted({name for stored in cells.values() for name in stored["settings"]})
    models, behaviours = (
        {path.name: str(path) for path in store.folder.glob("models/*")},
        _behaviours(cells),
    )
    rows = [
        _stored_row(key, stored)
        | ({"behaviour": behaviours[key]} if key in behaviours else {})
        | ({"model_folder": models[stored["fit"]]} if stored["fit"] in models else {})
        for key, stored in cells.items()
    ]
    rows = _with_short_names(
        [{"control": False} | row for row in rows] if "control" in varied else rows
    )
    doubled = {
        size for ratio, (size, _) in _RATIOS.items() if ratio in varied
    }  # by another sweep
    varied = [
        key for key in varied if key not in doubled and any(key in row for row in rows)
    ]
    varied = telling_apart(rows, varied, options)
    rows.sort(
        key=lambda row: [
            _sortable(row.get(key))
            for key in (*varied, "method", "revision", "behaviour")
        ]
    )
    return rows, varied, damaged


def _sortable(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (math.inf, str(value))


def damage_report(folder: files.PathLike, damaged: list[str]) -> str:
    return (
        f"{len(damaged)} damaged or foreign files in {folder} were left out, such as {damaged[0]}: "
        "the sweep computes again any cell that it misses"
    )


def as_frame(rows: list[Row], varied: Iterable[str]) -> "pd.DataFrame":
    import pandas as pd

    numeric = [
        {key: math.inf if value == "inf" else value for key, value in row.items()}
        for row in rows
    ]
    frame = pd.DataFrame(
        numeric, columns=None if rows else ["method", *ERROR_COLUMNS, "status"]
    )
    keys = [key for key in varied if key in frame]
    first, last = (
        [*keys, "method", *ERROR_COLUMNS],
        [name for name in _LAST if name in frame],
    )
    frame = frame[[*first, *frame.columns.drop(first + last), *last]].astype(
        dict.fromkeys(ERROR_COLUMNS, float)
    )
    frame.attrs["varied"] = keys
    return frame


def with_versions_apart(table: "pd.DataFrame") -> "pd.DataFrame":
    """Outdated cells, and each behaviour of a user's object, get a method of their own, and so a curve."""
    if "method" not in table or not {"outdated", "behaviour"} & {*table.columns}:
        return table
    rows = table.reindex(
        columns=["method", "outdated", "revision", "behaviour"]
    ).astype(object)
    several = (
        rows[rows["outdated"].eq(True)].groupby("method")["revision"].nunique() > 1
    )
    names = []
    for method, outdated, number, behaviour in rows.itertuples(index=False):
        marks = (
            [f"outdated {number:g}" if several[method] else "outdated"]
            if outdated is True
            else []
        )
        marks += (
            [f"behaviour {behaviour:g}"] if behaviour == behaviour else []
        )  # not NaN
        names.append(f"{method} ({', '.join(marks)})" if marks else method)
    return table if names == list(table["method"]) else table.assign(method=names)


def _control_lengths(rows: Sequence[Row]) -> Sequence[str]:
    """The test's is shown only where it differs."""
    train, test = (
        [cell_text(row.get(name)) for row in rows] for name in CONTROL_LENGTHS
    )
    return CONTROL_LENGTHS[:1] if train == test else CONTROL_LENGTHS


def as_text(rows: list[Row], varied: list[str], folders: bool) -> str:
    """What a terminal shows. `folders` adds those of the models."""
    sizes = {
        key: values
        for key in SIZES
        if (values := {row[key] for row in rows if key in row})
    }
    if all(row.get("test_context_length") == row.get("context_length") for row in rows):
        sizes.pop("test_context_length", None)
    columns = [key for key in varied if any(key in row for row in rows)]
    columns += [*(key for key, values in sizes.items() if len(values) > 1), "method"]
    columns += [
        key
        for key in (
            *_control_lengths(rows),
            *ERROR_COLUMNS,
            *_COMPARED,
            "behaviour",
            *(["model_folder"] if folders else []),
        )
        if key == "icl_error" or any(row.get(key) is not None for row in rows)
    ]
    if any(row.get("outdated") for row in rows):
        columns.append("outdated")
    if any(row["status"] != "done" for row in rows):
        columns.append("status")
    columns = list(dict.fromkeys(columns))
    table = table_text([columns, *([row.get(key) for key in columns] for row in rows)])
    fixed = {
        key: values.pop()
        for key, values in sizes.items()
        if len(values) == 1 and key not in varied
    }
    table = f"{table}\nsizes: {cell_text(fixed)}" if fixed else table
    keys = columns[: columns.index("method") + 1]
    curves = [name for name in _CURVES if any(name in row for row in rows)]
    positions = [
        [
            *map(row.get, keys),
            at,
            *((row.get(name) or {at: None})[at] for name in curves),
        ]
        for row in rows
        for at in range(len(row.get(_CURVES[0]) or ()))
    ]
    return (
        f"{table}\n\n{table_text([[*keys, 'position', *curves], *positions])}"
        if positions
        else table
    )


# The words and the symbol of each column whose name, with spaces, would not do.
_WORDS = {
    "dim": ("dimension", "d"),
    "context_length": ("context length", "ℓ"),
    "alpha": ("context length per dimension", "α"),
    "n_prompts": ("training prompts", "n"),
    "tau": ("training prompts per squared dimension", "τ"),
    "n_tasks": ("tasks in the pool", "k"),
    "kappa": ("task diversity", "κ"),
    "noise_var": ("noise variance", "ρ"),
    "kernel": ("token correlation", ""),
    "kernel.length": ("correlation length", "ξ"),
    "kernel.coefficient": ("lag-1 correlation", "φ"),
    "task_cov": ("task covariance", ""),
    "feature_cov": ("feature covariance", ""),
    "noise_kernel": ("noise correlation", ""),
    "ridge": ("ridge penalty", "λ"),
    "dof": ("degrees of freedom", ""),
    "control": ("prompts", ""),
    "control_length": ("control's length", ""),
    "versus": ("rival", ""),
    "select": ("checkpoint", ""),
    "position": ("context tokens seen", ""),
    "bayes_error": ("Bayes floor", ""),
    "versus_error": ("rival's error", ""),
    "difference": ("error minus the rival's", ""),
    "prediction_gap": ("squared gap to the rival's predictions", ""),
    "idg_prediction_gap": (
        "squared gap to the rival's predictions, on training tasks",
        "",
    ),
}
_TERMS = {"icl": "ICL", "idg": "IDG", "stderr": "standard error", "versus": "rival's"}


def in_words(column: str) -> tuple[str, str]:
    """A column's words, and its symbol if it has one.

    >>> in_words("test_kernel.length"), in_words("task_cov.power")[0], in_words("idg_error")[0]
    (('test correlation length', 'ξ′'), 'power of the task covariance', 'IDG error')
    """
    owner, dot, name = column.rpartition(".")
    if column in _WORDS:
        return _WORDS[column]
    if column.partition(".")[0] in (*TEST_KEYS, CONTROL_LENGTHS[1]):
        words, symbol = in_words(column.removeprefix("test_"))
        return f"test {words}", symbol and f"{symbol}′"
    if owner in SETTINGS:
        return f"{in_words(name)[0]} of the {in_words(owner)[0]}", ""
    words = " ".join(_TERMS.get(word, word) for word in name.split("_"))
    return (f"{words} of {owner}" if dot else words), ""


def stderr_of(column: str) -> str:
    return f"{column.removesuffix('_error')}_stderr"


_MATH = {"ℓ": r"\ell", "∞": r"\infty", "′": "'", "λ": r"\lambda"} | {
    letter: "\\" + unicodedata.name(letter).split()[-1].lower()
    for letter in "αβγδεζηθικμνξπρστυφχψω"
}
_MATH |= {letter.upper(): _MATH[letter].title() for letter in "γδθλξπσφψω"}
_TEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "#$%&_{}"}
    | {mark: f"${_MATH.get(mark, mark)}$" for mark in (*_MATH, *"<>|")}
    | {
        mark: f"{{{mark}}}" for mark in "[*"
    }  # or the end of the row before would take them
    | {mark: rf"\texttt{{\char{ord(mark)}}}" for mark in '"`'}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
)


def _tex_text(text: Any) -> str:
    return re.sub(
        r"([-',])(?=\1)", r"\1{}", printable(str(text)).translate(_TEX)
    )  # and no ligatures


def _tex_number(value: float, stderr: float | None = None) -> str:
    """A standard error has two digits, and the value as many places. Without one, the value has four."""
    if not math.isfinite(value):
        return "--" if math.isnan(value) else r"$\infty$" if value > 0 else r"$-\infty$"
    stderr = float(f"{stderr:.2g}") if stderr and math.isfinite(stderr) else 0
    size = Decimal(repr(float(max(abs(value), stderr) or 1))).adjusted()
    power = 0 if -4 <= size < 5 else size
    last = max(Decimal(repr(stderr)).adjusted() - 1, size - 9) if stderr else size - 3
    text = r" \pm ".join(
        f"{round(each / 10.0**power, power - last):.{max(0, power - last)}f}"
        for each in (value, stderr)[: 2 if stderr else 1]
    )
    return (
        f"${text}$"
        if not power
        else rf"${f'({text})' if stderr else text} \times 10^{{{power}}}$"
    )


def _tex_setting(key: str, value: Any) -> str:
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return _tex_number(math.nan if value is None else value)
    if isinstance(value, bool):
        return (
            ("control" if value else "as stated")
            if key == "control"
            else "yes"
            if value
            else "no"
        )
    if not isinstance(value, int | float):
        return _tex_text(value)
    return (
        "$" + re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", f"{value:.10g}") + "$"
    )


def as_latex(table: "pd.DataFrame") -> str:
    """A `tabular` that needs no package. A dagger marks a row with a warning."""
    if not {"method", "icl_error"} <= {*table.columns}:
        raise InputError(
            "a LaTeX table needs a sweep's columns method and icl_error: keep them, or write CSV"
        )
    rows: list[Any] = with_versions_apart(table).to_dict("records")
    filled = [
        name
        for name in table.columns
        if isinstance(name, str) and table[name].notna().any()
    ]
    keys = [
        *telling_apart(rows, table.attrs.get("varied", [])),
        "method",
        *_control_lengths(rows),
    ]
    keys = [key for key in dict.fromkeys(keys) if key in filled]
    errors = [
        name
        for name in filled
        if name in ("icl_error", "idg_error") or stderr_of(name) in table
    ]
    status = (
        ["status"] if any(row.get("status", "done") != "done" for row in rows) else []
    )

    def header(column: str) -> str:
        words, symbol = in_words(column)
        return (
            f"${symbol.translate(str.maketrans(_MATH))}$"
            if symbol
            else _tex_text(words)
        )

    lines, codes = [], set[str]()
    for row in rows:
        cells = {key: _tex_setting(key, row[key]) for key in keys}
        if isinstance(own := row.get("warning_codes"), list) and own:
            cells["method"] += r"$^\dagger$"
            codes |= {code or "a method's own" for code in own}
        cells |= {
            name: _tex_number(row[name], row.get(stderr_of(name))) for name in errors
        }
        lines.append(
            " & ".join([*cells.values(), *(_tex_text(row[name]) for name in status)])
            + r" \\"
        )
    columns = [*keys, *errors, *status]
    foot = rf"\multicolumn{{{len(columns)}}}{{l}}{{$^\dagger$Warnings: {_tex_text(', '.join(sorted(codes)))}}}"
    return "\n".join(
        [
            "% Errors are given with one standard error.",
            rf"\begin{{tabular}}{{{'l' * len(columns)}}}",
            r"\hline",
            " & ".join(map(header, columns)) + r" \\",
            *(r"\hline", *lines, r"\hline"),
            *([foot] if codes else []),
            "\\end{tabular}\n",
        ]
    )


def _summary(
    kinds: dict[str, list[tuple[Row, str]]], varied: Sequence[str]
) -> Iterator[str]:
    """Each kind once, in the words of the first cell that has it."""
    for (row, text), *others in sorted(kinds.values(), key=len, reverse=True)[
        :_MAX_NOTES
    ]:
        where = place({key: row.get(key) for key in (*varied, "method")})
        yield f"at {where}{f' and {len(others):,} more' if others else ''}: {text}"
    if len(kinds) > _MAX_NOTES:
        yield f"and {len(kinds) - _MAX_NOTES:,} other kinds, which the rows hold (--json, --export)"


def warnings_of(rows: list[Row], varied: Sequence[str]) -> Iterator[str]:
    kinds: dict[str, list[tuple[Row, str]]] = {}
    for row in rows:
        for text, code in zip_longest(row["warnings"], row["warning_codes"]):
            kinds.setdefault(code or text, []).append((row, text))
    return _summary(kinds, varied)


def failures_of(rows: list[Row], varied: Sequence[str]) -> Iterator[str]:
    kinds: dict[str, list[tuple[Row, str]]] = {}
    for row in rows:
        if row["failure"]:
            kinds.setdefault(row["failure"], []).append((row, row["failure"]))
    return _summary(kinds, varied)

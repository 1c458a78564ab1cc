"""This module names the columns of a sweep's table, and puts them in words.

The columns of scores come from `_predictors/scores.py`, so a new score needs no entry
here.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from iclab._experiment.settings import SETTINGS, TEST_KEYS
from iclab._method_options import SWEPT_OPTIONS
from iclab._predictors.scores import SCORES
from iclab._predictors.tally import HEAVY_TAILS
from iclab._sweeps.identity import CONTROL_LENGTHS

# Every row has these columns, even if they are empty.
ERROR_COLUMNS = ("icl_error", "icl_stderr", "idg_error", "idg_stderr")
SIZE_COLUMNS = ("dim", "context_length", "test_context_length", "n_prompts", "n_tasks")
# Besides its settings, these columns tell a row from the others.
_VERSION_COLUMNS = ("method", "revision", "behaviour")


class ColumnWords(NamedTuple):
    """This class holds a column's name in words, and its symbol if it has one."""

    words: str
    symbol: str = ""


# These are the columns whose names, with spaces for underscores, would not do.
_WORDS = {
    "dim": ColumnWords("dimension", "d"),
    "context_length": ColumnWords("context length", "ℓ"),
    "alpha": ColumnWords("context length per dimension", "α"),
    "n_prompts": ColumnWords("training prompts", "n"),
    "tau": ColumnWords("training prompts per squared dimension", "τ"),
    "n_tasks": ColumnWords("tasks in the pool", "k"),
    "kappa": ColumnWords("task diversity", "κ"),
    "noise_var": ColumnWords("noise variance", "ρ"),
    "kernel": ColumnWords("token correlation"),
    "kernel.length": ColumnWords("correlation length", "ξ"),
    "kernel.coefficient": ColumnWords("lag-1 correlation", "φ"),
    "task_cov": ColumnWords("task covariance"),
    "feature_cov": ColumnWords("feature covariance"),
    "noise_kernel": ColumnWords("noise correlation"),
    "mix": ColumnWords("mixture"),
    "test_mix": ColumnWords("test mixture"),
    "test_dim": ColumnWords("test dimension", "d′"),
    "ridge": ColumnWords("ridge penalty", "λ"),
    "best_ridge": ColumnWords("best ridge penalty", "λ"),
    "training_time": ColumnWords("training time", "t"),
    "best_training_time": ColumnWords("best training time", "t"),
    "step": ColumnWords("training step"),
    "flops": ColumnWords("operations in training (flops)"),
    "excess_error": ColumnWords("error above the Bayes floor"),
    "validation_error": ColumnWords("validation error, on fresh tasks"),
    "pool_validation_error": ColumnWords("validation error, on the pool's tasks"),
    "dof": ColumnWords("degrees of freedom"),
    "control": ColumnWords("prompts"),
    "control_length": ColumnWords("control's length"),
    "versus": ColumnWords("rival"),
    "select": ColumnWords("checkpoint"),
    "position": ColumnWords("context tokens seen"),
    "formula_icl_error": ColumnWords("formula's ICL error"),
    "bayes_error": ColumnWords("Bayes floor"),
    "log_loss": ColumnWords("log loss (nats)"),
    "bayes_log_loss": ColumnWords("Bayes floor of the log loss"),
    "validation_log_loss": ColumnWords("validation log loss (nats), on fresh tasks"),
    "pool_validation_log_loss": ColumnWords(
        "validation log loss (nats), on the pool's tasks"
    ),
    "coverage": ColumnWords("coverage of 90% intervals"),
    "median_error": ColumnWords("median squared error"),
    "versus_error": ColumnWords("rival's error"),
    "difference": ColumnWords("error minus the rival's"),
    "prediction_gap": ColumnWords("squared gap to the rival's predictions"),
    "idg_prediction_gap": ColumnWords(
        "squared gap to the rival's predictions, on training tasks"
    ),
}
_TERMS = {"icl": "ICL", "idg": "IDG", "stderr": "standard error", "versus": "rival's"}


def in_words(column: str) -> ColumnWords:
    """Return a column's name in words, with its symbol.

    >>> in_words("test_kernel.length")
    ColumnWords(words='test correlation length', symbol='ξ′')
    >>> in_words("task_cov.power").words, in_words("idg_error").words
    ('power of the task covariance', 'IDG error')
    """
    if column in _WORDS:
        return _WORDS[column]
    if column.partition(".")[0] in (*TEST_KEYS, "test_control_length"):
        words, symbol = in_words(column.removeprefix("test_"))
        return ColumnWords(f"test {words}", f"{symbol}′" if symbol else "")
    owner, dot, name = column.rpartition(".")
    if owner in SETTINGS:
        return ColumnWords(f"{in_words(name).words} of the {in_words(owner).words}")
    words = " ".join(_TERMS.get(word, word) for word in name.split("_"))
    return ColumnWords(f"{words} of {owner}" if dot else words)


def stderr_of(column: str) -> str:
    """Return the name that the standard error of a column has."""
    return f"{column.removesuffix('_error')}_stderr"


def position_columns() -> dict[str, str]:
    """Return the columns with a value for each position, and what each stands for."""
    found: dict[str, str] = {}
    for score in SCORES:
        found.update(zip(score.keys.positions, score.keys.overall, strict=True))
        found.update(zip(score.keys.versus_positions, score.keys.versus, strict=True))
    return found


def has_heavy_tails(rows: Iterable[Mapping[str, Any]]) -> bool:
    """Tell whether any row's mean error is in doubt, so that its median is of use."""
    codes = (row.get("warning_codes") for row in rows)
    return any(isinstance(each, list) and HEAVY_TAILS.code in each for each in codes)


def is_missing(value: object) -> bool:
    """Tell whether a value stands for an empty entry, as None and NaN do."""
    return value is None or (isinstance(value, float) and value != value)


def control_length_columns(rows: Iterable[Mapping[str, Any]]) -> Sequence[str]:
    """Return the columns of the controls' lengths, with the test's if it differs."""
    for row in rows:
        train = row.get("control_length")
        test = row.get("test_control_length")
        if not is_missing(train) and train != test:
            return CONTROL_LENGTHS
    return CONTROL_LENGTHS[:1]


def setting_columns(columns: Iterable[Any]) -> list[str]:
    """Return the columns of settings and options, each before those it may decide."""
    present = set(columns)
    ordered = ["control", "dim", "alpha", "kappa", "tau", "mix"]
    ordered += [key for key in SETTINGS if key not in TEST_KEYS]
    ordered += [*SWEPT_OPTIONS, "versus", "test_mix", *TEST_KEYS]
    return [name for name in dict.fromkeys(ordered) if name in present]


def telling_apart(
    rows: Sequence[Mapping[str, Any]], varied: Sequence[str], more: Iterable[str] = ()
) -> list[str]:
    """Return the varied keys, and any other settings needed to tell the rows apart.

    The rows of several sweeps may differ in a setting that none of them varied. The
    columns in `more` are tried after the settings.
    """
    keys = list(varied)
    count = _distinct_rows(rows, keys)
    columns = {name for row in rows for name in row}
    for candidate in dict.fromkeys([*setting_columns(columns), *more]):
        if count == len(rows):
            break
        finer = _distinct_rows(rows, [*keys, candidate])
        if finer > count:
            keys.append(candidate)
            count = finer
    return keys


def _distinct_rows(rows: Iterable[Mapping[str, Any]], keys: Sequence[str]) -> int:
    columns = (*_VERSION_COLUMNS, *keys)
    distinct = set()
    for row in rows:
        values = map(row.get, columns)
        distinct.add(tuple(None if is_missing(value) else value for value in values))
    return len(distinct)

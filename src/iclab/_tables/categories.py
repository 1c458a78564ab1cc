"""This module turns a column of yes and no, or of a few categories, into 0 and 1.

See the section "Columns" of docs/files.md.
"""

from typing import NamedTuple

import numpy as np

from iclab._tables.cells import Kind, kind_of
from iclab._tables.names import folded
from iclab._tables.sheets import Column, Columns

_YES = ("true", "t", "yes", "y", "on", "ja", "wahr", "oui", "vrai", "si", "sí", "1")
_NO = ("false", "f", "no", "n", "off", "nein", "falsch", "non", "faux", "0")
_TRUTH = dict.fromkeys(_YES, 1.0) | dict.fromkeys(_NO, 0.0)

# A column with more different cells than this is free text.
_MOST_SPELLINGS = 200
# A column gives at most so many categories, of at least so many rows each. More or
# smaller ones would add features that a regression has too few rows to learn.
_MOST_CATEGORIES = 12
_FEWEST_ROWS = 5
# The categories that are too small may together have one in so many of the rows.
_ROWS_PER_RARE_ROW = 5
# If one of too many categories has over this share of the rows, the others are marked.
_USUAL_SHARE = 0.8

# Blank cells, and words such as NA, form the first category.
_BLANK = 0


class _Categories(NamedTuple):
    """This class holds the categories of a column, with their spellings merged.

    Attributes:
        keys: The folded name of each category, in sorted order. The first is "".
        spellings: The first spelling in the column of each key.
        codes: The place of each row's category among the keys.
        counts: The number of rows in each category.
    """

    keys: list[str]
    spellings: dict[str, str]
    codes: np.ndarray
    counts: np.ndarray


def indicators(name: str, column: Column, is_target: bool) -> Columns:
    """Return the columns of 0 and 1 that stand for a column, or {} if none do.

    The target must stay one column, so it may hold yes and no but no other categories.
    """
    numbers = column.values[~np.isnan(column.values)]
    numbers_vary = len(numbers) > 0 and numbers.min() < numbers.max()
    if numbers_vary and not (column.is_text() or column.is_category):
        return {}
    categories = _categories_of(column)
    if categories is None:
        return {}

    truths = [_TRUTH.get(key) for key in categories.keys[1:]]
    # Where a column marks only the holidays, say, a blank cell means "no".
    is_mostly_blank = categories.counts[_BLANK] > len(column.values) / 2
    blank_means_no = is_mostly_blank and 0 not in truths and not is_target
    has_words = column.words is not None or column.is_category
    # Beside a number, a word such as T in the target may be a trace of rain.
    is_mixed_target = is_target and column.words is not None and len(numbers) > 0
    are_truths = len(truths) > 0 and None not in truths and not is_mixed_target
    if are_truths and (has_words or blank_means_no):
        blank = 0 if blank_means_no else np.nan
        return {name: np.array([blank, *truths])[categories.codes]}

    filled = categories.counts[1:].sum()
    is_mostly_numbers = numbers_vary and len(numbers) > filled / 2
    is_measurement = is_mostly_numbers and not column.is_category
    if is_target or not has_words or is_measurement:
        return {}
    groups = _marked_groups(categories, blank_means_no)
    columns = {}
    for label, members in groups.items():
        values = np.isin(categories.codes, members).astype(float)
        if not blank_means_no:
            values[categories.codes == _BLANK] = np.nan
        feature = name if len(groups) == 1 else f"{name}={label}"
        columns[feature] = values
    return columns


def _categories_of(column: Column) -> _Categories | None:
    """Return the categories of a column, or None if it is free text."""
    level_codes, levels = column.levels()
    if len(levels) > _MOST_SPELLINGS:
        return None
    spellings: dict[str, str] = {}
    level_keys = []
    for level in levels:
        key = folded(level)
        spellings.setdefault(key, level)
        level_keys.append("" if kind_of(level) == Kind.MISSING else key)
    # The code of an empty cell is -1, which picks the last key.
    level_keys.append("")
    keys = sorted(set(level_keys))
    codes = np.searchsorted(keys, level_keys)[level_codes]
    counts = np.bincount(codes, minlength=len(keys))
    return _Categories(keys=keys, spellings=spellings, codes=codes, counts=counts)


def _marked_groups(
    categories: _Categories, blank_means_no: bool
) -> dict[str, list[int]]:
    """Return the categories that each indicator marks, by the indicator's label.

    One category gets no indicator, since the others imply it.
    """
    counts = categories.counts
    rows = len(categories.codes)
    filled = range(1, len(counts))
    groups = {}
    rare = []
    for code in filled:
        if counts[code] >= _FEWEST_ROWS:
            label = categories.spellings[categories.keys[code]]
            groups[label] = [code]
        else:
            rare.append(code)
    rare_rows = counts[rare].sum()
    if rare_rows >= _FEWEST_ROWS:
        groups["(other)"] = rare

    if len(groups) <= _MOST_CATEGORIES and rare_rows <= rows / _ROWS_PER_RARE_ROW:
        if blank_means_no:
            return groups
        return dict(list(groups.items())[1:])

    # There are too many categories, so one indicator marks all but the usual one.
    if blank_means_no:
        return {"any": list(filled)}
    usual = 1 + counts[1:].argmax()
    if counts[usual] > rows * _USUAL_SHARE:
        return {"any": [code for code in filled if code != usual]}
    return {}

"""This module gives a seed to each part of a user's estimator that has none."""

import copy
from typing import Any, TypeVar

_Value = TypeVar("_Value")

# scikit-learn takes seeds below this.
SEED_LIMIT = 2**32


def seeded(estimator: _Value, seed: int) -> _Value:
    """Return the estimator with a seed in each `random_state` that is None.

    The search goes through estimators and containers, so it reaches the steps of a
    pipeline, a grid of candidates and a shuffling splitter. They get `seed`, `seed + 1`
    and so on, or the members of an ensemble would all be alike.

    Nothing is changed in place. Whatever needs a seed is replaced by a shallow copy,
    which shares any weights that it has loaded.
    """
    return _Seeder(seed).seeded(estimator)


class _Seeder:
    """This class walks through one estimator, and hands out seeds in order."""

    def __init__(self, seed: int) -> None:
        self._next_seed = seed
        # A part may refer back to what holds it, so the walk remembers its way in.
        self._entered: set[int] = set()

    def seeded(self, value: Any) -> Any:
        """Return `value` itself if nothing in it needs a seed, and otherwise a copy."""
        if id(value) in self._entered:
            return value
        self._entered.add(id(value))
        changes = self._changes(value)
        self._entered.remove(id(value))
        return _changed_copy(value, changes) if changes else value

    def _changes(self, value: object) -> dict[Any, Any]:
        """Return the new parts of a value, by their indices, keys or names."""
        changes = {}
        attributes = _attributes(value)
        if "random_state" in attributes and attributes["random_state"] is None:
            changes["random_state"] = self._next_seed % SEED_LIMIT
            self._next_seed += 1
        for key, part in _parts(value).items():
            seeded_part = self.seeded(part)
            if seeded_part is not part:
                changes[key] = seeded_part
        return changes


def _attributes(value: object) -> dict[str, Any]:
    """Return an instance's attributes, without those that an earlier fit has left."""
    if isinstance(value, type):
        return {}
    attributes = getattr(value, "__dict__", {})
    return {name: each for name, each in attributes.items() if not name.endswith("_")}


def _parts(value: Any) -> dict[Any, Any]:
    """Return what a container or an estimator holds. Other values hold nothing."""
    if type(value) in (list, tuple):
        return dict(enumerate(value))
    if type(value) is dict:
        return value
    if hasattr(value, "fit"):
        return _attributes(value)
    return {}


def _changed_copy(value: Any, changes: dict[Any, Any]) -> Any:
    if type(value) in (list, tuple):
        items = [changes.get(index, item) for index, item in enumerate(value)]
        return type(value)(items)
    if type(value) is dict:
        return value | changes
    duplicate = copy.copy(value)
    vars(duplicate).update(changes)
    return duplicate

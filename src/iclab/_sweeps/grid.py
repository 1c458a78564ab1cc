"""From what a sweep is asked to its cells: the keys and their values, the methods, and the grid of both."""

import copy
import dataclasses
import inspect
import math
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from functools import cached_property, partial
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

import iclab
from iclab._experiment import sizes, spelling
from iclab._experiment.experiment import Experiment, content, key_name, sizes_used
from iclab._experiment.parameters import parameter_keys, parameters, with_parameter
from iclab._experiment.settings import SETTINGS, TEST_KEYS
from iclab._method_options import SWEPT_OPTIONS
from iclab._support import checks
from iclab._support.errors import InputError, about
from iclab._support.identity import label_of, readable_part
from iclab._sweeps.cells import IDENTITY, Cell, Prober, located, uncorrelated
from iclab._sweeps.methods import (
    COMPARISONS,
    BuiltIn,
    FittedMethod,
    LimitMethod,
    Method,
    Request,
    Values,
    as_method,
    keyword_defaults,
    option_defaults,
    revision,
)

MAX_CELLS = 250_000


class Value(NamedTuple):
    """`setting` goes into the experiment, and `shown` into the table."""

    setting: Any
    shown: Any


# The points of an axis. Each has a value for the axis's key, or for each of the keys that move together.
Axis = list[dict[str, Value]]
# What a key's text stands for where it was written: a flag may name an object, and a file its neighbours.
Resolve = Callable[[str, str], Any]


def is_spelled(key: str) -> bool:
    """Whether the key's values are objects, such as kernels, and not numbers or words."""
    return key in SETTINGS and SETTINGS[key].catalogue is not None


def keys_of(name: Any) -> list[str]:
    """The one key that an axis is named after, or those of `A+B` or `(A, B)`."""
    return [
        key_name(str(key))
        for key in (name if isinstance(name, tuple) else str(name).split("+"))
    ]


def _is_whole(key: str) -> bool:
    owner, dot, parameter = key.partition(".")
    if dot and (catalogue := SETTINGS[owner].catalogue):
        hints = (
            getattr(kind, "__annotations__", {}).get(parameter)
            for kind in catalogue.kinds.values()
        )
        return any(hint in (int, int | None) for hint in hints)
    return key in SETTINGS and isinstance(SETTINGS[key].example, int)


def _log_range(text: str, is_whole: bool) -> list[Any]:
    """log:START:STOP:COUNT, in six digits, so that a value copied from a table finds its cell."""
    if len(parts := text.split(":")) != 4:
        raise InputError(
            f"write the range {checks.shown(text)} as log:START:STOP:COUNT"
        )
    with about(f"in {checks.shown(text)}"):
        start, stop = (
            checks.positive("START", parts[1], 1e300),
            checks.positive("STOP", parts[2], 1e300),
        )
        between = np.geomspace(
            start, stop, checks.integer("COUNT", parts[3], 2, MAX_CELLS)
        )[1:-1]
    values = [start, *(float(f"{value:.6g}") for value in between), stop]
    return [max(1, round(value)) for value in values] if is_whole else values


def _range(text: str) -> list[Any] | None:
    """START:STOP:STEP with its stop, in decimal so that 0.1 steps land exactly. None for other text."""
    try:
        numbers = [Decimal(part) for part in text.split(":")]
    except InvalidOperation:
        return None
    if len(numbers) == 1:
        return None
    if len(numbers) != 3 or not all(
        n.is_finite() and abs(n.adjusted()) < 100 for n in numbers
    ):
        raise InputError(
            f"write the range {checks.shown(text)} as START:STOP:STEP, with finite numbers"
        )
    start, stop, step = numbers
    if step == 0 or (stop - start) / step < 0:
        raise InputError(
            f"the range {text!r} never reaches its stop: give a step that leads there"
        )
    if (count := int((stop - start) / step) + 1) > MAX_CELLS:
        raise InputError(
            f"the range {text!r} has over {MAX_CELLS:,} values: give a larger step"
        )
    whole = start == int(start) and step == int(step)
    return [(int if whole else float)(start + index * step) for index in range(count)]


def _typed(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def _is_log(item: Any) -> bool:
    return isinstance(item, str) and item.strip().lower().startswith("log:")


def _expanded(item: Any, is_whole: bool) -> list[Any]:
    """The values of a range, or else the one value."""
    if not isinstance(item, str):
        return [item]
    if not (text := item.strip()):
        raise InputError("there is an empty value: write A,B,C or START:STOP:STEP")
    return (
        _log_range(text, is_whole) if _is_log(text) else _range(text) or [_typed(text)]
    )


def _split(keys: list[str], item: Any) -> list[Any]:
    """A part for each of the keys that move together."""
    parts = (
        item.split("/")
        if isinstance(item, str)
        else list(item)
        if isinstance(item, Iterable)
        else [item]
    )
    spelled = [index for index, key in enumerate(keys) if is_spelled(key)]
    if (
        isinstance(item, str)
        and len(spelled) == 1
        and (surplus := len(parts) - len(keys)) > 0
    ):
        path = slice(
            spelled[0], spelled[0] + surplus + 1
        )  # only that key can name a file in a folder
        parts[path] = ["/".join(parts[path])]
    if len(parts) != len(keys):
        raise InputError(
            f"{checks.shown(item)} has {len(parts)} parts for {len(keys)} keys: "
            f"write each value as {'/'.join(map(str.upper, keys))}, or in a file or Python as a list"
        )
    return parts


def _points(keys: Mapping[str, bool], item: Any) -> list[tuple[Any, ...]]:
    """Ranges advance together, and a single value stands beside each of their steps."""
    parts = _split(list(keys), item) if len(keys) > 1 else [item]
    columns = [
        _expanded(part, is_whole)
        for part, is_whole in zip(parts, keys.values(), strict=True)
    ]
    if len({len(column) for column in columns} - {1}) > 1:
        counts = " and ".join(str(len(column)) for column in columns)
        raise InputError(
            f"the ranges of {checks.shown(item)} have {counts} values: make them equally long"
        )
    longest = max(map(len, columns))
    points = list(
        zip(*(column * (longest // len(column)) for column in columns), strict=True)
    )
    # Rounding to whole numbers repeats values.
    return list(dict.fromkeys(points)) if all(map(_is_log, parts)) else points


def _value(key: str, item: Any, resolve: Resolve | None) -> Value:
    item = item.item() if isinstance(item, np.generic) else item
    if item is None:
        raise InputError("None is not a value: leave it out, or write the default")
    meant = resolve(key, item) if resolve and isinstance(item, str) else item
    # A kernel or covariance becomes an object here, so that its file is read once for the whole grid.
    setting = SETTINGS[key].parse(meant) if is_spelled(key) else meant
    if isinstance(meant, float) and not math.isfinite(meant):
        return Value(setting, repr(meant))
    return Value(
        setting,
        item if isinstance(meant, str | int | float) else spelling.label(setting),
    )


def _axis(keys: Mapping[str, bool], values: Any, resolve: Resolve | None) -> Axis:
    """`keys` says of each whether its values are whole."""
    if isinstance(values, str):
        values = values.split(",")
    elif not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0:
        values = [values]
    points = islice(
        (point for item in values for point in _points(keys, item)), MAX_CELLS + 1
    )
    return [
        {key: _value(key, item, resolve) for key, item in zip(keys, point, strict=True)}
        for point in points
    ]


def parse_axes(
    vary: Mapping[Any, Any],
    method_keys: Mapping[str, tuple[str, bool]] | None = None,
    resolvers: Mapping[Any, Resolve] | None = None,
) -> dict[str, Axis]:
    """Each axis under its name, in the order given.

    `method_keys` has, by its `key_name`, each key that is no setting and whether its values are whole.
    """
    if not isinstance(vary, Mapping):
        raise InputError('vary must map keys to values, as in {"kappa": [1, 2]}')
    axes: dict[str, Axis] = {}
    others, seen = method_keys or {}, list[str]()
    for given, values in vary.items():
        whole: dict[str, bool] = {}
        # The name of a model may hold a plus.
        for key in (
            [key_name(given)]
            if isinstance(given, str) and key_name(given) in others
            else keys_of(given)
        ):
            owner, dot, _ = key.partition(".")
            if not (key in others or (is_spelled(owner) if dot else key in SETTINGS)):
                known = [
                    *SETTINGS,
                    *(name for name, _ in others.values()),
                    *parameter_keys(),
                ]
                raise checks.unknown("key to vary", key, known)
            name, is_whole = others.get(key) or (key, _is_whole(key))
            if name in seen:
                raise InputError(
                    f"{name} is varied twice: list all its values in one place"
                )
            seen.append(name)
            whole[name] = is_whole
        name = "+".join(whole)
        with about(f"vary {name}"):
            axes[name] = _axis(whole, values, (resolvers or {}).get(given))
        if not axes[name]:
            raise InputError(f"vary {name} has no values: give at least one")
    sizes.check_one_form(dict.fromkeys(seen, True))
    return axes


def is_setting(key: str) -> bool:
    """Whether a key belongs to the experiment, and not to a method."""
    return key.partition(".")[0] in SETTINGS


class Variant:
    """A method as a sweep lists it.

    Attributes:
        name: What its cells' keys call it.
        own: The user's object in it, or None.
        code: The fingerprint of that, as far as it can be read; `is_readable` says whether that is all.
        label: What rows call it. That of a user's object is `own:LABEL#CODE`.
    """

    def __init__(self, method: Method, label: str | None = None) -> None:
        self.method, self.name = method, getattr(method, "name", "") or label_of(method)
        self.subject = method.subject if isinstance(method, BuiltIn) else method
        self.own = (
            None
            if isinstance(method, BuiltIn) and not method.is_users
            else self.subject
        )
        self.code: str | None
        self.code, self.is_readable = (
            (None, True) if self.own is None else readable_part(self.own)
        )
        self._given_label, self._variants = label, dict[tuple[Any, ...], Variant]()
        self.label = self._marked(label or self.name)

    def _marked(self, label: str) -> str:
        return f"own:{label}#{self.code}" if self.code else label

    def option_names(self, given: Collection[str] = COMPARISONS) -> Collection[str]:
        """Those that it reads, when these are given."""
        return (
            self.method.option_names(given)
            if isinstance(self.method, BuiltIn)
            else self._defaults
        )

    @cached_property
    def _defaults(self) -> Values:
        return option_defaults(self.method)

    @cached_property
    def parameters(self) -> Values:
        """What its object was made with. A theory has its predictor, and that one's parameters."""
        found = {} if self.subject is None else _parameters(self.subject)
        return (
            found | {"predictor": ""} if isinstance(self.method, LimitMethod) else found
        )

    @cached_property
    def aliases(self) -> list[str]:
        """What a key may call it: `theory:ridge:0.1` is also `theory` and `ridge`."""
        names = [self.name.partition("(")[0], *filter(None, [self._given_label])]
        return list(
            dict.fromkeys(
                each
                for name in names
                for each in (name, *name.split(":"))
                if not each[0].isdigit()
            )
        )

    def with_parameters(self, values: Mapping[str, Any]) -> "Variant":
        """Its label leaves them out, so that the rows of all their values make one curve."""
        if not values:
            return self
        if (key := tuple(map(repr, values.items()))) not in self._variants:
            self._variants[key] = variant = Variant(self._changed(dict(values)))
            label = self._given_label or _without(
                self.name, values, is_spelled=self.own is None
            )
            variant.label = self._marked(label)
        return self._variants[key]

    def _changed(self, values: Values) -> Method:
        if not isinstance(method := self.method, LimitMethod):
            return as_method(_with_parameters(self.subject, values))
        if "predictor" in values:
            method = method.of(values.pop("predictor"))
        if lacking := values.keys() - _parameters(method.subject).keys():
            raise InputError(
                f"{method.name} has no {min(lacking)}: vary its predictor in another sweep"
            )
        return method.of(_with_parameters(method.subject, values)) if values else method


def _without(name: str, varied: Collection[str], is_spelled: bool) -> str:
    if is_spelled:
        parts = name.split(":")
        return ":".join(parts[: 1 if "predictor" in varied or len(parts) < 3 else 2])
    for parameter in varied:
        name = re.sub(rf"\b{re.escape(parameter)}=[^,()]*(, )?", "", name)
    return name.replace(", )", ")").removesuffix("()")


def _is_stack(subject: Any) -> bool:
    return "iclab.models" in sys.modules and isinstance(
        subject, sys.modules["iclab.models"].Stack
    )


def _takes_keywords(subject: Any) -> bool:
    return isinstance(subject, type | partial) or inspect.isroutine(subject)


def _parameters(subject: Any) -> Values:
    """Those that hold a number or text, or have yet to be given."""
    if _is_stack(subject):
        found = {
            name: value
            for part in (*subject.blocks, subject)
            for name, value in parameters(part).items()
        }
    elif _takes_keywords(subject):
        is_class = isinstance(getattr(subject, "func", subject), type)
        try:
            found = keyword_defaults(
                subject, 0 if is_class else 3
            )  # a predictor's first three are the prompt
        except ValueError:  # compiled code may have no signature
            found = {}
        found = {
            name: value for name, value in found.items() if name not in ("dim", "key")
        }
    else:
        found = parameters(subject)
    return {
        name: value
        for name, value in found.items()
        if isinstance(value, int | float | str | None)
        or value is inspect.Parameter.empty
    }


def _with_parameters(subject: Any, values: Mapping[str, Any]) -> Any:
    if _is_stack(subject):
        shape = {
            name: values.get(name, value)
            for name, value in vars(subject).items()
            if name != "blocks"
        }
        changes = (
            {name: values[name] for name in parameters(block) if name in values}
            for block in subject.blocks
        )
        return type(subject)(*map(_with_parameters, subject.blocks, changes), **shape)
    if _takes_keywords(subject):
        return partial(subject, **values)
    if dataclasses.is_dataclass(subject) and not isinstance(subject, type):
        return dataclasses.replace(subject, **values)
    changed = copy.copy(subject)
    for name, value in values.items():
        setattr(changed, name, value)
    return changed


def listed(methods: Any) -> list[Any]:
    """The items of one method, of names separated by commas, or of a list of either."""
    items = methods if isinstance(methods, list | tuple) else [methods]
    return [
        each
        for item in items
        for each in (item.split(",") if isinstance(item, str) else [item])
    ]


def as_variants(methods: Any) -> list[Variant]:
    """An item may also be a mapping from labels to methods. Each is listed once."""
    found: list[Variant] = []
    for item in listed(methods):
        if isinstance(item, Mapping):
            found += [
                Variant(as_method(method), str(label).strip() or None)
                for label, method in item.items()
            ]
        else:
            is_synonym = isinstance(item, str) and item.strip().lower().startswith(
                "finite-size"
            )
            method = as_method(item)
            found.append(
                Variant(
                    method,
                    method.name.replace("theory", "finite-size")
                    if is_synonym
                    else None,
                )
            )
    if not found:
        raise InputError(
            "a sweep needs at least one method, such as theory or simulate"
        )
    # Where not all of an object can be read, only the object itself is known to be the same.
    return list(
        {
            (each.label, each.is_readable or id(each.own)): each for each in found
        }.values()
    )


def method_keys(variants: Sequence[Variant]) -> dict[str, tuple[str, bool]]:
    """By its `key_name`, each key of these methods that can be varied, and whether its values are whole."""
    whole = {
        name: option.type in (int, int | None) for name, option in SWEPT_OPTIONS.items()
    }
    keys = dict.fromkeys(COMPARISONS, False) | whole
    for variant in variants:
        own = {name: type(value) is int for name, value in variant.parameters.items()}
        defaults = (
            {}
            if isinstance(variant.method, BuiltIn)
            else option_defaults(variant.method)
        )
        own |= {
            name: whole.get(name, type(defaults.get(name)) is int)
            for name in variant.option_names()
        }
        keys = (
            own
            | keys
            | {
                f"{alias}.{name}": own[name]
                for alias in variant.aliases
                for name in own
            }
        )
    return {
        key_name(key): (key, is_whole)
        for key, is_whole in keys.items()
        if not is_setting(key)
    }


class Target(NamedTuple):
    """What a varied key sets in a method: an option, or a parameter."""

    name: str
    is_parameter: bool


def targets(
    variant: Variant, keys: Collection[str], variants: Sequence[Variant]
) -> dict[str, Target]:
    """Of each of the keys that concerns it.

    `METHOD.NAME` concerns the methods so called, and beats a plain `NAME`. That is an option if any method
    reads it, and otherwise a parameter.
    """
    found, aliases = {}, set(map(key_name, variant.aliases))
    for key in sorted(keys, key=lambda key: "." in key):
        owner, _, name = key.rpartition(".")
        if is_setting(key) or (owner and key_name(owner) not in aliases):
            continue
        is_option = any(
            name in each.option_names() for each in ([variant] if owner else variants)
        )
        if name in (variant.option_names() if is_option else variant.parameters):
            found[name] = key, not is_option
    return {
        key: Target(name, is_parameter) for name, (key, is_parameter) in found.items()
    }


class Grid(NamedTuple):
    """A sweep's cells, the keys that it varies, and the options and keys that concern none of its methods."""

    cells: list[Cell]
    varied: list[str]
    unread: list[str]


def plan_grid(
    settings: Mapping[str, Any],
    vary: Mapping[Any, Any],
    methods: Any,
    options: Mapping[str, Any],
    resolvers: Mapping[Any, Resolve] | None = None,
    control: bool = False,
) -> Grid:
    """Every cell of a grid. The last key varies fastest, and the method faster still.

    A method has one cell for all the values of a key that does not concern it.
    """
    variants = as_variants(methods)
    known = [
        *SWEPT_OPTIONS,
        *COMPARISONS,
        *(name for each in variants for name in each.option_names()),
    ]
    checks.keywords("option", options, dict.fromkeys(known))
    options = {name: value for name, value in options.items() if value is not None}
    axes = parse_axes(vary, method_keys(variants), resolvers)
    if (
        count := math.prod(map(len, axes.values()))
        * len(variants)
        * (2 if control else 1)
    ) > MAX_CELLS:
        raise InputError(
            f"the sweep has {count:,} cells or more, over the limit of {MAX_CELLS:,}: split it, "
            "or use iclab.asymptotics.curve for the theory"
        )
    sizes.check_one_form(settings)
    base = {
        key: SETTINGS[key].parse(value) if is_spelled(key) else value
        for key, value in settings.items()
    }
    varied = [key for axis in axes.values() for key in axis[0]]
    method_varied = [key for key in varied if not is_setting(key)]
    concerns = [(each, targets(each, method_varied, variants)) for each in variants]

    # All code is read before any is probed, since a first call may load what it needs.
    known_labels: dict[int, tuple[Any, Any]] = {}
    points = [
        _point(
            base,
            {key: value for part in parts for key, value in part.items()},
            known_labels,
        )
        for parts in product(*axes.values())
    ]
    if checks.switch("control", control):
        points, varied = _with_controls(points), [*varied, "control"]
    cells: dict[Any, Cell] = {}
    prober, rival, read = Prober(), _Rivals(), set[str]()
    for point in points:
        for index, (listed, keys) in enumerate(concerns):
            try:
                variant, own, used = _configured(listed, keys, point.values, options)
                if "versus" in own and isinstance(variant.method, BuiltIn):
                    own["versus"] = rival(own["versus"])
                skipped = dict.fromkeys(key for key in method_varied if key not in used)
                cell = _cell(point, variant, own, point.shown | skipped, prober)
            except InputError as error:
                raise located(error, point.shown, listed.name) from None
            may_repeat = skipped or point.control
            cells.setdefault(
                (index, cell.key, *cell.varied.values()) if may_repeat else len(cells),
                cell,
            )
            read |= used
    unread = [
        key for key in dict.fromkeys([*options, *method_varied]) if key not in read
    ]
    return Grid(list(cells.values()), varied, unread)


class _Point(NamedTuple):
    """An experiment of the grid. `control` has the lengths of a control, as settings."""

    values: dict[str, Value]
    shown: Values
    experiment: Experiment
    labels: Values
    control: Values | None = None


def _point(
    base: Mapping[str, Any], values: dict[str, Value], known: dict[int, tuple[Any, Any]]
) -> _Point:
    """`known` has, by its id, each setting that was labelled and its label, since points share most."""
    shown = {key: value.shown for key, value in values.items()}
    try:
        experiment = _experiment(base, values)
        settings = content(experiment)
        known |= {
            id(each): (each, spelling.label(each))
            for each in settings.values()
            if id(each) not in known
        }
        return _Point(
            values,
            shown,
            experiment,
            {key: known[id(each)][1] for key, each in settings.items()},
        )
    except InputError as error:
        raise located(error, shown) from None


def _with_controls(points: list[_Point]) -> list[_Point]:
    """Each point, and after it the independent prompts of the same effective length."""
    pairs = [
        (point._replace(shown=point.shown | {"control": False}), _control(point))
        for point in points
    ]
    if all(point.experiment == control.experiment for point, control in pairs):
        raise InputError(
            "--control is for correlated prompts, and these are independent: give a --kernel"
        )
    return [each for pair in pairs for each in pair]


def _control(point: _Point) -> _Point:
    experiment, changes = point.experiment, dict[str, Any]()
    labels, shown, lengths = dict(point.labels), point.shown | {"control": True}, {}
    for prefix, prompts in (("", experiment.train), ("test_", experiment.test)):
        try:
            context = Experiment(train=prompts.replace(query="independent"))
            worth = iclab.theory(context, finite_size=False).effective_length
        except InputError as error:
            lack = f"--control needs the effective length, and {str(error).partition(': use ')[0]}"
            raise located(
                InputError(f"{lack}: vary context_length yourself"), point.shown
            ) from None
        length = lengths[f"{prefix}control_length"] = max(1, round(worth or 0))
        query = labels[f"{prefix}query"] = (
            "independent" if prompts.query == "correlated" else prompts.query
        )
        if query == "independent" and f"{prefix}query" in shown:
            shown[f"{prefix}query"] = None  # one control serves both queries
        if (
            not prefix or experiment._given.keys() & TEST_KEYS
        ):  # otherwise the test follows training
            changes |= {
                prefix + key: value
                for key, value in (uncorrelated(length) | {"query": query}).items()
            }
    return _Point(point.values, shown, experiment.replace(**changes), labels, lengths)


class _Rivals:
    """Resolves each value of `versus` once. The label of a user's object gets its fingerprint."""

    def __init__(self) -> None:
        self._known: dict[int, Any] = {}

    def __call__(self, given: Any) -> Any:
        from iclab._predictors.resolve import resolve  # the baselines are slow to load

        if id(given) not in self._known:
            named = resolve(given)
            label = (
                None
                if named.is_built_in
                else f"own:{named.label}#{readable_part(named.source)[0]}"
            )
            self._known[id(given)] = resolve(named, label=label)
        return self._known[id(given)]


def _experiment(base: Mapping[str, Any], point: Mapping[str, Value]) -> Experiment:
    settings = sizes.overridden(
        base, {key: value.setting for key, value in point.items() if key in SETTINGS}
    )
    dotted = [key for key in point if "." in key and is_setting(key)]
    # Training's parameters come first, since a test setting that is unset starts from training's.
    for key in sorted(dotted, key=lambda key: key.startswith("test_")):
        owner = key.partition(".")[0]
        trained = settings.get(
            owner.removeprefix("test_"), SETTINGS[owner].default_value
        )
        settings[owner] = with_parameter(
            settings.get(owner, trained), key, point[key].setting
        )
    return Experiment(**settings)


def _configured(
    listed: Variant,
    keys: Mapping[str, Target],
    values: Mapping[str, Value],
    options: Mapping[str, Any],
) -> tuple[Variant, Values, set[str]]:
    """The method with its parameters at a point, its options there, and the keys and options that it used."""
    given, changes = dict(options), dict[str, Any]()
    for key, target in keys.items():
        (changes if target.is_parameter else given)[target.name] = values[key].setting
    variant = listed.with_parameters(changes)
    own = {name: given[name] for name in variant.option_names(given) if name in given}
    used = {
        key for key, target in keys.items() if target.is_parameter or target.name in own
    }
    return variant, own, used | (own.keys() & options.keys())


def _cell(
    point: _Point, variant: Variant, options: Values, varied: Values, prober: Prober
) -> Cell:
    method, labels = variant.method, point.labels
    if isinstance(method, BuiltIn):
        kind, request = method.kind, method.request(point.experiment, options)
    else:
        kind, request = "own", _request(method, point.experiment, options)
    experiment, settings, scoring, needs = request
    if experiment is not point.experiment:
        labels = labels | {
            name: sizes_used(experiment)[name] for name in ("n_prompts", "n_tasks")
        }
    settings = settings | (point.control or {})
    if "versus" in settings:
        varied |= {
            key: settings["versus"]
            for key in varied
            if key.endswith("versus") and varied[key]
        }
    probes, answers, failure = prober.first_answers(
        experiment, labels, method, options, variant.is_readable
    )
    parts = labels, variant.name, kind, revision(kind), settings, variant.code, probes
    identity = dict(zip(IDENTITY, parts, strict=True))
    return Cell(
        experiment,
        method,
        options,
        identity,
        variant.label,
        varied,
        prober.began,
        scoring,
        needs,
        answers,
        failure,
    )


def _request(method: Method, experiment: Experiment, options: Values) -> Request:
    """That of a user's method."""
    settings = option_defaults(method) | options
    for name, value in settings.items():
        if value is inspect.Parameter.empty:
            raise InputError(
                f"the method needs its option {name}: vary it, or give it a default"
            )
        if not isinstance(value, str | int | float | None):
            raise InputError(
                f"the option {name} is {checks.shown(value)}: options are numbers and text, so make it "
                "an attribute of the method"
            )
        if isinstance(value, float) and not math.isfinite(
            value
        ):  # strict JSON has no infinity
            settings[name] = repr(value)
    fitting = (
        keyword_defaults(method.fit, 1)
        if isinstance(method, FittedMethod)
        else settings
    )
    return Request(
        experiment, settings, [name for name in settings if name not in fitting]
    )

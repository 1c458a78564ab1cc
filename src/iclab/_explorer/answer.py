"""From a view to its numbers: the experiments along an axis, each line's theory, and the page's JSON."""

import logging
import math
import threading
from collections.abc import Collection
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import tomli_w

import iclab
from iclab._explorer.view import (
    AXES,
    CONTROLS,
    DEFAULTS,
    FAMILIES,
    FOLLOW,
    LINES,
    SETTINGS,
    Choices,
    Line,
    Slider,
    View,
)


class Point(NamedTuple):
    """One choice of every setting. It is hashable, so answers can be kept."""

    values: tuple[str, ...]

    @classmethod
    def of(cls, choices: Choices) -> "Point":
        return cls(tuple(choices[name] for name in SETTINGS))

    @property
    def choices(self) -> Choices:
        return dict(zip(SETTINGS, self.values, strict=True))

    def replace(self, **changes: str) -> "Point":
        return Point.of(self.choices | changes)

    @property
    def settings(self) -> dict[str, Any]:
        """As an experiment file holds them."""
        dim = int(self.choices["dim"])
        places = {"half": dim // 2, "quarter": dim // 4, "first": 1, "last": dim}

        def typed(name: str, value: str) -> Any:
            if isinstance(CONTROLS[name], Slider):
                return dim if name == "dim" else float(value)
            family, colon, argument = value.partition(":")
            return f"{family}{colon}{places.get(argument, argument)}"

        return {
            name: typed(name, value)
            for name, value in self.choices.items()
            if value != FOLLOW
        }

    @property
    def ridge(self) -> float:
        return float(self.choices["ridge"])

    @property
    def experiment(self) -> iclab.Experiment:
        return _experiment(self)

    @property
    def command(self) -> str:
        """It names the sizes, and whatever else is off its default."""
        always, settings = ("dim", "alpha", "kappa", "tau"), self.settings
        flags = (
            f"--{name.replace('_', '-')} {value if isinstance(CONTROLS[name], Slider) else settings[name]}"
            for name, value in self.choices.items()
            if name in always or value != DEFAULTS[name]
        )
        return " ".join(["iclab theory", *flags])


@lru_cache(maxsize=1024)
def _experiment(point: Point) -> iclab.Experiment:
    return iclab.Experiment(
        **{name: value for name, value in point.settings.items() if name != "ridge"}
    )


def _with_parameter(value: str) -> str:
    """Independence is where the exponential kernel starts, so a correlation's axis changes no setting."""
    return "exponential:0" if value == "independent" else value


class Axis(NamedTuple):
    """A setting, and its values along the chart. `key` is what a sweep varies."""

    name: str
    label: str
    key: str
    values: tuple[str, ...]
    logarithmic: bool

    @classmethod
    def of(cls, choices: Choices) -> "Axis":
        name = choices["axis"]
        if isinstance(control := CONTROLS[name], Slider):
            return cls(
                name,
                AXES[name],
                name,
                tuple(value for value in control.values if value != "0"),
                True,
            )
        kind = _with_parameter(choices[name]).partition(":")[0]
        family = FAMILIES[kind]
        label = f"{family.parameter} of the {'tokens' if name == 'kernel' else 'noise'}"
        return cls(
            name,
            label,
            f"{name}.{family.field}",
            tuple(f"{kind}:{x}" for x in family.values),
            False,
        )

    @property
    def numbers(self) -> list[float]:
        return [number_in(value) for value in self.values]

    def through(self, point: Point) -> tuple[Point, ...]:
        return tuple(point.replace(**{self.name: value}) for value in self.values)

    def place_of(self, point: Point) -> float:
        """Where it is drawn. A ratio is that of the whole sizes used, or a curve would have steps."""
        is_ratio = self.name in ("alpha", "kappa", "tau")
        return (
            getattr(point.experiment, self.name)
            if is_ratio
            else number_in(point.choices[self.name])
        )

    def suits(self, point: Point) -> bool:
        """The parameter of one family of kernels means nothing to another."""
        kind = _with_parameter(point.choices[self.name]).partition(":")[0]
        return self.logarithmic or self.values[0].startswith(f"{kind}:")


def number_in(value: str) -> float:
    """Of a slider's value or a kernel's."""
    return float(_with_parameter(value).rpartition(":")[2])


# A regression or a descent decomposes the context's correlations, which takes seconds beyond this.
LONGEST_CORRELATED_CONTEXT = 512
_PATIENCE_SECONDS, _MOST_KEPT = 0.15, 20_000
_PINNED_LINES = ("icl_finite", "icl")
Points = tuple[Point, ...]

REASONS = {
    "concentrated-context": "A context is worth only a few independent examples, so the theory comes out "
    "too low. Lengthen the context or weaken the correlation.",
    "few-directions": "The tasks lie in only a few directions, where the theory tends to be too low.",
    "small-pool": "The pool has only a few tasks, too few for the theory. Raise κ or d.",
    "diverges": "The error is infinite: with as many training prompts as weights and no ridge, the model "
    "fits every accident of its training set. Add a ridge, or move τ away from 1.",
    "near-peak": "Near τ = 1 with little ridge, the true error depends strongly on d.",
    "rough-correction": "At this d the formula may miss {} of the error. Simulate to check.",
    "no-correction": "The formula has no solution, as d is too small for these settings. Simulate instead.",
    "unsolved": "The theory's equations could not be solved. Simulate instead.",
    "regression-diverges": "The error is infinite: with as many examples as dimensions, least squares fits "
    "the noise exactly.",
    "regression-near-peak": "With about as many examples as there are directions to learn, or few of either, "
    "the true error depends strongly on d.",
    "regression-rough-correction": "With about as many examples as dimensions, a few prompts decide the "
    "error, and the formula is rough.",
    "no-softmax": "Its formula needs linear labels, and isotropic features and training tasks. As d → ∞ it "
    "also needs an independent query.",
    "no-descent": "Its formula needs linear labels, uncorrelated noise and isotropic training tasks. With "
    "uneven features it needs isotropic test tasks, and has no limit d → ∞.",
    "imprecise": "A few prompts decide this error, so its standard error is over 1%.",
    "rare-prompts": "Much of this error comes from rare prompts, on which the steps overshoot.",
    "overflows": "The error is too large to compute.",
    "few-stretches": "The context is too short, against its correlation, for the limit of softmax.",
    "nonlinear-floor": "There is no formula for it with nonlinear labels.",
    "slow-regression": f"The page leaves out correlated contexts of over {LONGEST_CORRELATED_CONTEXT} "
    "examples, which take seconds each.",
    "solver-not-converged": "The fit did not converge, so the point cannot be trusted. Add a ridge.",
    "simulated-at-peak": "On the peak, the errors vary too wildly to have a useful mean. Add a ridge.",
    "heavy-tails": "A few test prompts make up much of the error, so the error bar is unreliable.",
}


class Reading(NamedTuple):
    """A value, NaN where there is none, and the codes of the reasons to doubt or lack it.

    `neglected` is the share of it that the finite-size correction may miss.
    """

    value: float
    codes: tuple[str, ...] = ()
    stderr: float | None = None
    neglected: float = 0.0
    is_pending: bool = False


def reason(code: str, neglected: float = 0.0) -> str:
    """In the page's words. The library's own texts name flags."""
    text = REASONS.get(
        code, f"iclab warns here ({code}). Run the command below to read why."
    )
    return text.format(
        f"up to about {neglected:.0%}" if neglected < 0.5 else "half or more"
    )


@lru_cache(maxsize=256)
def _curve(points: Points, finite_size: bool) -> "iclab.asymptotics.Curve | None":
    """None if the theory finds no solution at one of the points."""
    experiments, ridges = (
        [point.experiment for point in points],
        [point.ridge for point in points],
    )
    try:
        return iclab.asymptotics.curve(
            experiments, ridge=ridges, finite_size=finite_size
        )
    except iclab.ComputationError:
        return None


def _attention(field: str, points: Points, finite_size: bool) -> list[Reading]:
    if field == "query_gain":
        independent = tuple(point.replace(query="independent") for point in points)
        unaided, actual = (
            _attention("icl_error", each, finite_size) for each in (independent, points)
        )
        return [
            Reading(
                without.value - own.value,
                tuple(dict.fromkeys(own.codes + without.codes)),
                neglected=max(own.neglected, without.neglected),
            )
            for without, own in zip(unaided, actual, strict=True)
        ]
    if (curve := _curve(points, finite_size)) is None:
        if len(points) == 1:
            return [Reading(math.nan, ("unsolved",))]
        return [_attention(field, (point,), finite_size)[0] for point in points]
    readings = []
    for index, value in enumerate(getattr(curve, field).tolist()):
        # The effective length is exact. A warning that an error diverges may be about another field.
        codes = tuple(
            code
            for code, mask in curve.warning_masks.items()
            if mask[index]
            and field != "effective_length"
            and (code != "diverges" or math.isinf(value))
        )
        readings.append(
            Reading(
                value, codes, neglected=curve.neglected[index] if finite_size else 0.0
            )
        )
    return readings


def _is_for_stated_d(line: Line, choices: Choices) -> bool:
    return choices["size"] == "stated" if line.finite_size is None else line.finite_size


def _method(line: Line, choices: Choices) -> str:
    """As a sweep names it."""
    theory = "theory" if _is_for_stated_d(line, choices) else "asymptotic"
    return (
        theory
        if line.predictor == "attention"
        else f"{theory}:{line.predictor.format(**choices)}"
    )


@lru_cache(maxsize=4096)
def _is_covered(method: str, point: Point) -> bool:
    try:
        iclab.methods.as_method(method).check(point.experiment)
    except iclab.InputError:
        return False
    return True


class Question(NamedTuple):
    """The error of another predictor than attention, at one point."""

    line: Line
    method: str
    point: Point

    @classmethod
    def of(cls, line: Line, choices: Choices, point: Point) -> "Question":
        """It has no pretraining, so points that differ only in that share one answer."""
        pretraining = {name: DEFAULTS[name] for name in ("kappa", "tau", "ridge")}
        return cls(line, _method(line, choices), point.replace(**pretraining))

    def reading(self) -> Reading:
        choices, experiment = self.point.choices, self.point.experiment
        is_correlated = (
            choices["kernel"] != "independent"
            or choices["noise_kernel"] != "independent"
        )
        is_long = experiment.context_length > LONGEST_CORRELATED_CONTEXT
        if is_correlated and is_long and "softmax" not in self.method:
            return Reading(math.nan, ("slow-regression",))
        if not _is_covered(self.method, self.point):
            return Reading(math.nan, (self.line.refusal,))
        try:
            result = iclab.methods.as_method(self.method).run(experiment)
        except iclab.ComputationError:
            return Reading(math.nan, ("unsolved",))
        codes = (warning.code for warning in result.warnings)
        own = (
            f"regression-{code}" if f"regression-{code}" in REASONS else code
            for code in codes
        )
        return Reading(result.icl_error, tuple(own), result.icl_stderr)


class Worker:
    """Answers the latest questions in a thread, since one may take a second and the page must not wait."""

    def __init__(self) -> None:
        self._known: dict[Question, Reading] = {}
        self._wanted: list[Question] = []
        self._news, self._is_working = threading.Condition(), False

    def readings(
        self, questions: list[Question], patience: float | None
    ) -> dict[Question, Reading]:
        """What is known within `patience` seconds. The rest is pending, and is worked on in this order."""
        with self._news:
            if len(self._known) > _MOST_KEPT:
                self._known.clear()
            self._wanted = questions
            if not self._is_working:
                self._is_working = True
                threading.Thread(target=self._work, daemon=False).start()
            self._news.wait_for(
                lambda: all(each in self._known for each in questions), patience
            )
            return {
                each: self._known.get(each, Reading(math.nan, is_pending=True))
                for each in questions
            }

    def _next(self) -> Question | None:
        with self._news:
            left = (each for each in self._wanted if each not in self._known)
            question = next(left, None) if threading.main_thread().is_alive() else None
            self._is_working = question is not None
            return question

    def _work(self) -> None:
        while question := self._next():
            try:
                reading = question.reading()
            except Exception:  # or the page would wait for ever
                logging.getLogger(__name__).exception("%s failed", question.method)
                reading = Reading(math.nan, ("unsolved",))
            with self._news:
                self._known[question] = reading
                self._news.notify_all()


_WORKER = Worker()


def _lines(
    view: View, asked: list[tuple[Points, Collection[str]]], patience: float | None
) -> list[dict[str, list[Reading]]]:
    """For each row of points, the readings of its lines."""
    places = {
        (key, point): index
        for points, keys in reversed(asked)
        for key in keys
        for index, point in enumerate(points)
        if LINES[key].predictor != "attention"
    }
    questions = {
        (key, point): Question.of(LINES[key], view.choices, point)
        for key, point in places
    }
    # Quick lines come first, and every 16th point of a line before every 8th, so that its shape shows early.
    order = sorted(
        places,
        key=lambda each: (
            LINES[each[0]].is_slow,
            -math.gcd(places[each], 16),
            places[each],
        ),
    )
    known = _WORKER.readings([questions[each] for each in order], patience)

    def readings(key: str, points: Points) -> list[Reading]:
        if (line := LINES[key]).predictor == "attention":
            return _attention(line.field, points, _is_for_stated_d(line, view.choices))
        return [known[questions[key, point]] for point in points]

    return [{key: readings(key, points) for key in keys} for points, keys in asked]


def _sweep_file(view: View, point: Point, axis: Axis) -> str:
    """An experiment file: `iclab theory` gives the point, and `iclab sweep` each ticked line.

    A sweep refuses all if one cell has no formula, so such lines and values are left out.
    """
    points, ticked = (
        axis.through(point),
        dict.fromkeys(_method(LINES[key], view.choices) for key in view.lines),
    )
    covered = {
        name: [":" not in name or _is_covered(name, each) for each in points]
        for name in ticked
    }
    methods = [name for name in ticked if any(covered[name])]
    numbers = [
        x
        for index, x in enumerate(axis.numbers)
        if all(covered[name][index] for name in methods)
    ]
    settings = point.replace(
        **{axis.name: _with_parameter(point.choices[axis.name])}
    ).settings
    chosen = {"method": methods} if methods else {}
    return tomli_w.dumps(
        {"format_version": 1, **settings, **chosen, "vary": {axis.key: numbers}}
    )


def _encoded(reading: Reading) -> dict[str, Any]:
    """JSON has no number for what is infinite or missing."""
    value = reading.value
    return {
        "value": value if math.isfinite(value) else None,
        "infinite": math.isinf(value),
        "codes": reading.codes,
        "stderr": reading.stderr,
        "pending": reading.is_pending,
    }


def curve_id(point: Point, axis: Axis) -> str:
    """The same for all points of one curve, so that its simulated points can be found again."""
    return " ".join([axis.name, *axis.through(point)[0].values])


def stretches(numbers: list[float], marked: list[bool]) -> str:
    """Where along the axis something holds.

    >>> stretches([1, 2, 3, 4, 5], [True, True, False, False, True])
    'from 1 to 2 and at 5'
    """
    if all(marked):
        return "everywhere"
    pairs = groupby(zip(numbers, marked, strict=True), key=lambda pair: pair[1])
    runs = ([number for number, _ in run] for is_marked, run in pairs if is_marked)
    return " and ".join(
        f"from {run[0]:g} to {run[-1]:g}" if run[1:] else f"at {run[0]:g}"
        for run in runs
    )


def _notes(axis: Axis, lines: dict[str, list[Reading]]) -> list[dict[str, str]]:
    """One for each reason. Its subject names the lines and stretches that it applies to."""
    notes = []
    for code in dict.fromkeys(
        code for line in lines.values() for each in line for code in each.codes
    ):
        labels: dict[str, list[str]] = {}
        for key, readings in lines.items():
            if any(marked := [code in reading.codes for reading in readings]):
                labels.setdefault(stretches(axis.numbers, marked), []).append(
                    LINES[key].label
                )
        subject = "; ".join(
            f"{' and '.join(names)} ({where})" for where, names in labels.items()
        )
        worst = max(each.neglected for line in lines.values() for each in line)
        notes.append({"subject": subject, "reason": reason(code, worst)})
    return notes


def _shown(
    point: Point, axis: Axis, lines: dict[str, list[Reading]]
) -> dict[str, Any] | None:
    if not axis.suits(point):
        return None
    return {
        "id": curve_id(point, axis),
        "x": [*map(axis.place_of, axis.through(point))],
        "lines": {
            key: list(map(_encoded, readings)) for key, readings in lines.items()
        },
        "notes": _notes(axis, lines),
    }


def answer(view: View, patience: float | None = _PATIENCE_SECONDS) -> dict[str, Any]:
    """`pending` counts the points that were not ready within `patience` seconds. Ask again for them."""
    point, axis, pins = (
        Point.of(view.choices),
        Axis.of(view.choices),
        [*map(Point.of, view.pins)],
    )
    pinned_keys = [key for key in _PINNED_LINES if key in view.lines] or [
        _PINNED_LINES[0]
    ]
    asked: list[tuple[Points, Collection[str]]] = [
        (
            (point,),
            [
                key
                for key, line in LINES.items()
                if key in view.lines or not line.is_slow
            ],
        ),
        (axis.through(point), view.lines),
        *((axis.through(pin), pinned_keys if axis.suits(pin) else []) for pin in pins),
    ]
    here, current, *pinned = _lines(view, asked, patience)
    is_limit = bool(view.lines) and not any(
        _is_for_stated_d(LINES[key], view.choices) for key in view.lines
    )
    return {
        "axis": {
            "key": axis.key,
            "label": axis.label,
            "logarithmic": axis.logarithmic,
            "numbers": axis.numbers,
            "chosen": number_in(view.choices[axis.name]),
            "mark": axis.place_of(point),
        },
        "curve": _shown(point, axis, current),
        "pins": [
            _shown(pin, axis, lines) for pin, lines in zip(pins, pinned, strict=True)
        ],
        "here": {
            key: _encoded(each)
            | {"reasons": [reason(code, each.neglected) for code in each.codes]}
            for key, (each,) in here.items()
        },
        "pending": sum(
            each.is_pending
            for line in (*here.values(), *current.values())
            for each in line
        ),
        "command": f"{point.command} --no-finite-size" if is_limit else point.command,
        "file": _sweep_file(view, point, axis),
    }

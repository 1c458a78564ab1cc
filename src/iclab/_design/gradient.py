"""The exact gradient of the asymptotic ICL error in the task covariances, in reverse mode.

The tape knows only the few array operations that the formula uses. With autograd in its place, each step
of a search took five times as long.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from iclab._theory.geometry import Values
from iclab._theory.limit import Penalty, Resolvent, errors_at, solve_fixed_point
from iclab._theory.problem import ContextNumbers, Problem

Pullback = Callable[[np.ndarray], np.ndarray]


def _value(operand: Any) -> Any:
    return operand.value if isinstance(operand, _Taped) else operand


def _summed_to(shape: tuple[int, ...], adjoint: np.ndarray) -> np.ndarray:
    """Undo broadcasting."""
    if adjoint.shape == shape:
        return adjoint
    extra = adjoint.ndim - len(shape)
    stretched = (extra + axis for axis, size in enumerate(shape) if size == 1)
    return adjoint.sum((*range(extra), *stretched)).reshape(shape)


class _Taped:
    """An array that records how it was made. All that derive from one input share its `tape`."""

    __slots__ = ("adjoint", "shape", "sources", "tape", "value")
    __array_ufunc__ = None  # so that an array on the left defers to the methods below

    def __init__(
        self, value: Any, tape: list["_Taped"], sources: list[tuple["_Taped", Pullback]]
    ) -> None:
        self.value, self.tape, self.sources = np.asarray(value), tape, sources
        self.shape = self.value.shape
        self.adjoint: Any = None
        tape.append(self)

    def _made(self, value: Any, *sources: tuple[Any, Pullback]) -> "_Taped":
        return _Taped(
            value, self.tape, [each for each in sources if isinstance(each[0], _Taped)]
        )

    def __add__(self, other: Any) -> "_Taped":
        if isinstance(other, float) and other == 0:
            return self
        return self._made(
            self.value + _value(other), (self, np.asarray), (other, np.asarray)
        )

    def __sub__(self, other: Any) -> "_Taped":
        return self._made(
            self.value - _value(other), (self, np.asarray), (other, np.negative)
        )

    def __rsub__(self, other: Any) -> "_Taped":
        return self._made(other - self.value, (self, np.negative))

    def __mul__(self, other: Any) -> "_Taped":
        if isinstance(other, float) and other in (
            0,
            1,
        ):  # as for a query that is independent
            return self if other else self._made(np.zeros(self.shape))
        left, right = self.value, _value(other)
        return self._made(
            left * right, (self, lambda up: up * right), (other, lambda up: up * left)
        )

    def __pow__(self, power: int) -> "_Taped":
        return self._made(
            self.value**power, (self, lambda up: up * power * self.value ** (power - 1))
        )

    def __truediv__(self, other: Any) -> "_Taped":
        return self * (1 / other)

    def __rtruediv__(self, other: Any) -> "_Taped":
        quotient = other / self.value
        return self._made(quotient, (self, lambda up: -up * quotient / self.value))

    __radd__, __rmul__ = __add__, __mul__

    def _product(self, left: Any, right: Any) -> "_Taped":
        first, second = _value(left), _value(right)
        if second.ndim == 1:
            sources = (
                (left, lambda up: up[..., None] * second),
                (right, lambda up: up[..., None] * first),
            )
        else:
            sources = (
                (left, lambda up: up @ second.mT),
                (right, lambda up: first.mT @ up),
            )
        return self._made(first @ second, *sources)

    def __matmul__(self, other: Any) -> "_Taped":
        return self._product(self, other)

    def __rmatmul__(self, other: Any) -> "_Taped":
        return self._product(other, self)

    def __array_function__(
        self, function: Any, types: Any, args: Any, keywords: Any
    ) -> Any:
        if function is not np.linalg.inv:
            return NotImplemented
        inverse = function(self.value)
        return self._made(inverse, (self, lambda up: -inverse.mT @ up @ inverse.mT))

    @property
    def mT(self) -> "_Taped":
        return self._made(self.value.mT, (self, np.matrix_transpose))

    def reshape(self, shape: tuple[int, ...]) -> "_Taped":
        return self._made(
            self.value.reshape(shape), (self, lambda up: up.reshape(self.shape))
        )

    def __getitem__(self, index: Any) -> "_Taped":
        """Only to add or drop axes of length 1."""
        return self.reshape(self.value[index].shape)

    def sum(self, axes: int | tuple[int, ...]) -> "_Taped":
        total = self.value.sum(axes)
        return self._made(
            total,
            (self, lambda up: np.broadcast_to(np.expand_dims(up, axes), self.shape)),
        )


def _value_and_gradients(
    function: Callable[..., _Taped], *inputs: Any
) -> tuple[float, list[np.ndarray]]:
    """The value of a scalar `function`, and its gradient in each input, for about three times its cost."""
    tape: list[_Taped] = []
    leaves = [_Taped(each, tape, []) for each in inputs]
    output = function(*leaves)
    output.adjoint = np.ones(())
    while len(tape) > len(leaves):
        if (node := tape.pop()).adjoint is not None:
            for source, pullback in node.sources:
                part = _summed_to(source.shape, np.asarray(pullback(node.adjoint)))
                source.adjoint = (
                    part if source.adjoint is None else source.adjoint + part
                )
        node.sources.clear()  # frees the arrays that the pullbacks hold
    tape.clear()
    return float(output.value), [
        np.zeros(leaf.shape) if leaf.adjoint is None else leaf.adjoint
        for leaf in leaves
    ]


class Sensitivity(NamedTuple):
    """The error, and its gradients in the geometry's C̃ and, if asked for, in its W."""

    icl_error: float
    to_tasks: np.ndarray
    to_test_tasks: Values = None


def sensitivity(
    problem: Problem, slopes: ContextNumbers | None, in_test_too: bool
) -> Sensitivity:
    """`slopes` says how the training prompts change with tr[C̃]. Without it they are held fixed.

    The fixed point is found first, on plain arrays. One more Newton step from it changes no value, and
    carries the derivative that the implicit function theorem gives.
    """
    root, geometry = solve_fixed_point(problem), problem.geometry

    def error(tasks: Values, test_tasks: Values = geometry.test_tasks) -> Values:
        moved = problem._replace(
            geometry=geometry._replace(tasks=tasks, test_tasks=test_tasks)
        )
        if slopes is not None:
            change = geometry.algebra.trace(tasks - geometry.tasks)
            pairs = zip(problem.train, slopes, strict=True)
            moved = moved._replace(
                train=ContextNumbers(
                    *(at + slope * change if slope else at for at, slope in pairs)
                )
            )
        effective = root.penalty.effective_ridge
        if effective > 0:
            excess = Resolvent(Penalty(moved, effective), root.g).ridge_condition()[0]
            effective = effective - excess * (effective / root.ridge_condition()[1])
        penalty = Penalty(moved, effective)
        resolvent = Resolvent(penalty, root.g + Resolvent(penalty, root.g).g_step)
        return errors_at(resolvent).icl

    inputs = [geometry.tasks, geometry.test_tasks] if in_test_too else [geometry.tasks]
    icl, gradients = _value_and_gradients(error, *inputs)
    return Sensitivity(icl, *gradients)

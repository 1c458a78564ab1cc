"""This module differentiates a function of arrays in reverse mode.

The tape knows only the few array operations that the formula for attention uses. With
the library autograd in its place, each step of a search took five times as long.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from types import EllipsisType
from typing import Union

import numpy as np

Plain = float | np.ndarray
Operand = Union["Taped", float, np.ndarray]
# A pullback turns the gradient in an operation's result into that in one operand.
Pullback = Callable[[np.ndarray], np.ndarray]
Index = int | slice | EllipsisType | None


class Taped:
    """This class is an array that records how it was made.

    Attributes:
        value: The array itself.
        shape: Its shape.
        tape: Every array that derives from the same inputs, in the order of making.
        sources: The taped operands that it was made from, each with its pullback.
        adjoint: The gradient of the output in this array, once any has reached it.
    """

    __slots__ = ("adjoint", "shape", "sources", "tape", "value")
    # This makes a NumPy array on the left of an operator defer to the methods below.
    __array_ufunc__ = None

    def __init__(
        self, value: Plain, tape: list["Taped"], sources: list[tuple["Taped", Pullback]]
    ) -> None:
        self.value = np.asarray(value)
        self.shape = self.value.shape
        self.tape = tape
        self.sources = sources
        self.adjoint: np.ndarray | None = None
        tape.append(self)

    def _record(self, value: Plain, *operands: tuple[Operand, Pullback]) -> "Taped":
        """Put the result of an operation on the tape. Plain operands are constants."""
        sources = [
            (operand, pullback)
            for operand, pullback in operands
            if isinstance(operand, Taped)
        ]
        return Taped(value, self.tape, sources)

    def __add__(self, other: Operand) -> "Taped":
        if isinstance(other, float) and other == 0:
            return self
        total = self.value + _value_of(other)
        return self._record(total, (self, np.asarray), (other, np.asarray))

    def __sub__(self, other: Operand) -> "Taped":
        difference = self.value - _value_of(other)
        return self._record(difference, (self, np.asarray), (other, np.negative))

    def __rsub__(self, other: Plain) -> "Taped":
        return self._record(other - self.value, (self, np.negative))

    def __mul__(self, other: Operand) -> "Taped":
        # An independent query makes many factors 0 or 1, which need no pullback.
        if isinstance(other, float) and other == 1:
            return self
        if isinstance(other, float) and other == 0:
            return self._record(np.zeros(self.shape))
        left = self.value
        right = _value_of(other)
        return self._record(
            left * right,
            (self, lambda adjoint: adjoint * right),
            (other, lambda adjoint: adjoint * left),
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __pow__(self, power: int) -> "Taped":
        def pullback(adjoint: np.ndarray) -> np.ndarray:
            return adjoint * power * self.value ** (power - 1)

        return self._record(self.value**power, (self, pullback))

    def __truediv__(self, other: Operand) -> "Taped":
        return self * (1 / other)

    def __rtruediv__(self, other: Plain) -> "Taped":
        quotient = other / self.value

        def pullback(adjoint: np.ndarray) -> np.ndarray:
            return -adjoint * quotient / self.value

        return self._record(quotient, (self, pullback))

    def __matmul__(self, other: Operand) -> "Taped":
        return self._matrix_product(self, other)

    def __rmatmul__(self, other: Operand) -> "Taped":
        return self._matrix_product(other, self)

    def _matrix_product(self, left: Operand, right: Operand) -> "Taped":
        """Multiply a matrix by a vector or by a matrix. Either may be taped."""
        first = np.asarray(_value_of(left))
        second = np.asarray(_value_of(right))
        if second.ndim == 1:
            return self._record(
                first @ second,
                (left, lambda adjoint: adjoint[..., None] * second),
                (right, lambda adjoint: adjoint[..., None] * first),
            )
        return self._record(
            first @ second,
            (left, lambda adjoint: adjoint @ second.mT),
            (right, lambda adjoint: first.mT @ adjoint),
        )

    def __array_function__(
        self,
        function: Callable[..., np.ndarray],
        types: Collection[type],
        args: Sequence[object],
        keywords: Mapping[str, object],
    ) -> "Taped":
        """Take part in `np.linalg.inv`, the only NumPy function that the tape knows."""
        if function is not np.linalg.inv:
            return NotImplemented
        inverse = function(self.value)

        def pullback(adjoint: np.ndarray) -> np.ndarray:
            return -inverse.mT @ adjoint @ inverse.mT

        return self._record(inverse, (self, pullback))

    @property
    def mT(self) -> "Taped":
        """The array with its last two axes swapped."""
        return self._record(self.value.mT, (self, np.matrix_transpose))

    def reshape(self, shape: tuple[int, ...]) -> "Taped":
        """Return the same entries in another shape."""

        def pullback(adjoint: np.ndarray) -> np.ndarray:
            return adjoint.reshape(self.shape)

        return self._record(self.value.reshape(shape), (self, pullback))

    def __getitem__(self, index: Index | tuple[Index, ...]) -> "Taped":
        """Add or drop axes of length 1. No other indexing is supported."""
        return self.reshape(self.value[index].shape)

    def sum(self, axes: int | tuple[int, ...]) -> "Taped":
        """Sum over some axes."""

        def pullback(adjoint: np.ndarray) -> np.ndarray:
            return np.broadcast_to(np.expand_dims(adjoint, axes), self.shape)

        return self._record(self.value.sum(axes), (self, pullback))


def value_and_gradients(
    function: Callable[..., object], *inputs: np.ndarray
) -> tuple[float, list[np.ndarray]]:
    """Return a scalar function's value, and its gradient in each input.

    The function is written for arrays, and is called with taped ones in their place.
    The gradients cost about three times as much as the function.
    """
    tape: list[Taped] = []
    leaves = [Taped(array, tape, []) for array in inputs]
    output = function(*leaves)
    assert isinstance(output, Taped)
    output.adjoint = np.ones(())
    while len(tape) > len(leaves):
        _pass_back(tape.pop())
    tape.clear()
    gradients = [
        np.zeros(leaf.shape) if leaf.adjoint is None else leaf.adjoint
        for leaf in leaves
    ]
    return float(output.value), gradients


def _pass_back(node: Taped) -> None:
    """Add a node's gradient to those of the arrays that it was made from."""
    if node.adjoint is not None:
        for source, pullback in node.sources:
            part = _summed_to(source.shape, np.asarray(pullback(node.adjoint)))
            source.adjoint = part if source.adjoint is None else source.adjoint + part
    # This frees the arrays that the pullbacks hold.
    node.sources.clear()


def _value_of(operand: Operand) -> Plain:
    return operand.value if isinstance(operand, Taped) else operand


def _summed_to(shape: tuple[int, ...], adjoint: np.ndarray) -> np.ndarray:
    """Sum a gradient over the axes that broadcasting added or stretched."""
    if adjoint.shape == shape:
        return adjoint
    added = adjoint.ndim - len(shape)
    stretched = [added + axis for axis, size in enumerate(shape) if size == 1]
    return adjoint.sum((*range(added), *stretched)).reshape(shape)

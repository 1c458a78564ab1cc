"""This module lets a `torch.nn.Module` stand as a predictor.

iclab does not depend on PyTorch. Whoever has made a module has imported it already.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from iclab._experiment.experiment import Experiment
from iclab._predictors.base import Baseline, Rule
from iclab._predictors.prediction import Prediction
from iclab._support.errors import InputError

if TYPE_CHECKING:
    import torch

_INPUTS = "x[batch, ℓ, d], y[batch, ℓ] and x_query[batch, d]"


def is_torch_module(value: object) -> bool:
    """Say whether a value is an instance of `torch.nn.Module`."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


@dataclass(frozen=True)
class TorchModule(Baseline):
    """This class calls a module on tensors of the module's own type and device.

    The module runs in evaluation mode and without gradients, and is left as it was.
    """

    module: "torch.nn.Module"

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.module.forward).bind("x", "y", "x_query")
        except TypeError:
            raise InputError(
                f"{type(self.module).__name__}.forward must take the three tensors "
                f"{_INPUTS}: wrap it in a module whose forward(self, x, y, x_query) "
                "builds its input from them"
            ) from None
        except ValueError:  # A compiled module need not have a signature.
            pass

    def _for(self, experiment: Experiment, seed: int) -> Rule:
        predict = partial(self._answer, self.module)
        fast_path = getattr(self.module, "by_position", None)
        if fast_path is None:
            return Rule(predict)
        return Rule(predict, by_position=partial(self._answer, fast_path))

    def _answer(
        self,
        call: Callable[..., Any],
        x: np.ndarray,
        y: np.ndarray,
        x_query: np.ndarray,
    ) -> Any:
        """Return what the module answers, with arrays in place of its tensors."""
        import torch

        like = self._some_weight()
        inputs = [torch.tensor(part).to(like) for part in (x, y, x_query)]
        try:
            with torch.no_grad(), _in_evaluation_mode(self.module):
                output = call(*inputs)
        except (RuntimeError, IndexError, ValueError, AssertionError) as error:
            raise self._failure(error, x, y, x_query) from error

        as_array = partial(_as_array, shape=x_query.shape[:-1])
        if isinstance(output, Prediction):
            return output.map(as_array)
        if isinstance(output, tuple):
            return tuple(map(as_array, output))
        return as_array(output)

    def _some_weight(self) -> "torch.Tensor":
        """Return a tensor whose type and device the inputs should have."""
        import torch

        for tensor in (*self.module.parameters(), *self.module.buffers()):
            if tensor.is_floating_point():
                return tensor
        return torch.zeros(())

    def _failure(
        self, error: Exception, x: np.ndarray, y: np.ndarray, x_query: np.ndarray
    ) -> InputError:
        reason = " ".join(str(error).split()).rstrip(".")
        return InputError(
            f"{type(self.module).__name__} failed on x, y and x_query of shapes "
            f"{x.shape}, {y.shape} and {x_query.shape} ({reason}): they are {_INPUTS}, "
            "so set --dim and --context-length to the sizes that it was built for"
        )


@contextmanager
def _in_evaluation_mode(module: "torch.nn.Module") -> Iterator[None]:
    """Turn off dropout and the like, and then give each part its own mode back."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, was_training in modes:
            part.training = was_training


def _as_array(output: object, shape: tuple[int, ...]) -> object:
    """Return a tensor as an array, without the last axis that a linear layer leaves."""
    import torch

    if not isinstance(output, torch.Tensor):
        return output
    values = output.cpu().double().numpy()
    return values[..., 0] if values.shape == (*shape, 1) else values

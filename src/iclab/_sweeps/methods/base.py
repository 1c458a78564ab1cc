"""These are the public classes from which users derive methods of their own."""

import abc
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from iclab._experiment.experiment import Experiment


class Method(abc.ABC):
    """A method turns an experiment into a result, which becomes a row of a sweep.

    Write `run`, and give an instance to `iclab.sweep`. The parameters of `run` after
    the experiment are the method's options, which a sweep can set and vary.

    A sweep cannot tell whether the data that a method reads has changed. It therefore
    stores every result, but reuses one only if the method has a `version`.

    Attributes:
        name: What tables and legends call the method. The default is the name of its
            class, with its attributes.
        version: Any number or text. Set it to let sweeps reuse stored results, and
            change it whenever the results would change.

    >>> import iclab
    >>> class NoiseFloor(iclab.methods.Method):
    ...     def run(self, experiment, *, margin=0.0):
    ...         return {"icl_error": experiment.test.noise_var + margin}
    >>> table = iclab.sweep(iclab.Experiment(), {"margin": [0, 1]}, NoiseFloor())
    >>> table["icl_error"].tolist()
    [0.01, 1.01]
    """

    name: str

    @abc.abstractmethod
    def run(self, experiment: Experiment, /, *arguments: Any, **options: Any) -> Any:
        """Return a dict of numbers and text, or any of iclab's own results.

        Each entry becomes a column. Plots draw `icl_error`, with `icl_stderr` as its
        error bar. The entry `warnings` is a list of texts.
        """

    def check(self, experiment: Experiment, /, **options: Any) -> None:  # noqa: B027
        """Raise `iclab.InputError` for an experiment or option that `run` cannot take.

        A sweep checks all its cells before it runs any.
        """


class FittedMethod(Method):
    """This is a method whose costly part does not depend on the test.

    Write `fit` and `score` in place of `run`. Cells that differ only in `test_`
    settings, or in the options of `score`, share one call of `fit`.

    >>> import iclab
    >>> class Shrunk(iclab.methods.FittedMethod):
    ...     def fit(self, experiment, *, seed=0):
    ...         return iclab.simulate(experiment, repeats=1, seed=seed).models[0]
    ...
    ...     def score(self, model, experiment, *, gain=1.0):
    ...         def shrunk(*prompt):
    ...             return gain * model(*prompt)
    ...
    ...         return iclab.evaluate(experiment, shrunk, test_prompts=100)
    >>> vary = {"gain": [0.9, 1], "test_alpha": [1, 2]}
    >>> len(iclab.sweep(iclab.Experiment(dim=4), vary, Shrunk()))
    4
    """

    @abc.abstractmethod
    def fit(self, experiment: Experiment, /, *arguments: Any, **options: Any) -> Any:
        """Return whatever `score` needs, from the experiment's pretraining alone.

        If `fit` has a parameter `folder=None`, a stored sweep gives it a path to save
        in and to resume from. With `keep_models` the sweep keeps that folder.
        """

    @abc.abstractmethod
    def score(
        self, fitted: Any, experiment: Experiment, /, *arguments: Any, **options: Any
    ) -> Any:
        """Return the result on the experiment's test, as `Method.run` does."""

    def run(self, experiment: Experiment, /, *arguments: Any, **options: Any) -> Any:
        """Call `fit`, and then return what `score` makes of the fit."""
        fitted = self.fit(experiment, **accepted_by(self.fit, options))
        return self.score(fitted, experiment, **accepted_by(self.score, options))


def accepted_by(
    function: Callable[..., Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return those of the options for which the function has a parameter."""
    parameters = inspect.signature(function).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return dict(options)
    return {name: value for name, value in options.items() if name in parameters}

"""This module holds `TrainedModel`, a trained network as its user meets it."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from iclab._experiment.experiment import Experiment
from iclab._experiment.prompts import PromptDistribution
from iclab._predictors.base import FittedModel, Provenance, Rule, check_batch
from iclab._predictors.prediction import Prediction
from iclab._predictors.resolve import PredictorLike
from iclab._support import checks
from iclab._support.errors import InputError, require_extra
from iclab._support.files import PathLike
from iclab._training.architectures.base import (
    Architecture,
    LayeredArchitecture,
    require_jax,
)
from iclab._training.architectures.module import ModuleArchitecture
from iclab._training.architectures.stacks import StackArchitecture
from iclab._training.checkpoint import RunFolder
from iclab._training.fitted import FittedNetwork
from iclab._training.inputs import QueryBatch
from iclab._training.inspection import Inspection, inspect_network
from iclab._training.modelfile import is_model_file, read_model, write_model
from iclab._training.off_scale import warn_if_off_scale
from iclab._training.outputs import PROBABILITY
from iclab.models import Block, Model, Stack

if TYPE_CHECKING:
    from iclab._training.regressor import InContextRegressor


class TrainedModel(FittedModel):
    """This is one seed's network. Get one from `train(...).models`, or from `load`.

    It is a predictor: `model(x[batch, ℓ, d], y[batch, ℓ], x_query[batch, d])` returns
    `y_query[batch]`. It takes any batch size, and any context length up to its learned
    positions if it has any. A table or a diagonal model also takes any d. All of its
    inputs and outputs are in the units of the experiment that it was trained on.
    It warns of inputs that are far off that scale. For data in other units, use
    `as_regressor`.
    """

    def __init__(self, fitted: FittedNetwork) -> None:
        self._fitted = fitted
        self._architecture = fitted.architecture.with_loops(fitted.test_loops)
        self._weights = fitted.weights

    # Saving and loading

    @classmethod
    def load(
        cls,
        folder: PathLike,
        index: int = 0,
        *,
        model: Model | type[Block] | Sequence[type[Block]] | None = None,
        select: str | None = None,
    ) -> "TrainedModel":
        """Read what `train(..., out=folder)` or `save` wrote.

        Nothing is unpickled or imported, and your own task, token and noise classes are
        not needed.

        Args:
            folder: The folder of a run, or the file of one model.
            index: Which of a run's seeds to take, counted from 0.
            model: This is needed only for your own blocks or module. Give what `train`
                was given, or the class of the module, or that of each such block.
            select: Which of a run's checkpoints to take, "best", "fresh" or "last", in
                place of the one that the folder stands for.
        """
        path = Path(folder)
        if not is_model_file(path):
            return cls(_from_run(path, index, model, select))
        if index != 0 or select is not None:
            raise InputError(
                f"{path} holds one model: leave out the index and select, "
                "or load the folder of its run"
            )
        return cls(read_model(path, model))

    def save(self, path: PathLike) -> None:
        """Write the model as one file, whose name ends in `.safetensors`.

        It holds the architecture, the weights and the experiment, but no snapshots and
        no code of yours. `load`, `--predictor` and `--init` read it.
        """
        write_model(Path(path), self._fitted)

    # What it is

    @property
    def _provenance(self) -> Provenance:  # type: ignore[override]
        return Provenance(
            label=self._architecture.in_words(),
            experiment=self.experiment,
            seed=self._fitted.seed,
            repeat=self._fitted.repeat,
            warnings=self._fitted.warnings(),
            reads_any_dim=self._architecture.reads_any_dim,
        )

    @property
    def experiment(self) -> Experiment:
        """This is the experiment that it was trained on."""
        return self._fitted.experiment

    @property
    def step(self) -> int:
        """This is the step of its checkpoint."""
        return self._fitted.step

    @property
    def stack(self) -> Stack:
        """This is the stack of its blocks."""
        if not isinstance(self._architecture, StackArchitecture):
            raise InputError(
                "this model is no stack, so iclab knows no blocks of it: "
                "see its .weights"
            )
        return self._architecture.stack

    @property
    def module(self) -> Any:
        """This is your Equinox module, with the trained weights."""
        if not isinstance(self._architecture, ModuleArchitecture):
            raise InputError("this model is no module of yours: see its .weights")
        return self._architecture.module(self.weights)

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """These are its read-only arrays, such as `embedding`, `0.Q` and `1.W1`.

        They act on prompts in your own units. The exceptions are a table, a diagonal
        model, and linear attention that has layer norm but no embedding: their weights
        act on prompts that are divided by `feature_scale` and `label_scale`.
        """
        architecture = self._architecture
        weights = architecture.in_users_units(architecture.named(self._weights))
        arrays = {name: np.array(weights[name], np.float32) for name in weights}
        for array in arrays.values():
            array.flags.writeable = False
        return arrays

    @property
    def feature_scale(self) -> float:
        """This is about the root mean square length of a token x in training."""
        return self._architecture.scales.features

    @property
    def label_scale(self) -> float:
        """This is about the root mean square of a label in training."""
        return self._architecture.scales.labels

    @property
    def snapshots(self) -> dict[int, "TrainedModel"]:
        """These are the models at the steps of the option `snapshots`, not averaged."""
        models = {}
        for step, weights in self._fitted.snapshots.items():
            models[step] = self._with(
                weights=weights, step=step, snapshots={}, remarks=()
            )
        return models

    def with_loops(self, loops: int) -> "TrainedModel":
        """Return it with so many passes. It must have been trained with several."""
        return self._with(test_loops=checks.integer("test_loops", loops))

    def _with(self, **changes: Any) -> "TrainedModel":
        return TrainedModel(dataclasses.replace(self._fitted, **changes))

    def __repr__(self) -> str:
        words = self._architecture.in_words()
        return f"TrainedModel({words}, dim={self._architecture.dim}, step={self.step})"

    # Predictions

    def __call__(self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike) -> np.ndarray:
        """Return the predicted label of each prompt's query, computed in float32."""
        architecture, batch = self._prepared(x, y, x_query)
        warn_if_off_scale(architecture, self.experiment.train, batch)
        from iclab._training import predicting

        return predicting.labels(architecture, self._weights, batch)

    def predict(self, x: ArrayLike, y: ArrayLike, x_queries: ArrayLike) -> np.ndarray:
        """Predict the label of each of `x_queries[m, d]` from one context.

        The context is `x[ℓ, d]` and `y[ℓ]`. Each query sees all of it, and no other
        query. The context passes through the network once for hundreds of queries.
        """
        architecture, batch = self._prepared_context(x, y, x_queries)
        warn_if_off_scale(architecture, self.experiment.train, batch)
        return self._of_one_context(architecture, batch).mean

    def distribution(
        self, x: ArrayLike, y: ArrayLike, x_queries: ArrayLike
    ) -> Prediction:
        """Return all that the model says about the queries that `predict` takes.

        The result has the `mean` of each label. After training with `loss="log"` it
        also has the label's `variance`, or for labels of ±1 the `probability` of +1.
        Whatever the model does not predict is None.
        """
        architecture, batch = self._prepared_context(x, y, x_queries)
        warn_if_off_scale(architecture, self.experiment.train, batch)
        return self._of_one_context(architecture, batch)

    def by_position(
        self, x: ArrayLike, y: ArrayLike, x_queries: ArrayLike
    ) -> np.ndarray:
        """Predict `x_queries[batch, ℓ + 1, d]`. Query j sees the first j tokens."""
        x = np.asarray(x)
        x_queries = np.asarray(x_queries)
        if x.ndim != 3 or x_queries.shape != (len(x), x.shape[1] + 1, x.shape[2]):
            raise InputError(
                f"x and x_queries have shapes {x.shape} and {x_queries.shape}: "
                "give (batch, ℓ, d) and (batch, ℓ + 1, d)"
            )
        architecture, batch = self._prepared(x, y, x_queries[:, -1])
        warn_if_off_scale(architecture, self.experiment.train, batch)
        return self._at_every_position(batch.x, batch.y, x_queries).mean

    def as_regressor(self) -> "InContextRegressor":
        """Return a scikit-learn regressor, which takes data in any units.

        Its `fit` keeps the rows as the model's context, centred and scaled, and changes
        no weight. After training with `loss="log"`, its `predict` takes `return_std`.
        """
        require_extra("trees", "sklearn")
        require_jax()
        from iclab._training import regressor

        if self._architecture.output == PROBABILITY:
            raise InputError(
                "this model predicts the probability of a label of ±1, so it is no "
                "regressor: call model.distribution(x, y, x_queries)"
            )
        if self._architecture.output.has_variance:
            return regressor.GaussianInContextRegressor(self)
        return regressor.InContextRegressor(self)

    def _rule(self, longest: int) -> Rule:
        """Return what `evaluate` asks, which gives variances and probabilities too.

        It does not warn of the prompts' scale, since a test may shift that on purpose.
        """
        architecture = self._architecture
        many_queries = partial(self._of_whole_contexts, longest)

        def predict(x: np.ndarray, y: np.ndarray, x_query: np.ndarray) -> Prediction:
            prediction = many_queries(x, y, x_query[:, None])
            return prediction.map(lambda array: array[:, 0])

        if architecture.skips_blank_rows:  # Each position would take a pass of its own.
            return Rule(predict=predict, many_queries=many_queries)
        return Rule(predict=predict, by_position=self._at_every_position)

    def _of_whole_contexts(
        self, longest: int, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> Prediction:
        architecture, batch = self._prepared(x, y, x_queries[:, -1])
        from iclab._training import predicting

        batch = batch._replace(x_queries=x_queries)
        return predicting.of_whole_contexts(architecture, self._weights, batch, longest)

    def _at_every_position(
        self, x: np.ndarray, y: np.ndarray, x_queries: np.ndarray
    ) -> Prediction:
        architecture, batch = self._prepared(x, y, x_queries[:, -1])
        from iclab._training import predicting

        batch = batch._replace(x_queries=x_queries)
        return predicting.by_position(architecture, self._weights, batch)

    def _of_one_context(
        self, architecture: Architecture, batch: QueryBatch
    ) -> Prediction:
        from iclab._training import predicting

        x, y, x_queries = (part[0] for part in batch)
        return predicting.of_one_context(architecture, self._weights, x, y, x_queries)

    # Looking inside

    def attention(
        self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike
    ) -> dict[int, np.ndarray]:
        """Return the maps of each built-in mixing block, by the block's index.

        They are an array [batch, heads, ℓ + 1, ℓ + 1]. Entry (i, j) is the weight of
        token j's value in what token i gains. The query comes last.
        """
        architecture, batch = self._prepared(x, y, x_query)
        if not isinstance(architecture, LayeredArchitecture):
            raise InputError(
                "this model is your own module, so iclab knows no attention maps of "
                "it: see its .module"
            )
        from iclab._training import predicting

        return predicting.attention_maps(architecture, self._weights, batch)

    def implied_task(
        self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike
    ) -> np.ndarray:
        """Return the task that it acts on: each prediction's gradient in its query."""
        architecture, batch = self._prepared(x, y, x_query)
        from iclab._training import predicting

        return predicting.query_gradients(architecture, self._weights, batch)

    def inspect(
        self,
        prompts: PromptDistribution | None = None,
        *,
        versus: PredictorLike | Sequence[PredictorLike] = (),
        n_prompts: int = 512,
        seed: int = 0,
    ) -> Inspection:
        """Look inside the model and each of its snapshots.

        Args:
            prompts: The distribution to look on. By default it is that of its test.
            versus: A predictor, or a list of them, to score beside the readout after
                each layer. A baseline that has a depth but is named without one, such
                as "best-descent" or "gdpp", takes that of each layer in turn.
            n_prompts: How many prompts to draw.
            seed: The seed of those prompts.
        """
        rivals: Any = versus if isinstance(versus, list | tuple) else [versus]
        return inspect_network(
            self._fitted,
            self.experiment.test if prompts is None else prompts,
            rivals=rivals,
            n_prompts=checks.integer("n_prompts", n_prompts, 2),
            seed=checks.seed(seed),
        )

    def _prepared(
        self, x: ArrayLike, y: ArrayLike, x_query: ArrayLike
    ) -> tuple[Architecture, QueryBatch]:
        """Check the prompts, and return them with the architecture that reads them.

        This also checks for JAX, which loading a model and reading it do not need.
        """
        x = np.asarray(x)
        architecture = self._architecture
        if x.ndim > 0 and x.shape[-1] > 0:
            architecture = architecture.for_dim(x.shape[-1])
        batch = QueryBatch(*check_batch(x, y, x_query, architecture.dim))
        architecture.check_length(batch.length, "--test-context-length")
        require_jax()
        return architecture, batch

    def _prepared_context(
        self, x: ArrayLike, y: ArrayLike, x_queries: ArrayLike
    ) -> tuple[Architecture, QueryBatch]:
        """Check one context and its queries, and return them as a batch of one."""
        x = np.asarray(x)
        y = np.asarray(y)
        x_queries = np.asarray(x_queries)
        is_one_context = x.ndim == 2 and y.shape == x.shape[:1] and len(y) > 0
        if not is_one_context or x_queries.shape[1:] != x.shape[1:]:
            raise InputError(
                f"x, y and x_queries have shapes {x.shape}, {y.shape} and "
                f"{x_queries.shape}: give (ℓ, d), (ℓ,) and (m, d), with ℓ at least 1"
            )
        one_query = np.zeros((1, x.shape[1]), x_queries.dtype)
        architecture, batch = self._prepared(x[None], y[None], one_query)
        return architecture, batch._replace(x_queries=x_queries[None])


def _from_run(path: Path, index: int, own: object, select: str | None) -> FittedNetwork:
    """Return the network of one seed in a run's folder."""
    folder = RunFolder.open(path, own)
    plan = folder.plan
    index = checks.integer("the index of the seed", index, 0, plan.options.seeds - 1)
    if select is not None:
        plan = plan.with_options(select=select)
    state = folder.read(index, plan.options.select)
    if state is None:
        raise folder.no_weights_error(index)
    fitted = FittedNetwork.of_seed(plan, index, state)
    return dataclasses.replace(fitted, source=str(path), stored=folder.stored["model"])

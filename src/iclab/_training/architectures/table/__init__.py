"""This module defines the table model, with a token for each cell, row and column.

docs/networks.md describes it, under "The table model".
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from iclab._support.errors import InputError
from iclab._support.memory import require_memory
from iclab._support.wording import counted
from iclab._training.architectures.base import (
    FLOAT_BYTES,
    CpuTuning,
    DensePass,
    LayeredArchitecture,
    NamedModel,
    NamedWeights,
    OptionValues,
    Stored,
    joined,
    spelled_call,
)
from iclab.models import Table

if TYPE_CHECKING:
    from jax import Array

    from iclab._training.architectures.table.forward import TableNetwork

# These are the numbers of inputs that `forward._embedded` gives each kind of token.
_CELL_INPUTS = 8
_ROW_INPUTS = 7
_POSITION_INPUTS = 4
_COLUMN_INPUTS = 3

# The sizes and starting scales here were tuned on the four published families.
_POOLED_CHANNELS = 8  # A column pools so many channels of a row, and a row reads back.
_ROW_SCORE_CHANNELS = 4  # A row adds so many channels to each head's scores.
# These are the logarithms of the sharpness of a cell's sign, and of two likenesses.
_SHARPNESS = (3.0, 5.0, 1.0)

# These were tuned on functions of one feature that are drawn from a Gaussian process.
# So many of a head's values are also weighed by the offset. The last is the constant 1.
WEIGHED_VALUES = 3
# The heads' windows start with logarithms of their sharpness that span this range.
_WINDOW_SHARPNESS = (1.0, 5.5)

# Drawing a layer's start takes at most this times the width squared.
_START_BYTES = 200


@dataclass(frozen=True, kw_only=True)
class _NamedTable(NamedModel):
    """This is the model that the name "table" stands for."""

    def describe(self, shape: OptionValues) -> Table:
        options = dict(shape)
        if options.pop("layer_norm", False):
            raise InputError("a table has its own norms: leave out --layer-norm")
        return Table(**options)


class TableArchitecture(LayeredArchitecture):
    """This is the network that a `Table` describes.

    A weight whose name has a dot, such as `row.V`, has a first axis along the layers.
    """

    kind = "table"
    named_models: ClassVar[Mapping[str, NamedModel]] = {
        "table": _NamedTable(width=str(Table.width))
    }
    defaults: ClassVar[OptionValues] = {
        "steps": 2000,
        "batch_size": 16,
        "seeds": 1,
        "test_prompts": 4000,
        "optimizer": "muon",
        "schedule": "linear",
    }
    # Its best groups lie between those of a narrow and of a wide network. Two such
    # groups are always worth two threads.
    cpu_tuning = CpuTuning(group_bytes=21 * 2**20, narrow=True, always_two_threads=True)
    prefers_fresh_data = True
    reads_any_dim = True
    skips_blank_rows = True
    shares_context = True
    takes_padding = True

    def __init__(self, dim: int, source: Table, length: int = 1) -> None:
        super().__init__(dim, source, length)
        self.loops = source.loops
        self.heads = [source.heads] * source.layers
        needed = _START_BYTES * source.layers * source.width**2
        require_memory(needed, "the model", "lower --width or --layers")
        start = _start(source, np.random.default_rng(0))
        self.shapes = {name: array.shape for name, array in start.items()}

    @classmethod
    def accepts(cls, source: object) -> bool:
        return isinstance(source, Table)

    @classmethod
    def label(cls, source: Table) -> str:
        return spelled_call(source, Table())

    def settings(self) -> dict[str, Any]:
        return {"model": "table", "layer_norm": False, **vars(self.source)}

    def in_words(self) -> str:
        table = self.source
        phrases = ["table", counted(table.layers, "layer")]
        if table.heads != Table.heads:
            phrases.append(counted(table.heads, "head"))
        if table.width != Table.width:
            phrases.append(f"width {table.width}")
        if table.positions:
            phrases.append("positions")
        if table.distances:
            phrases.append("distances")
        return ", ".join(phrases + self.loops_in_words())

    def stored_fields(self) -> dict[str, Any]:
        return {"table": dict(vars(self.source))}

    @classmethod
    def restore(cls, stored: Stored, dim: int, length: int, own: object) -> Self:
        return cls(dim, Table(**stored["table"]), length)

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        start = _start(self.source, rng) | self.output_start()
        return joined(start.values())

    def output_start(self) -> dict[str, np.ndarray]:
        """Let it start with the labels' mean square as its variance.

        How noisy a label is need not follow from how large it is. So through
        `label_size` each row sees the logarithm of that size.
        """
        if not self.output.has_variance:
            return {}
        return {
            "label_size": np.zeros(self.source.width),
            "variance": np.zeros(self.source.width),
            "variance_bias": np.zeros(1),
        }

    def hidden_matrices(self) -> list[str]:
        return [name for name, shape in self.shapes.items() if len(shape) == 3]

    def network(self, named: NamedWeights) -> "TableNetwork":
        from iclab._training.architectures.table.forward import TableNetwork

        frame = {name: array for name, array in named.items() if "." not in name}
        layers = {name: array for name, array in named.items() if "." in name}
        if self.loops > 1:
            turns = np.tile(np.arange(self.source.layers), self.loops)
            layers = {name: array[turns] for name, array in layers.items()}
        return TableNetwork(self.source, self.output.has_variance, frame, layers)

    def dense_pass(
        self, named: NamedWeights, context: "Array", queries: "Array"
    ) -> DensePass:
        return self.network(named).dense_pass(context, queries)

    def answer_queries(
        self, named: NamedWeights, context: "Array", seen: "Array", queries: "Array"
    ) -> "Array":
        return self.network(named).answer_queries(context, seen, queries)

    def working_bytes(self, length: int) -> int:
        """Count the tokens and the attention that each layer keeps."""
        table = self.source
        rows = length + length // 4 + 8  # This has room for the queries of training.
        cells = table.width * rows * self.dim
        rows_and_columns = 12 * table.width * (rows + self.dim)
        attention = 2 * table.heads * rows**2
        if table.distances:
            cells += 4 * table.heads * (WEIGHED_VALUES + 1) * rows * self.dim
        layers = table.layers * self.loops + 2  # The embedding counts as two.
        return FLOAT_BYTES * layers * (cells + rows_and_columns + attention)


def _layer_matrices(table: Table) -> dict[str, tuple[int, int, float]]:
    """Return the rows, the columns and the starting scale of each matrix of a layer."""
    width = table.width
    cell = width // 4
    cell_units = width // 8
    pooled = _POOLED_CHANNELS
    row_scores = _ROW_SCORE_CHANNELS * table.heads
    matrices = {
        "row.pool": (pooled, width, 1),
        "column.pool": (width, cell * pooled, 2),
        "column.up": (width, width, 1),
        "column.gate": (width, width, 1),
        "column.mean": (width, width, 0.3),
        "column.down": (width, width, 0.3),
        "column.read": (cell * pooled, width, 0.5),
        "row.read": (width, pooled, 0.3),
        "cell.up": (cell_units, cell, 1),
        "cell.gate": (cell_units, cell, 1),
        "cell.row": (cell_units, width, 0.5),
        "cell.column": (cell_units, width, 0.5),
        "cell.down": (cell, cell_units, 0.2),
        "cell.Q": (cell_units, cell, 0.5),
        "row.Q": (row_scores, width, 0.3),
        "row.K": (row_scores, width, 0.3),
        "row.V": (width // 2, width, 1),
        "row.O": (width, width // 2, 0.3),
        "row.up": (width, width, 1),
        "row.gate": (width, width, 1),
        "row.down": (width, width, 0.3),
    }
    if not table.distances:
        return matrices
    moments = table.heads * WEIGHED_VALUES
    return matrices | {
        "row.focus": (table.heads, width, 0.1),
        "cell.shift": (table.heads, cell, 0.1),
        "row.moments": (width, 2 * moments, 0.3),
        "cell.offsets": (cell, moments, 0.3),
    }


def _start(table: Table, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return the starting weights by name."""

    def drawn(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape) / math.sqrt(shape[-1])

    start = {}
    for name, (rows, columns, scale) in _layer_matrices(table).items():
        start[name] = scale * drawn(table.layers, rows, columns)
    start["cell.K"] = start["cell.Q"]  # So rows first attend to those like them.
    row_inputs = _ROW_INPUTS
    if table.positions:
        slopes = 2.0 ** -np.arange(table.heads)
        start["row.distance"] = np.tile(slopes, (table.layers, 1))
        row_inputs += _POSITION_INPUTS
    if table.distances:
        sharpness = np.linspace(*_WINDOW_SHARPNESS, table.heads)
        start["row.sharpness"] = np.tile(sharpness, (table.layers, 1))

    start["sharpness"] = np.array(_SHARPNESS)
    cell = table.width // 4
    if cell >= _CELL_INPUTS:
        start["cells"] = np.eye(cell, _CELL_INPUTS)
    else:
        start["cells"] = drawn(cell, _CELL_INPUTS)
    start["rows"] = drawn(table.width, row_inputs)
    start["columns"] = drawn(table.width, _COLUMN_INPUTS) / 2
    start["readout"] = np.zeros(table.width)
    return start

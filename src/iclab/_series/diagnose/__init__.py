"""This package says how many independent rows a window of a real series is worth.

docs/worth.md describes the method. To follow a call, start at `run`:

1. `preparation` turns a table's columns into a whitened record.
2. `analysis` measures the lengths, through `moments`, `regression` and `predictor`.
3. `verdict`, `strides` and `doubts` say what the record shows beyond chance, which
   they judge against `twins`.
4. `result` holds the answer, which `report` words and `plots` draws.
"""

from iclab._series.diagnose.result import Diagnosis
from iclab._series.diagnose.run import diagnose

__all__ = ["Diagnosis", "diagnose"]

"""This module names the forms in which a user may give a record."""

import os

import pandas as pd
from numpy.typing import ArrayLike

# A record is the path of a file, a DataFrame, or an array with a row for each step.
RecordLike = str | os.PathLike[str] | pd.DataFrame | ArrayLike

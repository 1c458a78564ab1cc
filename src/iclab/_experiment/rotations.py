"""Draw a rotation for each prompt, and rotate its task along with its tokens.

Tokens are rows, so a rotation Q turns x into xQ. See "Rotations" in
docs/experiments.md.
"""

import numpy as np

from iclab import tasks
from iclab._support.memory import require_memory
from iclab._support.randomness import normals

_BYTES_PER_ENTRY = 48  # Drawing a rotation is allowed six copies in float64.

# A task of these families is one vector w, and a label depends on x·w alone.
_VECTOR_FAMILIES = (
    tasks.Linear,
    tasks.Sparse,
    tasks.Relu,
    tasks.Sign,
    tasks.Logistic,
    tasks.SingleIndex,
)


def require_room(dim: int) -> None:
    """Refuse a dimension in which one rotation would not fit in memory."""
    require_memory(_BYTES_PER_ENTRY * dim**2, "a random rotation", "lower --dim")


def draw(rng: np.random.Generator, count: int, dim: int) -> np.ndarray:
    """Draw orthogonal matrices [count, d, d], uniformly (by the Haar measure)."""
    gaussian = normals(rng, (count, dim, dim)).astype(float)
    orthogonal, triangular = np.linalg.qr(gaussian)
    # The factor is uniform only once the triangle's diagonal has been made positive.
    signs = np.copysign(1.0, np.linalg.diagonal(triangular))
    return orthogonal * signs[:, None, :]


def rotated_tasks(
    family: tasks.Family, drawn: np.ndarray, rotations: np.ndarray
) -> np.ndarray:
    """Return the vectors that label the rotated tokens. Other tasks stay as drawn."""
    if type(family) not in _VECTOR_FAMILIES:
        return drawn
    return (drawn[:, None] @ rotations)[:, 0]

"""Points at which a user asks for values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..models.arguments import Array, as_array


def as_points(points: Any, axes: Sequence[str], finite: bool = True) -> tuple[Array, tuple[int, ...]]:
    """(n, axes) points, and the shape of one value for each. A flat array is one point, or many on one axis."""
    at, count = as_array(points, "points") if finite else np.asarray(points, dtype=float), len(axes)
    if np.isnan(at).any():
        raise ValueError("points holds NaN")
    if at.ndim < 2 and (count == 1 or at.size == count):
        at = at.reshape(-1, count)
    if at.ndim < 2 or at.shape[-1] != count:
        raise ValueError(f"points has shape {at.shape}: give shape (n, {count}), for {', '.join(axes)}")
    return at.reshape(-1, count), at.shape[:-1]

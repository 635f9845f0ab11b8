"""Points at which a user asks for values."""

from collections.abc import Sequence
from typing import Any

from ..models.arguments import Array, as_array


def as_points(points: Any, axes: Sequence[str]) -> tuple[Array, tuple[int, ...]]:
    """(n, axes) points, and the shape of one value for each. A flat array is one point, or many on one axis."""
    at, count = as_array(points, "points"), len(axes)
    if at.ndim < 2 and (count == 1 or at.size == count):
        at = at.reshape(-1, count)
    if at.ndim < 2 or at.shape[-1] != count:
        raise ValueError(f"points has shape {at.shape}: give shape (n, {count}), for {', '.join(axes)}")
    return at.reshape(-1, count), at.shape[:-1]

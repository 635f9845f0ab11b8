"""Users' numbers, checked and turned into arrays."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

ROUND_OFF = 1e-12


def as_array(value: Any, name: str) -> Array:
    """A copy of `value` as finite floats."""
    try:
        array = np.array(value)
    except ValueError:
        raise ValueError(f"{name} has rows of unequal length: {value!r}") from None
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be made of real numbers, but is {value!r}")
    if array.size == 0:
        raise ValueError(f"{name} is empty: give at least one number")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but is {array}")
    return array.astype(float)


def as_number(value: Any, name: str) -> float:
    array = as_array(value, name)
    if array.ndim:
        raise TypeError(f"{name} must be one number, but has shape {array.shape}")
    return float(array)


def as_nonnegative(value: Any, name: str) -> float:
    number = as_number(value, name)
    if number < 0:
        raise ValueError(f"{name} is negative ({number:g}): give 0 or more")
    return number


def as_positive(value: Any, name: str) -> float:
    number = as_number(value, name)
    if number <= 0:
        raise ValueError(f"{name} must be positive, but is {number:g}")
    return number


def as_count(value: Any, name: str, least: int = 1) -> int:
    """A whole number, which may be written 1e5."""
    if not isinstance(value, Integral) and not as_number(value, name).is_integer():
        raise ValueError(f"{name} must be a whole number, but is {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, but is {value!r}")
    return int(value)


def as_vector(value: Any, name: str, dim: int | None = None) -> Array:
    """A vector. With `dim`, a single number stands for every component."""
    array = as_array(value, name)
    if array.ndim == 0:
        return np.full(dim or 1, float(array))
    if array.ndim > 1:
        raise ValueError(f"{name} must be a number or a vector, but has shape {array.shape}")
    if dim is not None and len(array) != dim:
        raise ValueError(f"{name} has dimension {len(array)}, but the position has dimension {dim}")
    return array


def as_covariance(value: Any, name: str, dim: int) -> Array:
    """A positive semidefinite matrix, from a variance, a diagonal or a matrix."""
    array = as_array(value, name)
    cov = np.diag(as_vector(array, name, dim)) if array.ndim < 2 else array
    if cov.shape != (dim, dim):
        raise ValueError(f"{name} has shape {cov.shape}, but the position has dimension {dim}")
    scaled = correlation(cov)
    if np.abs(scaled - scaled.T).max() > 1e-8:
        raise ValueError(f"{name} is not symmetric: {cov.tolist()}. Give the covariance, not a factor of it")
    if np.linalg.eigvalsh(scaled)[0] < -ROUND_OFF:
        raise ValueError(
            f"{name} is not positive semidefinite: it has the eigenvalue {np.linalg.eigvalsh(cov)[0]:.3g}. "
            "Give a variance, a diagonal of variances or a covariance matrix"
        )
    return (cov + cov.T) / 2


def common_shape(arrays: Sequence[Any]) -> tuple[int, ...]:
    """The shape that they broadcast to."""
    shapes = {np.shape(array) for array in arrays}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def correlation(cov: Array) -> Array:
    """`cov` with each axis in units of its own deviation, so that tests on it do not depend on units."""
    scale = np.sqrt(np.abs(np.diag(cov)))
    scale[scale == 0] = 1
    return cov / np.outer(scale, scale)


def is_singular(cov: Array) -> bool:
    if len(cov) == 1:
        return not cov[0, 0] > 0
    return bool(np.linalg.eigvalsh(correlation(cov))[0] <= ROUND_OFF)


def as_times(value: Any, origin: float) -> Array:
    """Increasing output times, none before the start's time `origin`."""
    times = as_vector(value, "times")
    if len(times) > 1 and (np.diff(times) <= 0).any():
        at = int(np.argmax(np.diff(times) <= 0))
        raise ValueError(f"times must be increasing, but {times[at + 1]:g} follows {times[at]:g}: sort them")
    if times[0] < origin:
        raise ValueError(f"times are absolute, and {times[0]:g} is before the start, which is at t = {origin:g}")
    return times


def time_index(times: Array, time: float) -> int:
    """Where `time` stands among `times`, forgiving round-off."""
    time = as_number(time, "t")
    index = int(np.argmin(np.abs(times - time)))
    if abs(times[index] - time) > 1e-9 * abs(time) + 1e-14 * np.abs(times).max():
        held = np.array2string(times, threshold=8, separator=", ")
        raise ValueError(f"t = {time:g} is not among the output times {held}: add it to times")
    return index

"""∇U on the position grid, also where U has a kink or varies within a cell."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from ..mesh.grid import Axis
from ..mesh.projection import spread
from ..models.arguments import Array
from ..models.laws import open_mesh
from ..models.potential import Potential

KINK = 3e-3  # the rules' error, as a part of the slope's variation over a cell, that no resolved potential reaches

# Gauss's rules with three and four nodes, in cells from the centre. A kink can deceive one of them, but not both.
(_THREE, _THREE_WEIGHTS), (_FOUR, _FOUR_WEIGHTS) = map(np.polynomial.legendre.leggauss, (3, 4))
NODES = np.append(_THREE, _FOUR) / 2
PROBES = np.append([-0.5, 0.5], NODES)  # the faces, and then the nodes
RULES = np.array([[*_THREE_WEIGHTS, 0, 0, 0, 0], [0, 0, 0, *_FOUR_WEIGHTS]]) / 2


class Slopes(NamedTuple):
    """Arrays of shape (axes, position cells)."""

    gradient: Array  # 0 where it is not finite
    defect: Array  # the change of U over a cell that its sampled slope misses
    kinked: Array  # of booleans
    undefined: Array  # of booleans, by cell alone


def slopes(potential: Potential, axes: Sequence[Axis]) -> Slopes:
    """The gradient at the cell centres, or its mean over the cell where Gauss's rules show it not to be smooth."""
    centres, widths = open_mesh([axis.centres for axis in axes]), np.array([axis.width for axis in axes])
    shape = len(axes), math.prod(axis.cells for axis in axes)
    found = Slopes(np.empty(shape), np.empty(shape), np.empty(shape, bool), np.zeros(shape[1], bool))
    for i, h in enumerate(widths.tolist()):
        points = np.add.outer(PROBES * h, centres[i])
        samples = potential.gradient(*centres[:i], points[2:], *centres[i + 1 :], scale=8 * widths)[i]
        ends = np.array(potential(*centres[:i], points[:2], *centres[i + 1 :]), order="C")
        _judge(np.ascontiguousarray(samples.reshape(len(NODES), -1)), ends.reshape(2, -1), h, i, *found)
    if len(undefined := found.undefined.nonzero()[0]):
        found.gradient[:, undefined] = found.kinked[:, undefined] = 0
    return found


@njit(cache=True, error_model="numpy")
def _judge(
    samples: Array, ends: Array, h: float, i: int, gradient: Array, defect: Array, kinked: Array, undefined: Array
) -> None:
    """Fill row i of the slopes, from the gradient at the nodes of each cell and U at its two faces."""
    for j in range(len(undefined)):
        low, high = ends[0, j], ends[1, j]
        mean, three, four, least, most = (high - low) / h, 0.0, 0.0, np.inf, -np.inf
        for k in range(len(NODES)):
            three, four = three + RULES[0, k] * samples[k, j], four + RULES[1, k] * samples[k, j]
            least, most = min(least, samples[k, j]), max(most, samples[k, j])
        round_off = 1e-11 * (abs(high) + abs(low)) / h + 1e-9 * abs(mean)
        allowed, missed = KINK * (most - least), abs(mean - four) - round_off
        kinked[i, j] = not (missed <= allowed and abs(mean - three) - round_off <= allowed)
        gradient[i, j] = mean if kinked[i, j] else samples[1, j]
        defect[i, j] = h * missed if 0 < missed < np.inf else 0.0
        undefined[j] |= not abs(gradient[i, j]) < np.inf


def interpolated_slopes(potential: Potential, axes: Sequence[Axis], back: float) -> Array:
    """The gradient at the centres, as each axis would know it from samples `back` cells before them, 0 < back < 1."""
    lines, widths = [axis.centres for axis in axes], np.array([axis.width for axis in axes])
    (first,), (weights,) = spread(Axis(-0.5, 0.5, 1), np.array([back]))
    rows = []
    for i, axis in enumerate(axes):
        padded = lines[i][0] + axis.width * (np.arange(axis.cells + len(weights) - 1) + first - back)
        samples = potential.gradient(*open_mesh([*lines[:i], padded, *lines[i + 1 :]]), scale=8 * widths)[i]
        samples = np.where(np.abs(samples) < 1e100, samples, 0)
        rows.append((np.lib.stride_tricks.sliding_window_view(samples, len(weights), i) @ weights).ravel())
    return np.array(rows)

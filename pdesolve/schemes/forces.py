"""∇U on the position grid, also where U has a kink or varies within a cell."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..mesh.grid import Axis
from ..mesh.projection import spread
from ..models.arguments import Array
from ..models.laws import open_mesh
from ..models.potential import Potential

KINK = 3e-3  # the rules' error, as a part of the slope's variation over a cell, that no resolved potential reaches

# Gauss's rules with three and four nodes, in cells from the centre. A kink can deceive one of them, but not both.
(_THREE, _THREE_WEIGHTS), (_FOUR, _FOUR_WEIGHTS) = map(np.polynomial.legendre.leggauss, (3, 4))
NODES = np.append(_THREE, _FOUR) / 2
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
    gradients, defects, kinks = [], [], []
    with np.errstate(all="ignore"):
        for i, h in enumerate(widths):
            nodes, faces = np.add.outer(NODES * h, centres[i]), np.add.outer([-h / 2, h / 2], centres[i])
            samples = potential.gradient(*centres[:i], nodes, *centres[i + 1 :], scale=8 * widths)[i].reshape(7, -1)
            low, high = potential(*centres[:i], faces, *centres[i + 1 :]).reshape(2, -1)
            mean = (high - low) / h
            round_off = 1e-11 * (np.abs(high) + np.abs(low)) / h + 1e-9 * np.abs(mean)
            missed = np.maximum(np.abs(mean - RULES @ samples) - round_off, 0)
            kinked = ~(missed.max(axis=0) <= KINK * np.ptp(samples, axis=0))
            gradients.append(np.where(kinked, mean, samples[1]))
            defects.append(h * missed[1])
            kinks.append(kinked)
    gradient, defect = np.array(gradients), np.array(defects)
    undefined = ~np.isfinite(gradient).all(axis=0)
    gradient[:, undefined], defect[~np.isfinite(defect)] = 0, 0
    return Slopes(gradient, defect, np.array(kinks) & ~undefined, undefined)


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

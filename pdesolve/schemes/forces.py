"""∇U on the position grid, also where U has a kink or varies within a cell."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..mesh.grid import Axis
from ..models.arguments import Array
from ..models.laws import open_mesh
from ..models.potential import Potential

GAUSS_NODE = np.sqrt(0.15)  # the outer nodes of the three-point rule, in cells from the centre
KINK = 3e-3  # the rule's error, as a part of the slope's variation over a cell, that no resolved potential reaches


class Slopes(NamedTuple):
    """Arrays of shape (axes, position cells)."""

    gradient: Array  # 0 where it is not finite
    defect: Array  # the change of U over a cell that its sampled slope misses
    kinked: Array  # of booleans
    undefined: Array  # of booleans, by cell alone


def slopes(potential: Potential, axes: Sequence[Axis]) -> Slopes:
    """The gradient at the cell centres, or its mean over the cell where Gauss's rule shows it not to be smooth."""
    centres, widths = open_mesh([axis.centres for axis in axes]), np.array([axis.width for axis in axes])
    gradients, defects, kinks = [], [], []
    with np.errstate(all="ignore"):
        for i, h in enumerate(widths):
            nodes = np.add.outer([-GAUSS_NODE * h, 0, GAUSS_NODE * h], centres[i])
            left, middle, right = potential.gradient(*centres[:i], nodes, *centres[i + 1 :], scale=8 * widths)[i]
            low, high = potential(*centres[:i], np.add.outer([-h / 2, h / 2], centres[i]), *centres[i + 1 :])
            mean = (high - low) / h
            round_off = 1e-11 * (np.abs(high) + np.abs(low)) / h + 1e-9 * np.abs(mean)
            missed = np.maximum(np.abs(mean - (5 * (left + right) + 8 * middle) / 18) - round_off, 0)
            kinked = ~(missed <= KINK * (np.abs(left - middle) + np.abs(right - middle)))
            gradients.append(np.where(kinked, mean, middle).ravel())
            defects.append(h * missed.ravel())
            kinks.append(kinked.ravel())
    gradient, defect = np.array(gradients), np.array(defects)
    undefined = ~np.isfinite(gradient).all(axis=0)
    gradient[:, undefined], defect[~np.isfinite(defect)] = 0, 0
    return Slopes(gradient, defect, np.array(kinks) & ~undefined, undefined)

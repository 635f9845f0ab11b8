"""The potential as a grid sees it: its slopes at the faces, and what lies hidden between the centres.

A slope is the staggered difference of U, with the stencil that differentiates the density. So the rise of U between
any two cells is kept, also across a kink, and no gradient is needed.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import njit

from ..mesh.grid import Axis
from ..models.arguments import Array
from ..models.laws import open_mesh
from ..models.potential import Potential
from .staggered import SLOPE, lagrange, stencils

OFF_GRID = 0.309  # cells above the centres at which U is probed, so that no wave is aliased on both
HIGHEST = 1e100  # an energy from which U counts as not finite


class Landscape(NamedTuple):
    energies: Array  # U at the centres, and NaN where it is not finite
    slopes: Array  # (axes, *shape): ∂U at the face above each cell
    hidden: Array  # (axes, *shape): the relative error in exp(−U/θ) of interpolating U along each axis, at most 1


def survey(potential: Potential, temperature: float, axes: Sequence[Axis], half: int) -> Landscape:
    shape, centres = tuple(axis.cells for axis in axes), [axis.centres for axis in axes]
    slopes, hidden = np.empty((2, len(axes), *shape))
    for a, axis in enumerate(axes):
        n, outer = axis.cells, math.prod(shape[:a])
        places = np.concatenate([np.arange(-half, n + half), np.arange(n) + OFF_GRID])
        lines: list = [*centres[:a], axis.low + axis.width * (places + 0.5), *centres[a + 1 :]]
        values = potential(*open_mesh(lines)).reshape(outer, len(places), -1)
        values = np.where(np.abs(values) < HIGHEST, values, np.nan)
        results = (array[a].reshape(outer, n, -1) for array in (slopes, hidden))
        _differentiate(values, stencils(half)[SLOPE], _probe_weights(half), axis.width, temperature, *results)
    return Landscape(values[:, half : half + n].reshape(shape), slopes, hidden)


@lru_cache
def _probe_weights(half: int) -> Array:
    return lagrange(np.arange(1.0 - half, half + 1), OFF_GRID)


@njit(cache=True, error_model="numpy")
def _differentiate(
    values: Array, weights: Array, probe: Array, h: float, theta: float, slopes: Array, hidden: Array
) -> None:  # fmt: skip
    """Along its middle axis `values` has U at r + n + r centres, and then at n probes."""
    (outer, n, inner), r = slopes.shape, len(weights)
    for o in range(outer):
        for j in range(n):
            for i in range(inner):
                here, rise, guess = values[o, r + j, i], 0.0, 0.0
                for k in range(r):
                    above, below = values[o, r + j + 1 + k, i] - here, values[o, r + j - k, i] - here
                    rise += weights[k] * (above - below)
                    guess += probe[r + k] * above + probe[r - 1 - k] * below
                near = values[o, r + j + 1, i] - here
                around = abs(near) + abs(here - values[o, r + j - 1, i])
                if not abs(rise - near) <= around + theta:  # a wall within the stencil's reach
                    rise, guess = near, OFF_GRID * near
                missed = abs(values[o, 2 * r + n + j, i] - here - guess) - 4e-15 * abs(here)
                slopes[o, j, i] = rise / h if np.isfinite(rise) else 0.0
                share = missed / (theta + around + 1e-300)
                hidden[o, j, i] = min(share, 1.0) if share > 0 else 0.0

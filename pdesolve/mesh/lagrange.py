"""Local polynomial interpolation on a grid, and its transpose, for functions that do not decay at the faces."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from ..models.arguments import Array
from .grid import Axis, Grid

TAPS = {1: 14, 2: 14, 3: 10, 4: 10}  # cells per axis, by the number of axes
BATCH = 2**20  # values that are gathered at a time


@lru_cache
def denominators(taps: int) -> Array:
    """Π(i − j) over j ≠ i, for `taps` nodes one apart."""
    return np.array(
        [(-1) ** (taps - 1 - i) * math.factorial(i) * math.factorial(taps - 1 - i) for i in range(taps)], float
    )


def weights(at: Array, taps: int) -> tuple[Any, Array]:
    """For places `at`, in cells: the first of the `taps` cells around each, and their (places, taps) weights."""
    first = np.floor(at).astype(int) - taps // 2 + 1
    offsets = (at - first)[:, None] - np.arange(taps)
    before = np.cumprod(np.pad(offsets[:, :-1], [(0, 0), (1, 0)], constant_values=1), axis=1)
    after = np.cumprod(np.pad(offsets[:, :0:-1], [(0, 0), (1, 0)], constant_values=1), axis=1)[:, ::-1]
    return first, before * after / denominators(taps)


class Interpolant:
    """A function inside `bounds`, from the centre values around them. Those beyond the grid are mirrored."""

    def __init__(self, grid: Grid, values: Array, bounds: Array) -> None:
        self.axes, self.taps, self.starts = grid.axes, TAPS.get(values.ndim, 6), []
        for i, (axis, ends) in enumerate(zip(grid.axes, bounds, strict=True)):
            low, high = weights(axis.in_cells(ends), self.taps)[0]
            cells = np.arange(low, high + self.taps) % (2 * axis.cells)
            values = values.take(np.minimum(cells, 2 * axis.cells - 1 - cells), axis=i)
            self.starts.append(low)
        self.windows = np.lib.stride_tricks.sliding_window_view(values, (self.taps,) * values.ndim)

    def __call__(self, points: Array) -> Array:
        result, step = np.empty(len(points)), max(BATCH // self.taps ** max(len(self.axes), 2), 1)
        for at in range(0, len(points), step):
            lines = zip(self.axes, points[at : at + step].T, strict=True)
            firsts, factors = zip(*(weights(axis.in_cells(line), self.taps) for axis, line in lines), strict=True)
            values = self.windows[tuple(first - start for first, start in zip(firsts, self.starts, strict=True))]
            for factor in factors:
                values = factor[:, None] @ values.reshape(len(factor), self.taps, -1)
            result[at : at + step] = values.ravel()
        return result


def smoothing(axis: Axis, breaks: Sequence[float], panels: int, taps: int = 12) -> tuple[Array, sparse.csr_array]:
    """Nodes, and the matrix from a function's values there to centre values that have its low moments in every cell.

    A polynomial keeps its values, and a jump its place. There are `panels` Gauss rules per cell, split at `breaks`.
    """
    faces = np.linspace(-(taps // 2), axis.cells - 1 + taps // 2, (axis.cells - 1 + taps) * panels + 1)
    faces = np.union1d(faces, np.clip(axis.in_cells(np.array(breaks)), faces[0], faces[-1]))
    z, w = np.polynomial.legendre.leggauss(taps // 2 + 2)
    halves = np.diff(faces)[:, None] / 2
    at = (faces[:-1, None] + halves * (z + 1)).ravel()
    first, shares = weights(at, taps)
    cells, nodes = np.broadcast_arrays(first[:, None] + np.arange(taps), np.arange(len(at))[:, None])
    held = (cells >= 0) & (cells < axis.cells)
    entries = (shares * (halves * w).reshape(-1, 1))[held], (cells[held], nodes[held])
    return axis.low + (at + 0.5) * axis.width, sparse.csr_array(entries, shape=(axis.cells, len(at)))

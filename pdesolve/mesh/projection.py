"""Putting mass on a grid, and moving it between grids, with one band-limited kernel.

The kernel is a sinc under a Gaussian window, in units of cells:

    K(s) = sinc(s) exp(−s²/2w²),        K̂(k) = ½ erfc((|k| − π) w/√2).

It interpolates, and it keeps the mass and the low moments of whatever it spreads, to round-off.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy import sparse

from ..models.arguments import Array
from .grid import Axis

WINDOW = 3.0  # w: a wider window passes shorter waves, and needs a longer band
REACH = 7.8  # deviations, beyond which a Gaussian weight is round-off
RESOLVED = 2.5  # cells; a Gaussian this wide needs no filtering
DENSE_BANDS = 8  # a matrix up to this many bands wide is faster kept dense

Matrix: TypeAlias = Array | sparse.csr_array


class Band(NamedTuple):
    """Source j gives the share `weights[j, k]` to cell `first[j] + k`, which may lie outside the axis."""

    first: NDArray[np.int64]
    weights: Array

    @property
    def cells(self) -> NDArray[np.int64]:
        return self.first[:, None] + np.arange(self.weights.shape[1])

    def trimmed(self, least: float) -> "Band":
        """Without the outer shares below `least`, whose mass goes to the last ones that are kept."""
        held = np.flatnonzero(np.abs(self.weights).max(axis=0) > least)
        weights = np.add.reduceat(self.weights, [0, *range(held[0] + 1, held[-1] + 1)], axis=1)
        return Band(self.first + held[0], weights)

    def matrix(self, cells: NDArray[np.int64], count: int) -> Matrix:
        """As a (sources, count) matrix with the weights in the columns `cells`, less those out of range."""
        if count <= DENSE_BANDS * self.weights.shape[1]:
            return _dense(cells, self.weights, count)
        inside = (cells >= 0) & (cells < count)
        rows = np.concatenate([[0], np.cumsum(inside.sum(axis=1))])
        return sparse.csr_array((self.weights[inside], cells[inside], rows), shape=(len(cells), count))


@njit(cache=True)
def _dense(cells: NDArray[np.int64], weights: Array, count: int) -> Array:
    matrix = np.zeros((len(cells), count))
    for j in range(len(cells)):
        for k in range(cells.shape[1]):
            if 0 <= cells[j, k] < count:
                matrix[j, cells[j, k]] += weights[j, k]
    return matrix


def spread(axis: Axis, centres: Array, deviation: float = 0.0, smallest: float = 0.0) -> Band:
    """The shares of Gaussians at `centres` that go to each cell. Points keep no detail below `smallest`, or a cell."""
    at = np.clip(axis.in_cells(centres), -1e15, 1e15)
    if deviation:
        return Band(*_spread_gaussians(at, deviation / axis.width))
    return Band(*_spread_points(at, max(smallest / axis.width, 1.0)))


@njit(cache=True)
def _spread_points(at: Array, stretch: float) -> tuple[NDArray[np.int64], Array]:
    half = math.ceil(REACH * WINDOW * stretch)
    first, weights = np.empty(len(at), np.int64), np.empty((len(at), 2 * half))
    turn_c, turn_s, bend = math.cos(math.pi / stretch), math.sin(math.pi / stretch), 1 / (WINDOW * stretch) ** 2
    fall = math.exp(-bend)
    for j in range(len(at)):  # the sine and the window go from cell to cell by recurrences
        first[j] = math.floor(at[j]) - half + 1
        s, total = first[j] - at[j], 0.0
        c, sine = math.cos(math.pi * s / stretch), math.sin(math.pi * s / stretch)
        window, ratio = math.exp(-bend * s * s / 2), math.exp(-bend * (s + 0.5))
        for k in range(2 * half):
            angle = math.pi * (first[j] + k - at[j]) / stretch
            weights[j, k] = window * (sine / angle if abs(angle) > 1 else math.sin(angle) / angle if angle else 1.0)
            total += weights[j, k]
            c, sine, window, ratio = (
                c * turn_c - sine * turn_s,
                sine * turn_c + c * turn_s,
                window * ratio,
                ratio * fall,
            )
        for k in range(2 * half):
            weights[j, k] /= total
    return first, weights


@njit(cache=True, fastmath=True)
def _spread_gaussians(at: Array, sigma: float) -> tuple[NDArray[np.int64], Array]:
    """K convolved with a Gaussian, summed as a Fourier series whose period is the band."""
    half = math.ceil(REACH * (sigma if sigma >= RESOLVED else max(WINDOW, sigma + 1.5)))
    first, weights = np.empty(len(at), np.int64), np.zeros((len(at), 2 * half))
    waves = 0 if sigma >= RESOLVED else int(min(math.pi + REACH / WINDOW, REACH / sigma) * half / math.pi)
    cosines, sines = np.empty((waves, 2 * half)), np.empty((waves, 2 * half))
    for m in range(waves):
        k = math.pi * (m + 1) / half
        size = math.erfc((k - math.pi) * WINDOW / math.sqrt(2)) * math.exp(-((k * sigma) ** 2) / 2)
        c, s, turn_c, turn_s = math.cos(k * (1 - half)), math.sin(k * (1 - half)), math.cos(k), math.sin(k)
        for i in range(2 * half):
            cosines[m, i], sines[m, i] = size * c, size * s
            c, s = c * turn_c - s * turn_s, s * turn_c + c * turn_s
    for j in range(len(at)):
        first[j] = math.floor(at[j]) - half + 1
        row, angle = weights[j], math.pi * (at[j] - math.floor(at[j])) / half
        c, s, turn_c, turn_s = 1.0, 0.0, math.cos(angle), math.sin(angle)
        for i in range(2 * half):
            row[i] = 1.0 if waves else math.exp(-(((first[j] + i - at[j]) / sigma) ** 2) / 2)
        for m in range(waves):
            c, s = c * turn_c - s * turn_s, s * turn_c + c * turn_s
            for i in range(2 * half):
                row[i] += c * cosines[m, i] + s * sines[m, i]
        total = 0.0
        for i in range(2 * half):
            total += row[i]
        for i in range(2 * half):
            row[i] /= total
    return first, weights


def as_blocks(values: Array, axis: int) -> Array:
    """`values` in the shape (the axes before, this axis, the axes after), so that one kernel serves every axis."""
    return values.reshape(math.prod(values.shape[:axis]), values.shape[axis], math.prod(values.shape[axis + 1 :]))


def along(matrix: Matrix, values: Array, axis: int) -> Array:
    """Apply a (new, old) matrix along one axis of `values`."""
    new, old = matrix.shape
    blocks = as_blocks(values, axis)
    if sparse.issparse(matrix) or not blocks.size:
        result = np.empty((len(blocks), new, blocks.shape[2]))
        step = max(2**16 // (old * blocks.shape[2] or 1), 1)
        for at in range(0, len(blocks) if blocks.size else 0, step):
            product = matrix @ blocks[at : at + step].swapaxes(0, 1).reshape(old, -1)
            result[at : at + step] = product.reshape(new, -1, blocks.shape[2]).swapaxes(0, 1)
    elif blocks.shape[2] == 1:
        result = blocks[:, :, 0] @ matrix.T
    else:
        result = matrix @ blocks
    return result.reshape(*values.shape[:axis], new, *values.shape[axis + 1 :])


def transfer_matrix(old: Axis, new: Axis, smallest: float) -> Matrix:
    """From centre values on `old` to those on `new` that hold the same mass, with no detail below `smallest`."""
    band = spread(new, old.centres, smallest=max(old.width, smallest))
    return Band(band.first, band.weights * (old.width / new.width)).matrix(band.cells, new.cells).T


def line_sums(values: Array, axis: int) -> Array:
    """The sum of `values` over every other axis."""
    blocks = as_blocks(values, axis)
    return blocks.sum(axis=0)[:, 0] if blocks.shape[2] == 1 else blocks.sum(axis=2).sum(axis=0)


def deposit(
    axes: Sequence[Axis], points: Array, masses: Array, deviations: Array, smallest: Array, places: Any = None
) -> Array:
    """The density of Gaussians at `points`, with the same independent `deviations`. It may ring below zero.

    With `places`, the result is a matrix whose rows run over the leading axes, and row p stands at `places[p]`, or is
    left out if that is −1.
    """
    shape, rows = np.array([axis.cells for axis in axes]), np.zeros(1, np.int64) if places is None else places
    total = np.zeros((rows.max() + 1, shape.prod() // len(rows)))
    for at in range(0, len(points), 4096):
        bands = [spread(axis, points[at : at + 4096, i], deviations[i], smallest[i]) for i, axis in enumerate(axes)]
        ends = np.cumsum([0] + [band.weights.shape[1] for band in bands])
        first, weights = np.stack([band.first for band in bands]), np.hstack([band.weights for band in bands])
        _add_outer_products(total, rows, shape, first, weights, ends, masses[at : at + 4096].copy())
    total /= math.prod(axis.width for axis in axes)
    return total.reshape(shape) if places is None else total


@njit(cache=True, fastmath=True)
def _add_outer_products(
    total: Array, places: Array, shape: Array, first: Array, weights: Array, ends: Array, masses: Array
) -> None:
    """For each source j, add the outer product of its bands `weights[j, ends[a]:ends[a + 1]]` to `total`."""
    last = len(shape) - 1
    low, count = np.empty(last + 1, np.int64), np.empty(last + 1, np.int64)
    for j in range(len(masses)):
        lines = 1
        for a in range(last + 1):
            low[a] = max(first[a, j], 0)
            count[a] = max(min(first[a, j] + ends[a + 1] - ends[a], shape[a]) - low[a], 0)
            lines *= count[a] if a < last else min(count[a], 1)
        for line in range(lines):
            share, at, stride, rest = masses[j], low[last], shape[last], line
            for a in range(last - 1, -1, -1):
                rest, offset = divmod(rest, count[a])
                share *= weights[j, ends[a] + low[a] + offset - first[a, j]]
                at += (low[a] + offset) * stride
                stride *= shape[a]
            place = places[at // total.shape[1]]
            if place >= 0 and abs(share) > 1e-15 * abs(masses[j]):
                target, row = total[place, at % total.shape[1] :], weights[j, ends[last] + low[last] - first[last, j] :]
                for k in range(count[last]):
                    target[k] += share * row[k]

"""The B-spline through values at cell centres, mirrored at the faces of the box, for scattered points."""

from functools import cache
from typing import Any

import numpy as np
from numba import get_num_threads, njit, prange
from numpy import uint64
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from ..models.arguments import Array
from ..simd import LANES, load, splat, store, total
from .projection import Band, along

# Coefficients per axis, by the number of axes. A point costs this to the power of the number of axes.
TAPS = {1: 16, 2: 14, 3: 10, 4: 8, 5: 6, 6: 6}
BLOCK = 1024  # points in one task
SCREENING = 0.03  # points per cell, from which bounds for every cell cost less than the spline at every point


def coefficients(values: Array) -> Array:
    taps = TAPS[values.ndim]
    weights = _basis(taps)[0, :taps]
    spectrum = fft.dctn(values)
    for axis, n in enumerate(values.shape):
        gain = np.cos(np.outer(np.pi * np.arange(n) / n, np.arange(taps) - taps // 2 + 1)) @ weights
        spectrum /= gain.reshape([-1] + [1] * (values.ndim - 1 - axis))
    return fft.idctn(spectrum, overwrite_x=True)


def evaluate(spline: Array, at: Array) -> Array:
    """The spline at the (n, axes) points `at`, given in cells with the centre of cell j at j, and inside the box."""
    taps, result = TAPS[spline.ndim], np.empty(len(at))
    padded = np.pad(spline, [(0, 0)] * (spline.ndim - 1) + [(taps // 2, taps // 2 + LANES)], "symmetric")
    order: Any = slice(None)
    if spline.ndim > 2:  # points of one cell then follow each other, and find its coefficients in the cache
        order = np.argsort(_cell_of(at, spline.shape))
    # One thread enters no parallel region, which a forked process could not.
    kernel, sums = _sum_on_threads if get_num_threads() > 1 and len(at) > BLOCK else _sum_taps, np.empty(len(at))
    kernel(padded.ravel(), np.array(padded.shape), np.ascontiguousarray(at[order]), _basis(taps), sums)
    result[order] = sums
    return result


def _cell_of(at: Array, shape: tuple[int, ...]) -> Any:
    """The flat index of the whole part of each point, taken into the array."""
    return np.ravel_multi_index(tuple(at.T.astype(np.intp)), shape, mode="clip")


def draw(spline: Array, n: int, rng: np.random.Generator) -> Array:
    """Points, in cells, whose density is the spline's positive part.

    The positive coefficients make a mixture of B-splines, each the law of a sum of uniform numbers. Rejection then
    accounts for the negative ones.
    """
    positive, shape = np.maximum(spline, 0), np.array(spline.shape)
    cumulative = np.cumsum(positive)
    is_mixture = cumulative[-1] - spline.sum() < 1e-7 * cumulative[-1]
    least = _least_ratio(positive, spline) if not is_mixture and n > SCREENING * spline.size else None
    kept = np.empty((0, spline.ndim))
    while len(kept) < n:
        count = n - len(kept)
        cells = np.unravel_index(np.searchsorted(cumulative, rng.random(count) * cumulative[-1]), spline.shape)
        at, term = np.stack(cells, axis=1) - TAPS[spline.ndim] / 2, np.empty((count, spline.ndim))
        for _ in range(TAPS[spline.ndim]):
            at += rng.random(out=term)
        outside = np.unique(np.flatnonzero((at < -0.5) | (at > shape - 0.5)) // spline.ndim)
        at[outside] = shape - 0.5 - np.abs((at[outside] + 0.5) % (2 * shape) - shape)
        if not is_mixture:
            chance, is_kept = rng.random(count), np.ones(count, bool)
            doubtful: Any = slice(None)
            if least is not None:
                doubtful = np.flatnonzero(chance >= least.ravel()[_cell_of(at + 1, least.shape)])
            is_kept[doubtful] = chance[doubtful] * evaluate(positive, at[doubtful]) < evaluate(spline, at[doubtful])
            at = at[is_kept]
        kept = np.vstack([kept, at])
    return kept


def _least_ratio(positive: Array, spline: Array) -> Array:
    """A lower bound of the spline over the mixture, between each knot and the next, from the knot at −1 on.

    Between two knots each B-spline rises or falls throughout, so its extremes are at their ends.
    """
    taps = TAPS[spline.ndim]
    ends = np.array([_basis(taps)[0, :taps], _basis(taps)[0, taps - 1 :: -1]])
    below, above = positive, positive - spline
    for axis, n in enumerate(spline.shape):
        cells = sliding_window_view(np.pad(np.arange(n), taps // 2, "symmetric"), taps).copy()
        least, most = (Band(cells[:, 0], np.tile(w, (n + 1, 1))).matrix(cells, n) for w in np.sort(ends, axis=0))
        below, above = along(least, below, axis), along(most, above, axis)
    return np.maximum(below - above, 0) / (below + 1e-300)


@cache
def _basis(taps: int) -> Array:
    """Entry (m, k) is the coefficient of t^m in the k-th uniform B-spline that is not zero at t past a knot.

    They come from the recurrence of Cox and de Boor. Rows are padded with zeros, for whole vectors to be read.
    """
    basis, k = np.zeros((taps, taps + LANES)), np.arange(taps + LANES)
    basis[0, 0] = 1
    for degree in range(1, taps):
        left = np.roll(basis, 1, axis=1)
        basis = ((k + 1) * basis + (degree - k) * left + np.roll(left - basis, 1, axis=0)) / degree
    return basis


@njit(cache=True, parallel=True)
def _sum_on_threads(spline: Array, shape: Array, at: Array, basis: Array, result: Array) -> None:
    for block in prange((len(at) + BLOCK - 1) // BLOCK):
        low = np.int64(block) * BLOCK
        _sum_taps(spline, shape, at[low : low + BLOCK], basis, result[low : low + BLOCK])


@njit(cache=True, fastmath=True)
def _sum_taps(spline: Array, shape: Array, at: Array, basis: Array, result: Array) -> None:
    """The last axis of the flat `spline` is padded, so that a point's coefficients along it are adjacent.

    The weights of all axes but the last two are multiplied out, and each product serves two lines at a time.
    """
    axes, taps, width = at.shape[1], len(basis), uint64(len(basis))
    weights, starts = np.zeros((axes + 1, taps + LANES)), np.zeros((axes + 1, taps), np.int64)
    weights[0, 0] = 1  # row a + 1 is axis a's, and row 0 stands in for the last but one if there is none
    shares, offsets = np.empty(taps ** max(axes - 2, 0)), np.empty(taps ** max(axes - 2, 0), np.int64)
    for p in range(len(at)):
        stride = 1
        for a in range(axes - 1, -1, -1):
            knot = int(np.floor(at[p, a]))
            for lane in range(0, taps, LANES):
                t, value = splat(at[p, a] - knot), splat(0.0)
                for power in range(taps - 1, -1, -1):
                    value = value * t + load(basis, power * (taps + LANES) + lane)
                store(weights, (a + 1) * (taps + LANES) + lane, value)
            for k in range(taps if a < axes - 1 else 0):
                cell = knot - taps // 2 + 1 + k
                while not 0 <= cell < shape[a]:
                    cell = -1 - cell if cell < 0 else 2 * shape[a] - 1 - cell
                starts[a + 1, k] = cell * stride
            stride *= shape[a]
        shares[0], offsets[0], lines = 1.0, int(np.floor(at[p, axes - 1])) + 1, 1
        for a in range(axes - 2):
            for line in range(lines - 1, -1, -1):  # extend the outer product, in place and from its end
                share, offset = shares[uint64(line)], offsets[uint64(line)]
                for k in range(width):
                    to = uint64(line) * width + k
                    shares[to], offsets[to] = share * weights[a + 1, k], offset + starts[a + 1, k]
            lines *= taps
        sums = splat(0.0)
        for lane in range(0, taps, LANES):
            for k in range(0, taps if axes > 1 else 1, 2):
                first, second = starts[axes - 1, k] + lane, starts[axes - 1, k + 1] + lane
                column = other = splat(0.0)
                for line in range(uint64(lines)):
                    column += splat(shares[line]) * load(spline, offsets[line] + first)
                    other += splat(shares[line]) * load(spline, offsets[line] + second)
                column = column * splat(weights[axes - 1, k]) + other * splat(weights[axes - 1, k + 1])
                sums += column * load(weights, axes * (taps + LANES) + lane)
        result[p] = total(sums)

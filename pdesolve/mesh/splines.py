"""The B-spline through values at cell centres, mirrored at the faces of the box, for scattered points."""

import numpy as np
from numba import njit, prange
from scipy import fft

from ..models.arguments import Array

# Coefficients per axis, by the number of axes. A point costs this to the power of the number of axes.
TAPS = {1: 16, 2: 14, 3: 10, 4: 8, 5: 6, 6: 6}


def coefficients(values: Array) -> Array:
    taps = TAPS[values.ndim]
    weights = np.empty(taps)
    _basis(0.0, weights)
    spectrum = fft.dctn(values)
    for axis, n in enumerate(values.shape):
        gain = np.cos(np.outer(np.pi * np.arange(n) / n, np.arange(taps) - taps // 2 + 1)) @ weights
        spectrum /= gain.reshape([-1] + [1] * (values.ndim - 1 - axis))
    return fft.idctn(spectrum, overwrite_x=True)


def evaluate(spline: Array, at: Array) -> Array:
    """The spline at the (n, axes) points `at`, given in cells with the centre of cell j at j."""
    return _evaluate(spline.ravel(), np.array(spline.shape), np.ascontiguousarray(at), TAPS[spline.ndim])


def draw(spline: Array, n: int, rng: np.random.Generator) -> Array:
    """Points, in cells, whose density is the spline's positive part.

    The positive coefficients make a mixture of B-splines, each the law of a sum of uniform numbers. Rejection then
    accounts for the negative ones.
    """
    positive, shape = np.maximum(spline, 0), np.array(spline.shape)
    cumulative = np.cumsum(positive)
    is_mixture = cumulative[-1] - spline.sum() < 1e-7 * cumulative[-1]
    kept = np.empty((0, spline.ndim))
    while len(kept) < n:
        count = n - len(kept)
        cells = np.unravel_index(np.searchsorted(cumulative, rng.random(count) * cumulative[-1]), spline.shape)
        at = np.stack(cells, axis=1) + sum(rng.random((count, spline.ndim)) - 0.5 for _ in range(TAPS[spline.ndim]))
        at = shape - 0.5 - np.abs((at + 0.5) % (2 * shape) - shape)
        if not is_mixture:
            at = at[rng.random(count) * evaluate(positive, at) < evaluate(spline, at)]
        kept = np.vstack([kept, at])
    return kept


@njit(cache=True, fastmath=True)
def _basis(t: float, weights: Array) -> None:
    """The uniform B-splines that are not zero at `t` past a knot, by the recurrence of Cox and de Boor."""
    weights[0] = 1.0
    for degree in range(1, len(weights)):
        carried, scale = 0.0, 1 / degree
        for k in range(degree):
            share = weights[k] * scale
            weights[k] = carried + (k + 1 - t) * share
            carried = (t + degree - k - 1) * share
        weights[degree] = carried


@njit(cache=True, fastmath=True, parallel=True)
def _evaluate(spline: Array, shape: Array, at: Array, taps: int) -> Array:
    n, axes = at.shape
    result = np.empty(n)
    for block in prange((n + 255) // 256):
        weights, cells = np.empty(taps), np.empty(taps, np.uint64)
        shares, offsets = np.empty(taps ** (axes - 1)), np.empty(taps ** (axes - 1), np.uint64)
        for p in range(block * 256, min(block * 256 + 256, n)):
            shares[0], offsets[0], lines = 1.0, 0, 1
            for a in range(axes):
                knot = int(np.floor(at[p, a]))
                _basis(at[p, a] - knot, weights)
                for k in range(taps):
                    cell = knot - taps // 2 + 1 + k
                    while not 0 <= cell < shape[a]:
                        cell = -1 - cell if cell < 0 else 2 * shape[a] - 1 - cell
                    cells[k] = cell
                if a < axes - 1:  # extend the outer product, in place and from its end
                    for line in range(lines - 1, -1, -1):
                        share, offset = shares[line], offsets[line]
                        for k in range(taps):
                            shares[line * taps + k] = share * weights[k]
                            offsets[line * taps + k] = (offset + cells[k]) * np.uint64(shape[a + 1])
                    lines *= taps
            total = 0.0
            for k in range(taps):
                column = 0.0
                for line in range(lines):
                    column += shares[line] * spline[offsets[line] + cells[k]]
                total += weights[k] * column
            result[p] = total
    return result

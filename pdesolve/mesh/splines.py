"""The B-spline through values at cell centres, mirrored at the faces of the box, for scattered points."""

import numpy as np
from numba import njit, prange
from scipy import fft

from ..models.arguments import Array
from ..simd import LANES, load, splat, total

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
    """The spline at the (n, axes) points `at`, given in cells with the centre of cell j at j, and inside the box."""
    taps, result = TAPS[spline.ndim], np.empty(len(at))
    padded = np.pad(spline, [(0, 0)] * (spline.ndim - 1) + [(taps // 2, taps // 2 + LANES)], "symmetric")
    order = np.argsort(at[:, 0].astype(np.int16), kind="stable") if spline.ndim > 2 else slice(None)  # for the cache
    result[order] = _evaluate(padded.ravel(), np.array(padded.shape), np.ascontiguousarray(at[order]), taps)
    return result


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
    """The last axis of the flat `spline` is padded, so that a point's coefficients along it are adjacent."""
    n, axes = at.shape
    result = np.empty(n)
    for block in prange((n + 255) // 256):
        weights, cells = np.zeros(taps + LANES), np.empty(taps, np.int64)
        shares, offsets = np.empty(taps ** (axes - 1)), np.empty(taps ** (axes - 1), np.int64)
        for p in range(block * 256, min(block * 256 + 256, n)):
            shares[0], offsets[0], lines, knot = 1.0, 0, 1, 0
            for a in range(axes):
                knot = int(np.floor(at[p, a]))
                _basis(at[p, a] - knot, weights[:taps])
                if a == axes - 1:
                    break
                for k in range(taps):
                    cell = knot - taps // 2 + 1 + k
                    while not 0 <= cell < shape[a]:
                        cell = -1 - cell if cell < 0 else 2 * shape[a] - 1 - cell
                    cells[k] = cell
                for line in range(lines - 1, -1, -1):  # extend the outer product, in place and from its end
                    share, offset = shares[np.uint64(line)], offsets[np.uint64(line)]
                    for k in range(taps):
                        to = np.uint64(line * taps + k)
                        shares[to], offsets[to] = share * weights[k], (offset + cells[k]) * shape[a + 1]
                lines *= taps
            sums = splat(0.0)
            for k in range(0, taps, LANES):
                column = other = splat(0.0)
                for line in range(lines):
                    term = splat(shares[np.uint64(line)]) * load(spline, offsets[np.uint64(line)] + knot + 1 + k)
                    column, other = other, column + term
                sums += (column + other) * load(weights, k)
            result[p] = total(sums)
    return result

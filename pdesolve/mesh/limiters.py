"""Fifth-order reconstruction between cells that makes no new extrema, except smooth ones.

The arrays hold a density, and after it any number of momenta. One factor scales the correction of them all, so the
velocities stay within their bounds too, however thin the gas. Beyond the ends of a line there is vacuum.
"""

import math

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.typing import NDArray

from ..models.arguments import Array

Indices = NDArray[np.int64]

TAPS = 5
_POWERS: Array = np.arange(TAPS, dtype=float)
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(3)
BINOMIALS = np.array([math.comb(TAPS - 1, k) for k in range(TAPS)])

_leaf = njit(cache=True, error_model="numpy", _nrt=False)  # allocates nothing, so it need not count references


def bernstein(at: Array) -> Array:
    """The Bernstein polynomials of degree 4 on a cell, at points from 0 to 1, on a new last axis."""
    return BINOMIALS * at[..., None] ** _POWERS * (1 - at[..., None]) ** _POWERS[::-1]


@register_jitable
def _integrate_bernstein(low: float, high: float, integrals: Array) -> None:
    """Add the integrals of those polynomials from `low` to `high`, by Gauss's rule."""
    for node in range(len(_NODES)):
        at = low + (high - low) * (_NODES[node] + 1) / 2
        rest, weight = 1 - at, _WEIGHTS[node] * (high - low) / 2
        for k, term in enumerate((rest**4, at * rest**3, (at * rest) ** 2, at**3 * rest, at**4)):
            integrals[k] += weight * BINOMIALS[k] * term


def _fitting_matrix() -> Array:
    """From the averages of five cells to the coefficients of their polynomial on the middle one."""
    averages = np.zeros((TAPS, TAPS))
    for cell, row in enumerate(averages):
        _integrate_bernstein(cell - 2, cell - 1, row)
    return np.linalg.inv(averages).astype(float)


_FIT = _fitting_matrix()


@njit(cache=True)
def pieces(edges: Array, low: float, width: float, count: int) -> tuple[Indices, Array, Indices]:
    """Cut the bins between `edges` at the faces of `count` cells: each piece's cell, Bernstein integrals and bin."""
    most = len(edges) + count
    cells, weights, bins = np.empty(most, np.int64), np.zeros((most, TAPS)), np.empty(most, np.int64)
    found = 0
    for index in range(len(edges) - 1):
        at, end = max((edges[index] - low) / width, 0.0), min((edges[index + 1] - low) / width, count)
        while at < end and found < most:
            cell = int(at)
            cells[found], bins[found], upto = cell, index, min(end, cell + 1)
            _integrate_bernstein(at - cell, upto - cell, weights[found])
            for k in range(TAPS):
                weights[found, k] *= width
            at, found = upto, found + 1
    return cells[:found], weights[:found], bins[:found]


@njit(cache=True, inline="always")
def _range(a: float, b: float, c: float, d: float, e: float) -> tuple[float, float]:
    """That of the middle three values, widened by the curvature if all three agree on its sign."""
    first, second, third = a - 2 * b + c, b - 2 * c + d, c - 2 * d + e
    return min(b, c, d) - max(min(first, second, third), 0.0), max(b, c, d) - min(max(first, second, third), 0.0)


@_leaf
def _share(q: Array, j: int, changes: Array, count: int, slack: float) -> float:
    """The largest part of each of the first `count` columns of `changes` that cell j can take within its bounds."""
    rho, share = q[0, j], 1.0
    if not rho > 0:
        return 0.0
    low, high = _range(q[0, j - 2], q[0, j - 1], rho, q[0, j + 1], q[0, j + 2])
    for k in range(count):
        room = (high - rho if changes[0, k] > 0 else rho - max(low, 0.0)) + 1e-13 * rho * (low > 0)
        share = min(share, room / (abs(changes[0, k]) + 1e-300))
    for c in range(1, len(q)):
        u = q[c, j] / rho
        far, back = (q[c, j - 2] / q[0, j - 2] if q[0, j - 2] > 0 else u), q[c, j - 1] / q[0, j - 1]
        ahead, beyond = q[c, j + 1] / q[0, j + 1], (q[c, j + 2] / q[0, j + 2] if q[0, j + 2] > 0 else u)
        low, high = _range(far, back if q[0, j - 1] > 0 else u, u, ahead if q[0, j + 1] > 0 else u, beyond)
        for k in range(count):
            for sign, bound in ((1.0, high + slack), (-1.0, low - slack)):
                taken = sign * (changes[c, k] - bound * changes[0, k])
                if taken > 0:
                    share = min(share, max(sign * (bound - u), 0.0) * rho / taken)
    return share


@_leaf
def _fit(q: Array, j: int, slack: float, coefficients: Array) -> None:
    """Bernstein coefficients on cell j, scaled about their mean into the bounds (Zhang and Shu, 2010)."""
    for c in range(len(q)):
        for k in range(TAPS):
            coefficients[c, k] = 0.0
            for tap in range(TAPS):
                coefficients[c, k] += _FIT[k, tap] * (q[c, j + tap - 2] - q[c, j])
    share = _share(q, j, coefficients, len(_FIT), slack) * (1 - 1e-14)
    for c in range(len(q)):
        for k in range(TAPS):
            coefficients[c, k] = q[c, j] + share * coefficients[c, k]


@_leaf
def _take_line(blocks: Array, before: int, after: int, q: Array) -> None:
    for c in range(len(q)):
        for j in range(blocks.shape[2]):
            q[c, j + 2] = blocks[c, before, j, after]


@njit(cache=True)
def combine(blocks: Array, cells: Indices, weights: Array, targets: Indices, count: int, slack: float) -> Array:
    """For each piece p, add weights[p] · (the coefficients of cells[p]) to targets[p].

    `blocks` are averages, of shape (components, the axes before, cells, the axes after).
    """
    components, befores, length, afters = blocks.shape
    result, coefficients = np.zeros((components, befores, count, afters)), np.empty((components, TAPS))
    q = np.zeros((components, length + 4))
    for before in range(befores):
        for after in range(afters):
            _take_line(blocks, before, after, q)
            fitted = -1
            for piece in range(len(cells)):
                if cells[piece] != fitted:
                    fitted = cells[piece]
                    _fit(q, fitted + 2, slack, coefficients)
                for c in range(components):
                    gathered = 0.0
                    for k in range(TAPS):
                        gathered += weights[piece, k] * coefficients[c, k]
                    result[c, before, targets[piece], after] += gathered
    return result


@njit(cache=True)
def add_differences(blocks: Array, second: float, fourth: float, slack: float) -> Array:
    """q + second δ²q + fourth δ⁴q, as limited exchanges between neighbours. `blocks` are as for `combine`."""
    components, befores, length, afters = blocks.shape
    result, change, q = blocks.copy(), np.empty((components, 1)), np.zeros((components, length + 4))
    for before in range(befores):
        for after in range(afters):
            _take_line(blocks, before, after, q)
            for j in range(2, length + 1):
                for c in range(components):  # a cell has two faces, so each may use half of its room
                    rise = q[c, j + 1] - q[c, j]
                    change[c, 0] = 2 * (second * rise + fourth * (q[c, j + 2] - q[c, j - 1] - 3 * rise))
                share = _share(q, j, change, change.shape[1], slack)
                for c in range(components):
                    change[c, 0] = -change[c, 0]
                share = 0.4999999 * min(share, _share(q, j + 1, change, change.shape[1], slack))
                for c in range(components):
                    result[c, before, j - 2, after] -= share * change[c, 0]
                    result[c, before, j - 1, after] += share * change[c, 0]
    return result


@njit(cache=True)
def evaluate(padded: Array, strides: Indices, corners: Indices, weights: Array, slack: float) -> Array:
    """The reconstruction at scattered points, an axis at a time, from flat averages with two empty cells all round.

    `corners` are the first cells of the points' windows, and `weights` are (points, axes, 5) Bernstein values.
    """
    components, d = len(padded), len(strides)
    offsets = np.zeros(TAPS**d, np.int64)
    for at in range(len(offsets)):
        for a in range(d):
            offsets[at] += at // TAPS**a % TAPS * strides[a]
    window, coefficients = np.empty((components, len(offsets))), np.empty((components, TAPS))
    result = np.empty((components, len(corners)))
    for point in range(len(corners)):
        for c in range(components):
            for at in range(len(offsets)):
                window[c, at] = padded[c, corners[point] + offsets[at]]
        for a in range(d):
            for line in range(TAPS ** (d - 1 - a)):
                _fit(window, TAPS * line + 2, slack, coefficients)
                for c in range(components):
                    window[c, line] = 0.0
                    for k in range(TAPS):
                        window[c, line] += weights[point, a, k] * coefficients[c, k]
        for c in range(components):
            result[c, point] = window[c, 0]
    return result

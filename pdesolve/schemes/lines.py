"""The arithmetic along one line of cells: the upwind flux sweep, and the friction-and-noise matrix.

It is written once, on `LANES` lines at a time. The CPU's kernel (sweeps.py) inlines it on vectors, and the GPU's
(device_sweeps.py) compiles the same functions with one lane to a thread.

Only a line's *range* of mass moves, from the first to the last cell that is above a floor in any of the eight blocks of
a tile. Cells outside it stay where they are, so the mass is exact whatever the floor is.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable

from ..mesh.homes import Indices
from ..models.arguments import Array
from ..simd import LANES, load, splat, store

ROWS = 4  # outputs summed at a time: as many as the registers hold
PAD = ROWS + 2  # entries at each end of a table of shares, which the sums run into

_inner = njit(inline="always", error_model="numpy")


class Relaxation(NamedTuple):
    """One banded matrix per axis of a block, in groups of ROWS rows.

    Row ROWS·g + i of axis a takes `weights[a, g, k, i]` of the cell `first[a, g] + k`, up to the cell `last[a, g]`.
    Cell j loses `leaks[a, 0, j]` through the low face of the box, and `leaks[a, 1, j]` through the high one.
    """

    weights: Array
    first: Indices
    last: Indices
    leaks: Array


NO_RELAXATION = Relaxation(np.zeros((0, 0, 0, 0)), np.zeros((0, 0), int), np.zeros((0, 0), int), np.zeros((0, 0, 0)))


@register_jitable
def table_size(n: int) -> int:
    """Entries of a table by q, the cells from a source to its target, on a line of n."""
    return 2 * (n + PAD) + 1


@_inner
def bounded(shift: float, n: int, taps: int) -> float:
    """A longer shift empties the line just the same."""
    return min(max(shift, -n - taps), n + taps)


@njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def flux_weights(
    shifts: Array, n: int, nodes: Array, kept: int, work: Array, beyond: Array, shares: Array
) -> tuple[int, int]:
    """Fill `beyond[PAD + n + q]` with the share of a cell j that crosses into the cells from j + q on.

    That is its weight in the flux through the face before j + q: the mass in the strip of m + α cells that crosses the
    face, under the polynomial on the 2r + 1 cells about the upwind one. The polynomial's primitive interpolates, so the
    shares are tail sums of the Lagrange weights at α on the nodes −r … r + 1, whose denominators are in `nodes`.
    Only the nodes within `kept` of the middle pass any mass. A cell gains the flux through one face and loses the next
    one's, so `shares` gets the differences. Returns the least and the largest q that any lane reaches.
    """
    taps, r, one = len(nodes), len(nodes) // 2 - 1, splat(1.0)
    wholes, mask, tails = work[:LANES], work[LANES : 2 * LANES], work[2 * LANES :]
    lowest, highest = n + taps, -n - taps
    for lane in range(LANES):
        shift = bounded(shifts[min(lane, len(shifts) - 1)], n, taps)
        wholes[lane] = math.floor(shift)
        mask[lane] = shift - wholes[lane]
        lowest, highest = min(lowest, int(wholes[lane])), max(highest, int(wholes[lane]))
    fraction, product = load(mask, 0), one
    for o in range(taps):
        store(tails, o * LANES, product * splat(nodes[o]))
        product *= fraction - splat(o - r)
    product, tail = one, splat(0.0)
    for o in range(taps - 1, 0, -1):
        tail += load(tails, o * LANES) * product
        product *= fraction - splat(o - r)
        store(tails, o * LANES, tail)
    tails = tails[(r - kept) * LANES :]
    store(tails, 0, one)

    least, most, size = lowest - kept, highest + kept + 1, table_size(n)
    begin = min(max(PAD + n + least, 0), size)
    for q in range(begin):
        store(beyond, q * LANES, one)
    for q in range(begin, size):
        store(beyond, q * LANES, splat(0.0))
    for lane in range(LANES):  # the lanes that move by the same whole cells go together
        whole, is_first = wholes[lane], True
        for other in range(LANES):
            mask[other] = wholes[other] == whole
            is_first &= other >= lane or wholes[other] != whole
        if is_first:
            chosen, origin = load(mask, 0), PAD + n + int(whole) - kept
            for q in range(begin, min(origin + 2 * kept + 2, size)):
                store(beyond, q * LANES, load(beyond, q * LANES) + chosen * load(tails, max(q - origin, 0) * LANES))
    for q in range(max(begin - PAD, 0), min(2 * PAD + n + most, size - 1)):
        store(shares, q * LANES, load(beyond, q * LANES) - load(beyond, (q + 1) * LANES))
    return least, most


@_inner
def landing(low: int, high: int, least: int, most: int, kept: int, n: int) -> tuple[int, int]:
    """The first and last cell that a range lands on, where −1 and n are outside the box. No flux passes beyond them."""
    first = min(max(low + least + kept, -1), n - 1)
    return first, min(first + 1 + (max(high + most - kept - first - 2, 0) + ROWS - 1) // ROWS * ROWS, n)


@_inner
def end_shares(beyond: Array, n: int, first: int, last: int, j: int) -> tuple[Any, Any]:
    """The shares of cell j that end in the cells `first` and `last`."""
    return splat(1.0) - load(beyond, (PAD + n + first + 1 - j) * LANES), load(beyond, (PAD + n + last - j) * LANES)


@_inner
def swept_rows(line: Array, low: int, high: int, shares: Array, n: int, least: int, most: int, i: int) -> Any:
    """What the ROWS cells from i on get from the range of `line`, which must be followed by a zero."""
    a = b = c = d = splat(0.0)
    j, end = max(low, i - most), min(high, i + ROWS - least)
    while j < end:
        q, f, g = (PAD + n + i - j) * LANES, load(line, j * LANES), load(line, (j + 1) * LANES)
        w0, w1, w2 = load(shares, q), load(shares, q + LANES), load(shares, q + 2 * LANES)
        a = a + g * load(shares, q - LANES) + f * w0
        b = b + g * w0 + f * w1
        c = c + g * w1 + f * w2
        d = d + g * w2 + f * load(shares, q + 3 * LANES)
        j += 2
    return a, b, c, d


@_inner
def relaxed_rows(line: Array, begin: int, end: int, band: Array, first: int) -> Any:
    """What a group of rows gets from the cells `begin` up to `end` of `line`. Its `band` begins at the cell `first`."""
    a = b = c = d = splat(0.0)
    for j in range(begin, end):
        f, k = load(line, j * LANES), np.uint64(j - first)
        a += splat(band[k, 0]) * f
        b += splat(band[k, 1]) * f
        c += splat(band[k, 2]) * f
        d += splat(band[k, 3]) * f
    return a, b, c, d


@njit(cache=True)
def pack_rows(first: Indices, shares: Array, matrix: Relaxation, axis: int) -> None:
    """Enter the matrix whose column j has `shares[j]` from the row `first[j]` on. `first` must not decrease."""
    n, band = shares.shape
    for j in range(n):
        for k in range(band):
            row = first[j] + k
            if not 0 <= row < n:
                matrix.leaks[axis, int(row > 0), j] += shares[j, k]
            elif shares[j, k]:
                group = row // ROWS
                if matrix.last[axis, group] < 0:
                    matrix.first[axis, group] = j
                matrix.last[axis, group] = j
                matrix.weights[axis, group, j - matrix.first[axis, group], row % ROWS] = shares[j, k]

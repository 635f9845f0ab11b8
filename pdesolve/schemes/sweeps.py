"""The kernel that moves the density: upwind flux sweeps, and the friction-and-noise matrix, on tiles of blocks.

A *block* is all velocities at one position, or all positions at one velocity. It moves rigidly. Eight blocks make a
*tile*, stored as tile[cell, lane], so that every operation along any axis is on whole aligned vectors. A tile is
copied out of the density, worked on in cache along each of its axes, and copied back.
"""

from typing import NamedTuple

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray

from ..models.arguments import Array
from .simd import LANES, exceeds, load, splat, store, total, transpose

Indices = NDArray[np.int64]

ROWS = 4  # outputs summed at a time: as many as the registers hold
GHOSTS = 8  # cells of zeros on each side of a line's active range
TILES_PER_TURN = 4  # consecutive tiles that one thread takes, so that threads seldom share a cache line

_inner = njit(inline="always", error_model="numpy")
_compiled = njit(cache=True, nogil=True, error_model="numpy", _nrt=False)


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


def scratch_size(shape: tuple[int, ...], taps: int) -> int:
    """Floats that one thread needs for blocks of this shape."""
    return LANES * (int(np.prod(shape)) + 2 * (max(shape) + 2 * GHOSTS) + 3 * (taps + 2) + LANES + 4)


@_compiled
def _copy_tile(f: Array, start: int, lanes: int, cells: int, stride: int, tile: Array, back: bool) -> None:
    """Between f[start + cell·stride + lane] and the tile, or f[start + lane·cells + cell] if `stride` is 0."""
    done = 0
    if lanes == LANES and stride:
        done = cells
        for cell in range(cells):
            if back:
                store(f, start + cell * stride, load(tile, cell * LANES))
            else:
                store(tile, cell * LANES, load(f, start + cell * stride))
    elif lanes == LANES:
        done = cells - cells % LANES
        for cell in range(0, done, LANES):
            if back:
                transpose(tile, cell * LANES, LANES, f, start + cell, cells)
            else:
                transpose(f, start + cell, cells, tile, cell * LANES, LANES)
    for cell in range(done, cells):
        if not back:
            store(tile, cell * LANES, splat(0.0))
        for lane in range(lanes):
            at = start + (cell * stride + lane if stride else lane * cells + cell)
            if back:
                f[at] = tile[cell * LANES + lane]
            else:
                tile[cell * LANES + lane] = f[at]


@_inner
def _take_line(tile: Array, at: int, step: int, n: int, negligible: float, line: Array) -> tuple[int, int]:
    """Find the range of cells that holds mass, and copy it to `line[GHOSTS + j]` with zeros on each side."""
    level, low, high = splat(negligible), 0, n
    while low < n and not exceeds(load(tile, at + low * step), level):
        low += 1
    while high > low and not exceeds(load(tile, at + (high - 1) * step), level):
        high -= 1
    if low < high:
        for j in range(GHOSTS):
            store(line, (low + j) * LANES, splat(0.0))
            store(line, (GHOSTS + high + j) * LANES, splat(0.0))
        for j in range(low, high):
            store(line, (GHOSTS + j) * LANES, load(tile, at + j * step))
    return low, high


@_compiled
def _flux_weights(fraction: Array, nodes: Array, work: Array, weights: Array) -> None:
    """c_k(α) for the 2r + 2 cells k = −r … r + 1 about face j, which lies between the cells j and j + 1.

    F_j = Σ c_k f_{j+k} is the mass in the strip of |α| < 1 cells that crosses the face, under the polynomial on the
    2r + 1 cells about the upwind one. Its primitive interpolates, so the c_k are partial sums of the Lagrange weights
    at −|α| on the nodes −r − 1 … r, whose denominators are in `nodes`. A negative α is the mirror image.
    """
    taps, one = len(nodes), splat(1.0)
    for lane in range(LANES):
        work[lane] = fraction[lane] >= 0
    rightward = load(work, 0)
    size, product = load(fraction, 0) * (rightward + rightward - one), one
    for o in range(taps):
        store(work, o * LANES, product * splat(nodes[o]))
        product *= splat(taps // 2 - o) - size
    product, beyond = one, splat(0.0)
    for o in range(taps - 1, 0, -1):
        beyond += load(work, o * LANES) * product
        product *= splat(taps // 2 - o) - size
        store(work, o * LANES, splat(o <= taps // 2) - beyond)
    store(work, 0, splat(0.0))
    store(work, taps * LANES, splat(0.0))
    for k in range(taps):
        mirrored = load(work, (taps - k) * LANES) * (one - rightward)
        store(weights, k * LANES, load(work, (k + 1) * LANES) * rightward - mirrored)


@_inner
def _fluxes(line: Array, low: int, high: int, weights: Array, taps: int, flux: Array) -> None:
    """flux[j + 1] = F_j for the faces j = low − 1 … high − 1, leaving out the terms that are known to be zero."""
    r = taps // 2 - 1
    for j in range(low - 1, high, ROWS):
        a = b = c = d = splat(0.0)
        for k in range(max(low - j - ROWS + 1 + r, 0) & ~1, min(high - j + r, taps), 2):
            at, w, next_w = (GHOSTS + j - r + k) * LANES, load(weights, k * LANES), load(weights, (k + 1) * LANES)
            f1, f2, f3 = load(line, at + LANES), load(line, at + 2 * LANES), load(line, at + 3 * LANES)
            a = a + w * load(line, at) + next_w * f1
            b = b + w * f1 + next_w * f2
            c = c + w * f2 + next_w * f3
            d = d + w * f3 + next_w * load(line, at + 4 * LANES)
        store(flux, (j + 1) * LANES, a)
        store(flux, (j + 2) * LANES, b)
        store(flux, (j + 3) * LANES, c)
        store(flux, (j + 4) * LANES, d)


@_compiled
def _sweep(
    tile: Array, cells: int, n: int, stride: int, shifts: Array, nodes: Array, floor: float, work: Array, leaks: Array
) -> None:
    """Move each lane by its shift = m + α cells along one axis: f_j ← f_j − F_j + F_{j−1}, then j ← j + m.

    Cells outside a line's range of mass stay where they are, so the mass is exact whatever `floor` is.
    """
    taps, step, room = len(nodes), stride * LANES, (n + 2 * GHOSTS) * LANES
    line, flux, rest = work[:room], work[room : 2 * room], work[2 * room :]
    fraction, wholes, masks = rest[:LANES], rest[LANES : 2 * LANES], rest[2 * LANES :]
    weights = masks[LANES * LANES :]

    # Lanes share an m where they can, and masks[g] marks those that move by wholes[g].
    groups = 0
    for lane in range(LANES):
        shift, group = min(max(shifts[lane], -n - 2.0), n + 2.0) if lane < len(shifts) else wholes[0], 0
        while group < groups and abs(shift - wholes[group]) >= 1:
            group += 1
        if group == groups:
            rising = lane < len(shifts) - 1 and shifts[lane + 1] > shifts[lane]
            wholes[group] = np.ceil(shift) if rising else np.floor(shift)
            store(masks, group * LANES, splat(0.0))
            groups += 1
        masks[group * LANES + lane], fraction[lane] = 1.0, shift - wholes[group]
    _flux_weights(fraction, nodes, weights[taps * LANES :], weights)

    below = above = splat(0.0)
    for slab in range(0, cells * LANES, n * step):
        for at in range(slab, slab + step, LANES):
            low, high = _take_line(tile, at, step, n, floor, line)
            if low == high:
                continue
            _fluxes(line, low, high, weights, taps, flux)
            store(flux, (high + 1) * LANES, splat(0.0))
            entering = splat(0.0)
            for j in range(low - 1, high + 1):
                leaving = load(flux, (j + 1) * LANES)
                store(line, (GHOSTS + j) * LANES, load(line, (GHOSTS + j) * LANES) - leaving + entering)
                entering = leaving
            for j in range(low, high):
                store(tile, at + j * step, splat(0.0))
            for group in range(groups):
                m, mask = int(wholes[group]), load(masks, group * LANES)
                for j in range(low - 1, min(high + 1, -m)):
                    below += mask * load(line, (GHOSTS + j) * LANES)
                for j in range(max(low - 1, -m), min(high + 1, n - m)):
                    to = at + (j + m) * step
                    store(tile, to, load(tile, to) + mask * load(line, (GHOSTS + j) * LANES))
                for j in range(max(low - 1, n - m), high + 1):
                    above += mask * load(line, (GHOSTS + j) * LANES)
    leaks[0] += total(below)
    leaks[1] += total(above)


@_compiled
def _relax(
    tile: Array, cells: int, n: int, stride: int, matrix: Relaxation, axis: int, floor: float, line: Array, leaks: Array
) -> None:
    """f_i ← Σ_j A_ij f_j along one axis, for the cells j in each line's range of mass."""
    weights, first, last, losses = matrix.weights[axis], matrix.first[axis], matrix.last[axis], matrix.leaks[axis]
    step, below, above = stride * LANES, splat(0.0), splat(0.0)
    for slab in range(0, cells * LANES, n * step):
        for at in range(slab, slab + step, LANES):
            low, high = _take_line(tile, at, step, n, floor, line)
            for j in range(low, high):
                f = load(line, (GHOSTS + j) * LANES)
                below += splat(losses[0, np.uint64(j)]) * f
                above += splat(losses[1, np.uint64(j)]) * f
                store(tile, at + j * step, splat(0.0))
            for group in range((n + ROWS - 1) // ROWS if low < high else 0):
                begin, end, band = max(first[group], low), min(last[group] + 1, high), weights[group]
                if begin >= end:
                    continue
                a = b = c = d = splat(0.0)
                for j in range(begin, end):
                    f, k = load(line, (GHOSTS + j) * LANES), np.uint64(j - first[group])
                    a += splat(band[k, 0]) * f
                    b += splat(band[k, 1]) * f
                    c += splat(band[k, 2]) * f
                    d += splat(band[k, 3]) * f
                to, left = at + group * ROWS * step, n - group * ROWS
                store(tile, to, load(tile, to) + a)
                if left > 1:
                    store(tile, to + step, load(tile, to + step) + b)
                if left > 2:
                    store(tile, to + 2 * step, load(tile, to + 2 * step) + c)
                if left > 3:
                    store(tile, to + 3 * step, load(tile, to + 3 * step) + d)
    leaks[0] += total(below)
    leaks[1] += total(above)


@_compiled
def _tally(tile: Array, cells: int, terms: Array, work: Array, sums: Array) -> None:
    """sums[lane, q] = Σ terms[q, cell] · tile[cell, lane]."""
    for q in range(len(terms)):
        even = odd = splat(0.0)
        for cell in range(0, cells - 1, 2):
            even += splat(terms[q, np.uint64(cell)]) * load(tile, cell * LANES)
            odd += splat(terms[q, np.uint64(cell + 1)]) * load(tile, (cell + 1) * LANES)
        if cells % 2:
            even += splat(terms[q, cells - 1]) * load(tile, (cells - 1) * LANES)
        store(work, 0, even + odd)
        for lane in range(len(sums)):
            sums[lane, q] = work[lane]


class Pass(NamedTuple):
    """What stays the same from step to step in the pass over the position blocks, or over the velocity blocks."""

    shape: Indices  # of a block
    stride: int  # between a block's cells in the density, or 0 if they are adjacent
    nodes: Array  # see _flux_weights
    terms: Array  # (q, cells): summed against each block after it has moved
    sums: Array  # (blocks, q), written
    leaks: Array  # (tiles, axes, 2), added to: the sum of the values that left through each face
    scratch: Array  # (threads, scratch_size), aligned


@_compiled
def move_blocks(
    f: Array, plan: Pass, matrix: Relaxation, shifts: Array, floor: float, thread: int, threads: int
) -> None:
    """Apply `matrix`, if any, to this thread's share of the blocks, then move them by `shifts[axis, block]`."""
    blocks = shifts.shape[1]
    cells = len(f) // blocks
    tile, work = plan.scratch[thread, : cells * LANES], plan.scratch[thread, cells * LANES :]
    for index in range(len(plan.leaks)):
        if index // TILES_PER_TURN % threads != thread:
            continue
        block = index * LANES
        lanes, start = min(LANES, blocks - block), block if plan.stride else block * cells
        _copy_tile(f, start, lanes, cells, plan.stride, tile, False)
        held = 0
        while held < cells and not exceeds(load(tile, held * LANES), splat(floor)):
            held += 1
        if held < cells:
            stride = cells
            for axis, n in enumerate(plan.shape):
                stride //= n
                leaks = plan.leaks[index, axis]
                if len(matrix.weights):
                    _relax(tile, cells, n, stride, matrix, axis, floor, work, leaks)
                _sweep(tile, cells, n, stride, shifts[axis, block : block + lanes], plan.nodes, floor, work, leaks)
            _copy_tile(f, start, lanes, cells, plan.stride, tile, True)
        _tally(tile, cells, plan.terms, work, plan.sums[block : block + lanes])


@njit(cache=True, parallel=True)
def move_blocks_in_threads(f: Array, plan: Pass, matrix: Relaxation, shifts: Array, floor: float, threads: int) -> None:
    for thread in prange(threads):
        move_blocks(f, plan, matrix, shifts, floor, np.int64(thread), threads)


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

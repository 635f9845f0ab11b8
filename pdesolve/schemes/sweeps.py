"""The kernel that moves the density: upwind flux sweeps, and the friction-and-noise matrix, on tiles of blocks.

A *block* is all velocities at one position, or all positions at one velocity. It moves rigidly. Eight blocks make a
*tile*, stored as tile[cell, lane], so that every operation along any axis is on whole aligned vectors. A tile is
copied out of the density, worked on in cache along each of its axes, and copied back.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, prange
from numba.extending import register_jitable

from ..mesh.homes import Indices
from ..models.arguments import Array
from ..simd import LANES, exceeds, load, splat, store, total, transpose

ROWS = 4  # outputs summed at a time: as many as the registers hold
PAD = ROWS + 2  # zeros at each end of a table of shares, which the sums run into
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


class Pass(NamedTuple):
    """What stays the same from step to step in the pass over the position blocks, or over the velocity blocks."""

    shape: Indices  # of a block
    starts: Indices  # where the first block's cells stand if the blocks are adjacent; empty if the cells are
    nodes: Array  # see _flux_weights
    kept: int
    terms: Array  # (q, cells): summed against each block after it has moved
    sums: Array  # (blocks, q), written
    leaks: Array  # (tiles, axes, 2), added to: the sum of the values that left through each face
    scratch: Array  # (threads, scratch_size), aligned


@register_jitable
def _table_size(n: int, taps: int) -> int:
    return 2 * (n + taps + PAD) + taps + 2


def scratch_size(shape: tuple[int, ...], taps: int) -> int:
    """Floats that one thread needs for blocks of this shape."""
    return LANES * (int(np.prod(shape)) + max(shape) + 1 + 2 * _table_size(max(shape), taps) + taps + 2)


@_compiled
def _copy_tile(f: Array, start: int, lanes: int, cells: int, starts: Indices, tile: Array, back: bool) -> None:
    """Between the tile and f[start + starts[cell] + lane], or f[start + lane·cells + cell] with no `starts`."""
    done = 0
    if lanes == LANES and len(starts):
        done = cells
        for cell in range(cells):
            if back:
                store(f, start + starts[np.uint64(cell)], load(tile, cell * LANES))
            else:
                store(tile, cell * LANES, load(f, start + starts[np.uint64(cell)]))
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
            at = start + (starts[cell] + lane if len(starts) else lane * cells + cell)
            if back:
                f[at] = tile[cell * LANES + lane]
            else:
                tile[cell * LANES + lane] = f[at]


@_inner
def _held_range(tile: Array, at: int, step: int, n: int, negligible: float) -> tuple[int, int]:
    """The cells of a line from the first to the last that holds mass in any lane."""
    level, low, high = splat(negligible), 0, n
    while low < n and not exceeds(load(tile, at + low * step), level):
        low += 1
    while high > low and not exceeds(load(tile, at + (high - 1) * step), level):
        high -= 1
    return low, high


@_inner
def _add_rows(tile: Array, to: int, step: int, count: int, a: Any, b: Any, c: Any, d: Any) -> None:
    store(tile, to, load(tile, to) + a)
    if count > 1:
        store(tile, to + step, load(tile, to + step) + b)
    if count > 2:
        store(tile, to + 2 * step, load(tile, to + 2 * step) + c)
    if count > 3:
        store(tile, to + 3 * step, load(tile, to + 3 * step) + d)


@_compiled
def _flux_weights(shifts: Array, n: int, nodes: Array, kept: int, work: Array, beyond: Array) -> tuple[int, int]:
    """Fill `beyond[PAD + q − least]` with the share of a cell j that crosses into the cells from j + q on.

    That is its weight in the flux through the face before j + q: the mass in the strip of m + α cells that crosses the
    face, under the polynomial on the 2r + 1 cells about the upwind one. The polynomial's primitive interpolates, so the
    shares are tail sums of the Lagrange weights at α on the nodes −r … r + 1, whose denominators are in `nodes`.
    Only the nodes within `kept` of the middle pass any mass. Returns `least` and the largest q that any lane reaches.
    """
    taps, r, one = len(nodes), len(nodes) // 2 - 1, splat(1.0)
    wholes, mask, tails = work[:LANES], work[LANES : 2 * LANES], work[2 * LANES :]
    lowest, highest = n + taps, -n - taps
    for lane in range(LANES):
        shift = min(max(shifts[min(lane, len(shifts) - 1)], -n - taps), n + taps)
        wholes[lane] = np.floor(shift)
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

    size = highest - lowest + 2 * kept + 2 + 2 * PAD
    for q in range(size):
        store(beyond, q * LANES, splat(0.0))
    for lane in range(LANES):  # the lanes that move by the same whole cells go together
        whole, is_first = wholes[lane], True
        for other in range(LANES):
            mask[other] = wholes[other] == whole
            is_first &= other >= lane or wholes[other] != whole
        if is_first:
            chosen, origin = load(mask, 0), PAD + int(whole) - lowest
            for q in range(origin + 2 * kept + 2):
                store(beyond, q * LANES, load(beyond, q * LANES) + chosen * load(tails, max(q - origin, 0) * LANES))
    return lowest - kept, highest + kept + 1


@_compiled
def _sweep(
    tile: Array, cells: int, n: int, stride: int, shifts: Array, plan: Pass, floor: float, work: Array, leaks: Array
) -> None:
    """Move each lane by its shift along one axis: a cell gains the flux through one face, and loses the next one's.

    No flux passes the faces beyond where a line's range of mass lands, and cells outside that range stay where they
    are, so the mass is exact whatever `floor` is. The cells −1 and n stand for the outside of the box.
    """
    r, step, room = plan.kept, stride * LANES, _table_size(n, len(plan.nodes)) * LANES
    beyond, shares, line = work[:room], work[room : 2 * room], work[2 * room :]
    least, most = _flux_weights(shifts, n, plan.nodes, r, line, beyond)
    origin = PAD - least
    for q in range(most + origin + PAD):
        store(shares, q * LANES, load(beyond, q * LANES) - load(beyond, (q + 1) * LANES))

    below = above = zero = splat(0.0)
    for slab in range(0, cells * LANES, n * step):
        for at in range(slab, slab + step, LANES):
            low, high = _held_range(tile, at, step, n, floor)
            if low == high:
                continue
            first = min(max(low + least + r, -1), n - 1)
            last = min(first + 1 + (max(high + most - r - first - 2, 0) + ROWS - 1) // ROWS * ROWS, n)
            to_first = to_last = zero
            for j in range(low, high):
                f = load(tile, at + j * step)
                store(line, j * LANES, f)
                store(tile, at + j * step, zero)
                to_first += f * (splat(1.0) - load(beyond, (origin + min(max(first + 1 - j, least), most + 1)) * LANES))
                to_last += f * load(beyond, (origin + min(max(last - j, least), most + 1)) * LANES)
            store(line, high * LANES, zero)
            if first < 0:
                below += to_first
            else:
                store(tile, at + first * step, load(tile, at + first * step) + to_first)
            if last == n:
                above += to_last
            else:
                store(tile, at + last * step, load(tile, at + last * step) + to_last)

            for i in range(first + 1, last, ROWS):
                a = b = c = d = zero
                j, end = max(low, i - most), min(high, i + ROWS - least)
                while j < end:
                    q, f, g = (origin + i - j) * LANES, load(line, j * LANES), load(line, (j + 1) * LANES)
                    w0, w1, w2 = load(shares, q), load(shares, q + LANES), load(shares, q + 2 * LANES)
                    a = a + g * load(shares, q - LANES) + f * w0
                    b = b + g * w0 + f * w1
                    c = c + g * w1 + f * w2
                    d = d + g * w2 + f * load(shares, q + 3 * LANES)
                    j += 2
                _add_rows(tile, at + i * step, step, last - i, a, b, c, d)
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
            low, high = _held_range(tile, at, step, n, floor)
            for j in range(low, high):
                f = load(tile, at + j * step)
                store(line, j * LANES, f)
                below += splat(losses[0, np.uint64(j)]) * f
                above += splat(losses[1, np.uint64(j)]) * f
                store(tile, at + j * step, splat(0.0))
            for group in range((n + ROWS - 1) // ROWS if low < high else 0):
                begin, end, band = max(first[group], low), min(last[group] + 1, high), weights[group]
                if begin >= end:
                    continue
                a = b = c = d = splat(0.0)
                for j in range(begin, end):
                    f, k = load(line, j * LANES), np.uint64(j - first[group])
                    a += splat(band[k, 0]) * f
                    b += splat(band[k, 1]) * f
                    c += splat(band[k, 2]) * f
                    d += splat(band[k, 3]) * f
                _add_rows(tile, at + group * ROWS * step, step, n - group * ROWS, a, b, c, d)
    leaks[0] += total(below)
    leaks[1] += total(above)


@_compiled
def _tally(tile: Array, cells: int, terms: Array, work: Array, sums: Array) -> None:
    """sums[lane, q] = Σ terms[q, cell] · tile[cell, lane]."""
    for q in range(0, len(terms), 3):  # three at a time, so that no sum waits for its last addition
        one, two, three = terms[q], terms[min(q + 1, len(terms) - 1)], terms[min(q + 2, len(terms) - 1)]
        a = b = c = splat(0.0)
        for cell in range(cells):
            f = load(tile, cell * LANES)
            a += splat(one[np.uint64(cell)]) * f
            b += splat(two[np.uint64(cell)]) * f
            c += splat(three[np.uint64(cell)]) * f
        store(work, 0, a)
        store(work, LANES, b)
        store(work, 2 * LANES, c)
        for k in range(min(3, len(terms) - q)):
            for lane in range(len(sums)):
                sums[lane, q + k] = work[k * LANES + lane]


@_compiled
def move_blocks(
    f: Array, plan: Pass, matrix: Relaxation, shifts: Array, floor: float, thread: int, threads: int
) -> None:
    """Apply `matrix`, if any, to this thread's share of the blocks, then move them by `shifts[axis, block]`."""
    blocks = shifts.shape[1]
    cells = len(f) // max(blocks, 1)
    tile, work = plan.scratch[thread, : cells * LANES], plan.scratch[thread, cells * LANES :]
    for index in range(len(plan.leaks)):
        if index // TILES_PER_TURN % threads != thread:
            continue
        block = index * LANES
        lanes, start = min(LANES, blocks - block), block if len(plan.starts) else block * cells
        _copy_tile(f, start, lanes, cells, plan.starts, tile, False)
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
                _sweep(tile, cells, n, stride, shifts[axis, block : block + lanes], plan, floor, work, leaks)
            _copy_tile(f, start, lanes, cells, plan.starts, tile, True)
        _tally(tile, cells, plan.terms, work, plan.sums[block : block + lanes])


@njit(cache=True, parallel=True)
def move_blocks_in_threads(f: Array, plan: Pass, matrix: Relaxation, shifts: Array, floor: float, threads: int) -> None:
    for thread in prange(threads):
        move_blocks(f, plan, matrix, shifts, floor, np.int64(thread), threads)


@register_jitable
def move(f: Array, plan: Pass, matrix: Relaxation, shifts: Array, floor: float, threads: int) -> None:
    """The same for all the blocks of the flat `f`."""
    if threads == 1:
        move_blocks(f, plan, matrix, shifts, floor, threads - 1, threads)
    else:
        move_blocks_in_threads(f, plan, matrix, shifts, floor, threads)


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

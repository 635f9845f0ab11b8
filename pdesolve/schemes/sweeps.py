"""The CPU's kernel, which moves the density tile by tile.

A *block* is all velocities at one position, or all positions at one velocity. It moves rigidly. Eight blocks make a
*tile*, stored as tile[cell, lane], so that every operation along any axis is on whole aligned vectors. A tile is
copied out of the density, worked on in cache along each of its axes, the last one first, and copied back.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit, prange

from ..mesh.homes import Indices
from ..models.arguments import Array
from ..simd import LANES, exceeds, load, splat, store, total, transpose
from .lines import ROWS, Relaxation, end_shares, flux_weights, landing, relaxed_rows, swept_rows, table_size

TILES_PER_TURN = 4  # consecutive tiles that one thread takes, so that threads seldom share a cache line

_inner = njit(inline="always", error_model="numpy")
_compiled = njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class Pass(NamedTuple):
    """What stays the same from step to step in the pass over the position blocks, or over the velocity blocks."""

    shape: Indices  # of a block
    starts: Indices  # where the first block's cells stand if the blocks are adjacent; empty if the cells are
    elsewhere: Array  # holds the cells whose `starts` lie past the end of the density, counted from there
    panel: int  # tiles that are copied together, which lets adjacent blocks be read in long runs
    nodes: Array  # see flux_weights
    kept: int
    terms: Array  # (q, cells): monomials, summed against each block after it has moved
    powers: Indices  # of the last axis in each of them
    sums: Array  # (blocks, q), written
    leaks: Array  # (tiles, axes, 2), added to: the sum of the values that left through each face
    scratch: Array  # (threads, scratch_size), aligned


def scratch_size(shape: tuple[int, ...], taps: int, panel: int) -> int:
    """Floats that one thread needs for blocks of this shape."""
    return LANES * (panel * (math.prod(shape) + 1) + max(shape) + 1 + 2 * table_size(max(shape)) + taps + 16)


@_compiled
def _copy_panel(
    density: Array, start: int, blocks: int, plan: Pass, tiles: Array, begin: int, end: int, back: bool
) -> None:
    """Between density[start + starts[cell] + block] and consecutive tiles, for the cells from `begin` up to `end`."""
    pitch, whole = (len(plan.starts) + 1) * LANES, blocks // LANES
    for cell in range(begin, end):
        f, at, to = density, start + plan.starts[np.uint64(cell)], cell * LANES
        if at >= len(density):
            f, at = plan.elsewhere, at - len(density)
        for _ in range(whole):
            if back:
                store(f, at, load(tiles, to))
            else:
                store(tiles, to, load(f, at))
            at, to = at + LANES, to + pitch
        if blocks % LANES and not back:
            store(tiles, to, splat(0.0))
        for lane in range(blocks % LANES):
            if back:
                f[at + lane] = tiles[to + lane]
            else:
                tiles[to + lane] = f[at + lane]


@_compiled
def _turn_tile(f: Array, start: int, blocks: int, cells: int, tile: Array, begin: int, end: int, back: bool) -> None:
    """The same between f[start + block·cells + cell] and one tile."""
    begin -= begin % LANES
    while begin < end and blocks == LANES and cells >= LANES:
        cell = min(begin, cells - LANES)
        if back:
            transpose(tile, cell * LANES, LANES, f, start + cell, cells)
        else:
            transpose(f, start + cell, cells, tile, cell * LANES, LANES)
        begin += LANES
    for cell in range(begin, end):
        if not back:
            store(tile, cell * LANES, splat(0.0))
        for lane in range(blocks):
            if back:
                f[start + lane * cells + cell] = tile[cell * LANES + lane]
            else:
                tile[cell * LANES + lane] = f[start + lane * cells + cell]


@_inner
def _held_range(tile: Array, at: int, step: int, low: int, high: int, floor: float) -> tuple[int, int]:
    """The range of mass of a line, which is known to lie between `low` and `high`."""
    level = splat(floor)
    while low < high and not exceeds(load(tile, at + low * step), level):
        low += 1
    while high > low and not exceeds(load(tile, at + (high - 1) * step), level):
        high -= 1
    return low, high


@_inner
def _add_rows(tile: Array, to: int, step: int, count: int, rows: tuple[Any, ...]) -> None:
    store(tile, to, load(tile, to) + rows[0])
    if count > 1:
        store(tile, to + step, load(tile, to + step) + rows[1])
    if count > 2:
        store(tile, to + 2 * step, load(tile, to + 2 * step) + rows[2])
    if count > 3:
        store(tile, to + 3 * step, load(tile, to + 3 * step) + rows[3])


@_compiled
def _move_along(
    tile: Array, plan: Pass, matrix: Relaxation, axis: int, shifts: Array, floor: float, work: Array, leaks: Array
) -> tuple[int, int]:
    """Relax each line along one axis, and then sweep it. Returns the span of the cells that have changed.

    The start of `work` holds, by axis, bounds on where the tile has mass, which are brought up to date.
    """
    d, n = len(plan.shape), plan.shape[axis]
    box, room = work[:LANES], table_size(n) * LANES
    beyond, shares, line = work[LANES : LANES + room], work[LANES + room : LANES + 2 * room], work[LANES + 2 * room :]
    near, far = d - 1 - (axis == d - 1), int(axis == 0)  # the other axes, if there are so many
    step, near_step, far_step = _step(plan.shape, axis), _step(plan.shape, near), _step(plan.shape, far)
    near_low, near_high = (int(box[2 * near]), int(box[2 * near + 1])) if d > 1 else (0, 1)
    far_low, far_high = (int(box[2 * far]), int(box[2 * far + 1])) if d > 2 else (0, 1)
    scan_low, scan_high = int(box[2 * axis]), int(box[2 * axis + 1])
    for other in range(d):
        box[2 * other], box[2 * other + 1] = plan.shape[other], 0
    least, most, begin, end = 1, 0, len(tile), 0
    below = above = zero = splat(0.0)

    for outer in range(far_low, far_high):
        for inner in range(near_low, near_high):
            at = outer * far_step + inner * near_step
            low, high = _held_range(tile, at, step, scan_low, scan_high, floor)
            if low == high:
                continue
            lowest, highest = low, high
            if len(matrix.weights):
                firsts, lasts, losses = matrix.first[axis], matrix.last[axis], matrix.leaks[axis]
                for j in range(low, high):
                    f = load(tile, at + j * step)
                    store(line, j * LANES, f)
                    below += splat(losses[0, np.uint64(j)]) * f
                    above += splat(losses[1, np.uint64(j)]) * f
                    store(tile, at + j * step, zero)
                for group in range((n + ROWS - 1) // ROWS):
                    i, first, last = group * ROWS, max(firsts[group], low), min(lasts[group] + 1, high)
                    if first < last:
                        rows = relaxed_rows(line, first, last, matrix.weights[axis, group], firsts[group])
                        _add_rows(tile, at + i * step, step, n - i, rows)
                        lowest, highest = min(lowest, i), max(highest, min(i + ROWS, n))
                low, high = _held_range(tile, at, step, lowest, highest, floor)
            if low < high:
                if least > most:
                    least, most = flux_weights(shifts, n, plan.nodes, plan.kept, line, beyond, shares)
                first, last = landing(low, high, least, most, plan.kept, n)
                to_first = to_last = zero
                for j in range(low, high):
                    f, (first_share, last_share) = load(tile, at + j * step), end_shares(beyond, n, first, last, j)
                    store(line, j * LANES, f)
                    store(tile, at + j * step, zero)
                    to_first, to_last = to_first + f * first_share, to_last + f * last_share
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
                    _add_rows(
                        tile, at + i * step, step, last - i, swept_rows(line, low, high, shares, n, least, most, i)
                    )
                low, high = max(first, 0), min(last + 1, n)
                lowest, highest = min(lowest, low), max(highest, high)
                _widen(box, axis, low, high)
                if d > 1:
                    _widen(box, near, inner, inner + 1)
                if d > 2:
                    _widen(box, far, outer, outer + 1)
            begin, end = min(begin, at + lowest * step), max(end, at + (highest - 1) * step + LANES)
    leaks[0] += total(below)
    leaks[1] += total(above)
    return begin // LANES, end // LANES


@_inner
def _step(shape: Indices, axis: int) -> int:
    step = LANES
    for later in range(axis + 1, len(shape)):
        step *= shape[later]
    return step


@_inner
def _widen(box: Array, axis: int, low: int, high: int) -> None:
    box[2 * axis], box[2 * axis + 1] = min(box[2 * axis], low), max(box[2 * axis + 1], high)


@_compiled
def _tally(tile: Array, plan: Pass, work: Array, sums: Array) -> None:
    """sums[lane, q] = Σ terms[q, cell] · tile[cell, lane], from three sums along each line of the last axis."""
    terms, n, d = plan.terms, plan.shape[-1], len(plan.shape)
    along, squares, parts = terms[d], terms[-1], work[: 3 * LANES]
    totals = work[3 * LANES :]
    for q in range(len(terms)):
        store(totals, q * LANES, splat(0.0))
    for row in range(0, terms.shape[1], n):
        a = b = c = splat(0.0)
        for j in range(n):
            f = load(tile, (row + j) * LANES)
            a, b, c = a + f, b + splat(along[np.uint64(j)]) * f, c + splat(squares[np.uint64(j)]) * f
        store(parts, 0, a)
        store(parts, LANES, b * splat(1 / along[0]))
        store(parts, 2 * LANES, c * splat(1 / squares[0]))
        for q in range(len(terms)):
            term = splat(terms[q, row]) * load(parts, plan.powers[q] * LANES)
            store(totals, q * LANES, load(totals, q * LANES) + term)
    for q in range(len(terms)):
        for lane in range(len(sums)):
            sums[lane, q] = totals[q * LANES + lane]


@njit(cache=True, nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)
def move_blocks(
    f: Array, plan: Pass, matrix: Relaxation, shifts: Array, floor: float, thread: int, threads: int
) -> None:
    """Apply `matrix`, if any, to this thread's share of the blocks, then move them by `shifts[axis, block]`."""
    blocks = shifts.shape[1]
    cells = len(f) // max(blocks, 1)
    pitch = (cells + 1) * LANES
    tiles, work = plan.scratch[thread, : plan.panel * pitch], plan.scratch[thread, plan.panel * pitch :]
    turn = plan.panel * max(min(TILES_PER_TURN, blocks // (LANES * threads)) // plan.panel, 1)
    for start in range(0, blocks, plan.panel * LANES):
        if start // (turn * LANES) % threads != thread:
            continue
        count, begin, end = min(plan.panel * LANES, blocks - start), cells, 0
        if len(plan.starts):
            _copy_panel(f, start, count, plan, tiles, end, begin, False)
        else:
            _turn_tile(f, start * cells, count, cells, tiles, end, begin, False)
        for block in range(start, start + count, LANES):
            tile, last = tiles[(block - start) // LANES * pitch :][: cells * LANES], min(block + LANES, blocks)
            for axis, n in enumerate(plan.shape):
                work[2 * axis], work[2 * axis + 1] = 0, n
            for axis in range(len(plan.shape) - 1, -1, -1):
                leaks = plan.leaks[block // LANES, axis]
                low, high = _move_along(tile, plan, matrix, axis, shifts[axis, block:last], floor, work, leaks)
                begin, end = min(begin, low), max(end, high)
            if len(plan.terms):
                _tally(tile, plan, work, plan.sums[block:last])
        if len(plan.starts):
            _copy_panel(f, start, count, plan, tiles, begin, end, True)
        else:
            _turn_tile(f, start * cells, count, cells, tiles, begin, end, True)


@njit(cache=True, parallel=True)
def move_blocks_in_threads(f: Array, plan: Pass, matrix: Relaxation, shifts: Array, floor: float, threads: int) -> None:
    for thread in prange(threads):
        move_blocks(f, plan, matrix, shifts, floor, np.int64(thread), threads)


def move(f: Array, plan: Pass, matrix: Relaxation, shifts: Array, floor: float, threads: int) -> None:
    """The same for all the blocks of the flat `f`."""
    if threads == 1:
        move_blocks(f, plan, matrix, shifts, floor, 0, 1)
    else:
        move_blocks_in_threads(f, plan, matrix, shifts, floor, threads)

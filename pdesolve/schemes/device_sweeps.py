"""The GPU's kernels. They only fetch and place cells: the arithmetic is that of lines.py, with one lane to a thread.

A block of threads takes a few adjacent lines of one tile at a time. Each *strand*, one lane of one line, is copied to
shared memory, and several *workers* then sum its outputs. So a sweep reads the density once, and writes what changed.
"""

from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from numba import cuda, float64, int64

from ..models.arguments import Array
from ..simd import LANES
from . import lines
from .lines import ROWS

MOST_LINES = 4  # at a time: their strands fill a warp

_device = cuda.jit(device=True, inline=True)


def _load(array: Array, at: int) -> float:
    return array[np.uint64(at)]


def _store(array: Array, at: int, value: float) -> None:
    array[np.uint64(at)] = value


def _splat(number: float) -> float:
    return np.float64(number)


def _on_one_lane(*names: str) -> list[Any]:
    """Those functions of lines.py, compiled for the device with plain numbers in place of vectors."""
    scope: dict[str, Any] = {"LANES": 1, "load": _device(_load), "store": _device(_store), "splat": _device(_splat)}
    scope = vars(lines) | scope
    for name in names:
        source = getattr(scope[name], "py_func", scope[name])
        scope[name] = _device(FunctionType(source.__code__, scope, name))
    return [scope[name] for name in names]


_, _, _flux_weights, _landing, _end_shares, _swept_rows, _relaxed_rows = _on_one_lane(
    "table_size", "bounded", "flux_weights", "landing", "end_shares", "swept_rows", "relaxed_rows"
)


class Lines(NamedTuple):
    """Where the lines along one axis are: cell c of block b stands at b·block_step + c·cell_step."""

    blocks: int
    block_step: int
    cell_step: int
    per_block: int
    n: int
    inner: int  # cells of a block between two of a line
    pitch: int  # between strands in shared memory: odd, so that they use different banks


@cuda.jit
def weigh(shifts: Array, n: int, nodes: Array, kept: int, work: Array, tables: Array, reach: Array) -> None:
    """For each block, its tables `beyond` and `shares`, and the least and the most cells that its mass moves."""
    b = cuda.grid(1)
    if b < len(shifts):
        found = _flux_weights(shifts[b : b + 1], n, nodes, kept, work[:, b], tables[0, :, b], tables[1, :, b])
        reach[0, b], reach[1, b] = found


@_device
def _strand(where: Lines, spill: Array) -> Any:
    """This thread's block, and the memory for its strand: `spill` stands in where shared memory is too small."""
    memory = cuda.shared.array(0, float64)
    if spill.shape[1] > 1:
        memory = spill[cuda.blockIdx.x * cuda.gridDim.y + cuda.blockIdx.y]
    at = cuda.threadIdx.x * where.pitch
    return cuda.blockIdx.x * LANES + cuda.threadIdx.x % LANES, memory[at : at + where.pitch]


@_device
def _fetch(f: Array, where: Lines, block: int, batch: int, floor: float, line: Array, ranges: Array) -> Any:
    """Copy in this thread's strand of a batch. Returns where it begins in `f`, and its line's range of mass."""
    k, worker = cuda.threadIdx.x // LANES, cuda.threadIdx.y
    outer, within = (batch + k) // where.inner, (batch + k) % where.inner
    at = block * where.block_step + (outer * where.n * where.inner + within) * where.cell_step
    is_real, low, high = block < where.blocks and batch + k < where.per_block, where.n, 0
    if worker == 0 and cuda.threadIdx.x % LANES == 0:
        ranges[0, k], ranges[1, k] = low, high
    cuda.syncthreads()
    for j in range(worker, where.n if is_real else 0, cuda.blockDim.y):
        line[j] = value = f[at + j * where.inner * where.cell_step]
        if abs(value) > floor:
            low, high = min(low, j), j + 1
    if low < high:
        cuda.atomic.min(ranges, (0, k), low)
        cuda.atomic.max(ranges, (1, k), high)
    cuda.syncthreads()
    low, high = ranges[0, k], ranges[1, k] if is_real else 0
    if worker == 0:
        line[high] = 0.0
    cuda.syncthreads()
    return at, low, high


@_device
def _settle(f: Array, at: int, step: int, i: int, rows: Any, low: int, high: int, first: int, last: int) -> None:
    """From cell i on: those of the range give up what they had, and those between `first` and `last` gain `rows`."""
    for row in range(ROWS):
        cell = i + row
        if low <= cell < high:
            f[at + cell * step] = rows[row] if first < cell < last else 0.0
        elif first < cell < last:
            f[at + cell * step] += rows[row]


@_device
def _report(leaks: Array, below: float, above: float) -> None:
    """Each strand has its own place, which unlike an atomic sum gives the same bits in every run."""
    if cuda.threadIdx.y == 0:
        leaks[cuda.blockIdx.x, cuda.blockIdx.y, cuda.threadIdx.x, 0] = below
        leaks[cuda.blockIdx.x, cuda.blockIdx.y, cuda.threadIdx.x, 1] = above


@cuda.jit
def sweep(
    f: Array, where: Lines, floor: float, spill: Array, leaks: Array, tables: Array, reach: Array, kept: int
) -> None:
    ranges, n, step = cuda.shared.array((2, MOST_LINES), int64), where.n, where.inner * where.cell_step
    block, line = _strand(where, spill)
    own, width = min(block, where.blocks - 1), cuda.blockDim.x // LANES
    beyond, shares, least, most = tables[0, :, own], tables[1, :, own], reach[0, own], reach[1, own]
    tile_least, tile_most, below, above = least, most, 0.0, 0.0
    for other in range(block - block % LANES, min(block - block % LANES + LANES, where.blocks)):
        tile_least, tile_most = min(tile_least, reach[0, other]), max(tile_most, reach[1, other])
    for batch in range(cuda.blockIdx.y * width, where.per_block, cuda.gridDim.y * width):
        at, low, high = _fetch(f, where, block, batch, floor, line, ranges)
        first, last = _landing(low, high, tile_least, tile_most, kept, n)
        to_first = to_last = 0.0
        for j in range(low, high if cuda.threadIdx.y == 0 else 0):
            first_share, last_share = _end_shares(beyond, n, first, last, j)
            to_first, to_last = to_first + line[j] * first_share, to_last + line[j] * last_share
        end = max(high, last) if low < high else 0
        for i in range(min(low, first + 1) + cuda.threadIdx.y * ROWS, end, cuda.blockDim.y * ROWS):
            _settle(f, at, step, i, _swept_rows(line, low, high, shares, n, least, most, i), low, high, first, last)
        cuda.syncthreads()
        if low < high and cuda.threadIdx.y == 0:
            if first < 0:
                below += to_first
            else:
                f[at + first * step] += to_first
            if last == n:
                above += to_last
            else:
                f[at + last * step] += to_last
    _report(leaks, below, above)


@cuda.jit
def relax(
    f: Array, where: Lines, floor: float, spill: Array, leaks: Array, weights: Array, bands: Array, losses: Array
) -> None:
    """`weights` and `losses` are those of one axis of a Relaxation, and `bands` its `first` and `last`."""
    ranges, n, step = cuda.shared.array((2, MOST_LINES), int64), where.n, where.inner * where.cell_step
    block, line = _strand(where, spill)
    width, below, above = cuda.blockDim.x // LANES, 0.0, 0.0
    for batch in range(cuda.blockIdx.y * width, where.per_block, cuda.gridDim.y * width):
        at, low, high = _fetch(f, where, block, batch, floor, line, ranges)
        for j in range(low, high if cuda.threadIdx.y == 0 else 0):
            below, above = below + losses[0, j] * line[j], above + losses[1, j] * line[j]
        for group in range(cuda.threadIdx.y, (n + ROWS - 1) // ROWS if low < high else 0, cuda.blockDim.y):
            begin, end = max(bands[0, group], low), min(bands[1, group] + 1, high)
            rows = _relaxed_rows(line, begin, end, weights[group], bands[0, group])
            _settle(f, at, step, group * ROWS, rows, low, high, -1, n if begin < end else 0)
    _report(leaks, below, above)

"""How a compiled pass cuts up the particles, and the pieces that every dynamics does on a task.

A flat state has the shape (axes, ensembles · n). A *task* is one block of a large ensemble, or several small ensembles
in a row. Tasks have their own noise and their own moments, and these are combined in a fixed order: the result does
not depend on which thread took which task.
"""

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy import uint64

from ..models.arguments import Array
from ..simd import LANES
from .tape import Code, run_tape

BLOCK = 1024  # particles: the cost of starting a loop, against staying in the first-level cache
ROW = BLOCK + 5 * LANES  # rows a whole number of pages apart would compete for the same places in the cache
RUNAWAY = 1e100  # a variance beyond which the ensemble has diverged


def count_tasks(ensembles: int, n: int) -> int:
    return -(-ensembles // max(BLOCK // n, 1)) * -(-n // BLOCK)


@njit(cache=True)
def locate(task: int, ensembles: int, n: int) -> tuple[int, int, int, int, int]:
    """A task's first ensemble, how many it has, its block, where it begins in the state, and its share of each."""
    group, blocks = max(BLOCK // n, 1), -(-n // BLOCK)
    first, block = task // blocks * group, task % blocks
    return first, min(group, ensembles - first), block, first * n + block * BLOCK, min(BLOCK, n - block * BLOCK)


@njit(cache=True, fastmath={"contract"}, inline="always")
def add(target: Array, i: int, to: int, factor: float, source: Array, j: int, at: int, origin: float, n: int) -> None:
    """target[i, to : to + n] += factor · (source[j, at : at + n] − origin), without the cost of making views."""
    if factor != 0:
        for p in range(uint64(n)):
            target[uint64(i), uint64(to) + p] += factor * (source[uint64(j), uint64(at) + p] - origin)


@register_jitable
def aligned_rows(rows: int, length: int) -> Array:
    """An empty array that begins on a cache line, so that no vector straddles two."""
    room = np.empty(rows * length + LANES)
    skipped = -np.int64(room.ctypes.data) // 8 % LANES
    return room[skipped : skipped + rows * length].reshape(rows, length)


@njit(cache=True, inline="always")
def forces(position: Array, at: int, n: int, code: Code, numbers: Array, gradient: Array, work: Array) -> None:
    """Put ∇U of the `n` particles from `at` on in rows d to 2d of `work`: by the tape, or else from `gradient`."""
    d = len(gradient)
    run_tape(code, numbers, position, d, at, n, work)
    for i in range(uint64(0 if len(code) else d)):
        for p in range(uint64(n)):
            work[uint64(d) + i, p] = gradient[i, uint64(at) + p]


@njit(cache=True, fastmath={"contract", "reassoc"}, error_model="numpy")
def measure(state: Array, first: int, count: int, block: int, at: int, n: int, sums: Array) -> None:
    """sums[ensemble, block] ← the centred second moments of a task's particles, and their mean in the last row.

    They are summed about the first particle, so the mean needs no pass of its own, and few digits cancel.
    """
    axes, share = uint64(len(state)), 1 / n
    for r in range(first, first + count):
        low = uint64(at + (r - first) * n)
        for i in range(axes):
            origin, total, square = state[i, low], 0.0, 0.0
            for p in range(low, low + uint64(n)):
                offset = state[i, p] - origin
                total += offset
                square += offset * offset
            sums[r, block, axes, i] = centre = origin + total * share
            sums[r, block, i, i] = square - total * total * share
            for j in range(i):
                other, total = sums[r, block, axes, j], 0.0
                for p in range(low, low + uint64(n)):
                    total += (state[i, p] - centre) * (state[j, p] - other)
                sums[r, block, i, j] = sums[r, block, j, i] = total


def group_moments(state: Array) -> tuple[Array, Array]:
    """The mean and the covariance (divided by n) of each group in a state of shape (axes, groups, n), with no copy."""
    axes, count, n = state.shape
    sums = np.empty((count, 1, axes + 1, axes))
    measure(np.require(state, float, ("C", "W")).reshape(axes, -1), 0, count, 0, 0, n, sums)
    return sums[:, 0, axes], sums[:, 0, :axes] / n


@njit(cache=True, nogil=True, error_model="numpy")
def combine(sums: Array, n: int, mean: Array, cov: Array) -> bool:
    """Each ensemble's `mean` and `cov`, from its blocks. False if one has diverged.

    The innermost loops are over ensembles, since short ones cost more to start than to run.
    """
    ensembles, axes, bounded = uint64(len(sums)), uint64(sums.shape[3]), True
    mean.fill(0)
    cov.fill(0)
    for i in range(axes):
        for block in range(sums.shape[1]):
            share = min(BLOCK, n - block * BLOCK) / n
            for r in range(ensembles):
                mean[r, i] += share * sums[r, block, axes, i]
        for j in range(i + uint64(1)):
            for block in range(sums.shape[1]):
                share = min(BLOCK, n - block * BLOCK) / n
                for r in range(ensembles):
                    between = (sums[r, block, axes, i] - mean[r, i]) * (sums[r, block, axes, j] - mean[r, j])
                    cov[r, i, j] = cov[r, j, i] = cov[r, i, j] + sums[r, block, i, j] * (1 / n) + share * between
        for r in range(ensembles):
            bounded &= cov[r, i, i] < RUNAWAY
    return bounded

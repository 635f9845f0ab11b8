"""How a compiled pass cuts up the particles, and the pieces that every dynamics does on a task.

A flat state has the shape (axes, ensembles · n). A *task* is one block of a large ensemble, or several small ensembles
in a row. Tasks have their own noise and their own moments, and these are combined in a fixed order: the result does
not depend on which thread took which task.
"""

from numba import njit
from numpy import uint64

from ..models.arguments import Array
from .tape import Tape, run_tape

BLOCK = 1024  # particles: the cost of starting a loop, against staying in the first-level cache
RUNAWAY = 1e100  # a variance beyond which the ensemble has diverged


@njit(cache=True)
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


@njit(cache=True)
def forces(position: Array, at: int, tape: Tape, gradient: Array, work: Array) -> None:
    """Put ∇U of the particles from `at` on in rows d to 2d of `work`: by the tape, or else from `gradient`."""
    d, n = len(gradient), work.shape[1]
    for i in range(d):
        source, target = (position[i, at:], work[i]) if len(tape.code) else (gradient[i, at:], work[d + i])
        for p in range(n):
            target[p] = source[p]
    run_tape(tape.code, tape.numbers, work)


@njit(cache=True, fastmath={"contract", "reassoc"}, error_model="numpy")
def measure(state: Array, first: int, count: int, block: int, at: int, n: int, sums: Array) -> None:
    """sums[ensemble, block] ← the centred second moments of a task's particles, and their mean in the last row."""
    axes = len(state)
    for r in range(first, first + count):
        low = uint64(at + (r - first) * n)
        for i in range(uint64(axes)):
            total = 0.0
            for p in range(low, low + uint64(n)):
                total += state[i, p]
            sums[r, block, axes, i] = centre = total / n
            for j in range(i + uint64(1)):
                other, total = sums[r, block, axes, j], 0.0
                for p in range(low, low + uint64(n)):
                    total += (state[i, p] - centre) * (state[j, p] - other)
                sums[r, block, i, j] = sums[r, block, j, i] = total


@njit(cache=True, error_model="numpy")
def combine(sums: Array, n: int, mean: Array, cov: Array) -> bool:
    """Each ensemble's `mean` and `cov`, from its blocks. False if one has diverged."""
    axes, bounded = sums.shape[3], True
    for r in range(len(sums)):
        for i in range(axes):
            total = 0.0
            for block in range(sums.shape[1]):
                total += min(BLOCK, n - block * BLOCK) * sums[r, block, axes, i]
            mean[r, i] = total * (1 / n)
            for j in range(i + 1):
                total = 0.0
                for block in range(sums.shape[1]):
                    between = (sums[r, block, axes, i] - mean[r, i]) * (sums[r, block, axes, j] - mean[r, j])
                    total += sums[r, block, i, j] + min(BLOCK, n - block * BLOCK) * between
                cov[r, i, j] = cov[r, j, i] = total * (1 / n)
            bounded = bounded and cov[r, i, i] < RUNAWAY
    return bounded

"""The compiled pass over underdamped particles."""

import numpy as np
from numba import njit, prange

from ..models.arguments import Array
from .blocks import add, count_tasks, forces, locate, measure
from .noise import fill_normal, substream
from .tape import Code, Tape

DRIFT, KICK, MEASURE = 1, 2, 4  # the parts of a pass


@njit(cache=True, parallel=True)
def sweep(
    state: Array, parts: int, maps: Array, weights: Array, key: np.uint64, step: int, code: Code, numbers: Array,
    rows: int, gradient: Array, sums: Array, threaded: bool,
) -> None:  # fmt: skip
    """One pass, which does the chosen `parts` of

        DRIFT     x += M v
        KICK      v ← a v + b (−Lᵀ∇U(x) + K (x − c)) + Σ_k s_k ξ_(step + k)
        MEASURE   the moments of each block, in `sums`

    where `maps[ensemble]` stacks the rows of M, L, K and c, and `weights` is (a, b, s_0, …). One thread enters no
    parallel region, which a forked process could not.
    """
    tasks = count_tasks(len(maps), state.shape[1] // len(maps))
    if threaded and tasks > 1:
        for task in prange(tasks):
            _task(np.int64(task), state, parts, maps, weights, key, step, code, numbers, rows, gradient, sums)
    else:
        for task in range(tasks):
            _task(task, state, parts, maps, weights, key, step, code, numbers, rows, gradient, sums)


@njit(cache=True, fastmath={"contract"})
def _task(
    task: int, state: Array, parts: int, maps: Array, weights: Array, key: np.uint64, step: int, code: Code,
    numbers: Array, rows: int, gradient: Array, sums: Array,
) -> None:  # fmt: skip
    d = len(state) // 2
    first, count, block, at, n = locate(task, len(maps), state.shape[1] // len(maps))
    for e in range(count if parts & DRIFT else 0):
        for i in range(d):
            for j in range(d):
                add(state, i, at + e * n, maps[first + e, i, j], state, d + j, at + e * n, 0.0, n)
    if parts & KICK:
        size, stream = count * n, substream(key, task)
        work, noise = np.empty((rows, size)), np.empty(size + size % 2, np.float32)
        forces(state, at, Tape(code, numbers, rows), gradient, work)
        for i in range(d):
            v = state[d + i, at:]
            for k in range(len(weights) - 2):
                fill_normal(substream(stream, (step + k) * d + i), noise)
                decay, scatter = weights[0] if k == 0 else 1.0, weights[2 + k]
                for p in range(size):
                    v[p] = decay * v[p] + scatter * noise[p]
            for e in range(count):
                r, to = first + e, at + e * n
                for j in range(d):
                    add(state, d + i, to, -weights[1] * maps[r, d + j, i], work, d + j, e * n, 0.0, n)
                    add(state, d + i, to, weights[1] * maps[r, 2 * d + i, j], state, j, to, maps[r, 3 * d, j], n)
    if parts & MEASURE:
        measure(state, first, count, block, at, n, sums)

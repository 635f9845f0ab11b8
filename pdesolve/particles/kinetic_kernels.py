"""The compiled pass over underdamped particles."""

import numpy as np
from numba import njit, prange
from numpy import uint64

from ..models.arguments import Array
from .blocks import BLOCK, ROW, add, aligned_rows, forces, locate, measure
from .noise import fill_normal, noise_buffers, substream
from .tape import Code

DRIFT, KICK, MEASURE = 1, 2, 4  # the parts of a pass


@njit(cache=True, parallel=True)
def threaded_sweep(
    threads: int, tasks: int, state: Array, parts: int, maps: Array, weights: Array, key: np.uint64, step: int,
    code: Code, numbers: Array, rows: int, gradient: Array, sums: Array,
) -> None:  # fmt: skip
    for share in prange(threads):
        low, high = tasks * np.int64(share) // threads, tasks * (np.int64(share) + 1) // threads
        sweep(low, high, state, parts, maps, weights, key, step, code, numbers, rows, gradient, sums)


@njit(cache=True, nogil=True, fastmath={"contract"})
def sweep(
    low: int, high: int, state: Array, parts: int, maps: Array, weights: Array, key: np.uint64, step: int, code: Code,
    numbers: Array, rows: int, gradient: Array, sums: Array,
) -> None:  # fmt: skip
    """One pass over the tasks from `low` up to `high`, which does the chosen `parts` of

        DRIFT     x += M v
        KICK      v ← a v + b (−Lᵀ∇U(x) + K (x − c)) + Σ_k s_k ξ_(step + k)
        MEASURE   the moments of each block, in `sums`

    where `maps[ensemble]` stacks the rows of M, L, K and c, and `weights` is (a, b, s_0, …).
    """
    d, work, (words, noise) = len(state) // 2, aligned_rows(rows, ROW), noise_buffers(BLOCK)
    for task in range(low, high):
        first, count, block, at, n = locate(task, len(maps), state.shape[1] // len(maps))
        for e in range(count if parts & DRIFT else 0):
            for i in range(d):
                for j in range(d):
                    add(state, i, at + e * n, maps[first + e, i, j], state, d + j, at + e * n, 0.0, n)
        if parts & KICK:
            forces(state, at, count * n, code, numbers, gradient, work)
        for i in range(d if parts & KICK else 0):
            for k in range(len(weights) - 2):
                fill_normal(substream(substream(key, task), (step + k) * d + i), count * n, words, noise)
                # The first draw takes the friction with it, and the force along its own axis.
                row, decay, scatter = uint64(d + i), 1.0 if k else weights[0], weights[2 + k]
                for e in range(count):
                    pull = 0.0 if k else -weights[1] * maps[first + e, d + i, i]
                    for p in range(uint64(e * n), uint64(e * n + n)):
                        v = state[row, uint64(at) + p]
                        state[row, uint64(at) + p] = decay * v + scatter * noise[p] + pull * work[row, p]
            for e in range(count):
                r, to = first + e, at + e * n
                for j in range(d):
                    add(state, d + i, to, -weights[1] * maps[r, d + j, i] * (j != i), work, d + j, e * n, 0.0, n)
                    add(state, d + i, to, weights[1] * maps[r, 2 * d + i, j], state, j, to, maps[r, 3 * d, j], n)
        if parts & MEASURE:
            measure(state, first, count, block, at, n, sums)

"""The compiled pass over all particles, and the matrices that each ensemble needs for it.

A state has the shape (2d, ensembles, n). An ensemble is cut into blocks, which have their own noise and their own
moments, and these are combined in a fixed order: the result does not depend on which thread took which block.
"""

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray

from ..models.arguments import Array
from ..models.preconditioners import covariance_drift
from .noise import fill_normal, substream
from .tape import run_tape

BLOCK = 1024  # particles: the cost of starting a loop, against staying in the first-level cache
RUNAWAY = 1e100  # a variance beyond which the ensemble has diverged
DRIFT, KICK, MEASURE = 1, 2, 4  # the parts of a pass


@njit(cache=True, parallel=True)
def sweep(
    state: Array,
    parts: int,
    maps: Array,
    weights: Array,
    key: np.uint64,
    step: int,
    code: NDArray[np.int64],
    numbers: Array,
    rows: int,
    gradient: Array,
    sums: Array,
) -> None:
    """One pass, which does the chosen `parts` of

        DRIFT     x += M v
        KICK      v ← a v + b (−Lᵀ∇U(x) + K (x − c)) + Σ_k s_k ξ_(step + k)
        MEASURE   sums[ensemble, block] ← the block's centred second moments, and its mean in the last row

    where `maps[ensemble]` stacks the rows of M, L, K and c, and `weights` is (a, b, s_0, …). ∇U comes from the tape
    (`code`, `numbers`, `rows`), or from `gradient` if the tape is empty.
    """
    ensembles, blocks = sums.shape[0], sums.shape[1]
    for task in prange(ensembles * blocks):
        r, block = np.int64(task) // blocks, np.int64(task) % blocks
        low, high = block * BLOCK, min((block + 1) * BLOCK, state.shape[2])
        if parts & DRIFT:
            _drift(state, r, low, high, maps[r])
        if parts & KICK:
            stream = substream(key, np.int64(task))
            _kick(state, r, low, high, maps[r], weights, stream, step, code, numbers, rows, gradient)
        if parts & MEASURE:
            measure(state, r, low, high, sums[r, block])


@njit(cache=True, fastmath={"contract"})
def _add(target: Array, factor: float, source: Array, origin: float) -> None:
    if factor != 0:
        for p in range(len(target)):
            target[p] += factor * (source[p] - origin)


@njit(cache=True)
def _drift(state: Array, r: int, low: int, high: int, maps: Array) -> None:
    d = len(state) // 2
    for i in range(d):
        for j in range(d):
            if maps[i, j] != 0:
                _add(state[i, r, low:high], maps[i, j], state[d + j, r, low:high], 0.0)


@njit(cache=True, fastmath={"contract"})
def _kick(
    state: Array,
    r: int,
    low: int,
    high: int,
    maps: Array,
    weights: Array,
    stream: np.uint64,
    step: int,
    code: NDArray[np.int64],
    numbers: Array,
    rows: int,
    gradient: Array,
) -> None:
    d, n = len(state) // 2, high - low
    work, noise = np.empty((rows, n)), np.empty(n + n % 2, np.float32)
    for i in range(d):
        source, target = (state[i, r, low:high], work[i]) if len(code) else (gradient[i, r, low:high], work[d + i])
        for p in range(n):
            target[p] = source[p]
    run_tape(code, numbers, work)
    for i in range(d):
        v = state[d + i, r, low:high]
        for k in range(len(weights) - 2):
            fill_normal(substream(stream, (step + k) * d + i), noise)
            decay, scatter = weights[0] if k == 0 else 1.0, weights[2 + k]
            for p in range(n):
                v[p] = decay * v[p] + scatter * noise[p]
        for j in range(d):
            if maps[d + j, i] != 0:
                _add(v, -weights[1] * maps[d + j, i], work[d + j], 0.0)
            if maps[2 * d + i, j] != 0:
                _add(v, weights[1] * maps[2 * d + i, j], state[j, r, low:high], maps[3 * d, j])


@njit(cache=True, fastmath={"contract", "reassoc"})
def measure(state: Array, r: int, low: int, high: int, sums: Array) -> None:
    axes = len(state)
    for i in range(axes):
        a, total = state[i, r, low:high], 0.0
        for p in range(len(a)):
            total += a[p]
        sums[axes, i] = centre = total / len(a)
        for j in range(i + 1):
            b, other, total = state[j, r, low:high], sums[axes, j], 0.0
            for p in range(len(a)):
                total += (a[p] - centre) * (b[p] - other)
            sums[i, j] = sums[j, i] = total


@njit(cache=True)
def combine(sums: Array, n: int, mean: Array, cov: Array) -> bool:
    """Each ensemble's `mean` and `cov`, from its blocks. False if one has diverged."""
    axes, bounded = sums.shape[3], True
    for r in range(len(sums)):
        for i in range(axes):
            total = 0.0
            for block in range(sums.shape[1]):
                total += min(BLOCK, n - block * BLOCK) * sums[r, block, axes, i]
            mean[r, i] = total / n
            for j in range(i + 1):
                total = 0.0
                for block in range(sums.shape[1]):
                    between = (sums[r, block, axes, i] - mean[r, i]) * (sums[r, block, axes, j] - mean[r, j])
                    total += sums[r, block, i, j] + min(BLOCK, n - block * BLOCK) * between
                cov[r, i, j] = cov[r, j, i] = total / n
            bounded = bounded and cov[r, i, i] < RUNAWAY
    return bounded


@njit(cache=True, error_model="numpy")
def covariance_maps(mean: Array, cov: Array, dt: float, correction: float, maps: Array) -> None:
    """M, L, K and c for L = Cov[X]^½, after a drift over `dt`. `correction` is θ/N, or 0 to leave K = 0.

    In the eigenbasis of L, whose eigenvalues are s, K is diagonal: K_i = θ/N [Σ_j 1/(s_i + s_j) + 1/(2 s_i)].
    """
    d = maps.shape[2]
    for r in range(len(maps)):
        M, L = covariance_drift(mean[r], cov[r], dt)
        for i in range(d):
            maps[r, 3 * d, i] = mean[r, i]
            for j in range(d):
                maps[r, i, j], maps[r, d + i, j], maps[r, 2 * d + i, j] = M[i, j], L[i, j], 0.0
                maps[r, 3 * d, i] += M[i, j] * mean[r, d + j]
        if correction:
            s, basis = np.linalg.eigh(L)
            for k in range(d):
                size = 0.5 / s[k]
                for j in range(d):
                    size += 1 / (s[k] + s[j])
                for i in range(d):
                    for j in range(d):
                        maps[r, 2 * d + i, j] += correction * size * basis[i, k] * basis[j, k]

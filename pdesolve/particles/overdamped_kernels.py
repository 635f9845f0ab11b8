"""The compiled passes over overdamped particles."""

import math
from typing import Any

import numpy as np
from numba import njit, prange
from numpy import uint64

from ..models.arguments import Array
from .blocks import BLOCK, ROW, add, aligned_rows, forces, locate, measure
from .noise import fill_normal, noise_buffers, substream
from .tape import Code

SHAKE, DRIFT, MEASURE = range(3)  # the kinds of a line in a plan


@njit(cache=True, parallel=True)
def threaded_sweep(
    threads: int, tasks: int, state: Array, stride: Array, plan: Array, maps: Array, constants: Array, key: np.uint64,
    code: Code, numbers: Array, rows: int, gradient: Array, sums: Array,
) -> None:  # fmt: skip
    for share in prange(threads):
        low, high = tasks * np.int64(share) // threads, tasks * (np.int64(share) + 1) // threads
        sweep(low, high, state, stride, plan, maps, constants, key, code, numbers, rows, gradient, sums)


@njit(cache=True, nogil=True, fastmath={"contract"})
def sweep(
    low: int, high: int, state: Array, stride: Array, plan: Array, maps: Array, constants: Array, key: np.uint64,
    code: Code, numbers: Array, rows: int, gradient: Array, sums: Array,
) -> None:  # fmt: skip
    """Do each line (kind, dt, a, b) of `plan` on each task from `low` up to `high`, while that is in cache:

        SHAKE     x += √(2θ dt) L ξ, where ξ is the normalised sum of b draws, from number a on
        DRIFT     stride ← a · stride + dt (−M∇U(x) + k (x − c)), and x += b · stride
        MEASURE   the moments of each block, in `sums`

    `maps[ensemble]` stacks the rows of M, L and c. `constants` is θ, k, and whether M is the ensemble's covariance.
    """
    d, whole = len(state), state.shape[1] // len(maps)
    work, (words, noise) = aligned_rows(rows, ROW), noise_buffers(BLOCK)
    for task in range(low, high):
        first, count, block, at, n = locate(task, len(maps), whole)
        for line in range(len(plan)):
            kind, dt, a, b = plan[line, 0], plan[line, 1], plan[line, 2], plan[line, 3]
            if kind == SHAKE:
                _draw(substream(key, task), int(a), int(b), d, count * n, words, noise, work)
                _shake(state, first, count, at, n, whole, maps, constants[0] * dt, constants[2] != 0, work)
            elif kind == MEASURE:
                measure(state, first, count, block, at, n, sums)
            else:
                forces(state, at, count * n, code, numbers, gradient, work)
                _drift(state, stride, first, count, at, n, maps, dt, a, b, constants[1], work)


@njit(cache=True, fastmath={"contract"})
def _drift(
    state: Array, stride: Array, first: int, count: int, at: int, n: int, maps: Array, dt: float, a: float, b: float,
    k: float, work: Array,
) -> None:  # fmt: skip
    """Each axis takes its own terms in one loop, and those of the other axes are gathered beforehand in `work[0]`."""
    d, zero = len(state), uint64(0)
    for i in range(d):
        row, slope = uint64(i), uint64(d + i)
        for p in range(uint64(count * n)):
            work[zero, p] = 0.0
        for e in range(count):
            r = first + e
            for j in range(d):
                add(work, 0, e * n, -dt * maps[r, i, j] * (j != i), work, d + j, e * n, 0.0, n)
            pull, push, centre = -dt * maps[r, i, i], dt * k, maps[r, 2 * d, i]
            for p in range(uint64(e * n), uint64(e * n + n)):
                to = uint64(at) + p
                x = state[row, to]
                stride[row, to] = q = a * stride[row, to] + work[zero, p] + pull * work[slope, p] + push * (x - centre)
                state[row, to] = x + b * q


@njit(cache=True, fastmath={"contract"})
def _draw(stream: np.uint64, first: int, draws: int, d: int, n: int, words: Any, noise: Any, out: Array) -> None:
    weight = draws**-0.5
    for i in range(d):
        row = out[i]
        for k in range(draws):
            fill_normal(substream(stream, (first + k) * d + i), n, words, noise)
            for p in range(uint64(n)):
                row[p] = weight * noise[p] + (row[p] if k else 0.0)


@njit(cache=True, fastmath={"contract", "reassoc"}, error_model="numpy")
def _shake(
    state: Array, first: int, count: int, at: int, n: int, whole: int, maps: Array, heat: float, is_cov: bool, xi: Array
) -> None:  # fmt: skip
    """dX = √(2θ) L dW over a time in which θt = `heat`, with the noise in the first rows of `xi`.

    A covariance grows meanwhile, by exp(2θt(1 − 1/N)) on average. In a small ensemble it also follows the noise itself.
    With s² = 2θt, a lower triangular L and B = Cov(ξ, L⁻¹x), the step s L (I + s (B + Bᵀ)/4) ξ has the third moments
    that come of this. The mean and the variance that its last term adds are taken back.
    """
    d, variance, shrink = len(state), 2 * heat, 0.0
    follows = is_cov and whole <= BLOCK
    if is_cov:
        variance = math.expm1(variance * (1 - 1 / whole)) / (1 - 1 / whole)
    if follows:
        variance /= 1 + heat * (d + 1) / (4 * (whole - 1))
        shrink = variance * (d + 1) / (4 * whole)
    s, B = math.sqrt(variance), np.zeros((d, d))
    for e in range(count):
        r, to = first + e, at + e * n
        for i in range(d if follows else 0):
            for j in range(d):
                total, centre = 0.0, maps[r, 2 * d, j]
                for p in range(uint64(n)):
                    total += xi[uint64(i), uint64(e * n) + p] * (state[uint64(j), uint64(to) + p] - centre)
                total /= n
                for k in range(j):
                    total -= maps[r, d + j, k] * B[i, k]
                B[i, j] = total / maps[r, d + j, j]
        for i in range(d):
            add(state, i, to, -shrink, state, i, to, maps[r, 2 * d, i], n)
            for j in range(d):
                factor = maps[r, d + i, j]
                for k in range(d if follows else 0):
                    factor += s / 4 * maps[r, d + i, k] * (B[k, j] + B[j, k])
                add(state, i, to, s * factor, xi, j, e * n, 0.0, n)


@njit(cache=True, nogil=True, error_model="numpy")
def covariance_maps(mean: Array, cov: Array, maps: Array) -> None:
    """M = Cov[X], its Cholesky factor and the mean. Any factor gives the noise the same law."""
    d = mean.shape[1]
    for r in range(len(maps)):
        for i in range(d):
            maps[r, 2 * d, i] = mean[r, i]
            for j in range(i + 1):
                maps[r, i, j] = maps[r, j, i] = rest = cov[r, i, j]
                for k in range(j):
                    rest -= maps[r, d + i, k] * maps[r, d + j, k]
                least = 1e-16 * cov[r, i, i] + 1e-300
                maps[r, d + i, j] = rest / maps[r, d + j, j] if j < i else math.sqrt(max(rest, least))

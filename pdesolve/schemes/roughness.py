"""How well a grid resolves a density: the size of its highest differences."""

import math
from functools import lru_cache

import numpy as np
from numba import njit

from ..mesh.homes import Indices
from ..models.arguments import Array
from ..simd import LANES, larger, splat, store, total
from .lines import PAD, ROWS, swept_rows, table_size

SAMPLED_SHARE = 1 / 24  # of the lines along an axis: the cost of measuring against its noise
SAMPLED_LEAST, SAMPLED_ROOTS = 48, 4.0  # and no more than this many square roots of their number


def roughness(values: Array, cell_volume: float, degree: int, phase: int = 0) -> Array:
    """Per axis, ‖Δᵖf‖₁/2ᵖ for p = `degree`, from a sample of the lines that changes with `phase`."""
    sums = np.zeros(values.ndim)
    sampled_differences(values.reshape(-1), np.array(values.shape), binomials(degree), phase, sums)
    return sums * cell_volume


def sweep_error(degree: int) -> float:
    """The L1 error of a sweep by half a cell, of order `degree` − 1, per unit of roughness."""
    return math.comb(degree, degree // 2) / 2**degree


def cells_per_deviation(level: Array | float, degree: int) -> Array:
    """σ/h for the Gaussian whose roughness is `level`. Its ratios say how far to refine or coarsen a grid."""
    ratios, logarithms = _gaussian_roughness(degree)
    return np.exp(np.interp(-np.log(np.maximum(level, 1e-300)), -logarithms, np.log(ratios)))


@lru_cache
def binomials(degree: int) -> Array:
    return np.array([(-1) ** k * math.comb(degree, k) / 2**degree for k in range(degree + 1)])


@lru_cache
def coarser_differences(degree: int, factor: float) -> Array:
    """Weights that give at least the roughness on cells `factor` times as wide, and count all that those cannot hold.

    Their response is erfc((π − factor·k)/(√2 s)), which lies just above sin(factor·k/2)ᵖ, and then stays high.
    """
    s = 2.2 / math.sqrt(degree) / factor
    j = np.arange(-math.ceil(7.5 / s), math.ceil(7.5 / s) + 1)
    return 2 * ((j == 0) - np.sinc(j / factor) / factor * np.exp(-((s * j) ** 2) / 2))


@lru_cache
def _gaussian_roughness(degree: int) -> tuple[Array, Array]:
    """The peak of sin(k/2)ᵖ exp(−σ²k²/2), which is the roughness to within a small factor."""
    k = np.pi * np.concatenate([np.linspace(0.98, 0.1, 100), np.geomspace(0.09, 1e-8, 100)])
    ratios = np.sqrt(degree / (2 * k * np.tan(k / 2)))
    return ratios, degree * np.log(np.sin(k / 2)) - (ratios * k) ** 2 / 2


@njit(cache=True)
def sampled_lines(shape: Indices, axis: int, phase: int) -> tuple[Indices, int, float]:
    """The first cells of some lines along `axis`, the stride along them, and how many lines each one stands for."""
    cells = stride = 1
    for i, n in enumerate(shape):
        cells, stride = cells * n, stride * n if i > axis else stride
    lines = cells // shape[axis]
    count = min(lines, max(SAMPLED_LEAST, int(min(lines * SAMPLED_SHARE, SAMPLED_ROOTS * math.sqrt(lines)))))
    firsts = np.empty(count, np.int64)
    for sample in range(count):  # one line from each stratum, at an offset that does not repeat
        jitter = (0.6180339887 * sample + 0.7548776662 * phase) % 1.0
        outer, inner = divmod(min(int((sample + jitter) * lines / count), lines - 1), stride)
        firsts[sample] = outer * shape[axis] * stride + inner
    return firsts, stride, lines / count


@njit(cache=True)
def differences(f: Array, firsts: Indices, stride: int, n: int, weights: Array) -> float:
    """The 1-norm of those lines of the flat `f`, each of `n` cells, convolved with the symmetric `weights`."""
    half, norm = min(len(weights) // 2, n), splat(0.0)
    line, table = np.zeros((n + 1) * LANES), np.zeros(table_size(n) * LANES)
    for q in range(-half, half + 1):
        store(table, (PAD + n + q) * LANES, splat(weights[len(weights) // 2 + q]))
    for at in range(0, len(firsts), LANES):
        for lane in range(LANES):
            first, is_there = firsts[min(at + lane, len(firsts) - 1)], at + lane < len(firsts)
            for j in range(n):
                line[np.uint64(j * LANES + lane)] = f[np.uint64(first + j * stride)] * is_there
        for i in range(0, n, ROWS):
            rows = swept_rows(line, 0, n, table, n, -half, half, i)
            for row in range(min(ROWS, n - i)):
                norm += larger(rows[row], splat(0.0) - rows[row])
    return total(norm)


@njit(cache=True)
def sampled_differences(f: Array, shape: Indices, weights: Array, phase: int, sums: Array) -> None:
    """Per axis, estimate the 1-norm of the flat `f` convolved with `weights` along it."""
    for axis, n in enumerate(shape):
        firsts, stride, scale = sampled_lines(shape, axis, phase)
        sums[axis] = scale * differences(f, firsts, stride, n, weights)

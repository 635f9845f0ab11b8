"""A rough inverse of I − τJ, where J moves mass between neighbouring cells, at a cost in proportion to the cells.

One V-cycle: a Gauss–Seidel sweep, a correction from merged cells, and a sweep back. Two cells are merged at their own
equilibrium, so the mass of each well is a state of every level, however slowly the wells exchange it.
"""

import math
from collections.abc import Callable

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy import sparse

from ..models.arguments import Array

Solve = Callable[[Array], Array]
Factorise = Callable[[sparse.sparray], Solve]

COARSEST = 3000  # cells that are factorised: fewer are quicker to set up, and see barriers less well
ALIKE = 0.4  # axes whose rates are this part of the fastest are merged on the same level


def cycle(matrix: sparse.sparray, shape: tuple[int, ...], factorise: Factorise, transposed: bool) -> Solve:
    """For the `matrix` τJ on a grid of this `shape`, or for its transpose."""
    rates = np.zeros((len(shape), 2, math.prod(shape)))  # out of each cell, downwards and upwards
    for a, stride in enumerate(_strides(shape)):
        rates[a, 0, stride:], rates[a, 1, :-stride] = matrix.diagonal(stride), matrix.diagonal(-stride)
    rates = np.maximum(rates, 0)
    lost = -matrix.diagonal() - rates.sum(axis=(0, 1))  # through open faces, and in round-off
    kept = 1 + np.where(lost > -1e-12 * matrix.diagonal(), lost, 0)
    return _level(rates.reshape(-1, 2, *shape), kept.reshape(shape), factorise, transposed)


def _strides(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[a + 1 :]) for a in range(len(shape))]


def _level(rates: Array, kept: Array, factorise: Factorise, transposed: bool) -> Solve:
    shape, size = kept.shape, kept.size
    offsets, out = np.outer(_strides(shape), [1, -1]).ravel(), rates.reshape(-1, size)
    diagonal = kept.ravel() + out.sum(axis=0)
    if size <= COARSEST:
        moves = (sparse.dia_array((row, offset), shape=(size, size)) for row, offset in zip(out, offsets, strict=True))
        system = sparse.diags_array(diagonal) - sum(moves)
        return factorise(system.T if transposed else system)
    rows = [out[k ^ 1] if transposed else np.roll(out[k], -offset) for k, offset in enumerate(offsets)]
    into = np.stack(rows, axis=1)
    speeds = np.minimum(rates[:, 0], rates[:, 1]).reshape(len(shape), -1).max(axis=1)
    shares, cells = np.ones(shape), list(np.indices(shape))
    for a in np.flatnonzero((speeds >= ALIKE * speeds.max()) & (np.array(shape) > 1)).tolist():
        rates, kept, weights = _merged(rates, kept, a)
        shares, cells[a] = shares * weights[tuple(cells)], cells[a] // 2
    parents = np.ravel_multi_index(cells, kept.shape).ravel()
    gathered, spread = (shares.ravel(), np.ones(size)) if transposed else (np.ones(size), shares.ravel())
    coarse, margin, inverse = _level(rates, kept, factorise, transposed), int(offsets.max()), 1 / diagonal

    def solve(values: Array) -> Array:
        padded, rest = np.zeros(size + 2 * margin), np.zeros(kept.size)
        _sweep(into, offsets, inverse, values, padded, 1)
        _gather_rest(into, offsets, padded, parents, gathered, rest)
        padded[margin:-margin] += spread * coarse(rest)[parents]
        _sweep(into, offsets, inverse, values, padded, -1)
        return padded[margin:-margin]

    return solve


def _merged(rates: Array, kept: Array, a: int) -> tuple[Array, Array, Array]:
    """The system on pairs of cells along an axis, and each cell's share of its pair."""
    firsts, n = np.arange(0, kept.shape[a], 2), kept.shape[a]
    is_first = (np.arange(n) % 2 == 0).reshape([-1] + [1] * (kept.ndim - 1 - a))
    stay = 1 / (np.where(is_first, rates[a, 1], rates[a, 0]) + kept)
    weights = stay / np.add.reduceat(stay, firsts, a).take(np.arange(n) // 2, a)
    rates = rates * weights
    rates[a, 0] *= is_first / 2  # the next pair is twice as far away as the next cell
    rates[a, 1] *= ~is_first / 2
    return np.add.reduceat(rates, firsts, a + 2), np.add.reduceat(kept * weights, firsts, a), weights


@njit(cache=True, fastmath={"reassoc", "contract"})
def _sweep(into: Array, offsets: NDArray, inverse: Array, values: Array, padded: Array, direction: int) -> None:
    """`into[i, k]` is the rate into cell i from cell i + offsets[k]."""
    size = len(values)
    for step in range(size):
        i = step if direction > 0 else size - 1 - step
        total = values[i]
        for k in range(len(offsets)):
            total += into[i, k] * padded[np.uint64(offsets[0] + i + offsets[k])]
        padded[offsets[0] + i] = total * inverse[i]


@njit(cache=True)
def _gather_rest(into: Array, offsets: NDArray, padded: Array, parents: NDArray, shares: Array, rest: Array) -> None:
    """The residual of a first sweep, which is what comes from the cells that it reached later."""
    for i in range(len(parents)):
        total = 0.0
        for k in range(0, len(offsets), 2):
            total += into[i, k] * padded[np.uint64(offsets[0] + i + offsets[k])]
        rest[parents[i]] += shares[i] * total

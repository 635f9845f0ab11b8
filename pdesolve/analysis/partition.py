"""A whitened density with one or two axes, cut into bins of equal mass."""

from functools import cached_property

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ..mesh.grid import Axis
from ..mesh.series import cosine_coefficients, value_weights, waves
from ..mesh.table import Table
from ..models.arguments import Array

LATTICE = 4096  # cells per axis, whose faces the bins' edges are: more fit narrower peaks, and leave the cache
QUANTILES = 128  # intervals per axis; they make the masses about equal, and the masses are then found exactly
FINE_EDGES = np.concatenate([[-np.inf], np.linspace(0, 1, QUANTILES + 1), [np.inf]])
CHUNK = 512  # samples whose cells are found at a time, which stay in the first-level cache
TALLIES = 4  # of each bin, taken in turn, so that an increment seldom waits for the one before

Lookup = NDArray[np.uint8]


class Partition:
    """`count` strips of equal mass in y₁, each cut into `count` equal masses in y₂.

    The outer bins reach to infinity, so no sample is dropped. Bin (i, j) has the index i · count + j. The rows of
    `affine_modes` are the masses and their derivatives under affine maps, ∫ ∂_i(μ · 1 or y_j), over √mass.
    """

    def __init__(self, table: Table, count: int) -> None:
        self.table, self.lattice = table, [Axis(low, high, LATTICE) for low, high in table.support(1e-3).tolist()]
        self.cuts, self.inner_lookup = np.array([[-np.inf, np.inf]] * count), np.zeros((count, 0), np.uint8)
        integrals = self._cut_line(count) if table.values.ndim == 1 else self._cut_plane(count)
        masses = np.maximum(integrals[0], 1e-12)
        integrals[0] = self.masses = masses / masses.sum()
        self.affine_modes = integrals / np.sqrt(self.masses)

    def _cut_line(self, count: int) -> Array:
        series = cosine_coefficients(self.table.values)
        (self.strips,), self.lookup = self._equal_cuts(0, series[None], count)
        return _differences(series @ self._edge_terms(0, self.strips))

    def _cut_plane(self, count: int) -> Array:
        values, (y1, y2) = self.table.values, self.table.grid.centres
        (self.strips,), self.lookup = self._equal_cuts(0, cosine_coefficients(self.table.profiles[0])[None], count)
        weights = value_weights(_differences(self._edge_terms(0, self.strips)).swapaxes(1, 2))
        # Integrals over each strip, along y₂: of μ, ∂₁μ, ∂₁(y₁μ), y₁μ and ∂₁(y₂μ).
        lines = np.array([*weights, weights[0] * y1, weights[1]]) @ values
        lines[-1] *= y2
        series = cosine_coefficients(lines)
        self.cuts, self.inner_lookup = self._equal_cuts(1, series[0], count)
        along = self._edge_terms(1, self.cuts.ravel()).reshape(3, -1, count, count + 1).swapaxes(1, 2)
        ends = series[[0, 1, 2, 4, 0, 3, 0], :, None] @ along[[0, 0, 0, 0, 1, 1, 2]]
        return _differences(ends).reshape(len(ends), -1)

    def _edge_terms(self, axis: int, edges: Array) -> Array:
        """From a series f to the terms at the `edges` whose differences are ∫ f, ∫ f′ and ∫ (y f)′."""
        return waves(*self.table.grid.axes[axis], edges, 3)

    def _equal_cuts(self, axis: int, series: Array, count: int) -> tuple[Array, Lookup]:
        low, high, _ = self.lattice[axis]
        below = series @ waves(*self.table.grid.axes[axis], low + (high - low) * FINE_EDGES, 1)[0]
        return _share_equally(below, low, (high - low) / LATTICE, count)

    @cached_property
    def affine_basis(self) -> Array:
        """Orthonormal rows that span the `affine_modes`."""
        _, sizes, directions = np.linalg.svd(self.affine_modes, full_matrices=False)
        return directions[sizes > 1e-4]

    @cached_property
    def moment_scatter(self) -> Array:
        """The deviation that one independent sample gives to the last axis's mean, and to its row of the covariance."""
        squares, weights = [y * y for y in self.table.grid.centres], self.table.values / self.table.values.sum()
        cross = [squares[0] @ weights @ squares[1]] if len(squares) == 2 else []
        return np.sqrt(np.maximum([1.0, *cross, (weights @ squares[-1] ** 2).sum() - 1], 1e-3))

    def shares(self, first: Array, last: Array, frames: Array) -> Array:
        """Per group, the share of its samples in each bin.

        `first` and `last` hold the samples' coordinates, with a row for each group. For one axis they are the same.
        `frames` has one row, or one for each group, to whiten by: their two means, and their covariances 11, 12, 22.
        """
        u, v, shares = self.lattice[0], self.lattice[-1], np.empty((len(first), len(self.masses)))
        _count(first, last, frames, u.low, u.width, v.low, v.width, self.lookup[0], self.inner_lookup, shares)
        return shares


def _differences(terms: Array) -> Array:
    return terms[..., 1:] - terms[..., :-1]


@njit(cache=True, error_model="numpy")
def _share_equally(below: Array, low: float, width: float, count: int) -> tuple[Array, Lookup]:
    """Per row of masses `below` the fine edges: edges that share it about equally, and the bin of each lattice cell.

    The inner edges are faces of the lattice, which has one more cell at each end for all that lies beyond it.
    """
    edges, lookup = np.empty((len(below), count + 1)), np.empty((len(below), LATTICE + 2), np.uint8)
    rising = np.empty(QUANTILES + 2)
    for r in range(len(below)):
        total, q, face = 0.0, 0, -1
        for p in range(QUANTILES + 2):
            rising[p] = total = total + max(below[r, p + 1] - below[r, p], 0.0)
        for k in range(count):
            level, before = (k + 1) / count * total, face
            while q < QUANTILES - 1 and rising[q + 1] <= level:
                q += 1
            part = min(max((level - rising[q]) / (rising[q + 1] - rising[q] + 1e-300), 0.0), 1.0)
            face = min(max(round((q + part) * LATTICE / QUANTILES), before + 1), LATTICE + 2 - count + k)
            if k == count - 1:
                face = LATTICE + 1
            edges[r, k + 1] = low + width * face
            for cell in range(np.uint64(before + 1), np.uint64(face + 1)):
                lookup[r, cell] = r * count + k
        edges[r, 0], edges[r, count] = -np.inf, np.inf
    return edges, lookup


@njit(cache=True, fastmath=True, error_model="numpy")
def _count(
    first: Array, last: Array, frames: Array, low1: float, width1: float, low2: float, width2: float, strips: Lookup,
    bins: Lookup, shares: Array,
) -> None:  # fmt: skip
    """The cells of the lattice are found in a loop that vectorises, and tables then give their bins.

    Bins are counted eight at a time from one word, so that no load has to wait for the address of a store.
    """
    n, top, spare = first.shape[1], LATTICE + 1.0, shares.shape[1]
    i, j, found = np.empty(CHUNK, np.uint32), np.empty(CHUNK, np.uint32), np.empty(CHUNK + 8, np.uint8)
    words, tallies = found.view(np.uint64), np.empty((TALLIES, spare + 1), np.int64)
    for g in range(len(first)):
        mean1, mean2, c11, c12, c22 = frames[g % len(frames)]
        c11 = max(c11, 1e-100)
        across, along = 1 / (np.sqrt(c11) * width1), 1 / (np.sqrt(max(c22 - c12 * c12 / c11, 1e-100)) * width2)
        tilt = -c12 / c11 * along
        origin, offset = 1 - across * mean1 - low1 / width1, 1 - tilt * mean1 - along * mean2 - low2 / width2
        tallies.fill(0)
        for low in range(0, n, CHUNK):
            a, b, size = first[g, low:], last[g, low:], min(CHUNK, n - low)
            for p in range(np.uint64(size)):
                i[p] = np.int32(min(max(across * a[p] + origin, 0.0), top))
            if bins.shape[1]:
                for p in range(np.uint64(size)):
                    j[p] = np.int32(min(max(tilt * a[p] + along * b[p] + offset, 0.0), top))
                for p in range(np.uint64(size)):
                    found[p] = bins[strips[i[p]], j[p]]
            else:
                for p in range(np.uint64(size)):
                    found[p] = strips[i[p]]
            for k in range(8):
                found[size + k] = spare
            for word in words[: (size + 7) // 8]:
                for k in range(8):
                    tallies[k % TALLIES, np.uint8(word >> np.uint64(8 * k))] += 1
        for k in range(spare):
            total = 0
            for turn in range(TALLIES):
                total += tallies[turn, k]
            shares[g, k] = total / n

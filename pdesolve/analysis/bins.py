"""Equal-mass bins of a whitened marginal with one or two axes, and what a right sample would show in them."""

import math
from functools import cached_property

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy import fft

from ..mesh.grid import Axis, Grid
from ..mesh.table import Table, mass_weights
from ..models.arguments import Array
from ..models.laws import Normal, open_mesh
from ..results.snapshot import Snapshot

LEAST_COUNT = 10  # expected in a bin, for the χ² law to hold in its tail
MOST_BINS = {1: 32, 2: 8}  # per axis: finer bins see smaller features, and dilute the large ones
TAIL = 1e-9  # the mass left out of the whitened table on each side
LATTICE = 4096  # cells per axis, whose faces the bins' edges are: more fit narrower peaks, and leave the cache
QUANTILES = 128  # intervals per axis; they make the masses about equal, and the masses are then found exactly


class Bins:
    """Strips of equal mass in y₁, each cut into equal masses in y₂, where z = mean + root · y and `root` is triangular.

    The outer bins reach to infinity, so no sample is dropped. Bin (i, j) has the index i · cuts + j.
    """

    def __init__(self, snapshot: Snapshot, samples: int) -> None:
        self.snapshot, self.mean, self.root = snapshot, snapshot.mean, np.linalg.cholesky(snapshot.cov)
        self.table = self._whitened()
        axes, values = self.table.grid.axes, self.table.values
        count = int(np.clip((samples / LEAST_COUNT) ** (1 / len(axes)) + 1e-9, 2, MOST_BINS[len(axes)]))
        self.lattice = [Axis(low, high, LATTICE) for low, high in self.table.support(1e-3).tolist()]
        fine = [np.concatenate([[-np.inf], line.faces[:: LATTICE // QUANTILES], [np.inf]]) for line in self.lattice]
        profile = mass_weights(axes[0], fine[0]) @ self.table.marginal([0]).values
        (self.strips,), self.lookup = _equal_cuts(self.lattice[0], profile[None], count)
        self.across = mass_weights(axes[0], self.strips)
        self.cuts, self.inner_lookup = np.tile([-np.inf, np.inf], (count, 1)), np.zeros((count, 0), np.uint8)
        if len(axes) == 2:
            rows = self.across @ values @ mass_weights(axes[1], fine[1]).T
            self.cuts, self.inner_lookup = _equal_cuts(self.lattice[1], rows, count)
            joined = np.vstack([mass_weights(axes[1], self.cuts.ravel()), np.zeros(axes[1].cells)])
            self.along = joined.reshape(count, count + 1, -1)[:, :-1]
        masses = np.maximum(self._integrals(self.across, self.along if len(axes) == 2 else None), 1e-12)
        self.masses = masses / masses.sum()

    def _whitened(self) -> Table:
        """The density of y. The first axis is only relabelled, and each line along the second is shifted."""
        if isinstance(self.snapshot.law, Normal):
            grid = Grid([Axis(-8, 8, 32)] * len(self.mean))
            return Table(grid, Normal(0 * self.mean, np.eye(len(self.mean))).on_mesh(grid.centres))
        table, scales = self.snapshot.table, np.diag(self.root)
        bounds = (table.grid.bounds - self.mean[:, None]) / scales[:, None]
        axes = [Axis(low, high, cells) for (low, high), cells in zip(bounds.tolist(), table.grid.shape, strict=True)]
        if len(axes) == 1:
            return Table(Grid(axes), table.values * scales[0])
        slope, (low, high) = self.root[1, 0] / scales[1], (table.support(TAIL)[0] - self.mean[0]) / scales[0]
        first = Axis.covering(low, high, 1 / (1 / axes[0].width + abs(slope) / axes[1].width))  # wavenumbers add up
        lines = table.on_mesh([self.mean[0] + scales[0] * first.centres, table.grid.centres[1]]) * scales.prod()
        shifts = slope * first.centres / axes[1].width  # in cells
        cells = fft.next_fast_len(axes[1].cells + math.ceil(np.ptp(shifts)), real=True)
        phases = np.exp(2j * np.pi * np.outer(shifts - shifts.max(), fft.rfftfreq(cells)))
        origin = axes[1].low - shifts.max() * axes[1].width
        second = Axis(origin, origin + cells * axes[1].width, cells)
        return Table(Grid([first, second]), fft.irfft(fft.rfft(lines, cells) * phases, cells))

    def _integrals(self, across: Array, along: Array | None) -> Array:
        """Per bin, the table summed with weights on the first axis for each strip, and on the second for each bin."""
        sums = across @ self.table.values
        return sums if along is None else (along @ sums[:, :, None]).ravel()

    @cached_property
    def affine_modes(self) -> Array:
        """The rows are the masses and their derivatives under affine maps, ∫ ∂_i(μ · 1 or y_j), over √mass."""
        axes, y = self.table.grid.axes, self.table.grid.centres
        a, da = self.across, _derivative(self.across, axes[0])  # by parts, the derivative falls on the weights
        weights: list[tuple[Array, Array | None]] = [(da, None), (da * y[0], None)]
        if len(axes) == 2:
            b, db = self.along, _derivative(self.along, axes[1])
            weights = [(da, b), (da * y[0], b), (da, b * y[1]), (a, db), (a * y[0], db), (a, db * y[1])]
        return np.array([self.masses, *(self._integrals(*pair) for pair in weights)]) / np.sqrt(self.masses)

    @cached_property
    def moment_scatter(self) -> Array:
        """The deviation that one independent sample gives to each entry of `moments`."""
        y = open_mesh(self.table.grid.centres)
        weights = self.table.values / self.table.values.sum()
        fourth = [max(float((weights * (y[-1] * other) ** 2).sum()), 1e-3) for other in y]
        return np.sqrt([1.0, *fourth[:-1], max(fourth[-1] - 1, 1e-3)])

    def whiten(self, samples: Array) -> Array:
        """y, for samples of shape (axes, groups, n)."""
        return np.tensordot(np.linalg.inv(self.root), samples - self.mean[:, None, None], 1)

    def moments(self, mean: Array, cov: Array) -> Array:
        """Per group, how far the mean of the last whitened coordinate, and its row of the covariance, are off."""
        inverse = np.linalg.inv(self.root)
        row = inverse[-1] @ cov @ inverse.T
        return np.column_stack([(mean - self.mean) @ inverse[-1], row - np.eye(len(inverse))[-1]])

    def stretches(self, mean: Array, cov: Array) -> Array:
        """`moments` to first order, but as the shear and the logarithm of the variance that the shear leaves.

        A random L multiplies an ensemble's spread. Where that is amplified, these stay normal, unlike variances.
        """
        stretches = self.moments(mean, cov)
        if len(self.mean) == 2:
            width = np.maximum(cov[:, 0, 0] / self.root[0, 0] ** 2, 1e-100)
            stretches[:, 1] /= width
            stretches[:, 2] -= width * stretches[:, 1] ** 2
        stretches[:, -1] = np.log(np.maximum(1 + stretches[:, -1], 1e-100))
        return stretches

    def shares(self, first: Array, last: Array, mean: Array, cov: Array) -> Array:
        """Per group, the share of its samples in each bin, once whitened by the group's `mean` and `cov`.

        `first` and `last` hold the samples' coordinates, with a row for each group. For one axis they are the same.
        """
        mean, cov = (np.broadcast_to(m, (len(first), *m.shape[-k:])) for k, m in enumerate([mean, cov], 1))
        width = np.sqrt(np.maximum(cov[:, 0, 0], 1e-100))
        shear = cov[:, 0, -1] / width
        height = np.sqrt(np.maximum(cov[:, -1, -1] - shear**2, 1e-100))
        # Straight from the samples' coordinates to the cells of the lattice.
        u, v = self.lattice[0], self.lattice[-1]
        across, along = 1 / (width * u.width), 1 / (height * v.width)
        tilt = -shear / width * along
        maps = [across, 1 - across * mean[:, 0] - u.low / u.width]
        maps += [tilt, along, 1 - tilt * mean[:, 0] - along * mean[:, -1] - v.low / v.width]
        counts = np.zeros((len(first), len(self.masses)))
        _count(first, last, np.column_stack(maps), self.lookup[0], self.inner_lookup, counts)
        return counts / first.shape[1]


def _derivative(rows: Array, axis: Axis) -> Array:
    return fft.irfft(2j * np.pi * fft.rfftfreq(axis.cells, axis.width) * fft.rfft(rows), axis.cells)


def _equal_cuts(lattice: Axis, masses: Array, count: int) -> tuple[Array, NDArray[np.uint8]]:
    """Per row of `masses`, edges from −∞ to ∞ that share it about equally, and the bin of each cell of the lattice.

    The inner edges are faces of the lattice, which has one more cell at each end for all that lies beyond it.
    """
    below, inner = np.cumsum(np.maximum(masses, 0), axis=1), np.arange(1, count)
    faces = np.array([np.interp(inner / count * row[-1], row[:-1], np.arange(QUANTILES + 1)) for row in below])
    faces = np.maximum.accumulate(np.round(faces * LATTICE / QUANTILES) - inner, axis=1) + inner  # none may coincide
    faces = np.minimum(faces, LATTICE + 1 - inner[::-1]).astype(np.int64)
    ends, lookup = np.full((len(faces), 1), np.inf), np.zeros((len(faces), LATTICE + 2), np.uint8)
    np.put_along_axis(lookup, faces + 1, 1, axis=1)
    return np.hstack([-ends, lattice.low + lattice.width * faces, ends]), lookup.cumsum(axis=1, dtype=np.uint8)


@njit(cache=True, fastmath=True)
def _count(
    first: Array, last: Array, maps: Array, strips: NDArray[np.uint8], cuts: NDArray[np.uint8], counts: Array
) -> None:
    """The cells are found in a loop that vectorises, and a table then gives their bins."""
    per_strip, top = np.uint64(counts.shape[1] // len(cuts)), len(strips) - 1.0
    i, j = np.empty(512, np.int32), np.empty(512, np.int32)
    for g in range(len(first)):
        across, origin, tilt, along, offset = maps[g]
        row = counts[g]
        for low in range(0, first.shape[1], 512):
            a, b = first[g, low : low + 512], last[g, low : low + 512]
            for p in range(len(a)):
                i[p] = np.int32(min(max(across * a[p] + origin, 0.0), top))
            if not cuts.shape[1]:
                for p in range(len(a)):
                    row[strips[np.uint32(i[p])]] += 1
                continue
            for p in range(len(a)):
                j[p] = np.int32(min(max(tilt * a[p] + along * b[p] + offset, 0.0), top))
            for p in range(len(a)):
                strip = strips[np.uint32(i[p])]
                row[strip * per_strip + cuts[strip, np.uint32(j[p])]] += 1

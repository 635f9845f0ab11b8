"""Equal-mass bins of a whitened marginal with one or two axes, and what a right sample would show in them."""

import math
from functools import cached_property

import numpy as np
from numba import njit
from scipy import fft

from ..mesh.grid import Axis, Grid
from ..mesh.table import Table
from ..models.arguments import Array
from ..models.laws import Normal, open_mesh
from ..results.snapshot import Snapshot

LEAST_COUNT = 10  # expected in a bin, for the χ² law to hold in its tail
MOST_BINS = {1: 32, 2: 8}  # per axis: finer bins see smaller features, and dilute the large ones
TAIL = 1e-9  # the mass left out of the whitened table on each side
QUANTILE_POINTS = 129  # per axis; they make the masses about equal, and the masses are then found exactly


class Bins:
    """Strips of equal mass in y₁, each cut into equal masses in y₂, where z = mean + root · y and `root` is triangular.

    The outer bins reach to infinity, so no sample is dropped. Bin (i, j) has the index i · cuts + j.
    """

    def __init__(self, snapshot: Snapshot, samples: int) -> None:
        self.snapshot, self.mean, self.root = snapshot, snapshot.mean, np.linalg.cholesky(snapshot.cov)
        self.table = self._whitened()
        axes = len(self.mean)
        count = int(np.clip((samples / LEAST_COUNT) ** (1 / axes) + 1e-9, 2, MOST_BINS[axes]))
        fine = [np.linspace(low, high, QUANTILE_POINTS) for low, high in self.table.support(1e-3)]
        fine = [np.concatenate([[-np.inf], line, [np.inf]]) for line in fine]
        self.strips = _equal_cuts(fine[0], self.table.marginal([0]).bin_masses(fine[:1]), count)
        self.cuts = np.tile([-np.inf, np.inf], (count, 1))
        if axes == 2:
            rows = self.table.bin_masses([self.strips, fine[1]])
            self.cuts = np.array([_equal_cuts(fine[1], row, count) for row in rows])
        masses = self._integrals(self.table.values)
        self.masses = masses / masses.sum()

    def _whitened(self) -> Table:
        law, inverse = self.snapshot.law, np.linalg.inv(self.root)
        if isinstance(law, Normal):
            grid = Grid([Axis(-8, 8, 40)] * len(self.mean))
            return Table(grid, Normal(0 * self.mean, np.eye(len(self.mean))).on_mesh(grid.centres))
        support = self.snapshot.table.support(TAIL)
        middle, reach = inverse @ (support.mean(axis=1) - self.mean), np.abs(inverse) @ np.diff(support)[:, 0] / 2
        widths = 1 / (np.abs(self.root).T @ (1 / self.snapshot.grid.widths))  # the shear adds the wavenumbers up
        grid = Grid([Axis.covering(m - r, m + r, w) for m, r, w in zip(middle, reach, widths, strict=True)])
        points = np.stack(np.meshgrid(*grid.centres, indexing="ij"), axis=-1) @ self.root.T + self.mean
        return Table(grid, self.snapshot.pdf(points) * np.diag(self.root).prod())

    def _integrals(self, values: Array) -> Array:
        table = Table(self.table.grid, values)
        if values.ndim == 1:
            return table.bin_masses([self.strips])
        edges = np.unique(self.cuts)
        below = np.cumsum(np.pad(table.bin_masses([self.strips, edges]), ((0, 0), (1, 0))), axis=1)
        return np.diff(np.take_along_axis(below, np.searchsorted(edges, self.cuts), axis=1)).ravel()

    @cached_property
    def affine_modes(self) -> Array:
        """The rows are the masses and their derivatives under affine maps, ∫ ∂_i(μ · 1 or y_j), over √mass."""
        modes = [self.masses]
        grid, values = self.table.grid, self.table.values
        for i, waves in enumerate(open_mesh([2j * np.pi * fft.fftfreq(a.cells, a.width) for a in grid.axes])):
            for flux in (values, *(values * y for y in open_mesh(grid.centres))):
                modes.append(self._integrals(fft.ifft(waves * fft.fft(flux, axis=i), axis=i).real))
        return np.array(modes) / np.sqrt(self.masses)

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
        width = np.sqrt(np.maximum(cov[:, 0, 0], 1e-300))
        shear = cov[:, 0, -1] / width
        height = np.sqrt(np.maximum(cov[:, -1, -1] - shear**2, 1e-300))
        frames = np.column_stack([mean[:, 0], 1 / width, mean[:, -1], shear, 1 / height])
        return _count(first, last, frames, self.strips, self.cuts) / first.shape[1]


def _equal_cuts(edges: Array, masses: Array, count: int) -> Array:
    """`count + 1` edges, from −∞ to ∞, that share the `masses` between `edges` about equally."""
    below = np.cumsum(np.maximum(masses, 0))
    inner = np.interp(np.arange(1, count) / count * below[-1], below[:-1], edges[1:-1])
    return np.concatenate([[-math.inf], inner, [math.inf]])


@njit(cache=True)
def _count(first: Array, last: Array, frames: Array, strips: Array, cuts: Array) -> Array:
    """Comparisons are summed rather than searched: that has no branch to mispredict."""
    per_strip = cuts.shape[1] - 1
    counts = np.zeros((len(first), len(cuts) * per_strip))
    white, strip = np.empty(512), np.empty(512, np.uint64)
    for g in range(len(first)):
        for low in range(0, first.shape[1], 512):
            a, b = first[g, low : low + 512], last[g, low : low + 512]
            for p in range(len(a)):
                white[p], strip[p] = (a[p] - frames[g, 0]) * frames[g, 1], 0
            for edge in strips[1:-1]:
                for p in range(len(a)):
                    strip[p] += np.uint64(white[p] > edge)
            for p in range(len(a)):
                y, index = (b[p] - frames[g, 2] - frames[g, 3] * white[p]) * frames[g, 4], 0
                for j in range(1, per_strip):
                    index += y > cuts[strip[p], j]
                counts[g, np.int64(strip[p]) * per_strip + index] += 1
    return counts

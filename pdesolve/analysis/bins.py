"""Equal-mass bins of a marginal with one or two axes, and groups of samples as seen in its whitened coordinates."""

import math
from functools import cache

import numpy as np
from scipy import fft

from ..mesh.grid import Axis, Grid
from ..mesh.table import Table
from ..models.arguments import Array
from ..models.laws import Normal
from .partition import Partition
from .samples import Groups, Sample

LEAST_COUNT = 10  # expected in a bin, for the χ² law to hold in its tail
MOST_BINS = {1: 32, 2: 8}  # per axis: finer bins see smaller features, and dilute the large ones
TAIL = 1e-9  # the mass left out of the whitened table on each side


class Bins:
    """A `partition` of y, where z = mean + root · y and `root` is triangular. `view` are z's axes among the samples'.

    A *frame* is the two means and the covariances 11, 12, 22 of z's first and last axes, which may be the same one.
    """

    def __init__(self, sample: Sample, view: tuple[int, ...]) -> None:
        self.snapshot, self.view, i, j = sample.marginal(view), view, view[0], view[-1]
        mean, cov = sample.snapshot.mean, sample.snapshot.cov
        self.frame = np.array([[mean[i], mean[j], cov[i, i], cov[i, j], cov[j, j]]])
        self.mean, width = self.frame[0, : len(view)], math.sqrt(cov[i, i])
        # The last of y is a · (first of z) + b · (last of z), so its moments are linear in a frame.
        if len(view) == 1:
            b = 1 / width
            root, inverse, rows = [[width]], [[b]], [[0, b, 0, 0, 0], [0, 0, 0, 0, b * b]]
        else:
            shear = float(cov[i, j]) / width
            b = (float(cov[j, j]) - shear**2) ** -0.5
            a = -b * shear / width
            root, inverse = [[width, 0], [shear, 1 / b]], [[1 / width, 0], [a, b]]
            rows = [[a, b, 0, 0, 0], [0, 0, a / width, b / width, 0], [0, 0, a * a, 2 * a * b, b * b]]
        self.root, self.inverse, self._to_moments = np.array(root), np.array(inverse), np.array(rows).T
        count = int(min(max((sample.size / LEAST_COUNT) ** (1 / len(view)) + 1e-9, 2), MOST_BINS[len(view)]))
        is_normal = isinstance(self.snapshot.law, Normal)
        self.partition = _normal_partition(len(view), count) if is_normal else Partition(self._whitened(), count)
        self.masses = self.partition.masses

    def _whitened(self) -> Table:
        """The density of y. The first axis is only relabelled, and each line along the second is shifted."""
        table, scales = self.snapshot.table, self.root.diagonal()
        axes = [
            Axis((axis.low - mean) / scale, (axis.high - mean) / scale, axis.cells)
            for axis, mean, scale in zip(table.grid.axes, self.mean.tolist(), scales.tolist(), strict=True)
        ]
        if len(axes) == 1:
            return Table(Grid(axes), table.values * scales[0])
        slope, (low, high) = self.root[1, 0] / scales[1], (table.support(TAIL)[0] - self.mean[0]) / scales[0]
        first = Axis.covering(low, high, 1 / (1 / axes[0].width + abs(slope) / axes[1].width))  # wavenumbers add up
        lines = table.on_mesh([self.mean[0] + scales[0] * first.centres]) * (scales[0] * scales[1])
        shifts = slope * first.centres / axes[1].width  # in cells
        most = max(shifts[0], shifts[-1])
        cells = fft.next_fast_len(axes[1].cells + math.ceil(abs(shifts[-1] - shifts[0])), real=True)
        spectrum = fft.rfft(lines, cells)
        turns = np.exp(2j * np.pi / cells * (shifts - most))
        spectrum[:, 1:] *= turns[:, None].repeat(cells // 2, axis=1).cumprod(axis=1)
        origin = float(axes[1].low - most * axes[1].width)
        return Table(Grid([first, Axis(origin, origin + cells * axes[1].width, cells)]), fft.irfft(spectrum, cells))

    def moments(self, frames: Array) -> Array:
        """Per frame, how far the mean of the last whitened coordinate, and its row of the covariance, are off."""
        return (frames - self.frame) @ self._to_moments

    def stretches(self, frames: Array) -> Array:
        """`moments` to first order, but as the shear and the logarithm of the variance that the shear leaves.

        A random L multiplies an ensemble's spread. Where that is amplified, these stay normal, unlike variances.
        """
        stretches = self.moments(frames)
        if len(self.view) == 2:
            width = np.maximum(frames[:, 2] / self.frame[0, 2], 1e-100)
            stretches[:, 1] /= width
            stretches[:, 2] -= width * stretches[:, 1] ** 2
        stretches[:, -1] = np.log(np.maximum(1 + stretches[:, -1], 1e-100))
        return stretches

    def shares(self, groups: Groups, frames: Array) -> Array:
        """Per group, the share of its samples in each bin, once whitened by its own frame or by a single one."""
        return self.partition.shares(groups.state[self.view[0]], groups.state[self.view[-1]], frames)


@cache
def _normal_partition(axes: int, count: int) -> Partition:
    grid = Grid([Axis(-8.0, 8.0, 32)] * axes)
    return Partition(Table(grid, Normal(np.zeros(axes), np.eye(axes)).on_mesh(grid.centres)), count)

import numpy as np
import pytest
from scipy import stats

import pdesolve as ps
from pdesolve.analysis.partition import Partition
from pdesolve.mesh.table import Table


def standard_normal(axes, count):
    grid = ps.Grid(position=[(-8, 9, 41), (-9, 8.5, 36)][:axes])
    return Partition(Table(grid, np.prod(stats.norm.pdf(np.meshgrid(*grid.centres, indexing="ij")), axis=0)), count)


def test_affine_modes_are_those_of_the_closed_form():
    def integrals(edges):
        """Of φ, yφ, φ′ and (yφ)′."""
        y = np.clip(edges, -40, 40)
        return np.diff([stats.norm.cdf(y), -stats.norm.pdf(y), stats.norm.pdf(y), y * stats.norm.pdf(y)])

    partition = standard_normal(2, 5)
    across, along = integrals(partition.strips), integrals(partition.cuts)
    pairs = [(0, 0), (2, 0), (3, 0), (2, 1), (0, 2), (1, 2), (0, 3)]
    expected = [(across[i, :, None] * along[j]).ravel() for i, j in pairs]
    np.testing.assert_allclose(partition.affine_modes * np.sqrt(partition.masses), expected, atol=1e-7)


@pytest.mark.parametrize("n", [1, 7, 8, 513, 3001])
@pytest.mark.parametrize("axes", [1, 2])
def test_every_sample_is_counted_in_the_bin_that_holds_it(axes, n):
    partition, y = standard_normal(axes, 6), np.random.default_rng(n).standard_cauchy((2, 3, n))
    strips = np.searchsorted(partition.strips, y[0]) - 1
    bins = strips if axes == 1 else 6 * strips + (partition.cuts[strips] < y[1, ..., None]).sum(axis=-1) - 1
    first = 5 + 2 * y[0]
    last, frame = (first, [5, 5, 4, 4, 4]) if axes == 1 else (-1 + 3 * y[0] + y[1], [5, -1, 4, 6, 10])
    expected = [np.bincount(row, minlength=6**axes) / n for row in bins]
    np.testing.assert_allclose(partition.shares(first, last, np.array([frame], float)), expected)

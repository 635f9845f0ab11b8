"""Coordinates ξ along an oblique ridge, with x = S ξ. The *shear* S has determinant 1, so densities keep their values.

A grid needs cells in proportion to the extent of the mass times that of its waves, on each axis. Both are measured, so
a kink or a ripple that follows the plain axes counts against a shear.
"""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from ...mesh import splines
from ...mesh.grid import Grid
from ...mesh.homes import HOST
from ...mesh.rule import Chart
from ...mesh.streams import slabs
from ...mesh.table import Table
from ...models.arguments import Array
from ...models.laws import open_mesh
from ...models.potential import Potential
from ..forecast import OUTWARD
from . import regrid

FAINT = 0.02  # of the tolerance: the amplitude of the waves that need no resolving
OVERSAMPLING = 1.35  # cells per half of the shortest wave that does
LEAST_SAVING = {2: 1.6, 3: 1.6}  # the factor on the cells that is worth a change
UNMIXED_COST = 0.6  # of a cell, where the mobility is diagonal


def is_plain(shear: Array) -> bool:
    return np.count_nonzero(shear) == len(shear)


def inverse(shear: Array) -> Array:
    return np.linalg.inv(shear).astype(float)


def sheared(potential: Potential, shear: Array) -> Potential:
    return potential if is_plain(shear) else Potential(lambda *at: potential(*_mapped(shear, at)), len(shear))


def unsheared(table: Table, shear: Array, tol: float) -> Table:
    """The table on the plain axes."""
    if is_plain(shear):
        return table
    grid = grid_for(table, shear, tol / 10, 1e-4 * tol)
    HOST.require(3 * grid.size, f"an output of {grid.shape_text} cells", "write the potential in axes along its ridge")
    plain = resampled(table, shear, grid)
    return Table(grid, plain.values / plain.mass)


def straightening(cov: Array, mobility: Array) -> Array:
    """The shear that leaves the axes uncorrelated. Slower axes come first, to keep the mobility well conditioned."""
    order = np.argsort(-np.log(cov.diagonal() / mobility.diagonal()).round(3), kind="stable")
    factor, shear = np.linalg.cholesky(cov[np.ix_(order, order)]), np.empty_like(cov)
    shear[np.ix_(order, order)] = factor / factor.diagonal()
    return shear


def better_shear(table: Table, shear: Array, mobility: Array, tol: float) -> Array | None:
    """One that needs far fewer cells than `shear`, in which the table and the mobility are given."""
    d, cov = len(shear), table.cov
    shears = [] if is_plain(shear) else [np.eye(d)]
    if 0 < LEAST_SAVING[d] ** 0.7 * np.linalg.det(cov) < cov.diagonal().prod():
        shears.append(straightening(shear @ cov @ shear.T, shear @ mobility @ shear.T))
    if not shears:
        return None
    waves, changes = _waves(table, tol), [np.linalg.solve(other, shear) for other in (shear, *shears)]
    now, *others = (
        np.prod(np.diff(_extent(table, change, tol / 10))[:, 0] / _widths(table.grid, waves, change))
        * (UNMIXED_COST if np.linalg.cond(_correlations(change @ mobility @ change.T)) < 1 + 1e-9 else 1)
        for change in changes
    )
    return shears[np.argmin(others)] if LEAST_SAVING[d] * min(others) < now else None


def grid_for(table: Table, change: Array, tol: float, tail: float) -> Grid:
    """A grid in the coordinates change · ξ that resolves the table, and leaves out the mass `tail` at each face."""
    widths = _widths(table.grid, _waves(table, tol), change)
    return regrid.covering(_extent(table, change, tail) + OUTWARD * widths[:, None], widths)


def resampled(table: Table, change: Array, grid: Grid) -> Table:
    """On a `grid` in the coordinates change · ξ."""
    old, lines, values = table.grid, grid.centres, np.zeros(grid.shape)
    spline, back = splines.coefficients(table.values), inverse(change)
    for rows in slabs(grid.shape):
        at = np.array(_mapped(back, open_mesh([lines[0][rows], *lines[1:]])))
        at = np.array([axis.in_cells(x) for axis, x in zip(old.axes, at, strict=True)])
        inside = np.all([np.abs(x - (n - 1) / 2) <= n / 2 for x, n in zip(at, old.shape, strict=True)], axis=0)
        values[rows][inside] = splines.evaluate(spline, at[:, inside].T)
    return Table(grid, values)


def _correlations(matrix: Array) -> Array:
    return matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))


def _mapped(matrix: Array, at: Sequence[Array]) -> list[Array]:
    return Chart(np.zeros(len(matrix)), matrix).position(at)


def _waves(table: Table, tol: float) -> Array:
    """The (axes, count) wave vectors that are not faint, and the longest one along each axis."""
    grid = table.grid
    found = np.argwhere(np.abs(fft.rfftn(table.values)) * grid.cell_volume > FAINT * tol)
    found = (found + np.array(grid.shape) // 2) % grid.shape - np.array(grid.shape) // 2
    return 2 * np.pi * np.hstack([found.T, np.eye(len(grid.shape))]) / np.diff(grid.bounds)


def _widths(grid: Grid, waves: Array, change: Array) -> Array:
    """Cells for these `waves`, but no finer than for all those that the `grid` can hold."""
    dual = inverse(change).T
    return 1 / np.minimum(OVERSAMPLING / np.pi * np.abs(dual @ waves).max(axis=1), np.abs(dual) @ (1 / grid.widths))


def _extent(table: Table, change: Array, tail: float) -> Array:
    grid, bounds = table.grid, []
    masses = np.abs(table.values).ravel() * grid.cell_volume
    for x, step in zip(
        _mapped(change, open_mesh(grid.centres)), (np.abs(change) * grid.widths).max(axis=1), strict=True
    ):
        slices = np.bincount(((x - x.min()) / step + 0.5).astype(int).ravel(), masses)
        low, high = (np.argmax(side.cumsum() > tail) for side in (slices, slices[::-1]))
        bounds.append(x.min() + step * np.array([low - 0.5, len(slices) - high - 0.5]))
    return np.array(bounds)

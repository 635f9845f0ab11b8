"""A density that is known by its values at cell centres, and is smooth between them."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ..models.arguments import Array
from ..models.laws import Box, Law, open_mesh, tensor_rule
from . import splines
from .grid import Axis, Grid
from .homes import HOST, Held
from .projection import Matrix, along, line_sums, spread, transfer_matrix
from .series import value_weights, waves
from .streams import Stream, slabs

FINEST_QUADRATURE = 2**21  # points on which an integrand with kinks or jumps is summed
SMOOTH_WITHIN = 2e-6  # the relative difference of two sums that shows an integrand to be smooth

Change = Callable[[int, Held, int], Held]  # given an axis of the grid, an array, and where that axis is in the array


class Table:
    """A `Law` on a grid. Its mass may fall short of 1, and its moments are those of the mass that it has."""

    home = HOST

    def __init__(self, grid: Grid, values: Array) -> None:
        self.grid, self.values = grid, values

    @property
    def held(self) -> Held:
        """The values that this process has, where they are."""
        return self.values

    def holding(self, held: Held) -> "Table":
        """Other values on the same grid."""
        return Table(self.grid, held)

    def stream(self) -> Array | Stream:
        """The values in a form that can be written to a file."""
        return self.values

    def parts(self) -> Iterator[tuple[Sequence[Array], Array]]:
        """Coordinates, and the values there, in parts that are small enough for temporary arrays."""
        lines = self.grid.centres
        for rows in slabs(self.grid.shape):
            yield open_mesh([lines[0][rows], *lines[1:]]), self.values[rows]

    @cached_property
    def mass(self) -> float:
        return float(self.values.sum()) * self.grid.cell_volume

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """By the midpoint rule, which is spectrally accurate for a smooth density that decays."""
        middle, sums = self.grid.bounds.mean(axis=1), self.values
        for centres, origin in zip(self.grid.centres, middle, strict=True):
            sums = sums.reshape(len(centres), -1).T @ np.vander(centres - origin, 3, increasing=True)
        unit = 3 ** np.arange(len(middle))[::-1]
        sums = sums.ravel() / (sums.flat[0] or 1.0)
        return middle + sums[unit], sums[np.add.outer(unit, unit)] - np.outer(sums[unit], sums[unit])

    @property
    def mean(self) -> Array:
        return self.moments[0]

    @property
    def cov(self) -> Array:
        return self.moments[1]

    @cached_property
    def profiles(self) -> list[Array]:
        """Per axis, the mass in each slice of cells."""
        return [line_sums(self.values, i) * self.grid.cell_volume for i in range(self.values.ndim)]

    @property
    def detail(self) -> Array:
        cut_off = [max(profile[0], profile[-1]) > 0.05 * profile.max() for profile in self.profiles]
        return np.where(cut_off, 0.0, 2 * self.grid.widths)

    def support(self, tail: float) -> Array:
        bounds = self.grid.bounds
        for i, (axis, profile) in enumerate(zip(self.grid.axes, self.profiles, strict=True)):
            bounds[i, 0] += axis.width * _empty_cells(profile, tail)
            bounds[i, 1] -= axis.width * _empty_cells(profile[::-1], tail)
        return bounds

    def marginal(self, kept: Sequence[int]) -> "Table":
        summed = tuple(i for i in range(self.values.ndim) if i not in kept)
        if not summed:
            return self
        return Table(self.grid.only(kept), self.values.sum(axis=summed) * self.grid.widths[list(summed)].prod())

    def on_mesh(self, lines: Sequence[Array]) -> Array:
        values = self.values
        for i in sorted(range(len(lines)), key=lambda i: len(lines[i]) / values.shape[i]):
            values = along(_interpolation(self.grid.axes[i], lines[i]), values, i)
        return values

    def mapped(self, grid: Grid, change: Change) -> Self:
        """On `grid`, through `change` along each axis that differs."""
        values = self.values
        for i in self._differing_axes(grid):
            values = change(i, values, i)
        return type(self)(grid, values)

    def _differing_axes(self, grid: Grid) -> list[int]:
        """Those that shrink come first, to save memory."""
        order = np.argsort(np.divide(grid.shape, self.grid.shape), kind="stable").tolist()
        return [i for i in order if grid.axes[i] != self.grid.axes[i]]

    def _multiplied(self, grid: Grid, matrix: Callable[[int], Matrix]) -> Self:
        held = cache(lambda i: self.home.put(matrix(i)))
        return self.mapped(grid, lambda i, values, axis: along(held(i), values, axis))

    def transferred(self, grid: Grid, smallest: Array | None = None) -> Self:
        """The mass moved to `grid`, less what falls outside it, with no detail below `smallest`."""
        least = np.zeros(len(grid.shape)) if smallest is None else smallest
        return self._multiplied(grid, lambda i: transfer_matrix(self.grid.axes[i], grid.axes[i], least[i]))

    def interpolated(self, grid: Grid) -> Self:
        return self._multiplied(grid, lambda i: _interpolation(self.grid.axes[i], grid.axes[i].centres))

    def _refined(self, shape: Sequence[int]) -> Self:
        """The cosine series on more cells, up to a factor."""
        home, axes = self.home, [axis._replace(cells=n) for axis, n in zip(self.grid.axes, shape, strict=True)]

        def change(i: int, values: Held, axis: int) -> Held:
            return home.put(fft.idct(fft.dct(home.get(values), axis=axis), n=shape[i], axis=axis))

        return self.mapped(self.grid.with_axes(axes), change)

    @cached_property
    def _spline(self) -> Array:
        return splines.coefficients(self.values)

    def at_points(self, points: Array) -> Array:
        bounds, values = self.grid.bounds, np.zeros(len(points))
        inside = ((bounds[:, 0] <= points) & (points <= bounds[:, 1])).all(axis=1)
        values[inside] = splines.evaluate(self._spline, (points[inside] - bounds[:, 0]) / self.grid.widths - 0.5)
        return np.maximum(values, 0)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.grid.bounds[:, 0] + (splines.draw(self._spline, n, rng) + 0.5) * self.grid.widths

    def atoms(self, spacing: Array) -> tuple[Array, Array]:
        box = Box(self.grid.bounds)
        nodes, weights = box.panels(np.ceil(box.size / np.minimum(spacing, 2 * self.grid.widths) / 2), 8)
        points, masses = tensor_rule(nodes, weights)
        masses = masses * self.on_mesh(nodes).ravel()
        return points, masses / masses.sum()

    def bin_masses(self, edges: Sequence[Array]) -> Array:
        """The masses between consecutive `edges` of each axis, wherever they fall."""
        values = self.values
        for axis, cuts in zip(self.grid.axes, edges, strict=True):
            integrals = waves(*axis, np.array(cuts, float), 1)[0]
            values = values.reshape(axis.cells, -1).T @ value_weights(np.diff(integrals).T).T
        return values.reshape([len(cuts) - 1 for cuts in edges])

    def average(self, function: Callable[[Sequence[Array]], Array], refine: bool = True) -> float:
        """The mean of `function` of the coordinates. With `refine`, a rough integrand is summed on a finer mesh."""

        def on(shape: Sequence[int]) -> tuple[float, float]:
            with self.home.together("average"):
                sums, table = np.zeros(4), self._refined(shape) if tuple(shape) != self.grid.shape else self
                for coordinates, density in table.parts():
                    terms = function(coordinates)
                    if not np.isfinite(terms).all():
                        sums[3] += density[~np.isfinite(terms)].sum()
                        terms = np.where(np.isfinite(terms), terms, 0)
                    terms = terms * density
                    sums[:3] += terms.sum(), np.abs(terms).sum(), density.sum()
                total, size, mass, undefined = self.home.total(sums)
            if undefined > 1e-6 * mass:  # it is harmless where there is next to no mass
                return math.nan, math.nan
            return total / mass, size / mass

        shape, room = np.array(self.grid.shape), FINEST_QUADRATURE / self.grid.size
        plain, size = on(shape.tolist())

        def is_rough(refined: NDArray[np.bool_]) -> bool:
            return not abs(on((shape + refined * (shape // 4 * 2 + 1)).tolist())[0] - plain) <= SMOOTH_WITHIN * size

        if not refine or room < 1.5 ** len(shape) or not is_rough(shape > 0):
            return plain
        rough = np.array([is_rough(axis) for axis in np.eye(len(shape), dtype=bool)])
        rough |= not rough.any()
        finest = np.minimum(shape * room ** (1 / rough.sum()), np.maximum(2**17, 2 * shape)).astype(int)
        fast = [2 * fft.prev_fast_len(n // 2, True) for n in finest.tolist()]
        return on(np.where(rough, np.maximum(fast, shape), shape).tolist())[0]


def _empty_cells(masses: Array, tail: float) -> float:
    """How many cells it takes to gather the mass `tail`, which grows exponentially within a cell."""
    gathered = np.abs(masses.cumsum())
    cell = int((gathered > tail).argmax())
    if cell == 0:
        return 0.0
    before = max(gathered[cell - 1], 1e-3 * tail)
    return cell + math.log(tail / before) / math.log(gathered[cell] / before)


def _interpolation(axis: Axis, points: Array) -> Matrix:
    """From centre values to `points`. The values are mirrored at the faces of the box, and zero beyond them."""
    band = spread(axis, points)
    folded = band.cells % (2 * axis.cells)
    folded = np.minimum(folded, 2 * axis.cells - 1 - folded)
    folded[(points < axis.low) | (points > axis.high)] = -1
    return band.matrix(folded, axis.cells)


def l1_difference(table: Table, other: Law, mass: float = 1.0) -> float:
    """‖table − other‖₁ on the table's own cells, plus what `other`, of total `mass`, has outside them."""
    lines, difference, seen = table.grid.centres, 0.0, 0.0
    for rows in slabs(table.values.shape):
        values = other.on_mesh([lines[0][rows], *lines[1:]])
        seen += values.sum()
        difference += np.abs(values - table.values[rows]).sum()
    return float(difference * table.grid.cell_volume + abs(mass - seen * table.grid.cell_volume))

"""A density that is known by its values at cell centres, and is smooth between them."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ..models.arguments import Array
from ..models.laws import Box, Law, open_mesh, tensor_rule
from . import splines
from .grid import Axis, Grid
from .projection import Matrix, along, line_sums, spread

FINEST_QUADRATURE = 2**21  # points on which an integrand with kinks or jumps is summed
SMOOTH_WITHIN = 2e-6  # the relative difference of two sums that shows an integrand to be smooth
SLAB = 2**21  # cells that are worked on at a time, to bound temporary arrays


class Table:
    """A `Law` on a grid. Its mass may fall short of 1, and its moments are those of the mass that it has."""

    def __init__(self, grid: Grid, values: Array) -> None:
        self.grid, self.values = grid, values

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
            values = values.reshape(axis.cells, -1).T @ mass_weights(axis, cuts).T
        return values.reshape([len(cuts) - 1 for cuts in edges])

    def average(self, function: Callable[[Sequence[Array]], Array], refine: bool = True) -> float:
        """The mean of `function` of the coordinates. With `refine`, a rough integrand is summed on a finer mesh."""

        def on(shape: Sequence[int]) -> tuple[float, float]:
            lines = [Axis(a.low, a.high, n).centres for a, n in zip(self.grid.axes, shape, strict=True)]
            values = self.values
            if tuple(shape) != values.shape:  # the cosine series, up to a factor
                values = fft.dctn(values)
                for axis in np.argsort(np.divide(shape, values.shape)):
                    values = fft.idct(values, n=shape[axis], axis=axis)
            sums, mass = np.zeros(2), values.sum()
            for rows in slabs(shape):
                density, terms = values[rows], function(open_mesh([lines[0][rows], *lines[1:]]))
                if not np.isfinite(terms).all():  # harmless where there is next to no mass
                    if density[~np.isfinite(terms)].sum() > 1e-6 * mass:
                        return math.nan, math.nan
                    terms = np.where(np.isfinite(terms), terms, 0)
                terms = terms * density
                sums += terms.sum(), np.abs(terms).sum()
            return sums[0] / mass, sums[1] / mass

        shape, room = np.array(self.values.shape), FINEST_QUADRATURE / self.values.size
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


def mass_weights(axis: Axis, cuts: Array) -> Array:
    """The (bins, cells) matrix from centre values to the integrals of their cosine series between the `cuts`."""
    reach = np.clip((np.asarray(cuts) - axis.low) / axis.length, 0, 1)[:, None]
    return fft.idct(2 * np.diff(axis.length * reach * np.sinc(reach * np.arange(axis.cells)), axis=0))


def _empty_cells(masses: Array, tail: float) -> float:
    """How many cells it takes to gather the mass `tail`, which grows exponentially within a cell."""
    gathered = np.abs(masses.cumsum())
    cell = int((gathered > tail).argmax())
    if cell == 0:
        return 0.0
    before = max(gathered[cell - 1], 1e-3 * tail)
    return cell + math.log(tail / before) / math.log(gathered[cell] / before)


def slabs(shape: Sequence[int]) -> list[slice]:
    """Slices of the first axis that together cover an array, each a small part of a large one."""
    step = max(min(SLAB, max(math.prod(shape) // 16, 2**15)) // math.prod(shape[1:]), 1)
    return [slice(at, at + step) for at in range(0, shape[0], step)]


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

"""The grid that follows the fluid: how wide its cells are, and where its box ends."""

import math
from dataclasses import dataclass

import numpy as np

from ...mesh.grid import Axis, Grid
from ...mesh.projection import line_sums
from ...models.arguments import Array
from .gauges import ERROR_PER_ROUGHNESS, GAUSSIAN_ROUGHNESS, Reading

AIM = 0.4  # of the local tolerance, for a new grid
SMOOTH_MARGIN = {1: 0.09, 2: 3.0, 3: 4.0}  # on that for a smooth flow, by dimension: cells are free on a line
POINT_MASS_MARGIN = 0.65  # on a line, where it is cheaper than the finer run that a near miss would bring
SHOCK_ALLOWANCE = 100.0  # on the default tolerance, once there is a shock
SHOCK_CELLS = {1: 128, 2: 14, 3: 4}  # per deviation, by dimension: what is then spent, unless the allowance needs more
AFFORDABLE_CELLS = {1: 3_000, 2: 70_000, 3: 400_000}  # a jump that the default tolerance needs more for is a shock
PRESSURELESS_CELLS = 4  # times as many, where there is no shock until trajectories cross
MARGIN_SHARPNESS = (0.2, 0.6)  # over which the smooth margin fades, since at a front it would be dear
JUMP_SHARPNESS = (0.6, 1.6)  # from a coarse but smooth density to a discontinuity

# The wanted width over the actual one, when smooth and at a jump. Below the first a segment is redone, and between the
# others the cells are kept.
BANDS = ((0.7, 0.5), (0.9, 0.7), (1.25, 1.5))
LEAST_FACTOR, MOST_FACTOR = 0.4, 2.0
WIDEST = 0.65  # cell, in deviations
RIM_CELLS, RIM = 3, 0.04  # empty cells beyond the support, and as a part of it
FREE_CELLS, FREE_RIM = 40, 0.4  # the most that a line gets besides, since they cost less than a new grid
SPARE = 1.25  # by which a box may be too long before it is cut


@dataclass(frozen=True)
class Resolution:
    """The cells for the local tolerance `tol`, in a run of `order` whose first march has `first_tol`."""

    tol: float
    first_tol: float
    order: int

    def _factors(self, reading: Reading, allowance: float = 1.0, margin: float = 1.0) -> Array:
        """By how much the cells may be wider. At a jump the error falls as h², and at a point mass as h.

        At so low an order the driver's ratio between marches would cost too much, so there its root is taken.
        """
        jump = np.interp(reading.sharpness, JUMP_SHARPNESS, (0, 1)) if self.order > 1 else 1.0
        order = self.order + jump * min(2 - self.order, 0)
        tol = (
            self.tol
            * (self.first_tol / self.tol) ** (jump / 2)
            * margin ** np.interp(reading.sharpness, MARGIN_SHARPNESS, (self.order > 1, 0))
        )
        tol *= POINT_MASS_MARGIN**jump if len(reading.error) == 1 else 1.0
        for_force = AIM * allowance * math.sqrt(self.tol * self.first_tol) / (reading.unseen + 1e-300)
        return np.minimum((AIM * allowance * tol / (reading.error + 1e-300)) ** (1 / order), for_force**0.4)

    def gaussian_widths(self, deviations: Array) -> Array:
        """The cells that a Gaussian with these deviations would get."""
        margin = SMOOTH_MARGIN[len(deviations)] if self.order > 1 else 1.0
        share = AIM * margin * self.tol / (GAUSSIAN_ROUGHNESS[self.order] * ERROR_PER_ROUGHNESS[self.order])
        return deviations * min(share ** (1 / self.order), WIDEST)

    def is_shocked(self, grid: Grid, reading: Reading, has_pressure: bool) -> bool:
        """Whether there is a discontinuity that the default tolerance cannot be afforded for."""
        needed = np.minimum(self._factors(reading), 1)
        affordable = AFFORDABLE_CELLS[len(needed)] * (1 if has_pressure else PRESSURELESS_CELLS)
        return bool((reading.is_sharp & (needed < 1)).any() and grid.size / needed.prod() > affordable)

    def widths(self, grid: Grid, reading: Reading, is_relaxed: bool) -> Array:
        widths = grid.widths * self._factors(reading, margin=SMOOTH_MARGIN[len(grid.shape)])
        if is_relaxed:
            growth = (self.tol / self.first_tol) ** np.interp(reading.sharpness, JUMP_SHARPNESS, (1 / 7, 1 / 3))
            modest = reading.scale / SHOCK_CELLS[len(widths)] * growth
            widths = np.minimum(np.maximum(widths, modest), grid.widths * self._factors(reading, SHOCK_ALLOWANCE))
        finest = 1e-11 * np.abs(grid.bounds).max(axis=1)  # beyond this the centres are lost in round-off
        return np.maximum(np.minimum(widths, WIDEST * reading.scale), finest)


def band(reading: Reading) -> Array:
    return np.array([np.interp(reading.sharpness, JUMP_SHARPNESS, ends) for ends in BANDS])


def next_widths(grid: Grid, reading: Reading, wanted: Array) -> Array:
    """The present widths if they will do. New ones go a little further, in the way that things are going."""
    ratio, (_, low, high) = wanted / grid.widths, band(reading)
    changed = np.clip(ratio * np.where(ratio < 1, 0.92, 1.03), LEAST_FACTOR, MOST_FACTOR)
    return grid.widths * np.where((low <= ratio) & (ratio <= high), 1, changed)


def free_cells(held: int, dim: int) -> int:
    """Cells to spread into, at each end of `held` ones."""
    return min(FREE_CELLS, round(FREE_RIM * held)) if dim == 1 else 0


def next_grid(grid: Grid, density: Array, widths: Array, tail: float, room: Array, pushed: Array) -> Grid:
    """A grid with these widths over all but `tail` of the mass, with `room` more cells at each of the (axes, 2) ends.

    The ends that are `pushed` have leaked, so there the room begins at the present face.
    """
    axes = []
    for i, (axis, width) in enumerate(zip(grid.axes, widths, strict=True)):
        masses = line_sums(density, i) * grid.cell_volume
        empty = np.array([(np.cumsum(side) > tail).argmax() for side in (masses, masses[::-1])]) * ~pushed[i]
        held, ratio = axis.cells - empty.sum(), width / axis.width
        added = np.ceil(room[i] + max(ratio, 1) * RIM_CELLS + RIM * held + free_cells(held, density.ndim)) - empty
        if abs(ratio - 1) > 1e-9:
            low, high = axis.low - added[0] * axis.width, axis.high + added[1] * axis.width
            cells = math.ceil((high - low) / width)
            axis = Axis(low, low + cells * float(width), cells)
        elif pushed[i].any() or (empty < room[i] / 2).any() or axis.cells > SPARE * (axis.cells + added.sum()):
            low, high = axis.low - added[0] * axis.width, axis.high + added[1] * axis.width
            axis = Axis(float(low), float(high), axis.cells + int(added.sum()))
        axes.append(axis)
    return Grid(axes)

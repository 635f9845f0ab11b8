"""The grid that follows the fluid: how wide its cells are, and where its box ends."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...mesh.grid import Axis, Grid
from ...mesh.survey import survey
from ...models.arguments import Array
from .gauges import ERROR_PER_ROUGHNESS, GAUSSIAN_ROUGHNESS, Reading

AIM = 0.4  # of the local tolerance, for a new grid
SMOOTH_MARGIN = {1: 0.09, 2: 3.0, 3: 4.0}  # on that for a smooth flow, by dimension: cells are free on a line
POINT_MASS_MARGIN = 0.65  # on a line, where it is cheaper than the finer run that a near miss would bring
SHOCK_ALLOWANCE = 100.0  # on the default tolerance, once there is a shock
SHOCK_CELLS = {1: 128, 2: 14, 3: 4}  # per deviation, by dimension: what is then spent, unless the allowance needs more
AFFORDABLE_CELLS = {1: 3_000, 2: 70_000, 3: 400_000}  # a jump that the default tolerance needs more for is a shock
PRESSURELESS_CELLS = 4  # times as many, where there is no shock until trajectories cross
FORMED_SHOCK_CELLS = 0.25  # times as many beyond a line, once a full jump sets the cells: its error will grow
MARGIN_SHARPNESS = (0.2, 0.6)  # over which the smooth margin fades, since at a front it would be dear
JUMP_SHARPNESS = (0.6, 1.6)  # from a coarse but smooth density to a discontinuity

# The wanted width over the actual one, when smooth and at a jump, at which a segment is redone or the cells are kept.
REDONE_BELOW, KEPT_FROM, KEPT_UP_TO = (0.7, 0.5), (0.9, 0.7), (1.25, 1.5)
LEAST_FACTOR, MOST_FACTOR = 0.4, 2.0
WIDEST = 0.65  # cell, in deviations
RIM_CELLS, RIM = 3, 0.04  # empty cells beyond the support, and as a part of it
FREE_CELLS, FREE_RIM = 40, 0.4  # the most that a line gets besides, since they cost less than a new grid
SPARE = 1.25  # by which a box may be too long before it is cut
ENDS = (0, 1)  # of an axis: low and high


def _ramp(sharpness: float, ends: tuple[float, float], first: float, last: float) -> float:
    """From `first` to `last`, as the sharpness goes between its `ends`."""
    if sharpness <= ends[0]:
        return first
    return first + (last - first) * min((sharpness - ends[0]) / (ends[1] - ends[0]), 1.0)


def smoothness(sharpness: float) -> float:
    return _ramp(sharpness, MARGIN_SHARPNESS, 1.0, 0.0)


@dataclass(frozen=True)
class Resolution:
    """The cells for the local tolerance `tol`, in a run of `order` whose first march has `first_tol`."""

    tol: float
    first_tol: float
    order: int
    dim: int

    def _factor(self, reading: Reading, allowance: float = 1.0, margin: float = 1.0) -> float:
        """By how much the cells may be wider. At a jump the error falls as h², and at a point mass as h.

        At so low an order the driver's ratio between marches would cost too much, so there its root is taken.
        """
        jump = _ramp(reading.sharpness, JUMP_SHARPNESS, 0.0, 1.0) if self.order > 1 else 1.0
        order = self.order + jump * min(2 - self.order, 0)
        tol = self.tol * (self.first_tol / self.tol) ** (jump / 2)
        tol *= margin ** smoothness(reading.sharpness) if self.order > 1 else 1.0
        tol *= POINT_MASS_MARGIN**jump if self.dim == 1 else 1.0
        for_force = AIM * allowance * math.sqrt(self.tol * self.first_tol) / (reading.unseen + 1e-300)
        return min((AIM * allowance * tol / (reading.error + 1e-300)) ** (1 / order), for_force**0.4)

    def gaussian_width(self, deviation: float) -> float:
        """The cells that a Gaussian with this deviation would get."""
        margin = SMOOTH_MARGIN[self.dim] if self.order > 1 else 1.0
        share = AIM * margin * self.tol / (GAUSSIAN_ROUGHNESS[self.order] * ERROR_PER_ROUGHNESS[self.order])
        return deviation * min(share ** (1 / self.order), WIDEST)

    def is_shocked(self, grid: Grid, readings: Sequence[Reading], has_pressure: bool) -> bool:
        """Whether there is a discontinuity that the default tolerance cannot be afforded for."""
        needed = [min(self._factor(reading), 1) for reading in readings]
        affordable: float = AFFORDABLE_CELLS[self.dim] * (1 if has_pressure else PRESSURELESS_CELLS)
        if has_pressure and self.dim > 1:
            sharpness = max(reading.sharpness * (reading.error > reading.unseen) for reading in readings)
            affordable *= _ramp(sharpness, JUMP_SHARPNESS, 1.0, FORMED_SHOCK_CELLS)
        is_jump = any(reading.is_sharp and factor < 1 for reading, factor in zip(readings, needed, strict=True))
        return is_jump and grid.size > affordable * math.prod(needed)

    def width(self, axis: Axis, reading: Reading, is_relaxed: bool) -> float:
        width = axis.width * self._factor(reading, margin=SMOOTH_MARGIN[self.dim])
        if is_relaxed:
            growth = (self.tol / self.first_tol) ** _ramp(reading.sharpness, JUMP_SHARPNESS, 1 / 7, 1 / 3)
            modest = reading.scale / SHOCK_CELLS[self.dim] * growth
            width = min(max(width, modest), axis.width * self._factor(reading, SHOCK_ALLOWANCE))
        finest = 1e-11 * max(abs(axis.low), abs(axis.high))  # beyond this the centres are lost in round-off
        return max(min(width, WIDEST * reading.scale), finest)


class Need(NamedTuple):
    """The cells that an axis has, and those that it wants."""

    width: float
    wanted: float
    sharpness: float

    def _is_below(self, band: tuple[float, float]) -> bool:
        return self.wanted < self.width * _ramp(self.sharpness, JUMP_SHARPNESS, *band)

    @property
    def is_coarse(self) -> bool:
        return self._is_below(KEPT_FROM)

    @property
    def is_far_too_coarse(self) -> bool:
        return self._is_below(REDONE_BELOW)

    def next_width(self) -> float:
        """The present width if it will do. A new one goes a little further, in the way that things are going."""
        if self._is_below(KEPT_UP_TO) and not self.is_coarse:
            return self.width
        ratio = self.wanted / self.width
        return self.width * min(max(ratio * (0.92 if ratio < 1 else 1.03), LEAST_FACTOR), MOST_FACTOR)

    def change_since(self, before: "Need") -> float:
        """Of the wanted width, over the change that new cells are made for."""
        return abs(math.log(self.wanted / before.wanted) / math.log(_ramp(self.sharpness, JUMP_SHARPNESS, *KEPT_FROM)))


def free_cells(held: int, dim: int) -> int:
    """Cells to spread into, at each end of `held` ones."""
    return min(FREE_CELLS, round(FREE_RIM * held)) if dim == 1 else 0


def covering(bounds: Sequence[Sequence[float]], widths: Sequence[float]) -> Grid:
    """Cells that divide `bounds`, where a uniform start has its jumps, and a rim of empty ones."""
    axes = [Axis.covering(low, high, width) for (low, high), width in zip(bounds, widths, strict=True)]
    rim = RIM_CELLS + free_cells(axes[0].cells, len(axes))
    return Grid([Axis(a.low - rim * a.width, a.high + rim * a.width, a.cells + 2 * rim) for a in axes])


def next_grid(grid: Grid, density: Array, widths: Sequence[float], tail: float, room: Array, pushed: Array) -> Grid:
    """A grid with these widths over all but `tail` of the mass, with `room` more cells at each of the (axes, 2) ends.

    The ends that are `pushed` have leaked, so there the room begins at the present face.
    """
    axes, level = [], tail / grid.cell_volume
    for i, (axis, width, rooms, pushes) in enumerate(
        zip(grid.axes, widths, room.tolist(), pushed.tolist(), strict=True)
    ):
        sums = survey(density, i).profile
        empty = [0 if pushes[end] else int(sums[:: 1 - 2 * end].cumsum().searchsorted(level, "right")) for end in ENDS]
        held, ratio = axis.cells - sum(empty), width / axis.width
        rim = max(ratio, 1) * RIM_CELLS + RIM * held + free_cells(held, density.ndim)
        added = [math.ceil(rooms[end] + rim) - empty[end] for end in ENDS]
        low, high = axis.low - added[0] * axis.width, axis.high + added[1] * axis.width
        is_tight = any(pushes[end] or empty[end] < rooms[end] / 2 for end in ENDS)
        if abs(ratio - 1) > 1e-9:
            cells = math.ceil((high - low) / width)
            axis = Axis(low, low + cells * width, cells)
        elif is_tight or axis.cells > SPARE * (axis.cells + sum(added)):
            axis = Axis(low, high, axis.cells + sum(added))
        axes.append(axis)
    return grid if tuple(axes) == grid.axes else Grid(axes)

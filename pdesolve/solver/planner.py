"""The grid that follows the solution: one for the next segment, and a better one after each failure."""

import math

import numpy as np
from scipy.special import ndtri

from ..mesh.grid import Axis, Grid
from ..models.arguments import Array
from .forecast import OUTWARD, Forecast

# Each of these trades cells that turn out not to be needed against segments that have to be run again.
WIDTH_MARGIN = 0.96  # on the widest cell that would do
SLACK = 1.12  # by which an axis may have too many cells before it is replaced
MOST_COARSENING = 2.5
FACE_PLACES = 64  # at least, within a cell, where a face may stand
GROSS_PUSH, GROSS_REFINEMENT = 0.3, 0.65  # of the box, and of the cell
FOLLOW_BEYOND = 0.15  # the travel of the mean in a segment, as a part of the box, at which the box goes along


class Planner:
    def __init__(self, forecast: Forecast, current: Grid | None, dim: int) -> None:
        self.forecast, self.current, self.dim = forecast, current, dim
        self.extra = np.zeros_like(forecast.bounds[0])  # outward, beyond the forecast
        self.widest = np.full(len(self.extra), np.inf)
        self.longest = forecast.longest_span()
        self.failures = 0

    def propose(self, span: float, resolution: Array) -> tuple[Grid, bool]:
        """A grid with `resolution` cells per deviation of the finest feature, and whether it should follow the mean."""
        ahead = self.forecast
        travel, bounds = ahead.until(span, ahead.travel), ahead.until(span, ahead.bounds)
        follow = bool((np.ptp(travel, axis=0) > FOLLOW_BEYOND * np.diff(hull(bounds))[:, 0]).any())
        self.wanted = hull(bounds if follow else bounds + travel[..., None]) + OUTWARD * self.extra
        widths = np.minimum(WIDTH_MARGIN * ahead.until(span, ahead.details).min(axis=0) / resolution, self.widest)
        if not (np.isfinite(self.wanted).all() and (widths > 1e-13 * np.abs(self.wanted).max(axis=1)).all()):
            raise FloatingPointError("the cells would be lost in round-off")
        old: list[Axis | None] = [*self.current.axes] if self.current else [None] * len(widths)
        axes = [_axis(*row) for row in zip(*self.wanted.T.tolist(), widths, old, strict=True)]
        return Grid(axes[: self.dim], axes[self.dim :]), follow

    def correct(self, grid: Grid, pushes: Array, widths: Array) -> bool:
        """After a failure on `grid`, move its faces outward by `pushes` and make its cells no wider than `widths`.

        A gross failure says more about the segment's length or step than about the grid, so it is only reported,
        and the grid changes by a limited amount.
        """
        self.failures += 1
        reach, finest = GROSS_PUSH * np.diff(grid.bounds), GROSS_REFINEMENT * grid.widths
        further = np.minimum(1.4**self.failures * pushes, reach) + grid.widths[:, None] / 2
        self.extra += np.where(pushes > 0, further + OUTWARD * (grid.bounds - self.wanted), 0)
        finer = np.maximum(widths * WIDTH_MARGIN ** (2 * self.failures - 1), finest)
        self.widest = np.where(widths < grid.widths, np.minimum(self.widest, finer), self.widest)
        return bool((pushes > reach).any() or (widths < finest).any())


def hull(boxes: Array | list[Array]) -> Array:
    return np.column_stack([np.min(boxes, axis=0)[:, 0], np.max(boxes, axis=0)[:, 1]])


def _axis(low: float, high: float, width: float, old: Axis | None) -> Axis:
    """An axis that covers the interval, and is `old` if that will do."""
    if old is not None:
        width = min(width, MOST_COARSENING * old.width)
        covers = old.low <= low + 0.25 * old.width and high - 0.25 * old.width <= old.high
        if covers and old.width <= width / WIDTH_MARGIN**0.5 and old.cells <= SLACK * (high - low) / width + 1:
            return old
    # Round-off differs with the back end, and must not show in the grid.
    unit = 2.0 ** math.floor(math.log2(min(width, high - low) / FACE_PLACES))
    return Axis.covering(math.floor(low / unit) * unit, math.ceil(high / unit) * unit, width)


def pushes(grid: Grid, mean: Array, leaks: Array, allowed: float) -> Array:
    """How far outward each face should be to leak the mass `allowed`, were the tail Gaussian. It may be negative."""
    reach = np.maximum(OUTWARD * (grid.bounds - mean[:, None]), 0.2 * np.diff(grid.bounds))
    return reach * (ndtri(allowed) / ndtri(np.clip(np.abs(leaks), 1e-300, 0.05)) - 1)

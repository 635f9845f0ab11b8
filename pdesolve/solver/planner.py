"""The grid that follows the solution: what the next segment will need, from what the last one did."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ..mesh.grid import Axis, Grid
from ..mesh.table import Table
from ..models.arguments import Array

OUTWARD = np.array([-1.0, 1.0])  # of the low and the high face

# Each of these trades cells that turn out not to be needed against segments that have to be run again.
GROWTH_MARGIN = 1.3  # on the speed of a face of the support
WIDTH_MARGIN = 0.96  # on the widest cell that would do
SLACK = 1.12  # by which an axis may be too long, or too fine, before it is replaced
MOST_COARSENING = 1.6
FOLLOW_BEYOND = 0.15  # the travel of the mean in a segment, as a part of the box, at which the box goes along
MOST_CHANGE = {2: 1.0, 4: 0.5, 6: 0.35}  # by axes: the relative change of an axis's needs within a segment


@dataclass
class Forecast:
    """The solution's extent and its finest feature on each axis, and how fast they change."""

    bounds: Array  # (axes, 2)
    growth: Array  # (axes, 2): the outward speed of each bound, seen from the mean
    drift: Array  # the velocity of the mean
    detail: Array  # the deviation of a Gaussian that is as hard to resolve
    sharpening: Array  # the rate at which log(detail) falls

    @property
    def lengths(self) -> Array:
        return self.bounds[:, 1] - self.bounds[:, 0]

    def longest_span(self) -> float:
        """Beyond this, one grid for the whole segment would be wasteful."""
        rate = max((np.maximum(self.growth, 0).sum(axis=1) / self.lengths).max(), self.sharpening.max(), 1e-300)
        return MOST_CHANGE[len(self.drift)] / rate


class Planner:
    """Proposes a grid for one segment, and a better one after each failure."""

    def __init__(self, forecast: Forecast, current: Grid | None) -> None:
        self.forecast, self.current = forecast, current
        self.extra = np.zeros_like(forecast.bounds)  # outward, beyond the forecast
        self.widest = np.full(len(forecast.drift), np.inf)
        self.failures = 0
        self.must_follow = False

    def propose(self, span: float, resolution: Array) -> tuple[Grid, bool]:
        """A grid with `resolution` cells per deviation of the finest feature, and whether it should follow the mean."""
        ahead = self.forecast
        follow = self.must_follow or bool((np.abs(ahead.drift) * span > FOLLOW_BEYOND * ahead.lengths).any())
        speed = ahead.growth if follow else ahead.growth + OUTWARD * ahead.drift[:, None]
        bounds = ahead.bounds + OUTWARD * (GROWTH_MARGIN * span * np.maximum(speed, 0) + self.extra)
        widths = WIDTH_MARGIN * ahead.detail * np.exp(-np.clip(ahead.sharpening * span, 0, 1)) / resolution
        widths = np.minimum(widths, self.widest)
        old: list[Axis | None] = [*self.current.axes] if self.current else [None] * len(widths)
        axes = [_axis(*ends, width, axis) for ends, width, axis in zip(bounds.tolist(), widths, old, strict=True)]
        self.wanted = bounds
        return Grid(axes[: len(axes) // 2], axes[len(axes) // 2 :]), follow

    def correct(self, grid: Grid, pushes: Array, widths: Array) -> None:
        """After a failure on `grid`: move its faces outward by `pushes`, and make its cells no wider than `widths`."""
        self.failures += 1
        pushes = np.minimum(1.4**self.failures * pushes, 0.6 * np.diff(grid.bounds)) + 0.5 * grid.widths[:, None] * (
            pushes > 0
        )
        self.extra += np.where(pushes > 0, pushes + OUTWARD * (grid.bounds - self.wanted), 0)
        finer = np.maximum(widths * WIDTH_MARGIN ** (2 * self.failures - 1), grid.widths / 3)
        self.widest = np.where(widths < grid.widths, np.minimum(self.widest, finer), self.widest)


def _axis(low: float, high: float, width: float, old: Axis | None) -> Axis:
    """An axis that covers the interval, and is `old` if that will do."""
    if old is not None:
        width = min(width, MOST_COARSENING * old.width)
        covers = old.low <= low + 0.25 * old.width and high - 0.25 * old.width <= old.high
        if covers and old.width <= width / WIDTH_MARGIN**0.5 and old.cells <= SLACK * (high - low) / width + 1:
            return old
    return Axis.covering(low, high, width)


def pushes(grid: Grid, mean: Array, leaks: Array, allowed: float) -> Array:
    """How far outward each face should be to leak the mass `allowed`, were the tail Gaussian. It may be negative."""
    reach = np.maximum(OUTWARD * (grid.bounds - mean[:, None]), 0.2 * np.diff(grid.bounds))
    return reach * (ndtri(allowed) / ndtri(np.clip(np.abs(leaks), 1e-300, 0.05)) - 1)


def observe(before: Table, after: Table, span: float, leaks: Array, allowed: float, details: Array) -> Forecast:
    """The forecast after a segment, through which the finest features went as `details[step, axis]`."""
    bounds, drift = after.support(allowed / 3), (after.mean - before.mean) / span
    growth = OUTWARD * ((bounds - before.support(allowed / 3)) / span - drift[:, None])
    # A face that leaks has emptied the cells next to it, so there the support is no guide.
    needed = after.grid.bounds + OUTWARD * pushes(after.grid, after.mean, leaks, allowed)
    leaking = (np.abs(leaks) > allowed / 30) & (OUTWARD * (needed - bounds) > 0)
    middle = len(details) // 2 - 1 + len(details) % 2
    sharpening = np.log(details[middle] / details[-1]) / (span * (1 - middle / (len(details) - 1)))
    return Forecast(np.where(leaking, needed, bounds), growth, drift, details[-2:].min(axis=0), sharpening)

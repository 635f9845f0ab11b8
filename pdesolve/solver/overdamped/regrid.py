"""The next grid, from what the last one showed."""

import numpy as np
from numpy.typing import NDArray

from ...mesh.grid import Grid, covering_axes
from ...mesh.table import Table
from ...models.arguments import Array
from ...schemes.roughness import cells_per_deviation
from ..forecast import OUTWARD
from ..planner import hull
from .gauges import STANDING_ERROR, Reading
from .ledger import Verdict

# Each of these trades cells that turn out not to be needed against changes of grid. They are by dimension.
MARGIN = {1: 0.4, 2: 0.14, 3: 0.09}  # of the mass's extent, ahead of the face that advances fastest
HEADROOM = {1: 0.75, 2: 0.87, 3: 0.92}  # on the cells of an axis that has proved too coarse
AIM = 0.4  # the part of the allowed error that cells are chosen for
MOST_REFINEMENT, MOST_COARSENING = 0.5, 1.6
RETREAT, FORGETTING = 0.8, 1.01  # the limit on cells after a width failed at once, and its growth in each step
KINKED_ABOVE = 1.5  # the standing error over the part of it that roughness shows, where the potential is the cause
WASTEFUL = 1.3  # the coarsening that is worth a new grid


def coarsening(reading: Reading, excess: Array, order: int) -> Array:
    """By axis, the factor on the cells' width that takes an error of `excess` times the allowed one to the aim."""
    degree, level = order + order % 2, np.clip(reading.standing / STANDING_ERROR, 1e-15, 0.03)
    wanted = np.minimum(level * AIM / np.maximum(excess, 1e-15), 0.1)
    now, then = cells_per_deviation(np.array([level, wanted]), degree)
    factor = (now / then) ** (degree / order)
    factor = np.clip(np.where(factor > 1, factor**0.9, factor), MOST_REFINEMENT, MOST_COARSENING)
    is_kinked = (excess > 1) & (reading.standing > KINKED_ABOVE * reading.smooth)  # its error falls only as h²
    return np.where(is_kinked, np.minimum(factor, np.maximum(excess**-0.5, MOST_REFINEMENT**2)), factor)


def extent(grid: Grid, density: Array, least: Array) -> Array:
    """(axes, 2) bounds of the slices that hold more than the mass `least`, by axis."""
    bounds = grid.bounds
    for a, (axis, masses) in enumerate(zip(grid.axes, Table(grid, density).profiles, strict=True)):
        held = np.flatnonzero(masses >= min(least[a], 1e-3 * masses.max()))
        bounds[a] = axis.low + axis.width * held[0], axis.low + axis.width * (held[-1] + 1)
    return bounds


def next_grid(grid: Grid, was: Array, now: Array, verdict: Verdict, factors: Array, is_retry: bool) -> Grid:
    """A grid for mass whose extent went from `was` to `now`, after a step that got the `verdict`."""
    d, lengths, pressed, rough = len(now), np.diff(now), verdict.pressed, verdict.excess > 1
    advance = np.maximum(OUTWARD * (now - was), 0) / lengths
    ahead = np.where(pressed, 1.0, advance / max(advance.max(), MARGIN[d] / 2))
    spare = np.minimum(OUTWARD * (grid.bounds - now) / (MARGIN[d] * lengths), 0.7)
    ahead = np.maximum(ahead, spare * (OUTWARD * (now - was) >= 0))  # a face is not drawn in on mass that stands
    bounds = np.where(pressed, grid.bounds, now) + OUTWARD * (MARGIN[d] * ahead * lengths + grid.widths[:, None] / 2)
    if is_retry and pressed.any():  # where a ridge leaves through a corner, two faces would take turns
        bounds = hull([bounds, grid.bounds])
    return covering(bounds, grid.widths * np.where(rough, np.minimum(factors, 1) * HEADROOM[d], factors))


def widened(grid: Grid, faces: NDArray) -> Grid:
    """The grid with its `faces` moved out by whole cells."""
    added = np.ceil(faces * MARGIN[len(faces)] * np.array(grid.shape)[:, None])
    return covering(grid.bounds + OUTWARD * added * grid.widths[:, None], grid.widths)


def covering(bounds: Array, widths: Array) -> Grid:
    return Grid(covering_axes(bounds, widths))

"""From the segment just taken to the forecast for the next one."""

import numpy as np

from ...mesh.phase import HeldTable
from ...mesh.table import Table
from ...models.arguments import Array
from ...models.laws import conditional_deviations
from ...schemes.extrapolation import Segment
from ...schemes.passes import passes_on
from ...schemes.roughness import cells_per_deviation, coarser_differences
from ..forecast import OUTWARD, Forecast, from_flow, from_trend, linear_flow
from ..planner import pushes
from .inspection import Findings

MOST_STEPS = 8  # in a segment's coarsest run: more would blunt the extrapolation, fewer add overhead
TAIL = 0.3  # of what a face may leak: the mass that may lie beyond it
COARSER = 1.4, 2.2  # the cells that are tried, over the present ones
SPARE_BOX, LEAST_SPARE_BOX, CHEAP_CELLS = 0.15, 0.08, 10_000  # empty cells against segments that are run again


def foresee(
    last: Forecast,
    start: Table,
    result: HeldTable,
    segment: Segment,
    found: Findings,
    details: Array,
    roughest: Array,
    leak: float,
    dt: float,
) -> Forecast:
    """Under a linear force the covariance says what is to come. Otherwise the segment's trends go on.

    `details` are the finest features by step of the segment. By axis, the density may be as rough as `roughest`, and
    a face may lose the mass `leak`.
    """
    grid, span, leaks, model = result.grid, segment.span, segment.scout.leaks, segment.scheme.model
    support = result.support(TAIL * leak)
    # A face that leaks has emptied the cells next to it, so there the support is no guide.
    needed = grid.bounds + OUTWARD * pushes(grid, result.mean, leaks, leak)
    bounds = np.where((np.abs(leaks) > leak / 30) & (OUTWARD * (needed - support) > 0), needed, support)
    hidden = _hidden_detail(result, segment.scheme.order + 1, roughest * ~found.kinked)
    if found.force:
        shape = np.maximum(details[-1], hidden) / conditional_deviations(result.cov)
        if last.shape is not None:  # the least resolved moment tells the most: the rest is noise
            foreseen = last.until(span, last.details).min(axis=0)
            shape = np.maximum(shape, last.shape * details.min(axis=0) / foreseen)
        flow = linear_flow(model, found.force, result.mean, result.cov, dt, MOST_STEPS)
        return from_flow(flow, dt, result.mean, result.cov, bounds, np.minimum(shape, 1.1), TAIL * leak)
    drift, middle = (result.mean - start.mean) / span, (len(details) - 1) // 2
    growth = OUTWARD * ((support - start.support(TAIL * leak)) / span - drift[:, None])
    rate = ~found.kinked * np.log(details[middle] / details[-1]) / (span * (1 - middle / (len(details) - 1)))
    # Mass that swings comes back, so the box shrinks only slowly, and least where cells are cheapest.
    spare = np.diff(bounds) * max(SPARE_BOX / (1 + grid.size / CHEAP_CELLS), LEAST_SPARE_BOX / len(grid.position) ** 2)
    bounds = bounds + OUTWARD * np.clip(OUTWARD * (grid.bounds - bounds), 0, spare)
    return from_trend(dt, MOST_STEPS, bounds, growth, drift, np.maximum(details[-2:].min(axis=0), hidden), rate)


def _hidden_detail(table: HeldTable, degree: int, roughest: Array) -> Array:
    """The finest features, as wider cells would show them on the axes where those will do, and elsewhere 0.

    On cells that are far too fine the roughness is all noise, and says only that they could be a little wider.
    """
    detail = np.zeros(len(roughest))
    for factor in COARSER if table.grid.size > CHEAP_CELLS else ():
        level = passes_on(table).roughness(coarser_differences(degree, factor))
        if not (level < 2 * roughest).any():
            break
        detail = np.where(level < 2 * roughest, factor * table.grid.widths * cells_per_deviation(level, degree), detail)
    return detail

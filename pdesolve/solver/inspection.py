"""What the coarsest run of a segment shows: how rough the density got, and what the potential is like under it."""

import math
from typing import NamedTuple

import numpy as np

from ..errors import InfeasibleError
from ..mesh.table import Table
from ..models.arguments import Array
from ..models.laws import tensor_rule
from ..schemes.extrapolation import Segment
from .forecast import LinearForce, fit_force

LINEAR_BELOW = 0.01  # the share of the force's variance that a linear fit may miss, for it to forecast


class Findings(NamedTuple):
    roughness: Array  # by step and axis, with what the grid misses of the potential
    kinked: Array  # by axis: whether mass lies on a kink
    force: LinearForce | None  # if the force is nearly linear


def inspect(segment: Segment, start: Table, budget: float) -> Findings:
    scheme, grid, model = segment.scheme, segment.grid, segment.scheme.model
    d, roughness = scheme.d, np.array(segment.scout.roughness)
    if not np.isfinite(roughness).all():
        raise FloatingPointError("the density is not finite")
    slopes, lines = scheme.slopes_at(segment.scout.travel), grid.centres[:d]
    points = tensor_rule(lines, lines)[0]
    masses = np.abs(segment.values.reshape(len(points), -1).sum(axis=1)) * grid.cell_volume
    if masses @ slopes.undefined > max(budget, 30 * roughness[-1].sum()):
        raise InfeasibleError(model.potential.not_finite(points[np.argmax(masses * slopes.undefined)]))

    # Missing an energy ΔU changes the density by the factor ΔU over the velocities' variance.
    missed = slopes.defect * masses / max(np.diag(start.cov)[d:].min(), model.relaxation(segment.span)[2] ** 2)
    roughness[:, :d] += missed.sum(axis=1)
    kinked = np.append((missed * slopes.kinked).sum(axis=1) > 1e-3 * budget, [False] * d)
    force, misfit = fit_force(points, masses + 1e-6 * masses.max() + 1e-300, slopes.gradient.T)
    return Findings(roughness, kinked, force if misfit < LINEAR_BELOW else None)


def moment_change(before: Table, after: Table) -> float:
    """How far the mean and the covariance have moved, in the units of the later law."""
    unit = np.sqrt(np.abs(np.diag(after.cov)))
    cov, shift = after.cov / np.outer(unit, unit), (after.mean - before.mean) / unit
    stretch = np.linalg.solve(cov, cov - before.cov / np.outer(unit, unit))
    return math.sqrt(abs(shift @ np.linalg.solve(cov, shift) + np.trace(stretch @ stretch) / 2))

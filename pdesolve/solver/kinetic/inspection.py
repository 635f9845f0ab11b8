"""What the coarsest run of a segment shows: how rough the density got, and what the potential is like under it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import InfeasibleError
from ...mesh.table import Table
from ...models.arguments import Array
from ...models.laws import tensor_rule
from ...schemes.extrapolation import Segment
from ...schemes.forces import slopes
from ..forecast import LinearForce, fit_force

LINEAR_BELOW = 0.01  # the share of the force's variance that a linear fit may miss, for it to forecast
OFF_GRID = 0.309  # cells by which the potential is probed aside, since a kink on a face or a centre would hide
MOST_KINKED = 0.15  # of the cells; with more the potential is not kinked, only unresolved


class Findings(NamedTuple):
    roughness: Array  # by step and axis, with what the grid misses of the potential
    kinked: NDArray[np.bool_]  # by axis: whether mass lies on a kink
    force: LinearForce | None  # if the force is nearly linear
    frequency: float  # of the stiffest oscillation in which mass takes part
    speeds: Array  # the root mean square of L v


def inspect(segment: Segment, start: Table, budget: float) -> Findings:
    grid, model, d = segment.grid, segment.scheme.model, segment.scheme.d
    roughness, shape = np.array(segment.scout.roughness), grid.shape[:d]
    if not np.isfinite(roughness).all():
        raise FloatingPointError("the density is not finite")
    probe = grid.moved(OFF_GRID * grid.widths)
    found, lines = slopes(model.potential, probe.position), probe.centres[:d]
    points = tensor_rule(lines, lines)[0]
    masses = np.abs(segment.values.reshape(len(points), -1).sum(axis=1)) * grid.cell_volume
    noise = max(budget, 30 * roughness[-1].sum())
    if masses @ found.undefined > noise:
        raise InfeasibleError(model.potential.not_finite(points[np.argmax(masses * found.undefined)]))

    # Missing an energy ΔU changes the density by the factor ΔU over the velocities' variance.
    missed = found.defect * masses / max(np.diag(start.cov)[d:].min(), model.relaxation(segment.span)[2] ** 2)
    kinks = found.kinked & (found.kinked.mean(axis=1, keepdims=True) < MOST_KINKED)
    kinked = np.append((masses * kinks).sum(axis=1) > budget, [False] * d)
    roughness[:, :d] += (missed * ~kinks).sum(axis=1)

    L = model.preconditioner(start.mean[:d], start.cov[:d, :d])
    curvatures = [np.gradient(g.reshape(shape), axis=i).ravel() / grid.widths[i] for i, g in enumerate(found.gradient)]
    stiffness = (L**2).sum(axis=1) @ np.abs(curvatures)
    order = np.argsort(-stiffness)
    frequency = math.sqrt(stiffness[order[np.argmax(masses[order].cumsum() > budget)]])
    speeds = np.sqrt(np.abs(np.diag(L @ start.cov[d:, d:] @ L.T)) + (L @ start.mean[d:]) ** 2)
    force, misfit = fit_force(points, masses + 1e-6 * masses.max() + 1e-300, found.gradient.T)
    return Findings(roughness, kinked, force if misfit < LINEAR_BELOW else None, frequency, speeds)


def moment_change(before: Table, after: Table) -> float:
    """How far the mean and the covariance have moved, in the units of the later law."""
    unit = np.sqrt(np.abs(np.diag(after.cov)))
    cov, shift = after.cov / np.outer(unit, unit), (after.mean - before.mean) / unit
    stretch = np.linalg.solve(cov, cov - before.cov / np.outer(unit, unit))
    return math.sqrt(abs(shift @ np.linalg.solve(cov, shift) + np.trace(stretch @ stretch) / 2))

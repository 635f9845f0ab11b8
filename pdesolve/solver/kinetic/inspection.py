"""What the coarsest run of a segment shows: how rough the density got, and what the potential is like under it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import InfeasibleError
from ...mesh.phase import HeldTable
from ...mesh.table import Table
from ...models.arguments import Array
from ...models.laws import tensor_rule
from ...schemes.extrapolation import Segment
from ...schemes.forces import interpolated_slopes, slopes
from ..forecast import LinearForce, fit_force

LINEAR_BELOW = 0.01  # the share of the force's variance that a linear fit may miss, for it to forecast
OFF_GRID = 0.309  # cells by which the potential is probed aside, since a kink on a face or a centre would hide
KINK_ERROR = 0.25  # L1, per unit of (mass in the cell) × h × (jump of the slope) / Var v, as measured on |x|
KINK_CELLS_PER_STEP = 1.3  # at the speed of the mass on a kink, so that its error does not add up from step to step
STIFF_PHASE = 1.2  # radians of the stiffest oscillation in a step; at 2 the splitting is unstable
ALIASING = 0.4  # the energy that is missed, per unit of h × (error of the interpolated slope)
MOST_KINKED = 0.15  # of the cells; with more the potential is not kinked, only unresolved


class Findings(NamedTuple):
    roughness: Array  # by step and axis
    missed: Array  # by axis with no kink: the L1 error from features of the potential that are finer than the cells
    kinked: NDArray[np.bool_]  # by axis: whether mass lies on a kink
    kink_error: Array  # by axis: the L1 error that kinks leave, which falls as h²
    force: LinearForce | None  # if the force is nearly linear
    curved: bool  # whether it is not exactly so
    longest_step: float  # that the force allows


def inspect(segment: Segment, start: HeldTable, budget: float) -> Findings:
    grid, model, d = segment.grid, segment.scheme.model, segment.scheme.d
    roughness, shape = segment.scout.roughness, grid.shape[:d]
    if not np.isfinite(roughness).all():
        raise FloatingPointError("the density is not finite")
    probe = grid.moved(OFF_GRID * grid.widths)
    found, lines = slopes(model.potential, probe.position), probe.centres[:d]
    points = tensor_rule(lines, lines)[0]
    masses = np.abs(segment.table.sums[:, 0]) * grid.cell_volume
    noise = max(budget, 30 * roughness[-1].sum())
    if masses @ found.undefined > noise:
        raise InfeasibleError(model.potential.not_finite(points[np.argmax(masses * found.undefined)]))

    # Missing an energy ΔU changes the density by the factor ΔU over the velocities' variance.
    variance = max(np.diag(start.cov)[d:].min(), model.relaxation(segment.span)[2] ** 2)
    kinks = found.kinked & (found.kinked.mean(axis=1, keepdims=True) < MOST_KINKED)
    before = np.abs(start.sums[:, 0]) * grid.cell_volume
    unseen = np.abs(interpolated_slopes(model.potential, probe.position, OFF_GRID) - found.gradient)
    missed = np.append(ALIASING * grid.widths[:d] * (unseen @ np.maximum(before, masses)) / variance, np.zeros(d))

    L = model.preconditioner(start.mean[:d], start.cov[:d, :d])
    bends = np.abs([np.gradient(g.reshape(shape), axis=i).ravel() for i, g in enumerate(found.gradient)])
    stiffness = (L**2).sum(axis=1) / grid.widths[:d] @ (bends * ~_beside(kinks, shape))
    order = np.argsort(-stiffness)
    longest_step = STIFF_PHASE / (math.sqrt(stiffness[order[np.argmax(masses[order].cumsum() > budget)]]) or 1e-300)

    kinked, kink_error = np.zeros(2 * d, bool), np.zeros(2 * d)
    for table in (start, segment.table) if kinks.any() else ():
        for i, cells in enumerate(kinks):
            held, h = np.abs(table.sums[cells, 0]) * grid.cell_volume, grid.widths[i]
            energies = np.maximum(KINK_ERROR * 2 * h * bends[i, cells], 2 * found.defect[i, cells])
            kink_error[i] = max(kink_error[i], held @ energies / variance)
            if held.sum() > budget:
                velocities = tensor_rule(grid.centres[d:], grid.centres[d:])[0] @ L[i]
                speed = math.sqrt(
                    abs(table.over_positions(1.0 * cells) @ velocities**2) * grid.cell_volume / held.sum()
                )
                kinked[i], longest_step = True, min(longest_step, KINK_CELLS_PER_STEP * h / speed)

    force, misfit = fit_force(points, masses + 1e-6 * masses.max() + 1e-300, found.gradient.T)
    return Findings(
        roughness,
        missed * ~kinked,
        kinked,
        kink_error,
        force if misfit < LINEAR_BELOW else None,
        misfit > 1e-12,
        longest_step,
    )


def _beside(marked: NDArray[np.bool_], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """By axis, the marked cells and those next to them along it."""
    if not marked.any():
        return marked
    rolled = [[np.roll(cells.reshape(shape), by, i).ravel() for by in (-1, 0, 1)] for i, cells in enumerate(marked)]
    return np.logical_or.reduce(rolled, axis=1)


def moment_change(before: Table, after: Table) -> float:
    """How far the mean and the covariance have moved, in the units of the later law."""
    unit = np.sqrt(np.abs(np.diag(after.cov)))
    cov, shift = after.cov / np.outer(unit, unit), (after.mean - before.mean) / unit
    stretch = np.linalg.solve(cov, cov - before.cov / np.outer(unit, unit))
    return math.sqrt(abs(shift @ np.linalg.solve(cov, shift) + np.trace(stretch @ stretch) / 2))

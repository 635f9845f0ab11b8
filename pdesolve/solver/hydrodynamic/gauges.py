"""The W1 error of a state: as its own roughness suggests it, and against another run."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...mesh.cells import SHARP, Cells, differences
from ...mesh.grid import Grid
from ...models.arguments import Array
from ...models.laws import open_mesh
from ...models.problem import Problem

# By order, the W1 error over h ‖Δ^(order − 1) ρ‖₁. One factor fits a Gaussian that moves by a few deviations, where
# this falls with the order, and a point mass, where it is of first order.
ERROR_PER_ROUGHNESS = {1: 0.2, 3: 0.15, 5: 0.1}
GAUSSIAN_ROUGHNESS = {1: 1.0, 3: 0.97, 5: 2.8}  # that norm, over (h/σ)^(order − 1)
ROUGHEST = 4.0  # a point mass in one cell is rougher than one in three, but no further from the truth

# Of the start's deviation: how far the unit follows a narrowing law whose width sets L, or which will bounce back.
LEAST_SCALE, LEAST_SCALE_UNDER_PRESSURE = 0.1, 1e-6


ASIDE = 0.309  # cells from the centres, where the force is probed
RESOLVED_MISS = 0.02  # of a cubic, over the force's second differences: a wave about five cells long


class Reading(NamedTuple):
    """Arrays by axis."""

    error: Array  # in deviations
    sharpness: Array  # ‖Δ⁴ρ‖₁/‖Δ²ρ‖₁
    unseen: Array  # the error from detail of the potential that lies between the cells
    scale: Array  # the deviation that the error is measured in

    @property
    def is_sharp(self) -> NDArray[np.bool_]:
        """Whether there are features as narrow as a few cells."""
        return self.sharpness > SHARP


def deviations(problem: Problem, density: Cells) -> Array:
    """Per axis, the standard deviation of the start or of `density`, whichever is larger."""
    return np.sqrt(np.maximum(np.diag(problem.cov)[: problem.dim], np.diag(density.cov)))


def read(problem: Problem, grid: Grid, values: Array, order: int) -> Reading:
    density, model = Cells(grid, values), problem.model
    scale = deviations(problem, density)
    if model.pressure or model.preconditioner.interacting:
        least = scale * (LEAST_SCALE_UNDER_PRESSURE if model.pressure else LEAST_SCALE)
        scale = np.sqrt(np.maximum(np.diag(density.cov), least**2))
    error, sharpness = np.empty((2, len(scale)))
    for i, (width, profile) in enumerate(zip(grid.widths / scale, density.profiles, strict=True)):
        fourth = differences(values, i, 4)
        roughness = fourth if order == 5 else differences(values, i, order - 1)
        if not model.pressure and values.ndim > 1:  # an oblique ridge blurs the marginals only at second order
            roughness = max(differences(profile, 0, order - 1), roughness * min(4 * width, 1))
        error[i] = ERROR_PER_ROUGHNESS[order] * width * min(roughness, ROUGHEST)
        sharpness[i] = fourth / (differences(values, i, 2) or 1.0)
    return Reading(error, sharpness, _unseen(problem, density) / scale, scale)


def _unseen(problem: Problem, density: Cells) -> Array:
    """Per axis, how far the force that the centres miss could move the mass: by part of a cell, where it is unresolved.

    A smooth density gives no sign of ripples in the potential, and two runs that both miss them would agree.
    """
    model, grid, span = problem.model, density.grid, problem.times[-1] - problem.start.time
    L = model.preconditioner(density.mean, density.cov)
    response = (L**2).sum(axis=1) * span**2 / (2 + model.drag * span)
    centres, moved = open_mesh(grid.centres), np.empty(len(L))
    with np.errstate(all="ignore"):
        gradient = model.potential.gradient(*centres, scale=8 * grid.widths)
        for i, width in enumerate(grid.widths):
            aside = [x + ASIDE * width * (k == i) for k, x in enumerate(centres)]
            between = model.potential.gradient(*aside, scale=8 * grid.widths)[i]
            g, between, values = (np.moveaxis(a, i, 0) for a in (gradient[i], between, density.values))
            bends = np.diff(g, 2, axis=0)
            cubic = g[1:-2] + ASIDE * (g[2:-1] - g[1:-2])
            cubic -= ASIDE * (1 - ASIDE) / 6 * ((2 - ASIDE) * bends[:-1] + (1 + ASIDE) * bends[1:])
            missed = np.abs(between[1:-2] - cubic)
            unresolved = np.minimum(missed / (RESOLVED_MISS * (np.abs(bends[:-1]) + np.abs(bends[1:]))), 1) ** 4
            moved[i] = np.nansum(values[1:-2] * unresolved * np.minimum(response[i] * missed, width / 4))
    return moved * grid.cell_volume


def wasserstein(a: Cells, b: Cells) -> Array:
    """Per axis, W1 between the marginals."""
    distances = []
    for i in range(a.values.ndim):
        edges = np.union1d(a.grid.axes[i].faces, b.grid.axes[i].faces)
        gaps = np.cumsum(a.marginal([i]).bin_masses([edges]) - b.marginal([i]).bin_masses([edges]))
        distances.append(np.trapezoid(np.abs(np.append(0, gaps)), edges))
    return np.array(distances)

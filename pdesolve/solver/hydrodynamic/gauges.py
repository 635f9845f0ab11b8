"""The W1 error of a state: as its own roughness suggests it, and against another run."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from ...mesh.cells import Cells
from ...mesh.grid import Grid
from ...mesh.projection import as_blocks
from ...mesh.survey import SHARP, survey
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
    """Of one axis."""

    error: float  # in deviations
    sharpness: float  # ‖Δ⁴ρ‖₁/‖Δ²ρ‖₁
    unseen: float  # the error from detail of the potential that lies between the cells
    scale: float  # the deviation that the error is measured in

    @property
    def is_sharp(self) -> bool:
        """Whether there are features as narrow as a few cells."""
        return self.sharpness > SHARP


def _unit(problem: Problem, axis: int, deviation: float) -> float:
    """The standard deviation of the start or `deviation`, whichever is larger."""
    return max(math.sqrt(problem.cov[axis, axis]), deviation)


class Gauge:
    """Reads densities on one grid."""

    def __init__(self, problem: Problem, grid: Grid, order: int) -> None:
        self.problem, self.grid, self.order = problem, grid, order
        centres, widths = open_mesh(grid.centres), grid.widths
        self.forces = []  # per axis, along it: at the centres, and aside from them
        for i, width in enumerate(widths.tolist()):
            probes = np.array([centres[i], centres[i] + ASIDE * width])
            gradient = problem.model.potential.gradient(*centres[:i], probes, *centres[i + 1 :], scale=8 * widths)
            self.forces.append([as_blocks(force, i) for force in gradient[i].copy()])

    def read(self, values: Array) -> list[Reading]:
        model, readings = self.problem.model, []
        for i, (axis, response) in enumerate(zip(self.grid.axes, self._responses(values), strict=True)):
            found = survey(values, i)
            deviation = found.deviation * axis.width
            scale = _unit(self.problem, i, deviation)
            if model.pressure or model.preconditioner.interacting:
                scale = max(deviation, scale * (LEAST_SCALE_UNDER_PRESSURE if model.pressure else LEAST_SCALE))
            width, roughness = axis.width / scale, found.differences(self.order - 1)
            if not model.pressure and values.ndim > 1:  # an oblique ridge blurs the marginals only at second order
                roughness = max(survey(found.profile, 0).differences(self.order - 1), roughness * min(4 * width, 1))
            error = ERROR_PER_ROUGHNESS[self.order] * width * min(roughness, ROUGHEST)
            unseen = _unseen(as_blocks(values, i), *self.forces[i], response, axis.width) * self.grid.cell_volume
            readings.append(Reading(error, found.sharpness, unseen / scale, scale))
        return readings

    def _responses(self, values: Array) -> list[float]:
        """Per axis, how far a unit of force moves the gas in the whole run."""
        problem = self.problem
        model, d, span = problem.model, problem.dim, float(problem.times[-1]) - problem.start.time
        moments = problem.mean[:d], problem.cov[:d, :d]
        L = model.preconditioner(*(Cells(self.grid, values).moments if model.preconditioner.interacting else moments))
        return [math.hypot(*row) ** 2 * span * span / (2 + model.drag * span) for row in L.tolist()]


@njit(cache=True, error_model="numpy")
def _unseen(density: Array, g: Array, aside: Array, response: float, width: float) -> float:
    """How far the force that the centres miss could move the mass: by part of a cell, where it is unresolved.

    A smooth density gives no sign of ripples in the potential, and two runs that both miss them would agree.
    """
    moved = 0.0
    for a in range(len(g)):
        for j in range(1, g.shape[1] - 2):
            for b in range(g.shape[2]):
                rise = g[a, j + 1, b] - g[a, j, b]
                bend, next_bend = rise - (g[a, j, b] - g[a, j - 1, b]), g[a, j + 2, b] - g[a, j + 1, b] - rise
                curve = ASIDE * (1 - ASIDE) / 6 * ((2 - ASIDE) * bend + (1 + ASIDE) * next_bend)
                missed = abs(aside[a, j, b] - (g[a, j, b] + ASIDE * rise - curve))
                if missed > 0:  # nor NaN
                    excess = missed / (RESOLVED_MISS * (abs(bend) + abs(next_bend)))
                    moved += density[a, j, b] * (excess**4 if excess < 1 else 1.0) * min(response * missed, width / 4)
    return moved


def wasserstein(problem: Problem, a: Cells, b: Cells) -> list[float]:
    """Per axis, W1 between the marginals, in the unit of the tolerance for `a`."""
    distances = []
    for i, (own, other) in enumerate(zip(a.grid.axes, b.grid.axes, strict=True)):
        edges = np.concatenate([axis.low + axis.width * np.arange(axis.cells + 1.0) for axis in (own, other)])
        edges.sort()
        gaps = np.abs((a.marginal([i]).bin_masses([edges]) - b.marginal([i]).bin_masses([edges])).cumsum())
        distance = float(gaps[:-1] @ (edges[2:] - edges[:-2])) / 2
        distances.append(distance / _unit(problem, i, survey(a.values, i).deviation * own.width))
    return distances

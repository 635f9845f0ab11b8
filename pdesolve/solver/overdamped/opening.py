"""The start on a grid, and the time scale on which it begins to move.

A start is *sharp* if it has a point, a jump or a feature far below those that noise will soon leave. It is not
resolved. It is projected with a kernel that keeps its moments, rings until the noise has smoothed it, and is judged
only then: the waves that the grid cannot hold are those that would have died out.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from ...errors import AccuracyError
from ...mesh.grid import Grid
from ...mesh.homes import HOST
from ...mesh.projection import WINDOW, along, deposit, spread
from ...mesh.table import Table, l1_difference
from ...models.arguments import Array
from ...models.laws import Box, Law, Normal, conditional_deviations
from ...models.problem import Problem, probes
from ...schemes.roughness import cells_per_deviation
from ..forecast import OUTWARD
from ..planner import hull
from ..settings import Settings
from . import regrid
from .gauges import STANDING_ERROR
from .ledger import Allowance

SHARP_BELOW = 0.2  # the start's finest feature over that at the end of the opening
OPENING_PHASE = 0.3  # of the fastest relaxation time: a longer opening has fewer cells, but distorts more
OPENING_TRAVEL = 3.0  # deviations of the noise, or of the start, that the mass may drift in the opening
SAMPLED_ABOVE = 1.5  # cells per deviation at which point values are as good as a projection
JUMP_PANELS = {1: 8000, 2: 128, 3: 10}  # by dimension: more for a density that may jump inside its box
JUMP_CELLS = {1: 512, 2: 32, 3: 12}  # by dimension: where the table of a start with jumps begins


class Opening(NamedTuple):
    time_scale: float
    sharp_for: float  # 0 unless the start is sharp
    detail: Array  # by axis, the deviation of the finest feature that is to be resolved
    spread: Array  # by axis, the deviation of the noise over the opening
    travel: Array  # (axes, 2): the least and the most drift over the opening


def position_laws(problem: Problem) -> list[tuple[float, Law]]:
    return [(part.weight, part.position) for part in problem.parts]


def start_bounds(problem: Problem, tail: float) -> Array:
    return hull([law.support(tail) for _, law in position_laws(problem)])


def plan_opening(problem: Problem) -> Opening:
    model, d = problem.model, problem.dim
    L = model.preconditioner(problem.mean[:d], problem.cov[:d, :d])
    diffusion, laws = 2 * model.temperature * L @ L.T, [law for _, law in position_laws(problem)]
    span, travel = _steady_span(problem, L)
    first = np.array([law.detail for law in laws])
    grains = [law.cov if isinstance(law, Normal) else np.diag(law.detail**2) for law in laws]
    last = conditional_deviations(np.array(grains) + span * diffusion)
    if not last.all():
        raise AccuracyError(
            "the start has a jump, and at temperature 0 it stays one, which no affordable grid resolves in L1: "
            "give a smooth start, or a positive temperature"
        )
    sharp, noise = (first < SHARP_BELOW * last).any(axis=1, keepdims=True), np.sqrt(span * np.diag(diffusion))
    detail = np.where(sharp, last, first).min(axis=0)
    if sharp.any():
        return Opening(span, span, detail, noise, travel)
    return Opening(span / (1 + (noise / detail).max() ** 2), 0.0, detail, 0 * noise, 0 * travel)


def _steady_span(problem: Problem, L: Array) -> tuple[float, Array]:
    """A time, up to the first output, over which the drift changes little, and how far it carries the mass."""
    model, d, rng = problem.model, problem.dim, np.random.default_rng(0)
    points = probes(problem.parts).T
    white = rng.standard_normal(points.shape)
    white *= 2 / np.sqrt((white**2).sum(axis=0))
    elapsed, variances = problem.times - problem.start.time, np.diag(problem.cov)[:d]
    span, diffusion = float(elapsed[elapsed > 0][0]), 2 * model.temperature * (L**2).sum(axis=1)
    if model.preconditioner.interacting:
        span /= 1 + span * (diffusion / np.maximum(variances, 1e-4 * span * diffusion)).max() / OPENING_PHASE
    least = 1e-3 * np.sqrt(variances / (L**2).sum(axis=1)).min()
    while True:
        reach, scale = max(math.sqrt(2 * model.temperature * span), least), np.sqrt(variances + span * diffusion)
        pairs = np.hstack([points, points + reach * L @ white])
        forces = L.T @ np.clip(np.nan_to_num(model.potential.gradient(*pairs, scale=scale)), -1e100, 1e100)
        here, there = np.hsplit(forces, 2)
        rate = np.sqrt(((there - here) ** 2).sum(axis=0).max()) / (2 * reach)
        drift = -span * L @ here
        excess = max(rate * span / OPENING_PHASE, (np.abs(drift).max(axis=1) / scale).max() / OPENING_TRAVEL)
        if excess <= 1.2:
            return span, np.column_stack([drift.min(axis=1), drift.max(axis=1)])
        span /= min(excess, 1e3)


def first_grid(problem: Problem, opening: Opening, allowed: Allowance, order: int) -> Grid:
    """A grid for the start, or for a sharp one's ringing and where the opening takes it."""
    level = regrid.AIM * allowed.standing / STANDING_ERROR / (3 if opening.sharp_for else 1.5)
    widths, tail = opening.detail / cells_per_deviation(level, order + order % 2), allowed.leak / 30
    bounds, reach = start_bounds(problem, tail), math.sqrt(-2 * math.log(8 * tail))
    if not opening.sharp_for:
        return regrid.widened(regrid.covering(bounds, widths), np.full((problem.dim, 2), 0.7))
    ringing = bounds + OUTWARD * (0.9 * reach * WINDOW * widths)[:, None]
    reached = bounds + opening.travel + OUTWARD * (1.15 * reach * opening.spread)[:, None]
    return regrid.covering(hull([ringing, reached]), widths)


def place(problem: Problem, grid: Grid, is_resolved: bool = False) -> Array:
    """The start's centre values, which ring below zero where they are projected."""
    values = np.zeros(grid.shape)
    for weight, law in position_laws(problem):
        share = weight / (law.mass if isinstance(law, Table) else 1.0)
        if is_resolved or (law.detail >= SAMPLED_ABOVE * grid.widths).all():
            values += share * law.on_mesh(grid.centres)
        elif isinstance(law, Table) and law.detail.all():
            values += share * law.transferred(grid).values
        elif not isinstance(law, Normal):
            values += weight * _projected(law, grid)
        elif np.count_nonzero(law.cov) == np.count_nonzero(law.deviation):  # independent axes
            values += weight * deposit(grid.axes, law.mean[None], np.ones(1), law.deviation, 0 * law.mean)
        else:
            values += weight * deposit(grid.axes, *law.atoms(grid.widths), 0 * law.mean, 0 * law.mean)
    return values


def _projected(law: Law, grid: Grid) -> Array:
    """By Gauss's rule on the law's box, one axis at a time.

    The panels change with the grid, so that two runs disagree where a jump inside the box is poorly integrated.
    """
    box = Box(law.support(1e-14))
    extra = 0 if isinstance(law, Box) else JUMP_PANELS[len(box.size)]
    nodes, weights = box.panels(np.ceil(box.size / grid.widths / 2) + extra, 10)
    HOST.require(3 * math.prod(map(len, nodes)), "projecting the start", "ask for a later first output")
    masses = law.on_mesh(nodes) * reduce(np.multiply.outer, weights)
    masses /= masses.sum() * grid.cell_volume
    for a, (axis, line) in enumerate(zip(grid.axes, nodes, strict=True)):
        band = spread(axis, line)
        masses = along(band.matrix(band.cells, axis.cells).T, masses, a)
    return masses


def tabulate_start(problem: Problem, settings: Settings) -> tuple[Table, float]:
    """The start as an output, and its L1 error. Jumps at the ends of its support fall on the faces of the box."""
    if settings.grid:
        return Table(settings.grid, place(problem, settings.grid)), 0.0
    bounds = start_bounds(problem, 1e-3 * settings.tol)
    detail = np.min([law.detail for _, law in position_laws(problem)], axis=0)
    smooth = detail / cells_per_deviation(settings.tol / 30, 26)
    widths, previous = np.where(detail > 0, smooth, np.diff(bounds)[:, 0] / JUMP_CELLS[problem.dim]), None
    while True:
        grid = regrid.covering(bounds, widths)
        HOST.require(3 * grid.size, "the start as an output", "leave its time out of times, or loosen tol")
        table = Table(grid, place(problem, grid, is_resolved=True))
        if previous is not None and (error := l1_difference(table, previous, previous.mass)) <= settings.tol:
            return Table(grid, table.values / table.mass), error
        previous, widths = table, widths / np.where(detail > 0, 1.2, 1.9)

"""The start on a grid: sampled where the grid resolves it, and otherwise projected so as to keep its moments."""

import math
import operator
from functools import reduce

import numpy as np

from ...mesh.grid import Grid, covering_axes
from ...mesh.homes import Held, Home
from ...mesh.phase import HeldTable
from ...mesh.projection import deposit
from ...mesh.streams import Stream, slabs
from ...mesh.table import Table
from ...models.arguments import Array, is_singular
from ...models.laws import Normal, tensor_rule
from ...models.problem import Problem
from ...models.starts import Part
from ...schemes.roughness import cells_per_deviation
from ..settings import Settings
from .outlines import outline, outline_start

JUMP_CELLS = {1: 512, 2: 32, 3: 12}  # by dimension: where the table of a start with jumps begins
SAMPLED_ABOVE = 1.0  # cells per deviation at which point values keep the moments, and lose less than a projection

# The position's kernel, in cells. A sweep cannot tell which way the shortest waves travel, so they are not
# sheared into velocity, where noise would damp them. A wider kernel leaves them out from the beginning.
STRETCH = 1.55


def place(problem: Problem, grid: Grid, home: Home, project: bool = True) -> HeldTable:
    """The start's centre values, which ring below zero where they are projected."""

    def weighted(part: Part) -> Held:
        resolved = not project or (outline(part, 1e-6).detail >= SAMPLED_ABOVE * grid.widths).all()
        held = _sampled(part, grid, home) if resolved else _projected(part, grid, home)
        held *= part.weight / (part.law.mass if isinstance(part.law, Table) else 1.0)
        return held

    return HeldTable(grid, reduce(operator.iadd, map(weighted, problem.parts)), home)


def tabulate_start(problem: Problem, settings: Settings) -> tuple[HeldTable, float]:
    """The start as an output, and its L1 error. Jumps at the ends of its support fall on the faces of the box."""
    if settings.grid:
        return place(problem, settings.grid, settings.home), 0.0
    d, tol = problem.dim, settings.tol
    bounds, detail = outline_start(problem, 1e-3 * tol)
    jumps = detail == 0
    widths = np.where(jumps, np.diff(bounds)[:, 0] / JUMP_CELLS[d], detail / cells_per_deviation(tol / 30, 26))
    sheared = any(part.velocity and part.velocity.constant(d) is None for part in problem.parts)
    is_gaussian = not sheared and all(isinstance(part.law, Normal) for part in problem.parts)
    previous = None
    while True:
        axes = covering_axes(bounds, widths)
        grid = Grid(axes[:d], axes[d:])
        settings.home.require(3 * grid.size, "the start as an output", "leave its time out of times, or loosen tol")
        table = place(problem, grid, settings.home, project=False)
        if previous is not None:
            error = table.distance(previous)
        else:  # the cells were chosen for a Gaussian, and any other law needs a second table to check them
            error = max(abs(1 - table.mass), 1e-2 * tol) if is_gaussian else np.inf
        if error <= tol:
            table.held[:] /= table.mass
            return table.holding(table.held), error
        previous, widths = table, widths / np.where(jumps, 1.9, 1.1 if jumps.any() else np.repeat([1.5, 1.1], d))


def _sampled(part: Part, grid: Grid, home: Home) -> Held:
    d, law, lines = part.dim, part.law, grid.centres
    if part.velocity is None and isinstance(law, Table):
        return _own(HeldTable.of(law, home).interpolated(grid), law)
    if part.velocity is None:
        stream = Stream(grid.shape, lambda: (law.on_mesh([lines[0][cut], *lines[1:]]) for cut in slabs(grid.shape)))
        return HeldTable.filled(grid, stream, home).held
    position = law.on_mesh(lines[:d])
    if (constant := part.velocity.constant(d)) is not None:
        return _product(position, Normal(constant, part.velocity_cov).on_mesh(lines[d:]), home)
    x, v = (tensor_rule(group, group)[0].T for group in (lines[:d], lines[d:]))
    rows, scatter = home.rows(position.size), Normal(np.zeros(d), part.velocity_cov)
    held, u = home.xp.empty((len(rows), v.shape[1])), np.nan_to_num(part.velocity(*x))
    for cut in home.cuts(*held.shape):
        density = np.exp(scatter.log_density(list(v[:, None] - u[:, rows[cut], None])))
        held[cut] = home.put(density * position.ravel()[rows[cut], None])
    return held


def _product(position: Array, velocity: Array, home: Home) -> Held:
    return home.put(position.ravel()[home.rows(position.size), None]) * home.put(velocity.ravel())


def _own(table: HeldTable, law: Table) -> Held:
    """Values that may be changed without changing `law`, which they came from."""
    return table.held.copy() if table.grid == law.grid else table.held


def _projected(part: Part, grid: Grid, home: Home) -> Held:
    d, law, widths, shape = part.dim, part.law, grid.widths, outline(part, 1e-6)
    unresolved = (shape.detail < SAMPLED_ABOVE * widths) & (np.arange(2 * d) < d)
    smallest, none = np.where(unresolved, STRETCH * widths, 0), np.zeros(d)
    places = home.places(math.prod(grid.shape[:d]))
    if part.velocity is None:
        if isinstance(law, Table):
            return _own(HeldTable.of(law, home).transferred(grid, smallest), law)
        return home.put(deposit(grid.axes, *law.atoms(widths), 0 * widths, smallest, places))
    scatter, shares, blur = _blurred_atoms(part.velocity_cov, widths[d:])
    if (constant := part.velocity.constant(d)) is not None:
        position = deposit(grid.position, *law.atoms(widths[:d]), none, smallest[:d])
        return _product(position, deposit(grid.velocity, constant + scatter, shares, blur, none), home)
    # Atoms must lie within a cell of each other in velocity too. On a line there can be enough of them for a jump.
    cells_crossed = (4 * shape.reach[d:] / np.maximum(widths[d:], blur)).max()
    spacing = 1 / (1 / widths[:d] + cells_crossed / (np.diff(law.support(1e-6))[:, 0] + widths[:d]))
    points, masses = law.atoms(spacing / (256 if d == 1 else 1))
    velocities = (part.bulk_velocity(points)[:, None] + scatter).reshape(-1, d)
    states = np.hstack([np.repeat(points, len(scatter), axis=0), velocities])
    return home.put(
        deposit(grid.axes, states, np.outer(masses, shares).ravel(), np.append(none, blur), smallest, places)
    )


def _blurred_atoms(cov: Array, widths: Array) -> tuple[Array, Array, Array]:
    """N(0, cov) as points, masses and independent deviations about them: one point, if its axes are independent."""
    law = Normal(0 * widths, cov)
    if not np.count_nonzero(cov - np.diag(np.diag(cov))):
        return law.mean[None], np.ones(1), law.deviation
    blur = 0 * widths if is_singular(cov) else law.detail / np.sqrt(len(widths))
    return *Normal(law.mean, cov - np.diag(blur**2)).atoms(np.maximum(widths, blur)), blur

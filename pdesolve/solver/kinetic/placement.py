"""The start on a grid: sampled where the grid resolves it, and otherwise projected so as to keep its moments."""

from functools import reduce

import numpy as np

from ...mesh.grid import Grid, covering_axes
from ...mesh.memory import require
from ...mesh.projection import deposit, transfer
from ...mesh.table import Table, l1_difference, slabs
from ...models.arguments import Array, is_singular
from ...models.laws import Normal, open_mesh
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


def place(problem: Problem, grid: Grid, project: bool = True) -> Array:
    """The start's centre values, which ring below zero where they are projected."""

    def weighted(part: Part) -> Array:
        resolved = not project or (outline(part, 1e-6).detail >= SAMPLED_ABOVE * grid.widths).all()
        values = _sampled(part, grid) if resolved else _projected(part, grid)
        values *= part.weight / (part.law.mass if isinstance(part.law, Table) else 1.0)
        return np.ascontiguousarray(values)

    return reduce(lambda total, values: np.add(total, values, out=total), map(weighted, problem.parts))


def tabulate_start(problem: Problem, settings: Settings) -> tuple[Table, float]:
    """The start as an output, and its L1 error. Jumps at the ends of its support fall on the faces of the box."""
    if settings.grid:
        return Table(settings.grid, place(problem, settings.grid)), 0.0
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
        require(3 * grid.size, "the start as an output", "leave its time out of times, or loosen tol")
        table = Table(grid, place(problem, grid, project=False))
        if previous is not None:
            error = l1_difference(table, previous, previous.mass)
        else:  # the cells were chosen for a Gaussian, and any other law needs a second table to check them
            error = max(abs(1 - table.mass), 1e-2 * tol) if is_gaussian else np.inf
        if error <= tol:
            table.values /= table.mass
            return Table(grid, table.values), error
        previous, widths = table, widths / np.where(jumps, 1.9, 1.1 if jumps.any() else np.repeat([1.5, 1.1], d))


def _sampled(part: Part, grid: Grid) -> Array:
    d, lines = part.dim, grid.centres
    if part.velocity is None:
        return part.law.on_mesh(lines)
    position = part.law.on_mesh(lines[:d])
    if (constant := part.velocity.constant(d)) is not None:
        return np.multiply.outer(position, Normal(constant, part.velocity_cov).on_mesh(lines[d:]))
    values, scatter = np.empty(grid.shape), Normal(np.zeros(d), part.velocity_cov)
    for rows in slabs(grid.shape):
        mesh = open_mesh([lines[0][rows], *lines[1:]])
        offsets = [v - np.nan_to_num(u) for v, u in zip(mesh[d:], part.velocity(*mesh[:d]), strict=True)]
        values[rows] = np.exp(scatter.log_density(offsets)) * position[rows][(...,) + (None,) * d]
    return values


def _projected(part: Part, grid: Grid) -> Array:
    d, law, widths, shape = part.dim, part.law, grid.widths, outline(part, 1e-6)
    unresolved = (shape.detail < SAMPLED_ABOVE * widths) & (np.arange(2 * d) < d)
    smallest, none = np.where(unresolved, STRETCH * widths, 0), np.zeros(d)
    if part.velocity is None:
        if isinstance(law, Table):
            return transfer(law.values, law.grid.axes, grid.axes, smallest)[0]
        return deposit(grid.axes, *law.atoms(widths), 0 * widths, smallest)
    scatter, shares, blur = _blurred_atoms(part.velocity_cov, widths[d:])
    if (constant := part.velocity.constant(d)) is not None:
        position = deposit(grid.position, *law.atoms(widths[:d]), none, smallest[:d])
        return np.multiply.outer(position, deposit(grid.velocity, constant + scatter, shares, blur, none))
    # Atoms must lie within a cell of each other in velocity too. On a line there can be enough of them for a jump.
    cells_crossed = (4 * shape.reach[d:] / np.maximum(widths[d:], blur)).max()
    spacing = 1 / (1 / widths[:d] + cells_crossed / (np.diff(law.support(1e-6))[:, 0] + widths[:d]))
    points, masses = law.atoms(spacing / (256 if d == 1 else 1))
    velocities = (part.bulk_velocity(points)[:, None] + scatter).reshape(-1, d)
    states = np.hstack([np.repeat(points, len(scatter), axis=0), velocities])
    return deposit(grid.axes, states, np.outer(masses, shares).ravel(), np.append(none, blur), smallest)


def _blurred_atoms(cov: Array, widths: Array) -> tuple[Array, Array, Array]:
    """N(0, cov) as points, masses and independent deviations about them: one point, if its axes are independent."""
    law = Normal(0 * widths, cov)
    if not np.count_nonzero(cov - np.diag(np.diag(cov))):
        return law.mean[None], np.ones(1), law.deviation
    blur = 0 * widths if is_singular(cov) else law.detail / np.sqrt(len(widths))
    return *Normal(law.mean, cov - np.diag(blur**2)).atoms(np.maximum(widths, blur)), blur

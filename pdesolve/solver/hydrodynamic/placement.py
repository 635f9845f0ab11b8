"""The start's density and momentum on a grid."""

import math
from functools import reduce

import numpy as np

from ...mesh import cells
from ...mesh.grid import Axis, Grid
from ...mesh.streams import slabs
from ...mesh.table import Table
from ...models.arguments import Array
from ...models.laws import Box, Normal, Truncated, open_mesh
from ...models.problem import Problem
from ...models.starts import AT_REST, Part
from ...results.fluid import FluidSnapshot
from ...results.snapshot import Snapshot
from ..planner import hull
from .regrid import Resolution

PANELS = {1: 64, 2: 2, 3: 1}  # of Gauss's three-point rule in a cell, by dimension: they locate a jump inside it
SAMPLED_ABOVE = 1.5  # cells per deviation at which a Gaussian's point values hold its mass


def _tabulated(problem: Problem) -> FluidSnapshot | None:
    """The start as a fluid state, if it is one on a grid."""
    start = problem.start
    if isinstance(start, Snapshot) and len(start.axes) > start.dim and isinstance(start.law, Table):
        start = start.fluid()
    return start if isinstance(start, FluidSnapshot) else None


def first_cells(problem: Problem, resolution: Resolution, tail: float) -> tuple[list[list[float]], list[float]]:
    """Per axis, bounds with no more than `tail` of the start beyond them, and a guess at the width of the cells."""
    laws, snapshot = [part.law for part in problem.parts], _tabulated(problem)
    supports = [law.support(tail) for law in laws]
    bounds = (hull(supports) if len(laws) > 1 else supports[0]).tolist()
    if snapshot is not None:
        return bounds, snapshot.grid.widths.tolist()
    details = [[float(fine) or math.sqrt(law.cov[i, i]) for i, fine in enumerate(law.detail)] for law in laws]
    return bounds, [resolution.gaussian_width(min(column)) for column in zip(*details, strict=True)]


def on_moving_grid(problem: Problem, grid: Grid, tol: float) -> Array:
    """The start, with the mass 1 and its own mean velocity."""
    state, velocity = _place(problem, grid), problem.mean[problem.dim :]
    mass, *momentum = cells.totals(state, grid).tolist()
    # That velocity is the cruder quadrature if it is far off, as it is across a jump.
    gap = max(abs(m / mass - u) for m, u in zip(momentum, velocity.tolist(), strict=True))
    is_close = not gap or gap <= 0.1 * tol * np.abs(state[1:]).sum() * grid.cell_volume
    return cells.with_totals(state, grid, velocity if is_close else np.divide(momentum, mass))


def on_fixed_grid(problem: Problem, grid: Grid) -> tuple[Array, float]:
    """The start, and the mass that lies outside the grid."""
    state = _place(problem, grid)
    mass = cells.totals(state, grid)[0]
    if mass < 0.01:
        raise ValueError(f"the start, with mean {problem.mean[: problem.dim]}, lies outside {grid}: move the grid")
    reach = hull([grid.bounds, *(part.law.support(1e-13) for part in problem.parts)])
    if (np.diff(reach) <= np.diff(grid.bounds)).all():
        return state / mass, 0.0
    return state / max(mass, 1), max(1 - mass, 0.0)


def _place(problem: Problem, grid: Grid) -> Array:
    """The centre values of ρ and ρu."""
    if (snapshot := _tabulated(problem)) is not None:
        return cells.remap(snapshot.state / snapshot.mass, snapshot.grid.axes, grid.axes)
    return reduce(np.add, (part.weight * _placed(part, grid) for part in problem.parts))


def _placed(part: Part, grid: Grid) -> Array:
    if isinstance(part.law, Normal) and (part.law.detail >= SAMPLED_ABOVE * grid.widths).all():
        return _sampled(part, grid.centres)
    ends = part.law.support(1e-18) if isinstance(part.law, Box | Truncated | Normal) else grid.bounds
    rules = [_rule(axis, low, high, PANELS[part.dim]) for axis, (low, high) in zip(grid.axes, ends, strict=True)]
    averages = np.empty((part.dim + 1, *grid.shape))
    for rows in slabs([grid.shape[0], math.prod(nodes.size for nodes, _ in rules) // grid.shape[0]]):
        slab = [(rules[0][0][rows], rules[0][1][rows]), *rules[1:]]
        values = _sampled(part, [nodes.ravel() for nodes, _ in slab])
        for _, weights in slab:  # each sum moves its axis to the end
            values = np.einsum(
                "cin...,in->c...i", values.reshape(len(values), *weights.shape, *values.shape[2:]), weights
            )
        averages[:, rows] = values
    return cells.convert(averages, range(part.dim), cells.TO_CENTRES) / getattr(part.law, "mass", 1.0)


def _rule(axis: Axis, low: float, high: float, panels: int) -> tuple[Array, Array]:
    """Per cell, the nodes and weights that average a function which is 0 outside (low, high)."""
    (unit,), (weights,) = Box(np.array([[0.0, 1.0]])).panels(np.array([panels]), 3)
    faces = np.clip(axis.faces, low, high)
    return faces[:-1, None] + np.outer(np.diff(faces), unit), np.outer(np.diff(faces) / axis.width, weights)


def _sampled(part: Part, lines: list[Array]) -> Array:
    density = np.maximum(part.law.on_mesh(lines), 0)
    velocity = (part.velocity or AT_REST)(*open_mesh(lines))
    velocity[~np.isfinite(velocity)] = 0
    return np.concatenate([density[None], density * velocity])

"""The start's density and momentum on a grid."""

import math
from functools import reduce

import numpy as np

from ...mesh import cells
from ...mesh.grid import Axis, Grid
from ...mesh.table import Table, slabs
from ...models.arguments import Array
from ...models.laws import Box, Normal, Truncated, open_mesh
from ...models.problem import Problem
from ...models.starts import AT_REST, Part
from ...results.fluid import FluidSnapshot
from ...results.snapshot import Snapshot

PANELS = {1: 64, 2: 2, 3: 1}  # of Gauss's three-point rule in a cell, by dimension: they locate a jump inside it
SAMPLED_ABOVE = 1.5  # cells per deviation at which a Gaussian's point values hold its mass


def tabulated(problem: Problem) -> FluidSnapshot | None:
    """The start as a fluid state, if it is one on a grid."""
    start = problem.start
    if isinstance(start, Snapshot) and len(start.axes) > start.dim and isinstance(start.law, Table):
        start = start.fluid()
    return start if isinstance(start, FluidSnapshot) else None


def place(problem: Problem, grid: Grid) -> Array:
    """The centre values of ρ and ρu."""
    if (snapshot := tabulated(problem)) is not None:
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
    velocity = np.nan_to_num((part.velocity or AT_REST)(*open_mesh(lines)), posinf=0, neginf=0)
    return np.concatenate([density[None], density * velocity])

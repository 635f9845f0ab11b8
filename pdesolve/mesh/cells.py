"""Centre values that may hold jumps and point masses: read between the cells, and moved to other grids.

A *state* is a density followed by any number of momenta, on a first axis. Everything here keeps its totals, keeps the
density non-negative and does not ring, and is of fifth order where the state is smooth.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numba import njit

from ..models.arguments import Array
from ..models.laws import tensor_rule
from . import limiters
from .grid import Axis, Grid
from .limiters import TAPS, Indices, bernstein
from .survey import SHARP, survey
from .table import FINEST_QUADRATURE, Table

# Averages are q + a δ²q + b δ⁴q of centre values, and centre values are so of averages.
TO_AVERAGES, TO_CENTRES = (1 / 24, -17 / 5760), (-1 / 24, 3 / 640)
SLACK = 0.02  # of the typical speed, on the velocity's bounds: without it, noise in a steady velocity limits ρ
MOST_SUBDIVISION = 128  # of a cell, for an expectation: its cost against the error at a jump of the integrand


def _slack(state: Array) -> float:
    return SLACK * float(np.abs(state[1:]).sum() / (state[0].sum() or 1.0)) if len(state) > 1 else 0.0


def _along(kernel: Callable[..., Array], state: Array, axis: int, *arguments: Any) -> Array:
    """Apply a kernel of `limiters` to each line along `axis`."""
    before, after = state.shape[: axis + 1], state.shape[axis + 2 :]
    blocks = np.require(state, float, ("C", "W")).reshape(
        len(state), math.prod(before[1:]), state.shape[axis + 1], math.prod(after)
    )
    result = kernel(blocks, *arguments, _slack(state))
    return result.reshape(*before, result.shape[2], *after)


def convert(state: Array, axes: Sequence[int], weights: tuple[float, float]) -> Array:
    """From centre values to cell averages along `axes`, or back."""
    for axis in axes:
        state = _along(limiters.add_differences, state, axis, *weights)
    return state


def _combine(averages: Array, axis: int, cells: Indices, weights: Array, targets: Indices, count: int) -> Array:
    return _along(limiters.combine, averages, axis, cells, weights, targets, count)


def integrate(averages: Array, index: int, axis: Axis, edges: Array) -> Array:
    """Along one axis, the integrals between consecutive `edges`."""
    cells, weights, bins = limiters.pieces(np.array(edges, dtype=float), float(axis.low), axis.width, axis.cells)
    return _combine(averages, index, cells, weights, bins, len(edges) - 1)


def remap(state: Array, old: Sequence[Axis], new: Sequence[Axis]) -> Array:
    """The state on other axes, less what lies outside them. Cells that both have are copied."""
    for i in sorted(range(len(old)), key=lambda i: new[i].cells / old[i].cells):  # shrink first, to save memory
        before, after = old[i], new[i]
        offset = (after.low - before.low) / before.width
        if abs(offset - round(offset)) + abs(after.length / before.width - after.cells) < 1e-6:
            cells = round(offset) + np.arange(after.cells)
            inside = ((cells >= 0) & (cells < before.cells)).reshape(-1, *[1] * (len(old) - 1 - i))
            state = state.take(cells, axis=i + 1, mode="clip") * (inside * before.width / after.width)
        else:
            averages = integrate(convert(state, [i], TO_AVERAGES), i, before, after.faces) / after.width
            state = convert(averages, [i], TO_CENTRES)
    return np.ascontiguousarray(state)


def totals(state: Array, grid: Grid) -> Array:
    """The mass and the momenta."""
    return state.reshape(len(state), -1).sum(axis=1) * grid.cell_volume


def with_totals(state: Array, grid: Grid, momentum: Array) -> Array:
    """`state` scaled to the mass 1, with its velocity shifted to this momentum. It may be changed in place."""
    rows = state.reshape(len(state), -1)
    _set_totals(rows, totals(state, grid), momentum)
    return rows.reshape(state.shape)


@njit(cache=True, error_model="numpy")
def _set_totals(rows: Array, present: Array, momentum: Array) -> None:
    for c in range(len(rows)):
        shift = momentum[c - 1] - present[c] / present[0] if c else 0.0
        for j in range(rows.shape[1]):
            rows[c, j] = rows[c, j] / present[0] + shift * rows[0, j]


def sample(averages: Array, grid: Grid, points: Array) -> Array:
    """The state at (n, axes) points, and 0 outside the box."""
    padded = np.pad(averages, [(0, 0)] + [(2, 2)] * len(grid.shape))
    strides = np.cumprod([1, *padded.shape[:1:-1]])[::-1].copy()
    flat, slack = np.ascontiguousarray(padded).reshape(len(padded), -1), _slack(averages)
    values = np.zeros((len(averages), len(points)))
    inside = np.flatnonzero(((grid.bounds[:, 0] <= points) & (points <= grid.bounds[:, 1])).all(axis=1))
    for chunk in np.array_split(inside, len(inside) // 2**15 + 1):
        at = (points[chunk] - grid.bounds[:, 0]) / grid.widths
        cells = np.minimum(at.astype(np.int64), np.array(grid.shape) - 1)
        values[:, chunk] = limiters.evaluate(flat, strides, cells @ strides, bernstein(at - cells), slack)
    return values


class Cells(Table):
    """A `Table` that may have shocks."""

    @cached_property
    def averages(self) -> Array:
        return convert(self.values[None], range(self.values.ndim), TO_AVERAGES)

    @property
    def detail(self) -> Array:
        return np.where(
            [survey(self.values, i).sharpness > SHARP for i in range(self.values.ndim)], 0.0, 2 * self.grid.widths
        )

    def marginal(self, kept: Sequence[int]) -> "Cells":
        table = super().marginal(kept)
        return self if table is self else Cells(table.grid, table.values)

    def on_mesh(self, lines: Sequence[Array]) -> Array:
        values = self.averages
        for i, (axis, line) in enumerate(zip(self.grid.axes, lines, strict=True)):
            inside = np.flatnonzero((axis.low <= line) & (line <= axis.high))
            at = axis.in_cells(line[inside]) + 0.5
            cells = np.clip(at.astype(np.int64), 0, axis.cells - 1)
            values = _combine(values, i, cells, bernstein(np.clip(at - cells, 0, 1)), inside, len(line))
        return np.ascontiguousarray(values[0])

    def at_points(self, points: Array) -> Array:
        return np.maximum(sample(self.averages, self.grid, points)[0], 0)

    def bin_masses(self, edges: Sequence[Array]) -> Array:
        return bin_totals(self.averages, self.grid, edges)[0]

    def average(self, function: Callable[[Sequence[Array]], Array], refine: bool = True) -> float:
        """A cosine series would ring at a shock, so there the reconstruction is summed on subdivided cells."""
        if not refine or self.detail.all():
            return super().average(function, refine)
        factor = int(np.clip((FINEST_QUADRATURE / 4 / self.values.size) ** (1 / self.values.ndim), 1, MOST_SUBDIVISION))
        grid = Grid([Axis(low, high, factor * cells) for low, high, cells in self.grid.axes])
        return Table(grid, self.on_mesh(grid.centres)).average(function, False)

    def atoms(self, spacing: Array) -> tuple[Array, Array]:
        if (spacing < 2 * self.grid.widths).any():
            return super().atoms(spacing)
        held = self.values.ravel() > 0
        return tensor_rule(self.grid.centres, self.grid.centres)[0][held], self.values.ravel()[held] / self.values.sum()

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """A cell by its mass, and then along each axis a place from its polynomial, which is a mixture of betas."""
        gathered = np.cumsum(self.averages)
        cells = np.unravel_index(np.searchsorted(gathered, rng.random(n) * gathered[-1], "right"), self.grid.shape)
        points = np.empty((n, len(cells)))
        for i, axis in enumerate(self.grid.axes):
            terms = np.arange(TAPS * axis.cells)
            shares = _combine(self.averages, i, terms // TAPS, np.eye(TAPS)[terms % TAPS], terms, len(terms))[0]
            shares = np.cumsum(
                [shares[(*cells[:i], TAPS * cells[i] + k, *cells[i + 1 :])] for k in range(TAPS)], axis=0
            )
            term = (shares[:-1] < rng.random(n) * shares[-1]).sum(axis=0)
            points[:, i] = axis.low + axis.width * (cells[i] + rng.beta(term + 1, TAPS - term))
        return points


def bin_totals(averages: Array, grid: Grid, edges: Sequence[Array]) -> Array:
    """The integrals of a state over the bins of a histogram."""
    axes = enumerate(zip(grid.axes, edges, strict=True))
    for i, (axis, cuts) in sorted(axes, key=lambda item: len(item[1][1])):  # shrink first, to fit fewer lines
        averages = integrate(averages, i, axis, cuts)
    return averages

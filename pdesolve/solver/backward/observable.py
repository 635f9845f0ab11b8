"""An observable on a grid, with its jumps kept in their places."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np

from ...mesh.grid import Grid
from ...mesh.lagrange import smoothing
from ...mesh.polynomials import find_breaks
from ...mesh.projection import along
from ...models.arguments import Array
from ...models.fields import Field
from ...models.laws import open_mesh

NODES = 2**20  # that are spent on an observable with jumps, for those that lie across the axes
LINES = 6  # per axis, along which jumps are looked for


def axes_read(field: Field, axes: tuple[str, ...], centre: Array, spread: Array) -> list[int]:
    """The axes that an observable depends on: a formula names them, and a function is tried about `centre`."""
    used = [axes.index(axis) for axis in field.axes_used(axes)]
    if field.expression is None:
        here, there = centre + spread * np.random.default_rng(0).standard_normal((2, 4096, len(axes)))
        values, moved = field(axes, list(here.T)), [np.where(np.arange(len(axes)) == i, there, here) for i in used]
        varied = [not np.array_equal(field(axes, list(z.T)), values, equal_nan=True) for z in moved]
        used = [i for i, varies in zip(used, varied, strict=True) if varies or not any(varied)]
    return used or [0]


def breaks(field: Field, axes: tuple[str, ...], states: Array, box: Array, read: Iterable[int]) -> dict[int, list]:
    """By axis, where a field has kinks or jumps on the lines through some of the `states`."""

    def line(axis: int, through: Array, x: Array) -> Array:
        return field(axes, [x if i == axis else np.full_like(x, z) for i, z in enumerate(through)])

    return {i: [x for z in states[:LINES] for x in find_breaks(partial(line, i, z), *box[i])] for i in read}


class Observable:
    """`states` are typical ones, and `box` holds every path."""

    def __init__(self, field: Field, axes: tuple[str, ...], states: Array, box: Array) -> None:
        self.field, self.axes, self.centre = field, axes, box.mean(axis=1)
        self.read = axes_read(field, axes, self.centre, np.diff(box)[:, 0] / 4)
        self.breaks = breaks(field, axes, states, box, self.read)

    def on(self, grid: Grid) -> Array:
        lines = [axis.centres if i in self.read else self.centre[i : i + 1] for i, axis in enumerate(grid.axes)]
        rough = [i for i in self.read if self.breaks[i] or len(self.read) <= 2]
        while (nodes := math.prod(len(x) for x in lines) * 8 ** len(rough)) > 32 * NODES and rough:
            rough.pop()
        panels = int((NODES / nodes) ** (1 / len(rough))) if len(rough) > 1 and any(self.breaks.values()) else 1
        matrices = {}
        for i in rough:
            lines[i], matrices[i] = smoothing(grid.axes[i], self.breaks[i], max(panels, 1))
        values = self.field(self.axes, open_mesh(lines))
        values = np.where(np.isfinite(values), values, 0)
        for i, matrix in matrices.items():
            values = along(matrix, values, i)
        return np.broadcast_to(values, grid.shape).copy()

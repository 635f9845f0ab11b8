"""Uniform grids on boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..models.arguments import Array, as_array, as_count

MIN_CELLS = 4


class Axis(NamedTuple):
    low: float
    high: float
    cells: int

    @classmethod
    def covering(cls, low: float, high: float, width: float) -> "Axis":
        """The axis from `low` to `high` with cells no wider than `width`."""
        return cls(float(low), float(high), max(math.ceil((high - low) / width - 1e-6), MIN_CELLS))

    @property
    def length(self) -> float:
        return self.high - self.low

    @property
    def width(self) -> float:
        return self.length / self.cells

    @property
    def centres(self) -> Array:
        return self.low + self.width * np.arange(0.5, self.cells)

    @property
    def faces(self) -> Array:
        return np.linspace(self.low, self.high, self.cells + 1)

    def in_cells(self, x: Array) -> Array:
        """`x` in cells, counted so that the centre of cell j is at j."""
        return (x - self.low) / self.width - 0.5

    def moved(self, by: float) -> "Axis":
        return Axis(self.low + float(by), self.high + float(by), self.cells)


@dataclass(frozen=True, init=False)
class Grid:
    """A box of cells. Each group is one (low, high, cells) for all of its axes, or a list with one per axis."""

    position: tuple[Axis, ...]
    velocity: tuple[Axis, ...]

    def __init__(self, position: Any = (), velocity: Any = ()) -> None:
        self.__dict__.update(position=_axes(position, "position"), velocity=_axes(velocity, "velocity"))

    @classmethod
    def around(cls, bounds: Array, shape: Sequence[int], dim: int) -> "Grid":
        """The grid with these (axes, 2) bounds and cells, whose first `dim` axes are the position's."""
        axes = [Axis(low, high, int(cells)) for (low, high), cells in zip(bounds.tolist(), shape, strict=True)]
        return cls(axes[:dim], axes[dim:])

    def __repr__(self) -> str:
        def text(axes: Sequence[Axis]) -> str:
            return ", ".join(f"({axis.low:.5g}, {axis.high:.5g}, {axis.cells})" for axis in axes)

        return f"Grid(position=[{text(self.position)}], velocity=[{text(self.velocity)}])"

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return self.position + self.velocity

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.cells for axis in self.axes)

    @property
    def shape_text(self) -> str:
        return "×".join(map(str, self.shape))

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def centres(self) -> list[Array]:
        """One array per axis."""
        return [axis.centres for axis in self.axes]

    @property
    def widths(self) -> Array:
        return np.array([axis.width for axis in self.axes])

    @property
    def bounds(self) -> Array:
        return np.array([axis[:2] for axis in self.axes])

    @cached_property
    def cell_volume(self) -> float:
        return math.prod(axis.width for axis in self.axes)

    def with_axes(self, axes: Sequence[Axis]) -> "Grid":
        return Grid(axes[: len(self.position)], axes[len(self.position) :])

    def moved(self, by: Array) -> "Grid":
        return self.with_axes([axis.moved(offset) for axis, offset in zip(self.axes, by, strict=True)])

    def only(self, indices: Sequence[int]) -> "Grid":
        split = len(self.position)
        return Grid([self.axes[i] for i in indices if i < split], [self.axes[i] for i in indices if i >= split])


def covering_axes(bounds: Array, widths: Array) -> list[Axis]:
    """Axes between the (axes, 2) `bounds`, with cells no wider than `widths`."""
    return [Axis.covering(low, high, width) for (low, high), width in zip(bounds, widths, strict=True)]


def _axes(value: Any, name: str) -> tuple[Axis, ...]:
    if isinstance(value, list | tuple) and all(isinstance(item, Axis) for item in value):
        return tuple(value)
    rows = np.atleast_2d(as_array(value, name))
    if rows.ndim != 2 or rows.shape[1] != 3 or (rows[:, 0] >= rows[:, 1]).any():
        raise ValueError(f"{name} must be (low, high, cells) with low < high, or a list of those, but is {value!r}")
    return tuple(Axis(low, high, as_count(cells, f"cells of {name}", MIN_CELLS)) for low, high, cells in rows.tolist())

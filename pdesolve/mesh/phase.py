"""Tables on phase space that need never be whole in the host's memory: they are read a few rows at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..models.arguments import Array
from ..models.laws import tensor_rule
from .grid import Grid
from .homes import HOST, Held, Home, Indices
from .monomials import moment_indices, monomials, powers, take_moments
from .streams import Stream, slabs
from .table import Change, Table

SPREAD = (
    "the whole density is spread over the ranks of comm, and no rank holds it: take a marginal, or give path= to "
    "solve, or call gather() on every rank to bring it to the first"
)


class PhaseTable(Table, ABC):
    """A matrix with a row for each position and a column for each velocity."""

    def __init__(self, grid: Grid, home: Home) -> None:
        self.grid, self.home, self.dim = grid, home, len(grid.position)
        self.positions, self.velocities = math.prod(grid.shape[: self.dim]), math.prod(grid.shape[self.dim :])
        self.marginals: dict[tuple[int, ...], Table] = {}

    @abstractmethod
    def blocks(self) -> Iterator[tuple[Indices, Held]]:
        """The rows that this process has, in blocks, each with its positions."""

    def pieces(self) -> Iterator[tuple[Indices, Held]]:
        """The same in blocks that are small enough for temporary arrays."""
        for rows, block in self.blocks():
            for cut in self.home.cuts(len(rows), self.velocities):
                yield rows[cut], block[cut]

    @cached_property
    def sums(self) -> Array:
        """By position, the values summed against each monomial of the velocity."""
        home, terms = self.home, self.home.put(monomials(self.grid.velocity)).T
        sums = np.zeros((self.positions, terms.shape[1]))
        for rows, block in self.blocks():
            sums[rows] = home.get(home.by_rows(block, lambda piece: piece @ terms, terms.shape[1]))
        return home.total(sums)

    def over_positions(self, weights: Array) -> Array:
        """By velocity, the values summed against `weights`."""
        home, sums = self.home, np.zeros(self.velocities)
        for rows, block in self.blocks():
            sums += home.get(home.put(weights[rows]) @ block)
        return home.total(sums)

    @cached_property
    def mass(self) -> float:
        return float(self.sums[:, 0].sum()) * self.grid.cell_volume

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        offset, cov = np.empty(2 * self.dim), np.empty((2 * self.dim, 2 * self.dim))
        take_moments(monomials(self.grid.position), moment_indices(self.dim), self.sums, offset, cov)
        return self.grid.bounds.mean(axis=1) + offset, cov

    @cached_property
    def velocity_moments(self) -> tuple[Array, Array]:
        """E[v | x] and Cov[v | x], by components and then position cells. They are 0 where there is no mass."""
        d, held = self.dim, self.sums[:, 0] > 0
        means = (self.sums.T / np.where(held, self.sums[:, 0], np.inf)).reshape(-1, *self.grid.shape[:d])
        products = np.array([[means[powers(d).index((min(i, j), max(i, j)))] for j in range(d)] for i in range(d)])
        offset, middle = means[1 : d + 1], np.multiply.outer(self.grid.bounds[d:].mean(axis=1), means[0])
        return middle + offset, products - offset[:, None] * offset

    @cached_property
    def profiles(self) -> list[Array]:
        d = self.dim
        return self.marginal(range(d)).profiles + self.marginal(range(d, 2 * d)).profiles

    def marginal(self, kept: Sequence[int]) -> Table:
        d, kept = self.dim, tuple(kept)
        if len(kept) == 2 * d:
            return self
        for axes, known in self.marginals.items():
            if set(kept) <= set(axes):
                return known.marginal([axes.index(i) for i in kept])
        axes = tuple(range(d)) if max(kept) < d else tuple(range(d, 2 * d)) if min(kept) >= d else kept
        with self.home.together(f"marginal {axes}"):
            grid, sums = self.grid.only(axes), self._summed(axes)
        self.marginals[axes] = Table(grid, sums.reshape(grid.shape) * (self.grid.cell_volume / grid.cell_volume))
        return self.marginal(kept)

    def _summed(self, kept: tuple[int, ...]) -> Array:
        d, shape = self.dim, self.grid.shape
        if max(kept) < d:
            return self.sums[:, 0]
        if min(kept) >= d:
            return self.over_positions(np.ones(self.positions))
        outer, dropped = [i for i in kept if i < d], tuple(1 + i - d for i in range(d, 2 * d) if i not in kept)
        cells, sums = np.indices(shape[:d]).reshape(d, -1)[outer], np.zeros([shape[i] for i in kept])
        for rows, block in self.pieces():
            np.add.at(sums, tuple(cells[:, rows]), self.home.get(block.reshape(-1, *shape[d:]).sum(axis=dropped)))
        return self.home.total(sums)

    def parts(self) -> Iterator[tuple[Sequence[Array], Array]]:
        lines = self.grid.centres
        x, v = (tensor_rule(group, group)[0].T for group in (lines[: self.dim], lines[self.dim :]))
        for rows, block in self.pieces():
            yield [*x[:, rows, None], *v[:, None]], self.home.get(block)


class HeldTable(PhaseTable):
    """`held` has this process's rows, in the memory of `home`."""

    def __init__(self, grid: Grid, held: Held, home: Home = HOST) -> None:
        super().__init__(grid, home)
        self._held = held

    @classmethod
    def of(cls, table: Table, home: Home = HOST) -> "HeldTable":
        """The same density in `home`, which may share its memory."""
        if isinstance(table, HeldTable) and home.size > 1 and table.home.comm == home.comm:
            return cls(table.grid, table.held, home)
        return cls.filled(table.grid, table.stream() if isinstance(table, StreamedTable) else table.values, home)

    @classmethod
    def filled(cls, grid: Grid, values: Array | Stream, home: Home) -> "HeldTable":
        table = cls(grid, None, home)
        rows, done = home.rows(table.positions), 0
        if not isinstance(values, Stream) and home.size == 1:
            return cls(grid, home.put(values.reshape(table.positions, -1)), home)
        table._held = home.xp.empty((len(rows), table.velocities))
        for slab in values if isinstance(values, Stream) else [values]:
            slab = slab.reshape(-1, table.velocities)
            mine = slice(*np.searchsorted(rows, [done, done + len(slab)]).tolist())
            table._held[mine], done = home.put(slab[rows[mine] - done]), done + len(slab)
        return table

    @property
    def held(self) -> Held:
        return self._held

    def holding(self, held: Held) -> "HeldTable":
        return HeldTable(self.grid, held, self.home)

    @property
    def values(self) -> Array:  # type: ignore[override]
        if self.home.size > 1:
            raise ValueError(SPREAD)
        return self.home.get(self.held).reshape(self.grid.shape)

    def stream(self) -> Stream:
        """All ranks must run through it, and the first alone gets the values."""
        shape, each = self.grid.shape, self.positions // self.grid.shape[0]

        def read() -> Iterator[Array]:
            for cut in slabs(shape):
                end = min(cut.stop * each, self.positions)
                yield self.home.collect(self.held, self.positions, cut.start * each, end).reshape(-1, *shape[1:])

        return Stream(shape, read)

    def gathered(self) -> Table | None:
        """The whole table, in the first process alone."""
        tables: list[Table] = []

        def gather() -> None:
            tables.append(Table(self.grid, StreamedTable(self.grid, stream).values))

        with self.home.together("gather"):
            self.home.by_first(gather, [stream := self.stream()])
        return tables[0] if tables else None

    def blocks(self) -> Iterator[tuple[Indices, Held]]:
        yield self.home.rows(self.positions), self.held

    def every(self, stride: int) -> Held:
        """A copy of those of every `stride`-th cell of the grid that are held here."""
        if self.home.size == 1:
            return self.held.reshape(-1)[::stride].copy()
        rows, columns = divmod(np.arange(0, self.grid.size, stride), self.velocities)
        rows = self.home.places(self.positions)[rows]
        return self.held[rows[rows >= 0], columns[rows >= 0]]

    def distance(self, other: "HeldTable") -> float:
        """‖self − other‖₁ on this table's cells, plus what `other` has outside them."""
        there = other.interpolated(self.grid)
        inside = self.home.sum_of(lambda a, b: abs(a - b).sum(), self.held, there.held)
        return inside * self.grid.cell_volume + abs(other.mass - there.mass)

    def mapped(self, grid: Grid, change: Change) -> "HeldTable":
        d, home, old, new = self.dim, self.home, self.grid, HeldTable(grid, None, self.home)
        growth, order = np.divide(grid.shape, old.shape), self._differing_axes(grid)

        def along_positions(block: Held) -> Held:
            values = block.reshape(*old.shape[:d], block.shape[1])
            for i in filter(lambda i: i < d, order):
                values = change(i, values, i)
            return values.reshape(new.positions, block.shape[1])

        def along_velocities(block: Held) -> Held:
            values = block.reshape(len(block), *old.shape[d:])
            for i in filter(lambda i: i >= d, order):
                values = change(i, values, 1 + i - d)
            return values.reshape(len(block), new.velocities)

        held = self.held
        for is_position in (True, False) if growth[:d].prod() <= growth[d:].prod() else (False, True):
            if is_position and grid.position != old.position:
                held = home.by_columns(held, self.positions, along_positions, new.positions)
            elif not is_position and grid.velocity != old.velocity:
                held = home.by_rows(held, along_velocities, new.velocities)
        return new.holding(held)


class StreamedTable(PhaseTable):
    """A table that stays on the disk, until its `values` are asked for."""

    def __init__(self, grid: Grid, stream: Stream) -> None:
        super().__init__(grid, HOST)
        self._stream = stream

    def stream(self) -> Stream:
        return self._stream

    @cached_property
    def values(self) -> Array:  # type: ignore[override]
        HOST.require(self.grid.size, "the whole density", "take a marginal, or an average with expect")
        values = self._stream.whole()
        values.flags.writeable = False
        return values

    def mapped(self, grid: Grid, change: Change) -> Any:
        return Table(self.grid, self.values).mapped(grid, change)

    def blocks(self) -> Iterator[tuple[Indices, Held]]:
        done = 0
        for slab in [self.values] if "values" in vars(self) else self._stream:
            block = slab.reshape(-1, self.velocities)
            yield np.arange(done, done := done + len(block)), block

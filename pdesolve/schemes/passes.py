"""The stages of a Strang step, for each place where a density may be held."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np
from numba import njit

from ..mesh.device import Device
from ..mesh.exchange import Exchange, deal
from ..mesh.homes import Indices
from ..mesh.phase import HeldTable
from ..models.arguments import Array
from ..simd import LANES
from . import lines, strang, sweeps
from .roughness import differences, sampled_differences, sampled_lines
from .strang import Flight, Layout

if TYPE_CHECKING:
    from ..mesh.ranks import Ranks


class Passes:
    """Changes the values of `table` in place. In one process's memory the whole loop is compiled."""

    def __init__(self, table: HeldTable) -> None:
        self.table, self.home, self.f = table, table.home, table.held

    def advance(self, layout: Layout, run: Flight, begin: int, end: int) -> None:
        strang.advance(self.f.reshape(-1), layout, run, begin, end, layout.threads if layout.threads > 1 else None)

    def roughness(self, weights: Array) -> Array:
        """Per axis, the 1-norm of the density convolved with `weights`."""
        grid, sums = self.table.grid, np.zeros(2 * self.table.dim)
        self._measure(np.array(grid.shape), weights, 0, sums)
        return sums * grid.cell_volume

    def _measure(self, shape: Indices, weights: Array, phase: int, sums: Array) -> None:
        sampled_differences(self.f.reshape(-1), shape, weights, phase, sums)


class StagedPasses(Passes, ABC):
    """For a home that Python has to speak to at every stage."""

    def advance(self, layout: Layout, run: Flight, begin: int, end: int) -> None:
        for stage in range(begin, end):
            shifts = strang.stage_shifts(layout, run, stage)
            if stage % 2:
                self._kick(layout, run.relaxation, shifts)
                if len(layout.kick.terms):
                    strang.note_sums(layout, run, self._sums(layout))
            else:
                self._drift(layout, shifts)
                if len(run.roughness):
                    self._measure(layout.shape, layout.binomials, stage // 2, run.roughness[stage // 2])

    @abstractmethod
    def _kick(self, layout: Layout, matrix: lines.Relaxation, shifts: Array) -> None: ...

    @abstractmethod
    def _drift(self, layout: Layout, shifts: Array) -> None: ...

    def _sums(self, layout: Layout) -> Array:
        return self.table.holding(self.f).sums


class RankPasses(StagedPasses):
    """A rank kicks its own rows, and drifts the columns that it is handed."""

    home: "Ranks"
    exchange: Exchange | None = None

    def _kick(self, layout: Layout, matrix: lines.Relaxation, shifts: Array) -> None:
        mine = shifts.take(self.home.rows(self.table.positions), axis=1)
        sweeps.move(self.f.reshape(-1), layout.kick, matrix, mine, layout.floor, layout.threads)

    def _sums(self, layout: Layout) -> Array:
        sums = np.zeros((self.table.positions, len(layout.kick.terms)))
        sums[self.home.rows(len(sums))] = layout.kick.sums
        return self.home.total(sums)

    def _drift(self, layout: Layout, shifts: Array) -> None:
        home, positions, whole = self.home, self.table.positions, layout.drift
        self.exchange = self.exchange or Exchange(home.comm, layout.threads, self.f, positions, self.f, positions)
        arrivals, mine, flat = deal(positions, home.size).arrivals, home.rows(positions), self.f.reshape(-1)
        own_starts = self.table.velocities * np.arange(len(mine))

        def drift(columns: slice, block: Array, same: Array) -> None:
            width, leaks = block.shape[1], whole.leaks[columns.start // LANES :]
            panel = min(whole.panel, max(width // (LANES * layout.threads), 1))
            starts = arrivals * width
            starts[mine] = block.size + own_starts
            plan = whole._replace(starts=starts, elsewhere=flat[columns.start :], panel=panel, leaks=leaks)
            part = shifts[:, columns].copy()
            sweeps.move(block.reshape(-1), plan, lines.NO_RELAXATION, part, layout.floor, layout.threads)

        home.exchange(self.exchange, drift)

    def _measure(self, shape: Indices, weights: Array, phase: int, sums: Array) -> None:
        places = self.home.places(self.table.positions)
        for axis, n in enumerate(shape.tolist()):
            firsts, stride, scale = sampled_lines(shape, axis, phase)
            if axis >= self.table.dim:  # such a line lies in one row
                firsts = firsts[places[firsts // self.f.shape[1]] >= 0]
            mine = _held_parts(self.f, places, firsts, stride, n)
            mine = mine if axis >= self.table.dim else self.home.share_of_total(mine)
            sums[axis] = scale * differences(mine.reshape(-1), n * np.arange(len(mine)), 1, n, weights)
        sums[:] = self.home.total(sums)


@njit(cache=True)
def _held_parts(f: Array, places: Indices, firsts: Indices, stride: int, n: int) -> Array:
    """Lines of the whole grid, with zeros where another rank holds the cell."""
    parts, (down, across) = np.zeros((len(firsts), n)), divmod(stride, f.shape[1])
    for line, first in enumerate(firsts):
        row, column = divmod(first, f.shape[1])
        for j in range(n):
            if places[row + j * down] >= 0:
                parts[line, j] = f[places[row + j * down], column + j * across]
    return parts


def passes_on(table: HeldTable) -> Passes:
    if isinstance(table.home, Device):
        from .device_passes import DevicePasses

        return DevicePasses(table)
    return RankPasses(table) if table.home.size > 1 else Passes(table)

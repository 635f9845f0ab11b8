"""The stages of a Strang step, for each place where a density may be held."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from ..mesh.device import Device
from ..mesh.homes import Indices
from ..mesh.phase import HeldTable
from ..models.arguments import Array
from ..simd import LANES
from . import lines, strang, sweeps
from .roughness import binomials, differences, sampled_differences, sampled_lines
from .strang import Flight, Layout

if TYPE_CHECKING:
    from ..mesh.ranks import Ranks


class Passes:
    """Changes the values of `table` in place. In one process's memory the whole loop is compiled."""

    def __init__(self, table: HeldTable) -> None:
        self.table, self.home, self.f = table, table.home, table.held

    def advance(self, layout: Layout, run: Flight, begin: int, end: int) -> None:
        strang.advance(self.f.reshape(-1), layout, run, begin, end)

    def roughness(self, degree: int) -> Array:
        """Per axis, ‖Δᵖf‖₁/2ᵖ for p = `degree`."""
        grid, sums = self.table.grid, np.zeros(2 * self.table.dim)
        self._measure(np.array(grid.shape), binomials(degree), 0, sums)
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

    def _kick(self, layout: Layout, matrix: lines.Relaxation, shifts: Array) -> None:
        mine = shifts.take(self.home.rows(self.table.positions), axis=1)
        sweeps.move(self.f.reshape(-1), layout.kick, matrix, mine, layout.floor, layout.threads)

    def _sums(self, layout: Layout) -> Array:
        sums = np.zeros((self.table.positions, len(layout.kick.terms)))
        sums[self.home.rows(len(sums))] = layout.kick.sums
        return self.home.total(sums)

    def _drift(self, layout: Layout, shifts: Array) -> None:
        positions, whole = self.table.positions, layout.drift
        arrivals = self.home.arrivals(positions)

        def drift(block: Array, columns: slice) -> Array:
            leaks = whole.leaks[columns.start // LANES :][: -(-block.shape[1] // LANES)]
            plan, part = whole._replace(starts=arrivals * block.shape[1], leaks=leaks), shifts[:, columns].copy()
            sweeps.move(block.reshape(-1), plan, lines.NO_RELAXATION, part, layout.floor, layout.threads)
            return block

        self.home.exchange(self.f, positions, drift, self.f, positions)

    def _measure(self, shape: Indices, weights: Array, phase: int, sums: Array) -> None:
        d, positions, velocities = self.table.dim, self.table.positions, self.table.velocities
        places = self.home.places(positions)
        for axis, n in enumerate(shape.tolist()):
            firsts, stride, scale = sampled_lines(shape, axis, phase)
            rows, columns = divmod(firsts, velocities)
            if axis >= d:
                firsts = (places[rows] * velocities + columns)[places[rows] >= 0]
                sums[axis] = scale * differences(self.f.reshape(-1), firsts, stride, n, weights)
                continue
            cells = places[rows[:, None] + stride // velocities * np.arange(n)]
            lines, is_held = np.zeros(cells.shape), cells >= 0
            lines[is_held] = self.f[cells[is_held], np.broadcast_to(columns[:, None], cells.shape)[is_held]]
            mine = self.home.share_of_total(lines)
            sums[axis] = scale * differences(mine.reshape(-1), n * np.arange(len(mine)), 1, n, weights)
        sums[:] = self.home.total(sums)


def passes_on(table: HeldTable) -> Passes:
    if isinstance(table.home, Device):
        from .device_passes import DevicePasses

        return DevicePasses(table)
    return RankPasses(table) if table.home.size > 1 else Passes(table)

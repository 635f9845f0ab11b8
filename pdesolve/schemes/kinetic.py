"""Strang splitting of the kinetic equation into two exactly solved parts, on a grid of fixed cells."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from ..mesh import lagrange
from ..mesh.grid import Axis
from ..mesh.homes import Held
from ..mesh.monomials import moment_indices, monomials, powers
from ..mesh.phase import HeldTable
from ..mesh.projection import spread
from ..models.arguments import Array
from ..models.dynamics import Langevin
from ..models.laws import open_mesh
from ..simd import LANES
from . import lines, strang, sweeps
from .forces import slopes
from .passes import passes_on
from .roughness import binomials, sweep_error

CELLS_PER_THREAD = 6_000  # below this, waking another thread costs more than it saves
LEAST_SHARE = 0.03  # of the negligible mass: the weights at the ends of a stencil that are not worth their time
SKIPPED = {1: 1, 2: 10, 3: 20}  # by dimension: the floor over its safe value, as few of the cells below it are near it
CACHED_CELLS = 2**20  # beyond these, a drift reads several tiles at a time, which takes scratch memory
WIDEST_PANEL, PANELS_PER_THREAD = 8, 8  # tiles at most, and at least so many panels, for the balance and the memory
CELLS_PER_CALL = 2_000_000  # updates between returns to Python, which shows progress and answers Ctrl-C


@dataclass
class Run:
    """What happened in a run of steps."""

    travel: Array  # how far the box moved
    leaks: Array  # (axes, 2): the signed mass that left through the low and the high faces
    roughness: Array  # by step and axis, if it was measured
    exposure: Array  # per axis, the L1 error of a step per unit of roughness


class KineticScheme:
    """Advances centre values of μ(x, v) from `start`, on its cells and wherever it is held.

    With `follow`, the box moves with the mean, which costs nothing because every step shifts the density anyway.
    A pass leaves in place cells that together hold about the mass `negligible`. With `kinked`, the force is
    averaged over the cells where it is not smooth.
    """

    def __init__(
        self, model: Langevin, start: HeldTable, order: int, follow: bool, negligible: float, kinked: bool = False
    ) -> None:
        grid, home, velocities = start.grid, start.home, start.velocities
        self.model, self.grid, self.start, self.order, self.kinked = model, grid, start, order, kinked
        self.least_share = LEAST_SHARE * negligible
        self.d = d = start.dim
        self.middle, self.position = grid.bounds.mean(axis=1), open_mesh(grid.centres[:d])
        self.gradient = self._gradient(np.zeros(2 * d))
        by_position, by_velocity = monomials(grid.position), monomials(grid.velocity)
        threads = max(min(home.threads, grid.size // home.size // CELLS_PER_THREAD), 1)
        tallied = by_velocity if follow or model.preconditioner.interacting else by_velocity[:0]
        self.layout = strang.Layout(
            plan_pass(grid.shape[:d], velocities, velocities, by_position[:0], order, threads, self.least_share),
            plan_pass(grid.shape[d:], len(start.held), 0, tallied, order, threads, self.least_share),
            by_position,
            by_velocity,
            moment_indices(d),
            np.array(grid.shape),
            grid.widths,
            binomials(order + 1),
            max(SKIPPED[d] * negligible / (grid.size * grid.cell_volume), 1e-280),
            threads,
            follow,
            model.preconditioner.is_covariance,
        )
        self.offset, self.cov, self.masses = start.mean - self.middle, start.cov, start.sums[:, 0]
        self.L = np.array(model.preconditioner(start.mean[:d], self.cov[:d, :d]), order="C")

    def run(
        self, f: Held, span: float, steps: int, travel: Array | None, on_steps: Callable[[int], None], measure: bool
    ) -> Run:
        """Fill `f` with the density after `steps` steps. A box that follows ends up moved by `travel`, if given."""
        d, dt, layout, preconditioner = self.d, span / steps, self.layout, self.model.preconditioner
        decay, impulse, noise = self.model.relaxation(dt)
        flight = strang.Flight(
            steps,
            dt,
            decay,
            impulse,
            _relaxation(self.grid.velocity, decay, noise, self.least_share),
            lines.NO_RELAXATION,
            np.empty(0) if travel is None else self.middle + travel,
            self.offset,
            self.middle.copy(),
            self.offset.copy(),
            self.cov.copy(),
            self.masses.copy(),
            self.gradient.copy(),
            self.L.copy(),
            self.L.copy(),
            np.zeros(2 * d),
            np.zeros((measure * (steps + 1), 2 * d)),
        )
        home, back_end = self.start.home, passes_on(self.start.holding(f))
        home.by_pieces(home.xp.copyto, f, self.start.held)
        layout.drift.leaks[:] = layout.kick.leaks[:] = 0

        stages = 2 * steps + 1
        per_call = 1 if preconditioner.function else 2 if layout.follow else 2 * (CELLS_PER_CALL // self.grid.size + 1)
        for begin, end in pairwise([0, *range(1 if layout.follow else per_call, stages, per_call), stages]):
            if preconditioner.function and begin % 2 == 0:
                length = dt if 0 < begin < stages - 1 else dt / 2
                M, flight.L[:] = preconditioner.drift(
                    flight.centre + flight.offset, flight.cov, length, strang.DRIFT_SUBSTEPS
                )
                flight.M[:] = M / length
            if layout.follow and begin % 2 == 1:
                flight.gradient[:] = self._gradient(flight.centre - self.middle)
            back_end.advance(layout, flight, begin, end)
            on_steps(end // 2 - begin // 2)

        volume = self.grid.cell_volume
        leaks = home.total(np.concatenate([layout.drift.leaks.sum(axis=0), layout.kick.leaks.sum(axis=0)]))
        flight.reach[d:] += (1 - decay) * layout.shape[d:] / 2
        exposure = sweep_error(self.order + 1) * np.minimum(2 * flight.reach, 1)
        return Run(flight.centre - self.middle, leaks * volume, flight.roughness * volume, exposure)

    def _gradient(self, travel: Array) -> Array:
        """∇U under the box, once it has moved by `travel`, and 0 where it is not finite."""
        if self.kinked:
            return slopes(self.model.potential, self.grid.moved(travel).position).gradient
        points = (x + by for x, by in zip(self.position, travel, strict=False))
        gradient = self.model.potential.gradient(*points, scale=8 * self.grid.widths[: self.d]).reshape(self.d, -1)
        return np.where(np.isfinite(gradient).all(axis=0), gradient, 0)


def plan_pass(
    shape: tuple[int, ...], blocks: int, stride: int, terms: Array, order: int, threads: int, least_share: float = 0.0
) -> sweeps.Pass:
    """Shares of a cell below `least_share` go to the nearest cell that gets a larger one."""
    is_large = stride and (threads > 1 or math.prod(shape) * blocks > CACHED_CELLS)
    panel = min(max(blocks // (LANES * threads * PANELS_PER_THREAD), 1), WIDEST_PANEL) if is_large else 1
    size = sweeps.scratch_size(shape, order + 1, panel)
    memory = np.empty(threads * size + LANES)
    scratch = memory[-memory.ctypes.data // 8 % LANES :][: threads * size].reshape(threads, size)
    sums, leaks = np.zeros((blocks, len(terms))), np.zeros((-(-blocks // LANES), len(shape), 2))
    kept = max(int((_largest_shares(order + 1) > least_share).sum()) - 1, 0)
    starts = stride * np.arange(math.prod(shape) if stride else 0)
    nodes = 1 / lagrange.denominators(order + 1)
    last = np.array([axes.count(len(shape) - 1) for axes in powers(len(shape))])
    return sweeps.Pass(np.array(shape), starts, np.empty(0), panel, nodes, kept, terms, last, sums, leaks, scratch)


@lru_cache
def _largest_shares(taps: int) -> Array:
    """The sizes of the Lagrange weights half way between the middle nodes, from there outward."""
    return np.abs(lagrange.weights(np.array([0.5]), taps)[1][0, taps // 2 :])


@lru_cache(maxsize=6)
def _relaxation(axes: tuple[Axis, ...], decay: float, noise: float, least_share: float) -> lines.Relaxation:
    """The Ornstein–Uhlenbeck propagator: each cell's mass goes to a Gaussian nearer to the middle of the box."""
    if decay == 1:
        return lines.NO_RELAXATION
    middles = [(axis.low + axis.high) / 2 for axis in axes]
    bands = [spread(axis, c + decay * (axis.centres - c), noise) for axis, c in zip(axes, middles, strict=True)]
    bands = [band.trimmed(least_share) for band in bands]
    cells = max(axis.cells for axis in axes)
    width = int(min(cells, (max(band.weights.shape[1] for band in bands) + lines.ROWS + 1) / max(decay, 1e-9) + 2))
    rows = (len(axes), -(-cells // lines.ROWS))
    matrix = lines.Relaxation(
        np.zeros((*rows, width, lines.ROWS)), np.zeros(rows, int), np.full(rows, -1), np.zeros((len(axes), 2, cells))
    )
    for axis, band in enumerate(bands):
        lines.pack_rows(*band, matrix, axis)
    return matrix

"""Strang splitting of the kinetic equation into two exactly solved parts, on a grid of fixed cells."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numba
import numpy as np

from ..mesh.grid import Axis, Grid
from ..mesh.projection import spread
from ..models.arguments import Array
from ..models.dynamics import Langevin
from . import sweeps
from .forces import Slopes, slopes
from .roughness import roughness, sweep_error
from .simd import LANES

CELLS_PER_THREAD = 12_000  # below this, waking another thread costs more than it saves


@dataclass
class Run:
    """What happened in a run of steps."""

    travel: Array  # how far the box moved
    leaks: Array  # (axes, 2): the signed mass that left through the low and the high faces
    roughness: list[Array]  # by step and axis, if it was measured
    exposure: Array  # per axis, the L1 error of a step per unit of roughness


class KineticScheme:
    """Advances centre values of μ(x, v) from `start`, on the cells of `grid`.

    With `follow`, the box moves with the mean, which costs nothing because every step shifts the density anyway.
    A pass leaves in place cells that together hold less than the mass `negligible`.
    """

    def __init__(self, model: Langevin, grid: Grid, start: Array, order: int, follow: bool, negligible: float) -> None:
        self.model, self.grid, self.start, self.order, self.follow = model, grid, start, order, follow
        self.d = d = len(grid.position)
        self.widths, self.middle = grid.widths, grid.bounds.mean(axis=1)
        self.floor = max(negligible / (grid.size * grid.cell_volume), 1e-280)
        self.slopes = slopes(model.potential, grid.position)
        self.position_terms, self.velocity_terms = _monomials(grid.position), _monomials(grid.velocity)
        self.threads = max(min(numba.get_num_threads(), grid.size // CELLS_PER_THREAD), 1)
        self.tracks_moments = follow or model.preconditioner.interacting
        positions, velocities = self.position_terms.shape[1], self.velocity_terms.shape[1]
        self.start_sums = start.reshape(positions, velocities) @ self.velocity_terms.T
        tallied = self.velocity_terms if self.tracks_moments else self.velocity_terms[:0]
        self.drift_pass = self._plan(grid.shape[:d], velocities, velocities, self.position_terms[:0])
        self.velocity_pass = self._plan(grid.shape[d:], positions, 0, tallied)

    def _plan(self, shape: tuple[int, ...], blocks: int, stride: int, terms: Array) -> sweeps.Pass:
        size = sweeps.scratch_size(shape, self.order + 1)
        memory = np.empty(self.threads * size + LANES)
        scratch = memory[-memory.ctypes.data // 8 % LANES :][: self.threads * size].reshape(self.threads, size)
        sums, leaks = np.zeros((blocks, len(terms))), np.zeros((-(-blocks // LANES), self.d, 2))
        return sweeps.Pass(np.array(shape), stride, _lagrange_factors(self.order + 1), terms, sums, leaks, scratch)

    def run(
        self, f: Array, span: float, steps: int, travel: Array | None, on_step: Callable[[], None], measure: bool
    ) -> Run:
        """Fill `f` with the density after `steps` steps. A box that follows ends up moved by `travel`, if given."""
        d, dt, h = self.d, span / steps, self.widths[:, None]
        decay, impulse, noise = self.model.relaxation(dt)
        relaxation = _relaxation(self.grid.velocity, decay, noise)
        velocities, gradient = self.velocity_terms[1 : d + 1], self.slopes.gradient
        np.copyto(f, self.start)
        self.drift_pass.leaks[:] = self.velocity_pass.leaks[:] = 0

        # The box's middle is at `centre`. In a box that follows, the mean keeps its place `anchor` in the box.
        sums, centre = self.start_sums, self.middle.copy()
        anchor, cov = self._moments(sums)
        offset, rough, reach = anchor, [], np.zeros(2 * d)
        landing = None if travel is None else self.middle + travel
        for step in range(steps + 1):
            M, L = self.model.preconditioner.drift(centre + offset, cov, dt if 0 < step < steps else dt / 2)
            moved = centre[:d] + M @ centre[d:]
            if self.follow:
                aim = moved + offset[:d] + M @ offset[d:] - anchor[:d]
                centre[:d] = aim if landing is None or step < steps else landing[:d]
            shifts = (M @ velocities + (moved - centre[:d])[:, None]) / h[:d]
            self._move(f, self.drift_pass, sweeps.NO_RELAXATION, shifts)
            if measure:
                reach[:d] = np.maximum(reach[:d], np.abs(shifts).max(axis=1))
                rough.append(roughness(f, self.grid.cell_volume, self.order + 1, step))
            if step == steps:
                break

            if self.follow:
                gradient = self.slopes_at(centre - self.middle).gradient
            kicks = -impulse * L.T @ gradient
            moved = decay * centre[d:]  # the matrix contracts towards the middle of the box, not towards v = 0
            if self.follow:
                aim = moved + decay * offset[d:] + kicks @ sums[:, 0] / sums[:, 0].sum() - anchor[d:]
                centre[d:] = aim if landing is None or step < steps - 1 else landing[d:]
            shifts = (kicks + (moved - centre[d:])[:, None]) / h[d:]
            self._move(f, self.velocity_pass, relaxation, shifts)
            if measure:
                reach[d:] = np.maximum(reach[d:], np.abs(shifts).max(axis=1))
            if self.tracks_moments:
                sums = self.velocity_pass.sums
                offset, cov = self._moments(sums)
            on_step()

        leaks = np.vstack([self.drift_pass.leaks.sum(axis=0), self.velocity_pass.leaks.sum(axis=0)])
        reach[d:] += (1 - decay) * np.array(self.grid.shape[d:]) / 2
        exposure = sweep_error(self.order + 1) * np.minimum(2 * reach, 1)
        return Run(centre - self.middle, leaks * self.grid.cell_volume, rough, exposure)

    def slopes_at(self, travel: Array) -> Slopes:
        """The slopes of the potential under the box, once it has moved by `travel`."""
        return slopes(self.model.potential, self.grid.moved(travel).position) if self.follow else self.slopes

    def _move(self, f: Array, plan: sweeps.Pass, matrix: sweeps.Relaxation, shifts: Array) -> None:
        if not math.isfinite(shifts.sum()):
            raise FloatingPointError("a step moved the density by an infinite distance")
        if self.threads == 1:
            sweeps.move_blocks(f.reshape(-1), plan, matrix, shifts, self.floor, 0, 1)
        else:
            sweeps.move_blocks_in_threads(f.reshape(-1), plan, matrix, shifts, self.floor, self.threads)

    def _moments(self, sums: Array) -> tuple[Array, Array]:
        """The mean of (x, v), from the middle of the box, and its covariance."""
        raw = (self.position_terms @ sums).take(_moment_indices(self.d))
        raw /= raw[0, 0] or 1.0
        mean = raw[0, 1:]
        return mean, raw[1:, 1:] - mean[:, None] * mean


def _monomials(axes: tuple[Axis, ...]) -> Array:
    """1, the coordinates from the middle of the box, and their products in pairs, by cell."""
    lines = [axis.centres - (axis.low + axis.high) / 2 for axis in axes]
    linear = [z.ravel() for z in np.meshgrid(*lines, indexing="ij", copy=False)]
    products = [a * b for i, a in enumerate(linear) for b in linear[i:]]
    return np.array([np.ones(len(linear[0])), *linear, *products])


@lru_cache
def _moment_indices(d: int) -> sweeps.Indices:
    """Where E[a b] stands, for a and b in (1, x, v), in the table of position by velocity monomials."""
    terms = [(), *((i,) for i in range(d)), *((i, j) for i in range(d) for j in range(i, d))]
    factors = [((), ()), *(((i,), ()) for i in range(d)), *(((), (i,)) for i in range(d))]

    def index(x: tuple[int, ...], v: tuple[int, ...]) -> int:
        return terms.index(tuple(sorted(x))) * len(terms) + terms.index(tuple(sorted(v)))

    return np.array([[index(a[0] + b[0], a[1] + b[1]) for b in factors] for a in factors])


@lru_cache
def _lagrange_factors(taps: int) -> Array:
    """1/Π(i − j) over j ≠ i, for `taps` nodes one apart."""
    return np.array([(-1) ** (taps - 1 - i) / (math.factorial(i) * math.factorial(taps - 1 - i)) for i in range(taps)])


@lru_cache(maxsize=6)
def _relaxation(axes: tuple[Axis, ...], decay: float, noise: float) -> sweeps.Relaxation:
    """The Ornstein–Uhlenbeck propagator: each cell's mass goes to a Gaussian nearer to the middle of the box."""
    if decay == 1:
        return sweeps.NO_RELAXATION
    middles = [(axis.low + axis.high) / 2 for axis in axes]
    bands = [spread(axis, c + decay * (axis.centres - c), noise) for axis, c in zip(axes, middles, strict=True)]
    cells = max(axis.cells for axis in axes)
    width = int(min(cells, (max(band.weights.shape[1] for band in bands) + sweeps.ROWS + 1) / max(decay, 1e-9) + 2))
    rows = (len(axes), -(-cells // sweeps.ROWS))
    matrix = sweeps.Relaxation(
        np.zeros((*rows, width, sweeps.ROWS)), np.zeros(rows, int), np.full(rows, -1), np.zeros((len(axes), 2, cells))
    )
    for axis, band in enumerate(bands):
        sweeps.pack_rows(*band, matrix, axis)
    return matrix

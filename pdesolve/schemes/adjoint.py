"""The transpose of the kinetic Strang step, which takes an observable one step back in time:

    drift      g(x, v) ← g(x + L v dt, v)
    velocity   g(x, v) ← E g(x, a v − b Lᵀ∇U + s N(0, I))

The shifts are the forward sweeps, run the other way. They take g to be 0 outside the box, and that jump sends out
waves two cells long, which travel against the flow. So each step also damps the shortest waves, and fades g out in a
margin that the paths of interest do not reach.
"""

from collections.abc import Callable
from functools import lru_cache

import numba
import numpy as np
from scipy import sparse

from ..mesh.grid import Grid
from ..mesh.projection import along, spread
from ..models.arguments import Array
from ..models.dynamics import Langevin
from ..models.laws import tensor_rule
from . import lines, sweeps
from .extrapolation import RUNS, SIXTH_ORDER
from .forces import slopes
from .kinetic import CELLS_PER_THREAD, plan_pass
from .roughness import binomials

ORDER = 15  # a wider stencil needs fewer cells, but feels the faces from further away
DAMPING = 1.0  # of the shortest wave, per cell that the fastest line moves
FADING = 1.0  # likewise, of the outermost cell; either of them reflects waves if it is much stronger
SEGMENT = 4  # steps of the coarsest of the three runs that are extrapolated together


class AdjointScheme:
    """`preconditioner` gives L by time. `speeds` are the largest that matter along each axis. `margin` is in cells."""

    def __init__(
        self, model: Langevin, grid: Grid, preconditioner: Callable[[float], Array], speeds: Array, margin: int
    ) -> None:
        self.margin = margin
        self.model, self.grid, self.preconditioner, d = model, grid, preconditioner, len(grid.position)
        self.gradient, self.crossings = slopes(model.potential, grid.position).gradient, speeds / grid.widths
        self.velocities = tensor_rule(grid.centres[d:], grid.centres[d:])[0].T
        self.widths = grid.widths.reshape(2, d, 1)
        self.threads = max(min(numba.get_num_threads(), grid.size // CELLS_PER_THREAD), 1)
        positions, velocities = self.gradient.shape[1], self.velocities.shape[1]
        self.drift = plan_pass(grid.shape[:d], velocities, velocities, np.zeros((0, positions)), ORDER, self.threads)
        self.kick = plan_pass(grid.shape[d:], positions, 0, np.zeros((0, velocities)), ORDER, self.threads)

    def advance(self, g: Array, late: float, early: float, segments: int, extrapolate: bool) -> Array:
        """From the time `late` back to `early`: of order 6 with `extrapolate`, or else of order 2 and much cheaper."""
        span = (late - early) / segments
        runs = list(zip(RUNS, SIXTH_ORDER, strict=True)) if extrapolate else [(1, 1.0)]
        matrices = {run: self._matrices(span / (run * SEGMENT)) for run, _ in runs}
        for segment in range(segments):
            total = np.zeros_like(g)
            for run, weight in runs:
                total += weight * self._run(g.copy(), late - segment * span, span, run * SEGMENT, matrices[run])
            g = total
        return g

    def _matrices(self, dt: float) -> list[sparse.csr_array]:
        """What acts along each axis after a kick: the damping, and on a velocity the friction and noise."""
        decay, _, noise = self.model.relaxation(dt)
        matrices = [_damping(n, self.crossings[i] * dt, self.margin) for i, n in enumerate(self.grid.shape)]
        for i, axis in enumerate(self.grid.velocity, len(self.grid.position)):
            band = spread(axis, decay * axis.centres, noise)
            matrices[i] = band.matrix(band.cells, axis.cells) @ matrices[i]
        return matrices

    def _run(self, g: Array, late: float, span: float, steps: int, matrices: list[sparse.csr_array]) -> Array:
        dt = span / steps
        impulse = self.model.relaxation(dt)[1]
        for step in range(steps + 1):
            M = (dt if 0 < step < steps else dt / 2) * self.preconditioner(late - step * dt)
            self._shift(g, self.drift, -M @ self.velocities / self.widths[0])
            if step < steps:
                L = self.preconditioner(late - (step + 0.5) * dt)
                self._shift(g, self.kick, impulse * L.T @ self.gradient / self.widths[1])
                for axis, matrix in enumerate(matrices):
                    g = along(matrix, g, axis)
        return g

    def _shift(self, g: Array, plan: sweeps.Pass, shifts: Array) -> None:
        sweeps.move(g.reshape(-1), plan, lines.NO_RELAXATION, shifts, 1e-280, self.threads)


def _damping(cells: int, travel: float, margin: int) -> sparse.csr_array:
    """For a step that moves `travel` cells: 1 − s·sin(k/2)^(ORDER + 1), and the fading at the faces."""
    matrix = np.expm1(-DAMPING * travel) * _shortest_waves(cells)
    matrix.setdiag(matrix.diagonal() + 1)
    depth = np.clip(1 - np.minimum(np.arange(cells), np.arange(cells)[::-1]) / margin, 0, 1)
    matrix.data *= np.repeat(np.exp(-FADING * travel * depth**3), np.diff(matrix.indptr))
    return matrix


@lru_cache(maxsize=16)
def _shortest_waves(cells: int) -> sparse.csr_array:
    """ΔᵀΔ for the differences Δ that fit in the box, so that it leaves polynomials alone even at the faces."""
    degree = (ORDER + 1) // 2
    difference = sparse.diags_array(list(binomials(degree)), offsets=range(degree + 1), shape=(cells - degree, cells))
    return sparse.csr_array(difference.T @ difference)

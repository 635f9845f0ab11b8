"""Time steps of the hydrodynamic system on a grid of fixed cells: Ketcheson's SSP Runge–Kutta method (10, 4)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import njit
from numba.extending import register_jitable

from ..mesh.grid import Grid
from ..models.arguments import Array
from ..models.hydrodynamic import Hydrodynamic
from ..models.laws import open_mesh
from ..models.preconditioners import symmetric_root
from ..simd import LANES
from . import fluid_passes as passes
from .fluid_passes import BLOCK, Fluid, compiled, serial_pass, threaded_pass
from .forces import slopes

# From the cells j−3 … j+4 to face j, by order.
STENCILS = {
    1: np.array([0, 0, 0, 1, 0, 0, 0, 0.0]),
    3: np.array([0, 0, -1, 5, 2, 0, 0, 0]) / 6,
    5: np.array([0, 2, -13, 47, 27, -3, 0, 0]) / 60,
}
SEVENTH = np.array([-3, 25, -101, 319, 214, -38, 4, 0]) / 420
CENTRED = np.array([-3, 29, -139, 533, 533, -139, 29, -3]) / 840  # of eighth order, with no damping
SMOOTH_CENTRING = 0.75  # its share in a smooth flow, for that much less error: the rest damps what is unresolved
SMOOTH_STENCIL = SEVENTH + SMOOTH_CENTRING * (CENTRED - SEVENTH)
GHOSTS = 4
STAGES = 10
MOST_TRAVEL = 0.33  # cells in a substep of dt/6, summed over the axes; a jump stays monotone up to 1/3
SMOOTH_TRAVEL = 0.5  # in a smooth flow: beyond it the flux that keeps ρ ≥ 0 is too little for a steep tail
AIM = 0.3 / MOST_TRAVEL  # of the limit: nearer to it there are fewer steps, and more that have to be redone
FIRST_STEP = 0.5  # of that in a smooth flow, which has yet to gather speed: a whole one would make most of the error
RUN_UP = 1 / 40  # of the box: gas at rest counts as moving at the speed that the force gives it over this distance
CELLS_PER_THREAD = 6_000  # below this, waking another thread costs more than it saves


class Orders(NamedTuple):
    """How far a run of steps goes."""

    span: float
    steps: int  # at most
    longest: float  # step
    age: float  # the time since the start, from which the drag has been relaxing the velocity
    first_relaxation: float  # κ dt at the start
    leak: float  # a step that would lose more mass than this through the faces is not taken, and ends the run
    aim: float = AIM
    smoothness: float = 0.0  # of the flow, from 0 where it may have a jump to 1


class Run(NamedTuple):
    elapsed: float
    steps: int
    stages: int  # with those of steps that were redone
    is_leaking: bool


class Outcome(NamedTuple):
    state: Array
    totals: Array  # of each component, with what has left the box
    leaks: Array  # (axes, 2): the mass lost through the low and the high faces, with a step that was not taken
    run: Run


class FluidScheme:
    """Advances centre values of (ρ, ρu) on `grid`. A cell with no more than the mass `vacuum` is empty."""

    def __init__(self, model: Hydrodynamic, grid: Grid, order: int, vacuum: float) -> None:
        self.model, self.grid, self.middle = model, grid, np.array([(axis.low + axis.high) / 2 for axis in grid.axes])
        d = len(grid.shape)
        # Successive rows share their ghosts, so only the first axis needs them on both sides.
        self.shape = (grid.shape[0] + 2 * GHOSTS + 1, *(n + GHOSTS for n in grid.shape[1:]))
        self.inside = [slice(GHOSTS - (k > 0), GHOSTS - (k > 0) + n) for k, n in enumerate(grid.shape)]
        strides = np.array([math.prod(self.shape[k + 1 :]) for k in range(d)])
        first, count = (GHOSTS - 1) * int(strides[0]), -(-(grid.shape[0] + 2) * int(strides[0]) // LANES) * LANES
        cells = math.prod(self.shape) + LANES
        found = slopes(model.potential, grid.position)
        self.undefined = found.undefined.nonzero()[0]  # the cells where the force is not finite
        self.fluid = f = Fluid(
            state=np.zeros((d + 1, cells)),
            density=np.zeros(cells),
            velocity=np.zeros((d, cells)),
            normal=np.zeros((d, cells)),
            flux=np.zeros((d, d + 1, cells)),
            gradient=np.zeros((d, cells)),
            place=np.zeros((d, cells)),
            floor=np.full(cells, np.inf),
            tallies=np.zeros((-(-count // BLOCK), 3 * LANES)),
            strides=strides,
            widths=grid.widths,
            stencil=STENCILS[order],
            L=np.zeros((d, d)),
            lag=np.zeros((d, d)),
            first=first,
            last=first + count,
            order=order,
            pressure=model.pressure,
            drag=model.drag,
            most_travel=MOST_TRAVEL,
        )
        self._box(f.floor)[:] = vacuum / grid.cell_volume
        self._box(f.gradient)[:] = found.gradient.reshape(d, *grid.shape)
        if model.preconditioner.interacting:
            for row, x, middle in zip(f.place, open_mesh(grid.centres), self.middle, strict=True):
                self._box(row)[:] = x - middle
        else:
            f.L[:] = model.preconditioner(self.middle, f.L)
        self.registers = np.zeros((2, d + 1, cells))
        self.threads = min(numba.get_num_threads(), most) if (most := grid.size // CELLS_PER_THREAD) > 1 else 1

    @staticmethod
    def copies(dim: int) -> int:
        """Arrays of the grid's size that a scheme holds."""
        return (dim + 3) * (dim + 1) + 4 * dim + 2

    def _padded(self, array: Array) -> Array:
        return array[..., :-LANES].reshape(*array.shape[:-1], *self.shape)

    def _box(self, array: Array) -> Array:
        index: Any = (..., *self.inside)
        return self._padded(array)[index]

    def _tuned(self, smoothness: float) -> Fluid:
        """The same arrays, with less damping and longer steps for a smoother flow."""
        f = self.fluid
        return f._replace(
            stencil=f.stencil + smoothness * (f.order == 5) * (SMOOTH_STENCIL - f.stencil),
            most_travel=MOST_TRAVEL + smoothness * (SMOOTH_TRAVEL - MOST_TRAVEL),
        )

    def run(self, state: Array, orders: Orders) -> Outcome:
        f, preconditioner = self._tuned(orders.smoothness), self.model.preconditioner
        f.state[:] = 0
        self._box(f.state)[:] = state
        lengths = np.array([RUN_UP * axis.length for axis in self.grid.axes])
        arguments = (f, self.registers, np.zeros((2, *f.L.shape)), lengths, preconditioner.interacting, orders)
        if preconditioner.function or self.threads > 1:
            run = _steps(self._precondition, self._pass, *arguments)
        else:
            run = _compiled_steps(*arguments)
        padded, leaks = self._padded(f.state[0]), np.empty((len(lengths), 2))
        for k, inside in enumerate(self.inside):
            leaks[k] = [padded[(slice(None),) * k + (at,)].sum() for at in (inside.start - 1, inside.stop)]
        result, volume = self.registers[0] if run.is_leaking else f.state, self.grid.cell_volume
        return Outcome(self._box(result).copy(), result.sum(axis=1) * volume, leaks * volume, run)

    def _precondition(self, f: Fluid, stiffness: float) -> None:
        mean, cov = _moments(f.tallies, len(f.L))
        _set_preconditioner(f, self.model.preconditioner(self.middle + mean, cov), stiffness)

    def _pass(self, f: Fluid, kind: np.int64, dt: float) -> None:
        if self.threads > 1:
            threaded_pass(f, kind, dt, self.threads)
        else:
            serial_pass(f, kind, dt)


@register_jitable(inline="always")
def _steps(
    precondition: Callable[[Fluid, float], None], run: Callable[[Fluid, Any, float], None],
    f: Fluid, registers: Array, earlier: Array, lengths: Array, interacting: bool, orders: Orders,
) -> Run:  # fmt: skip
    """Take steps of ten substeps, each of dt/6. It runs compiled, or as Python around a user's L or threads."""
    elapsed, steps, stages, stage = 0.0, 0, 0, 0
    dt, last_rate, retry, lost = 0.0, np.inf, np.inf, 0.0
    while True:
        if interacting:
            run(f, passes.MOMENTS, 0.0)
            precondition(f, f.drag * dt / 6 if stage else 0.0)
        run(f, passes.PRIMITIVES, 0.0)
        rate = _rate(f)
        if stage == STAGES:
            elapsed = orders.span if dt == orders.span - elapsed else elapsed + dt
            steps, stage, retry = steps + 1, 0, np.inf
            if elapsed == orders.span or steps == orders.steps:
                return Run(elapsed, steps, stages, False)
        if stage == 0:
            dt = _next_step(f, lengths, orders, elapsed, rate + max(rate - last_rate, 0.0), retry)
            last_rate = rate
            _copy(f.state, registers[0])
            _copy(f.L, earlier[0])
        elif rate * dt / 6 > f.most_travel:
            _copy(registers[0], f.state)
            stage, retry = 0, dt * max(0.9 * AIM * f.most_travel / (rate * dt / 6), 0.3)
            continue
        run(f, passes.FLUXES, 0.0)
        run(f, passes.UPDATE, dt / 6)
        stage, stages = stage + 1, stages + 1
        if stage % 5 == 0:
            _combine(f.state, registers, stage == STAGES)
            if interacting:  # the L that a stiffly dragged velocity has settled to
                _combine(f.L, earlier, stage == STAGES)
        if stage == STAGES:
            before, lost = lost, _outside(f)
            if lost - before > orders.leak:
                return Run(elapsed, steps, stages, True)


@compiled
def _compiled_steps(
    f: Fluid, registers: Array, earlier: Array, lengths: Array, interacting: bool, orders: Orders
) -> Any:
    return _steps(_precondition_by_covariance, serial_pass, f, registers, earlier, lengths, interacting, orders)


@compiled
def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@compiled
def _combine(q: Array, registers: Array, is_last: bool) -> None:
    """From q₀, q₅ goes on as q₀ + 0.4 (q₅ − q₀), and q₁₀ ends as q₀ + 0.36 (q₅ − q₀) + 0.6 (q₁₀ − q₀)."""
    start, kept = registers[0], registers[1]
    for i in range(len(q)):
        for j in range(q.shape[1]):
            change = q[i, j] - start[i, j]
            q[i, j] = start[i, j] + (0.36 * kept[i, j] + 0.6 * change if is_last else 0.4 * change)
            kept[i, j] = change


@compiled
def _outside(f: Fluid) -> float:
    mass = 0.0
    for j in range(f.first, f.last):
        if f.floor[j] == np.inf:
            mass += f.state[0, j]
    for width in f.widths:
        mass *= width
    return mass


@njit(cache=True, error_model="numpy")
def _moments(tallies: Array, d: int) -> tuple[Array, Array]:
    """The mean, from the middle of the box, and the covariance."""
    sums = np.zeros(tallies.shape[1])
    for block in range(len(tallies)):
        for k in range((d + 1) ** 2):
            sums[k] += tallies[block, k]
    mean, cov, mass = np.empty(d), np.empty((d, d)), sums[0] + passes.TINY
    for a in range(d):
        mean[a] = sums[(a + 1) * (d + 1)] / mass
        for b in range(a + 1):
            cov[a, b] = cov[b, a] = sums[(a + 1) * (d + 1) + b + 1] / mass - mean[a] * mean[b]
    return mean, cov


@njit(cache=True, _nrt=True)
def _precondition_by_covariance(f: Fluid, stiffness: float) -> None:
    _set_preconditioner(f, symmetric_root(_moments(f.tallies, len(f.L))[1]), stiffness)


@compiled
def _set_preconditioner(f: Fluid, L: Array, stiffness: float) -> None:
    """Under a stiff drag u ≈ −Lᵀ∇U/κ follows L at once. The substep's added inertia would make it lag by dt."""
    share = (1 - 1 / stiffness) / f.drag if stiffness > 1 and not f.pressure else 0.0
    for a in range(len(L)):
        for b in range(len(L)):
            f.lag[a, b], f.L[a, b] = share * (L[a, b] - f.L[a, b]), L[a, b]


@compiled
def _rate(f: Fluid) -> float:
    """The cells that the fastest waves cross in unit time, summed over the axes."""
    rate = 0.0
    for k in range(len(f.L)):
        fastest, square = 0.0, 0.0
        for block in range(len(f.tallies)):
            for lane in range(LANES):
                fastest = max(fastest, f.tallies[block, LANES * k + lane])
        for i in range(len(f.L)):
            square += f.L[k, i] ** 2
        rate += (fastest + math.sqrt(f.pressure * square)) / f.widths[k]
    return rate


@compiled
def _next_step(f: Fluid, lengths: Array, orders: Orders, elapsed: float, rate: float, retry: float) -> float:
    """A step that the waves, the acceleration and the drag's first relaxation allow, and that divides what is left."""
    d, gained, density, gradient = len(f.L), 0.0, f.density, f.gradient
    for k in range(d):
        push = 0.0
        for a in range(d):
            mobility, steepest = 0.0, 0.0
            for i in range(d):
                mobility += f.L[k, i] * f.L[a, i]
            for j in range(f.first, f.last if mobility else 0):
                steepest = max(steepest, abs(gradient[a, j]) if density[j] > 0 else 0.0)
            push += abs(mobility) * steepest
        if push:
            gained += min(math.sqrt(push * lengths[k]), push / f.drag) / f.widths[k]
    relaxing = orders.first_relaxation * math.exp(min(f.drag * (orders.age + elapsed) / 5, 600.0)) / f.drag
    travel, left = orders.aim * f.most_travel, orders.span - elapsed
    if orders.age + elapsed == 0:
        travel *= 1 - orders.smoothness * (1 - FIRST_STEP)
    dt = min(6 * travel / max(rate, gained), relaxing, orders.longest, retry)
    if not dt > 1e-14 * left:
        raise FloatingPointError("the step is lost in round-off")
    return left / max(math.ceil(left / dt - 1e-9), 1)

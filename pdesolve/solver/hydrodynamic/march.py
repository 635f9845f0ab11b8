"""One run through time, on cells as wide as the density's roughness allows, in a box that follows the mass."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...errors import AccuracyError, InfeasibleError
from ...mesh.cells import Cells, remap
from ...mesh.grid import Axis, Grid, covering_axes
from ...models.arguments import Array
from ...models.problem import Problem
from ...schemes.fluid import STAGES, FluidScheme, Orders, Outcome
from ..equation import Checkpoint
from ..planner import hull
from ..settings import Settings
from . import regrid
from .gauges import Reading, read
from .limits import Limits
from .placement import place, tabulated

# Of the local tolerance, by dimension: the mass that may lie beyond a face, or leave through one in a step.
TAIL = {1: 3e-5, 2: 3e-4, 3: 1e-3}
FIXED_VACUUM = 1e-14  # the mass of all the cells of a fixed grid that count as empty
LOOSEST_TOL = 0.03  # a second run that is coarser still would say nothing
FIRST_STEPS = {1: 32, 2: 6, 3: 6}  # by dimension: the cost of a segment against that of redoing one
LONGEST_RELAXATION = 2.0  # κ dt at the start, when dt is given
FULL_STEP_CELLS = 32  # per axis of a fixed grid, up to which the steps are as long as the waves allow
SEGMENT_WORK = 2e7  # cell updates, so that a run can be stopped and saved every second or so
MOST_ATTEMPTS = 40
MOST_ROOM = 48  # cells, beyond half of the box, that are added at a face which keeps leaking
SAVED = (
    "time",
    "steps",
    "state",
    "outflow",
    "leaks",
    "room",
    "pushed",
    "errors",
    "log_widths",
    "was_sharp",
    "is_relaxed",
)


def first_tolerance(settings: Settings) -> float:
    return min(settings.tol, LOOSEST_TOL)


class March:
    """The state of one run at the local tolerance `tol`.

    A moving box gives the little mass that it sheds back to the rest, so that mass and momentum are kept. Local errors
    neither fade nor add up in any known way, so only a second run can bound the error. The default tolerance is
    relaxed for the outputs from the time `crossing` on.
    """

    is_bound = False

    def __init__(
        self, problem: Problem, settings: Settings, tol: float, limits: Limits, crossing: float | None
    ) -> None:
        self.problem, self.settings, self.tol, self.limits, self.crossing = problem, settings, tol, limits, crossing
        self.time, self.steps, self.outflow, d = problem.start.time, FIRST_STEPS[problem.dim], 0.0, problem.dim
        self.leaks, self.room, self.pushed = np.zeros((d, 2)), np.zeros((d, 2)), np.zeros((d, 2), bool)
        self.resolution = regrid.Resolution(tol, first_tolerance(settings), settings.order)
        self.log_widths = np.zeros(d)  # their integral over time
        self.is_relaxed = False  # whether a shock has raised the default tolerance
        self.scheme: FluidScheme | None = None
        self._open()
        self.errors, self.was_sharp = self.reading.error + self.reading.unseen, bool(self.reading.is_sharp.any())

    @property
    def estimate(self) -> float:
        return float(self.errors.max() + self.outflow)

    @property
    def density(self) -> Cells:
        return Cells(self.grid, self.state[0])

    def _open(self) -> None:
        """Put the start on the fixed grid, or on ever finer ones until it is resolved."""
        problem = self.problem
        if self.settings.grid:
            self._start_on(self.settings.grid)
            return
        bounds = hull([part.law.support(TAIL[self.problem.dim] * self.tol) for part in problem.parts])
        details = [np.where(p.law.detail > 0, p.law.detail, np.sqrt(np.diag(p.law.cov))) for p in problem.parts]
        widths = self.resolution.gaussian_widths(np.min(details, axis=0))
        if (snapshot := tabulated(problem)) is not None:
            widths = snapshot.grid.widths
        for _ in range(MOST_ATTEMPTS):
            self._start_on(_covering(bounds, widths))
            ratio = self._wanted(self.grid, self.reading) / self.grid.widths
            if (ratio >= regrid.band(self.reading)[1]).all():
                return
            widths = self.grid.widths * np.clip(ratio, regrid.LEAST_FACTOR, 1)

    def _start_on(self, grid: Grid) -> None:
        self.limits.admit(grid, self.time)
        state, d = place(self.problem, grid), self.problem.dim
        totals = _totals(state, grid)
        if not self.settings.grid:
            # The start's own mean velocity is a cruder quadrature if that is far off, as it is across a jump.
            velocity, speed = self.problem.mean[d:], _totals(np.abs(state), grid)[1:].sum()
            is_close = np.abs(totals[1:] / totals[0] - velocity).max() <= 0.1 * self.tol * speed
            state = _with_totals(state, grid, velocity if is_close else totals[1:] / totals[0])
        elif totals[0] < 0.01:
            raise ValueError(f"the start, with mean {self.problem.mean[:d]}, lies outside {grid}: move the grid")
        elif (
            np.diff(hull([grid.bounds, *(p.law.support(1e-13) for p in self.problem.parts)])) <= np.diff(grid.bounds)
        ).all():
            state /= totals[0]
        else:
            state /= max(totals[0], 1)
            self.outflow = max(1 - totals[0], 0)
        self.grid, self.state, self.reading = grid, state, self._read(grid, state)

    def _read(self, grid: Grid, state: Array) -> Reading:
        return read(self.problem, grid, state[0], self.settings.order)

    def _wanted(self, grid: Grid, reading: Reading) -> Array:
        if not (self.is_relaxed or self.settings.has_tol):
            self.is_relaxed = self.resolution.is_shocked(grid, reading, self.problem.model.pressure > 0)
        return self.resolution.widths(grid, reading, self.is_relaxed)

    def step(self, until: float, on_time: Callable[[float], None]) -> None:
        if self.crossing is not None and self.crossing <= until:
            self.is_relaxed = True
        try:
            with np.errstate(all="ignore"):
                outcome = self._segment(until) if self.settings.grid is None else self._fixed_segment(until)
        except (FloatingPointError, np.linalg.LinAlgError):
            raise AccuracyError(self.limits.diagnosis(self.grid, self.time, 0.0)) from None
        elapsed = outcome.run.elapsed
        self.time = until if elapsed == until - self.time else self.time + elapsed
        self.log_widths += elapsed * np.log(self.grid.widths)
        self.errors = np.maximum(self.errors, self.reading.error + self.reading.unseen)
        self.was_sharp |= bool(self.reading.is_sharp.any())
        on_time(self.time)

    def _fixed_segment(self, until: float) -> Outcome:
        self.steps *= 2
        outcome = self._run(self.grid, self.state, until, FIXED_VACUUM, math.inf)
        self.state, self.reading = outcome.state, self._read(self.grid, outcome.state)
        self.leaks, self.outflow = self.leaks + outcome.leaks, self.outflow + outcome.leaks.sum()
        return outcome

    def _segment(self, until: float) -> Outcome:
        """Take some steps, again and on finer cells if the density has grown much too rough in them."""
        before, tail = self._wanted(self.grid, self.reading), TAIL[self.problem.dim] * self.tol
        widths = regrid.next_widths(self.grid, self.reading, before)
        for _ in range(MOST_ATTEMPTS):
            grid = regrid.next_grid(self.grid, self.state[0], widths, tail, self.room, self.pushed)
            outcome = self._run(grid, self._state_on(grid), until, 0.1 * tail, tail)
            reading = self._read(grid, outcome.state)
            after = self._wanted(grid, reading)
            is_coarse = after < regrid.band(reading)[0] * grid.widths
            if not is_coarse.any() or (widths < regrid.LEAST_FACTOR * before).any():
                break
            self.steps = max(outcome.run.steps // 2, 1)
            widths = np.where(is_coarse, 0.6 * widths, widths)
        self.grid, self.reading = grid, reading
        self.state = _with_totals(outcome.state, grid, outcome.totals[1:])
        self.pushed = outcome.run.is_leaking & (outcome.leaks >= 0.2 * outcome.leaks.max())
        cells = np.array(grid.shape)[:, None]
        self.room = np.where(self.pushed, np.minimum(2 * self.room + 2, cells / 2 + MOST_ROOM), 0.7 * self.room)
        if outcome.run.steps == self.steps:  # aim at a change of a tenth in the wanted widths
            change = (np.abs(np.log(after / before)) / -np.log(regrid.band(reading)[1])).max()
            self.steps = max(round(self.steps * min(max(1.2 / (change + 1e-9), 0.5), 2)), 2)
        return outcome

    def _state_on(self, grid: Grid) -> Array:
        if grid == self.grid:
            return self.state
        self.limits.admit(grid, self.time)
        if self.time == self.problem.start.time:
            self._start_on(grid)
            return self.state
        return _with_totals(remap(self.state, self.grid.axes, grid.axes), grid, _totals(self.state, self.grid)[1:])

    def _run(self, grid: Grid, state: Array, until: float, vacuum: float, leak: float) -> Outcome:
        model, settings = self.problem.model, self.settings
        if self.scheme is None or self.scheme.grid != grid:
            self.scheme = None  # let go of its arrays first
            self.scheme = FluidScheme(model, grid, settings.order, vacuum / grid.size)
        self.steps = min(self.steps, math.ceil(SEGMENT_WORK / (STAGES * (grid.size + 1000))))
        outcome = self.scheme.run(state, self._orders(grid, until, leak))
        if not np.isfinite(outcome.totals).all():
            raise FloatingPointError("the state is not finite")
        lost = outcome.state[0].ravel() * self.scheme.slopes.undefined
        if lost.sum() * grid.cell_volume > 0.1 * self.tol:
            cell = np.unravel_index(lost.argmax(), grid.shape)
            point = np.array([line[i] for line, i in zip(grid.centres, cell, strict=True)])
            raise InfeasibleError(model.potential.not_finite(point))
        self.limits.count(grid, outcome.run, self.time + outcome.run.elapsed, bool(self.reading.is_sharp.any()))
        return outcome

    def _orders(self, grid: Grid, until: float, leak: float) -> Orders:
        settings, age = self.settings, self.time - self.problem.start.time
        orders = Orders(until - self.time, self.steps, settings.dt or math.inf, age, LONGEST_RELAXATION, leak)
        if settings.dt:
            return orders
        if settings.grid is None:  # the error of a step falls as (κ dt)⁵
            smoothness = float(np.interp(self.reading.sharpness.max(), regrid.MARGIN_SHARPNESS, (1, 0)))
            return orders._replace(first_relaxation=min((100 * self.tol) ** 0.25, 1.0), smoothness=smoothness)
        # Steps of fourth order must shrink faster than the cells, to leave the order of the cells to be seen.
        fineness = FULL_STEP_CELLS / max(grid.shape)
        share = min(fineness ** max(settings.order / 4 - 1, 0), 1)
        return orders._replace(first_relaxation=min(0.5 * fineness * share, 1.0), aim=orders.aim * share)

    def checkpoint(self) -> Checkpoint:
        return {name: getattr(self, name) + 0 for name in SAVED} | {
            "bounds": self.grid.bounds,
            **self.reading._asdict(),
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        for name in SAVED:
            now = getattr(self, name)
            setattr(self, name, np.array(saved[name], now.dtype) if np.ndim(now) else type(now)(saved[name]))
        self.grid = Grid.around(np.asarray(saved["bounds"]), self.state.shape[1:], self.problem.dim)
        self.reading = Reading(*(np.array(saved[name]) for name in Reading._fields))


def _covering(bounds: Array, widths: Array) -> Grid:
    """Cells that divide `bounds`, where a uniform start has its jumps, and a rim of empty ones."""
    axes = covering_axes(bounds, widths)
    rim = regrid.RIM_CELLS + regrid.free_cells(axes[0].cells, len(axes))
    return Grid([Axis(a.low - rim * a.width, a.high + rim * a.width, a.cells + 2 * rim) for a in axes])


def _totals(state: Array, grid: Grid) -> Array:
    return state.reshape(len(state), -1).sum(axis=1) * grid.cell_volume


def _with_totals(state: Array, grid: Grid, momentum: Array) -> Array:
    """Scale `state` to the mass 1, and shift its velocity to this momentum."""
    totals = _totals(state, grid)
    state /= totals[0]
    state[1:] += np.multiply.outer(momentum - totals[1:] / totals[0], state[0])
    return state

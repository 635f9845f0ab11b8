"""One run through time, on cells as wide as the density's roughness allows, in a box that follows the mass."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...errors import AccuracyError, InfeasibleError
from ...mesh.cells import Cells, remap, totals, with_totals
from ...mesh.grid import Grid
from ...models.arguments import Array
from ...models.problem import Problem
from ...schemes.fluid import STAGES, FluidScheme, Orders, Outcome
from ..equation import Checkpoint
from ..settings import Settings
from . import regrid
from .gauges import Gauge, Reading
from .limits import Limits
from .placement import first_cells, on_fixed_grid, on_moving_grid

# Of the local tolerance, by dimension: the mass that may lie beyond a face, or leave through one in a step.
TAIL = {1: 3e-5, 2: 3e-4, 3: 1e-3}
# Past this squeeze the tail grows as this power of it, up to this part of the tolerance: shed mass against cells.
FREE_SQUEEZE, HALO_GROWTH, MOST_TAIL = 3.0, 1.5, 0.03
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
    "widest",
    "tightest",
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
        self.resolution = regrid.Resolution(tol, first_tolerance(settings), settings.order, d)
        self.log_widths = np.zeros(d)  # their integral over time
        self.errors, self.was_sharp = np.zeros(d), False
        self.widest, self.tightest = np.zeros(d), 1.0  # the largest scale so far, and the largest squeeze
        self.is_relaxed = limits.is_relaxed  # whether a shock has raised the default tolerance
        self.scheme: FluidScheme | None = None
        self.gauge: Gauge | None = None
        self._open()
        self._note_errors()

    @property
    def estimate(self) -> float:
        return float(self.errors.max() + self.outflow)

    @property
    def density(self) -> Cells:
        return Cells(self.grid, self.state[0])

    @property
    def _is_sharp(self) -> bool:
        return any(reading.is_sharp for reading in self.readings)

    @property
    def _squeeze(self) -> float:
        """By how much a gas with pressure is narrower than it has been."""
        squeezes = (widest / reading.scale for widest, reading in zip(self.widest.tolist(), self.readings, strict=True))
        return max(1.0, *squeezes) if self.problem.model.pressure else 1.0

    def _note_errors(self) -> None:
        self.errors = np.maximum(self.errors, [reading.error + reading.unseen for reading in self.readings])
        self.widest = np.maximum(self.widest, [reading.scale for reading in self.readings])
        self.tightest = max(self.tightest, self._squeeze)
        self.was_sharp |= self._is_sharp

    def _open(self) -> None:
        """Put the start on the fixed grid, or on ever finer ones until it is resolved."""
        if self.settings.grid:
            self._start_on(self.settings.grid)
            return
        bounds, widths = first_cells(self.problem, self.resolution, TAIL[self.problem.dim] * self.tol)
        for _ in range(MOST_ATTEMPTS):
            self._start_on(regrid.covering(bounds, widths))
            needs = self._needs(self.grid, self.readings)
            if not any(need.is_coarse for need in needs):
                return
            widths = [min(max(need.wanted, regrid.LEAST_FACTOR * need.width), need.width) for need in needs]

    def _start_on(self, grid: Grid) -> None:
        self.limits.admit(grid, self.time)
        if self.settings.grid:
            self.state, self.outflow = on_fixed_grid(self.problem, grid)
        else:
            self.state = on_moving_grid(self.problem, grid, self.tol)
        self.grid, self.readings = grid, self._read(grid, self.state)

    def _read(self, grid: Grid, state: Array) -> list[Reading]:
        if self.gauge is None or self.gauge.grid != grid:
            self.gauge = Gauge(self.problem, grid, self.settings.order)
        return self.gauge.read(state[0])

    def _needs(self, grid: Grid, readings: list[Reading]) -> list[regrid.Need]:
        if not (self.is_relaxed or self.settings.has_tol):
            self.is_relaxed = self.resolution.is_shocked(grid, readings, self.problem.model.pressure > 0)
        return [
            regrid.Need(axis.width, self.resolution.width(axis, reading, self.is_relaxed), reading.sharpness)
            for axis, reading in zip(grid.axes, readings, strict=True)
        ]

    def step(self, until: float, on_time: Callable[[float], None]) -> None:
        if self.limits.is_relaxed or (self.crossing is not None and self.crossing <= until):
            self.is_relaxed = True
        try:
            with np.errstate(all="ignore"):
                outcome = self._segment(until) if self.settings.grid is None else self._fixed_segment(until)
        except (ArithmeticError, np.linalg.LinAlgError):
            raise AccuracyError(self.limits.diagnosis(self.grid, self.time, 0.0)) from None
        elapsed = outcome.run.elapsed
        self.time = until if elapsed == until - self.time else self.time + elapsed
        self.log_widths += [elapsed * math.log(axis.width) for axis in self.grid.axes]
        self._note_errors()
        on_time(self.time)

    def _fixed_segment(self, until: float) -> Outcome:
        self.steps *= 2
        outcome = self._run(self.grid, self.state, until, FIXED_VACUUM, math.inf)
        self.state, self.readings = outcome.state, self._read(self.grid, outcome.state)
        self.leaks, self.outflow = self.leaks + outcome.leaks, self.outflow + outcome.leaks.sum()
        return outcome

    def _segment(self, until: float) -> Outcome:
        """Take some steps, again and on finer cells if the density has grown much too rough in them."""
        before, tail = self._needs(self.grid, self.readings), self._tail()
        widths = [need.next_width() for need in before]
        for _ in range(MOST_ATTEMPTS):
            grid = regrid.next_grid(self.grid, self.state[0], widths, tail, self.room, self.pushed)
            outcome = self._run(grid, self._state_on(grid), until, 0.1 * tail, tail)
            readings = self._read(grid, outcome.state)
            after = self._needs(grid, readings)
            is_hopeless = any(w < regrid.LEAST_FACTOR * need.wanted for w, need in zip(widths, before, strict=True))
            if is_hopeless or not any(need.is_far_too_coarse for need in after):
                break
            self.steps = max(outcome.run.steps // 2, 1)
            widths = [0.6 * w if need.is_far_too_coarse else w for w, need in zip(widths, after, strict=True)]
        self.grid, self.readings = grid, readings
        self.state = with_totals(outcome.state, grid, outcome.totals[1:])
        self._make_room(outcome)
        if outcome.run.steps == self.steps:  # aim at a change of a tenth in the wanted widths
            change = max(map(regrid.Need.change_since, after, before))
            self.steps = max(round(self.steps * min(max(1.2 / (change + 1e-9), 0.5), 2)), 2)
        return outcome

    def _tail(self) -> float:
        """The mass that may be shed at a face.

        Gas expands into the vacuum beyond a cut, so in a squeeze it lags behind the rest as a thin halo, and sound
        carries the news inward. The cut must follow it, or the box would stay wide while its cells shrink.
        """
        growth = max(max(self._squeeze / FREE_SQUEEZE, 1) ** HALO_GROWTH, regrid.SHOCK_ALLOWANCE * self.is_relaxed)
        return min(TAIL[self.problem.dim] * growth, MOST_TAIL) * self.tol

    def _make_room(self, outcome: Outcome) -> None:
        """More at the faces that have leaked, and less at the others."""
        if not outcome.run.is_leaking:
            self.pushed, self.room = np.zeros(self.room.shape, bool), 0.7 * self.room
            return
        self.pushed, cells = outcome.leaks >= 0.2 * outcome.leaks.max(), np.array(self.grid.shape)[:, None]
        self.room = np.where(self.pushed, np.minimum(2 * self.room + 2, cells / 2 + MOST_ROOM), 0.7 * self.room)

    def _state_on(self, grid: Grid) -> Array:
        if grid is self.grid:
            return self.state
        if self.time == self.problem.start.time:
            self._start_on(grid)
            return self.state
        self.limits.admit(grid, self.time)
        return with_totals(remap(self.state, self.grid.axes, grid.axes), grid, totals(self.state, self.grid)[1:])

    def _run(self, grid: Grid, state: Array, until: float, vacuum: float, leak: float) -> Outcome:
        model, settings = self.problem.model, self.settings
        if self.scheme is None or self.scheme.grid != grid:
            self.scheme = None  # let go of its arrays first
            self.scheme = FluidScheme(model, grid, settings.order, vacuum / grid.size)
        self.steps = min(self.steps, math.ceil(SEGMENT_WORK / (STAGES * (grid.size + 1000))))
        outcome = self.scheme.run(state, self._orders(grid, until, leak))
        if not math.isfinite(sum(outcome.totals.tolist())):
            raise FloatingPointError("the state is not finite")
        density, undefined = outcome.state[0].ravel(), self.scheme.undefined
        if len(undefined) and density[undefined].sum() * grid.cell_volume > 0.1 * self.tol:
            cell = np.unravel_index(undefined[density[undefined].argmax()], grid.shape)
            point = np.array([line[i] for line, i in zip(grid.centres, cell, strict=True)])
            raise InfeasibleError(model.potential.not_finite(point))
        self.limits.count(grid, outcome.run, self.time + outcome.run.elapsed, self._is_sharp, self._squeeze)
        return outcome

    def _orders(self, grid: Grid, until: float, leak: float) -> Orders:
        settings, age = self.settings, self.time - self.problem.start.time
        orders = Orders(until - self.time, self.steps, settings.dt or math.inf, age, LONGEST_RELAXATION, leak)
        if settings.dt:
            return orders
        if settings.grid is None:  # the error of a step falls as (κ dt)⁵
            smoothness = regrid.smoothness(max(reading.sharpness for reading in self.readings))
            return orders._replace(first_relaxation=min((100 * self.tol) ** 0.25, 1.0), smoothness=smoothness)
        # Steps of fourth order must shrink faster than the cells, to leave the order of the cells to be seen.
        fineness = FULL_STEP_CELLS / max(grid.shape)
        share = min(fineness ** max(settings.order / 4 - 1, 0), 1)
        return orders._replace(first_relaxation=min(0.5 * fineness * share, 1.0), aim=orders.aim * share)

    def checkpoint(self) -> Checkpoint:
        return {name: getattr(self, name) + 0 for name in SAVED} | {
            "bounds": self.grid.bounds,
            **dict(zip(Reading._fields, np.transpose(self.readings), strict=True)),
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        for name in SAVED:
            now = getattr(self, name)
            setattr(self, name, np.array(saved[name], now.dtype) if np.ndim(now) else type(now)(saved[name]))
        self.grid = Grid.around(np.asarray(saved["bounds"]), self.state.shape[1:], self.problem.dim)
        self.readings = [Reading(*row) for row in np.transpose([saved[name] for name in Reading._fields]).tolist()]

"""Local error control: one run through time. A segment is the steps that one grid serves.

Every step is judged for its error in time, its roughness and the mass that presses on the box. One that fails is
dropped, and taken again shorter or on a new grid. A moving grid's box is closed, so the mass stays 1, and what would
have left is counted as error. A fixed grid lets it go.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...errors import AccuracyError, InfeasibleError
from ...mesh.grid import Grid
from ...mesh.projection import transfer
from ...mesh.table import Table
from ...models.arguments import Array
from ...models.problem import Problem
from ...schemes.overdamped import OverdampedOperator
from ...schemes.roughness import cells_per_deviation
from ..budget import Errors
from ..equation import Checkpoint
from ..settings import Settings
from . import regrid
from .gauges import FADING, STANDING_ERROR, Reading, read, travel_errors
from .limits import Limits
from .opening import first_bounds, place, plan_opening
from .stepper import Pace, Stepper, mobility

# Parts of the tolerance. The first three are spread over the run, and the others are spent once.
TIME_SHARE, BARRIER_SHARE, LEAK_SHARE, STANDING_SHARE, SETTLED_SHARE = 0.3, 0.4, 0.15, 0.6, 0.4
LEAST_SHARE = 4e-3  # of a spread part, for one step; a run of more steps leans on old errors fading, and is checked
SLOWED_SHARE = 0.02  # of the tolerance: the mass whose drift may be slowed
LEAST_PECLET = 4.0  # a drift is not slowed below this many times the diffusion across a cell
MOST_STEPS = 256  # in a segment
LOOK_EVERY = 8  # explicit steps between looks at whether the grid is wasteful, or the density has settled
NEW_GRID_COST = 100  # in updates of its cells
MOST_FAILURES = 200  # grids in a row on which no step succeeds
PLAIN_STATE = ("time", "steps", "standing", "drifted", "skipped", "went_implicit")


class March:
    """The equation contracts L1 distances when L is constant, so the local errors add up to a bound."""

    def __init__(self, problem: Problem, settings: Settings, tol: float, limits: Limits) -> None:
        self.problem, self.settings, self.tol, self.limits = problem, settings, tol, limits
        self.model, self.time, self.dim = problem.model, problem.start.time, problem.dim
        self.opening = plan_opening(problem)
        self.pace = Pace(self.opening.time_scale * (0.01 if self.opening.sharp_for else 3 * tol**0.25))
        self.table: Table | None = None
        self._unit = np.zeros(self.dim), np.eye(self.dim)
        self.errors = Errors(0.0, np.zeros(self.dim), np.zeros((self.dim, 2)))
        self.standing, self.drifted = np.zeros((2, self.dim))  # errors by axis that do not add up
        self.skipped = 0.0  # the distance from equilibrium at which the run went straight to it
        self.steps, self.went_implicit = 0, False
        self.leak_tol = LEAK_SHARE * tol / (2 * self.dim) * (0.1 if self.model.preconditioner.interacting else 1)

    @property
    def estimate(self) -> float:
        return self.errors.total + float((self.standing + self.drifted).sum()) + self.skipped

    @property
    def is_bound(self) -> bool:
        unusual = self.opening.sharp_for or self.went_implicit or self.settings.order < 8
        return not (unusual or self.model.preconditioner.interacting)

    def step(self, until: float, on_time: Callable[[float], None]) -> None:
        began = self.time
        with np.errstate(all="ignore"):
            if self.table is None:
                self._open(until, on_time)
            for _ in range(MOST_FAILURES):
                assert self.table is not None
                if self.time > began:
                    self.steps *= self.time < until
                    return
                self._segment(self.table, until, on_time)
        raise self.limits.failure(self.table.grid, self.time, "no grid and step meet the tolerance")

    def checkpoint(self) -> Checkpoint:
        saved = {name: getattr(self, name) for name in PLAIN_STATE}
        saved |= {f"errors_{name}": value for name, value in self.errors._asdict().items()}
        saved |= {f"pace_{name}": value for name, value in vars(self.pace).items()}
        return saved | ({"bounds": self.table.grid.bounds, "values": self.table.values} if self.table else {})

    def restore(self, saved: Mapping[str, Any]) -> None:
        saved = {name: np.array(value) if np.ndim(value) else np.asarray(value).item() for name, value in saved.items()}
        vars(self).update({name: saved[name] for name in PLAIN_STATE})
        self.errors = Errors(*(saved[f"errors_{name}"] for name in Errors._fields))
        self.pace = Pace(**{name: saved[f"pace_{name}"] for name in vars(self.pace)})
        if "values" in saved:
            self.table = Table(Grid.around(saved["bounds"], saved["values"].shape, self.dim), saved["values"])

    def _share(self, dt: float) -> float:
        """A step's part of the run: half by its length, and half by its length on a logarithmic clock."""
        origin, scale = self.problem.start.time, self.opening.time_scale
        duration = self.problem.times[-1] - origin
        logarithmic = math.log1p(dt / (self.time - origin + scale)) / math.log1p(duration / scale)
        return max((dt / duration + logarithmic) / 2, LEAST_SHARE)

    def _open(self, until: float, on_time: Callable[[float], None]) -> None:
        """Put the start on a grid. A sharp one is run until it is smooth, and again if the grid then proves poor."""
        opening, order, origin = self.opening, self.settings.order, self.time
        level = regrid.AIM * STANDING_SHARE * self.tol / self.dim / STANDING_ERROR / (3 if opening.sharp_for else 1.5)
        widths = opening.detail / cells_per_deviation(level, order + order % 2)
        bounds = first_bounds(self.problem, opening, widths, self.leak_tol / 30)
        grid = self.settings.grid or regrid.covering(bounds, widths)
        grid = grid if opening.sharp_for or self.settings.grid else regrid.widened(grid, np.full((self.dim, 2), 0.7))
        while True:
            self.limits.admit(grid, origin)
            self.table = Table(grid, place(self.problem, grid))
            if self.settings.grid is None:
                self.table = Table(grid, self.table.values / self.table.mass)
            elif self.table.mass < 0.01:
                mean = self.problem.mean[: self.dim]
                raise ValueError(f"the start, with mean {mean}, lies outside {grid}: move the grid")
            if self.settings.grid or not opening.sharp_for:
                return
            stepper, values, error = self._stepper(self.table, False), self.table.values.ravel(), 0.0
            while self.time < (end := min(origin + opening.sharp_for, until)):
                dt, values, added = self._take_step(stepper, values, end, 0.0)
                self.time, error = end if dt == end - self.time else self.time + dt, error + added
                stepper.moved_to(values)
                on_time(self.time)
            found = read(stepper.operator, values, stepper.mobility)
            self._check_defined(stepper.operator, values, found)
            excess = found.standing * self.dim / (STANDING_SHARE * self.tol)
            pressed = found.pressure * opening.sharp_for > 2 * self.leak_tol
            if excess.max() <= 1 and not pressed.any():
                self.table, self.standing = Table(grid, values.reshape(grid.shape)), found.standing
                self.errors = self.errors._replace(time=error)
                return
            finer = np.where(excess > 1, 0.9 * regrid.coarsening(found.standing, excess, order), 1)
            grid, self.time = regrid.covering(regrid.widened(grid, pressed).bounds, grid.widths * finer), origin

    def _stepper(self, table: Table, may_slow: bool) -> Stepper:
        model, grid = self.model, table.grid
        M = mobility(model.preconditioner, *(table.moments if model.preconditioner.interacting else self._unit))
        operator = OverdampedOperator(model.potential, model.temperature, grid.axes, M, self.settings.order)
        self.limits.count(NEW_GRID_COST * grid.size)
        least = LEAST_PECLET * model.temperature * float(M.diagonal() @ grid.widths**-2)
        if may_slow and operator.crossings.max() > 1.5 * least:
            speeds = operator.crossings.ravel()
            fastest_first = np.argsort(-speeds)
            masses = np.abs(table.values.ravel()[fastest_first]).cumsum() * grid.cell_volume
            operator.limit_speed(
                max(1.3 * speeds[fastest_first[np.argmax(masses > 0.1 * SLOWED_SHARE * self.tol)]], least)
            )
        return Stepper(operator, model.preconditioner, self.pace, self.settings.grid is not None, self.limits.count)

    def _take_step(self, stepper: Stepper, values: Array, until: float, noise: float) -> tuple[float, Array, float]:
        """A step that is accurate in time, its result and its error. Errors below the grid's `noise` fade with it."""
        left, fixed = until - self.time, self.settings.dt
        while True:
            dt = left / math.ceil(left / fixed * (1 - 1e-9)) if fixed else stepper.propose(left)
            self.steps += 1
            self.limits.admit_step(stepper.grid, self.time, dt, self.steps)
            allowed = TIME_SHARE * self.tol * self._share(dt)
            result, error = stepper.attempt(values, dt, min(allowed, 1e-11) if fixed else allowed)
            if fixed and not error < 1e3:
                raise AccuracyError(f"the step fails after t = {self.time:.4g}: give a smaller dt, or leave it out")
            if not fixed:
                stepper.adapt(dt, error / max(allowed, noise))
            if fixed or error <= max(allowed, noise):
                self.went_implicit |= dt > stepper.stable
                return dt, result, error if fixed else min(error, allowed)

    def _segment(self, table: Table, until: float, on_time: Callable[[float], None]) -> None:
        grid, values, moves = table.grid, table.values.ravel(), self.settings.grid is None
        stepper = self._stepper(table, moves)
        operator, order = stepper.operator, self.settings.order
        first = before = read(operator, values, stepper.mobility)
        for count in range(1, MOST_STEPS + 1):
            looks = count % LOOK_EVERY == 0 or self.pace.stiff
            if self.settings.is_automatic and (looks or count == 1) and self._settle(stepper, values, until):
                return
            dt, result, error = self._take_step(stepper, values, until, 0.5 * moves * before.standing.sum())
            after, share = read(operator, result, stepper.mobility), self._share(dt)
            diffusion = self.model.temperature * stepper.mobility.diagonal() / grid.widths**2
            exposure, leaks = diffusion * (self.time + dt - self.problem.start.time), dt * after.pressure
            drift, barrier = travel_errors(before, after, exposure, share)
            faded = -np.expm1(-FADING * diffusion * dt)
            level = after.standing + drift / (FADING * diffusion * dt + share)
            excess = np.maximum(level / STANDING_SHARE, barrier / (BARRIER_SHARE * share)) * self.dim / self.tol
            self._check_defined(operator, result, after)
            rough, pressed = excess > 1, leaks > self.leak_tol * share
            fails = moves and bool(rough.any() or pressed.any())
            if not fails:
                is_judged = self.time >= self.problem.start.time + self.opening.sharp_for
                self.errors = self.errors.plus(Errors(error, barrier * is_judged, leaks))
                self.drifted = (1 - faded) * self.drifted + is_judged * drift / (1 + FADING * diffusion * dt)
                self.time = until if dt == until - self.time else self.time + dt
                self.table, self.standing = Table(grid, result.reshape(grid.shape)), after.standing
                values, before = result, after
                stepper.moved_to(values)
                on_time(self.time)
            if fails or (moves and (looks or self.time == until) and self._is_wasteful(after, excess, count, until)):
                least = 0.3 * self.leak_tol * share / dt / (diffusion + 0.3 / max(dt, stepper.stable))
                was, now = regrid.extent(grid, first, least), regrid.extent(grid, before, least)
                factors = regrid.coarsening(after.standing, excess, order)
                self._move_to(regrid.next_grid(grid, was, now, pressed, factors, rough))
                return
            if self.time == until or stepper.norm(values[operator.slowed]) > SLOWED_SHARE * self.tol:
                return

    def _is_wasteful(self, reading: Reading, excess: Array, count: int, until: float) -> bool:
        if self.time == until or count < 3:
            return False
        return bool(regrid.coarsening(reading.standing, excess, self.settings.order).prod() > regrid.WASTEFUL**self.dim)

    def _move_to(self, grid: Grid) -> None:
        assert self.table is not None
        self.limits.admit(grid, self.time)
        values, cut = transfer(self.table.values, self.table.grid.axes, grid.axes)
        self.table = Table(grid, values / (values.sum() * grid.cell_volume))
        self.errors = self.errors._replace(leaks=self.errors.leaks + abs(cut) / self.dim)

    def _settle(self, stepper: Stepper, values: Array, until: float) -> bool:
        """Go straight to `until` if the density is at equilibrium, which it never leaves again, whatever L does.

        That takes a box that no mass would leave in all that time, so the box may have to grow first.
        """
        operator, left = stepper.operator, until - self.time
        if not self.model.temperature or left < (1 if self.pace.stiff else 3 * LOOK_EVERY) * stepper.next_step:
            return False
        energies = operator.landscape.energies.ravel()
        target = np.nan_to_num(np.exp((np.nanmin(energies) - energies) / self.model.temperature))
        target /= stepper.norm(target)
        if (distance := stepper.norm(values - target)) > SETTLED_SHARE * self.tol:
            return False
        found = read(operator, target, stepper.mobility)
        if found.standing.sum() > STANDING_SHARE * self.tol:
            return False
        pressed = left * found.pressure > self.leak_tol * self._share(left)
        if pressed.any():
            self._move_to(regrid.widened(stepper.grid, pressed))
            return True
        self.table, self.time = Table(stepper.grid, target.reshape(operator.shape)), until
        self.errors = self.errors._replace(leaks=self.errors.leaks + left * found.pressure)
        self.standing, self.skipped = found.standing, self.skipped + distance
        return True

    def _check_defined(self, operator: OverdampedOperator, values: Array, reading: Reading) -> None:
        masses = np.abs(values[operator.undefined]) * operator.cell_volume
        if masses.sum() > max(0.3 * self.tol, 3 * reading.standing.sum()):
            cell = np.unravel_index(operator.undefined[masses.argmax()], operator.shape)
            point = np.array([axis.centres[i] for axis, i in zip(operator.axes, cell, strict=True)])
            raise InfeasibleError(self.model.potential.not_finite(point))

"""Local error control: one run through time. A segment is the steps that one grid serves.

Every step is judged for its error in time, its roughness and the mass that presses on the box. One that fails is
dropped, and taken again shorter or on a new grid. A moving grid's box is closed, so the mass stays 1, and what would
have left is counted as error. A fixed grid lets it go.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...errors import AccuracyError, InfeasibleError
from ...mesh.grid import Grid
from ...mesh.table import Table
from ...models.arguments import Array
from ...models.problem import Problem
from ...schemes.overdamped import OverdampedOperator
from ..equation import Checkpoint
from ..settings import Settings
from . import regrid
from .gauges import Reading, believed, pressure, read
from .ledger import SETTLED_SHARE, Allowance, Ledger, Verdict
from .limits import Limits
from .opening import first_grid, place, plan_opening
from .shear import better_shear, grid_for, inverse, resampled, sheared
from .stepper import IMPLICIT_COST, Pace, Stepper, mobility

SLOWED_SHARE = 0.02  # of the tolerance: the mass whose drift may be slowed
DOUBTFUL_SHARE = 0.05  # of the tolerance: the mass in the far tails that may be noise
SHEAR_SHARE = 0.1  # of the tolerance: what a change of coordinates may cost
LEAST_PECLET = 4.0  # a drift is not slowed below this many times the diffusion across a cell
MOST_STEPS = 256  # in a segment
LOOK_EVERY = 8  # explicit steps between looks at whether the grid is wasteful, or the density has settled
NEW_GRID_COST = 100  # in updates of its cells
MOST_FAILURES = 200  # grids in a row on which no step succeeds
BOUND_FROM_ORDER = 8  # the gauges were measured on high orders
PLAIN_STATE = ("time", "steps", "went_implicit", "widest", "shear")


class March:
    """The equation contracts L1 distances when L is constant, so the local errors add up to a bound."""

    def __init__(self, problem: Problem, settings: Settings, tol: float, limits: Limits) -> None:
        self.problem, self.settings, self.tol, self.limits = problem, settings, tol, limits
        self.model, self.time, self.dim = problem.model, problem.start.time, problem.dim
        self.opening = plan_opening(problem)
        self.allowed, self.errors = Allowance(problem, tol, self.opening.time_scale), Ledger.empty(self.dim)
        self.pace = Pace(self.opening.time_scale * (0.01 if self.opening.sharp_for else 3 * tol**0.25))
        self.table: Table | None = None  # in the coordinates of the shear
        self.shear = np.eye(self.dim)
        self.steps, self.went_implicit = 0, False  # steps since the last output, weighted by their cost
        self.widest = np.full(self.dim, np.inf)  # cells that are not to be tried again soon

    @property
    def outflow(self) -> float:
        return 1 - self.table.mass if self.table else 0.0

    @property
    def estimate(self) -> float:
        return self.errors.total

    @property
    def is_bound(self) -> bool:
        unusual = self.opening.sharp_for or self.went_implicit or self.settings.order < BOUND_FROM_ORDER
        return not (unusual or self.model.preconditioner.interacting)

    def step(self, until: float, on_time: Callable[[float], None]) -> None:
        began = self.time
        with np.errstate(all="ignore"):
            self.table = self.table or self._open(until, on_time)
            if self.time < until:
                self._follow_ridge(self.table)
            for _ in range(MOST_FAILURES):
                if self.time > began:
                    self.steps = self.steps if self.time < until else 0
                    return
                self._segment(self.table, until, on_time)
        raise self.limits.failure(self.table.grid, self.time, "no grid and step meet the tolerance")

    def checkpoint(self) -> Checkpoint:
        saved = {name: getattr(self, name) for name in PLAIN_STATE}
        saved |= {f"errors_{name}": value for name, value in vars(self.errors).items()}
        saved |= {f"pace_{name}": value for name, value in vars(self.pace).items()}
        return saved | ({"bounds": self.table.grid.bounds, "values": self.table.values} if self.table else {})

    def restore(self, saved: Mapping[str, Any]) -> None:
        saved = {name: np.array(value) if np.ndim(value) else np.asarray(value).item() for name, value in saved.items()}
        vars(self).update({name: saved[name] for name in PLAIN_STATE})
        self.errors = Ledger(**{name: saved[f"errors_{name}"] for name in vars(self.errors)})
        self.pace = Pace(**{name: saved[f"pace_{name}"] for name in vars(self.pace)})
        if "values" in saved:
            self.table = Table(Grid.around(saved["bounds"], saved["values"].shape, self.dim), saved["values"])

    def _open(self, until: float, on_time: Callable[[float], None]) -> Table:
        """The start on a grid. A sharp one is run until it is smooth, and again if the grid then proves poor."""
        sharp_for, order, origin = self.opening.sharp_for, self.settings.order, self.time
        grid = self.settings.grid or first_grid(self.problem, self.opening, self.allowed, order)
        while True:
            self.limits.admit(grid, origin)
            table = Table(grid, place(self.problem, grid, not (sharp_for or self.settings.grid)))
            if self.settings.grid:
                if table.mass < 0.01:
                    mean = self.problem.mean[: self.dim]
                    raise ValueError(f"the start, with mean {mean}, lies outside {grid}: move the grid")
                return table
            table = Table(grid, table.values / table.mass)
            if not sharp_for:
                return table
            stepper, values, error = self._stepper(table, False), table.values.ravel(), 0.0
            while self.time < (end := min(origin + sharp_for, until)):
                dt, values, added = self._take_step(stepper, values, end, 0.0)
                error += 0.0 if self.settings.dt else added  # with a given dt it is that of the ringing
                self._pass(stepper, values, dt, end, on_time)
            found = self._read(stepper, values)
            excess, pressed = found.standing / self.allowed.standing, found.pressure * sharp_for > 2 * self.allowed.leak
            if excess.max() <= 1 and not pressed.any():
                self.errors.time, self.errors.standing = error, found.standing
                return Table(grid, values.reshape(grid.shape))
            finer = np.where(excess > 1, 0.9 * regrid.coarsening(found, excess, order), 1)
            grid, self.time = regrid.covering(regrid.widened(grid, pressed).bounds, grid.widths * finer), origin

    def _segment(self, table: Table, until: float, on_time: Callable[[float], None]) -> None:
        grid, values, moves = table.grid, table.values.ravel(), self.settings.grid is None
        stepper = self._stepper(table, moves)
        before, doubtful = self._read(stepper, values), DOUBTFUL_SHARE * self.tol
        for count in range(1, MOST_STEPS + 1):
            looks = count % LOOK_EVERY == 0 or self.pace.stiff
            if self.settings.is_automatic and (looks or count == 1) and self._settle(stepper, values, until):
                return
            dt, result, error = self._take_step(stepper, values, until, moves * before.standing.sum() / 2)
            after = self._read(stepper, result)
            verdict = self.allowed.judge(before, after, self.time, dt, stepper.diffusion)
            if moves and verdict.pressed.any():
                pressing = pressure(stepper.operator, believed(stepper.operator, result, doubtful), stepper.mobility)
                after = after._replace(pressure=np.minimum(after.pressure, pressing))
                verdict = self.allowed.judge(before, after, self.time, dt, stepper.diffusion)
            if fails := moves and verdict.fails:
                stepper.drop(dt)
                if count <= 2:
                    self.widest = np.where(verdict.excess > 1, regrid.RETREAT * grid.widths, self.widest)
            else:
                self._book(verdict, error, after)
                self.table, values, before = Table(grid, result.reshape(grid.shape)), result, after
                self._pass(stepper, values, dt, until, on_time)
            if self.time == until:
                return
            if fails or (moves and looks and count > 2):
                factors = regrid.coarsening(after, verdict.excess, self.settings.order)
                factors = np.minimum(factors, np.maximum(self.widest / grid.widths, 1))
                if fails or factors.prod() > regrid.WASTEFUL**self.dim:
                    was, now = (self._extent(stepper, state, dt) for state in (table.values, values))
                    self._move_to(regrid.next_grid(grid, was, now, verdict, factors, count == 1))
                    return
            if self._is_held_back(stepper, values):
                return

    def _follow_ridge(self, table: Table) -> None:
        """Change to coordinates that need far fewer cells, if there are any. The way back shows what that costs."""
        if self.dim == 1 or not self.settings.is_automatic or self.settings.order < BOUND_FROM_ORDER:
            return
        if (shear := better_shear(table, self.shear, self._mobility(table), self.tol)) is None:
            return
        change = inverse(shear) @ self.shear
        grid = grid_for(table, change, self.tol, self.allowed.leak / 30)
        grid = regrid.widened(grid, np.full((self.dim, 2), 0.5))
        self.limits.admit(grid, self.time)
        moved = resampled(table, change, grid)
        back = resampled(moved, inverse(change), table.grid)
        error = float(np.abs(back.values - table.values).sum()) * table.grid.cell_volume
        if error <= SHEAR_SHARE * self.tol:
            self.table, self.shear = Table(grid, moved.values / moved.mass), shear
            self.widest, self.errors.skipped = np.full(self.dim, np.inf), self.errors.skipped + error
            self.pace.stiff, self.pace.waited = False, 0

    def _mobility(self, table: Table) -> Array:
        moments = table.moments if self.model.preconditioner.interacting else (np.zeros(self.dim), np.eye(self.dim))
        return mobility(self.model.preconditioner, self.shear, *moments)

    def _stepper(self, table: Table, may_slow: bool) -> Stepper:
        model, grid, M = self.model, table.grid, self._mobility(table)
        potential = sheared(model.potential, self.shear)
        operator = OverdampedOperator(potential, model.temperature, grid.axes, M, self.settings.order)
        self.limits.count(NEW_GRID_COST * grid.size)
        least = LEAST_PECLET * model.temperature * float(M.diagonal() @ grid.widths**-2)
        if may_slow and operator.crossings.max() > 1.5 * least:
            fastest_first = np.argsort(-operator.crossings.ravel())
            density = believed(operator, table.values, DOUBTFUL_SHARE * self.tol)
            masses = density.ravel()[fastest_first].cumsum() * grid.cell_volume
            cell = fastest_first[np.argmax(masses > 0.1 * SLOWED_SHARE * self.tol)]
            operator.limit_speed(max(1.3 * operator.crossings.flat[cell], least))
        is_fixed = self.settings.grid is not None
        return Stepper(operator, model.preconditioner, self.shear, self.pace, is_fixed, self.limits.count)

    def _is_held_back(self, stepper: Stepper, values: Array) -> bool:
        """Whether mass has come to where the drift was slowed."""
        slowed, most = stepper.operator.slowed, SLOWED_SHARE * self.tol
        if stepper.norm(values[slowed]) <= most:
            return False
        return stepper.norm(believed(stepper.operator, values, DOUBTFUL_SHARE * self.tol).flat[slowed]) > most

    def _take_step(self, stepper: Stepper, values: Array, until: float, noise: float) -> tuple[float, Array, float]:
        """A step that is accurate in time, its result and its error. Errors below the grid's `noise` fade with it."""
        left, fixed = until - self.time, self.settings.dt
        while True:
            dt = stepper.divide(left, fixed) if fixed else stepper.propose(left)
            self.steps += 1 if dt <= stepper.stable else IMPLICIT_COST[self.dim] // 2
            self.limits.admit_step(stepper, self.time, dt, self.steps)
            allowed = self.allowed.in_time(self.time, dt)
            result, error = stepper.attempt(values, dt, min(allowed, 1e-11) if fixed else allowed)
            if fixed and not error < 1e3:
                raise AccuracyError(f"the step fails after t = {self.time:.4g}: give a smaller dt, or leave it out")
            if not fixed:
                stepper.adapt(dt, error / max(allowed, noise))
            if fixed or error <= max(allowed, noise):
                self.went_implicit |= bool(dt > stepper.stable)
                return dt, result, error if fixed else min(error, allowed)

    def _pass(self, stepper: Stepper, values: Array, dt: float, until: float, on_time: Callable[[float], None]) -> None:
        self.time = until if dt == until - self.time else self.time + dt
        self.widest = self.widest * regrid.FORGETTING
        stepper.moved_to(values)
        on_time(self.time)

    def _read(self, stepper: Stepper, values: Array) -> Reading:
        operator = stepper.operator
        reading = read(operator, values, stepper.mobility)
        if len(operator.undefined):
            strayed = values[operator.undefined]
            if stepper.norm(strayed) > max(0.3 * self.tol, 15 * reading.standing.sum()):
                cell = np.unravel_index(operator.undefined[strayed.argmax()], operator.shape)
                point = np.array([axis.centres[i] for axis, i in zip(operator.axes, cell, strict=True)])
                raise InfeasibleError(self.model.potential.not_finite(self.shear @ point))
        return reading

    def _book(self, verdict: Verdict, error: float, reading: Reading) -> None:
        errors = self.errors
        errors.standing, errors.leaks = reading.standing, errors.leaks + verdict.leaks
        if self.time >= self.problem.start.time + self.opening.sharp_for:  # on a fixed grid it rings until then
            errors.time, errors.barriers = errors.time + error, errors.barriers + verdict.barriers
            errors.drift = np.exp(-verdict.fading) * errors.drift + verdict.drift / (1 + verdict.fading)

    def _extent(self, stepper: Stepper, values: Array, dt: float) -> Array:
        """The bounds at which faces would leak a part of what they may, in a step of `dt`."""
        leak = 0.3 * self.allowed.leak * self.allowed.share(self.time, dt)
        least = leak / (dt * stepper.diffusion + 0.3 * min(dt / stepper.stable, 1))
        return regrid.extent(stepper.grid, believed(stepper.operator, values, DOUBTFUL_SHARE * self.tol), least)

    def _move_to(self, grid: Grid) -> None:
        assert self.table is not None
        self.limits.admit(grid, self.time)
        moved = self.table.transferred(grid)
        self.errors.leaks = self.errors.leaks + abs(self.table.mass - moved.mass) / self.dim
        self.table = Table(grid, moved.values / moved.mass)

    def _settle(self, stepper: Stepper, values: Array, until: float) -> bool:
        """Go straight to `until` if the density is at equilibrium, which it never leaves again, whatever L does.

        That takes a box that no mass would leave in all that time, so the box may have to grow first.
        """
        operator, left, errors = stepper.operator, until - self.time, self.errors
        if not self.model.temperature or left < (1 if self.pace.stiff else 3 * LOOK_EVERY) * stepper.next_step:
            return False
        energies = operator.landscape.energies.ravel()
        target = np.nan_to_num(np.exp((np.fmin.reduce(energies) - energies) / self.model.temperature))
        target /= stepper.norm(target)
        if not (distance := stepper.norm(values - target)) <= SETTLED_SHARE * self.tol:
            return False
        found = read(operator, target, stepper.mobility)
        if found.standing.max() > self.allowed.standing:
            return False
        leaks = left * found.pressure
        if (pressed := leaks > self.allowed.leak * self.allowed.share(self.time, left)).any():
            self._move_to(regrid.widened(stepper.grid, pressed))
        else:
            self.table, self.time = Table(stepper.grid, target.reshape(operator.shape)), until
            errors.standing, errors.leaks = found.standing, errors.leaks + leaks
            errors.skipped += distance
        return True

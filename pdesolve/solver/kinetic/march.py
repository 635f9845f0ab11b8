"""Local error control: one run through time, segment by segment, redoing those that overspend."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...errors import AccuracyError
from ...mesh.grid import Grid
from ...mesh.phase import HeldTable
from ...models.arguments import Array
from ...models.problem import Problem
from ...schemes.extrapolation import Segment
from ...schemes.kinetic import KineticScheme
from ...schemes.passes import passes_on
from ...schemes.roughness import binomials, cells_per_deviation, sweep_error
from ..budget import AIM, OPENING_BUDGET, Budget, Errors, segment_share
from ..equation import Checkpoint
from ..forecast import Forecast
from ..planner import Planner, pushes
from ..settings import Settings
from .foresight import MOST_STEPS, TAIL, foresee
from .inspection import Findings, inspect, moment_change
from .limits import Limits
from .opening import plan_opening
from .placement import place

MOST_FIXED_STEPS = 32  # in a segment, when the grid and the step are fixed, and there is nothing to adapt
MOST_OPENING_STEPS = 7  # an opening that fails with as many is shortened, which takes finer cells
MOST_ATTEMPTS = 60
MOST_SAVINGS = 4.0  # budgets that one segment may spend if earlier ones saved them; beyond, its estimate is unsure
FIRST_STEP = 0.6  # time scales, at tol = 1e-4
# Grids use only a small part of their shares. Should the errors add up to more than tol, a second run decides.
SPACE_OVERBOOKING, LEAK_OVERBOOKING = 4.0, 3.0
NEGLIGIBLE = 0.1  # of the budget: the mass of the cells that a pass may leave in place
BELOW_TIME_ERROR = 1e-3  # on a fixed grid, that mass over a guess at the time error, which may be 100 times too high

CURVED_ROUGHNESS = 0.025  # of tol, at most: a force that is not linear makes waves too short for the grid to show
KINK_SHARE = 0.35  # of tol, for the error across kinks, which does not add up from step to step
OPENING_ON_KINK = 6.0  # the factor by which that error is larger for a point that is projected onto the kink
KINK_ROUGHNESS, KINK_ROUGHNESS_ELSEWHERE = 2.0, 0.1  # of tol: on an axis with a kink, and on those that it roughens

PLAIN_STATE = ("time", "dt", "outflow", "segments", "sharp_for", "amplified", "exposure", "kinked", "widest", "curved")


class March:
    """The state of one run at the local tolerance `tol`, which `step` moves on.

    The equation contracts L1 distances when L is constant, so the sum `errors` of the local errors bounds the error.
    """

    def __init__(self, problem: Problem, settings: Settings, tol: float, limits: Limits) -> None:
        self.problem, self.settings, self.tol, self.limits = problem, settings, tol, limits
        self.model, self.time, self.axes = problem.model, problem.start.time, 2 * problem.dim
        self.interacting = self.model.preconditioner.interacting
        self.table: HeldTable | None = None
        self.outflow, self.segments = 0.0, 0
        self.errors = Errors(0.0, np.zeros(self.axes), np.zeros((self.axes, 2)))
        self.amplified = 0.0  # an error in an ensemble's moments changes L, and grows with all the motion after it
        self.curved = False  # whether the force has proved not to be linear
        self._open(math.inf)
        self.exposure = np.full(self.axes, sweep_error(settings.order + 1))
        self.kinked, self.widest = np.zeros(self.axes, bool), np.full(self.axes, np.inf)  # cells across a kink

    def _open(self, longest: float) -> None:
        first_step = min(FIRST_STEP * (self.tol / 1e-4) ** (1 / 6), 1)
        tail = TAIL * self._face_leak(self._shared(0.05 * self.tol))
        steps = 0 if self.settings.grid else MOST_STEPS
        dt, self.rate, self.sharp_for, self.forecast = plan_opening(self.problem, first_step, steps, tail, longest)
        self.dt = self.settings.dt or dt

    def _reopen(self, longest: float, planner: Planner) -> None:
        self._open(longest)
        planner.forecast, planner.extra[:], planner.widest[:] = self.forecast, 0, np.inf

    @property
    def estimate(self) -> float:
        return max(self.errors.total, self.outflow) + self.amplified

    @property
    def is_bound(self) -> bool:
        """Whether `estimate` can be trusted without a second run."""
        return not (self.sharp_for or self.kinked.any() or self.model.preconditioner.function)

    @property
    def _is_opening(self) -> bool:
        return self.table is None and self.sharp_for > 0

    def step(self, until: float, on_time: Callable[[float], None]) -> None:
        planner = Planner(self.forecast, self.table.grid if self.table else None, self.problem.dim)
        planner.widest = self.widest.copy()
        if not any(self._attempt(until, planner, on_time) for _ in range(MOST_ATTEMPTS)):
            raise AccuracyError(
                f"no grid and step meet the tolerance at t = {self.time:.4g}, where the solution blows up or "
                "loses its smoothness. What would work: earlier times, a looser tol or a smoother potential"
            )

    def checkpoint(self) -> Checkpoint:
        saved = {name: getattr(self, name) for name in PLAIN_STATE}
        saved |= {f"errors_{name}": value for name, value in self.errors._asdict().items()}
        saved |= {f"forecast_{name}": value for name, value in vars(self.forecast).items() if value is not None}
        if self.table is not None:
            saved |= {"bounds": self.table.grid.bounds, "values": self.table.stream()}
        return saved

    def restore(self, saved: Mapping[str, Any]) -> None:
        def group(prefix: str) -> dict[str, Any]:
            return {name.removeprefix(prefix): value for name, value in saved.items() if name.startswith(prefix)}

        values = saved.get("values")
        saved = {name: np.asarray(value) for name, value in saved.items() if name != "values"}
        saved = {name: value if value.ndim else value.item() for name, value in saved.items()}
        vars(self).update({name: saved[name] for name in PLAIN_STATE})
        self.errors, self.forecast = Errors(**group("errors_")), Forecast(**group("forecast_"))
        if values is not None:
            grid = Grid.around(saved["bounds"], values.shape, self.problem.dim)
            self.table = HeldTable.filled(grid, values, self.settings.home)

    def _attempt(self, until: float, planner: Planner, on_time: Callable[[float], None]) -> bool:
        """Try one segment, and say whether it was taken."""
        span, steps = self._next_span(until, math.inf if self.settings.grid else planner.longest)
        try:
            with np.errstate(all="ignore"):
                taken = self._segment(span, steps, planner, on_time)
        except (FloatingPointError, np.linalg.LinAlgError):
            if self.settings.dt:
                raise AccuracyError(f"the solution blows up after t = {self.time:.4g}: give a smaller dt") from None
            self.dt, taken = 0.3 * span / steps, False
        if taken:
            self.time = until if span == until - self.time else self.time + span
        return taken

    def _next_span(self, until: float, longest: float) -> tuple[float, int]:
        """The next segment's length and steps, such that equal ones would end at `until`."""
        left = until - self.time
        if self._is_opening and not self.settings.dt:
            span = min(self.sharp_for, left)
            return span, max(math.ceil(span / self.dt), 3)
        steps_left = max(math.ceil(left / self.dt - 1e-9), 1)
        if self._is_opening:
            steps = min(math.ceil(self.sharp_for * steps_left / left), steps_left)
        else:
            most = int(min(max(longest / self.dt + 1e-6, 2), MOST_STEPS))
            most = MOST_FIXED_STEPS if self.settings.grid and self.settings.dt else most
            steps = math.ceil(steps_left / math.ceil(steps_left / most))
        return left if steps == steps_left else left * steps / steps_left, steps

    def _budget(self, span: float) -> Budget:
        if self._is_opening:
            return self._shared(OPENING_BUDGET * self.tol)
        of_run = span / (self.problem.times[-1] - self.problem.start.time)
        budget = self._shared(self.tol * segment_share(self.segments, of_run, span / (MOST_STEPS * self.dt)))
        # Other errors fade in a long run, but mass that has left stays lost.
        return budget._replace(leaks=self._shared(self.tol * segment_share(self.segments, of_run, 0)).leaks)

    def _shared(self, total: float) -> Budget:
        time, space, leaks = Budget.of(total, self.interacting)
        return Budget(time, SPACE_OVERBOOKING * space, LEAK_OVERBOOKING * leaks)

    def _face_leak(self, budget: Budget) -> float:
        return AIM * budget.leaks / (2 * self.axes)

    def _weights(self, span: float, steps: int, aim: float) -> Array:
        """Per axis, a segment's spatial error per unit of roughness."""
        if self.kinked.any():
            return aim / self.tol / np.where(self.kinked, KINK_ROUGHNESS, KINK_ROUGHNESS_ELSEWHERE)
        if self._is_opening:
            return 4 * self.exposure
        # Extrapolation counts each step's error four times, and noise wipes out most of it.
        width = self.forecast.details[0, self.problem.dim :].max() / 2.5
        weights = self.exposure * steps
        weights *= max(4 / (1 + self.model.friction * self.model.temperature * span / width**2), 0.7)
        is_position = np.arange(self.axes) < self.problem.dim
        return np.maximum(weights, self.curved * is_position * aim / (CURVED_ROUGHNESS * self.tol))

    def _resolution(self, level: Array) -> Array:
        """Cells per deviation at a level of roughness."""
        return cells_per_deviation(level, self.settings.order + 1)

    def _segment(self, span: float, steps: int, planner: Planner, on_time: Callable[[float], None]) -> bool:
        budget, opening, fixed = self._budget(span), self._is_opening, self.settings.grid
        aim = AIM * budget.space / self.axes
        # A kink excuses roughness, but not a projection that drops waves which would have survived.
        resolution = self._resolution(aim / (4 * self.exposure if opening else self._weights(span, steps, aim)))
        grid, follow = (fixed, False) if fixed else planner.propose(span, resolution)
        self.limits.admit(
            grid, self.time, span, steps, self.table.grid.size if self.table else 0, bool(self.kinked.any())
        )
        start, lost = self._start_on(grid)
        segment = self._scout(start, span, steps, follow, budget, on_time)
        found = inspect(segment, start, budget.total)
        self.kinked, self.curved = self.kinked | found.kinked, self.curved or found.curved
        if self.kinked.any() and not fixed and not self._resolves_kinks(grid, span, found, planner):
            return False
        if self.kinked.any() and not segment.scheme.kinked:  # the force was not averaged
            return False
        longest_step = min(found.longest_step, 1 / max(self.model.friction, 1e-300))

        if not opening:
            self.exposure = np.maximum(segment.scout.exposure, 1e-4)
        weights = self._weights(span, steps, aim)
        levels = (found.roughness[[-1, -1]] if opening else found.roughness) + found.missed / weights
        level = levels.mean(axis=0)
        space, leaks = weights * level, np.abs(segment.scout.leaks) + abs(lost) / (4 * self.axes)
        is_coarse = not fixed and space.sum() > budget.space
        is_small = not fixed and leaks.sum() > budget.leaks
        if not self.settings.dt and span / steps > 1.3 * longest_step and (is_coarse or is_small or found.kinked.any()):
            self.dt = max(longest_step, span / steps / 4)  # too long a step is rough and leaks by itself
            return False
        if is_coarse or is_small:
            widths = grid.widths * self._resolution(level) / self._resolution(aim / weights)
            outward = np.maximum(pushes(grid, start.mean, leaks, self._face_leak(budget)), 0)
            is_gross = planner.correct(grid, outward, np.where(is_coarse, widths, np.inf))
            if is_gross and steps > 2 and not opening:
                planner.longest = span / 2
            elif planner.failures > 2 and not self.settings.dt:
                self.dt = 0.7 * span / steps
            return False

        moving = Errors(0.0, 0 * space, np.full((self.axes, 2), 0.0 if fixed else abs(lost) / (2 * self.axes)))
        if self.table is not None:  # let go of the old grid before the third copy is made
            self.table, planner.current, self.errors = start, grid, self.errors.plus(moving)
            self.outflow += lost
        result, signed_leaks, second, fourth = segment.finish()
        # Terms of the expansion fall by about fourth/second each. The runs differ by their spatial errors too.
        error = fourth * min(max(20 * fourth / max(second, 1e-300), 0.1), 1.0)
        allowed = max(budget.time, 0.01 * space.sum(), 2 * found.kink_error.sum())
        if not self.settings.dt:
            self._adapt_step(span / steps, error / allowed, longest_step)
            if not error <= max(allowed, min(self._time_savings(span), MOST_SAVINGS * allowed)):
                if opening and self.curved and steps >= MOST_OPENING_STEPS and not fixed:
                    self._reopen(0.4 * span, planner)  # the force bends the start before noise has smoothed it
                return False

        if self.table is None:
            self.errors, self.outflow = moving, lost
        self.errors = self.errors.plus(Errors(error, space, np.abs(signed_leaks)))
        self.outflow += signed_leaks.sum()
        if self.interacting:
            self.amplified += self.errors.in_moments * moment_change(start, result)
        if not fixed and span != self.problem.times[-1] - self.time:
            details = grid.widths * self._resolution(levels)
            leak = min(self._face_leak(self._budget(span)), self._face_leak(self._shared(0.1 * self.tol)))
            self.forecast = foresee(self.forecast, start, result, segment, found, details, aim / weights, leak, self.dt)
        self.table, self.segments = result, self.segments + 1
        return True

    def _resolves_kinks(self, grid: Grid, span: float, found: Findings, planner: Planner) -> bool:
        """Set the widest cells that kinks allow, and say whether those of `grid` will do."""
        excess = found.kink_error / (KINK_SHARE * self.tol)
        self.widest = np.minimum(grid.widths / np.sqrt(excess), np.where(self.kinked, 1.5 * self.widest, np.inf))
        narrowest = np.min([np.diag(part.law.cov)[: part.dim] for part in self.problem.parts], axis=0)
        worst = int(excess.argmax())
        is_point = self._is_opening and narrowest[worst] < (grid.widths[worst] / 4) ** 2
        excess *= OPENING_ON_KINK if is_point else 1
        if excess.max() <= 1.5:
            return True
        if is_point:  # a shorter opening has finer cells, in a smaller box
            self._reopen(span * max(excess.max() ** -0.4, 0.2) * 0.9, planner)
        else:
            planner.widest = np.minimum(planner.widest, 0.9 * self.widest)
        return False

    def _start_on(self, grid: Grid) -> tuple[HeldTable, float]:
        """The current density on `grid`, and the mass that is outside it."""
        if self.table is None:
            start = place(self.problem, grid, self.settings.home, project=self._is_opening or bool(self.settings.grid))
            if start.mass < 0.01 and self.settings.grid:
                raise ValueError(f"the start, with mean {self.problem.mean}, lies outside {grid}: move the grid")
            return start, 1 - start.mass
        if self.table.grid == grid:
            return self.table, 0.0
        moved = self.table.transferred(grid)
        return moved, self.table.mass - moved.mass

    def _scout(
        self, start: HeldTable, span: float, steps: int, follow: bool, budget: Budget, on_time: Callable[[float], None]
    ) -> Segment:
        grid, order = start.grid, self.settings.order
        negligible = min(NEGLIGIBLE * budget.total, 2 * budget.leaks) * (0.01 if self._is_opening else 1)
        if self.settings.grid:  # stay below the errors that a convergence study is there to measure
            time_error = 1e-4 * (span / steps * self.rate / FIRST_STEP) ** 6
            space_error = passes_on(start).roughness(binomials(order + 1)).max()
            negligible = min(negligible, max(space_error, BELOW_TIME_ERROR * time_error))
        done = 0

        def on_steps(count: int) -> None:
            nonlocal done
            self.limits.count_steps(count, grid.size)
            on_time(self.time + span * (done := done + count) / (6 * steps))

        scheme = KineticScheme(self.model, start, order, follow, negligible, bool(self.kinked.any()))
        return Segment(scheme, span, steps, on_steps)

    def _adapt_step(self, used: float, excess: float, longest: float) -> None:
        """Set the next step from the time error over its limit."""
        factor = min(max((0.5 / max(excess, 1e-12)) ** 0.2, 0.25), 1.5) if math.isfinite(excess) else 0.25
        # A step that was cut short by an output says little about a longer one.
        self.dt = used * factor if factor < 1.5 else max(used * factor, self.dt)
        self.dt = min(self.dt, max(longest, used / 2))

    def _time_savings(self, span: float) -> float:
        """What is left of the share of tol for time errors up to the end of this segment."""
        begin, end = self.problem.start.time, self.problem.times[-1]
        return self._shared(self.tol * (self.time + span - begin) / (end - begin)).time - self.errors.time

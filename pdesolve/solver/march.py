"""Local error control: one run through time, segment by segment, redoing those that overspend."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..errors import AccuracyError, InfeasibleError
from ..mesh.grid import Grid
from ..mesh.projection import transfer
from ..mesh.table import Table
from ..models.arguments import Array
from ..models.problem import Problem
from ..schemes.extrapolation import Segment
from ..schemes.kinetic import KineticScheme
from ..schemes.roughness import cells_per_deviation, roughness, sweep_error
from .limits import Limits
from .opening import place, plan_opening
from .planner import Planner, observe, pushes
from .settings import Settings

MOST_STEPS = 8  # in a segment's coarsest run: more would blunt the extrapolation, fewer add overhead
TIME_SHARE, SPACE_SHARE, LEAK_SHARE = 0.55, 0.35, 0.1  # of a segment's budget
AIM = 0.4  # the part of each share that is planned for
OPENING_BUDGET = 0.25  # of tol, for the first segment of a sharp start
LEAST_BUDGET = 0.02  # of tol, for a full segment; a long run leans on old errors fading, and is checked for it
KINK_BUDGET = 0.5  # the same with a kink, whose errors are ripples that fade at once
MOST_ATTEMPTS = 60


class Errors(NamedTuple):
    """L1 errors, by cause."""

    time: float
    space: Array  # by axis
    leaks: Array  # (axes, 2)

    @property
    def total(self) -> float:
        return float(self.time + self.space.sum() + self.leaks.sum())


class March:
    """The state of one run at the local tolerance `tol`, which `advance` moves on.

    The equation contracts L1 distances when L is constant, so the sum `errors` of the local errors bounds the error.
    """

    def __init__(self, problem: Problem, settings: Settings, tol: float, limits: Limits) -> None:
        self.problem, self.settings, self.tol, self.limits = problem, settings, tol, limits
        self.model, self.time, axes = problem.model, problem.start.time, 2 * problem.dim
        self.table: Table | None = None
        self.outflow, self.segments = 0.0, 0
        self.errors = Errors(0.0, np.zeros(axes), np.zeros((axes, 2)))
        self.opening = plan_opening(problem, LEAK_SHARE * AIM * tol / (100 * axes))
        self.forecast = self.opening.forecast
        self.dt = settings.dt or self.opening.time_scale * min(0.6 * (tol / 1e-4) ** (1 / 6), 1)
        self.exposure = np.full(axes, sweep_error(settings.order + 1))
        self.kinked = np.zeros(axes, bool)
        self.ever_kinked = False
        self.change = 0.0  # how far the mean and covariance have moved, in their own units
        self.mean, self.cov = problem.mean, problem.cov

    @property
    def estimate(self) -> float:
        """An error in an ensemble's moments changes L, and grows with all the motion that follows."""
        return self.errors.total * (1 + self.change / 6 * self.model.preconditioner.interacting)

    @property
    def is_bound(self) -> bool:
        """Whether `estimate` can be trusted without a second run."""
        return not (self.opening.sharp_for or self.ever_kinked or self.model.preconditioner.function)

    @property
    def _is_opening(self) -> bool:
        return self.table is None and self.opening.sharp_for > 0

    def advance(self, until: float, on_time: Callable[[float], None]) -> Table:
        while self.time < until:
            planner = Planner(self.forecast, self.table.grid if self.table else None)
            with np.errstate(all="ignore"):
                if not any(self._attempt(until, planner, on_time) for _ in range(MOST_ATTEMPTS)):
                    raise AccuracyError(
                        f"no grid and step meet the tolerance at t = {self.time:.4g}, where the solution blows up or "
                        "loses its smoothness. What would work: earlier times, a looser tol or a smoother potential"
                    )
        assert self.table is not None
        return self.table

    def _next_span(self, until: float) -> tuple[float, int]:
        left = until - self.time
        steps_left = max(math.ceil(left / self.dt - 1e-9), 1)
        if self._is_opening and not self.settings.dt:
            span = min(self.opening.sharp_for, left)
            return span, max(math.ceil(span / self.dt), 3)
        longest = math.inf if self.settings.grid else self.forecast.longest_span()
        most = int(np.clip(longest / self.dt, 2, MOST_STEPS))
        if self._is_opening:
            most = math.ceil(self.opening.sharp_for * steps_left / left)
        steps = min(
            math.ceil(steps_left / max(math.ceil(steps_left / most), 1)) if not self._is_opening else most, steps_left
        )
        return left if steps == steps_left else left * steps / steps_left, steps

    def _budget(self, span: float, steps: int) -> float:
        """The L1 error that this segment may add. Early segments get more, because fast transients need short ones."""
        if self._is_opening:
            return OPENING_BUDGET * self.tol
        duration = self.problem.times[-1] - self.problem.start.time
        share = span / (2 * duration) + 10 / (self.segments + 20) ** 2
        least = (KINK_BUDGET if self.kinked.any() else LEAST_BUDGET) * span / (MOST_STEPS * self.dt)
        return self.tol * max(share, least)

    def _persistence(self, span: float, widths: Array) -> float:
        """How often a step's spatial error counts. Extrapolation makes that 4, and noise wipes out most of it."""
        diffusion = self.model.friction * self.model.temperature * span / widths[self.problem.dim :].max() ** 2
        return max(4 / (1 + diffusion), 0.7)

    def _resolution(self, level: Array) -> Array:
        """Cells per deviation at a level of roughness. Across a kink it falls only as h²."""
        smooth = cells_per_deviation(level, self.settings.order + 1)
        return np.where(self.kinked, cells_per_deviation(level, 2), smooth) if self.kinked.any() else smooth

    def _attempt(self, until: float, planner: Planner, on_time: Callable[[float], None]) -> bool:
        """Try one segment, and say whether it was taken."""
        span, steps = self._next_span(until)
        budget, axes, opening = self._budget(span, steps), 2 * self.problem.dim, self._is_opening
        counted = 4 if opening else steps * self._persistence(span, self.forecast.detail / 2.5)
        space_limit, leak_limit = SPACE_SHARE * budget, LEAK_SHARE * budget
        if self.settings.grid:
            grid, follow = self.settings.grid, False
        else:
            grid, follow = planner.propose(span, self._resolution(AIM * space_limit / (axes * counted * self.exposure)))
        self.limits.admit(grid, self.time, span, steps, self.table.values.size if self.table else 0)

        start, lost = self._start_on(grid)
        negligible = 0.1 * budget
        if self.settings.grid:  # stay below the grid's own error, which a convergence study is there to measure
            negligible = min(negligible, roughness(start.values, grid.cell_volume, self.settings.order + 1).max())
        scheme = KineticScheme(
            self.model, grid, start.values, self.settings.order, follow, negligible / (1 + 99 * opening)
        )
        steps_done = iter(range(6 * steps))

        def on_step() -> None:
            self.limits.count_step(grid.size)
            on_time(self.time + span * next(steps_done) / (6 * steps))

        try:
            segment = Segment(scheme, span, steps, on_step)
            levels, kinked = self._inspect(segment, budget)
            if (kinked & ~self.kinked).any():
                self._note_kinks(kinked, grid, levels[-1])
                if not self.settings.grid:
                    planner.forecast = self.forecast
                    return False
            exposure = self.exposure if opening else segment.scout.exposure
            space = counted * exposure * (levels[-1] if opening else levels.mean(axis=0))
            leaks = np.abs(segment.scout.leaks) + (lost if self.table is None and not opening else 0) / (2 * axes)
            if not self.settings.grid and (space.sum() > space_limit or leaks.sum() > leak_limit):
                aim = AIM * space_limit / (axes * counted * exposure)
                widths = grid.widths * self._resolution(space / (counted * exposure)) / self._resolution(aim)
                outward = pushes(grid, start.mean, leaks, AIM * leak_limit / (2 * axes))
                planner.correct(grid, np.maximum(outward, 0), np.where(space.sum() > space_limit, widths, np.inf))
                if planner.failures > 2 and not self.settings.dt:  # the step may be at fault, if it is unstable
                    self.dt = 0.7 * span / steps
                return False
            if self.table is not None:  # free the old grid before the third copy is made
                self.table, planner.current = start, grid
                self._account(Errors(0.0, np.zeros(axes), np.full((axes, 2), abs(lost) / (2 * axes))), lost)
                lost = 0.0
            result, signed_leaks, second, fourth = segment.finish()
        except (FloatingPointError, np.linalg.LinAlgError):
            if self.settings.dt:
                raise AccuracyError(f"the solution blows up after t = {self.time:.4g}: give a smaller dt") from None
            self.dt = 0.3 * span / steps
            return False

        # Terms of the expansion fall by about fourth/second each, and not at all across a kink.
        error = fourth * (3.0 if kinked.any() else min(max(20 * fourth / max(second, 1e-300), 0.1), 1.0))
        time_limit = max(TIME_SHARE * budget, 0.01 * space.sum())
        if not self.settings.dt and not self._adapt_step(span / steps, error / time_limit):
            return False

        self._account(Errors(error, space, np.abs(signed_leaks)), lost + signed_leaks.sum())
        if not self.settings.grid:
            details = grid.widths * self._resolution(levels)
            if opening:
                details = details[[-1, -1]]
            allowed = AIM * LEAK_SHARE * min(budget, 0.1 * self.tol) / (2 * axes)
            self.forecast = observe(start, result, span, segment.scout.leaks, allowed, details)
        self._note_change(result)
        self.table, self.exposure, self.segments = result, np.maximum(exposure, 1e-4), self.segments + 1
        self.time = until if span == until - self.time else self.time + span
        return True

    def _start_on(self, grid: Grid) -> tuple[Table, float]:
        """The current density on `grid`, and the mass that is outside it."""
        if self.table is None:
            start = Table(grid, place(self.problem, grid))
            if start.mass < 0.01 and self.settings.grid:
                raise ValueError(f"the start, with mean {self.problem.mean}, lies outside {grid}: move the grid")
            return start, 1 - start.mass
        if self.table.grid == grid:
            return self.table, 0.0
        values, lost = transfer(self.table.values, self.table.grid.axes, grid.axes)
        return Table(grid, values), lost

    def _inspect(self, segment: Segment, budget: float) -> tuple[Array, Array]:
        """The roughness by step and axis, the potential's included, and the axes on which mass lies on a kink."""
        scheme, d = segment.scheme, self.problem.dim
        levels, kinked = np.array(segment.scout.roughness), np.zeros(2 * d, bool)
        if not np.isfinite(levels).all():
            raise FloatingPointError
        slopes = scheme.slopes_at(segment.scout.travel)
        masses = np.abs(segment.values.reshape(len(slopes.undefined), -1).sum(axis=1)) * segment.grid.cell_volume
        if slopes.undefined.any() and masses @ slopes.undefined > max(budget, 30 * levels[-1].sum()):
            cell = np.unravel_index(np.argmax(masses * slopes.undefined), segment.grid.shape[:d])
            point = np.array([axis.centres[i] for axis, i in zip(segment.grid.position, cell, strict=True)])
            raise InfeasibleError(f"by t = {self.time + segment.span:.4g}, {self.model.potential.not_finite(point)}")
        kinetic_energy = max(np.diag(self.cov)[d:].min(), self.model.relaxation(segment.span)[2] ** 2)
        missed = slopes.defect * masses / kinetic_energy
        levels[:, :d] += missed.sum(axis=1)
        kinked[:d] = (missed * slopes.kinked).sum(axis=1) > 1e-3 * budget
        return levels, kinked

    def _note_kinks(self, kinked: Array, grid: Grid, level: Array) -> None:
        fresh = kinked & ~self.kinked
        self.kinked, self.ever_kinked = self.kinked | kinked, True
        self.forecast.detail = np.where(fresh, grid.widths * self._resolution(level), self.forecast.detail)

    def _adapt_step(self, used: float, excess: float) -> bool:
        """Set the next step from the time error over its limit, and say whether that was kept."""
        exponent = 1 / 2 if self.kinked.any() else 1 / 5
        factor = min(max((0.6 / max(excess, 1e-12)) ** exponent, 0.25), 1.7) if math.isfinite(excess) else 0.25
        # A step that was cut short by an output says little about a longer one.
        self.dt = used * factor if factor < 1.7 else max(used * factor, self.dt)
        self.dt = min(self.dt, 1 / max(self.model.friction, 1e-300))
        return excess <= 1

    def _account(self, errors: Errors, outflow: float) -> None:
        self.errors = Errors(*(old + new for old, new in zip(self.errors, errors, strict=True)))
        self.outflow += outflow

    def _note_change(self, result: Table) -> None:
        if self.model.preconditioner.interacting:
            precision = np.linalg.pinv(
                result.cov / np.outer(*[np.sqrt(np.abs(np.diag(result.cov)))] * 2), hermitian=True
            )
            precision /= np.outer(*[np.sqrt(np.abs(np.diag(result.cov)))] * 2)
            shift, stretch = result.mean - self.mean, precision @ (result.cov - self.cov)
            self.change += math.sqrt(abs(shift @ precision @ shift + np.trace(stretch @ stretch) / 2))
        self.mean, self.cov = result.mean, result.cov

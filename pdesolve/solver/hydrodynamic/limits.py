"""What a run may use: memory, and work on a shock or on mass that runs away."""

import math
from functools import cached_property

import numpy as np

from ...errors import AccuracyError, InfeasibleError
from ...mesh import memory
from ...mesh.grid import Grid
from ...models.arguments import Array
from ...models.dynamics import Overdamped
from ...models.problem import Problem
from ...schemes.fluid import FluidScheme, Run
from ..equation import Effort
from ..equilibrium import confines
from ..settings import Settings
from .regrid import SHOCK_ALLOWANCE

STRAINED_CELLS = {1: 20_000, 2: 300_000, 3: 3_000_000}  # by dimension: more than a smooth flow needs
STRAINED_STEP = 1e-6  # of the time that is left
STRAINED_WORK = 4e9  # updates of a cell along an axis: about half a minute on one core
STAGE_OVERHEAD, SEGMENT_OVERHEAD = 300, 80_000  # in such updates
BRIEFEST = 1e3  # the squeeze beyond which a bounce is taken to be no shorter, so that a hopeless one is soon refused
COLLAPSED = 0.1  # of the spread at the start
RUNAWAY_GROWTH = 4.0  # of the box, over 12 deviations of the start


class Limits:
    def __init__(self, problem: Problem, settings: Settings, effort: Effort) -> None:
        self.problem, self.settings, self.effort = problem, settings, effort
        self.is_relaxed = False  # whether an output has had the default tolerance raised, as all later ones will

    def admit(self, grid: Grid, now: float) -> None:
        """Refuse a grid before any of it is allocated."""
        needed = (FluidScheme.copies(self.problem.dim) + 6 * self.problem.dim + 4) * grid.size
        if memory.fits(needed):
            return
        way_out = "give grid fewer cells"
        if self.settings.grid is None:
            excess = 16 * needed / memory.available_bytes()
            looser = self.settings.tol * excess ** (self.settings.order / self.problem.dim)
            way_out = f"a tol of about {looser:.0e} would fit" if looser < 0.3 else "use simulate"
        raise InfeasibleError(
            f"at t = {now:.4g} a grid of {grid.shape_text} cells {memory.shortage(needed)}: {way_out}"
        )

    def count(self, grid: Grid, run: Run, now: float, is_sharp: bool, squeeze: float) -> None:
        """Add up the work of a segment, and end a run that is too hard to finish."""
        problem, settings = self.problem, self.settings
        self.effort.work += run.stages * grid.size
        left, dt = problem.times[-1] - now, run.elapsed / max(run.steps, 1)
        is_hard = settings.grid is None and (is_sharp or grid.size > STRAINED_CELLS[problem.dim] or self._runaway(grid))
        if not (is_hard or (dt < STRAINED_STEP * left and dt < 0.5 * (settings.dt or np.inf))):
            return
        work = run.stages * (grid.size * problem.dim + STAGE_OVERHEAD) + SEGMENT_OVERHEAD
        self.effort.strained += work
        # Hardship is expected to last for a part of the time so far, and a bounce is as brief as its squeeze is tight.
        lasts = min(left, (now - problem.start.time) / (2 * min(squeeze, BRIEFEST)))
        ahead = work * lasts / run.elapsed if run.steps > 1 else 0.0  # a segment that an output cut short says little
        if self.effort.strained + ahead > STRAINED_WORK * settings.patience:
            is_bounce = squeeze > BRIEFEST and not problem.model.preconditioner.interacting
            raise AccuracyError(self.squeezed(squeeze, now) if is_bounce else self.diagnosis(grid, now, dt))

    @cached_property
    def _confines(self) -> bool:
        return confines(Overdamped(self.problem.model.potential), self.problem.dim)

    def _runaway(self, grid: Grid) -> str | None:
        """The axis along which the box has grown far, if the potential will never stop it."""
        growth = [axis.length / (12 * math.sqrt(self.problem.cov[i, i])) for i, axis in enumerate(grid.axes)]
        return self.problem.axes[np.argmax(growth)] if max(growth) > RUNAWAY_GROWTH and not self._confines else None

    def refuse_collapse(self, cov: Array, now: float, error: float) -> None:
        """Raise if an ensemble whose runs do not agree has shrunk to nearly nothing in some direction."""
        d = self.problem.dim
        left = np.sqrt(np.abs(np.linalg.eigvals(np.linalg.solve(self.problem.cov[:d, :d], cov))).min())
        if self.problem.model.preconditioner.interacting and left < COLLAPSED:
            raise AccuracyError(
                f"the ensemble collapses: at t = {now:.4g} it has {left:.0e} of its first spread, so L goes to 0 and "
                f"the place where it stops is known only to {error:.0e}. What would work: earlier times, a tol above "
                "that, more drag, or closure='isothermal'"
            )

    @staticmethod
    def squeezed(squeeze: float, now: float) -> str:
        return (
            f"by t = {now:.4g} the gas has been squeezed to {1 / squeeze:.0e} of its width, and its bounce cannot be "
            "followed to the tolerance. What would work: earlier times, a narrower start, more drag or a higher "
            "temperature"
        )

    def diagnosis(self, grid: Grid, now: float, dt: float) -> str:
        model, settings = self.problem.model, self.settings
        state = f"at t = {now:.4g} it needs {grid.shape_text} cells and steps of {dt:.2g}"
        tol = settings.tol * (1 if settings.has_tol else SHOCK_ALLOWANCE)
        if axis := self._runaway(grid):
            return (
                f"the solution blows up: mass runs off along {axis}, because the potential "
                f"{model.potential} does not confine it, and {state}. What would work: times up to {now:.3g}, or a "
                "potential that rises in every direction"
            )
        collapse = (
            "the ensemble collapses, so that L goes to 0 in some direction, or " * model.preconditioner.interacting
        )
        return (
            f"{collapse}the fluid has a shock, a jump or a steep front, where the error falls only at first order, and "
            f"{state}. What would work: times up to {now:.3g}, a tol above {tol:g}, a fixed grid, or "
            f"patience={10 * settings.patience:g} for ten times the work"
        )

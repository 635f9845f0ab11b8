"""What a run may use: memory, and work on a solution that runs away, collapses or is too stiff."""

import numpy as np

from ...errors import AccuracyError, InfeasibleError
from ...mesh import memory
from ...mesh.grid import Grid
from ...models.problem import Problem
from ...schemes.roughness import cells_per_deviation
from ..equation import Effort
from ..equilibrium import confines
from ..settings import Settings
from .stepper import MOST_STIFFNESS, Stepper

COPIES = {1: 30, 2: 32, 3: 42}  # of the grid, with the operator's fields and an explicit step's stages
STRAINED_CELLS = {1: 20_000, 2: 250_000, 3: 1_500_000}  # more than any smooth density of moderate aspect needs
STRAINED_STEPS = 3000  # since the last output
STRAINED_WORK = 1e9  # cell updates: about half a minute on one core
UPDATE_OVERHEAD = 1000  # the fixed cost of an update of all cells, in cell updates
MOST_AT_LIMIT = 200  # steps of the longest length that round-off allows
MOST_FORESEEN = 1000  # steps; after that many, implicit ones may take over
LEAST_UPDATES = 500  # that a grid will be used for


class Limits:
    def __init__(self, problem: Problem, settings: Settings, effort: Effort) -> None:
        self.problem, self.settings, self.effort = problem, settings, effort
        self.is_strained = False

    def count(self, cells: int) -> None:
        self.effort.work += cells
        self.effort.strained += self.is_strained * (cells + UPDATE_OVERHEAD)

    def admit(self, grid: Grid, now: float) -> None:
        """Refuse a grid before any of it is allocated."""
        if not (grid.widths > 1e-13 * np.abs(grid.bounds).max(axis=1) + 1e-90).all() or grid.bounds.max() > 1e90:
            raise self.failure(grid, now, "its cells are lost in round-off")
        if self.settings.grid is None and grid.size > STRAINED_CELLS[self.problem.dim]:
            self._check_work(grid, now, LEAST_UPDATES * grid.size)
        if not memory.fits(needed := COPIES[self.problem.dim] * grid.size):
            raise InfeasibleError(
                f"at t = {now:.4g} a grid of {grid.shape_text} cells {memory.shortage(needed)}: {self._to_fit(grid)}"
            )

    def admit_step(self, stepper: Stepper, now: float, dt: float, steps: int) -> None:
        grid, is_blocked = stepper.grid, stepper.is_blocked
        if (
            dt > 0.5 * MOST_STIFFNESS * stepper.stable
            and min(now - self.problem.start.time, self.problem.times[-1] - now) > MOST_AT_LIMIT * dt
        ):
            raise AccuracyError(
                f"at t = {now:.4g} the density is still not at equilibrium, and a motion that much slower than its "
                f"fastest is lost in round-off. What would work: times up to {now:.3g}, a higher temperature, or "
                "equilibrium for the final state"
            )
        fine = self.settings.grid is None and grid.size > STRAINED_CELLS[self.problem.dim]
        self.is_strained = fine or is_blocked or (self.settings.dt is None and steps > STRAINED_STEPS)
        if now + dt == now:
            raise self.failure(grid, now, "its steps are lost in round-off")
        if self.is_strained:  # hardship that has lasted for some time is expected to last for a part of that again
            lasting = min(self.problem.times[-1] - now, (now - self.problem.start.time) / 4)
            self._check_work(grid, now, 10 * grid.size * min(lasting / dt, MOST_FORESEEN))

    def _check_work(self, grid: Grid, now: float, ahead: float) -> None:
        patience = self.settings.patience
        if self.effort.strained + ahead > STRAINED_WORK * patience:
            raise self.failure(grid, now, f"it needs too much work (patience={10 * patience:g} allows ten times more)")

    def _to_fit(self, grid: Grid) -> str:
        if self.settings.grid is not None:
            return "give grid fewer cells"
        tols = self.settings.tol * 10.0 ** np.arange(np.ceil(-np.log10(self.settings.tol)))
        cells = cells_per_deviation(tols / 10, self.settings.order + 1) * np.sqrt(-np.log(tols / 1000))
        for tol, share in zip(tols, (cells / cells[0]) ** self.problem.dim, strict=True):
            if memory.fits(2 * COPIES[self.problem.dim] * grid.size * share):
                return f"tol={tol:g} would fit"
        return "no tolerance would fit; take a smoother start or fewer dimensions, or use simulate"

    def failure(self, grid: Grid, now: float, symptom: str) -> AccuracyError:
        model = self.problem.model
        state = f"at t = {now:.4g}, on {grid.shape_text} cells, {symptom}. What would work: "
        state += f"times up to {now:.3g}, " if now > self.problem.start.time else ""
        if not model.temperature:
            return AccuracyError(f"with no noise the density becomes singular: {state}a positive temperature")
        if not confines(model, self.problem.dim):
            return AccuracyError(
                f"the solution blows up, because the potential {model.potential} does not confine it: {state}a "
                "potential that rises in every direction"
            )
        return AccuracyError(
            f"the density has features too fine for its extent, or too many time scales: {state}a smooth potential, "
            f"a tol above {self.settings.tol:g}, a start nearer to equilibrium, axes along its narrow directions, or "
            "simulate"
        )

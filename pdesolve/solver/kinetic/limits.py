"""What a run may use: memory, and work on a solution that winds up or runs away."""

import math

import numpy as np

from ...errors import AccuracyError, InfeasibleError
from ...mesh.grid import Grid
from ...models.axes import phase_axes
from ...models.problem import Problem
from ...schemes.roughness import cells_per_deviation
from ..equation import Effort
from ..equilibrium import confines
from ..settings import Settings
from .outlines import outline_start

COPIES = 3.3  # of the grid, at the peak of a segment

# By dimension: cells in one (x, v) plane that no smooth density of moderate aspect needs.
STRAINED_PLANE = {1: 200_000, 2: 14_000, 3: 1_500}
STRAINED_CELLS, STRAINED_GROWTH = 3e7, 6.0  # a large grid is strained too once a plane has grown so much
STRAINED_STEP = 1e-6  # of the time that is left
STRAINED_WORK = 3e9  # cell updates: about half a minute on one core
KINKED_WORK = 6.0  # times as much across a kink, where the cells are fine from the start and get no finer
STEP_OVERHEAD = 30_000  # the fixed cost of a step, in cell updates
RUNAWAY_GROWTH = 4.0  # of the position box


def _plane(grid: Grid) -> int:
    return max(x.cells * v.cells for x, v in zip(grid.position, grid.velocity, strict=True))


class Limits:
    def __init__(self, problem: Problem, settings: Settings, effort: Effort) -> None:
        self.problem, self.settings, self.effort = problem, settings, effort
        self.is_strained = False
        self.first_grid: Grid | None = None

    def count_steps(self, steps: int, cells: int) -> None:
        self.effort.work += steps * cells
        self.effort.strained += self.is_strained * steps * (cells + STEP_OVERHEAD)

    def admit(self, grid: Grid, now: float, span: float, steps: int, held: int, kinked: bool) -> None:
        """Refuse a segment of `steps` steps on `grid` before any of it is allocated. `held` values are so already."""
        problem, settings = self.problem, self.settings
        self.first_grid = self.first_grid or grid
        needed = COPIES * grid.size - held
        if shortage := settings.home.shortage(needed):
            what = f"at t = {now:.4g} a grid of {grid.shape_text} cells"
            raise InfeasibleError(f"{what} {shortage}: {self._to_fit(grid, held)}")
        if settings.grid is not None and settings.dt is not None:
            return
        left, dt = problem.times[-1] - now, span / steps
        wound_up = grid.size > STRAINED_CELLS and _plane(grid) > STRAINED_GROWTH * _plane(self.first_grid)
        fine = settings.grid is None and (wound_up or _plane(grid) > STRAINED_PLANE[problem.dim])
        self.is_strained = fine or (settings.dt is None and dt < STRAINED_STEP * left)
        # Hardship that has lasted for some time is expected to last for a part of that again.
        ahead = max(span, min(left, (now - problem.start.time) / 4)) / dt * 6 * (grid.size + STEP_OVERHEAD)
        most = STRAINED_WORK * settings.patience * settings.home.power * (KINKED_WORK if kinked else 1)
        if (self.is_strained and self.effort.strained + ahead > most) or now + span == now:
            raise AccuracyError(self._diagnosis(grid, now, dt, fine, kinked))

    def _is_sharp(self) -> bool:
        return not outline_start(self.problem, 1e-6)[1].all()

    def _to_fit(self, grid: Grid, held: int) -> str:
        if self.settings.grid is not None:
            return "give grid fewer cells, or spread it over more machines with comm"
        tol, degree = self.settings.tol, self.settings.order + 1

        def cells_per_axis(tol: float) -> float:
            return float(cells_per_deviation(tol / 200, degree)) * math.sqrt(-math.log(tol / 200))

        for looser in 10 ** np.arange(math.floor(math.log10(tol)) + 1.0, 0):
            size = grid.size * (cells_per_axis(looser) / cells_per_axis(tol)) ** len(grid.shape)
            if not self.settings.home.shortage(2 * COPIES * size - held):
                return f"tol={looser:g} would fit"
        return "no tolerance would fit; take a smoother start or fewer dimensions, or use simulate"

    def _diagnosis(self, grid: Grid, now: float, dt: float, fine: bool, kinked: bool) -> str:
        model, d, first = self.problem.model, self.problem.dim, self.first_grid or grid
        state = f"at t = {now:.4g} it needs {grid.shape_text} cells and steps of {dt:.2g}"
        earlier = f"times up to {now:.3g}, " if now > self.problem.start.time else ""
        looser = (
            f"a tol above {self.settings.tol:g}, or patience={10 * self.settings.patience:g} for ten times the work"
        )
        growth = np.diff(grid.bounds)[:, 0] / np.diff(first.bounds)[:, 0]
        if growth.max() > RUNAWAY_GROWTH and model.temperature and not confines(model, d):
            return (
                f"the solution blows up: mass runs off along {phase_axes(d)[growth[:d].argmax()]}, because the "
                f"potential {model.potential} does not confine it, and {state}. What would work: {earlier}a "
                "potential that rises in every direction"
            )
        if kinked:
            return (
                f"the kink of the potential needs cells too fine to afford: {state}. What would work: {earlier}a "
                f"rounded kink, such as sqrt(0.01 + x^2) for abs(x), {looser}"
            )
        if fine and now <= self.problem.times[0] and first.size > grid.size / 4 and self._is_sharp():
            return (
                f"a point or a jump of the start is still too thin to afford: {state}. What would work: a later first "
                f"output, a start with more spread, simulate, {looser}"
            )
        if not fine:
            return f"the problem is too stiff: {state}. What would work: {earlier}less friction or force, {looser}"
        return (
            f"the density winds into filaments too fine to afford: {state}. What would work: {earlier}more friction "
            f"or temperature, a start nearer to equilibrium, simulate, {looser}"
        )

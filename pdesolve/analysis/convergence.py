"""How a solution's error falls as its grid, its step or its tolerance is refined."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from time import perf_counter
from typing import Any

import numpy as np

from ..errors import AccuracyError, AccuracyWarning
from ..mesh.grid import MIN_CELLS, Grid
from ..mesh.table import l1_difference
from ..models.arguments import Array, as_count, as_number, as_vector
from ..models.dynamics import Dynamics
from ..models.problem import Problem, pose
from ..models.starts import Start
from ..results.snapshot import Snapshot
from ..results.solution import Solution
from ..results.studies import Convergence
from ..solver.settings import TIGHTEST_TOL, as_tolerance
from ..solver.solve import MAX_DIM, solve
from . import ladders
from .distances import distance
from .references import Survey, exact_or_none, survey, tightening
from .workers import as_executor, share_out

REFINEMENTS = ("space", "time", "tolerance")
ROUND_OFF = 1e-13  # in L1, after some thousands of steps
CLEARANCE = 3.0  # times the floor, below which an error is marked
MARGIN = (
    20.0  # by which a finer run should beat the least error: more costs further runs, and less bends the last order
)
# An error this small has met a floor, if its order has fallen for good to the share STALL of the best.
STALL_BELOW, STALL = {"space": 1e-8, "time": 1e-4, "tolerance": 0.0}, 0.5


def convergence(
    model: Dynamics,
    start: Start,
    time: float,
    *,
    refine: str = "space",
    order: int | None = None,
    levels: Sequence[float] | None = None,
    grid: Grid | None = None,
    executor: Any = None,
) -> Convergence:
    """Solve to `time` at several `levels`, and measure each error: against the exact solution, or else a finer run.

    `refine` is "space", "time" or "tolerance", and `levels` are then cells per axis, time steps or tolerances. Left
    out, they are chosen to show the order. `order` is that of the scheme in space. `grid` fixes the grid of a study
    in time, and the box and the proportions of one in space. An `executor` from `concurrent.futures`, or a Dask
    client, shares out the runs, and changes no number but their seconds.
    """
    problem = pose(model, start, as_number(time, "time"))
    if not isinstance(refine, str) or refine not in REFINEMENTS:
        raise ValueError(f"refine must be one of {', '.join(map(repr, REFINEMENTS))}, but is {refine!r}")
    if problem.times[0] == start.time:
        raise ValueError(f"time must be after the start, which is at t = {start.time:g}")
    if problem.dim > MAX_DIM:
        raise ValueError(f"the start has dimension {problem.dim}, and convergence goes up to {MAX_DIM}")
    if refine == "tolerance" and grid is not None:
        raise ValueError("a tolerance is met on a grid that the solver picks: leave grid out, or refine something else")
    series = _Series(problem, refine, order, grid, _check_levels(levels, refine), as_executor(executor))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AccuracyWarning)  # coarse runs are the point
        return {"space": series.in_space, "time": series.in_time, "tolerance": series.in_tolerance}[refine]()


def _check_levels(levels: Any, refine: str) -> list[Any] | None:
    """From coarse to fine."""
    if levels is None:
        return None
    values = sorted(set(as_vector(levels, "levels").tolist()), reverse=refine != "space")
    if len(values) < 2 or min(values) <= 0:
        raise ValueError(f"levels must be two or more different positive numbers, but is {levels!r}")
    if refine == "space":
        return [as_count(cells, "levels, the cells per axis,", MIN_CELLS) for cells in values]
    return values if refine == "time" else [as_tolerance(tol) for tol in values]


@dataclass(frozen=True)
class Run:
    solution: Solution
    seconds: float

    @property
    def snapshot(self) -> Snapshot:
        return self.solution.at(self.solution.times[0])

    @property
    def size(self) -> str:
        return self.snapshot.grid.shape_text + " cells"


Settings = dict[str, Any]  # keywords of `solve`


def _timed(problem: Problem, warming: Settings | None, settings: Settings) -> Run:
    """A run, after a short one with the settings `warming`, since compiling is no part of its seconds."""
    # A worker's threads share their filters, so none of them may put the old ones back.
    warnings.filterwarnings("ignore", category=AccuracyWarning, module=__name__)
    model, start, time = problem.model, problem.start, float(problem.times[0])
    if warming:
        solve(model, start, start.time + (time - start.time) / 8, **warming)
    began = perf_counter()
    return Run(solve(model, start, time, **settings), perf_counter() - began)


class _Series:
    """The runs of one study."""

    def __init__(
        self, problem: Problem, refine: str, order: Any, grid: Any, levels: list[Any] | None, executor: Any
    ) -> None:
        self.problem, self.refine, self.order, self.levels = problem, refine, order, levels
        self.stated, self.grid = ladders.check_scheme(problem, order, grid)
        self.time, self.span = float(problem.times[0]), float(problem.times[0] - problem.start.time)
        exact = exact_or_none(problem.model, problem.start, self.time)
        self.exact = exact.at(self.time) if exact else None
        self.executor = executor
        self.warming: Settings | None = None  # those of the first run, which is the cheapest

    @cached_property
    def survey(self) -> Survey:
        return survey(self.problem, self.exact is not None)

    @cached_property
    def in_w1(self) -> bool:
        """A fluid's tolerance is in W1, which is also the only measure of a shock."""
        if self.problem.model.equation != "hydrodynamic":
            return False
        return self.refine == "tolerance" or (self.exact is None and self.survey.is_rough)

    def runs(self, changes: list[Settings]) -> list[Run]:
        """Runs that need nothing of each other. Any of them may be the first of its worker."""
        tasks = [{"order": self.order, "progress": False, **change} for change in changes]
        for task in tasks:
            if "tol" not in task:
                task["tol"] = ladders.step_tolerance(self.problem, 2 if self.survey.is_rough else self.stated)
        if self.executor is not None:
            self.warming = self.warming or tasks[0]
            return share_out(partial(_timed, self.problem, self.warming), tasks, self.executor)
        first = _timed(self.problem, None if self.warming else tasks[0], tasks[0])
        self.warming = tasks[0]
        return [first, *(_timed(self.problem, None, task) for task in tasks[1:])]

    def run(self, **change: Any) -> Run:
        return self.runs([change])[0]

    def error(self, snapshot: Snapshot, reference: Snapshot) -> float:
        if self.in_w1:
            deviations = np.sqrt(np.maximum(np.diag(self.problem.cov)[: self.problem.dim], np.diag(reference.cov)))
            return max(
                distance(snapshot.marginal(x), reference, "w1") / s
                for x, s in zip(snapshot.axes, deviations, strict=True)
            )
        if self.refine == "tolerance":
            return distance(snapshot, reference)
        if reference is not self.exact and reference.grid == snapshot.grid:
            return float(np.abs(snapshot.values - reference.values).sum() * snapshot.grid.cell_volume)
        return l1_difference(snapshot.table, reference.law, reference.mass)

    def in_space(self) -> Convergence:
        base = self.grid or self.survey.grid
        if self.levels and not self.grid:
            base = base.with_axes([axis._replace(cells=self.levels[0]) for axis in base.axes])
        levels = self.levels or ladders.cells(self.problem, base, self.stated, self.survey.grid)
        grids = [ladders.with_cells(base, cells) for cells in levels]
        runs = self.runs([{"grid": grid, "dt": ladders.tied_step(self.problem, grid, self.stated)} for grid in grids])
        spacings = [grid.cell_volume ** (1 / len(grid.axes)) for grid in grids]
        finer = (ladders.with_cells(base, factor * levels[-1]) for factor in ladders.FINER[len(base.axes)])
        lost = abs(1 - runs[-1].snapshot.mass)
        if self.exact is not None:
            return self.result(levels, spacings, runs, self.exact, "the exact solution", lost)
        surveyed = self.survey.last
        if surveyed and MARGIN * surveyed.error_estimate < self.error(runs[-1].snapshot, surveyed):
            name = f"a finer run, with an error of {surveyed.error_estimate:.0e}"
            return self.result(levels, spacings, runs, surveyed, name, max(surveyed.error_estimate, lost))
        best, floor = self.refined(runs, [{"grid": grid, "order": None} for grid in finer])
        return self.result(levels, spacings, runs, best.snapshot, f"a finer run, on {best.size}", max(floor, lost))

    def in_time(self) -> Convergence:
        grid = self.grid or ladders.resolving(self.problem, self.survey.grid)
        if self.levels:
            counts = np.unique(np.ceil(self.span / np.array(self.levels) * (1 - 1e-9)))
            if len(counts) < 2:
                raise ValueError(f"levels {self.levels} all give {counts[0]:.0f} step(s) to t = {self.time:g}")
        else:
            counts = np.unique(np.round(self.fewest_steps(grid) * ladders.STEPS))
        steps = self.span / counts
        runs = self.runs([{"grid": grid, "dt": step} for step in steps])
        best, floor = self.refined(runs, [{"grid": grid, "dt": steps[-1] / 2**k} for k in range(1, 4)])
        if self.problem.model.equation == "kinetic":  # its sweeps err a little at each step, whatever the step's length
            floor = max(floor, TIGHTEST_TOL / 3)
        if self.exact is not None:
            # The grid's own error is the same in every run, and only a run on that grid cancels it.
            shared = self.error(best.snapshot, self.exact)
            if MARGIN * shared < max(self.error(runs[-1].snapshot, best.snapshot), MARGIN * 100 * ROUND_OFF):
                return self.result(steps, steps, runs, self.exact, "the exact solution", shared)
        return self.result(steps, steps, runs, best.snapshot, "a finer run, on the same grid", floor)

    def fewest_steps(self, grid: Grid) -> int:
        """The count from which the step is the one asked for, not a stable one below it, and its error is small."""
        before = None
        for count in 2 ** np.arange(1, ladders.MOST_DOUBLINGS):
            try:
                run = self.run(grid=grid, dt=self.span / count)
            except AccuracyError:
                before = None
                continue
            if before and ladders.is_asymptotic(
                before.solution, run.solution, self.error(before.snapshot, run.snapshot)
            ):
                return int(count) // 2
            before = run
        raise AccuracyError(f"even {count} steps do not resolve the motion up to t = {self.time:g}: give levels")

    def in_tolerance(self) -> Convergence:
        runs: dict[float, Run] = {}

        def run(tol: float) -> Solution:
            return runs.setdefault(tol, self.run(tol=tol)).solution

        if self.levels:
            finer = [] if self.exact else [max(self.levels[-1] / 10, TIGHTEST_TOL)]
            if finer == self.levels[-1:]:
                raise ValueError(f"levels must stay above {TIGHTEST_TOL:g}, to leave room for a finer run")
            tols = self.levels + finer
            runs = dict(zip(tols, self.runs([{"tol": tol} for tol in tols]), strict=True))
        else:
            tightest = ladders.tightest(self.problem) / (1 if self.exact else 10)
            tightening(run, tightest, ladders.MOST_WORK)
        levels, results = list(runs), list(runs.values())
        if self.exact is not None:
            return self.result(levels, levels, results, self.exact, "the exact solution", 0.0)
        tol, best = levels.pop(), results.pop().snapshot
        floor = self.error(results[-1].snapshot, best) * tol / levels[-1]  # if errors fall as the tolerance does
        return self.result(levels, levels, results, best, f"a finer run, to tol = {tol:g}", floor)

    def refined(self, runs: list[Run], finer: list[Settings]) -> tuple[Run, float]:
        """The first of ever `finer` runs that is good enough to judge by, or else the last, and its own error."""
        (best, second), floor, gap = self.runs(finer[:2]), math.inf, 0.0
        for run in chain([second], (self.run(**settings) for settings in finer[2:])):
            before, gap, best = gap, self.error(best.snapshot, run.snapshot), run
            floor = gap * min(gap / before, 1) if before else gap
            if floor < max(self.error(runs[-1].snapshot, best.snapshot) / MARGIN, 100 * ROUND_OFF):
                break
        return best, floor

    def result(
        self, levels: Any, spacings: Any, runs: list[Run], right: Snapshot, name: str, floor: float
    ) -> Convergence:
        errors = np.array([self.error(run.snapshot, right) for run in runs])
        floor = max(floor, ROUND_OFF, _stall(errors, np.array(spacings), STALL_BELOW[self.refine]))
        scheme = runs[0].solution.method.partition(": ")[2].partition(" on a ")[0]
        return Convergence(
            model=repr(self.problem.model),
            time=self.time,
            refine=self.refine,
            method=f"{self.problem.model.equation} equation: {scheme}",
            reference=name,
            metric="relative W1" if self.in_w1 else "L1",
            floor=floor,
            levels=np.array(levels, float),
            spacings=spacings,
            errors=errors,
            cells=[run.snapshot.grid.size for run in runs],
            seconds=[run.seconds for run in runs],
            at_floor=np.logical_or.accumulate(errors < CLEARANCE * floor),
        )


def _stall(errors: Array, spacings: Array, below: float) -> float:
    """The level at which small errors stop falling, or 0."""
    orders = np.diff(np.log(np.maximum(errors, 1e-17))) / np.diff(np.log(spacings))
    stalled = (errors[1:] < below) & (orders < STALL * np.maximum.accumulate(np.maximum(orders, 1)))
    last = errors[1:][np.logical_and.accumulate(stalled[::-1])[::-1]]
    return float(max(last.min(), last.max() / 2)) if len(last) else 0.0

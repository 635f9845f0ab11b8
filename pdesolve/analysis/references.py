"""What a study must know first: the right answer, and the box and the cells that the solution needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..errors import AccuracyError
from ..mesh.grid import Axis, Grid
from ..models.arguments import is_singular
from ..models.dynamics import Dynamics
from ..models.laws import Normal
from ..models.problem import Problem
from ..models.starts import Start
from ..results.fluid import FluidSolution
from ..results.snapshot import Snapshot
from ..results.solution import Solution
from ..solver.exact import exact
from ..solver.solve import solve

LOOKS = 8  # times at which the solution's extent is taken
GAUSSIAN_TAIL = {1: 1e-15, 2: 1e-15, 3: 1e-9, 4: 1e-8, 6: 1e-4}  # by the number of axes: what the box leaves out
GAUSSIAN_CELLS = 2.0  # per deviation, at which a high order is accurate
SURVEY_TOL = {1: 1e-7, 2: 1e-6, 3: 1e-4, 4: 1e-3, 6: 1e-2}
SURVEY_WORK = 2e8  # cell updates, which take a second or two
HALF_DECADES = [float(f"{digit}e-{power}") for power in range(1, 10) for digit in (3, 1)][1:]
DEAR_DECADE = 8.0  # the factor by which it multiplies the work; a smooth problem takes 2 to 5
PADDING = 0.12  # of a surveyed box on each side, since a study's errors go far below the survey's


def exact_or_none(model: Dynamics, start: Start, times: Any) -> Solution | None:
    """The exact solution of a problem that has been posed, if it has one."""
    try:
        return exact(model, start, times)
    except ValueError:
        return None


def tightening(run: Callable[[float], Solution], tightest: float, most_work: float) -> list[tuple[float, Solution]]:
    """Runs at ever tighter tolerances, three at least, until the next would take more than `most_work` cell updates.

    They go by decades, or by half decades where a decade is dear, as at a kink or a shock.
    """
    ladder = [tol for tol in HALF_DECADES if tol >= 0.99 * tightest][int(tightest < 1e-2) :]
    runs = [(tol, run(tol)) for tol in ladder[:2]]
    while (last := runs[-1][0]) > ladder[-1]:
        (before, earlier), work = runs[-2], runs[-1][1].work
        growth = max(work / max(earlier.work, 1), 1.0) ** (1 / math.log10(before / last))  # in a decade
        tol = ladder[min(ladder.index(last) + (1 if growth > DEAR_DECADE else 2), len(ladder) - 1)]
        if len(runs) > 2 and work * growth ** math.log10(last / tol) > most_work:
            break
        try:
            runs.append((tol, run(tol)))
        except AccuracyError:  # what cannot be afforded ends the ladder
            break
    return runs


@dataclass(frozen=True)
class Survey:
    """One `grid` that holds and resolves the solution at all times, and the `last` state if that is known in L1."""

    grid: Grid
    last: Snapshot | None = None
    is_rough: bool = False  # with a kink or a shock, where no scheme has its order


def survey(problem: Problem, is_exact: bool) -> Survey:
    model, start, axes = problem.model, problem.start, len(problem.axes)
    times = np.linspace(start.time, problem.times[-1], LOOKS + 1)
    # No grid resolves a sharp start, and its first details soon fade.
    is_sharp = model.equation != "hydrodynamic" and not all(part.law.detail.all() for part in problem.parts)
    is_sharp |= is_singular(problem.cov[:axes, :axes])
    if is_exact:
        laws = exact(model, start, np.linspace(times[0], times[-1], 4 * LOOKS + 1))
        normals = [Normal(mean, cov) for mean, cov in zip(laws.mean, laws.cov, strict=True)]
        widths = [law.detail / GAUSSIAN_CELLS for law in normals[2 * LOOKS * is_sharp :] if not is_singular(law.cov)]
        if widths:
            return Survey(_covering(problem, [law.support(GAUSSIAN_TAIL[axes]) for law in normals], widths, 0))
    is_fluid = model.equation == "hydrodynamic"
    if is_fluid:  # the default tolerance is the one that gives way at a shock
        tol, solution = 1e-6, solve(model, start, times[1:], progress=False)
    else:
        runs = tightening(partial(_solve_to, problem, times[1:]), SURVEY_TOL[axes], SURVEY_WORK)
        is_rough = axes <= 2 and runs[-1][0] > 10 * SURVEY_TOL[axes]
        tol, solution = runs[1 if is_rough else -1]
    looks = [solution.at(time) for time in solution.times]
    boxes = [look.law.support(min(tol / 100, 1e-5)) for look in looks]
    boxes.append(problem.mean[:axes, None] + 5.5 * np.outer(np.sqrt(np.diag(problem.cov))[:axes], [-1, 1]))
    grid = _covering(problem, boxes, [look.grid.widths for look in looks[LOOKS // 2 * is_sharp :]], PADDING)
    if not isinstance(solution, FluidSolution):
        return Survey(grid, runs[-1][1].at(times[-1]), is_rough)
    is_rough = any(not look.law.detail.all() for look in looks)
    return Survey(grid, None, solution.crossing_time is not None or is_rough)


def _solve_to(problem: Problem, times: Any, tol: float) -> Solution:
    return solve(problem.model, problem.start, times, tol=tol, progress=False)


def _covering(problem: Problem, boxes: Any, widths: Any, padding: float) -> Grid:
    low, high = np.min(boxes, axis=(0, 2)), np.max(boxes, axis=(0, 2))
    margin = padding * (high - low)
    axes = [Axis.covering(*ends) for ends in zip(low - margin, high + margin, np.min(widths, axis=0), strict=True)]
    return Grid(axes[: problem.dim], axes[problem.dim :])

"""What a study must know first: the right answer, and the box and the cells that the solution needs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..mesh.grid import Axis, Grid
from ..models.arguments import is_singular
from ..models.dynamics import Dynamics
from ..models.laws import Normal
from ..models.problem import Problem
from ..models.starts import Start
from ..results.snapshot import Snapshot
from ..results.solution import Solution
from ..solver.exact import exact
from ..solver.solve import solve

LOOKS = 8  # times at which the solution's extent is taken
GAUSSIAN_TAIL = {1: 1e-15, 2: 1e-15, 3: 1e-9, 4: 1e-8, 6: 1e-4}  # by the number of axes: what the box leaves out
GAUSSIAN_CELLS = 2.0  # per deviation, at which a high order is accurate
SURVEY_TOL = {1: 1e-7, 2: 1e-6, 3: 1e-4, 4: 1e-3, 6: 1e-2}
PADDING = 0.12  # of a surveyed box on each side, since a study's errors go far below the survey's


def exact_or_none(model: Dynamics, start: Start, times: Any) -> Solution | None:
    """The exact solution of a problem that has been posed, if it has one."""
    try:
        return exact(model, start, times)
    except ValueError:
        return None


@dataclass(frozen=True)
class Survey:
    """One `grid` that holds and resolves the solution at all times, and the `last` state if that is known in L1."""

    grid: Grid
    last: Snapshot | None = None
    has_shock: bool = False
    is_rough: bool = False


def survey(problem: Problem, is_exact: bool) -> Survey:
    model, start, axes = problem.model, problem.start, len(problem.axes)
    times = np.linspace(start.time, problem.times[-1], LOOKS + 1)
    if is_exact:
        laws = exact(model, start, np.linspace(times[0], times[-1], 4 * LOOKS + 1))
        normals = [Normal(mean, cov) for mean, cov in zip(laws.mean, laws.cov, strict=True)]
        widths = [law.detail / GAUSSIAN_CELLS for law in normals if not is_singular(law.cov)]
        if widths:
            return Survey(_covering(problem, [law.support(GAUSSIAN_TAIL[axes]) for law in normals], widths, 0))
    solution = solve(model, start, times[1:], tol=SURVEY_TOL[axes], progress=False)
    looks = [solution.at(time) for time in solution.times]
    deviations = np.sqrt(np.diag(problem.cov))[:axes]
    boxes = [problem.mean[:axes, None] + 5.5 * np.outer(deviations, [-1, 1]), *(look.law.support(SURVEY_TOL[axes] / 100) for look in looks)]
    return Survey(_covering(problem, boxes, [look.grid.widths for look in looks], PADDING), looks[-1])


def _covering(problem: Problem, boxes: Any, widths: Any, padding: float) -> Grid:
    low, high = np.min(boxes, axis=(0, 2)), np.max(boxes, axis=(0, 2))
    margin = padding * (high - low)
    axes = [Axis.covering(*ends) for ends in zip(low - margin, high + margin, np.min(widths, axis=0), strict=True)]
    return Grid(axes[: problem.dim], axes[problem.dim :])

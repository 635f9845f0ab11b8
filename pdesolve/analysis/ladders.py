"""The grids, steps and tolerances at which a convergence study shows a scheme's order in a few seconds."""

import math
from importlib import import_module
from typing import Any

import numpy as np

from ..mesh.grid import MIN_CELLS, Grid
from ..models.problem import Problem
from ..results.solution import Solution
from ..solver.settings import TIGHTEST_TOL, check_settings

LEVELS = 5
STEPS = np.array([1, 1.5, 2, 3, 4])  # the counts of steps, over the fewest
MOST_DOUBLINGS = 18
FIRST_ERROR = 1e-3  # of the longest step: from a larger one the order is not yet the asymptotic one
# By the number of axes: the cells of the finest default grid, and the finer grids that may judge it, over its own.
MOST_CELLS = {1: 1024, 2: 128**2, 3: 48**3, 4: 44**4, 6: 16**6}
MOST_KINETIC_CELLS = 512**2  # in the plane, where no limit ties the step to the cell
FINER = {1: (1, 2, 4, 8), 2: (0.5, 1, 2), 3: (1, 1.25), 4: (1, 1.2), 6: (1, 1.1)}
TIGHTEST = {1: 1e-7, 2: 1e-7, 3: 1e-5, 4: 1e-5, 6: 1e-2}
MOST_WORK = 5e8  # cell updates of the tightest default tolerance, which take a few seconds
TIED_ORDER = 7  # the highest whose error in space stays above that of a step tied to the cell


def check_scheme(problem: Problem, order: Any, grid: Any) -> tuple[int, Grid | None]:
    """The order and the grid, as `solve` would read them."""
    stated = import_module(f"...solver.{problem.model.equation}.equation", __name__).Equation.check_order(order)
    return stated, check_settings(problem, None, grid, None, stated, 1).grid


def with_cells(grid: Grid, cells: float) -> Grid:
    """The same box and proportions, with `cells` on the axis that has the most."""
    scale = cells / max(grid.shape)
    return grid.with_axes([axis._replace(cells=max(round(scale * axis.cells), MIN_CELLS)) for axis in grid.axes])


def _affordable(problem: Problem, grid: Grid) -> float:
    axes = len(grid.axes)
    most = MOST_KINETIC_CELLS if axes == 2 and problem.dim == 1 else MOST_CELLS[axes]
    return max(grid.shape) * (most / grid.size) ** (1 / axes)


def cells(problem: Problem, grid: Grid, order: int, resolved: Grid) -> list[int]:
    """From cells that barely show the solution to those that leave an error of about 1e-9, or that can be afforded."""
    enough = max(grid.shape) * (grid.widths / resolved.widths).max()
    finest = min(enough * 1.2 * 14 ** (1 / math.sqrt(order)), _affordable(problem, grid))
    coarsest = min(max(finest / (8 if order < 3 else 4), enough / 2), finest / 1.6)
    return sorted({max(round(count), MIN_CELLS) for count in np.geomspace(coarsest, finest, LEVELS)})


def resolving(problem: Problem, grid: Grid) -> Grid:
    """A grid on which steps can be compared."""
    factor = {"kinetic": 1.7, "overdamped": 3}.get(problem.model.equation, 1)
    if problem.dim > 1:
        factor = 1.25 if problem.model.equation == "kinetic" else 1
    return with_cells(grid, min(factor * max(grid.shape), _affordable(problem, grid)))


def step_tolerance(problem: Problem, order: int) -> float:
    """The tolerance that keeps the steps' error below the grid's. Runge–Kutta steps err by far less than theirs."""
    if problem.model.equation == "kinetic" and order > 2:
        return TIGHTEST_TOL if problem.dim == 1 else 1e-7
    return 1e-9 if order > 4 and problem.dim == 1 else 1e-7 if order > 2 else 1e-6


def tied_step(problem: Problem, grid: Grid, order: int) -> float | None:
    """A step in which the bulk crosses about a cell, if the scheme would take longer ones.

    A kinetic sweep errs by h^(order + 1) however far it moves, so a step that stayed would show an order too many.
    """
    d = problem.dim
    if problem.model.equation != "kinetic" or order > TIED_ORDER:
        return None
    model, box = problem.model, grid.bounds
    L = model.preconditioner(box[:d].mean(axis=1), np.diag((np.diff(box[:d])[:, 0] / 14) ** 2))
    speeds = np.abs(L) @ np.abs(box[d:]).max(axis=1)
    return float(min((4 * grid.widths[:d] / speeds).min(), 0.5 / max(model.friction, 1e-300)))


def is_asymptotic(coarse: Solution, fine: Solution, gap: float) -> bool:
    """Whether a run differs little from one with half its step, and that one really took twice as many."""
    return gap < FIRST_ERROR and (coarse.model.equation != "hydrodynamic" or fine.work > 1.9 * coarse.work)


def tightest(problem: Problem) -> float:
    """A fluid's tolerance is in W1, where an error counts for far less than in L1."""
    tol = TIGHTEST[len(problem.axes)]
    return max(tol, 10.0 ** (problem.dim - 7)) if problem.model.equation == "hydrodynamic" else tol

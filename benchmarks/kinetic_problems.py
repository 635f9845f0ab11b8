"""The kinetic benchmark problems, and the two solvers on a fixed grid, for tuning and for timing."""

import os
import sys
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

import pdesolve as ps

sys.path.append(os.environ.get("BASELINES", str(Path(__file__).parents[2] / "shared" / "baselines")))
from fft_splitting import FourierSplitting  # noqa: E402

TUNED = Path(__file__).with_name("tuned.json")


class Problem(NamedTuple):
    model: ps.Langevin
    start: ps.Gaussian
    time: float
    gradient: object


def wells(x):
    return [4 * x * (x * x - 1)]


PROBLEMS = {
    "K1": Problem(ps.Langevin("x^2/2"), ps.Gaussian(2, 0.25, velocity_cov=0.5), 2, lambda x: [x]),
    "K2": Problem(ps.Langevin("(x^2 - 1)^2", preconditioner="covariance"), ps.Gaussian(-1, 0.09), 5, wells),
    "K3": Problem(
        ps.Langevin("x^2 + 0.8*x*y + y^2/2", preconditioner="covariance"),
        ps.Gaussian([1, -1], [[0.5, 0.1], [0.1, 0.8]]),
        2,
        lambda x, y: [2 * x + 0.8 * y, 0.8 * x + y],
    ),
    "K4": Problem(
        ps.Langevin("x^2/2 + 2*(y - x^2/4)^2", preconditioner="covariance"),
        ps.Gaussian([1, 1], 0.25),
        3,
        lambda x, y: [x - 2 * x * (y - x * x / 4), 4 * (y - x * x / 4)],
    ),
    "K5": Problem(ps.Langevin("(x^2 - 1)^2", friction=0.02), ps.Gaussian(1.5, 0.01, velocity_cov=0.1), 10, wells),
}


def centres(axes):
    return [low + (high - low) * (np.arange(cells) + 0.5) / cells for low, high, cells in axes]


def fourier(name, axes, steps, order, target):
    model, start, time, gradient = PROBLEMS[name]
    ensemble = model.preconditioner.interacting
    solver = FourierSplitting(gradient, axes, model.friction, model.temperature, ensemble, numba.get_num_threads())
    return solver.solve(_start_law(name).on_mesh(solver.centres), time, steps, order)


def upwind(name, axes, steps, order, target):
    model, start, time, _ = PROBLEMS[name]
    grid = ps.Grid(axes[: start.dim], axes[start.dim :])
    with warnings.catch_warnings(action="ignore", category=ps.AccuracyWarning):
        return ps.solve(model, start, time, grid=grid, dt=time / steps, order=order, tol=target).at(time).values


SOLVERS = {"fourier": fourier, "pdesolve": upwind}


@cache
def _start_law(name):
    model, start, *_ = PROBLEMS[name]
    return ps.exact(ps.Langevin("0"), start, 0).at(0).law


@cache
def reference(name):
    """The closed form, or a run at a tolerance well below the targets, which the Fourier solver converges to too."""
    model, start, time, _ = PROBLEMS[name]
    if name in ("K1", "K3"):
        return ps.exact(model, start, time).at(time).law
    return ps.solve(model, start, time, tol=1e-8 if start.dim == 1 else 1e-6, patience=10).at(time).law


def l1_error(name, axes, values):
    expected, volume = reference(name).on_mesh(centres(axes)), np.prod([(b - a) / n for a, b, n in axes])
    return float(np.abs(values - expected).sum() * volume + abs(1 - expected.sum() * volume))

"""The preconditioner as a function of time, which for an ensemble takes a forward solve."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from ...errors import AccuracyError
from ...models.arguments import Array
from ...models.dynamics import Langevin
from ...models.problem import Problem
from ...models.starts import draw
from ..settings import TIGHTEST_TOL
from ..solve import solve

DEGREE = 7  # of the spline in time
GAIN = 30  # by which its error is taken to fall when its knots are doubled; the order would give 256
SPACING = 0.125  # of the first knots, in the stretched time asinh(t/τ)
MOST_KNOTS = 5000


class Schedule(NamedTuple):
    """L as a function of the time since the start, and the times between which it changes smoothly."""

    preconditioner: Callable[[float], Array]
    knots: Array


def schedule(problem: Problem, tol: float) -> Schedule:
    model, d, span = problem.model, problem.dim, problem.times[-1] - problem.start.time
    first = model.preconditioner(problem.mean[:d], problem.cov[:d, :d])
    if not model.preconditioner.interacting:
        return Schedule(lambda time: first, np.zeros(0))
    scale = min(span, 2 / _first_rate(problem, first))
    count = 2 * max(math.ceil(math.asinh(span / scale) / SPACING / 2), DEGREE + 1)
    while True:
        stretched = np.linspace(0, math.asinh(span / scale), count + 1)
        knots = scale * np.sinh(stretched)
        forward = solve(
            model, problem.start, problem.start.time + knots[1:], tol=max(tol, TIGHTEST_TOL), keep="moments"
        )
        values = np.concatenate([[first], forward.preconditioner])
        missed = make_interp_spline(stretched[::2], values[::2], DEGREE)(stretched) - values
        excess = np.linalg.norm(np.linalg.solve(values, missed), axis=(1, 2)).max() / (GAIN * tol)
        if excess <= 1:
            spline = make_interp_spline(stretched, values, DEGREE)
            return Schedule(lambda time: spline(math.asinh(time / scale)), knots)  # noqa: B023
        count = 2 * math.ceil(count * min(max(1.3 * excess ** (1 / 6), 1.5), 4) / 2)
        if count > MOST_KNOTS:
            raise AccuracyError("the ensemble's L changes too often to be followed: ask for less time, or loosen tol")


def _first_rate(problem: Problem, L: Array) -> float:
    """How fast the position's covariance begins to change."""
    model, d = problem.model, problem.dim
    x = draw(problem.parts, 256, np.random.default_rng(0))[:, :d]
    cov = problem.cov[:d, :d]
    gradient = model.potential.gradient(*x.T, scale=np.sqrt(np.diag(cov)))
    root = np.linalg.cholesky(cov)
    pull = np.linalg.solve(root, L @ L.T @ (gradient - gradient.mean(axis=1, keepdims=True))).std()
    rate = pull + model.temperature * np.sum(np.linalg.solve(root, L) ** 2) + 1e-300
    return math.sqrt(rate) if isinstance(model, Langevin) else rate

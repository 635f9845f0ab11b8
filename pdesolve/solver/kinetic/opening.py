"""Before the first step: the problem's time scale, and a forecast from its linearisation.

A start is *sharp* if it has a point, a jump or a feature far below those that noise will soon leave. It is not
resolved. It is projected with a kernel that keeps its moments, rings until the noise has smoothed it, and is
judged only then. The scheme is linear, so the waves that the grid cannot hold are those that would have died out.
"""

import math
from typing import NamedTuple

import numpy as np

from ...errors import AccuracyError
from ...models.problem import Problem
from ..forecast import OUTWARD, Forecast, LinearForce, fit_force, linear_flow
from ..planner import hull
from .outlines import outline
from .placement import STRETCH

SHARP_BELOW = 0.25  # the start's finest feature over that after one time scale
RINGING = 6.0  # the reach of a projected point, in deviations of the features that the grid is made for
SUBSTEPS = 4


class Opening(NamedTuple):
    dt: float
    rate: float  # at which friction and force act
    sharp_for: float  # the span of the first segment of a sharp start, else 0
    forecast: Forecast


def plan_opening(problem: Problem, step_share: float, steps: int, tail: float, longest: float) -> Opening:
    """A first step of `step_share` time scales, and a forecast for `steps` of them, with `tail` beyond each bound."""
    time_scale, rate, force = _linearise(problem)
    elapsed = problem.times - problem.start.time
    span, dt = min(time_scale, elapsed[elapsed > 0][0], longest), step_share * time_scale
    outlines = [outline(part, tail) for part in problem.parts]

    def foresee(dt: float, steps: int) -> tuple[Forecast, np.ndarray]:
        flow = linear_flow(problem.model, force, problem.mean, problem.cov, dt, steps)
        travel, moved = flow.maps @ problem.mean + flow.offsets - problem.mean, [o.carried(flow) for o in outlines]
        boxes, details = np.array([o.bounds(tail) for o in moved]), np.array([o.detail for o in moved])
        bounds = np.stack([boxes[..., 0].min(axis=0), boxes[..., 1].max(axis=0)], axis=-1) - travel[..., None]
        return Forecast(dt, bounds, travel, details.min(axis=0)), details

    ahead, details = foresee(span / SUBSTEPS, SUBSTEPS)
    first, last = details[:, 0], details[:, -1]
    if not last.all():
        raise AccuracyError(
            "the start has a jump, and with no noise it stays one, which no affordable grid resolves in L1: "
            "give a smooth start, or some friction and temperature"
        )
    sharp = first < SHARP_BELOW * last
    if not sharp.any():
        return Opening(dt, rate, 0.0, foresee(dt, min(steps, math.ceil(elapsed[-1] / dt)))[0] if steps else ahead)
    last[:, : problem.dim] *= 1.15 / STRETCH  # the wider kernel must pass every wave that survives
    detail = np.where(sharp, last, np.minimum(first, last)).min(axis=0)
    ringing = ahead.bounds[0] + OUTWARD * (RINGING * detail * sharp.any(axis=0))[:, None]
    bounds = np.array([hull([box, ringing]) if j == 0 else box for j, box in enumerate(ahead.bounds)])
    return Opening(dt, rate, span, Forecast(ahead.dt, bounds, ahead.travel, np.tile(detail, (SUBSTEPS + 1, 1))))


def _linearise(problem: Problem) -> tuple[float, float, LinearForce]:
    """A time in which little changes, the rate of that change, and the linear force where the mass gets to by then."""
    model, d, mean, cov = problem.model, problem.dim, problem.mean, problem.cov
    L = model.preconditioner(mean[:d], cov[:d, :d])
    time = min(problem.times[-1] - problem.start.time, 1 / max(model.friction, 1e-300))
    white = np.random.default_rng(0).standard_normal((16 * d, d))
    while True:
        speeds = np.diag(L @ (cov[d:, d:] + model.relaxation(time)[2] ** 2 * np.eye(d)) @ L.T)
        spread = np.sqrt(np.diag(cov)[:d] + speeds * time**2 / 4)
        points = mean[:d] + np.vstack([white, -white]) * spread
        gradient = model.potential.gradient(*points.T, scale=spread).T
        gradient = np.clip(np.nan_to_num(gradient, posinf=0, neginf=0), -1e100, 1e100)
        force = fit_force(points, np.ones(len(points)), gradient)[0]
        rate = np.sqrt(np.abs(L.T @ force.hessian @ L).sum(axis=1).max())
        if model.preconditioner.interacting:
            rate = max(rate, np.sqrt(speeds / np.maximum(np.diag(cov)[:d], spread**2 / 100)).max() / 2)
        if rate * time <= 1.1:
            return time, max(rate, model.friction), force
        time = max(1 / rate, time / 4)

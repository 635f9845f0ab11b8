"""A few hundred rough paths, which show where the grid must reach and how fast things move there."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import AccuracyError
from ...models.arguments import Array
from ...models.dynamics import Langevin
from ...models.problem import Problem
from ...models.starts import draw
from ...results.expectations import DEVIATIONS, start_moments
from ..equilibrium import confines
from ..planner import hull
from ..wells import low_ground

PATHS = 192  # of each kind
TRUE, HOT, OUTER = (slice(i * PATHS, (i + 1) * PATHS) for i in range(3))
MOST_STEPS = 1200
TURN = 0.6  # the phase, or the decay, of the fastest motion over a step
FURTHEST = 1e50


def region(problem: Problem, tol: float) -> Array:
    """Where the solution is wanted: the start's mean ± 6 deviations, and any part of it that lies beyond."""
    centre, deviation = start_moments(problem)
    bounds = centre[:, None] + np.outer(1.001 * DEVIATIONS * deviation + 1e-12 * np.abs(centre) + 1e-300, [-1, 1])
    for part in problem.parts:
        ends = part.law.support(min(tol / 100 / part.weight, 0.1))[: len(bounds)]
        bounds[: len(ends)] = hull([bounds[: len(ends)], ends])
    return bounds


@dataclass(frozen=True, eq=False)
class Pilot:
    """Paths of three kinds: TRUE ones from the start, HOT ones like its tails, and OUTER ones from all the region."""

    starts: Array  # (paths, axes)
    lowest: Array
    highest: Array
    states: list[Array]  # at each output, or the last that was reached
    stiffness: float  # the squared frequency that the true paths typically feel
    speeds: Array  # per axis, of the drift along the fastest path from the start, averaged over time
    detail: Array  # per position axis, the deviation of a well as curved
    wells: Array | None  # a box of all the low ground, if the paths stopped short

    def box(self, paths: slice) -> Array:
        box = np.column_stack([self.lowest[paths].min(axis=0), self.highest[paths].max(axis=0)])
        if self.wells is not None:
            box[: len(self.wells)] = hull([box[: len(self.wells)], self.wells])
        return box

    def stay_in(self, box: Array) -> Any:
        return ((self.lowest >= box[:, 0]) & (self.highest <= box[:, 1])).all(axis=1)


def fly(problem: Problem, preconditioner: Callable[[float], Array], spans: Array, tol: float) -> Pilot:
    model, d, n, rng = problem.model, problem.dim, len(problem.axes), np.random.default_rng(0)
    (centre, deviation), bounds = start_moments(problem), region(problem, tol)
    depth = 3 - math.log(tol)
    heat = max(depth / math.log(PATHS), 1)
    true = draw(problem.parts, PATHS, rng)[:, :n]
    hot = np.clip(centre + math.sqrt(heat) * (true - centre), *bounds.T) if len(problem.parts) == 1 else true
    cube = np.clip(rng.uniform(-1.6, 1.6, (PATHS, n)), -1, 1) * np.linspace(0.4, 1.3, PATHS).clip(0, 1)[:, None]
    z = np.vstack([true, hot, bounds.mean(axis=1) + cube * np.diff(bounds)[:, 0] / 2])
    starts, lowest, highest, warmth = z, z, z, np.repeat(np.sqrt([1, heat, 1]), PATHS)[:, None]
    friction = model.friction if isinstance(model, Langevin) else 0.0
    longest = min(spans[-1] / 24, 1 / max(friction, 1e-300))
    scale = np.where(deviation[:d] > 0, deviation[:d], 1e-3 * (np.abs(centre[:d]) + 1))

    def gradient(z: Array) -> Array:
        return np.nan_to_num(model.potential.gradient(*z.T[:d], scale=scale).T, posinf=0, neginf=0)

    states: list[Array] = []
    time, dt, slope = 0.0, longest, gradient(z)
    stiffness, speeds, curvature = 0.0, np.zeros(n), np.zeros((2, d))
    with np.errstate(all="ignore"):
        for _ in range(MOST_STEPS):
            L, step = preconditioner(time), min(dt, spans[len(states)] - time)
            noise = warmth * rng.standard_normal((len(z), d))
            if isinstance(model, Langevin):
                decay, impulse, kick = model.relaxation(step)
                v = decay * z[:, d:] - impulse * slope @ L + kick * noise
                moved = np.hstack([z[:, :d] + step * v @ L.T, v])
            else:
                moved = z + (math.sqrt(2 * model.temperature * step) * noise - step * slope @ L) @ L.T
            new_slope = gradient(moved)
            # The curvature along each step. Very short steps are taken as longer, lest a kink seem infinitely stiff.
            lengths = np.linalg.norm(np.linalg.solve(L, (moved - z).T[:d]), axis=0)
            felt = np.linalg.norm((new_slope - slope) @ L, axis=1) / (lengths + 0.3 * np.median(lengths) + 1e-300)
            felt = np.where(np.isfinite(felt), felt, 1e300)
            phases = step * (np.sqrt(felt) if n > d else felt)
            phase = phases[: HOT.stop].max()
            dt = min(step * np.clip(TURN / (phase + 1e-300), 0.1, 2 * dt / step), longest)
            if phase > 2 * TURN:
                continue
            if np.abs(moved[: HOT.stop]).max() > FURTHEST or dt < 1e-40 * spans[-1]:
                break
            # An outer path that is too stiff to follow is lost: no grid would afford it either.
            lost = (phases > 3 * TURN)[:, None] | ~(np.abs(moved) < FURTHEST)
            lowest = np.minimum(lowest, np.where(lost, -np.inf, moved))
            highest = np.maximum(highest, np.where(lost, np.inf, moved))
            stiffness += step * np.sqrt(np.mean(felt[TRUE] ** 2))
            drift = np.hstack([z[:, d:] @ L.T, slope @ L + friction * z[:, d:]]) if n > d else slope @ L @ L.T
            speeds += step * np.abs(drift[: HOT.stop]).max(axis=0)
            curvature += [np.abs(change[TRUE, :d]).sum(axis=0) for change in (moved - z, new_slope - slope)]
            z, slope, time = np.where(lost, z, moved), np.where(lost[:, :d], slope, new_slope), time + step
            if time >= spans[len(states)] * (1 - 1e-12):
                states.append(z)
                if len(states) == len(spans):
                    break
        detail = np.sqrt(model.temperature * curvature[0] / curvature[1])
    wells = None
    if len(states) < len(spans):
        if model.temperature and confines(model, d):
            wells = low_ground(model, d, depth + 6)[0]
        elif dt * MOST_STEPS < 1e-3 * spans[-1] or np.abs(z[: HOT.stop]).max() > 1e-3 * FURTHEST:
            raise AccuracyError(
                f"paths run off to infinity by t = {problem.start.time + time:.3g}, because the potential "
                f"{model.potential} does not confine: ask for less time"
            )
    states += [z] * (len(spans) - len(states))
    return Pilot(
        starts,
        lowest,
        highest,
        states,
        stiffness / max(time, 1e-300),
        speeds / max(time, 1e-300),
        np.where(detail > 0, detail, np.inf),
        wells,
    )

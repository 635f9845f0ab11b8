"""Before the first step: the problem's time scale, a forecast from its linearisation, and the start on a grid.

A start is *sharp* if it has a point, a jump or a feature far below those that noise will soon leave. It is not
resolved. It is projected with a kernel that keeps its moments, rings until the noise has smoothed it, and is
judged only then. The scheme is linear, so the waves that the grid cannot hold are those that would have died out.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from ..errors import AccuracyError
from ..mesh.grid import Grid
from ..mesh.projection import deposit, transfer
from ..mesh.table import Table, slabs
from ..models.arguments import Array, is_singular
from ..models.laws import Normal, open_mesh, tensor_rule
from ..models.problem import Problem
from ..models.starts import Part
from .planner import OUTWARD, Forecast

SHARP_BELOW = 0.25  # the start's finest feature over that after one time scale
SAMPLED_ABOVE = 1.2  # cells per deviation at which point values are as good as a projection
RINGING = 4.0  # the reach of a projected point, in deviations of the features that the grid is made for
SUBSTEPS = 4


@dataclass(frozen=True)
class Opening:
    time_scale: float
    sharp_for: float  # the span of the first segment of a sharp start, else 0
    forecast: Forecast


@dataclass
class _Outline:
    """A part as a box of half-sides `reach` about `centre`, blurred by N(0, blur), with features like N(0, grain)."""

    centre: Array
    reach: Array
    blur: Array
    grain: Array

    def bounds(self, tail: float) -> Array:
        extent = self.reach - ndtri(tail) * np.sqrt(np.maximum(np.diag(self.blur), 0))
        return self.centre[:, None] + OUTWARD * extent[:, None]

    def detail(self) -> Array:
        return Normal(self.centre, self.grain).detail

    def moved(self, flow: Array, offset: Array, noise: Array) -> "_Outline":
        blur, grain = flow @ self.blur @ flow.T + noise, flow @ self.grain @ flow.T + noise
        return _Outline(flow @ self.centre + offset, np.abs(flow) @ self.reach, blur, grain)


def _outline(part: Part, tail: float) -> _Outline:
    law, d = part.law, part.dim
    if isinstance(law, Normal):
        shape = _Outline(law.mean, 0 * law.mean, law.cov, law.cov)
    else:
        box = law.support(tail)
        shape = _Outline(box.mean(axis=1), np.diff(box)[:, 0] / 2, 0 * law.cov, np.diag(law.detail**2))
    if part.velocity is None:
        return shape
    centre, reach, slope = part.velocity.constant(d), np.zeros(d), np.zeros((d, d))
    if centre is None:
        lines = [np.linspace(*ends, int(2 ** (12 / d))) for ends in law.support(tail)]
        u = part.bulk_velocity(tensor_rule(lines, lines)[0]).reshape(*map(len, lines), d)
        low, high = u.reshape(-1, d).min(axis=0), u.reshape(-1, d).max(axis=0)
        centre, reach = (low + high) / 2, (high - low) / 2
        for j, line in enumerate(lines):
            rises = np.diff(u, axis=j).reshape(-1, d)
            slope[:, j] = rises[np.abs(rises).argmax(axis=0), range(d)] / ((line[1] - line[0]) or 1.0)
    lift, scatter = np.vstack([np.eye(d), slope]), block_diag(np.zeros((d, d)), part.velocity_cov)
    blur, grain = block_diag(shape.blur, part.velocity_cov), lift @ shape.grain @ lift.T + scatter
    return _Outline(np.append(shape.centre, centre), np.append(shape.reach, reach), blur, grain)


def _linearise(problem: Problem) -> tuple[float, Array, Array]:
    """A time in which friction and force change little, and ∇U ≈ slope + hessian · x where the mass gets to by then."""
    model, d, mean, cov = problem.model, problem.dim, problem.mean, problem.cov
    L = model.preconditioner(mean[:d], cov[:d, :d])
    time = min(problem.times[-1] - problem.start.time, 1 / max(model.friction, 1e-300))
    white = np.random.default_rng(0).standard_normal((16 * d, d))
    white = np.vstack([white, -white])
    while True:
        speeds = np.diag(L @ (cov[d:, d:] + model.relaxation(time)[2] ** 2 * np.eye(d)) @ L.T)
        spread = np.sqrt(np.diag(cov)[:d] + speeds * time**2 / 4)
        gradient = model.potential.gradient(*(mean[:d] + white * spread).T, scale=spread).T
        gradient = np.clip(np.nan_to_num(gradient, posinf=0, neginf=0), -1e100, 1e100)
        hessian = np.linalg.solve(white.T @ white, white.T @ gradient).T / spread
        rate = np.sqrt(np.abs(L.T @ hessian @ L).sum(axis=1).max())
        if model.preconditioner.interacting:
            rate = max(rate, np.sqrt(speeds / np.maximum(np.diag(cov)[:d], spread**2 / 100)).max() / 2)
        if rate * time <= 1.1:
            return time, gradient.mean(axis=0) - hessian @ mean[:d], hessian
        time = max(1 / rate, time / 4)


def _flows(problem: Problem, slope: Array, hessian: Array, span: float) -> list[tuple[Array, Array, Array]]:
    """After each substep, the state under the linearised force is flow · z + offset + N(0, noise)."""
    d, dt, model = problem.dim, span / SUBSTEPS, problem.model
    decay, impulse, deviation = model.relaxation(dt)
    flow, offset, noise, flows = np.eye(2 * d), np.zeros(2 * d), np.zeros((2 * d, 2 * d)), []
    for _ in range(SUBSTEPS):
        M, L = model.preconditioner.drift(flow @ problem.mean + offset, flow @ problem.cov @ flow.T + noise, dt / 2)
        drift, kick = np.eye(2 * d), np.diag(np.repeat([1.0, decay], d))
        drift[:d, d:], kick[d:, :d] = M, -impulse * L.T @ hessian
        step, push = drift @ kick @ drift, drift[:, d:]
        flow, offset = step @ flow, step @ offset - impulse * push @ L.T @ slope
        noise = step @ noise @ step.T + deviation**2 * push @ push.T
        flows.append((flow, offset, noise))
    return flows


def plan_opening(problem: Problem, tail: float) -> Opening:
    """`tail` is the mass that may lie beyond each face of the box."""
    time_scale, slope, hessian = _linearise(problem)
    elapsed = problem.times - problem.start.time
    span = min(time_scale, elapsed[elapsed > 0][0])
    outlines = [_outline(part, tail) for part in problem.parts]
    boxes, details = [hull([o.bounds(tail) for o in outlines])], [np.array([o.detail() for o in outlines])]
    for flow, offset, noise in _flows(problem, slope, hessian, span):
        moved, travel = [o.moved(flow, offset, noise) for o in outlines], flow @ problem.mean + offset - problem.mean
        boxes.append(hull([o.bounds(tail) for o in moved]) - travel[:, None])
        details.append(np.array([o.detail() for o in moved]))
    first, last, box = details[0], details[-1], hull(boxes)
    if not last.all():
        raise AccuracyError(
            "the start has a jump, and with no noise it stays one, which no affordable grid resolves in L1: "
            "give a smooth start, or some friction and temperature"
        )
    sharp = first < SHARP_BELOW * last
    if not sharp.any():
        detail, growth = first.min(axis=0), OUTWARD * (box - boxes[0]) / span
        sharpening = np.log(detail / np.min(details, axis=(0, 1))) / span
        return Opening(time_scale, 0.0, Forecast(boxes[0], growth, travel / span, detail, sharpening))
    detail = np.where(sharp, last, np.minimum(first, last)).min(axis=0)
    box = hull([box, boxes[0] + OUTWARD * (RINGING * detail * sharp.any(axis=0))[:, None]])
    return Opening(time_scale, span, Forecast(box, 0 * box, travel / span, detail, 0 * detail))


def hull(boxes: list[Array]) -> Array:
    return np.column_stack([np.min(boxes, axis=0)[:, 0], np.max(boxes, axis=0)[:, 1]])


def outline_start(problem: Problem, tail: float) -> tuple[Array, Array]:
    """The start's bounds, and its finest feature on each axis."""
    outlines = [_outline(part, tail) for part in problem.parts]
    return hull([o.bounds(tail) for o in outlines]), np.min([o.detail() for o in outlines], axis=0)


def place(problem: Problem, grid: Grid, project: bool = True) -> Array:
    """The start's centre values. With `project`, what the grid does not resolve is projected rather than sampled."""

    def weighted(part: Part) -> Array:
        resolved = not project or (_outline(part, 1e-6).detail() >= SAMPLED_ABOVE * grid.widths).all()
        values = _sampled(part, grid) if resolved else _projected(part, grid)
        values *= part.weight / (part.law.mass if isinstance(part.law, Table) else 1.0)
        return np.ascontiguousarray(values)

    return reduce(lambda total, values: np.add(total, values, out=total), map(weighted, problem.parts))


def _sampled(part: Part, grid: Grid) -> Array:
    d, lines = part.dim, grid.centres
    if part.velocity is None:
        return part.law.on_mesh(lines)
    position = part.law.on_mesh(lines[:d])
    if (constant := part.velocity.constant(d)) is not None:
        return np.multiply.outer(position, Normal(constant, part.velocity_cov).on_mesh(lines[d:]))
    values, scatter = np.empty(grid.shape), Normal(np.zeros(d), part.velocity_cov)
    for rows in slabs(grid.shape):
        mesh = open_mesh([lines[0][rows], *lines[1:]])
        offsets = [v - np.nan_to_num(u) for v, u in zip(mesh[d:], part.velocity(*mesh[:d]), strict=True)]
        values[rows] = np.exp(scatter.log_density(offsets)) * position[rows][(...,) + (None,) * d]
    return values


def _projected(part: Part, grid: Grid) -> Array:
    d, law, widths = part.dim, part.law, grid.widths
    if part.velocity is None:
        if isinstance(law, Table):
            return transfer(law.values, law.grid.axes, grid.axes)[0]
        return deposit(grid.axes, *_blurred_atoms(law, widths))
    if (constant := part.velocity.constant(d)) is not None:
        position = deposit(grid.position, *_blurred_atoms(law, widths[:d]))
        velocity = deposit(grid.velocity, *_blurred_atoms(Normal(constant, part.velocity_cov), widths[d:]))
        return np.multiply.outer(position, velocity)
    scatter, shares, blur = _blurred_atoms(Normal(np.zeros(d), part.velocity_cov), widths[d:])
    # Atoms must lie within a cell of each other in velocity too. On a line there can be enough of them for a jump.
    shape = _outline(part, 1e-6)
    steepness = (4 * shape.reach[d:] / np.maximum(widths[d:], blur)).max() / (
        np.diff(law.support(1e-6))[:, 0] + widths[:d]
    )
    points, masses = law.atoms(1 / (1 / widths[:d] + steepness) / (256 if d == 1 else 1))
    velocities = (part.bulk_velocity(points)[:, None] + scatter).reshape(-1, d)
    states = np.hstack([np.repeat(points, len(scatter), axis=0), velocities])
    return deposit(grid.axes, states, np.outer(masses, shares).ravel(), np.append(np.zeros(d), blur))


def _blurred_atoms(law: object, widths: Array) -> tuple[Array, Array, Array]:
    """Points, masses and independent deviations about them. A Gaussian with independent axes is a single one."""
    if not isinstance(law, Normal):
        return *law.atoms(widths), 0 * widths  # type: ignore[attr-defined]
    if not np.count_nonzero(law.cov - np.diag(np.diag(law.cov))):
        return law.mean[None], np.ones(1), law.deviation
    blur = 0 * widths if is_singular(law.cov) else law.detail / np.sqrt(len(widths))
    return *Normal(law.mean, law.cov - np.diag(blur**2)).atoms(np.maximum(widths, blur)), blur

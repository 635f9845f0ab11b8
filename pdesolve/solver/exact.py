"""The Gaussian solution for a quadratic potential."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import expm

from ..errors import AccuracyError
from ..models.arguments import Array, is_singular
from ..models.dynamics import Dynamics, Overdamped
from ..models.hydrodynamic import Hydrodynamic
from ..models.laws import Normal
from ..models.problem import Problem, pose
from ..models.starts import Start
from ..results.closed_forms import GaussianSnapshot
from ..results.fluid import FluidSolution, GaussianFlow
from ..results.snapshot import Snapshot
from ..results.solution import Frame, Solution
from .hydrodynamic.exact import gaussian_flow


def exact(model: Dynamics, start: Start, times: Any) -> Solution:
    """The solution for a quadratic potential and a Gaussian start with affine velocity. Others are refused."""
    problem = pose(model, start, times)
    d, n = problem.dim, len(problem.axes)
    mean, cov = _gaussian_start(problem)
    origin = mean[:d].copy()
    slope, hessian = linear_force(problem)
    level = float(model.potential(*origin[:, None])[0])

    def frame(snapshot: Snapshot, mean: Array, cov: Array) -> Frame:
        """`mean` and `cov` are those of the position, and of the velocity if there is one."""
        offset = mean[:d] - origin
        potential = level + slope @ offset + (offset @ hessian @ offset + np.sum(hessian * cov[:d, :d])) / 2
        energy = potential + (mean[d:] @ mean[d:] + np.trace(cov[d:, d:])) / 2
        entropy = -np.inf if is_singular(snapshot.cov) else np.linalg.slogdet(2 * np.pi * math.e * snapshot.cov)[1] / 2
        return Frame(snapshot.time, snapshot.mean, snapshot.cov, entropy, energy, snapshot)

    method, partition = "exact Gaussian solution", partial(_log_partition, model, level, slope, hessian)
    if isinstance(model, Hydrodynamic):
        moments, crossing = gaussian_flow(problem, mean, cov, slope - hessian @ origin, hessian)
        flows = [GaussianFlow.from_moments(t, *pair, problem) for t, pair in zip(problem.times, moments, strict=True)]
        frames = [frame(flow, *pair) for flow, pair in zip(flows, moments, strict=True)]
        return FluidSolution(problem, frames, method, partition, 0, crossing)
    frames, mean, cov = [], mean[:n], cov[:n, :n]
    for time, span in zip(problem.times, np.diff(problem.times, prepend=start.time), strict=True):
        mean, cov = _evolve(model, mean, cov, slope - hessian @ origin, hessian, span)
        frames.append(frame(GaussianSnapshot(time, problem.axes, Normal(mean, cov), problem=problem), mean, cov))
    return Solution(problem, frames, method, partition)


def _probes(problem: Problem) -> Array:
    """Offsets from the start's mean, from well inside its spread to far outside it."""
    spread = np.sqrt(np.diag(problem.cov)[: problem.dim])
    size = np.where(spread > 0, spread, 1.0) + np.abs(problem.mean[: problem.dim])
    return np.random.default_rng(0).standard_normal((200, problem.dim)) * np.logspace(-2, 4, 200)[:, None] * size


def _affine(offsets: Array, values: Array) -> tuple[Array, Array] | None:
    """(a, B) with values = a + B · offsets to round-off, if there are such."""
    if not np.isfinite(values).all():
        return None
    design = np.column_stack([np.ones(len(offsets)), offsets / np.abs(offsets).max(axis=0)])
    weights = 1 / (np.abs(design[:, 1:]).max(axis=1, keepdims=True) + 1e-4)
    fit = np.linalg.lstsq(design * weights, values * weights)[0]
    if (np.abs(design @ fit - values) * weights > 1e-9 * np.abs(values * weights).max()).any():
        return None
    return fit[0], fit[1:].T / np.abs(offsets).max(axis=0)


def _gaussian_start(problem: Problem) -> tuple[Array, Array]:
    part, d = problem.parts[0], problem.dim
    if len(problem.parts) > 1 or not isinstance(part.law, Normal):
        raise ValueError(f"exact needs a Gaussian start, but start is a {type(problem.start).__name__}: use solve")
    if part.velocity is None or isinstance(problem.model, Overdamped):
        return part.law.mean, part.law.cov
    offsets = _probes(problem)
    fit = _affine(offsets, part.velocity(*(part.law.mean + offsets).T).T)
    if fit is None:
        raise ValueError(f"exact needs a Gaussian start, but its velocity {part.velocity} is not affine: use solve")
    if part.velocity.constant(d) is not None:
        return problem.mean, problem.cov
    lift = np.vstack([np.eye(d), fit[1]])
    cov = lift @ part.law.cov @ lift.T
    cov[d:, d:] += part.velocity_cov
    return np.concatenate([part.law.mean, fit[0]]), cov


def linear_force(problem: Problem) -> tuple[Array, Array]:
    """∇U at the start's mean, and the Hessian."""
    offsets, potential = _probes(problem), problem.model.potential
    points = problem.mean[: problem.dim] + offsets
    # Differences of a quadratic are exact, so a long step only removes round-off.
    fit = _affine(offsets, potential.gradient(*points.T, scale=np.abs(offsets).max(axis=0)).T)
    if fit is None:
        raise ValueError(f"exact needs a quadratic potential, but the potential is {potential}: use solve")
    return fit[0], (fit[1] + fit[1].T) / 2


def _evolve(model: Dynamics, mean: Array, cov: Array, slope: Array, hessian: Array, span: float) -> tuple[Array, Array]:
    n = len(mean)
    if span == 0:
        return mean, cov

    def rates(time: float, state: Array) -> Array:
        return np.append(*model.moment_rates(state[:n], state[n:].reshape(n, n), slope, hessian))

    state = np.append(mean, cov)
    with np.errstate(all="ignore"):
        if model.preconditioner.interacting:
            from scipy.integrate import solve_ivp

            size = np.sqrt(np.diag(cov) + (np.arange(n) >= len(slope)) * (model.temperature or 1.0))
            size[size == 0] = 1
            floor = 1e-15 * np.append(size, np.outer(size, size))
            run = solve_ivp(rates, (0, span), state, "DOP853", t_eval=[span], rtol=3e-13, atol=floor)
            state = run.y[:, -1] if run.success else np.full_like(state, np.nan)
        else:  # the rates are affine in the state
            generator, base = np.zeros((len(state) + 1,) * 2), rates(0, 0 * state)
            big = 2.0**100  # so that the constant part is lost in round-off
            generator[:-1] = np.column_stack([*((rates(0, big * e) - base) / big for e in np.eye(len(state))), base])
            state = (expm(generator * span) @ np.append(state, 1))[:-1]
    if not np.isfinite(state).all():
        raise AccuracyError("the exact solution blows up, because the potential does not confine: ask for less time")
    cov = state[n:].reshape(n, n)
    return state[:n], (cov + cov.T) / 2


def _log_partition(model: Dynamics, level: float, slope: Array, hessian: Array) -> float:
    theta = model.temperature
    if not theta or np.diag(hessian).min() <= 0 or is_singular(hessian):
        raise ValueError(f"there is no equilibrium: {model.potential} does not confine at temperature {theta:g}")
    lowest = level - slope @ np.linalg.solve(hessian, slope) / 2
    return float(-lowest / theta - np.linalg.slogdet(hessian / (2 * np.pi * theta))[1] / 2)

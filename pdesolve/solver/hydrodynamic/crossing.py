"""When trajectories of the isokinetic closure first cross.

They obey x' = L u, u' = −Lᵀ∇U − κu, and need no grid. Each starts in a small cell of *labels*, and carries the edges
of that cell along by the linearised flow. Neighbours cross when a cell turns inside out. Separate clouds cross when a
trajectory of one enters a cell of another.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...mesh.grid import Axis
from ...models.arguments import Array
from ...models.laws import tensor_rule, weighted_moments
from ...models.problem import Problem
from ...models.starts import Part
from .kinks import folds_at_once

COUNTED = 1e-3  # of the peak density: further out, a potential that is not convex folds the tails ever earlier
LABELS = {1: 600, 2: 48, 3: 16}  # per axis, by dimension: how nearly the outermost reach that level, against time
TAIL = 1e-5  # the mass beyond the labels, which an ensemble's L misses
STIFF = 50.0  # κ times the duration, from which an implicit method is the faster
RENEW_BEYOND = 1e3  # the stretch or squeeze of a cell at which it is replaced by a new one
COLLAPSED = 1e-6  # of an ensemble's first spread, at which the search ends
INSIDE, APART = 0.5, 0.75  # in cells from a cell's centre


class Labels(NamedTuple):
    states: Array  # (position or velocity, d, the trajectory and its cell's d edges, labels)
    masses: Array
    counted: NDArray[np.bool_]
    cloud: NDArray[np.int64]  # the number of the connected cloud that each is in
    spacing: Array  # (d, labels)
    term: NDArray[np.int64]  # the number of the part of the start that each is from


def crossing_time(problem: Problem) -> float | None:
    """The first crossing up to the last output, among trajectories that start where ρ is above 1e-3 of its peak."""
    if problem.model.pressure:
        return None
    labels, span = _labels(problem), float(problem.times[-1] - problem.start.time)
    if _starts_crossed(problem, labels) or (span and _starts_folding(problem, labels)):
        return problem.start.time
    with np.errstate(all="ignore"):
        elapsed = _first_crossing(problem, labels, span) if span else None
    return None if elapsed is None else problem.start.time + elapsed


def _labels(problem: Problem) -> Labels:
    from scipy.ndimage import label

    d = problem.dim
    found: list[tuple[Any, ...]] = []
    meshes = [[Axis(low, high, LABELS[d]) for low, high in part.law.support(TAIL)] for part in problem.parts]
    densities = [p.weight * p.law.on_mesh([a.centres for a in m]) for p, m in zip(problem.parts, meshes, strict=True)]
    peak, clouds = max(density.max() for density in densities), 0
    for part, mesh, density in zip(problem.parts, meshes, densities, strict=True):
        counted, lines = density > COUNTED * peak, [axis.centres for axis in mesh]
        held = (density > 0.1 * TAIL * density.max() if problem.model.preconditioner.interacting else counted).ravel()
        x, widths = tensor_rule(lines, lines)[0][held], np.array([axis.width for axis in mesh])
        sides = np.diag(widths)
        rises = [part.bulk_velocity(x + 0.51 * side) - part.bulk_velocity(x - 0.51 * side) for side in sides]
        inner = [_is_dense(part, x + 0.51 * side) & _is_dense(part, x - 0.51 * side) for side in sides]
        edges = [rise * keep[:, None] / 1.02 for rise, keep in zip(rises, inner, strict=True)]
        states = np.array([[x, *np.broadcast_to(sides[:, None], (d, *x.shape))], [part.bulk_velocity(x), *edges]])
        cloud, count = label(counted)
        masses, spacing = density.ravel()[held] * widths.prod(), np.outer(widths, np.ones(len(x)))
        states, term = states.transpose(0, 3, 1, 2), np.full(len(x), len(found))
        found.append((states, masses, counted.ravel()[held], clouds + cloud.ravel()[held], spacing, term))
        clouds += count
    return Labels(*(np.concatenate(column, axis=-1) for column in zip(*found, strict=True)))


def _is_dense(part: Part, points: Array) -> Any:
    """Whether `points` are within the part's bounds, beyond which its velocity may mean nothing."""
    bounds = part.law.support(TAIL)
    return ((bounds[:, 0] <= points) & (points <= bounds[:, 1])).all(axis=1)


def _starts_crossed(problem: Problem, labels: Labels) -> bool:
    """Whether terms of a mixture overlap, with different velocities."""
    from scipy.spatial import KDTree

    (x, u), spacing = labels.states[:, :, 0, labels.counted], labels.spacing[:, labels.counted]
    cloud, slopes = labels.cloud[labels.counted], np.abs(labels.states[1, :, 1:][..., labels.counted]).sum(axis=1)
    for number in np.unique(cloud) if len(problem.parts) > 1 else ():
        own, unit = np.flatnonzero(cloud == number), spacing[:, cloud == number][:, :1]
        gaps, nearest = KDTree((x[:, own] / unit).T).query((x / unit).T, p=np.inf)
        differs = np.abs(u - u[:, own[nearest]]) > 2 * (slopes + slopes[:, own[nearest]]) + 1e-9 * np.abs(u).max()
        if (differs.any(axis=0) & (gaps <= INSIDE)).any():
            return True
    return False


def _starts_folding(problem: Problem, labels: Labels) -> bool:
    for term, part in enumerate(problem.parts):
        if len(own := np.flatnonzero(labels.counted & (labels.term == term))):
            centres, widths = labels.states[0, :, 0][:, own], labels.spacing[:, own[0]]
            if folds_at_once(problem, part, centres, widths, part.law.support(TAIL)):
                return True
    return False


def _rates(problem: Problem, labels: Labels) -> Callable[[float, Array], Array]:
    model, d = problem.model, problem.dim
    spread = np.sqrt(np.diag(problem.cov)[:d])
    fixed = None if model.preconditioner.interacting else model.preconditioner(problem.mean[:d], problem.cov[:d, :d])

    def rates(time: float, flat: Array) -> Array:
        x, u = flat.reshape(labels.states.shape)
        L = model.preconditioner(*weighted_moments(x[:, 0].T, labels.masses)) if fixed is None else fixed
        # The force across each edge is a difference over half a label's cell, which sees a kink too.
        scale = 4 * np.abs(x[:, 1:] / labels.spacing[:, None]).max(axis=0) + 1e-300
        points = x[:, :1] + np.concatenate([0 * x[:, :1], x[:, 1:] / scale, -x[:, 1:] / scale], axis=1)
        gradient = model.potential.gradient(*points, scale=spread)
        gradient[~np.isfinite(gradient)] = 0
        gradient[:, 1 : d + 1] -= gradient[:, d + 1 :]
        gradient[:, 1 : d + 1] *= scale / 2
        u = u.reshape(d, -1)
        return np.append(L @ u, -L.T @ gradient[:, : d + 1].reshape(d, -1) - model.drag * u)

    return rates


def _integrator(problem: Problem, labels: Labels, span: float) -> Callable[[float, Array], Any]:
    """What makes one of SciPy's ODE solvers, from a time and the flat states."""
    from scipy.integrate import LSODA, RK45

    sizes = np.broadcast_to(labels.spacing[:, None], labels.states.shape[1:])
    floor = 1e-9 * np.append(sizes, np.minimum(sizes, 1) / max(span, 1))
    options, rates = {"t_bound": span, "rtol": 1e-6, "atol": floor}, _rates(problem, labels)
    if problem.model.drag * span < STIFF:
        return partial(RK45, rates, **options)
    drags = np.repeat([[0.0, -problem.model.drag]], sizes.size, axis=1)  # all of the Jacobian that can be stiff
    return partial(LSODA, rates, jac=lambda time, states: drags, lband=0, uband=0, **options)


def _first_crossing(problem: Problem, labels: Labels, span: float) -> float | None:
    integrator, clouds, counted = _integrator(problem, labels, span), _Clouds(labels), labels.counted
    states, spacing = labels.states, labels.spacing.T[:, None]
    solver = integrator(0.0, states.ravel())
    renewals = np.eye(problem.dim)  # from the edges that are carried to those of the labels' own cells

    def has_crossed(time: float) -> bool:
        x = solver.dense_output()(time).reshape(states.shape)[0]
        return _is_folded(inverse @ _edges(x)[counted]) or clouds.meet(x[:, 0], _edges(x) @ renewals)

    while solver.status == "running":
        inverse = np.linalg.inv(_edges(states[0])[counted])
        stretches = _edges(states[0])[counted] / spacing[counted].swapaxes(1, 2), inverse * spacing[counted]
        if np.abs(stretches).max() > RENEW_BEYOND:
            renewal, states = np.linalg.pinv(_edges(states[0])) * spacing, states.copy()
            renewals = _edges(states[0]) / spacing.swapaxes(1, 2) @ renewals
            states[:, :, 1:] = np.einsum("saen,nef->safn", states[:, :, 1:], renewal)
            solver = integrator(solver.t, states.ravel())
            continue
        solver.step()
        if solver.status == "failed" or not (np.abs(solver.y) < 1e100).all():
            break  # mass has run off to infinity
        before, states = states, solver.y.reshape(states.shape)
        if not _can_follow(problem, states[0, :, 0][:, counted]):
            break
        looks = clouds.looks(states[0, :, 0] - before[0, :, 0])
        for time in np.linspace(solver.t_old, solver.t, looks + 1)[1:]:
            if has_crossed(time):
                return _bisect(has_crossed, solver.t_old, time)
    return None


def _can_follow(problem: Problem, x: Array) -> bool:
    """Not where the potential is undefined, nor once an ensemble's L is lost in the integrator's error."""
    d = problem.dim
    if problem.model.preconditioner.interacting:
        squeeze = np.linalg.eigvals(np.linalg.solve(problem.cov[:d, :d], np.atleast_2d(np.cov(x))))
        if squeeze.real.min() < COLLAPSED**2:
            return False
    return bool(np.isfinite(problem.model.potential(*x)).all())


def _edges(x: Array) -> Array:
    """Per label, the matrix whose columns are the edges of its cell."""
    return x[:, 1:].transpose(2, 0, 1)


def _is_folded(change: Array) -> bool:
    """Whether a straight path from the identity to one of these matrices passes through a singular one.

    The determinant would not tell: it keeps its sign when a cell collapses along two axes at once.
    """
    suspects = change[((change - np.eye(change.shape[1])) ** 2).sum(axis=(1, 2)) >= 1]
    values = np.linalg.eigvals(suspects)
    return bool(((values.real <= 0) & (np.abs(values.imag) <= 1e-6)).any())


def _bisect(has_happened: Callable[[float], bool], before: float, after: float) -> float:
    while after - before > 1e-7 * after and after > 1e-300:
        middle = (before + after) / 2
        before, after = (before, middle) if has_happened(middle) else (middle, after)
    return float(after)


class _Clouds:
    """Collisions between the separate clouds of a start."""

    def __init__(self, labels: Labels) -> None:
        self.origin, self.spacing = labels.states[0, :, 0], labels.spacing
        numbers = np.unique(labels.cloud[labels.counted])
        self.counted = np.flatnonzero(labels.counted)
        self.members = [np.flatnonzero(labels.counted & (labels.cloud == n)) for n in numbers if len(numbers) > 1]

    def looks(self, travel: Array) -> int:
        """How often to look during a step, so that no cloud passes through another unseen."""
        if not self.members:
            return 1
        cells = (np.ptp(travel, axis=1) / self.spacing.min(axis=1)).max() / LABELS[len(travel)]
        return min(math.ceil(4 * cells + 1e-9), 100)

    def meet(self, x: Array, cells: Array) -> bool:
        from scipy.spatial import KDTree

        for own in self.members:
            others, unit = np.setdiff1d(self.counted, own, assume_unique=True), self.spacing[:, own[:1]]
            nearest = own[KDTree((x[:, own] / unit).T).query((x[:, others] / unit).T)[1]]
            # A cell that has shrunk to the integrator's own error no longer tells what is inside it.
            inverse = np.linalg.pinv(cells[nearest] / unit)
            now = np.abs(inverse @ ((x[:, others] - x[:, nearest]) / unit).T[..., None]).max(axis=(1, 2))
            then = np.abs((self.origin[:, others] - self.origin[:, nearest]) / unit).max(axis=0)
            is_sound = np.abs(np.linalg.det(cells[nearest] / unit)) > 1e-3
            if ((now <= INSIDE) & (then > APART) & is_sound).any():
                return True
        return False

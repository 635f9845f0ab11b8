"""Under a linear force the transition is Gaussian, and an expectation is a small Gauss–Hermite sum."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.integrate import solve_ivp
from scipy.linalg import expm, matrix_balance
from scipy.special import roots_hermitenorm

from ...errors import AccuracyError
from ...models.arguments import Array
from ...models.dynamics import Langevin
from ...models.fields import Field
from ...models.laws import Normal, tensor_rule
from ...models.problem import Problem
from ...results.expectations import Expectation, start_moments
from ..exact import linear_force
from .observable import axes_read
from .pilot import region

EXACT = 1e-11  # the relative error below which a rule is taken; a rougher observable goes to the grid
REFERENCE_NODES, MOST_PER_AXIS = 2**16, 48
PROBES = 24  # over all the region, where a kink or a jump of the observable would show
BATCH = 2**19  # values of the observable at a time

Rule = tuple[Array, Array]


def by_transitions(problem: Problem, field: Field, times: Array, tol: float) -> list[Expectation] | None:
    """The solution if the potential is quadratic and the observable is a polynomial or as smooth, or else None."""
    try:
        slope, hessian = linear_force(problem)
    except ValueError:
        return None
    bounds, frames = region(problem, tol), []
    centre, deviation = start_moments(problem)
    probes = np.vstack([bounds.T, np.random.default_rng(0).uniform(bounds[:, 0], bounds[:, 1], (PROBES, len(bounds)))])
    for time, (flow, noise) in zip(times.tolist(), _transitions(problem, slope, hessian, times), strict=True):
        if not (np.isfinite(flow).all() and np.isfinite(noise).all()):
            raise AccuracyError("the paths blow up, because the potential does not confine: ask for less time")
        if (rule := _exact_rule(field, problem.axes, _moved(centre, flow, probes), noise)) is None:
            return None
        function = partial(_expect, field, problem.axes, rule, centre, flow)
        frames.append(Expectation(problem, field, time, function, bounds, 4 * deviation + 1e-300, EXACT))
    return frames


def _moved(centre: Array, flow: Array, points: Array) -> Array:
    return centre + (points - centre) @ flow[:-1, :-1].T + flow[:-1, -1]


def _exact_rule(field: Field, axes: tuple[str, ...], means: Array, noise: Array) -> Rule | None:
    """The fewest nodes that average `field` over N(mean, noise) as many more do, for each of the `means`."""
    spread = np.sqrt(np.abs(np.diag(noise)))
    means = means + spread * np.random.default_rng(1).uniform(-1, 1, means.shape)  # off any centre of symmetry
    read = axes_read(field, axes, means.mean(axis=0), 2 * spread + np.ptp(means, axis=0))
    factor = np.eye(len(axes))[:, read] @ Normal(np.zeros(len(read)), noise[np.ix_(read, read)]).factor
    most = min(int(REFERENCE_NODES ** (1 / max(factor.shape[1], 1))), MOST_PER_AXIS)
    terms = _terms(field, axes, _rule(factor, most), means)
    if not np.isfinite(terms).all():
        return None
    for count in range(1, 2 * most // 3 + 1):
        error = _terms(field, axes, rule := _rule(factor, count), means).sum(axis=1) - terms.sum(axis=1)
        if (np.abs(error) <= EXACT * np.abs(terms).sum(axis=1)).all():
            return rule
    return None


def _rule(factor: Array, count: int) -> Rule:
    """Offsets and weights for N(0, factor factorᵀ)."""
    if not (rank := factor.shape[1]):
        return np.zeros((1, len(factor))), np.ones(1)
    nodes, weights = roots_hermitenorm(count)
    white, weights = tensor_rule([nodes] * rank, [weights / weights.sum()] * rank)
    return white @ factor.T, weights


def _terms(field: Field, axes: tuple[str, ...], rule: Rule, means: Array) -> Array:
    return field(axes, list(means.T[..., None] + rule[0].T[:, None])) * rule[1]


def _expect(field: Field, axes: tuple[str, ...], rule: Rule, centre: Array, flow: Array, points: Array) -> Array:
    batches = np.array_split(_moved(centre, flow, points), len(points) * len(rule[1]) // BATCH + 1)
    return np.concatenate([_terms(field, axes, rule, means).sum(axis=1) for means in batches])


def _coefficients(problem: Problem, slope: Array, hessian: Array, L: Array) -> tuple[Array, Array]:
    """A and Q in d(y, 1) = A (y, 1) dt + N(0, Q dt), where y is the state less the start's mean."""
    model, d, n = problem.model, problem.dim, len(problem.axes)
    A, Q, force = np.zeros((n + 1, n + 1)), np.zeros((n + 1, n + 1)), np.r_[:d, n]
    if isinstance(model, Langevin):
        A[:n, d:] = np.vstack([L, -model.friction * np.eye(d)]) @ np.column_stack([np.eye(d), problem.mean[d:]])
        A[d:n, force] -= L.T @ np.column_stack([hessian, slope])
        Q[d:n, d:n] = 2 * model.friction * model.temperature * np.eye(d)
    else:
        A[:d] = -L @ L.T @ np.column_stack([hessian, slope])
        Q[:d, :d] = 2 * model.temperature * L @ L.T
    return A, Q


def _transitions(problem: Problem, slope: Array, hessian: Array, times: Array) -> Iterator[tuple[Array, Array]]:
    """By time, (Φ, Σ) such that (y, 1) goes to Φ (y, 1) + N(0, Σ)."""
    preconditioner, d, n = problem.model.preconditioner, problem.dim, len(problem.axes)
    spans, cov = times - problem.start.time, np.pad(problem.cov[:n, :n], (0, 1))
    if not preconditioner.interacting:
        A, Q = _coefficients(problem, slope, hessian, preconditioner(problem.mean[:d], cov[:d, :d]))
        for span in spans:
            flow, noise = _exponential(A, Q, span)
            yield flow, noise[:n, :n]
        return

    def rates(time: float, state: Array) -> Array:
        flow, noise = state.reshape(2, n + 1, n + 1)
        L = preconditioner(problem.mean[:d] + flow[:d, n], (flow @ cov @ flow.T + noise)[:d, :d])
        A, Q = _coefficients(problem, slope, hessian, L)
        return np.append(A @ flow, A @ noise + noise @ A.T + Q)

    size = np.sqrt(np.diag(cov))
    size[size == 0] = 1
    floor = 1e-16 * np.append(np.outer(size, 1 / size), np.outer(size, size))
    with np.errstate(all="ignore"):
        run = solve_ivp(
            rates, (0, spans[-1]), np.append(np.eye(n + 1), 0 * cov), "LSODA", spans, rtol=1e-13, atol=floor
        )
    states = run.y.T if run.success else np.full((len(spans), len(floor)), np.nan)
    for flow, noise in states.reshape(-1, 2, n + 1, n + 1):
        yield flow, noise[:n, :n]


def _exponential(A: Array, Q: Array, span: float) -> tuple[Array, Array]:
    """By Van Loan's block exponential over a short time, which is then doubled."""
    n, rate = len(A), np.linalg.norm(matrix_balance(A[:-1, :-1], permute=False)[0], 1)
    doublings = math.ceil(math.log2(max(rate * span, 1)))
    scale = np.abs(Q).max() * span / 2**doublings or 1.0
    block = expm(np.block([[A, Q / scale], [0 * A, -A.T]]) * (span / 2**doublings))
    flow, noise = block[:n, :n], scale * block[:n, n:] @ block[:n, :n].T
    flow[-1] = np.eye(n)[-1]
    with np.errstate(all="ignore"):
        for _ in range(doublings):
            flow, noise = flow @ flow, flow @ noise @ flow.T + noise
    return flow, (noise + noise.T) / 2

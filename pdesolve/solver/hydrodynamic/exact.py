"""The Gaussian flow in a quadratic potential.

It is followed along its trajectories, x = m + A z and u = w + B z for z ~ N(0, I), which stay finite at a focus:

    m' = L w,    A' = L B,    w' = −Lᵀ∇U(m) − κ w,    B' = −LᵀH A + p LᵀA⁻ᵀ − κ B.
"""

import numpy as np

from ...errors import AccuracyError
from ...models.arguments import Array
from ...models.hydrodynamic import check_density
from ...models.problem import Problem
from .crossing import crossing_time

STIFF = 300.0  # κ times the duration, from which an implicit method is the faster


def gaussian_flow(
    problem: Problem, mean: Array, cov: Array, slope: Array, hessian: Array
) -> tuple[list[tuple[Array, Array]], float | None]:
    """The moments of (x, u(x)) at each output, from those of (x, v) at the start, and the crossing time."""
    from scipy.integrate import solve_ivp

    check_density(problem.parts)
    model, d, spans = problem.model, problem.dim, problem.times - problem.start.time
    crossing = crossing_time(problem)
    if crossing is not None and d > 1:
        raise ValueError(
            f"trajectories cross at t = {crossing:.6g}, and beyond one dimension there is no exact solution after "
            "that: give earlier times, or use solve"
        )

    def rates(time: float, state: Array) -> Array:
        x, u = state.reshape(2, d, d + 1)
        L = model.preconditioner(x[:, 0], x[:, 1:] @ x[:, 1:].T)
        force = -hessian @ x
        force[:, 0] -= slope
        if model.pressure:
            force[:, 1:] += model.pressure * np.linalg.inv(x[:, 1:]).T
        return np.append(L @ u, L.T @ force - model.drag * u)

    root = np.linalg.cholesky(cov[:d, :d])
    start = np.column_stack([mean, np.vstack([root, np.linalg.solve(root, cov[:d, d:]).T])]).ravel()
    states = start[None]
    if spans[-1] > 0:
        floor = 1e-15 * np.repeat(np.append(np.diag(root), np.ones(d)), d + 1)
        method = "LSODA" if model.drag * spans[-1] > STIFF else "DOP853"
        with np.errstate(all="ignore"):
            run = solve_ivp(rates, (0, spans[-1]), start, method, t_eval=spans, rtol=3e-13, atol=floor)
        if not (run.success and (np.abs(run.y) < 1e150).all()):
            raise AccuracyError(
                "the exact solution blows up, because the potential does not confine: ask for less time"
            )
        states = run.y.T
    moments = []
    for time, state in zip(problem.times, states.reshape(-1, 2 * d, d + 1), strict=True):
        is_stuck = crossing is not None and time >= crossing  # on a line all the mass meets at once
        moments.append((state[:, 0], state[:, 1:] @ state[:, 1:].T * (not is_stuck)))
    return moments, crossing

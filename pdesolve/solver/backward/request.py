"""`backward`: check the request, and choose how to meet it."""

from typing import Any

import numpy as np

from ...errors import AccuracyError
from ...models.arguments import Array
from ...models.dynamics import Dynamics
from ...models.fields import Field, FieldLike
from ...models.problem import Problem, check_model, pose
from ...models.starts import Start, draw
from ...results.expectations import BackwardSolution, Expectation
from ..settings import as_tolerance
from .gridded import on_grids
from .linear import by_transitions
from .pilot import region

MAX_DIM = 3


def backward(
    model: Dynamics, observable: FieldLike, start: Start, times: Any, *, tol: float | None = None
) -> BackwardSolution:
    """E[`observable` at each of `times`], as a function of the state at the start.

    `start` says which states matter: the result can be evaluated to 6 of its deviations on each axis, and its mean
    error under `start` is at most `tol` (default 1e-4) times the observable's size, or `AccuracyError` is raised.
    With an ensemble preconditioner it is also the law of the ensemble, in which one tagged particle is followed.
    """
    check_model(model)
    if model.equation not in ("kinetic", "overdamped"):
        raise TypeError(f"backward needs a generator, so model must be Langevin or Overdamped, but it is {model!r}")
    field, problem, tol = Field(observable, "observable"), pose(model, start, times), as_tolerance(tol)
    if problem.dim > MAX_DIM:
        raise ValueError(f"the start has dimension {problem.dim}, and backward goes up to {MAX_DIM}: use simulate")
    _check_observable(problem, field)

    def now(points: Array) -> Array:
        return field(problem.axes, list(points.T))

    frames, method, later = [], "the observable itself", problem.times[problem.times > start.time]
    if len(later) < len(problem.times):
        bounds = region(problem, tol)
        frames.append(Expectation(problem, field, start.time, now, bounds, np.diff(bounds)[:, 0] / 50 + 1e-300))
    if len(later) and (found := by_transitions(problem, field, later, tol)):
        frames, method = frames + found, "the exact Gaussian transition"
    elif len(later):
        try:
            for found, method in on_grids(problem, field, later, tol):  # noqa: B007
                frames += found
        except AccuracyError as failure:
            failure.solution = BackwardSolution(problem, field, frames, method) if frames else None
            raise
    return BackwardSolution(problem, field, frames, method)


def _check_observable(problem: Problem, field: Field) -> None:
    states = draw(problem.parts, 64, np.random.default_rng(0))[:, : len(problem.axes)]
    finite = np.isfinite(field(problem.axes, list(states.T)))
    if not finite.all():
        raise ValueError(f"observable {field} is not finite at {states[finite.argmin()].tolist()}, where there is mass")

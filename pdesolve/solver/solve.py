"""`solve`: check the request, reach each output, and record it."""

import warnings
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ..errors import AccuracyError, AccuracyWarning
from ..mesh.grid import Grid
from ..models.dynamics import Dynamics
from ..models.fields import Field, FieldLike
from ..models.problem import Problem, pose
from ..models.starts import Start
from ..results.solution import Frame, Solution
from .equation import Equation
from .outputs import KEEP, Recorder
from .progress import progress_bar
from .settings import check_settings
from .verified import VerifiedRun

MAX_DIM = 3

_thread_pools = cache(ThreadpoolController)


def solve(
    model: Dynamics,
    start: Start,
    times: Any,
    *,
    tol: float | None = None,
    grid: Grid | None = None,
    dt: float | None = None,
    order: int | None = None,
    keep: str = "density",
    observables: Mapping[str, FieldLike] | None = None,
    progress: bool | None = None,
    patience: float = 1,
) -> Solution:
    """Solve the mean-field equation of `model` from `start`, and return its state at `times`.

    The true L1 error is at most 3·`tol` (default 1e-4) at every output, or `AccuracyError` is raised with the
    outputs that were reached. `grid`, `dt` and `order` fix the discretisation; with either of the first two the
    promise is off, and a grid that loses mass or is too coarse gives an `AccuracyWarning`.

    `keep` is "density", "position" or "moments". `observables` are averaged at every output whatever is kept.
    `progress=None` shows a bar for long runs on a terminal. `patience` multiplies the work that a solution with
    very fine filaments may take before it is given up.
    """
    problem = pose(model, start, times)
    if problem.dim > MAX_DIM:
        raise ValueError(f"the start has dimension {problem.dim}, and solve goes up to {MAX_DIM}: use simulate")
    kind: type[Equation] = import_module(f"..{model.equation}.equation", __name__).Equation
    settings = check_settings(problem, tol, grid, dt, kind.check_order(order), patience)
    equation, recorder = kind(problem, settings), _recorder(problem, keep, observables)
    frames: list[Frame] = []
    run: VerifiedRun | None = None

    # BLAS has only small products to do here, and its idle threads would spin against the kernel's.
    with (
        _thread_pools().limit(limits=1, user_api="blas"),
        progress_bar(start.time, problem.times[-1], progress) as show,
    ):
        try:
            for time in problem.times.tolist():
                if time == start.time:
                    frames.append(equation.start_frame(recorder))
                else:
                    run = run or VerifiedRun(equation, settings)
                    error = run.advance(time, show, lambda: None)
                    frames.append(equation.frame(run.march, error, recorder))
        except AccuracyError as failure:
            failure.solution = equation.solution(frames) if frames else None
            raise
    for complaint in equation.complaints(run.march if run else None):
        warnings.warn(complaint, AccuracyWarning, stacklevel=2)
    return equation.solution(frames)


def _recorder(problem: Problem, keep: Any, observables: Any) -> Recorder:
    if keep not in KEEP:
        raise ValueError(f"keep must be one of {', '.join(map(repr, KEEP))}, but is {keep!r}")
    if not isinstance(observables, Mapping | None):
        raise TypeError(f"observables must map names to fields, like {{'energy': 'v^2/2'}}, but is {observables!r}")
    fields = {name: Field(field, f"the observable {name!r}") for name, field in (observables or {}).items()}
    for field in fields.values():
        field(problem.axes, list(np.repeat(problem.mean[: len(problem.axes), None], 3, axis=1)))  # checks the shape
    return Recorder(problem, keep, fields)

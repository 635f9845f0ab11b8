"""`solve`: check the request, reach each output, and record it."""

import warnings
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ..errors import AccuracyError, AccuracyWarning
from ..mesh.grid import Grid
from ..models.axes import phase_axes
from ..models.dynamics import Langevin
from ..models.fields import Field, FieldLike
from ..models.problem import Problem, pose
from ..models.starts import Start
from ..results.solution import Frame, Solution
from .equilibrium import log_partition
from .outlines import outline_start
from .outputs import KEEP, Recorder, tabulate_start
from .progress import progress_bar
from .settings import Settings, check_settings
from .verified import VerifiedRun

MAX_DIM = 3

_thread_pools = cache(ThreadpoolController)


def solve(
    model: Langevin,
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
    """Solve the kinetic Fokker–Planck equation of `model` from `start`, and return its state at `times`.

    The true L1 error is at most 3·`tol` (default 1e-4) at every output, or `AccuracyError` is raised with the
    outputs that were reached. `grid`, `dt` and `order` fix the discretisation; with either of the first two the
    promise is off, and a grid that loses mass or is too coarse gives an `AccuracyWarning`.

    `keep` is "density", "position" or "moments". `observables` are averaged at every output whatever is kept.
    `progress=None` shows a bar for long runs on a terminal. `patience` multiplies the work that a solution with
    very fine filaments may take before it is given up.
    """
    problem = pose(model, start, times)
    _check_density(problem)
    settings = check_settings(problem.dim, tol, grid, dt, order, patience)
    recorder = _recorder(problem, keep, observables)
    frames: list[Frame] = []
    run: VerifiedRun | None = None

    def solution() -> Solution:
        partition = partial(log_partition, model, problem.dim, settings.tol)
        return Solution(problem, frames, _method(settings), partition, run.limits.work if run else 0)

    # BLAS has only small products to do here, and its idle threads would spin against the kernel's.
    with (
        _thread_pools().limit(limits=1, user_api="blas"),
        progress_bar(start.time, problem.times[-1], progress) as show,
    ):
        try:
            for time in problem.times.tolist():
                if time == start.time:
                    table, error = tabulate_start(problem, settings)
                    frames.append(recorder.frame(time, table, 1 - table.mass, error))
                else:
                    run = run or VerifiedRun(problem, settings, show)
                    table, error = run.advance(time)
                    frames.append(recorder.frame(time, table, run.march.outflow, error))
                del table
        except AccuracyError as failure:
            failure.solution = solution() if frames else None
            raise
    for complaint in _complaints(problem, settings, run, tol is not None):
        warnings.warn(complaint, AccuracyWarning, stacklevel=2)
    return solution()


def _check_density(problem: Problem) -> None:
    if problem.dim > MAX_DIM:
        raise ValueError(f"the start has dimension {problem.dim}, and solve goes up to {MAX_DIM}: use simulate")
    if all(part.has_density for part in problem.parts):
        return
    if problem.model.friction * problem.model.temperature == 0:
        raise ValueError(
            "a point or cold start never gets a density when friction × temperature is 0: give it some spread, or "
            "use simulate. Its limit is the Hydrodynamic system, not the kinetic equation"
        )
    if problem.times[0] == problem.start.time:
        raise ValueError(
            f"a point or cold start has no density at t = {problem.start.time:g}: leave that out of times. "
            "A cold law is a state of the Hydrodynamic system, not of the kinetic equation"
        )


def _recorder(problem: Problem, keep: Any, observables: Any) -> Recorder:
    if keep not in KEEP:
        raise ValueError(f"keep must be one of {', '.join(map(repr, KEEP))}, but is {keep!r}")
    if not isinstance(observables, Mapping | None):
        raise TypeError(f"observables must map names to fields, like {{'energy': 'v^2/2'}}, but is {observables!r}")
    fields = {name: Field(field, f"the observable {name!r}") for name, field in (observables or {}).items()}
    for field in fields.values():
        field(phase_axes(problem.dim), list(np.repeat(problem.mean[:, None], 3, axis=1)))  # refuses a wrong shape
    return Recorder(problem, keep, fields)


def _method(settings: Settings) -> str:
    grid = "a fixed grid" if settings.grid else "a moving grid"
    control = f"to tol = {settings.tol:g}" if settings.is_automatic else "with no promise of accuracy"
    steps = f" and steps of at most {settings.dt:g}" if settings.dt else ""
    return f"kinetic equation {control}: upwind fluxes of order {settings.order} on {grid}{steps}"


def _complaints(problem: Problem, settings: Settings, run: VerifiedRun | None, has_tol: bool) -> Iterator[str]:
    """What is wrong with a discretisation that the user fixed."""
    tol, axes = settings.tol, phase_axes(problem.dim)
    if settings.grid:
        bounds = outline_start(problem, tol / 2)[0]
        cut = (bounds[:, 0] < settings.grid.bounds[:, 0]) | (bounds[:, 1] > settings.grid.bounds[:, 1])
        for i, name in enumerate(axes):
            if cut[i] or (run and run.march.errors.leaks[i].sum() > tol):
                yield f"the grid loses mass along {name} (see mass): widen that axis, or leave grid out"
            elif run and (error := run.march.errors.space[i]) > tol:
                yield f"the grid under-resolves {name}, for an L1 error of about {error:.0e}: give that axis more cells"
    if run and settings.dt and has_tol and run.march.errors.time > tol:
        yield f"dt = {settings.dt:g} gives an L1 error of about {run.march.errors.time:.0e}, above tol: shorten it"

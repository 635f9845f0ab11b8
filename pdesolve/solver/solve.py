"""`solve`: check the request, reach each output, and record it."""

import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib import import_module
from os import PathLike
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ..errors import AccuracyError, AccuracyWarning
from ..mesh.grid import Grid
from ..mesh.homes import Home
from ..models.dynamics import Dynamics
from ..models.fields import Field, FieldLike
from ..models.problem import Problem, pose
from ..models.starts import Start
from ..results.solution import Solution
from .back_ends import choose_home, fingerprint
from .equation import Equation
from .journal import Journal, StoredJournal
from .outputs import KEEP, Recorder
from .progress import progress_bar
from .settings import Settings, check_settings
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
    path: str | PathLike[str] | None = None,
    device: str = "cpu",
    comm: Any = None,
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

    `path` is a folder that the outputs are streamed to, and not held in memory. The same call resumes a run that was
    stopped, and returns one that is finished.

    The kinetic equation also runs on a GPU, with `device="cuda"`, or spread over the ranks of an MPI communicator
    `comm`, all of which must make the same call.
    """
    home = choose_home(model, device, comm)
    with home.together("solve"):
        problem = pose(model, start, times)
        equation, settings, recorder = _prepare(problem, tol, grid, dt, order, patience, keep, observables, home)
        request = {
            "tol": settings.tol if settings.has_tol else None,
            "grid": settings.grid,
            "dt": settings.dt,
            "order": None if order is None else settings.order,
            "keep": keep,
            "observables": recorder.observables,
        }
        home.agree(
            lambda: fingerprint(problem, {**request, "observables": list(recorder.observables), "path": str(path)})
        )
        journal = (
            Journal(equation, settings, request) if path is None else StoredJournal(equation, settings, request, path)
        )
    # BLAS has only small products to do here, and its idle threads would spin against the kernel's.
    with (
        _thread_pools().limit(limits=1, user_api="blas"),
        progress_bar(start.time, problem.times[-1], progress if home.rank == 0 else False) as show,
    ):
        try:
            with home.together("march"):
                _reach_outputs(problem, equation, settings, recorder, journal, show)
        except (AccuracyError, ValueError, KeyboardInterrupt) as stop:
            reached = journal.solution()
            vars(stop)["solution"] = reached if reached.frames else None
            if not isinstance(stop, KeyboardInterrupt) and home.rank == 0:
                journal.fail()
            raise
    solution = journal.solution()
    for complaint in solution.warnings:
        warnings.warn(complaint, AccuracyWarning, stacklevel=2)
    return solution


def _prepare(
    problem: Problem, tol: Any, grid: Any, dt: Any, order: Any, patience: Any, keep: Any, observables: Any, home: Home
) -> tuple[Equation, Settings, Recorder]:
    model = problem.model
    if problem.dim > MAX_DIM:
        raise ValueError(f"the start has dimension {problem.dim}, and solve goes up to {MAX_DIM}: use simulate")
    kind: type[Equation] = import_module(f"..{model.equation}.equation", __name__).Equation
    settings = check_settings(problem, tol, grid, dt, kind.check_order(order), patience, home)
    return kind(problem, settings), settings, _recorder(problem, keep, observables)


def _reach_outputs(
    problem: Problem,
    equation: Equation,
    settings: Settings,
    recorder: Recorder,
    journal: Journal,
    show: Callable[[float], None],
) -> None:
    """A resumed run passes through the outputs that it already has, as the uninterrupted one did."""
    run, indices = journal.resume(len(problem.times))
    for index in indices:
        time = float(problem.times[index])
        if time == problem.start.time:
            record = partial(equation.start_frame, recorder)
        else:
            run = run or VerifiedRun(equation, settings)
            error = run.advance(time, show, partial(journal.offer_checkpoint, index, run))
            record = partial(equation.frame, run.march, error, recorder)
        if not journal.has(index):
            is_last = index == len(problem.times) - 1
            journal.add(index, record(), list(equation.complaints(run and run.march)) if is_last else [])
        del record  # it would keep a march alive that the run has replaced
    journal.finish()


def _recorder(problem: Problem, keep: Any, observables: Any) -> Recorder:
    if keep not in KEEP:
        raise ValueError(f"keep must be one of {', '.join(map(repr, KEEP))}, but is {keep!r}")
    if not isinstance(observables, Mapping | None) or not all(isinstance(name, str) for name in observables or ()):
        raise TypeError(f"observables must map names to fields, like {{'energy': 'v^2/2'}}, but is {observables!r}")
    fields = {name: Field(field, f"the observable {name!r}") for name, field in (observables or {}).items()}
    for field in fields.values():
        field(problem.axes, list(np.repeat(problem.mean[: len(problem.axes), None], 3, axis=1)))  # checks the shape
    return Recorder(problem, keep, fields)

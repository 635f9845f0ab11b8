"""What the comparisons share: the problems, one thread, the true error, the clock and the table."""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
import threadpoolctl

import pdesolve as ps

TOLERANCES = 10 ** -np.arange(1, 9.01, 0.25)  # tried in turn, loosest first
REPEAT_FOR = 1.5  # seconds: a run is repeated for this long, and its best time is kept


class Problem(NamedTuple):
    model: object
    start: ps.Gaussian
    time: float

    def exact(self, time: float, centres: list[np.ndarray]) -> np.ndarray:
        """The closed-form density on the product of one array of points per axis."""
        points = np.stack(np.meshgrid(*centres, indexing="ij"), axis=-1)
        law = ps.exact(self.model, self.start, time).at(time)
        return law.pdf(points.reshape(-1, len(centres))).reshape(points.shape[:-1])


class Run(NamedTuple):
    name: str
    seconds: float
    error: float


K1 = Problem(ps.Langevin("x^2/2"), ps.Gaussian(2, 0.25, velocity_cov=0.5), 2)
O1 = Problem(ps.Overdamped("x^2 + 0.8*x*y + y^2/2"), ps.Gaussian([1.5, -1], 0.1), 1)


def use_one_thread() -> None:
    """Hold this process to one core, and say which kernel each BLAS runs."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    numba.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)
    kernels = {pool.get("architecture") for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}
    print(f"One thread; BLAS kernel: {', '.join(map(str, kernels))}")


def l1_error(values: np.ndarray, exact: np.ndarray, centres: list[np.ndarray]) -> float:
    """The L1 error on a solver's own grid, plus the exact mass that lies outside its box."""
    volume = np.prod([points[1] - points[0] for points in centres])
    return float(np.abs(values - exact).sum() * volume + abs(1 - exact.sum() * volume))


def best_time(work: Callable, prepare: Callable = tuple) -> tuple[float, object]:
    """The least time of `work(*prepare())`, without that of `prepare`, and its result."""
    seconds, deadline = [], time.perf_counter() + REPEAT_FOR
    while not seconds or time.perf_counter() < deadline:
        arguments = prepare()
        began = time.perf_counter()
        result = work(*arguments)
        seconds.append(time.perf_counter() - began)
    return min(seconds), result


def run_pdesolve(problem: Problem, target: float) -> Run:
    """A whole automatic `solve`, at the loosest tolerance whose true error meets the target."""
    for tol in TOLERANCES:
        state = ps.solve(*problem, tol=tol).at(problem.time)
        centres = list(state.grid.centres)
        error = l1_error(state.values, problem.exact(problem.time, centres), centres)
        if error <= target:
            seconds, _ = best_time(lambda tol=tol: ps.solve(*problem, tol=tol))
            return Run(f"pdesolve, tol={tol:.1e}", seconds, error)
    raise RuntimeError(f"no tolerance down to {TOLERANCES[-1]:g} gives an L1 error of {target:g}")


def compare(title: str, problem: Problem, target: float, *rivals: Run) -> None:
    ours = run_pdesolve(problem, target)
    print(f"{title}, to an L1 error of {target:g}")
    for run in (ours, *rivals):
        ratio = "" if run is ours else f"  {run.seconds / ours.seconds:8.2f} times as long"
        missed = "" if run.error <= target else "  (error not reached: tune it again)"
        print(f"  {run.name:34}{run.seconds:9.4f} s  error {run.error:.2e}{ratio}{missed}", flush=True)

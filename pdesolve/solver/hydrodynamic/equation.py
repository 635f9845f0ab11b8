"""The hydrodynamic system, as the driver sees it."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import entr

from ...errors import AccuracyError
from ...mesh.cells import Cells
from ...models.arguments import as_count
from ...models.hydrodynamic import check_density
from ...models.laws import open_mesh
from ...models.problem import Problem
from ...results.fluid import FluidSnapshot, FluidSolution
from ...results.solution import Frame
from ...schemes.fluid import STENCILS
from ..equation import Effort
from ..equilibrium import log_partition
from ..outputs import Recorder
from ..planner import hull
from ..settings import Settings
from .crossing import crossing_time
from .gauges import wasserstein
from .limits import Limits
from .march import March, first_tolerance
from .regrid import SHOCK_ALLOWANCE

DEFAULT_ORDER = 5
SMOOTH_RATE = 3  # the least order at which a smooth flow is taken to converge between two runs
COLLAPSE_REFINEMENT = 0.005  # of the local tolerance, after which a collapsed ensemble is given up
LEAST_GAIN, MOST_GAIN = 0.25, 3.0  # the difference of two runs over the error of the finer
TIGHT_SQUEEZE = 300.0  # from which coarse cells can turn a smooth bounce into a shock
BOUNCE_TOL, BOUNCE_MATCH = 1e-3, 1.25  # such a shock is believed at this local tolerance, if the squeezes match so well
BOUNCE_REFINEMENT = 1e-3  # of the local tolerance, after which it is given up


def _may_have_lost_a_bounce(march: March, check: March, tol: float) -> bool:
    """A false shock takes most of the energy of a bounce, so two runs that both have one can agree and be wrong."""
    rebound = math.exp(-march.problem.model.drag * (march.time - march.problem.start.time) / 2)  # that drag would leave
    if march.tightest < TIGHT_SQUEEZE or not march.was_sharp or rebound <= 3 * tol:
        return False
    return march.tol > BOUNCE_TOL or not 1 / BOUNCE_MATCH < march.tightest / check.tightest < BOUNCE_MATCH


class Equation:
    def __init__(self, problem: Problem, settings: Settings) -> None:
        check_density(problem.parts)
        self.problem, self.settings, self.effort = problem, settings, Effort()
        self.limits, self.first_tol = Limits(problem, settings, self.effort), first_tolerance(settings)

    @staticmethod
    def check_order(order: Any) -> int:
        order = DEFAULT_ORDER if order is None else as_count(order, "order")
        if order not in STENCILS:
            raise ValueError(f"order must be one of {', '.join(map(str, STENCILS))} for Hydrodynamic, but is {order}")
        return order

    @cached_property
    def crossing_time(self) -> float | None:
        return crossing_time(self.problem)

    def begin(self, tol: float) -> March:
        may_relax = self.settings.grid is None and not self.settings.has_tol
        return March(self.problem, self.settings, tol, self.limits, self.crossing_time if may_relax else None)

    def tolerance(self, march: March) -> float:
        """Once it is relaxed, the other runs need not find the shock for themselves."""
        self.limits.is_relaxed |= march.is_relaxed
        return self.settings.tol * (SHOCK_ALLOWANCE if march.is_relaxed else 1)

    def error(self, march: March, check: March) -> float:
        """Richardson's estimate, from how much wider the cells of `check` have been, and are."""
        density, span, error = march.density, march.time - self.problem.start.time, 0.0
        rate = 1 if march.was_sharp else min(SMOOTH_RATE, self.settings.order)
        for i, difference in enumerate(wasserstein(self.problem, density, check.density)):
            so_far = float(check.log_widths[i] - march.log_widths[i]) / span
            now = math.log(check.grid.axes[i].width / march.grid.axes[i].width)
            gain = min(max(math.expm1(rate * (so_far + now) / 2), LEAST_GAIN), MOST_GAIN)
            error = max(difference / gain, error)
        if _may_have_lost_a_bounce(march, check, self.tolerance(march)):
            if march.tol < BOUNCE_REFINEMENT * self.first_tol:
                raise AccuracyError(self.limits.squeezed(march.tightest, march.time))
            return max(error, 2 * self.tolerance(march))
        if error > self.tolerance(march) and march.tol < COLLAPSE_REFINEMENT * self.first_tol:
            self.limits.refuse_collapse(density.cov, march.time, error)
        return error

    def start_frame(self, recorder: Recorder) -> Frame:
        march = self.begin(self.first_tol)
        return self.frame(march, march.estimate, recorder)

    def frame(self, march: March, error: float, recorder: Recorder) -> Frame:
        state, grid = march.state.copy(), march.grid
        state.flags.writeable = False
        snapshot = FluidSnapshot(march.time, Cells(grid, state[0]), state[1:], error, self.problem)
        shares = state[0] * grid.cell_volume / (snapshot.mass or 1.0)
        potential, velocity = self.problem.model.potential(*open_mesh(grid.centres)), snapshot.bulk_velocity
        energy = (
            np.vdot(shares, np.where(np.isfinite(potential), potential, 0)) + np.vdot(shares * velocity, velocity) / 2
        )
        return recorder.frame(snapshot, march.outflow, entr(shares).sum() + math.log(grid.cell_volume), energy)

    def complaints(self, march: March | None) -> Iterator[str]:
        grid, tol = self.settings.grid, self.settings.tol
        if grid is None:
            return
        march = march or self.begin(self.first_tol)
        bounds = hull([part.law.support(tol / 2) for part in self.problem.parts])
        cut = (bounds[:, 0] < grid.bounds[:, 0]) | (bounds[:, 1] > grid.bounds[:, 1])
        allowed = tol * (SHOCK_ALLOWANCE if march.was_sharp and not self.settings.has_tol else 1)
        for i, name in enumerate(self.problem.axes):
            if cut[i] or march.leaks[i].sum() > tol:
                yield f"the grid loses mass along {name} (see mass): widen that axis, or leave grid out"
            elif march.errors[i] > allowed:
                yield f"the grid under-resolves {name}, for a W1 error near {march.errors[i]:.0e}: give it more cells"

    def solution(self, frames: Sequence[Frame]) -> FluidSolution:
        settings = self.settings
        partition = partial(log_partition, self.problem.model, self.problem.dim, settings.tol)
        method = settings.describe("hydrodynamic system", "upwind fluxes")
        if settings.is_automatic and any(frame.error_estimate > settings.tol for frame in frames):
            method += f", and to {SHOCK_ALLOWANCE * settings.tol:g} past a shock"
        crossing = partial(getattr, self, "crossing_time")  # found when it is first asked for
        return FluidSolution(self.problem, frames, method, partition, self.effort.work, crossing)

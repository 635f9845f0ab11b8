"""The kinetic equation, as the driver sees it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from ...mesh.table import l1_difference
from ...models.arguments import as_count
from ...models.problem import Problem
from ...results.solution import Frame, Solution
from ..equation import Effort
from ..equilibrium import log_partition
from ..outputs import Recorder
from ..settings import Settings
from .limits import Limits
from .march import March
from .outlines import outline_start
from .placement import tabulate_start

DEFAULT_ORDER = (
    63  # a wider stencil needs fewer cells, at little more cost for each, and rings further at a sharp start
)
HIGHEST_ORDER = 127
# The difference of two runs over the finer one's error. It is 7 if errors go as the local tolerance, as a kink's do.
SMOOTH_RATIO, KINKED_RATIO = 4.0, 5.0
INTERACTING_SHARE = 0.6  # of tol, which leaves an ensemble room to amplify its errors


class Equation:
    def __init__(self, problem: Problem, settings: Settings) -> None:
        _check_density(problem)
        self.problem, self.settings, self.effort = problem, settings, Effort()
        self.limits = Limits(problem, settings, self.effort)
        self.first_tol = settings.tol * (INTERACTING_SHARE if problem.model.preconditioner.interacting else 1)

    @staticmethod
    def check_order(order: Any) -> int:
        order = DEFAULT_ORDER if order is None else as_count(order, "order")
        if order % 2 == 0 or order > HIGHEST_ORDER:
            raise ValueError(f"order must be odd, from 1 to {HIGHEST_ORDER}, as upwind stencils are, but is {order}")
        return order

    def begin(self, tol: float) -> March:
        return March(self.problem, self.settings, tol, self.limits)

    def tolerance(self, march: March) -> float:
        return self.settings.tol

    def error(self, march: March, check: March) -> float:
        assert march.table is not None and check.table is not None
        ratio = KINKED_RATIO if march.kinked.any() else SMOOTH_RATIO
        return l1_difference(march.table, check.table, check.table.mass) / ratio + abs(march.outflow)

    def start_frame(self, recorder: Recorder) -> Frame:
        table, error = tabulate_start(self.problem, self.settings)
        return recorder.density_frame(self.problem.start.time, table, 1 - table.mass, error)

    def frame(self, march: March, error: float, recorder: Recorder) -> Frame:
        assert march.table is not None
        return recorder.density_frame(march.time, march.table, march.outflow, error)

    def complaints(self, march: March | None) -> Iterator[str]:
        settings, tol = self.settings, self.settings.tol
        if settings.grid:
            bounds = outline_start(self.problem, tol / 2)[0]
            cut = (bounds[:, 0] < settings.grid.bounds[:, 0]) | (bounds[:, 1] > settings.grid.bounds[:, 1])
            leaks, space = (march.errors.leaks.sum(axis=1), march.errors.space) if march else (0 * cut, 0 * cut)
            for i, name in enumerate(self.problem.axes):  # a coarse axis rings out of the box, and a cut one is rough
                if cut[i] or leaks[i] > max(tol, space[i]):
                    yield f"the grid loses mass along {name} (see mass): widen that axis, or leave grid out"
                elif space[i] > tol and not cut.any():
                    yield f"the grid under-resolves {name}, for an L1 error of about {space[i]:.0e}: give it more cells"
        if march and settings.dt and settings.has_tol and march.errors.time > tol:
            yield f"dt = {settings.dt:g} gives an L1 error of about {march.errors.time:.0e}, above tol: shorten it"

    def solution(self, frames: Sequence[Frame]) -> Solution:
        partition = partial(log_partition, self.problem.model, self.problem.dim, self.settings.tol)
        method = self.settings.describe("kinetic equation", "upwind fluxes")
        return Solution(self.problem, frames, method, partition, self.effort.work)


def _check_density(problem: Problem) -> None:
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

"""The overdamped equation, as the driver sees it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from ...mesh.table import l1_difference
from ...models.arguments import as_count, is_singular
from ...models.problem import Problem
from ...results.solution import Frame, Solution
from ...schemes.overdamped import DEFAULT_ORDER
from ..equation import Effort
from ..equilibrium import log_partition
from ..outputs import Recorder
from ..settings import Settings
from .limits import Limits
from .march import March
from .opening import position_laws, start_bounds, tabulate_start

HIGHEST_ORDER = 32
RUN_RATIO = 2.5  # the difference of two runs over the finer one's error; it is 7 if errors go as the local tolerance


class Equation:
    def __init__(self, problem: Problem, settings: Settings) -> None:
        _check_density(problem)
        self.problem, self.settings, self.effort = problem, settings, Effort()
        self.limits, self.first_tol = Limits(problem, settings, self.effort), settings.tol

    @staticmethod
    def check_order(order: Any) -> int:
        order = DEFAULT_ORDER if order is None else as_count(order, "order")
        if order > HIGHEST_ORDER:
            raise ValueError(f"order must be from 1 to {HIGHEST_ORDER}, but is {order}")
        return order

    def begin(self, tol: float) -> March:
        return March(self.problem, self.settings, tol, self.limits)

    def tolerance(self, march: March) -> float:
        return self.settings.tol

    def error(self, march: March, check: March) -> float:
        assert march.table is not None and check.table is not None
        difference, errors = l1_difference(march.table, check.table), march.errors
        return max(difference / RUN_RATIO, float(errors.standing.sum())) + errors.skipped

    def start_frame(self, recorder: Recorder) -> Frame:
        table, error = tabulate_start(self.problem, self.settings)
        return recorder.density_frame(self.problem.start.time, table, 1 - table.mass, error)

    def frame(self, march: March, error: float, recorder: Recorder) -> Frame:
        assert march.table is not None
        return recorder.density_frame(march.time, march.table, 1 - march.table.mass, error)

    def complaints(self, march: March | None) -> Iterator[str]:
        settings, tol = self.settings, self.settings.tol
        if settings.grid:
            bounds = start_bounds(self.problem, tol / 2)
            cut = (bounds[:, 0] < settings.grid.bounds[:, 0]) | (bounds[:, 1] > settings.grid.bounds[:, 1])
            for i, name in enumerate(self.problem.axes):
                if cut[i] or (march and march.errors.leaks[i].sum() > tol):
                    yield f"the grid loses mass along {name} (see mass): widen that axis, or leave grid out"
                elif march and (error := march.errors.space[i]) > tol:
                    yield f"the grid under-resolves {name}, for an L1 error of about {error:.0e}: give it more cells"
        if march and settings.dt and settings.has_tol and march.errors.time > tol:
            yield f"dt = {settings.dt:g} gives an L1 error of about {march.errors.time:.0e}, above tol: shorten it"

    def solution(self, frames: Sequence[Frame]) -> Solution:
        partition = partial(log_partition, self.problem.model, self.problem.dim, self.settings.tol)
        method = self.settings.describe("overdamped equation", "staggered fluxes")
        return Solution(self.problem, frames, method, partition, self.effort.work)


def _check_density(problem: Problem) -> None:
    if not any(is_singular(law.cov) for _, law in position_laws(problem)):
        return
    if problem.model.temperature == 0:
        raise ValueError("a point start never gets a density at temperature 0: give it some spread, or use simulate")
    if problem.times[0] == problem.start.time:
        raise ValueError(f"a point start has no density at t = {problem.start.time:g}: leave that out of times")

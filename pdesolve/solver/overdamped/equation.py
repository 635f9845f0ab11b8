"""The overdamped equation, as the driver sees it."""

from typing import Any

from ...mesh.table import Table, l1_difference
from ...models.arguments import Array, as_count, is_singular
from ...models.problem import Problem
from ...results.solution import Frame
from ...schemes.overdamped import DEFAULT_ORDER
from ..densities import DensityEquation
from ..outputs import Recorder
from ..settings import Settings
from .limits import Limits
from .march import March
from .opening import position_laws, start_bounds, tabulate_start
from .shear import inverse, resampled, unsheared

HIGHEST_ORDER = 32
RUN_RATIO = 2.5  # the difference of two runs over the finer one's error; it is 7 if errors go as the local tolerance


class Equation(DensityEquation):
    fluxes = "staggered fluxes"

    def __init__(self, problem: Problem, settings: Settings) -> None:
        _check_density(problem)
        super().__init__(problem, settings)
        self.limits, self.first_tol = Limits(problem, settings, self.effort), settings.tol

    @staticmethod
    def check_order(order: Any) -> int:
        order = DEFAULT_ORDER if order is None else as_count(order, "order")
        if order > HIGHEST_ORDER:
            raise ValueError(f"order must be from 1 to {HIGHEST_ORDER}, but is {order}")
        return order

    def begin(self, tol: float) -> March:
        return March(self.problem, self.settings, tol, self.limits)

    def error(self, march: March, check: March) -> float:
        assert march.table is not None and check.table is not None
        other = check.table
        if (march.shear != check.shear).any():
            other = resampled(other, inverse(march.shear) @ check.shear, march.table.grid)
        difference, errors = l1_difference(march.table, other), march.errors
        return max(difference / RUN_RATIO, float(errors.standing.sum())) + errors.skipped

    def frame(self, march: March, error: float, recorder: Recorder) -> Frame:
        assert march.table is not None
        return recorder.density_frame(march.time, unsheared(march.table, march.shear, march.tol), march.outflow, error)

    def start_table(self) -> tuple[Table, float]:
        return tabulate_start(self.problem, self.settings)

    def start_bounds(self, tail: float) -> Array:
        return start_bounds(self.problem, tail)


def _check_density(problem: Problem) -> None:
    if not any(is_singular(law.cov) for _, law in position_laws(problem)):
        return
    if problem.model.temperature == 0:
        raise ValueError("a point start never gets a density at temperature 0: give it some spread, or use simulate")
    if problem.times[0] == problem.start.time:
        raise ValueError(f"a point start has no density at t = {problem.start.time:g}: leave that out of times")

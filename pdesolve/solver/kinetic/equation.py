"""The kinetic equation, as the driver sees it."""

from typing import Any

from ...mesh.table import Table
from ...models.arguments import Array, as_count
from ...models.problem import Problem
from ..densities import DensityEquation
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


class Equation(DensityEquation):
    fluxes = "upwind fluxes"

    def __init__(self, problem: Problem, settings: Settings) -> None:
        _check_density(problem)
        super().__init__(problem, settings)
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

    def error(self, march: March, check: March) -> float:
        assert march.table is not None and check.table is not None
        ratio = KINKED_RATIO if march.kinked.any() else SMOOTH_RATIO
        return march.table.distance(check.table) / ratio + abs(march.outflow)

    def start_table(self) -> tuple[Table, float]:
        return tabulate_start(self.problem, self.settings)

    def start_bounds(self, tail: float) -> Array:
        return outline_start(self.problem, tail)[0]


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

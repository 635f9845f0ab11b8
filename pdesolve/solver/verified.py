"""Global error control: where summed local errors are no bound, or too large, a second run decides."""

from collections.abc import Callable

from ..errors import AccuracyError
from ..mesh.table import Table, l1_difference
from ..models.problem import Problem
from .limits import Limits
from .march import March
from .settings import TIGHTEST_TOL, Settings

RATIO = 8.0  # between the local tolerances of the two runs, so that the finer one has a third of the error or less
INTERACTING_SHARE = 0.6  # of tol, which leaves an ensemble room to amplify its errors
MOST_REFINEMENTS = 5


class VerifiedRun:
    """Reaches each output in turn, within the tolerance if the discretisation is automatic."""

    def __init__(self, problem: Problem, settings: Settings, on_time: Callable[[float], None]) -> None:
        self.problem, self.settings, self.on_time = problem, settings, on_time
        self.limits = Limits(problem, settings)
        self.march = self._begin(settings.tol * (INTERACTING_SHARE if problem.model.preconditioner.interacting else 1))
        self.check: March | None = None

    def _begin(self, tol: float) -> March:
        return March(self.problem, self.settings, tol, self.limits)

    def advance(self, until: float) -> tuple[Table, float]:
        """The density at `until`, which may ring below zero, and its L1 error."""
        tol, table = self.settings.tol, self.march.advance(until, self.on_time)
        if not self.settings.is_automatic or (self.march.is_bound and self.march.estimate <= tol):
            return table, self.march.estimate
        self.check = self.check or self._begin(min(RATIO * self.march.tol, 0.3))
        while True:
            rough = self.check.advance(until, self.on_time)
            error = l1_difference(table, rough, rough.mass) / 2 + abs(self.march.outflow)
            if error <= tol:
                return table, error
            tighter = self.march.tol / RATIO
            if tighter < max(tol / RATIO**MOST_REFINEMENTS, TIGHTEST_TOL / 100):
                raise AccuracyError(
                    f"at t = {until:.4g} finer grids and steps still differ by {2 * error:.1e}, so small errors grow "
                    f"here. What would work: earlier times, or a tol above {2 * error:.0e}"
                )
            del rough, table
            self.check, self.march = self.march, self._begin(tighter)
            table = self.march.advance(until, self.on_time)

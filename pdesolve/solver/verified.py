"""Global error control: where summed local errors are no bound, or too large, a second run decides."""

from collections.abc import Callable, Mapping
from typing import Any

from ..errors import AccuracyError
from .equation import Checkpoint, Equation, March
from .settings import TIGHTEST_TOL, Settings

RATIO = 8.0  # between the local tolerances of the two runs, so that the finer one has a third of the error or less
MOST_REFINEMENTS = 5


class VerifiedRun:
    """Reaches each output in turn, within the tolerance if the discretisation is automatic."""

    def __init__(self, equation: Equation, settings: Settings) -> None:
        self.equation, self.settings = equation, settings
        self.march = equation.begin(equation.first_tol)
        self.check: March | None = None

    def advance(self, until: float, on_time: Callable[[float], None], on_segment: Callable[[], None]) -> float:
        """Bring `march` to `until`, and return its error. `on_segment` is called wherever a checkpoint may be taken."""

        def reach(march: March) -> None:
            while march.time < until:
                march.step(until, on_time)
                on_segment()

        while True:
            reach(self.march)
            tol = self.equation.tolerance(self.march)
            if not self.settings.is_automatic or (self.march.is_bound and self.march.estimate <= tol):
                return self.march.estimate
            self.check = self.check or self.equation.begin(min(RATIO * self.march.tol, 0.3))
            reach(self.check)
            error = self.equation.error(self.march, self.check)
            if error <= tol:
                return error
            tighter = self.march.tol / RATIO
            if tighter < max(tol / RATIO**MOST_REFINEMENTS, TIGHTEST_TOL / 100):
                raise AccuracyError(
                    f"at t = {until:.4g} finer grids and steps still differ by {2 * error:.1e}, so small errors grow "
                    f"here. What would work: earlier times, or a tol above {2 * error:.0e}"
                )
            self.check, self.march = self.march, self.equation.begin(tighter)

    def checkpoint(self) -> Checkpoint:
        saved: Checkpoint = {"work": self.equation.effort.work, "strained": self.equation.effort.strained}
        for role, march in (("march", self.march), ("check", self.check)):
            if march is not None:
                saved |= {f"{role}_tol": march.tol} | {f"{role}.{k}": v for k, v in march.checkpoint().items()}
        return saved

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Go on as the run that gave `saved` would: call `advance` for the output that it had not yet returned."""

        def resumed(role: str) -> March:
            march = self.equation.begin(float(saved[f"{role}_tol"]))
            march.restore({k.removeprefix(f"{role}."): v for k, v in saved.items() if k.startswith(f"{role}.")})
            return march

        self.march, self.check = resumed("march"), resumed("check") if "check_tol" in saved else None
        self.equation.effort.work, self.equation.effort.strained = int(saved["work"]), float(saved["strained"])

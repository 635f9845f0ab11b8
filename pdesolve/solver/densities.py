"""What the equations for a smooth density share: their outputs, and the faults of a fixed discretisation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ..mesh.table import Table
from ..models.arguments import Array
from ..models.problem import Problem
from ..results.solution import Frame, Solution
from .equation import Effort
from .equilibrium import log_partition
from .outputs import Recorder
from .settings import Settings


class DensityEquation(ABC):
    """Part of an `Equation` whose marches have a `table`, an `outflow`, and `errors` by cause."""

    fluxes: ClassVar[str]

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, self.settings, self.effort = problem, settings, Effort()

    @abstractmethod
    def start_table(self) -> tuple[Table, float]:
        """The start as an output, and its L1 error."""

    @abstractmethod
    def start_bounds(self, tail: float) -> Array: ...

    def tolerance(self, march: Any) -> float:
        return self.settings.tol

    def start_frame(self, recorder: Recorder) -> Frame:
        table, error = self.start_table()
        return recorder.density_frame(self.problem.start.time, table, 1 - table.mass, error)

    def frame(self, march: Any, error: float, recorder: Recorder) -> Frame:
        return recorder.density_frame(march.time, march.table, march.outflow, error)

    def complaints(self, march: Any) -> Iterator[str]:
        settings, tol = self.settings, self.settings.tol
        if settings.grid:
            bounds = self.start_bounds(tol / 2)
            cut = (bounds[:, 0] < settings.grid.bounds[:, 0]) | (bounds[:, 1] > settings.grid.bounds[:, 1])
            leaks, space = (march.errors.leaks.sum(axis=1), march.errors.space) if march else np.zeros((2, len(cut)))
            for i, name in enumerate(self.problem.axes):  # a coarse axis rings out of the box, and a cut one is rough
                if cut[i] or leaks[i] > max(tol, space[i]):
                    yield f"the grid loses mass along {name} (see mass): widen that axis, or leave grid out"
                elif space[i] > tol and not cut.any():
                    yield f"the grid under-resolves {name}, for an L1 error of about {space[i]:.0e}: give it more cells"
        if march and settings.dt and settings.has_tol and march.errors.time > tol:
            yield f"dt = {settings.dt:g} gives an L1 error of about {march.errors.time:.0e}, above tol: shorten it"

    def solution(self, frames: Sequence[Frame]) -> Solution:
        model = self.problem.model
        partition = partial(log_partition, model, self.problem.dim, self.settings.tol)
        method = self.settings.describe(f"{model.equation} equation", self.fluxes)
        return Solution(self.problem, frames, method, partition, self.effort.work)

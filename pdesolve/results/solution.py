"""A solution at its output times."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ..mesh.grid import Grid
from ..models.arguments import Array, time_index
from ..models.fields import Field, FieldLike
from ..models.problem import Problem
from .snapshot import Snapshot

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Frame:
    """What is recorded at one output."""

    time: float
    mean: Array
    cov: Array
    entropy: float  # −∫ μ log μ
    energy: float  # the mean of U + |v|²/2
    snapshot: Snapshot | None
    mass: float = 1.0
    outflow: float = 0.0
    error_estimate: float = 0.0
    grid: Grid | None = None
    observables: dict[str, float] = field(default_factory=dict)


class Solution:
    """The outputs of a run. Arrays are indexed by time first.

    `method` says how it was found, and `work` counts its cell updates. `log_partition` returns log ∫ exp(−U/θ) dx.
    """

    def __init__(
        self, problem: Problem, frames: Sequence[Frame], method: str, log_partition: Callable[[], float], work: int = 0
    ) -> None:
        self.problem, self.model, self.start = problem, problem.model, problem.start
        self.frames, self.method, self.work, self._log_partition = tuple(frames), method, work, log_partition
        self.axes = problem.axes
        self.times, self.mean, self.cov = self._column("time"), self._column("mean"), self._column("cov")
        self.mass, self.outflow = self._column("mass"), self._column("outflow")
        self.error_estimate = self._column("error_estimate")
        self.observables = {name: np.array([f.observables[name] for f in frames]) for name in frames[0].observables}

    def _column(self, name: str) -> Array:
        return np.array([getattr(frame, name) for frame in self.frames])

    def __repr__(self) -> str:
        count, d = len(self.frames), self.problem.dim
        names = [f"{moment} {axis}" for moment in ("mean", "var") for axis in self.axes[:d]]
        lines = [
            repr(self.model),
            self.method,
            "".join(f"{name:>12}" for name in ["t", *names, "L1 error"]) + "  cells",
        ]
        for i, frame in enumerate(self.frames):
            if i < 5 or i >= count - 5:
                numbers = "".join(f"{n:12.6g}" for n in [frame.time, *frame.mean[:d], *np.diag(frame.cov)[:d]])
                cells = "×".join(map(str, frame.grid.shape)) if frame.grid else "none"
                lines.append(f"{numbers}{frame.error_estimate:12.1e}  {cells}")
            elif i == 5:
                lines.append(f"{'…':>12}")
        return "\n".join(lines)

    @cached_property
    def preconditioner(self) -> Array:
        """L at each output."""
        d = self.problem.dim
        return np.array([self.model.preconditioner(frame.mean[:d], frame.cov[:d, :d]) for frame in self.frames])

    @cached_property
    def relative_entropy(self) -> Array:
        """The Kullback–Leibler divergence of the whole state from equilibrium. It needs a potential that confines."""
        theta = self.model.temperature
        log_partition = self._log_partition() + (len(self.axes) - self.problem.dim) / 2 * np.log(2 * np.pi * theta)
        return np.maximum(self._column("energy") / theta - self._column("entropy") + log_partition, 0)

    def at(self, t: float) -> Snapshot:
        snapshot = self.frames[time_index(self.times, t)].snapshot
        if snapshot is None:
            raise ValueError("this run kept only moments: solve it with keep='density' or keep='position'")
        return snapshot

    def expect(self, field: FieldLike) -> Array:
        """The mean of a formula or function at each output, from the densities that were kept."""
        observable = Field(field, "the observable")
        return np.array([self.at(time).expect(observable) for time in self.times])

    def plot(self) -> "Figure":
        from .figures import solution_figure

        return solution_figure(self)

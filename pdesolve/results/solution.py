"""A solution at its output times."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from ..mesh.grid import Grid
from ..mesh.phase import HeldTable
from ..models.arguments import Array, time_index
from ..models.fields import Field, FieldLike
from ..models.problem import Problem
from .snapshot import Snapshot

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import Dataset

    from .animation import Animation


@dataclass(frozen=True, eq=False)
class Frame:
    """What is recorded at one output."""

    time: float
    mean: Array
    cov: Array
    entropy: float  # −∫ μ log μ
    energy: float  # the mean of U + |v|²/2
    kept: Snapshot | Callable[[], Snapshot] | None  # a function reads it from a stored run
    mass: float = 1.0
    outflow: float = 0.0
    error_estimate: float = 0.0
    grid: Grid | None = None
    observables: dict[str, float] = field(default_factory=dict)
    preconditioner: Array | None = None  # as it was stored: a stored run may lack the function that gives it

    @property
    def snapshot(self) -> Snapshot | None:
        return self.kept() if callable(self.kept) else self.kept

    def preconditioner_of(self, problem: Problem) -> Array:
        if self.preconditioner is not None:
            return self.preconditioner
        return problem.model.preconditioner(self.mean[: problem.dim], self.cov[: problem.dim, : problem.dim])


class Solution:
    """The outputs of a run. Arrays are indexed by time first.

    `method` says how it was found, and `work` counts its cell updates. `log_partition` returns log ∫ exp(−U/θ) dx.
    `request` holds the arguments of `solve` that decide the result, and `warnings` what it said of a fixed grid.
    """

    error_name = "L1 error"

    def __init__(
        self, problem: Problem, frames: Sequence[Frame], method: str, log_partition: Callable[[], float], work: int = 0
    ) -> None:
        self.problem, self.model, self.start = problem, problem.model, problem.start
        self.frames, self.method, self.work, self.log_partition = tuple(frames), method, work, log_partition
        self.axes = problem.axes
        self.request: Mapping[str, Any] = {}
        self.warnings: list[str] = []
        self.times, self.mean, self.cov = self._column("time"), self._column("mean"), self._column("cov")
        self.mass, self.outflow = self._column("mass"), self._column("outflow")
        self.error_estimate = self._column("error_estimate")
        names = frames[0].observables if frames else ()
        self.observables = {name: np.array([frame.observables[name] for frame in frames]) for name in names}

    def _column(self, name: str) -> Array:
        return np.array([getattr(frame, name) for frame in self.frames])

    def __repr__(self) -> str:
        count, d = len(self.frames), self.problem.dim
        names = [f"{moment} {axis}" for moment in ("mean", "var") for axis in self.axes[:d]]
        lines = [
            repr(self.model),
            self.method,
            "".join(f"{name:>13}" for name in ["t", *names, self.error_name]) + "  cells",
        ]
        for i, frame in enumerate(self.frames):
            if i < 5 or i >= count - 5:
                numbers = "".join(f"{n:13.6g}" for n in [frame.time, *frame.mean[:d], *np.diag(frame.cov)[:d]])
                cells = frame.grid.shape_text if frame.grid else "none"
                lines.append(f"{numbers}{frame.error_estimate:13.1e}  {cells}")
            elif i == 5:
                lines.append(f"{'…':>13}")
        if count < len(self.problem.times):
            lines.append(
                f"Unfinished: {count} of {len(self.problem.times)} outputs, up to t = {self.problem.times[-1]:g}."
            )
        return "\n".join(lines)

    @cached_property
    def preconditioner(self) -> Array:
        """L at each output."""
        return np.array([frame.preconditioner_of(self.problem) for frame in self.frames])

    @cached_property
    def relative_entropy(self) -> Array:
        """The Kullback–Leibler divergence of the whole state from equilibrium. It needs a potential that confines."""
        theta = self.model.temperature
        log_partition = self.log_partition() + (len(self.axes) - self.problem.dim) / 2 * np.log(2 * np.pi * theta)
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

    def gather(self) -> "Solution | None":
        """A run that is spread over MPI ranks, whole on the first of them and None on the others.

        Every rank must make this call. Any other solution returns itself.
        """
        if not self.is_spread:
            return self
        frames = [replace(frame, kept=self.at(frame.time).gather()) for frame in self.frames]
        whole = copy(self)
        whole.frames = tuple(frames)
        return None if frames[0].kept is None else whole

    @property
    def is_spread(self) -> bool:
        """Whether its densities are spread over MPI ranks, so that no process has them whole."""
        return any(isinstance(frame.kept, Snapshot) and isinstance(frame.kept.law, HeldTable) for frame in self.frames)

    def plot(self) -> "Figure":
        from .figures import solution_figure

        return solution_figure(self)

    def animate(
        self, path: str | PathLike[str] | None = None, *, axes: str | Sequence[str] = (), fps: float = 10
    ) -> "Animation":
        """The density on one or two `axes` at each output. It plays in a notebook, and `path` names a GIF to write."""
        from .animation import Animation

        animation = Animation(self, [axes] if isinstance(axes, str) else axes, fps)
        if path is not None:
            animation.save(path)
        return animation

    def to_xarray(self, *axes: str, density: bool = True) -> "Dataset":
        """Everything by time. The density, or its marginal on `axes`, is interpolated to one grid for all outputs."""
        from .datasets import solution_dataset

        return solution_dataset(self, axes, density)

    def save(self, path: str | PathLike[str]) -> None:
        """Store it in the new or empty folder `path`, for `load`."""
        from .storage import save_solution

        save_solution(self, path)

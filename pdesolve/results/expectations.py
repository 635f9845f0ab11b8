"""Solutions of the backward equation: what an observable is expected to be later, from each starting state."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import AccuracyWarning
from ..mesh.table import Table
from ..models.arguments import Array, time_index
from ..models.fields import Field
from ..models.laws import Normal, tensor_rule
from ..models.problem import Problem
from ..models.starts import Part
from .points import as_points

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEVIATIONS = 6.0  # of the start, on each axis: how far out a solution is computed


def start_moments(problem: Problem) -> tuple[Array, Array]:
    """The start's mean and deviation on each axis of the state."""
    n = len(problem.axes)
    return problem.mean[:n], np.sqrt(np.maximum(np.diag(problem.cov)[:n], 0))


@dataclass(frozen=True, eq=False, repr=False)
class Expectation:
    """g(z) = E[observable at `time` | the state is z at the start], inside `bounds`.

    `error_estimate` is its mean error under the start, over the observable's size. Within `reach` deviations of the
    start's mean, on every axis, no point was found with an error above 100·tol. `spacing` is its finest wavelength.
    """

    problem: Problem
    observable: Field
    time: float
    function: Callable[[Array], Array]
    bounds: Array
    spacing: Array
    error_estimate: float = 0.0
    reach: float = np.inf

    @property
    def axes(self) -> tuple[str, ...]:
        return self.problem.axes

    @property
    def centre(self) -> Array:
        return start_moments(self.problem)[0]

    @property
    def deviation(self) -> Array:
        return start_moments(self.problem)[1]

    def __repr__(self) -> str:
        return (
            f"E[{self.observable} at t = {self.time:g}] as a function of the starting ({', '.join(self.axes)}), for "
            f"{self._region()}; relative error {self.error_estimate:.1e}"
        )

    def _region(self) -> str:
        return ", ".join(f"{a:.4g} ≤ {axis} ≤ {b:.4g}" for axis, (a, b) in zip(self.axes, self.bounds, strict=True))

    def evaluate(self, points: Any) -> Array:
        """The values at `points` of shape (n, axes)."""
        at, shape = as_points(points, self.axes)
        if (outside := ((at < self.bounds[:, 0]) | (at > self.bounds[:, 1])).any(axis=1)).any():
            raise ValueError(
                f"points holds {at[outside.argmax()].tolist()}, outside the region where the backward solution was "
                f"computed, {self._region()}: call backward with a start that covers it"
            )
        if (
            self.reach < np.inf
            and (np.abs(at - self.centre) > self.reach * self.deviation)[:, self.deviation > 0].any()
        ):
            message = (
                f"some points lie over {self.reach:.2g} deviations from the start's mean, where it has next to no mass "
                "and the error may exceed 100·tol: call backward with a start that is nearer to them"
            )
            warnings.warn(message, AccuracyWarning, stacklevel=2)
        return self.function(at).reshape(shape)

    __call__ = evaluate

    @cached_property
    def mean(self) -> float:
        """The average over the start, which is the observable's mean under the forward solution."""
        total = 0.0
        for part in self.problem.parts:
            for points, weights in _atoms(part, len(self.axes), self.spacing):
                held = np.abs(weights) > 1e-16
                total += part.weight * float(weights[held] @ self.function(np.clip(points[held], *self.bounds.T)))
        return total

    def plot(self) -> "Figure":
        return BackwardSolution(self.problem, self.observable, [self], "").plot()


def _atoms(part: Part, axes: int, spacing: Array) -> Iterator[tuple[Array, Array]]:
    """Batches of points and weights that integrate over one part of a start."""
    law, d = part.law, part.dim
    if isinstance(law, Table):
        points, weights = tensor_rule(law.grid.centres, law.grid.centres)[0], law.values.ravel() / law.values.sum()
    else:
        points, weights = law.atoms(np.resize(spacing, len(law.mean)))
    if points.shape[1] >= axes:
        yield points[:, :axes], weights
        return
    scatter, shares = Normal(np.zeros(d), part.velocity_cov).atoms(spacing[d:])
    centres, step = np.hstack([points, part.bulk_velocity(points)]), max(2**16 // len(points), 1)
    for at in range(0, len(shares), step):
        moved = centres + np.pad(scatter[at : at + step], [(0, 0), (d, 0)])[:, None]
        yield moved.reshape(-1, axes), np.outer(shares[at : at + step], weights).ravel()


class BackwardSolution:
    """An `Expectation` at each of `times`. `method` says how they were found."""

    def __init__(self, problem: Problem, observable: Field, frames: Sequence[Expectation], method: str) -> None:
        self.problem, self.observable, self.frames, self.method = problem, observable, tuple(frames), method
        self.model, self.start, self.axes = problem.model, problem.start, problem.axes
        self.times = np.array([frame.time for frame in frames])
        self.error_estimate = np.array([frame.error_estimate for frame in frames])

    def __repr__(self) -> str:
        lines = [repr(self.model), f"backward equation for {self.observable}: {self.method}"]
        lines.append(f"{'t':>12}{'from the mean':>16}{'error':>10}")
        for i, frame in enumerate(self.frames):
            if i < 5 or i >= len(self.frames) - 5:
                lines.append(
                    f"{frame.time:12.6g}{frame.function(frame.centre[None])[0]:16.7g}{frame.error_estimate:10.1e}"
                )
            elif i == 5:
                lines.append(f"{'…':>12}")
        return "\n".join(lines)

    @property
    def mean(self) -> Array:
        """By time, the average over the start."""
        return np.array([frame.mean for frame in self.frames])

    def at(self, t: float) -> Expectation:
        return self.frames[time_index(self.times, t)]

    def plot(self) -> "Figure":
        from .generator_figures import backward_figure

        picks = np.unique(np.linspace(0, len(self.frames) - 1, 6).round().astype(int))
        return backward_figure(self, [self.frames[pick] for pick in picks])

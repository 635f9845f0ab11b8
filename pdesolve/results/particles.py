"""Particles at their output times."""

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from ..models.arguments import Array, time_index
from ..models.fields import Field, FieldLike
from ..models.problem import Problem

if TYPE_CHECKING:
    from xarray import Dataset


def ensemble_moments(state: Array) -> tuple[Array, Array]:
    """The mean and the covariance (divided by n) of each ensemble in a state of shape (axes, ensembles, n)."""
    mean = state.mean(axis=2)
    offsets = state - mean[..., None]
    return mean.T, np.einsum("irp,jrp->rij", offsets, offsets) / state.shape[2]


class Ensemble:
    """The particles at one time. `simulate` can go on from them. `state` has the shape (axes, replicas, n)."""

    def __init__(self, time: float, state: Array, stacked: bool, problem: Problem) -> None:
        self.time, self.state, self.stacked, self.problem = float(time), state, stacked, problem
        self.dim, self.axes = problem.dim, problem.axes

    def __repr__(self) -> str:
        return f"Ensemble at t = {self.time:g}: {_census(self.state, self.stacked)} in dimension {self.dim}"

    @property
    def points(self) -> Array:
        """The position, and beside it any velocity, of shape (n, axes) or (replicas, n, axes)."""
        points = np.moveaxis(self.state, 0, -1)
        return points if self.stacked else points[0]

    @property
    def position(self) -> Array:
        return self.points[..., : self.dim]

    @property
    def velocity(self) -> Array:
        if len(self.axes) == self.dim:
            raise AttributeError("overdamped particles have no velocity: use position")
        return self.points[..., self.dim :]


class Particles:
    """The outputs of a simulation. Arrays are indexed by time first, and covariances are divided by the count.

    `mean`, `cov` and `expect` pool all replicas, and `steps` counts the time steps taken.
    """

    def __init__(self, problem: Problem, states: Sequence[Array], steps: int, correction: bool, stacked: bool) -> None:
        self.problem, self.model, self.start, self.times = problem, problem.model, problem.start, problem.times
        self.steps, self.correction, self.axes = steps, correction, problem.axes
        self.frames = tuple(Ensemble(t, z, stacked, problem) for t, z in zip(self.times, states, strict=True))
        self.n, self.replicas = states[0].shape[2], states[0].shape[1] if stacked else None

    def __repr__(self) -> str:
        last, count, d = self.frames[-1], len(self.frames), min(self.problem.dim, 3)
        names = [f"{moment} {axis}" for moment in ("mean", "var") for axis in self.axes[:d]]
        lines = [
            repr(self.model),
            f"{_census(last.state, last.stacked)}, {self.steps} steps"
            + (", with the finite-ensemble correction" if self.correction else ""),
            "".join(f"{name:>12}" for name in ["t", *names]),
        ]
        for i, time in enumerate(self.times):
            if i < 5 or i >= count - 5:
                lines.append("".join(f"{x:12.5g}" for x in [time, *self.mean[i, :d], *np.diag(self.cov[i])[:d]]))
            elif i == 5:
                lines.append(f"{'…':>12}")
        return "\n".join(lines)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        means, covs = zip(*(ensemble_moments(frame.state) for frame in self.frames), strict=True)
        return np.array(means), np.array(covs)

    @property
    def replica_mean(self) -> Array:
        """Of shape (times, replicas, axes)."""
        return self._moments[0]

    @property
    def replica_cov(self) -> Array:
        """Of shape (times, replicas, axes, axes)."""
        return self._moments[1]

    @cached_property
    def mean(self) -> Array:
        return self.replica_mean.mean(axis=1)

    @cached_property
    def cov(self) -> Array:
        offsets = self.replica_mean - self.mean[:, None]
        return self.replica_cov.mean(axis=1) + offsets.swapaxes(1, 2) @ offsets / offsets.shape[1]

    def at(self, t: float) -> Ensemble:
        return self.frames[time_index(self.times, t)]

    def expect(self, field: FieldLike) -> Array:
        """The mean of a formula or function at each output."""
        observable = Field(field, "the observable")
        means = []
        for frame in self.frames:
            values = observable(self.axes, list(frame.state.reshape(len(self.axes), -1)))
            if not np.isfinite(values).all():
                raise ValueError(f"{observable.name} {observable} is not finite at some particle at t = {frame.time:g}")
            means.append(values.mean())
        return np.array(means)

    def to_xarray(self) -> "Dataset":
        """The moments, and the `state` of every particle, by time."""
        from .datasets import particles_dataset

        return particles_dataset(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Store them in the new or empty folder `path`, for `load`."""
        from .storage import save_particles

        save_particles(self, path)


def _census(state: Array, stacked: bool) -> str:
    return (f"{state.shape[1]:,} replicas of " if stacked else "") + f"{state.shape[2]:,} particles"

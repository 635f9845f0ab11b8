"""States and solutions of the hydrodynamic system."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..mesh import cells
from ..mesh.cells import Cells
from ..mesh.grid import Axis, Grid
from ..mesh.table import Table
from ..models.arguments import Array
from ..models.axes import position_axes
from ..models.fields import VectorField
from ..models.laws import Normal, tensor_rule
from ..models.problem import Problem
from ..models.starts import Part
from .closed_forms import GaussianSnapshot
from .points import as_points
from .snapshot import Snapshot
from .solution import Frame, Solution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REFINEMENT = {1: 8, 2: 3, 3: 2}  # by dimension: a kinetic grid is too coarse for fifth-order reconstruction


class Flow(Snapshot):
    """A density ρ of the position, with a bulk velocity u. It starts a run of any kind.

    Its `error_estimate` is the W1 error of the worst marginal, in standard deviations.
    """

    def __repr__(self) -> str:
        return (
            f"{super().__repr__()}\n  mean u    {np.array2string(self.mean_velocity, precision=6, suppress_small=True)}"
        )

    @property
    def mean_velocity(self) -> Array:
        """∫ρu / ∫ρ."""
        return self.momentum.reshape(self.dim, -1).sum(axis=1) / (self.values.sum() or 1.0)

    @property
    def bulk_velocity(self) -> Array:
        """u at the cell centres, one array per component (just the array when d = 1), and 0 in vacuum."""
        velocity = self.momentum / np.where(self.values > 0, self.values, np.inf)
        return velocity[0] if self.dim == 1 else velocity

    def velocity_at(self, points: Any) -> Array:
        """u at `points` of shape (n, d), with that shape."""
        at, shape = as_points(points, self.axes, finite=False)
        return self._velocity(at).reshape(*shape, self.dim)

    def _velocity(self, points: Array) -> Array:
        raise NotImplementedError

    def bin_momenta(self, edges: Sequence[Array]) -> Array:
        """∫ρu over each of a histogram's bins, with the components on a first axis."""
        return np.stack([Table(self.grid, component).bin_masses(edges) for component in self.momentum])

    def fluid(self) -> "Flow":
        return self

    def parts(self, temperature: float) -> list[Part]:
        def bulk_velocity(*position: Array) -> Array:
            return np.moveaxis(self.velocity_at(np.stack(np.broadcast_arrays(*position), axis=-1)), -1, 0)

        return [Part(1.0, self.law, VectorField(bulk_velocity, "velocity"), temperature * np.eye(self.dim))]

    def plot(self) -> "Figure":
        from .fluid_figures import flow_figure

        return flow_figure(self)


class FluidSnapshot(Flow):
    """ρ and ρu at the centres of cells, which may hold shocks. `momentum` is (d, *cells), or a function for it."""

    def __init__(
        self, time: float, density: Cells, momentum: Array | Callable[[], Array],
        error_estimate: float = 0.0, problem: Problem | None = None,
    ) -> None:  # fmt: skip
        super().__init__(time, position_axes(len(density.grid.shape)), density, error_estimate, problem)
        self._momentum = momentum

    def _description(self) -> str:
        return f"{self.grid.shape_text} cells, mass {self.mass:.9g}, W1 error {self.error_estimate:.1e}"

    @property
    def momentum(self) -> Array:
        return self._momentum() if callable(self._momentum) else self._momentum

    @property
    def state(self) -> Array:
        """ρ and then the components of ρu, on a first axis."""
        return np.concatenate([self.values[None], self.momentum])

    @cached_property
    def _averages(self) -> Array:
        return cells.convert(self.state, range(self.dim), cells.TO_AVERAGES)

    def _velocity(self, points: Array) -> Array:
        state = cells.sample(self._averages, self.grid, points)
        return (state[1:] / np.where(state[0] > 0, state[0], np.inf)).T

    def bin_momenta(self, edges: Sequence[Array]) -> Array:
        return cells.bin_totals(self._averages, self.grid, edges)[1:]

    def _marginal(self, kept: Sequence[int]) -> Snapshot:
        axes = [self.axes[i] for i in kept]
        return Snapshot(self.time, axes, self.law.marginal(kept), self.error_estimate, self.problem)


class GaussianFlow(Flow, GaussianSnapshot):
    """A Gaussian density with u = velocity + slope · (x − mean)."""

    def __init__(self, time: float, law: Normal, velocity: Array, slope: Array, problem: Problem | None = None) -> None:
        super().__init__(time, position_axes(len(velocity)), law, problem=problem)
        self.velocity, self.slope = velocity, slope

    @classmethod
    def from_moments(cls, time: float, mean: Array, cov: Array, problem: Problem | None = None) -> "GaussianFlow":
        """The flow of the Gaussian law of (x, v) with these moments."""
        d = len(mean) // 2
        unit = np.sqrt(np.diag(cov)[:d]) + 1e-100
        slope = cov[d:, :d] / unit @ np.linalg.pinv(cov[:d, :d] / np.outer(unit, unit), hermitian=True) / unit
        return cls(time, Normal(mean[:d], cov[:d, :d]), mean[d:], slope, problem)

    @property
    def mean_velocity(self) -> Array:
        return self.velocity

    @property
    def momentum(self) -> Array:
        points = tensor_rule(self.grid.centres, self.grid.centres)[0]
        return self.values * self._velocity(points).T.reshape(self.dim, *self.grid.shape)

    def _velocity(self, points: Array) -> Array:
        return self.velocity + (points - self.mean) @ self.slope.T

    def _marginal(self, kept: Sequence[int]) -> Snapshot:
        return GaussianSnapshot(self.time, [self.axes[i] for i in kept], self.law.marginal(kept), problem=self.problem)


def flow_of(snapshot: Snapshot) -> Flow:
    """The density and bulk velocity of a law on phase space."""
    if isinstance(snapshot.law, Normal):
        return GaussianFlow.from_moments(snapshot.time, snapshot.mean, snapshot.cov, snapshot.problem)
    position = snapshot.marginal("position").table
    grid = Grid([Axis(low, high, REFINEMENT[snapshot.dim] * count) for low, high, count in position.grid.axes])
    density = np.maximum(position.on_mesh(grid.centres), 0)
    momentum = np.stack([Table(position.grid, m).on_mesh(grid.centres) for m in snapshot.momentum])
    # Where the density is no more than its own error, so is the momentum, and their ratio is taken to 0.
    noise = max(0.01 * snapshot.error_estimate, 1e-12) * density.max()
    momentum *= density**2 / (density**2 + noise**2)
    scale = position.mass / (density.sum() * grid.cell_volume)
    error = snapshot.error_estimate
    return FluidSnapshot(snapshot.time, Cells(grid, scale * density), scale * momentum, error, snapshot.problem)


class FluidSolution(Solution):
    """A solution of the hydrodynamic system.

    `crossing_time` is when trajectories first cross under the isokinetic closure, or None if they do not by the last
    output. From then on the fluid describes sticky particles, and no longer Langevin particles.
    """

    error_name = "W1 error"

    def __init__(
        self, problem: Problem, frames: Sequence[Frame], method: str, log_partition: Callable[[], float],
        work: int = 0, crossing_time: float | None | Callable[[], float | None] = None,
    ) -> None:  # fmt: skip
        super().__init__(problem, frames, method, log_partition, work)
        self._crossing_time = crossing_time

    @property
    def crossing_time(self) -> float | None:
        return self._crossing_time() if callable(self._crossing_time) else self._crossing_time

    def __repr__(self) -> str:
        table = super().__repr__()
        if self.crossing_time is not None:
            return (
                f"{table}\ntrajectories cross at t = {self.crossing_time:.4g}: from then on this describes sticky "
                "particles, not Langevin particles"
            )
        return table if self.model.pressure else f"{table}\nno trajectories cross up to t = {self.problem.times[-1]:g}"

    def plot(self) -> "Figure":
        from .fluid_figures import fluid_solution_figure

        return fluid_solution_figure(self)

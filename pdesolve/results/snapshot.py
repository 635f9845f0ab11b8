"""The law of the state at one time."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..mesh.grid import Grid
from ..mesh.phase import HeldTable, PhaseTable
from ..mesh.table import Table
from ..models.arguments import Array, as_count
from ..models.axes import phase_axes, position_axes, select
from ..models.fields import Field, FieldLike
from ..models.laws import Law
from ..models.problem import Problem
from ..models.starts import AT_REST, Part
from .points import as_points

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .fluid import Flow


class Snapshot:
    """A density at one time. It is a start too, and time then goes on from `time`.

    `error_estimate` is its L1 error, and `problem` what was solved to get it, if anything.
    """

    def __init__(
        self, time: float, axes: Sequence[str], law: Any, error_estimate: float = 0.0, problem: Problem | None = None
    ) -> None:
        self.time, self.axes, self.law = float(time), tuple(axes), law
        self.error_estimate, self.problem = error_estimate, problem

    def __repr__(self) -> str:
        return (
            f"Snapshot of ({', '.join(self.axes)}) at t = {self.time:g}: {self._description()}\n"
            f"  mean      {np.array2string(self.mean, precision=6, suppress_small=True)}\n"
            f"  variance  {np.array2string(np.diag(self.cov), precision=6)}"
        )

    def _description(self) -> str:
        return f"{self.grid.shape_text} cells, mass {self.mass:.9g}, L1 error {self.error_estimate:.1e}"

    @property
    def table(self) -> Table:
        return self.law

    @property
    def grid(self) -> Grid:
        return self.table.grid

    @property
    def values(self) -> Array:
        """The density at the cell centres."""
        return self.table.values

    @property
    def mass(self) -> float:
        return self.law.mass

    @property
    def mean(self) -> Array:
        return self.law.mean

    @property
    def cov(self) -> Array:
        return self.law.cov

    @property
    def dim(self) -> int:
        """The number of position axes."""
        return sum(axis[0] == "x" for axis in self.axes)

    def _require_velocity(self, name: str) -> int:
        if self.axes != phase_axes(self.dim):
            raise ValueError(f"{name} needs position and velocity, but the axes are {', '.join(self.axes)}")
        return self.dim

    @property
    def bulk_velocity(self) -> Array:
        """u = E[v | x] at the position's cell centres, one array per component (just the array when d = 1)."""
        velocity = self._bulk_velocity(self._require_velocity("bulk_velocity"))
        return velocity[0] if self.dim == 1 else velocity

    @property
    def momentum(self) -> Array:
        """ρu at the position's cell centres, with the components on a first axis."""
        velocity = self._bulk_velocity(self._require_velocity("momentum"))
        return velocity * np.maximum(self.marginal("position").law.on_mesh(self.grid.centres[: self.dim]), 0)

    @property
    def velocity_covariance(self) -> Array:
        """Cov[v | x] at the position's cell centres, of shape (d, d, *cells) (just the array when d = 1).

        The isokinetic closure takes it to be 0, and the isothermal one θI.
        """
        cov = self._velocity_covariance(self._require_velocity("velocity_covariance"))
        return cov[0, 0] if self.dim == 1 else cov

    @cached_property
    def _velocity_moments(self) -> tuple[Array, Array]:
        return (self.table if isinstance(self.table, PhaseTable) else HeldTable.of(self.table)).velocity_moments

    def _bulk_velocity(self, d: int) -> Array:
        return self._velocity_moments[0].copy()

    def _velocity_covariance(self, d: int) -> Array:
        return self._velocity_moments[1].copy()

    def gather(self) -> "Snapshot | None":
        """A density that is spread over MPI ranks, whole on the first of them and None on the others.

        Every rank must make this call. Any other snapshot returns itself.
        """
        if not isinstance(self.law, HeldTable):
            return self
        table = self.law.gathered()
        return None if table is None else Snapshot(self.time, self.axes, table, self.error_estimate, self.problem)

    def fluid(self) -> "Flow":
        """The density and the bulk velocity alone: the state of the hydrodynamic system."""
        from .fluid import flow_of

        self._require_velocity("fluid")
        return flow_of(self)

    def pdf(self, points: Any) -> Array:
        """The density at `points` of shape (n, axes), and 0 outside the box."""
        at, shape = as_points(points, self.axes, finite=False)
        return self._pdf(at).reshape(shape)

    def _pdf(self, points: Array) -> Array:
        return self.table.at_points(points)

    def marginal(self, *axes: str) -> "Snapshot":
        """The law of some axes or groups, such as "position" or "x1", "v1". The axes keep their usual order."""
        if not axes:
            raise ValueError(f"marginal needs the axes to keep, from {', '.join(self.axes)}")
        kept = select(self.axes, axes)
        return self if len(kept) == len(self.axes) else self._marginal(kept)

    def _marginal(self, kept: Sequence[int]) -> "Snapshot":
        axes = [self.axes[i] for i in kept]
        return type(self)(self.time, axes, self.law.marginal(kept), self.error_estimate, self.problem)

    def expect(self, field: FieldLike | Field) -> float:
        """The mean of a formula, or of a function of all the axes or of the position's."""
        observable = field if isinstance(field, Field) else Field(field, "the observable")
        used = observable.axes_used(self.axes) or self.axes[:1]
        value = self.marginal(*used)._average(lambda coordinates: observable(used, coordinates))
        if not np.isfinite(value):
            raise ValueError(f"{observable.name} {observable} is not finite where there is mass")
        return float(value)

    def _average(self, function: Any) -> float:
        return self.table.average(function)

    def probability(self, **intervals: tuple[float, float]) -> float:
        """The mass of a box, such as `probability(x=(0, inf), v=(-1, 1))`."""
        edges: dict[int, Array] = {}
        for name, interval in intervals.items():
            ends = np.asarray(interval, dtype=float)
            if ends.shape != (2,) or not ends[0] <= ends[1]:
                raise ValueError(f"{name} must be an interval (low, high) with low ≤ high, but is {interval!r}")
            for i in select(self.axes, [name]):
                edges[i] = np.clip(ends, *edges[i]) if i in edges else ends
        if not edges:
            return self.mass
        marginal = self.marginal(*(self.axes[i] for i in edges))
        return float(np.clip(marginal.bin_masses([edges[i] for i in sorted(edges)]).item(), 0, 1))

    def bin_masses(self, edges: Sequence[Array]) -> Array:
        """The masses of a histogram's bins, from one increasing array of edges per axis."""
        return self.table.bin_masses(edges)

    def sample(self, n: int, seed: Any = None) -> Array:
        """Independent draws, of shape (n, axes)."""
        return self.law.draw(as_count(n, "n"), np.random.default_rng(seed))

    def parts(self, temperature: float) -> list[Part]:
        d = self.dim
        law: Law = self.law
        if self.axes not in (phase_axes(d), position_axes(d)):
            raise ValueError(f"a marginal on {', '.join(self.axes)} is not a start: keep the position, or everything")
        return [Part(1.0, law, AT_REST if len(self.axes) == d else None, temperature * np.eye(d))]

    def flow_parts(self) -> list[Part]:
        return (self.fluid() if self.axes == phase_axes(self.dim) else self).parts(0.0)

    def plot(self) -> "Figure":
        from .figures import snapshot_figure

        return snapshot_figure(self)

"""Snapshots that need no phase-space grid until their `values` are asked for."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtr

from ..mesh.grid import Axis, Grid, covering_axes
from ..mesh.homes import HOST
from ..mesh.table import Table
from ..models.arguments import Array, is_singular
from ..models.axes import phase_axes, position_axes
from ..models.laws import Normal, tensor_rule
from ..models.starts import Part
from .snapshot import Snapshot


def _tabulate(law: Any, grid: Grid) -> Table:
    HOST.require(2 * grid.size, f"a table of {grid.size:.3g} cells", "take a marginal first, or use pdf")
    return Table(grid, law.on_mesh(grid.centres))


def _gaussian_axes(law: Normal, total_axes: int) -> list[Axis]:
    """Axes that resolve a Gaussian: to round-off in the plane, less finely where cells are dear."""
    tail, cells_per_deviation = {1: (1e-16, 4), 2: (1e-16, 3.5), 3: (1e-12, 2.4), 4: (1e-10, 2.1)}.get(
        total_axes, (1e-6, 1.5)
    )
    if is_singular(law.cov):
        raise ValueError("this law has no density, because its covariance is singular: use its mean and cov")
    widths = law.detail / cells_per_deviation
    return covering_axes(law.support(tail), widths)


class GaussianSnapshot(Snapshot):
    """A snapshot whose law is a `Normal`."""

    def _description(self) -> str:
        return "Gaussian"

    @property
    def mass(self) -> float:
        return 1.0

    @cached_property
    def grid(self) -> Grid:
        axes = _gaussian_axes(self.law, len(self.axes))
        return Grid(axes[: self.dim], axes[self.dim :])

    @cached_property
    def table(self) -> Table:
        return _tabulate(self.law, self.grid)

    def _bulk_velocity(self, d: int) -> Array:
        offsets = np.stack(np.meshgrid(*self.grid.centres[:d], indexing="ij"), axis=-1) - self.mean[:d]
        return np.moveaxis(self.mean[d:] + offsets @ np.linalg.solve(self.cov[:d, :d], self.cov[:d, d:]), -1, 0)

    def _velocity_covariance(self, d: int) -> Array:
        cov = self.cov[d:, d:] - self.cov[d:, :d] @ np.linalg.solve(self.cov[:d, :d], self.cov[:d, d:])
        return np.multiply.outer(cov, np.ones(self.grid.shape[:d]))

    def _pdf(self, points: Array) -> Array:
        return np.exp(self.law.log_density(list(np.clip(points.T, -1e100, 1e100))))

    def _average(self, function: Any) -> float:
        """By the trapezoidal rule in whitened coordinates, with nodes to spare for an integrand with jumps."""
        rank = self.law.factor.shape[1]
        if not rank:
            return function(list(self.mean[:, None])).item()
        count = int(2 ** (min(13 + 3 * rank, 20) / rank)) // 2 * 2
        nodes = min(10, np.sqrt(np.pi * count)) * Axis(-1, 1, count).centres
        white, weights = tensor_rule([nodes] * rank, [np.exp(-(nodes**2) / 2)] * rank)
        values = function(list(self.mean[:, None] + self.law.factor @ white.T))
        return np.where(np.isfinite(values) | (weights > 1e-9), values, 0) @ weights / weights.sum()

    def bin_masses(self, edges: Sequence[Array]) -> Array:
        if len(edges) > 1:
            return super().bin_masses(edges)
        cuts, deviation = np.asarray(edges[0]) - self.mean[0], self.law.deviation[0]
        return np.diff(ndtr(cuts / deviation) if deviation else 1.0 * (cuts > 0))


class Thermal:
    """The `Law` of a tabulated position with independent velocities N(0, θI)."""

    def __init__(self, position: Table, temperature: float) -> None:
        d = position.values.ndim
        self.position, self.temperature, self.d = position, temperature, d
        self.velocity = Normal(np.zeros(d), temperature * np.eye(d))
        self.mass = position.mass
        self.mean, self.cov = np.append(position.mean, np.zeros(d)), block_diag(position.cov, self.velocity.cov)

    def on_mesh(self, lines: Sequence[Array]) -> Array:
        position = np.maximum(self.position.on_mesh(lines[: self.d]), 0)
        return np.multiply.outer(position, self.velocity.on_mesh(lines[self.d :]))

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return np.hstack([self.position.draw(n, rng), self.velocity.draw(n, rng)])


class GibbsSnapshot(Snapshot):
    """π alone. `log_density` gives its logarithm exactly, however far out, from one array per axis."""

    def __init__(self, position: Table, log_position: Any, error_estimate: float) -> None:
        super().__init__(0.0, position_axes(position.values.ndim), position, error_estimate)
        self.log_position = log_position

    def log_density(self, coordinates: Sequence[Array]) -> Array:
        return self.log_position(*coordinates)

    def _marginal(self, kept: Sequence[int]) -> Snapshot:
        return Snapshot(self.time, [self.axes[i] for i in kept], self.law.marginal(kept), self.error_estimate)


class EquilibriumSnapshot(Snapshot):
    """π ⊗ N(0, θI). `log_density` gives its logarithm exactly, however far out, from one array per axis."""

    def __init__(self, position: Table, temperature: float, log_position: Any, error_estimate: float) -> None:
        super().__init__(0.0, phase_axes(position.values.ndim), Thermal(position, temperature), error_estimate)
        self.log_position = log_position

    def _description(self) -> str:
        return f"equilibrium at temperature {self.law.temperature:g}, L1 error {self.error_estimate:.1e}"

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.law.position.grid.axes, _gaussian_axes(self.law.velocity, len(self.axes)))

    @cached_property
    def table(self) -> Table:
        return _tabulate(self.law, self.grid)

    def log_density(self, coordinates: Sequence[Array]) -> Array:
        return self.log_position(*coordinates[: self.dim]) + self.law.velocity.log_density(coordinates[self.dim :])

    def _bulk_velocity(self, d: int) -> Array:
        return np.zeros((d, *self.law.position.grid.shape))

    def _velocity_covariance(self, d: int) -> Array:
        return np.multiply.outer(self.law.velocity.cov, np.ones(self.law.position.grid.shape))

    def _pdf(self, points: Array) -> Array:
        bounds, values = self.grid.bounds, np.zeros(len(points))
        inside = ((bounds[:, 0] <= points) & (points <= bounds[:, 1])).all(axis=1)
        values[inside] = np.nan_to_num(np.exp(self.log_density(list(points[inside].T))))
        return values

    def _marginal(self, kept: Sequence[int]) -> Snapshot:
        if list(kept) == list(range(self.dim)):
            return GibbsSnapshot(self.law.position, self.log_position, self.error_estimate)
        table = self.law.position.marginal([i for i in kept if i < self.dim])
        grid, values = self.grid.only(kept), table.values
        for axis in grid.velocity:
            values = np.multiply.outer(values, self.law.velocity.marginal([0]).on_mesh([axis.centres]))
        return Snapshot(self.time, [self.axes[i] for i in kept], Table(grid, values), self.error_estimate)

    def parts(self, temperature: float) -> list[Part]:
        return self.marginal("position").parts(self.law.temperature)

    def flow_parts(self) -> list[Part]:
        return self.parts(0.0)

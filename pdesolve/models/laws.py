"""Probability laws on R^n, in the forms that solvers and samplers ask for."""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Protocol

import numpy as np
from scipy.special import ndtri

from .arguments import ROUND_OFF, Array, correlation, is_singular
from .axes import position_axes
from .fields import Field

GAUSSIAN_REACH = 7.5  # deviations; beyond them lies a mass of 1e-13
FINE_NODES = 2**20  # of a quadrature that has to cope with jumps at unknown places


class Law(Protocol):
    @property
    def mean(self) -> Array: ...

    @property
    def cov(self) -> Array: ...

    @property
    def detail(self) -> Array:
        """Per axis, the deviation of a Gaussian that is as hard to resolve; 0 for a jump or a point."""

    def support(self, tail: float) -> Array:
        """(n, 2) bounds, with at most the mass `tail` beyond each."""

    def on_mesh(self, lines: Sequence[Array]) -> Array:
        """The density on the tensor product of `lines`."""

    def atoms(self, spacing: Array) -> tuple[Array, Array]:
        """Points and weights that integrate a function with no wavelength below `spacing`."""

    def draw(self, n: int, rng: np.random.Generator) -> Array: ...


def open_mesh(lines: Sequence[Array]) -> tuple[Array, ...]:
    """Views of `lines` that broadcast to their tensor product."""
    return tuple(line.reshape([1] * i + [-1] + [1] * (len(lines) - 1 - i)) for i, line in enumerate(lines))


def tensor_rule(nodes: Sequence[Array], weights: Sequence[Array]) -> tuple[Array, Array]:
    points = np.stack(np.meshgrid(*nodes, indexing="ij"), axis=-1).reshape(-1, len(nodes))
    return points, reduce(np.multiply.outer, weights).ravel()


def weighted_moments(points: Array, weights: Array) -> tuple[Array, Array]:
    mean = weights @ points / weights.sum()
    return mean, ((points - mean).T * weights) @ (points - mean) / weights.sum()


def conditional_deviations(cov: Array) -> Array:
    """The deviation of each coordinate of a Gaussian given the others, for one covariance or a stack of them."""
    deviation = np.sqrt(np.abs(cov.diagonal(axis1=-2, axis2=-1)))
    unit = np.where(deviation > 0, deviation, 1)
    scaled = cov / unit[..., None] / unit[..., None, :] + 0.1 * ROUND_OFF * np.eye(cov.shape[-1])
    share = 1 / np.linalg.inv(scaled).diagonal(axis1=-2, axis2=-1)
    return deviation * np.sqrt(np.where(share > ROUND_OFF, share, 0))


class Normal:
    """A Gaussian law, which may be singular."""

    def __init__(self, mean: Array, cov: Array) -> None:
        self.mean, self.cov = mean, cov
        self.deviation = np.sqrt(np.maximum(np.diag(cov), 0))

    @cached_property
    def factor(self) -> Array:
        """F of full column rank, with cov = F Fᵀ."""
        values, vectors = np.linalg.eigh(correlation(self.cov))
        return self.deviation[:, None] * vectors[:, values > ROUND_OFF] * np.sqrt(values[values > ROUND_OFF])

    @cached_property
    def detail(self) -> Array:
        return conditional_deviations(self.cov)

    def support(self, tail: float) -> Array:
        return self.mean[:, None] + self.deviation[:, None] * (ndtri(tail), -ndtri(tail))

    def marginal(self, kept: Sequence[int]) -> "Normal":
        return Normal(self.mean[list(kept)], self.cov[np.ix_(kept, kept)])

    @cached_property
    def _whitening(self) -> tuple[list[list[float]], float]:
        """The inverse of the Cholesky factor, and the logarithm of the peak density."""
        if is_singular(self.cov):
            raise ValueError("this law has no density, because its covariance is singular: use its mean and cov")
        root = np.linalg.cholesky(self.cov)
        return np.linalg.inv(root).tolist(), -np.log(np.sqrt(2 * np.pi) * root.diagonal()).sum()

    def log_density(self, coordinates: Sequence[Array]) -> Array:
        rows, peak = self._whitening
        total = np.asarray(peak)
        for i, row in enumerate(rows):
            white = np.asarray(sum(row[j] * (coordinates[j] - self.mean[j]) for j in range(i + 1)))
            white *= white
            white *= -0.5
            total = total + white
        return total

    def on_mesh(self, lines: Sequence[Array]) -> Array:
        values = self.log_density(open_mesh(lines))
        return np.exp(values, out=values)

    def atoms(self, spacing: Array) -> tuple[Array, Array]:
        """The trapezoidal rule along each principal direction."""
        if not self.factor.size:
            return self.mean[None], np.ones(1)
        steps = 1 / (np.abs(self.factor).T @ (1 / spacing) + GAUSSIAN_REACH / (2 * np.pi))
        nodes = [step * (np.arange(2 * half) - half + 0.5) for step in steps for half in [GAUSSIAN_REACH // step + 1]]
        points, weights = tensor_rule(nodes, [np.exp(-(z**2) / 2) for z in nodes])
        inside = (points**2).sum(axis=1) < (GAUSSIAN_REACH + 0.5) ** 2
        return self.mean + points[inside] @ self.factor.T, weights[inside] / weights[inside].sum()

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.mean + rng.standard_normal((n, self.factor.shape[1])) @ self.factor.T


class Box:
    """The uniform law between `bounds`, of shape (n, 2)."""

    def __init__(self, bounds: Array) -> None:
        self.bounds, self.size = bounds, bounds[:, 1] - bounds[:, 0]
        self.mean, self.cov = bounds.mean(axis=1), np.diag(self.size**2 / 12)

    @property
    def detail(self) -> Array:
        return np.zeros(len(self.size))

    def support(self, tail: float) -> Array:
        return self.bounds

    def on_mesh(self, lines: Sequence[Array]) -> Array:
        sides = [((low <= x) & (x <= high)) / (high - low) for x, (low, high) in zip(lines, self.bounds, strict=True)]
        return reduce(np.multiply.outer, sides)

    def atoms(self, spacing: Array) -> tuple[Array, Array]:
        return tensor_rule(*self.panels(np.ceil(self.size / spacing / 2), 10))

    def panels(self, counts: Array, order: int) -> tuple[list[Array], list[Array]]:
        """Per axis, the nodes and unit-sum weights of Gauss's rule on `counts` equal panels."""
        z, w = np.polynomial.legendre.leggauss(order)
        unit = [np.add.outer(np.arange(count), (z + 1) / 2).ravel() / count for count in counts]
        nodes = [low + size * u for low, size, u in zip(self.bounds[:, 0], self.size, unit, strict=True)]
        return nodes, [np.tile(w, int(count)) / (2 * count) for count in counts]

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return rng.uniform(self.bounds[:, 0], self.bounds[:, 1], (n, len(self.size)))


class Truncated:
    """The law proportional to a field inside a box, and zero outside."""

    def __init__(self, field: Field, box: Box) -> None:
        self.field, self.box, self.axes = field, box, position_axes(len(box.size))
        self.counts = np.full(len(self.axes), np.ceil(FINE_NODES ** (1 / len(self.axes)) / 4))
        self.nodes, weights = box.panels(self.counts, 4)
        self.table = self._values(open_mesh(self.nodes))
        self.masses = self.table * reduce(np.multiply.outer, weights)
        self.total = self.masses.sum() * box.size.prod()
        if not self.total > 0:
            raise ValueError(f"the density {field} is zero everywhere inside its bounds {box.bounds.tolist()}")
        self.masses /= self.masses.sum()
        self.mean, self.cov = weighted_moments(tensor_rule(self.nodes, weights)[0], self.masses.ravel())

    def _values(self, coordinates: Sequence[Array]) -> Array:
        values = self.field(self.axes, coordinates)
        if not (np.isfinite(values).all() and values.min(initial=0) >= 0):
            raise ValueError(f"the density {self.field} is negative or not finite somewhere inside its bounds")
        return values

    @cached_property
    def detail(self) -> Array:
        """From the wavenumber at which the spectrum has died out, if it does."""
        detail = np.zeros(len(self.axes))
        count = min(len(self.nodes[0]), 2**14)
        table = self.on_mesh([low + (high - low) * (np.arange(count) + 0.5) / count for low, high in self.box.bounds])
        for i, size in enumerate(self.box.size):
            spectrum = np.abs(np.fft.rfft(np.moveaxis(table, i, -1), 2 * count)).reshape(-1, count + 1).sum(axis=0)
            last = np.flatnonzero(spectrum > 1e-9 * spectrum[0])[-1] + 1
            if last < count / 2:
                detail[i] = np.sqrt(2 * np.log(1e9)) * size / (np.pi * last)
        return detail

    def support(self, tail: float) -> Array:
        bounds = self.box.bounds.copy()
        for i, nodes in enumerate(self.nodes):
            masses = np.moveaxis(self.masses, i, 0).reshape(len(nodes), -1).sum(axis=1)
            held = np.flatnonzero((np.cumsum(masses) > tail) & (np.cumsum(masses[::-1])[::-1] > tail))
            padded = np.concatenate([bounds[i, :1], nodes, bounds[i, 1:]])
            bounds[i] = padded[held[0]], padded[held[-1] + 2]
        return bounds

    def on_mesh(self, lines: Sequence[Array]) -> Array:
        clipped = [np.clip(x, low, high) for x, (low, high) in zip(lines, self.box.bounds, strict=True)]
        inside = self.box.on_mesh(lines) > 0
        return np.where(inside, self.field(self.axes, open_mesh(clipped)), 0) / self.total

    def atoms(self, spacing: Array) -> tuple[Array, Array]:
        # The panels change with the spacing, so that two grids disagree where a jump inside is poorly integrated.
        counts = np.ceil(self.box.size / spacing / 2) + self.counts // 8
        points, weights = tensor_rule(*self.box.panels(counts, 10))
        weights = weights * self._values(list(points.T))
        held = weights > 1e-17 * weights.max()
        return points[held], weights[held] / weights.sum()

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """By rejection, under the largest tabulated value on each panel and its neighbours."""
        from scipy.ndimage import maximum_filter

        dim, count = len(self.axes), int(self.counts[0])
        ceiling = 1.02 * maximum_filter(self.table.reshape([count, 4] * dim).max(axis=tuple(range(1, 2 * dim, 2))), 3)
        kept = np.empty((0, dim))
        while len(kept) < n:
            panel = rng.choice(ceiling.size, n, p=ceiling.ravel() / ceiling.sum())
            unit = (np.stack(np.unravel_index(panel, ceiling.shape), axis=1) + rng.random((n, dim))) / count
            points = self.box.bounds[:, 0] + unit * self.box.size
            kept = np.vstack([kept, points[rng.random(n) * ceiling.flat[panel] < self._values(list(points.T))]])
        return kept[:n]

"""Where a run starts: a law of the position, with Gaussian velocities about a velocity field."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from .arguments import Array, as_array, as_covariance, as_vector, is_singular
from .fields import Field, FieldLike, VectorField
from .laws import Box, Law, Normal, Truncated, weighted_moments

AT_REST = VectorField(0, "velocity")


@dataclass(frozen=True)
class Part:
    """One term of a start: x ~ law and v ~ N(velocity(x), velocity_cov). With no velocity, (x, v) ~ law."""

    weight: float
    law: Law
    velocity: VectorField | None
    velocity_cov: Array

    @property
    def dim(self) -> int:
        return len(self.velocity_cov)

    @property
    def has_density(self) -> bool:
        return not (is_singular(self.law.cov) or (self.velocity is not None and is_singular(self.velocity_cov)))

    @property
    def position(self) -> Law:
        """The law of x."""
        law: Any = self.law
        return law.marginal(range(self.dim)) if self.velocity is None else law

    def moments(self) -> tuple[Array, Array]:
        """The mean and covariance of (x, v)."""
        if self.velocity is None:
            return self.law.mean, self.law.cov
        d = self.dim
        scatter = np.zeros((2 * d, 2 * d))
        scatter[d:, d:] = self.velocity_cov
        if (constant := self.velocity.constant(d)) is not None:
            scatter[:d, :d] = self.law.cov
            return np.concatenate([self.law.mean, constant]), scatter
        if self.dim <= 3:
            points, weights = self.law.atoms(np.sqrt(np.diag(self.law.cov)) * self.dim**2 / 10 + 1e-300)
        else:  # beyond quadrature, and beyond the PDE: these moments only set scales for particles
            points, weights = self.law.draw(10_000, np.random.default_rng(0)), np.ones(10_000)
        mean, cov = weighted_moments(np.hstack([points, self.bulk_velocity(points)]), weights)
        return mean, cov + scatter

    def bulk_velocity(self, points: Array) -> Array:
        values = (self.velocity or AT_REST)(*points.T).T
        if not np.isfinite(values).all():
            raise ValueError(f"velocity {self.velocity} is not finite everywhere that the start has mass")
        return values

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        points = self.law.draw(n, rng)
        if self.velocity is None or n == 0:
            return np.resize(points, (n, 2 * self.dim))
        scatter = Normal(np.zeros(self.dim), self.velocity_cov).draw(n, rng)
        return np.hstack([points, self.bulk_velocity(points) + scatter])


@runtime_checkable
class Start(Protocol):
    @property
    def dim(self) -> int: ...

    @property
    def time(self) -> float: ...

    def parts(self, temperature: float) -> list[Part]:
        """The terms of the law, whose weights sum to 1. Velocities that were left open take `temperature`."""


def phase_moments(parts: Sequence[Part]) -> tuple[Array, Array]:
    means, covs = zip(*(part.moments() for part in parts), strict=True)
    if len(parts) == 1:
        return means[0], covs[0]
    weights = np.array([part.weight for part in parts])
    mean, between = weighted_moments(np.array(means), weights)
    return mean, between + np.tensordot(weights, covs, 1)


def draw(parts: Sequence[Part], n: int, rng: np.random.Generator) -> Array:
    """`n` independent states (x, v), in random order."""
    if len(parts) == 1:
        return parts[0].draw(n, rng)
    counts = rng.multinomial(n, [part.weight for part in parts])
    return rng.permutation(np.vstack([part.draw(count, rng) for part, count in zip(parts, counts, strict=True)]))


class _PositionStart:
    time = 0.0

    def __init__(self, law: Law, summary: str, velocity: Any, velocity_cov: Any) -> None:
        self.law, self._summary, self.dim = law, summary, len(law.mean)
        self.velocity = VectorField(velocity, "velocity")
        self.velocity(*np.repeat(law.mean[:, None], self.dim + 1, axis=1))  # a wrong shape is refused here
        self.velocity_cov = None if velocity_cov is None else as_covariance(velocity_cov, "velocity_cov", self.dim)

    def parts(self, temperature: float) -> list[Part]:
        cov = temperature * np.eye(self.dim) if self.velocity_cov is None else self.velocity_cov
        return [Part(1.0, self.law, self.velocity, cov)]

    def __repr__(self) -> str:
        cov = "temperature" if self.velocity_cov is None else self.velocity_cov.squeeze().tolist()
        return f"{type(self).__name__}({self._summary}, velocity={self.velocity}, velocity_cov={cov})"


class Gaussian(_PositionStart):
    """x ~ N(mean, cov), where `cov` is a variance, a diagonal or a matrix, and 0 is a point.

    `velocity` is a vector or a vector field. `velocity_cov=None` is the model's temperature, and 0 is cold.
    """

    def __init__(self, mean: Any, cov: Any, *, velocity: Any = 0, velocity_cov: Any = None) -> None:
        centre, spread = as_array(mean, "mean"), as_array(cov, "cov")
        self.mean = as_vector(centre, "mean", len(spread) if spread.ndim and not centre.ndim else None)
        self.cov = as_covariance(spread, "cov", len(self.mean))
        summary = f"mean={self.mean.squeeze().tolist()}, cov={self.cov.squeeze().tolist()}"
        super().__init__(Normal(self.mean, self.cov), summary, velocity, velocity_cov)


class Uniform(_PositionStart):
    """x uniform on the box from `low` to `high`, with velocities as for `Gaussian`."""

    def __init__(self, low: Any, high: Any, *, velocity: Any = 0, velocity_cov: Any = None) -> None:
        dim = max(len(as_vector(low, "low")), len(as_vector(high, "high")))
        box = _box(np.column_stack([as_vector(low, "low", dim), as_vector(high, "high", dim)]))
        super().__init__(box, f"bounds={box.bounds.tolist()}", velocity, velocity_cov)


class Density(_PositionStart):
    """x with a density proportional to `field` inside `bounds`, one (low, high) per position axis."""

    def __init__(self, field: FieldLike, bounds: Any, *, velocity: Any = 0, velocity_cov: Any = None) -> None:
        limits = np.atleast_2d(as_array(bounds, "bounds"))
        if limits.ndim != 2 or limits.shape[1] != 2 or len(limits) > 3:
            raise ValueError(f"bounds must be one (low, high) for each of 1 to 3 position axes, but is {bounds!r}")
        law = Truncated(Field(field, "density"), _box(limits))
        super().__init__(law, f"{law.field}, bounds={limits.tolist()}", velocity, velocity_cov)


class Mixture:
    """A weighted sum of starts. The weights are normalised, and equal if left out."""

    def __init__(self, starts: Sequence[Start], weights: Any = None) -> None:
        if not isinstance(starts, Sequence) or not starts or not all(isinstance(start, Start) for start in starts):
            raise TypeError(f"starts must be a list of starts, such as [Gaussian(-1, 0.1), …], but is {starts!r}")
        self.starts, self.dim, self.time = tuple(starts), starts[0].dim, starts[0].time
        if any((start.dim, start.time) != (self.dim, self.time) for start in starts):
            found = [(start.dim, start.time) for start in starts]
            raise ValueError(f"the starts of a mixture must share their dimension and time, but these are {found}")
        shares = np.ones(len(starts)) if weights is None else as_vector(weights, "weights")
        if len(shares) != len(starts) or shares.min() < 0 or shares.sum() == 0:
            raise ValueError(f"weights must be {len(starts)} numbers, none negative and not all 0, but are {weights!r}")
        self.weights = shares / shares.sum()

    def parts(self, temperature: float) -> list[Part]:
        terms = [(weight, start) for weight, start in zip(self.weights, self.starts, strict=True) if weight > 0]
        return [replace(part, weight=w * part.weight) for w, start in terms for part in start.parts(temperature)]

    def __repr__(self) -> str:
        return f"Mixture({' + '.join(f'{w:.3g} × {s!r}' for w, s in zip(self.weights, self.starts, strict=True))})"


def _box(bounds: Array) -> Box:
    if (bounds[:, 0] >= bounds[:, 1]).any():
        raise ValueError(f"low must be below high on every axis, but the bounds are {bounds.tolist()}")
    return Box(bounds)

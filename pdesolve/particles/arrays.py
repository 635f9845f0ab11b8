"""An array of particles as a start."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from ..models.arguments import Array, as_array
from ..models.dynamics import Dynamics
from ..models.laws import weighted_moments
from ..models.starts import AT_REST, Part
from ..results.particles import Ensemble
from .blocks import aligned_rows


class GivenParticles:
    """A `Start` made of `points` of shape (replicas, n, d or 2d). Its law is that of one of them, picked at random."""

    def __init__(self, source: Any, model: Dynamics) -> None:
        if isinstance(source, Ensemble):
            self.time, self.dim, points = source.time, source.dim, source.points
        else:
            points = as_array(source, "start")
            points = points[:, None] if points.ndim == 1 else points
            self.time, self.dim = 0.0, points.shape[-1] if model.equation == "overdamped" else model.least_dim
            if points.ndim not in (2, 3) or points.shape[-1] not in (self.dim, 2 * self.dim):
                raise ValueError(
                    f"start has shape {np.shape(source)}, but the model has dimension {self.dim}: give positions "
                    f"(n, {self.dim}) or states (n, {2 * self.dim}), with or without a first axis of replicas. "
                    "Potential(field, dim=…) sets another dimension"
                )
        self.replicas = len(points) if points.ndim == 3 else None
        self.points = points.reshape(-1, *points.shape[-2:])
        self.pooled = self.points.reshape(-1, points.shape[-1])
        self.mean, self.cov = weighted_moments(self.pooled, np.ones(len(self.pooled)))

    def __repr__(self) -> str:
        return f"{len(self.pooled)} given particles"

    def parts(self, temperature: float) -> list[Part]:
        law: Any = self
        velocity = AT_REST if self.points.shape[-1] == self.dim else None
        return [Part(1.0, law, velocity, temperature * np.eye(self.dim))]

    def marginal(self, kept: Sequence[int]) -> "GivenParticles":
        marginal, columns = copy(self), list(kept)
        marginal.points, marginal.mean = self.points[..., columns], self.mean[columns]
        marginal.pooled, marginal.cov = marginal.points.reshape(-1, len(columns)), self.cov[np.ix_(columns, columns)]
        return marginal

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.pooled[rng.integers(len(self.pooled), size=n)]

    def state(self, axes: int, replicas: int, temperature: float, rng: np.random.Generator) -> Array:
        """The particles themselves, as (axes, replicas, n). Missing velocities are Maxwellian."""
        n, columns = self.points.shape[1], min(self.points.shape[2], axes)
        state = aligned_rows(axes, replicas * n).reshape(axes, replicas, n)
        state[:columns] = np.moveaxis(self.points, -1, 0)[:columns]
        state[columns:] = np.sqrt(temperature) * rng.standard_normal(state[columns:].shape)
        return state

"""A model, a start and output times, checked against each other before any work."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .arguments import Array, as_times
from .dynamics import Dynamics
from .starts import Part, Start, phase_moments

PROBES, _SEED = 64, np.random.SeedSequence(0)  # of the potential, where the start has mass


@dataclass(frozen=True, eq=False)
class Problem:
    model: Any  # a Dynamics, of the kind that the solver or sampler at hand serves
    start: Start
    times: Array
    parts: list[Part]
    mean: Array  # of (x, v) at the start
    cov: Array

    @property
    def dim(self) -> int:
        return self.start.dim

    @property
    def axes(self) -> tuple[str, ...]:
        return self.model.axes(self.dim)


def check_model(model: Any) -> None:
    if not isinstance(model, Dynamics):
        raise TypeError(f"model must be a model, such as Langevin('x^2/2'), but is {model!r}")


def probes(parts: list[Part]) -> Array:
    """Some positions of the start, the same each time. A law on phase space is not read beyond its marginal."""
    rng, laws = np.random.default_rng(_SEED), [part.position for part in parts]
    if len(parts) == 1:
        return laws[0].draw(PROBES, rng)
    counts = rng.multinomial(PROBES, [part.weight for part in parts])
    return np.vstack([law.draw(count, rng) for law, count in zip(laws, counts, strict=True) if count])


def pose(model: Dynamics, start: Start, times: Any) -> Problem:
    check_model(model)
    if not isinstance(start, Start):
        raise TypeError(f"start must be a Gaussian, Uniform, Density, Mixture or snapshot, not {type(start).__name__}")
    outputs, d = as_times(times, start.time), start.dim
    model.check_dim(d)
    parts = model.start_parts(start)
    mean, cov = phase_moments(parts)
    model.check_can_move(mean[:d], cov[:d, :d])
    spread = np.sqrt(cov.diagonal()[:d])
    model.potential.check(probes(parts), np.where(spread > 0, spread, 1.0))
    return Problem(model, start, outputs, parts, mean, cov)

"""Overdamped Langevin particles, advanced by a Strang splitting of weak order 2.

A step is half of the noise, then the drift, then the other half of the noise, and the noises of consecutive steps
merge. The drift takes Williamson's Runge–Kutta method of order 3, since one of order 2 would cause most of the bias. An
ensemble's L is found again for each stage.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..models.arguments import Array
from ..models.dynamics import Overdamped
from .blocks import aligned_rows
from .motion import Motion, relative_change
from .overdamped_kernels import DRIFT, MEASURE, SHAKE, covariance_maps, sweep, threaded_sweep

STAGES = ((0, 1 / 3), (-5 / 9, 15 / 16), (-153 / 128, 8 / 15))
LONGEST_PLAN = 192  # lines that independent particles run in one pass, between chances to interrupt

Line = tuple[int, float, float, float]


class OverdampedParticles(Motion):
    kernels = sweep, threaded_sweep
    power, least_constant = 1.0, 0.35
    outlier_share = 0.3  # with no inertia, a step that is long for one particle high up a wall throws it out

    def __init__(self, model: Overdamped, state: Array, key: np.uint64, correction: bool = False) -> None:
        super().__init__(model, state, key, len(state))
        d, n, is_covariance = self.dim, self.state.shape[2], model.preconditioner.is_covariance
        pull = model.temperature * (d + 1) / n if correction and is_covariance else 0.0
        self.constants = np.array([model.temperature, pull, is_covariance])
        self.stride, self.maps = aligned_rows(*self.flat.shape), np.zeros((len(self.mean), 2 * d + 1, d))
        self.stride.fill(0)
        if self.interacting:
            self._sweep([(MEASURE, 0, 0, 0)])
            self._combine()
        self._aim(self.cov)

    def advance(self, span: float, steps: int, draws: int | None = None) -> None:
        lines = self._lines(span / steps, steps, draws)
        self.steps += steps
        if not (self.interacting or self.gradient.size):
            while plan := list(islice(lines, LONGEST_PLAN)):
                self._sweep(plan)
            return
        for line in lines:
            kind, dt = line[:2]
            if kind == SHAKE and self.model.preconditioner.function:  # L is taken halfway through the noise
                self._aim(self.cov + self.model.temperature * dt * self.maps[:, : self.dim])
            elif kind == DRIFT and self.gradient.size:
                self._evaluate_gradient(self.flat)
            self._sweep([line, (MEASURE, 0, 0, 0)] if self.interacting else [line])
            if self.interacting:
                self._combine()
                self._aim(self.cov)

    def flight(self, probes: Array, jitter: Array, horizon: float) -> tuple[Array, float]:
        return np.sqrt(2 * self.model.temperature * horizon) * jitter, horizon

    def reshaping(self, horizon: float) -> float:
        preconditioner, heat = self.model.preconditioner, self.model.temperature * horizon
        if preconditioner.is_covariance:
            return self.model.temperature
        L, mean, cov = self.preconditioners[0], self.mean[0], self.cov[0]
        drift = self.maps[0, : self.dim] @ self.model.potential.gradient(*mean[:, None], scale=self.length)[:, 0]
        later = preconditioner(mean - horizon * np.nan_to_num(drift), cov + 2 * heat * L @ L.T)
        return relative_change(L, later) / horizon

    def _lines(self, dt: float, steps: int, draws: int | None) -> Iterator[Line]:
        for step in range(steps + 1):
            halves = 2 if 0 < step < steps else 1
            count = halves * draws if draws else 1
            yield SHAKE, halves * dt / 2, self.draws, count
            self.draws += count
            if step < steps:
                yield from ((DRIFT, dt, a, b) for a, b in STAGES)

    def _sweep(self, plan: list[Line]) -> None:
        arguments = np.array(plan, float), self.maps, self.constants, self.key, *self.tape
        self.sweep(self.flat, self.stride, *arguments, self.gradient, self.sums)

    def _aim(self, covs: Array) -> None:
        preconditioner, d = self.model.preconditioner, self.dim
        if preconditioner.is_covariance:
            covariance_maps(self.mean, covs, self.maps)
            return
        for maps, mean, cov in zip(self.maps, self.mean, covs, strict=True):
            maps[d : 2 * d] = L = preconditioner(mean, cov)
            maps[:d] = L @ L.T

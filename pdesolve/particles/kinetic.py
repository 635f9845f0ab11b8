"""Underdamped Langevin particles, advanced by the ABOBA splitting (Leimkuhler and Matthews).

A step is half a drift, then half a kick, the exact Ornstein–Uhlenbeck flow and half a kick, then half a drift.
Drifts of consecutive steps merge, so a step is one pass over the particles, which also gathers the next moments.
"""

import math

import numpy as np

from ..models.arguments import Array
from ..models.dynamics import Langevin
from .flights import covariance_maps
from .kinetic_kernels import DRIFT, KICK, MEASURE, sweep, threaded_sweep
from .motion import Diverged, Motion, relative_change


class KineticParticles(Motion):
    kernels = sweep, threaded_sweep
    power, least_constant = 0.5, 0.2

    def __init__(self, model: Langevin, state: Array, key: np.uint64, correction: bool = False) -> None:
        super().__init__(model, state, key, len(state) // 2)
        self.damping, self.memory = model.friction / 2, 2 / model.friction if model.friction else math.inf
        self.correction = model.temperature / self.state.shape[2] if correction else 0.0
        self.maps, self.weights = np.zeros((len(self.mean), 3 * self.dim + 1, self.dim)), np.zeros(2)
        self._sweep(MEASURE if self.interacting else 0)
        self._aim(0.0)

    def advance(self, span: float, steps: int, draws: int | None = None) -> None:
        dt, draws = span / steps, draws or 1
        decay, _, _ = self.model.relaxation(dt)
        part, _, scatter = self.model.relaxation(dt / draws)
        self.weights = np.array([decay, (1 + decay) * dt / 2, *(scatter * part ** np.arange(draws)[::-1])])
        measure = MEASURE if self.interacting else 0
        for step in range(steps):
            if self.interacting or step < 2:
                self._aim(dt if step else dt / 2)
            if self.gradient.size:
                self._sweep(DRIFT)
                self._evaluate_gradient(self.flat)
                self._sweep(KICK | measure)
            else:
                self._sweep(DRIFT | KICK | measure)
            self.steps, self.draws = self.steps + 1, self.draws + draws
        self._aim(dt / 2)
        self._sweep(DRIFT | measure)

    def flight(self, probes: Array, jitter: Array, horizon: float) -> tuple[Array, float]:
        _, impulse, scatter = self.model.relaxation(horizon)
        return horizon * (probes[self.dim :] + scatter * jitter), horizon * impulse / 2

    def reshaping(self, horizon: float) -> float:
        d, preconditioner = self.dim, self.model.preconditioner
        r = np.argmax(np.trace(self.cov[:, d:, d:], axis1=1, axis2=2))
        mean, cov = self.mean[r], self.cov[r].copy()
        cov[d:, d:] += self.model.relaxation(horizon)[2] ** 2 * np.eye(d)
        if preconditioner.is_covariance:  # a flight stretches the ensemble at the rate |v|, and a long one overflows
            horizon = min(horizon, 1 / math.sqrt(np.trace(cov[d:, d:]) + 1e-300))
        change = relative_change(self.preconditioners[r], preconditioner.drift(mean, cov, horizon)[1])
        # A change that is not yet linear in time is an acceleration, whose rate is its root.
        return max(change, math.sqrt(change)) / horizon

    def _sweep(self, parts: int) -> None:
        noise = self.weights, self.key, self.draws
        self.sweep(self.flat, parts, self.maps, *noise, *self.tape, self.gradient, self.sums)
        if parts & MEASURE:
            self._combine()

    def _aim(self, dt: float) -> None:
        """Set each ensemble's matrices for a drift over `dt`, and for the kick that follows it."""
        preconditioner, d = self.model.preconditioner, self.dim
        if not preconditioner.is_covariance:
            for maps, mean, cov in zip(self.maps, self.mean, self.cov, strict=True):
                maps[:d], maps[d : 2 * d] = preconditioner.drift(mean, cov, dt)
            return
        try:
            covariance_maps(self.mean, self.cov, dt, self.correction, self.maps)
        except np.linalg.LinAlgError:
            raise Diverged from None

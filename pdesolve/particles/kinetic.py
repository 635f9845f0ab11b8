"""Underdamped Langevin particles, advanced by the ABOBA splitting (Leimkuhler and Matthews).

A step is half a drift, then half a kick, the exact Ornstein–Uhlenbeck flow and half a kick, then half a drift.
Drifts of consecutive steps merge, so a step is one pass over the particles, which also gathers the next moments.
"""

import numpy as np

from ..errors import InfeasibleError
from ..models.arguments import Array
from ..models.dynamics import Langevin
from . import kernels
from .kernels import BLOCK, DRIFT, KICK, MEASURE
from .tape import empty_tape, gradient_tape

CHUNK = 2**15  # points in one call of a NumPy gradient: the call's overhead, against temporaries that leave the cache


class Diverged(ArithmeticError):
    """The state is no longer finite."""


class KineticParticles:
    """Ensembles in motion. `state` has the shape (2d, replicas, n), and is advanced in place.

    `length` is the distance on each axis over which a numerical gradient takes the potential to be smooth.
    """

    def __init__(self, model: Langevin, state: Array, key: np.uint64, correction: bool = False) -> None:
        self.model, self.key, self.steps, self.dim = model, key, 0, len(state) // 2
        self.interacting = model.preconditioner.interacting
        # Independent particles need no ensembles, and long rows are faster.
        self.state = state if self.interacting else state.reshape(len(state), 1, -1)
        axes, ensembles, n = self.state.shape
        self.correction = model.temperature / n if correction else 0.0
        tape = gradient_tape(model.potential, self.dim)
        self.tape = tape or empty_tape(self.dim)
        self.gradient = np.empty((self.dim, ensembles, 0 if tape else n))
        self.sums = np.empty((ensembles, -(-n // BLOCK), axes + 1, axes))
        self.mean, self.cov = np.empty((ensembles, axes)), np.empty((ensembles, axes, axes))
        self.maps, self.weights = np.zeros((ensembles, 3 * self.dim + 1, self.dim)), np.zeros(2)
        self.length = np.ones(self.dim)
        self._sweep(MEASURE if self.interacting else 0)
        self._aim(0.0)

    @property
    def preconditioners(self) -> Array:
        """L of each ensemble."""
        return self.maps[:, self.dim : 2 * self.dim]

    def advance(self, span: float, steps: int, draws: int = 1) -> None:
        """Take `steps` equal steps over `span`. Each takes the noise of `draws` shorter ones, to follow their path."""
        dt = span / steps
        decay, _, _ = self.model.relaxation(dt)
        part, _, scatter = self.model.relaxation(dt / draws)
        self.weights = np.array([decay, (1 + decay) * dt / 2, *(scatter * part ** np.arange(draws)[::-1])])
        measure = MEASURE if self.interacting else 0
        for step in range(steps):
            if self.interacting or step < 2:
                self._aim(dt if step else dt / 2)
            if self.gradient.size:
                self._sweep(DRIFT)
                self._evaluate_gradient()
                self._sweep(KICK | measure)
            else:
                self._sweep(DRIFT | KICK | measure)
            self.steps += draws
        self._aim(dt / 2)
        self._sweep(DRIFT | measure)

    def _sweep(self, parts: int) -> None:
        kernels.sweep(
            self.state, parts, self.maps, self.weights, self.key, self.steps, *self.tape, self.gradient, self.sums
        )
        if parts & MEASURE and not kernels.combine(self.sums, self.state.shape[2], self.mean, self.cov):
            raise Diverged

    def _aim(self, dt: float) -> None:
        """Set each ensemble's matrices for a drift over `dt`, and for the kick that follows it."""
        preconditioner, d = self.model.preconditioner, self.dim
        if not preconditioner.is_covariance:
            for maps, mean, cov in zip(self.maps, self.mean, self.cov, strict=True):
                maps[:d], maps[d : 2 * d] = preconditioner.drift(mean, cov, dt)
            return
        try:
            kernels.covariance_maps(self.mean, self.cov, dt, self.correction, self.maps)
        except np.linalg.LinAlgError:
            raise Diverged from None

    def _evaluate_gradient(self) -> None:
        position, gradient = self.state[: self.dim].reshape(self.dim, -1), self.gradient.reshape(self.dim, -1)
        for at in range(0, position.shape[1], CHUNK):
            chunk = slice(at, at + CHUNK)
            gradient[:, chunk] = self.model.potential.gradient(*position[:, chunk], scale=self.length)

    def check(self) -> None:
        """Refuse a state that is not finite, or that has left the potential's domain."""
        flat = self.state.reshape(2 * self.dim, -1)
        for at in range(0, flat.shape[1], CHUNK):
            check_points(self.model, flat[:, at : at + CHUNK])


def check_points(model: Langevin, state: Array) -> None:
    if not max(state.max(), -state.min()) < np.sqrt(kernels.RUNAWAY):
        raise Diverged
    position = state[: len(state) // 2]
    finite = np.isfinite(model.potential(*position))
    if not finite.all():
        raise InfeasibleError(model.potential.not_finite(position[:, np.argmin(finite)]))

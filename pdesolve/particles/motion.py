"""What ensembles in motion have in common, whatever their dynamics."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
from numba import get_num_threads

from ..errors import InfeasibleError
from ..models.arguments import Array
from ..models.dynamics import Dynamics
from .blocks import BLOCK, RUNAWAY, combine, count_tasks
from .tape import empty_tape, gradient_tape

DIFFERENCE_STEP = 1e-4  # of `length`: truncation against round-off
CHUNK = 2**14  # points in one call of a NumPy gradient: the call's overhead, against temporaries that leave the cache


class Diverged(ArithmeticError):
    """The state is no longer finite."""


class Motion:
    """`state` has the shape (axes, replicas, n), and is advanced in place. `maps` holds each ensemble's matrices.

    `length` is the distance on each axis over which a numerical gradient takes the potential to be smooth.
    """

    maps: Array
    kernels: ClassVar[tuple[Any, Any]]  # the pass over some tasks, and that over all of them on several threads
    power: ClassVar[float]  # of a stiffness, which gives the rate of the motion
    least_constant: ClassVar[float]  # bias over (rate × step)², in a harmonic well
    outlier_share: ClassVar[float] = 0.0  # of the stiffness under the outermost particles, which steps resolve too
    damping = 0.0  # a rate that steps resolve, whatever the force
    memory = 0.0  # the time over which errors of phase add up

    def __init__(self, model: Any, state: Array, key: np.uint64, dim: int) -> None:
        self.model, self.key, self.dim, self.steps, self.draws = model, key, dim, 0, 0
        self.interacting = model.preconditioner.interacting
        # Independent particles need no ensembles, and long rows are faster.
        self.state = state if self.interacting else state.reshape(len(state), 1, -1)
        axes, ensembles, n = self.state.shape
        self.flat = state.reshape(axes, -1)
        tape = gradient_tape(model.potential, dim)
        self.tape = tape or empty_tape(dim)
        self.gradient = np.empty((dim, 0 if tape else ensembles * n))
        self.sums = np.empty((ensembles, -(-n // BLOCK), axes + 1, axes))
        self.mean, self.cov = np.empty((ensembles, axes)), np.empty((ensembles, axes, axes))
        self.length, tasks = np.ones(dim), count_tasks(ensembles, n)
        # One thread enters no parallel region, which a forked process could not.
        threads = min(get_num_threads(), tasks)
        self.sweep = partial(self.kernels[1], threads, tasks) if threads > 1 else partial(self.kernels[0], 0, tasks)

    @property
    def preconditioners(self) -> Array:
        """L of each ensemble."""
        return self.maps[:, self.dim : 2 * self.dim]

    def advance(self, span: float, steps: int, draws: int | None = None) -> None:
        """Take `steps` equal steps over `span`. Runs with the same `steps` × `draws` follow the same path of noise."""
        raise NotImplementedError

    def flight(self, probes: Array, jitter: Array, horizon: float) -> tuple[Array, float]:
        """(w, k) such that particles move by about L (w − k Lᵀ∇U) in the time `horizon`, with the noise `jitter`."""
        raise NotImplementedError

    def reshaping(self, horizon: float) -> float:
        """The rate at which an ensemble's L changes over the time `horizon`, apart from what the force does."""
        raise NotImplementedError

    def check(self) -> None:
        """Refuse a state that is not finite, or that has left the potential's domain."""
        for at in range(0, self.flat.shape[1], CHUNK):
            check_points(self.model, self.flat[:, at : at + CHUNK], self.dim)

    def _combine(self) -> None:
        if not combine(self.sums, self.state.shape[2], self.mean, self.cov):
            raise Diverged

    def _evaluate_gradient(self, position: Array) -> None:
        """By NumPy. Plain central differences are far more accurate than a step is, so they do for a bare function."""
        potential = self.model.potential
        is_bare = potential.field.expression is None and potential.given_gradient is None
        for at in range(0, position.shape[1], CHUNK):
            x, gradient = position[: self.dim, at : at + CHUNK], self.gradient[:, at : at + CHUNK]
            if not is_bare:
                gradient[:] = potential.gradient(*x)
                continue
            for i, h in enumerate(DIFFERENCE_STEP * self.length):
                above, below = (potential(*x[:i], x[i] + step, *x[i + 1 :]) for step in (h, -h))
                with np.errstate(all="ignore"):
                    np.subtract(above, below, out=gradient[i])
                    gradient[i] *= 0.5 / h


def check_points(model: Dynamics, state: Array, dim: int) -> None:
    if not max(state.max(), -state.min()) < np.sqrt(RUNAWAY):
        raise Diverged
    finite = np.isfinite(model.potential(*state[:dim]))
    if not finite.all():
        raise InfeasibleError(model.potential.not_finite(state[:dim, np.argmin(finite)]))


def relative_change(L: Array, later: Array) -> float:
    return float(np.linalg.svd(np.linalg.lstsq(L, later - L)[0], compute_uv=False)[0])

"""The error that a run may make, and the error that it has made."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...models.arguments import Array
from ...models.problem import Problem
from .gauges import FADING, Reading, travel_errors

# Parts of the tolerance. The first three are spread over the run, and the others are spent once.
TIME_SHARE, BARRIER_SHARE, LEAK_SHARE, STANDING_SHARE, SETTLED_SHARE = 0.3, 0.4, 0.15, 0.6, 0.4
INTERACTING_LEAKS = 0.1  # of the leaks' part: far out, a little mass weighs on the covariance, and so on L
LEAST_SHARE = 4e-3  # of a spread part, for one step; a run of more steps leans on old errors fading, and is checked


@dataclass
class Ledger:
    """L1 errors by cause, and by axis where they have one."""

    barriers: Array
    drift: Array  # which noise wipes out
    standing: Array  # of the present state alone
    leaks: Array  # (axes, 2)
    time: float = 0.0
    skipped: float = 0.0  # the distance from equilibrium at which the run went straight to it, and changes of shear

    @classmethod
    def empty(cls, dim: int) -> "Ledger":
        return cls(np.zeros(dim), np.zeros(dim), np.zeros(dim), np.zeros((dim, 2)))

    @property
    def space(self) -> Array:
        return self.barriers + self.drift + self.standing

    @property
    def total(self) -> float:
        return float(self.time + self.space.sum() + self.leaks.sum() + self.skipped)


class Verdict(NamedTuple):
    """What one step says of its grid."""

    barriers: Array
    drift: Array
    fading: Array  # the exponent by which older drift errors fall
    leaks: Array
    excess: Array  # by axis, the spatial error over that allowed
    pressed: NDArray[np.bool_]  # by face, whether it leaks too much

    @property
    def fails(self) -> bool:
        return bool(self.excess.max() > 1 or self.pressed.any())


class Allowance:
    def __init__(self, problem: Problem, tol: float, time_scale: float) -> None:
        self.origin, self.duration = problem.start.time, problem.times[-1] - problem.start.time
        self.tol, self.time_scale, d = tol, time_scale, problem.dim
        self.standing, self.barriers = STANDING_SHARE * tol / d, BARRIER_SHARE * tol / d  # for an axis
        self.leak = LEAK_SHARE * tol / (2 * d) * (INTERACTING_LEAKS if problem.model.preconditioner.interacting else 1)

    def share(self, now: float, dt: float) -> float:
        """A step's part of the run: half by its length, and half by its length on a logarithmic clock."""
        logarithmic = math.log1p(dt / (now - self.origin + self.time_scale))
        return max((dt / self.duration + logarithmic / math.log1p(self.duration / self.time_scale)) / 2, LEAST_SHARE)

    def in_time(self, now: float, dt: float) -> float:
        return TIME_SHARE * self.tol * self.share(now, dt)

    def judge(self, before: Reading, after: Reading, now: float, dt: float, diffusion: Array) -> Verdict:
        """`diffusion` is θM/h² by axis. Drift errors are held to the level that they would reach, kept up."""
        share, fading, leaks = self.share(now, dt), FADING * diffusion * dt, dt * after.pressure
        drift, barriers = travel_errors(before, after, diffusion * (now + dt - self.origin), share)
        level = after.standing + drift / (fading + share)
        excess = np.maximum(level / self.standing, barriers / (self.barriers * share))
        return Verdict(barriers, drift, fading, leaks, excess, leaks > self.leak * share)

"""Order 4 in time for y' = f(t, y): an explicit step where it is stable, and an implicit one of any length.

The explicit method is Ketcheson's SSP-RK(10,4), whose stability region holds both diffusion and upwind drift. The
implicit one is Hairer and Wanner's L-stable SDIRK4. Each also returns its distance from an embedded step of order 3.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg.blas import daxpy
from scipy.linalg.lapack import dgbtrf, dgbtrs
from scipy.sparse.linalg import splu

from ..models.arguments import Array
from .multigrid import Solve, cycle

Rate = Callable[[float, Array], Array]  # on flat arrays; it returns a new one

# How far the explicit stability region reaches along the real axis, and around the spectrum of upwind drift.
REAL_REACH, DRIFT_REACH = 13.3, 4.8
EXPLICIT_TIMES = [sixths / 6 for sixths in (0, 1, 2, 3, 4, 2, 3, 4, 5, 6)]
EXPLICIT_ERROR = [0.1 - weight for weight in (0.2, 0, 0, 0.3, 0, 0, 0.2, 0, 0.3, 0)]

GAMMA = 1 / 4
IMPLICIT = np.array(
    [
        [0, 0, 0, 0],
        [1 / 2, 0, 0, 0],
        [17 / 50, -1 / 25, 0, 0],
        [371 / 1360, -137 / 2720, 15 / 544, 0],
        [25 / 24, -49 / 48, 125 / 16, -85 / 12],
    ]
)
IMPLICIT_TIMES = IMPLICIT.sum(axis=1) + GAMMA
IMPLICIT_ERROR = np.append(IMPLICIT[-1], GAMMA) - [59 / 48, -17 / 96, 225 / 32, -85 / 12, 0]
MOST_ITERATIONS, HISTORY = 120, 30  # of a stage; a longer history converges sooner and takes more memory
LEAST_NEWS = 0.01  # the part of an iteration's change that must be new to the history


class NotConverged(ArithmeticError):
    """An implicit stage was not solved. A shorter step may be."""


def stable_step(decay: float, frequency: float) -> float:
    """The longest explicit step for an operator with these `rates`."""
    return 1 / max(math.hypot(decay / REAL_REACH, frequency / DRIFT_REACH), 1e-300)


def explicit_step(rate: Rate, t: float, y: Array, dt: float) -> tuple[Array, Array]:
    """The new state and its error. The method is ten Euler steps of dt/6, averaged with earlier states twice."""
    size, state, error = len(y), y.copy(), np.zeros(len(y))
    for stage, (when, weight) in enumerate(zip(EXPLICIT_TIMES, EXPLICIT_ERROR, strict=True)):
        slope = rate(t + when * dt, state)
        state, error = daxpy(slope, state, size, dt / 6), daxpy(slope, error, size, weight * dt)
        if stage == 4:
            half = state - y
            state = y + 0.4 * half
    return y + 0.6 * (state - y + 0.6 * half), error


def factorise(matrix: sparse.csr_array, dt: float) -> Solve:
    """The solver that `implicit_step` needs, from a matrix that is like the Jacobian and a step that is like `dt`."""
    return _lu(sparse.eye_array(matrix.shape[0]) - GAMMA * dt * matrix)


def multigrid(shape: tuple[int, ...], matrix: sparse.csr_array, dt: float, transposed: bool = False) -> Solve:
    """A rougher one without fill, for a matrix that couples only neighbours, or for its transpose."""
    return cycle(GAMMA * dt * matrix, shape, _lu, transposed)


def _lu(system: sparse.sparray) -> Solve:
    try:
        return splu(system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0.01, options={"SymmetricMode": True}).solve
    except RuntimeError:
        raise NotConverged from None


def factorise_band(matrix: sparse.dia_array, dt: float) -> Solve:
    """The same for a narrow band, at a tenth of the cost."""
    reach = int(np.abs(matrix.offsets).max())
    band = np.zeros((3 * reach + 1, matrix.shape[0]), order="F")
    band[2 * reach - matrix.offsets, : matrix.data.shape[1]] = -GAMMA * dt * matrix.data
    band[2 * reach] += 1
    factors, pivots, is_singular = dgbtrf(band, reach, reach, overwrite_ab=True)
    if is_singular:
        raise NotConverged
    return lambda values: dgbtrs(factors, reach, reach, values, pivots)[0]


def implicit_step(
    rate: Rate, solve: Solve, t: float, y: Array, dt: float, norm: Callable[[Array], float], within: float
) -> tuple[Array, Array]:  # fmt: skip
    """The new state and its error. Each stage is iterated until it changes by less than `within`, in `norm`.

    `solve` only speeds the iteration up. The result is that of `rate`, which may be nonlinear.
    """
    slopes, iteration = np.zeros((5, len(y))), _Anderson(len(y))  # slopes times dt
    for i, when in enumerate(t + IMPLICIT_TIMES * dt):
        known = IMPLICIT[i] @ slopes[:4]

        def correction(change: Array, when: float = when, known: Array = known) -> Array:
            return solve(known + GAMMA * dt * rate(when, y + change) - change)

        change = iteration.zero_of(correction, known + GAMMA * (_GUESSES[i] @ slopes[:4]), norm, within)
        slopes[i] = (change - known) / GAMMA
    return y + change, solve(IMPLICIT_ERROR @ slopes)


# A stage's slope from the earlier ones, by interpolation in time.
_GUESSES = np.array([[0, 0, 0, 0], [1, 0, 0, 0], [0.4, 0.6, 0, 0], [1 / 12, -1 / 8, 25 / 24, 0], [0, 2, 0, -1]])


class _Anderson:
    """Anderson's acceleration of x += correction(x), which is GMRES if that is linear.

    The stages of a step share their Jacobian, so what one has learnt of it serves the next.
    """

    def __init__(self, size: int) -> None:
        self.changes, self.moves = np.empty((2, HISTORY, size))  # orthonormal ones of the correction, and those of x
        self.held = 0

    def zero_of(self, correction: Solve, x: Array, norm: Callable[[Array], float], within: float) -> Array:
        before = None
        for _ in range(MOST_ITERATIONS):
            step = correction(x)
            size, moved = norm(step), x + step
            if size <= within:
                return moved
            if not np.isfinite(size):
                break
            if before is not None:
                self._learn(step - before[0], moved - before[1])
            before, x = (step, moved), moved - (self.changes[: self.held] @ step) @ self.moves[: self.held]
        raise NotConverged

    def _learn(self, change: Array, move: Array) -> None:
        held = self.held % HISTORY
        overlaps = self.changes[:held] @ change
        rest = change - overlaps @ self.changes[:held]
        if rest @ rest < LEAST_NEWS**2 * (change @ change):  # a nonlinear rate has made the history stale
            held, overlaps, rest = 0, overlaps[:0], change
        if length := np.sqrt(rest @ rest):
            self.changes[held], self.moves[held] = rest / length, (move - overlaps @ self.moves[:held]) / length
            self.held = held + 1

"""Steps on one grid: explicit while that is cheap, and implicit once the solution is slower than the cells are."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dasum
from scipy.linalg.lapack import dpotrf

from ...mesh import memory
from ...mesh.grid import Grid
from ...models.arguments import Array
from ...models.preconditioners import Preconditioner
from ...schemes.overdamped import OverdampedOperator
from ...schemes.stepping import (
    NotConverged,
    Solve,
    explicit_step,
    factorise,
    factorise_band,
    implicit_step,
    multigrid,
    stable_step,
)

IMPLICIT_COST = {1: 8, 2: 25, 3: 25}  # by dimension: the explicit steps that cost as much as an implicit one
SMALL_PLANE = 6000  # cells; beyond them the factors fill in and leave the cache, and that cost grows
MOST_FACTORED = {1: 10**7, 2: 10**6, 3: 10**7}  # cells; in the plane the work grows as their power 3/2
FIRST_WAIT = 2  # implicit steps' worth of explicit ones at their stability limit, before an implicit one is tried
LONGEST_WAIT = 8  # to which that grows while they fail
ITERATION_SHARE = 0.1  # of a step's allowed error, for each stage's iteration
REFACTOR_BEYOND = {1: 1.05, 2: 2.0, 3: 2.0}  # the change of dt·M at which a new factorisation is worth its cost
FILL = {1: 60, 2: 200, 3: 120}  # floats per cell in a factorisation or a multigrid cycle, on a usual grid
EXPLICIT_GAIN, IMPLICIT_GAIN = 7.0, 2.0  # from the methods' error constants, with a margin
MOST_GROWTH = 4.0
MOST_STIFFNESS = 1e15  # explicit steps in an implicit one; beyond that the factors' round-off would freeze slow modes


@dataclass
class Pace:
    """What the choice of step remembers from grid to grid."""

    dt: float
    stiff: bool = False  # whether steps beyond the stability limit pay
    waited: int = 0
    wait: int = FIRST_WAIT


def mobility(preconditioner: Preconditioner, shear: Array, mean: Array, cov: Array) -> Array:
    """LLᵀ in the coordinates of `shear`, from the moments in them."""
    if preconditioner.is_covariance:
        return cov
    if dpotrf(cov)[1] or not math.isfinite(cov[0, 0]):
        raise NotConverged  # a trial step has gone astray, and the user's function need not hear of it
    L = np.linalg.solve(shear, preconditioner(shear @ mean, shear @ cov @ shear.T))
    return L @ L.T


class Stepper:
    """With `absorbing`, mass leaves through the faces of the box. `count` is told of the work, in cell updates."""

    def __init__(
        self,
        operator: OverdampedOperator,
        preconditioner: Preconditioner,
        shear: Array,
        pace: Pace,
        absorbing: bool,
        count: Callable[[int], None],
    ) -> None:
        self.operator, self.preconditioner, self.pace, self.count = operator, preconditioner, pace, count
        self.shear = shear
        self.grid, self.dim, self.mobility = Grid(operator.axes), len(operator.axes), operator.mobility
        self.losses = np.zeros((self.dim, *operator.shape)) if absorbing else None
        if self.losses is not None:
            for a, _, layer, rates in operator.escapes:
                self.losses[a][layer] += rates
        self.stable = stable_step(*operator.rates())
        self.cost = IMPLICIT_COST[self.dim] * (max(operator.size / SMALL_PLANE, 1) ** 0.5 if self.dim == 2 else 1)
        self.is_blocked = False  # whether implicit steps would pay, but the grid is too large for them
        self._can_factorise = operator.size <= MOST_FACTORED[self.dim] and memory.fits(FILL[self.dim] * operator.size)
        self._matrix: tuple[Array, sparse.sparray] | None = None  # with the mobility that it is for
        self._solver: tuple[float, Solve] | None = None  # with its dt

    def norm(self, values: Array) -> float:
        return dasum(values) * self.operator.cell_volume if len(values) else 0.0

    def rate(self, time: float, values: Array) -> Array:
        self.count(self.operator.size)
        M = self.mobility
        if self.preconditioner.interacting:
            M = mobility(self.preconditioner, self.shear, *self.operator.moments(values))
        change = self.operator.apply(values, M)
        if self.losses is not None:
            change -= M.diagonal() @ self.losses.reshape(self.dim, -1) * values
        return change

    def moved_to(self, values: Array) -> None:
        """Take note of an accepted state."""
        if self.preconditioner.interacting:
            self.mobility = mobility(self.preconditioner, self.shear, *self.operator.moments(values))
            self.stable = stable_step(*self.operator.rates(self.mobility))

    @property
    def diffusion(self) -> Array:
        """θM/h², by axis."""
        return self.operator.temperature * self.mobility.diagonal() / self.operator.widths**2

    @property
    def next_step(self) -> float:
        return self.pace.dt if self.pace.stiff and self._can_factorise else min(self.pace.dt, self.stable)

    def propose(self, left: float) -> float:
        """The next step, such that equal ones would cover `left`."""
        pace, worthwhile = self.pace, self.cost * self.stable
        if pace.stiff and pace.dt < worthwhile / 3:
            pace.stiff, pace.waited, pace.wait = False, 0, min(2 * pace.wait, LONGEST_WAIT)
        elif not pace.stiff and pace.waited >= pace.wait * self.cost and left > FIRST_WAIT * worthwhile:
            pace.stiff, pace.dt = True, worthwhile
        self.is_blocked = pace.stiff and not self._can_factorise
        pace.dt = min(pace.dt, MOST_STIFFNESS * self.stable)
        dt = pace.dt if pace.stiff and left > worthwhile / 2 and not self.is_blocked else min(pace.dt, self.stable)
        return min(left / math.ceil(left / dt), dt) if left < 1e6 * dt else dt

    def divide(self, left: float, longest: float) -> float:
        """The step that covers `left` in equal ones, which are no longer than the user's `longest`."""
        self.is_blocked = longest > self.stable and not self._can_factorise
        if self.is_blocked:
            return min(left, self.stable)
        return left / math.ceil(left / min(longest, MOST_STIFFNESS * self.stable) * (1 - 1e-9))

    def adapt(self, dt: float, excess: float) -> None:
        """After a step of `dt` whose error was `excess` times that allowed."""
        pace = self.pace
        factor = min(max(0.85 / max(excess, 1e-12) ** 0.25, 0.2), MOST_GROWTH) if math.isfinite(excess) else 0.2
        # A step that was cut short says little about a longer one.
        pace.dt = dt * factor if factor < 1 else max(dt * factor, pace.dt * (dt <= self.stable))
        pace.waited += bool(pace.dt > 1.5 * self.stable)

    def drop(self, dt: float) -> None:
        """After a step of `dt` that the grid could not hold, which is no reason to try a longer one."""
        self.pace.dt = min(self.pace.dt, max(dt, self.pace.dt / MOST_GROWTH))

    def attempt(self, values: Array, dt: float, allowed: float) -> tuple[Array, float]:
        """The state after `dt`, and its error, which is infinite or NaN if the step failed."""
        try:
            if dt <= self.stable:
                result, error = explicit_step(self.rate, 0.0, values, dt)
            else:
                within = max(ITERATION_SHARE * allowed, 1e-15)
                result, error = implicit_step(self.rate, self._solve(dt), 0.0, values, dt, self.norm, within)
                if self.losses is None:  # the factors' round-off, which grows with the stiffness
                    result *= values.sum() / result.sum()
        except NotConverged:
            self._solver = None
            return values, math.inf
        # Of a mode that changes by z, the embedded step misses by some z⁴ and the step itself by some z⁵.
        size, gain = self.norm(error), EXPLICIT_GAIN if dt <= self.stable else IMPLICIT_GAIN
        return result, size * min(max(gain * (size / (self.norm(result - values) + 1e-300)) ** (1 / 3), 0.05), 1)

    def _solve(self, dt: float) -> Solve:
        """On a line the matrix is the operator's own. Otherwise it is of order 2, and the iteration does the rest."""
        operator, M, beyond = self.operator, self.mobility, math.log(REFACTOR_BEYOND[self.dim])
        growth = np.log(M.diagonal() / self._matrix[0].diagonal()) if self._matrix else np.zeros(self.dim)
        if self._matrix is None or np.ptp(growth) > beyond:
            unmixed = np.diag(M.diagonal()) if self.dim == 3 else M  # a third of the entries, and far less fill
            matrix = operator.matrix(unmixed, operator.order if self.dim == 1 else min(operator.order, 2))
            if self.losses is not None:
                matrix = matrix - sparse.diags_array(M.diagonal() @ self.losses.reshape(self.dim, -1))
            self._matrix, self._solver, growth = (M, matrix.todia() if self.dim == 1 else matrix), None, 0 * growth
        scaled = dt * math.exp(growth.mean())
        if self._solver is None or abs(math.log(scaled / self._solver[0])) > beyond:
            self.count(FILL[self.dim] * operator.size)
            method = (factorise_band, factorise, partial(multigrid, operator.shape))[self.dim - 1]
            self._solver = scaled, method(self._matrix[1], scaled)
        solve = self._solver[1]

        def counted(values: Array) -> Array:
            self.count(operator.size * FILL[self.dim] // 30)
            return solve(values)

        return counted

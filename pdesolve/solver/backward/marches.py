"""Taking an observable back in time on one grid. Times are counted from the start."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from ...mesh.grid import Grid
from ...models.arguments import Array
from ...models.dynamics import Dynamics, Langevin
from ...schemes import adjoint
from ...schemes.extrapolation import RUNS
from ...schemes.overdamped import OverdampedOperator
from ...schemes.stepping import NotConverged, explicit_step, factorise, implicit_step, multigrid, stable_step
from ..overdamped.stepper import FILL, IMPLICIT_COST
from .pilot import Pilot
from .schedule import Schedule

FASTER = 1.4  # per level
PHASE = 0.7  # of a typical oscillation, over a kinetic step at the first level
ACROSS_A_KINK = 8.0  # cells per step, on the fastest path: longer steps would print the jump of the force on g
STRETCH = 0.5  # an overdamped step over the time that has been gone back, at the first level


class March(Protocol):
    """Each `level` shortens the steps. `rough` asks for a cheaper result that has the same error in space."""

    copies: float  # of the grid, in memory

    def work(self, grid: Grid, spans: Array, level: int) -> float:
        """Of a run that is not rough, in units of a cell's kinetic step."""

    def run(self, grid: Grid, margin: int, values: Array, spans: Array, level: int, rough: bool) -> Iterator[Array]:
        """The observable `values`, taken back from the last of `spans` by each of them. It is wrong in the margin."""


class KineticMarch:
    copies = 6.0

    def __init__(self, model: Langevin, schedule: Schedule, pilot: Pilot, kinked: list[int]) -> None:
        self.model, self.schedule, self.speeds, self.kinked = model, schedule, pilot.speeds, kinked
        self.rate = max(math.sqrt(pilot.stiffness) / PHASE, model.friction)

    def _segments(self, grid: Grid, spans: Array, level: int) -> Any:
        rate = np.max((self.speeds / grid.widths / ACROSS_A_KINK)[self.kinked], initial=self.rate)
        segments = np.maximum(np.ceil(np.diff(spans, prepend=0) * rate / adjoint.SEGMENT), 1)
        for _ in range(level):
            segments = np.ceil(FASTER * segments)
        return segments

    def work(self, grid: Grid, spans: Array, level: int) -> float:
        return (grid.size + 10_000.0) * self._segments(grid, spans, level).sum() * adjoint.SEGMENT * sum(RUNS)

    def run(self, grid: Grid, margin: int, values: Array, spans: Array, level: int, rough: bool) -> Iterator[Array]:
        scheme = adjoint.AdjointScheme(self.model, grid, self.schedule.preconditioner, self.speeds, margin)
        intervals = itertools.pairwise(spans[-1] - np.append(0, spans))
        for (late, early), segments in zip(intervals, self._segments(grid, spans, level), strict=True):
            values = scheme.advance(values, late, early, int(segments), not rough)
            yield values


class OverdampedMarch:
    """Steps grow with the time gone back, as the fast modes die. Each is implicit, or made of explicit ones."""

    def __init__(self, model: Dynamics, dim: int, schedule: Schedule, stiffness: float, within: float) -> None:
        self.model, self.dim, self.schedule, self.stiffness, self.within = model, dim, schedule, stiffness, within
        self.copies = 40.0 + FILL[dim]

    def _mobility(self, time: float) -> Array:
        L = self.schedule.preconditioner(max(time, 0))
        return L @ L.T

    def _marks(self, spans: Array, level: int) -> Array:
        """The times gone back at the ends of the steps."""
        first, pace = min(spans[0], 1 / max(self.stiffness, 1e-300)) / 2, FASTER**level
        count = math.ceil(math.log1p(spans[-1] / first) * pace / STRETCH)
        marks = first * np.expm1(np.linspace(0, math.log1p(spans[-1] / first), count + 1))[:-1]
        knots = self.schedule.knots
        if len(knots):
            knots = np.interp(np.arange(0, len(knots), 4 / pace), np.arange(len(knots)), knots)
        return np.unique(np.concatenate([marks, spans, spans[-1] - knots[knots < spans[-1]]]))

    def _operator(self, grid: Grid, time: float) -> OverdampedOperator:
        return OverdampedOperator(self.model.potential, self.model.temperature, grid.axes, self._mobility(time))

    def work(self, grid: Grid, spans: Array, level: int) -> float:
        stable = stable_step(*self._operator(grid, spans[-1]).rates())
        steps = np.minimum(np.ceil(np.diff(self._marks(spans, level)) / stable), IMPLICIT_COST[self.dim]).sum()
        return (grid.size + 1000.0) * steps * 5 * self.dim

    def run(self, grid: Grid, margin: int, values: Array, spans: Array, level: int, rough: bool) -> Iterator[Array]:
        end, g = spans[-1], values.ravel()
        operator = self._operator(grid, end)
        varies, matrix = len(self.schedule.knots) > 0, None

        def rate(back: float, g: Array) -> Array:
            return operator.transpose(g, self._mobility(end - back) if varies else None)

        for back, until in itertools.pairwise(self._marks(spans, level)):
            if varies and self.dim > 1:  # the upwinding follows the mobility's shape
                operator = self._operator(grid, end - (back + until) / 2)
            mobilities = [self._mobility(end - time) for time in (back, (back + until) / 2, until)]
            count = math.ceil((until - back) / min(stable_step(*operator.rates(M)) for M in mobilities))
            with np.errstate(all="ignore"):
                if count <= IMPLICIT_COST[self.dim]:
                    for time in np.linspace(back, until, count + 1)[:-1]:
                        g = explicit_step(rate, time, g, (until - back) / count)[0]
                else:
                    if varies or matrix is None:  # beyond a line it is of order 2, and the iteration does the rest
                        matrix = operator.matrix(mobilities[1], None if self.dim == 1 else 2).T
                    g = self._implicit(matrix, grid.shape, rate, g, back, until - back)
            if until in spans:
                yield g.reshape(grid.shape)

    def _implicit(self, matrix: Any, shape: tuple[int, ...], rate: Any, g: Array, back: float, dt: float) -> Array:
        """A step that fails gives NaN, and so a finer grid: on a coarse one, a well has modes that grow."""
        within = max(self.within, 1e-13 * np.abs(g).max())
        try:
            solve = multigrid(shape, matrix.T, dt, transposed=True) if self.dim == 3 else factorise(matrix, dt)
            return implicit_step(rate, solve, back, g, dt, lambda e: np.abs(e).mean(), within)[0]
        except NotConverged:
            return np.full_like(g, np.nan)

"""The backward equation on a fixed box, whose cells, extent and steps are each refined until they no longer matter."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from ...errors import AccuracyError
from ...mesh.grid import Axis, Grid
from ...mesh.homes import HOST
from ...mesh.lagrange import Interpolant
from ...models.arguments import Array
from ...models.dynamics import Langevin
from ...models.fields import Field
from ...models.problem import Problem
from ...models.starts import draw
from ...results.expectations import Expectation, start_moments
from ..planner import hull
from ..refinement import Levels, Refinement
from .marches import KineticMarch, March, OverdampedMarch
from .observable import Observable, breaks
from .pilot import HOT, OUTER, TRUE, Pilot, fly, region
from .schedule import Schedule, schedule

BOX, STEPS = "a larger box", "shorter steps"
FINER, WIDER = 1.25, 1.12  # per level, of the cells and of the box
MARGIN = 1.5  # cells at each face, per digit of tol
FIRST_CELLS = {1: 32, 2: 24, 3: 16, 4: 16, 6: 8}  # per axis without the margins, by the number of axes
PROBES = 768  # draws from the start, on which the error is averaged
SHARE = 0.4  # of tol, for the change that refining any one part may make
ROUGHLY = 0.05  # the change with the steps at which a run shows what the grid must resolve
OUTER_SLACK = 100.0  # times tol: the error that is borne at a point where the start has next to no mass
SPARE_WORK, SPARE_CELLS = 5e7, 2e4  # up to which a solve goes on, and a box grows, for the sake of such points
MOST_WORK = 4e9  # of one run: about a minute


@dataclass(frozen=True, eq=False)
class _Answer:
    grid: Grid
    functions: list[Interpolant]
    inner: Array  # (outputs, probes)
    outer: Array
    work: float


def on_grids(problem: Problem, field: Field, times: Array, tol: float) -> Iterator[tuple[list[Expectation], str]]:
    """Outputs as they are solved, with a summary of the method. One run serves all of them unless L varies."""
    if len(problem.axes) > 4:
        raise ValueError(
            "in dimension 3, backward takes Langevin dynamics only with a quadratic potential and a polynomial "
            "observable: use Overdamped, or simulate from the points that matter"
        )
    plan = schedule(problem, tol / 2)
    for group in np.split(times, len(times) if len(plan.knots) else 1):
        yield _Job(problem, field, plan, group, tol).solve()


class _Job:
    def __init__(self, problem: Problem, field: Field, plan: Schedule, times: Array, tol: float) -> None:
        self.problem, self.field, self.times, self.tol = problem, field, times, tol
        self.spans, self.bounds, model = times - problem.start.time, region(problem, tol), problem.model
        d = problem.dim
        self.pilot = pilot = fly(problem, plan.preconditioner, self.spans, tol)
        self.box, self.widths = self._first_box(pilot)
        self.observable = Observable(field, problem.axes, pilot.states[-1], self.box)
        kinks = breaks(model.potential.field, problem.axes[:d], pilot.states[-1][:, :d], self.box, range(d))
        self.kinks = {axis: places[0] for axis, places in kinks.items() if places}
        self.sizes = np.array([self._size(states) for states in pilot.states])
        self.march: March = (
            KineticMarch(model, plan, pilot, list(self.kinks))
            if isinstance(model, Langevin)
            else OverdampedMarch(model, problem.dim, plan, pilot.stiffness, 1e-3 * tol * self.sizes.min())
        )
        # A start narrower than a cell is blurred, so that two grids cannot agree by luck at one point.
        rng = np.random.default_rng(1)
        blur = np.where(start_moments(problem)[1] < self.widths / 4, self.widths / 4, 0)
        self.probes = draw(problem.parts, PROBES, rng)[:, : len(blur)] + blur * rng.uniform(-1, 1, (PROBES, len(blur)))
        self.held = hull([self.bounds, np.column_stack([self.probes.min(axis=0), self.probes.max(axis=0)])])
        self.followed = pilot.stay_in(self.box)[OUTER]
        self.levels, self.spent = dict.fromkeys([STEPS, *problem.axes, BOX], 0), 0.0
        self.pairs: dict[str, tuple[_Answer, _Answer]] = {}  # by part: an answer, and the one with that part refined
        self._cached = lru_cache(maxsize=8)(lambda levels, rough: self._run(dict(levels), rough))

    def _first_box(self, pilot: Pilot) -> tuple[Array, Array]:
        """A box for the paths from the start, and for those from all the region if that is cheap, and its cells."""
        d, box = self.problem.dim, hull([self.bounds, pilot.box(slice(HOT.stop))])
        box[d:] = hull([box[d:], 0 * box[d:]])  # friction draws the velocity to 0
        lengths = np.diff(box)[:, 0]
        lengths = np.where(lengths > 1e-9 * np.abs(box).max(axis=1) + 1e-200, lengths, 1e-3 * (np.abs(box[:, 0]) + 1))
        widths = lengths / FIRST_CELLS[len(box)]
        widths[:d] = np.clip(pilot.detail, widths[:d] / 8, widths[:d])
        wider = hull([box, pilot.box(OUTER)])
        if np.prod(np.diff(wider)[:, 0] / widths) <= max(SPARE_CELLS, 1.3 * np.prod(lengths / widths)):
            box = wider
        return box, widths

    def _size(self, states: Array) -> float:
        """The observable's mean magnitude, which for a rare event is not let fall far below its largest."""
        values = np.abs(self.field(self.problem.axes, list(states.T)))
        if not np.isfinite(values[TRUE]).all():
            state = states[np.isfinite(values).argmin()].tolist()
            raise ValueError(f"observable {self.field} is not finite at {state}, where the paths go")
        size = max(values[TRUE].mean(), 0.01 * np.nan_to_num(values[HOT], posinf=0).max())
        if not size:
            everywhere = np.random.default_rng(0).uniform(self.box[:, 0], self.box[:, 1], (4096, len(self.box)))
            size = 0.01 * np.nan_to_num(np.abs(self.field(self.problem.axes, list(everywhere.T))), posinf=0).max()
        return size or 1.0

    def _grid(self, levels: Levels, margin: int) -> Grid:
        axes = []
        for i, (name, ends) in enumerate(zip(self.problem.axes, self.box, strict=True)):
            width, length, middle = self.widths[i] / FINER ** levels[name], ends[1] - ends[0], ends.mean()
            if i in self.kinks:  # on a face, so that the error falls steadily with the cells
                middle = self.kinks[i] + width * round((middle - self.kinks[i]) / width)
            half = math.ceil(WIDER ** levels[BOX] * length / width / 2) + margin
            axes.append(Axis(middle - half * width, middle + half * width, 2 * half))
        return Grid(axes[: self.problem.dim], axes[self.problem.dim :])

    def _run(self, levels: Levels, rough: bool) -> _Answer:
        margin = max(math.ceil(-MARGIN * math.log10(self.tol)), 4) + 2 * levels[BOX]
        grid = self._grid(levels, margin)
        what = f"a grid of {grid.shape_text} cells"
        HOST.require(self.march.copies * grid.size, what, "loosen tol")
        if (work := self.march.work(grid, self.spans, levels[STEPS])) > MOST_WORK:
            raise AccuracyError(f"{what} would take {work:.0e} cell updates")
        self.spent += work / (6 if rough else 1)
        runs = self.march.run(grid, margin, self.observable.on(grid), self.spans, levels[STEPS], rough)
        functions = [Interpolant(grid, values, self.held) for values in runs]
        with np.errstate(all="ignore"):
            inner, outer = (np.array([f(at) for f in functions]) for at in (self.probes, self.pilot.starts[OUTER]))
        return _Answer(grid, functions, inner, outer, work)

    def _errors(self, answer: _Answer, finer: _Answer) -> tuple[Array, Array]:
        """By output, the mean error under the start and the error at each outer point, each over its size."""
        with np.errstate(all="ignore"):
            inner = np.abs(answer.inner - finer.inner).mean(axis=1) / self.sizes
            outer = np.abs(answer.outer - finer.outer) / (np.abs(finer.outer) + self.sizes[:, None])
        return np.nan_to_num(inner, nan=np.inf), np.nan_to_num(outer, nan=np.inf)

    def _agree(self, rough: bool, part: str, answer: _Answer, finer: _Answer) -> bool:
        inner, outer = self._errors(answer, finer)
        if rough and part == STEPS:
            return bool(inner.max() <= ROUGHLY)
        if inner.max() > SHARE * self.tol:
            return False
        return (
            rough
            or self.spent + finer.work > SPARE_WORK
            or outer[:, self.followed].max(initial=0) <= OUTER_SLACK * self.tol / 10
        )

    def _settle(self, parts: list[str], rough: bool) -> _Answer:
        """Go on from the present levels, refining only these parts."""
        refinement, first = None, self.levels

        def raised(levels: Levels) -> dict[str, int]:
            return {part: level + levels.get(part, 0) for part, level in first.items()}

        try:
            refinement = Refinement(lambda levels: self._cached(tuple(raised(levels).items()), rough), parts)
            refinement.settle(partial(self._agree, rough))
        except AccuracyError as limit:
            raise AccuracyError(self._failure(refinement, limit)) from None
        self.levels = raised(refinement.levels)
        self.pairs.update(refinement.last)
        return refinement.answer

    def solve(self) -> tuple[list[Expectation], str]:
        parts = list(self.levels)
        if isinstance(self.march, KineticMarch):  # runs without extrapolation find the grid, and a large one stays so
            work = self._settle(parts, rough=True).work
            parts = parts if work <= SPARE_WORK else [STEPS]
        self._settle(parts, rough=False)
        pairs = self.pairs.values()
        inner, outer = (np.sum(errors, axis=0) for errors in zip(*(self._errors(*pair) for pair in pairs), strict=True))
        best, (centre, deviation) = self.pairs[STEPS][1], start_moments(self.problem)
        radii = (np.abs(self.pilot.starts[OUTER] - centre) / np.where(deviation > 0, deviation, np.inf)).max(axis=1)
        # Paths that leave the grid are lost from a larger one too, so that no difference shows.
        lost = ~self.pilot.stay_in(best.grid.bounds)[OUTER]
        reaches = np.where((outer > OUTER_SLACK * self.tol) | lost, radii, np.inf).min(axis=1)
        expectation = partial(Expectation, self.problem, self.field)
        frames = [
            expectation(float(t), function, self.bounds, 2 * best.grid.widths, float(error), float(0.9 * reach))
            for t, function, error, reach in zip(self.times, best.functions, inner, reaches, strict=True)
        ]
        return frames, f"to tol = {self.tol:g} on {best.grid.shape_text} cells"

    def _failure(self, refinement: Refinement[_Answer] | None, limit: AccuracyError) -> str:
        changes = [self._errors(*pair)[0].max() for pair in refinement.last.values()] if refinement else []
        change, advice = max(changes, default=np.inf), "an earlier time, a narrower start, or a smoother observable"
        if self.tol * SHARE < change < 0.05:
            advice = f"tol = {1.5 * change / SHARE:.0e}, {advice}"
        return (
            f"the backward solution at t = {self.times[-1]:g} has not settled, and {limit}. What would work: {advice}"
        )

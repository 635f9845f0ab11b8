"""The discrete generator at each level of refinement, for the spectrum and the asymptotic variance."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy.linalg import svdvals

from ..errors import AccuracyError
from ..mesh.homes import HOST
from ..mesh.polynomials import Polynomials
from ..mesh.projection import line_sums
from ..mesh.rule import multi_indices
from ..models.dynamics import Dynamics, Langevin
from ..models.fields import Field
from ..schemes.galerkin import PositionBasis, Wanted, shortfalls
from ..schemes.hermite import KineticGenerator
from .landscape import FIRST_DEPTH, Landscape
from .refinement import Answer, Levels, Refinement

BOX, NODES = "the box", "the quadrature"
GROWTH = 4 / 3  # per level: small steps overshoot less, and large ones make a surer test
FIRST_DEGREE = {1: 8, 2: 2, 3: 2}
MOST_FIRST_DEGREE = {1: 60, 2: 20, 3: 12, 4: 7}  # by the number of axes
LOOK_AHEAD = {1: 240, 2: 80, 3: 60}  # the degree at which the marginals are surveyed
SPARE_NODES = {1: 160, 2: 56, 3: 44}  # per axis, for the weight, on top of those for the polynomials
RIPPLED, LEAP = 24, 3  # a first degree that shows fine features in U, and the levels by which to leap then
FEW_NUMBERS, SHORT_LEAP = 3, 2  # so many may all agree by chance, and the levels by which to leap then
MARGINAL_NODES = {1: 2000, 2: 800, 3: 300}  # on which a marginal's ripples are looked for
UNSEEN, RESTING = 0.5, 0.72  # of tol, an error that may go unseen; of an error, the most that a level may leave
WEIGHT_ERROR = 1e-6  # of the covariance, on those nodes alone

# Limits that keep one level to seconds.
MOST_FUNCTIONS = {1: 1200, 2: 3600, 3: 3600}  # of the position
MOST_KINETIC_WORK = {1: 2.5e9, 2: 1.2e7}  # unknowns, times the position's functions squared (d = 1) or not (d = 2)
MOST_NODES = {1: 4000, 2: 2**21, 3: 2**22}
MOST_DEGREE = {1: 1200, 2: 240, 3: 160}


class Generators:
    """What can be refined is the degree along each of `axes`, the quadrature and the box."""

    def __init__(self, model: Dynamics, dim: int, deepest: float, tol: float, observable: Field | None = None) -> None:
        self.model, self.dim, self.deepest, self.axes = model, dim, deepest, model.axes(dim)
        self.landscape = Landscape(model, dim, observable)
        self.spare = self._spare_nodes()
        self.first = [self._past_ripples(axis, degree, tol) for axis, degree in enumerate(self._first_degrees())]
        self.first += [FIRST_DEGREE[dim]] * (len(self.axes) - dim)
        self._basis = lru_cache(maxsize=3)(self._make_basis)

    def _spare_nodes(self) -> float:
        """Nodes per axis that integrate the weight itself, or as many as leave room to refine."""
        spare, previous = float(SPARE_NODES[self.dim]), None
        while (2 * GROWTH * spare) ** self.dim < MOST_NODES[self.dim]:
            cov = self.landscape.rule(FIRST_DEPTH, [round(spare)] * self.dim).moments()[1]
            if previous is not None and np.abs(np.linalg.solve(cov, previous - cov)).max() < WEIGHT_ERROR:
                return spare / GROWTH
            spare, previous = spare * GROWTH, cov
        return spare

    def _first_degrees(self) -> list[int]:
        """Degrees that give the slow rates of each marginal law roughly as a much higher degree does.

        Lower ones could agree with each other in overlooking a far well, or a fine ripple.
        """
        most, degrees = LOOK_AHEAD[self.dim], []
        for i in range(self.dim):
            counts = [round(self.spare + 1.25 * most * (axis == i)) for axis in range(self.dim)]
            rule = self.landscape.rule(FIRST_DEPTH, counts)
            marginal = rule.nodes[i], line_sums(rule.weights, i)
            with np.errstate(all="ignore"):
                slopes = np.nan_to_num(Polynomials.orthonormal(*marginal, most).derivative(*marginal))
            degree, slowest = FIRST_DEGREE[self.dim], svdvals(slopes[:-1, 1:])[-2:]
            while degree < most and (svdvals(slopes[:degree, 1 : degree + 1])[-2:] > 1.01 * slowest).any():
                degree = math.ceil(GROWTH * degree)
            degrees.append(degree)
        return degrees

    def _past_ripples(self, axis: int, degree: int, tol: float) -> int:
        """The least degree from which each level shows a fair part of the error that is left, on this marginal.

        Under a ripple of U the answer rests until the degree catches the ripple, and again before each harmonic.
        """
        counts = [MARGINAL_NODES[self.dim] if i == axis else round(self.spare) for i in range(self.dim)]
        weights = line_sums(self.landscape.rule(FIRST_DEPTH, counts).weights, axis)
        errors = shortfalls(
            *self.landscape.lines(FIRST_DEPTH, counts)[axis], weights, MOST_DEGREE[self.dim], UNSEEN * tol / 2
        )
        first = degree
        while (following := _raised(degree)) < len(errors):
            if errors[degree] > UNSEEN * tol and errors[following] > RESTING * errors[degree]:
                first = following
            degree = following
        if first == degree and errors[-1] > UNSEEN * tol:
            advice = f"tol = {2 * errors[degree // 2] / UNSEEN:.0e}, " if errors[degree // 2] < 0.1 else ""
            raise AccuracyError(
                f"the potential {self.model.potential} has ripples or barriers that polynomials of degree {degree} do "
                f"not resolve in double precision. What would work: {advice}a smoother potential or more temperature"
            )
        return first

    def hold_harmonic_modes(self, count: int) -> Any:
        """Begin with all the `count` slowest modes of a Gaussian with this covariance, and return their eigenvalues.

        A mode that lies across the axes would not show when their degrees are raised one at a time.
        """
        mean, cov = self.landscape.rule(FIRST_DEPTH, [round(self.spare)] * self.dim).moments()
        L = self.model.preconditioner(mean, cov)
        basic = -self.model.temperature * np.linalg.eigvalsh(L.T @ np.linalg.solve(cov, L))
        friction = self.model.friction if isinstance(self.model, Langevin) else 0.0
        if friction:
            fast = -friction / 2 - np.sqrt(friction**2 / 4 + basic + 0j)
            basic = np.append(fast, -basic / fast)
        powers = multi_indices([MOST_FIRST_DEGREE[len(basic)]] * len(basic))[1:]
        powers = powers[np.lexsort((powers.sum(axis=1), -(powers @ basic).real.astype(np.float32)))[:count]]
        values = powers @ basic
        # Only a mode that decays at γ/2 or faster depends much on the velocity.
        raised = len(self.first) if values[-1].real < -0.4 * friction else self.dim
        self.first[:raised] = [max(degree, int(powers.sum(axis=1).max())) for degree in self.first[:raised]]
        return values

    def refine(self, solve: Callable[[Levels], Answer]) -> Refinement[Answer]:
        return Refinement(solve, self.axes, (NODES, BOX))

    def settle(
        self, refinement: Refinement[Answer], agree: Callable[[str, float, Answer, Answer], Any], numbers: int = 1
    ) -> None:
        """`agree(part, slack, answer, finer)` allows `slack` times the usual change in each of so many `numbers`.

        On a line a leap checks an answer that may rest, under a ripple of U. Kinetic answers swing as they converge,
        so a shorter leap checks that a few numbers have not agreed by chance.
        """
        swings = isinstance(self.model, Langevin) and numbers <= FEW_NUMBERS
        leap = 0 if self.dim > 1 else LEAP if self.first[0] > RIPPLED else SHORT_LEAP * swings
        leaps = dict(zip(self.axes, (leap, 1 if leap == LEAP else leap), strict=False))
        while True:
            refinement.settle(lambda part, answer, finer: agree(part, 1, answer, finer))
            if not leap or refinement.leaps_agree(leaps, partial(agree, self.axes[0], leap)):
                return

    def degrees(self, levels: Levels) -> list[int]:
        """A velocity's is odd, or v = 0 would be one of its nodes, where a jump of an observable is not smoothed."""
        degrees = []
        for degree, axis in zip(self.first, self.axes, strict=True):
            degree |= axis[0] == "v"
            for _ in range(levels[axis]):
                degree = _raised(degree)
            degrees.append(degree)
        return degrees

    def position(self, levels: Levels, wanted: Wanted | None = None) -> PositionBasis:
        return self._basis(tuple(self.degrees(levels)[: self.dim]), levels[BOX], levels[NODES], wanted)

    def _make_basis(self, degrees: tuple[int, ...], box: int, nodes: int, wanted: Wanted | None) -> PositionBasis:
        depth, spare = FIRST_DEPTH * GROWTH**box, self.spare * GROWTH ** (nodes + box / 2)
        counts = [round(spare + 1.25 * degree) for degree in degrees]
        if depth > self.deepest:
            raise AccuracyError(f"the box already reaches U/θ = {depth / GROWTH:.0f} above the wells")
        if max(degrees) > MOST_DEGREE[self.dim] or len(multi_indices(degrees)) > MOST_FUNCTIONS[self.dim]:
            raise AccuracyError(f"polynomials of degree {_text(degrees)} in the position are too many")
        if math.prod(counts) > MOST_NODES[self.dim]:
            raise AccuracyError(f"{_text(counts)} quadrature nodes are too many")
        try:
            rule = self.landscape.rule(depth, counts)
        except ValueError as error:
            if not box:
                raise
            raise AccuracyError(f"no box reaches U/θ = {depth:.0f} above the wells") from error
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            try:
                return PositionBasis(self.model, rule, degrees, wanted)
            except FloatingPointError:
                raise AccuracyError("the barriers are too high for double precision") from None

    def kinetic(self, levels: Levels, allowance: float = 1) -> KineticGenerator:
        """`allowance` multiplies the limit on its size, for a job that is cheaper than finding eigenvalues."""
        assert isinstance(self.model, Langevin)
        degrees = self.degrees(levels)
        functions, unknowns = len(multi_indices(degrees[: self.dim])), len(multi_indices(degrees[self.dim :]))
        unknowns *= functions
        if unknowns * max(functions, 100) ** (3 - self.dim) > allowance * MOST_KINETIC_WORK[self.dim]:
            raise AccuracyError(f"polynomials of degree {_text(degrees)} in ({', '.join(self.axes)}) are too many")
        HOST.require(
            12 / allowance**0.5 * unknowns * functions ** (2 - self.dim),
            f"a basis of degree {_text(degrees)}",
            "loosen tol",
        )
        return KineticGenerator(self.position(levels), self.model.friction, degrees[self.dim :])


def _raised(degree: int) -> int:
    """Each level adds at least an even and an odd polynomial."""
    return degree + 2 * max(round((GROWTH - 1) * degree / 2), 1)


def _text(numbers: tuple[int, ...] | list[int]) -> str:
    return "×".join(map(str, numbers))

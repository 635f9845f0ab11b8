"""Quadrature under exp(−U/θ), in coordinates in which that law is white and as near to a product as may be."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import linalg
from scipy.special import entr

from ..mesh.grid import Axis
from ..mesh.polynomials import find_breaks, gauss_rule
from ..mesh.projection import line_sums
from ..mesh.rule import Chart, Rule
from ..models.arguments import Array
from ..models.dynamics import Dynamics, Overdamped
from ..models.fields import Field
from ..models.laws import open_mesh, weighted_moments
from ..models.potential import Potential
from ..models.problem import check_model
from .wells import energies, low_ground

SURVEY_CELLS = {1: 4096, 2: 160, 3: 40}  # per axis
FIRST_DEPTH = 24.0  # of U/θ above its minimum, at the edge of the first box
HIGHEST_WELL = 300.0  # in one dimension, wells up to this height are kept in the box
MOST_DIM = {"overdamped": 3, "kinetic": 2}


def check_mixing(model: Any, caller: str) -> int:
    """Refuse a model that does not relax to an equilibrium that is within reach, and return the dimension."""
    check_model(model)
    if model.equation not in MOST_DIM:
        raise TypeError(f"{caller} needs a generator, so model must be Langevin or Overdamped, but it is {model!r}")
    if not model.temperature or not getattr(model, "friction", 1):
        raise ValueError(f"{caller} needs a sampler that mixes: give model a positive temperature and friction")
    dim, most = model.least_dim, MOST_DIM[model.equation]
    if dim > most:
        raise ValueError(f"the dimension is {dim}, and {caller} goes up to {most} for {type(model).__name__}")
    try:
        low_ground(model, dim, FIRST_DEPTH)
    except ValueError as error:
        raise ValueError(f"model has no {caller.replace('_', ' ')}, because {error}") from None
    return dim


class Landscape:
    """Makes rules on boxes that reach to any depth. They break at the kinks and jumps of U and of `observable`."""

    def __init__(self, model: Dynamics, dim: int, observable: Field | None = None) -> None:
        self.model, self.dim, self.observable = model, dim, observable
        self.floor = _highest_well(model) if dim == 1 else 0.0
        self.chart = Chart(np.zeros(dim), np.eye(dim))
        self._charted: Dynamics = model
        if dim > 1:
            self._straighten(self._box(FIRST_DEPTH))
        self._boxes: dict[float, tuple[Array, list[list[float]]]] = {}
        lines, heights = self._survey(self._box(FIRST_DEPTH))
        # A place in the bulk that lies on no axis of symmetry.
        bottom = np.unravel_index(heights.argmin(), heights.shape)
        self._generic = np.array([line[i] + 0.37 * (line[1] - line[0]) for line, i in zip(lines, bottom, strict=True)])

    def _box(self, depth: float) -> Array:
        return low_ground(self._charted, self.dim, self.floor + depth)[0]

    def _use(self, chart: Chart) -> None:
        potential = Potential(lambda *white: self.model.potential(*chart.position(white)), self.dim)
        self.chart, self._charted = chart, Overdamped(potential, temperature=self.model.temperature)

    def _survey(self, box: Array) -> tuple[list[Array], Array]:
        lines = [Axis(low, high, SURVEY_CELLS[self.dim]).centres for low, high in box]
        heights = energies(self._charted, open_mesh(lines))
        return lines, heights - heights.min()

    def _straighten(self, box: Array) -> None:
        """Whiten, and then turn to the axes of the Fisher information if they make the coordinates less dependent."""
        for _ in range(8):
            lines, heights = self._survey(box)
            points = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, self.dim)
            # Where the survey has few cells in the bulk, a hotter law shows its shape.
            heat = max(np.partition(heights.ravel(), 4**self.dim)[4**self.dim] / 3, 1.0)
            weights = np.exp(-heights.ravel() / heat)
            mean, cov = weighted_moments(points, weights)
            whitening = linalg.cholesky(cov + np.diag(np.diff(box)[:, 0] / len(lines[0]) / 100) ** 2, lower=True)
            self._use(self.chart.then(mean, whitening))
            box, white = self._box(FIRST_DEPTH), np.linalg.solve(whitening, (points - mean).T).T
            if np.linalg.cond(whitening / np.sqrt(np.diag(cov))[:, None]) < 3:
                break
        held = weights > 1e-7
        slopes = np.nan_to_num(self._charted.potential.gradient(*white[held].T, scale=0.1), posinf=0, neginf=0)
        turn = linalg.eigh((slopes * weights[held]) @ slopes.T)[1]
        plain, dependence = self.chart, self._dependence()
        self._use(plain.then(np.zeros(self.dim), turn))
        if self._dependence() > dependence - 0.01:
            self._use(plain)

    def _dependence(self) -> float:
        """The sum of the entropies of the marginals, which a rotation changes as it does their mutual information."""
        lines, heights = self._survey(self._box(FIRST_DEPTH))
        masses = np.exp(-heights) / np.exp(-heights).sum()
        return sum(entr(line_sums(masses, i)).sum() + np.log(line[1] - line[0]) for i, line in enumerate(lines))

    def _along(self, axis: int, line: Array) -> list[Array]:
        return [line if i == axis else np.full_like(line, at) for i, at in enumerate(self._generic)]

    def _softened(self, axis: int, line: Array) -> Array:
        heights = energies(self._charted, self._along(axis, line))
        return np.exp((heights.min() - heights) / 8) if np.isfinite(heights).any() else 0 * line

    def _observed(self, axis: int, line: Array) -> Array:
        assert self.observable is not None
        axes = self.model.axes(self.dim)
        velocity = [np.full_like(line, 0.37 * np.sqrt(self.model.temperature))] * (len(axes) - self.dim)
        return self.observable(axes, [*self.chart.position(self._along(axis, line)), *velocity])

    def lines(self, depth: float, counts: Sequence[int]) -> list[tuple[Array, Array]]:
        """By axis, `counts` nodes and their widths, on the box of all places within `depth` of the wells."""
        if depth not in self._boxes:
            box, profiles = self._box(depth), [self._softened] + [self._observed] * (self.observable is not None)
            breaks = [[x for f in profiles for x in find_breaks(partial(f, i), *ends)] for i, ends in enumerate(box)]
            self._boxes[depth] = box, breaks
        box, breaks = self._boxes[depth]
        return list(map(gauss_rule, *box.T, counts, breaks))

    def rule(self, depth: float, counts: Sequence[int]) -> Rule:
        nodes, widths = zip(*self.lines(depth, counts), strict=True)
        box = self._boxes[depth][0]
        heights = energies(self._charted, open_mesh(nodes))
        heights = heights - heights.min()
        self._check_defined(nodes, heights)
        weights = np.exp(-heights) * reduce(np.multiply.outer, widths)
        return Rule(self.chart, box, nodes, weights / weights.sum(), heights > self.floor + 0.75 * depth)

    def _check_defined(self, nodes: Sequence[Array], heights: Array) -> None:
        for axis in range(self.dim):
            for shift in (-1, 1):
                if len(beside := np.argwhere(np.isinf(heights) & (np.roll(heights, shift, axis) < 1))):
                    white = [line[i] for line, i in zip(nodes, beside[0], strict=True)]
                    raise ValueError(self.model.potential.not_finite(np.array(self.chart.position(white))))


def _highest_well(model: Dynamics) -> float:
    """The height of the highest well on a line. It may have next to no mass, and yet the way out of it be slow."""
    try:
        (ends,), lowest = low_ground(model, 1, HIGHEST_WELL)
    except ValueError:  # heavy tails
        return 0.0
    heights = energies(model, [np.linspace(ends[0], ends[1], SURVEY_CELLS[1])]) - lowest
    bottom = heights.argmin()
    highest = 0.0
    for side in (heights[bottom:], heights[bottom::-1]):
        barriers, here = np.maximum.accumulate(side)[1:-1], side[1:-1]
        wells = (here <= side[:-2]) & (here <= side[2:]) & (here < np.minimum(barriers - 2, HIGHEST_WELL))
        highest = here[wells].max(initial=highest)
    return float(highest) if highest > FIRST_DEPTH / 4 else 0.0

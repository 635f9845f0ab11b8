"""The test of a sample against a fluid: of its density ρ, and of its momentum ρu if the sample has velocities.

A fluid may hold point masses, which its grid smears, and it is known only to an error in W1. Counts in bins with
sharp edges would hold that error against the sample. So each statistic here is the mean of a Lipschitz function, of
which an error in W1 moves a known amount: tents on a row of knots, and the moments. Each gets Student's t.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy.special import stdtr

from ..models.arguments import Array
from ..models.problem import Problem
from ..results.fluid import Flow
from ..results.snapshot import Snapshot
from ..simd import LANES, load, splat, store, where_above
from .samples import Groups, Sample
from .verdict import ensemble_bias

MOST_KNOTS = {1: 14, 2: 5}  # per axis: more see finer features, and each of them less surely
PER_TENT = 40  # samples, for Student's t to hold in its tail
FINE_BINS = {1: 2048, 2: 192}  # per axis, on which the fluid is summed
KNOT_TAIL = 0.02  # the mass beyond the outer knots, where their tents stay level
TRUE_ERROR = 2.0  # over the solver's estimate of it
POINT_MASS, POINT_WIDTH = 0.1, 0.05  # this mass within so many deviations, and no smooth peak, is a δ-shock
STICKY_NOISE = 2.5  # standard errors of the start, by which a sample's own δ-shock may be off
LEAST_SPACING = 6.0  # of the knots, in W1 errors: a narrower tent would be forgiven everything
LEAST_SPEED = 0.3  # of the mean speed so far: a cold fluid can be at rest everywhere, where the step's bias is not
# By lane, a cell's corners twice: their tents are (row 0 + a · row 1)(row 2 + b · row 3), squared where row 4 is 1.
CORNERS = np.array([[1, 1, 0, 0] * 2, [-1, -1, 1, 1] * 2, [1, 0] * 4, [-1, 1] * 4, [0] * 4 + [1] * 4], float)


@dataclass(frozen=True, eq=False)
class FlowFinding:
    """What one or two position axes show at one time.

    Arrays have a row for ρ, and one for each component of ρu. Their columns are the tents, and then the moments: of 1
    and y and y² on one axis, and of y₁y₂ on two, where y is the position in deviations from the fluid's mean.
    """

    view: tuple[int, ...]
    knots: list[Array]
    expected: Array
    excess: Array  # of the sample over the fluid
    errors: Array  # its standard errors
    slack: Array  # what the fluid's own error explains
    p_values: Array
    is_tested: Array
    effective_size: float

    @property
    def tents(self) -> int:
        return int(np.prod([len(line) for line in self.knots]))

    @property
    def total_variation(self) -> float:
        return float(np.abs(self.excess[0, : self.tents]).sum() / 2)

    @property
    def noise_floor(self) -> float:
        return float(self.errors[0, : self.tents].sum() / np.sqrt(2 * np.pi))

    @property
    def noise(self) -> Array:
        """The standard errors of the position's moments."""
        return self.errors[0, self.tents :][self.is_tested[0, self.tents :] > 0]

    @property
    def p_moments(self) -> Array:
        return self.p_values[:, self.tents :][self.is_tested[:, self.tents :] > 0]

    @property
    def p_shape(self) -> float | None:
        tested = self.p_values[:, : self.tents][self.is_tested[:, : self.tents] > 0]
        return float(min(tested.min() * len(tested), 1.0)) if len(tested) else None

    @property
    def scores(self) -> Array:
        """The excess that the fluid's error does not explain, in standard errors."""
        return self.is_tested * np.sign(self.excess) * np.maximum(np.abs(self.excess) - self.slack, 0) / self.errors

    def worst_moment(self, axes: tuple[str, ...]) -> tuple[float, str]:
        scores, names = self.scores[:, self.tents :], [axes[i] for i in self.view]
        row, column = np.unravel_index(np.abs(scores).argmax(), scores.shape)
        factors = names if len(names) == 2 else names * int(column)
        product = "·".join(factors + [f"v{row}"] * bool(row))
        moment = f"the {'variance of ' + names[0] if factors == names * 2 else 'mean of ' + product}"
        score = scores[row, column]
        return abs(score), f"{moment} is {abs(score):.1f} standard errors too {'high' if score > 0 else 'low'}"

    def wrong_shape(self, axes: tuple[str, ...]) -> str:
        row = np.abs(self.scores[:, : self.tents]).max(axis=1).argmax()
        names = " and ".join(axes[i] for i in self.view)
        return f"the {'momentum' if row else 'density'} along {names} has the wrong shape"


def judge_flow(sample: Sample, view: tuple[int, ...]) -> FlowFinding:
    fluid, d = sample.snapshot, len(sample.snapshot.axes)
    mean, deviation = fluid.mean[list(view)], np.sqrt(np.diag(fluid.cov))[list(view)]
    lines, totals = _fine_histogram(fluid, view, len(sample.groups.state) > d)
    blur, jitter = _uncertainty(sample, view, lines, totals[0])
    count = int(np.clip((sample.size / PER_TENT) ** (1 / len(view)), 2, MOST_KNOTS[len(view)]))
    knots = [_knots(line, totals[0], i, count, LEAST_SPACING * blur[i]) for i, line in enumerate(lines)]
    frame = np.array([[k[0], k[1] - k[0], len(k), m, s] for k, m, s in zip(knots, mean, deviation, strict=True)])

    def means(groups: Groups) -> tuple[Array, Array]:
        """Per group, each statistic and the mean of its terms' squares."""
        state = groups.state
        weights = np.concatenate([np.ones_like(state[:1]), state[d:]])
        return tuple(_sums(state[view[0]], state[view[-1]], weights, frame) / groups.n)

    points = [z.reshape(1, -1) for z in np.meshgrid(*lines, indexing="ij")]
    expected = _sums(points[0], points[-1], totals.reshape(len(totals), 1, -1), frame)[0, 0]
    tents = expected.shape[1] - (3 if len(view) == 1 else 1)
    expected[0, tents:] = [1, 0, 1] if len(view) == 1 else fluid.cov[view] / deviation.prod()
    seen, squares = (part.mean(axis=0) for part in means(sample.groups))

    # As for a density, the noise is the larger of what the sample and the fluid would give to independent draws.
    mass = np.append(np.maximum(expected[0, :tents], 0) + 3 / sample.size, [1, 1, 2] if len(view) == 1 else 1)
    speed = np.append(1, np.sqrt(squares[1:, :tents].sum(axis=1) + _least_speed(sample) ** 2))[:, None]
    floor = mass * np.where(np.arange(len(mass)) < tents, (2 / 3) ** len(view), 1) * np.ones_like(speed)
    floor[0, :tents] = np.maximum(floor[0, :tents] - expected[0, :tents] ** 2, 3 / sample.size)
    floor[1:] *= (LEAST_SPEED * speed[1:]) ** 2
    floor[1:, :tents] += 3 * speed[1:] ** 2 / sample.size
    independent = np.sqrt(np.maximum(squares - 2 * seen * expected + expected**2, floor))
    estimates: list[tuple[Array, float]] = [(independent, sample.size - 1)]
    for groups in sample.witnesses:
        estimates.append((means(groups)[0].std(axis=0, ddof=1) * np.sqrt(groups.n), groups.count - 1))
    noises = np.maximum([scatter for scatter, _ in estimates], 1e-300) / np.sqrt(sample.size)

    shift = np.max(blur / deviation)  # y² is four times as steep as y, two deviations out
    moves = np.append(np.full(tents, blur @ (1 / frame[:, 1])), [0, shift, 4 * shift] if len(view) == 1 else 2 * shift)
    slack = speed * moves
    slack[1:] += (TRUE_ERROR * fluid.error_estimate * speed[1:] + jitter) * mass
    excess, errors = seen - expected, noises.max(axis=0)
    gap = np.maximum(np.abs(excess) - slack - np.minimum(ensemble_bias(sample) * independent, errors), 0)
    tails = [2 * stdtr(freedom, -gap / noise) for noise, (_, freedom) in zip(noises, estimates, strict=True)]
    is_tested = np.ones_like(expected)
    is_tested[:, :tents] = sample.size >= PER_TENT * tents / 2
    if len(view) == 1:  # the mass is 1, and the mean velocity is the same on every axis
        is_tested[: None if view[0] else 1, tents] = 0
    size = float(((independent / errors)[is_tested > 0] ** 2).min())
    return FlowFinding(view, knots, expected, excess, errors, slack, np.max(tails, axis=0), is_tested, size)


def _fine_histogram(fluid: Snapshot, view: tuple[int, ...], with_momentum: bool) -> tuple[list[Array], Array]:
    """The centres of fine bins on the axes of `view`, and in each the mass and then the momenta, of a unit mass."""
    support = fluid.law.support(1e-9)
    edges = [np.linspace(support[i, 0], support[i, 1], FINE_BINS[len(view)] + 1) for i in view]
    cuts = [edges[view.index(i)] if i in view else np.array([-np.inf, np.inf]) for i in range(len(support))]
    totals = fluid.bin_masses(cuts)[None]
    if with_momentum:
        assert isinstance(fluid, Flow)
        totals = np.concatenate([totals, fluid.bin_momenta(cuts)])
    lines = [(line[1:] + line[:-1]) / 2 for line in edges]
    return lines, totals.reshape(-1, *map(len, lines)) / totals[0].sum()


def _uncertainty(sample: Sample, view: tuple[int, ...], lines: list[Array], masses: Array) -> tuple[Array, float]:
    """How far the fluid may be from a right sample, beyond the noise: per axis in W1, and in velocity.

    That is the solver's error, and at a shock that of the fine bins. And particles that stick together share the
    noise of all that they started with, which their scatter no longer shows.
    """
    fluid, problem, d = sample.snapshot, sample.snapshot.problem, len(sample.snapshot.axes)
    problem = problem if problem and problem.dim == d else None
    unit = np.sqrt(np.maximum(np.diag(fluid.cov), np.diag(problem.cov)[:d] if problem else 0))[list(view)]
    is_sharp, widths = fluid.law.detail[list(view)] == 0, np.array([line[1] - line[0] for line in lines])
    blur = TRUE_ERROR * fluid.error_estimate * unit + is_sharp * widths / 2
    peaks = []
    for i, line in enumerate(lines):
        below = np.cumsum(masses.reshape(len(line), -1).sum(axis=1 - i))
        peaks.append((np.interp(line + POINT_WIDTH * unit[i], line, below) - below).max())
    if problem is None or not (sample.may_stick & is_sharp & (np.array(peaks) > POINT_MASS)).any():
        return blur, 0.0
    chance, spread = STICKY_NOISE / np.sqrt(sample.size), np.sqrt(np.diag(problem.cov)[d:].max())
    friction, span = getattr(problem.model, "drag", 0), fluid.time - problem.start.time
    way = _gain(problem) * spread * min(span, 1 / friction if friction else span)
    return blur + chance * (unit + way), chance * max(spread, _least_speed(sample))


def _gain(problem: Problem) -> float:
    """‖L‖ at the start."""
    d = problem.dim
    return float(np.linalg.norm(problem.model.preconditioner(problem.mean[:d], problem.cov[:d, :d]), 2))


def _knots(line: Array, masses: Array, axis: int, count: int, least: float) -> Array:
    below = np.cumsum(masses.reshape(len(line), -1).sum(axis=1 - axis))
    low, high = np.interp([KNOT_TAIL, 1 - KNOT_TAIL], np.maximum.accumulate(below), line)
    spacing = max((high - low) / (count - 1), least)
    count = max(round((high - low) / spacing) + 1, min(count, 3))
    return (low + high) / 2 + spacing * (np.arange(count) - (count - 1) / 2)


def _least_speed(sample: Sample) -> float:
    fluid, problem = sample.snapshot, sample.snapshot.problem
    if problem is None or fluid.time == problem.start.time or len(fluid.mean) != problem.dim:
        return 1e-100
    d = problem.dim
    way = np.abs(fluid.mean - problem.mean[:d]) + np.abs(np.diag(fluid.cov) ** 0.5 - np.diag(problem.cov)[:d] ** 0.5)
    return float(way.max() / _gain(problem) / (fluid.time - problem.start.time)) + 1e-100


@njit(cache=True, fastmath={"contract", "reassoc"}, error_model="numpy")
def _sums(first: Array, last: Array, weights: Array, frame: Array) -> Array:
    """Σ w f and Σ (w f)², of shape (2, groups, weights, functions), over points with a row for each group.

    A row of `frame` is an axis' first knot, their spacing and count, and its mean and deviation. Each cell between
    knots gathers both sums for the tents at its corners as one vector.
    """
    is_pair, n = len(frame) == 2, np.uint64(first.shape[1])
    rows, columns = int(frame[0, 2]), int(frame[1, 2]) if is_pair else 1
    tents = rows * columns
    sums, cells = (
        np.zeros((2, len(first), len(weights), tents + (1 if is_pair else 3))),
        np.empty((len(weights), tents, LANES)),
    )
    (knot_a, mean_a), (knot_b, mean_b) = (frame[0, 0], frame[0, 3]), (frame[-1, 0], frame[-1, 3])
    per_a, per_b, top_b = 1 / frame[0, 1], 1 / frame[-1, 1], max(columns - 1.000001, 0.0)
    for g in range(len(first)):
        cells.fill(0)
        for p in range(n):
            a = min(max((first[g, p] - knot_a) * per_a, 0.0), rows - 1.000001)
            b = min(max((last[g, p] - knot_b) * per_b, 0.0), top_b)
            f = (load(CORNERS, 0) + load(CORNERS, LANES) * splat(a - int(a))) * (
                load(CORNERS, 2 * LANES) + load(CORNERS, 3 * LANES) * splat(b - int(b))
            )
            for c in range(np.uint64(len(weights))):
                term, to = f * splat(weights[c, g, p]), (np.int64(c) * tents + int(a) * columns + int(b)) * LANES
                store(
                    cells,
                    to,
                    load(cells, to) + term * where_above(load(CORNERS, 4 * LANES), splat(0.0), term, splat(1.0)),
                )
        for c in range(len(weights)):
            for cell in range(tents):
                for lane in range(LANES):
                    tent = cell + lane // 2 % 2 * columns + lane % 2
                    if tent < tents:
                        sums[lane // 4, g, c, tent] += cells[c, cell, lane]
            for k in range(1 if is_pair else 3):  # y₁y₂, or else 1, y and y²
                a0, a1 = (0.0, 1 / frame[0, 4]) if is_pair or k > 0 else (1.0, 0.0)
                b0, b1 = (0.0, 1 / frame[-1, 4]) if is_pair or k > 1 else (1.0, 0.0)
                total = square = 0.0
                for p in range(n):
                    moment = weights[c, g, p] * (a0 + a1 * (first[g, p] - mean_a)) * (b0 + b1 * (last[g, p] - mean_b))
                    total, square = total + moment, square + moment * moment
                sums[0, g, c, tents + k], sums[1, g, c, tents + k] = total, square
    return sums

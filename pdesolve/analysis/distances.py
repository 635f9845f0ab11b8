"""Distances between two laws, whatever their grids."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtri, xlogy

from ..mesh.grid import Axis, Grid, covering_axes
from ..mesh.streams import slabs
from ..mesh.table import FINEST_QUADRATURE
from ..models.arguments import Array, is_singular
from ..models.axes import position_axes
from ..models.laws import Normal, open_mesh
from ..models.starts import Gaussian
from ..results.closed_forms import EquilibriumSnapshot, GaussianSnapshot, GibbsSnapshot
from ..results.snapshot import Snapshot
from .marginals import project, wasserstein

METRICS = ("l1", "kl", "w1", "w2")
REFINE_ABOVE = 1e-4  # an L1 distance; a smaller one is not refined, since interpolation would add an error of its own
GAUSSIAN_CELLS = 1.2  # per deviation: the midpoint rule is then wrong by 1e-12
SOBOL_POINTS = 2**17
DIRECTIONS = 60  # of a sliced distance: a multiple of every number of axes from 2 to 6
LINE_POINTS, SLICE_POINTS = 2**13, 2**9
NOISE_FLOOR = 1e-13  # of a table's peak: below it, its values say nothing
UNSEEN_MASS = 1e-3  # of a, where b has nothing, from which KL is infinite


def distance(a: Snapshot | Gaussian, b: Snapshot | Gaussian, metric: str = "l1") -> float:
    """The distance between two snapshots, on the axes that both have.

    "l1" is ∫|a − b| and "kl" is ∫ a log(a/b). "w1" and "w2" are Wasserstein distances, sliced beyond one axis: the mean
    of W₁, or the root mean square of W₂, over directions.
    """
    a, b = _as_snapshot(a, "a"), _as_snapshot(b, "b")
    if not isinstance(metric, str) or metric.lower() not in METRICS:
        raise ValueError(f"unknown metric {metric!r}: give one of {', '.join(map(repr, METRICS))}")
    shared = [axis for axis in a.axes if axis in b.axes]
    if not shared:
        raise ValueError(f"a has the axes {', '.join(a.axes)} and b has {', '.join(b.axes)}: they must share one")
    a, b, metric = a.marginal(*shared), b.marginal(*shared), metric.lower()
    if metric in ("w1", "w2"):
        return _sliced(a, b, int(metric[1]))
    for name, snapshot in (("a", a), ("b", b)):
        if isinstance(snapshot.law, Normal) and is_singular(snapshot.cov):
            raise ValueError(f"{name} has no density, because its covariance is singular: use metric='w1' or 'w2'")
    if isinstance(a.law, Normal) and isinstance(b.law, Normal):
        return _gaussian_l1(a.law, b.law) if metric == "l1" else _gaussian_kl(a.law, b.law)
    return _l1(a, b) if metric == "l1" else _kl(a, b)


def _as_snapshot(value: Any, name: str) -> Snapshot:
    if isinstance(value, Gaussian):
        return GaussianSnapshot(value.time, position_axes(value.dim), value.law)
    if not isinstance(value, Snapshot):
        raise TypeError(
            f"{name} must be a snapshot, such as solution.at(t), not {type(value).__name__}. For particles, use compare"
        )
    return value


def _sliced(a: Snapshot, b: Snapshot, order: int) -> float:
    axes = len(a.axes)
    if axes == 1:
        return wasserstein(a, b, order, LINE_POINTS) ** (1 / order)
    if axes == 2:
        angles = np.pi * (np.arange(DIRECTIONS) + 0.5) / DIRECTIONS
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
    else:  # whole orthonormal frames, which average a quadratic form exactly
        frames = np.random.default_rng(0).standard_normal((math.ceil(DIRECTIONS / axes), axes, axes))
        directions = np.linalg.qr(frames)[0].reshape(-1, axes)
    costs = [wasserstein(project(a, u), project(b, u), order, SLICE_POINTS) for u in directions]
    return float(np.mean(costs) ** (1 / order))


def _relative(a: Normal, b: Normal) -> tuple[Array, Array]:
    """(m, δ) such that a is N(m, diag(1 + δ)) in coordinates where b is N(0, I). Close laws keep their digits."""
    whiten = solve_triangular(np.linalg.cholesky(b.cov), np.eye(len(b.mean)), lower=True)
    excess, basis = np.linalg.eigh(whiten @ (a.cov - b.cov) @ whiten.T)
    return basis.T @ whiten @ (a.mean - b.mean), np.maximum(excess, np.finfo(float).eps - 1)


def _gaussian_kl(a: Normal, b: Normal) -> float:
    shift, excess = _relative(a, b)
    if np.abs(excess).max() < 0.5:
        return float(shift @ shift + (excess - np.log1p(excess)).sum()) / 2
    return float(shift @ shift + excess.sum() - np.linalg.slogdet(a.cov)[1] + np.linalg.slogdet(b.cov)[1]) / 2


def _gaussian_l1(a: Normal, b: Normal) -> float:
    """2 E_a (1 − b/a)₊, on Sobol points. The integrand is bounded, and as small as the distance."""
    from scipy.stats import qmc

    shift, excess = _relative(*sorted([a, b], key=lambda law: np.linalg.slogdet(law.cov)[1]))
    z = ndtri(qmc.Sobol(len(shift), seed=0).random(SOBOL_POINTS) + 2.0**-31)
    log_ratio = (np.log1p(excess).sum() - shift @ shift - (z * z) @ excess) / 2 - z @ (shift * np.sqrt(1 + excess))
    return float(-2 * np.expm1(np.minimum(log_ratio, 0)).mean()) + 0.0


def _extent(snapshot: Snapshot, tail: float) -> list[Axis]:
    """Axes that hold the law and integrate it to round-off."""
    if not isinstance(snapshot.law, Normal):
        return list(snapshot.grid.axes)
    bounds, widths = snapshot.law.support(tail), snapshot.law.detail / GAUSSIAN_CELLS
    return covering_axes(bounds, widths)


def _overlap(a: Snapshot, b: Snapshot) -> Grid | None:
    """Cells where both laws have mass. On each axis they are the finer law's own, which spares interpolation."""
    axes = []
    for pair in zip(_extent(a, 1e-16), _extent(b, 1e-16), strict=True):
        fine, other = sorted(pair, key=lambda axis: axis.width)
        first = max(math.floor((other.low - fine.low) / fine.width + 1e-9), 0)
        last = min(math.ceil((other.high - fine.low) / fine.width - 1e-9), fine.cells)
        if last <= first:
            return None
        axes.append(Axis(fine.low + first * fine.width, fine.low + last * fine.width, last - first))
    return Grid(axes)


def _refined(grid: Grid) -> Grid:
    factor = int(np.clip((FINEST_QUADRATURE / 4 / grid.size) ** (1 / len(grid.axes)), 1, 64))
    return Grid([Axis(axis.low, axis.high, factor * axis.cells) for axis in grid.axes])


def _meshes(grid: Grid) -> Iterator[list[Array]]:
    """The lines of each slab of the grid."""
    lines = grid.centres
    return ([lines[0][rows], *lines[1:]] for rows in slabs(grid.shape))


def _l1(a: Snapshot, b: Snapshot) -> float:
    grid = _overlap(a, b)
    if grid is None:
        return a.mass + b.mass
    value = _l1_on(grid, a, b)
    return _l1_on(fine, a, b) if value > REFINE_ABOVE and (fine := _refined(grid)) != grid else value


def _l1_on(grid: Grid, a: Snapshot, b: Snapshot) -> float:
    """The midpoint sum of |a − b|, corrected for its kinks, plus the mass that either has outside the grid."""
    total, seen, kinks = 0.0, 0.0, np.zeros(len(grid.axes))
    previous = None
    for lines in _meshes(grid):
        gap, other = a.law.on_mesh(lines), b.law.on_mesh(lines)
        seen += gap.sum() + other.sum()
        gap = gap - other
        total += np.abs(gap).sum()
        for i in range(gap.ndim):
            rows = np.moveaxis(gap, i, 0)
            kinks[i] += _kink_correction(rows[:-1], rows[1:])
        if previous is not None:
            kinks[0] += _kink_correction(previous, gap[:1])
        previous = gap[-1:]
    inside = total * np.prod(1 + kinks / total) * grid.cell_volume if total else 0.0
    return float(min(inside + abs(a.mass + b.mass - seen * grid.cell_volume), a.mass + b.mass))


def _kink_correction(left: Array, right: Array) -> float:
    """Euler–Maclaurin: a zero of g at the part t of the way between two nodes costs Σ|g| the amount |Δg| B₂(t)."""
    crossed = (left > 0) != (right > 0)
    before, after = np.abs(left[crossed]), np.abs(right[crossed])
    t = before / (before + after)
    return float((before + after) @ (t * t - t + 1 / 6))


def _kl(a: Snapshot, b: Snapshot) -> float:
    """Σ a log(a/b) − a, plus the mass of b: first-order errors of either law cancel in it."""
    known = b.law if isinstance(b.law, Normal) else b if isinstance(b, EquilibriumSnapshot | GibbsSnapshot) else None
    grid = Grid(_extent(a, 1e-12)) if known else _overlap(a, b)
    if grid is None:
        return math.inf
    if isinstance(a.law, Normal) and known:  # b may have detail that a lacks
        grid = _refined(grid)
    floor = 0.0 if known else NOISE_FLOOR * b.values.max()
    total, seen = 0.0, 0.0
    for lines in _meshes(grid):
        f = _density(a, grid, lines)
        if known:
            with np.errstate(invalid="ignore"):
                cross = np.where(f > 0, f * known.log_density(open_mesh(lines)), 0)
            seen += f.sum()
        else:
            g = b.law.on_mesh(lines)
            cross = xlogy(f, np.maximum(g, np.minimum(f, floor)))
            seen += f[g > floor].sum()
        total += (xlogy(f, f) - cross - f).sum()
    if a.mass - seen * grid.cell_volume > UNSEEN_MASS or math.isnan(total):
        return math.inf
    return max(float(total * grid.cell_volume + b.mass), 0.0)


def _density(snapshot: Snapshot, grid: Grid, lines: Sequence[Array]) -> Array:
    """The density, with the round-off of interpolation set to 0: far out, log b would magnify it."""
    values = snapshot.law.on_mesh(lines)
    return np.where(values > 1e-16 / (grid.size * grid.cell_volume), values, 0)

"""Laws on a line: the projections of a snapshot, and Wasserstein distances through distribution functions."""

import math
from functools import reduce

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy import fft
from scipy.special import erf, ndtri

from ..mesh.cells import Cells
from ..mesh.grid import Axis, Grid
from ..mesh.series import cosine_coefficients, waves
from ..mesh.table import Table
from ..models.arguments import Array
from ..models.laws import Normal
from ..results.closed_forms import GaussianSnapshot, Thermal
from ..results.snapshot import Snapshot

SAMPLE_POINTS = 512  # at least, across a law's bulk, at which its distribution function is compared with a sample's
TAIL, BULK_TAIL = 1e-17, 1e-3  # the mass on each side of a law's support, and of its bulk
DEPOSITED = 2**16  # parts of cells in a projection: it is blurred by the width of one


def _line(bounds: Array, points: int) -> Array:
    return np.linspace(bounds[0, 0], bounds[0, 1], points)


def _edges(line: Snapshot, points: int) -> Array:
    """Points that cover a law with one axis: half of them its bulk, and half its whole support."""
    if isinstance(line.law, Normal):
        if not line.law.deviation[0]:
            return np.array([line.mean[0], np.nextafter(line.mean[0], np.inf)])
        return _line(line.law.support(TAIL), points)
    count = max(points // 2, min(4 * line.grid.shape[0], 4 * points))
    return np.union1d(_line(line.grid.bounds, count), _line(line.law.support(BULK_TAIL), count))


def _distribution(line: Snapshot, edges: Array) -> Array:
    """The mass below each of `edges`, which cover the support, as a share of the whole."""
    step = 2**11
    pieces = [edges[at : at + step + 1] for at in range(0, len(edges) - 1, step)]
    if isinstance(line.law, Table) and not isinstance(line.law, Cells):
        # With this many edges, it is cheaper to transform the values than the weights.
        series = cosine_coefficients(line.values)
        masses = [np.diff(series @ waves(*line.grid.axes[0], piece, 1)[0]) for piece in pieces]
    else:
        masses = [line.bin_masses([piece]) for piece in pieces]
    below = np.cumsum(np.concatenate([[0.0], *masses]))
    return np.maximum.accumulate(np.clip(below / below[-1], 0, 1))


def wasserstein(a: Snapshot, b: Snapshot, order: int, points: int) -> float:
    """W₁, or W₂ squared, between laws with one axis. They share their mesh, so that its errors cancel."""
    if isinstance(a.law, Normal) and isinstance(b.law, Normal):
        shift, stretch = abs(float(a.mean[0] - b.mean[0])), abs(float(a.law.deviation[0] - b.law.deviation[0]))
        if order == 2 or stretch <= 1e-8 * shift:
            return shift**2 + stretch**2 if order == 2 else shift
        ratio = shift / stretch / math.sqrt(2)
        return stretch * math.sqrt(2 / math.pi) * math.exp(-(ratio**2)) + shift * float(erf(ratio))
    edges = np.union1d(_edges(a, points), _edges(b, points))
    first, second = _distribution(a, edges), _distribution(b, edges)
    if order == 1:
        return float(np.trapezoid(np.abs(first - second), edges))
    # Both quantile functions are linear between the levels that either takes, so Gauss's two-point rule is exact.
    levels = np.unique(np.clip(np.union1d(first, second), 1e-15, 1 - 1e-15))  # further out they are round-off
    nodes = levels[:-1] + np.outer(0.5 + np.array([-1, 1]) / math.sqrt(12), np.diff(levels))
    gaps = np.interp(nodes, first, edges) - np.interp(nodes, second, edges)
    return float((gaps**2).mean(axis=0) @ np.diff(levels))


def distance_to_sample(line: Snapshot, sample: Array) -> float:
    """W₁ between a law with one axis and the empirical law of `sample`. Only what lies outside its bulk is sorted."""
    whole = line.law.support(TAIL) if isinstance(line.law, Normal) else line.grid.bounds
    count = SAMPLE_POINTS if isinstance(line.law, Normal) else min(max(4 * line.grid.shape[0], SAMPLE_POINTS), 2**13)
    bulk, coarse = _line(line.law.support(BULK_TAIL), count), _line(whole, count // 2)
    before, after = coarse[coarse < bulk[0]], coarse[coarse > bulk[-1]]
    inside, outside = _tally(sample.ravel(), bulk[0], bulk[-1], count - 1)
    outside.sort()
    edges = np.concatenate([before, bulk, after])
    counts = np.searchsorted(outside, edges)
    beyond = (edges[0] - outside[: counts[0]]).sum() + (outside[counts[-1] :] - edges[-1]).sum()
    counts[len(before) + 1 : len(before) + count] += inside.cumsum()
    counts[len(before) + count :] += sample.size - len(outside)
    gap = np.abs(counts / sample.size - _distribution(line, edges))
    return float(np.trapezoid(gap, edges) + beyond / sample.size)


@njit(cache=True, error_model="numpy")
def _tally(sample: Array, low: float, high: float, cells: int) -> tuple[NDArray[np.int64], Array]:
    """The counts in equal cells between `low` and `high`, and the samples that are in none."""
    counts, outside, found, scale = np.zeros(cells, np.int64), np.empty(len(sample)), 0, cells / (high - low)
    for x in sample:
        at = (x - low) * scale
        if 0 <= at < cells:
            counts[np.uint32(np.int32(at))] += 1
        else:
            outside[found] = x
            found += 1
    return counts, outside[:found]


def project(snapshot: Snapshot, direction: Array) -> Snapshot:
    """The law of direction · z. For a smooth table it comes from the Fourier transform along that direction."""
    law, centre = snapshot.law, float(direction @ snapshot.mean)
    if isinstance(law, Normal):
        variance = max(direction @ law.cov @ direction, 0.0)
        return GaussianSnapshot(snapshot.time, ["x1"], Normal(np.array([centre]), np.array([[variance]])))
    if isinstance(law, Cells):
        return Snapshot(snapshot.time, ["x1"], _deposit(law, direction))
    table = law.position if isinstance(law, Thermal) else law
    slopes, rest = direction[: table.values.ndim], direction[table.values.ndim :]
    blur = math.sqrt(law.temperature * rest @ rest) if len(rest) else 0.0
    offsets = slopes[:, None] * (table.grid.bounds - table.mean[:, None])
    margin = -ndtri(TAIL) * blur
    width = max(np.abs(slopes * table.grid.widths).max(), blur / 3)
    axis = Axis.covering(offsets.min(axis=1).sum() - margin, offsets.max(axis=1).sum() + margin, width)
    wavenumbers = 2 * np.pi * fft.rfftfreq(axis.cells, axis.width)
    lines = [slope * (x - mean) for slope, x, mean in zip(slopes, table.grid.centres, table.mean, strict=True)]
    spectrum = _transform(table.values, [np.exp(-1j * np.outer(line, wavenumbers)) for line in lines])
    spectrum *= (
        np.exp(1j * wavenumbers * axis.centres[0] - (blur * wavenumbers) ** 2 / 2) * table.grid.cell_volume / axis.width
    )
    return Snapshot(snapshot.time, ["x1"], Table(Grid([axis.moved(centre)]), fft.irfft(spectrum, axis.cells)))


def _deposit(law: Cells, direction: Array) -> Cells:
    """A Fourier transform would ring at a shock. So parts of cells are shared between the two nearest of a line."""
    parts = int(np.clip((DEPOSITED / law.grid.size) ** (1 / len(direction)), 1, 8))
    grid = Grid([axis._replace(cells=parts * axis.cells) for axis in law.grid.axes])
    masses = law.bin_masses([axis.faces for axis in grid.axes]).ravel()
    along = reduce(np.add.outer, [slope * x for slope, x in zip(direction, grid.centres, strict=True)]).ravel()
    width = np.abs(direction * grid.widths).max()
    line = Axis.covering(along.min() - 2 * width, along.max() + 2 * width, width)
    beyond, cell = np.modf(line.in_cells(along))
    shares = [
        np.bincount(cell.astype(int) + k, masses * part, line.cells) for k, part in enumerate([1 - beyond, beyond])
    ]
    return Cells(Grid([line]), (shares[0] + shares[1]) / line.width)


def _transform(values: Array, phases: list[Array]) -> Array:
    """Σ values[i, j, …] phases[0][i, k] phases[1][j, k] … for each k, as one real matrix product."""

    def joined(factors: list[Array]) -> Array:
        return reduce(lambda a, b: (a[:, None] * b).reshape(-1, a.shape[1]), factors, np.ones_like(phases[0][:1]))

    front, back = joined(phases[: len(phases) // 2]), joined(phases[len(phases) // 2 :])
    return ((values.reshape(len(front), -1) @ back.view(float)).view(complex) * front).sum(axis=0)

"""The two tests of a sample against a marginal with one or two axes: of its moments, and of its shape.

Interacting particles share one random L, which moves and stretches the whole ensemble by more than independent samples
would. So the shape is judged without its affine part, and the moments against the scatter of whole ensembles.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from statistics import median

import numpy as np
from numba import njit
from scipy.linalg.lapack import dsyevr
from scipy.special import chdtrc, fdtrc, stdtr

from ..models.arguments import Array
from .bins import LEAST_COUNT, Bins
from .samples import Groups, Sample

BIAS = 10.0  # of a moment in an ensemble of N, in deviations/N: 2 to 13 were measured
PILOT_MODES = 2  # leading directions of the pilots' shape residuals that are not held against the sample
STANDS_OUT = 1.6  # a bin's variance over the usual one; less is the chance of measuring it on a few groups
OWN_FRAME = 50  # particles that an ensemble needs, to be whitened by its own moments without distortion
MOST_UNSEEN = 2.0  # the factor by which a short chain's noise may be raised: more would excuse a narrow one
STRAY_MASS = 1e-5  # of the solution's far tails: less would hold a few draws of burn-in against a chain


@dataclass(frozen=True, eq=False)
class Finding:
    """What one marginal shows at one time. The moments are those of `Bins.moments`, in its whitened units."""

    sample: Sample
    view: tuple[int, ...]
    bins: Bins
    offsets: Array  # of the sample's moments from the solution's
    noise: Array  # their standard errors
    p_moments: Array
    p_shape: float | None  # None if the sample is too small for bins

    @cached_property
    def excess(self) -> Array:
        """Of each bin's share over its mass, in the solution's own frame."""
        return _mean(self.bins.shares(self.sample.groups, self.bins.frame)) - self.bins.masses

    @cached_property
    def bin_noise(self) -> Array:
        variance = self.bins.masses * (1 - self.bins.masses)
        for groups in self.sample.witnesses:
            ratios = groups.n * _scatter(self.bins.shares(groups, self.bins.frame)) ** 2 / variance
            usual = max(median(ratios.tolist()), 1.0)
            variance = variance * np.where(ratios > STANDS_OUT * usual, ratios, usual)
        return np.sqrt(variance / self.sample.size)

    @property
    def total_variation(self) -> float:
        return float(np.abs(self.excess).sum() / 2)

    @property
    def noise_floor(self) -> float:
        """The total variation that a right sample has on average."""
        return float(self.bin_noise.sum() / np.sqrt(2 * np.pi))

    @property
    def effective_size(self) -> float:
        return float((self.bins.partition.moment_scatter / self.noise).min() ** 2)

    def worst_moment(self, axes: tuple[str, ...]) -> tuple[float, str]:
        """Its standard errors, and a clause that says so."""
        scores, names = self.offsets / self.noise, " and ".join(axes[i] for i in self.view)
        k = int(np.argmax(np.abs(scores)))
        size = f"{abs(scores[k]):.1f} standard errors"
        if len(self.view) == 2:
            return abs(scores[k]), f"the joint moments of {names} are {size} off"
        return abs(
            scores[k]
        ), f"the {('mean', 'variance')[k]} of {names} is {size} too {'high' if scores[k] > 0 else 'low'}"

    def wrong_shape(self, axes: tuple[str, ...]) -> str:
        return f"the histogram of {' and '.join(axes[i] for i in self.view)} has the wrong shape"


def ensemble_bias(sample: Sample) -> float:
    """The size of the moments' 1/N bias, in deviations."""
    return BIAS / sample.groups.n if sample.kind == "ensembles" else 0.0


def judge(cases: Sequence[tuple[Sample, tuple[int, ...]]]) -> list[Finding]:
    """Each sample on its view. A stage is done for all before the next, which keeps its code in the cache."""
    binned = [(sample, view, Bins(sample, view)) for sample, view in cases]
    moments, shapes = [_test_moments(*case) for case in binned], [_test_shape(*case) for case in binned]
    return [Finding(*case, *found, p_shape) for case, found, p_shape in zip(binned, moments, shapes, strict=True)]


def _mean(rows: Array) -> Array:
    """On arrays this small, most of the time of NumPy's `mean` and `std` goes on their options."""
    return rows[0] if len(rows) == 1 else rows.sum(axis=0) / len(rows)


def _scatter(rows: Array) -> Array:
    return np.sqrt(((rows - _mean(rows)) ** 2).sum(axis=0) / (len(rows) - 1))


def _test_moments(sample: Sample, view: tuple[int, ...], bins: Bins) -> tuple[Array, Array, Array]:
    """Student's t for each moment, under whichever estimate of the noise is kindest to it.

    The noise is never taken to be less than that of independent samples, by the law's fourth moments or by the
    sample's own: either alone misjudges one tail of a variance, which is skewed.
    """
    pooled, usual, root_size = sample.kind == "chains", bins.partition.moment_scatter, math.sqrt(sample.size)
    frames = sample.groups.frames(view, pooled)
    offsets = _mean(bins.moments(frames))
    scatters = [_scatter(bins.moments(g.frames(view, pooled))) * math.sqrt(g.n) for g in sample.witnesses]
    # Only a covariance that is off by much needs the sample's own fourth moments.
    is_off = np.abs(offsets) * root_size > 2 * reduce(np.maximum, scatters, usual)
    own = _own_scatter(sample, view, bins) if is_off[int(not pooled) :].any() else usual
    # Each estimate is a gap, the deviation of one sample's part in it, and the degrees of freedom of that.
    estimates: list[tuple[Array, Array, float]] = [(offsets, np.maximum(usual, own), sample.size - 1)]
    # A chain that has not yet met the tails scatters too little, in each batch as in each draw.
    unseen = np.clip(usual / (own + 1e-300), 1, MOST_UNSEEN) if pooled else 1
    estimates += [(offsets, unseen * s, g.count - 1) for s, g in zip(scatters, sample.witnesses, strict=True)]
    if sample.pilots is not None and sample.groups.count > 1:
        estimates.append((offsets, _scatter(bins.moments(frames)) * math.sqrt(sample.groups.n), np.inf))
    noise = reduce(np.maximum, [scatter for _, scatter, _ in estimates]) / root_size
    if (pilots := sample.pilots) is not None and pilots.n >= OWN_FRAME:
        scatter = _scatter(bins.stretches(pilots.frames(view))) * math.sqrt(pilots.n)
        estimates.append((_mean(bins.stretches(frames)), scatter, pilots.count - 1))
    gaps, deviations, freedoms = map(np.array, zip(*estimates, strict=True))
    # A known error is forgiven up to the size of the noise. Beyond that it is real, and the report says so.
    forgiven = np.minimum(ensemble_bias(sample) + sample.snapshot.error_estimate, noise)
    scores = np.maximum(np.abs(gaps) - forgiven, 0) * root_size / np.maximum(deviations, 1e-200)
    return offsets, noise, 2 * stdtr(freedoms[:, None], -scores).max(axis=0)


def _own_scatter(sample: Sample, view: tuple[int, ...], bins: Bins) -> Array:
    """The deviation of each moment's terms in the sample."""
    rows, centre = sample.groups.state.reshape(-1, sample.size), _mean(sample.groups.frames(view))
    square, product, fourth, mixed = _powers(rows[view[0]], rows[view[-1]], centre, bins.inverse)
    return np.sqrt(np.maximum([min(square, 1.0), *[mixed - product**2] * (len(view) - 1), fourth - square**2], 0))


@njit(cache=True, fastmath=True, error_model="numpy")
def _powers(first: Array, last: Array, centre: Array, inverse: Array) -> tuple[float, float, float, float]:
    """The means of b², ab, b⁴ and (ab)², where a and b are the first and last whitened coordinates about `centre`."""
    scale, tilt, stretch = inverse[0, 0], inverse[-1, 0] * (len(inverse) - 1), inverse[-1, -1]
    square = product = fourth = mixed = 0.0
    for p in range(len(first)):
        a, b = scale * (first[p] - centre[0]), tilt * (first[p] - centre[0]) + stretch * (last[p] - centre[1])
        square, product, fourth, mixed = square + b * b, product + a * b, fourth + (b * b) ** 2, mixed + (a * b) ** 2
    return square / len(first), product / len(first), fourth / len(first), mixed / len(first)


def _test_shape(sample: Sample, view: tuple[int, ...], bins: Bins) -> float | None:
    """The p-value of the bins' standardised residuals, less the part that an affine map or a random L explains."""

    def residuals(groups: Groups, explained: Array) -> Array:
        if sample.kind == "chains":  # their moments may be too noisy for the affine part to be linear
            frames = bins.frame
        else:
            frames = groups.frames(view) if own_frame else _mean(groups.frames(view, pooled=True))[None]
        whole = (bins.shares(groups, frames) - bins.masses) / np.sqrt(bins.masses)
        return whole - whole @ explained.T @ explained

    explained = bins.partition.affine_basis
    free = len(bins.masses) - len(explained) - PILOT_MODES * (sample.pilots is not None)
    if free <= 0 or sample.size < LEAST_COUNT * len(bins.masses) / 2:
        return None
    own_frame = sample.kind == "ensembles" and sample.groups.n >= max(OWN_FRAME, 4 * sample.groups.count)
    if sample.pilots is not None:
        explained = np.concatenate([explained, _leading_directions(residuals(sample.pilots, explained))])
    mean = _mean(residuals(sample.groups, explained))
    tails = [chdtrc(free, sample.size * mean @ mean)]
    for groups in sample.batches:
        # A sum of χ² terms with unequal weights has about the tail of one whose weights all equal the largest.
        scatter = residuals(groups, explained)
        weights = np.linalg.svd(scatter - _mean(scatter), compute_uv=False) ** 2 / (groups.count - 1)
        if weights[0] > 0:
            freedom = weights.sum() / weights[0]
            tails.append(fdtrc(freedom, freedom * (groups.count - 1), groups.count * mean @ mean / weights.sum()))
    return float(min(max(tails), _test_strays(sample, view, bins)))


def _leading_directions(rows: Array) -> Array:
    """The first `PILOT_MODES` principal components, as unit rows. They come from the smaller of two Gram matrices."""
    rows = rows - _mean(rows)
    is_wide = len(rows) < rows.shape[1]
    gram = rows @ rows.T if is_wide else rows.T @ rows
    vectors = dsyevr(gram, range="I", il=len(gram) - PILOT_MODES + 1, iu=len(gram))[1].T
    if is_wide:
        vectors = vectors @ rows
    return vectors / np.sqrt((vectors**2).sum(axis=1, keepdims=True) + 1e-300)


def _test_strays(sample: Sample, view: tuple[int, ...], bins: Bins) -> float:
    """One long excursion is noise to batch means. Markov's inequality bounds its chance, whatever the correlation."""
    if sample.kind != "chains" or len(view) > 1:
        return 1.0
    (low, high), draws = bins.snapshot.law.support(STRAY_MASS / 2)[0], sample.groups.state[view[0]]
    share = np.count_nonzero((draws < low) | (draws > high)) / sample.size
    return (STRAY_MASS + sample.snapshot.error_estimate) / max(share, 1e-300)

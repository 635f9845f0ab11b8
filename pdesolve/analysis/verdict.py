"""The two tests of a sample against a marginal with one or two axes: of its moments, and of its shape.

Interacting particles share one random L, which moves and stretches the whole ensemble by more than independent samples
would. So the shape is judged without its affine part, and the moments against the scatter of whole ensembles.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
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
    bins: Bins
    view: tuple[int, ...]
    offsets: Array  # of the sample's moments from the solution's
    noise: Array  # their standard errors
    p_moments: Array
    p_shape: float | None  # None if the sample is too small for bins

    def _shares(self, groups: Groups) -> Array:
        first, last = groups.state[self.view[0]], groups.state[self.view[-1]]
        return self.bins.shares(first, last, self.bins.mean, self.bins.snapshot.cov)

    @cached_property
    def excess(self) -> Array:
        """Of each bin's share over its mass, in the solution's own frame."""
        return self._shares(self.sample.groups).mean(axis=0) - self.bins.masses

    @cached_property
    def bin_noise(self) -> Array:
        variance = self.bins.masses * (1 - self.bins.masses)
        for groups in self.sample.witnesses:
            ratios = groups.n * self._shares(groups).var(axis=0, ddof=1) / variance
            usual = max(np.median(ratios), 1.0)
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
        return float((self.bins.moment_scatter / self.noise).min() ** 2)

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


def judge(sample: Sample, view: tuple[int, ...]) -> Finding:
    bins = Bins(sample.snapshot.marginal(*(sample.snapshot.axes[i] for i in view)), sample.size)
    return Finding(sample, bins, view, *_test_moments(sample, view, bins), _test_shape(sample, view, bins))


def _test_moments(sample: Sample, view: tuple[int, ...], bins: Bins) -> tuple[Array, Array, Array]:
    """Student's t for each moment, under whichever estimate of the noise is kindest to it.

    The noise is never taken to be less than that of independent samples, by the law's fourth moments or by the
    sample's own: either alone misjudges one tail of a variance, which is skewed.
    """
    pooled = sample.kind == "chains"
    offsets = bins.moments(*sample.groups.moments(view, pooled)).mean(axis=0)
    scatters = [bins.moments(*g.moments(view, pooled)).std(axis=0, ddof=1) * np.sqrt(g.n) for g in sample.witnesses]
    # Only a covariance that is off by much needs the sample's own fourth moments.
    is_off = np.abs(offsets) * np.sqrt(sample.size) > 2 * np.max([bins.moment_scatter, *scatters], axis=0)
    own = _own_scatter(sample, view, bins) if is_off[int(not pooled) :].any() else bins.moment_scatter
    estimates: list[tuple[Array, float]] = [(np.maximum(bins.moment_scatter, own), sample.size - 1)]
    # A chain that has not yet met the tails scatters too little, in each batch as in each draw.
    unseen = np.clip(bins.moment_scatter / (own + 1e-300), 1, MOST_UNSEEN) if pooled else 1
    estimates += [(unseen * s, groups.count - 1) for s, groups in zip(scatters, sample.witnesses, strict=True)]
    if sample.pilots is not None and sample.groups.count > 1:
        scatter = bins.moments(*sample.groups.moments(view)).std(axis=0, ddof=1)
        estimates.append((scatter * np.sqrt(sample.groups.n), np.inf))
    noises = np.maximum([scatter for scatter, _ in estimates], 1e-300) / np.sqrt(sample.size)
    # A known error is forgiven up to the size of the noise. Beyond that it is real, and the report says so.
    noise = noises.max(axis=0)
    forgiven = np.minimum(ensemble_bias(sample) + sample.snapshot.error_estimate, noise)

    def tail(gap: Array, size: Array, freedom: float) -> Array:
        return 2 * stdtr(freedom, -np.maximum(np.abs(gap) - forgiven, 0) / size)

    tails = [tail(offsets, size, freedom) for size, (_, freedom) in zip(noises, estimates, strict=True)]
    if sample.pilots is not None and sample.pilots.n >= OWN_FRAME:
        seen, pilots = (bins.stretches(*groups.moments(view)) for groups in (sample.groups, sample.pilots))
        size = pilots.std(axis=0, ddof=1) * np.sqrt(sample.pilots.n / sample.size)
        tails.append(tail(seen.mean(axis=0), np.maximum(size, 1e-300), len(pilots) - 1))
    return offsets, noise, np.max(tails, axis=0)


def _own_scatter(sample: Sample, view: tuple[int, ...], bins: Bins) -> Array:
    """The deviation of each moment's terms in the sample."""
    y = bins.whiten(sample.groups.state[list(view)]).reshape(len(view), -1)
    y -= y.mean(axis=1, keepdims=True)
    return np.concatenate([[min(y[-1].std(), 1.0)], (y * y[-1]).std(axis=1)])


def _test_shape(sample: Sample, view: tuple[int, ...], bins: Bins) -> float | None:
    """The p-value of the bins' standardised residuals, less the part that an affine map or a random L explains."""

    def residuals(groups: Groups, own_frame: bool) -> Array:
        mean, cov = groups.moments(view, pooled=not own_frame)
        if sample.kind == "chains":  # their moments may be too noisy for the affine part to be linear
            mean, cov = bins.mean, bins.snapshot.cov
        elif not own_frame:
            mean, cov = mean.mean(axis=0), cov.mean(axis=0)
        shares = bins.shares(groups.state[view[0]], groups.state[view[-1]], mean, cov)
        return (shares - bins.masses) / np.sqrt(bins.masses) @ free

    _, sizes, directions = np.linalg.svd(bins.affine_modes)
    free = directions[np.count_nonzero(sizes > 1e-4) :].T
    own_frame = sample.kind == "ensembles" and sample.groups.n >= max(OWN_FRAME, 4 * sample.groups.count)
    if sample.pilots is not None and free.size:
        scatter = residuals(sample.pilots, own_frame)
        scatter -= scatter.mean(axis=0)
        free = free @ np.linalg.eigh(scatter.T @ scatter)[1][:, :-PILOT_MODES]
    if not free.size or sample.size < LEAST_COUNT * len(bins.masses) / 2:
        return None
    mean = residuals(sample.groups, own_frame).mean(axis=0)
    tails = [chdtrc(len(mean), sample.size * mean @ mean)]
    for groups in sample.batches:
        # A sum of χ² terms with unequal weights has about the tail of one whose weights all equal the largest.
        scatter = residuals(groups, own_frame)
        weights = np.linalg.svd(scatter - scatter.mean(axis=0), compute_uv=False) ** 2 / (groups.count - 1)
        if weights[0] > 0:
            freedom = weights.sum() / weights[0]
            tails.append(fdtrc(freedom, freedom * (groups.count - 1), groups.count * mean @ mean / weights.sum()))
    return float(min(max(tails), _test_strays(sample, view, bins)))


def _test_strays(sample: Sample, view: tuple[int, ...], bins: Bins) -> float:
    """One long excursion is noise to batch means. Markov's inequality bounds its chance, whatever the correlation."""
    if sample.kind != "chains" or len(view) > 1:
        return 1.0
    (low, high), draws = bins.snapshot.law.support(STRAY_MASS / 2)[0], sample.groups.state[view[0]]
    share = np.count_nonzero((draws < low) | (draws > high)) / sample.size
    return (STRAY_MASS + sample.snapshot.error_estimate) / max(share, 1e-300)

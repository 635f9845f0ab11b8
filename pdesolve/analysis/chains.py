"""Draws from Markov chains: telling them from independent rows, and cutting them into batches that outlast them."""

import numpy as np
from scipy import fft
from scipy.special import ndtri

from ..models.arguments import Array

BATCHES = 24  # at most: more give a surer noise, but each must outlast the chain's memory
FEWEST_BATCHES = 6  # with fewer, Student's t lets almost anything pass
MEMORIES = 6  # autocorrelation times in a batch: its mean's variance is then too small by a twelfth
FALSE_CHAINS = 1e-3  # the share of independent samples that are taken for a chain, and so judged with less power
SHORTEST_STRETCH = 12  # rows over which a correlation is measured
SEARCHED_ROWS = 2**17  # the last ones, in which the number of interleaved walkers is looked for
REACH = 4.0  # deviations at which values are clipped, so that no outlier decides a correlation


def count_walkers(white: Array) -> int:
    """How many chains take turns in the rows of `white` (axes, n), in deviations. It is 0 for independent rows.

    A chain is correlated all along. Independent samples that were sorted, or joined from a few different sources, are
    not: taking them for a chain would excuse their misfit as noise. So the most correlated stretches are left out.
    """
    n = white.shape[1]
    stretches = min(BATCHES, n // SHORTEST_STRETCH)
    if stretches < 2 or any((row[1:] >= row[:-1]).all() or (row[1:] <= row[:-1]).all() for row in white):
        return 0
    clipped = np.clip(white[:, n % stretches :], -REACH, REACH, dtype=np.float32)
    features = np.concatenate([clipped, np.abs(clipped)]).reshape(2 * len(white), stretches, -1)
    features -= features.mean(axis=2, keepdims=True)
    features /= np.sqrt(np.einsum("fsp,fsp->fs", features, features) / features.shape[2])[..., None] + 1e-12
    series = features.reshape(len(features), -1)
    tail = series[:, -SEARCHED_ROWS:]
    size = fft.next_fast_len(3 * tail.shape[1] // 2, real=True)
    correlation = fft.irfft((np.abs(fft.rfft(tail, size)) ** 2).sum(axis=0), size)[1 : tail.shape[1] // 3]
    for lag, tried in ((int(correlation.argmax()) + 1, len(correlation)), (1, 1)):
        if _typical_score(series, lag, stretches) > -ndtri(FALSE_CHAINS / (4 * len(features) * tried)):
            return lag
    return 0


def _typical_score(features: Array, lag: int, stretches: int) -> float:
    """The trimmed mean over stretches of the correlation at `lag`, in standard errors, for the strongest feature."""
    length, trim = (features.shape[1] - lag) // stretches, stretches // 8
    now, later = (features[:, at : at + length * stretches].reshape(-1, stretches, length) for at in (0, lag))
    centring = max(1 - lag / length, 0)  # taking out a stretch's mean makes its sum negative by this much
    scores = np.sort(np.einsum("fsp,fsp->fs", now, later) + centring, axis=1)[:, trim : stretches - trim]
    return float(np.abs(scores.mean(axis=1)).max() * np.sqrt(stretches / length) / 1.05)


def cut(state: Array, count: int) -> Array:
    """Chains (axes, chains, draws) as `count` batches (axes, count, n), each of the same draws of every chain."""
    axes, chains, draws = state.shape
    return state[:, :, draws % count :].reshape(axes, chains, count, -1).swapaxes(1, 2).reshape(axes, count, -1)


def batch_count(state: Array) -> int:
    """As many batches as outlast the autocorrelation time, which is read from the shortest ones."""
    axes, chains, draws = state.shape
    pieces = state[:, :, draws % BATCHES :].reshape(axes, chains * BATCHES, -1)
    share = (pieces.mean(axis=2).var(axis=1) / (pieces.var(axis=(1, 2)) + 1e-300)).max()  # the time over their length
    return int(np.clip(BATCHES / (MEMORIES * share + 1e-9), FEWEST_BATCHES, BATCHES))

"""The exponent of a power law that holds only in a limit, from values that may be lost in their noise."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtri

from ..models.arguments import Array

CONFIDENCE = 0.99
SEEN = 3.5  # standard errors of the amplitude, from which there is a law to fit
NEXT_TERM = 2.0  # the expected size of b in A xʳ (1 + b ε + …): more widens the interval, and less can miss the rate
REACH = 4.0  # how far from theory rates are tried
TRIALS = 1601


@dataclass(frozen=True)
class PowerLaw:
    """The fitted `rate`, or NaN if the values do not stand out. `amplitude` is A at the rate of `theory`."""

    theory: float
    amplitude: float = 0.0
    bound: float = math.inf  # on |A|
    rate: float = math.nan
    interval: tuple[float, float] = (-math.inf, math.inf)

    @property
    def is_seen(self) -> bool:
        return not math.isnan(self.rate)

    def __str__(self) -> str:
        return "{:.3f} ({:.3f} to {:.3f})".format(self.rate, *self.interval) if self.is_seen else "lost in the noise"


def fit_power_law(x: Array, y: Array, noise: Array, theory: float, small: Array, offset: float = 0.0) -> PowerLaw:
    """Fit y = A xʳ (1 + b ε + c ε² + …), where ε is `small`, by the profile of χ² over r.

    The fit is of y and not of its logarithm, so values within their `noise` count as what they are. b and c are
    unknowns of a modest size, widened until the law fits: without them, enough replicas would reject the true rate.
    `offset` is the size of an error that all values share.
    """
    if len(x) < 2 or not (noise > 0).all():
        return PowerLaw(theory)
    quantile, y, pivot = -ndtri((1 - CONFIDENCE) / 2), y / noise, math.exp(np.log(x).mean())
    scatter = np.eye(len(x)) + offset**2 / np.outer(noise, noise)
    shape = (x / pivot) ** theory / noise
    weights = np.linalg.solve(scatter, shape)
    amplitude, error = weights @ y / (weights @ shape), (weights @ shape) ** -0.5
    unit = pivot**-theory
    found = (theory, float(amplitude * unit), float((abs(amplitude) + quantile * error) * unit))
    if abs(amplitude) < SEEN * error:
        return PowerLaw(*found)
    rates = theory + np.linspace(-REACH, REACH, TRIALS)
    laws = (x / pivot) ** rates[:, None] / noise

    fitted = laws * (laws @ y / (laws**2).sum(axis=1))[:, None]
    for size in NEXT_TERM * 2.0 ** np.arange(5):
        terms = fitted[:, :, None] * (size * small[:, None]) ** np.arange(1, 4)
        solved = np.linalg.solve(scatter + terms @ terms.swapaxes(1, 2), np.stack(np.broadcast_arrays(y, laws), axis=2))
        misfit = solved[..., 0] @ y - (solved[..., 1] @ y) ** 2 / (solved[..., 1] * laws).sum(axis=1)
        if len(x) == 2 or chdtrc(len(x) - 2, max(misfit.min(), 0)) > 0.05:
            break
    inside = np.flatnonzero(misfit <= misfit.min() + quantile**2)
    ends = np.concatenate([[-math.inf], rates, [math.inf]])[[inside[0], inside[-1] + 2]]
    return PowerLaw(*found, float(rates[misfit.argmin()]), (float(ends[0]), float(ends[1])))

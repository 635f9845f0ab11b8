"""Polynomials of one variable that are orthonormal under a given weight, and Gauss rules to find them with."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import roots_legendre

from ..models.arguments import Array

SCAN = 1024  # intervals in which kinks and jumps are looked for
SPIKE = 30.0  # a fourth difference this far above those nearby marks one
MOST_BREAKS = 8


class Polynomials(NamedTuple):
    """p_0 = 1 and b_j p_{j+1} = (x − a_j) p_j − b_{j−1} p_{j−1}."""

    a: Array
    b: Array

    @classmethod
    def orthonormal(cls, nodes: Array, weights: Array, degree: int) -> "Polynomials":
        """By Stieltjes's procedure. The weights sum to 1."""
        a, b = np.zeros(degree), np.zeros(degree)
        previous, current = 0 * weights, np.sqrt(weights)
        for j in range(degree):
            following = nodes * current - b[j - 1] * previous
            a[j] = following @ current
            following -= a[j] * current
            b[j] = math.sqrt(following @ following)
            previous, current = current, following / b[j]
        return cls(a, b)

    @classmethod
    def hermite(cls, degree: int) -> "Polynomials":
        """Those of the standard normal law."""
        return cls(np.zeros(degree), np.sqrt(np.arange(1.0, degree + 1)))

    def __call__(self, x: Array) -> Array:
        """The values, of shape (degree + 1, points)."""
        p = np.zeros((len(self.a) + 1, len(x)))
        p[0] = 1
        for j, (a, b) in enumerate(zip(self.a, self.b, strict=True)):
            p[j + 1] = ((x - a) * p[j] - self.b[j - 1] * p[j - 1]) / b
        return p

    def derivative(self, nodes: Array, weights: Array) -> Array:
        """E with p_j′ = Σ_i E_ij p_i, from the rule under which they are orthonormal."""
        p = self(nodes)
        slopes = np.zeros_like(p)
        for j, (a, b) in enumerate(zip(self.a, self.b, strict=True)):
            slopes[j + 1] = (p[j] + (nodes - a) * slopes[j] - self.b[j - 1] * slopes[j - 1]) / b
        return np.triu((p * weights) @ slopes.T, 1)


_legendre = lru_cache(maxsize=256)(roots_legendre)


def gauss_rule(low: float, high: float, count: int, breaks: Sequence[float] = ()) -> tuple[Array, Array]:
    """Nodes and weights as dense as Gauss's `count` on the interval, with a rule of its own between `breaks`."""
    ends = np.array([low, *sorted(x for x in breaks if low < x < high), high])
    angles = np.arccos(np.clip(1 - 2 * (ends - low) / (high - low), -1, 1)) / np.pi
    nodes, weights = [], []
    for start, length, share in zip(ends, np.diff(ends), np.diff(angles), strict=False):
        z, w = _legendre(4 * math.ceil(count * math.sqrt(share) / 4))
        nodes.append(start + length * (z + 1) / 2)
        weights.append(length * w / 2)
    return np.concatenate(nodes), np.concatenate(weights)


def find_breaks(function: Callable[[Array], Array], low: float, high: float) -> list[float]:
    """Where a function jumps or has a kink: isolated spikes of its fourth difference, each closed in on."""

    def spikes(x: Array) -> tuple[Array, Array]:
        values = np.nan_to_num(function(x), posinf=0, neginf=0)
        return np.abs(np.diff(values, 4)), np.abs(values[2:-2])

    x = np.linspace(low, high, SCAN + 1)
    sizes, values = spikes(x)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(sizes, 8, mode="edge"), 17)
    nearby = np.maximum(windows[:, :4].max(axis=1), windows[:, -4:].max(axis=1))
    found = np.flatnonzero((windows.argmax(axis=1) == 8) & (sizes > SPIKE * nearby + 1e-11 * values))
    breaks = []
    for at in found[np.argsort(-sizes[found])][:MOST_BREAKS]:
        middle, step = x[at + 2], x[1] - x[0]
        for _ in range(6):
            step /= 16
            closer = middle + step * np.arange(-40, 41)
            middle = closer[spikes(closer)[0].argmax() + 2]
        breaks.append(float(middle))
    return breaks

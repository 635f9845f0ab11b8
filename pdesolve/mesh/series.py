"""The cosine series through values at cell centres: f(x) = Σ c_k cos(kπr), where r goes from 0 to 1 across the box."""

import math

import numpy as np
from numba import njit
from scipy import fft

from ..models.arguments import Array


def cosine_coefficients(values: Array) -> Array:
    """Along the last axis, for use with `waves`."""
    return fft.dct(values, norm="forward")


def value_weights(weights: Array) -> Array:
    """Weights on the values that give the same sum as these do on the coefficients, along the last axis."""
    doubled = weights.copy()
    doubled[..., 0] *= 2
    return fft.idct(doubled, overwrite_x=True)


@njit(cache=True, fastmath={"contract"})
def waves(low: float, high: float, cells: int, points: Array, kinds: int) -> Array:
    """The first `kinds` of three (cells, points) matrices, which take the coefficients to ∫ f, to f and to x · f.

    The series is 0 outside the box. Each wave is the one before, turned through the angle of the first.
    """
    n = len(points)
    terms, room = np.empty((kinds, cells, n)), np.empty((5, n))
    turn_c, turn_s, c, s, x = room[0], room[1], room[2], room[3], room[4]
    for p in range(n):
        x[p] = min(max(points[p], low), high)
        angle = math.pi * (x[p] - low) / (high - low)
        turn_c[p], turn_s[p], c[p], s[p] = math.cos(angle), math.sin(angle), 2.0 * (low < x[p] < high), 0.0
    for k in range(cells):
        size, share = (high - low) / (math.pi * max(k, 1)), 1.0 if k else 0.5
        for p in range(n):
            terms[0, k, p] = size * s[p] if k else x[p] - low
        for kind in range(1, kinds):
            for p in range(n):
                terms[kind, k, p] = share * c[p] * (x[p] if kind == 2 else 1.0)
        for p in range(n):
            c[p], s[p] = c[p] * turn_c[p] - s[p] * turn_s[p], s[p] * turn_c[p] + c[p] * turn_s[p]
    return terms

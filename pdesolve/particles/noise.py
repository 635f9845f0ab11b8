"""Gaussian noise that is a pure function of a key and a place, so that threads cannot change it.

Each stream is a stretch of SplitMix64 (Steele, Lea and Flood) from a hashed origin. One 64-bit word gives two
normals by the Box–Muller transform, in single precision and without library calls, so that the loop is vectorised.
The tails end at 6.66 deviations, beyond which lies a mass of 3e-11.
"""

import numpy as np
from numba import njit
from numpy import float32, int32, uint64
from numpy.typing import NDArray

GOLDEN = uint64(0x9E3779B97F4A7C15)
ROOT_HALF_BITS = 0x3F3504F3  # the single-precision number √½


@njit(cache=True)
def substream(key: uint64, index: int) -> uint64:
    """Word `index` of the stream `key`, which serves as the key of another stream."""
    z = key + GOLDEN * uint64(index + 1)
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return z ^ (z >> uint64(31))


@njit(cache=True, fastmath=True, error_model="numpy")
def fill_normal(key: uint64, out: NDArray[float32]) -> None:
    """Fill `out`, whose length is even, with independent N(0, 1) numbers."""
    half, one = len(out) // 2, float32(1)
    words = np.empty(half, uint64)
    for p in range(half):
        words[p] = substream(key, p)
    bits, second = words.view(int32), out[half:]
    for p in range(half):
        # u = m 2^e in (0, 1], with m in [√½, √2), and log m = 2 atanh((m − 1)/(m + 1))
        u = float32((float32(int32(bits[p] & 0x7FFFFFFF)) + float32(0.5)) * float32(2.0**-31))
        offset = int32(u.view(int32) - ROOT_HALF_BITS)
        m = int32((offset & 0x7FFFFF) + ROOT_HALF_BITS).view(float32)
        t = (m - one) / (m + one)
        q = t * t
        atanh = t * (one + q * (float32(1 / 3) + q * (float32(1 / 5) + q * (float32(1 / 7) + q * float32(1 / 9)))))
        radius = np.sqrt(abs(float32(4) * atanh + float32(2 * np.log(2)) * float32(int32(offset >> 23))))
        # Taylor series at half the angle, which lies within ±π/2
        angle = float32(bits[half + p]) * float32(np.pi / 2**32)
        q = angle * angle
        sine = float32(1 / 362880) - q * float32(1 / 39916800)
        sine = angle * (one - q * (float32(1 / 6) - q * (float32(1 / 120) - q * (float32(1 / 5040) - q * sine))))
        cosine = float32(1 / 40320) - q * (float32(1 / 3628800) - q * float32(1 / 479001600))
        cosine = one - q * (float32(1 / 2) - q * (float32(1 / 24) - q * (float32(1 / 720) - q * cosine)))
        out[p] = radius * (cosine - sine) * (cosine + sine)
        second[p] = radius * float32(2) * sine * cosine

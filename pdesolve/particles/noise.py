"""Gaussian noise that is a pure function of a key and a place, so that threads cannot change it.

Keys are split by SplitMix64 (Steele, Lea and Flood). A key seeds eight SFC64 generators (Doty-Humphrey), which run
side by side and need no multiplication. One 64-bit word gives two normals by the Box–Muller transform, in single
precision and without library calls, so that the loops are vectorised. The tails end at 6.66 deviations, beyond which
lies a mass of 3e-11.
"""

import numpy as np
from numba import njit
from numpy import float32, int32, uint64
from numpy.typing import NDArray

from ..simd import LANES, as_lanes, as_words, load, store

GOLDEN = uint64(0x9E3779B97F4A7C15)
ROOT_HALF_BITS = 0x3F3504F3  # the single-precision number √½
SIGN_BIT = -(2**31)
# Minimax polynomials in t², good to single precision: sin(πt/2)/t and cos(πt/2) up to 1, and 4 atanh(t)/t up to 0.172.
SINE = tuple(map(float32, (1.57079629, -0.64596336, 0.0796884805, -0.00467222791, 0.000150820558)))
COSINE = tuple(map(float32, (0.999999953, -1.23369821, 0.253650745, -0.0208106273, 0.000858190526)))
ATANH = tuple(map(float32, (4.00000048, 1.33304383, 0.825949417)))


@njit(cache=True)
def substream(key: uint64, index: int) -> uint64:
    """Word `index` of the stream `key`, which serves as the key of another stream."""
    z = key + GOLDEN * uint64(index + 1)
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return z ^ (z >> uint64(31))


@njit(cache=True)
def noise_buffers(n: int) -> tuple[NDArray[uint64], NDArray[float32]]:
    """Room for `fill_normal` to make up to `n` numbers."""
    return np.empty(n // 2 + 3 * LANES, uint64), np.empty(n + 2 * LANES, float32)


@njit(cache=True)
def fill_words(key: uint64, n: int, words: NDArray[uint64]) -> None:
    """The generators take turns. Their states are hashes, so no first outputs need be thrown away."""
    for p in range(3 * LANES):
        words[p] = substream(key, p)
    a, b, c = as_words(load(words, 0)), as_words(load(words, LANES)), as_words(load(words, 2 * LANES))
    for turn in range(n // LANES):
        word = a + b + turn
        a, b, c = b ^ (b >> 11), c + (c << 3), ((c << 24) ^ (c >> 40)) + word
        store(words, turn * LANES, as_lanes(word))


@njit(cache=True, fastmath={"contract", "nsz"}, error_model="numpy")
def fill_normal(key: uint64, n: int, words: NDArray[uint64], out: NDArray[float32]) -> None:
    """Put independent N(0, 1) numbers in the first `n` places of `out`."""
    half, one = uint64(-(-n // (2 * LANES)) * LANES), float32(1)
    fill_words(key, np.int64(half), words)
    bits = words.view(int32)
    for p in range(half):
        # u = m 2^e in (0, 1], with m in [√½, √2), and log m = 2 atanh((m − 1)/(m + 1))
        u = float32(float32(int32(bits[p] & ~SIGN_BIT)) * float32(2.0**-31) + float32(2.0**-32))
        offset = int32(u.view(int32) - ROOT_HALF_BITS)
        m = int32((offset & 0x7FFFFF) + ROOT_HALF_BITS).view(float32)
        t = (m - one) / (m + one)
        q = t * t
        square = t * (ATANH[0] + q * (ATANH[1] + q * ATANH[2])) + float32(2 * np.log(2)) * float32(int32(offset >> 23))
        # The radius has a sign, so the angle need only cover half the circle.
        out[p] = int32(float32(np.sqrt(abs(square))).view(int32) | (bits[p] & SIGN_BIT)).view(float32)
    for p in range(half):
        radius, t = out[p], float32(bits[half + p]) * float32(2.0**-31)
        q = t * t
        out[p] = radius * (COSINE[0] + q * (COSINE[1] + q * (COSINE[2] + q * (COSINE[3] + q * COSINE[4]))))
        out[half + p] = radius * t * (SINE[0] + q * (SINE[1] + q * (SINE[2] + q * (SINE[3] + q * SINE[4]))))

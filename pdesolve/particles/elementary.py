"""exp, log, sin, cos and tanh without a library call or a branch, so that a loop over them is vectorised.

Each takes off a multiple of ln 2 or π, in parts that round exactly (Cody and Waite), and sums a Taylor series. They are
good to a few units in the last place, but only within their ranges, which the caller checks.
"""

import math

from numba import njit
from numpy import float64, int64

EXP_RANGE, LOG_RANGE, WAVE_RANGE = (-700.0, 700.0), (1e-300, 1e300), (-1e6, 1e6)
ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, which is then in the low bits
ROUNDER_BITS, ROOT_HALF_BITS = float64(ROUNDER).view(int64), float64(math.sqrt(0.5)).view(int64)
LN2 = (0.6931471803691238, 1.9082149292705877e-10)
PI = (3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21)
EXPM1 = tuple(1 / math.factorial(k) for k in range(13, 0, -1))
SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1))
ATANH = tuple(1 / (2 * k + 1) for k in range(9, -1, -1))

_compiled = njit(cache=True, fastmath={"contract"}, error_model="numpy", forceinline=True)


@_compiled
def _series(coefficients: tuple[float, ...], t: float) -> float:
    total = coefficients[0]
    for k in range(1, len(coefficients)):
        total = total * t + coefficients[k]
    return total


@_compiled
def _exp_parts(x: float) -> tuple[float, float]:
    """A power of two s, and m such that exp x = s (1 + m)."""
    rounded = float64(x * (1 / math.log(2)) + ROUNDER)
    k = rounded - ROUNDER
    r = x - k * LN2[0] - k * LN2[1]
    return int64((rounded.view(int64) + 1023) << 52).view(float64), r * _series(EXPM1, r)


@_compiled
def exp(x: float) -> float:
    scale, rest = _exp_parts(x)
    return scale + scale * rest


@_compiled
def tanh(x: float) -> float:
    scale, rest = _exp_parts(2 * min(abs(x), 20.0))
    rise = scale * rest + (scale - 1)
    return math.copysign(rise / (rise + 2), x)


@_compiled
def log(x: float) -> float:
    """x = m 2^e with m in [√½, √2), and log m = 2 atanh((m − 1)/(m + 1))."""
    offset = float64(x).view(int64) - ROOT_HALF_BITS
    m = int64((offset & (2**52 - 1)) + ROOT_HALF_BITS).view(float64)
    e, t = int64((offset >> 52) + ROUNDER_BITS).view(float64) - ROUNDER, (m - 1) / (m + 1)
    return e * math.log(2) + 2 * t * _series(ATANH, t * t)


@_compiled
def wave(x: float, shift: float) -> float:
    """sin(x + π · shift), for a shift of 0 or ½."""
    rounded = float64(x * (1 / math.pi) + shift + ROUNDER)
    k = rounded - ROUNDER - shift
    r = x - k * PI[0] - k * PI[1] - k * PI[2]
    return int64(float64(r * _series(SINE, r * r)).view(int64) ^ (rounded.view(int64) << 63)).view(float64)

"""How wide and how rough a density is along one axis, in one pass over its cells."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from ..models.arguments import Array
from .projection import as_blocks

SHARP = 0.4  # ‖Δ⁴ρ‖₁/‖Δ²ρ‖₁, which is 2.9 (h/σ)² for a Gaussian, and 1 or more at a jump


class Survey(NamedTuple):
    profile: Array  # the sum of each slice of cells
    deviation: float  # in cells
    second: float  # ‖Δ²ρ‖₁/‖ρ‖₁, with vacuum beyond the ends
    fourth: float

    @property
    def sharpness(self) -> float:
        return self.fourth / (self.second or 1.0)

    def differences(self, degree: int) -> float:
        """‖Δᵖρ‖₁/‖ρ‖₁ for p = 0, 2 or 4."""
        return (1.0, self.second, self.fourth)[degree // 2]


def survey(density: Array, axis: int) -> Survey:
    return Survey(*_survey(as_blocks(density, axis)))


@njit(cache=True)
def _survey(blocks: Array) -> tuple[Array, float, float, float]:
    befores, length, afters = blocks.shape
    profile, second, fourth = np.zeros(length), 0.0, 0.0
    for before in range(befores):
        for after in range(afters):
            last = rise = bend = third = 0.0  # the differences that end at the cell before
            for j in range(length + 4):
                value = 0.0
                if j < length:
                    value = blocks[before, j, after]
                    profile[j] += value
                new_bend = value - last - rise
                second += abs(new_bend)
                fourth += abs(new_bend - bend - third)
                last, rise, bend, third = value, value - last, new_bend, new_bend - bend
    mass = mean = variance = 0.0
    for j in range(length):
        mass, mean = mass + profile[j], mean + j * profile[j]
    mass = mass or 1.0
    for j in range(length):
        variance += (j - mean / mass) ** 2 * profile[j]
    return profile, math.sqrt(max(variance / mass, 0.0)), second / mass, fourth / mass

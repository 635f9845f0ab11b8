"""What a state says about its grid: how rough it is, and how much of it presses on the faces of the box."""

from typing import NamedTuple

import numpy as np

from ...models.arguments import Array
from ...schemes.overdamped import OverdampedOperator

# L1 errors per unit of roughness: that which is there at any moment, and that added by each cell of travel.
STANDING_ERROR, TRAVEL_ERROR = 1.0, 0.3


class Reading(NamedTuple):
    profiles: list[Array]  # per axis and slice: the mass, that of |ρ|, and that of the roughness
    standing: Array  # by axis, the L1 error of holding this state on this grid
    pressure: Array  # (axes, 2): the rate at which mass would leave, were the face open


def read(operator: OverdampedOperator, values: Array, mobility: Array) -> Reading:
    profiles, volume, d = operator.profiles(values), operator.cell_volume, len(mobility)
    hidden = operator.landscape.hidden.reshape(d, -1) @ np.abs(values) * volume
    shaped, pressure = values.reshape(operator.shape), np.empty((d, 2))
    for a, side, layer, rates in operator.escapes:
        pressure[a, side] = abs(np.vdot(rates, shaped[layer])) * volume * mobility[a, a]
    return Reading(profiles, STANDING_ERROR * np.array([p[2].sum() for p in profiles]) + hidden, pressure)


def travel_errors(before: Reading, after: Reading) -> Array:
    """By axis, the error of a step: the mass that crossed each slice, times the relative roughness there.

    Under drift this is the roughness times the cells travelled. It also sees a barrier that holds next to no mass and
    is crossed by much, where a coarse grid gives wrong rates and weights while the density looks smooth.
    """
    errors = []
    for old, new in zip(before.profiles, after.profiles, strict=True):
        crossed = np.abs(np.cumsum(new[0] - old[0]))
        errors.append(crossed @ (new[2] / (new[1] + new[2] + 1e-300)))
    return TRAVEL_ERROR * np.array(errors)

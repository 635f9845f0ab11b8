"""What a state says about its grid: how rough it is, and how much of it presses on the faces of the box.

Roughness is ‖Δᵖρ‖₁/2ᵖ along an axis, for the stencil's degree p. The constants were measured against exact solutions.
"""

from typing import NamedTuple

import numpy as np

from ...mesh.projection import line_sums
from ...models.arguments import Array
from ...schemes.overdamped import OverdampedOperator

STANDING_ERROR = 0.2  # the L1 error of a density at rest, per unit of roughness
HIDDEN_ERROR = 2.0  # and per unit of what the grid misses of the potential, as at a kink
DRIFT_ERROR = 3.5  # what each cell of travel adds, in standing errors
FADING = 2.0  # the rate at which noise wipes that out, in units of θM/h²
BARRIER_ERROR = 0.4  # the error of the mass that crosses a slice, per unit of relative roughness there
EXCHANGE = 0.1  # of the mass on a barrier's top, what crosses it in a time h²/θM


class Reading(NamedTuple):
    profiles: list[Array]  # per axis, `OverdampedOperator.profiles`
    slices: list[Array]  # per axis, the mass in each slice
    smooth: Array  # by axis, the standing error that roughness shows
    standing: Array  # that, and what is hidden in the potential
    pressure: Array  # (axes, 2): the rate at which mass would leave, were the face open


def read(operator: OverdampedOperator, values: Array, mobility: Array, certain: float = 0.0) -> Reading:
    """With `certain`, cells that hold less than that mass are not believed further than `_ceiling` allows."""
    profiles, volume, d = operator.profiles(values), operator.cell_volume, len(mobility)
    hidden = operator.landscape.hidden.reshape(d, -1) @ np.abs(values) * volume
    shaped, pressure = values.reshape(operator.shape), np.empty((d, 2))
    slices = [np.abs(profile[0]) for profile in profiles]
    if certain and operator.temperature:
        shaped = np.fmin(np.abs(shaped), _ceiling(operator, shaped, certain))
        slices = [line_sums(shaped, a) * volume for a in range(d)]
    for a, side, layer, rates in operator.escapes:
        pressure[a, side] = abs(np.vdot(rates, shaped[layer])) * volume * mobility[a, a]
    smooth = STANDING_ERROR * np.array([profile[2].sum() for profile in profiles])
    return Reading(profiles, slices, smooth, smooth + HIDDEN_ERROR * hidden, pressure)


def _ceiling(operator: OverdampedOperator, values: Array, certain: float) -> Array:
    """The multiple of exp(−U/θ) that the `certain` cells reach, and which their mass can never exceed anywhere.

    A long step multiplies the density at a face by so much that the scheme's noise there would pass for a leak.
    """
    energies = operator.landscape.energies / operator.temperature
    held = values >= min(certain / operator.cell_volume, 0.01 * values.max())
    return np.exp(np.nanmax(np.log(values[held]) + energies[held]) - energies)


def travel_errors(before: Reading, after: Reading, exposure: Array, share: float) -> tuple[Array, Array]:
    """By axis, a step's errors from drift, which fade, and from barriers, which stay.

    A barrier holds next to no mass and is crossed by much. A coarse grid gives it wrong rates and weights while the
    density looks smooth, so its roughness is taken relative to its own mass. The signs cancel that of a kink, and that
    of a bump in motion, and the square remains where the barrier is not resolved at all.

    Wells that are in balance exchange mass without a net flow, and a coarse grid would shift that balance. The step is
    charged its `share` of what a slice may have let through in `exposure`, the time so far in units of h²/θM.
    """
    errors = np.empty((2, len(after.profiles)))
    for a, (old, (mass, size, rough, signed)) in enumerate(zip(before.profiles, after.profiles, strict=True)):
        crossed = np.abs(np.cumsum(mass - old[0]))
        below = np.cumsum(size)
        exchanged = np.minimum(np.minimum(below, below[-1] - below), EXCHANGE * exposure[a] * size)
        weights = np.maximum(crossed, share * exchanged) / (size + rough + 1e-300)
        errors[:, a] = crossed.sum(), abs(weights @ signed) + weights @ (rough * rough / (size + rough + 1e-300))
    return DRIFT_ERROR * errors[0] * after.smooth, BARRIER_ERROR * errors[1]

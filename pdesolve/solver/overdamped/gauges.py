"""What a state says about its grid: how rough it is, and how much of it presses on the faces of the box.

Roughness is ‖Δᵖρ‖₁/2ᵖ along an axis, for the stencil's degree p. The constants were measured against exact solutions.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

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
    smooth: Array  # by axis, the standing error that roughness shows
    standing: Array  # that, and what is hidden in the potential
    pressure: Array


def read(operator: OverdampedOperator, values: Array, mobility: Array) -> Reading:
    profiles = operator.profiles(values)
    hidden = operator.landscape.hidden.reshape(len(mobility), -1) @ np.abs(values) * operator.cell_volume
    smooth = STANDING_ERROR * np.array([profile[2].sum() for profile in profiles])
    return Reading(profiles, smooth, smooth + HIDDEN_ERROR * hidden, pressure(operator, values, mobility))


def pressure(operator: OverdampedOperator, values: Array, mobility: Array) -> Array:
    """(axes, 2): the rate at which mass would leave, were the face open."""
    shaped, rates = values.reshape(operator.shape), np.empty((len(mobility), 2))
    for a, side, layer, escapes in operator.escapes:
        rates[a, side] = abs(np.vdot(escapes, shaped[layer])) * operator.cell_volume * mobility[a, a]
    return rates


def believed(operator: OverdampedOperator, values: Array, doubtful: float) -> Array:
    """|ρ| without the scheme's noise in the far tails, which would pass for mass that needs a larger box.

    All but the mass `doubtful`, and the cells that ring, lies under some multiple of exp(−U/θ). By the maximum
    principle it stays under that everywhere.
    """
    values = values.reshape(operator.shape)
    if not operator.temperature:
        return np.abs(values)
    energies, held = operator.landscape.energies / operator.temperature, values > 0
    for a in range(values.ndim):  # ringing changes its sign within a cell or two
        held &= (np.roll(values, 1, a) > 0) & (np.roll(values, -1, a) > 0)
    rising = np.sort(np.append(values[held], values.max()))
    held &= values >= rising[np.argmax(rising.cumsum() * operator.cell_volume > doubtful)]
    held |= values > 0.01 * values.max()
    level = np.fmax.reduce(np.log(values[held]) + energies[held], initial=-np.inf)
    return np.fmin(np.abs(values), np.exp(level - energies))


def travel_errors(before: Reading, after: Reading, exposure: Array, share: float) -> tuple[Array, Array]:
    """By axis, a step's errors from drift, which fade, and from barriers, which stay.

    A barrier holds next to no mass and is crossed by much. A coarse grid gives it wrong rates and weights while the
    density looks smooth, so its roughness is taken relative to its own mass. The signs cancel that of a kink, and that
    of a bump in motion, and the square remains where the barrier is not resolved at all.

    Wells that are in balance exchange mass without a net flow, and a coarse grid would shift that balance. The step is
    charged its `share` of what a slice may have let through in `exposure`, the time so far in units of h²/θM.
    """
    pairs = zip(before.profiles, after.profiles, exposure.tolist(), strict=True)
    crossed, relative = np.array([_crossings(old, new, EXCHANGE * time, share) for old, new, time in pairs]).T
    return DRIFT_ERROR * crossed * after.smooth, BARRIER_ERROR * relative


@njit(cache=True, error_model="numpy")
def _crossings(old: Array, new: Array, exchange: float, share: float) -> tuple[float, float]:
    """Summed over the slices of one axis: the mass that crossed, and that mass times the relative roughness."""
    kept, total = new[0].sum() / old[0].sum(), new[1].sum()  # what a fixed box loses has crossed nothing
    net = below = crossed = linear = square = 0.0
    for j in range(new.shape[1]):
        mass, size, rough, signed = new[0, j], new[1, j], new[2, j], new[3, j]
        net, below = net + mass - kept * old[0, j], below + size
        through, scale = max(abs(net), share * min(below, total - below, exchange * size)), size + rough + 1e-300
        crossed += abs(net)
        linear += through * signed / scale
        square += through * (rough / scale) ** 2
    return crossed, abs(linear) + square

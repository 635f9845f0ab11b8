"""The passes over the cells that make one Euler substep of the hydrodynamic system, in any dimension.

    ∂t ρ + Σ_k ∂_k(ρ n_k) = 0,      ∂t m_i + Σ_k ∂_k(m_i n_k + p L_ki ρ) = −ρ (Lᵀ∇U)_i − κ m_i,      n = L m/ρ.

Every array holds the cells in one flat row, with ghost cells about the box, so that a neighbour along axis k is
`strides[k]` away and one loop serves every axis. Face j lies between the cells j and j + stride:

    | j−3 | j−2 | j−1 |  j  ‖ j+1 | j+2 | j+3 | j+4 |

A cell whose density is not above its `floor` is vacuum: it keeps what it has and gathers what flows in, but nothing
leaves it and no force acts on it. The floor of a ghost cell is infinite, so the ghosts hold what has left the box.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, prange
from numba.extending import register_jitable
from numpy.typing import NDArray

from ..models.arguments import Array
from ..simd import LANES, exceeds, larger, load, smaller, splat, store, total, where_above

MOMENTS, PRIMITIVES, FLUXES, UPDATE = np.arange(4)  # not literals, for each of which Numba would compile anew
BLOCK = 1024  # cells that a thread takes at a time, and that share a row of `tallies`
TINY = 1e-290  # keeps 0/0 at 0

# Counting the references to a `Fluid`'s arrays would cost more than a pass over a short line does.
compiled = njit(cache=True, error_model="numpy", _nrt=False)
_inner = register_jitable(forceinline=True, error_model="numpy", _nrt=False)


class Fluid(NamedTuple):
    """The last axis of each array runs over the cells."""

    state: Array  # ρ, then the components of m = ρu
    density: Array  # ρ, and 0 in vacuum
    velocity: Array  # u, and 0 in vacuum
    normal: Array  # n = L u
    flux: Array  # by axis and component of the state
    gradient: Array  # of U
    place: Array  # the cells' centres, from the middle of the box
    floor: Array
    tallies: Array  # by block: what the last pass has summed
    strides: NDArray[np.int64]
    widths: Array
    stencil: Array  # from the cells j−3 … j+4 to face j
    L: Array
    lag: Array  # PRIMITIVES first adds −lagᵀ∇U to the velocity
    first: int  # the passes work on the cells from `first` up to `last`
    last: int
    order: int
    pressure: float
    drag: float
    most_travel: float  # the cells that waves may cross in a substep, summed over the axes


@_inner
def _minmod(a: Any, b: Any) -> Any:
    """minmod(4a − b, 4b − a, a, b): the curvature at a face, or 0 unless its two cells agree on it."""
    c, d, zero = splat(4.0) * a - b, splat(4.0) * b - a, splat(0.0)
    return larger(smaller(smaller(a, b), smaller(c, d)), zero) + smaller(larger(larger(a, b), larger(c, d)), zero)


@_inner
def _monotone(value: Any, v: Any) -> Any:
    """`value`, for the face after v[3], within the MP bounds of Suresh and Huynh (1997) with α = 2."""
    half, back, ahead = splat(0.5), v[3] - v[2], v[4] - v[3]
    change, zero = value - v[3], splat(0.0)
    if not exceeds(smaller(smaller(change * (ahead - change), change * (back + back - change)), zero), zero):
        return value  # within the bounds of monotone data, as nearly all are
    middle = v[3] + half * (ahead - _minmod(ahead - back, v[5] - v[4] - ahead))
    curved = v[3] + half * back + splat(4 / 3) * _minmod(ahead - back, back - (v[2] - v[1]))
    upwind = v[3] + back + back
    low = smaller(v[3], larger(smaller(v[4], middle), smaller(upwind, curved)))
    high = larger(v[3], smaller(larger(v[4], middle), larger(upwind, curved)))
    return smaller(larger(value, low), high)


@_inner
def _eight(array: Array, at: int, step: int) -> Any:
    """The cells about `at`, upwind first. That one is the fourth."""
    return (
        load(array, at - 3 * step), load(array, at - 2 * step), load(array, at - step), load(array, at),
        load(array, at + step), load(array, at + 2 * step), load(array, at + 3 * step), load(array, at + 4 * step),
    )  # fmt: skip


@_inner
def _at_face(v: Any, w: Any) -> Any:
    return (w[0] * v[0] + w[1] * v[1] + w[2] * v[2] + w[3] * v[3]) + (
        w[4] * v[4] + w[5] * v[5] + w[6] * v[6] + w[7] * v[7]
    )


@_inner
def _carried(a: Any, v: Any, about: Any) -> Any:
    return (
        a[0] * (v[0] - about), a[1] * (v[1] - about), a[2] * (v[2] - about), a[3] * (v[3] - about),
        a[4] * (v[4] - about), a[5] * (v[5] - about), a[6] * (v[6] - about), a[7] * (v[7] - about),
    )  # fmt: skip


@compiled
def _fluxes(f: Fluid, begin: int, end: int) -> None:
    """HLL splitting, F = [s⁺(f − s⁻q) − s⁻(f − s⁺q)]/(s⁺ − s⁻), with each part reconstructed from its upwind side.

    A part's mass flux is below 1/`most_travel` times that of its cell, which keeps ρ ≥ 0. It carries a velocity that is
    within the bounds of u, and a pressure that is tied to it, so that thin gas gets no more momentum than mass.
    """
    density, velocity, normal, flux, L = f.density, f.velocity, f.normal, f.flux, f.L
    d, cells, zero, tiny = len(L), len(density), splat(0.0), splat(TINY)
    s = f.stencil
    w = splat(s[0]), splat(s[1]), splat(s[2]), splat(s[3]), splat(s[4]), splat(s[5]), splat(s[6]), splat(s[7])
    is_plain, reach, cap = f.order == 1, 0 if f.order == 1 else 2, splat(0.99 / f.most_travel)
    for k in range(d):
        stride, row, square = f.strides[k], k * (d + 1) * cells, 0.0
        for i in range(d):
            square += L[k, i] ** 2
        sound = np.sqrt(f.pressure * square)
        for j in range(begin, end, LANES):
            for i in range(d + 1):
                store(flux, row + i * cells + j, zero)
            if not exceeds(load(density, j) + load(density, j + stride), zero):
                continue
            slow = fast = load(normal, k * cells + j + (reach + 1) * stride)
            for offset in range(-reach, reach + 1):
                n = load(normal, k * cells + j + offset * stride)
                slow, fast = smaller(slow, n), larger(fast, n)
            slow, fast = smaller(slow - splat(sound), zero), larger(fast + splat(sound), zero)
            scale = splat(1.0) / (fast - slow + tiny)
            for side in range(2):
                at, step, sign = j + side * stride, stride - 2 * side * stride, splat(1.0 - 2 * side)
                share, against = ((zero - slow) * scale, fast) if side else (fast * scale, slow)
                if not exceeds(share, zero):
                    continue
                rho = _eight(density, at, step)
                a = _carried(rho, _eight(normal, k * cells + at, step), against)
                unclipped = a[3] if is_plain else _monotone(_at_face(a, w), a)
                size = smaller(larger(sign * unclipped, zero), cap * sign * a[3])
                mass, pushed = share * sign * size, zero
                store(flux, row + j, load(flux, row + j) + mass)
                if sound > 0:
                    pushed = rho[3] if is_plain else _monotone(_at_face(rho, w), rho)
                    pushed = share * smaller(larger(pushed, zero), splat(2 / sound) * size)
                inverse = sign / larger(sign * unclipped, tiny)
                for i in range(d):
                    u, to = _eight(velocity, i * cells + at, step), row + (i + 1) * cells + j
                    carried = u[3]
                    if not is_plain:
                        carried = _monotone(u[3] + _at_face(_carried(a, u, u[3]), w) * inverse, u)
                    store(flux, to, load(flux, to) + mass * carried + splat(f.pressure * L[k, i]) * pushed)


@_inner
def _transposed(matrix: Array, vectors: Array, i: int, j: int) -> Any:
    """Component i of matrixᵀ · vector, for the cells from j on."""
    result = splat(0.0)
    for k in range(len(matrix)):
        result += splat(matrix[k, i]) * load(vectors, k * vectors.shape[1] + j)
    return result


@compiled
def _update(f: Fluid, begin: int, end: int, dt: float) -> None:
    """q += dt (sources − div F). Under a stiff drag the change of velocity is divided by κ dt, as if by inertia."""
    state, density, velocity, flux, gradient, L = f.state, f.density, f.velocity, f.flux, f.gradient, f.L
    strides, widths, d, cells, zero = f.strides, f.widths, len(L), len(density), splat(0.0)
    stiffness, rho = f.drag * dt, zero
    for j in range(begin, end, LANES):
        live = load(density, j)
        for i in range(d + 1):
            value = load(state, i * cells + j)
            for k in range(d):
                face = (k * (d + 1) + i) * cells + j
                value -= splat(dt / widths[k]) * (load(flux, face) - load(flux, face - strides[k]))
            if i == 0:
                value = rho = larger(zero, value)
            else:
                u = load(velocity, (i - 1) * cells + j)
                # The drag on a cell that is nearly drained must not turn what is left of it around.
                weight = smaller(live, rho * splat(1.5 / min(stiffness, 1.0))) if stiffness > 0.15 else live
                value -= weight * (splat(dt) * _transposed(L, gradient, i - 1, j) + splat(stiffness) * u)
                if stiffness > 1:
                    value = where_above(live, zero, rho * u + (value - rho * u) * splat(1 / stiffness), value)
            store(state, i * cells + j, value)


@compiled
def _primitives(f: Fluid, begin: int, end: int, tally: Array) -> None:
    """Fill `density`, `velocity` and `normal`, and tally the largest |n_k| for each axis."""
    state, density, velocity, normal, gradient, L = f.state, f.density, f.velocity, f.normal, f.gradient, f.L
    d, cells, zero, lag, floor = len(L), len(density), splat(0.0), f.lag, f.floor
    lags = False
    for entry in lag.flat:
        lags |= entry != 0
    for j in range(begin, end, LANES):
        rho = load(state, j)
        live = where_above(rho, load(floor, j), rho, zero)
        inverse = where_above(live, zero, splat(1.0) / rho, zero)
        store(density, j, live)
        for i in range(d):
            m = load(state, (i + 1) * cells + j)
            if lags:
                m -= live * _transposed(lag, gradient, i, j)
                store(state, (i + 1) * cells + j, m)
            store(velocity, i * cells + j, m * inverse)
    for k in range(d):
        fastest = zero
        for j in range(begin, end, LANES):
            n = zero
            for i in range(d):
                n += splat(L[k, i]) * load(velocity, i * cells + j)
            store(normal, k * cells + j, n)
            fastest = larger(larger(n, zero - n), fastest)
        store(tally, LANES * k, fastest)


@compiled
def _moments(f: Fluid, begin: int, end: int, tally: Array) -> None:
    """Tally Σ ρ y_a y_b over the box, for y = (1, place) and b ≤ a."""
    state, place, floor, d, cells = f.state, f.place, f.floor, len(f.L), len(f.density)
    for a in range(d + 1):
        for b in range(a + 1):
            sums = splat(0.0)
            for j in range(begin, end, LANES):
                term = where_above(load(floor, j), splat(1e300), splat(0.0), load(state, j))
                term = term * load(place, (a - 1) * cells + j) if a else term
                sums += term * load(place, (b - 1) * cells + j) if b else term
            tally[a * (d + 1) + b] = total(sums)


@_inner
def _pass_block(f: Fluid, kind: np.int64, dt: float, block: int) -> None:
    begin = f.first + block * BLOCK
    end = min(begin + BLOCK, f.last)
    if kind == MOMENTS:
        _moments(f, begin, end, f.tallies[block])
    elif kind == PRIMITIVES:
        _primitives(f, begin, end, f.tallies[block])
    elif kind == FLUXES:
        _fluxes(f, begin, end)
    else:
        _update(f, begin, end, dt)


@njit(cache=True, error_model="numpy", _nrt=False, forceinline=True)  # a call would copy the whole `Fluid`
def serial_pass(f: Fluid, kind: np.int64, dt: float) -> None:
    for block in range(len(f.tallies)):
        _pass_block(f, kind, dt, block)


@njit(cache=True, parallel=True)
def threaded_pass(f: Fluid, kind: np.int64, dt: float, threads: int) -> None:
    for thread in prange(threads):
        for block in range(np.int64(thread), len(f.tallies), threads):
            _pass_block(f, kind, dt, block)

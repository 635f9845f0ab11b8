"""Stencils between cell centres and cell faces, and the overdamped operator and its transpose built from them.

Work along one axis is done on a flat *padded* copy of shape (outer, r + n + r, inner), so that a stencil of 2r points
is one long vector loop in any dimension. Place r + j holds cell j, or the face above cell j. The ghost places hold
mirror images, and nothing passes the two end faces, so the box is closed.
"""

import math
from functools import lru_cache

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy import sparse

from ..models.arguments import Array
from ..simd import LANES, load, splat, store

MEAN, SLOPE, UPWIND, NEAR_MEAN, NEAR_UPWIND = range(5)  # the stencils I, hD and W, and I and W of two points
PARITY = (1.0, -1.0, -1.0, 1.0, -1.0)  # of each, about its middle
RUN = 4 * LANES  # places summed at a time, and the slack that a padded array has at its end

Indices = NDArray[np.int64]


def lagrange(nodes: Array, at: float) -> Array:
    """The weights of the polynomial through `nodes`, at `at`."""
    return np.array([math.prod((at - o) / (node - o) for o in nodes if o != node) for node in nodes])


@lru_cache
def stencils(half: int) -> Array:
    """(5, half) weights of the places ½, 3/2, … cells above. Those below have the same, times the parity."""
    offsets = np.arange(0.5 - half, half, dtype=float)
    mean = lagrange(offsets, 0.0)[half:]
    upwind = [(-1) ** k * math.comb(2 * half - 1, half - 1 - k) * abs(mean[-1]) for k in range(half)]
    near = np.eye(half)[0] / 2
    return np.array([mean, mean / offsets[half:], upwind, near, near])


def stencil_matrix(cells: int, half: int, kind: int) -> sparse.csr_array:
    """From centres to the faces above them, the last of which is closed."""
    weights = stencils(half)[kind]
    faces = np.repeat(np.arange(cells - 1), 2 * half)
    columns = (faces + np.tile(np.arange(1 - half, half + 1), cells - 1)) % (2 * cells)
    entries = np.tile(np.append(PARITY[kind] * weights[::-1], weights), cells - 1)
    return sparse.csr_array((entries, (faces, np.minimum(columns, 2 * cells - 1 - columns))), shape=(cells, cells))


def layouts(shape: tuple[int, ...], half: int) -> Indices:
    """Per axis (outer, n, inner, r)."""
    return np.array([(math.prod(shape[:a]), n, math.prod(shape[a + 1 :]), half) for a, n in enumerate(shape)])


def padded_size(layouts: Indices) -> int:
    return max(outer * (n + 2 * r) * inner for outer, n, inner, r in layouts.tolist()) + RUN


@njit(cache=True)
def pad(values: Array, layout: Indices, padded: Array) -> None:
    outer, n, inner, r = layout
    for o in range(outer):
        source, target = values[o * n * inner :], padded[(o * (n + 2 * r) + r) * inner :]
        for i in range(n * inner):
            target[i] = source[i]


@njit(cache=True)
def _add_unpadded(padded: Array, layout: Indices, values: Array) -> None:
    outer, n, inner, r = layout
    for o in range(outer):
        target, source = values[o * n * inner :], padded[(o * (n + 2 * r) + r) * inner :]
        for i in range(n * inner):
            target[i] += source[i]


@njit(cache=True)
def _mirror(padded: Array, layout: Indices, faces: int, parity: float) -> None:
    """Fill the ghost places of centre values, or of face values, whose end faces are set to 0."""
    outer, n, inner, r = layout
    line = np.uint64((n + 2 * r) * inner)
    for ghost in range(2 * r + faces):
        place = ghost - r if ghost < r else ghost - r + n - faces
        image, sign = (place + faces) % (2 * n), 1.0
        if faces and image % n == 0:
            image, sign = 1, 0.0
        elif image >= n:
            image, sign = 2 * n - 1 + faces - image, parity
        to, at = np.uint64((r + place) * inner), np.uint64((r + image - faces) * inner)
        for o in range(np.uint64(outer)):
            if inner == 1:
                padded[o * line + to] = sign * padded[o * line + at]
            else:
                target, source = padded[o * line + to :], padded[o * line + at :]
                for i in range(inner):
                    target[i] = sign * source[i]


@njit(cache=True)
def _stencil(
    source: Array, layout: Indices, to_faces: int, weights: Array, kind: int, scale: float, keep: float, out: Array
) -> None:  # fmt: skip
    """out ← keep · out + scale · (the stencil `kind` on `source`)."""
    outer, n, inner, r = layout
    parity, kept = splat(PARITY[kind]), splat(keep)
    for at in range(r * inner, (outer * (n + 2 * r) - r) * inner, RUN):
        a = b = c = d = splat(0.0)
        if keep:
            a, b = kept * load(out, at), kept * load(out, at + LANES)
            c, d = kept * load(out, at + 2 * LANES), kept * load(out, at + 3 * LANES)
        for k in range(r):
            w, up, down = splat(scale * weights[kind, k]), at + (to_faces + k) * inner, at + (to_faces - k - 1) * inner
            a += w * (load(source, up) + parity * load(source, down))
            b += w * (load(source, up + LANES) + parity * load(source, down + LANES))
            c += w * (load(source, up + 2 * LANES) + parity * load(source, down + 2 * LANES))
            d += w * (load(source, up + 3 * LANES) + parity * load(source, down + 3 * LANES))
        store(out, at, a)
        store(out, at + LANES, b)
        store(out, at + 2 * LANES, c)
        store(out, at + 3 * LANES, d)


@njit(cache=True)
def _multiply(factor: Array, source: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = factor[i] * source[i]


@njit(cache=True)
def _face_fluxes(
    rho: Array, layout: Indices, weights: Array, fields: Array, diffusion: float, mobility: float, g: Array, flux: Array
) -> None:  # fmt: skip
    """g ← b Iρ + diffusion · hDρ and flux ← mobility (g + ν Wρ). The stencils share their loads."""
    outer, n, inner, r = layout
    b, nu, warmth, size = fields[0], fields[1], splat(diffusion), splat(mobility)
    length = fields.shape[1]
    for at in range(r * inner, (outer * (n + 2 * r) - r) * inner, LANES):
        mean = slope = upwind = splat(0.0)
        for k in range(r):
            above, below = load(rho, at + (k + 1) * inner), load(rho, at - k * inner)
            rise = above - below
            mean += splat(weights[MEAN, k]) * (above + below)
            slope += splat(weights[SLOPE, k]) * rise
            upwind += splat(weights[UPWIND, k]) * rise
        total, damping = load(b, at) * mean + warmth * slope, load(nu, at) * upwind
        if len(fields) > 2:
            above, below = splat(0.5) * load(rho, at + inner), splat(0.5) * load(rho, at)
            total += load(fields, 2 * length + at) * (above + below)
            damping += load(fields, 3 * length + at) * (above - below)
        store(g, at, total)
        store(flux, at, size * (total + damping))


@njit(cache=True)
def _gather(faces: Array, layout: Indices, weights: Array, kind: int, scale: float, work: Array, out: Array) -> None:
    """out += scale · (the stencil `kind`, from faces to centres), which is its transpose times its parity."""
    _mirror(faces, layout, 1, PARITY[kind])
    _stencil(faces, layout, 0, weights, kind, scale, 0.0, work)
    _add_unpadded(work, layout, out)


@njit(cache=True)
def _spread(values: Array, layout: Indices, padded: Array) -> None:
    pad(values, layout, padded)
    _mirror(padded, layout, 0, 1.0)


@njit(cache=True)
def _add_across(a: int, M: Array, centred: Array, layout: Indices, weights: Array, work: Array, faces: Array) -> None:
    """faces += I_a Σ_(c ≠ a) M_ac centred_c."""
    mixed = work[1, : layout[0] * layout[1] * layout[2]]
    mixed.fill(0)
    for c in range(len(M)):
        if c != a and M[a, c]:
            share, term = M[a, c], centred[c]
            for i in range(len(mixed)):
                mixed[i] += share * term[i]
    _spread(mixed, layout, work[0])
    _stencil(work[0], layout, 1, weights, MEAN, 1.0, 1.0, faces)


@njit(cache=True)
def flux_divergence(
    rho: Array, M: Array, theta: float, h: Array, layouts: Indices, weights: Array, fields: Array, work: Array,
    out: Array,
) -> None:  # fmt: skip
    """out ← −Σ_a D_aᵀ (M_aa (g_a + ν_a W_a ρ) + I_a Σ_(c ≠ a) M_ac I_cᵀ g_c), where g_a = b_a I_a ρ + θ D_a ρ.

    `fields[a]` holds b_a and ν_a, padded, and may go on with parts of them that take the stencils of two points.
    `work` is 2 + 2d padded arrays.
    """
    d = len(M)
    fluxes, centred, mixes = work[2 : 2 + d], work[2 + d :], np.count_nonzero(M) > d
    for a in range(d):
        _spread(rho, layouts[a], work[0])
        _face_fluxes(work[0], layouts[a], weights, fields[a], theta / h[a], M[a, a], work[1], fluxes[a])
        if mixes:
            centred[a].fill(0)
            _gather(work[1], layouts[a], weights, MEAN, 1.0, work[0], centred[a])
    out.fill(0)
    for a in range(d):
        if mixes:
            _add_across(a, M, centred, layouts[a], weights, work, fluxes[a])
        _gather(fluxes[a], layouts[a], weights, SLOPE, 1 / h[a], work[0], out)


@njit(cache=True)
def transposed(
    f: Array, M: Array, theta: float, h: Array, layouts: Indices, weights: Array, fields: Array, work: Array, out: Array
) -> None:  # fmt: skip
    """The transpose of `flux_divergence`, with the same arguments."""
    d = len(M)
    slopes, centred, mixes = work[2 : 2 + d], work[2 + d :], np.count_nonzero(M) > d
    for a in range(d):
        _spread(f, layouts[a], work[0])
        _stencil(work[0], layouts[a], 1, weights, SLOPE, M[a, a] / h[a], 0.0, slopes[a])
        if mixes:
            centred[a].fill(0)
            _gather(slopes[a], layouts[a], weights, MEAN, 1 / M[a, a], work[0], centred[a])
    out.fill(0)
    for a in range(d):
        layout, slope = layouts[a], slopes[a]
        for row in range(1, fields.shape[1], 2):
            _multiply(fields[a, row], slope, work[1])
            _gather(work[1], layout, weights, UPWIND if row == 1 else NEAR_UPWIND, 1.0, work[0], out)
        if mixes:
            _add_across(a, M, centred, layout, weights, work, slope)
        for row in range(0, fields.shape[1], 2):
            _multiply(fields[a, row], slope, work[1])
            _gather(work[1], layout, weights, MEAN if row == 0 else NEAR_MEAN, -1.0, work[0], out)
        _gather(slope, layout, weights, SLOPE, theta / h[a], work[0], out)


@njit(cache=True)
def slice_sums(values: Array, layout: Indices, weights: Array, work: Array, sums: Array) -> None:
    """By slice along one axis, the sums of f, |f|, |Δ²ʳf|/4ʳ and ±Δ²ʳf/4ʳ, in the rows of `sums`."""
    outer, n, inner, r = layout
    _spread(values, layout, work[0])
    _stencil(work[0], layout, 1, weights, UPWIND, 1 / (abs(weights[UPWIND, r - 1]) * 4.0**r), 0.0, work[1])
    _mirror(work[1], layout, 1, -1.0)
    sums[:] = 0
    for o in range(outer):
        at = (o * (n + 2 * r) + r) * inner
        f, above, below = work[0, at:], work[1, at:], work[1, at - inner :]
        for j in range(n):
            total = size = rough = signed = 0.0
            for i in range(np.uint64(j * inner), np.uint64((j + 1) * inner)):
                total, size = total + f[i], size + abs(f[i])
                rough, signed = rough + abs(above[i] - below[i]), signed + (above[i] - below[i])
            sums[0, j] += total
            sums[1, j] += size
            sums[2, j] += rough
            sums[3, j] += signed


@njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def moments(values: Array, layouts: Indices, low: Array, h: Array) -> tuple[Array, Array]:
    """The mean and covariance of flat centre values, in one pass. Every stage of an ensemble needs them."""
    d, n = len(h), layouts[-1, 1]
    sums, at, line = np.zeros((d + 1, d + 1)), np.ones(d + 1), np.empty(3)  # of (1, x) ⊗ (1, x), in cells
    for o in range(layouts[-1, 0]):
        row, zeroth, first, second = values[o * n :], 0.0, 0.0, 0.0
        for j in range(n):
            x = j - (n - 1) / 2
            zeroth, first, second = zeroth + row[j], first + x * row[j], second + x * x * row[j]
        line[0], line[1], line[2] = zeroth, first, second
        for a in range(d - 1):
            at[a + 1] = o * n // layouts[a, 2] % layouts[a, 1] - (layouts[a, 1] - 1) / 2
        for a in range(d + 1):
            for c in range(a + 1):
                sums[a, c] += at[a] * at[c] * line[(a == d) + (c == d)]
    mean, cov = np.empty(d), np.empty((d, d))
    for a in range(d):
        mean[a] = low[a] + h[a] * (layouts[a, 1] / 2 + sums[a + 1, 0] / sums[0, 0])
        for c in range(a + 1):
            centred = sums[a + 1, c + 1] - sums[a + 1, 0] * sums[c + 1, 0] / sums[0, 0]
            cov[a, c] = cov[c, a] = h[a] * h[c] * centred / sums[0, 0]
    return mean, cov

"""The matrices of a drift and a kick under L = Cov[X]^½, for many ensembles at once.

This is `Preconditioner.drift` with the ensembles as the last axis of every array, so that each line is a vector loop.
One ensemble at a time, its allocations and LAPACK calls would cost more than moving a hundred particles.
"""

import numpy as np
from numba import njit

from ..models.arguments import Array

BATCH = 256  # ensembles at a time, which stay in cache
JACOBI_UP_TO = 4  # dimensions; beyond them LAPACK is faster
STAGES = ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6))  # the classical Runge–Kutta method


@njit(cache=True, nogil=True, error_model="numpy")
def covariance_maps(mean: Array, cov: Array, dt: float, correction: float, maps: Array) -> None:
    """M, L, K and c after a drift over `dt`, where M' = L(law of x + M v). `correction` is θ/N, or 0 for K = 0.

    In the eigenbasis of L, whose eigenvalues are s, K is diagonal: K_i = θ/N [Σ_j 1/(s_i + s_j) + 1/(2 s_i)].
    """
    d = maps.shape[2]
    for first in range(0, len(maps), BATCH):
        n = min(BATCH, len(maps) - first)
        moments, work, s, gains = (
            np.empty((2 * d, 2 * d, n)),
            np.zeros((6, d, d, n)),
            np.empty((d, n)),
            np.zeros((d, n)),
        )
        M, L, K, trial, flown, basis = work[0], work[1], work[2], work[3], work[4], work[5]
        for i, j in np.ndindex(2 * d, 2 * d):
            for r in range(n):
                moments[i, j, r] = cov[first + r, i, j]
        for stage in range(len(STAGES) + 1):
            reach, weight = STAGES[stage] if stage < len(STAGES) else (0.0, 0.0)
            for i, j in np.ndindex(d, d):
                for r in range(n):
                    trial[i, j, r] = reach * dt * L[i, j, r] if weight else M[i, j, r]
            _fly(moments, trial, flown)
            _root_spectrum(flown, s, basis)
            _compose(s, basis, L)
            for i, j in np.ndindex(d, d):
                for r in range(n):
                    M[i, j, r] += weight * dt * L[i, j, r]
        if correction:
            for i, j in np.ndindex(d, d):
                for r in range(n):
                    gains[i, r] += correction * (1 + (i == j)) / (s[i, r] + s[j, r])
            _compose(gains, basis, K)
        for i in range(d):
            for r in range(n):
                at, centre = first + r, mean[first + r, i]
                for j in range(d):
                    maps[at, i, j], maps[at, d + i, j], maps[at, 2 * d + i, j] = M[i, j, r], L[i, j, r], K[i, j, r]
                    centre += M[i, j, r] * mean[at, d + j]
                maps[at, 3 * d, i] = centre


@njit(cache=True, fastmath={"contract"})
def _fly(cov: Array, M: Array, out: Array) -> None:
    """The covariance of x + M v."""
    d, n = len(M), M.shape[2]
    row = np.empty((2 * d, n))  # the covariances of one axis of x + M v with x and v
    for i in range(d):
        for j in range(2 * d):
            for r in range(n):
                row[j, r] = cov[i, j, r]
            for k in range(d):
                for r in range(n):
                    row[j, r] += M[i, k, r] * cov[d + k, j, r]
        for j in range(d):
            for r in range(n):
                out[i, j, r] = row[j, r]
            for k in range(d):
                for r in range(n):
                    out[i, j, r] += M[j, k, r] * row[d + k, r]


@njit(cache=True, fastmath={"contract"})
def _compose(values: Array, basis: Array, out: Array) -> None:
    out.fill(0)
    for i, j, k in np.ndindex(len(values), len(values), len(values)):
        for r in range(values.shape[1]):
            out[i, j, r] += basis[i, k, r] * values[k, r] * basis[j, k, r]


@njit(cache=True, error_model="numpy")
def _root_spectrum(A: Array, roots: Array, basis: Array) -> None:
    """The roots of the eigenvalues of the symmetric `A`, which is overwritten, and its eigenvectors as columns."""
    d, n = roots.shape
    if d <= JACOBI_UP_TO:
        _jacobi(A, basis)
    for r in range(n if d > JACOBI_UP_TO else 0):
        values, vectors = np.linalg.eigh(A[:, :, r].copy())
        for i, j in np.ndindex(d, d):
            A[i, i, r], basis[i, j, r] = values[i], vectors[i, j]
    for i in range(d):
        for r in range(n):
            roots[i, r] = np.sqrt(max(A[i, i, r], 0.0))


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def _jacobi(A: Array, basis: Array) -> None:
    """Cyclic rotations. One is exact in the plane, and 2d − 1 sweeps reach round-off in a few more dimensions."""
    d, n = len(A), A.shape[2]
    cosines, sines = np.empty(n), np.empty(n)
    basis.fill(0)
    for i in range(d):
        basis[i, i].fill(1)
    for _ in range(1 if d == 2 else 2 * d - 1):
        for q in range(d):
            for p in range(q):
                for r in range(n):
                    gap, twice = A[q, q, r] - A[p, p, r], 2 * A[p, q, r]
                    tangent = twice / np.copysign(abs(gap) + np.sqrt(gap * gap + twice * twice) + 1e-300, gap)
                    cosines[r] = 1 / np.sqrt(1 + tangent * tangent)
                    sines[r] = tangent * cosines[r]
                for k in range(d):
                    _rotate(A[k, p], A[k, q], cosines, sines)
                    _rotate(basis[k, p], basis[k, q], cosines, sines)
                for k in range(d):
                    _rotate(A[p, k], A[q, k], cosines, sines)


@njit(cache=True, fastmath={"contract"})
def _rotate(a: Array, b: Array, cosines: Array, sines: Array) -> None:
    for r in range(len(a)):
        a[r], b[r] = cosines[r] * a[r] - sines[r] * b[r], sines[r] * a[r] + cosines[r] * b[r]

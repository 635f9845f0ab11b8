"""The kinetic generator on Hermite polynomials in the velocity, times a `PositionBasis`.

With the ladder operators a and a† of each velocity axis, and D the basis's gradient,

    𝓛 = Σ_b (a_b† D_b − a_b D_bᵀ) − γ Σ_b a_b† a_b.

The first part is skew and the second is diagonal, as in the equation, so no discrete mode can grow. A vector is an
array of shape (velocity functions, position functions). Its first entry is the constant, which is coupled to no other.

At low friction the flow carries a mode to high degrees, and a plain truncation would reflect it. So on a line the last
degree m is damped by the S that stands for all later ones: S = γm + (m + 1) DᵀD/S, where DᵀD is diagonal.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numba import njit
from scipy import linalg, sparse
from scipy.interpolate import pade
from scipy.sparse.linalg import LinearOperator, eigs, gcrotmk

from ..errors import AccuracyError
from ..mesh import memory
from ..mesh.rule import multi_indices
from ..models.arguments import Array
from .galerkin import PositionBasis

DENSE = 260  # unknowns up to which finding all eigenvalues is cheaper than finding a few; more at low friction
DIRECT_WORK = {1: math.inf, 2: 6e8}  # Σ block³ up to which factorising is cheaper than iterating
STEP_WORK = 2000  # what an explicit step adds to a search for modes, in those units, per unknown and position function
PHASE = 3.0  # radians per step, up to which the (3, 4) Padé approximant damps an oscillation by under 0.5%
HARMONICS = 3  # multiples of the basic frequency that are followed faithfully


class KineticGenerator:
    def __init__(self, basis: PositionBasis, friction: float, degrees: Sequence[int]) -> None:
        self.basis, self.friction, self.indices = basis, friction, multi_indices(degrees)
        self.shape = (len(self.indices), len(basis))
        self.size = math.prod(self.shape)
        self.damping = np.outer(friction * self.indices.sum(axis=1), np.ones(len(basis)))
        if len(degrees) == 1:
            half = self.damping[-1] / 2
            self.damping[-1] = half + np.sqrt(half**2 + (degrees[0] + 1) * basis.rates)
        self.raising = [_raising(self.indices, axis) for axis in range(len(degrees))]
        self._lowering = [matrix.T.tocsr() for matrix in self.raising]
        # Blocks that hold one degree of the longest axis are coupled only to their neighbours.
        self._long = int(np.argmax(degrees))
        self._rows = [np.flatnonzero(self.indices[:, self._long] == m) for m in range(degrees[self._long] + 1)]
        self._sizes = len(basis) * np.array([len(rows) for rows in self._rows])
        self.is_direct = np.sum(self._sizes**3.0) <= DIRECT_WORK[len(degrees)]

    def __call__(self, f: Any) -> Any:
        result = -self.damping * f
        for up, down, D in zip(self.raising, self._lowering, self.basis.gradient, strict=True):
            result += up @ (f @ D.T) - down @ (f @ D)
        return result

    @cached_property
    def _ladders(self) -> Array:
        return np.array([matrix.toarray() for matrix in self.raising])

    def _block(self, rows: Any) -> Array:
        """The matrix of 𝓛 among these velocity functions."""
        block = np.diag(-self.damping[rows].ravel())
        for up, D in zip(self._ladders[:, rows[:, None], rows], self.basis.gradient, strict=True):
            if up.any():
                block += (term := np.kron(up, D)) - term.T
        return block

    def resolvents(self, shifts: Any) -> Callable[[Array], Any]:
        """f → (s − 𝓛)⁻¹ f for each of the `shifts` at once, by eliminating blocks from the highest degree down.

        Row m is P_m x_m − C_m x_{m−1} + C_{m+1}ᵀ x_{m+1}, and its pivot is S_m = P_m + C_{m+1}ᵀ S_{m+1}⁻¹ C_{m+1}.
        C_m is √m D on each of the velocity functions of row m, which lead those of row m − 1.
        """
        order, n, D = np.concatenate(self._rows), self.shape[1], self.basis.gradient[self._long]
        sizes = self._sizes
        starts, places = np.append(0, sizes.cumsum()), np.append(0, (sizes**2).cumsum())
        inverses, factor = np.empty((len(shifts), places[-1]), shifts.dtype), D.astype(shifts.dtype)
        for shift, stored in zip(shifts, inverses, strict=True):
            fill = np.zeros((0, 0))
            for m, rows in reversed(list(enumerate(self._rows))):
                pivot = shift * np.eye(sizes[m]) - self._block(rows)
                pivot[: len(fill), : len(fill)] += fill
                pivot[0, 0] += m == 0
                inverse = np.linalg.inv(pivot)
                stored[places[m] : places[m + 1]] = inverse.ravel()
                fill = m * ((factor.T @ inverse.reshape(len(rows), n, -1)).reshape(-1, n) @ factor).reshape(pivot.shape)

        def solve(f: Array) -> Any:
            result = np.empty((len(shifts), *self.shape), shifts.dtype)
            for stored, out in zip(inverses, result, strict=True):
                work = f[order].astype(shifts.dtype).ravel()
                _substitute(stored, places, starts, factor, work)
                out[order] = work.reshape(self.shape)
            return result

        return solve

    def poisson(self, f: Array, tol: float) -> Array:
        """φ with −𝓛φ = f, for an f of mean 0."""
        if self.is_direct:
            return self.resolvents(np.zeros(1))(f)[0]
        # The diagonal of the system that is left when degree 1 is eliminated, which takes the slow modes out.
        diagonal = self.damping + np.zeros(self.shape)
        diagonal[0] = self.basis.rates / self.friction
        diagonal[0, 0] = 1
        scale = 1 / np.sqrt(diagonal)
        operator = self._operator(lambda g: -scale * self(scale * g))
        solution, failed = gcrotmk(operator, (scale * f).ravel(), rtol=tol if self.is_direct else 30 * tol, maxiter=400)
        if failed:
            raise AccuracyError("the linear solver did not converge")
        return scale * solution.reshape(self.shape)

    def _operator(self, function: Callable[[Array], Array]) -> Any:
        return LinearOperator((self.size,) * 2, lambda f: function(f.reshape(self.shape)).ravel(), dtype=float)

    def slowest(self, count: int, guess: Any, tol: float, all_real: bool) -> tuple[Any, Any]:
        """At least `count` eigenvalues nearest to the imaginary axis, without 0, and their unit vectors.

        They are the largest ones of exp(τ𝓛), or of a resolvent if they are `all_real`. Only as many as there are
        in `guess`, which has them roughly, are sure to be the slowest.
        """
        rate = max(-guess.real.min(), min(self.friction, self.basis.rates[: count + 1][-1] / self.friction) / 3)
        # A mode that oscillates has half of its weight on odd degrees, so it decays at γ/2 or faster.
        all_real = all_real or rate < 0.4 * self.friction
        spin = 0 if all_real else max(HARMONICS * self.basis.frequency, 1.5 * guess.imag.max())
        if self.size <= max(DENSE * np.clip(spin / rate / 30, 1, 500) ** (1 / 3), 4 * count):
            values, vectors = linalg.eig(self._block(np.arange(self.shape[0]))[1:, 1:])
            vectors = np.pad(vectors[:, np.argsort(-values.real)[: 2 * count]], [(1, 0), (0, 0)])
        else:
            if not self.is_direct and not self._is_stiff(1 / rate, 8 if spin else 1):
                step = self._explicit(1 / rate)
            elif spin:
                step = self._implicit(1 / max(rate, spin / PHASE))
            else:
                step = partial(_first_centred, self.resolvents(np.array([rate])))
            start = np.random.default_rng(0).standard_normal(self.size)
            start[0] = 0
            vectors = eigs(self._operator(step), count, v0=start, ncv=2 * count + 20, tol=tol, maxiter=300)[1]
        modes = vectors.T.reshape(-1, *self.shape).astype(complex)
        modes[:, 0, 0] = 0
        modes /= np.linalg.norm(modes, axis=(1, 2), keepdims=True)
        # Rayleigh's quotient, whose real part is a sum of terms of one sign and keeps its digits however small it is.
        turning = [np.vdot(f, self(f)).imag for f in modes]
        return -(self.damping * np.abs(modes) ** 2).sum(axis=(1, 2)) + 1j * np.array(turning), modes

    def _is_stiff(self, span: float, copies: int) -> bool:
        """Whether explicit steps over `span` are so many that these `copies` of a real factorisation cost less."""
        steps = span * math.sqrt(self.basis.rates[-1] * self.indices.max())
        pays = copies * np.sum(self._sizes**3.0) < STEP_WORK * steps * self.size * self.shape[1]
        return bool(pays and memory.fits(2 * copies * np.sum(self._sizes**2.0)))

    def corrections(self, values: Any, modes: Any) -> tuple[Any, Array]:
        """What the left eigenvectors add to the `values`, which squares their errors, and the condition numbers.

        The left eigenvectors span the right ones with the velocity reversed.
        """
        right = modes.reshape(len(modes), -1)
        flipped = (modes * (-1.0) ** self.indices.sum(axis=1)[:, None]).reshape(right.shape)
        left = np.linalg.pinv(flipped @ right.T, rcond=1e-30) @ flipped
        residuals = np.array([(self(f) - value * f).ravel() for value, f in zip(values, modes, strict=True)])
        return np.sum(left * residuals, axis=1), np.linalg.norm(left, axis=1)

    def _implicit(self, span: float) -> Callable[[Array], Array]:
        """exp(span · 𝓛) by the (3, 4) Padé approximant, which damps stiff modes, in partial fractions."""
        numerator, denominator = pade([1 / math.factorial(i) for i in range(8)], 4)
        poles = denominator.roots[denominator.roots.imag > 0]
        weights, solve = -2 * numerator(poles) / denominator.deriv()(poles) / span, self.resolvents(poles / span)
        return lambda f: _centred(np.tensordot(weights, solve(f), 1).real)

    def _explicit(self, span: float) -> Callable[[Array], Array]:
        """exp(span · 𝓛) by classical Runge–Kutta steps, which are stable on the half disc of radius 2.6."""
        f = np.random.default_rng(0).standard_normal(self.shape)
        for _ in range(20):
            f = self(f / np.linalg.norm(f)) + self.damping * f / np.linalg.norm(f)
        steps = math.ceil(span * math.hypot(1.1 * np.linalg.norm(f), self.damping.max()) / 2.6)

        def advance(f: Array) -> Array:
            for _ in range(steps):
                total = f
                for stage in (4, 3, 2, 1):
                    total = f + span / steps / stage * self(total)
                f = total
            return _centred(f)

        return advance


@njit(cache=True)
def _substitute(inverses: Any, places: Any, starts: Any, D: Any, x: Any) -> None:
    """Down the rows and up again, in place. Row m is x[starts[m]:], and its S⁻¹ is inverses[places[m]:]."""
    n, last, work, term = len(D), len(starts) - 2, np.empty(starts[1], x.dtype), np.empty(starts[1], x.dtype)
    for step in range(-last, last + 1):
        m = abs(step)
        size, row = starts[m + 1] - starts[m], x[starts[m] : starts[m + 1]]
        inverse, root = inverses[places[m] : places[m + 1]].reshape(size, size), math.sqrt(m)
        if step <= 0:
            np.dot(inverse, row, work[:size])
            for i in range(size):
                row[i] = work[i]
        if step < 0:
            below = x[starts[m - 1] :]
            for at in range(0, size, n):
                np.dot(row[at : at + n], D, term[at : at + n])
            for i in range(size):
                below[i] -= root * term[i]
        if step > 0:
            below = x[starts[m - 1] :]
            for at in range(0, size, n):
                np.dot(D, below[at : at + n], term[at : at + n])
            np.dot(inverse, term[:size], work[:size])
            for i in range(size):
                row[i] += root * work[i]


def _first_centred(solve: Callable[[Array], Array], f: Array) -> Array:
    return _centred(solve(f)[0])


def _centred(f: Array) -> Array:
    f[0, 0] = 0
    return f


def _raising(indices: Any, axis: int) -> Any:
    """a† on one axis: He_m/√m! goes to √(m + 1) times the next one, if that is among `indices`."""
    place = {tuple(index): i for i, index in enumerate(indices.tolist())}
    rows = np.flatnonzero(indices[:, axis])
    columns = [place[tuple(index)] for index in (indices[rows] - np.eye(indices.shape[1], dtype=int)[axis]).tolist()]
    return sparse.csr_array((np.sqrt(indices[rows, axis]), (rows, columns)), shape=(len(indices),) * 2)

"""The overdamped generator on polynomials, by Galerkin's method in L²(π).

Only values of U are needed, since ⟨f, −𝓛g⟩ = θ ⟨Lᵀ∇f, Lᵀ∇g⟩. The gradient is kept as a matrix and its square is
never used for a rate, so that a rate of 1e-20 still has its digits.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ..errors import AccuracyError
from ..mesh.polynomials import Polynomials
from ..mesh.projection import line_sums
from ..mesh.rule import Products, Rule, contract, multi_indices
from ..models.arguments import Array
from ..models.dynamics import Dynamics
from .slow_modes import slow_modes

DEPENDENT = 1e-12  # the squared norm below which a polynomial adds nothing but round-off to the others
MOST_DENSE = 2400  # functions of which all modes are found within seconds
FEW = 250  # functions up to which finding all modes is cheaper than finding the slow ones


class Wanted(NamedTuple):
    """So many slow modes, and the solution of Poisson's equation for a function on the nodes, to a relative error."""

    modes: int
    within: float
    source: Callable[[Rule], Array | float] = lambda rule: 0.0


class PositionBasis:
    """The eigenfunctions of the discrete overdamped generator, orthonormal under `rule`, slowest first.

    Function j is Σ_i coefficients[i, j] · products_i, and function 0 is the constant. `gradient[b]` is the matrix of
    √θ (QᵀLᵀ∇)_b, where the rotation Q = `turn` lines the velocity's axes up with those of the chart.
    Given what is `wanted`, it has no `gradient`, and may hold only a few functions that span that.
    """

    def __init__(self, model: Dynamics, rule: Rule, degrees: Sequence[int], wanted: Wanted | None = None) -> None:
        self.rule = rule
        marginals = [(line, line_sums(rule.weights, i)) for i, line in enumerate(rule.nodes)]
        families = [Polynomials.orthonormal(*marginal, n) for marginal, n in zip(marginals, degrees, strict=True)]
        self.products = Products(rule.chart, families, multi_indices(degrees))
        derivatives = [p.derivative(*marginal) for p, marginal in zip(families, marginals, strict=True)]

        self.preconditioner = model.preconditioner(*rule.moments())
        rotation, mobility = linalg.polar(np.linalg.solve(rule.chart.matrix, self.preconditioner), "left")
        self.turn, mobility = rotation.T, math.sqrt(model.temperature) * mobility
        self.spreading = np.linalg.norm(mobility / np.array([p.b[0] for p in families]), 2) ** 2  # a Gaussian's rate

        if wanted and len(degrees) > 1 and len(self.products.indices) > FEW:
            source = self.products.sums(rule.nodes, rule.weights * wanted.source(rule))
            if found := slow_modes(self.products, rule, derivatives, mobility.T @ mobility, *wanted[:2], source):
                self.rates, self.coefficients = found
                return
        if len(self.products.indices) > MOST_DENSE:
            raise AccuracyError(f"so slow a rate keeps its digits on up to {MOST_DENSE} polynomials")
        coefficients, duals = _orthonormal(self.products.gram(rule.nodes, rule.weights))
        slopes = [duals @ self.products.lifted(i, slope) @ coefficients for i, slope in enumerate(derivatives)]
        gradient = np.tensordot(mobility, slopes, 1)
        stacked = gradient.reshape(-1, len(duals))[:, 1:]
        _, sizes, vectors = linalg.svd(linalg.qr(stacked, mode="r")[0][: len(duals) - 1], lapack_driver="gesdd")
        modes = linalg.block_diag(1, vectors[::-1].T)
        self.rates = np.append(0, sizes[::-1] ** 2)
        self.coefficients = coefficients @ modes
        if not wanted:
            self.gradient = modes.T @ gradient @ modes

    def __len__(self) -> int:
        return len(self.rates)

    @cached_property
    def frequency(self) -> float:
        """The angular frequency of undamped motion in the stiffest direction, from the mean curvature of U."""
        return float(np.linalg.norm(self.gradient[:, 0], 2))

    def project(self, values: Array) -> Array:
        """The components of a function on the nodes. Further axes of `values` come first in the result."""
        weights = self.rule.weights.reshape(self.rule.weights.shape + (1,) * (values.ndim - len(self.rule.nodes)))
        return self.products.sums(self.rule.nodes, weights * values) @ self.coefficients

    def fringe_share(self, vectors: Array) -> Array:
        """How much of each of the unit (count, velocity functions, functions) `vectors` lies far out in the tails."""
        raw, nodes, weights = vectors @ self.coefficients.T, self.rule.nodes, self.rule.weights * self.rule.fringe
        if raw.shape[1] > 1:
            return ((raw.conj() @ self.products.gram(nodes, weights)) * raw).real.sum(axis=(1, 2))
        # A few functions of the position alone are cheaper to evaluate.
        tables = [p(line).T for p, line in zip(self.products.families, nodes, strict=True)]
        terms = np.zeros([len(raw)] + [table.shape[1] for table in tables])
        terms[:, *self.products.indices.T] = raw[:, 0]
        return np.array([np.sum(contract(function, tables) ** 2 * weights) for function in terms])


def shortfalls(nodes: Array, widths: Array, weights: Array, most: int, least: float) -> Array:
    """By degree, the relative error of Galerkin's method for the asymptotic variance of x, under a law on a line.

    There Poisson's equation has the solution φ′ = Φ/π with Φ = ∫(E x − x) π, and the method projects φ′ on the
    polynomials. The degrees go up to `most`, and errors below `least` are given as 0.
    """
    source, held = (weights @ nodes - nodes) * weights, weights > 1e-250
    below, above = source.cumsum() - source / 2, source / 2 - source[::-1].cumsum()[::-1]
    flux = np.where(weights.cumsum() < 0.5, below, above)  # from the nearer end, so that it keeps its digits
    nodes, root = nodes[held], np.sqrt(weights[held])
    rest = (flux * widths)[held] / root
    rest /= np.linalg.norm(rest)
    errors = np.zeros(most + 1)
    previous, current, size = 0 * root, root, 0.0
    for degree in range(most + 1):  # Stieltjes's recurrence, on the polynomials times the root of the weight
        if (error := rest @ rest) < least:
            break
        errors[degree], rest = error, rest - (rest @ current) * current
        following = nodes * current - size * previous
        following -= (following @ current) * current
        previous, current = current, following / (size := math.sqrt(following @ following))
    return errors


def _orthonormal(gram: Array) -> tuple[Array, Array]:
    """C with CᵀGC = I, whose first function is the constant, and CᵀG. Dependent functions are left out."""
    scale = 1 / np.sqrt(np.maximum(np.diag(gram), 1))
    scaled = gram * np.outer(scale, scale)
    scaled[0, 0] *= 4  # makes the constant the first pivot
    scaled[0, 1:] *= 2
    scaled[1:, 0] *= 2
    scale[0] *= 2
    factor, pivots, rank, _ = linalg.lapack.dpstrf(scaled, tol=DEPENDENT)
    factor, pivots = np.triu(factor[:rank]), pivots - 1
    coefficients, duals = np.zeros((len(gram), rank)), np.empty((rank, len(gram)))
    coefficients[pivots[:rank]] = linalg.solve_triangular(factor[:, :rank], np.eye(rank))
    duals[:, pivots] = factor
    return scale[:, None] * coefficients, duals / scale

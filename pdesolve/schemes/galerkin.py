"""The overdamped generator on polynomials, by Galerkin's method in L²(π).

Only values of U are needed, since ⟨f, −𝓛g⟩ = θ ⟨Lᵀ∇f, Lᵀ∇g⟩. The gradient is kept as a matrix and its square is
never used for a rate, so that a rate of 1e-20 still has its digits.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import linalg

from ..mesh.polynomials import Polynomials
from ..mesh.projection import line_sums
from ..mesh.rule import Products, Rule, multi_indices
from ..models.arguments import Array
from ..models.dynamics import Dynamics

DEPENDENT = 1e-12  # the squared norm below which a polynomial adds nothing but round-off to the others


class PositionBasis:
    """The eigenfunctions of the discrete overdamped generator, orthonormal under `rule`, slowest first.

    Function j is Σ_i coefficients[i, j] · products_i, and function 0 is the constant. `gradient[b]` is the matrix of
    √θ (QᵀLᵀ∇)_b, where the rotation Q = `turn` lines the velocity's axes up with those of the chart.
    """

    def __init__(self, model: Dynamics, rule: Rule, degrees: Sequence[int]) -> None:
        self.rule = rule
        marginals = [(line, line_sums(rule.weights, i)) for i, line in enumerate(rule.nodes)]
        families = [Polynomials.orthonormal(*marginal, n) for marginal, n in zip(marginals, degrees, strict=True)]
        self.products = Products(rule.chart, families, multi_indices(degrees))
        coefficients, duals = _orthonormal(self.products.gram(rule.nodes, rule.weights))
        slopes = [self.products.lifted(i, p.derivative(*marginals[i])) for i, p in enumerate(families)]

        self.preconditioner = model.preconditioner(*rule.moments())
        rotation, mobility = linalg.polar(np.linalg.solve(rule.chart.matrix, self.preconditioner), "left")
        self.turn = rotation.T
        gradient = np.tensordot(
            math.sqrt(model.temperature) * mobility, [duals @ slope @ coefficients for slope in slopes], 1
        )
        stacked = gradient.reshape(-1, len(duals))[:, 1:]
        _, sizes, vectors = linalg.svd(linalg.qr(stacked, mode="r")[0][: len(duals) - 1], lapack_driver="gesdd")
        modes = linalg.block_diag(1, vectors[::-1].T)
        self.rates = np.append(0, sizes[::-1] ** 2)
        self.coefficients, self._modes, self._gradient = coefficients @ modes, modes, gradient

    def __len__(self) -> int:
        return len(self.rates)

    @cached_property
    def gradient(self) -> Array:
        return self._modes.T @ self._gradient @ self._modes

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
        gram = self.products.gram(self.rule.nodes, self.rule.weights * self.rule.fringe)
        raw = vectors @ self.coefficients.T
        return ((raw.conj() @ gram) * raw).real.sum(axis=(1, 2))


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

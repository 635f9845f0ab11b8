"""A tensor quadrature rule in affine coordinates, and polynomials in those coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..models.arguments import Array
from ..models.laws import tensor_rule, weighted_moments
from .polynomials import Polynomials

ROUNDNESS = 1.5  # 1 bounds the total degree; more costs functions, and ties the axes less to each other


class Chart(NamedTuple):
    """Coordinates ξ, with x = origin + matrix · ξ."""

    origin: Array
    matrix: Array

    def position(self, white: Sequence[Array] | Array) -> list[Array]:
        rows = zip(self.origin, self.matrix, strict=True)
        return [x + sum(m * line for m, line in zip(row, white, strict=True)) for x, row in rows]

    def coordinates(self, points: Array) -> Array:
        return np.linalg.solve(self.matrix, (points - self.origin).T).T.astype(float)

    def then(self, origin: Array, matrix: Array) -> "Chart":
        """The chart η with ξ = origin + matrix · η."""
        return Chart(self.origin + self.matrix @ origin, self.matrix @ matrix)


@dataclass(frozen=True, eq=False)
class Rule:
    """A probability law on the tensor product of `nodes`, in a chart. `fringe` marks the nodes far out in its tails."""

    chart: Chart
    box: Array
    nodes: Sequence[Array]
    weights: Array
    fringe: NDArray[np.bool_]

    def moments(self) -> tuple[Array, Array]:
        """The mean and covariance of x."""
        mean, cov = weighted_moments(tensor_rule(self.nodes, self.nodes)[0], self.weights.ravel())
        return self.chart.origin + self.chart.matrix @ mean, self.chart.matrix @ cov @ self.chart.matrix.T


def multi_indices(degrees: Sequence[int]) -> NDArray[np.int64]:
    """The multi-indices in a rounded simplex that reaches to `degrees`, as rows in lexicographic order.

    Degree 1 on one axis takes nothing from the others, so that a slow mode times a coordinate is resolved as it is.
    """
    indices = np.indices([n + 1 for n in degrees]).reshape(len(degrees), -1).T
    return indices[((np.maximum(indices - 1, 0) / (np.array(degrees) - 1)) ** ROUNDNESS).sum(axis=1) <= 1 + 1e-9]


def contract(values: Array, matrices: Sequence[Array]) -> Array:
    """Apply one (new, old) matrix to each leading axis of `values`. The new axes come last."""
    for matrix in matrices:
        values = np.tensordot(values, matrix, (0, 1))
    return values


class Products(NamedTuple):
    """The functions Π_a p_a,α_a(ξ_a), one for each row α of `indices`."""

    chart: Chart
    families: Sequence[Polynomials]
    indices: NDArray[np.int64]

    def __call__(self, points: Array) -> Array:
        """The values at (n, d) points x, of shape (functions, n)."""
        white = self.chart.coordinates(points).T
        return np.prod([p(line)[i] for p, line, i in zip(self.families, white, self.indices.T, strict=True)], axis=0)

    def sums(self, nodes: Sequence[Array], weights: Array) -> Array:
        """Σ weights · function over the nodes. Further axes of `weights` come first in the result."""
        return contract(weights, [p(line) for p, line in zip(self.families, nodes, strict=True)])[..., *self.indices.T]

    def gram(self, nodes: Sequence[Array], weights: Array) -> Array:
        """Σ weights · function · function, summed one axis at a time over the pairs of degrees."""
        values = [p(line) for p, line in zip(self.families, nodes, strict=True)]
        if len(values) == 1:
            return (values[0] * weights) @ values[0].T
        sums = contract(weights, [np.multiply(*p[np.array(np.tril_indices(len(p)))]) for p in values])
        pairs = [(np.maximum.outer(i, i), np.minimum.outer(i, i)) for i in self.indices.T]
        return sums[tuple(high * (high + 1) // 2 + low for high, low in pairs)]

    def lifted(self, axis: int, matrix: Array) -> Array:
        """The matrix on these functions of an operator that acts on one axis as `matrix`."""
        others, own = np.delete(self.indices, axis, axis=1), self.indices[:, axis]
        return matrix[np.ix_(own, own)] * (others[:, None] == others).all(axis=2)

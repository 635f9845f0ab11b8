"""The slow modes of the overdamped generator on polynomials, at a tenth of the cost of all of them.

With the Gram matrix G of the polynomials, that K of their gradients, and K + σG = RᵀR, they are the largest modes of
R⁻ᵀG R⁻¹. Block Lanczos finds them, multiple ones too. K squares the gradient, so a tiny rate loses its digits.
"""

from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from ..mesh.rule import Products, Rule
from ..models.arguments import Array

SHIFT = 0.1  # σ, over the least rate of a Gaussian with this covariance: less converges sooner, and drops more
DEPENDENT = 1e-13  # the relative energy below which a polynomial adds nothing but round-off to the others
MOST_SHARE = 0.7  # of the functions, at which the iteration is given up
ROUND_OFF = 1e-15  # of an entry of K + σG, relative to its diagonal


def slow_modes(
    products: Products, rule: Rule, derivatives: list[Array], mobility: Array, count: int, within: float, source: Array
) -> tuple[Array, Array] | None:  # fmt: skip
    """Rates from 0 up, and the coefficients of their orthonormal functions, or None if `within` cannot be met.

    The first `count` after the constant are eigenfunctions. Together they hold the solution of Poisson's equation for
    the function whose sums against the products are `source`. `derivatives` are the matrices of ∂ on each axis.
    """
    gram, shift = products.gram(rule.nodes, rule.weights), SHIFT * np.linalg.eigvalsh(mobility)[0]
    means, energy = gram[0].copy(), _stiffness(gram, products.indices, derivatives, mobility)
    gram -= np.outer(means, means)
    energy = energy[1:, 1:] + shift * gram[1:, 1:]
    scale = np.sqrt(np.maximum(energy.diagonal(), shift))
    energy /= np.outer(scale, scale)
    root, pivots, rank, _ = linalg.lapack.dpstrf(energy.T, tol=DEPENDENT, overwrite_a=True)
    kept, scale = pivots[:rank], scale[pivots[:rank] - 1, None]
    gram, solve = (
        gram[kept][:, kept],
        partial(linalg.solve_triangular, root[:rank, :rank].copy("F"), check_finite=False),
    )

    load = solve((source - source[0] * means)[kept, None] / scale, trans=1)
    block = np.hstack([load, np.random.default_rng(0).standard_normal((rank, count + count // 4))])
    space, images, previous = np.empty((rank, 0)), np.empty((rank, 0)), None
    while space.shape[1] + block.shape[1] < MOST_SHARE * rank:
        for _ in range(2):
            block = np.linalg.qr(block - space @ (space.T @ block))[0]
        space, block = np.hstack([space, block]), solve(gram @ (solve(block) / scale) / scale, trans=1)
        images = np.hstack([images, block])
        sizes, vectors = np.linalg.eigh(-space.T @ images)
        sizes = np.maximum(-sizes, ROUND_OFF / shift)
        rates = 1 / sizes - shift
        if not rates[0] * within > ROUND_OFF * shift:
            return None
        found = np.append(rates[:count], np.sum((load.T @ space @ vectors) ** 2 / (sizes * rates)))
        if previous is not None and (np.abs(found - previous) <= within * found).all():
            scaled = solve(space @ vectors) / np.sqrt(sizes)
            if (ROUND_OFF * np.sum(scaled[:, :count] ** 2, axis=0) > within * rates[:count]).any():
                return None
            coefficients = np.zeros((len(means), len(rates) + 1))
            coefficients[kept, 1:] = scaled / scale
            coefficients[0] = np.append(1, -means @ coefficients[:, 1:])
            return np.append(0, rates), coefficients
        previous = found
    return None


def _stiffness(gram: Array, indices: NDArray, derivatives: list[Array], mobility: Array) -> Array:
    """The mean of ∇p · mobility ∇q for each pair of products."""
    slopes = np.array([_differentiated(gram, indices, a, derivative) for a, derivative in enumerate(derivatives)])
    fluxes = (np.ascontiguousarray(np.tensordot(row, slopes, 1).T) for row in mobility)
    return reduce(np.add, (_differentiated(flux, indices, a, derivatives[a]) for a, flux in enumerate(fluxes)))


def _differentiated(rows: Array, indices: NDArray, axis: int, derivative: Array) -> Array:
    """From a row for each product to one for its derivative, a line of multi-indices at a time."""
    lines, result = np.unique(np.delete(indices, axis, 1), axis=0, return_inverse=True)[1], np.empty_like(rows)
    for line in range(lines.max() + 1):
        at = np.flatnonzero(lines == line)
        result[at] = derivative[: len(at), : len(at)].T @ rows[at]
    return result

"""The mean and covariance of (x, v), from the sums of each position's values against monomials of the velocity."""

import math
from functools import lru_cache
from itertools import combinations_with_replacement

import numpy as np
from numba import njit

from ..models.arguments import Array
from .grid import Axis
from .homes import Indices


@lru_cache
def powers(d: int) -> list[tuple[int, ...]]:
    """The monomials of degree up to 2, each as the axes that it multiplies."""
    return [axes for degree in range(3) for axes in combinations_with_replacement(range(d), degree)]


@lru_cache(maxsize=4)
def monomials(axes: tuple[Axis, ...]) -> Array:
    """Their values by cell, with the coordinates taken from the middle of the box."""
    cells = np.indices([axis.cells for axis in axes]).reshape(len(axes), -1)
    linear = [axis.width * (j - (axis.cells - 1) / 2) for axis, j in zip(axes, cells, strict=True)]
    return np.array([np.ones(cells.shape[1]), *(math.prod(linear[i] for i in term) for term in powers(len(axes))[1:])])


@lru_cache
def moment_indices(d: int) -> Indices:
    """Where E[a b] stands, for a and b in (1, x, v), in the table of position by velocity monomials."""
    terms, factors = powers(d), [((), ()), *(((i,), ()) for i in range(d)), *(((), (i,)) for i in range(d))]

    def index(x: tuple[int, ...], v: tuple[int, ...]) -> int:
        return terms.index(tuple(sorted(x))) * len(terms) + terms.index(tuple(sorted(v)))

    return np.array([[index(a[0] + b[0], a[1] + b[1]) for b in factors] for a in factors])


@njit(cache=True, error_model="numpy")
def take_moments(terms: Array, indices: Indices, sums: Array, offset: Array, cov: Array) -> None:
    """Fill in the mean, from the box's middle, and the covariance. `terms` are the position's monomials."""
    table = np.zeros(len(terms) * len(terms))
    for p in range(len(sums)):
        for a in range(len(terms)):
            for b in range(len(terms)):
                table[a * len(terms) + b] += terms[a, p] * sums[p, b]
    mass = table[0] if table[0] else 1.0
    for i in range(len(offset)):
        offset[i] = table[indices[0, i + 1]] / mass
        for j in range(i + 1):
            cov[i, j] = cov[j, i] = table[indices[i + 1, j + 1]] / mass - offset[i] * offset[j]

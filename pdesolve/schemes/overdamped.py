"""The overdamped operator ρ ↦ div(M (ρ ∇U + θ ∇ρ)) on a closed box, with M = LLᵀ.

Values lie at cell centres and fluxes at faces. `staggered.flux_divergence` has the formula. An even order is central
where diffusion dominates a cell, and adds just enough upwinding elsewhere; order 2 is then the flux of Scharfetter and
Gummel. An odd order is upwind everywhere, and 1 is the textbook scheme.
"""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse

from ..mesh.grid import Axis
from ..models.arguments import Array
from ..models.potential import Potential
from . import staggered
from .landscape import survey
from .staggered import MEAN, SLOPE, UPWIND

DEFAULT_ORDER = 12  # a wider stencil needs fewer cells, but shorter steps and finer cells at a barrier
MIXED_DECAY = 0.4  # what a mixed derivative adds to the fastest decay; interpolation blunts it on the shortest waves


class OverdampedOperator:
    """The forward operator on `axes`. Arrays may be flat or have the grid's shape, and results have theirs.

    Each method takes a mobility, for which None is the one given here. That one also sets the upwinding, so another
    should have about the same shape; its size is free. Mass is conserved, so the transpose maps constants to 0.
    """

    def __init__(
        self,
        potential: Potential,
        temperature: float,
        axes: Sequence[Axis],
        mobility: Array,
        order: int = DEFAULT_ORDER,
    ) -> None:
        self.axes, self.temperature, self.order = tuple(axes), float(temperature), order
        self.mobility, self.half = np.array(mobility, dtype=float), (order + 1) // 2
        self.shape, self.widths = tuple(axis.cells for axis in axes), np.array([axis.width for axis in axes])
        self.size, self.cell_volume = math.prod(self.shape), float(self.widths.prod())
        self.landscape = survey(potential, self.temperature, axes, self.half)
        self.slopes = self.landscape.slopes
        self.undefined = np.flatnonzero(np.isnan(self.landscape.energies))  # flat indices, like `slowed`
        self.slowed = self.undefined[:0]
        self._blunted: Array | None = None
        self.layouts = staggered.layouts(self.shape, self.half)
        self._low = np.array([axis.low for axis in axes])
        self._work = np.zeros((2 + 2 * len(axes), staggered.padded_size(self.layouts)))
        # By axis, the drift against it per unit of mobility: (M∇U)_a / M_aa.
        self.pulls = np.tensordot(self.mobility / np.diag(self.mobility)[:, None], self.slopes, 1)
        speeds = np.array([self._speed(a) for a in range(len(axes))])
        self.crossings = np.tensordot(self.mobility.diagonal() / self.widths, speeds, 1)  # cells per unit of time

    def limit_speed(self, fastest: float) -> None:
        """Before any use, slow the drift to `fastest` cells per unit of time, so that empty corners set no step.

        The drift there also goes over to first-order upwinding. A valley that is narrower than a cell would ring
        otherwise, and the negative lobes on its walls make the flow along it unstable.
        """
        self.slowed = np.flatnonzero(self.crossings > fastest)
        if len(self.slowed):
            scale = fastest / np.maximum(self.crossings, fastest)
            self.slopes, self.pulls, self.crossings = self.slopes * scale, self.pulls * scale, self.crossings * scale
            self._blunted = np.minimum(2 * (1 - scale), 1)

    def _fields(self, a: int, order: int) -> list[Array]:
        """b and ν on one axis, and then any parts of them that take the stencils of two points."""
        slope, upwinding, part = self.slopes[a], self._upwinding(a, order), self._blunted
        if part is None or order <= 2:
            return [slope, upwinding]
        return [(1 - part) * slope, (1 - part) * upwinding, part * slope, part * self._speed(a)]

    def _speed(self, a: int) -> Array:
        """Over M_aa. The shortest waves do not feel the other axes, so they drift as under a diagonal M."""
        return np.maximum(np.abs(self.pulls[a]), np.abs(self.slopes[a]))

    def _upwinding(self, a: int, order: int) -> Array:
        pull, diffusion = self._speed(a), 2 * self.temperature / self.widths[a]
        if order % 2 or not diffusion:
            return pull
        if order == 2:
            half_peclet = np.maximum(pull / diffusion, 1e-8)
            return diffusion * (half_peclet / np.tanh(half_peclet) - 1)
        return np.maximum(pull - diffusion, 0)

    @cached_property
    def _arguments(self) -> tuple:
        rows = [self._fields(a, self.order) for a in range(len(self.axes))]
        fields = np.zeros((len(rows), len(rows[0]), self._work.shape[1]))
        for a, row in np.ndindex(fields.shape[:2]):
            staggered.pad(rows[a][row].ravel(), self.layouts[a], fields[a, row])
        return self.temperature, self.widths, self.layouts, staggered.stencils(self.half), fields, self._work

    def apply(self, values: Array, mobility: Array | None = None) -> Array:
        """∂ρ/∂t, as a flux and then its divergence, which keeps the mass to round-off at any stiffness."""
        out = np.empty(self.size)
        M = self.mobility if mobility is None else mobility
        staggered.flux_divergence(values.ravel(), M, *self._arguments, out)
        return out.reshape(values.shape)

    def transpose(self, values: Array, mobility: Array | None = None) -> Array:
        """The generator on a function's centre values, with reflection at the faces of the box."""
        out = np.empty(self.size)
        staggered.transposed(values.ravel(), self.mobility if mobility is None else mobility, *self._arguments, out)
        return out.reshape(values.shape)

    def matrix(self, mobility: Array | None = None, order: int | None = None) -> sparse.csr_array:
        """`apply` on flat arrays, or its like of a lower `order`. A full M fills (2·order)² entries of a row."""
        M, order = self.mobility if mobility is None else mobility, order or self.order
        axes, half, terms = range(len(self.axes)), (order + 1) // 2, []
        means, slopes = ([_along(self.shape, a, half, kind) for a in axes] for kind in (MEAN, SLOPE))
        g, damping = [], []
        for a in axes:
            fields = zip(self._fields(a, order), (half, half, 1, 1), (MEAN, UPWIND) * 2, strict=False)
            parts = [_along(self.shape, a, reach, kind) * field.reshape(-1, 1) for field, reach, kind in fields]
            g.append(sum(parts[::2], self.temperature / self.widths[a] * slopes[a]))
            damping.append(sum(parts[3:], parts[1]))
        for a in axes:
            flux = M[a, a] * (g[a] + damping[a])
            for c in axes:
                if c != a and M[a, c]:
                    flux = flux + M[a, c] * (means[a] @ (means[c].T @ g[c]))
            terms.append(slopes[a].T @ flux / -self.widths[a])
        return sparse.csr_array(sum(terms[1:], terms[0]))

    def rates(self, mobility: Array | None = None) -> tuple[float, float]:
        """Bounds on the eigenvalues: the decay rate from diffusion, and the frequency from drift."""
        M = self.mobility if mobility is None else mobility
        decay, frequency = _largest_symbols(self.half)
        growth = (M.diagonal() / self.mobility.diagonal()).max()
        terms = np.abs(M) / np.outer(self.widths, self.widths)
        decay *= self.temperature * float(MIXED_DECAY * terms.sum() + (1 - MIXED_DECAY) * terms.trace())
        frequency *= float(growth) * self._fastest
        return decay + frequency * (self.order == 1), frequency  # first-order upwinding is mostly diffusion

    @cached_property
    def _fastest(self) -> float:
        return float(self.crossings.max())

    @cached_property
    def escapes(self) -> list[tuple[int, int, tuple, Array]]:
        """(axis, side, its layer of cells, their rates of loss over M_aa), were there no density outside the box."""
        faces = []
        for a, h in enumerate(self.widths):
            for side, cell in enumerate((0, -1)):
                layer = (slice(None),) * a + (cell,)
                inward = self.pulls[a][layer] * (h if side else -h)
                if self.temperature:
                    peclet = np.minimum(inward / self.temperature, 500) + 1e-100
                    faces.append((a, side, layer, self.temperature / h**2 * peclet / np.expm1(peclet)))
                else:
                    faces.append((a, side, layer, np.maximum(-inward, 0) / h**2))
        return faces

    def moments(self, values: Array) -> tuple[Array, Array]:
        return staggered.moments(values.ravel(), self.layouts, self._low, self.widths)

    def profiles(self, values: Array) -> list[Array]:
        """Per axis, four rows by slice: the mass, its absolute value, the roughness, and that with its sign."""
        sums = [np.empty((4, n)) for n in self.shape]
        for layout, rows in zip(self.layouts, sums, strict=True):
            staggered.slice_sums(values.ravel(), layout, staggered.stencils(self.half), self._work, rows)
            rows *= self.cell_volume
        return sums


@lru_cache(maxsize=18)
def _along(shape: tuple[int, ...], a: int, half: int, kind: int) -> sparse.csr_array:
    matrix = staggered.stencil_matrix(shape[a], half, kind)
    if len(shape) == 1:
        return matrix
    before, after = sparse.eye_array(math.prod(shape[:a])), sparse.eye_array(math.prod(shape[a + 1 :]))
    return sparse.kron(sparse.kron(before, matrix, "coo"), after, "csr")


@lru_cache
def _largest_symbols(half: int) -> tuple[float, float]:
    """The largest sizes of (hD)², and of hD on an upwind value, over the wavenumbers."""
    phases = np.outer(np.linspace(0, np.pi, 65), np.arange(half) + 0.5)
    mean, slope, upwind = 2 * staggered.stencils(half)[:3]
    derivative = np.sin(phases) @ slope
    upwinded = np.hypot(np.cos(phases) @ mean, np.sin(phases) @ upwind / 2)
    return float(derivative.max() ** 2), float((derivative * upwinded).max())

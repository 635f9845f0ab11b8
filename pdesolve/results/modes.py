"""The slow eigenvalues of a generator, and their eigenfunctions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..mesh.rule import Products
from ..models.arguments import Array
from ..models.dynamics import Dynamics
from .points import as_points

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHUNK = 2048  # points that are evaluated at a time


@dataclass(frozen=True, eq=False, repr=False)
class Mode:
    """An eigenfunction f of the generator, with mean square 1 at equilibrium. E[f(Z_t) | Z_0] = exp(λt) f(Z_0).

    Its error is small in that mean square, which says little about places where the equilibrium has no mass.
    """

    eigenvalue: complex
    axes: tuple[str, ...]
    position: Products
    velocity: Products | None
    coefficients: Any  # (velocity functions, position functions)
    box: Array  # in the position's chart

    def __repr__(self) -> str:
        return f"Mode of ({', '.join(self.axes)}) with eigenvalue {_text(self.eigenvalue)}"

    def covers(self, points: Array) -> Any:
        white = self.position.chart.coordinates(points[:, : len(self.box)])
        return ((self.box[:, 0] <= white) & (white <= self.box[:, 1])).all(axis=1)

    def evaluate(self, points: Any) -> Any:
        """The values at `points` of shape (n, axes). They are complex if the eigenvalue is."""
        at, shape = as_points(points, self.axes)
        if not (inside := self.covers(at)).all():
            raise ValueError(
                f"points holds {at[inside.argmin()].tolist()}, where the mode was not computed: the equilibrium has "
                "next to no mass there"
            )
        d, values = len(self.box), np.empty(len(at), self.coefficients.dtype)
        for first in range(0, len(at), CHUNK):
            chunk = at[first : first + CHUNK]
            terms = self.coefficients @ self.position(chunk[:, :d])
            values[first : first + CHUNK] = (terms * (self.velocity(chunk[:, d:]) if self.velocity else 1)).sum(axis=0)
        return values.reshape(shape)

    __call__ = evaluate


@dataclass(frozen=True, eq=False, repr=False)
class Spectrum:
    """`eigenvalues`, slowest first from 0, with their `modes` and their relative `error_estimate`.

    They are real for overdamped dynamics. `preconditioner` is the L at equilibrium, and `mean` and `cov` are the
    position's moments there.
    """

    model: Dynamics
    eigenvalues: Any
    modes: Sequence[Mode]
    error_estimate: Array
    preconditioner: Array
    mean: Array
    cov: Array
    method: str

    @property
    def gap(self) -> float:
        """The slowest rate of decay, −Re λ₁."""
        return float(-self.eigenvalues[1].real)

    @property
    def relaxation_time(self) -> float:
        return 1 / self.gap

    def __repr__(self) -> str:
        rows = zip(self.eigenvalues, self.error_estimate, strict=True)
        return "\n".join(
            [
                repr(self.model),
                f"spectral gap {self.gap:.7g} (relaxation time {self.relaxation_time:.4g}), from {self.method}",
                f"{'eigenvalue':>30}  relative error",
                *(f"{_text(value):>30}  {error:.0e}" for value, error in rows),
            ]
        )

    def plot(self) -> "Figure":
        from .generator_figures import spectrum_figure

        return spectrum_figure(self)


def _text(value: complex) -> str:
    return f"{value.real:.7g}" + (f" {'+' if value.imag > 0 else '-'} {abs(value.imag):.7g}i" if value.imag else "")

"""The dynamics, and the equations for the moments of its Gaussian solutions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .arguments import Array, as_nonnegative, is_singular
from .fields import FieldLike
from .potential import Potential
from .preconditioners import Preconditioner


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Langevin:
    """Underdamped Langevin dynamics: dX = L V dt, dV = −Lᵀ∇U dt − γV dt + √(2γθ) dW.

    `preconditioner` is L: None, a number, a matrix, "covariance" for the symmetric square root of Cov[X],
    or a function of the position's (mean, cov).
    """

    potential: Potential
    friction: float
    temperature: float
    preconditioner: Preconditioner

    def __init__(
        self,
        potential: Potential | FieldLike,
        *,
        friction: float = 1,
        temperature: float = 1,
        preconditioner: Any = None,
    ) -> None:
        self.__dict__.update(
            potential=potential if isinstance(potential, Potential) else Potential(potential),
            friction=as_nonnegative(friction, "friction"),
            temperature=as_nonnegative(temperature, "temperature"),
            preconditioner=(
                preconditioner if isinstance(preconditioner, Preconditioner) else Preconditioner(preconditioner)
            ),
        )
        self.check_dim(self.least_dim, "the preconditioner")

    def __repr__(self) -> str:
        return (
            f"Langevin(U = {self.potential}; friction {self.friction:g}, temperature {self.temperature:g}; "
            f"{self.preconditioner})"
        )

    @property
    def least_dim(self) -> int:
        """The dimension when no start says otherwise."""
        return self.preconditioner.dim or self.potential.least_dim

    def check_dim(self, dim: int, owner: str = "the start") -> None:
        potential, matrix = self.potential, self.preconditioner.dim
        if dim < potential.least_dim or potential.dim not in (None, dim):
            raise ValueError(f"{owner} has dimension {dim}, but the potential has dimension {potential.least_dim}")
        if matrix not in (None, dim):
            raise ValueError(f"{owner} has dimension {dim}, but the preconditioner has dimension {matrix}")

    def check_can_move(self, mean: Array, cov: Array) -> None:
        """Refuse position moments for which an interacting L is singular."""
        L = self.preconditioner(mean, cov)
        if is_singular(cov if self.preconditioner.is_covariance else L @ L.T):
            raise ValueError(
                f"the preconditioner {self.preconditioner} is singular at the start, whose position covariance is "
                f"{cov.tolist()}, so the ensemble cannot move in some direction and never recovers. "
                "Start with some spread on every axis, or use a constant preconditioner"
            )

    def relaxation(self, dt: float) -> tuple[float, float, float]:
        """(a, b, s) such that a step of `dt` under a frozen force F is exactly v → a v + b F + s N(0, I)."""
        rate = self.friction * dt
        impulse = -np.expm1(-rate) / self.friction if rate else dt
        return float(np.exp(-rate)), float(impulse), float(np.sqrt(-self.temperature * np.expm1(-2 * rate)))

    def moment_rates(self, mean: Array, cov: Array, slope: Array, hessian: Array) -> tuple[Array, Array]:
        """The time derivatives of the moments of (x, v), where ∇U = slope + hessian · x."""
        d = len(slope)
        L = self.preconditioner(mean[:d], cov[:d, :d])
        A = np.block([[np.zeros((d, d)), L], [-L.T @ hessian, -self.friction * np.eye(d)]])
        noise = np.diag(np.repeat([0, 2 * self.friction * self.temperature], d))
        return A @ mean - np.concatenate([np.zeros(d), L.T @ slope]), A @ cov + cov @ A.T + noise

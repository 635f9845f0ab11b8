"""The dynamics, and the equations for the moments of its Gaussian solutions."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .arguments import Array, as_nonnegative, is_singular
from .axes import phase_axes, position_axes
from .fields import FieldLike
from .potential import Potential
from .preconditioners import Preconditioner
from .starts import Part, Start
from .symbolic import apply_generator


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Dynamics:
    """What all models share. `equation` names the PDE of the law."""

    equation: ClassVar[str]
    potential: Potential
    temperature: float
    preconditioner: Preconditioner

    def __init__(self, potential: Potential | FieldLike, *, temperature: float = 1, preconditioner: Any = None) -> None:
        self.__dict__.update(
            potential=potential if isinstance(potential, Potential) else Potential(potential),
            temperature=as_nonnegative(temperature, "temperature"),
            preconditioner=(
                preconditioner if isinstance(preconditioner, Preconditioner) else Preconditioner(preconditioner)
            ),
        )
        self.check_dim(self.least_dim, "the preconditioner")

    def axes(self, dim: int) -> tuple[str, ...]:
        """The axes of the PDE's state."""
        return position_axes(dim)

    def start_parts(self, start: Start) -> list[Part]:
        """The start, as this model reads it."""
        return start.parts(self.temperature)

    @property
    def microscopic(self) -> "Dynamics":
        """The dynamics of the particles that this model describes."""
        return self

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

    def moment_rates(self, mean: Array, cov: Array, slope: Array, hessian: Array) -> tuple[Array, Array]:
        """The time derivatives of the moments of the state, where ∇U = slope + hessian · x."""
        raise NotImplementedError

    def generator(self, formula: str, at: Any = None) -> Any:
        """𝓛f as a SymPy expression in the real symbols x1, …, v1, …. The snapshot `at` fixes an ensemble's L."""
        return apply_generator(self, formula, at)


class Overdamped(Dynamics):
    """Overdamped Langevin dynamics: dX = −LLᵀ∇U dt + √(2θ) L dW, with `preconditioner` as for `Langevin`."""

    equation = "overdamped"

    def __repr__(self) -> str:
        return f"Overdamped(U = {self.potential}; temperature {self.temperature:g}; {self.preconditioner})"

    def moment_rates(self, mean: Array, cov: Array, slope: Array, hessian: Array) -> tuple[Array, Array]:
        L = self.preconditioner(mean, cov)
        M = L @ L.T
        return -M @ (slope + hessian @ mean), 2 * self.temperature * M - M @ hessian @ cov - cov @ hessian @ M


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Langevin(Dynamics):
    """Underdamped Langevin dynamics: dX = L V dt, dV = −Lᵀ∇U dt − γV dt + √(2γθ) dW.

    `preconditioner` is L: None, a number, a matrix, "covariance" for the symmetric square root of Cov[X],
    or a function of the position's (mean, cov).
    """

    equation = "kinetic"
    friction: float

    def __init__(
        self,
        potential: Potential | FieldLike,
        *,
        friction: float = 1,
        temperature: float = 1,
        preconditioner: Any = None,
    ) -> None:
        super().__init__(potential, temperature=temperature, preconditioner=preconditioner)
        self.__dict__.update(friction=as_nonnegative(friction, "friction"))

    def __repr__(self) -> str:
        return (
            f"Langevin(U = {self.potential}; friction {self.friction:g}, temperature {self.temperature:g}; "
            f"{self.preconditioner})"
        )

    def axes(self, dim: int) -> tuple[str, ...]:
        return phase_axes(dim)

    def relaxation(self, dt: float) -> tuple[float, float, float]:
        """(a, b, s) such that a step of `dt` under a frozen force F is exactly v → a v + b F + s N(0, I)."""
        rate = self.friction * dt
        impulse = -np.expm1(-rate) / self.friction if rate else dt
        return float(np.exp(-rate)), float(impulse), float(np.sqrt(-self.temperature * np.expm1(-2 * rate)))

    def moment_rates(self, mean: Array, cov: Array, slope: Array, hessian: Array) -> tuple[Array, Array]:
        d = len(slope)
        L = self.preconditioner(mean[:d], cov[:d, :d])
        A = np.block([[np.zeros((d, d)), L], [-L.T @ hessian, -self.friction * np.eye(d)]])
        noise = np.diag(np.repeat([0, 2 * self.friction * self.temperature], d))
        return A @ mean - np.concatenate([np.zeros(d), L.T @ slope]), A @ cov + cov @ A.T + noise

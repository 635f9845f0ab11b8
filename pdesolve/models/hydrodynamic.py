"""The closed system for the density ρ and the momentum ρu."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .arguments import as_number, is_singular
from .dynamics import Dynamics, Langevin
from .starts import Mixture, Part, Start

CLOSURES = ("isokinetic", "isothermal")


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Hydrodynamic(Dynamics):
    """The first two velocity moments of a `Langevin` model, closed:

        ∂t ρ + div(ρ L u) = 0,      ∂t (ρu) + div(ρu ⊗ L u) + p Lᵀ∇ρ = −ρ Lᵀ∇U − κ ρu.

    The "isokinetic" closure has one velocity at each place and p = 0. The "isothermal" one has a local Maxwellian
    and p = θ. `drag` is κ. It is the friction γ by default, which is what the particles obey.
    """

    equation = "hydrodynamic"
    langevin: Langevin
    closure: str
    drag: float

    def __init__(self, langevin: Langevin, *, closure: str = "isokinetic", drag: float | None = None) -> None:
        if not isinstance(langevin, Langevin):
            raise TypeError(f"langevin must be a Langevin model, such as Langevin('x^2/2'), but is {langevin!r}")
        if not isinstance(closure, str) or closure not in CLOSURES:
            raise ValueError(f"unknown closure {closure!r}: give {' or '.join(map(repr, CLOSURES))}")
        if closure == "isothermal" and not langevin.temperature:
            raise ValueError(
                "the isothermal closure has no pressure at temperature 0: use closure='isokinetic', "
                "or give the Langevin model a temperature"
            )
        rate = langevin.friction if drag is None else as_number(drag, "drag")
        if rate < 0:
            raise ValueError(f"drag is negative ({rate:g}): give 0 or more, or None for the friction")
        super().__init__(langevin.potential, temperature=langevin.temperature, preconditioner=langevin.preconditioner)
        self.__dict__.update(langevin=langevin, closure=closure, drag=rate)

    def __repr__(self) -> str:
        friction = "" if self.drag == self.friction else f" (friction {self.friction:g})"
        pressure = f" at temperature {self.pressure:g}" if self.pressure else ""
        return (
            f"Hydrodynamic(U = {self.potential}; {self.closure}{pressure}, drag {self.drag:g}{friction}; "
            f"{self.preconditioner})"
        )

    @property
    def friction(self) -> float:
        return self.langevin.friction

    @property
    def pressure(self) -> float:
        """p: the variance of the velocity at one place."""
        return self.temperature if self.closure == "isothermal" else 0.0

    @property
    def microscopic(self) -> Langevin:
        """Particles with the model's friction, whatever the drag, and with no noise for the isokinetic closure."""
        return Langevin(
            self.potential, friction=self.friction, temperature=self.pressure, preconditioner=self.preconditioner
        )

    def start_parts(self, start: Start) -> list[Part]:
        """The start's density and bulk velocity, with the closure's spread of velocities in place of its own."""
        spread = self.pressure * np.eye(start.dim)
        return [Part(weight * part.weight, part.law, part.velocity, spread) for weight, part in _flows(start, 1.0)]


def check_density(parts: Sequence[Part]) -> None:
    if any(is_singular(part.law.cov) for part in parts):
        raise ValueError(
            "the start is a point, or has no spread in some direction, but the hydrodynamic system starts from a "
            "density: give it some spread, such as Gaussian(mean, 1e-4), or use the Langevin model or simulate"
        )


def _flows(start: Start, weight: float) -> Iterator[tuple[float, Part]]:
    """A start's terms as laws of the position, each with its bulk velocity. A snapshot has them as `flow_parts`."""
    if isinstance(start, Mixture):
        for share, term in zip(start.weights, start.starts, strict=True):
            yield from _flows(term, weight * share) if share else ()
    else:
        for part in start.flow_parts() if hasattr(start, "flow_parts") else start.parts(0.0):
            yield weight, part

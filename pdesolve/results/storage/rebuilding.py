"""From the JSON of a stored run back to a problem. Formulas are parsed, and nothing is executed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...mesh.cells import Cells
from ...mesh.grid import Axis, Grid
from ...mesh.table import Table
from ...models.arguments import Array
from ...models.axes import phase_axes
from ...models.dynamics import Dynamics, Langevin, Overdamped
from ...models.fields import Field, VectorField
from ...models.hydrodynamic import Hydrodynamic
from ...models.laws import Box, Normal, Truncated, weighted_moments
from ...models.potential import Potential
from ...models.problem import Problem
from ...models.starts import Density, Gaussian, Mixture, Part, Start, Uniform
from ..closed_forms import GaussianSnapshot
from ..fluid import FluidSnapshot, GaussianFlow
from ..snapshot import Snapshot
from .probes import AbsentFunction


def rebuild_grid(described: Mapping[str, Any] | None) -> Grid | None:
    if described is None:
        return None
    return Grid(*([Axis(*axis) for axis in described[group]] for group in ("position", "velocity")))


@dataclass(frozen=True, repr=False)
class StoredStart:
    """A start that was particles or a marginal, or that held a function. Velocities left open take the temperature."""

    summary: str
    dim: int
    time: float
    law: Any
    velocity: VectorField | None
    velocity_cov: Array | None

    def __repr__(self) -> str:
        return self.summary

    def parts(self, temperature: float) -> list[Part]:
        cov = temperature * np.eye(self.dim) if self.velocity_cov is None else self.velocity_cov
        return [Part(1.0, self.law, self.velocity, cov)]


class _Points:
    """The law of one of some points, picked at random."""

    def __init__(self, pooled: Array) -> None:
        self.pooled = pooled
        self.mean, self.cov = weighted_moments(pooled, np.ones(len(pooled)))

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.pooled[rng.integers(len(self.pooled), size=n)]


class _AbsentLaw:
    """A density that was given by a function."""

    def __init__(self, description: dict[str, Any]) -> None:
        self.description = description
        self.draw = AbsentFunction("start's density", description["field"])

    mean = cov = property(lambda self: self.draw())


class Rebuilder:
    def __init__(self, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        self.header, self.described, self.arrays = header, header["problem"], arrays

    def problem(self) -> Problem:
        model, start = self._model(self.described["model"]), self._start(self.described["start"])
        mean, cov = (self._array(self.header["start_moments"][name]) for name in ("mean", "cov"))
        return Problem(model, start, np.array(self.described["times"]), model.start_parts(start), mean, cov)

    def request(self) -> dict[str, Any]:
        request = self.described["request"]
        fields = {
            name: Field(self._field(field, "observable"), f"the observable {name!r}")
            for name, field in request["observables"].items()
        }
        return {**request, "grid": rebuild_grid(request["grid"]), "observables": fields}

    def _array(self, described: Any) -> Array:
        return self.arrays[described["array"]] if isinstance(described, dict) else np.array(described, dtype=float)

    def _field(self, described: Any, role: str) -> Any:
        return described if isinstance(described, str) else AbsentFunction(role, described)

    def _source(self, described: Any, role: str) -> Any:
        """What the user gave for a vector field or a preconditioner."""
        if not isinstance(described, dict):
            return described
        if "components" in described:
            return [self._field(component, role) for component in described["components"]]
        return (
            self._field(described["function"], role) if "function" in described else self._array(described["constant"])
        )

    def _model(self, described: Mapping[str, Any]) -> Dynamics:
        U = described["potential"]
        field, gradient = self._field(U["field"], "potential"), self._source(U["gradient"], "gradient")
        potential = Potential(field, U["dim"], gradient=gradient, parameters=U["parameters"])
        shared = {
            "temperature": described["temperature"],
            "preconditioner": self._source(described["preconditioner"], "preconditioner"),
        }
        if described["equation"] == "overdamped":
            return Overdamped(potential, **shared)
        langevin = Langevin(potential, friction=described["friction"], **shared)
        if described["equation"] == "kinetic":
            return langevin
        return Hydrodynamic(langevin, closure=described["closure"], drag=described["drag"])

    def _start(self, described: Mapping[str, Any]) -> Start:
        parts = described["parts"]
        starts = [self._term(part, described) for part in parts]
        return starts[0] if len(starts) == 1 else Mixture(starts, [part["weight"] for part in parts])

    def _term(self, part: Mapping[str, Any], whole: Mapping[str, Any]) -> Start:
        dim, time, velocity = whole["dim"], whole["time"], part["velocity"]
        cov = None if part["velocity_cov"] is None else self._array(part["velocity_cov"])
        if time == 0 and _is_plain(part):
            return self._plain_start(part["law"], velocity=self._source(velocity, "velocity"), velocity_cov=cov)
        law = self._law(part["law"])
        if velocity is None and isinstance(law, Normal | Table):
            return (Snapshot if isinstance(law, Table) else GaussianSnapshot)(time, phase_axes(dim), law)
        if velocity and "momentum" in velocity:
            return FluidSnapshot(time, law, self._array(velocity["momentum"]))
        if velocity and "slope" in velocity:
            return GaussianFlow(time, law, self._array(velocity["at_mean"]), self._array(velocity["slope"]))
        field = velocity and VectorField(self._source(velocity, "start's velocity"), "velocity")
        summary = whole["summary"] if len(whole["parts"]) == 1 else f"a stored {part['law']['kind']} law"
        return StoredStart(summary, dim, time, law, field, cov)

    def _plain_start(self, law: Mapping[str, Any], **velocity: Any) -> Start:
        if law["kind"] == "gaussian":
            return Gaussian(self._array(law["mean"]), self._array(law["cov"]), **velocity)
        bounds = self._array(law["bounds"])
        return Uniform(*bounds.T, **velocity) if law["kind"] == "uniform" else Density(law["field"], bounds, **velocity)

    def _law(self, law: dict[str, Any]) -> Any:
        match law["kind"]:
            case "gaussian":
                return Normal(self._array(law["mean"]), self._array(law["cov"]))
            case "uniform":
                return Box(self._array(law["bounds"]))
            case "density" if isinstance(law["field"], str):
                return Truncated(Field(law["field"], "density"), Box(self._array(law["bounds"])))
            case "density":
                return _AbsentLaw(law)
            case "table" | "cells":
                return (Table if law["kind"] == "table" else Cells)(
                    rebuild_grid(law["grid"]) or Grid(), self._array(law["density"])
                )
        return _Points(self._array(law["points"]))


def _is_plain(part: Mapping[str, Any]) -> bool:
    """Whether it can be a `Gaussian`, a `Uniform` or a `Density` again."""
    law, velocity = part["law"], part["velocity"]
    if law["kind"] not in ("gaussian", "uniform", "density") or not {"constant", "components"} & set(velocity or ()):
        return False
    return all(isinstance(field, str) for field in [law.get("field", ""), *velocity.get("components", [])])

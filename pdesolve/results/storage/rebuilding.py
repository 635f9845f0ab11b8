"""From the JSON of a stored run back to a problem. Formulas are parsed, and nothing is executed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...mesh.grid import Axis, Grid
from ...mesh.table import Table
from ...models.arguments import Array
from ...models.dynamics import Dynamics, Langevin, Overdamped
from ...models.fields import Field, VectorField
from ...models.laws import Box, Normal, Truncated, weighted_moments
from ...models.potential import Potential
from ...models.problem import Problem
from ...models.starts import Density, Gaussian, Mixture, Part, Start, Uniform
from .probes import AbsentFunction


def rebuild_grid(described: Mapping[str, Any] | None) -> Grid | None:
    if described is None:
        return None
    return Grid(*([Axis(*axis) for axis in described[group]] for group in ("position", "velocity")))


class StoredStart:
    """A start that was a snapshot or particles, or that held a function. `is_open` parts take the temperature."""

    def __init__(self, described: Mapping[str, Any], parts: list[Part]) -> None:
        self.summary, self.dim, self.time = described["summary"], described["dim"], described["time"]
        self._parts, self.is_open = parts, [part["velocity_cov"] is None for part in described["parts"]]

    def __repr__(self) -> str:
        return self.summary

    def parts(self, temperature: float) -> list[Part]:
        thermal = temperature * np.eye(self.dim)
        pairs = zip(self._parts, self.is_open, strict=True)
        return [replace(part, velocity_cov=thermal) if is_open else part for part, is_open in pairs]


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
        from ...models.hydrodynamic import Hydrodynamic

        return Hydrodynamic(langevin, closure=described["closure"], drag=described["drag"])

    def _start(self, described: Mapping[str, Any]) -> Start:
        parts = described["parts"]
        if described["time"] or not all(map(_is_plain, parts)):
            return StoredStart(described, [self._part(part, described["dim"]) for part in parts])
        starts = [self._plain_start(part) for part in parts]
        return starts[0] if len(starts) == 1 else Mixture(starts, [part["weight"] for part in parts])

    def _plain_start(self, part: Mapping[str, Any]) -> Start:
        law, cov = part["law"], None if part["velocity_cov"] is None else self._array(part["velocity_cov"])
        velocity: dict[str, Any] = {"velocity": self._source(part["velocity"], "velocity"), "velocity_cov": cov}
        if law["kind"] == "gaussian":
            return Gaussian(self._array(law["mean"]), self._array(law["cov"]), **velocity)
        bounds = self._array(law["bounds"])
        return Uniform(*bounds.T, **velocity) if law["kind"] == "uniform" else Density(law["field"], bounds, **velocity)

    def _part(self, part: Mapping[str, Any], dim: int) -> Part:
        velocity = part["velocity"] and VectorField(self._source(part["velocity"], "start's velocity"), "velocity")
        cov = np.eye(dim) if part["velocity_cov"] is None else self._array(part["velocity_cov"])
        return Part(part["weight"], self._law(part["law"]), velocity, cov)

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
            case "table":
                return Table(rebuild_grid(law["grid"]) or Grid(), self._array(law["density"]))
        return _Points(self._array(law["points"]))


def _is_plain(part: Mapping[str, Any]) -> bool:
    """Whether it can be a `Gaussian`, a `Uniform` or a `Density` again."""
    law, velocity = part["law"], part["velocity"]
    if law["kind"] not in ("gaussian", "uniform", "density") or velocity is None or "function" in velocity:
        return False
    return all(isinstance(field, str) for field in [law.get("field", ""), *velocity.get("components", [])])

"""From a problem to the JSON that identifies it in a stored run."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ...mesh.cells import Cells
from ...mesh.grid import Grid
from ...mesh.phase import StreamedTable
from ...mesh.streams import Stream
from ...mesh.table import Table
from ...models.arguments import Array
from ...models.axes import phase_axes
from ...models.fields import Field, VectorField
from ...models.laws import Box, Normal, Truncated
from ...models.potential import Potential
from ...models.preconditioners import Preconditioner
from ...models.problem import Problem
from ...models.starts import Mixture, Start
from ..fluid import FluidSnapshot, GaussianFlow
from .probes import AbsentFunction, Probes, same_values

MOST_INLINE = 256  # numbers in an array that is written out in the JSON; part of the format
FOR_READERS = ("name", "summary")  # keys that do not tell one problem from another


def digest(array: Any) -> str:
    total = hashlib.sha256()
    for slab in array if isinstance(array, Stream) else [array]:
        total.update(np.ascontiguousarray(slab, "<f8").data)
    return total.hexdigest()


def describe_grid(grid: Grid | None) -> dict[str, Any] | None:
    if grid is None:
        return None
    groups = {"position": grid.position, "velocity": grid.velocity}
    return {name: [[float(a.low), float(a.high), int(a.cells)] for a in axes] for name, axes in groups.items()}


class Description:
    """`parts` holds the model, the start, the times and the `request` to `solve`. Large `arrays` are kept apart."""

    def __init__(self, problem: Problem, request: Mapping[str, Any], probes: Probes) -> None:
        self.probes, self.dim = probes, problem.dim
        self.arrays: dict[str, Array | Stream] = {}
        fields = request.get("observables", {})
        self.parts = {
            "model": self._model(problem.model),
            "start": self._start(problem.start),
            "times": problem.times.tolist(),
            "request": {
                **request,
                "grid": describe_grid(request.get("grid")),
                "observables": {name: self._field(field, problem.axes) for name, field in fields.items()},
            },
        }

    def array(self, array: Array | Stream) -> Any:
        if math.prod(array.shape) <= MOST_INLINE:
            return (array.whole() if isinstance(array, Stream) else array).tolist()
        self.arrays[name := f"array{len(self.arrays)}"] = array
        return {"array": name, "shape": list(array.shape), "sha256": digest(array)}

    def _function(self, source: Any, evaluate: Callable[[Array], Any]) -> dict[str, Any]:
        if isinstance(source, AbsentFunction):
            return source.description
        return {"name": str(getattr(source, "__name__", "function")), "values": self.probes.values(evaluate)}

    def _field(self, field: Field, axes: tuple[str, ...] | None = None) -> Any:
        if isinstance(field.source, str):
            return field.source
        names = axes or phase_axes(self.dim)[: self.dim]
        return self._function(field.source, lambda points: field(names, list(points[: len(names)])))

    def _vector_field(self, field: VectorField | None) -> dict[str, Any] | None:
        if field is None:
            return None
        if field.whole:
            return {"function": self._function(field.source, lambda points: field(*points[: self.dim]).T)}
        if field.components:
            return {"components": [self._field(component) for component in field.components]}
        vector = np.broadcast_to(field.source, self.dim)
        return {"constant": self.array(vector if np.ptp(vector) else vector[0])}

    def _potential(self, potential: Potential) -> dict[str, Any]:
        return {
            "field": self._field(potential.field),
            "dim": potential.dim,
            "gradient": self._vector_field(potential.given_gradient),
            "parameters": potential.field.parameters,
        }

    def _preconditioner(self, L: Preconditioner) -> Any:
        def evaluate(points: Array) -> Array:
            position = points[: self.dim]
            cov = np.atleast_2d(np.cov(position))
            return L(position[:, 0], cov + np.diag(np.diag(cov)))

        if L.function:
            return {"function": self._function(L.function, evaluate)}
        return "covariance" if L.is_covariance else {"constant": self.array(L.constant)}

    def _model(self, model: Any) -> dict[str, Any]:
        described = {
            "equation": model.equation,
            "potential": self._potential(model.potential),
            "temperature": model.temperature,
            "preconditioner": self._preconditioner(model.preconditioner),
        }
        if model.equation == "kinetic":
            described |= {"friction": model.friction}
        if model.equation == "hydrodynamic":
            described |= {"friction": model.friction, "closure": model.closure, "drag": model.drag}
        return described

    def _start(self, start: Start) -> dict[str, Any]:
        return {
            "summary": repr(start)[:1000],
            "dim": start.dim,
            "time": start.time,
            "parts": [*self._parts(start, 1.0)],
        }

    def _parts(self, start: Start, weight: float) -> Iterator[dict[str, Any]]:
        if isinstance(start, Mixture):
            for share, term in zip(start.weights, start.starts, strict=True):
                yield from self._parts(term, weight * float(share)) if share else ()
            return
        for part, warmer in zip(start.parts(1.0), start.parts(2.0), strict=True):
            is_open = not np.array_equal(part.velocity_cov, warmer.velocity_cov)
            yield {
                "weight": weight * float(part.weight),
                "law": self._law(part.law),
                "velocity": self._flow(start) or self._vector_field(part.velocity),
                "velocity_cov": None if is_open else self.array(part.velocity_cov),
            }

    def _flow(self, start: Start) -> dict[str, Any] | None:
        if isinstance(start, GaussianFlow):
            return {"at_mean": self.array(start.velocity), "slope": self.array(start.slope)}
        return {"momentum": self.array(start.momentum)} if isinstance(start, FluidSnapshot) else None

    def _law(self, law: Any) -> dict[str, Any]:
        if isinstance(law, Normal):
            return {"kind": "gaussian", "mean": self.array(law.mean), "cov": self.array(law.cov)}
        if isinstance(law, Box):
            return {"kind": "uniform", "bounds": self.array(law.bounds)}
        if isinstance(law, Truncated):
            return {"kind": "density", "field": self._field(law.field), "bounds": self.array(law.box.bounds)}
        if isinstance(law, Table):
            return {
                "kind": "cells" if isinstance(law, Cells) else "table",
                "grid": describe_grid(law.grid),
                "density": self.array(law.stream() if isinstance(law, StreamedTable) else law.values),
            }
        if hasattr(law, "pooled"):
            return {"kind": "points", "points": self.array(law.pooled)}
        if isinstance(described := getattr(law, "description", None), dict):
            return described
        raise TypeError(f"a start whose law is a {type(law).__name__} cannot be stored")


def difference(stored: Any, asked: Any, where: str = "") -> str | None:
    """In words, the first place where two descriptions part. A key that one lacks counts as null."""
    if isinstance(stored, dict) and isinstance(asked, dict):
        if isinstance(stored.get("values"), list) and isinstance(asked.get("values"), list):
            return None if same_values(stored["values"], asked["values"]) else f"its {where} is another function"
        keys = [
            key for key in stored | asked if key not in FOR_READERS or where.endswith(("parameters", "observables"))
        ]
        found = (difference(stored.get(key), asked.get(key), f"{where}.{key}".lstrip(".")) for key in keys)
        return next(filter(None, found), None)
    if isinstance(stored, list) and isinstance(asked, list) and len(stored) == len(asked):
        found = (difference(a, b, f"{where}[{i}]") for i, (a, b) in enumerate(zip(stored, asked, strict=True)))
        return next(filter(None, found), None)
    if stored == asked or (where.endswith("].weight") and np.isclose(stored, asked, rtol=1e-14, atol=0)):
        return None
    return f"its {where} is {_brief(stored)}, not {_brief(asked)}"


def _brief(value: Any) -> str:
    if isinstance(value, dict) and "values" in value:
        return f"the function {value.get('name')}"
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:40]} … {text[-17:]}"

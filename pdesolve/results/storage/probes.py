"""A Python function is never stored. It is recognised by its values at fixed points."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ...models.arguments import Array
from ...models.problem import Problem

# These are part of the format: with other points, no stored run of a function would be recognised again.
RELATIVE_RADII = (1, 3, 10, 30, 300, 10_000)  # in deviations of the start
ABSOLUTE_RADII = (0.3, 1, 3, 10, 100)
POINTS = 24  # within each radius


@dataclass(frozen=True)
class Probes:
    """Boxes of points about `centre`, with one coordinate for each of x1…xd, v1…vd."""

    centre: list[float]
    scale: list[float]

    @classmethod
    def about(cls, problem: Problem) -> "Probes":
        spread = np.sqrt(np.abs(np.diag(problem.cov)))
        return cls(problem.mean.tolist(), np.where(spread > 0, spread, 1.0).tolist())

    def values(self, function: Callable[[Array], Any]) -> list[list[float | None]]:
        """Per box, what `function` makes of its (coordinates, points). None stands for a value that is not finite."""
        count = len(self.centre)
        sizes = [r * np.array(self.scale) for r in RELATIVE_RADII] + [np.full(count, r) for r in ABSOLUTE_RADII]
        strides = np.sqrt(np.arange(1, count + 1) ** 2 + 1.0)
        boxes = []
        for box, size in enumerate(sizes):
            unit = 2 * (np.outer(strides, box * POINTS + np.arange(1, POINTS + 1)) % 1) - 1
            try:
                with warnings.catch_warnings(action="ignore"):
                    found = np.ravel(function(np.array(self.centre)[:, None] + size[:, None] * unit))
            except Exception:  # a function need not be defined so far from the mass
                found = np.empty(0)
            boxes.append([float(value) if np.isfinite(value) else None for value in found[: 3 * POINTS]])
        return boxes


def same_values(ours: list[list[float | None]], theirs: list[list[float | None]]) -> bool:
    """Whether they agree to the round-off by which two machines' libraries differ."""
    for pair in zip(ours, theirs, strict=True):
        a, b = (np.array(box, dtype=float) for box in pair)
        finite = np.abs(a[np.isfinite(a)])
        floor = 1e-12 * np.median(finite) if finite.size else 0.0
        if a.shape != b.shape or not np.allclose(a, b, rtol=1e-12, atol=floor, equal_nan=True):
            return False
    return True


class AbsentFunction:
    """Stands where a stored run had a Python function, and says so when it is called."""

    def __init__(self, role: str, description: dict[str, Any]) -> None:
        self.role, self.description, self.__name__ = role, description, description["name"]

    def __call__(self, *arguments: Any, **parameters: Any) -> NoReturn:
        raise ValueError(
            f"the {self.role} of this stored run was the Python function {self.__name__}, and code is never stored. "
            "To compute with it, repeat the call to solve with the same path: it returns the stored outputs"
        )

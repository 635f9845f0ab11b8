"""The potential U and its gradient."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from . import formulas
from .arguments import Array, as_count, common_shape
from .axes import position_axes
from .fields import Field, FieldLike, VectorField

# The step of a numerical gradient, as a part of the length on which U varies: truncation against round-off.
DIFFERENCE_STEP = 1e-3


class Potential:
    """U(x), from a formula or from a NumPy function with one array argument per coordinate.

    A formula is differentiated symbolically, and a function numerically unless `gradient` is given.
    `parameters` are named constants of a formula, or keyword arguments of the functions.
    """

    def __init__(
        self,
        field: FieldLike,
        dim: int | None = None,
        *,
        gradient: Any = None,
        parameters: Mapping[str, float] | None = None,
    ) -> None:
        self.field = Field(field, "potential", parameters)
        self.given_gradient = None if gradient is None else VectorField(gradient, "gradient", parameters)
        self.dim = self.field.arity if dim is None else as_count(dim, "dim")
        named = () if self.field.expression is None else self.field.named_axes
        if any(axis[0] == "v" for axis in named):
            raise ValueError(f"the potential {field!r} uses a velocity, but may depend on the position alone")
        self.least_dim = self.dim or max((int(axis[1:]) for axis in named), default=1)
        self.field.axes_used(position_axes(self.least_dim))

    @classmethod
    def from_log_density(
        cls, f: Callable[[Array], Array], dim: int, gradient: Callable[[Array], Array] | None = None
    ) -> "Potential":
        """U = −f, where `f` maps (n, dim) points to n log-densities, and `gradient` to their (n, dim) gradients."""

        def negated(function: Callable[[Array], Array], name: str, tail: tuple[int, ...]) -> Callable[..., Array]:
            if not callable(function):
                raise TypeError(f"{name} must be a function of an (n, {dim}) array, but is {function!r}")

            def minus_log_density(*position: Array) -> Array:
                points = np.stack([x.ravel() for x in position], axis=1)
                values = np.asarray(function(points))
                if values.shape != (len(points), *tail):
                    raise ValueError(
                        f"{name} returned shape {values.shape} for points of shape {points.shape}: "
                        f"it must return shape {(len(points), *tail)}"
                    )
                return -values.T.reshape(tail + position[0].shape)

            return minus_log_density

        dim = as_count(dim, "dim")
        slope = None if gradient is None else negated(gradient, "gradient", (dim,))
        return cls(negated(f, "the log-density", ()), dim, gradient=slope)

    def __str__(self) -> str:
        return str(self.field) + "".join(f", {key} = {value:g}" for key, value in self.field.parameters.items())

    def __repr__(self) -> str:
        return f"Potential({self})"

    def __call__(self, *position: Array) -> Array:
        return self.field(position_axes(len(position)), position)

    def gradient(self, *position: Array, scale: Array | float = 1.0) -> Array:
        """∇U, stacked on a new first axis. A numerical gradient takes U to be smooth over `scale` on each axis."""
        if self.given_gradient is not None:
            return self.given_gradient(*position)
        if self.field.expression is None:
            return self._differences(position, scale)
        result = np.empty((len(position), *common_shape(position)))
        function = _symbolic_gradient(self.field.expression, len(position))
        with np.errstate(all="ignore"):
            for i, component in enumerate(function(*(np.asarray(x, dtype=float) for x in position))):
                result[i] = component
        return result

    def check(self, points: Array, scale: Array) -> None:
        """Refuse a U that is not finite at these (n, d) points of the start, or a gradient that is not its own."""
        values = self(*points.T)
        if not np.isfinite(values).all():
            raise ValueError(self.not_finite(points[np.argmin(np.isfinite(values))]))
        if self.given_gradient is None:
            return
        given, measured = self.given_gradient(*points.T), self._differences(tuple(points.T), scale)
        noise = 1e-11 * np.abs(values) / scale[:, None]
        wrong = (~(np.abs(given - measured) <= 1e-3 * np.abs(measured) + noise)).any(axis=0)
        if wrong.mean() > 0.25 and np.ptp(points, axis=0).any():  # a few points may lie on a kink
            at = int(np.argmax(wrong))
            raise ValueError(
                f"gradient gives {given[:, at]} at x = {points[at]}, but the potential has the slope "
                f"{measured[:, at]} there: correct it, or leave it out"
            )

    def not_finite(self, point: Array) -> str:
        return (
            f"the potential {self} is not finite at x = {np.array2string(point, precision=4)}, where there is mass. "
            "It must be defined on the whole space: change variables, or use a steep wall"
        )

    def _differences(self, position: tuple[Array, ...], scale: Array | float) -> Array:
        """Central differences of fourth order."""

        def rise(axis: int, step: float) -> Array:
            before, x, after = position[:axis], position[axis], position[axis + 1 :]
            return self(*before, x + step, *after) - self(*before, x - step, *after)

        steps = DIFFERENCE_STEP * np.broadcast_to(scale, len(position))
        with np.errstate(all="ignore"):
            return np.stack([(8 * rise(i, h) - rise(i, 2 * h)) / (12 * h) for i, h in enumerate(steps)])


@lru_cache(maxsize=256)
def gradient_expressions(expression: Any, dim: int) -> tuple[Any, ...]:
    return tuple(expression.diff(formulas.symbol(axis)) for axis in position_axes(dim))


@lru_cache(maxsize=256)
def _symbolic_gradient(expression: Any, dim: int) -> Callable[..., Any]:
    return formulas.to_numpy(gradient_expressions(expression, dim), position_axes(dim))

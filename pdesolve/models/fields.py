"""Fields: a formula or a NumPy function, evaluated on coordinates and checked."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from . import formulas
from .arguments import Array, as_array, as_number, as_vector, common_shape
from .axes import canonical, in_order, position_axes

FieldLike = str | Callable[..., Any]


class Field:
    """A scalar function of some coordinates. `name` is the argument that errors blame."""

    def __init__(self, source: FieldLike, name: str, parameters: Mapping[str, float] | None = None) -> None:
        self.source, self.name = source, name
        self.parameters = {key: as_number(value, f"parameter {key!r}") for key, value in (parameters or {}).items()}
        self.expression: Any = None
        if isinstance(source, str):
            if taken := [key for key in self.parameters if canonical(key)]:
                raise ValueError(f"the parameter {taken[0]!r} has the name of a coordinate: rename it")
            try:
                self.expression = formulas.parse(source, self.parameters)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        elif not callable(source):
            raise TypeError(f"{name} must be a formula such as 'x^2/2', or a NumPy function, but is {source!r}")

    def __str__(self) -> str:
        return self.source if isinstance(self.source, str) else getattr(self.source, "__name__", "a function")

    @cached_property
    def named_axes(self) -> tuple[str, ...]:
        """The coordinates that a formula mentions."""
        return in_order(symbol.name for symbol in self.expression.free_symbols)

    @cached_property
    def arity(self) -> int | None:
        """How many coordinates a function takes, if it says."""
        if isinstance(self.source, str):
            return None
        if isinstance(self.source, np.ufunc):
            return self.source.nin
        arguments = inspect.signature(self.source).parameters.values()
        if any(a.kind is a.VAR_POSITIONAL for a in arguments):
            return None
        positional = [a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)]
        return sum(a.default is a.empty and a.name not in self.parameters for a in positional) or None

    def axes_used(self, axes: Sequence[str]) -> tuple[str, ...]:
        """Those of `axes` that the field reads. A function takes all of them, or the position alone."""
        if self.expression is not None:
            if missing := [axis for axis in self.named_axes if axis not in axes]:
                raise ValueError(
                    f"{self.name} {str(self)!r} uses {missing[0]}, but the axes are {', '.join(axes)}: "
                    "the dimensions do not match"
                )
            return self.named_axes
        arity = self.arity
        for candidate in (tuple(axes), tuple(axis for axis in axes if axis[0] == "x")):
            if arity in (None, len(candidate)):
                return candidate
        raise ValueError(
            f"{self.name} takes {arity} argument(s), but the axes are {', '.join(axes)}: the dimensions do not "
            "match. A function takes one array per coordinate"
        )

    def __call__(self, axes: Sequence[str], coordinates: Sequence[Array]) -> Array:
        """The values, in the common shape of `coordinates`, which holds one array per axis."""
        shape = common_shape(coordinates)
        result, asked = self.raw(axes, coordinates)
        values = self.checked(result, asked)
        return values if values.shape == shape else np.broadcast_to(values, shape)

    def raw(self, axes: Sequence[str], coordinates: Sequence[Array]) -> tuple[Any, tuple[int, ...]]:
        """What the source returns, unchecked, and the shape of the arrays that it was given."""
        used = self.axes_used(axes)
        arguments = [np.asarray(coordinates[axes.index(axis)], dtype=float) for axis in used]
        shape = common_shape(arguments)
        with np.errstate(all="ignore"):
            if isinstance(self.source, str):
                result = formulas.to_numpy(self.expression, used)(*arguments)
                is_own = isinstance(result, np.ndarray) and result.shape == shape and not self.expression.is_Symbol
                return result if is_own else np.broadcast_to(result, shape), shape
            return self.source(*(np.broadcast_to(a, shape).copy() for a in arguments), **self.parameters), shape

    def checked(self, result: Any, shape: tuple[int, ...]) -> Array:
        values = np.asarray(result)
        if values.dtype.kind not in "biuf":
            raise TypeError(f"{self.name} must return real numbers, but returned {values.dtype}")
        if values.shape != shape:
            raise ValueError(
                f"{self.name} returned shape {values.shape} for coordinates of shape {shape}: "
                "it must give one value per point (for a constant c, return c + 0*x)"
            )
        return values.astype(float, copy=False)


class VectorField:
    """A function from positions to vectors: constants, one field per component, or one function for all."""

    def __init__(self, source: Any, name: str, parameters: Mapping[str, float] | None = None) -> None:
        self.source, self.name = source, name
        self.whole = Field(source, name, parameters) if callable(source) else None
        self.components: list[Field] = []
        items = [source] if isinstance(source, str) else source
        if isinstance(items, list | tuple) and any(isinstance(item, str) or callable(item) for item in items):
            fields = [
                item if isinstance(item, str) or callable(item) else repr(as_number(item, name)) for item in items
            ]
            self.components = [Field(field, name, parameters) for field in fields]
        elif self.whole is None:
            self.source = as_array(source, name)

    def __str__(self) -> str:
        return str(self.whole or ", ".join(map(str, self.components)) or self.source)

    def constant(self, dim: int) -> Array | None:
        """The vector, if it was given as numbers."""
        if self.whole or self.components:
            return None
        return self.source.repeat(dim) if self.source.ndim == 0 else as_vector(self.source, self.name, dim)

    def __call__(self, *position: Array) -> Array:
        """The components, stacked on a new first axis."""
        dim, axes = len(position), position_axes(len(position))
        if (constant := self.constant(dim)) is not None:
            return constant.repeat(math.prod(shape := common_shape(position))).reshape(dim, *shape)
        if self.whole is None:
            parts = [field(axes, position) for field in self.components]
        else:
            result, shape = self.whole.raw(axes, position)
            stacked = isinstance(result, list | tuple) or np.ndim(result) > len(shape)
            parts = [self.whole.checked(part, shape) for part in (result if stacked else [result])]
        if len(parts) != dim:
            raise ValueError(
                f"{self.name} gives {len(parts)} component(s), but the position has dimension {dim}: "
                "give one array per component, each with the shape of the coordinates"
            )
        return np.stack(parts)

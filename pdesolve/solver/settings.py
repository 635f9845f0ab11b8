"""How a problem is to be solved: the numerical arguments of `solve`, checked."""

from dataclasses import dataclass
from typing import Any

from ..errors import InfeasibleError
from ..mesh.grid import Grid
from ..models.arguments import as_count, as_positive

DEFAULT_TOL = 1e-4
TIGHTEST_TOL = 1e-10  # round-off in a long run comes close to this
DEFAULT_ORDER = 25  # a wider stencil needs fewer cells, and costs more for each
HIGHEST_ORDER = 63


@dataclass(frozen=True)
class Settings:
    tol: float
    grid: Grid | None
    dt: float | None
    order: int
    patience: float

    @property
    def is_automatic(self) -> bool:
        """Whether the solver is free to keep its promise."""
        return self.grid is None and self.dt is None


def as_tolerance(tol: Any) -> float:
    value = DEFAULT_TOL if tol is None else as_positive(tol, "tol")
    if value >= 1:
        raise ValueError(f"tol is an L1 error, and {value:g} would allow any answer: give less than 1, such as 1e-4")
    if value < TIGHTEST_TOL:
        raise InfeasibleError(f"tol = {value:g} is lost in round-off: the tightest tolerance is {TIGHTEST_TOL:g}")
    return value


def check_settings(dim: int, tol: Any, grid: Any, dt: Any, order: Any, patience: Any) -> Settings:
    order = DEFAULT_ORDER if order is None else as_count(order, "order")
    if order % 2 == 0 or order > HIGHEST_ORDER:
        raise ValueError(f"order must be odd, from 1 to {HIGHEST_ORDER}, as upwind stencils are, but is {order}")
    return Settings(
        as_tolerance(tol),
        None if grid is None else _expanded(grid, dim),
        None if dt is None else as_positive(dt, "dt"),
        order,
        as_positive(patience, "patience"),
    )


def _expanded(grid: Any, dim: int) -> Grid:
    if not isinstance(grid, Grid):
        raise TypeError(f"grid must be Grid(position=(low, high, cells), velocity=(low, high, cells)), not {grid!r}")
    groups = {"position": grid.position, "velocity": grid.velocity}
    for name, axes in groups.items():
        if len(axes) not in (1, dim):
            raise ValueError(
                f"grid has {len(axes)} {name} axes, but the problem has dimension {dim}: "
                f"give {name} one (low, high, cells) for all axes, or one for each"
            )
    return Grid(*(axes * (dim // len(axes)) for axes in groups.values()))

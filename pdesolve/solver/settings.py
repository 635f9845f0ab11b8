"""How a problem is to be solved: the numerical arguments of `solve`, checked."""

from dataclasses import dataclass
from typing import Any

from ..errors import InfeasibleError
from ..mesh.grid import Grid
from ..mesh.homes import HOST, Home
from ..models.arguments import as_positive
from ..models.problem import Problem

DEFAULT_TOL = 1e-4
TIGHTEST_TOL = 1e-10  # round-off in a long run comes close to this


@dataclass(frozen=True)
class Settings:
    tol: float
    grid: Grid | None
    dt: float | None
    order: int
    patience: float
    has_tol: bool  # whether the user gave it
    home: Home

    @property
    def is_automatic(self) -> bool:
        """Whether the solver is free to keep its promise."""
        return self.grid is None and self.dt is None

    def describe(self, equation: str, scheme: str) -> str:
        control = f"to tol = {self.tol:g}" if self.is_automatic else "with no promise of accuracy"
        steps = f" and steps of at most {self.dt:g}" if self.dt else ""
        grid = "fixed" if self.grid else "moving"
        return f"{equation} {control}: {scheme} of order {self.order} on a {grid} grid{steps}"


def as_tolerance(tol: Any) -> float:
    value = DEFAULT_TOL if tol is None else as_positive(tol, "tol")
    if value >= 1:
        raise ValueError(f"tol is an L1 error, and {value:g} would allow any answer: give less than 1, such as 1e-4")
    if value < TIGHTEST_TOL:
        raise InfeasibleError(f"tol = {value:g} is lost in round-off: the tightest tolerance is {TIGHTEST_TOL:g}")
    return value


def check_settings(
    problem: Problem, tol: Any, grid: Any, dt: Any, order: int, patience: Any, home: Home = HOST
) -> Settings:
    return Settings(
        as_tolerance(tol),
        None if grid is None else _expanded(grid, problem),
        None if dt is None else as_positive(dt, "dt"),
        order,
        as_positive(patience, "patience"),
        tol is not None,
        home,
    )


def _expanded(grid: Any, problem: Problem) -> Grid:
    if not isinstance(grid, Grid):
        raise TypeError(f"grid must be Grid(position=(low, high, cells), velocity=(low, high, cells)), not {grid!r}")
    dim, groups = problem.dim, {"position": grid.position, "velocity": grid.velocity}
    if len(problem.axes) == dim and groups.pop("velocity"):
        raise ValueError(f"grid has velocity axes, but the {problem.model.equation} equation has none: leave them out")
    for name, axes in groups.items():
        if len(axes) not in (1, dim):
            raise ValueError(
                f"grid has {len(axes)} {name} axes, but the problem has dimension {dim}: "
                f"give {name} one (low, high, cells) for all axes, or one for each"
            )
    return Grid(*(axes * (dim // len(axes)) for axes in groups.values()))

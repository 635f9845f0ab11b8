"""From the solver's state to what is recorded at an output."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from ..mesh.grid import Axis, Grid
from ..mesh.memory import require
from ..mesh.table import Table, l1_difference, slabs
from ..models.axes import phase_axes
from ..models.fields import Field
from ..models.laws import Normal
from ..models.problem import Problem
from ..results.snapshot import Snapshot
from ..results.solution import Frame
from ..schemes.roughness import cells_per_deviation
from .outlines import outline_start
from .placement import place
from .settings import Settings

KEEP = ("density", "position", "moments")
JUMP_CELLS = {1: 512, 2: 32, 3: 12}  # by dimension: where the table of a start with jumps begins


@dataclass(frozen=True)
class Recorder:
    problem: Problem
    keep: str
    observables: Mapping[str, Field]

    def frame(self, time: float, state: Table, outflow: float, error: float) -> Frame:
        """Ringing below zero is clipped and its mass taken from the rest, which cannot add to the L1 error."""
        d, grid = self.problem.dim, state.grid
        require(state.values.size, f"the output at t = {time:.4g}", "ask for fewer times, or keep='position'")
        values = np.maximum(state.values, 0)
        values *= min(max(state.mass, 0), 1) / (values.sum() * grid.cell_volume or 1.0)
        values.flags.writeable = False
        table = Table(grid, values)
        whole = Snapshot(time, phase_axes(d), table, error, self.problem)
        position, mean, cov = whole.marginal("position"), table.mean, table.cov
        energy = position.table.average(lambda x: self.problem.model.potential(*x))
        energy += (mean[d:] @ mean[d:] + np.trace(cov[d:, d:])) / 2
        entropy = sum(entr(values[rows] / (table.mass or 1.0)).sum() for rows in slabs(grid.shape)) * grid.cell_volume
        kept = {"density": whole, "position": position, "moments": None}[self.keep]
        observed = {name: whole.expect(field) for name, field in self.observables.items()}
        return Frame(
            time, mean, cov, entropy, energy, kept, table.mass, float(np.clip(outflow, 0, 1)), error, grid, observed
        )


def tabulate_start(problem: Problem, settings: Settings) -> tuple[Table, float]:
    """The start as an output, and its L1 error. Jumps at the ends of its support fall on the faces of the box."""
    if settings.grid:
        return Table(settings.grid, place(problem, settings.grid)), 0.0
    d, tol = problem.dim, settings.tol
    bounds, detail = outline_start(problem, 1e-3 * tol)
    jumps = detail == 0
    widths = np.where(jumps, np.diff(bounds)[:, 0] / JUMP_CELLS[d], detail / cells_per_deviation(tol / 30, 26))
    previous = None
    while True:
        axes = [Axis.covering(*ends, width) for ends, width in zip(bounds, widths, strict=True)]
        grid = Grid(axes[:d], axes[d:])
        require(3 * grid.size, "the start as an output", "leave its time out of times, or loosen tol")
        table = Table(grid, place(problem, grid, project=False))
        error = (
            max(abs(1 - table.mass), 1e-2 * tol) if previous is None else l1_difference(table, previous, previous.mass)
        )
        if error <= tol and (
            previous is not None
            or all(isinstance(p.law, Normal) for p in problem.parts)
            and not any(p.velocity and p.velocity.constant(d) is None for p in problem.parts)
        ):
            table.values /= table.mass
            return Table(grid, table.values), error
        previous, widths = table, widths / np.where(jumps, 1.9, 1.1 if jumps.any() else np.repeat([1.5, 1.1], d))

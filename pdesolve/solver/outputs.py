"""From the solver's state to what is recorded at an output."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from ..mesh.homes import HOST
from ..mesh.table import Table
from ..models.fields import Field
from ..models.problem import Problem
from ..results.snapshot import Snapshot
from ..results.solution import Frame

KEEP = ("density", "position", "moments")


@dataclass(frozen=True)
class Recorder:
    problem: Problem
    keep: str
    observables: Mapping[str, Field]

    def frame(self, whole: Snapshot, outflow: float, entropy: float, energy: float) -> Frame:
        kept = {"density": whole, "position": whole.marginal("position"), "moments": None}[self.keep]
        observed = {name: whole.expect(field) for name, field in self.observables.items()}
        lost, error = float(np.clip(outflow, 0, 1)), whole.error_estimate
        return Frame(
            whole.time, whole.mean, whole.cov, entropy, energy, kept, whole.mass, lost, error, whole.grid, observed
        )

    def density_frame(self, time: float, state: Table, outflow: float, error: float) -> Frame:
        """Ringing below zero is clipped and its mass taken from the rest, which cannot add to the L1 error."""
        d, grid, home = self.problem.dim, state.grid, state.home
        home.require(grid.size, f"the output at t = {time:.4g}", "ask for fewer times, or keep='position'")
        xp, held = home.xp, home.xp.empty_like(state.held, order="C")
        positive = home.sum_of(lambda old, new: xp.maximum(old, 0, out=new).sum(), state.held, held)
        scale = min(max(state.mass, 0), 1) / (positive * grid.cell_volume or 1.0)
        logarithms = home.sum_of(lambda new: xp.multiply(new, scale, out=new) @ xp.log(new + 1e-300), held)
        table = self._as_output(state.holding(held))
        energy = table.marginal(range(d)).average(lambda x: self.problem.model.potential(*x), refine=False)
        energy += (table.mean[d:] @ table.mean[d:] + np.trace(table.cov[d:, d:])) / 2
        mass = table.mass or 1.0
        entropy = np.log(mass) - logarithms * grid.cell_volume / mass
        return self.frame(Snapshot(time, self.problem.axes, table, error, self.problem), outflow, entropy, energy)

    def _as_output(self, table: Table) -> Table:
        """A density that is kept comes off a GPU. One that is spread stays so, and every rank gets its marginals."""
        d, home = self.problem.dim, table.home
        if self.keep == "density" and home.size > 1:
            for axes in [range(d), range(d, 2 * d), *product(range(d), range(d, 2 * d))]:
                table.marginal(axes)
        elif self.keep == "density" or home is HOST:
            if home is not HOST:
                HOST.require(table.grid.size, "a density off the GPU", "give keep='position'")
            table = Table(table.grid, table.values)
            table.values.flags.writeable = False
        return table

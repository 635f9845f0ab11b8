"""From the solver's state to what is recorded at an output."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..mesh.memory import require
from ..mesh.table import Table, slabs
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
        d, grid = self.problem.dim, state.grid
        require(state.values.size, f"the output at t = {time:.4g}", "ask for fewer times, or keep='position'")
        values = np.maximum(state.values, 0)
        values *= min(max(state.mass, 0), 1) / (values.sum() * grid.cell_volume or 1.0)
        values.flags.writeable = False
        table = Table(grid, values)
        energy = table.marginal(range(d)).average(lambda x: self.problem.model.potential(*x), refine=False)
        energy += (table.mean[d:] @ table.mean[d:] + np.trace(table.cov[d:, d:])) / 2
        mass = table.mass or 1.0
        logarithms = sum(np.vdot(values[rows], np.log(values[rows] + 1e-300)) for rows in slabs(grid.shape))
        entropy = np.log(mass) - logarithms * grid.cell_volume / mass
        return self.frame(Snapshot(time, self.problem.axes, table, error, self.problem), outflow, entropy, energy)

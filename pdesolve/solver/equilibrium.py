"""The equilibrium exp(−U/θ), wherever its mass lies and at whatever scale."""

import math
from functools import lru_cache, partial

import numpy as np

from ..errors import AccuracyError
from ..mesh.grid import Axis, Grid, covering_axes
from ..mesh.table import Table
from ..models.arguments import Array
from ..models.dynamics import Dynamics
from ..models.laws import open_mesh
from ..models.problem import check_model
from ..results.closed_forms import EquilibriumSnapshot
from ..results.snapshot import Snapshot
from ..schemes.roughness import cells_per_deviation, roughness
from .settings import as_tolerance
from .wells import energies, low_ground, not_confining

FIRST_CELLS = {1: 4096, 2: 256, 3: 48}  # per axis
AMPLE_TOL = {1: 1e-11, 2: 1e-8, 3: 1e-5}  # tried first, since relative entropies near 0 rest on the normalisation
AMPLE_CELLS, MOST_CELLS = 2**19, 2**25
DEGREE = 26  # of the differences that measure roughness


def equilibrium(model: Dynamics, *, tol: float | None = None) -> Snapshot:
    """The invariant law, exp(−U/θ) with velocities N(0, θI), to the L1 error `tol`."""
    check_model(model)
    if model.least_dim > 3:
        raise ValueError(f"the model has dimension {model.least_dim}, and equilibrium goes up to 3: use simulate")
    table, log_mass, error = _gibbs(model, model.least_dim, as_tolerance(tol))
    whole = EquilibriumSnapshot(table, model.temperature, partial(_log_density, model, log_mass), error)
    return whole.marginal(*model.axes(model.least_dim))


def log_partition(model: Dynamics, dim: int, tol: float) -> float:
    return _gibbs(model, dim, tol)[1]


def confines(model: Dynamics, dim: int) -> bool:
    try:
        low_ground(model, dim, 10.0)
    except ValueError:
        return False
    return True


def _log_density(model: Dynamics, log_mass: float, *position: Array) -> Array:
    return -model.potential(*position) / model.temperature - log_mass


@lru_cache(maxsize=4)
def _gibbs(model: Dynamics, dim: int, tol: float) -> tuple[Table, float, float]:
    """The position's equilibrium, log ∫ exp(−U/θ) dx, and the L1 error."""
    if not model.temperature:
        raise ValueError("there is no equilibrium density at temperature 0: give the model a positive temperature")
    found = _tabulate(model, dim, min(tol, AMPLE_TOL[dim]), AMPLE_CELLS) or _tabulate(model, dim, tol, MOST_CELLS)
    if found is None:
        raise AccuracyError(
            f"the equilibrium of {model.potential} needs over {MOST_CELLS} cells at tol = {tol:g}: its tails are too "
            "heavy, or its features too fine for its extent. Loosen tol"
        )
    return found


def _weights(model: Dynamics, grid: Grid) -> tuple[Table, float]:
    heights = energies(model, open_mesh(grid.centres))
    lowest = heights.min()
    values = np.exp(lowest - heights)
    mass = values.sum() * grid.cell_volume
    return Table(grid, values / mass), math.log(mass) - lowest


def _roughness(table: Table) -> Array:
    """By axis. The profiles show a spike that a sample of the lines may miss."""
    profiles = [roughness(profile, 1.0, DEGREE)[0] for profile in table.profiles]
    return np.maximum(roughness(table.values, table.grid.cell_volume, DEGREE), profiles)


def _tabulate(model: Dynamics, dim: int, tol: float, most_cells: int) -> tuple[Table, float, float] | None:
    box, lowest = low_ground(model, dim, 6 - math.log(tol))
    widths = np.diff(box)[:, 0] / FIRST_CELLS[dim]
    shells: list[float] = []
    while True:
        grid = Grid(covering_axes(box, widths))
        if grid.size > most_cells:
            if len(shells) > 2 and shells[-1] > 0.9 * shells[-2] and most_cells == MOST_CELLS:
                raise not_confining(model, dim, int(np.argmax(grid.shape)))
            return None
        table, log_mass = _weights(model, grid)
        # The mass beyond the box, from as many cells on a box of three times the size.
        wide = grid.with_axes([Axis(a.low - a.length, a.high + a.length, a.cells // 3 * 3) for a in grid.axes])
        outer = np.exp(np.minimum(-energies(model, open_mesh(wide.centres)) - log_mass, 100))
        outer[tuple(slice(n // 3, 2 * n // 3) for n in wide.shape)] = 0
        beyond = outer.sum() * wide.cell_volume
        rough = _roughness(table)
        if -math.log(table.values.max()) - log_mass > lowest + 2:  # the deepest well lies between the centres
            widths = widths / 1.7
        elif beyond > tol / 4:
            shells.append(beyond)
            box = box.mean(axis=1, keepdims=True) + 1.5 * (box - box.mean(axis=1, keepdims=True))
        elif rough.sum() > tol / 2:
            _check_defined(model, table)
            widths = np.where(rough > tol / (2 * dim), widths / 1.7, widths)
        else:
            break
    # The search needed more cells than the density does.
    widths = grid.widths * np.minimum(cells_per_deviation(rough, DEGREE) / cells_per_deviation(tol / 20, DEGREE), 1e3)
    box = table.support(tol / 1000)
    while True:
        coarse = Grid(covering_axes(box, 1.3 * widths))
        trial, trial_log_mass = _weights(model, coarse)
        trial_rough = _roughness(trial)
        fine_enough = trial_rough.sum() <= tol / 2 and abs(trial_log_mass - log_mass) <= tol / 4
        if not fine_enough or coarse.size >= table.grid.size:
            table.values.flags.writeable = False
            return table, log_mass, float(rough.sum() + beyond)
        table, rough, widths = trial, trial_rough, np.where(trial_rough < tol / 100, 1.3, 1) * widths


def _check_defined(model: Dynamics, table: Table) -> None:
    """Refuse a potential that ends abruptly beside the bulk of the mass."""
    undefined = ~np.isfinite(model.potential(*open_mesh(table.grid.centres)))
    for axis in range(undefined.ndim):
        for shift in (-1, 1):
            beside = undefined & (np.roll(table.values, shift, axis) > 0.05 * table.values.max())
            if beside.any():
                cell = np.argwhere(beside)[0]
                raise ValueError(
                    model.potential.not_finite(np.array([c[i] for c, i in zip(table.grid.centres, cell, strict=True)]))
                )

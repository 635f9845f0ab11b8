"""Results as xarray datasets."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray

from ..mesh.grid import Axis, Grid
from ..mesh.homes import HOST
from ..models.arguments import Array
from .fluid import Flow, FluidSolution
from .snapshot import Snapshot

if TYPE_CHECKING:
    from .particles import Particles
    from .solution import Solution

LESS = "ask for a marginal, such as to_xarray('position'), or for density=False"


def _moments(result: "Solution | Particles") -> xarray.Dataset:
    return xarray.Dataset(
        {"mean": (("time", "axis"), result.mean), "cov": (("time", "axis", "other_axis"), result.cov)},
        {"time": result.times, "axis": list(result.axes), "other_axis": list(result.axes)},
        {"model": repr(result.model), "start": repr(result.start)},
    )


def solution_dataset(solution: "Solution", axes: Sequence[str], density: bool) -> xarray.Dataset:
    dataset = _moments(solution).assign_attrs(method=solution.method)
    if isinstance(solution, FluidSolution) and solution.crossing_time is not None:
        dataset.attrs["crossing_time"] = solution.crossing_time
    dataset["preconditioner"] = ("time", "row", "column"), solution.preconditioner
    for name in ("mass", "outflow", "error_estimate"):
        dataset[name] = "time", getattr(solution, name)
    if density and (axes or solution.frames[0].kept is not None):
        if not axes and solution.request.get("keep") == "density":
            cells = sum(frame.grid.size for frame in solution.frames if frame.grid and callable(frame.kept))
            HOST.require(cells, "reading all the stored densities", LESS)
        dataset = dataset.merge(
            _densities([s.marginal(*axes) if axes else s for s in map(solution.at, solution.times)])
        )
    for name, values in solution.observables.items():
        is_taken = name in dataset.variables or name in dataset.dims
        dataset[f"observable_{name}" if is_taken else name] = "time", values
    return dataset


def _densities(shown: Sequence[Snapshot]) -> xarray.Dataset:
    """On one grid, which covers those of all outputs with the finest of their cells."""
    names, grid = shown[0].axes, _common([snapshot.grid for snapshot in shown])
    flows = [snapshot for snapshot in shown if isinstance(snapshot, Flow)]
    HOST.require(
        (len(shown) + 2.0 * len(flows) * len(names) + 2) * grid.size,
        f"the density at all outputs, on a common grid of {grid.shape_text} cells,",
        LESS,
    )
    values = np.empty((len(shown), *grid.shape))
    for into, snapshot in zip(values, shown, strict=True):
        into[...] = snapshot.values if snapshot.grid == grid else np.maximum(snapshot.law.on_mesh(grid.centres), 0)
    dataset = xarray.Dataset({"density": (("time", *names), values)}, dict(zip(names, grid.centres, strict=True)))
    if flows:
        dataset["momentum"] = (
            ("time", "component", *names),
            np.stack([_momentum(flow, grid, rho) for flow, rho in zip(flows, values, strict=True)]),
        )
    return dataset


def _momentum(flow: Flow, grid: Grid, density: Array) -> Array:
    if flow.grid == grid:
        return flow.momentum
    return density * np.moveaxis(flow.velocity_at(np.stack(np.meshgrid(*grid.centres, indexing="ij"), axis=-1)), -1, 0)


def _common(grids: Sequence[Grid]) -> Grid:
    if all(grid == grids[0] for grid in grids):
        return grids[0]
    bounds, widths = np.array([grid.bounds for grid in grids]), np.min([grid.widths for grid in grids], axis=0)
    ends = zip(bounds[..., 0].min(axis=0), bounds[..., 1].max(axis=0), widths, strict=True)
    return grids[0].with_axes([Axis.covering(*axis) for axis in ends])


def particles_dataset(particles: "Particles") -> xarray.Dataset:
    HOST.require(
        len(particles.frames) * particles.frames[0].state.size, "a copy of the particles", "use at(t).position"
    )
    dims: Any = ("time", "particle", "axis") if particles.replicas is None else ("time", "replica", "particle", "axis")
    return _moments(particles).assign(state=(dims, np.stack([frame.points for frame in particles.frames])))

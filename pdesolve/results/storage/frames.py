"""One output as the contents of a file, and back. A stored density is read only when it is used."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...mesh.grid import Grid
from ...mesh.table import Table
from ...models.arguments import Array
from ...models.laws import Normal
from ...models.problem import Problem
from ..closed_forms import GaussianSnapshot
from ..snapshot import Snapshot
from ..solution import Frame
from .describing import describe_grid
from .files import Sheet
from .folder import Folder
from .rebuilding import rebuild_grid

LARGE = ("density",)  # the variables that are left on the disk
NUMBERS = ("entropy", "energy", "mass", "outflow", "error_estimate")
HELD = 2  # frames whose densities stay in memory, so that two can be compared without reading them again


def frame_sheet(frame: Frame, problem: Problem) -> Sheet:
    snapshot = frame.snapshot
    attrs = {name: float(getattr(frame, name)) for name in NUMBERS} | {
        "coordinates": "time",
        "axes": " ".join(problem.axes),
        "grid": json.dumps(describe_grid(frame.grid)),
        "observables": json.dumps(frame.observables),
        "law": "none" if snapshot is None else "gaussian" if isinstance(snapshot, GaussianSnapshot) else "table",
    }
    variables: dict[str, Any] = {
        "time": ((), np.float64(frame.time)),
        "mean": (("axis",), frame.mean),
        "cov": (("axis", "other_axis"), frame.cov),
        "preconditioner": (("row", "column"), frame.preconditioner_of(problem)),
    }
    if snapshot is not None and attrs["law"] == "table":
        attrs["density_axes"] = " ".join(snapshot.axes)
        variables |= {name: ((name,), line) for name, line in zip(snapshot.axes, snapshot.grid.centres, strict=True)}
        variables["density"] = snapshot.axes, snapshot.values
    return Sheet(attrs, variables)


class Shelf:
    """Makes frames that leave their densities in `folder`, and holds the few that were used last."""

    def __init__(self, folder: Folder, problem: Problem) -> None:
        self.folder, self.problem = folder, problem
        self.held: dict[Path, _Contents] = {}

    def frame(self, index: int, sheet: Sheet) -> Frame:
        time, mean, cov, attrs = float(sheet("time")), sheet("mean"), sheet("cov"), sheet.attrs
        grid, axes = rebuild_grid(json.loads(attrs["grid"])), self.problem.axes
        snapshot: Snapshot | None = None
        if attrs["law"] == "gaussian":
            snapshot = GaussianSnapshot(time, axes, Normal(mean, cov), problem=self.problem)
        elif attrs["law"] == "table" and grid is not None:
            kept = attrs["density_axes"].split()
            table = StoredTable(grid.only([axes.index(axis) for axis in kept]), self, self.folder.frame(index))
            snapshot = Snapshot(time, kept, table, attrs["error_estimate"], self.problem)
        return Frame(
            time=time,
            mean=mean,
            cov=cov,
            snapshot=snapshot,
            grid=grid,
            observables=json.loads(attrs["observables"]),
            preconditioner=sheet("preconditioner"),
            **{name: attrs[name] for name in NUMBERS},
        )

    def contents(self, file: Path, grid: Grid) -> "_Contents":
        found = self.held.pop(file, None)
        self.held = dict(list(self.held.items())[1 - HELD :])
        self.held[file] = found = found or _Contents(self.folder.read(file), grid)
        return found


class _Contents:
    def __init__(self, sheet: Sheet, grid: Grid) -> None:
        self.sheet, self.grid = sheet, grid
        for _, array in sheet.variables.values():
            array.flags.writeable = False

    @cached_property
    def table(self) -> Table:
        return Table(self.grid, self.sheet("density"))


class StoredTable(Table):
    """A table whose large arrays live on the shelf, so that a solution's memory does not grow as it is read."""

    def __init__(self, grid: Grid, shelf: Shelf, file: Path) -> None:
        self.grid, self.shelf, self.file = grid, shelf, file

    @property
    def values(self) -> Array:  # type: ignore[override]
        return self.shelf.contents(self.file, self.grid).table.values

    @property
    def _spline(self) -> Array:
        return self.shelf.contents(self.file, self.grid).table._spline

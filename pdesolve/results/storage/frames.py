"""One output as the contents of a file, and back. A stored density is read only when it is used."""

import json
from functools import partial
from typing import Any

import numpy as np

from ...mesh.cells import Cells
from ...mesh.grid import Grid
from ...mesh.homes import Home
from ...mesh.phase import StreamedTable
from ...mesh.streams import Stream
from ...mesh.table import Table
from ...models.laws import Normal
from ...models.problem import Problem
from ..closed_forms import GaussianSnapshot
from ..fluid import FluidSnapshot, GaussianFlow
from ..snapshot import Snapshot
from ..solution import Frame
from .describing import describe_grid
from .files import Sheet
from .folder import Folder
from .rebuilding import rebuild_grid

LARGE = ("density", "momentum")  # the variables that are left on the disk
NUMBERS = ("entropy", "energy", "mass", "outflow", "error_estimate")
LAWS = {Normal: "gaussian", Cells: "cells", Table: "table"}
MOST_READ = 2**24  # values; a larger density on phase space is read a slab at a time, unless it is asked for whole
MOST_READ_BY_RANKS = 36  # which a covariance has
HELD = 2  # frames whose densities stay in memory, so that two can be compared without reading them again


def frame_sheet(frame: Frame, problem: Problem) -> Sheet:
    snapshot = frame.snapshot
    attrs = {name: float(getattr(frame, name)) for name in NUMBERS} | {
        "coordinates": "time",
        "axes": " ".join(problem.axes),
        "grid": json.dumps(describe_grid(frame.grid)),
        "observables": json.dumps(frame.observables),
        "law": "none" if snapshot is None else next(LAWS[kind] for kind in LAWS if isinstance(snapshot.law, kind)),
    }
    variables: dict[str, Any] = {
        "time": ((), np.float64(frame.time)),
        "mean": (("axis",), frame.mean),
        "cov": (("axis", "other_axis"), frame.cov),
        "preconditioner": (("row", "column"), frame.preconditioner_of(problem)),
    }
    if snapshot is not None and attrs["law"] != "gaussian":
        attrs["density_axes"] = " ".join(snapshot.axes)
        variables |= {name: ((name,), line) for name, line in zip(snapshot.axes, snapshot.grid.centres, strict=True)}
        variables["density"] = snapshot.axes, snapshot.table.stream()
    if isinstance(snapshot, FluidSnapshot):
        variables["momentum"] = ("component", *snapshot.axes), snapshot.momentum
    if isinstance(snapshot, GaussianFlow):
        variables |= {"velocity": (("row",), snapshot.velocity), "slope": (("row", "column"), snapshot.slope)}
    return Sheet(attrs, variables)


class Shelf:
    """Makes frames that leave their snapshots in `folder`, and holds the few that were used last."""

    def __init__(self, folder: Folder, problem: Problem, home: Home) -> None:
        self.folder, self.problem, self.most = folder, problem, MOST_READ_BY_RANKS if home.size > 1 else MOST_READ
        self.held: dict[int, Snapshot] = {}

    def frame(self, index: int, sheet: Sheet) -> Frame:
        return Frame(
            time=float(sheet("time")),
            mean=sheet("mean"),
            cov=sheet("cov"),
            kept=None if sheet.attrs["law"] == "none" else partial(self.snapshot, index),
            grid=rebuild_grid(json.loads(sheet.attrs["grid"])),
            observables=json.loads(sheet.attrs["observables"]),
            preconditioner=sheet("preconditioner"),
            **{name: sheet.attrs[name] for name in NUMBERS},
        )

    def snapshot(self, index: int) -> Snapshot:
        found = self.held.get(index)
        self.held = dict([item for item in self.held.items() if item[0] != index][1 - HELD :])
        found = found or _snapshot(self.folder.read(self.folder.frame(index), most=self.most), self.problem)
        self.held[index] = found
        return found


def _snapshot(sheet: Sheet, problem: Problem) -> Snapshot:
    time, attrs = float(sheet("time")), sheet.attrs
    for name, (dims, array) in sheet.variables.items():
        if isinstance(array, Stream) and "v1" in attrs.get("density_axes", ""):
            grid = rebuild_grid(json.loads(attrs["grid"])) or Grid()
            return Snapshot(time, problem.axes, StreamedTable(grid, array), attrs["error_estimate"], problem)
        sheet.variables[name] = dims, array.whole() if isinstance(array, Stream) else array
        sheet(name).flags.writeable = False
    if attrs["law"] == "gaussian":
        law = Normal(sheet("mean").copy(), sheet("cov").copy())
        if "slope" in sheet.variables:
            return GaussianFlow(time, law, sheet("velocity"), sheet("slope"), problem)
        return GaussianSnapshot(time, problem.axes, law, problem=problem)
    axes, grid = attrs["density_axes"].split(), rebuild_grid(json.loads(attrs["grid"])) or Grid()
    grid, error = grid.only([problem.axes.index(axis) for axis in axes]), attrs["error_estimate"]
    if attrs["law"] == "cells":
        return FluidSnapshot(time, Cells(grid, sheet("density")), sheet("momentum"), error, problem)
    return Snapshot(time, axes, Table(grid, sheet("density")), error, problem)

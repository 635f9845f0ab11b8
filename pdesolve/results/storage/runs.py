"""A folder of frames: of a solution, or of particles."""

import json
import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from ...errors import StorageError
from ...mesh.homes import HOST, Home
from ...mesh.streams import streams_among
from ...models.problem import Problem
from ..fluid import FluidSolution
from ..solution import Frame, Solution
from .describing import Description
from .files import Sheet
from .folder import ARRAYS, HEADER, Folder
from .frames import LARGE, Shelf, frame_sheet
from .probes import Probes
from .rebuilding import Rebuilder


def claim_run(
    path: Path, kind: str, problem: Problem, request: Mapping[str, Any], remarks: Callable[[], dict[str, Any]]
) -> Folder:
    """The folder for the frames of `problem`, with everything in it but those."""
    arrays: dict[str, Any] = {}
    moments: dict[str, Any] = {}

    def identity(stored: Any) -> dict[str, Any]:
        is_comparable = stored is not None and stored["problem"]["start"]["dim"] == problem.dim
        description = Description(
            problem, request, Probes(**stored["probes"]) if is_comparable else Probes.about(problem)
        )
        moments.update(mean=description.array(problem.mean), cov=description.array(problem.cov))
        arrays.update(description.arrays)
        return {"problem": description.parts}

    def entries() -> dict[str, Any]:
        return {"probes": asdict(Probes.about(problem)), "start_moments": moments, "arrays": list(arrays), **remarks()}

    folder = Folder.claim(path, kind, identity, entries)
    folder.clear_partial_files()
    if arrays and not (path / ARRAYS).exists():
        variables = {name: (tuple(f"{name}_{i}" for i in range(len(a.shape))), a) for name, a in arrays.items()}
        folder.write(path / ARRAYS, Sheet({}, variables))
    return folder


def write_frame(folder: Folder, index: int, sheet: Sheet) -> None:
    """Each frame says what was solved, so that it makes sense away from its folder."""
    problem = {key: value for key, value in folder.header["problem"].items() if key != "times"}
    folder.write(folder.frame(index), Sheet({"problem": json.dumps(problem), **sheet.attrs}, sheet.variables))


def read_frame(folder: Folder, index: int, skip: tuple[str, ...] = (), most: float = math.inf) -> Sheet:
    sheet, times = folder.read(folder.frame(index), skip, most), folder.header["problem"]["times"]
    if index >= len(times) or sheet("time") != times[index]:
        raise StorageError(f"{folder.frame(index)} holds t = {sheet('time'):g}, so it was renamed: name it as it was")
    return sheet


def count_frames(folder: Folder) -> int:
    """How many outputs were reached. They must be the first ones, with no gap."""
    indices = folder.indices()
    if not indices:
        raise StorageError(f"{folder.path} holds no output yet: repeat the call that began it, and it will go on")
    if missing := set(range(max(indices))) - indices:
        raise StorageError(
            f"{folder.frame(min(missing))} is missing: restore it from a copy, or repeat the call that stored it"
        )
    return len(indices)


def rebuild(folder: Folder) -> tuple[Problem, dict[str, Any]]:
    """The stored problem, and what was asked of the solver or sampler."""
    variables = folder.read(folder.path / ARRAYS).variables if folder.header["arrays"] else {}
    try:
        rebuilder = Rebuilder(folder.header, {name: array for name, (_, array) in variables.items()})
        return rebuilder.problem(), rebuilder.request()
    except (ValueError, TypeError, KeyError) as error:
        raise StorageError(f"{folder.path / HEADER} describes no problem that pdesolve can pose: {error}") from None


class StoredSolution:
    """The frames of a solution in a folder. `frames` holds those that were read or written, by their index.

    Of the processes of `home`, the first writes and all of them read.
    """

    def __init__(self, folder: Folder, problem: Problem, request: Mapping[str, Any], home: Home = HOST) -> None:
        self.folder, self.problem, self.request, self.home = folder, problem, request, home
        self.shelf = Shelf(folder, problem, home)
        self.frames: dict[int, Frame] = {}
        self.work, self.method, self.warnings = 0, folder.header["method"], list[str]()

    @classmethod
    def claim(cls, path: Path, solution: Solution, home: Home = HOST) -> "StoredSolution":
        remarks = partial(_remarks, solution)
        home.by_first(lambda: claim_run(path, "solution", solution.problem, solution.request, remarks))
        if home.rank and not (path / HEADER).exists():
            raise StorageError(f"{path} is not seen by every rank: give a folder on a disk that all of them share")
        stored = cls(Folder(path), solution.problem, solution.request, home)
        stored.read(verify=home.rank == 0)
        return stored

    def read(self, verify: bool) -> None:
        for index in sorted(self.folder.indices()):
            self._note(index, read_frame(self.folder, index, () if verify else LARGE, self.shelf.most))

    def add(self, index: int, frame: Frame, work: int, whole: Solution | None) -> None:
        """The last frame comes with the `whole` solution, and holds what is known only then."""
        sheet = frame_sheet(frame, self.problem)
        sheet.attrs["work"] = work
        if whole is not None:
            sheet.attrs.update(method=whole.method, warnings=json.dumps(whole.warnings))
        feeds = streams_among(array for _, array in sheet.variables.values())
        self.home.by_first(lambda: write_frame(self.folder, index, sheet), feeds)
        self._note(index, sheet)

    def _note(self, index: int, sheet: Sheet) -> None:
        self.frames[index] = self.shelf.frame(index, sheet)
        self.work = max(self.work, int(sheet.attrs["work"]))
        if "method" in sheet.attrs:
            self.method, self.warnings = sheet.attrs["method"], json.loads(sheet.attrs["warnings"])

    def solution(self) -> Solution:
        """Of the frames before the first that is missing."""
        count = next(index for index in range(len(self.frames) + 1) if index not in self.frames)
        header, frames = self.folder.header, [self.frames[index] for index in range(count)]
        parts = self.problem, frames, self.method, partial(_stored, header["log_partition"]), self.work
        solution = FluidSolution(*parts, header["crossing_time"]) if "crossing_time" in header else Solution(*parts)
        solution.request, solution.warnings = self.request, self.warnings
        return solution


def _remarks(solution: Solution) -> dict[str, Any]:
    """The normalisation of the equilibrium is stored, since the potential may not be: or else why there is none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            log_partition: float | str = float(solution.log_partition())
    except Exception as error:  # the search for the equilibrium calls the potential far from the mass
        log_partition = str(error)
    crossing = {"crossing_time": solution.crossing_time} if isinstance(solution, FluidSolution) else {}
    return {"method": solution.method, "log_partition": log_partition, **crossing}


def _stored(log_partition: float | str) -> float:
    if isinstance(log_partition, str):
        raise ValueError(log_partition)
    return log_partition

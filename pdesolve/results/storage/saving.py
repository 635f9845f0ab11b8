"""`save` and `load`, for each kind of result."""

import json
from os import PathLike
from typing import Any

import numpy as np

from ...errors import StorageError
from ...mesh.phase import SPREAD
from ..particles import Particles
from ..solution import Solution
from ..studies import Study
from .describing import digest
from .files import Sheet
from .folder import HEADER, Folder, as_path
from .runs import StoredSolution, claim_run, count_frames, read_frame, rebuild, write_frame

TABLE = "table.nc"


def load(path: str | PathLike[str], *, verify: bool = True) -> Any:
    """The solution, particles or study in the folder `path`. An unfinished run gives the outputs that it has reached.

    A solution's densities stay on the disk until they are used. `verify` reads them all once, to find damage now.
    """
    folder = Folder(as_path(path))
    if folder.kind == "solution":
        return _load_solution(folder, verify)
    if folder.kind == "particles":
        return _load_particles(folder)
    if folder.kind == "study":
        return _load_study(folder)
    raise StorageError(f"{folder.path / HEADER} holds a result of the newer kind {folder.kind!r}: upgrade pdesolve")


def save_solution(solution: Solution, path: Any) -> None:
    if solution.is_spread:
        raise ValueError(SPREAD)
    stored = StoredSolution.claim(as_path(path), solution)
    for index, frame in enumerate(solution.frames):
        if index not in stored.frames:
            stored.add(index, frame, solution.work, solution if index == len(solution.problem.times) - 1 else None)


def _load_solution(folder: Folder, verify: bool) -> Solution:
    count_frames(folder)
    stored = StoredSolution(folder, *rebuild(folder))
    stored.read(verify)
    return stored.solution()


def save_particles(particles: Particles, path: Any) -> None:
    request = {
        "n": particles.n,
        "replicas": particles.replicas,
        "correction": particles.correction,
        "draws": digest(particles.frames[-1].state),  # which tells one seed or step from another
    }
    folder = claim_run(as_path(path), "particles", particles.problem, request, lambda: {"steps": int(particles.steps)})
    present = folder.indices()
    for index, frame in enumerate(particles.frames):
        if index in present:
            read_frame(folder, index)
            continue
        variables = {"time": ((), np.float64(frame.time)), "state": (("axis", "replica", "particle"), frame.state)}
        write_frame(folder, index, Sheet({"coordinates": "time", "axes": " ".join(frame.axes)}, dict(variables)))


def _load_particles(folder: Folder) -> Particles:
    count_frames(folder)
    problem, request = rebuild(folder)
    states = [read_frame(folder, index)("state") for index in range(len(problem.times))]
    return Particles(problem, states, folder.header["steps"], request["correction"], request["replicas"] is not None)


def save_study(study: Study, path: Any) -> None:
    dataset = study.to_xarray()
    variables = {str(name): (tuple(map(str, v.dims)), v.values) for name, v in dataset.variables.items()}
    sheet = Sheet({"dimensions": json.dumps({name: dims for name, (dims, _) in variables.items()})}, variables)
    sheet.attrs.update(dataset.attrs)
    folder = Folder.claim(as_path(path), "study", lambda stored: {"table": {"checksum": sheet.checksum}}, dict)
    folder.clear_partial_files()
    if (file := folder.path / TABLE).exists():
        folder.read(file)
    else:
        folder.write(file, sheet)


def _load_study(folder: Folder) -> Study:
    import xarray

    sheet = folder.read(folder.path / TABLE)
    variables = {name: (dims, sheet(name)) for name, dims in json.loads(sheet.attrs["dimensions"]).items()}
    attrs = {name: value for name, value in sheet.attrs.items() if name not in ("format_version", "run", "dimensions")}
    return Study.from_xarray(xarray.Dataset(variables, attrs=attrs))

"""What real MPI ranks do for tests/solver/test_ranks.py: `mpiexec -n 3 python rank_jobs.py FOLDER JOB…`.

Each rank pickles what it saw into the folder.
"""

import os
import pickle
import signal
import sys
import tracemalloc
import warnings
from pathlib import Path

import numpy as np

import pdesolve as ps
from pdesolve.results.storage import checkpoints

LINE = ps.Langevin("(x^2 - 1)^2", preconditioner="covariance")
PLANE = ps.Langevin("x^2/2 + (y - x^2/8)^2", preconditioner="covariance")
LINE_START, PLANE_START = ps.Gaussian(-1, 0.09), ps.Gaussian([0.5, 0], [[0.5, 0.1], [0.1, 0.4]])
ROUGH = {"smooth": "x*v", "rough": "abs(x - v)"}

# No axis, and no count of positions or velocities, is a multiple of 2, 3 or 4 on the fixed grids.
PROBLEMS = {
    "line": (LINE, LINE_START, [0, 0.7, 2], {"observables": ROUGH}),
    "line, fixed": (LINE, LINE_START, 1, {"grid": ps.Grid((-3, 3, 67), (-6, 6, 53))}),
    "plane": (PLANE, PLANE_START, [0.4, 1], {"tol": 1e-2, "observables": {"all": "x*y*v1*v2"}}),
    "plane, fixed": (
        PLANE,
        PLANE_START,
        0.5,
        {"grid": ps.Grid([(-4, 5, 23), (-4, 4, 19)], [(-5, 5, 17), (-5, 5, 13)]), "dt": 0.25, "tol": 0.1},
    ),
    "travelling": (ps.Langevin("x", friction=0.1), ps.Gaussian(0, 0.3, velocity=8), 2, {}),
    "a point on a kink": (ps.Langevin("abs(x)"), ps.Gaussian(0.2, 0), 1, {"tol": 1e-2}),
    "sheared and cold": (LINE, ps.Gaussian(0, 0.2, velocity="-x", velocity_cov=0), 0.6, {"tol": 1e-2}),
    "sheared": (LINE, ps.Mixture([ps.Gaussian(0, 0.2, velocity="-x"), ps.Gaussian(1, 0.1)]), 0.5, {}),
    "fewer tiles than ranks": (
        ps.Langevin("x^2/2", preconditioner=lambda mean, cov: cov),
        ps.Gaussian(0, 1),
        0.3,
        {"grid": ps.Grid((-5, 5, 13), (-5, 5, 11)), "tol": 0.1},
    ),
}
STORED = (LINE, LINE_START, [0.5, 1, 3])


def read(solution):
    """What every rank can read by itself."""
    last = solution.at(solution.times[-1])
    seen = {name: getattr(solution, name) for name in ("mean", "cov", "mass", "outflow", "error_estimate")}
    seen |= solution.observables | {"entropy": [frame.entropy for frame in solution.frames]}
    views = [("position",), ("velocity",), ("x1",)] + [("x2", "v1")] * (last.dim > 1)
    seen |= {view: last.marginal(*view).values for view in views}
    return seen | {"bounds": last.grid.bounds, "momentum": last.momentum, "tail": last.probability(v=(1, 9))}


def read_together(solution):
    time, whole = solution.times[-1], solution.gather()
    return {"x² v²": solution.expect("x^2 * v^2")} | ({} if whole is None else {"values": whole.at(time).values})


def failure(call):
    try:
        call()
    except BaseException as error:
        return type(error), str(error), getattr(getattr(error, "solution", None), "times", None)


def solutions(comm, folder):
    seen = {}
    for name, (*problem, options) in PROBLEMS.items():
        solution = ps.solve(*problem, **options, comm=comm)
        seen[name] = read(solution) | read_together(solution)
    spread = ps.solve(LINE, LINE_START, 0.5, comm=comm).at(0.5)
    seen["from a snapshot"] = read(ps.solve(LINE, spread, 1, comm=comm))
    seen["from an exact law"] = read(ps.solve(LINE, ps.equilibrium(LINE), 0.2, comm=comm))
    return seen


def failures(comm, folder):
    def potential(x):
        calls.append(x)
        if comm.rank == comm.size - 1 and len(calls) > 60:
            raise ZeroDivisionError("the last rank alone")
        return x**4

    def interrupting(x):
        if comm.rank == 1 and np.size(x) > 3:
            os.kill(os.getpid(), signal.SIGINT)
        return x

    calls, huge = [], ps.Grid((-5, 5, 3000), (-5, 5, 3000))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    (folder / "occupied").mkdir(exist_ok=True)
    (folder / "occupied" / "notes.txt").touch()
    spread = ps.solve(LINE, LINE_START, 0.5, comm=comm)
    attempts = {
        "one rank": lambda: ps.solve(ps.Langevin(potential), LINE_START, np.linspace(0.1, 5, 50), comm=comm),
        "bad input on one rank": lambda: ps.solve(LINE, LINE_START, 1, tol=-1 if comm.rank == 1 else 0.1, comm=comm),
        "other starts": lambda: ps.solve(LINE, ps.Gaussian(comm.rank, 1), 1, comm=comm),
        "other potentials": lambda: ps.solve(ps.Langevin(lambda x: (1 + comm.rank) * x**2), LINE_START, 1, comm=comm),
        "ctrl-c": lambda: ps.solve(LINE, LINE_START, [1, 2], observables={"x": interrupting}, comm=comm),
        "memory": lambda: ps.solve(PLANE, PLANE_START, 1, grid=huge, comm=comm),
        "folder": lambda: ps.solve(LINE, LINE_START, 1, path=folder / "occupied", comm=comm),
        "equation": lambda: ps.solve(ps.Overdamped("x^2"), LINE_START, 1, comm=comm),
        "no model on one rank": lambda: ps.solve(LINE if comm.rank else "x^2", LINE_START, 1, comm=comm),
        "both back ends": lambda: ps.solve(LINE, LINE_START, 1, device="cuda", comm=comm),
        "values": lambda: spread.at(0.5).values,
        "save": lambda: spread.save(folder / "never"),
    }
    seen = {name: failure(call) for name, call in attempts.items()}
    return seen | {"afterwards": ps.solve(LINE, LINE_START, 0.5, comm=comm).mean - spread.mean}


def memory(comm, folder):
    """The peak of a stored run that regrids and takes checkpoints, in copies of its grid."""
    start = ps.solve(PLANE, PLANE_START, 0.1, tol=0.1, comm=comm, path=folder / "warm").at(0.1)
    grid = ps.Grid((-5, 5, 49), (-6, 6, 49))
    tracemalloc.start()
    solution = ps.solve(PLANE, start, [0.2, 0.3], grid=grid, dt=0.1, order=9, tol=0.5, comm=comm, path=folder / "large")
    solution.at(0.3).marginal("x1", "v1")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / (8 * solution.frames[0].grid.size)


def stop_stored(folder, at, **back_end):
    """Go on with the stored run, and stop it where it would record output number `at`."""

    def stopping(source, target):
        if Path(target).name == f"frame-{at:06d}.nc":
            raise KeyboardInterrupt
        replace(source, target)

    replace, os.replace = os.replace, stopping
    try:
        return failure(lambda: ps.solve(*STORED, path=folder, **back_end))
    finally:
        os.replace = replace


def storage(comm, folder):
    """Each run was begun by one process, and has a checkpoint."""
    finished = ps.solve(*STORED, path=folder / "finished", comm=comm)
    return {"finished": read(finished), "work": finished.work, "stop": stop_stored(folder / "relay", 2, comm=comm)}


if __name__ == "__main__":
    from mpi4py import MPI

    warnings.simplefilter("error")
    checkpoints.LEAST_INTERVAL, checkpoints.MOST_OVERHEAD = 0, np.inf
    world, where = MPI.COMM_WORLD, Path(sys.argv[1])
    results = {job: globals()[job](world, where) for job in sys.argv[2:]}
    (where / f"rank-{world.rank}.pickle").write_bytes(pickle.dumps(results))

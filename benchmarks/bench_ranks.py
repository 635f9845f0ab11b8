"""MPI ranks of one thread each: their speed on 4-D problems, their peak memory, and the bytes that they exchange.

It starts its own ranks with the `mpiexec` beside this Python.
"""

import json
import os
import resource
import subprocess
import sys
import timeit
import warnings
from functools import partial
from pathlib import Path

from cores import hand_over_cost

import pdesolve as ps

warnings.simplefilter("ignore", ps.AccuracyWarning)
K3 = (
    ps.Langevin("x^2 + 0.8*x*y + y^2/2", preconditioner="covariance"),
    ps.Gaussian([1, -1], [[0.5, 0.1], [0.1, 0.8]]),
)
K4 = ps.Langevin("x^2/2 + 2*(y - x^2/4)^2", preconditioner="covariance"), ps.Gaussian([1, 1], 0.25)


def fixed(cells, time):
    return partial(ps.solve, *K3, time, grid=ps.Grid((-7, 7, cells), (-7, 7, cells)), dt=0.25, keep="position")


def speed(comm):
    jobs = {"K4, automatic": partial(ps.solve, *K4, 3), "K4 at tol = 1e-6": partial(ps.solve, *K4, 3, tol=1e-6)}
    jobs |= {f"K3 on {cells}⁴ cells": fixed(cells, 0.5) for cells in (64, 100)}
    return {name: min(timeit.repeat(partial(job, comm=comm), number=1, repeat=3)) for name, job in jobs.items()}


def traffic(comm):
    """The growth of the peak memory, and the bytes that this rank sends in a step, both per cell of the grid."""
    sent = []

    class Counting(type(comm)):
        def Ialltoallv(self, outgoing, incoming):
            sent[-1] += 8 * sum(outgoing[1][0])
            return super().Ialltoallv(outgoing, incoming)

        def Iallreduce(self, source, target, *rest):
            sent[-1] += target.nbytes
            return super().Iallreduce(source, target, *rest)

        def Ireduce_scatter(self, source, *rest):
            sent[-1] += source.nbytes
            return super().Ireduce_scatter(source, *rest)

    fixed(12, 0.25)(comm=comm)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for time in (0.25, 0.5):  # which differ by six steps
        sent.append(0)
        fixed(70, time)(comm=Counting(comm))
    grown = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    return [max(comm.allgather(value)) / 70**4 for value in (grown, (sent[1] - sent[0]) / 6)]


def launch(ranks, job, **variables):
    command = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks), sys.executable, __file__, job.__name__]
    environment = os.environ | {"NUMBA_NUM_THREADS": "1"} | variables
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


if len(sys.argv) > 1:
    from mpi4py.MPI import COMM_WORLD

    result = globals()[sys.argv[1]](COMM_WORLD)
    if COMM_WORLD.rank == 0:
        print(json.dumps(result))
else:
    one, costs = launch(1, speed), [hand_over_cost()]
    two = launch(2, speed)
    print(
        f"handing data to the other core costs {costs[0]:.1f}, then {hand_over_cost():.1f} times as much as keeping it"
    )
    for name in one:
        print(f"{name}: {one[name]:.2f} s on one rank, and {one[name] / two[name]:.2f} times as fast on two")
    for ranks in (1, 2, 3, 4):  # an allocator that keeps its pages would blur the peak
        memory, sent = launch(ranks, traffic, MALLOC_MMAP_THRESHOLD_="131072", MALLOC_TRIM_THRESHOLD_="131072")
        print(f"{ranks} rank(s) on 70⁴ cells: each holds {memory:.1f} bytes a cell, and sends {sent:.2f} a step")

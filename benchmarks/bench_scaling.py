"""How the kinetic solver uses the machine: start-up, one step, threads, memory, and jobs of ten times the size."""

import os
import subprocess
import sys
import tempfile
import timeit
import tracemalloc
import warnings

import numba
import numpy as np
from cores import hand_over_cost

import pdesolve as ps

warnings.simplefilter("ignore", ps.AccuracyWarning)
K1 = "import pdesolve as ps; ps.solve(ps.Langevin('x^2/2'), ps.Gaussian(2, 0.25, velocity_cov=0.5), 2)"
LINE, LINE_START = ps.Langevin("x^4/4 + x^2/2", preconditioner="covariance"), ps.Gaussian(0.8, 0.3)
PLANE, PLANE_START = (
    ps.Langevin("x^2 + 0.8*x*y + y^2/2", preconditioner="covariance"),
    ps.Gaussian([1, -1], [[0.5, 0.1], [0.1, 0.8]]),
)


def best(call, repeat=3):
    return min(timeit.repeat(call, number=1, repeat=repeat))


def process(code, repeat=3, **variables):
    return best(lambda: subprocess.run([sys.executable, "-c", code], env=os.environ | variables, check=True), repeat)


with tempfile.TemporaryDirectory() as empty:
    print(f"the very first run of K1: {process(K1, 1, NUMBA_CACHE_DIR=empty):.1f} s")
print(f"import pdesolve: {process('import pdesolve'):.2f} s; a new process that solves K1: {process(K1):.2f} s")

threads = numba.get_num_threads()
BANANA = ps.Langevin("x^2/2 + 2*(y - x^2/4)^2", preconditioner="covariance")
for name, job in {"K3": (PLANE, PLANE_START, 2), "K4": (BANANA, ps.Gaussian([1, 1], 0.25), 3)}.items():
    seconds, cost = [], hand_over_cost()
    for count in (threads, 1):
        numba.set_num_threads(count)
        seconds.append(best(lambda job=job: ps.solve(*job, tol=1e-5)))
    line = f"{name} at tol = 1e-5 is {seconds[1] / seconds[0]:.2f} times as fast on {threads} threads as on one"
    print(f"{line}, where a hand-over between cores costs {cost:.1f}")

grid, values = ps.Grid((-7, 7, 64), (-7, 7, 64)), np.ones(64**4)
scaling = best(lambda: np.multiply(values, 1.0, out=values), 5)
for order in (19, 63):
    options = {"grid": grid, "dt": 0.1, "order": order, "keep": "moments"}
    one, four = (best(lambda k=k, o=options: ps.solve(PLANE, PLANE_START, 0.1 * k, **o), 2) for k in (1, 4))
    step = (four - one) / 18  # each step of dt is run as one, two and three
    print(f"a step on 64⁴ cells at order {order}: {1e9 * step / 64**4:.1f} ns a cell, {step / scaling:.1f} scalings")

SPACE = ps.Langevin("x^2 + y^2/2 + z^2/3", preconditioner="covariance"), ps.Gaussian([1, 0, 0], 0.7)
for problem, cells in [((PLANE, PLANE_START), 56), (SPACE, 18)]:
    tracemalloc.start()
    solution = ps.solve(*problem, 0.5, grid=ps.Grid((-7, 7, cells), (-7, 7, cells)), keep="moments")
    grid = solution.frames[0].grid
    print(f"peak memory on {grid.shape_text} cells: {tracemalloc.get_traced_memory()[1] / (8 * grid.size):.2f} copies")
    tracemalloc.stop()


def fixed(cells, steps):
    return ps.solve(
        LINE, LINE_START, 1, grid=ps.Grid((-4, 4, round(cells**0.5)), (-7, 7, round(cells**0.5))), dt=1 / steps
    )


jobs = {
    "cells": lambda k: fixed(40_000 * k, 8),
    "steps": lambda k: fixed(10_000, 32 * k),
    "outputs": lambda k: ps.solve(LINE, LINE_START, np.linspace(0.1, 2, 20 * k)),
    "particles": lambda k: ps.simulate(LINE, LINE_START, 2, 10**5 * k, seed=0),
}
for name, job in jobs.items():
    print(f"ten times the {name}: {best(lambda job=job: job(10)) / best(lambda job=job: job(1)):.1f} times the time")

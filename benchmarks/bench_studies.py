"""Warm seconds of reading and judging samples, of `compare` beside `simulate`, and of the studies.

Usage: bench_studies.py [files | compare | studies]
"""

import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import pdesolve as ps

WELL = ps.Langevin("(x^2 - 1)^2", preconditioner="covariance")
START = ps.Gaussian(-1, 0.09)


def seconds(call, *arguments, **options):
    """The best of two calls, of which the first also warms up."""
    return min(timeit.repeat(lambda: call(*arguments, **options), number=1, repeat=2))


def files():
    target = ps.equilibrium(ps.Langevin("x^2/2"))
    chain = lfilter([0.6], [1, -0.8], np.random.default_rng(0).standard_normal((10**6, 2)), axis=0)
    frame = pd.DataFrame(chain, columns=["x", "v"])
    writers = {
        "draws.npy": lambda path: np.save(path, chain),
        "pandas.csv": frame.to_csv,
        "commas.csv": lambda path: path.write_text(path.with_stem("pandas").read_text().translate({44: 59, 46: 44})),
    }
    judging = seconds(ps.compare, target, chain)
    print(f"{'1,000,000 correlated draws of (x, v)':40}{'read':>10}{'compare':>10}")
    with tempfile.TemporaryDirectory() as folder:
        for name, write in writers.items():
            write(path := Path(folder, name))
            print(f"{name:40}{seconds(ps.read_samples, path):10.2f}{judging:10.2f}", flush=True)


def compare():
    banana = ps.Langevin("x^2/2 + 2*(y - x^2/4)^2", preconditioner="covariance")
    bowl = ps.Langevin("x^2 + y^2 + z^2", preconditioner="covariance")
    runs = {
        "double well, 2 outputs, n = 1e6": (ps.solve, WELL, START, [1, 5], 10**6),
        "double well, 2 outputs, n = 1e5": (ps.solve, WELL, START, [1, 5], 10**5),
        "double well, 2 outputs, n = 1e4": (ps.solve, WELL, START, [1, 5], 10**4),
        "double well, 20 outputs, n = 1e5": (ps.solve, WELL, START, np.linspace(0.25, 5, 20), 10**5),
        "banana, d = 2, t = 1, n = 1e5": (ps.solve, banana, ps.Gaussian([1, 1], 0.25), 1, 10**5),
        "bowl, d = 3, t = 1, n = 1e5": (ps.exact, bowl, ps.Gaussian([1, 1, 1], 0.5), 1, 10**5),
    }
    print(f"{'':40}{'simulate':>10}{'compare':>10}")
    for name, (solver, *problem, n) in runs.items():
        judging = seconds(ps.compare, solver(*problem), ps.simulate(*problem, n, seed=0))
        print(f"{name:40}{seconds(ps.simulate, *problem, n, seed=0):10.3f}{judging:10.3f}", flush=True)


def studies():
    problems = {
        "kinetic": (WELL, START, 1),
        "overdamped": (ps.Overdamped("x^2/2", preconditioner="covariance"), ps.Gaussian(2, 4), 1),
        "hydrodynamic": (ps.Hydrodynamic(ps.Langevin("x^2/2", preconditioner="covariance")), ps.Gaussian(1, 0.5), 1),
    }
    refinements = ("space", "time", "tolerance")
    print(f"{'convergence':40}" + "".join(f"{refine:>10}" for refine in refinements))
    for name, problem in problems.items():
        print(f"{name:40}" + "".join(f"{seconds(ps.convergence, *problem, refine=r):10.2f}" for r in refinements))
    taken = seconds(ps.particle_limit, WELL, START, 2, sizes=[8, 16, 32, 64], replicas=4000, seed=0)
    print(f"{'particle_limit, 4,000 of 8 to 64':40}{taken:10.2f}")


if __name__ == "__main__":
    for part in (files, compare, studies):
        if sys.argv[1:] in ([], [part.__name__]):
            part()

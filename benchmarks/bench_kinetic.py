"""The kinetic solver beside the tuned Fourier baseline, at equal true error. Usage: bench_kinetic.py [K2 K5 …]"""

import json
import sys
import timeit
from functools import partial

import numba
import numpy as np
from kinetic_problems import PROBLEMS, SOLVERS, TUNED, l1_error

import pdesolve as ps


def best_time(call):
    """The least of several warm runs, and the result."""
    result, once = call(), timeit.timeit(call, number=1)
    return min([once, *timeit.repeat(call, number=1, repeat=min(int(1 / once), 30))]), result


tuned = json.loads(TUNED.read_text())
print(f"{numba.get_num_threads()} thread(s)")
for name in sys.argv[1:] or PROBLEMS:
    fourier = []
    for target in (1e-4, 1e-6):
        line, seconds = f"{name} at {target:g}:", {}
        for solver, solve in SOLVERS.items():
            axes, steps, order, _ = tuned[f"{name} {target:g} {solver}"].values()
            seconds[solver], values = best_time(partial(solve, name, axes, steps, order, target))
            error = l1_error(name, axes, values)
            line += f"  {solver} {seconds[solver]:.4f} s, error {error:.1e};"
            if solver == "fourier":
                fourier.append(np.log([error, seconds[solver]]))
        print(f"{line}  ratio {seconds['fourier'] / seconds['pdesolve']:.2f}", flush=True)

    model, start, time, _ = PROBLEMS[name]
    automatic, solution = best_time(partial(ps.solve, model, start, time))
    error = l1_error(name, solution.at(time).grid.axes, solution.at(time).values)
    rival = np.exp(np.polyval(np.polyfit(*np.transpose(fourier), 1), np.log(error)))  # a power law through both
    line = f"{name} automatic: {automatic:.4f} s, error {error:.1e};"
    print(f"{line}  fourier there {rival:.4f} s;  ratio {rival / automatic:.2f}", flush=True)

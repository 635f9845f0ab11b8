"""The kinetic solver beside the tuned Fourier baseline, at equal true error. Usage: bench_kinetic.py [K2 K5 …]

It saves a work–precision plot as figures/work_precision.png.
"""

import json
import sys
import timeit
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numba
import numpy as np
from kinetic_problems import PROBLEMS, SOLVERS, TUNED, l1_error

import pdesolve as ps

LABELS = {"fourier": "Fourier, tuned", "pdesolve": "pdesolve, tuned", "automatic": "pdesolve, automatic"}


def best_time(call):
    """The least of several warm runs, and the result."""
    result, once = call(), timeit.timeit(call, number=1)
    return min([once, *timeit.repeat(call, number=1, repeat=min(int(1 / once), 30))]), result


def measure(name):
    """By solver, rows of (error, seconds)."""
    tuned, points = json.loads(TUNED.read_text()), {solver: [] for solver in LABELS}
    for target in (1e-4, 1e-6):
        line = f"{name} at {target:g}:"
        for solver, solve in SOLVERS.items():
            axes, steps, order, _ = tuned[f"{name} {target:g} {solver}"].values()
            seconds, values = best_time(partial(solve, name, axes, steps, order, target))
            points[solver].append((error := l1_error(name, axes, values), seconds))
            line += f"  {solver} {seconds:.4f} s, error {error:.2e};"
        print(f"{line}  ratio {points['fourier'][-1][1] / points['pdesolve'][-1][1]:.2f}", flush=True)

    model, start, time, _ = PROBLEMS[name]
    for tol in (1e-2, 1e-3, 1e-4):
        seconds, solution = best_time(partial(ps.solve, model, start, time, tol=tol))
        points["automatic"].append(
            (error := l1_error(name, solution.at(time).grid.axes, solution.at(time).values), seconds)
        )
    rival = np.exp(np.polyval(np.polyfit(*np.log(points["fourier"]).T, 1), np.log(error)))  # a power law through both
    line = f"{name} automatic: {seconds:.4f} s, error {error:.2e};"
    print(f"{line}  fourier there {rival:.4f} s;  ratio {rival / seconds:.2f}", flush=True)
    return points


print(f"{numba.get_num_threads()} thread(s)")
names = sys.argv[1:] or list(PROBLEMS)
figure, (panels,) = plt.subplots(1, len(names), figsize=(2.7 * len(names), 3), squeeze=False, layout="constrained")
for name, panel in zip(names, panels, strict=True):
    for solver, rows in measure(name).items():
        panel.loglog(*np.transpose(rows), "o-", label=LABELS[solver])
    panel.set(title=name, xlabel="true L1 error", ylabel="seconds")
figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/work_precision.png", dpi=120)

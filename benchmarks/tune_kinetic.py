"""Find each solver's cheapest box, cells and steps for each problem and target, and write them to tuned.json.

From a setting that meets the target, each face, each axis's cells and the steps are cut in turn, one notch at a time,
until no cut is left that still meets it. The Fourier solver keeps to sizes that its transforms are fast for, and
tries both its high orders in time where the lower can win. Usage: tune_kinetic.py K2 K5 …
"""

import json
import math
import sys

import numpy as np
from kinetic_problems import PROBLEMS, SOLVERS, TUNED, l1_error
from scipy.fft import next_fast_len, prev_fast_len

import pdesolve as ps

TARGETS = (1e-4, 1e-6)


def orders(solver, dim, target):
    """Those worth trying: in time for the Fourier solver, and in space for pdesolve."""
    if solver == "fourier":
        return (4, 6) if (dim, target) == (1, 1e-4) else (6,)
    return (127,) if dim > 1 else (63,)


def first_guess(name, target):
    """The hull of the solution's support over time, with the finest cells of an automatic run."""
    model, start, time, _ = PROBLEMS[name]
    times = np.linspace(0, time, 7)
    solution = ps.solve(model, start, times, tol=min(30 * target, 1e-3) if start.dim > 1 else target)
    boxes = np.array([solution.at(t).law.support(target / 40) for t in times])
    widths = np.min([frame.grid.widths for frame in solution.frames[1:]], axis=0)
    ends = zip(boxes[..., 0].min(axis=0), boxes[..., 1].max(axis=0), widths, strict=True)
    return [(round(low, 3), round(high, 3), math.ceil((high - low) / h)) for low, high, h in np.array([*ends]).tolist()]


def tune(name, solver, order, target, axes):
    fast = solver == "fourier"
    if fast:
        axes = [(low, high, next_fast_len(cells, True)) for low, high, cells in axes]

    def error(axes, steps):
        with np.errstate(all="ignore"):
            try:
                return l1_error(name, axes, SOLVERS[solver](name, axes, steps, order, target))
            except (ps.AccuracyError, np.linalg.LinAlgError):
                return math.inf

    steps = math.ceil(PROBLEMS[name].time * {"K5": 8, "K2": 3}.get(name, 1.5) * (1e-4 / target) ** (1 / 6))
    while not (reached := error(axes, steps)) <= target:
        if error(axes, math.ceil(1.3 * steps)) < 0.7 * reached:
            steps = math.ceil(1.3 * steps)
        else:
            margins = [0.015 * (high - low) for low, high, _ in axes]
            sizes = [next_fast_len(math.ceil(1.08 * n), True) if fast else math.ceil(1.08 * n) for _, _, n in axes]
            axes = [(round(a - m, 3), round(b + m, 3), n) for (a, b, _), m, n in zip(axes, margins, sizes, strict=True)]

    def cut(i, share):
        """Fewer cells on axis i, with `share` of them (low, high) taken off the box, and the rest off the detail."""
        low, high, cells = axes[i]
        fewer = min(cells - 1, round(0.96 * cells))
        fewer = prev_fast_len(fewer, True) if fast else fewer
        spare = (high - low) * (1 - fewer / cells)
        return [*axes[:i], (round(low + share[0] * spare, 3), round(high - share[1] * spare, 3), fewer), *axes[i + 1 :]]

    shares = [(0, 0), (0.25, 0.25), (0.5, 0.5)] + ([(1, 0), (0, 1)] if len(axes) == 2 else [])
    moves = [None, *((i, share) for share in shares for i in range(len(axes)))]
    while moves:
        move = moves.pop(0)
        trial = (cut(*move), steps) if move else (axes, min(steps - 1, round(0.93 * steps)))
        if trial[1] and (found := error(*trial)) <= target:
            (axes, steps), reached = trial, found
            moves.append(move)
    return {"axes": axes, "steps": steps, "order": order, "error": float(f"{reached:.3g}")}


def cost(solver, setting):
    runs = 3 if (solver, setting["order"]) == ("fourier", 4) else 6
    return math.prod(axis[2] for axis in setting["axes"]) * setting["steps"] * runs


for name in sys.argv[1:]:
    for target in TARGETS:
        axes = first_guess(name, target)
        for solver in SOLVERS:
            found = [tune(name, solver, order, target, axes) for order in orders(solver, len(axes) // 2, target)]
            best = min(found, key=lambda setting: cost(solver, setting))
            print(name, target, solver, best, flush=True)
            tuned = (json.loads(TUNED.read_text()) if TUNED.exists() else {}) | {f"{name} {target:g} {solver}": best}
            rows = [f" {json.dumps(key)}: {json.dumps(tuned[key])}" for key in sorted(tuned)]
            TUNED.write_text("{\n" + ",\n".join(rows) + "\n}\n")

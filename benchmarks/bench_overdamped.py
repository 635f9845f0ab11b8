"""The overdamped solver, warm: seconds and true errors of automatic runs, and the cost of the operator."""

import timeit
from functools import partial

import numpy as np

import pdesolve as ps
from pdesolve.mesh.grid import Axis
from pdesolve.schemes.overdamped import OverdampedOperator

PLANE = ps.Overdamped("x^2 + 0.8*x*y + y^2/2"), ps.Gaussian([1.5, -1], 0.1), 1
RIDGE = "(x^2 - 1.98*x*y + y^2)/0.0398"
TILTED = "(x^2 - 1)^2 + 0.05*x"
GAUSSIAN = {
    "O1, tol 1e-3": (*PLANE, 1e-3),
    "O1, tol 1e-4": (*PLANE, 1e-4),
    "O1, tol 1e-6": (*PLANE, 1e-6),
    "O2, an ensemble on a line": (ps.Overdamped("x^2/2", preconditioner="covariance"), ps.Gaussian(2, 4), 1, 1e-4),
    "a point 50 deviations away": (ps.Overdamped("x^2/2"), ps.Gaussian(50, 0), 5, 1e-4),
    "stiffness 1e6 in the plane": (ps.Overdamped("x^2/2 + 5e5*y^2"), ps.Gaussian([1, 0], [1, 2e-6]), 1, 1e-4),
    "three dimensions": (ps.Overdamped("x^2/2 + y^2 + z^2/2 + x*z/2"), ps.Gaussian([1, 0, -1], 0.3), 1, 1e-4),
    "a correlation of 0.99": (ps.Overdamped(RIDGE), ps.Gaussian([2, 0], 0.3), 3, 1e-4),
    "the same for an ensemble": (ps.Overdamped(RIDGE, preconditioner="covariance"), ps.Gaussian([2, 0], 1), 3, 1e-4),
    "stiffness 1e3 in space": (
        ps.Overdamped("x^2/2 + 500*y^2 + z^2"),
        ps.Gaussian([1, 0, 1], [0.5, 2e-3, 0.3]),
        2,
        1e-4,
    ),
}
METASTABLE = {
    "metastable line to t = 1e10": (ps.Overdamped(TILTED, temperature=0.05), ps.Gaussian(1, 0.01)),
    "metastable plane to t = 1e10": (ps.Overdamped(f"{TILTED} + 2*y^2", temperature=0.05), ps.Gaussian([1, 0], 0.01)),
}


def best_time(call):
    """The least of several warm runs, and the result."""
    result, once = call(), timeit.timeit(call, number=1)
    return min([once, *timeit.repeat(call, number=1, repeat=min(int(0.5 / once), 30))]), result


for name, (model, start, time, tol) in GAUSSIAN.items():
    seconds, solution = best_time(partial(ps.solve, model, start, time, tol=tol))
    error = ps.distance(solution.at(time), ps.exact(model, start, time).at(time))
    print(
        f"{name:30}{seconds:8.4f} s   L1 error {error:.1e}   {'×'.join(map(str, solution.at(time).grid.shape))} cells"
    )

for name, (model, start) in METASTABLE.items():
    seconds, solution = best_time(partial(ps.solve, model, start, 1e10))
    print(f"{name:30}{seconds:8.4f} s   P(x > 0) = {solution.at(1e10).probability(x=(0, np.inf)):.6f}")

print("\nns per cell for one action of the operator, with a diagonal and with a full mobility")
for shape in [(2000,), (48, 48), (32, 32, 32)]:
    axes, values = [Axis(-5, 5, cells) for cells in shape], np.random.default_rng(0).random(shape)
    operators = [OverdampedOperator(ps.Potential("x^2"), 1, axes, np.eye(len(shape)) + mixed) for mixed in (0, 0.2)]
    costs = [1e9 * best_time(partial(operator.apply, values))[0] / values.size for operator in operators]
    print(f"{'×'.join(map(str, shape)):30}{costs[0]:8.1f}{costs[1]:8.1f}")

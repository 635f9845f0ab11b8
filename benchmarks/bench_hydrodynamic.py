"""The hydrodynamic solver, warm: whole solves, the time to a given error by order, and the cost of a stage."""

import time
import warnings

import numpy as np

import pdesolve as ps


def fluid(potential, closure="isokinetic", **langevin):
    return ps.Hydrodynamic(ps.Langevin(potential, **langevin), closure=closure)


COLD_ENSEMBLE = fluid("x^2/2", preconditioner="covariance"), ps.Gaussian(1, 0.5), 1
ISOTHERMAL_PLANE = fluid("(x^2 + y^2)/2", "isothermal"), ps.Gaussian([1, 0], 0.5), 2
DOUBLE_WELL = fluid("(x^2 - 1)^2"), ps.Gaussian(0.2, 0.25), 3
LONGEST = 1.0  # seconds of one solve, after which an order is not refined further


def timed(*problem, **settings):
    """The solution, and the best of up to five timings."""
    seconds = []
    while len(seconds) < 5 and sum(seconds) < 0.7:
        began = time.perf_counter()
        solution = ps.solve(*problem, **settings)
        seconds.append(time.perf_counter() - began)
    return solution, min(seconds)


def whole_solves():
    print("At the default tolerance")
    for name, problem, target in [
        ("cold ensemble, d = 1", COLD_ENSEMBLE, "  (target 0.05 s)"),
        ("isothermal, d = 2", ISOTHERMAL_PLANE, "  (target 1 s)"),
        ("double well past its shocks", DOUBLE_WELL, ""),
    ]:
        solution, seconds = timed(*problem)
        print(f"  {name:28} {seconds:7.3f} s  W1 estimate {solution.error_estimate[0]:.0e}{target}")


def time_to_error():
    print("Cold ensemble on the coarsest fixed grid that reaches an L1 error")
    exact = ps.exact(*COLD_ENSEMBLE).at(1)
    for order in (1, 3, 5):
        cells, seconds, error = 16, 0.0, np.inf
        for goal in (1e-2, 1e-3, 1e-4, 1e-6):
            while error > goal and seconds < LONGEST:
                cells = int(cells * 1.3)
                solution, seconds = timed(*COLD_ENSEMBLE, grid=ps.Grid((-3, 5, cells)), order=order)
                state = solution.at(1)
                error = np.abs(state.values - exact.pdf(state.grid.centres[0])).sum() * state.grid.cell_volume
            reached = f"{seconds:7.3f} s on {cells} cells" if error <= goal else f"not within {LONGEST:g} s"
            print(f"  order {order}, L1 {goal:.0e}: {reached}")


def cost_of_a_stage():
    print("Nanoseconds per cell and stage, with gas in every cell")
    for d, cells, duration in ((1, 4000, 0.2), (2, 128, 1.5), (3, 32, 2)):
        costs = []
        for closure in ("isokinetic", "isothermal"):
            model, start = fluid("0", closure, friction=0), ps.Gaussian([0] * d, 1, velocity=["0.2*x"] * d)
            solution, seconds = timed(model, start, duration, grid=ps.Grid((-4, 4, cells)))
            costs.append(f"{closure} {1e9 * seconds / solution.work:5.1f}")
        print(f"  d = {d}: {', '.join(costs)}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ps.AccuracyWarning)
    ps.solve(*COLD_ENSEMBLE), ps.solve(*ISOTHERMAL_PLANE)  # compile, or load the cache
    whole_solves()
    time_to_error()
    cost_of_a_stage()

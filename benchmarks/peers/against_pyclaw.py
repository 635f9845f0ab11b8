"""A smooth isothermal flow to an L1 error of 1e-6: pdesolve against PyClaw's WENO5. Usage: against_pyclaw.py [1] [2]

The flow is H2 in the plane, and its first axis on the line. It is a product over the axes, which is the case in which
PyClaw's reconstruction, one axis at a time, keeps its fifth order.
"""

import contextlib
import ctypes
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
from side_by_side import Problem, Run, best_time, compare, l1_error, use_one_thread

import pdesolve as ps

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # the import opens a log file where it runs
    from clawpack import pyclaw

FLOWS = {
    1: Problem(ps.Hydrodynamic(ps.Langevin("x^2/2"), closure="isothermal"), ps.Gaussian(1, 0.5), 2),
    2: Problem(ps.Hydrodynamic(ps.Langevin("(x^2 + y^2)/2"), closure="isothermal"), ps.Gaussian([1, 0], 0.5), 2),
}
AXES = {1: [(-5.8, 6.3, 164)], 2: [(-5.8, 6.3, 176), (-5.9, 5.9, 172)]}  # (low, high, cells)
SCHEMES = {1: ("RK", 2.0), 2: ("SSP104", 1.7)}  # the integrator and its Courant number


@cache
def riemann_solver(dim):
    """isothermal.f90 for this processor, in the shape of the f2py module that PyClaw expects."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("isothermal.f90"), f"{folder}/isothermal.so"
        flags = f"-O3 -march=native -fno-semantic-interposition -shared -fPIC -cpp -DEQUATIONS={dim + 1}"
        subprocess.run(["gfortran", *flags.split(), source, "-o", library], check=True)
        routines = ctypes.CDLL(library)
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    capsule = signature(("PyCapsule_New", ctypes.pythonapi))
    names = "rp1", "rpn2", "tfluct1", "tfluct2"
    return SimpleNamespace(**{n: SimpleNamespace(_cpointer=capsule(routines[f"{n}_"], None, None)) for n in names})


@numba.njit(fastmath=True)
def source(q, x, y, dt):
    """dt times the cell averages of −ρ∇U − ρu, to sixth order: ⟨xρ⟩ = x⟨ρ⟩ + h²⟨ρ⟩′/12 − h⁴⟨ρ⟩‴/720."""
    change, rho = np.zeros(q.shape[::-1]).T, q[0]
    for j in range(len(y)):
        for i in range(len(x)):
            force = x[i] * rho[i, j]
            if 2 <= i < len(x) - 2:
                force += (
                    (x[1] - x[0]) / 1440 * (82 * (rho[i + 1, j] - rho[i - 1, j]) - 11 * (rho[i + 2, j] - rho[i - 2, j]))
                )
            change[1, i, j] = -dt * (force + q[1, i, j])
            if len(y) > 1:
                force = y[j] * rho[i, j]
                if 2 <= j < len(y) - 2:
                    force += (
                        (y[1] - y[0])
                        / 1440
                        * (82 * (rho[i, j + 1] - rho[i, j - 1]) - 11 * (rho[i, j + 2] - rho[i, j - 2]))
                    )
                change[2, i, j] = -dt * (force + q[2, i, j])
    return change


def exact_averages(problem, time, centres):
    """PyClaw holds cell averages, so it starts from exact ones and is measured against them."""
    nodes, weights = np.polynomial.legendre.leggauss(3)
    values = problem.exact(time, [(x[:, None] + (x[1] - x[0]) / 2 * nodes).ravel() for x in centres])
    for x in centres:
        values = np.moveaxis(np.tensordot(values.reshape(len(x), 3, *values.shape[1:]), weights / 2, (1, 0)), 0, -1)
    return values


def run_pyclaw(axes, integrator, courant) -> Run:
    dim = len(axes)
    problem = FLOWS[dim]
    domain = pyclaw.Domain([pyclaw.Dimension(*axis, name=name) for axis, name in zip(axes, "xy", strict=False)])
    centres = [axis.centers for axis in domain.grid.dimensions]
    x, y = [*centres, np.zeros(1)][:2]
    source(np.zeros((dim + 1, len(x), len(y)), order="F"), x, y, 1.0)

    def forces(solver, state, dt):
        return source(state.q.reshape(-1, len(x), len(y), order="F"), x, y, dt).reshape(state.q.shape, order="F")

    solver = (pyclaw.SharpClawSolver1D, pyclaw.SharpClawSolver2D)[dim - 1]()
    solver.rp = solver.tfluct = riemann_solver(dim)
    solver.num_eqn, solver.num_waves, solver.tfluct_solver, solver.fwave = dim + 1, 2, True, False
    solver.dq_src, solver.all_bcs = forces, pyclaw.BC.extrap
    solver.time_integrator, solver.cfl_desired, solver.cfl_max = integrator, courant, 1.5 * courant
    if integrator == "RK":  # the classical method
        solver.a, solver.b, solver.c = (
            np.diag([0.5, 0.5, 1], -1),
            np.array([1, 2, 2, 1]) / 6,
            np.array([0, 0.5, 0.5, 1]),
        )
    solution = pyclaw.Solution(dim + 1, domain)
    solver.setup(solution)

    def prepare():
        solution.q[0], solution.q[1:], solution.t = exact_averages(problem, 0, centres), 0, 0.0
        solver.dt = solver.dt_old = courant * (x[1] - x[0])
        return ()

    seconds, _ = best_time(lambda: solver.evolve_to_time(solution, problem.time), prepare)
    error = l1_error(solution.q[0], exact_averages(problem, problem.time, centres), centres)
    return Run(f"PyClaw, WENO5, {integrator}", seconds, error)


if __name__ == "__main__":
    use_one_thread()
    for dim in map(int, sys.argv[1:] or FLOWS):
        compare(f"Isothermal flow, d = {dim}", FLOWS[dim], 1e-6, run_pyclaw(AXES[dim], *SCHEMES[dim]))

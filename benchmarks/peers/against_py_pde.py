"""K1 to an L1 error of 1e-3 and O1 to 1e-4: pdesolve against py-pde."""

import numpy as np
import pde
from side_by_side import K1, O1, Run, best_time, compare, l1_error, use_one_thread

# (low, high, cells) on each axis, and the number of steps
K1_DIFFERENCES = [(-3.81, 4.4, 224), (-5.38, 3.65, 128)], 2930
O1_DIFFERENCES = [(-3.5, 4.5, 310), (-5.9, 4.4, 304)], 6200
O1_SPECTRAL = [(-3.3, 4.3, 18), (-5.6, 4.1, 24)], 50


class FokkerPlanck(pde.PDEBase):
    """∂t f = ∂x(a f) + ∂y(b f) + diffusion(f) from py-pde's central differences, with f = 0 in the ghost cells."""

    def __init__(self, a, b, diffusion):
        super().__init__()
        self.drift, self.operators = (a, b), ("d_dx", "d_dy", diffusion)

    def evolution_rate(self, state, t=0):
        raise NotImplementedError("only the compiled rate is timed")

    def make_evolution_rate(self, state, backend):
        (a, b), (rows, columns) = self.drift, state.grid.shape
        d_dx, d_dy, diffuse = (state.grid.make_operator_no_bc(name, backend=backend) for name in self.operators)

        def rate(f, t):
            padded, terms = np.zeros((3, rows + 2, columns + 2)), np.empty((3, rows, columns))
            for i in range(rows):
                for j in range(columns):
                    padded[0, i + 1, j + 1] = a[i, j] * f[i, j]
                    padded[1, i + 1, j + 1] = b[i, j] * f[i, j]
                    padded[2, i + 1, j + 1] = f[i, j]
            d_dx(padded[0], terms[0])
            d_dy(padded[1], terms[1])
            diffuse(padded[2], terms[2])
            return terms[0] + terms[1] + terms[2]

        return rate


class Schroedinger(pde.PDEBase):
    """∂t ψ = Δψ + growth · ψ, with the Fourier Laplacian, which is py-pde's one operator above second order."""

    def __init__(self, growth):
        super().__init__()
        self.growth = growth

    def evolution_rate(self, state, t=0):
        raise NotImplementedError("only the compiled rate is timed")

    def make_evolution_rate(self, state, backend):
        growth, (rows, columns) = self.growth, state.grid.shape
        laplace = state.grid.make_operator_no_bc("laplace", backend=backend, spectral=True)

        def rate(psi, t):
            padded, laplacian = np.empty((rows + 2, columns + 2)), np.empty((rows, columns))
            padded[1:-1, 1:-1] = psi  # this operator reads no ghost cell
            laplace(padded, laplacian)
            return laplacian + growth * psi

        return rate


def make_grid(axes, periodic=False):
    grid = pde.CartesianGrid([axis[:2] for axis in axes], [axis[2] for axis in axes], periodic=periodic)
    return grid, *np.meshgrid(*grid.axes_coords, indexing="ij")


def run_py_pde(name, problem, solver, grid, steps, weight=1.0) -> Run:
    """March the density over `weight` with a stepper that is already compiled."""
    centres, dt = list(grid.axes_coords), problem.time / steps
    start = pde.ScalarField(grid, problem.exact(0, centres) / weight)
    stepper = solver.make_stepper(start, dt)
    stepper(start.copy(), 0.0, dt)

    def march(state):
        stepper(state, 0.0, float(problem.time))
        return state.data * weight

    seconds, values = best_time(march, lambda: (start.copy(),))
    return Run(f"py-pde, {name}", seconds, l1_error(values, problem.exact(problem.time, centres), centres))


def kinetic(axes, steps) -> Run:
    grid, x, v = make_grid(axes)
    solver = pde.EulerSolver(FokkerPlanck(-v, x + v, "d2_dy2"), backend="numba", adaptive=False)
    return run_py_pde("differences", K1, solver, grid, steps)


def overdamped(axes, steps) -> Run:
    grid, x, y = make_grid(axes)
    solver = pde.EulerSolver(FokkerPlanck(2 * x + 0.8 * y, 0.8 * x + y, "laplace"), backend="numba", adaptive=False)
    return run_py_pde("differences", O1, solver, grid, steps)


def overdamped_rewritten(axes, steps) -> Run:
    """With ρ = ψ exp(−U/2) the drift drops out, and ψ grows at the rate ΔU/2 − |∇U|²/4."""
    grid, x, y = make_grid(axes, periodic=True)
    growth = 3 / 2 - ((2 * x + 0.8 * y) ** 2 + (0.8 * x + y) ** 2) / 4
    solver = pde.RungeKuttaSolver(Schroedinger(growth), backend="numba", adaptive=False)
    return run_py_pde("rewritten, spectral", O1, solver, grid, steps, np.exp(-(x * x + 0.8 * x * y + y * y / 2) / 2))


if __name__ == "__main__":
    use_one_thread()
    compare("K1", K1, 1e-3, kinetic(*K1_DIFFERENCES))
    compare("O1", O1, 1e-4, overdamped(*O1_DIFFERENCES), overdamped_rewritten(*O1_SPECTRAL))

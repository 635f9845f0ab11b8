"""The GPU: each sweep against a copy, a whole solve against the Fourier baseline on CuPy, and a 32⁶ run's error.

With NUMBA_ENABLE_CUDASIM=1 it goes through the same steps on tiny grids, and its figures mean nothing.
"""

import json
import math
import sys
import timeit
import warnings
from functools import partial

import numpy as np
from kinetic_problems import PROBLEMS, TUNED, FourierSplitting, l1_error

import pdesolve as ps
from pdesolve.mesh.device import SimulatedDevice
from pdesolve.solver.back_ends import choose_home

warnings.simplefilter("ignore", ps.AccuracyWarning)
try:
    HOME = choose_home(PROBLEMS["K3"].model, "cuda", None)
except ps.BackEndError as error:
    print(f"Nothing to measure: {error}")
    sys.exit()
xp, IS_SIMULATED = HOME.xp, isinstance(HOME, SimulatedDevice)


def seconds(call, repeat=3):
    def finished():
        call()
        if not IS_SIMULATED:
            xp.cuda.runtime.deviceSynchronize()

    return min(timeit.repeat(finished, number=1, repeat=1 if IS_SIMULATED else repeat))


class DeviceFourier(FourierSplitting):
    """The baseline with its density on the device."""

    def __init__(self, gradient, axes, model):
        super().__init__(gradient, axes, model.friction, model.temperature, ensemble=True)
        self.mesh, self.gradient = [*map(HOME.put, self.mesh)], [*map(HOME.put, self.gradient)]

    def moments(self, f):
        for line in reversed(self.centres):
            f = xp.moveaxis(f @ HOME.put(np.vander(line, 3, increasing=True)), -1, 0)
        sums, unit = HOME.get(f).ravel(), 3 ** np.arange(2 * self.d)[::-1]
        mean = sums[unit] / sums[0]
        return mean, sums[np.add.outer(unit, unit)] / sums[0] - np.outer(mean, mean)

    def _relaxation(self, axis, dt):
        return HOME.put(super()._relaxation(axis, dt))

    def _translate(self, f, axes, shifts):
        spectrum = xp.fft.rfftn(f, axes=tuple(axes))
        for axis, shift in zip(axes, shifts, strict=True):
            k = 2 * np.pi * (xp.fft.rfftfreq if axis == axes[-1] else xp.fft.fftfreq)(f.shape[axis], self.widths[axis])
            spectrum *= xp.exp(-1j * k.reshape([-1] + [1] * (f.ndim - 1 - axis)) * shift)
        return xp.fft.irfftn(spectrum, [f.shape[axis] for axis in axes], axes=tuple(axes))


def sweeps(cells):
    """Every launch of a solve on a fixed grid, by kernel and axis."""
    from pdesolve.schemes.device_passes import DevicePasses

    along, times = DevicePasses._along, {}

    def timed(passes, kernel, where, *arguments):
        name = f"{'velocity' if where.cell_step == 1 else 'position'} axis {1 + (where.inner == 1)}"
        results = []
        spent = seconds(lambda: results.append(along(passes, kernel, where, *arguments)), repeat=1)
        times.setdefault((name, "relaxation" if len(arguments[1]) != 2 else "sweep"), []).append(spent)
        return results[0]

    source, target = xp.ones(cells**4), xp.ones(cells**4)
    copy = seconds(partial(xp.copyto, target, source))
    del source, target
    DevicePasses._along = timed
    ps.solve(
        *PROBLEMS["K3"][:2], 0.2, grid=ps.Grid((-7, 7, cells), (-7, 7, cells)), dt=0.2, keep="moments", device="cuda"
    )
    DevicePasses._along = along
    print(f"a copy of {cells}⁴ cells moves {16 * cells**4 / copy / 1e9:.0f} GB/s")
    for (name, kind), spent in times.items():
        print(f"  the {kind} along {name} reaches {copy / np.median(spent):.0%} of that")


def against_fourier(name, cells):
    """Both solvers on their tuned grids for an error of 1e-6, or with `cells` on each axis of the tuned boxes."""
    (model, start, time, gradient), tuned, found = PROBLEMS[name], json.loads(TUNED.read_text()), {}
    for solver in ("fourier", "pdesolve"):
        axes, steps, order, _ = tuned[f"{name} 1e-06 {solver}"].values()
        axes, steps = [(low, high, cells or n) for low, high, n in axes], 1 if IS_SIMULATED else steps
        grid, results = ps.Grid(axes[:2], axes[2:]), []
        if solver == "fourier":
            rival = DeviceFourier(gradient, axes, model)
            values = HOME.put(ps.solve(model, start, 0, grid=grid).at(0).values)
            call = partial(rival.solve, values, time, steps, order)
        else:
            call = partial(ps.solve, model, start, time, grid=grid, dt=time / steps, tol=1e-6, device="cuda")
        found[solver] = seconds(lambda call=call, results=results: results.append(call()), repeat=2)
        values = HOME.get(results[-1]) if solver == "fourier" else results[-1].at(time).values
        print(f"{name} on {grid.shape_text}: {solver} {found[solver]:.3f} s, error {l1_error(name, axes, values):.1e}")
    print(f"  ratio {found['fourier'] / found['pdesolve']:.2f}")


def six_dimensions(cells):
    model = ps.Langevin("x^2 + y^2/2 + z^2/3 + 0.4*x*y - 0.3*y*z", preconditioner="covariance")
    start, grid = ps.Gaussian([1, -0.5, 0.5], [0.5, 0.8, 1]), ps.Grid((-7, 7, cells), (-7, 7, cells))
    began, solution = timeit.default_timer(), ps.solve(model, start, 1, grid=grid, dt=0.25, device="cuda")
    spent, error = timeit.default_timer() - began, ps.distance(solution.at(1), ps.exact(model, start, 1).at(1))
    print(f"{cells}⁶ = {math.prod(grid.shape):.2g} cells: {spent:.1f} s, L1 error {error:.1e}")


print("the simulator" if IS_SIMULATED else xp.cuda.runtime.getDeviceProperties(0)["name"].decode())
sweeps(4 if IS_SIMULATED else 128)
for problem, cells in [("K3", 4)] if IS_SIMULATED else [("K3", None), ("K4", None), ("K3", 128)]:
    against_fourier(problem, cells)
if not IS_SIMULATED:
    six_dimensions(32)

"""The kinetic problem K1 to an L1 error of 1e-6: pdesolve against Dedalus."""

import logging

import dedalus.public as d3
import numpy as np
from side_by_side import K1, Run, best_time, compare, l1_error, use_one_thread

AXES = (-4.5, 5.6, 36), (-6.7, 4.73, 30)  # (low, high, modes) in x and v
SCHEME, STEPS = "SBDF4", 380
RAMP = 0.01 * 1.5 ** np.arange(12)  # first steps, as parts of a full one: a multistep scheme starts at first order


def run_dedalus(axes=AXES, scheme=SCHEME, steps=STEPS, ramp=RAMP) -> Run:
    """Fourier × Fourier without dealiasing. The diffusion is implicit, and the transport explicit."""
    coordinates = d3.CartesianCoordinates("x", "v")
    distributor = d3.Distributor(coordinates, dtype=np.float64)
    bases = [d3.RealFourier(coordinates[i], n, bounds=(low, high)) for i, (low, high, n) in enumerate(axes)]
    x, v = distributor.local_grids(*bases)
    centres = [x.ravel(), v.ravel()]
    f, speed, pull = (distributor.Field(bases=bases) for _ in range(3))
    speed["g"], pull["g"] = -v, x + v
    fx, fv = (d3.Differentiate(f, coordinates[i]) for i in range(2))
    problem = d3.IVP([f])
    problem.add_equation(
        (
            d3.TimeDerivative(f) - d3.Differentiate(fv, coordinates[1]) - f,
            d3.Grid(speed).evaluate() * fx + d3.Grid(pull).evaluate() * fv,
        )
    )
    lengths = np.concatenate([ramp, np.ones(steps)])
    lengths *= K1.time / lengths.sum()

    def prepare():
        f["g"] = K1.exact(0, centres)
        return (problem.build_solver(scheme, matrix_coupling=[True, True], enforce_real_cadence=None),)

    def march(solver):
        for dt in lengths:
            solver.step(dt)
        return f["g"]

    seconds, values = best_time(march, prepare)
    return Run(f"Dedalus, {scheme}", seconds, l1_error(values, K1.exact(K1.time, centres), centres))


if __name__ == "__main__":
    logging.disable(logging.INFO)
    use_one_thread()
    compare("K1", K1, 1e-6, run_dedalus())

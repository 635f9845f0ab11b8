"""Warm times of `spectrum`, `asymptotic_variance` and `backward` at the default tolerance, with their true errors.

The answers at low friction and for Müller–Brown are themselves good to about 1e-5.

Usage: bench_spectrum.py [a word in the names of the rows to run]
"""

import sys
import time

import pdesolve as ps

WELLS, QUADRATIC = "(x^2 - 1)^2", "x^2 + 0.8*x*y + y^2/2"
MULLER_BROWN = (
    "-200*exp(-(x - 1)^2 - 10*y^2) - 100*exp(-x^2 - 10*(y - 0.5)^2)"
    " - 170*exp(-6.5*(x + 0.5)^2 + 11*(x + 0.5)*(y - 1.5) - 6.5*(y - 1.5)^2)"
    " + 15*exp(0.7*(x + 1)^2 + 0.6*(x + 1)*(y - 1) + 0.7*(y - 1)^2)"
)
TARGET = 0.5  # seconds, for a kinetic gap on a line


def gap(dynamics, potential, k=6, **parameters):
    return lambda: ps.spectrum(dynamics(potential, **parameters), k).gap


def mean_of_x(dynamics, when):
    return lambda: ps.backward(dynamics(WELLS, preconditioner="covariance"), "x", ps.Gaussian(-1, 0.09), when).mean[0]


ROWS = {  # name: (call, right answer). Each call makes its own model, so nothing is kept from the last.
    "kinetic gap, double well, friction 1": (gap(ps.Langevin, WELLS), 0.3006311),
    "kinetic gap, double well, friction 2": (gap(ps.Langevin, WELLS, friction=2), 0.2730158),
    "kinetic gap, double well, friction 5": (gap(ps.Langevin, WELLS, friction=5), 0.1406926),
    "kinetic gap, double well, friction 0.2": (gap(ps.Langevin, WELLS, friction=0.2), 0.125942),
    "kinetic gap, double well, friction 0.1": (gap(ps.Langevin, WELLS, friction=0.1), 0.073156),
    "kinetic gap, the same with k = 2": (gap(ps.Langevin, WELLS, 2, friction=0.1), 0.073156),
    "kinetic gap, harmonic, friction 0.05": (gap(ps.Langevin, "x^2/2", friction=0.05), 0.025),
    "d = 2 kinetic, quadratic": (gap(ps.Langevin, QUADRATIC), 0.5),
    "d = 2 kinetic, double well, k = 2": (gap(ps.Langevin, WELLS + " + y^2/2", 2), 0.3006311),
    "overdamped gap, metastable": (gap(ps.Overdamped, WELLS + " + 0.05*x", temperature=0.05), 5.51833e-9),
    "d = 2 overdamped, Müller–Brown": (gap(ps.Overdamped, MULLER_BROWN, temperature=20), 4.51545),
    "d = 3 overdamped, quadratic": (gap(ps.Overdamped, QUADRATIC + " + z^2"), 1.5 - 0.89**0.5),
    "variance of x^2, harmonic": (lambda: ps.asymptotic_variance(ps.Langevin("x^2/2"), "x^2"), 4),
    "backward, kinetic ensemble": (mean_of_x(ps.Langevin, 5), -0.54072705),
    "backward, overdamped ensemble": (mean_of_x(ps.Overdamped, 2), -0.76155464),
}

if __name__ == "__main__":
    print(f"{'':40}{'seconds':>9}{'relative error':>16}")
    for name, (call, expected) in ROWS.items():
        if "".join(sys.argv[1:]) in name:
            seconds = []
            for _ in range(2):
                begin = time.perf_counter()
                error = abs(call() / expected - 1)
                seconds.append(time.perf_counter() - begin)
            verdict = f"  target {TARGET} s: {'met' if min(seconds) < TARGET else 'missed'}"
            print(f"{name:40}{min(seconds):9.3f}{error:16.1e}{verdict * name.startswith('kinetic gap')}", flush=True)

"""Warm times of `spectrum`, `asymptotic_variance` and `backward` at the default tolerance, with their true errors.

Usage: bench_spectrum.py [a word in the names of the rows to run]
"""

import sys
import time

import pdesolve as ps

WELLS, QUADRATIC = "(x^2 - 1)^2", "x^2 + 0.8*x*y + y^2/2"
TARGET = 0.5  # seconds, for a kinetic gap on a line


def gap(dynamics, potential, k=6, **parameters):
    return lambda: ps.spectrum(dynamics(potential, **parameters), k).gap


def mean_of_x(dynamics, when):
    return lambda: ps.backward(dynamics(WELLS, preconditioner="covariance"), "x", ps.Gaussian(-1, 0.09), when).mean[0]


ROWS = {  # name: (call, right answer). Each call makes its own model, so nothing is kept from the last.
    "kinetic gap, double well, friction 1": (gap(ps.Langevin, WELLS), 0.3006311),
    "kinetic gap, double well, friction 2": (gap(ps.Langevin, WELLS, friction=2), 0.2730158),
    "kinetic gap, double well, friction 5": (gap(ps.Langevin, WELLS, friction=5), 0.1406926),
    "kinetic gap, harmonic, friction 0.05": (gap(ps.Langevin, "x^2/2", friction=0.05), 0.025),
    "d = 2 kinetic, quadratic": (gap(ps.Langevin, QUADRATIC), 0.5),
    "d = 2 kinetic, double well, k = 2": (gap(ps.Langevin, WELLS + " + y^2/2", 2), 0.3006311),
    "overdamped gap, metastable": (gap(ps.Overdamped, WELLS + " + 0.05*x", temperature=0.05), 5.51833e-9),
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

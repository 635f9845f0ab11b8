"""Nanoseconds per particle and step against in-place NumPy, and the cost of a verdict against its simulation."""

import time

import numba
import numpy as np

import pdesolve as ps

START = ps.Gaussian(-1, 0.09)
DT, STEPS = 0.02, 250


def seconds(work):
    """The best of three, after a first call that may compile."""
    work()
    best = np.inf
    for _ in range(3):
        began = time.perf_counter()
        work()
        best = min(best, time.perf_counter() - began)
    return best


def numpy_baoab(n, steps):
    """The double-well ensemble as an expert would write it, with no temporary arrays."""
    rng = np.random.Generator(np.random.SFC64(0))
    x, v, work, decay = rng.normal(-1, 0.3, n), rng.standard_normal(n), np.empty(n), np.exp(-DT)
    for _ in range(steps):
        L = np.sqrt(x @ x / n - x.mean() ** 2)
        np.multiply(x, x, out=work)
        work -= 1
        work *= x
        work *= 4 * L * DT
        v -= work
        x += np.multiply(v, L * DT / 2, out=work)
        v *= decay
        v += np.multiply(rng.standard_normal(out=work), np.sqrt(1 - decay**2), out=work)
        x += np.multiply(v, L * DT / 2, out=work)


def nanoseconds(potential, start, n, replicas=1, preconditioner="covariance", dynamics=ps.Langevin):
    model = dynamics(potential, preconditioner=preconditioner)
    taken = seconds(lambda: ps.simulate(model, start, DT * STEPS, n, dt=DT, replicas=replicas, seed=0))
    return 1e9 * taken / (n * replicas * STEPS)


def main():
    well, threads = "(x^2 - 1)^2", numba.get_num_threads()
    numba.set_num_threads(1)
    rows = {
        "in-place NumPy, double well, n = 1e6": 1e9 * seconds(lambda: numpy_baoab(10**6, 50)) / 5e7,
        "double well, n = 1e6": nanoseconds(well, START, 10**6),
        "  independent particles": nanoseconds(well, START, 10**6, preconditioner=None),
        "  n = 1e4": nanoseconds(well, START, 10**4),
        "  1,000 replicas of 16": nanoseconds(well, START, 16, 1000),
        "  as a NumPy function, n = 1e5": nanoseconds(lambda x: (x * x - 1) ** 2, START, 10**5),
        "rippled well, x²/2 + cos(2x), n = 1e5": nanoseconds("x^2/2 + cos(2*x)", START, 10**5),
        "banana, d = 2, n = 1e5": nanoseconds("x^2/2 + 2*(y - x^2/4)^2", ps.Gaussian([1, 1], 0.25), 10**5),
        "overdamped double well, n = 1e6": nanoseconds(well, START, 10**6, dynamics=ps.Overdamped),
        "  overdamped, 1,000 replicas of 16": nanoseconds(well, START, 16, 1000, dynamics=ps.Overdamped),
    }
    numba.set_num_threads(threads)
    if threads > 1:
        rows[f"double well, n = 1e6, {threads} threads"] = nanoseconds(well, START, 10**6)
    print("ns per particle and step, on one thread unless stated")
    for name, value in rows.items():
        print(f"{name:42}{value:8.1f}")

    print(f"\n{'seconds, double well to t = 5':42}{'simulate':>10}{'compare':>10}")
    model = ps.Langevin(well, preconditioner="covariance")
    for n, outputs in [(10**4, 2), (10**5, 2), (10**6, 2), (10**5, 20)]:
        times = np.linspace(0, 5, outputs + 1)[1:]
        solution, particles = ps.solve(model, START, times), ps.simulate(model, START, times, n, seed=0)
        simulating = seconds(lambda n=n, times=times: ps.simulate(model, START, times, n, seed=0))
        comparing = seconds(lambda solution=solution, particles=particles: ps.compare(solution, particles))
        print(f"{f'n = {n:,}, {outputs} outputs':42}{simulating:10.3f}{comparing:10.3f}")


if __name__ == "__main__":
    main()

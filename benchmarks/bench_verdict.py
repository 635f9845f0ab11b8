"""How often `compare` rejects a right model at level 0.01, and whether it rejects wrong ones.

Usage: bench_verdict.py [runs per case, 40 by default] [a word in the names of the cases to run]
"""

import sys

import numpy as np
from scipy.signal import lfilter

import pdesolve as ps

WELL = "(x^2 - 1)^2"
K2 = ps.Gaussian(-1, 0.09)


def ensemble(potential, **parameters):
    return ps.Langevin(potential, preconditioner="covariance", **parameters)


def simulated(model, start, times, n, replicas=None, as_array=False):
    def prepare():
        solution = ps.solve(model, start, times)

        def verdict(seed):
            particles = ps.simulate(model, start, times, n, seed=seed, replicas=replicas)
            return ps.compare(solution, particles.at(times).position if as_array else particles, seed=seed)

        return verdict

    return prepare


def kalman(potential):
    return ps.Overdamped(potential, preconditioner="covariance")


def chains(count, draws, memory, interleaved=False):
    """Autoregressive chains whose stationary law is N(0, 1)."""

    def prepare():
        target = ps.equilibrium(ps.Langevin("x^2/2"))

        def verdict(seed):
            noise = np.random.default_rng(seed).standard_normal((count, draws, 1))
            noise[:, 1:] *= np.sqrt(1 - memory**2)
            path = lfilter([1], [1, -memory], noise, axis=1)
            return ps.compare(target, path.T.ravel()) if interleaved else ps.compare(target, path, layout="chain,draw")

        return verdict

    return prepare


COLD = ps.Hydrodynamic(ensemble("x^2/2"))
RIGHT = {
    "double well, n = 2,000, two times": simulated(ensemble(WELL), K2, [1, 5], 2000),
    "narrow start, n = 2,000": simulated(ensemble("x^2/2"), ps.Gaussian(1, 1e-3), 4, 2000),
    "far start, n = 2,000": simulated(ensemble("x^2/2"), ps.Gaussian(10, 0.25), 3, 2000),
    "barrier top, n = 2,000": simulated(ensemble(WELL), ps.Gaussian(0, 0.01), 5, 2000),
    "barrier top, n = 30,000": simulated(ensemble(WELL), ps.Gaussian(0, 0.01), 5, 30_000),
    "barrier top, variance 1e-4, n = 1,000": simulated(ensemble(WELL), ps.Gaussian(0, 1e-4), 7, 1000),
    "small ensemble, n = 100": simulated(ensemble(WELL), K2, 3, 100),
    "8 replicas of 500": simulated(ensemble(WELL), K2, 3, 500, 8),
    "40 replicas of 500": simulated(ensemble(WELL), K2, 3, 500, 40),
    "array of positions, n = 2,000": simulated(ensemble(WELL), K2, 3, 2000, as_array=True),
    "independent, n = 50": simulated(ps.Langevin(WELL), K2, 2, 50),
    "independent, n = 5,000, five times": simulated(ps.Langevin(WELL), K2, [0.5, 1, 1.5, 2, 3], 5000),
    "independent, heavy tail, n = 2,000": simulated(ps.Langevin("3*log(1 + x^2)"), ps.Gaussian(0, 0.5), 4, 2000),
    "banana, n = 2,000": simulated(ensemble("x^2/2 + 2*(y - x^2/4)^2"), ps.Gaussian([1, 1], 0.25), 1, 2000),
    "4 chains of 5,000, correlation 0.9": chains(4, 5000, 0.9),
    "1 chain of 5,000, flat, correlation 0.98": chains(1, 5000, 0.98, interleaved=True),
    "32 chains of 300, flat, correlation 0.95": chains(32, 300, 0.95, interleaved=True),
    "overdamped double well, n = 2,000": simulated(kalman(WELL), K2, [1, 2], 2000),
    "overdamped far start, n = 2,000": simulated(kalman("x^2/2"), ps.Gaussian(10, 0.25), 1, 2000),
    "overdamped barrier top, n = 2,000": simulated(kalman(WELL), ps.Gaussian(0, 0.01), 1.5, 2000),
    "cold fluid, n = 2,000, two times": simulated(COLD, ps.Gaussian(1, 0.5), [0.5, 1], 2000),
    "cold fluid, n = 50,000": simulated(COLD, ps.Gaussian(1, 0.5), 1, 50_000),
    "cold fluid, independent, n = 2,000": simulated(ps.Hydrodynamic(ps.Langevin("x^2/2")), ps.Uniform(-1, 2), 1, 2000),
}


def main(runs, word):
    print(f"{'right model':44}{'rejected':>10}{'p < 0.1':>10}   of {runs} runs")
    for name, prepare in RIGHT.items():
        if word in name:
            verdict = prepare()
            p = np.array([verdict(seed).p_value for seed in range(runs)])
            print(f"{name:44}{np.mean(p < 0.01):10.2%}{np.mean(p < 0.1):10.1%}", flush=True)
    if word not in "wrong":
        return
    solution = ps.solve(ensemble(WELL), K2, [1, 5])
    print(f"\n{'wrong model, n = 100,000':44}{'rejected':>10}{'largest p':>10}   of 20 runs")
    for name, value in [("friction", 0.8), ("friction", 1.2), ("temperature", 0.95), ("temperature", 1.05)]:
        model = ensemble(WELL, **{name: value})
        start = ps.Gaussian(K2.mean, K2.cov, velocity_cov=1)
        runs_of_model = (ps.simulate(model, start, [1, 5], 100_000, seed=seed) for seed in range(20))
        p = np.array([ps.compare(solution, particles).p_value for particles in runs_of_model])
        print(f"{f'{name} {value}':44}{np.mean(p < 0.01):10.0%}{p.max():10.0e}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 40, sys.argv[2] if len(sys.argv) > 2 else "")

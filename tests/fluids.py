"""References for the hydrodynamic system, by methods that know nothing of grids."""

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtr, ndtri

import pdesolve as ps

WELL = "(x^2 - 1)^2"
QUANTILES = ndtri((np.arange(10_000) + 0.5) / 10_000)


def fluid(potential, closure="isokinetic", drag=None, **langevin):
    return ps.Hydrodynamic(ps.Langevin(potential, **langevin), closure=closure, drag=drag)


def well_slope(x):
    return 4 * x * (x**2 - 1)


def error_from_gaussian(snapshot, exact, start):
    """The W1 error of the worst marginal, over the larger of the start's and the solution's deviations."""
    errors = []
    for i, axis in enumerate(snapshot.axes):
        low, high = snapshot.grid.bounds[i]
        mean, deviation = exact.mean[i], np.sqrt(exact.cov[i, i])
        edges = np.linspace(min(low, mean - 8 * deviation), max(high, mean + 8 * deviation), 8001)
        gap = np.cumsum(snapshot.marginal(axis).bin_masses([edges])) - ndtr((edges[1:] - mean) / deviation)
        errors.append(np.abs(gap).sum() * (edges[1] - edges[0]) / max(deviation, np.sqrt(start.cov[i, i])))
    return max(errors)


def sticky_particles(gradient, x, u, time, *, drag=1.0, ensemble=False, steps=1000):
    """The sorted positions of equal masses that start at the sorted `x`, and merge when they meet."""
    mass, dt = np.ones(len(x)), time / steps

    def length(x):
        return np.sqrt(np.cov(x, aweights=mass, ddof=0)) if ensemble else 1.0

    def kick(x, u):
        impulse = -np.expm1(-drag * dt / 2) / drag if drag else dt / 2
        return u * np.exp(-drag * dt / 2) - impulse * length(x) * gradient(x)

    for _ in range(steps):
        u = kick(x, u)
        merged = isotonic_regression(x + dt * length(x + dt / 2 * length(x) * u) * u, weights=mass)
        first = merged.blocks[:-1]
        x, u, mass = merged.x[first], np.add.reduceat(mass * u, first) / merged.weights, merged.weights
        u = kick(x, u)
    return np.repeat(x, mass.astype(int))


def distance_to_points(snapshot, points):
    """W1 between a snapshot with one axis and equal masses at the sorted `points`."""
    low, high = snapshot.grid.bounds[0]
    edges = np.linspace(min(low, points[0]), max(high, points[-1]), 40_001)
    below = np.cumsum(snapshot.bin_masses([edges]))
    return np.abs(below - np.searchsorted(points, edges[1:]) / len(points)).sum() * (edges[1] - edges[0])

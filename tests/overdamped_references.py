"""Answers for the overdamped equation that owe nothing to its solver."""

import numpy as np
from references import centres, log_uniform
from scipy.integrate import quad, solve_ivp
from scipy.linalg import expm

import pdesolve as ps


def gaussian_problem(seed, dim):
    """A model, a start, outputs and a tolerance, at a random length scale and with each kind of preconditioner."""
    rng = np.random.default_rng([seed, dim])
    theta, length = log_uniform(rng, 0.05, 10), log_uniform(rng, 1e-3, 1e3)

    def positive_matrix(low, high):
        turn = np.linalg.qr(rng.normal(size=(dim, dim)))[0]
        return turn * log_uniform(rng, low, high, dim) @ turn.T

    root = length * positive_matrix(0.6, 1.6)
    H = theta * np.linalg.inv(root @ root)
    potential = " + ".join(f"({H[i, j] / 2})*x{i + 1}*x{j + 1}" for i in range(dim) for j in range(dim))
    width, distance = positive_matrix(1 / 3, 3), 1.5 * rng.normal(size=dim)
    if dim == 1:
        width, distance = [(0.01, 1), (10, 1), (1, 50), (width, distance), (0.01, -50)][seed % 5]
    matrix = length * (np.eye(dim) + rng.uniform(-0.5, 0.5, (dim, dim)))
    L = [None, "covariance", matrix, lambda mean, cov: np.linalg.cholesky(cov)][seed % 4]
    factor = root @ np.atleast_2d(width)
    start = ps.Gaussian(root @ np.atleast_1d(distance), factor @ factor.T)
    times = np.sort(log_uniform(rng, 0.02, 5, 2)) / theta * (length**2 if L is None else 1)
    tol = 10.0 ** -(3 + seed // 2 % (5 if dim == 1 else 3))
    return ps.Overdamped(potential, temperature=theta, preconditioner=L), start, times, tol


class Collocation:
    """The equation on a periodic line, by Fourier collocation and the matrix exponential."""

    def __init__(self, slope, temperature, low, high, cells):
        self.x = centres(low, high, cells)
        self.h = self.x[1] - self.x[0]
        k = 2 * np.pi * np.fft.rfftfreq(cells, self.h)[:, None]
        first, second = (np.fft.irfft(s * np.fft.rfft(np.eye(cells), axis=0), cells, axis=0) for s in (1j * k, -k * k))
        self.matrix = first * slope(self.x) + temperature * second

    def gaussian(self, mean, variance):
        return np.exp(-((self.x - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)

    def solve(self, density, time, ensemble=False):
        """On a line an ensemble is the plain dynamics on a clock that runs at the rate Var x."""
        if ensemble:
            rates, modes = np.linalg.eig(self.matrix)
            shares = np.vander(self.x, 3, increasing=True).T @ modes * np.linalg.solve(modes, density) * self.h

            def variance(_, clock):
                _, mean, square = (shares @ np.exp(rates * clock)).real
                return square - mean**2

            time = solve_ivp(variance, (0, time), [0.0], "DOP853", rtol=1e-10, atol=1e-12).y[0, -1]
        return expm(time * self.matrix) @ density

    def error_of(self, snapshot, density):
        return np.abs(snapshot.pdf(self.x) - density).sum() * self.h


def two_wells(potential, temperature, top):
    """For a high barrier at `top`: the equilibrium's mass above it, and the rate of exchange, by quadrature."""

    def integral(sign, low, high):
        return quad(lambda x: np.exp(sign * potential(x) / temperature), low, high, epsabs=0, limit=200)[0]

    below, above = integral(-1, -2, top), integral(-1, top, 2)
    return above / (below + above), temperature * (1 / below + 1 / above) / integral(1, -0.8, 0.8)


def line_error(snapshot, density, low, high):
    """The L1 distance from a function, between the cells too."""
    x = centres(low, high, 40_000)
    return np.abs(snapshot.pdf(x) - density(x)).mean() * (high - low)

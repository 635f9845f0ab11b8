"""Answers that owe nothing to the package's solver: seeded Gaussian problems, and a Fourier method in the plane."""

import numpy as np

import pdesolve as ps


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def gaussian_problem_on_a_line(seed):
    """A model, a start, outputs and a tolerance: narrow, wide and far starts in turn, half of them ensembles."""
    rng = np.random.default_rng(seed)
    friction, theta, length = log_uniform(rng, 0.05, 30), log_uniform(rng, 0.05, 10), log_uniform(rng, 1e-3, 1e3)
    deviation = length * np.sqrt(theta)
    width, distance = [(0.01, 1), (10, 1), (1, 50), (log_uniform(rng, 0.3, 3), 2)][seed % 4]
    ensemble = seed // 4 % 2 == 1
    model = ps.Langevin(
        f"(x/{length})^2/2", friction=friction, temperature=theta, preconditioner="covariance" if ensemble else length
    )
    start = ps.Gaussian(distance * deviation, (width * deviation) ** 2, velocity=rng.normal() * np.sqrt(theta))
    end = rng.uniform(0.5, 4) / (np.sqrt(theta) * max(width, 1) if ensemble else 1)
    return model, start, [end / 5, end], 10.0 ** -(3 + seed % 5)


def gaussian_problem_in_the_plane(seed):
    """The same in d = 2, with no preconditioner, the ensemble's and a non-symmetric one in turn."""
    rng = np.random.default_rng(seed)

    def positive_matrix(low, high):
        turn = np.linalg.qr(rng.normal(size=(2, 2)))[0]
        return turn * log_uniform(rng, low, high, 2) @ turn.T

    H = positive_matrix(0.5, 2)
    L = [None, "covariance", np.eye(2) + rng.uniform(-0.5, 0.5, (2, 2))][seed % 3]
    potential = f"({H[0, 0]}*x^2 + 2*({H[0, 1]})*x*y + {H[1, 1]}*y^2)/2"
    root, end = np.linalg.cholesky(np.linalg.inv(H)), rng.uniform(0.5, 2)
    start = ps.Gaussian(rng.normal(size=2), root @ positive_matrix(1 / 9, 9) @ root.T, velocity=rng.normal(size=2) / 2)
    model = ps.Langevin(potential, friction=log_uniform(rng, 0.3, 4), preconditioner=L)
    return model, start, [end / 3, end], 10.0 ** -(3 + seed // 3 % 3)


def centres(low, high, cells):
    return low + (high - low) * (np.arange(cells) + 0.5) / cells


class Fourier:
    """The kinetic equation for d = 1 on a periodic box, by shifts of Fourier series and Richardson's extrapolation."""

    def __init__(self, slope, position, velocity, friction=1.0, temperature=1.0, ensemble=False):
        self.x, self.v = centres(*position), centres(*velocity)
        self.area = (self.x[1] - self.x[0]) * (self.v[1] - self.v[0])
        self.kx, self.kv = (2 * np.pi * np.fft.rfftfreq(len(z), z[1] - z[0]) for z in (self.x, self.v))
        self.slope, self.friction, self.temperature, self.ensemble = slope(self.x), friction, temperature, ensemble

    def gaussian(self, mean, variance, velocity_variance):
        f = np.exp(-((self.x[:, None] - mean) ** 2) / (2 * variance) - self.v**2 / (2 * velocity_variance))
        return f / (f.sum() * self.area)

    def solve(self, f, time, steps):
        return (
            64 * self.strang(f, time, 4 * steps) - 20 * self.strang(f, time, 2 * steps) + self.strang(f, time, steps)
        ) / 45

    def strang(self, f, time, steps):
        dt = time / steps
        decay = np.exp(-self.friction * dt)
        impulse = (1 - decay) / self.friction if self.friction else dt
        waves = np.exp(-1j * np.outer(decay * self.v - self.v[0], self.kv))
        waves *= np.exp(-self.temperature * (1 - decay**2) * self.kv**2 / 2)
        for step in range(steps):
            f, L = self.fly(f, dt if step else dt / 2)
            f = np.fft.irfft(f @ waves * np.exp(1j * impulse * L * np.outer(self.slope, self.kv)), len(self.v))
        return self.fly(f, dt / 2)[0]

    def fly(self, f, dt):
        reach, L = dt, 1.0
        if self.ensemble:  # m' = √(a + 2bm + cm²) has a closed form
            x, v = np.meshgrid(self.x, self.v, indexing="ij")
            x, v = x - (f * x).sum() / f.sum(), v - (f * v).sum() / f.sum()
            a, b, c = ((f * term).sum() / f.sum() for term in (x * x, x * v, v * v))
            phase = np.sqrt(c) * dt
            reach = np.sqrt(a / c) * np.sinh(phase) + b / c * (np.cosh(phase) - 1)
            L = np.sqrt(a + 2 * b * reach + c * reach**2)
        shifted = np.fft.rfft(f, axis=0) * np.exp(-1j * reach * np.outer(self.kx, self.v))
        return np.fft.irfft(shifted, len(self.x), axis=0), L

    def error_of(self, snapshot, f):
        points = np.stack(np.meshgrid(self.x, self.v, indexing="ij"), axis=-1)
        return np.abs(snapshot.pdf(points) - f).sum() * self.area


def gaussian_error(snapshot, mean, cov):
    """The L1 distance from N(mean, cov), on the snapshot's cells, with the mass that they miss."""
    offsets = np.stack(np.meshgrid(*snapshot.grid.centres, indexing="ij"), axis=-1) - mean
    white = offsets @ np.linalg.cholesky(np.linalg.inv(cov))
    exact = np.exp(-(white**2).sum(axis=-1) / 2) / np.sqrt(np.linalg.det(2 * np.pi * cov))
    volume = snapshot.grid.cell_volume
    return np.abs(snapshot.values - exact).sum() * volume + abs(1 - exact.sum() * volume)


def worst_error(solution):
    exact = ps.exact(solution.model, solution.start, solution.times)
    return max(gaussian_error(solution.at(t), m, c) for t, m, c in zip(exact.times, exact.mean, exact.cov, strict=True))

"""How far particles are from known moments."""

import numpy as np


def worst_score(particles, mean, cov):
    """The largest error of a mean or a covariance, in standard errors of independent Gaussian samples."""
    n, variance = particles.n * (particles.replicas or 1), np.einsum("tii->ti", cov)
    scatter = np.sqrt(variance[:, :, None] * variance[:, None] + cov**2)
    return np.sqrt(n) * max(
        np.abs((particles.mean - mean) / variance**0.5).max(), np.abs((particles.cov - cov) / scatter).max()
    )

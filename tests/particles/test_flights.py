import numpy as np
import pytest

from pdesolve.models.preconditioners import Preconditioner
from pdesolve.particles.flights import covariance_maps


@pytest.mark.parametrize("d", [1, 2, 3, 4, 6])
def test_many_ensembles_get_the_matrices_that_each_would_alone(d):
    rng, count = np.random.default_rng(d), 300
    factors = rng.normal(size=(count, 2 * d, 3 * d)) * 10 ** rng.uniform(-1, 0, (count, 2 * d, 1))
    factors[0] = np.eye(2 * d, 3 * d)  # equal eigenvalues
    means, covs, maps = rng.normal(size=(count, 2 * d)), factors @ factors.mT, np.empty((count, 3 * d + 1, d))
    covariance_maps(means, covs, 0.1, 0.3, maps)
    for found, mean, cov in zip(maps, means, covs, strict=True):
        M, L = Preconditioner("covariance").drift(mean, cov, 0.1)
        s, basis = np.linalg.eigh(L)
        K = basis * 0.3 * ((1 / np.add.outer(s, s)).sum(axis=1) + 0.5 / s) @ basis.T
        np.testing.assert_allclose(found, np.vstack([M, L, K, mean[:d] + M @ mean[d:]]), atol=1e-10)

import numpy as np
import pytest

import pdesolve as ps
from pdesolve.particles.blocks import group_moments
from pdesolve.particles.kinetic import KineticParticles


@pytest.mark.parametrize("n", [3, 100, 2500])
def test_moments_keep_their_digits_far_from_the_origin(n):
    offsets = np.random.default_rng(n).integers(-(2**20), 2**20, (4, 5, n)) / 2**20
    state, covs = offsets + 2.0**20, [np.cov(offsets[:, r], ddof=0) for r in range(5)]
    particles = KineticParticles(ps.Langevin("0", preconditioner="covariance"), state, np.uint64(0))
    for mean, cov in (group_moments(state), (particles.mean, particles.cov)):
        np.testing.assert_allclose(mean - 2.0**20, offsets.mean(axis=2).T, atol=1e-9)
        np.testing.assert_allclose(cov, covs, atol=1e-10)

import numpy as np
import pytest
from scipy.interpolate import BSpline

from pdesolve.mesh import splines


@pytest.mark.parametrize("axes", range(1, 7))
def test_a_spline_is_the_product_of_scipys_mirrored_at_the_faces(axes):
    rng, taps = np.random.default_rng(axes), splines.TAPS[axes]
    factors = [rng.normal(size=n) for n in (9, 4, 6, 5, 4, 7)[:axes]]
    at = rng.random((1500, axes)) * [len(factor) for factor in factors] - 0.5
    lines = [
        BSpline(np.arange(len(factor) + 3 * taps) - 1.5 * taps, np.pad(factor, taps, "symmetric"), taps - 1)(x)
        for factor, x in zip(factors, at.T, strict=True)
    ]
    spline = np.prod(np.meshgrid(*factors, indexing="ij"), axis=0)
    np.testing.assert_allclose(splines.evaluate(spline, at), np.prod(lines, axis=0), atol=1e-12)


@pytest.mark.parametrize("shape", [(40,), (17, 12), (9, 8, 7, 6)])
def test_screening_changes_no_draw(shape, monkeypatch):
    rng = np.random.default_rng(0)
    spline = rng.random(shape) - 3.0 * (rng.permutation(np.prod(shape)).reshape(shape) % 20 == 0)
    screened = splines.draw(spline, 5000, np.random.default_rng(1))
    monkeypatch.setattr(splines, "SCREENING", np.inf)
    np.testing.assert_array_equal(screened, splines.draw(spline, 5000, np.random.default_rng(1)))

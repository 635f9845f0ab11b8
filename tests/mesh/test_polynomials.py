import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pdesolve.mesh.grid import Axis, Grid
from pdesolve.mesh.lagrange import Interpolant, smoothing
from pdesolve.mesh.polynomials import Polynomials, find_breaks, gauss_rule


def test_the_gaussian_weight_gives_hermite_polynomials_and_their_derivatives():
    nodes, widths = gauss_rule(-14, 14, 200, [0.3])
    weights = widths * np.exp(-(nodes**2) / 2) / np.sqrt(2 * np.pi)
    found = Polynomials.orthonormal(nodes, weights, 12)
    np.testing.assert_allclose(found, Polynomials.hermite(12), atol=1e-12)
    np.testing.assert_allclose(found.derivative(nodes, weights), np.diag(np.sqrt(np.arange(1, 13)), 1), atol=1e-12)


@given(st.floats(-0.9, -0.1), st.floats(0.1, 0.9))
def test_kinks_and_jumps_are_found_and_nothing_else(kink, jump):
    found = find_breaks(lambda x: np.cos(5 * x) + np.abs(x - kink) + (x > jump), -1, 1)
    np.testing.assert_allclose(sorted(found), [kink, jump], atol=1e-8)


@given(st.floats(-1, 1))
def test_smoothing_keeps_a_jump_in_its_place(jump):
    axis = Axis(-6, 6, 120)
    nodes, matrix = smoothing(axis, [jump], 1)
    tail = (matrix @ (nodes > jump)) @ (axis.centres * np.exp(-(axis.centres**2))) * axis.width
    assert tail == pytest.approx(np.exp(-(jump**2)) / 2, abs=1e-9)


def test_interpolation_is_exact_for_polynomials_that_do_not_decay():
    grid, points = Grid([(-3, 3, 30), (-5, 4, 45)]), np.random.default_rng(0).uniform(-1, 1, (50, 2))
    x, y = grid.centres
    values = Interpolant(grid, np.add.outer(x**7, y**4), np.array([[-1, 1], [-1, 1]]))(points)
    np.testing.assert_allclose(values, points[:, 0] ** 7 + points[:, 1] ** 4, atol=1e-11)

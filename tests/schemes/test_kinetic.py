"""Each operator against the physics that it must keep."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pdesolve as ps
from pdesolve.mesh.phase import HeldTable
from pdesolve.mesh.table import Table
from pdesolve.models.laws import Normal
from pdesolve.schemes.forces import slopes
from pdesolve.schemes.kinetic import KineticScheme


def stepped(model, grid, values, span, order=19, steps=1):
    start = HeldTable.of(Table(grid, values))
    result = np.empty_like(start.held)
    run = KineticScheme(model, start, order, False, 0).run(result, span, steps, None, lambda count: None, False)
    return Table(grid, result.reshape(grid.shape)), run.leaks.sum()


@given(
    st.lists(st.integers(4, 21), min_size=4, max_size=4),
    st.sampled_from([1, 3, 9, 25]),
    st.floats(0.01, 3),
    st.floats(0, 2),
)
def test_mass_and_outflow_add_up_for_any_values(cells, order, span, friction):
    grid = ps.Grid([(-2, 3, n) for n in cells[:2]], [(-4, 3, n) for n in cells[2:]])
    values = np.random.default_rng(0).random(grid.shape)
    model = ps.Langevin("x^4 + x*y + y^2", friction=friction, preconditioner=[[1, 0.4], [-0.2, 0.8]])
    table, leaked = stepped(model, grid, values, span, order)
    assert table.mass + leaked == pytest.approx(Table(grid, values).mass, rel=1e-12)


def test_order_one_is_the_textbook_upwind_scheme():
    grid, values = ps.Grid((0, 1, 10), (-1, 1, 4)), np.zeros((10, 4))
    values[4:6] = np.random.default_rng(0).random((2, 4))
    expected, courant = values, grid.centres[1] * 0.05 / 0.1
    for _ in range(2):  # a step is two half drifts
        upwind = np.where(courant > 0, np.roll(expected, 1, 0), np.roll(expected, -1, 0))
        expected = expected - np.abs(courant) * (expected - upwind)
    assert stepped(ps.Langevin("0", friction=0), grid, values, 0.1, 1)[0].values == pytest.approx(expected)


@given(st.floats(0.01, 4))
def test_free_flight_has_no_cfl_limit(span):
    grid, shear = ps.Grid((-40, 40, 320), (-7, 7, 24)), np.array([[1, span], [0, 1]])
    values = Normal(np.zeros(2), np.eye(2)).on_mesh(grid.centres)
    expected = Normal(np.zeros(2), shear @ shear.T).on_mesh(grid.centres)
    assert np.abs(stepped(ps.Langevin("0", friction=0), grid, values, span)[0].values - expected).max() < 1e-10


@given(st.floats(1e-4, 30))
def test_maxwellian_is_stationary(friction):
    grid = ps.Grid((-20, 20, 80), (-6, 6, 48))
    before = Table(grid, Normal(np.zeros(2), np.diag([4, 0.5])).on_mesh(grid.centres))
    after = stepped(ps.Langevin("0", friction=friction, temperature=0.5), grid, before.values, 0.1)[0]
    assert after.profiles[1] == pytest.approx(before.profiles[1], abs=1e-10)


def test_the_force_on_a_kink_is_its_mean_over_the_cell():
    found = slopes(ps.Potential("abs(x - 0.3)"), ps.Grid((-2, 2, 4)).position)
    assert found.gradient[0] == pytest.approx([-1, -1, 0.4, 1])
    assert found.kinked[0].tolist() == [False, False, True, False]

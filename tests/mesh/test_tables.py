import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pdesolve as ps
from pdesolve.mesh.projection import deposit
from pdesolve.mesh.table import Table
from pdesolve.models.laws import Normal

LAW = Normal(np.array([0.3, -0.5]), np.array([[1, 0.4], [0.4, 0.8]]))


@given(st.integers(56, 150), st.integers(56, 150), st.floats(-1, 1))
def test_transfer_keeps_a_resolved_density(old, new, offset):
    before, after = ps.Grid([(-9, 9, old)] * 2), ps.Grid([(-9 + offset, 9, new), (-9, 9 - offset, new)])
    moved = Table(before, LAW.on_mesh(before.centres)).transferred(after)
    assert np.abs(moved.values - LAW.on_mesh(after.centres)).max() < 1e-6
    assert moved.mass == pytest.approx(1, abs=1e-12)


def test_transfer_leaves_out_what_falls_outside():
    before, after = ps.Grid((-9, 9, 200)), ps.Grid((0.3, 9, 200))
    moved = Table(before, LAW.marginal([0]).on_mesh(before.centres)).transferred(after)
    assert moved.mass == pytest.approx(0.5, 1e-3)


@given(st.floats(-1, 1), st.floats(0, 0.5))
def test_deposit_keeps_the_moments_of_what_it_cannot_resolve(centre, deviation):
    grid = ps.Grid((-12, 12, 64))
    table = Table(grid, deposit(grid.axes, np.array([[centre]]), np.ones(1), np.array([deviation]), np.zeros(1)))
    assert [table.mass, table.mean[0], table.cov[0, 0]] == pytest.approx([1, centre, deviation**2], abs=1e-9)


@pytest.mark.parametrize("position", [(1, 0, 8), (0, 1), (0, 1, 2), (0, 1, 8.5), (0, np.inf, 8)])
def test_a_bad_grid_is_refused(position):
    with pytest.raises(ValueError, match="position"):
        ps.Grid(position=position)

"""Reconstruction and remapping of states with shocks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

from pdesolve.mesh.cells import Cells, remap
from pdesolve.mesh.grid import Axis, Grid
from pdesolve.mesh.survey import survey


def gaussian(x):
    return np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)


def test_a_smooth_density_is_read_and_moved_at_high_order():
    points, edges, errors = np.linspace(-4, 4, 333), np.linspace(-3.1, 2.7, 12), []
    for count in (64, 128):
        old, new = Axis(-8, 8, count), Axis(-7.9, 8.3, count * 3 // 2)
        density = Cells(Grid([old]), gaussian(old.centres))
        moved = remap(np.stack([density.values, density.values * np.sin(old.centres)]), [old], [new])
        errors.append([
            np.abs(density.at_points(points[:, None]) - gaussian(points)).max(),
            np.abs(density.bin_masses([edges]) - np.diff(ndtr(edges))).max(),
            np.abs(moved - gaussian(new.centres) * [np.ones(new.cells), np.sin(new.centres)]).max(),
        ])  # fmt: skip
    assert np.log2(np.divide(*errors)).min() > 4.3


@given(st.integers(0, 10**6), st.integers(5, 60), st.integers(5, 60))
def test_a_remap_keeps_totals_positivity_and_velocities(seed, rows, columns):
    rng, old = np.random.default_rng(seed), [Axis(0, 1, 17), Axis(0, 2, 12)]
    new = [Axis(-0.1, 1.2, rows), Axis(-0.3, 2, columns)]
    density = 10 ** rng.uniform(-15, 0, (17, 12)) * (rng.random((17, 12)) < 0.8)
    state = np.stack([density, density * rng.choice([1.0, 2.0], density.shape)])
    moved = remap(state, old, new)
    totals = moved.sum(axis=(1, 2)) * Grid(new).cell_volume
    assert totals == pytest.approx(state.sum(axis=(1, 2)) * Grid(old).cell_volume, rel=1e-12)
    assert moved[0].min() >= 0
    velocity = moved[1][moved[0] > 0] / moved[0][moved[0] > 0]
    assert velocity.min() > 0.5 and velocity.max() < 2.5


@pytest.mark.parametrize("axis", range(3))
def test_a_survey_has_the_marginal_and_the_differences(axis):
    density = np.random.default_rng(0).random((5, 7, 6))
    found, lines = survey(density, axis), np.moveaxis(density, axis, 0).reshape(density.shape[axis], -1)
    assert found.profile == pytest.approx(lines.sum(axis=1))
    assert found.deviation**2 == pytest.approx(np.cov(np.arange(len(lines)), aweights=found.profile, ddof=0))
    for degree in (0, 2, 4):
        norm = np.abs(np.diff(np.pad(lines, [(4, 4), (0, 0)]), degree, axis=0)).sum()
        assert found.differences(degree) == pytest.approx(norm / density.sum())


def test_a_point_mass_on_a_step_does_not_ring():
    axis = Axis(0, 4, 40)
    values = np.where(axis.centres < 2, 0.2, 0.05)
    values[20] += 5
    density, points = Cells(Grid([axis]), values), np.linspace(0.01, 3.99, 1000)
    away = np.abs(points - 2.05) > 0.15
    assert density.at_points(points[:, None])[away] == pytest.approx(np.where(points < 2, 0.2, 0.05)[away], abs=1e-10)
    assert density.bin_masses([np.array([-np.inf, 1.83, 2.21, np.inf])]) == pytest.approx([0.366, 0.5445, 0.0895])
    assert density.average(lambda x: 1.0 * (x[0] > 2.5)) == pytest.approx(0.075, abs=1e-4)


def test_points_meshes_bins_and_samples_agree_in_the_plane():
    grid = Grid([(-4, 4, 40), (-3, 5, 32)])
    x, y = np.meshgrid(*grid.centres, indexing="ij")
    values = gaussian(x) * gaussian(2 * (y - 1 - x / 2)) * (x < 1)
    density = Cells(grid, values / values.sum() / grid.cell_volume)
    lines = [np.linspace(-5, 3, 23), np.linspace(-2, 4, 17)]
    points = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)
    assert density.at_points(points.reshape(-1, 2)) == pytest.approx(density.on_mesh(lines).ravel(), abs=1e-12)
    counts = np.histogram2d(*density.draw(200_000, np.random.default_rng(0)).T, lines)[0]
    expected = 200_000 * density.bin_masses(lines)
    assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected + 1)).all()

"""Fluid states, and the bridge from the kinetic level."""

import numpy as np
import pytest
from fluids import WELL, error_from_gaussian, fluid

import pdesolve as ps

HARMONIC, START = ps.Langevin("x^2/2"), ps.Gaussian(2, 0.25, velocity_cov=0.5)
MEAN, COV = [0.30114873, -0.83855926], [0.89509782, 0.10368090, 0.83205219]  # of (x, v) at t = 2


@pytest.fixture(scope="module", params=[ps.solve, ps.exact])
def kinetic(request):
    return request.param(HARMONIC, START, 2).at(2)


def test_a_kinetic_snapshot_gives_its_density_velocity_and_velocity_covariance(kinetic):
    x = kinetic.grid.centres[0]
    bulk, u = np.abs(x - MEAN[0]) < 2, MEAN[1] + COV[1] / COV[0] * (x - MEAN[0])
    assert kinetic.bulk_velocity[bulk] == pytest.approx(u[bulk], abs=1e-3)
    assert kinetic.velocity_covariance[bulk] == pytest.approx(COV[2] - COV[1] ** 2 / COV[0], abs=3e-3)
    assert kinetic.momentum[0] == pytest.approx(kinetic.marginal("x").pdf(x) * u, abs=1e-4)
    state = kinetic.fluid()
    assert state.velocity_at(x[bulk])[:, 0] == pytest.approx(u[bulk], abs=1e-3)
    assert state.bin_momenta([np.array([-np.inf, np.inf])]).item() == pytest.approx(MEAN[1], abs=1e-4)


def test_the_velocity_covariance_in_the_plane_is_a_matrix_at_each_place():
    cov = np.array([[1, 0.3], [0.3, 0.5]])
    state = ps.solve(ps.Langevin("0"), ps.Gaussian([0, 0], 1, velocity=["y", "0"], velocity_cov=cov), 0, tol=1e-2).at(0)
    i, j = (cells // 2 for cells in state.grid.shape[:2])
    assert state.velocity_covariance[:, :, i, j] == pytest.approx(cov, abs=1e-2)


@pytest.mark.parametrize("closure", ["isokinetic", "isothermal"])
def test_a_kinetic_snapshot_starts_a_hydrodynamic_run(kinetic, closure):
    model = ps.Hydrodynamic(HARMONIC, closure=closure)
    same = ps.Gaussian(MEAN[0], COV[0], velocity=f"{MEAN[1]} + {COV[1] / COV[0]}*(x - {MEAN[0]})")
    assert error_from_gaussian(ps.solve(model, kinetic, 3).at(3), ps.exact(model, same, 1).at(1), same) < 3e-4


@pytest.mark.parametrize("method", [ps.solve, ps.exact])
def test_a_fluid_snapshot_starts_a_run_of_either_kind(method):
    model = ps.Hydrodynamic(HARMONIC, closure="isothermal")
    middle, exact = method(model, START, 1).at(1), ps.exact(model, START, [1, 2])
    assert error_from_gaussian(ps.solve(model, middle, 2).at(2), exact.at(2), START) < 3e-4
    assert ps.solve(HARMONIC, middle, 2).mean == pytest.approx(ps.exact(HARMONIC, exact.at(1), 2).mean, abs=3e-4)


def test_a_run_goes_on_from_a_shock():
    model, start = fluid(WELL), ps.Gaussian(0.2, 0.25)
    whole = ps.solve(model, start, [1, 2])
    assert ps.distance(ps.solve(model, whole.at(1), 2).at(2), whole.at(2), "w1") < 2e-2


def test_a_collapsed_mass_is_read_without_ringing():
    state = ps.solve(fluid("x^2/2"), ps.Gaussian(1, 1), 4).at(4)
    centre, x = state.mean[0], np.linspace(-1, 1, 400_001)
    density = state.pdf(x)
    assert density.min() >= 0 and density.sum() * 5e-6 == pytest.approx(1, abs=1e-3)
    assert state.probability(x=(centre - 0.05, centre + 0.05)) == pytest.approx(1, abs=1e-3)
    assert np.mean(np.abs(state.sample(10_000, 0) - centre) < 0.05) > 0.999
    assert state.expect("cos(x)") == pytest.approx(np.cos(centre), abs=1e-3)


def test_the_particles_of_a_model_have_its_friction_and_are_cold_without_pressure():
    model, start = fluid("x^2/2", drag=2, preconditioner="covariance"), ps.Gaussian(1, 0.5)
    assert (model.microscopic.friction, model.microscopic.temperature) == (1, 0)
    position = ps.simulate(model, start, 1, 100_000, seed=0).at(1).position
    assert [position.mean(), position.var()] == pytest.approx([0.84270745, 0.35507792], abs=6e-3)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_states_and_solutions_print_and_plot(d):
    solution = ps.solve(fluid("x^2/2"), ps.Gaussian([1] * d, 1), [0, 0.3], tol=0.03)
    assert "W1 error" in str(solution) and "mean u" in str(solution.at(0.3))
    for figure in (solution.plot(), solution.at(0.3).plot()):
        panels = figure.axes
        assert any("velocity" in p.get_ylabel() for p in panels) if d == 1 else panels[0].collections

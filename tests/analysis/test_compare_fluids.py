from functools import cache

import numpy as np
import pytest
from scipy.optimize import isotonic_regression

import pdesolve as ps

HARMONIC = ps.Langevin("x^2/2", preconditioner="covariance")
START = ps.Gaussian(1, 0.5)
FREE = ps.Hydrodynamic(ps.Langevin("0", friction=0))
COLLIDING = ps.Gaussian(0, 1, velocity="0.3 - tanh(2*x)")  # trajectories cross at t = 1/2


@cache
def fluid(drag=None):
    return ps.solve(ps.Hydrodynamic(HARMONIC, drag=drag), START, [0.5, 1])


@cache
def shocked():
    return ps.solve(FREE, COLLIDING, [0.4, 2])


def sticky(n, time, seed):
    """Free sticky particles are the monotone fit to free flight, and each cluster has its members' mean velocity."""
    x = np.sort(np.random.default_rng(seed).standard_normal(n))
    v = 0.3 - np.tanh(2 * x)
    fit = isotonic_regression(x + time * v)
    sizes = np.diff(fit.blocks)
    return np.column_stack([fit.x, np.repeat(np.add.reduceat(v, fit.blocks[:-1]) / sizes, sizes)])


@pytest.mark.parametrize(
    ("model", "start"),
    [
        (ps.Hydrodynamic(HARMONIC), START),
        (ps.Hydrodynamic(ps.Langevin("x^2/2")), ps.Uniform(-1, 2, velocity="sin(x)/3")),
        (ps.Hydrodynamic(ps.Langevin("x^2/2"), closure="isothermal"), ps.Gaussian(0, 1)),
    ],
    ids=["ensemble", "jumps", "isothermal at rest"],
)
def test_right_fluid_is_seldom_rejected(model, start):
    """At level 0.05, more than 6 of 40 has a chance of 0.3%."""
    solution = ps.solve(model, start, 1)
    reports = [ps.compare(solution, ps.simulate(model, start, 1, 2000, seed=k), level=0.05, seed=k) for k in range(40)]
    assert sum(not report.consistent for report in reports) <= 6
    assert np.mean([report.total_variation / report.noise_floor for report in reports]) == pytest.approx(1, abs=0.15)


def test_cold_particles_decide_the_drag():
    particles = ps.simulate(fluid().model, START, [0.5, 1], 20_000, seed=0)
    assert ps.compare(fluid(), particles).consistent
    assert ps.compare(ps.exact(fluid().model, START, 1), particles).consistent
    for drag in (1.1, 2):
        report = ps.compare(fluid(drag), particles)
        assert not report.consistent and f"The drag is {drag}" in str(report)


def test_momentum_is_tested_where_the_density_is_right():
    points = ps.simulate(fluid().model, START, 1, 50_000, seed=0).at(1).points.copy()
    assert ps.compare(fluid().at(1), points).consistent
    y = (points[:, 0] - points[:, 0].mean()) / points[:, 0].std()
    points[:, 1] += 0.03 * (y**2 - 1)  # which leaves the mean of v, and its covariance with x
    assert "the momentum along x1 has the wrong shape" in str(ps.compare(fluid().at(1), points))
    assert ps.compare(fluid().at(1), points[:, :1]).consistent


def test_a_flow_in_the_plane_sees_each_component():
    model = ps.Hydrodynamic(ps.Langevin("x^2/2 + y^2 + x*y/2", preconditioner="covariance"))
    start = ps.Gaussian([1, -1], [0.5, 0.2])
    flow, particles = ps.exact(model, start, 1).at(1), ps.simulate(model, start, 1, 20_000, seed=0)
    assert ps.compare(flow, particles).consistent
    for columns in ([0, 1, 3, 2], [1, 0, 2, 3]):
        assert not ps.compare(flow, particles.at(1).points[:, columns]).consistent


@pytest.mark.parametrize("n", [2000, 100_000])
def test_a_delta_shock_is_that_of_sticky_particles(n):
    assert all(ps.compare(shocked().at(2), sticky(n, 2, seed)).consistent for seed in range(5))
    for wrong in (sticky(n, 2, 0) + [0.4, 0], sticky(n, 2, 0) * [1, 1.5]):
        assert not ps.compare(shocked().at(2), wrong).consistent


def test_langevin_particles_leave_the_fluid_at_the_crossing():
    particles = ps.simulate(FREE, COLLIDING, [0.4, 2], 20_000, seed=0)
    report = ps.compare(shocked(), particles)
    assert report.p_shape[0] > 0.01 and not report.consistent and "cross at t = 0.5" in str(report)
    assert np.isfinite([report.total_variation, report.noise_floor, report.w1]).all()
    assert sum(bool(panel.get_xlabel() and panel.get_ylabel()) for panel in report.plot().axes) == 6


def test_sliced_distance_does_not_ring_at_a_point_mass():
    """All the mass is in one cell, so each slice of the distance to a point far away is |direction · offset|."""
    from pdesolve.mesh.cells import Cells

    grid, values = ps.Grid(position=[(-2.05, 2.05, 41)] * 2), np.zeros((41, 41))
    values[20, 20] = 1 / grid.cell_volume
    point = ps.Snapshot(0, ("x1", "x2"), Cells(grid, values))
    assert ps.distance(point, ps.Gaussian([3, 4], 0), "w1") == pytest.approx(5 * 2 / np.pi, rel=0.002)
    assert ps.distance(point, ps.Gaussian([0, 0], 0), "w2") < 0.05

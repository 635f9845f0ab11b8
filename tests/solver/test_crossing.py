"""`crossing_time` against closed forms."""

import numpy as np
import pytest
from fluids import WELL, fluid, well_slope
from scipy.integrate import solve_ivp

import pdesolve as ps
from pdesolve.models.problem import pose
from pdesolve.solver.hydrodynamic.crossing import crossing_time

LINE, PLANE = ps.Gaussian(1, 0.5), ps.Gaussian([1, 0], [0.5, 2])
FREE = fluid("0", friction=0)


def focus(stiffness, drag):
    frequency = np.sqrt(stiffness - drag**2 / 4)
    return (np.pi - np.arctan2(frequency, drag / 2)) / frequency


@pytest.mark.parametrize(
    ("model", "start", "expected"),
    [
        (fluid("x^2/2", friction=0), LINE, np.pi / 2),
        (fluid("x^2/2"), LINE, focus(1, 1)),
        (fluid("x^2/2", friction=1.95), LINE, focus(1, 1.95)),
        (fluid("x^2/2", drag=0.5, preconditioner=3), LINE, focus(9, 0.5)),
        (fluid("(x^2 + y^2)/2"), PLANE, focus(1, 1)),  # the determinant only touches 0
        (fluid("x^2 + 0.8*x*y + y^2/2"), PLANE, focus(1.5 + np.sqrt(0.89), 1)),
        (fluid("x^2/8 + y^2/8 + 2*z^2"), ps.Gaussian([0, 0, 1], 1), focus(4, 1)),
        (fluid("0", drag=1000), ps.Gaussian(0, 1, velocity="-2000*x"), np.log(2) / 1000),
        (FREE, ps.Gaussian(0, 1, velocity="-sin(2*x)"), 0.5),
        (FREE, ps.Mixture([ps.Uniform(-3, -2, velocity=1), ps.Uniform(2, 3, velocity=-1)]), 2),
    ],
)
def test_the_crossing_time_is_the_known_one(model, start, expected):
    assert crossing_time(pose(model, start, 30)) == pytest.approx(expected, rel=1e-3)


def test_clouds_in_the_plane_cross_when_they_meet_and_not_when_they_miss():
    def crossing(offset):
        clouds = [
            ps.Uniform([-3, 0], [-2, 1], velocity=[1, 0]),
            ps.Uniform([2, offset], [3, offset + 1], velocity=[-1, 0]),
        ]
        return crossing_time(pose(FREE, ps.Mixture(clouds), 10))

    assert crossing(0.5) == pytest.approx(2, rel=0.01)
    assert crossing(1.2) is None


@pytest.mark.parametrize(
    ("model", "start", "time"),
    [
        (fluid("x^2/2"), LINE, 2.4),
        (fluid("x^2/2", friction=2), LINE, 100),
        (fluid("x^2/2 + y^2/20", friction=3), PLANE, 100),
        (fluid("x^2/2", drag=1000), LINE, 1e4),
        (fluid("x^2/2", friction=0.01, preconditioner="covariance"), LINE, 1000),
        (fluid("(x^2 + y^2)/2", friction=0), ps.Gaussian([0, 0], 1, velocity=["-0.3*y", "0.3*x"]), 7),  # a swirl
        (fluid("x^2/2", "isothermal"), LINE, 10),
        (FREE, ps.Mixture([ps.Uniform(-1, 0, velocity=-3), ps.Uniform(0, 1, velocity=3)]), 5),
        (fluid("x^2/2", friction=3), ps.Mixture([ps.Gaussian(-3, 0.1), ps.Gaussian(1, 0.2), LINE]), 50),
    ],
)
def test_there_is_none_where_trajectories_do_not_cross(model, start, time):
    assert crossing_time(pose(model, start, time)) is None


def test_streams_that_overlap_or_collide_cross_at_once():
    assert crossing_time(pose(FREE, ps.Mixture([ps.Gaussian(0, 1, velocity=1), ps.Gaussian(1, 1)]), 1)) == 0
    assert crossing_time(pose(FREE, ps.Uniform(-1, 1, velocity=lambda x: -np.sign(x)), 1)) == 0


@pytest.mark.parametrize(
    ("potential", "start"),
    [
        ("abs(x)", LINE),
        ("abs(x) + 3*x", ps.Gaussian(0, 1)),
        ("x^4 + 0.001*abs(x - 0.3)", LINE),
        ("abs(x)^1.5", LINE),
        (lambda x: np.abs(x), LINE),
        ("abs(x + 0.7*y)", PLANE),
        ("sqrt(x^2 + y^2)", PLANE),
        ("abs(x)", ps.Gaussian([1, 0], 0.5, velocity=["y - 0.13", "1"])),  # at rest across the kink at one point
    ],
)
def test_gas_at_rest_on_a_kink_crosses_at_once(potential, start):
    """From a distance ε it takes a time of the order of √ε to get there."""
    assert crossing_time(pose(fluid(potential), start, 1e-3)) == 0


@pytest.mark.parametrize(
    ("potential", "start"),
    [
        ("-abs(x)", LINE),
        ("abs(x)", ps.Gaussian(4, 0.5)),
        ("abs(x)", ps.Gaussian(1, 0.5, velocity=1)),
        ("sqrt(x^2 + 1e-4)", LINE),
        (lambda x: 3 * x + 1e4, LINE),
        (lambda x: np.log(np.cosh(3 * x.astype(np.float32))), LINE),
    ],
)
def test_a_ridge_a_passing_stream_a_tight_bend_and_round_off_do_not(potential, start):
    assert crossing_time(pose(fluid(potential), start, 1e-3)) is None


def test_a_double_well_crosses_when_neighbouring_particles_swap():
    x = 0.2 + 0.5 * np.sqrt(2 * np.log(1e3)) * np.linspace(-1, 1, 4000)

    def closest(time, state):
        return np.diff(state[: len(x)]).min()

    def rates(time, state):
        return np.append(state[len(x) :], -well_slope(state[: len(x)]) - state[len(x) :])

    swapped = solve_ivp(rates, (0, 0.5), np.append(x, 0 * x), events=closest, rtol=1e-9, atol=1e-12).t_events[0][0]
    assert crossing_time(pose(fluid(WELL), ps.Gaussian(0.2, 0.25), 1)) == pytest.approx(swapped, rel=0.01)


def test_the_summary_and_the_plot_tell_of_the_crossing():
    solution = ps.solve(fluid("x^2/2"), LINE, [1, 3])
    assert "cross at t = 2.418" in str(solution) and "cross at t = 2.42" in solution.plot().get_suptitle()
    assert "no trajectories cross" in str(ps.solve(fluid("x^2/2"), LINE, 1))

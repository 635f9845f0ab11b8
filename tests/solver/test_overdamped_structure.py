"""What the overdamped solver keeps, how it converges, and what it refuses."""

import tracemalloc

import numpy as np
import pytest
from references import gaussian_error, worst_error

import pdesolve as ps

WELL = "(x^2 - 1)^2"
ROUND = ps.Overdamped("x^2/2 + y^2/2")
HARMONIC, ENSEMBLE = ps.Overdamped("x^2/2"), ps.Overdamped("x^2/2", preconditioner="covariance")


@pytest.mark.parametrize("order", [1, 2, 3, 4, 6])
@pytest.mark.filterwarnings("ignore::pdesolve.AccuracyWarning")
def test_observed_order_in_space_is_the_stated_one(order):
    grids = [ps.Grid((-9, 9, cells)) for cells in (120, 240)]
    runs = [ps.solve(ENSEMBLE, ps.Gaussian(1, 0.5), 0.5, grid=grid, dt=0.002, order=order) for grid in grids]
    assert np.log2(worst_error(runs[0]) / worst_error(runs[1])) == pytest.approx(order, abs=0.2)


@pytest.mark.parametrize("steps", [(1 / 8, 1 / 16), (1 / 80, 1 / 160)], ids=["implicit", "explicit"])
def test_observed_order_in_time_is_four_for_an_ensemble(steps):
    def values(dt):
        return ps.solve(ENSEMBLE, ps.Gaussian(1, 1.5), 1, grid=ps.Grid((-10, 10, 80)), dt=dt).at(1).values

    coarse, fine = (np.abs(values(dt) - values(1e-3)).sum() for dt in steps)
    assert np.log2(coarse / fine) == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize("order", [1, 2, 5])
def test_promise_holds_at_low_orders(order):
    assert worst_error(ps.solve(HARMONIC, ps.Gaussian(1, 0.5), 1, tol=3e-3, order=order)) < 9e-3


def test_relative_entropy_falls_and_equilibrium_lasts():
    model = ps.Overdamped(WELL, preconditioner="covariance")
    solution = ps.solve(model, ps.Uniform(-2, 0), [0.1, 0.3, 1 / 3, 1, 3, 10, 200, 1e30])
    assert solution.times[2] == 1 / 3
    assert np.diff(solution.relative_entropy).max() < 1e-6 and solution.relative_entropy[0] > 0.3
    assert ps.distance(solution.at(200), ps.equilibrium(model)) < 1e-4


def test_unit_of_length_changes_no_work():
    def work(scale):
        potential = ps.Potential("((x/s)^2 - 1)^2", parameters={"s": scale})
        return ps.solve(ps.Overdamped(potential, preconditioner=scale), ps.Gaussian(-scale, 0.09 * scale**2), 2).work

    assert work(2.0**-10) == work(1.0) == work(2.0**10)


def test_a_function_is_solved_as_its_formula_is():
    runs = [ps.solve(ps.Overdamped(U), ps.Gaussian(1, 0.2), 1).at(1) for U in ("cosh(x)", np.cosh)]
    assert ps.distance(*runs) < 1e-9


def test_time_goes_on_from_a_snapshot_of_either_dynamics():
    start = ps.Gaussian(2, 4)
    later, exact = ps.solve(ENSEMBLE, ps.solve(ENSEMBLE, start, 1).at(1), 2), ps.exact(ENSEMBLE, start, 2)
    assert gaussian_error(later.at(2), exact.mean[0], exact.cov[0]) < 3e-4
    kinetic = ps.solve(ps.Langevin("x^2/2"), start, 1).at(1)
    mean, variance = kinetic.mean[:1] / np.e, 1 + (kinetic.cov[:1, :1] - 1) / np.e**2
    assert gaussian_error(ps.solve(HARMONIC, kinetic, 2).at(2), mean, variance) < 3e-4


def test_a_mixture_evolves_as_the_sum_of_its_parts():
    model, parts = ps.Overdamped(WELL), [ps.Gaussian(-1, 0), ps.Density("2 + sin(3*x)", (0, 1.5))]
    x = np.linspace(-3, 3, 601)
    whole, first, second = (ps.solve(model, s, 0.1).at(0.1).pdf(x) for s in [ps.Mixture(parts, [1, 3]), *parts])
    assert np.abs(whole - first / 4 - 3 * second / 4).sum() * 0.01 < 3e-4


def test_mass_that_leaves_a_fixed_box_is_shown():
    with pytest.warns(ps.AccuracyWarning, match="loses mass along x2"):
        solution = ps.solve(ROUND, ps.Gaussian([0, 0], 1), [0, 1], grid=ps.Grid([(-6, 6, 40), (-2, 2, 24)]))
    assert solution.mass[0] == pytest.approx(0.9545, abs=1e-3) and solution.mass[1] < 0.8
    np.testing.assert_allclose(solution.mass + solution.outflow, 1, atol=1e-12)


def test_a_coarse_barrier_is_named_although_the_wells_look_smooth():
    model, start = ps.Overdamped(f"{WELL} + 0.05*x", temperature=0.05), ps.Gaussian(1, 0.01)
    ps.solve(model, start, 10, grid=ps.Grid((-2, 2, 110)))
    with pytest.warns(ps.AccuracyWarning, match="under-resolves x1"):
        ps.solve(model, start, 1e10, grid=ps.Grid((-2, 2, 110)))
    fine = ps.solve(model, start, 1e10, grid=ps.Grid((-2, 2, 240)))
    assert fine.at(1e10).probability(x=(0, np.inf)) == pytest.approx(0.121292, abs=1e-5)


def test_a_long_given_step_is_named_and_a_short_one_is_not():
    assert worst_error(ps.solve(HARMONIC, ps.Gaussian(1, 0), 1, dt=0.01, tol=1e-4)) < 3e-4
    with pytest.warns(ps.AccuracyWarning, match="dt = 0.3"):
        ps.solve(ENSEMBLE, ps.Gaussian(1, 4), 1, dt=0.3, tol=1e-4)


def test_memory_does_not_grow_with_the_steps():
    def peak(time):
        tracemalloc.start()
        ps.solve(ROUND, ps.Gaussian([1, 0], 1), time, grid=ps.Grid((-7, 7, 48)), dt=0.02)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(0.1)
    assert peak(5) < 1.1 * peak(0.5)


def test_a_blow_up_is_named_and_keeps_what_was_solved():
    with pytest.raises(ps.AccuracyError, match="does not confine") as failure:
        ps.solve(ps.Overdamped("-x^2", preconditioner="covariance"), ps.Gaussian(0, 1), [0.1, 1], tol=1e-2)
    assert failure.value.solution.times.tolist() == [0.1]


def test_work_on_a_collapse_is_bounded():
    with pytest.raises(ps.AccuracyError, match="positive temperature"):
        ps.solve(ps.Overdamped(WELL, temperature=0), ps.Gaussian(0.5, 0.04), 50, patience=0.005)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"model": ENSEMBLE, "start": ps.Gaussian(0, 0)}, ValueError, "cannot move"),
        ({"start": ps.Gaussian(0, 0), "times": [0, 1]}, ValueError, "no density at t = 0"),
        ({"model": ps.Overdamped("x^2", temperature=0), "start": ps.Gaussian(0, 0)}, ValueError, "temperature 0"),
        ({"model": ps.Overdamped("x^2", temperature=0), "start": ps.Uniform(0, 1)}, ps.AccuracyError, "jump"),
        ({"model": ps.Overdamped("sqrt(x + 6)"), "times": 50}, ValueError, "not finite"),
        ({"grid": ps.Grid((20, 30, 40))}, ValueError, "move the grid"),
        ({"grid": ps.Grid((-5, 5, 40), (-5, 5, 40))}, ValueError, "velocity axes"),
        ({"start": ps.Gaussian([0, 0, 0], 1), "grid": ps.Grid((-5, 5, 5000))}, ValueError, "GB of memory"),
        ({"order": 0}, ValueError, "order"),
        ({"order": 33}, ValueError, "order"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        ps.solve(**{"model": HARMONIC, "start": ps.Gaussian(0, 1), "times": 1, **change})

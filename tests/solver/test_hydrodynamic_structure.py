"""What the hydrodynamic solver keeps, survives and refuses."""

import numpy as np
import pytest
from fluids import WELL, error_from_gaussian, fluid
from hypothesis import given
from hypothesis import strategies as st

import pdesolve as ps
from pdesolve.models.problem import pose
from pdesolve.schemes.fluid import FluidScheme, Orders
from pdesolve.solver.hydrodynamic.equation import Equation
from pdesolve.solver.settings import check_settings
from pdesolve.solver.verified import VerifiedRun

CLOSURES = pytest.mark.parametrize("closure", ["isokinetic", "isothermal"])


@given(st.integers(0, 10**6), st.sampled_from([1, 2, 3]), st.sampled_from(["isokinetic", "isothermal"]))
def test_steps_keep_any_state_positive_and_its_totals(seed, d, closure):
    rng, grid = np.random.default_rng(seed), ps.Grid([(-1, 1, 9 + 2 * k) for k in range(d)])
    density = 10 ** rng.uniform(-12, 0, grid.shape) * (rng.random(grid.shape) < 0.7)
    state = density * np.concatenate([np.ones((1, *grid.shape)), rng.uniform(-2, 2, (d, *grid.shape))])
    model = fluid("0", closure, friction=0, preconditioner=np.eye(d) + 0.3 * rng.normal(size=(d, d)))
    outcome = FluidScheme(model, grid, 5, 1e-18).run(state, Orders(0.05, 100, np.inf, 0.0, 1.0, np.inf))
    assert outcome.state[0].min() >= 0 and outcome.run.elapsed == 0.05
    assert outcome.totals == pytest.approx(state.reshape(d + 1, -1).sum(axis=1) * grid.cell_volume, abs=1e-14)
    assert outcome.state[0].sum() * grid.cell_volume + outcome.leaks.sum() == pytest.approx(outcome.totals[0])


def test_threads_give_the_serial_result():
    grid, model = ps.Grid([(-4, 4, 60), (-4, 4, 50)]), fluid(f"{WELL} + y^2", "isothermal", preconditioner="covariance")
    density = ps.Gaussian([0, 0.3], 0.4).law.on_mesh(grid.centres)
    results = []
    for threads in (1, 3):
        scheme = FluidScheme(model, grid, 5, 1e-18)
        scheme.threads = threads
        results.append(scheme.run(np.stack([density, density, 0 * density]), Orders(1.0, 3, np.inf, 0.0, 1.0, np.inf)))
    assert np.array_equal(results[0].state, results[1].state)


@CLOSURES
def test_mass_and_momentum_are_kept_through_a_shock(closure):
    start = ps.Gaussian(0, 1, velocity="0.5 - 2*tanh(2*x)")
    solution = ps.solve(fluid("0", closure, friction=0), start, [0, 0.2, 1], tol=3e-3)
    assert solution.mass == pytest.approx(1, abs=1e-12)
    for time in solution.times:
        state = solution.at(time)
        assert state.values.min() >= 0
        assert state.momentum.sum() * state.grid.cell_volume == pytest.approx(0.5, abs=1e-12)


@CLOSURES
@pytest.mark.filterwarnings("ignore::pdesolve.AccuracyWarning")
def test_vacuum_makes_no_fast_velocities_and_no_short_steps(closure):
    start, grid = ps.Uniform(-4, 4, velocity=lambda x: 3 * np.sign(x)), ps.Grid((-4, 4, 400))
    solution = ps.solve(fluid("0", closure, friction=0), start, 0.5, grid=grid, dt=1)  # as long as the waves allow
    state, fastest = solution.at(0.5), 3 + (closure == "isothermal")
    assert state.values.min() >= 0 and np.abs(state.bulk_velocity[20:-20]).max() <= 3.2
    assert solution.work / 10 / 400 <= 1.5 * 0.5 * fastest / (1.8 * 0.02)
    assert solution.mass + solution.outflow == pytest.approx(1, abs=1e-12)


@CLOSURES
def test_gaussian_tails_move_no_faster_than_the_exact_flow(closure):
    model, start = fluid("x^2/2", closure), ps.Gaussian(1, 0.5)
    state, exact = ps.solve(model, start, 1, grid=ps.Grid((-30, 30, 1000))).at(1), ps.exact(model, start, 1).at(1)
    reach = exact.mean + 9 * np.sqrt(exact.cov[0, 0]) * np.array([-1, 1])
    assert np.abs(state.bulk_velocity).max() <= 1.2 * np.abs(exact.velocity_at(reach)).max() + 2 * model.pressure


def test_a_fluid_at_rest_takes_finite_steps():
    assert ps.solve(fluid("x^2/2", friction=0), ps.Gaussian(0, 1), 1).cov.item() == pytest.approx(
        np.cos(1) ** 2, abs=1e-5
    )


def test_a_cold_collapse_keeps_its_mass_and_follows_the_damped_oscillator():
    times, frequency = np.array([3, 5, 8]), np.sqrt(0.75)
    solution = ps.solve(fluid("x^2/2"), ps.Gaussian(1, 1), times)
    mean = np.exp(-times / 2) * (np.cos(frequency * times) + np.sin(frequency * times) / (2 * frequency))
    assert solution.mass == pytest.approx(1, abs=1e-12)
    assert solution.mean[:, 0] == pytest.approx(mean, abs=3e-3)
    assert ps.exact(solution.model, solution.start, times).mean[:, 0] == pytest.approx(mean, abs=1e-10)
    assert solution.cov.max() < 1e-3


def test_an_ensemble_that_collapses_goes_on():
    model, start = fluid("x^2/2", friction=0, preconditioner="covariance"), ps.Gaussian(1, 1)
    solution = ps.solve(model, start, 12, tol=1e-3)
    assert solution.preconditioner.item() < 2e-3
    assert error_from_gaussian(solution.at(12), ps.exact(model, start, 12).at(12), start) <= 3e-3


def test_an_ensemble_whose_resting_place_cannot_be_found_says_that_it_collapsed():
    with pytest.raises(ps.AccuracyError, match="ensemble collapses: .*L goes to 0"):
        ps.solve(fluid("x^2/2", friction=0, preconditioner="covariance"), ps.Gaussian(1, 1), 1e4, tol=0.01)


@pytest.mark.parametrize("temperature", [1, 0.1])
def test_the_isothermal_equilibrium_stays_at_rest(temperature):
    start = ps.Density(f"exp(-{WELL}/{temperature})", (-3, 3))
    solution = ps.solve(fluid(WELL, "isothermal", temperature=temperature), start, [1, 20])
    for time in solution.times:
        state = solution.at(time)
        assert np.abs(state.values - start.law.on_mesh(state.grid.centres)).sum() * state.grid.cell_volume < 1e-5
        assert np.abs(state.momentum).sum() * state.grid.cell_volume < 1e-5
    assert solution.relative_entropy.max() < 1e-6


def test_the_isothermal_free_energy_falls():
    solution = ps.solve(fluid(WELL, "isothermal"), ps.Gaussian(-1, 0.09), np.linspace(0, 3, 13), tol=1e-3)
    assert (np.diff(solution.relative_entropy) < 0).all()


def test_another_unit_of_length_takes_the_same_work():
    works = [
        ps.solve(fluid(f"((x/{a})^2 - 1)^2", "isothermal", preconditioner=a), ps.Gaussian(-a, 0.09 * a**2), 1).work
        for a in (1, 1000, 0.001)
    ]
    assert max(works) <= 1.2 * min(works)


def test_a_march_goes_on_from_its_checkpoint_bit_for_bit():
    problem = pose(fluid(WELL, preconditioner="covariance"), ps.Gaussian(0.2, 0.25), 3)
    equation = Equation(problem, check_settings(problem, None, None, None, 5, 1))
    whole, resumed = equation.begin(1e-4), equation.begin(1e-4)
    while whole.time < 3:
        resumed = equation.begin(1e-4)
        resumed.restore(whole.checkpoint())
        for march in (whole, resumed):
            march.step(3, lambda time: None)
        assert resumed.grid == whole.grid and np.array_equal(resumed.state, whole.state)


def test_a_run_past_a_shock_resumes_bit_for_bit_and_its_check_is_relaxed_from_the_start():
    start = ps.Gaussian([0, 0], 1, velocity=["-2*tanh(2*x)", "0"])
    problem = pose(fluid("0", "isothermal", friction=0), start, 0.45)
    settings, saved = check_settings(problem, None, None, None, 5, 1), []
    whole = VerifiedRun(Equation(problem, settings), settings)
    assert not whole.march.is_relaxed
    error = whole.advance(0.45, lambda time: None, lambda: saved.append(whole.checkpoint()))
    assert whole.march.is_relaxed
    assert all(state["check.is_relaxed"] for state in saved if "check_tol" in state)
    for state in saved[len(saved) // 4 :: len(saved) // 4]:
        resumed = VerifiedRun(Equation(problem, settings), settings)
        resumed.restore(state)
        assert resumed.advance(0.45, lambda time: None, lambda: None) == error
        assert np.array_equal(resumed.march.state, whole.march.state)


def test_a_fixed_grid_warns_of_lost_mass_and_of_wide_cells():
    with pytest.warns(ps.AccuracyWarning, match="loses mass along x2"):
        solution = ps.solve(fluid("0"), ps.Gaussian([0, 0], 1), 0.1, grid=ps.Grid([(-7, 7, 70), (-2, 2, 40)]), tol=0.02)
    assert solution.mass[0] == pytest.approx(0.9545, abs=1e-3)
    with pytest.warns(ps.AccuracyWarning, match="under-resolves x1"):
        ps.solve(fluid("x^2/2"), ps.Gaussian(0, 1), 1, grid=ps.Grid((-7, 7, 20)))


def test_mass_that_runs_away_ends_in_an_error_that_says_so():
    with pytest.raises(ps.AccuracyError, match="does not confine"):
        ps.solve(fluid("-x^4"), ps.Gaussian(0, 0.25), 3, tol=1e-2, patience=0.01)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fluid("x^2", "adiabatic"), ValueError, "'isokinetic' or 'isothermal'"),
        (lambda: fluid("x^2", drag=-1), ValueError, "drag is negative.*None"),
        (lambda: fluid("x^2", "isothermal", temperature=0), ValueError, "use closure='isokinetic'"),
        (lambda: ps.Hydrodynamic("x^2"), TypeError, "Langevin"),
        (lambda: ps.solve(fluid("x^2"), ps.Gaussian(1, 0), 1), ValueError, "point.*some spread"),
        (lambda: ps.exact(fluid("x^2"), ps.Gaussian([1, 0], [1, 0]), 1), ValueError, "point.*some spread"),
        (lambda: ps.exact(fluid("x^2 + y^2"), ps.Gaussian([1, 0], 1), 5), ValueError, "cross at t = "),
        (lambda: ps.solve(fluid("x^2"), ps.Gaussian(1, 1), 1, order=7), ValueError, "1, 3, 5"),
        (lambda: ps.solve(fluid("x^2"), ps.Gaussian(9, 1), 1, grid=ps.Grid((-1, 1, 9))), ValueError, "move the grid"),
        (lambda: ps.solve(fluid("x^2"), ps.Gaussian([0] * 3, 1), 1, grid=ps.Grid((-5, 5, 9000))), ValueError, "memory"),
        (lambda: ps.solve(fluid("sqrt(x)"), ps.Uniform(0.5, 1), 3), ValueError, "not finite"),
    ],
)
def test_bad_input_is_refused_with_the_way_out(call, error, message):
    with pytest.raises(error, match=message):
        call()

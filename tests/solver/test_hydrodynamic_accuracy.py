"""The hydrodynamic solver against closed forms, characteristics and sticky particles."""

import numpy as np
import pytest
from fluids import QUANTILES, WELL, distance_to_points, error_from_gaussian, fluid, sticky_particles, well_slope
from scipy.integrate import solve_ivp

import pdesolve as ps

ENSEMBLE = {"preconditioner": "covariance"}
unresolved = pytest.mark.filterwarnings("ignore::pdesolve.AccuracyWarning")


@pytest.mark.parametrize("method", [ps.exact, ps.solve])
@pytest.mark.parametrize(("drag", "mean", "variance"), [(None, 0.84270745, 0.35507792), (2, 0.87571562, 0.38343892)])
def test_a_cold_ensemble_has_the_known_moments(method, drag, mean, variance):
    solution = method(fluid("x^2/2", drag=drag, **ENSEMBLE), ps.Gaussian(1, 0.5), 1)
    within = 1e-8 if method is ps.exact else 1e-5
    assert [solution.mean.item(), solution.cov.item()] == pytest.approx([mean, variance], abs=within)


@pytest.mark.parametrize("method", [ps.exact, ps.solve])
def test_an_isothermal_flow_in_the_plane_has_the_known_moments(method):
    solution = method(fluid("(x^2 + y^2)/2", "isothermal"), ps.Gaussian([1, 0], 0.5), 2)
    within = 1e-8 if method is ps.exact else 1e-4
    assert solution.mean[0] == pytest.approx([0.15057437, 0], abs=within)
    assert solution.cov[0] == pytest.approx(1.19440165 * np.eye(2), abs=within)


def test_colliding_streams_form_a_point_mass_at_the_known_place():
    start = ps.Mixture([ps.Uniform(-2, 0, velocity=1), ps.Uniform(0, 2, velocity=-1)], [4, 1])  # of total mass 10
    state = ps.solve(fluid("0", friction=0), start, 0.9).at(0.9)
    assert state.grid.centres[0][state.values.argmax()] == pytest.approx(0.3, abs=0.01)
    assert 10 * state.probability(x=(0.25, 0.35)) == pytest.approx(4 * 0.9 + 0.05 * (4 + 1), abs=0.01)


@unresolved
@pytest.mark.parametrize(("speed", "middle"), [(3, np.exp(-3)), (-1, 2.618034)])
def test_isothermal_riemann_problems_have_the_known_middle_state(speed, middle):
    start = ps.Uniform(-8, 8, velocity=lambda x: speed * np.sign(x))
    state = ps.solve(fluid("0", "isothermal", friction=0), start, 1, grid=ps.Grid((-8, 8, 800))).at(1)
    assert 16 * state.pdf([-0.3, 0.1, 0.3]) == pytest.approx(middle, rel=1e-3)


def random_problem(seed, d):
    """A quadratic potential in some unit of length, a Gaussian start with affine velocity, and times before a focus."""
    rng = np.random.default_rng(seed)

    def between(low, high, size=None):
        return np.exp(rng.uniform(np.log(low), np.log(high), size))

    def spread(low, high):
        turn = np.linalg.qr(rng.normal(size=(d, d)))[0]
        return turn * between(low, high, d) @ turn.T

    unit = between(1e-3, 1e3)
    hessian, slope = spread(0.5, 2) / unit**2, 0.3 * rng.normal(size=(d, d)) / unit
    L = [unit, unit * (np.eye(d) + 0.3 * rng.normal(size=(d, d))), "covariance"][seed % 3]
    potential = "+".join(f"({hessian[i, j] / 2})*x{i + 1}*x{j + 1}" for i in range(d) for j in range(d))
    velocity = [f"{rng.normal()}" + "".join(f"+({slope[i, j]})*x{j + 1}" for j in range(d)) for i in range(d)]
    start = ps.Gaussian(unit * rng.normal(size=d), unit**2 * spread(0.3, 2), velocity=velocity)
    closure = ["isokinetic", "isothermal"][seed % 2]
    friction = between(0.05, 30) if d == 1 else between(0.3, 4)
    model = fluid(potential, closure, friction=friction, temperature=between(0.3, 3), preconditioner=L)
    return model, start, np.array([0.4, 1]) * (between(0.5, 2) if d == 1 or seed % 2 else 0.6)


@pytest.mark.parametrize(("d", "seed"), [(1, seed) for seed in range(18)] + [(2, seed) for seed in range(6)])
def test_the_tolerance_is_kept_on_random_gaussian_problems(d, seed):
    model, start, times = random_problem(seed, d)
    tol = [1e-3, 1e-5, 1e-7][seed // 6] if d == 1 else [1e-3, 1e-4][seed // 3]
    solution, exact = ps.solve(model, start, times, tol=tol), ps.exact(model, start, times)
    for time, estimate in zip(times, solution.error_estimate, strict=True):
        if exact.crossing_time is None or time < exact.crossing_time:
            assert error_from_gaussian(solution.at(time), exact.at(time), start) <= 3 * tol
        assert estimate <= tol
    assert solution.at(times[0]).mean_velocity == pytest.approx(exact.at(times[0]).velocity, abs=30 * tol)


def test_exact_obeys_the_moment_equations_with_a_skew_preconditioner():
    L, H, G = np.array([[1, 0.6], [-0.2, 0.8]]), np.array([[2, 0.8], [0.8, 1]]), np.array([[0.1, 0.3], [0, -0.2]])

    def rates(time, y):
        m, w, C, G = y[:2], y[2:4], y[4:8].reshape(2, 2), y[8:].reshape(2, 2)
        spreading, bending = L @ G @ C + C @ G.T @ L.T, -G @ L @ G - L.T @ H + 0.5 * L.T @ np.linalg.inv(C) - 0.7 * G
        return np.concatenate([L @ w, -L.T @ H @ m - 0.7 * w, spreading.ravel(), bending.ravel()])

    y = solve_ivp(rates, (0, 1.5), [1, -1, *G @ [1, -1], 0.5, 0, 0, 0.8, *G.ravel()], rtol=1e-10, atol=1e-12).y[:, -1]
    model = fluid("x^2 + 0.8*x*y + y^2/2", "isothermal", 0.7, temperature=0.5, preconditioner=L)
    state = ps.exact(model, ps.Gaussian([1, -1], [0.5, 0.8], velocity=["0.1*x + 0.3*y", "-0.2*y"]), 1.5).at(1.5)
    assert [*state.mean, *state.velocity, *state.cov.ravel(), *state.slope.ravel()] == pytest.approx(y, abs=1e-8)


def test_three_dimensions_match_the_exact_solution():
    L = [[1, 0.3, 0], [0, 1, 0.2], [-0.2, 0, 1]]
    model = fluid("(x^2 + 2*y^2 + z^2)/2", "isothermal", preconditioner=L)
    start = ps.Gaussian([1, 0, -0.5], 0.7, velocity=["0.2*y", "0", "0.3"])
    state, exact = (
        method(model, start, 0.5, **more).at(0.5) for method, more in [(ps.solve, {"tol": 3e-3}), (ps.exact, {})]
    )
    assert error_from_gaussian(state, exact, start) <= 9e-3
    assert state.cov == pytest.approx(exact.cov, abs=5e-3)


@pytest.mark.parametrize(("tol", "time", "ensemble"), [(None, 3, False), (1e-3, 1.5, False), (1e-2, 6, True)])
def test_the_tolerance_is_kept_past_a_shock_against_sticky_particles(tol, time, ensemble):
    solution = ps.solve(fluid(WELL, **(ENSEMBLE if ensemble else {})), ps.Gaussian(0.2, 0.25), time, tol=tol)
    points = sticky_particles(well_slope, 0.2 + 0.5 * QUANTILES, 0 * QUANTILES, time, ensemble=ensemble)
    error = distance_to_points(solution.at(time), points) / points.std()
    assert error <= 3 * (tol or 1e-2)
    assert error / 3 <= solution.error_estimate[0] <= (tol or 1e-2)


def test_ripples_in_the_potential_that_are_finer_than_the_start_are_seen():
    state = ps.solve(fluid("x^2/2 + 0.05*cos(100*x)"), ps.Gaussian(0.2, 0.64), 0.4, tol=1e-2).at(0.4)
    points = sticky_particles(lambda x: x - 5 * np.sin(100 * x), 0.2 + 0.8 * QUANTILES, 0 * QUANTILES, 0.4)
    assert distance_to_points(state, points) / 0.8 <= 1e-2


def test_a_shock_in_the_plane_finishes_under_the_defaults():
    solution = ps.solve(fluid(f"{WELL} + y^2/2"), ps.Gaussian([0.2, 0.5], 0.25), 1.2)
    points = sticky_particles(well_slope, 0.2 + 0.5 * QUANTILES, 0 * QUANTILES, 1.2)  # the axes move independently
    assert 1e-4 < solution.error_estimate[0] <= 1e-2
    assert distance_to_points(solution.at(1.2).marginal("x"), points) / points.std() <= 3e-2
    assert "past a shock" in str(solution)


def test_the_default_stays_tight_until_the_shock():
    solution = ps.solve(fluid("x^2/2"), ps.Gaussian(1, 1), [2, 4])
    assert solution.error_estimate[0] <= 1e-4 < solution.error_estimate[1] <= 1e-2


def test_a_tolerance_that_cannot_be_afforded_is_refused_and_not_relaxed():
    with pytest.raises(ps.AccuracyError, match="shock.*tol above 1e-06") as failure:
        ps.solve(fluid(WELL), ps.Gaussian(0.2, 0.25), [0.05, 3], tol=1e-6, patience=0.003)
    assert failure.value.solution.times.tolist() == [0.05]


def squeezed_gas(temperature):
    """It falls into a well from a deviation of 3, and has bounced back by t = 2.5."""
    return fluid("x^2/2", "isothermal", friction=0.1, temperature=temperature), ps.Gaussian(1, 9), 2.5


@pytest.mark.parametrize("tol", [2e-2, 1e-4])
def test_a_gas_bounces_back_from_a_squeeze_of_five_thousand(tol):
    model, start, time = squeezed_gas(0.45)
    solution = ps.solve(model, start, time, tol=tol)
    assert error_from_gaussian(solution.at(time), ps.exact(model, start, time).at(time), start) <= 3 * tol
    assert solution.mass == pytest.approx(1, abs=1e-12) and solution.work < 3e7


def test_a_bounce_that_cannot_be_followed_is_refused_and_not_lost_in_a_shock():
    with pytest.raises(ps.AccuracyError, match="squeezed to .* more drag"):
        ps.solve(*squeezed_gas(0.1), tol=0.05, patience=0.02)


def l1_orders(model, start, time, truth, cells, **settings):
    errors = []
    for count in cells:
        state = ps.solve(model, start, time, grid=ps.Grid((-7, 7, count)), **settings).at(time)
        errors.append(np.abs(state.values - truth(state.grid.centres[0])).sum() * 14 / count)
    return np.log2(np.divide(errors[:-1], errors[1:]))


@unresolved
@pytest.mark.parametrize(("order", "least"), [(1, 0.9), (3, 2.7), (5, 4.5)])
@pytest.mark.parametrize("closure", ["isokinetic", "isothermal"])
def test_the_order_is_the_stated_one(closure, order, least):
    model, start = fluid("x^2/2", closure, **ENSEMBLE), ps.Gaussian(0.5, 0.5, velocity="0.2*x")
    orders = l1_orders(model, start, 0.8, ps.exact(model, start, 0.8).at(0.8).pdf, [128, 256, 512], order=order)
    assert least <= orders.min() and orders.max() <= order + 0.7


@unresolved
def test_the_order_holds_without_pressure_for_a_velocity_with_extrema():
    def along_characteristics(x):
        label = x.copy()
        for _ in range(20):
            label -= (label + 0.2 * np.sin(2 * label) - x) / (1 + 0.4 * np.cos(2 * label))
        return np.exp(-(label**2)) / np.sqrt(np.pi) / (1 + 0.4 * np.cos(2 * label))

    start = ps.Gaussian(0, 0.5, velocity="0.4*sin(2*x)")
    assert l1_orders(fluid("0", friction=0), start, 0.5, along_characteristics, [100, 200, 400, 800, 1600]).mean() >= 4


@unresolved
def test_the_order_holds_with_pressure_for_a_velocity_with_extrema():
    model, start = fluid("x^2/2", "isothermal"), ps.Gaussian(0, 0.6, velocity="0.3*sin(2*x)")
    finest = ps.solve(model, start, 0.5, grid=ps.Grid((-7, 7, 3200))).at(0.5)
    assert l1_orders(model, start, 0.5, finest.pdf, [200, 400, 800]).min() >= 4


@pytest.mark.parametrize("closure", ["isokinetic", "isothermal"])
@pytest.mark.parametrize("preconditioner", [None, "covariance"])
def test_a_stiff_drag_takes_long_steps_and_keeps_the_tolerance(closure, preconditioner):
    model, start = fluid("x^2/2", closure, 1000, preconditioner=preconditioner), ps.Gaussian(1, 0.5, velocity=2)
    solution = ps.solve(model, start, [0.002, 100])
    for time in solution.times:
        assert error_from_gaussian(solution.at(time), ps.exact(model, start, time).at(time), start) <= 3e-4
    steps = solution.work / 10 / solution.at(100).grid.size
    assert steps < 0.05 * 100 * 1000


def test_a_function_preconditioner_gives_the_built_in_ensemble():
    built_in, own = (
        ps.solve(fluid(WELL, "isothermal", preconditioner=L), ps.Gaussian(-1, 0.09), 1, tol=1e-3)
        for L in ("covariance", lambda mean, cov: np.sqrt(cov))
    )
    assert own.mean == pytest.approx(built_in.mean, abs=1e-9)

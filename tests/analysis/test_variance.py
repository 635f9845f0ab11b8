import numpy as np
import pytest

import pdesolve as ps

HESSIAN, L = np.array([[2, 0.8], [0.8, 1]]), np.array([[1.0, 0.5], [-0.3, 0.8]])
QUADRATIC = "x^2 + 0.8*x*y + y^2/2"


@pytest.mark.parametrize("friction", [0.05, 1, 2, 30])
def test_harmonic_well(friction):
    model = ps.Langevin("x^2/2", friction=friction)
    assert ps.asymptotic_variance(model, "x") == pytest.approx(2 * friction, rel=1e-7)
    assert ps.asymptotic_variance(model, lambda x, v: x**2) == pytest.approx(2 * (friction + 1 / friction), rel=1e-7)


def test_kinetic_energy_has_the_variance_that_the_energy_balance_gives():
    # 𝓛H = γ(dθ − |v|²) for any potential, so σ²(|v|²) = 2dθ²/γ.
    model = ps.Langevin("(x^2 - 1)^2 + x*y + y^2", friction=2, temperature=1.5, preconditioner=L)
    assert ps.asymptotic_variance(model, "v1^2 + v2^2") == pytest.approx(2 * 2 * 1.5**2 / 2, rel=1e-4)


def test_a_time_derivative_and_a_constant_have_none():
    assert ps.asymptotic_variance(ps.Langevin("(x^2 - 1)^2"), "v*cos(x)") < 1e-9
    assert ps.asymptotic_variance(ps.Overdamped("x^2"), "3") < 1e-20


@pytest.mark.parametrize("dynamics, options", [(ps.Overdamped, {}), (ps.Langevin, {"friction": 0.7})])
def test_linear_observable_with_a_matrix_that_is_not_symmetric(dynamics, options):
    expected = 2 * 0.3 * options.get("friction", 1) * np.sum(np.linalg.solve(HESSIAN @ L, [1, -2]) ** 2)
    model = dynamics(QUADRATIC, temperature=0.3, preconditioner=L, **options)
    assert ps.asymptotic_variance(model, "x - 2*y") == pytest.approx(expected, rel=1e-7)


def test_an_ensemble_moves_under_the_equilibrium_covariance():
    model = ps.Overdamped(QUADRATIC + " + 50*z^2", preconditioner="covariance")
    assert ps.asymptotic_variance(model, "y") == pytest.approx(2 * np.linalg.inv(HESSIAN)[1, 1], rel=1e-7)


@pytest.mark.parametrize(
    "potential, observable, expected",
    [("abs(x)", "x", 10), ("x^2/2", "x > 0", np.log(2) / 2), ("3*log(1 + x^2)", "x", 1 / 3), ("x^2/2e6", "x", 2e12)],
)
def test_kinks_jumps_and_heavy_tails_on_a_line(potential, observable, expected):
    assert ps.asymptotic_variance(ps.Overdamped(potential), observable, tol=1e-8) == pytest.approx(expected, rel=1e-8)


def test_polynomials_agree_with_the_integral_on_a_line():
    line, plane = (ps.Overdamped("(x^2 - 1)^2 + 0.05*x" + rest, temperature=0.1) for rest in ("", " + y^2"))
    assert ps.asymptotic_variance(plane, "x > 0.1") == pytest.approx(ps.asymptotic_variance(line, "x > 0.1"), rel=1e-4)


def test_a_jump_under_kinetic_dynamics_follows_the_arcsine_law():
    t = np.linspace(0, 60, 60_001)
    correlation = np.exp(-t / 2) * (np.cos(t * 0.75**0.5) + np.sin(t * 0.75**0.5) / 3**0.5)
    expected = np.trapezoid(np.arcsin(correlation.clip(-1, 1)), t) / np.pi
    assert ps.asymptotic_variance(ps.Langevin("x^2/2"), "x > 0", tol=1e-3) == pytest.approx(expected, rel=3e-3)


def test_a_loose_tolerance_does_not_rest_between_the_harmonics_of_a_ripple():
    # The value is that of degrees 360×57, where it no longer changes; degrees from 114 to 152 all give 3.832.
    model = ps.Langevin("x^2/2 + 0.4*cos(12*x)")
    assert ps.asymptotic_variance(model, "x", tol=3e-3) == pytest.approx(3.9025, rel=9e-3)


@pytest.mark.parametrize("tol", [1e-3, 3e-4])
def test_two_levels_that_agree_by_chance_are_not_believed(tol):
    # Degrees 15×9 and 19×9 agree to 2e-5, and are both 1.7% out.
    model = ps.Langevin("2.74*(x^2 - 1)^2 + 0.52*x", friction=0.16)
    expected = ps.asymptotic_variance(model, "x + v^2", tol=1e-6)
    assert ps.asymptotic_variance(model, "x + v^2", tol=tol) == pytest.approx(expected, rel=3 * tol)


def test_a_ripple_that_cannot_be_checked_in_the_plane_is_refused():
    with pytest.raises(ps.AccuracyError, match="ripples"):
        ps.asymptotic_variance(ps.Langevin("x^2/2 + 0.4*cos(12*x) + y^2/2"), "x", tol=1e-2)


def test_an_infinite_variance_is_not_given_a_value():
    with pytest.raises(ps.AccuracyError, match="infinite"):
        ps.asymptotic_variance(ps.Overdamped("3*log(1 + x^2)"), "x^2")


@pytest.mark.parametrize(
    "model, observable, words",
    [
        (ps.Overdamped("-x^2"), "x", "does not confine"),
        (ps.Overdamped("x^2"), "v", "uses v1"),
        (ps.Overdamped("x^2"), "log(x)", "not finite"),
        (ps.Langevin("x^2"), "log(x)", "not finite"),
    ],
)
def test_bad_input_is_named(model, observable, words):
    with pytest.raises(ValueError, match=words):
        ps.asymptotic_variance(model, observable)

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.special import ndtr

import pdesolve as ps
from pdesolve.solver.backward import gridded, request

WELLS, QUADRATIC = "(x^2 - 1)^2", "x^2 + 0.8*x*y + y^2/2"
L = np.array([[1.0, 0.5], [-0.3, 0.8]])


def from_point(model, point, time):
    """The exact law at `time` of a path from one state."""
    d = model.least_dim
    velocity = {"velocity": point[d:], "velocity_cov": 0} if len(point) > d else {}
    return ps.exact(model, ps.Gaussian(point[:d], 0, **velocity), time)


@pytest.fixture
def on_a_grid(monkeypatch):
    monkeypatch.setattr(request, "by_transitions", lambda *arguments: None)


@pytest.mark.parametrize("dynamics", [ps.Langevin, ps.Overdamped])
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_quadratic_potentials_give_the_exact_polynomials(dynamics, dim):
    potential = ["(x - 3)^2", QUADRATIC, QUADRATIC + " + z^2 + x*z/2"][dim - 1]
    matrix = np.eye(dim) + np.triu(np.full((dim, dim), 0.4))
    model, start = (
        dynamics(potential, temperature=0.6, preconditioner=matrix),
        ps.Gaussian([1] * dim, 0.5, velocity=0.3),
    )
    result = ps.backward(model, f"x^3 + x*{model.axes(dim)[-1]}", start, [0.3, 2])
    for point in np.random.default_rng(0).uniform(-3, 3, (3, len(result.axes))):
        law = from_point(model, point, 2)
        (m, c) = law.mean[0], law.cov[0]
        expected = m[0] ** 3 + 3 * m[0] * c[0, 0] + m[0] * m[-1] + c[0, -1]
        assert result.at(2).evaluate(point) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("dynamics", [ps.Langevin, ps.Overdamped])
def test_duality_is_exact_for_a_gaussian_ensemble(dynamics):
    model, start = dynamics(QUADRATIC, preconditioner="covariance"), ps.Gaussian([1, -1], [[0.5, 0.1], [0.1, 0.8]])
    result = ps.backward(model, lambda x, y: x * y, start, [0, 2])
    np.testing.assert_allclose(result.mean, ps.exact(model, start, [0, 2]).expect("x*y"), rtol=1e-8)


@settings(derandomize=True, deadline=None, max_examples=4)
@given(st.integers(0, 2**32))
@pytest.mark.parametrize("kinetic", [True, False])
def test_the_tolerance_holds_for_a_jump_at_any_scale(kinetic, seed):
    rng = np.random.default_rng(seed)
    scale, theta, gamma, tol = 10 ** rng.uniform([-3, -1.3, -1, -5], [3, 1, 1, -3])
    width, t = scale * theta**0.5, rng.uniform(0.5, 3)
    options = {"temperature": theta, "preconditioner": scale}
    potential = f"x^2/{2 * scale**2}"
    model = ps.Langevin(potential, friction=gamma, **options) if kinetic else ps.Overdamped(potential, **options)
    start = ps.Gaussian(width * rng.uniform(-2, 2), (width * 10 ** rng.uniform(-2, 0.3)) ** 2)
    result = ps.backward(model, f"x > {0.3 * width}", start, t, tol=tol).at(t)

    points = np.column_stack([start.law.draw(500, rng), theta**0.5 * rng.standard_normal(500)])[:, : 1 + kinetic]
    flow = expm(t * np.array([[0, scale], [-1 / scale, -gamma]] if kinetic else [[-1]]))
    deviation = from_point(model, 0 * points[0], t).cov[0, 0, 0] ** 0.5
    expected = ndtr((points @ flow[0] - 0.3 * width) / deviation)
    assert np.abs(result.evaluate(points) - expected).mean() <= tol * max(expected.mean(), 0.01)


@pytest.mark.parametrize(
    "model, start, observable, tol",
    [
        (ps.Langevin("x^2/2", preconditioner="covariance"), ps.Gaussian(2, 0.25), "x^2*v", 1e-6),
        (ps.Overdamped(QUADRATIC, preconditioner=L), ps.Gaussian([1.5, -1], 0.1), "x*y + cos(x)", 1e-5),
        (ps.Overdamped(QUADRATIC, preconditioner="covariance"), ps.Gaussian([1.5, -1], 0.3), "x*y", 1e-4),
        (ps.Langevin(QUADRATIC, preconditioner=L), ps.Gaussian([0.5, -0.5], 0.3), "x*y + v1", 0.1),
    ],
)
def test_the_grid_agrees_with_the_gaussian_transition(model, start, observable, tol, request):
    exact = ps.backward(model, observable, start, 1)
    request.getfixturevalue("on_a_grid")
    result = ps.backward(model, observable, start, 1, tol=tol)
    assert "Gaussian" in exact.method and "cells" in result.method
    points = ps.exact(model, start, 0).at(0).sample(500, 0)
    expected, size = exact.at(1).evaluate(points), ps.exact(model, start, 1).expect(f"abs({observable})")[0]
    assert np.abs(result.at(1).evaluate(points) - expected).mean() <= tol * size


@pytest.mark.parametrize(
    "dynamics, time, mean, variance",
    [(ps.Langevin, 5, -0.54072705, 0.53954669), (ps.Overdamped, 2, -0.76155464, 0.28869739)],
)
def test_duality_for_an_ensemble_in_the_double_well(dynamics, time, mean, variance):
    model, start = dynamics(WELLS, preconditioner="covariance"), ps.Gaussian(-1, 0.09)
    assert ps.backward(model, "x", start, [1, time]).mean[1] == pytest.approx(mean, abs=1e-4)
    assert ps.backward(model, "x^2", start, time, tol=1e-5).mean[0] == pytest.approx(variance + mean**2, abs=1e-5)


@pytest.mark.parametrize("dynamics", [ps.Langevin, ps.Overdamped])
@pytest.mark.parametrize("potential", [WELLS, "abs(x)"])
def test_a_value_is_the_forward_mean_from_that_point(dynamics, potential):
    model, tol = dynamics(potential), 1e-3
    point = [0.4, -1.0][: len(model.axes(1))]
    forward = ps.solve(model, ps.Gaussian(0.4, 0, velocity=-1, velocity_cov=0), [0.5, 1], tol=tol / 3)
    result = ps.backward(model, "x > 0.2", ps.Gaussian(0, 0.1), [0.5, 1], tol=tol)
    for t in result.times:
        assert result.at(t).evaluate(point) == pytest.approx(forward.at(t).probability(x=(0.2, np.inf)), abs=2 * tol)


def test_time_goes_on_from_a_snapshot():
    model = ps.Langevin(WELLS, preconditioner=lambda mean, cov: 1 + mean[0] ** 2 / 2)
    forward = ps.solve(model, ps.Gaussian(-1, 0.09), [1, 2], tol=1e-5)
    assert ps.backward(model, "x*v", forward.at(1), 2).mean[0] == pytest.approx(forward.at(2).expect("x*v"), abs=1e-4)


def test_a_metastable_well_is_forgotten_at_the_rate_of_the_gap():
    model = ps.Overdamped(WELLS + " + 0.05*x", temperature=0.05)
    result, share = ps.backward(model, "x > 0", ps.Gaussian(1, 0.01), [2e8, 1e10]), 0.121292
    expected = share + (1 - share) * np.exp(-ps.spectrum(model, 2).gap * result.times)
    np.testing.assert_allclose([result.at(t).evaluate([1])[0] for t in result.times], expected, atol=1e-4)


def test_a_point_start_gives_its_own_value():
    result = ps.backward(ps.Overdamped("0"), "abs(x)", ps.Gaussian(0, 0), 2, tol=1e-6)
    assert result.at(2).evaluate(0) == pytest.approx(np.sqrt(8 / np.pi), rel=1e-6)


def test_six_deviations_are_covered_and_no_more():
    result = ps.backward(ps.Overdamped("x^2/2"), "x > 0", ps.Gaussian(1, 0.25), 1).at(1)
    ends = np.array([-2.0, 4.0])
    np.testing.assert_allclose(result.evaluate(ends), ndtr(ends / np.sqrt(np.e**2 - 1)), atol=1e-4)
    with pytest.raises(ValueError, match="outside the region where the backward solution was computed"):
        result.evaluate([4.5])
    with pytest.raises(ValueError, match="shape"):
        result.evaluate(np.zeros((3, 2)))


def test_far_points_that_are_not_resolved_give_a_warning():
    result = ps.backward(ps.Langevin("cosh(4*x)/16"), "x", ps.Gaussian(0, 0.2), 0.5, tol=1e-2).at(0.5)
    assert result.evaluate([0, 0]) == pytest.approx(0, abs=1e-6)
    with pytest.warns(ps.AccuracyWarning, match="deviations"):
        result.evaluate([2.68, 5.9])


def test_work_beyond_the_limit_is_refused_with_what_was_solved(monkeypatch):
    monkeypatch.setattr(gridded, "MOST_WORK", 8e6)
    with pytest.raises(ps.AccuracyError, match="What would work") as caught:
        ps.backward(ps.Langevin(WELLS, preconditioner="covariance"), "x", ps.Gaussian(-1, 0.09), [1, 40], tol=1e-2)
    assert caught.value.solution.times.tolist() == [1]


@pytest.mark.parametrize("dynamics", [ps.Langevin, ps.Overdamped])
def test_prints_and_plots(dynamics):
    result = ps.backward(dynamics("x^2/2"), "x^2", ps.Gaussian(1, 0.25), [0, 1])
    assert "x^2" in repr(result) and "≤ x1 ≤" in repr(result.at(1))
    assert len(result.plot().axes[0].lines) == 2


@pytest.mark.parametrize(
    "model, observable, start, error, words",
    [
        (ps.Overdamped("x^2"), "v", ps.Gaussian(0, 1), ValueError, "uses v1"),
        (ps.Overdamped("x^2"), "log(x)", ps.Gaussian(0, 1), ValueError, "not finite"),
        (ps.Overdamped("x^2"), "log(x)", ps.Gaussian(1, 1e-4), ValueError, "not finite"),
        (ps.Overdamped("x^2"), 3, ps.Gaussian(0, 1), TypeError, "observable"),
        (ps.Overdamped("x^2"), "x", 0.5, TypeError, "start"),
        (ps.Langevin("x^4 + y^2 + z^2"), "x", ps.Gaussian([0, 0, 0], 1), ValueError, "dimension 3"),
        (ps.Overdamped("-x^4"), "x", ps.Gaussian(0, 1), ps.AccuracyError, "does not confine"),
    ],
)
def test_bad_input_is_named(model, observable, start, error, words):
    with pytest.raises(error, match=words):
        ps.backward(model, observable, start, 1)

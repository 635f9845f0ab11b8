"""A solved snapshot, read in every way, against the Gaussian that it should be."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pdesolve as ps

MODEL, START = ps.Langevin("x^2/2"), ps.Gaussian(2, 0.25, velocity_cov=0.5)
MEAN, COV = np.array([0.30114873, -0.83855926]), np.array([[0.89509782, 0.10368090], [0.10368090, 0.83205219]])
POSITION = stats.norm(MEAN[0], np.sqrt(COV[0, 0]))


@pytest.fixture(scope="module", params=[ps.solve, ps.exact])
def solution(request):
    return request.param(MODEL, START, [1, 2])


@given(low=st.floats(-3, 3), length=st.floats(0, 4))
def test_probability_is_right_wherever_the_ends_fall(solution, low, length):
    expected = POSITION.cdf(low + length) - POSITION.cdf(low)
    assert solution.at(2).probability(x=(low, low + length)) == pytest.approx(expected, abs=1e-4)


def test_probability_of_a_quadrant(solution):
    expected = stats.multivariate_normal(MEAN, COV, seed=0).cdf([0.1, -0.2])
    assert solution.at(2).probability(x=(-np.inf, 0.1), v=(-np.inf, -0.2)) == pytest.approx(expected, abs=1e-4)


def test_pdf_between_the_cells_and_outside_the_box(solution):
    points = np.vstack([np.random.default_rng(0).normal(size=(200, 2)), [[1e3, 0], [0, -np.inf]]])
    expected = [*stats.multivariate_normal(MEAN, COV).pdf(points[:-2]), 0, 0]
    assert solution.at(2).pdf(points) == pytest.approx(expected, abs=2e-5)


def test_expectations(solution):
    snapshot = solution.at(2)
    assert snapshot.expect("x^4") == pytest.approx(POSITION.moment(4), rel=3e-4)
    assert snapshot.expect(lambda x, v: x * v) == pytest.approx(COV[0, 1] + MEAN.prod(), abs=1e-4)
    assert snapshot.expect(lambda x: x > 0.7) == pytest.approx(POSITION.sf(0.7), abs=1e-4)
    assert snapshot.expect(lambda x, v: x > 0.5) == pytest.approx(POSITION.sf(0.5), abs=1e-4)


def test_bulk_velocity_is_the_regression_line(solution):
    x = solution.at(2).grid.centres[0]
    expected = MEAN[1] + COV[0, 1] / COV[0, 0] * (x - MEAN[0])
    assert solution.at(2).bulk_velocity[np.abs(x) < 2.5] == pytest.approx(expected[np.abs(x) < 2.5], abs=1e-3)


def test_samples_follow_the_law_and_no_other(solution):
    draws = solution.at(2).sample(100_000, seed=0)
    assert stats.kstest(draws[:, 0], POSITION.cdf).pvalue > 0.01
    assert stats.kstest(1.03 * draws[:, 0], POSITION.cdf).pvalue < 1e-4
    assert np.cov(draws.T) == pytest.approx(COV, abs=0.012)


def test_summaries_and_figures(solution):
    assert "0.3011" in repr(solution) and "0.3011" in repr(solution.at(2))
    for figure in (solution.plot(), solution.at(2).plot()):
        assert "$x$" in [panel.get_xlabel() for panel in figure.axes]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.at(1.5), "not among the output times"),
        (lambda s: s.at(2).marginal("y"), "no axis 'y'"),
        (lambda s: s.at(2).pdf(np.zeros((5, 3))), "shape"),
        (lambda s: s.at(2).probability(x=(1, 0)), "interval"),
        (lambda s: s.at(2).expect("log(x)"), "not finite"),
    ],
)
def test_bad_questions_are_refused(solution, call, message):
    with pytest.raises(ValueError, match=message):
        call(solution)

import os
import subprocess
import sys

import numpy as np
import pytest
from particle_scores import worst_score

import pdesolve as ps

PLANE = "x^2 + 0.8*x*y + y^2/2"
ENSEMBLE = ps.Overdamped("x^2/2", preconditioner="covariance")

GAUSSIAN = {
    "stiff": (ps.Overdamped("500*x^2"), ps.Gaussian(0.1, 1e-4), [0.02]),
    "far point": (ps.Overdamped("x^2/2"), ps.Gaussian(50, 0), [0.01, 1, 5]),
    "function, large unit": (ps.Overdamped(lambda x: x * x / 2e6, preconditioner=1e3), ps.Gaussian(3e3, 0), [1, 3]),
    "matrix": (ps.Overdamped(PLANE, preconditioner=[[1, 0.9], [-0.3, 2]]), ps.Gaussian([1, -1], 0.2), [1]),
    "wide ensemble": (ps.Overdamped(PLANE, preconditioner="covariance", temperature=3), ps.Gaussian([1, 2], 100), [1]),
    "Cholesky": (ps.Overdamped(PLANE, preconditioner=lambda m, c: np.linalg.cholesky(c)), ps.Gaussian([1, 0], 1), [2]),
    "five dimensions": (ps.Overdamped("x^2 + (y - x5)^2 + 20*z^2"), ps.Gaussian(np.ones(5), 0.1), [0.3]),
}


@pytest.mark.parametrize("name", GAUSSIAN)
def test_default_step_follows_the_exact_solution_within_the_noise(name):
    model, start, times = GAUSSIAN[name]
    exact = ps.exact(model, start, times)
    assert worst_score(ps.simulate(model, start, times, 40_000, seed=0), exact.mean, exact.cov) < 4


def test_bias_is_of_second_order():
    model, start = ps.Overdamped("x^2/2"), ps.Gaussian(0, 1)
    coarse, fine = (ps.simulate(model, start, 2, 2e6, dt=dt, seed=0).cov[0, 0, 0] - 1 for dt in (0.5, 0.25))
    assert np.log2(coarse / fine) == pytest.approx(2, abs=0.25)


@pytest.mark.parametrize("preconditioner", ["covariance", lambda mean, cov: np.sqrt(cov)])
def test_a_changing_preconditioner_keeps_the_order(preconditioner):
    """With noise alone the variance grows as exp(2t), and with drift alone it falls as 1/(1 + 2t)."""
    points = np.random.default_rng(0).standard_normal(1_000_000)
    points /= points.std()

    def variance(potential, temperature, n, dt):
        model = ps.Overdamped(potential, temperature=temperature, preconditioner=preconditioner)
        return ps.simulate(model, points[:n] / points[:n].std(), 1, dt=dt, seed=0).cov[0, 0, 0]

    assert variance("0", 1, None, 0.1) == pytest.approx(np.exp(2), rel=0.02)  # a frozen L is 15% short
    coarse, fine = (variance("x^2/2", 0, 20, dt) - 1 / 3 for dt in (0.05, 0.025))
    assert np.log2(coarse / fine) > 2.8


def test_noise_of_a_small_ensemble_is_of_second_order_too():
    """With no force, E Cᵏ of N particles grows at the rate 2k(1 − 1/N) + 4k(k − 1)/N."""
    points = np.array([-1, -0.5, 0, 1.5])
    particles = ps.simulate(ps.Overdamped("0", preconditioner="covariance"), points, 0.25, replicas=1e5, dt=1, seed=0)
    growth = particles.replica_cov[0, :, 0, 0] / points.var()
    assert growth.mean() == pytest.approx(np.exp(1.5 / 4), rel=0.008)
    assert (growth**2).mean() == pytest.approx(np.exp(5 / 4), rel=0.025)


@pytest.mark.parametrize(("formula", "variance"), [("abs(x)", 0), ("x^8", 1), ("(x^2 - 1)^2", 4)])
def test_default_step_copes_with_kinks_and_steep_walls(formula, variance):
    model, start = ps.Overdamped(formula), ps.Gaussian(0, variance)
    assert ps.compare(ps.solve(model, start, 1, tol=1e-3), ps.simulate(model, start, 1, 50_000, seed=0)).consistent


def test_ensemble_agrees_with_its_limit_and_not_with_another():
    model, start = ps.Overdamped("(x^2 - 1)^2", preconditioner="covariance"), ps.Gaussian(-1, 0.09)
    hotter = ps.Overdamped("(x^2 - 1)^2", preconditioner="covariance", temperature=1.1)
    solution = ps.solve(model, start, [0.5, 2])
    right, wrong = (ps.compare(solution, ps.simulate(m, start, [0.5, 2], 1e5, seed=0)) for m in (model, hotter))
    assert right.consistent and not wrong.consistent


@pytest.mark.parametrize(("correction", "expected"), [(False, 0.8), (True, 1.0)])
def test_small_ensemble_is_biased_unless_corrected(correction, expected):
    particles = ps.simulate(ENSEMBLE, ps.Gaussian(0, 1), [4, 6, 8], 10, replicas=2000, correction=correction, seed=0)
    assert particles.expect("x^2").mean() == pytest.approx(expected, abs=0.025)


def test_correction_keeps_a_correlated_target():
    model, target = ps.Overdamped(PLANE, preconditioner="covariance"), np.linalg.inv([[2, 0.8], [0.8, 1]])
    corrected, plain = (
        ps.simulate(model, ps.Gaussian([0, 0], target), 2, 6, replicas=3000, correction=c, seed=0).cov[0]
        for c in (True, False)
    )
    np.testing.assert_allclose(corrected, target, atol=0.04 * target.max())
    assert np.trace(plain) < 0.8 * np.trace(target)


def test_particles_have_positions_alone():
    points = np.random.default_rng(0).standard_normal((9, 2))
    particles = ps.simulate(ENSEMBLE, points, [0, 1 / 3], replicas=3, seed=0)
    assert particles.axes == ("x1", "x2") and particles.at(1 / 3).position.shape == (3, 9, 2)
    assert (particles.at(0).position == points).all()
    assert len(np.unique(particles.at(1 / 3).position)) == 3 * 9 * 2
    with pytest.raises(AttributeError, match="no velocity"):
        _ = particles.at(0).velocity


def test_particles_pass_between_the_dynamics():
    kinetic = ps.simulate(ps.Langevin("x^2/2"), ps.Gaussian(0, 1), 1, 50, seed=0).at(1)
    overdamped = ps.simulate(ENSEMBLE, kinetic, 1).at(1)
    again = ps.simulate(ps.Langevin("x^2/2"), overdamped, 1).at(1)
    assert (again.position == kinetic.position).all() and again.velocity.shape == (50, 1)


def test_one_seed_gives_one_result_on_one_or_two_threads():
    script = """
import numba, pdesolve as ps
def run(threads, n, replicas):
    numba.set_num_threads(threads)
    model = ps.Overdamped("(x^2 - 1)^2", preconditioner="covariance")
    return ps.simulate(model, ps.Gaussian(0, 0.3), 0.2, n, replicas=replicas, seed=0).at(0.2).points
assert (run(1, 5000, 3) == run(2, 5000, 3)).all() and (run(1, 7, 500) == run(2, 7, 500)).all()
"""
    subprocess.run([sys.executable, "-c", script], env={**os.environ, "NUMBA_NUM_THREADS": "2"}, check=True)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"n": 1}, ValueError, "cannot move"),
        ({"start": ps.Gaussian(0, 0)}, ValueError, "cannot move"),
        ({"model": ps.Overdamped("x^2 + y^2"), "start": np.ones(100)}, ValueError, "dimension"),
        ({"model": ps.Overdamped("50*x^2"), "dt": 0.025}, ValueError, "dt = 0.025 is unstable"),
        ({"model": ps.Overdamped("-x^4"), "times": 10}, ps.AccuracyError, "confine"),
        ({"model": ps.Overdamped("sqrt(x + 6)"), "times": 50}, ValueError, "not.* finite"),
        ({"model": ps.Overdamped("x^2"), "times": 1e12}, ps.AccuracyError, "less time"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        ps.simulate(**{"model": ENSEMBLE, "start": ps.Gaussian(0, 1), "times": 1, "n": 100, "seed": 0, **change})

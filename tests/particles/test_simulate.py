import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from particle_scores import worst_score
from scipy.integrate import quad

import pdesolve as ps

PLANE = "x^2 + 0.8*x*y + y^2/2"
ENSEMBLE = ps.Langevin("x^2/2", preconditioner="covariance")

GAUSSIAN = {
    "stiff": (ps.Langevin("5000*x^2"), ps.Gaussian(0.1, 1e-4), [0.5]),
    "far, little friction": (ps.Langevin("x^2/2", friction=0.05), ps.Gaussian(50, 1e-4), [1, 10]),
    "narrow, high friction": (ps.Langevin("x^2/2", friction=30), ps.Gaussian(3, 1e-8), [0.01, 1, 10]),
    "point and cold": (ps.Langevin("x^2/2"), ps.Gaussian(3, 0, velocity_cov=0), [0.01, 1]),
    "free flight": (ps.Langevin("0", friction=0), ps.Gaussian(0, 1, velocity="-x"), [1, 100]),
    "function, large unit": (ps.Langevin(lambda x: x * x / 2e6, preconditioner=1e3), ps.Gaussian(3e3, 0), [1, 3]),
    "matrix": (ps.Langevin(PLANE, preconditioner=[[1, 0.9], [-0.3, 2]]), ps.Gaussian([1, -1], 0.2), [1, 3]),
    "ensemble": (ps.Langevin(PLANE, preconditioner="covariance", temperature=2), ps.Gaussian([1, -1], 0.5), [2]),
    "Cholesky": (ps.Langevin(PLANE, preconditioner=lambda m, c: np.linalg.cholesky(c)), ps.Gaussian([1, 0], 1), [2]),
    "five dimensions": (ps.Langevin("x^2 + (y - x5)^2 + 200*z^2"), ps.Gaussian(np.ones(5), 0.1), [0.5]),
}


@pytest.mark.parametrize("name", GAUSSIAN)
def test_default_step_follows_the_exact_solution_within_the_noise(name):
    model, start, times = GAUSSIAN[name]
    exact = ps.exact(model, start, times)
    assert worst_score(ps.simulate(model, start, times, 40_000, seed=0), exact.mean, exact.cov) < 4


def test_a_long_step_is_seen_to_be_biased():
    model, start, times = GAUSSIAN["far, little friction"]
    exact = ps.exact(model, start, times)
    assert worst_score(ps.simulate(model, start, times, 40_000, seed=0, dt=0.05), exact.mean, exact.cov) > 6


def test_velocities_do_not_run_cold():
    particles = ps.simulate(ps.Langevin("50*x^2"), ps.Gaussian(0, 0.01), 2, 1e6, seed=0)
    assert particles.cov[0, 1, 1] == pytest.approx(1, abs=3 * np.sqrt(2e-6))


@pytest.mark.parametrize("formula", ["abs(x)", "x^8", "3*log(1 + x^2)", "100*max(abs(x) - 1, 0)^2"])
def test_default_step_keeps_a_non_gaussian_target(formula):
    potential, n = ps.Potential(formula), 50_000

    def integral(f):
        return quad(lambda x: f(x) * np.exp(-potential(np.array([x]))[0]), 0, 30, points=[1, 2])[0]

    start = ps.Density(f"exp(-({formula}))", (-30, 30))
    particles = ps.simulate(ps.Langevin(formula, friction=0.3), start, 6, n, seed=0)
    assert particles.expect("exp(-x^2)")[0] == pytest.approx(
        integral(lambda x: np.exp(-x * x)) / integral(lambda x: 1), abs=4 * 0.4 / np.sqrt(n)
    )
    assert particles.expect("v^2")[0] == pytest.approx(1, abs=4 * np.sqrt(2 / n))


def test_double_well_ensemble_matches_the_spectral_reference():
    model = ps.Langevin("(x^2 - 1)^2", preconditioner="covariance")
    particles = ps.simulate(model, ps.Gaussian(-1, 0.09), 5, 25_000, replicas=16, seed=0)
    references = [-0.54072705, 0.17982385], [[0.53954669, 0.10719657], [0.10719657, 0.96077679]]
    for values, reference in zip((particles.replica_mean[0], particles.replica_cov[0]), references, strict=True):
        assert (np.abs(values.mean(axis=0) - reference) < 4 * values.std(axis=0, ddof=1) / 4).all()


def test_step_is_second_order_for_an_ensemble():
    model = ps.Langevin(PLANE, preconditioner="covariance", temperature=0)
    states = np.random.default_rng(0).standard_normal((50, 4))
    exact = ps.exact(
        model, ps.Gaussian(states[:, :2].mean(axis=0), np.cov(states[:, :2].T, bias=True), velocity_cov=0), 1
    )
    errors = [np.abs(ps.simulate(model, states[:, :2], 1, dt=dt).cov - exact.cov).max() for dt in (0.1, 0.05)]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("unit", [2.0**-20, 2.0**20])
def test_unit_of_length_changes_nothing(unit):
    def run(scale):
        potential = ps.Potential("((x/s)^2 - 1)^2", parameters={"s": scale})
        model = ps.Langevin(potential, preconditioner="covariance")
        return ps.simulate(model, ps.Gaussian(-scale, 0.09 * scale**2), 2, 500, seed=0)

    assert run(unit).steps == run(1).steps
    np.testing.assert_allclose(run(unit).at(2).position / unit, run(1).at(2).position, atol=1e-7)


@pytest.mark.parametrize(("correction", "expected"), [(False, 0.87), (True, 1.0)])
def test_small_ensemble_is_biased_unless_corrected(correction, expected):
    particles = ps.simulate(ENSEMBLE, ps.Gaussian(0, 1), [15, 20, 25], 8, replicas=1500, correction=correction, seed=0)
    assert particles.expect("x^2").mean() == pytest.approx(expected, abs=0.03)


def test_correction_keeps_a_correlated_target():
    model, target = (
        ps.Langevin(PLANE, preconditioner="covariance", temperature=2),
        2 * np.linalg.inv([[2, 0.8], [0.8, 1]]),
    )
    corrected, plain = (
        ps.simulate(model, ps.Gaussian([0, 0], target), 4, 8, replicas=600, correction=c, seed=0, dt=0.1).cov[0, :2, :2]
        for c in (True, False)
    )
    np.testing.assert_allclose(corrected, target, atol=0.07 * target.max())
    assert np.trace(plain) < 0.88 * np.trace(target)


def test_function_preconditioner_moves_particles_as_the_built_in_one():
    runs = [
        ps.simulate(ps.Langevin("x^4", preconditioner=L), ps.Gaussian(1, 1), 1, 1500, replicas=2, dt=0.05, seed=3)
        for L in ("covariance", lambda mean, cov: np.sqrt(cov))
    ]
    np.testing.assert_allclose(runs[0].at(1).points, runs[1].at(1).points, atol=1e-10)


@pytest.mark.parametrize("dt", [None, 0.07])
def test_outputs_land_exactly_on_the_times(dt):
    times = [0, 0.1, 0.3, 1 / 3]
    start = ps.Gaussian(0, 0, velocity=1, velocity_cov=0)
    particles = ps.simulate(ps.Langevin("0", friction=0), start, times, 3, dt=dt)
    assert particles.times.tolist() == times
    np.testing.assert_allclose(particles.mean[:, 0], times, atol=1e-15)
    assert particles.at(0.1 + 0.2).time == 0.3


def test_a_kink_is_not_taken_for_an_unstable_step():
    particles = ps.simulate(ps.Langevin("abs(x)"), ps.Gaussian(0, 0, velocity_cov=0), 1, 100, dt=0.01, seed=0)
    assert particles.steps == 100


def test_results_have_the_promised_shapes_and_moments():
    particles = ps.simulate(ps.Langevin(PLANE), ps.Gaussian([0, 1], 1), [1, 2], 7, replicas=3, seed=0)
    last = particles.at(2)
    assert last.position.shape == last.velocity.shape == (3, 7, 2)
    assert (particles.replica_mean.shape, particles.replica_cov.shape) == ((2, 3, 4), (2, 3, 4, 4))
    np.testing.assert_allclose(particles.cov[1], np.cov(last.points.reshape(-1, 4).T, bias=True), atol=1e-14)
    np.testing.assert_allclose(particles.replica_cov[1, 2], np.cov(last.points[2].T, bias=True), atol=1e-14)
    assert particles.expect("y*v1")[1] == pytest.approx((last.position[..., 1] * last.velocity[..., 0]).mean())
    assert "3 replicas of 7 particles" in repr(particles)


def test_no_two_particles_share_their_noise():
    particles = ps.simulate(ps.Langevin("0"), ps.Gaussian([0, 0], 0, velocity_cov=0), 1, 2500, replicas=3, seed=0)
    assert len(np.unique(particles.at(1).points)) == 4 * 3 * 2500


def test_one_seed_gives_one_result_on_one_or_two_threads():
    script = """
import numba, pdesolve as ps
def run(threads, seed):
    numba.set_num_threads(threads)
    model = ps.Langevin("(x^2 - 1)^2", preconditioner="covariance")
    return ps.simulate(model, ps.Gaussian(0, 1), 1, 5000, replicas=3, seed=seed).at(1).points
assert (run(1, 0) == run(2, 0)).all() and (run(2, 0) != run(2, 1)).all()
"""
    subprocess.run([sys.executable, "-c", script], env={**os.environ, "NUMBA_NUM_THREADS": "2"}, check=True)


def test_mixed_starts_are_drawn_with_their_weights():
    start = ps.Mixture([ps.Uniform(0, 1, velocity=2), ps.Density("-x", (-1, 0), velocity_cov=0)], [3, 1])
    particles = ps.simulate(ps.Langevin("x^2"), start, 0, 40_000, seed=0)
    np.testing.assert_allclose(particles.mean[0], [3 / 8 - 1 / 6, 1.5], atol=0.025)


def test_time_goes_on_from_a_snapshot_or_from_particles():
    start = ps.Gaussian(2, 0.25)
    exact = ps.exact(ENSEMBLE, start, 2)
    earlier = (
        ps.exact(ENSEMBLE, start, 1),
        ps.solve(ENSEMBLE, start, 1),
        ps.simulate(ENSEMBLE, start, 1, 20_000, seed=0),
    )
    for result in earlier:
        assert worst_score(ps.simulate(ENSEMBLE, result.at(1), 2, 20_000, seed=0), exact.mean, exact.cov) < 4


def test_an_array_start_is_used_as_it_is_and_left_alone():
    states = np.random.default_rng(0).standard_normal((2, 9, 2))
    copy, particles = states.copy(), ps.simulate(ENSEMBLE, states, [0, 1], 9, seed=0)
    assert (particles.at(0).points == copy).all() and (states == copy).all()
    hot = ps.simulate(ps.Langevin("x^2", temperature=4), np.zeros(10_000), 0, replicas=2, seed=0)
    assert hot.cov[0, 1, 1] == pytest.approx(4, rel=0.04)


def test_memory_does_not_grow_with_the_steps():
    def peak(time):
        tracemalloc.start()
        ps.simulate(ENSEMBLE, ps.Gaussian(0, 1), time, 50_000, seed=0)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)
    assert peak(10) < 1.1 * peak(1)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"n": 0}, ValueError, "n must be at least 1"),
        ({"n": 2.5}, ValueError, "whole number"),
        ({"n": None}, TypeError, "number of particles"),
        ({"n": 1}, ValueError, "cannot move"),
        ({"n": 1e13}, ValueError, "GB of memory"),
        ({"start": ps.Gaussian(0, 0)}, ValueError, "cannot move"),
        ({"start": np.repeat([[[0.0]], [[1.0]]], 100, axis=1)}, ValueError, "cannot move"),
        ({"start": np.ones((100, 3))}, ValueError, "start has shape"),
        ({"start": np.arange(5.0)}, ValueError, "start holds 5"),
        ({"start": np.full(100, np.nan)}, ValueError, "start must be finite"),
        ({"times": [2, 1]}, ValueError, "increasing"),
        ({"dt": 0}, ValueError, "dt must be positive"),
        ({"replicas": 0}, ValueError, "replicas"),
        ({"seed": -1}, ValueError, "seed"),
        ({"seed": "a"}, TypeError, "seed"),
        ({"correction": "yes"}, TypeError, "correction"),
        ({"model": "x^2"}, TypeError, "model"),
        ({"model": ps.Langevin("x^2", preconditioner=lambda m, c: c), "correction": True}, ValueError, "covariance"),
        ({"model": ps.Langevin("50*x^2"), "dt": 0.25}, ValueError, "dt = 0.25 is unstable"),
        ({"model": ps.Langevin("x^4"), "dt": 0.4, "times": 50}, ValueError, "dt = 0.4"),
        ({"model": ps.Langevin("-x^4"), "times": 10}, ps.AccuracyError, "confine"),
        ({"model": ps.Langevin("-x^2", preconditioner="covariance"), "times": 50}, ps.AccuracyError, "confine"),
        ({"model": ps.Langevin("sqrt(x + 6)"), "times": 50}, ValueError, "not.* finite"),
        ({"model": ps.Langevin("log(x + 6)"), "times": 50, "dt": 0.01}, ValueError, "not.* finite"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        ps.simulate(**{"model": ENSEMBLE, "start": ps.Gaussian(0, 1), "times": 1, "n": 100, "seed": 0, **change})

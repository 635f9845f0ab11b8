"""The promise: the true L1 error is at most 3·tol at every output."""

import numpy as np
import pytest
from references import Fourier, gaussian_problem_in_the_plane, gaussian_problem_on_a_line, worst_error
from scipy.linalg import expm
from scipy.special import ndtr

import pdesolve as ps

WELLS = "(x^2 - 1)^2"
TILTED = "x^2 + 0.8*x*y + y^2/2"


def wells_slope(x):
    return 4 * x * (x * x - 1)


@pytest.mark.parametrize("seed", [*range(40), 60, 115, 188])
def test_promise_on_a_line(seed):
    model, start, times, tol = gaussian_problem_on_a_line(seed)
    assert worst_error(ps.solve(model, start, times, tol=tol)) <= 3 * tol


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 5, 8])
def test_promise_in_the_plane(seed):
    model, start, times, tol = gaussian_problem_in_the_plane(seed)
    assert worst_error(ps.solve(model, start, times, tol=tol)) <= 3 * tol


def test_promise_in_space():
    model = ps.Langevin("(x^2 + 1.5*y^2 + 0.8*z^2 + 0.3*x*z)/2", preconditioner="covariance")
    start = ps.Gaussian([1, 0, -0.5], [0.8, 0.7, 1.1])
    solution = ps.solve(model, start, 0.5, tol=1e-2)
    assert ps.distance(solution.at(0.5), ps.exact(model, start, 0.5).at(0.5)) <= 3e-2


@pytest.mark.parametrize(
    ("model", "start", "time", "mean", "cov"),
    [
        (
            ps.Langevin("x^2/2"),
            ps.Gaussian(2, 0.25, velocity_cov=0.5),
            2,
            [0.30114873, -0.83855926],
            [0.89509782, 0.10368090, 0.83205219],
        ),
        (
            ps.Langevin("x^2/2"),
            ps.Gaussian(1, 0.25, velocity_cov=0.25),
            1,
            [0.659700, -0.533507],
            [0.460124, 0.213472, 0.774584],
        ),
        (
            ps.Langevin(WELLS, preconditioner="covariance"),
            ps.Gaussian(-1, 0.09),
            5,
            [-0.54072705, 0.17982385],
            [0.53954669, 0.10719657, 0.96077679],
        ),
        (
            ps.Langevin(TILTED, preconditioner="covariance"),
            ps.Gaussian([1, -1], [[0.5, 0.1], [0.1, 0.8]]),
            2,
            [0.40120308, -0.60528775, -0.45280971, 0.31399058],
            [0.64859656, -0.45463051, 1.26515686],
        ),
        (
            ps.Langevin("x^2/2 + 2*(y - x^2/4)^2", preconditioner="covariance"),
            ps.Gaussian([1, 1], 0.25),
            3,
            [0.259171, 0.086196, -0.213490, -0.049535],
            [0.876934, 0.282004, 0.419602],
        ),
        (
            ps.Langevin(WELLS, friction=0.02),
            ps.Gaussian(1.5, 0.01, velocity_cov=0.1),
            10,
            [0.061243, -0.021544],
            [0.815456, 0.007917, 1.814676],
        ),
    ],
    ids=["harmonic", "unsmeared", "double well", "tilted", "banana", "filaments"],
)
def test_reference_moments(model, start, time, mean, cov):
    solution = ps.solve(model, start, time)
    assert solution.mean[0] == pytest.approx(mean, abs=1e-4)
    assert solution.cov[0][np.triu_indices(2)] == pytest.approx(cov, abs=2e-4)


@pytest.mark.parametrize("tol", [1e-3, 1e-5, 1e-7])
@pytest.mark.parametrize("ensemble", [False, True])
def test_double_well_against_fourier(ensemble, tol):
    reference = Fourier(wells_slope, (-3.2, 3.2, 160), (-9, 9, 128), ensemble=ensemble)
    model = ps.Langevin(WELLS, preconditioner="covariance" if ensemble else None)
    found = ps.solve(model, ps.Gaussian(-0.8, 0.04), 2, tol=tol).at(2)
    assert reference.error_of(found, reference.solve(reference.gaussian(-0.8, 0.04, 1), 2, 50)) <= 3 * tol


def test_the_cells_widen_as_fast_as_a_narrow_start_spreads_in_a_curved_well():
    reference = Fourier(lambda x: x + x**3 / 2, (-5, 5, 700), (-8, 8, 96))
    solution = ps.solve(ps.Langevin("x^2/2 + x^4/8"), ps.Gaussian(1, 0.0009), [0.1, 0.5, 1], tol=1e-5)
    assert solution.at(1).grid.widths[0] > 3 * solution.at(0.1).grid.widths[0]
    assert reference.error_of(solution.at(1), reference.solve(reference.gaussian(1, 0.0009, 1), 1, 40)) <= 3e-5


@pytest.mark.parametrize(
    ("potential", "slope", "friction", "position", "velocity", "start", "time"),
    [
        ("3*log(1 + x^2)", lambda x: 6 * x / (1 + x * x), 1, (-14, 14, 384), (-8, 8, 96), (1, 0.25), 3),
        (WELLS, wells_slope, 0, (-2.6, 2.6, 320), (-6.5, 6.5, 320), (1, 0.01), 0.9),
        ("x^2/2 + cos(5*x)/3", lambda x: x - 5 / 3 * np.sin(5 * x), 0.5, (-7, 7, 256), (-7, 7, 128), (1, 0.3), 2),
        ("abs(x)", np.sign, 1, (-7, 7, 1400), (-7, 7, 64), (1, 0.25), 1.2),
    ],
    ids=["heavy tail", "no friction", "ripples", "kink"],
)
def test_hard_potentials_against_fourier(potential, slope, friction, position, velocity, start, time):
    reference = Fourier(slope, position, velocity, friction)
    found = ps.solve(ps.Langevin(potential, friction=friction), ps.Gaussian(*start), time).at(time)
    assert reference.error_of(found, reference.solve(reference.gaussian(*start, 1), time, 40)) <= 3e-4


@pytest.mark.parametrize("tol", [1e-2, 1e-3])
@pytest.mark.parametrize(
    ("potential", "slope"),
    [
        ("x^2/2 + 0.9*exp(-10*x^2)", lambda x: x - 18 * x * np.exp(-10 * x * x)),
        ("x^2/2 + 0.15*cos(8*x)", lambda x: x - 1.2 * np.sin(8 * x)),
        ("sqrt(1 + 8*x^2)", lambda x: 8 * x / np.sqrt(1 + 8 * x * x)),
    ],
)
def test_a_potential_finer_than_the_start_is_not_stepped_over(potential, slope, tol):
    reference = Fourier(slope, (-7, 7, 256), (-7, 7, 64), friction=2)
    found = ps.solve(ps.Langevin(potential, friction=2), ps.Gaussian(0, 0.8), 0.4, tol=tol).at(0.4)
    assert reference.error_of(found, reference.solve(reference.gaussian(0, 0.8, 1), 0.4, 8)) <= 3 * tol


@pytest.mark.parametrize(
    "start",
    [ps.Gaussian(1, 0), ps.Gaussian(1, 0.3, velocity="-x", velocity_cov=0), ps.Gaussian(1, 0, velocity_cov=0)],
    ids=["point", "cold", "cold point"],
)
def test_singular_starts_at_early_outputs(start):
    assert worst_error(ps.solve(ps.Langevin("x^2/2"), start, [0.05, 0.3, 2])) <= 3e-4


@pytest.mark.parametrize("start", [ps.Gaussian(0, 0), ps.Gaussian(0, 0.3, velocity_cov=0), ps.Uniform(-1, 1)])
def test_sharp_starts_on_a_kink_agree_with_particles(start):
    model = ps.Langevin("abs(x)")
    solution = ps.solve(model, start, [0.1, 1], tol=1e-3)
    assert ps.compare(solution, ps.simulate(model, start, [0.1, 1], 20_000, dt=0.002, seed=0)).consistent
    gentler = ps.simulate(ps.Langevin("0.8*abs(x)"), start, [0.1, 1], 20_000, dt=0.002, seed=0)
    assert not ps.compare(solution, gentler).consistent


def test_a_cold_start_that_bends_before_noise_smooths_it():
    model = ps.Langevin("4.6*log(1 + x^2)", friction=0.2, temperature=0.37)
    start = ps.Gaussian(-0.2, 0.15, velocity="-x/2", velocity_cov=0)
    solution = ps.solve(model, start, 0.45, tol=1e-3)
    assert ps.compare(solution, ps.simulate(model, start, 0.45, 100_000, seed=0)).consistent
    assert solution.work < 5e7


def test_uniform_start_at_early_outputs():
    """In a harmonic well the solution is an integral of Gaussians over the starting point, which has a closed form."""
    solution = ps.solve(ps.Langevin("x^2/2"), ps.Uniform(-1, 0.5), [0.05, 0.5, 2])
    for time in solution.times:
        snapshot, push = solution.at(time), expm(time * np.array([[0, 1], [-1, -1]]))[:, 0]
        cov = np.eye(2) - np.outer(push, push)
        z = np.stack(np.meshgrid(*snapshot.grid.centres, indexing="ij"), axis=-1)
        pull = np.linalg.solve(cov, push)
        sharpness, origin = np.sqrt(push @ pull), z @ pull / (push @ pull)
        across = ((z @ np.linalg.inv(cov)) * z).sum(axis=-1) - (sharpness * origin) ** 2
        inside = ndtr(sharpness * (0.5 - origin)) - ndtr(sharpness * (-1 - origin))
        exact = np.exp(-across / 2) * inside / (1.5 * sharpness * np.sqrt(2 * np.pi * np.linalg.det(cov)))
        assert np.abs(snapshot.values - exact).sum() * snapshot.grid.cell_volume <= 3e-4


def test_a_mixture_evolves_as_its_parts():
    model, parts = ps.Langevin("x^2/2"), [ps.Gaussian(-2, 0.1), ps.Gaussian(1, 0, velocity=2)]
    found = ps.solve(model, ps.Mixture(parts, [1, 3]), 1).at(1)
    points = np.stack(np.meshgrid(*found.grid.centres, indexing="ij"), axis=-1)
    exact = sum(w * ps.exact(model, part, 1).at(1).pdf(points) for w, part in zip([0.25, 0.75], parts, strict=True))
    assert np.abs(found.values - exact).sum() * found.grid.cell_volume <= 3e-4


def test_a_density_and_functions_stand_for_their_formulas():
    model = ps.Langevin(lambda x: x**2 / 2, preconditioner=lambda mean, cov: np.sqrt(cov))
    found = ps.solve(model, ps.Density("exp(-2*(x - 1)^2)", (-4, 6)), [0, 2])
    exact = ps.exact(ps.Langevin("x^2/2", preconditioner="covariance"), ps.Gaussian(1, 0.25), [0, 2])
    assert max(ps.distance(found.at(t), exact.at(t)) for t in (0, 2)) <= 3e-4


def test_a_snapshot_goes_on_from_its_time():
    model, start = ps.Langevin("x^2/2", preconditioner="covariance"), ps.Gaussian(2, 0.25)
    found = ps.solve(model, ps.solve(model, start, 1, tol=1e-6).at(1), [1, 2.5])
    assert ps.distance(found.at(2.5), ps.exact(model, start, 2.5).at(2.5)) <= 3e-4


def test_work_does_not_depend_on_the_unit_of_length():
    def work(unit):
        model = ps.Langevin(f"((x/{unit})^2 - 1)^2", preconditioner="covariance")
        return ps.solve(model, ps.Gaussian(-unit, 0.09 * unit**2), 3).work

    assert [work(1e-3), work(1e3)] == pytest.approx([work(1)] * 2, rel=0.02)

"""The promise of `solve` for the overdamped equation: a true L1 error of at most 3·tol."""

import numpy as np
import pytest
from overdamped_references import Collocation, gaussian_problem, line_error, two_wells
from references import log_uniform, worst_error
from scipy.special import erfc, ndtr

import pdesolve as ps

PLANE = "x^2 + 0.8*x*y + y^2/2"
WELL = "(x^2 - 1)^2"
ELLIPTIC = "((y/4 + 3*exp(-x)/32 - 27.5)^2 + (3*y/4 + 3*exp(-x)/32 - 79.7)^2)/0.02 + (x^2 + y^2)/200"

KNOWN = {
    "plane": (PLANE, None, [1.5, -1], 0.1, 1, [0.50790054, -0.76815410], [0.60253218, -0.35291024, 1.04366998]),
    "ensemble": ("x^2/2", "covariance", 2, 4, 1, [0.38810285], [1.11296787]),
    "double well": (WELL, "covariance", -1, 0.09, 2, [-0.76155464], [0.28869739]),
    "narrower than a cell": ("x^2/2", None, 0.3, 1e-8, 0.5, [0.181959], [0.632121]),
}


@pytest.mark.parametrize("name", KNOWN)
def test_moments_match_known_values(name):
    potential, L, centre, spread, time, mean, cov = KNOWN[name]
    solution = ps.solve(ps.Overdamped(potential, preconditioner=L), ps.Gaussian(centre, spread), time, tol=1e-6)
    np.testing.assert_allclose(solution.mean[0], mean, atol=2e-6)
    np.testing.assert_allclose(solution.cov[0][np.triu_indices(len(mean))], cov, atol=2e-6)


def test_ensemble_reaches_the_posterior_of_the_elliptic_problem():
    model = ps.Overdamped(ELLIPTIC, preconditioner="covariance")
    solution = ps.solve(model, ps.Gaussian([-2.8, 104], [0.005, 0.04]), 100, tol=1e-3)
    np.testing.assert_allclose(solution.mean[0], [-2.7138485, 104.3457578], atol=1e-4)
    np.testing.assert_allclose(solution.cov[0].flat[[0, 1, 3]], [0.01291082, 0.02882409, 0.08078118], rtol=1e-3)


@pytest.mark.parametrize(("dim", "seed"), [(1, seed) for seed in range(20)] + [(2, seed) for seed in range(12)])
def test_promise_holds_on_random_gaussian_problems(dim, seed):
    model, start, times, tol = gaussian_problem(seed, dim)
    solution = ps.solve(model, start, times, tol=tol)
    assert worst_error(solution) < 3 * tol
    assert solution.error_estimate.max() <= tol
    assert np.abs(solution.mass - 1).max() < 1e-12
    assert min(solution.at(t).values.min() for t in times) >= 0


def test_promise_holds_in_three_dimensions():
    model = ps.Overdamped("x^2/2 + y^2 + z^2/2 + x*z/2", preconditioner="covariance")
    assert worst_error(ps.solve(model, ps.Gaussian([1, 0, -1], 0.5), 1, tol=1e-3)) < 3e-3


@pytest.mark.parametrize("seed", range(8))
def test_promise_holds_on_random_double_wells(seed):
    rng, ensemble, tol = np.random.default_rng(seed), seed % 2 == 1, 10.0 ** -(3 + seed // 2)
    height, tilt, theta = log_uniform(rng, 0.5, 2), rng.uniform(-0.3, 0.3), log_uniform(rng, 0.25, 1.5)
    mean, variance, times = rng.uniform(-1, 1), log_uniform(rng, 0.02, 0.1), [0.3, log_uniform(rng, 2, 50)]
    model = ps.Overdamped(
        f"{height}*{WELL} + ({tilt})*x", temperature=theta, preconditioner="covariance" if ensemble else None
    )
    solution = ps.solve(model, ps.Gaussian(mean, variance), times, tol=tol)
    line = Collocation(lambda x: 4 * height * x * (x * x - 1) + tilt, theta, -3.2, 3.2, 180)
    for time in times:
        assert line.error_of(solution.at(time), line.solve(line.gaussian(mean, variance), time, ensemble)) < 3 * tol


def test_promise_holds_on_a_sheared_double_well():
    """In u = L⁻¹x the potential is a sum and the mobility is 1, so the solution is a product."""
    L, time = np.array([[1, 0], [0.6, 1]]), 30
    model = ps.Overdamped(f"{WELL} + 2*(y - 0.6*x)^2", temperature=0.3, preconditioner=L)
    snapshot = ps.solve(model, ps.Gaussian(L @ [-1, 0.5], 0.05 * L @ L.T), time).at(time)
    lines = [Collocation(slope, 0.3, -2.5, 2.5, 100) for slope in (lambda u: 4 * u * (u * u - 1), lambda u: 4 * u)]
    product = np.outer(*(line.solve(line.gaussian(m, 0.05), time) for line, m in zip(lines, [-1, 0.5], strict=True)))
    points = np.stack(np.meshgrid(lines[0].x, lines[1].x, indexing="ij"), axis=-1) @ L.T
    assert np.abs(snapshot.pdf(points) - product).sum() * lines[0].h ** 2 < 3e-4


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-6])
def test_metastable_run_finds_the_deep_well_at_the_right_rate(tol):
    model, times = ps.Overdamped(f"{WELL} + 0.05*x", temperature=0.05), np.array([1e6, 1e8, 1e9, 1e10])
    solution = ps.solve(model, ps.Gaussian(1, 0.01), times, tol=tol)
    balance, rate = two_wells(lambda x: (x * x - 1) ** 2 + 0.05 * x, 0.05, 0.0125)
    assert balance == pytest.approx(0.121292, abs=1e-6)
    shallow = [solution.at(time).probability(x=(0, np.inf)) for time in times]
    np.testing.assert_allclose(shallow, balance + (1 - balance) * np.exp(-rate * times), atol=1.5 * tol)
    assert solution.work < 5e7 and np.abs(solution.mass - 1).max() < 1e-12


def test_metastable_run_in_the_plane():
    model = ps.Overdamped(f"{WELL} + 0.05*x + 2*y^2", temperature=0.07)
    balance, rate = two_wells(lambda x: (x * x - 1) ** 2 + 0.05 * x, 0.07, 0.0125)
    snapshot = ps.solve(model, ps.Gaussian([1, 0], 0.01), 1 / rate, tol=1e-3).at(1 / rate)
    assert snapshot.probability(x=(0, np.inf)) == pytest.approx(balance + (1 - balance) / np.e, abs=1.5e-3)


def test_a_well_that_cannot_be_reached_in_time_stays_empty():
    model = ps.Overdamped(f"{WELL} + 0.05*x", temperature=0.02)
    assert ps.solve(model, ps.Gaussian(1, 0.01), 1e10).at(1e10).probability(x=(0, np.inf)) > 1 - 1e-4


def test_an_escape_that_is_lost_in_round_off_is_refused():
    model = ps.Overdamped(f"{WELL} + 0.02*x", temperature=0.018)  # it takes a time of 4e23
    with pytest.raises(ps.AccuracyError, match="round-off"):
        ps.solve(model, ps.Gaussian(1, 0.01), 1e24, tol=1e-3)


def test_a_neck_that_is_narrower_than_a_cell_stays_quiet():
    model = ps.Overdamped("x^2/2 + y^2*exp(-x)/2 + x/2")
    coarse, fine = (ps.solve(model, ps.Gaussian([0, 0], 0.3), 1, tol=tol) for tol in (1e-2, 1e-3))
    assert ps.distance(coarse.at(1), fine.at(1)) < 1e-2 and coarse.work < 1e7


def test_stiff_direction_costs_no_small_steps():
    model, start = ps.Overdamped("x^2/2 + 5e5*y^2"), ps.Gaussian([1, 0.001], [1, 2e-6])
    solution = ps.solve(model, start, 1)
    assert worst_error(solution) < 3e-4
    assert solution.work < 1e5 * solution.at(1).values.size  # explicit steps would take 2e7 updates of each cell


@pytest.mark.parametrize("start", [ps.Gaussian([1, 1], 0), ps.Gaussian([0, 1], [[1, 1], [1, 1]])])
def test_promise_holds_from_a_point_and_from_a_line(start):
    model = ps.Overdamped(PLANE, preconditioner=[[1, 0.5], [0, 1]])
    assert worst_error(ps.solve(model, start, [0.05, 2])) < 3e-4


def test_promise_holds_from_a_uniform_start_at_early_outputs():
    solution = ps.solve(ps.Overdamped("x^2/2"), ps.Uniform(-1, 2), [0, 1e-4, 0.5])
    assert line_error(solution.at(0), lambda x: (np.abs(x - 0.5) < 1.5) / 3, -2, 3) < 3e-4
    for time in solution.times[1:]:
        a, s = np.exp(-time), np.sqrt(-np.expm1(-2 * time))

        def density(x, a=a, s=s):
            return (ndtr((x + a) / s) - ndtr((x - 2 * a) / s)) / (3 * a)

        assert line_error(solution.at(time), density, -7, 8) < 3e-4


@pytest.mark.parametrize("origin", [0.0, 0.7])
def test_promise_holds_at_a_kink(origin):
    solution = ps.solve(ps.Overdamped("abs(x)"), ps.Gaussian(origin, 0), [0.1, 2])
    for t in solution.times:

        def density(x, t=t):
            free = np.exp(-((x - origin) ** 2) / (4 * t) - (np.abs(x) - origin) / 2 - t / 4) / np.sqrt(4 * np.pi * t)
            return free + np.exp(-np.abs(x)) * erfc((np.abs(x) + origin - t) / (2 * np.sqrt(t))) / 4

        assert line_error(solution.at(t), density, -15, 15) < 3e-4


def test_promise_holds_in_a_heavy_tail():
    solution = ps.solve(ps.Overdamped("3*log(1 + x^2)"), ps.Gaussian(1, 1), [2, 1e6])
    line = Collocation(lambda x: 6 * x / (1 + x * x), 1, -16, 16, 400)
    assert line.error_of(solution.at(2), line.solve(line.gaussian(1, 1), 2)) < 3e-4
    assert line_error(solution.at(1e6), lambda x: 8 / (3 * np.pi * (1 + x * x) ** 3), -60, 60) < 3e-4


def test_ripples_between_the_first_cells_are_found():
    snapshot = ps.solve(ps.Overdamped("2*x^2 + 0.3*cos(30*x)"), ps.Gaussian(0.3, 0.2), 0.2).at(0.2)
    line = Collocation(lambda x: 4 * x - 9 * np.sin(30 * x), 1, -np.pi, np.pi, 400)
    assert line.error_of(snapshot, line.solve(line.gaussian(0.3, 0.2), 0.2)) < 3e-4


@pytest.mark.parametrize(
    ("model", "times"), [(ps.Overdamped("x^2/2", temperature=0), [0.5, 3]), (ps.Overdamped("0"), [1, 1e9])]
)
def test_promise_holds_under_drift_or_noise_alone(model, times):
    assert worst_error(ps.solve(model, ps.Gaussian(5, 1), times)) < 3e-4

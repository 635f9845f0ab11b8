from functools import cache

import numpy as np
import pytest
from scipy import stats

import pdesolve as ps
from pdesolve.mesh.table import Table

WELL = ps.Langevin("(x^2 - 1)^2", preconditioner="covariance")
HARMONIC = ps.Langevin("x^2/2", preconditioner="covariance")
START = ps.Gaussian(-1, 0.09)
MEAN, COV = np.array([1.0, -2.0]), np.array([[4.0, 0.9], [0.9, 0.25]])


@cache
def double_well(keep="density"):
    return ps.solve(WELL, START, [1, 5], keep=keep)


def tabulated(error=0.0):
    """N(MEAN, COV), on a grid with about two cells in each deviation of one axis given the other."""
    grid = ps.Grid(position=(-15, 17, 76), velocity=(-6, 2, 74))
    values = stats.multivariate_normal(MEAN, COV).pdf(np.stack(np.meshgrid(*grid.centres, indexing="ij"), axis=-1))
    return ps.Snapshot(1.0, ("x1", "v1"), Table(grid, values), error)


def draws(n, seed=0):
    return np.random.default_rng(seed).multivariate_normal(MEAN, COV, n)


def test_bin_masses_are_integrals_and_about_equal():
    bins = ps.compare(tabulated(), draws(1000)).findings[0][-1].bins.partition
    expected = np.diff(stats.norm.cdf(bins.strips))[:, None] * np.diff(stats.norm.cdf(bins.cuts))
    np.testing.assert_allclose(bins.masses, expected.ravel(), atol=1e-7)
    np.testing.assert_allclose(bins.masses, 1 / 64, rtol=0.01)


@pytest.mark.parametrize(
    ("model", "start", "time", "n", "replicas"),
    [
        (HARMONIC, ps.Gaussian(10, 0.25), 2, 1000, None),
        (HARMONIC, ps.Gaussian(1, 1e-3), 3, 1000, None),
        (WELL, ps.Gaussian(0, 0.01), 4, 2000, None),
        (WELL, START, 1, 200, 32),
        (ps.Langevin("(x^2 - 1)^2"), START, 1, 50, None),
    ],
    ids=["far", "narrow", "barrier", "replicas", "few independent"],
)
def test_right_model_is_seldom_rejected(model, start, time, n, replicas):
    """A short form of benchmarks/bench_verdict.py: at level 0.05, more than 8 of 60 has a chance of 0.3%."""
    solution = ps.solve(model, start, time)
    runs = (ps.simulate(model, start, time, n, replicas=replicas, seed=seed, dt=0.05) for seed in range(60))
    assert sum(not ps.compare(solution, run, level=0.05, seed=k).consistent for k, run in enumerate(runs)) <= 8


@pytest.mark.parametrize(
    "change", [{}, {"friction": 0.8}, {"friction": 1.2}, {"temperature": 0.95}, {"temperature": 1.05}]
)
def test_only_the_right_friction_and_temperature_pass(change):
    model = ps.Langevin("(x^2 - 1)^2", preconditioner="covariance", **change)
    particles = ps.simulate(model, ps.Gaussian(-1, 0.09, velocity_cov=1), [1, 5], 100_000, seed=0)
    report = ps.compare(double_well(), particles)
    assert report.consistent is (not change)
    assert ("Inconsistent" in str(report)) is bool(change)


def test_position_alone_is_judged_too():
    right, wrong = (
        ps.simulate(ps.Langevin(formula, preconditioner="covariance"), START, [1, 5], 50_000, seed=1)
        for formula in ("(x^2 - 1)^2", "1.2*(x^2 - 1)^2")
    )
    for particles in (right, wrong):
        assert ps.compare(double_well("position"), particles).consistent is (particles is right)
        assert ps.compare(double_well().at(5), particles.at(5).position).consistent is (particles is right)


def test_wrong_shape_with_the_right_moments_is_rejected():
    white = np.random.default_rng(0).standard_t(12, (30_000, 2)) * np.sqrt(10 / 12)
    report = ps.compare(tabulated(), MEAN + white @ np.linalg.cholesky(COV).T)
    assert report.p_shape[0] < 1e-6 < report.p_moments[0]
    assert "wrong shape" in str(report)


def test_swapped_columns_are_rejected():
    assert ps.compare(tabulated(), draws(200_000)).consistent
    assert not ps.compare(tabulated(), draws(2000)[:, ::-1]).consistent


def test_samples_outside_the_box_count_against_the_fit():
    samples = draws(50_000)
    samples[:1000] += 1000
    report = ps.compare(tabulated(), samples)
    assert not report.consistent and report.total_variation[0] > 0.02
    assert report.w1[0] == pytest.approx(20, rel=0.01)


def test_noise_floor_is_the_total_variation_of_right_samples():
    reports = [ps.compare(tabulated(), draws(5000, seed)) for seed in range(30)]
    assert np.mean([r.total_variation / r.noise_floor for r in reports]) == pytest.approx(1, abs=0.06)


def test_w1_is_that_of_scipy():
    samples, quantiles = draws(300), stats.norm(1, 2).ppf((np.arange(10**5) + 0.5) / 10**5)
    expected = stats.wasserstein_distance(samples[:, 0], quantiles)
    assert ps.compare(tabulated(), samples).w1[0] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("dim", [2, 3])
def test_higher_dimensions_see_a_wrong_correlation(dim):
    start = ps.Gaussian(np.ones(dim), 0.5)
    right, wrong = (ps.Langevin(f"x^2 + y^2 + {c}*x*y", preconditioner="covariance") for c in (0.5, 0.8))
    solution = ps.exact(right, start, 2)
    for model in (right, wrong):
        assert ps.compare(solution, ps.simulate(model, start, 2, 20_000, seed=0)).consistent is (model is right)


def test_small_ensembles_are_rejected_with_the_reason_unless_corrected():
    target = ps.equilibrium(HARMONIC)
    for correction in (False, True):
        particles = ps.simulate(HARMONIC, target, 8, 8, replicas=2000, correction=correction, seed=0)
        report = ps.compare(target, particles)
        assert report.consistent is correction
        assert ps.compare(target, particles.at(8).points, layout="replica,particle").consistent is correction
        assert "1/N bias" in str(report)


def test_report_says_when_the_pde_is_the_coarser():
    assert "smaller tol" in str(ps.compare(tabulated(error=0.02), draws(10_000)))
    assert not ps.compare(tabulated(error=1e-4), draws(10_000)).notes


@pytest.mark.parametrize(
    ("keep", "times", "panels"), [("density", [1, 5], 6), ("position", [1, 5], 6), ("position", 5, 2)]
)
def test_figure_has_labelled_panels(keep, times, panels, tmp_path):
    figure = ps.compare(double_well(keep), ps.simulate(WELL, START, times, 2000, seed=0)).plot()
    figure.savefig(tmp_path / "comparison.png", dpi=30)
    assert sum(bool(panel.get_xlabel() and panel.get_ylabel()) for panel in figure.axes) == panels


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"level": 1}, ValueError, "level"),
        ({"layout": "rows"}, ValueError, "unknown layout"),
        ({"layout": "chain,draw"}, ValueError, "three axes"),
        ({"particles": np.zeros((4, 50, 2))}, ValueError, "layout"),
        ({"particles": np.zeros((2, 10, 2)), "layout": "chain,draw"}, ValueError, "run them longer"),
        ({"particles": np.zeros((50, 3))}, ValueError, "a column for each"),
        ({"particles": np.zeros((3, 2))}, ValueError, "at least 10"),
        ({"particles": np.full((50, 2), np.nan)}, ValueError, "finite"),
        ({"particles": "samples.csv"}, TypeError, "particles"),
        ({"solution": draws(50)}, TypeError, "solution"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        ps.compare(**{"solution": tabulated(), "particles": draws(50), **change})


def test_mismatched_runs_are_refused():
    with pytest.raises(ValueError, match="same times"):
        ps.compare(double_well(), ps.simulate(WELL, START, 2, 50))
    with pytest.raises(ValueError, match="dimension 2"):
        ps.compare(double_well(), ps.simulate(WELL, ps.Gaussian([0, 0], 1), 1, 50))
    with pytest.raises(ValueError, match=r"solution.at\(t\)"):
        ps.compare(double_well(), draws(50))


def test_identical_samples_are_rejected_without_nan():
    assert ps.compare(tabulated(), np.tile(MEAN, (1000, 1))).p_value < 1e-9


@pytest.mark.parametrize(("start", "time"), [(START, 1), (ps.Gaussian(0, 0.01), 1.5)], ids=["well", "barrier"])
def test_right_overdamped_ensemble_is_seldom_rejected(start, time):
    model = ps.Overdamped("(x^2 - 1)^2", preconditioner="covariance")
    solution = ps.solve(model, start, time)
    runs = (ps.simulate(model, start, time, 2000, seed=seed) for seed in range(40))
    assert sum(not ps.compare(solution, run, level=0.05, seed=k).consistent for k, run in enumerate(runs)) <= 6


@pytest.mark.parametrize("temperature", [1, 1.05])
def test_overdamped_particles_are_judged_on_their_position(temperature):
    right, model = (
        ps.Overdamped("x^2 + y^2 + x*y", temperature=t, preconditioner="covariance") for t in (1, temperature)
    )
    start = ps.Gaussian([1, -1], 0.5)
    particles = ps.simulate(model, start, [1, 8], 50_000, seed=0)
    for solution in (
        ps.exact(right, start, [1, 8]),
        ps.equilibrium(right),
        ps.equilibrium(ps.Langevin(right.potential)),
    ):
        report = ps.compare(solution, particles)
        assert report.axes == ("x1", "x2") and report.consistent is (temperature == 1)

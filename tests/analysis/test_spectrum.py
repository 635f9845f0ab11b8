import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.integrate import cumulative_trapezoid
from scipy.optimize import linear_sum_assignment
from scipy.sparse.linalg import eigsh

import pdesolve as ps
from pdesolve.schemes import galerkin, hermite
from pdesolve.solver import generators

WELLS = "(x^2 - 1)^2"


def sums(rates, most=7):
    """The spectrum for a linear drift with these eigenvalues, slowest first."""
    counts = np.array([n for n in itertools.product(range(most), repeat=len(rates)) if sum(n) < most])
    values = counts @ np.asarray(rates)
    return values[np.argsort(-values.real)]


def assert_slowest(found, exact, rel):
    assert found[0] == 0
    np.testing.assert_allclose(found.real, exact[: len(found)].real, rtol=rel)
    distances = np.abs(found[:, None] - exact[:60])
    assert (distances[linear_sum_assignment(distances)] <= rel * np.abs(found)).all()


def random_quadratic(rng, dim):
    scale, root = 10 ** rng.uniform(-3, 3), np.eye(dim) + 0.3 * rng.standard_normal((dim, dim))
    hessian, centre = (root @ root.T + 0.2 * np.eye(dim)) / scale**2, 20 * scale * rng.standard_normal(dim)
    terms = [f"{hessian[i, j] / 2}*(x{i + 1} - {centre[i]})*(x{j + 1} - {centre[j]})" for i, j in np.ndindex(dim, dim)]
    return " + ".join(terms), hessian, scale * (np.eye(dim) + 0.25 * rng.standard_normal((dim, dim)))


@settings(derandomize=True, deadline=None, max_examples=2)
@given(st.integers(0, 2**32))
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_overdamped_quadratic_has_the_exact_eigenvalues(dim, seed):
    potential, hessian, L = random_quadratic(rng := np.random.default_rng(seed), dim)
    model = ps.Overdamped(potential, temperature=10 ** rng.uniform(-1.3, 1), preconditioner=L)
    assert_slowest(ps.spectrum(model).eigenvalues, sums(-np.linalg.eigvalsh(L.T @ hessian @ L)), 1e-5)


@pytest.mark.parametrize("dim, friction", [(1, 0.05), (1, 1), (1, 30), (2, 0.3), (2, 4)])
def test_kinetic_quadratic_has_the_exact_eigenvalues(dim, friction):
    potential, hessian, L = random_quadratic(np.random.default_rng(int(100 * friction)), dim)
    drift = np.block([[np.zeros((dim, dim)), L], [-L.T @ hessian, -friction * np.eye(dim)]])
    found = ps.spectrum(ps.Langevin(potential, friction=friction, temperature=0.4, preconditioner=L))
    assert_slowest(found.eigenvalues, sums(np.linalg.eigvals(drift)), 1e-5)


def test_defective_eigenvalues_at_critical_damping():
    found = ps.spectrum(ps.Langevin("x^2/2", friction=2))
    np.testing.assert_allclose(found.eigenvalues, [0, -1, -1, -2, -2, -2], atol=1e-3)


@pytest.mark.parametrize("friction, gap", [(1, 0.3006311), (2, 0.2730158), (5, 0.1406926)])
def test_kinetic_gap_of_the_double_well(friction, gap):
    assert ps.spectrum(ps.Langevin(WELLS, friction=friction)).gap == pytest.approx(gap, abs=1e-6)


def test_iterating_finds_what_factorising_does(monkeypatch):
    monkeypatch.setitem(hermite.DIRECT_WORK, 2, 0)
    monkeypatch.setattr(hermite, "STEP_WORK", 0)
    model = ps.Langevin(WELLS + " + y^2", friction=2)
    assert ps.spectrum(model, 2, tol=1e-2).gap == pytest.approx(0.2730158, rel=1e-2)
    assert ps.asymptotic_variance(ps.Langevin("x^2/2 + y^2/2", friction=3), "x^2") == pytest.approx(20 / 3, rel=1e-5)


def escape_rate(U, temperature):
    """The rate of a two-state chain whose capacity is 1/∫(1/π) over the barrier."""
    x = np.linspace(-2, 2, 40_001)
    heights = U(x) / temperature
    density = np.exp(heights.min() - heights)
    top = np.where(np.abs(x) < 0.7, heights, -np.inf).argmax()
    masses = cumulative_trapezoid(density, x)
    resistance = np.trapezoid(1 / density[np.abs(x) < 0.8], dx=x[1] - x[0])
    return temperature / resistance * (1 / masses[top] + 1 / np.trapezoid(density[top:], x[top:]))


@pytest.mark.parametrize("tilt, temperature", [(0.05, 0.05), (0, 0.02), (0.5, 0.02)])
def test_a_tiny_gap_keeps_its_digits_even_if_the_shallow_well_has_no_mass(tilt, temperature):
    gap = ps.spectrum(ps.Overdamped(f"{WELLS} + {tilt}*x", temperature=temperature), 2).gap
    assert gap == pytest.approx(escape_rate(lambda x: (x**2 - 1) ** 2 + tilt * x, temperature), rel=1e-4, abs=0)


def test_a_tiny_kinetic_gap_is_the_overdamped_one_over_a_high_friction():
    gap = ps.spectrum(ps.Langevin(f"{WELLS} + 0.05*x", friction=100, temperature=0.05), 2).gap
    assert 100 * gap == pytest.approx(escape_rate(lambda x: (x**2 - 1) ** 2 + 0.05 * x, 0.05), rel=1e-3, abs=0)


def test_a_gap_below_round_off_is_not_given_a_value(monkeypatch):
    monkeypatch.setitem(generators.MOST_DEGREE, 1, 500)
    with pytest.raises(ps.AccuracyError, match="double precision"):
        ps.spectrum(ps.Overdamped(WELLS, temperature=0.01), 2)


def test_a_check_that_is_not_affordable_asks_for_a_looser_tolerance(monkeypatch):
    monkeypatch.setitem(generators.MOST_NODES, 2, 4500)
    with pytest.raises(ps.AccuracyError, match="cannot be checked.*looser tol"):
        ps.spectrum(ps.Overdamped("x^2 + y^2/2"), 2)


def test_a_slow_oscillation_is_found_among_many_real_modes():
    # A weak anharmonicity leaves the pair near −γ/2 ± i, while 20 real eigenvalues lie nearer to 0.
    found = ps.spectrum(ps.Langevin("x^2/2 + x^4/4000", friction=0.05), 3)
    np.testing.assert_allclose(found.eigenvalues[1:], [-0.025 + 1j, -0.025 - 1j], atol=3e-3)


def test_a_rotated_problem_has_the_same_gap():
    model = ps.Overdamped("((x + y)^2/2 - 1)^2 + 0.05*(x + y)/sqrt(2) + (x - y)^2/4", temperature=0.05)
    gap = escape_rate(lambda x: (x**2 - 1) ** 2 + 0.05 * x, 0.05)
    np.testing.assert_allclose(ps.spectrum(model, 3).eigenvalues, [0, -gap, -1], rtol=1e-4)


def chain_rates(U, box, cells, count):
    """The slowest rates of the reversible walk on a lattice, extrapolated in the square of its spacing."""

    def rates(n):
        lines = [low + (high - low) * (np.arange(n) + 0.5) / n for low, high in box]
        heights, matrix = U(*np.meshgrid(*lines, indexing="ij")), 0
        index = np.arange(heights.size).reshape(heights.shape)
        for axis, line in enumerate(lines):
            i, j = (index.take(range(k, n - 1 + k), axis).ravel() for k in (0, 1))
            rise, rows = np.exp((heights.flat[j] - heights.flat[i]) / 4), np.tile(np.arange(len(i)), 2)
            edges = sparse.csr_array((np.append(-1 / rise, rise), (rows, np.append(i, j))))
            matrix = matrix + edges.T @ edges / (line[1] - line[0]) ** 2
        return np.sort(eigsh(matrix, count, sigma=-0.1, v0=np.ones(heights.size))[0])

    return (4 * rates(2 * cells) - rates(cells)) / 3


@pytest.mark.parametrize(
    "U, box, cells",
    [
        (lambda x: np.abs(x) + x**2 / 2, [(-9, 9)], 2000),
        (lambda x: x**2 / 2 + 2 * np.cos(5 * x), [(-14, 14)], 4000),
        (lambda x, y: (x**2 - 1) ** 2 + 2 * (y - x**2 / 2) ** 2, [(-2.6, 2.6), (-3.5, 5)], 70),
        (lambda x, y: 2 * (x**2 + y**2 - 1) ** 2, [(-2.1, 2.1)] * 2, 70),
    ],
    ids=["kink", "ripples", "curved", "ring"],
)
def test_matches_a_walk_on_a_lattice(U, box, cells):
    found = ps.spectrum(ps.Overdamped(U), 4)
    np.testing.assert_allclose(-found.eigenvalues[1:], chain_rates(U, box, cells, 4)[1:], rtol=2e-4)


@pytest.mark.parametrize(
    "height, waves, rest, tol", [(0.3, 40, "", 1e-2), (0.1, 16, "", 1e-3), (0.4, 6, " + y^2", 1e-4)]
)
def test_the_gap_does_not_rest_below_the_degree_that_catches_a_ripple(height, waves, rest, tol):
    gap = ps.spectrum(ps.Overdamped(f"x^2/2 + {height}*cos({waves}*x){rest}"), 2, tol=tol).gap
    walk = chain_rates(lambda x: x**2 / 2 + height * np.cos(waves * x), [(-9, 9)], 6000, 2)[1]
    assert gap == pytest.approx(walk, rel=tol)


def test_a_kink_is_not_taken_for_a_ripple():
    # The odd mode of rate 2 is (|x| + 1)² − 1 with the sign of x, which is a Hermite polynomial on each side.
    assert ps.spectrum(ps.Overdamped("abs(x) + x^2/2"), 2, tol=1e-6).gap == pytest.approx(2, rel=1e-6)


def test_a_kinetic_ripple_in_the_plane_has_the_gap_of_its_axis_or_is_refused():
    # Staggered differences of order 8 on 420 points, times 60 Hermite functions, give 0.20678.
    found = ps.spectrum(ps.Langevin("x^2/2 + 0.48*cos(5*x) + 3*y^2", friction=4), 2, tol=1e-2)
    assert found.gap == pytest.approx(0.20678, rel=1e-2)
    with pytest.raises(ps.AccuracyError, match="ripples"):
        ps.spectrum(ps.Langevin("x^2/2 + 0.5*cos(40*x) + 3*y^2", friction=4), 2, tol=1e-2)


@pytest.mark.parametrize("potential", ["2*(x^2 + y^2 - 1)^2", WELLS + " + (y - x/2)^2 + z^2"])
def test_the_slow_modes_alone_are_those_of_the_whole_basis(potential, monkeypatch):
    model, answers = ps.Overdamped(potential, preconditioner=0.7), []
    for few in (0, np.inf):
        monkeypatch.setattr(galerkin, "FEW", few)
        answers.append([*ps.spectrum(model, 4, tol=1e-5).eigenvalues, ps.asymptotic_variance(model, "x + y^2")])
    np.testing.assert_allclose(*answers, rtol=1e-6)


def test_closing_the_last_degree_does_what_many_more_degrees_do():
    # The values are those of a plain truncation at degrees 56×233.
    found = ps.spectrum(ps.Langevin(WELLS, friction=0.1), 3)
    np.testing.assert_allclose(found.eigenvalues, [0, -0.07316, -0.13445], rtol=1.5e-4)


def test_an_ensemble_has_the_spectrum_of_its_equilibrium_preconditioner():
    found = ps.spectrum(ps.Overdamped("50*(x - y)^2 + (x + y)^2/100", preconditioner="covariance"))
    np.testing.assert_allclose(found.eigenvalues, [0, -1, -1, -2, -2, -2], rtol=1e-5)


def test_modes_are_eigenfunctions_of_mean_square_one():
    found = ps.spectrum(ps.Langevin("x^2/2", friction=1, temperature=4, preconditioner=-1), 3)
    points, value = np.random.default_rng(0).normal(0, 2, (50, 2)), found.eigenvalues[1]
    # 𝓛(x + c v) = c x − (1 + c) v, so c = λ, and |λ| = 1.
    ratios = found.modes[1].evaluate(points) / (points @ [1, value])
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-4)
    assert abs(ratios[0]) == pytest.approx(8**-0.5, rel=1e-4)
    np.testing.assert_allclose(found.modes[0].evaluate(points), 1)
    with pytest.raises(ValueError, match="not computed"):
        found.modes[1].evaluate([100, 0])


@pytest.mark.parametrize("potential", ["abs(x)", "3*log(1 + x^2)"])
@pytest.mark.parametrize("tol", [1e-2, None])
def test_modes_of_the_box_are_not_reported(potential, tol):
    with pytest.raises(ps.AccuracyError, match="continuous"):
        ps.spectrum(ps.Overdamped(potential), 2, tol=tol)


def test_only_isolated_eigenvalues_are_reported():
    # With U = 2s·log cosh x the rates are n(2s − n) for n < s, and the spectrum is continuous from s².
    with pytest.warns(ps.AccuracyWarning, match="only 3 of the 6"):
        found = ps.spectrum(ps.Overdamped("6*log(cosh(x))"), tol=1e-3)
    np.testing.assert_allclose(found.eigenvalues, [0, -5, -8], rtol=1e-3)


@pytest.mark.parametrize("model", [ps.Overdamped(WELLS), ps.Langevin("x^2"), ps.Overdamped("x^2 + y^2 + z^2")])
def test_prints_and_plots(model):
    found = ps.spectrum(model, 3)
    assert f"{found.gap:.7g}" in repr(found)
    assert len(found.plot().axes[0].lines[-1].get_xdata()) == 3


@pytest.mark.parametrize(
    "model, options, error, words",
    [
        (ps.Overdamped("x"), {}, ValueError, "no spectrum.*does not confine"),
        (ps.Langevin("x^2 - y^2"), {}, ValueError, "does not confine along x2"),
        (ps.Overdamped("0"), {}, ValueError, "does not confine"),
        (ps.Overdamped("sqrt(x) + x^2"), {}, ValueError, "not finite"),
        (ps.Langevin("x^2", friction=0), {}, ValueError, "friction"),
        (ps.Overdamped("x^2", temperature=0), {}, ValueError, "temperature"),
        (ps.Langevin("x^2 + y^2 + z^2"), {}, ValueError, "up to 2"),
        (ps.Overdamped("x^2"), {"k": 1}, ValueError, "k must be at least 2"),
        (ps.Overdamped("x^2"), {"k": 1000}, ValueError, "up to 50"),
        (ps.Overdamped("x^2"), {"tol": 0}, ValueError, "tol"),
        ("x^2", {}, TypeError, "model"),
    ],
)
def test_bad_input_is_named(model, options, error, words):
    with pytest.raises(error, match=words):
        ps.spectrum(model, **options)

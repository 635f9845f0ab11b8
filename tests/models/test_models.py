import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pdesolve as ps

X, Y = np.linspace(-2, 2, 8), np.linspace(0.5, 3, 8)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("-x^2 + y**3", -(X**2) + Y**3),
        ("2^y^2", 2 ** (Y**2)),
        ("x1*x2/2 + 1e-3", X * Y / 2 + 1e-3),
        ("abs(x) + log(y) + sqrt(y)*cos(pi*x)", np.abs(X) + np.log(Y) + np.sqrt(Y) * np.cos(np.pi * X)),
        ("3", 3 + 0 * X),
    ],
)
def test_formulas_mean_what_they_say(formula, expected):
    assert ps.Potential(formula)(X, Y) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["gamma", "beta", "E", "I", "N"])
def test_names_that_sympy_knows_can_be_parameters(name):
    assert ps.Potential(f"{name}*x^2", parameters={name: 3}).gradient(X)[0] == pytest.approx(6 * X)


def test_a_formula_is_never_executed(tmp_path):
    for formula in (f"open({str(tmp_path / 'made')!r}, 'w')", "x.__class__", "[x for x in (1,)]", "(lambda: 1)()"):
        with pytest.raises(ValueError, match="potential"):
            ps.Potential(formula)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("formula", ["9^9^9^9", "sin(" * 60 + "x" + ")" * 60, "x+" * 6000 + "x", "x^100000"])
def test_an_outsize_formula_is_refused(formula):
    with pytest.raises(ValueError, match="potential"):
        ps.Potential(formula)


@given(st.floats(-3, 3), st.floats(-3, 3))
def test_every_form_of_a_potential_has_the_same_gradient(a, b):
    expected = np.array([a * Y + np.cos(X), a * X + 4 * b * Y**3])
    for potential in (
        ps.Potential("a*x*y + b*y^4 + sin(x)", parameters={"a": a, "b": b}),
        ps.Potential(lambda x, y: a * x * y + b * y**4 + np.sin(x)),
        ps.Potential.from_log_density(lambda p: -(a * p.prod(axis=1) + b * p[:, 1] ** 4 + np.sin(p[:, 0])), 2),
    ):
        assert potential.gradient(X, Y) == pytest.approx(expected, abs=1e-8)


def test_a_matrix_is_shown_with_its_square():
    summary = repr(ps.Langevin("x^2 + y^2", preconditioner=[[1, 2], [0, 3]]))
    assert "L = [[1, 2], [0, 3]]" in summary and "[[5, 6], [6, 9]]" in summary


def test_the_target_is_invariant_under_a_preconditioner_that_is_not_symmetric():
    model = ps.Langevin("x^2 + 0.8*x*y + y^2/2", preconditioner=[[1, 0.7], [-0.2, 1]])
    cov = ps.exact(model, ps.Gaussian([1, 0], 0.1), 60).cov[0]
    assert cov[:2, :2] == pytest.approx(np.linalg.inv([[2, 0.8], [0.8, 1]]))
    assert cov[2:, 2:] == pytest.approx(np.eye(2), abs=1e-9)


@pytest.mark.parametrize(
    ("start", "mean", "variance"),
    [
        (ps.Uniform(1, 4), 2.5, 0.75),
        (ps.Density("x", (0, 3)), 2, 0.5),
        (ps.Mixture([ps.Gaussian(0, 1), ps.Gaussian(4, 0)], [3, 1]), 1, 3.75),
    ],
)
def test_starts_are_normalised_and_drawn_from(start, mean, variance):
    particles = ps.simulate(ps.Langevin("0"), start, 0, 100_000, seed=0)
    assert [particles.mean[0, 0], particles.cov[0, 0, 0]] == pytest.approx([mean, variance], rel=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ps.Langevin("k*x^2"), "unknown name 'k'"),
        (lambda: ps.Langevin("v^2"), "velocity"),
        (lambda: ps.Langevin("x^2", friction=-1), "friction is negative"),
        (lambda: ps.Langevin("x^2", preconditioner="hessian"), "unknown preconditioner"),
        (lambda: ps.Langevin("x^2 + y^2", preconditioner=[[1, 1], [1, 1]]), "singular"),
        (lambda: ps.Langevin("x^2 + z^2", preconditioner=np.eye(2)), "dimension"),
        (lambda: ps.Gaussian([0, 0], [[1, 2], [2, 1]]), "not positive semidefinite"),
        (lambda: ps.Gaussian([0, 0], [1, 1, 1]), "dimension"),
        (lambda: ps.Gaussian(np.nan, 1), "finite"),
        (lambda: ps.Gaussian([0, 0], 1, velocity="x"), "component"),
        (lambda: ps.Uniform(1, 0), "below"),
        (lambda: ps.Density("x", (-1, 1)), "negative"),
        (lambda: ps.Mixture([ps.Gaussian(0, 1), ps.Gaussian([0, 0], 1)]), "dimension"),
        (lambda: ps.solve(ps.Langevin(lambda x: np.sum(x**2)), ps.Gaussian(0, 1), 1), "shape"),
        (lambda: ps.solve(ps.Langevin(ps.Potential("x^2", gradient="x")), ps.Gaussian(0, 1), 1), "gradient gives"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()

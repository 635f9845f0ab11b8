import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pdesolve as ps
from pdesolve.particles.noise import fill_normal, substream
from pdesolve.particles.tape import gradient_tape, run_tape


def normals(key, n):
    out = np.empty(n, np.float32)
    fill_normal(np.uint64(key), out)
    return out.astype(float)


def test_words_are_those_of_splitmix64():
    assert [substream(np.uint64(0), i) for i in range(2)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_noise_is_normal_into_the_tails():
    z = normals(1, 2_000_000)
    edges = [-np.inf, *np.linspace(-4, 4, 65), np.inf]
    counts, expected = np.histogram(z, edges)[0], len(z) * np.diff(stats.norm.cdf(edges))
    assert stats.chisquare(counts, expected).pvalue > 0.001
    assert stats.chisquare(np.histogram(1.01 * z, edges)[0], expected).pvalue < 1e-9


def test_noise_is_independent_within_and_between_streams():
    z = np.array([normals(substream(np.uint64(5), i), 1024) for i in range(1000)])
    for a, b in [(z[:-1], z[1:]), (z[:, :-1], z[:, 1:]), (z[:, :512], z[:, 512:])]:
        for power in (1, 2):
            assert abs(np.corrcoef(a.ravel() ** power, b.ravel() ** power)[0, 1]) < 4 / np.sqrt(a.size)


def on_tape(potential, points):
    tape = gradient_tape(potential, len(points))
    rows = np.full((tape.rows, points.shape[1]), np.nan)
    rows[: len(points)] = points
    run_tape(tape.code, tape.numbers, rows)
    return rows[len(points) : 2 * len(points)]


TERMS = ["x", "y", "2.5", "x^3", "(x*y - 1)^2", "abs(y)", "max(x, 2*y)", "1/(1 + x^2)", "(2 + y^2)^1.5", "(x < y)"]
TERMS += ["exp(-x^2)", "log(1 + y^4)^2", "sin(x)", "cos(3*y)", "tanh(x - y)", "(1 + x^2)^0.3", "sqrt(1 + y^2)"]
FORMULAS = st.recursive(
    st.sampled_from(TERMS),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(FORMULAS)
def test_tape_gives_the_gradient_that_numpy_does(formula):
    potential, points = ps.Potential(formula, dim=2), np.random.default_rng(0).standard_normal((2, 19))
    np.testing.assert_allclose(on_tape(potential, points), potential.gradient(*points), rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("formula", ["where(x < 0, x^2, x^4)", "x*erf(x)", "2^x + x^2"])
def test_formulas_beyond_the_tape_still_run(formula):
    potential = ps.Potential(formula)
    runs = [
        ps.simulate(ps.Langevin(field), ps.Gaussian(0, 1), 1, 50, dt=0.05, seed=0).at(1).position
        for field in (formula, lambda x: potential(x))
    ]
    np.testing.assert_allclose(*runs, atol=1e-4)
